"""How ids, edges, labels and feature columns are built, and what the report records."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ncore
from ncore.core.errors import InputError
from ncore.core.features import FeatureKind
from ncore.io.formats import File


def format_table(delimiter=",", **columns):
    rows = zip(*columns.values(), strict=True)
    lines = [["id", *columns], *([f"n{k}", *(f'"{cell}"' for cell in row)] for k, row in enumerate(rows))]
    return "".join(delimiter.join(line) + "\n" for line in lines)


def test_ids_stay_as_typed(read_texts):
    ids = ["01", "001", "1", "NA", "null", "1234567890123456789", "1234567890123456788", "7", "1.0", "a", "A"]
    graph = read_texts(
        "id,size\n" + "".join(f"{name},{k}\n" for k, name in enumerate(ids)), "01,001\nNA,null\n1,1.0\n"
    ).graph
    assert list(graph.ids) == ids
    assert list(graph.degrees) == [1, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0]


@pytest.mark.parametrize(("ids", "endpoints"), [("1\n2\n", "1.0,2.0\n"), ("1.0\n2.0\n", "1,2\n")])
def test_an_id_with_a_decimal_point_matches_the_whole_number(ids, endpoints, read_texts):
    graph, report = read_texts("id\n" + ids, "source,target\n" + endpoints)
    assert (list(graph.ids), graph.num_edges, report.count("id spellings")) == (ids.split(), 1, 2)


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ("id\na\nb\n", "source,target\na,b\n\na,\nb,\n", "edges.csv, rows 4, 5: the target"),
        ("id,age\na,1\nb,2\na,3\n", None, "nodes.csv, rows 2, 4: the id 'a' is there twice.*'age'"),
        ("id,age\na,1\n,2\n", None, "nodes.csv, row 3: the node id"),
        ("id\n007\n008\n", "source,target\n7,8\n", "'7' differs from the node '007' only in leading zeros"),
        ("id\na\nb\n", "source,target\nx,y\n", "No id in edges.csv"),
        ("id\na\nb\n", "source,target,weight\na,b,heavy\n", "not numbers"),
    ],
)
def test_errors_give_the_invalid_rows(nodes, edges, message, read_texts):
    with pytest.raises(InputError, match=message):
        read_texts(nodes, edges)


def test_everything_merged_added_or_dropped_is_counted(read_texts, describe_graph):
    edges = "from,to\na,b\na,b\nb,a\na,a\nb,ghost\n"
    graph, report = read_texts("id,age\na,1\nb,2\nb,2\nlast,4\n", edges)
    assert describe_graph(graph)["features"] == {"age": {"a": 1, "b": 2, "last": 4, "ghost": None}}
    assert describe_graph(graph)["edges"] == {("a", "b"): 1, ("b", "ghost"): 1}
    topics = "repeated nodes", "added nodes", "self-loops", "repeated edges", "reciprocal edges"
    assert [report.count(topic) for topic in topics] == [1] * 5


def test_direction_and_roles_can_be_set(read_texts):
    nodes, edges = "id,code\n1,a\n2,b\n", "source,target,x,y,paid\n1,2,b,a,5\n"
    graph = read_texts(nodes, edges, id="CODE", source="x", target="y", weight="paid", directed=True).graph
    assert graph.arcs.toarray().tolist() == [[0, 0], [5, 0]]
    assert not read_texts(nodes, edges).graph.directed
    assert read_texts(nodes, "Source,Target,Type\n1,2,Directed\n").graph.directed


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["x", "", "unknown", "-1", "y"], {}, ["x", None, None, None, "y"]),
        (["1", "-1", "", "-1"], {}, ["1", "-1", None, "-1"]),
        (["1", "-1", "0", "0"], {}, ["1", "-1", "0", "0"]),
        (["1", "-1", "0", "0"], {"unlabelled": [-1]}, ["1", None, "0", "0"]),
        (["1", "-1", "0", "0"], {"as_class": [-1]}, ["1", "-1", "0", "0"]),
        (["1", "-1", "1"], {"unlabelled": "-1"}, ["1", None, "1"]),
        (["x", "Pending", "y", "?"], {"unlabelled": ["pending"]}, ["x", None, "y", None]),
        (["Fraud", "fraud ", "Fraud", "ok"], {}, ["Fraud", "Fraud", "Fraud", "ok"]),
        (["1", "1.0", "0", "1"], {}, ["1", "1", "0", "1"]),
    ],
)
def test_labels(values, options, expected, read_texts, describe_graph):
    graph = read_texts(format_table(verdict=values), label="verdict", **options).graph
    assert list(describe_graph(graph)["labels"].values()) == expected


def test_any_values_serve_as_classes_in_their_natural_order(read_texts):
    assert read_texts(format_table(y=[12, 0, 2, 12])).graph.classes == ("0", "2", "12")


def test_a_column_of_names_is_no_label(read_texts):
    nodes = format_table(who=[f"Person {k}" for k in range(30)], side="ab" * 15)
    with pytest.raises(InputError, match=r"'who' cannot be the label.*unique names.*'side'"):
        read_texts(nodes, label="who")
    with pytest.raises(InputError, match="Did you mean 'side'"):
        read_texts(nodes, label="sides")


def test_rows_are_not_linked_on_the_label(read_texts):
    with pytest.raises(InputError, match="hand the answers"):
        read_texts(format_table(status=["fraud"] * 4 + ["ok"] * 396), label="status", link_on="status")


def test_a_split_column(read_texts):
    graph = read_texts(format_table(y="abab", Split=["Train", "validation", "TEST", ""])).graph
    assert [list(getattr(graph.splits[0], part)) for part in ("train", "val", "test")] == [[0], [1], [2]]
    assert not len(graph.features)
    with pytest.raises(InputError, match="overlap"):
        read_texts(format_table(y="aba", train_mask=[1, 1, 0], test_mask=[0, 1, 1]))


def test_each_type_of_column_keeps_its_name(read_texts):
    count = 40
    nodes = format_table(
        age=range(3, 3 + count),
        opened=np.datetime64("2024-01-01") + np.arange(count),
        country=["DE", "de", "DE", "NA"] * 10,
        verified=["Yes", "no"] * 20,
        notes=[f"asked for refund number {k}" if k % 2 else f"all is well {k}" for k in range(count)],
        email=[f"user{k}@example.org" for k in range(count)],
        customer_no=range(5000, 5000 + count),
        zip=["01234", "99999"] * 20,
        secret=range(count),
    )
    graph, report = read_texts(nodes, exclude="Secret")
    features, row = graph.features, graph.features.get_row(1)
    descriptions = {
        features.format_value(column, row[column]): features.kinds[column] for column in np.flatnonzero(row)
    }
    assert descriptions.items() >= {
        ("age = 4", FeatureKind.NUMBER),
        ("opened = 2024-01-02", FeatureKind.DATE),
        ("country = DE", FeatureKind.FLAG),
        ('word "refund" in notes', FeatureKind.WORD),
        ("zip = 99999", FeatureKind.FLAG),
    }
    assert {"verified", "country = NA"} <= set(features.names)
    assert [column.name for column in report.columns if column.use == "left out"] == [
        "email",
        "customer_no",
        "secret",
    ]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["$1,234.50", "(12.5)", "−3", "1e3"], {}, [1234.5, -12.5, -3, 1000]),
        (["1.234,5 €", "1 234,5", "12,5-", "2.000"], {}, [1234.5, 1234.5, -12.5, 2000]),
        (["3 days", "1 day", "n/a", "12 days"], {}, [3, 1, None, 12]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["2024-01-31", "2024/1/2", "1 Feb 2024", "Feb 2, 2024"], {}, [19753, 19724, 19754, 19755]),
        (["31/01/2024", "01/02/24 12:00", ""], {}, [19753, 19754.5, None]),
        (["01/31/2024 6:00 PM", "01/02/2024"], {}, [19753.75, 19724]),
        (["01/02/2024", "02/02/2024"], {"day_first": False}, [19724, 19755]),
        (["2024-01-31T13:00:00+01:00", "2024-01-31T00:00Z"], {}, [19753.5, 19753]),
    ],
)
def test_numbers_and_dates_as_people_type_them(cells, options, expected, read_texts, describe_graph):
    graph = read_texts(format_table(";", value=cells), **options).graph
    assert list(describe_graph(graph)["features"]["value"].values()) == expected


def test_decimal_marks_come_from_other_columns_and_dates_from_names(read_texts, describe_graph):
    nodes = format_table(
        "\t", visits=["2.101", "7"], rate=["0,5", "1,25"], start_date=[45322, 45323], dob=[20240131, 20240201]
    )
    values = {
        name: list(values.values())
        for name, values in describe_graph(read_texts(nodes).graph)["features"].items()
    }
    assert values == {
        "visits": [2101, 7],
        "rate": [0.5, 1.25],
        "start_date": [19753, 19754],
        "dob": [19753, 19754],
    }


@pytest.mark.parametrize(
    ("cells", "flag"), [(["5", "1,234"], "--decimal"), (["", "01/02/2024"], "--day-first")]
)
def test_an_ambiguous_value_raises(cells, flag, read_texts):
    with pytest.raises(InputError, match=f"row 3.*{cells[1]}.*{flag}"):
        read_texts(format_table(";", value=cells))


@pytest.mark.parametrize("scorer", ["evidence", "paper"])
def test_unusual_values_never_give_a_nan_score(scorer, read_texts):
    unusual_values = ["", "inf", "-inf", "1e99", "oops", *range(25)]
    edges = "source,target,weight\nn0,n1,-2\nn1,n2,0\nn2,n3,\nn3,n4,inf\nn4,n5,1e300\n"
    graph, report = read_texts(format_table(y="ab" * 15, odd=unusual_values, same=[7] * 30), edges)
    topics = "missing values", "infinite values", "unreadable values", "constant columns"
    assert [report.count(topic) for topic in topics] == [1, 3, 1, 1]
    assert [report.count(f"{kind} weights") for kind in ("negative", "zero", "missing")] == [1, 1, 2]
    assert np.isfinite(ncore.fit(graph, 0, scorer, refine=False).scores).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["a", "b", "c", "", "unknown"]), min_size=2, max_size=11))
def test_small_groups_are_fully_linked(values):
    graph = ncore.read_graph(File("one.csv", format_table(device=values).encode()), link_on="device").graph
    pairs = combinations(range(len(values)), 2)
    expected = {(a, b) for a, b in pairs if values[a] == values[b] and values[a] in ("a", "b", "c")}
    assert {(a, b) for a, b in zip(*graph.adjacency.nonzero(), strict=True) if a < b} == expected


def test_a_very_common_value_costs_a_few_edges_a_row_in_any_order_of_rows(read_texts, describe_graph):
    header, *rows = format_table(device=["same"] * 3000).splitlines(keepends=True)
    graph, report = read_texts(header + "".join(rows), link_on="device")
    assert set(graph.degrees) == {10}
    assert report.count("common values") == 1
    assert describe_graph(
        read_texts(header + "".join(reversed(rows)), link_on="device").graph
    ) == describe_graph(graph)

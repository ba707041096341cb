"""Several tables: kinds of node, relations, their attributes, and who is predicted."""

import io

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.errors import InputError
from ncore.core.features import FeatureKind
from ncore.io.formats import File

RNG = np.random.default_rng(0)


def make_csv(name, **columns):
    return File(name, pd.DataFrame(columns).to_csv(index=False).encode())


def make_labels(count):
    return [["", "ok", "bad", "ok"][row % 4] for row in range(count)]


def list_edges(graph, name):
    relation = next(relation for relation in graph.relations if relation.name == name)
    return [(graph.ids[source], graph.ids[target]) for source, target in relation.edges]


def get_predicted_ids(graph):
    return set(graph.ids[graph.targets & (graph.labels < 0)])


ACCOUNTS = make_csv("accounts.csv", id=list("abcd"), age=[1, 2, 3, 4], label=make_labels(4))
PAPERS = make_csv("papers.csv", id=range(1, 41), pages=RNG.integers(2, 30, 40), label=make_labels(40))
AUTHORS = make_csv("authors.csv", id=range(1, 13), pages=RNG.integers(50, 900, 12))
WRITES = make_csv("writes.csv", author_id=np.arange(40) % 12 + 1, paper_id=range(1, 41))


def test_tables_with_the_same_columns_are_stacked():
    may = make_csv("transfers_may.csv", source=["a"], target=["b"], amount=[5])
    june = make_csv("transfers_june.csv", Amount=[7.5, 1], Target=["c", "e"], Source=["b", "d"])
    newer = make_csv("newer.csv", id=["e"], age=[9])
    graph, report = ncore.read_graph(nodes=[ACCOUNTS, newer], edges=[may, june])
    assert list_edges(graph, "transfers") == [("a", "b"), ("b", "c"), ("d", "e")]
    assert graph.relations[0].attributes.matrix.toarray().ravel().tolist() == [5, 7.5, 1]
    assert (graph.kinds, get_predicted_ids(graph), graph.features.get_row(4)[0]) == ((), {"a", "e"}, 9)
    assert report.count("stacked tables") == 2


def test_an_error_in_a_concatenated_table_gives_its_own_file_and_row():
    again = make_csv("more.csv", id=["x", "a"], age=[5, 6], label=["ok", ""])
    with pytest.raises(InputError, match=r"accounts\.csv, row 2 and more\.csv, row 3: the id 'a'"):
        ncore.read_graph(nodes=[ACCOUNTS, again])


def test_tables_named_for_different_things_are_different_relations():
    follows, blocks = (
        make_csv(f"{name}.csv", source=["a"], target=[end])
        for name, end in (("follows", "b"), ("blocks", "c"))
    )
    graph = ncore.read_graph(nodes=ACCOUNTS, edges=[follows, blocks], one_way="blocks").graph
    assert [(each.name, each.directed) for each in graph.relations] == [("follows", False), ("blocks", True)]
    assert graph.arcs.toarray()[:3, :3].tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]
    assert (graph.list_relations_between(0, 1), graph.list_relations_between(2, 0)) == (
        ("follows",),
        ("blocks (incoming)",),
    )
    assert ncore.read_graph(nodes=ACCOUNTS, edges={"all": [follows, blocks]}).graph.relation_sizes == {
        "links": 2
    }
    with pytest.raises(InputError, match="Did you mean 'blocks'"):
        ncore.read_graph(nodes=ACCOUNTS, edges=[follows, blocks], one_way="block")


def test_tables_with_the_same_ids_are_joined(describe_graph):
    features, classes = (
        make_csv("x.csv", txId=list("abc"), age=[1, 2, 3]),
        make_csv("y.csv", tx_id=list("dca"), label=list("pqp")),
    )
    contents = describe_graph(ncore.read_graph(nodes=[features, classes]).graph)
    assert contents["labels"] == {"a": "p", "b": None, "c": "q", "d": "p"}
    assert contents["features"] == {"age": {"a": 1, "b": 2, "c": 3, "d": None}}


@pytest.mark.parametrize("sorted_by_user", [True, False])
def test_each_kind_has_its_own_ids_and_columns(sorted_by_user):
    venues = make_csv("appears.csv", paper_id=range(1, 41), venue_id=np.arange(40) % 3 + 1)
    files = {"nodes": [AUTHORS, PAPERS], "edges": [WRITES, venues]}
    graph, report = ncore.read_graph(**files if sorted_by_user else {"path": list(files.values())})
    assert graph.kind_sizes == {"paper": 40, "author": 12, "venue": 3}
    assert graph.relation_sizes == {"writes": 40, "appears": 40}
    assert list_edges(graph, "writes")[12] == ("author:1", "13")
    assert graph.features.names == ("pages", "author: pages")
    assert np.isnan(graph.features.matrix.toarray()).sum(0).tolist() == [15, 43]
    assert graph.features.get_row(graph.index("author:1"))[1] >= 50
    assert get_predicted_ids(graph) == {str(paper) for paper in range(1, 41, 4)}
    assert (graph.node_name(0), report.warnings) == ("paper 1", [])


def test_an_age_among_the_ids_by_chance_does_not_make_a_table_of_links():
    people = make_csv("people.csv", author_id=range(1, 13), age=RNG.integers(20, 30, 12))
    graph = ncore.read_graph([PAPERS, people, WRITES]).graph
    assert (graph.relation_sizes, graph.features.names) == ({"writes": 40}, ("pages", "age"))


def test_frames_without_names_are_matched_by_their_ids():
    papers, authors, writes = (pd.read_csv(io.BytesIO(file.data)) for file in (PAPERS, AUTHORS, WRITES))
    graph = ncore.from_pandas([authors.rename(columns={"pages": "age"}), papers], writes)
    assert (graph.kind_sizes, graph.num_edges) == ({"paper": 40, "author": 12}, 40)


@pytest.mark.parametrize(
    ("source", "target", "kinds"),
    [
        ("userId", "movieId", ("user", "movie")),
        ("user", "item", ("user", "item")),
        ("from_account", "to_account", ()),
        ("user_id", "friend_id", ()),
        ("gene1", "gene2", ()),
        ("who", "whom", ()),
    ],
)
def test_endpoint_names_distinguish_two_kinds_from_one(source, target, kinds):
    endpoints = RNG.integers(1, 20, (2, 90))
    assert (
        ncore.read_graph(make_csv("x.csv", **{source: endpoints[0], target: endpoints[1]})).graph.kinds
        == kinds
    )


def test_values_that_cannot_match_by_chance_outweigh_a_name():
    mentors = make_csv("m.csv", account_id=list("abc"), mentor_id=list("bcd"))
    assert ncore.read_graph(nodes=ACCOUNTS, edges=mentors).graph.num_nodes == 4
    assert (
        ncore.read_graph(nodes=ACCOUNTS, edges=mentors, end_kinds={"mentor_id": "mentor"}).graph.num_nodes
        == 7
    )


def test_ids_that_two_kinds_share_need_a_column_that_says_which():
    endpoints = {"source": [1, 2, 3], "target": [2, 3, 4]}
    nodes = {"paper": PAPERS, "author": AUTHORS}
    with pytest.raises(InputError, match=r"could be a node of several kinds.*--end-kind"):
        ncore.read_graph(nodes=nodes, edges=make_csv("e.csv", **endpoints))
    by_row = make_csv(
        "e.csv", **endpoints, source_type=["author", "paper", "author"], target_type=["paper"] * 3
    )
    graph = ncore.read_graph(nodes=nodes, edges=by_row).graph
    assert list(graph.ids[graph.neighbours(graph.index("2"))]) == ["3", "author:1"]
    graph = ncore.read_graph(nodes=nodes, edges=make_csv("author_writes_paper.csv", **endpoints)).graph
    assert list(graph.ids[graph.neighbours(graph.index("2"))]) == ["author:1"]


def test_a_type_column_gives_kinds_and_only_those_with_labels_are_predicted():
    nodes = make_csv(
        "n.csv",
        id=[*range(20), *range(10)],
        type=["client"] * 20 + ["shop"] * 10,
        label=make_labels(20) + [""] * 10,
    )
    graph = ncore.read_graph(
        nodes=nodes, edges=make_csv("e.csv", client_id=range(20), shop_id=np.arange(20) % 10)
    ).graph
    assert (graph.kind_sizes, graph.num_edges) == ({"client": 20, "shop": 10}, 20)
    assert get_predicted_ids(graph) == {"0", "4", "8", "12", "16"}


def test_a_small_type_that_lacks_labels_by_chance_is_still_predicted():
    nodes = make_csv("n.csv", id=range(21), type=["savings"] * 20 + ["youth"], label=make_labels(21))
    assert "20" in get_predicted_ids(ncore.read_graph(nodes=nodes).graph)


def test_a_column_that_names_another_table_is_a_relation():
    papers = make_csv(
        "papers.csv", id=range(1, 41), author_id=[*(np.arange(39) % 12 + 1), ""], label=make_labels(40)
    )
    graph = ncore.read_graph(nodes=[papers, AUTHORS]).graph
    assert (graph.num_edges, list(graph.ids[graph.neighbours(12)])) == (39, ["author:1"])


def test_ids_without_a_row_are_not_predicted_unless_the_table_is_only_a_list_of_labels():
    edges = make_csv("e.csv", source=list("abx"), target=list("xyc"))
    graph, report = ncore.read_graph(nodes=ACCOUNTS, edges=edges)
    assert (get_predicted_ids(graph), graph.num_nodes, "1 to predict" in report.summary) == ({"a"}, 6, True)
    known = make_csv("known.csv", id=list("ab"), label=["ok", "bad"])
    assert get_predicted_ids(ncore.read_graph(nodes=known, edges=edges).graph) == {"c", "x", "y"}


def test_a_type_column_and_shared_values_are_relations_with_typed_attributes():
    nodes = make_csv("n.csv", id=list("abcd"), device=list("xxyz"), label=make_labels(4))
    edges = make_csv(
        "e.csv",
        sender=list("abcc"),
        receiver=list("bcdc"),
        type=["wire", "card", "Wire", "wire"],
        sent=["2024-01-31", "2024-02-01", "2024-02-02", "2024-02-03"],
        amount=["$1,200.50", "$3.00", "$8.00", "$1.00"],
    )
    graph = ncore.read_graph(nodes=nodes, edges=edges, link_on="device").graph
    assert [(each.name, each.directed) for each in graph.relations] == [
        ("wire", True),
        ("card", True),
        ("device", False),
    ]
    wire = graph.relations[0].attributes
    assert (list_edges(graph, "wire"), list(wire.kinds)) == (
        [("a", "b"), ("c", "d")],
        [FeatureKind.DATE, FeatureKind.NUMBER],
    )
    assert wire.matrix.toarray().tolist() == [[19753, 1200.5], [19755, 8]]
    assert graph.list_relations_between(0, 1) == ("wire (outgoing)", "device")


def test_a_signed_weight_keeps_its_sign():
    graph, report = ncore.read_graph(
        nodes=ACCOUNTS, edges=make_csv("e.csv", source=list("abc"), target=list("bcd"), weight=[-10, 0, 3])
    )
    (ratings,) = graph.relations
    assert (ratings.weights.tolist(), ratings.attributes.matrix.data.tolist()) == ([10, 3], [-10, 3])
    assert not report.warnings


def test_a_link_column_named_like_the_label_is_left_out_unless_kept():
    edges = make_csv("e.csv", source=list("abc"), target=list("bcd"), is_fraud=[0, 1, 1])
    graph = ncore.read_graph(nodes=ACCOUNTS, edges=edges).graph
    assert not graph.relations and "'is_fraud' is named like a label" in graph.provenance.warnings[0]
    graph = ncore.read_graph(nodes=ACCOUNTS, edges=edges, keep="is_fraud").graph
    assert graph.relations[0].attributes.names == graph.provenance.trusted == ("is_fraud",)


def test_excluded_dates_and_repeated_identifiers_are_set_aside():
    cards = [f"card-{row // 2 if row < 20 else row}" for row in range(59)]
    nodes = make_csv(
        "n.csv",
        id=range(60),
        opened=np.datetime64("2024-01-01") + np.arange(60),
        card=[*cards, ""],
        age=range(60),
    )
    graph = ncore.read_graph(nodes=nodes, exclude=["opened", "age"]).graph
    assert (len(graph.features), graph.provenance.set_aside.names) == (0, ("opened", "card"))
    opened, card = graph.provenance.set_aside.matrix.toarray().T
    assert (opened[0], card[0] == card[1] != card[2], np.isnan(card[-1])) == (19723, True, True)


def test_a_kept_or_typed_column_is_not_taken_for_the_display_name():
    nodes = make_csv(
        "n.csv",
        id=range(6),
        title=["red car", "red bus", "blue car", "blue bus", "a car", "a bus"],
        code=[5411, 7995] * 3,
    )
    assert ncore.read_graph(nodes=nodes).graph.titles is not None
    graph = ncore.read_graph(nodes=nodes, keep="title", types="code=category").graph
    assert graph.titles is None and {'word "car" in title', "code = 5411"} <= set(graph.features.names)


@pytest.mark.parametrize(
    ("column", "warns"), [("supervisor_id", False), ("referred_by_id", False), ("coach_id", True)]
)
def test_a_role_that_only_low_ids_have_is_not_a_kind(column, warns):
    staff, juniors = make_csv("staff.csv", employee_id=range(1, 61)), np.arange(300) % 60 + 1
    seniors = (juniors + np.arange(300) // 60) % 20 + 1
    graph, report = ncore.read_graph(
        nodes=staff, edges=make_csv("x.csv", employee_id=juniors, **{column: seniors})
    )
    assert (graph.num_nodes, bool(report.warnings)) == (60, warns)


def test_a_kind_that_the_links_neither_show_nor_rule_out_is_a_warning():
    orders = make_csv("x.csv", customer_id=range(2, 32), store_id=np.arange(30) % 5 + 1)
    graph, report = ncore.read_graph(nodes=make_csv("c.csv", customer_id=range(1, 61)), edges=orders)
    assert graph.kinds == ("customer", "store")
    assert "store 1 in 'store_id' is not customer 1" in report.warnings[0]


def test_tables_named_after_months_in_any_language_are_stacked():
    parts = [
        make_csv(f"{month}.csv", source=["a"], target=[month]) for month in ("janvier", "février", "agosto")
    ]
    graph, report = ncore.read_graph(edges=parts)
    assert (graph.relations, report.count("stacked tables")) == ((), 2)

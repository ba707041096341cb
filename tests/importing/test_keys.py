"""Inference of primary keys, foreign keys and directions, on generated database exports."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ncore
from ncore.core.errors import InputError
from ncore.io.formats import File
from ncore.io.inference.keys import IdSet, Key, score_key
from ncore.io.text import TEXT


@pytest.fixture(params=[0, 1, 2])
def rng(request):
    return np.random.default_rng(request.param)


def make_csv(name, header=True, **columns):
    return File(f"{name}.csv", pd.DataFrame(columns).to_csv(index=False, header=header).encode())


def make_labels(count):
    return [["", "ok", "bad", "ok"][row % 4] for row in range(count)]


def list_keys(report):
    tables = report.schema.tables.items()
    return {(name, key.name, key.table) for name, table in tables for key in table.foreign_keys}


def list_edges(graph, relation=0):
    return [tuple(graph.ids[pair]) for pair in graph.relations[relation].edges]


def test_score_key_ranks_name_above_overlap_and_complete_above_partial():
    def make_ids(values):
        return IdSet(pa.array(map(str, values), TEXT))

    key = Key(make_ids(range(1, 101)), "pets", {"pet"}, ("pet_id",))
    named = score_key("pet_id", make_ids(range(90, 110)), key)
    complete = score_key("age", make_ids(range(1, 20)), key)
    partial = score_key("age", make_ids(range(20)), key)
    disjoint = score_key("pet_id", make_ids(range(200, 220)), key)
    assert named > complete > partial > disjoint
    assert not disjoint.evidence


@pytest.mark.parametrize("role", ["nodes", "path"])
@pytest.mark.parametrize("loan_count", [47, 50])
def test_tables_with_their_own_surrogate_ids_are_not_joined(role, loan_count, rng):
    reader_ids = rng.integers(1, 51, loan_count)
    readers = make_csv("readers", id=range(1, 51), height=rng.random(50), label=make_labels(50))
    loans = make_csv("loans", id=range(1, loan_count + 1), reader_id=reader_ids, fine=rng.random(loan_count))
    graph, report = ncore.read_graph(**{role: [readers, loans]})
    assert (graph.kind_sizes, report.warnings) == ({"reader": 50, "loan": loan_count}, [])
    assert list_edges(graph) == [(f"loan:{row}", str(each)) for row, each in enumerate(reader_ids, 1)]


def test_a_key_under_a_synonym_connects_the_only_isolated_table(rng):
    sources = [
        make_csv("raw_guests", id=range(1, 101), height=rng.random(100)),
        make_csv("raw_stays", id=range(1, 100), user_id=rng.integers(1, 101, 99), status=make_labels(99)),
        make_csv("raw_bills", id=range(1, 114), stay_id=rng.integers(1, 100, 113), total=rng.random(113)),
    ]
    graph, report = ncore.read_graph(sources, label="status")
    assert list_keys(report) == {
        ("raw_stays", "user_id", "raw_guests"),
        ("raw_bills", "stay_id", "raw_stays"),
    }
    assert graph.num_nodes == 312
    assert "'user_id' refers to 'raw_guests'" in report.warnings[0]


@pytest.mark.parametrize("role", ["nodes", "edges"])
def test_a_composite_key_is_matched_as_a_whole(role, rng):
    schools, pupils = np.divmod(np.arange(60), 20)
    rows = rng.integers(60, size=150)
    nodes = make_csv("pupils", school_id=schools + 1, pupil_id=pupils + 1, label=make_labels(60))
    other = {"exam_id": range(900, 1050)} if role == "nodes" else {"club_id": rng.integers(70, 90, 150)}
    exams = make_csv("exams", pupil_id=pupils[rows] + 1, school_id=schools[rows] + 1, **other)
    sources = {"nodes": [nodes, exams]} if role == "nodes" else {"nodes": nodes, "edges": exams}
    graph, report = ncore.read_graph(**sources)
    assert report.schema.tables["pupils"].primary_key == ("school_id", "pupil_id")
    assert graph.relations[0].edges.min(axis=1).tolist() == rows.tolist()


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        ("parent_id", np.arange(1, 61)),
        ("reports_to", np.arange(1, 61)),
        ("Vorgesetzter", np.arange(60) * 7 + 900),
        ("chef", np.char.add("E", np.arange(60).astype(str))),
    ],
)
def test_a_self_referencing_key_gives_directed_edges(column, ids):
    parents = ["", *ids[np.arange(1, 60) // 4]]
    graph, report = ncore.read_graph(make_csv("staff", id=ids, **{column: parents}, label=make_labels(60)))
    assert (graph.num_edges, graph.directed, len(graph.features)) == (59, True, 0)
    assert list_keys(report) == {("staff", column, "staff")}


def test_small_integers_and_a_copy_of_the_id_are_not_foreign_keys(rng):
    counts = {name: rng.integers(1, 40, 60) for name in ("credit", "friend_count", "store_id", "staff_code")}
    assert not ncore.read_graph(nodes=make_csv("staff", id=range(1, 61), **counts)).graph.num_edges
    ids = [f"E{row}" for row in range(60)]
    assert not list_keys(ncore.read_graph(nodes=make_csv("staff", id=ids, login=ids)).report)


@pytest.mark.parametrize("sentinel", [-1, 0, 99999])
def test_a_sentinel_key_gives_no_edge(sentinel, rng):
    vet_ids = np.where(np.arange(60) % 3, rng.integers(1, 9, 60), sentinel)
    pets = make_csv("pets", pet_id=range(100, 160), vet_id=vet_ids, label=make_labels(60))
    graph, report = ncore.read_graph(nodes=[pets, make_csv("vets", vet_id=range(1, 9), fee=rng.random(8))])
    assert (graph.num_nodes, graph.num_edges) == (68, 40)
    assert f"'{sentinel}' in 'vet_id'" in report.warnings[0]


def test_columns_named_as_primary_keys_are_the_endpoints_of_a_fact_table(rng):
    dogs, shows = make_csv("dogs", dogId=range(1, 61)), make_csv("shows", showId=range(1, 151))
    columns = {
        "rowId": range(1, 301),
        "number": rng.integers(1, 61, 300),
        "judgeId": rng.integers(1, 61, 300),
    }
    facts = make_csv("facts", **columns, showId=rng.integers(1, 151, 300), dogId=rng.integers(1, 61, 300))
    report = ncore.read_graph(nodes=[dogs, shows], edges=facts).report
    assert list_keys(report) == {("facts", "showId", "shows"), ("facts", "dogId", "dogs")}
    nodes = [dogs, shows, make_csv("judges", judgeId=range(1, 61))]
    with pytest.raises(InputError, match=r"'judgeId', 'showId', 'dogId'.*--source"):
        ncore.read_graph(nodes=nodes, edges=facts)
    assert ncore.read_graph([*nodes, facts]).graph.num_edges == 900


def test_several_id_columns_without_a_header_raise(rng):
    carriers, origins, destinations = rng.integers(1, 41, 250), *rng.integers(1, 91, (2, 250))
    columns = {"a": np.char.add("C", carriers.astype(str)), "b": carriers, "c": origins, "d": destinations}
    sources = {"nodes": make_csv("stops", id=range(1, 91)), "edges": make_csv("trips", False, **columns)}
    with pytest.raises(InputError, match="--source, --target"):
        ncore.read_graph(**sources)
    assert ncore.read_graph(**sources, source=3, target=4).graph.num_nodes == 90


@pytest.mark.parametrize("order", [1, -1])
def test_a_task_table_without_a_primary_key_refers_to_its_entities(order, rng):
    ids = [f"T{row}" for row in range(40)]
    columns = {"tenant_id": ids * 3, "as_of": np.repeat(["2024-01-01", "2024-02-01", "2024-03-01"], 40)}
    tasks = make_csv("tasks", **dict(list(columns.items())[::order]), label=make_labels(120))
    graph, report = ncore.read_graph(nodes=[tasks, make_csv("tenants", tenant_id=ids, rent=rng.random(40))])
    assert (graph.num_nodes, graph.num_edges) == (160, 120)
    assert report.schema.tables["tasks"].time_column == "as_of"


def test_a_versioned_dimension_names_its_repeated_business_key(rng):
    ids = np.char.add("S", (np.arange(90) // 3).astype(str))
    versions = make_csv("dim_shop", shop_sk=range(1, 91), shop_id=ids, rent=rng.random(90))
    sales = make_csv("sales", shop_id=rng.choice(ids, 99), item_id=rng.integers(500, 520, 99))
    with pytest.raises(InputError, match="'shop_id' is repeated"):
        ncore.read_graph(nodes=versions, edges=sales)


def test_end_kinds_declares_a_foreign_key_of_a_node_table(rng):
    cases = make_csv("cases", case_id=range(501, 561), owner=rng.integers(1, 26, 60), label=make_labels(60))
    nodes = [cases, make_csv("clerks", clerk_id=range(1, 26), tenure=rng.random(25))]
    graph, report = ncore.read_graph(nodes=nodes)
    assert not graph.num_edges
    assert "No key connects 'cases.csv', 'clerks.csv'" in report.warnings[0]
    graph, report = ncore.read_graph(nodes=nodes, end_kinds={"owner": "clerk"})
    assert (graph.num_edges, report.warnings) == (60, [])
    assert "Not used: clerks.csv" in ncore.read_graph(nodes).report.warnings[0]


def test_a_role_column_that_fits_two_tables_raises_and_names_both(rng):
    cases = make_csv("cases", case_id=range(501, 561), handled_by=np.arange(60) % 20 + 1)
    others = [make_csv(f"{name}s", **{f"{name}_id": range(1, 21)}) for name in ("clerk", "robot")]
    with pytest.raises(InputError, match=r"'handled_by'.*'clerk', 'robot'"):
        ncore.read_graph(nodes=[cases, *others])


@pytest.mark.parametrize("first_id", [1, 3])
@pytest.mark.parametrize("count", [60, 4000])
def test_the_id_is_the_column_that_contains_every_endpoint(first_id, count, rng):
    vertices = rng.permutation(count) + 1
    nodes = make_csv("nodes", ID=np.arange(count) + first_id, Vertex=vertices)
    endpoints = vertices, np.roll(vertices, 1)
    edges = make_csv("edges", **dict(zip(("Vertex 1", "Vertex 2"), endpoints, strict=True)))
    assert list(ncore.read_graph(nodes=nodes, edges=edges).graph.ids) == list(map(str, vertices))
    edges = make_csv("edges", source=endpoints[0], target=endpoints[1])
    if first_id > 1:
        assert list(ncore.read_graph(nodes=nodes, edges=edges).graph.ids) == list(map(str, vertices))


def test_two_id_columns_that_both_contain_every_endpoint_raise(rng):
    nodes = make_csv("nodes", height=rng.random(40), crm_id=rng.permutation(40), erp_id=rng.permutation(40))
    with pytest.raises(InputError, match="both 'crm_id' and 'erp_id'"):
        ncore.read_graph(nodes=nodes, edges=make_csv("edges", source=range(39), target=range(1, 40)))


@pytest.mark.parametrize(
    "headings", [("from_account", "to_account"), ("Von Konto", "An Konto"), ("source", "target")]
)
def test_direction_depends_on_the_data_and_not_on_the_headings(headings, rng):
    ids = np.char.add("K", np.arange(100, 150).astype(str))
    pairs = rng.integers(50, size=(200, 2))
    for edges, expected in ((pairs, True), (np.sort(pairs), False), (np.r_[pairs, pairs[:, ::-1]], False)):
        table = make_csv("edges", **dict(zip(headings, ids[edges].T, strict=True)))
        graph, report = ncore.read_graph(nodes=make_csv("nodes", id=ids), edges=table)
        assert graph.directed == report.schema.tables["edges"].directed == expected
        assert f"links are {'directed' if expected else 'undirected'}" in str(report)


def test_declared_keys_are_used_whatever_the_column_names(tmp_path):
    with closing(sqlite3.connect(tmp_path / "zoo.sqlite")) as connection:
        connection.executescript("""
            create table pen (n integer primary key, tag text unique, area real);
            create table animal (n integer primary key, home text references pen (tag), label text);
            create table fight (x integer references animal, y integer references animal);
            insert into pen values (1, 'north', 2.5), (2, 'south', 4.5);
            insert into animal values (1, 'south', 'a'), (2, 'south', 'b'), (3, 'north', 'a');
            insert into fight values (1, 3), (2, 3);
        """)
    ncore.infer_schema(tmp_path / "zoo.sqlite").save(tmp_path / "zoo.toml")
    for source in ("zoo.sqlite", "zoo.toml"):
        graph = ncore.read_graph(tmp_path / source).graph
        assert list_edges(graph, 0) == [("1", "3"), ("2", "3")]
        assert list_edges(graph, 1) == [("1", "pen:2"), ("2", "pen:2"), ("3", "pen:1")]


@pytest.fixture
def transfers(rng):
    endpoints = {"source": np.arange(90) % 30, "target": (np.arange(90) + rng.integers(1, 29, 90)) % 30}
    return pd.DataFrame({"transfer_id": range(7000, 7090), **endpoints, "amount": rng.random(90).round(3)})


def count_edge_rows(*frames, names=("transfers_may", "transfers_june")):
    files = [make_csv(name, **frame) for name, frame in zip(names, frames, strict=False)]
    graph, report = ncore.read_graph(edges=files)
    return sum(graph.relation_sizes.values()), report.warnings


def test_rows_with_one_key_and_identical_files_count_once(transfers):
    assert count_edge_rows(transfers[:60], transfers) == (90, [])
    assert count_edge_rows(pd.concat([transfers, transfers[30:]])) == (90, [])
    keyless = transfers.drop(columns="transfer_id")
    assert count_edge_rows(keyless, keyless, names=("transfers", "download")) == (90, [])


def test_copies_of_rows_do_not_make_their_id_an_endpoint(transfers):
    purchases = transfers.rename(columns={"source": "customer_id", "target": "merchant_id"})
    report = ncore.read_graph(edges=make_csv("export", **pd.concat([purchases[:60], purchases]))).report
    assert list_keys(report) == {("export", "customer_id", "customer"), ("export", "merchant_id", "merchant")}
    assert report.row_counts == {"export": 90}


def test_repeated_rows_without_a_key_all_count(transfers):
    keyless = transfers.drop(columns="transfer_id")
    assert count_edge_rows(pd.concat([keyless, keyless])) == (180, [])
    instalments = pd.concat([transfers, transfers.assign(amount=5)]).rename(
        columns={"transfer_id": "loan_id"}
    )
    assert count_edge_rows(instalments) == (180, [])


def test_conflicting_rows_give_a_warning(transfers):
    count, warnings = count_edge_rows(transfers, transfers[:3].assign(amount=5))
    assert count == 90
    assert "same 'transfer_id', such as '7000', conflict" in warnings[0]


@pytest.mark.parametrize("value_count", [10, 150])
def test_a_link_on_column_is_a_feature_too(value_count):
    nodes = make_csv("n", id=range(600), town=[f"t{row % value_count}" for row in range(600)])
    assert len(ncore.read_graph(nodes=nodes, link_on="town").graph.features) == value_count


def test_a_table_of_its_own_id_and_a_foreign_key_holds_nodes(rng):
    readers = make_csv("readers", id=range(1, 41), label=make_labels(40))
    report = ncore.read_graph(
        [readers, make_csv("loans", id=range(1, 61), reader_id=rng.integers(1, 41, 60))]
    ).report
    assert list_keys(report) == {("loans", "reader_id", "readers")}


@pytest.mark.parametrize(("key", "reference"), [("Lesernummer", "Lesernummer"), ("ID", "Leserin_ID")])
def test_keys_are_matched_under_names_in_other_languages(key, reference, rng):
    readers = make_csv("Leserinen", **{key: range(1, 41)}, Größe=rng.random(40), label=make_labels(40))
    loans = make_csv(
        "Leihen", Beleg=range(700, 790), **{reference: rng.integers(1, 41, 90)}, Preis=rng.random(90)
    )
    graph, report = ncore.read_graph([readers, loans])
    assert (list_keys(report), graph.num_edges, report.warnings) == (
        {("Leihen", reference, "Leserinen")},
        90,
        [],
    )


def test_an_id_column_that_fits_a_key_but_names_no_table_gives_a_warning(rng):
    pets = make_csv(
        "pets", id=range(101, 161), vet_id=rng.integers(1, 9, 60), surgeon_id=rng.integers(1, 9, 60)
    )
    report = ncore.read_graph(nodes=[pets, make_csv("vets", id=range(1, 9), fee=rng.random(8))]).report
    assert "'surgeon_id' gives no links, though all its values are ids of 'vet'" in report.warnings[0]


def test_a_label_name_that_two_tables_use_for_different_things_raises(rng):
    readers = make_csv("readers", id=range(1, 41), status=make_labels(40))
    loans = make_csv("loans", id=range(1, 61), reader_id=rng.integers(1, 41, 60), status=["out", "back"] * 30)
    with pytest.raises(InputError, match=r"Both readers\.csv and loans\.csv have a column 'status'"):
        ncore.read_graph(nodes=[readers, loans], label="status")


def test_a_date_that_one_endpoint_determines_is_the_time_column(rng):
    shows = rng.integers(1, 31, 200)
    columns = {
        "show_id": shows,
        "dog_id": rng.integers(50, 90, 200),
        "day": np.datetime64("2024-01-01") + shows,
    }
    assert ncore.infer_schema(edges=make_csv("entries", **columns)).tables["entries"].time_column == "day"

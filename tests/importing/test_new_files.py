"""New files, read by the schema of the training files."""

import json

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.errors import InputError
from ncore.io.formats import File

RNG = np.random.default_rng(2)
CUSTOMERS = pd.DataFrame(
    {
        "customer_id": range(1, 61),
        "age": RNG.integers(18, 80, 60),
        "town": RNG.choice(["Bonn", "Kiel", "Ulm"], 60),
        "device": RNG.choice(list("abcdefghijklmnopqrst"), 60),
        "status": [["bad", "ok", "pending", "ok"][row % 4] for row in range(60)],
    }
)
ORDERS = pd.DataFrame(
    {
        "customer_id": np.arange(180) % 60 + 1,
        "product_id": RNG.integers(1, 15, 180),
        "type": RNG.choice(["buys", "returns"], 180, p=[0.8, 0.2]),
        "price": RNG.integers(1, 99, 180),
    }
)
OPTIONS = {"label": "status", "link_on": "device", "unlabelled": "pending", "one_way": "returns"}


def make_csv(name, frame):
    return File(name, frame.to_csv(index=False).encode())


def read_shop(customers=CUSTOMERS, orders=ORDERS, **options):
    return ncore.read_graph(
        nodes=make_csv("c.csv", customers), edges=make_csv("orders.csv", orders), **options
    )


@pytest.fixture(scope="module")
def trained():
    return read_shop(**OPTIONS).graph


@pytest.fixture(scope="module")
def schema(trained):
    return json.loads(json.dumps(trained.provenance.schema))


def get_structure(graph):
    relations = [(each.name, each.directed, each.attributes.names) for each in graph.relations]
    return graph.features.names, graph.classes, graph.kinds, relations, graph.directed


def test_the_training_files_give_the_same_graph_in_any_order(trained, schema, describe_graph):
    shuffled = [
        frame.sample(frac=1, random_state=0).iloc[:, ::-1].rename(columns=str.upper)
        for frame in (CUSTOMERS, ORDERS)
    ]
    unsorted = ncore.read_graph(
        [make_csv("b.csv", shuffled[1]), make_csv("a.csv", shuffled[0])], schema=schema
    )
    for graph, report in (read_shop(*shuffled, schema=schema), unsorted):
        assert (get_structure(graph), describe_graph(graph), report.warnings) == (
            get_structure(trained),
            describe_graph(trained),
            [],
        )
        assert set(graph.ids[graph.context_mask]) == set(trained.ids[trained.context_mask])


@pytest.mark.parametrize("labels", ["absent", "empty"])
def test_a_few_new_rows_without_labels_keep_every_role(labels, trained, schema):
    customers = pd.DataFrame({"customer_id": [900, 901], "age": 30, "town": "Ulm", "device": "z"})
    orders = pd.DataFrame({"customer_id": [900], "product_id": [3], "type": "buys", "price": 5})
    graph = read_shop(
        customers if labels == "absent" else customers.assign(status=""), orders, schema=schema
    ).graph
    assert get_structure(graph) == get_structure(trained)
    assert (list(graph.ids), graph.targets.tolist()) == (["900", "901", "product:3"], [True, True, False])
    assert graph.relation_sizes == {"buys": 1, "returns": 0, "device": 1}


def test_a_missing_column_or_table_is_refused_by_name(schema):
    with pytest.raises(InputError, match=r"c\.csv lacks 2 columns that the model reads: 'age', 'device'"):
        read_shop(CUSTOMERS.drop(columns=["age", "device"]), schema=schema)
    with pytest.raises(InputError, match=r"orders\.csv lacks 1 column.*'price'"):
        read_shop(orders=ORDERS.drop(columns="price"), schema=schema)
    without = read_shop(CUSTOMERS.drop(columns="age"), schema=schema, unused=["age"]).graph
    assert set(without.features.columns) == {"town", "device"}
    with pytest.raises(InputError, match="needs a table of links like 'orders'"):
        ncore.read_graph(nodes=CUSTOMERS, schema=schema)


def test_new_columns_and_relations_give_warnings(trained, schema):
    graph, report = read_shop(CUSTOMERS.assign(height=3), ORDERS.replace("returns", "rents"), schema=schema)
    assert graph.features.names == trained.features.names
    assert "'height'" in report.warnings[0] and "'rents'" in report.warnings[1]
    assert graph.num_edges == trained.num_edges


def test_options_that_the_model_fixes_raise(schema):
    with pytest.raises(InputError, match="'exclude' cannot be set"):
        read_shop(schema=schema, exclude="age")


@pytest.mark.parametrize("damage", [{"schema": 7}, {"version": 3}, {"version": 1}, {"state": {"classes": 5}}])
def test_a_damaged_schema_is_refused(damage, schema):
    with pytest.raises(InputError, match="damaged"):
        read_shop(schema=schema | damage)


def test_a_schema_that_names_a_column_which_no_table_had_is_refused(schema):
    damaged = json.loads(json.dumps(schema))
    damaged["schema"]["tables"]["orders"]["weight_column"] = "absent"
    with pytest.raises(InputError, match="lacks 1 column that the model reads: 'absent'"):
        read_shop(schema=damaged)


def test_frames_and_a_week_without_links_can_be_scored(trained, schema):
    graph, report = ncore.read_graph(nodes=CUSTOMERS, edges=ORDERS[:0], schema=schema)
    assert (get_structure(graph), report.warnings) == (get_structure(trained), [])


def test_a_model_of_several_kinds_repeats_its_scores_on_the_same_files(trained):
    model = ncore.fit(trained, refine=False).model
    again = model.read_graph(nodes=CUSTOMERS[::-1], edges=ORDERS[::-1]).graph
    scores = model.apply(again).scores[again.ids.get_indexer(trained.ids)]
    np.testing.assert_allclose(scores, model.apply(trained).scores, atol=1e-4)


def test_joined_tables_and_those_with_the_same_columns_are_matched():
    endpoints = ORDERS[["customer_id"]].assign(friend_id=ORDERS["customer_id"] % 60 + 1)
    nodes = [
        make_csv("details.csv", CUSTOMERS[["customer_id", "age"]]),
        make_csv("cases.csv", CUSTOMERS[["customer_id", "status"]][:40]),
    ]
    first = ncore.read_graph(
        nodes=nodes,
        edges=[make_csv("calls_may.csv", endpoints), make_csv("texts_may.csv", endpoints[:9])],
        label="status",
    ).graph
    edges = [make_csv("texts_june.csv", endpoints[:5]), make_csv("calls_june.csv", endpoints[:7])]
    graph = ncore.read_graph(nodes=nodes[0], edges=edges, schema=first.provenance.schema).graph
    assert (graph.relation_sizes, graph.classes) == ({"calls": 7, "texts": 5}, first.classes)
    with pytest.raises(InputError, match="could be any of the training tables"):
        ncore.read_graph(nodes=nodes, edges=make_csv("new.csv", endpoints), schema=first.provenance.schema)


def test_a_new_blank_in_a_yes_no_column_scores_as_neither_answer():
    rng = np.random.default_rng(0)
    verified = rng.random(300) < 0.6
    status = np.where(rng.random(300) < np.where(verified, 0.1, 0.7), "bad", "ok")
    training = pd.DataFrame({"id": range(300), "verified": np.where(verified, "yes", "no"), "status": status})
    model = ncore.fit(ncore.from_pandas(training, label="status"), refine=False).model
    graph, report = model.read_graph(nodes=pd.DataFrame({"id": list("abc"), "verified": ["yes", None, "no"]}))
    run = model.apply(graph)
    yes, blank, no = run.probabilities[:, graph.classes.index("bad")]
    assert yes < blank < no
    assert graph.features.format_value(0, graph.features.get_row(1)[0]) == "verified is missing"
    assert "counts as the average answer" in report.warnings[0]

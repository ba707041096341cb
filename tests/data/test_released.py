"""Files that a released ncore wrote must still open and give the same scores. Never regenerate them.

`released/tables` is generated. Version 0.1.0 read it into `graph-v2.ncore`, fitted both models on it with
`predict`, and gave the figures in `scores-v1.json`.

`released/tables-v2` is generated too. It was read into `tables-v2.ncore`, on which `tables-v2.ncore-model`
was fitted. The other models of format 2 are of `marketplace`. `scores-v2.json` has the first rows of each.

`released/shop-v3` is generated. Version 0.2.0 fitted `forecast-v3.ncore-model` on it, and gave
`scores-v3.json`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.data.storage import open_graph

RELEASED = Path(__file__).parent / "released"
TABLES = {name: RELEASED / f"tables/{name}.csv" for name in ("accounts", "shops", "transfers", "visits")}
SCORES_V1 = json.loads((RELEASED / "scores-v1.json").read_text())
SCORES_V2 = json.loads((RELEASED / "scores-v2.json").read_text())


@pytest.fixture(scope="module")
def graph():
    return open_graph(RELEASED / "graph-v2.ncore")


def load_v1_model(scorer):
    return ncore.load_model(RELEASED / f"{scorer}-v1.ncore-model")


def test_a_graph_of_version_2_holds_its_tables(graph):
    accounts, shops, transfers, visits = map(pd.read_csv, TABLES.values())
    assert graph.kind_sizes == {"account": len(accounts), "shop": len(shops)}
    assert graph.ids[graph.targets].tolist() == accounts["account_id"].tolist()
    labels = np.array([*graph.classes, ""])[graph.labels[graph.targets]]
    assert labels.tolist() == accounts["status"].fillna("").tolist()
    features = pd.DataFrame(graph.features.matrix.toarray(), columns=graph.features.names)[graph.targets]
    np.testing.assert_array_equal(features["age"], accounts["age"])
    np.testing.assert_array_equal(features["plan = gold"], accounts["plan"] == "gold")
    assert set(graph.features.columns) == {*accounts, *shops} - {"account_id", "shop_id", "status"}

    assert [(relation.name, relation.directed) for relation in graph.relations] == [
        ("transfers", True),
        ("visits", False),
    ]
    for relation, table in zip(graph.relations, (transfers, visits), strict=True):
        np.testing.assert_array_equal(graph.ids.to_numpy()[relation.edges], table.iloc[:, :2])
    np.testing.assert_array_equal(graph.relations[0].attributes.matrix.toarray(), transfers[["amount"]])
    assert graph.provenance.schema == load_v1_model("evidence").schema


@pytest.mark.parametrize("scorer", SCORES_V1)
def test_a_model_of_version_1_gives_the_recorded_scores(scorer, graph):
    prediction, recorded = ncore.score(load_v1_model(scorer), graph), SCORES_V1[scorer]
    run = prediction.run
    np.testing.assert_allclose(
        run.probabilities[:, graph.classes.index("fraud")], recorded["fraud"], atol=1e-4
    )
    names, values = run.compute_term_scores(np.arange(0, graph.num_nodes, 30))
    assert names == tuple(recorded["terms"])
    np.testing.assert_allclose((values[..., 0] - values[..., 1]).T, [*recorded["terms"].values()], atol=5e-4)
    assert prediction.quality.estimate == pytest.approx(recorded["estimate"])
    assert (len(prediction.list_flagged_nodes()), prediction.warnings) == (recorded["flagged"], ())
    assert prediction.table(top=3)["reason 1"].str.len().all()


@pytest.mark.parametrize("scorer", SCORES_V1)
def test_a_model_of_version_1_reads_files_as_it_did(scorer, graph):
    model, paths = load_v1_model(scorer), list(TABLES.values())
    run = model.apply(model.read_graph(nodes=paths[:2], edges=paths[2:]).graph)
    probabilities = run.probabilities[run.graph.ids.get_indexer(graph.ids), graph.classes.index("fraud")]
    np.testing.assert_allclose(probabilities, SCORES_V1[scorer]["fraud"], atol=1e-4)


def test_the_evidence_model_has_every_optional_component():
    model = load_v1_model("evidence")
    assert model.scorer.trees and model.scorer.routes and model.decision["cut_off"]
    assert model.gate.open and model.refiner.feature_network and model.refiner.graph_network


@pytest.mark.parametrize("name", SCORES_V2)
def test_a_model_of_version_2_gives_the_recorded_scores(name):
    from_tables = name.startswith("tables")
    graph = open_graph(RELEASED / "tables-v2.ncore") if from_tables else ncore.load("marketplace")
    run, recorded = ncore.load_model(RELEASED / name).apply(graph), SCORES_V2[name]
    np.testing.assert_allclose(run.probabilities[:20], recorded["first_rows"], atol=1e-4)
    if "gate_open" in recorded:
        assert run.gate_open == recorded["gate_open"]


def test_a_model_of_version_2_reads_files_as_it_did():
    name, graph = "tables-v2.ncore-model", open_graph(RELEASED / "tables-v2.ncore")
    assert (graph.num_nodes, graph.num_edges, np.sum(graph.labels >= 0)) == (960, 4288, 608)
    model, tables = ncore.load_model(RELEASED / name), RELEASED / "tables-v2"
    nodes = [tables / "customers.csv", tables / "products.csv"]
    run = model.apply(model.read_graph(nodes=nodes, edges=tables / "orders.csv").graph)
    probabilities = run.probabilities[run.graph.ids.get_indexer(graph.ids[:20])]
    np.testing.assert_allclose(probabilities, SCORES_V2[name]["first_rows"], atol=1e-4)


def test_a_forecast_model_of_version_3_gives_the_same_list():
    model = ncore.load_model(RELEASED / "forecast-v3.ncore-model")
    table = ncore.score_forecast(model, RELEASED / "shop-v3").table("yes").set_index("id")
    expected = json.loads((RELEASED / "scores-v3.json").read_text())
    assert table.loc[list(expected), "probability of yes"].to_dict() == pytest.approx(expected, abs=1e-4)

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ncore.core.features import Features
from ncore.core.graph import Graph
from ncore.core.relations import Relation
from ncore.numerics.aggregates import LinkAggregates
from ncore.numerics.routes import Route, list_routes

NODES = 30


@pytest.fixture(scope="module")
def links():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(NODES - 1, size=(200, 2)), columns=["source", "target"])
    table["rating"] = np.where(rng.random(200) < 0.1, np.nan, rng.integers(-10, 11, 200))
    return table.query("source != target")


@pytest.fixture(scope="module")
def graph(links):
    edges = links[["source", "target"]].to_numpy(np.int32)
    relations = (
        Relation("trade", edges, True, Features.from_matrix(links[["rating"]], len(edges))),
        Relation("device", edges[:20], False, Features.from_matrix(None, 20)),
    )
    return replace(Graph.from_arrays(edges, ids=range(NODES)), relations=relations)


def test_routes_partition_each_relation_by_direction_and_sign(graph, links):
    counts = {route.describe_links(graph): graph.derived(route).counts for route in list_routes(graph)}
    assert list(counts) == [
        "positive trade links sent",
        "negative trade links sent",
        "positive trade links received",
        "negative trade links received",
        "device links",
    ]
    negative = links.query("rating < 0")
    assert (counts["negative trade links received"] == np.bincount(negative.target, minlength=NODES)).all()
    assert counts["positive trade links sent"].sum() == len(links) - len(negative)
    assert counts["device links"].sum() == 40


def test_link_aggregates_match_groupby(graph, links):
    extractor = LinkAggregates(list_routes(graph))
    values = extractor.extract_values(graph, np.arange(graph.num_nodes))
    columns = {
        input_column.name: column
        for input_column, column in zip(extractor.list_inputs(graph), values.T, strict=True)
    }
    for end, suffix in (("source", "sent"), ("target", "received")):
        expected = links.groupby(end).rating.agg(mean="mean", lowest="min", highest="max")
        for aggregation, values in expected.reindex(range(NODES)).items():
            np.testing.assert_allclose(
                columns[f"{aggregation} rating of trade links {suffix}"], values, rtol=1e-6
            )


def test_invalid_route_is_rejected():
    with pytest.raises(ValueError, match="invalid route"):
        Route(0, "sideways")

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.analysis import layout
from ncore.analysis.layout import compute_layout, graph_layout
from ncore.data.generate import planted_graph
from ncore.runtime.progress import Cancelled


def compute_distances(positions, pairs):
    return np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1)


def test_linked_nodes_lie_much_closer_than_random_pairs():
    result = compute_layout(ncore.load("digits"))
    random_pairs = np.random.default_rng(0).integers(len(result.nodes), size=(2000, 2))
    assert (
        compute_distances(result.positions, result.edges).mean()
        < 0.1 * compute_distances(result.positions, random_pairs).mean()
    )


def test_a_small_graph_is_drawn_in_full_and_deterministically():
    graph = ncore.load("karate")
    result = compute_layout(graph)
    assert (len(result.nodes), len(result.edges), result.describe_sampling(graph)) == (34, 78, "")
    assert np.array_equal(result.positions, compute_layout(graph).positions)
    assert graph_layout(graph) is graph_layout(graph)


def test_a_large_graph_is_sampled_with_its_edges_and_reported():
    graph = planted_graph(nodes=5000)
    result = compute_layout(graph, max_nodes=400)
    assert len(np.unique(result.nodes)) == 200
    assert len(result.edges) >= 150  # 200 nodes drawn one by one would keep about 30
    assert graph.adjacency[*result.nodes[result.edges].T].all()
    assert "200 of the 5,000 nodes" in result.describe_sampling(graph)


def test_too_many_edges_are_sampled_and_reported(monkeypatch):
    monkeypatch.setattr(layout, "MAX_EDGES", 50)
    graph = ncore.load("karate")
    assert "50 of the 78 edges" in compute_layout(graph).describe_sampling(graph)


@pytest.mark.parametrize("max_nodes", [1000, 20])
@pytest.mark.parametrize(
    ("edges", "nodes"),
    [
        ([], 1),
        ([], 50),
        ([(0, 1)], 2),
        ([(0, leaf) for leaf in range(1, 200)], 210),
        (np.arange(60).reshape(20, 3)[:, :2], 60),
    ],
)
def test_degenerate_graphs_get_distinct_finite_positions(edges, nodes, max_nodes):
    result = compute_layout(ncore.Graph.from_arrays(edges, ids=range(nodes)), max_nodes)
    assert np.isfinite(result.positions).all()
    assert len(np.unique(result.positions, axis=0)) == len(result.nodes)


def test_it_can_be_cancelled():
    def cancel_layout(fraction, message):
        raise Cancelled

    with pytest.raises(Cancelled):
        compute_layout(ncore.load("karate"), progress=cancel_layout)


@pytest.mark.parametrize("names", [("latitude", "longitude"), ("Shop_Lat", "Shop_Lng")])
def test_a_table_with_coordinates_is_drawn_at_them(names):
    rng = np.random.default_rng(0)
    latitudes, longitudes = rng.uniform(55, 65, 60), rng.uniform(170, 190, 60)
    latitudes[0] = np.nan
    nodes = pd.DataFrame({"id": range(60), names[0]: latitudes, names[1]: (longitudes + 180) % 360 - 180})
    edges = pd.DataFrame({"source": range(59), "target": range(1, 60)})
    graph = ncore.from_pandas(edges=edges, nodes=nodes.assign(label=["a", "b"] * 30), label="label")
    result = compute_layout(graph)
    rows = graph.ids[result.nodes].astype(int)
    assert sorted(rows) == list(range(1, 60)) and len(result.edges) == 58
    assert result.positions[:, 1] == pytest.approx(latitudes[rows])
    assert result.positions[:, 0] == pytest.approx(longitudes[rows] / 2, rel=0.05)
    assert "59 of the 60 nodes: those with coordinates" in result.describe_sampling(graph)
    assert len(compute_layout(graph, max_nodes=20).nodes) == 10


@pytest.mark.parametrize(("names", "scale"), [(["latency", "long"], 1), (["lat", "lon"], 1000)])
def test_other_columns_are_not_coordinates(names, scale):
    features = scale * np.random.default_rng(0).uniform(1, 2, (3, 2))
    graph = ncore.Graph.from_arrays([[0, 1], [1, 2]], features, feature_names=names)
    assert not compute_layout(graph).is_geographic

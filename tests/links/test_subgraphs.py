import networkx as nx
import numpy as np
import pytest

from ncore.links.encodings import VOCABULARY_SIZES, compute_positional_encoding, compute_structural_labels
from ncore.links.split import ObservedGraph
from ncore.links.subgraphs import MAX_NODES, SubgraphExtractor


def make_observed_graph(network, hops):
    return ObservedGraph.from_edges(np.array(network.edges), len(network), hops)


def extract_reference_subgraph(network, u, v, hops):
    nodes = set(nx.ego_graph(network, u, hops)) | set(nx.ego_graph(network, v, hops))
    subgraph = network.subgraph(nodes).copy()
    subgraph.remove_edges_from([(u, v)])
    return subgraph


def compute_reference_labels(kind, subgraph, u, v):
    def compute_distances(endpoint, other):
        if kind == "de":
            return nx.single_source_shortest_path_length(subgraph, endpoint)
        return nx.single_source_shortest_path_length(nx.restricted_view(subgraph, [other], []), endpoint) | {
            other: 0
        }

    max_label, labels = VOCABULARY_SIZES[kind] - 1, {}
    to_u, to_v = compute_distances(u, v), compute_distances(v, u)
    for node in subgraph:
        if kind != "drnl":
            labels[node] = [min(to.get(node, max_label), max_label) for to in (to_u, to_v)]
        elif node in (u, v):
            labels[node] = [1]
        elif node in to_u and node in to_v:
            a, b = to_u[node], to_v[node]
            half, odd = divmod(a + b, 2)
            labels[node] = [min(1 + min(a, b) + half * (half + odd - 1), max_label)]
        else:
            labels[node] = [0]
    return labels


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize("edges", [40, 70, 200])
def test_subgraphs_and_labels_agree_with_networkx(hops, edges):
    network = nx.gnm_random_graph(50, edges, seed=edges)
    rng = np.random.default_rng(0)
    pairs = [*list(network.edges)[:20], *(rng.choice(50, 2, replace=False).tolist() for _ in range(30))]
    result = SubgraphExtractor(make_observed_graph(network, hops))(np.array(pairs))
    labels = {kind: compute_structural_labels(kind, result) for kind in ("de", "de+", "drnl")}
    for link, (u, v) in enumerate(pairs):
        rows, subgraph = (
            range(result.starts[link], result.starts[link + 1]),
            extract_reference_subgraph(network, u, v, hops),
        )
        assert result.nodes[rows[:2]].tolist() == [u, v]
        assert sorted(result.nodes[rows]) == sorted(subgraph)
        for row in rows:
            neighbour_rows = result.indices[result.indptr[row] : result.indptr[row + 1]]
            assert all(other in rows for other in neighbour_rows)
            assert sorted(result.nodes[neighbour_rows]) == sorted(subgraph[result.nodes[row]])
        for kind, values in labels.items():
            actual = {result.nodes[row]: values[:, row].tolist() for row in rows}
            assert actual == compute_reference_labels(kind, subgraph, u, v)


@pytest.mark.parametrize("kind", ["de", "de+", "drnl"])
def test_labels_of_far_nodes_stay_inside_the_vocabulary(kind):
    fan = nx.path_graph(60)
    fan.add_edges_from([(60, node) for node in range(60)] + [(61, 0)])
    result = SubgraphExtractor(make_observed_graph(fan, 1))(np.array([[60, 61]]))
    assert compute_structural_labels(kind, result).max() == VOCABULARY_SIZES[kind] - 1


def test_a_huge_hub_is_truncated_but_keeps_common_neighbours():
    size = MAX_NODES + 500
    star = nx.star_graph(size)
    star.add_edge(size + 1, size)
    result = SubgraphExtractor(make_observed_graph(star, 2))(np.array([[0, size + 1], [1, 2]]))
    assert np.diff(result.starts).tolist() == [MAX_NODES] * 2
    assert result.nodes[2] == size
    assert compute_structural_labels("drnl", result)[0, 2] == 2


def test_positional_encodings_follow_their_definitions():
    network = nx.connected_watts_strogatz_graph(60, 4, 0.4, seed=1)
    observed, rng = make_observed_graph(network, 1), np.random.default_rng(0)

    def compute_encoding(kind):
        return compute_positional_encoding(kind, observed, np.arange(60), rng)

    def assert_parallel(actual, expected):
        cosines = (
            (actual * expected).sum(0) / np.linalg.norm(actual, axis=0) / np.linalg.norm(expected, axis=0)
        )
        np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-3)

    matrix = nx.to_numpy_array(network, range(60))
    walk = matrix / matrix.sum(1, keepdims=True)
    returns = np.column_stack([np.linalg.matrix_power(walk, steps).diagonal() for steps in (2, 3, 4)])
    assert_parallel(np.sinh(compute_encoding("random-walk")), returns)
    assert_parallel(np.exp(compute_encoding("degree")), 1 + matrix.sum(1, keepdims=True))
    assert_parallel(np.exp(compute_encoding("pagerank")), np.array([list(nx.pagerank(network).values())]).T)
    assert_parallel(np.sinh(compute_encoding("svd")), np.linalg.svd(matrix)[0][:, :8])
    laplacian = nx.normalized_laplacian_matrix(network, range(60)).toarray()
    assert_parallel(np.sinh(compute_encoding("laplacian")), np.linalg.eigh(laplacian)[1][:, :8])
    assert not np.array_equal(compute_encoding("rni"), compute_encoding("rni"))

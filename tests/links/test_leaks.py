"""Held-out edges never reach training or an encoding, and a link's own edge is in none of its inputs."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch

from ncore import Graph, InputError
from ncore.links.batches import Batcher
from ncore.links.design import SPACE, NetworkDesign
from ncore.links.split import Links, ObservedGraph, observe_all_edges, split_edges
from ncore.links.training import train_network


def to_edge_set(pairs):
    return {frozenset(pair) for pair in np.asarray(pairs).tolist()}


def get_edge_set(graph):
    return to_edge_set(np.column_stack(graph.adjacency.nonzero()))


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_divide_the_edges_and_non_edges_avoid_them_all(make_clustered_graph, seed):
    graph = make_clustered_graph(seed=seed)
    split, edges = split_edges(graph, seed), get_edge_set(graph)
    parts = split.train, split.val, split.test
    supervision, val, test = (to_edge_set(links.pairs[links.labels == 1]) for links in parts)
    message_edges = get_edge_set(split.training)
    assert message_edges | supervision | val | test == edges
    fractions = [len(part) / len(edges) for part in (message_edges, supervision, val, test)]
    assert fractions == pytest.approx([0.56, 0.14, 0.1, 0.2], abs=0.002)
    assert sum(map(len, (message_edges, supervision, val, test))) == len(edges)
    assert get_edge_set(split.scoring) == message_edges | supervision
    negatives = to_edge_set(np.concatenate([links.pairs[links.labels == 0] for links in parts]))
    assert len(negatives) == len(supervision) + len(val) + len(test)
    assert not negatives & edges
    assert all(len(pair) == 2 for pair in negatives)


@pytest.mark.parametrize("positional", SPACE["positional"])
def test_moving_every_held_out_edge_changes_no_input_and_no_weight(
    make_clustered_graph, monkeypatch, positional
):
    """The second graph has only the first's observed edges in common, and is split at the same indices."""
    from ncore.links import split as split_module

    graph = make_clustered_graph()
    split = split_edges(graph)
    order = np.random.default_rng(0).permutation(graph.num_edges)
    moved = split_module._list_edges(graph)
    replacements = np.concatenate([links.pairs[links.labels == 0] for links in (split.test, split.val)])
    moved[order[: len(replacements)]] = replacements
    monkeypatch.setattr(split_module, "_list_edges", lambda graph: moved)
    other = split_edges(Graph.from_arrays(moved, ids=range(graph.num_nodes)))
    assert not to_edge_set(other.test.pairs[::2]) & to_edge_set(split.test.pairs[::2])
    assert np.array_equal(other.train.pairs[::2], split.train.pairs[::2])

    design = NetworkDesign(positional=positional)
    first, second = (
        train_network(design, replace(variant, train=split.train), steps=5, stopping=None)[0]
        for variant in (split, other)
    )
    assert all(map(torch.equal, first.parameters(), second.parameters(), strict=True))
    pairs = split.test.pairs
    assert np.array_equal(
        first.predict_logits(split.scoring, pairs), second.predict_logits(other.scoring, pairs)
    )


def test_training_never_reads_test_links(make_clustered_graph):
    split = split_edges(make_clustered_graph())
    without_test = replace(split, test=Links(np.empty((0, 2), np.int32)))
    first, second = (
        train_network(NetworkDesign(), variant, steps=200, stopping=(variant.scoring, variant.val))[0]
        for variant in (split, without_test)
    )
    assert all(map(torch.equal, first.parameters(), second.parameters(), strict=True))


def test_no_link_is_in_the_graph_that_its_inputs_come_from(make_clustered_graph):
    split = split_edges(make_clustered_graph())
    assert not to_edge_set(split.train.pairs) & get_edge_set(split.training)
    assert not (to_edge_set(split.val.pairs) | to_edge_set(split.test.pairs)) & get_edge_set(split.scoring)


@pytest.mark.parametrize("structural", SPACE["structural"])
def test_a_subgraph_is_the_same_with_and_without_its_own_edge(make_clustered_graph, structural):
    graph = make_clustered_graph(80)
    edges, design = (
        np.array(sorted(map(sorted, get_edge_set(graph)))),
        NetworkDesign("none", structural, layers=3),
    )
    present = observe_all_edges(graph)
    for index in range(0, len(edges), 17):
        absent = ObservedGraph.from_edges(np.delete(edges, index, 0), graph.num_nodes, present.hops)
        network = train_network(design, split_edges(graph), steps=1, stopping=None)[0]
        with_edge, without = (
            Batcher(variant, design, np.random.default_rng(0))(edges[[index]])
            for variant in (present, absent)
        )
        assert with_edge.graphs[1].matrix.nnz == without.graphs[1].matrix.nnz
        assert np.array_equal(with_edge.inputs.sum(0), without.inputs.sum(0))
        torch.testing.assert_close(network(with_edge), network(without))


def test_the_radius_follows_the_mean_degree(make_clustered_graph):
    assert split_edges(make_clustered_graph(links=3)).scoring.hops == 2
    assert split_edges(make_clustered_graph(links=5)).scoring.hops == 1


@pytest.mark.parametrize(
    ("network", "expected_message"),
    [(nx.path_graph(20), "too small.*19 edges"), (nx.complete_graph(30), "too dense.*435 of its 435")],
)
def test_a_graph_that_cannot_be_split_is_refused_with_the_cause(network, expected_message):
    with pytest.raises(InputError, match=expected_message):
        split_edges(Graph.from_arrays(np.array(network.edges)))


def test_a_graph_with_half_of_all_pairs_linked_still_splits():
    graph = Graph.from_arrays(np.array(nx.gnm_random_graph(20, 95, seed=0).edges))
    split = split_edges(graph)
    assert not to_edge_set(split.test.pairs[1::2]) & get_edge_set(graph)

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import Linear
from torch.nn.functional import binary_cross_entropy_with_logits, layer_norm

import ncore.pyg  # noqa: F401
from ncore import InputError
from ncore.links import training
from ncore.links.batches import Batcher
from ncore.links.design import SPACE, NetworkDesign
from ncore.links.encodings import VOCABULARY_SIZES, compute_positional_encoding, compute_structural_labels
from ncore.links.network import SubgraphNetwork
from ncore.links.split import split_edges
from ncore.links.subgraphs import SubgraphExtractor
from ncore.links.trial import run_trial

from torch_geometric import nn

CHOICES = [(dimension, choice) for dimension, choices in SPACE.items() for choice in choices]


def apply_reference_layer(kind, layer, states, edges):
    """PyG's own layer of this `kind`, with `layer`'s weights, on a plain `edge_index`."""
    weights, sizes = dict(layer.named_parameters()), (states.shape[1], 32)
    if kind == "gcn":
        weights = {"lin.weight": weights["lin_l.weight"], "bias": weights["lin_l.bias"]}
    kinds = {"gcn": nn.GCNConv, "sage": nn.SAGEConv, "gat": nn.GATConv, "graphconv": nn.GraphConv}
    if kind == "gin":
        reference = nn.GINConv(torch.nn.Sequential(Linear(*sizes), torch.nn.ReLU(), Linear(32, 32)))
    else:
        reference = kinds.get(kind, nn.TAGConv)(*sizes)
    return torch.func.functional_call(reference, weights, (states, edges))


@pytest.mark.parametrize("layers", SPACE["layers"])
@pytest.mark.parametrize("kind", [*SPACE["network"], "TAGConv"])  # which reaches three hops in one layer
def test_layers_match_pyg_on_full_subgraphs_with_their_gradients(make_clustered_graph, kind, layers):
    split, rng = split_edges(make_clustered_graph(120)), np.random.default_rng(0)
    design, pairs = NetworkDesign(structural="de+", network=kind, layers=layers), split.test.pairs[:12]
    network = SubgraphNetwork(design, 0, rng, residual=False)
    actual = network(Batcher(split.scoring, design, rng)(pairs))

    result = SubgraphExtractor(split.scoring)(pairs)
    labels = np.eye(VOCABULARY_SIZES["de+"], dtype=np.float32)[compute_structural_labels("de+", result)].sum(
        0
    )
    states = torch.from_numpy(
        np.hstack([labels, compute_positional_encoding("degree", split.scoring, result.nodes, rng)])
    )
    edges = torch.tensor(
        np.stack([result.indices, np.repeat(np.arange(len(states)), np.diff(result.indptr))])
    )
    for depth, layer in enumerate(network.layers):
        states = apply_reference_layer(kind, layer, states.relu() if depth else states, edges)
    first, second = (
        layer_norm(states[result.starts[:-1] + endpoint], [design.hidden]) for endpoint in (0, 1)
    )
    expected = network.output(network.hidden(first * second).relu()).view(-1)

    direction = torch.tensor(rng.normal(size=actual.shape), dtype=torch.float32)
    outputs_and_gradients = (
        (output, *torch.autograd.grad(output, network.parameters(), direction))
        for output in (actual, expected)
    )
    for actual_value, reference in zip(*outputs_and_gradients, strict=True):
        torch.testing.assert_close(
            actual_value, reference, rtol=1e-3, atol=1e-4 * max(1, reference.abs().max().item())
        )


@pytest.mark.parametrize("name", SPACE["optimiser"])
def test_training_matches_a_plain_loop_over_torch_optimisers(make_clustered_graph, name):
    split, design = split_edges(make_clustered_graph(120)), NetworkDesign(optimiser=name)
    links, rng = split.train.sample(training.BATCH_SIZE // 2), np.random.default_rng(0)
    actual, _ = training.train_network(design, split, steps=5, stopping=None, links=links)
    expected = SubgraphNetwork(design, 0, rng, residual=False)
    reference = {"adam": torch.optim.Adam, "sgd": partial(torch.optim.SGD, momentum=0.9)}[name]
    optimiser, batch = (
        reference(expected.parameters(), design.rate),
        Batcher(split.training, design, rng)(links.pairs),
    )
    for _ in range(5):
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(expected(batch), torch.tensor(links.labels).float()).backward()
        optimiser.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def splits(make_clustered_graph):
    return split_edges(make_clustered_graph(600, 5)), split_edges(make_clustered_graph(400, 5, seed=1))


def test_there_are_27_choices():
    assert len(CHOICES) == 27


@pytest.mark.parametrize(("dimension", "choice"), CHOICES)
@pytest.mark.slow
def test_every_choice_learns_and_transfers(splits, dimension, choice):
    steps = 1000 if choice in (0.0001, "sgd") else 150
    result = run_trial(NetworkDesign(**{dimension: choice}), *splits, steps=steps)
    assert min(result["source_auc"], result["target_auc"]) > 0.6


@pytest.mark.parametrize("network", ["gcn", "TransformerConv"])
def test_a_trial_depends_on_its_seed_alone(splits, network):
    design = NetworkDesign(positional="rni", network=network)
    first = run_trial(design, *splits, seed=1, steps=20)
    torch.manual_seed(123)
    assert run_trial(design, *splits, seed=1, steps=20) == first
    assert run_trial(design, *splits, seed=2, steps=20) != first


def test_the_order_of_the_endpoints_does_not_matter(splits):
    split = splits[0]
    trained, _ = training.train_network(NetworkDesign(structural="de"), split, steps=20, stopping=None)
    forward, backward = (
        trained.predict_logits(split.scoring, split.val.pairs[:, ::direction]) for direction in (1, -1)
    )
    np.testing.assert_allclose(forward, backward, atol=1e-4)


def test_training_stops_early_and_keeps_its_best_weights(splits):
    split = splits[0]
    stopped, steps = training.train_network(NetworkDesign(), split, stopping=(split.scoring, split.val))
    assert steps < 2500

    def compute_loss(trained):
        logits = trained.predict_logits(split.scoring, split.val.pairs)
        return np.logaddexp(0, np.where(split.val.labels, -logits, logits)).mean()

    assert compute_loss(stopped) < compute_loss(
        training.train_network(NetworkDesign(), split, steps=steps, stopping=None)[0]
    )


def test_a_trained_network_survives_pickling(splits):
    """The dashboard's cache and Dask both need it."""
    split = splits[0]
    for kind in SPACE["network"]:
        network, _ = training.train_network(NetworkDesign(network=kind), split, steps=2, stopping=None)
        restored, pairs = pickle.loads(pickle.dumps(network)), split.val.pairs[:8]
        assert np.array_equal(
            restored.predict_logits(split.scoring, pairs), network.predict_logits(split.scoring, pairs)
        )


def test_an_unknown_choice_is_refused():
    with pytest.raises(InputError, match="Unknown network 'gcnn'"):
        NetworkDesign(network="gcnn")

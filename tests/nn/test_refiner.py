import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial import KDTree

import ncore
from ncore.core.features import FeatureKind, Features, to_compact_csr
from ncore.data.generate import planted_graph
from ncore.nn.backend import TorchSparseMatrix, select_device
from ncore.nodes.refiner import graph_training, training
from ncore.runtime.progress import Cancelled


@pytest.mark.parametrize("use_kernels", [True, False])
@pytest.mark.parametrize("width", [5, 32])
def test_sparse_products_and_their_gradients_match_dense_ones(use_kernels, width):
    matrix = to_compact_csr(sp.random_array((9, 7), density=0.4, rng=0, format="csr"))
    dense = torch.randn(7, width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    product = TorchSparseMatrix(matrix, torch.device("cpu"), use_kernels) @ dense
    expected = torch.from_numpy(matrix.toarray()) @ dense
    assert torch.allclose(product, expected, atol=1e-5)
    gradients = [torch.autograd.grad(values.square().sum(), dense)[0] for values in (product, expected)]
    assert torch.allclose(*gradients, atol=1e-4)


@pytest.mark.parametrize("name", ["tpu", "cuda:x", "cuda:99"])
def test_a_missing_device_is_named(name):
    with pytest.raises(ncore.InputError, match=name):
        select_device(name)


def build_agreement_graph(nodes=1500):
    """The class is whether a node's word agrees with its partner's, which only message passing can see."""
    flags = np.random.default_rng(0).integers(2, size=nodes)
    pairs = np.arange(nodes).reshape(-1, 2)
    words = Features.from_matrix(np.eye(2)[flags], nodes, kinds=[FeatureKind.WORD] * 2)
    return ncore.Graph.from_arrays(pairs, words, flags ^ flags[np.arange(nodes) ^ 1])


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.slow
def test_the_graph_network_learns_what_the_sum_of_terms_cannot(monkeypatch, sampled):
    monkeypatch.setattr(graph_training, "MAX_FULL_GRAPH_NODES", 0 if sampled else 10_000)
    run = ncore.fit(build_agreement_graph())
    assert "GraphSAGE" in run.model.refiner.design
    assert run.gate_open
    assert run.score(model="scorer") < 90 < 98 < run.score()


def test_refiner_scores_at_chance_on_random_labels():
    rng = np.random.default_rng(0)
    edges, features = rng.integers(2000, size=(6000, 2)), rng.normal(size=(2000, 20))
    run = ncore.fit(ncore.Graph.from_arrays(edges, features, rng.integers(4, size=2000)))
    assert run.score("train", "refiner") < 31
    assert run.get_probabilities("refiner").max(1).mean() < 0.35


def test_training_preserves_torch_global_state():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    ncore.fit(planted_graph(nodes=200))
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_a_callback_cancels_training():
    def cancel_at_first_epoch(fraction, step):
        if "epoch 1" in step:
            raise Cancelled

    with pytest.raises(Cancelled):
        ncore.fit(planted_graph(nodes=200), progress=cancel_at_first_epoch)


@pytest.mark.parametrize("edges", [None, np.arange(60).reshape(-1, 2)])
@pytest.mark.parametrize("features", [None, np.arange(120).reshape(60, 2) % 7])
@pytest.mark.parametrize("labelled", [1, 3, 30])
def test_degenerate_graphs_refine_to_finite_scores(edges, features, labelled):
    labels = np.r_[np.arange(50) % 2, np.full(10, 2)]  # class 2 is never in training
    split = ncore.Split(np.arange(labelled), np.arange(40, 55), np.arange(55, 60))
    run = ncore.fit(ncore.Graph.from_arrays(edges, features, labels), split)
    assert np.isfinite(run.get_probabilities("refiner")).all()
    assert 2 not in run.get_predictions("refiner")
    assert "'2', so it cannot be learned" in run.warnings[0]


def build_minesweeper_graph(side=70):
    """Half of the cells show how many of their eight neighbours are mines, and the mines are the class."""
    rng, cells = np.random.default_rng(0), np.indices((side, side)).reshape(2, -1).T
    edges = KDTree(cells).query_pairs(1.5, output_type="ndarray")
    mines = (rng.random(len(cells)) < 0.2).astype(int)
    counts = np.bincount(edges.ravel(), mines[edges[:, ::-1].ravel()]).astype(int)
    visible_counts = np.eye(9)[counts] * (rng.random((len(cells), 1)) < 0.5)
    return ncore.Graph.from_arrays(edges, visible_counts, mines)


@pytest.mark.slow
def test_an_initial_plateau_does_not_stop_training(monkeypatch):
    monkeypatch.setattr(
        training, "MIN_RELATIVE_GAIN_FOR_DEEP", np.inf
    )  # the deep network would only add time
    losses = ncore.fit(build_minesweeper_graph()).model.refiner.holdout_loss
    assert losses[:4].min() > 0.99 * losses[0]
    assert losses.min() < 0.9 * losses[0]

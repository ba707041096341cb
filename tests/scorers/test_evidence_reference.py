"""The evidence scorer against a dense reference implementation."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

import ncore
from ncore.core.features import to_compact_csr
from ncore.nodes.scorers.evidence import ridge, view_fitting
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels, reshape_by_slice
from ncore.nodes.scorers.evidence.terms import build_design
from ncore.numerics.graph_inputs import apply_anchored_edit
from ncore.numerics.kernels.operators import SparseOperator

NODES, CLASSES = 90, 3


@pytest.fixture(scope="module", params=[False, True], ids=["undirected", "directed and weighted"])
def run(request):
    rng = np.random.default_rng(1)
    labels = np.arange(NODES) % CLASSES
    sources = rng.integers(NODES, size=260)
    targets = (sources + CLASSES * rng.integers(1, 20, 260) + (rng.random(260) < 0.4)) % NODES
    words = rng.random((NODES, 36)) < 0.1 + 0.1 * (np.arange(36) % CLASSES == labels[:, None])
    graph = ncore.Graph.from_arrays(
        np.column_stack([sources, targets]),
        np.column_stack([rng.normal(size=(NODES, 2)) + 0.3 * labels[:, None], words]),
        labels,
        directed=request.param,
        weights=rng.uniform(0.5, 3, 260) if request.param else None,
    )
    # Every view gets a weight, so that none is skipped.
    names = ncore.fit(graph, refine=False).fitted.weights
    return ncore.fit(graph, weights=dict.fromkeys(names, 0.4), refine=False)


def normalise_rows(matrix):
    return matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-30)


def build_diffusion(adjacency, loop, steps, restart):
    looped = adjacency + loop * np.eye(NODES)
    step, state = looped / np.sqrt(np.outer(looped.sum(1), looped.sum(1))), np.eye(NODES)
    for _ in range(steps):
        state = (1 - restart) * step @ state + restart * np.eye(NODES)
    return state


def compute_reference_scores(run, edit, slice_index, order=None):
    """Return one slice's scores and commit order, recomputing all scores after each commit."""
    model, train_labels, original = run.model.scorer, run.fitted.train_labels, run.fitted.graph
    graph = apply_anchored_edit(original, edit)
    design = build_design(graph)
    adjacency, loop = graph.adjacency.toarray().astype(float), original.adjacency.data.mean()
    means = [normalise_rows(adjacency)]
    if graph.directed:
        means += [normalise_rows(graph.arcs.toarray()), normalise_rows(graph.arcs.toarray().T)]
    propagations = dict(zip(["neighbours", "out_neighbours", "in_neighbours"], means, strict=False))
    propagations |= {
        "neighbours_adjacency": means[0],
        "diffused_features": build_diffusion(adjacency, loop, 3, 0.2),
    }

    outputs, slice_columns = {}, slice(slice_index * (CLASSES - 1), (slice_index + 1) * (CLASSES - 1))
    for name, fitted in model.fits.items():
        if name == "distant_labels":
            continue
        columns = propagations.get(name, np.eye(NODES)) @ design.views[name].columns.matrix.toarray()
        outputs[name] = (
            columns @ fitted.coefficients[:, slice_columns] - fitted.offset[slice_columns]
        ) @ train_labels.contrasts
    visible_labels = np.full(NODES, -1)
    visible_labels[train_labels.nodes[train_labels.folds != slice_index]] = train_labels.labels[
        train_labels.folds != slice_index
    ]
    visible_labels[list(edit.labels)] = list(edit.labels.values())
    one_hot, label_weights = (
        np.eye(CLASSES)[visible_labels],
        build_diffusion(adjacency, loop, 5, 0.2) * (visible_labels >= 0),
    )
    outputs["distant_labels"] = (
        label_weights @ (one_hot - train_labels.prior) / (label_weights.sum(1, keepdims=True) + 1e-9) ** 0.8
    )

    initial = softmax(
        model.initial_bias + sum(model.initial_weights[n] * out for n, out in outputs.items()), 1
    )
    beliefs = np.where(visible_labels[:, None] >= 0, one_hot, initial)
    base_scores = model.bias[slice_index] + sum(
        model.weights[name][slice_index] * out for name, out in outputs.items()
    )
    magnitudes = np.sqrt(
        np.minimum((adjacency > 0).sum(1), np.quantile(original.degrees, 0.99, method="lower"))
    )

    def compute_scores():
        mean_beliefs = [mean @ (beliefs - train_labels.prior) for mean in means]
        vote = model.weights["vote"][slice_index] * magnitudes[:, None] * mean_beliefs[0]
        return (
            base_scores
            + vote
            + sum(h @ matrix for h, matrix in zip(mean_beliefs, model.matrices[slice_index], strict=True))
        )

    scores, committed = compute_scores(), []
    remaining = (
        [node for node in order if visible_labels[node] < 0]
        if order is not None
        else list(np.flatnonzero(visible_labels < 0))
    )
    while remaining and slice_index == NUM_SLICES - 1:
        current_scores = compute_scores()
        node = remaining.pop(
            0 if order is not None else softmax(current_scores[remaining], 1).max(1).argmax()
        )
        scores[node], beliefs[node] = current_scores[node], softmax(current_scores[node])
        committed.append(node)
    return scores, committed


def test_scores_and_commit_order_match(run):
    scores, order = compute_reference_scores(run, ncore.Edit(0), NUM_SLICES - 1)
    assert run.fitted.order.tolist() == order
    assert np.allclose(run.scores[order], scores[order], atol=1e-4)


def test_training_nodes_get_out_of_fold_scores(run):
    train_labels = run.fitted.train_labels
    for fold in range(NUM_SLICES - 1):
        holdout = train_labels.nodes[train_labels.folds == fold]
        assert np.allclose(
            run.scores[holdout], compute_reference_scores(run, ncore.Edit(0), fold)[0][holdout], atol=1e-4
        )


@pytest.mark.parametrize("part", ["train", "test"])
@pytest.mark.parametrize("change", ["edge", "every edge", "label", "number", "word"])
def test_what_if_matches(run, part, change):
    nodes = getattr(run.split, part)
    node = int(nodes[run.graph.degrees[nodes].argmax()])
    neighbours = run.graph.neighbours(node).tolist()
    edit = ncore.Edit(
        node,
        **{
            "edge": {"drop_edges": (neighbours[0],)},
            "every edge": {"drop_edges": tuple(neighbours)},
            "label": {
                "labels": {other: (int(run.graph.labels[other]) + 1) % CLASSES for other in neighbours[:3]}
            },
            "number": {"features": {0: np.nan, 1: 9.0}},
            "word": {"features": {5: 1 - run.graph.features.get_row(node)[5]}},
        }[change],
    )
    expected = compute_reference_scores(
        run, edit, run.fitted.train_labels.node_slices[node], run.fitted.order
    )[0][node]
    actual = run.what_if(edit)
    assert np.allclose(actual.scores, expected, atol=1e-4)
    assert np.allclose(sum(term.values for term in actual.terms), expected, atol=1e-4)
    assert not np.allclose(actual.scores, run.scores[node], atol=1e-3)


@pytest.mark.parametrize("keep_basis", [True, False])
def test_ridge_matches_the_closed_form_in_every_slice(monkeypatch, keep_basis):
    monkeypatch.setattr(ridge, "_MIN_VARIANCE_GAIN", -np.inf)
    monkeypatch.setattr(ridge, "RELATIVE_PENALTIES", np.array([0.1]))
    monkeypatch.setattr(ridge, "_MAX_BASIS_BYTES", 1 << 30 if keep_basis else 0)
    rng = np.random.default_rng(0)
    columns, labels = rng.random((80, 6)), rng.integers(CLASSES, size=60)
    train_labels = SlicedLabels(
        np.arange(60, dtype=np.int32), labels, np.arange(60) % 5, 80, np.bincount(labels)
    )
    actual = ridge.fit_ridge(
        SparseOperator(to_compact_csr(sp.csr_array(columns))), ridge.RidgeTargets(train_labels)
    )
    outputs = (
        reshape_by_slice(columns @ actual.coefficients - actual.offset, CLASSES - 1) @ train_labels.contrasts
    )

    def centre_slice(slice_index):
        rows = np.flatnonzero(train_labels.folds != slice_index)
        return columns - columns[rows].mean(0), rows, np.eye(CLASSES)[labels[rows]]

    x, rows, y = centre_slice(NUM_SLICES - 1)
    start = x[rows].T @ y
    penalty = 0.1 * np.square(x[rows] @ start).sum() / np.square(start).sum() + 1e-3
    for slice_index in range(NUM_SLICES):
        x, rows, y = centre_slice(slice_index)
        expected = x @ np.linalg.solve(x[rows].T @ x[rows] + penalty * np.eye(6), x[rows].T @ y)
        assert np.allclose(outputs[:, slice_index], expected, atol=1e-3)


def test_low_memory_path_gives_the_same_scores(run, monkeypatch):
    monkeypatch.setattr(view_fitting, "_MAX_PARALLEL_FLOATS", 0)
    monkeypatch.setattr(view_fitting, "_MAX_CACHED_BYTES", 0)
    assert np.array_equal(ncore.fit(run.graph, weights=run.settings.weights, refine=False).scores, run.scores)


def make_word_problem(labels):
    """Return an operator with 3 informative and 300 noise words, and the ridge targets for `labels`."""
    rng = np.random.default_rng(0)
    words = rng.random((120, 303)) < 0.2
    words[:, :CLASSES] = rng.random((120, CLASSES)) < 0.1 + 0.7 * np.eye(CLASSES)[np.arange(120) % CLASSES]
    train_labels = SlicedLabels(
        np.arange(120, dtype=np.int32), labels, np.arange(120) % 5, 120, np.bincount(labels)
    )
    return SparseOperator(to_compact_csr(sp.csr_array(words.astype(np.float32)))), ridge.RidgeTargets(
        train_labels
    )


def test_adaptive_ridge_concentrates_on_informative_words():
    def compute_informative_fraction(fit):
        actual = fit(*make_word_problem(np.arange(120) % CLASSES))
        magnitudes = np.square(reshape_by_slice(actual.coefficients, CLASSES - 1)).sum(2)
        return magnitudes[:CLASSES].sum(0) / magnitudes.sum(0)

    assert (
        compute_informative_fraction(ridge.fit_adaptive_ridge)
        > 2 * compute_informative_fraction(ridge.fit_ridge)
    ).all()


def test_adaptive_ridge_does_not_read_hidden_labels(monkeypatch):
    monkeypatch.setattr(ridge, "_MIN_VARIANCE_GAIN", -np.inf)
    monkeypatch.setattr(ridge, "RELATIVE_PENALTIES", np.array([0.0]))  # a penalty is shared by all slices
    monkeypatch.setattr(ridge, "MAX_LANCZOS_STEPS", 4)
    labels = np.arange(120) % CLASSES
    changed = np.where(np.arange(120) % 5 == 0, (labels + 1) % CLASSES, labels)
    before, after = (
        reshape_by_slice(ridge.fit_adaptive_ridge(*make_word_problem(variant)).coefficients, CLASSES - 1)
        for variant in (labels, changed)
    )
    assert np.allclose(before[:, 0], after[:, 0], atol=1e-5)
    assert not np.allclose(before[:, 1], after[:, 1], atol=1e-2)

"""Inference with a trained refiner, and attribution of its correction."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import ncore
from ncore.core.attributions import merge_attributions
from ncore.core.features import Features
from ncore.core.relations import Relation
from ncore.core.splits import FOLD_COUNT, assign_folds
from ncore.nn import arrays, backend
from ncore.nn.backend import RandomSource, TorchOperations, TorchSparseMatrix
from ncore.nodes.refiner import breakdown, training
from ncore.nodes.refiner.deeplift import compute_graph_multipliers
from ncore.nodes.refiner.inputs import encode_one_hot
from ncore.nodes.refiner.receptive_field import build_full_graph_hops, build_receptive_field
from ncore.nodes.refiner.refinement import Refinement
from ncore.nodes.scorers.base import FoldedLabels
from ncore.numerics.encoding import encode_normal_scores
from ncore.numerics.graph_inputs import build_edge_inputs, build_feature_inputs
from ncore.runtime.progress import ignore_progress

CPU = torch.device("cpu")
NODE_COUNT = 600


def train_refinement(graph, device="cpu", folds=None):
    """Train on the even nodes, with a uniform prior."""
    train = np.arange(0, graph.num_nodes, 2)
    labels, prior = graph.labels[train], np.zeros((graph.num_nodes, len(graph.classes)))
    train_labels = FoldedLabels(
        train, labels, assign_folds(graph.keys[train], labels) if folds is None else folds
    )
    refiner = training.train_refiner(graph.unlabelled, train_labels, prior, 0, device, ignore_progress)
    return Refinement(refiner, graph.unlabelled, train_labels)


def copy_refinement(refinement, **changes):
    return Refinement(refinement.refiner, refinement.graph, replace(refinement.train_labels, **changes))


def compute_accuracy(refinement, graph):
    return np.mean(refinement.correction[1::2].argmax(1) == graph.labels[1::2])


def build_mixed_graph():
    """Return a directed graph with words, a numeric column with NaNs, an isolated node and an empty class."""
    rng = np.random.default_rng(0)
    edges, flags = rng.integers(NODE_COUNT - 1, size=(900, 2)), rng.integers(2, size=NODE_COUNT)
    size = np.where(rng.random(NODE_COUNT) < 0.1, np.nan, rng.normal(size=NODE_COUNT))
    features = np.c_[flags, size, 2 * (rng.random((NODE_COUNT, 40)) < 0.1)]
    labels = 2 * (np.bincount(edges[:, 0], flags[edges[:, 1]], NODE_COUNT) > 0) + (size > 1.0) * (1 - flags)
    kinds = [2, 0, *[3] * 40]
    features = Features.from_matrix(
        features, NODE_COUNT, ["flag", "size", *(f"w{k}" for k in range(40))], kinds
    )
    return ncore.Graph.from_arrays(edges, features, labels + (labels > 0), directed=True)


@pytest.fixture(scope="module", params=[2, 4])
def refinement(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            training, "SHALLOW_ARCHITECTURE", replace(training.SHALLOW_ARCHITECTURE, depth=request.param)
        )
        patch.setattr(training, "MIN_RELATIVE_GAIN_FOR_DEEP", np.inf)
        actual = train_refinement(build_mixed_graph())
    assert actual.refiner.feature_network
    assert actual.refiner.graph_network.depth == request.param
    return actual


def convert_to_torch(network, dtype=torch.float32):
    return type(network)(*(torch.from_numpy(weights).to(dtype) for weights in vars(network).values()))


def compute_torch_logits(refinement, embedded, labels, targets):
    inputs, network = (
        refinement.refiner.build_inputs(refinement.graph, refinement.train_labels),
        convert_to_torch(refinement.refiner.graph_network),
    )
    hops = build_full_graph_hops(
        [TorchSparseMatrix(aggregator, CPU) for aggregator in inputs.aggregators],
        NODE_COUNT,
        targets,
        network.depth,
    )
    visible = TorchSparseMatrix(encode_one_hot(labels, len(refinement.graph.classes)), CPU)
    return network.forward(TorchOperations(RandomSource(0, CPU)), embedded, visible, hops)


def test_encoded_row_concatenates_words_columns_and_statistics(refinement):
    nodes, features = np.array([5, NODE_COUNT - 1, 0]), refinement.graph.derived(build_feature_inputs)
    columns = refinement.refiner.build_inputs(refinement.graph, refinement.train_labels).encode_nodes(nodes)
    size = refinement.graph.features.matrix[:, [1]].toarray()
    ranks = np.hstack(
        [features.statistics.ranks, refinement.graph.derived(build_edge_inputs).statistics.ranks]
    )
    expected = [
        3 * features.encodings.presence.matrix.toarray(),
        features.encodings.linear.matrix.toarray(),
        np.nan_to_num((size - np.nanmean(size)) / np.nanstd(size)).clip(-3, 3),
        encode_normal_scores(ranks, np.arange(ranks.shape[1])).matrix.toarray(),
    ]
    assert np.allclose(columns.matrix.toarray(), np.hstack(expected)[nodes], atol=1e-5)
    assert columns.sources.tolist() == [*range(2, 42), 1, 0, 1, *range(42, 42 + ranks.shape[1])]


def test_numpy_inference_matches_torch(refinement):
    refiner, operations = refinement.refiner, TorchOperations(RandomSource(0, CPU))
    columns = TorchSparseMatrix(
        refiner.build_inputs(refinement.graph, refinement.train_labels)
        .encode_nodes(np.arange(NODE_COUNT))
        .matrix,
        CPU,
        False,
    )
    by_copy = convert_to_torch(refiner.feature_network).forward(operations, columns).numpy()
    embedded = convert_to_torch(refiner.graph_network).embed_columns(operations, columns)
    labels = np.full(NODE_COUNT, -1)
    labels[refinement.train_labels.nodes] = refinement.train_labels.labels
    expected = (
        by_copy.mean(0).T + compute_torch_logits(refinement, embedded, labels, np.arange(NODE_COUNT)).numpy()
    )
    for fold in range(FOLD_COUNT):
        masked, visible = refinement.train_labels.nodes[refinement.train_labels.folds == fold], labels.copy()
        visible[masked] = -1
        expected[masked] = (
            by_copy[fold].T[masked] + compute_torch_logits(refinement, embedded, visible, masked).numpy()
        )
    assert np.allclose(refinement.correction, expected + refiner.bias, atol=1e-5, rtol=1e-5)


def test_correction_is_independent_of_node_subset_and_batch_size(refinement, monkeypatch):
    full_correction, subset = copy_refinement(refinement).correction, np.array([7, 2, NODE_COUNT - 1, 7, 40])
    assert np.allclose(
        copy_refinement(refinement).compute_correction(subset), full_correction[subset], atol=1e-5
    )
    assert copy_refinement(refinement).compute_correction(subset[:0]).shape == (0, full_correction.shape[1])
    monkeypatch.setattr(arrays, "ROW_BATCH_SIZE", 70)
    assert np.allclose(copy_refinement(refinement).correction, full_correction, atol=1e-5)


def test_a_label_affects_other_folds_only(refinement):
    train, folds = refinement.train_labels.nodes, refinement.train_labels.folds
    before, after = (
        refinement.correction,
        copy_refinement(
            refinement, labels=np.where(folds == 1, 0, refinement.train_labels.labels)
        ).correction,
    )
    assert np.array_equal(before[train[folds == 1]], after[train[folds == 1]])
    assert not np.allclose(before[train[folds != 1]], after[train[folds != 1]])


def sum_attributions(attributions, rows):
    actual = np.zeros((rows, attributions[0].values.shape[1]))
    for item in attributions:
        np.add.at(actual, item.rows, item.values)
    return actual


def get_offset(result, name):
    return next(item.values for item in result.attributions if item.source.key == name)


def test_attributions_sum_to_the_correction_with_no_remainder(refinement):
    nodes = np.array([3, 0, 2, NODE_COUNT - 1, 3, 11, 4])
    result, expected = (
        copy_refinement(refinement).compute_breakdown(nodes),
        copy_refinement(refinement).compute_correction(nodes),
    )
    assert np.allclose(sum_attributions(result.attributions, len(nodes)), expected, atol=1e-4)
    assert np.allclose(sum_attributions(result.by_feature(), len(nodes)), expected, atol=1e-4)
    assert np.abs(get_offset(result, "remainder")).max() < 1e-4


def test_pruned_contributions_become_the_remainder(refinement, monkeypatch):
    monkeypatch.setattr(breakdown, "MAX_PAIRS_PER_LAYER", 0)
    monkeypatch.setattr(breakdown, "MIN_PAIRS_PER_QUERY", 1)
    nodes = np.arange(20)
    result, expected = (
        copy_refinement(refinement).compute_breakdown(nodes),
        copy_refinement(refinement).compute_correction(nodes),
    )
    assert np.allclose(sum_attributions(result.attributions, len(nodes)), expected, atol=1e-4)
    assert np.allclose(sum_attributions(result.by_feature(), len(nodes)), expected, atol=1e-4)
    assert np.abs(get_offset(result, "remainder")).max() > 0.01


def test_pairwise_attribution_matches_full_attribution(refinement):
    nodes, predicted, rivals = np.arange(12), np.arange(12) % 2 * 3, np.full(12, 2)

    def collect_margins(result):
        return {
            (item.source.key, row, index): margin
            for item in merge_attributions(result.attributions)
            for row, index, margin in zip(
                item.rows, item.indices, item.compute_leads(predicted, rivals), strict=True
            )
        }

    full, pairwise = (
        collect_margins(copy_refinement(refinement).compute_breakdown(nodes)),
        collect_margins(copy_refinement(refinement).compute_breakdown(nodes, (predicted, rivals))),
    )
    assert len(pairwise) > 100
    assert all(abs(full.get(key, 0) - pairwise.get(key, 0)) < 1e-4 for key in full | pairwise)


def test_multipliers_match_autograd_for_a_small_delta(refinement):
    network, inputs = (
        refinement.refiner.graph_network,
        refinement.refiner.build_inputs(refinement.graph, refinement.train_labels),
    )
    node, first_class = (
        refinement.graph.degrees.argmax(keepdims=True),
        np.eye(1, len(refinement.graph.classes), dtype="f"),
    )
    embedded = inputs.encode_nodes(np.arange(NODE_COUNT)).matrix @ network.input_weights
    state = torch.tensor(embedded, requires_grad=True)
    compute_torch_logits(refinement, state, np.full(NODE_COUNT, -1), node)[0, 0].backward()
    field_nodes, hops = build_receptive_field(inputs.aggregators, node, network.depth)
    start, actual = embedded[field_nodes], np.zeros_like(embedded)
    *_, pairs = compute_graph_multipliers(
        network, start, 1e-5 * start[::-1], hops, np.arange(1), first_class, NODE_COUNT
    )
    actual[field_nodes[pairs.rows]] = pairs.values
    assert np.abs(actual - state.grad.numpy()).sum() < 1e-3 * np.abs(actual).sum()


def test_a_single_labels_attribution_equals_its_effect(refinement):
    """With all nodes at the baseline, masking the only label removes exactly its attribution."""
    inputs, network = (
        refinement.refiner.build_inputs(refinement.graph, refinement.train_labels),
        refinement.refiner.graph_network,
    )
    field_nodes, hops = build_receptive_field(
        inputs.aggregators, refinement.graph.degrees.argmax(keepdims=True), network.depth
    )
    start, change = (
        refinement.refiner.baseline @ network.input_weights,
        np.zeros((len(field_nodes), len(network.bias)), "f"),
    )
    change[1], classes = network.label_weights[0], np.eye(len(refinement.graph.classes), dtype="f")
    masked, visible, pairs = compute_graph_multipliers(
        network, start, change, hops, np.zeros(len(classes)), classes, NODE_COUNT
    )
    assert np.abs(visible - masked).max() > 1e-3
    assert np.allclose(pairs.values[pairs.rows == 1] @ change[1], (visible - masked)[0], atol=1e-5)


def test_items_name_features_nodes_and_labels(refinement):
    graph, node = refinement.graph, 2 * int(refinement.graph.degrees[1::2].argmax()) + 1
    result = copy_refinement(refinement).compute_breakdown(np.array([node]))

    def collect_names(attributions):
        return {
            name.partition(" (typical")[0]
            for item in merge_attributions(attributions)
            for name in item.source.format_names(item.rows + node, item.indices)
        }

    neighbour = next(other for other in graph.neighbours(node) if other % 2 == 0)
    label = graph.classes[refinement.train_labels.labels[neighbour // 2]]
    own = {f"degree = {graph.degrees[node]}", graph.features.format_value(0, graph.features.get_row(node)[0])}
    both = own | {"typical node", "remainder"}
    assert collect_names(result.attributions) > both | {
        f"features and links of {neighbour}",
        f"{neighbour} is labelled {label}",
    }
    assert collect_names(result.by_feature()) > both | {"flag among neighbours", f"nodes labelled {label}"}


@pytest.mark.slow
def test_inference_and_attribution_do_not_import_torch(refinement):
    code = """
import pickle, sys
case = pickle.load(sys.stdin.buffer)
case.correction, case.compute_breakdown(case.train_labels.nodes[:1]).by_feature()
sys.exit("torch" in sys.modules)
"""
    assert not subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(copy_refinement(refinement))
    ).returncode


def test_mismatched_weight_shapes_are_rejected(refinement):
    refiner, network = refinement.refiner, refinement.refiner.graph_network
    with pytest.raises(ValueError, match="layer_bias"):
        replace(network, layer_bias=network.layer_bias[1:])
    with pytest.raises(ValueError, match="columns or classes"):
        replace(refiner, graph_network=replace(network, input_weights=network.input_weights[1:]))
    for other in (replace(refinement.graph, arcs=None), replace(refinement.graph, classes=("a", "b"))):
        with pytest.raises(ncore.InputError, match="other features, classes or relations"):
            Refinement(refiner, other, refinement.train_labels).compute_correction(np.arange(1))


def test_given_folds_decide_the_hold_out():
    folds = np.repeat([1, 3, 4], [10, 70, 220])
    assert train_refinement(build_mixed_graph(), folds=folds).refiner.holdout_folds == (3,)


@pytest.mark.parametrize("signal", ["relation", "attribute", "kind"])
@pytest.mark.slow
def test_the_refiner_reads_relations_link_attributes_and_kinds(signal, monkeypatch):
    """Each node points at one other by each of two relations. Only `signal` determines its class."""
    monkeypatch.setattr(training, "MIN_RELATIVE_GAIN_FOR_DEEP", np.inf)
    rng, nodes = np.random.default_rng(0), np.arange(NODE_COUNT)
    edges = [
        np.c_[nodes, (nodes + rng.integers(1, NODE_COUNT)) % NODE_COUNT].astype(np.int32) for _ in range(2)
    ]
    flags, kinds, amounts = (
        rng.integers(2, size=NODE_COUNT),
        rng.integers(2, size=NODE_COUNT),
        rng.random(NODE_COUNT),
    )
    labels = {"relation": flags[edges[0][:, 1]], "attribute": amounts > 0.5, "kind": kinds[edges[0][:, 1]]}[
        signal
    ]
    plain = ncore.Graph.from_arrays(np.concatenate(edges), flags[:, None], labels, directed=True)
    attributes = (
        Features.from_matrix(amounts[:, None], NODE_COUNT, ["amount"]),
        Features.from_matrix(None, NODE_COUNT),
    )
    relations = tuple(
        Relation(*parts) for parts in zip(("pays", "calls"), edges, (True, True), attributes, strict=True)
    )
    typed = replace(plain, relations=relations, kinds=("shop", "person"), kind_indices=kinds)
    refinement = train_refinement(typed)
    assert (
        compute_accuracy(train_refinement(plain), plain) < 0.85 < 0.93 < compute_accuracy(refinement, typed)
    )
    result, expected = (
        copy_refinement(refinement).compute_breakdown(nodes[:5]),
        copy_refinement(refinement).compute_correction(nodes[:5]),
    )
    assert np.allclose(sum_attributions(result.by_feature(), 5), expected, atol=1e-4)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB."),
        RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice."),
    ],
)
def test_auto_falls_back_to_the_cpu_when_the_gpu_fails(error, monkeypatch):
    uniform = RandomSource.sample_uniform

    def fail_on_gpu(random_source, *arguments):
        if random_source.device.type == "cuda":
            random_source.rng.random()
            raise error
        return uniform(random_source, *arguments)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(backend.RandomSource, "sample_uniform", fail_on_gpu)
    monkeypatch.setattr(training, "MIN_RELATIVE_GAIN_FOR_DEEP", np.inf)
    auto, cpu = train_refinement(build_mixed_graph(), "auto"), train_refinement(build_mixed_graph())
    assert np.array_equal(auto.correction, cpu.correction)
    assert str(error)[:15] in auto.refiner.warnings[0]
    assert not cpu.refiner.warnings
    with pytest.raises(ncore.InputError, match=f"'cuda' failed .{str(error)[:15]}"):
        train_refinement(build_mixed_graph(), "cuda")


@pytest.mark.parametrize("use_kernels", [True, False])
def test_products_of_some_rows_and_their_gradients_match_dense_ones(use_kernels):
    parts = np.float32([1, 2, 3, 4]), np.int32([2, 0, 2, 1]), np.int32([0, 3, 3, 4])
    matrix, rows = sp.csr_array(parts, (3, 3)), np.int32([2, 0])  # an entry repeats, as a link may
    dense = torch.arange(15.0).view(3, 5).requires_grad_()
    product = TorchOperations(RandomSource(0, CPU)).multiply_sparse(
        TorchSparseMatrix(matrix, CPU, use_kernels), dense, rows
    )
    expected = torch.from_numpy(matrix.toarray()[rows]) @ dense
    assert torch.equal(product, expected)
    assert torch.equal(*(torch.autograd.grad(item.square().sum(), dense)[0] for item in (product, expected)))


def test_layer_norm_and_its_gradient_match_torch():
    values = torch.tensor(np.random.default_rng(0).normal(1, 3, (2, 50, 32)), dtype=torch.float32)
    actual = []
    for normalise in (
        TorchOperations(RandomSource(0, CPU)).layer_norm,
        lambda rows: torch.layer_norm(rows, (32,)),
    ):
        rows = values[0].clone().requires_grad_()
        normalised = normalise(rows)
        normalised.backward(values[1])
        actual.append(torch.stack([normalised.detach(), rows.grad]))
    np.testing.assert_allclose(*actual, atol=1e-5)

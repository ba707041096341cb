"""DeepLIFT multipliers (rescale rule) of the refiner's networks, from baseline inputs to actual inputs.

This is backpropagation with each activation's derivative replaced by its secant slope between the two forward
passes. Plain gradients overstate a deep network's evidence, and sampled integrated gradients miss some of it.
Secant slopes account for the whole change in one backward pass, so a remainder arises only where a very large
receptive field is pruned.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numba import njit

from ncore.nn.arrays import NORM_EPSILON, NumpyOperations, RowSelection
from ncore.nodes.refiner.inputs import encode_one_hot
from ncore.nodes.refiner.networks import FeatureNetwork, GraphNetwork
from ncore.nodes.refiner.receptive_field import Hop


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The multipliers of each (query, row) pair: the query's output per unit of the row's initial state."""

    queries: np.ndarray
    rows: np.ndarray
    values: np.ndarray  # [pairs, width]


class _TracingOperations(NumpyOperations):
    """Operations that record the input of each activation and layer normalisation."""

    def __init__(self) -> None:
        self.norm_inputs: list[np.ndarray] = []
        self.relu_inputs: list[np.ndarray] = []

    def map_row_batches(
        self, compute: Callable[[RowSelection], np.ndarray], rows: RowSelection
    ) -> np.ndarray:
        return compute(rows)

    def activate(self, values: np.ndarray) -> np.ndarray:
        self.relu_inputs.append(values)
        return np.maximum(values, 0)

    def layer_norm(self, values: np.ndarray) -> np.ndarray:
        self.norm_inputs.append(values)
        return super().layer_norm(values)


def compute_feature_multipliers(
    network: FeatureNetwork,
    baseline: sp.csr_array,
    columns: sp.csr_array,
    copy_weights: np.ndarray,
    rows: np.ndarray,
    directions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits at `baseline`, and each query's multipliers of the hidden pre-activations.

    Query q is the logits of `columns[rows[q]]` projected on `directions[q]`. With one hidden layer, the
    multipliers equal the integrated gradients.
    """
    trace = _TracingOperations()
    baseline_logits = copy_weights.T @ network.forward(trace, baseline)[:, :, 0]
    network.forward(trace, columns)
    slopes = _compute_relu_slopes(*trace.relu_inputs)[rows]
    by_copy = (directions @ network.output_weights) * copy_weights[:, rows, None]
    return baseline_logits, by_copy.swapaxes(0, 1).reshape(slopes.shape) * slopes


def compute_graph_multipliers(
    network: GraphNetwork,
    baseline_state: np.ndarray,
    state_delta: np.ndarray,
    hops: Sequence[Hop],
    rows: np.ndarray,
    directions: np.ndarray,
    max_neighbours: int,
) -> tuple[np.ndarray, np.ndarray, Multipliers]:
    """Return the targets' logits at `baseline_state` and after adding `state_delta`, and the multipliers.

    Query q is the logits of target `rows[q]` projected on `directions[q]`. At each layer it keeps the
    `max_neighbours` new rows with the largest contribution.
    """
    baseline_trace, actual_trace, unlabelled = (
        _TracingOperations(),
        _TracingOperations(),
        encode_one_hot(np.full(len(state_delta), -1), len(network.label_weights)),
    )
    baseline_logits = network.forward(baseline_trace, baseline_state, unlabelled, hops)
    actual_logits = network.forward(actual_trace, baseline_state + state_delta, unlabelled, hops)
    # `GraphNetwork.forward` in reverse, for each pair of a query and a row in its receptive field.
    offsets, rows = np.arange(len(rows) + 1), rows.astype(np.int32)
    state_multipliers = _backpropagate_layer_norm(
        directions @ network.output_weights.T,
        rows,
        baseline_trace.norm_inputs[-1],
        actual_trace.norm_inputs[-1],
    )
    for layer in reversed(range(network.depth)):
        baseline, actual, aggregators = (
            baseline_trace.norm_inputs[layer],
            actual_trace.norm_inputs[layer],
            sp.vstack(hops[layer].aggregators, "csr"),
        )
        relu_multipliers = state_multipliers * _compute_relu_slopes(
            baseline_trace.relu_inputs[layer], actual_trace.relu_inputs[layer]
        ).take(rows, 0)
        squared_deltas = np.einsum("ij,ij->i", *[actual - baseline] * 2)
        offsets, rows, norm_multipliers, pair_indices = _backpropagate_to_neighbours(
            offsets, rows, relu_multipliers, relu_multipliers @ network.self_weights[layer].T,
            np.ascontiguousarray(network.neighbour_weights[layer].swapaxes(1, 2)),
            aggregators.indptr, aggregators.indices, aggregators.data, squared_deltas, max_neighbours,
        )  # fmt: skip
        residual, state_multipliers = (
            state_multipliers,
            _backpropagate_layer_norm(norm_multipliers, rows, baseline, actual),
        )
        state_multipliers[pair_indices] += residual
    return (
        baseline_logits,
        actual_logits,
        Multipliers(np.repeat(np.arange(len(directions)), np.diff(offsets)), rows, state_multipliers),
    )


def _compute_relu_slopes(baseline: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return ReLU's secant slopes from `baseline` to `actual`, in a form that is stable near equality."""
    return (np.maximum(baseline, 0) + np.maximum(actual, 0)) / (
        np.abs(baseline) + np.abs(actual) + np.float32(1e-30)
    )


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _backpropagate_layer_norm(
    multipliers: np.ndarray, rows: np.ndarray, baseline: np.ndarray, actual: np.ndarray
) -> np.ndarray:
    """Convert multipliers of normalised rows to multipliers of the inputs, between `baseline` and `actual`.

    Layer normalisation is c × r, for a centred row c and r = (mean(c²) + ε)^-½. With bars for midpoints, its
    change is exactly r̄ Δc + c̄ Δr, and Δr = −2 mean(c̄ Δc) (r₀r₁)² / (r₀ + r₁).
    """
    result, width = np.empty_like(multipliers), baseline.shape[1]
    for pair, row in enumerate(rows):
        baseline_mean = actual_mean = mean = np.float32(0)
        for column in range(width):
            baseline_mean += baseline[row, column]
            actual_mean += actual[row, column]
            mean += multipliers[pair, column]
        baseline_mean, actual_mean, mean = (
            np.float32(baseline_mean / width),
            np.float32(actual_mean / width),
            np.float32(mean / width),
        )
        baseline_squares = actual_squares = projection = np.float32(0)
        for column in range(width):
            baseline_centred, actual_centred = (
                baseline[row, column] - baseline_mean,
                actual[row, column] - actual_mean,
            )
            baseline_squares += baseline_centred * baseline_centred
            actual_squares += actual_centred * actual_centred
            result[pair, column] = baseline_centred + actual_centred
            projection += (baseline_centred + actual_centred) * multipliers[pair, column]
        r0, r1 = (
            1 / np.sqrt(baseline_squares / width + NORM_EPSILON),
            1 / np.sqrt(actual_squares / width + NORM_EPSILON),
        )
        scale, curvature = (
            np.float32((r0 + r1) / 2),
            np.float32(projection * (r0 * r1) ** 2 / (2 * width * (r0 + r1))),
        )
        for column in range(width):
            result[pair, column] = (
                scale * (multipliers[pair, column] - mean) - curvature * result[pair, column]
            )
    return result


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _backpropagate_to_neighbours(
    offsets: np.ndarray,
    rows: np.ndarray,
    relu_multipliers: np.ndarray,
    self_multipliers: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    squared_deltas: np.ndarray,
    max_neighbours: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Propagate multipliers through the stacked CSR aggregators and `weights` [routes, out, in].

    Return each query's offset, the rows, their multipliers, and the new index of each input pair. Of the rows
    that are new to a query, keep the `max_neighbours` with the largest product of squared multiplier norm and
    `squared_deltas`.
    """
    routes, width, queries, row_count = len(weights), weights.shape[1], len(offsets) - 1, len(squared_deltas)
    capacity, stride = len(rows) + queries * min(max_neighbours, row_count), (len(indptr) - 1) // routes
    new_offsets, pair_indices = np.zeros(queries + 1, np.int64), np.empty(len(rows), np.int64)
    new_rows, result = np.empty(capacity, np.int32), np.empty((capacity, width), np.float32)
    slots, slot_rows = np.full(row_count, -1, np.int32), np.empty(row_count, np.int32)
    totals, message = np.empty((row_count, width), np.float32), np.empty(width, np.float32)
    end = 0
    for query in range(queries):
        first, slot_count = offsets[query], 0
        for pair in range(first, offsets[query + 1]):
            slot_rows[slot_count], slots[rows[pair]], pair_indices[pair] = (
                rows[pair],
                slot_count,
                end + slot_count,
            )
            for column in range(width):
                totals[slot_count, column] = self_multipliers[pair, column]
            slot_count += 1
        for pair in range(first, offsets[query + 1]):
            for route in range(routes):
                stacked_row = route * stride + rows[pair]
                if indptr[stacked_row] < indptr[stacked_row + 1]:
                    _multiply_vector_matrix(relu_multipliers[pair], weights[route], message)
                for entry in range(indptr[stacked_row], indptr[stacked_row + 1]):
                    neighbour, edge_weight = indices[entry], data[entry]
                    if slots[neighbour] < 0:
                        slots[neighbour], slot_rows[slot_count] = slot_count, neighbour
                        for column in range(width):
                            totals[slot_count, column] = 0
                        slot_count += 1
                    total = totals[slots[neighbour]]
                    for column in range(width):
                        total[column] += edge_weight * message[column]
        keep_mask = _select_largest(
            totals, slot_rows, squared_deltas, offsets[query + 1] - first, slot_count, max_neighbours
        )
        for slot in range(slot_count):
            slots[slot_rows[slot]] = -1
            if keep_mask[slot]:
                new_rows[end] = slot_rows[slot]
                for column in range(width):
                    result[end, column] = totals[slot, column]
                end += 1
        new_offsets[query + 1] = end
    return new_offsets, new_rows[:end], result[:end], pair_indices


@njit(cache=True, nogil=True)
def _multiply_vector_matrix(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for column in range(len(out)):
        out[column] = 0
    for row in range(len(vector)):
        for column in range(len(out)):
            out[column] += vector[row] * matrix[row, column]


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _select_largest(
    totals: np.ndarray,
    slot_rows: np.ndarray,
    squared_deltas: np.ndarray,
    existing_count: int,
    slot_count: int,
    max_neighbours: int,
) -> np.ndarray:
    """Return a mask of the first `existing_count` slots and the `max_neighbours` largest others.

    This is a one-pass radix selection on the leading 12 bits of each float32 size.
    """
    keep_mask = np.ones(slot_count, np.bool_)
    if slot_count - existing_count <= max_neighbours:
        return keep_mask
    sizes, counts = np.zeros(slot_count, np.float32), np.zeros(1 << 12, np.int32)
    bits = sizes.view(np.uint32)
    for slot in range(existing_count, slot_count):
        size = np.float32(0)
        for column in range(totals.shape[1]):
            size += totals[slot, column] * totals[slot, column]
        sizes[slot] = size * squared_deltas[slot_rows[slot]]
        counts[bits[slot] >> 20] += 1
    threshold_bucket, capacity = len(counts) - 1, max_neighbours
    while counts[threshold_bucket] <= capacity:
        capacity -= counts[threshold_bucket]
        threshold_bucket -= 1
    for slot in range(existing_count, slot_count):
        keep_mask[slot] = bits[slot] >> 20 > threshold_bucket or (
            bits[slot] >> 20 == threshold_bucket and capacity > 0
        )
        capacity -= bits[slot] >> 20 == threshold_bucket
    return keep_mask

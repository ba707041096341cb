"""Kernels that grow the depth-2 trees of one booster on binned inputs.

A tree's splits are chosen for one class, on rows sampled in proportion to their gradients (minimal variance
sampling). Its leaves are then fitted for all classes, on all rows. LightGBM at depth 2 reaches the same
out-of-fold loss, and takes 3 to 6 times as long.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from ncore.numerics.trees.bins import MISSING_CODE, NUM_CODES

_L2_PENALTY = 3.0  # on leaf values
_MAX_LEAF_VALUE = 3.0  # before the learning rate; bounds a Newton step where the hessian is near 0
_FRACTION_BITS = 16  # of the fixed-point sampling probabilities
_HISTOGRAM_PADDING = 4  # keeps the histograms of different columns in different cache sets

# Reassociation lets LLVM vectorise the sums over rows.
_compile_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})


class Trees(NamedTuple):
    """Node 0 is the root, and node 1 + a its child on side a. Leaf 2a + b is on side b of that child."""

    inputs: np.ndarray  # int64 [trees, 3]
    sides: np.ndarray  # uint8 [trees, 3, NUM_CODES]: each code's side of the split, 0 or 1
    values: np.ndarray  # float32 [trees, 4, classes]; with two classes, the first has zeros


class BinnedRows(NamedTuple):
    """The rows of all folds. The columns are the inputs, then one for each tree of `interactions`."""

    codes: np.ndarray  # uint8 [rows, columns]
    codes_by_column: np.ndarray  # its transpose
    code_counts: np.ndarray  # int64 [columns]: 1 + the highest code other than MISSING_CODE
    categorical: np.ndarray  # bool [columns]
    targets: np.ndarray  # float32 [classes, rows], one-hot
    interactions: Trees  # the splits that replace a root on an interaction's column


@_compile_kernel
def grow_trees(
    rows: BinnedRows,
    is_train: np.ndarray,
    probabilities: np.ndarray,
    trees: Trees,
    split_classes: np.ndarray,
    candidates: np.ndarray,
    sample_offsets: np.ndarray,
    sample_size: float,
    learning_rate: float,
) -> None:
    """Fill `trees`, and update `probabilities` [classes, rows] after each. `is_train` [rows] is 0 or 1.

    Tree t splits for class `split_classes[t]` on the columns `candidates[t]`, which end with the
    interactions. `sample_offsets[t]`, in [0, 1), seeds its sample of at most `sample_size` rows.
    """
    class_count, row_count = probabilities.shape
    gradients, hessians = np.empty_like(probabilities), np.empty_like(probabilities)
    leaves, first_class = np.empty(row_count, np.uint8), int(class_count == 2)
    for tree in range(len(split_classes)):
        for label in range(first_class, class_count):
            for row in range(row_count):
                probability = probabilities[label, row]
                gradients[label, row] = is_train[row] * (rows.targets[label, row] - probability)
                hessians[label, row] = is_train[row] * probability * (np.float32(1) - probability)
        label, inputs, sides = split_classes[tree], trees.inputs[tree], trees.sides[tree]
        sample, statistics = _sample_rows(
            gradients[label], hessians[label], sample_size, sample_offsets[tree]
        )
        _choose_splits(rows, sample, statistics, candidates[tree], inputs, sides)
        codes = rows.codes_by_column
        root, first, second = codes[inputs[0]], codes[inputs[1]], codes[inputs[2]]
        for row in range(row_count):
            side = sides[0, root[row]]
            leaves[row] = 2 * side + ((sides[1, first[row]] & ~side) | (sides[2, second[row]] & side))
        for label in range(first_class, class_count):
            values = trees.values[tree, :, label]
            _fit_leaves(
                leaves, gradients[label], hessians[label], learning_rate, values, probabilities[label]
            )
        _normalise_probabilities(probabilities)


@_compile_kernel
def _sample_rows(
    gradients: np.ndarray, hessians: np.ndarray, size: float, offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a systematic sample of rows, and their `gradients` + i × `hessians` over their probabilities."""
    priorities, total = np.empty_like(gradients), np.float32(0)
    for row in range(len(gradients)):
        priorities[row] = abs(gradients[row]) + np.float32(0.5) * hessians[row]
        total += priorities[row]
    unit, scale = 1 << _FRACTION_BITS, np.float32(size / (total + 1e-9))
    steps = np.empty(len(gradients), np.int32)
    for row in range(len(gradients)):
        steps[row] = np.int32(min(priorities[row] * scale, np.float32(1)) * np.float32(unit))
    sample, position = np.empty(len(gradients) + 1, np.uint32), int(offset * unit)
    for row in range(len(gradients)):  # a row stays in the sample if its step crosses an integer
        sample[np.uint64(position >> _FRACTION_BITS)] = row
        position += steps[row]
    statistics = np.empty(position >> _FRACTION_BITS, np.complex128)
    for index in range(len(statistics)):
        row = sample[index]
        weight = unit / steps[row]
        statistics[index] = complex(gradients[row] * weight, hessians[row] * weight)
    return sample[: len(statistics)], statistics


@_compile_kernel
def _choose_splits(
    rows: BinnedRows,
    sample: np.ndarray,
    statistics: np.ndarray,
    columns: np.ndarray,
    inputs: np.ndarray,
    sides: np.ndarray,
) -> None:
    """Write one tree's greedy splits to `inputs` and `sides`. Overwrites `sample` and `statistics`."""
    histograms, total = _build_histograms(rows.codes, sample, statistics, columns)
    inputs[0] = _find_split(rows, histograms, total, columns, sides[0])
    interaction_count = len(rows.interactions.inputs)
    interaction = inputs[0] - (len(rows.categorical) - interaction_count)
    if interaction >= 0:
        for node in range(3):
            inputs[node] = rows.interactions.inputs[interaction, node]
            for code in range(NUM_CODES):
                sides[node, code] = rows.interactions.sides[interaction, node, code]
        return
    columns, root, count = columns[: len(columns) - interaction_count], rows.codes_by_column[inputs[0]], 0
    for row in sample:
        count += sides[0, root[row]]
    # The larger child's histograms are the root's minus the smaller child's.
    smaller, count = int(2 * count < len(sample)), 0
    for index in range(len(sample)):
        sample[count], statistics[count] = sample[index], statistics[index]
        count += sides[0, root[sample[index]]] == smaller
    child, child_total = _build_histograms(rows.codes, sample[:count], statistics, columns)
    inputs[1 + smaller] = _find_split(rows, child, child_total, columns, sides[1 + smaller])
    for index in range(len(columns)):
        histograms[index, MISSING_CODE] -= child[index, MISSING_CODE]
        for code in range(rows.code_counts[columns[index]]):
            histograms[index, code] -= child[index, code]
    inputs[2 - smaller] = _find_split(rows, histograms, total - child_total, columns, sides[2 - smaller])


@_compile_kernel
def _build_histograms(
    codes: np.ndarray, sample: np.ndarray, statistics: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, complex]:
    """Return the sums of `statistics` by column and code, and their total."""
    histograms, total = np.zeros((len(columns), NUM_CODES + _HISTOGRAM_PADDING), np.complex128), 0j
    for position in range(len(sample)):
        row, statistic = sample[position], statistics[position]
        total += statistic
        for index in range(len(columns)):
            histograms[index, codes[row, columns[index]]] += statistic
    return histograms, total


@_compile_kernel
def _find_split(
    rows: BinnedRows, histograms: np.ndarray, total: complex, columns: np.ndarray, sides: np.ndarray
) -> int:
    """Return the column with the best split, and write that split to `sides`.

    Side 1 has the codes up to a threshold, or a single value of a category: grouping values by their labels
    overfits. Missing values join the better side, or side 0 if the node has none.
    """
    best_gain = total.real**2 / (total.imag + _L2_PENALTY) + 1e-6
    best_index, best_code, missing_side = 0, -1, 0
    for index in range(len(columns)):
        missing, is_category = histograms[index, MISSING_CODE], rows.categorical[columns[index]]
        for side in range(1 + (missing.imag > 1e-9)):
            part = start = missing if side else 0j
            for code in range(rows.code_counts[columns[index]]):
                part = (start if is_category else part) + histograms[index, code]
                rest = total - part
                part_weight, rest_weight = part.imag + _L2_PENALTY, rest.imag + _L2_PENALTY
                # This is the gain times both weights, which avoids two divisions.
                scaled_gain = part.real**2 * rest_weight + rest.real**2 * part_weight
                if scaled_gain > best_gain * part_weight * rest_weight:
                    best_gain = (
                        scaled_gain / (part_weight * rest_weight) * (1 + 1e-9)
                    )  # the first of ties wins
                    best_index, best_code, missing_side = index, code, side
    for code in range(MISSING_CODE):
        sides[code] = code == best_code if rows.categorical[columns[best_index]] else code <= best_code
    sides[MISSING_CODE] = missing_side
    return columns[best_index]


@_compile_kernel
def _fit_leaves(
    leaves: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    learning_rate: float,
    values: np.ndarray,
    odds: np.ndarray,
) -> None:
    """Write one class's Newton steps to `values` [4], and multiply its `odds` [rows] by their exponents."""
    for leaf in range(4):
        gradient, hessian = np.float32(0), np.float32(0)
        for row in range(len(leaves)):
            mask = np.float32(leaves[row] == np.uint8(leaf))
            gradient += mask * gradients[row]
            hessian += mask * hessians[row]
        step = float(gradient) / (float(hessian) + _L2_PENALTY)
        values[leaf] = learning_rate * min(max(step, -_MAX_LEAF_VALUE), _MAX_LEAF_VALUE)
    first, second, third, fourth = np.exp(values[0]), np.exp(values[1]), np.exp(values[2]), np.exp(values[3])
    for row in range(len(leaves)):  # selects vectorise, whereas indexing by leaf does not
        is_odd = leaves[row] & 1
        odds[row] *= (fourth if is_odd else third) if leaves[row] & 2 else (second if is_odd else first)


@_compile_kernel
def _normalise_probabilities(odds: np.ndarray) -> None:
    """Scale `odds` [classes, rows] to sum to 1 over the classes. A floor avoids slow subnormal numbers."""
    totals = np.zeros(odds.shape[1], np.float32)
    for label in range(len(odds)):
        for row in range(len(totals)):
            totals[row] += odds[label, row]
    for label in range(len(odds)):
        for row in range(len(totals)):
            odds[label, row] = odds[label, row] / totals[row] + np.float32(1e-20)

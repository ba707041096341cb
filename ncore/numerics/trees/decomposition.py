"""Exact decomposition of depth-2 trees into curves (one input) and tables (two inputs).

Tables are purified (Lengerich et al. 2020): their main effects move into the curves, and every shape is
centred on the training rows. This is the functional ANOVA decomposition, so it is unique.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numba import njit

from ncore.numerics.trees.bins import NUM_CODES
from ncore.numerics.trees.growing import Trees
from ncore.numerics.trees.shapes import Shape, ShapeFunctions

_LEAF_NODES = np.array([[0, 1], [0, 1], [0, 2], [0, 2]])  # the path to each leaf
_LEAF_SIDES = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.uint8)
# The limits below are judgement calls.
_DENSITY_ROWS = 4000  # rows used to estimate the joint density of two inputs
_DENSITY_SMOOTHING = 0.02  # weight of the product of the marginals, added to the joint density
_MAX_PURIFICATION_SWEEPS = 40


def decompose_boosters(
    boosters: Mapping[int, Trees], codes: np.ndarray, num_folds: int, classes: np.ndarray, num_classes: int
) -> ShapeFunctions:
    """Convert `boosters`, the trees by fold, into shape functions centred on `codes` [rows, inputs].

    Slice k is the booster trained without fold k, and slice `num_folds` is the mean of the boosters. Booster
    class c becomes class `classes[c]` of `num_classes`.
    """
    trees = Trees(*map(np.concatenate, zip(*boosters.values(), strict=True)))
    folds = np.repeat(list(boosters), [len(booster.inputs) for booster in boosters.values()])
    first_class = int(len(classes) == 2)  # of two classes, only the second has scores
    shapes, intercept = _build_shapes(
        trees._replace(values=trees.values[..., first_class:]),
        folds,
        num_folds,
        np.ascontiguousarray(codes[:_DENSITY_ROWS].T),
    )
    to_classes = (np.eye(len(classes)) - 1 / len(classes)) @ np.eye(num_classes)[classes]

    def project_scores(scores: np.ndarray) -> np.ndarray:
        """Map [..., folds, booster classes] to [..., slices, classes]."""
        by_slice = np.concatenate([scores, scores.sum(-2, keepdims=True) / len(boosters)], -2)
        return np.tensordot(by_slice, to_classes[first_class:].astype(np.float32), 1)

    by_fold = ShapeFunctions.from_shapes(shapes, intercept.reshape(num_folds, -1))
    del shapes  # float64, and hundreds of megabytes with many classes
    return replace(
        by_fold, values=project_scores(by_fold.values), intercept=project_scores(by_fold.intercept)
    )


def _build_shapes(
    trees: Trees, folds: np.ndarray, num_folds: int, codes_by_input: np.ndarray
) -> tuple[list[Shape], np.ndarray]:
    """Return the centred shapes and the intercept [folds × classes] of `trees`, given their `folds`."""
    # Each leaf is a rule: two inputs in ascending order, and a mask of the codes that pass for each.
    pairs = trees.inputs[:, _LEAF_NODES].reshape(-1, 2)
    code_masks = (trees.sides[:, _LEAF_NODES] == _LEAF_SIDES[..., None]).reshape(-1, 2, NUM_CODES)
    is_descending = pairs[:, 0] > pairs[:, 1]
    pairs[is_descending], code_masks[is_descending] = (
        pairs[is_descending, ::-1],
        code_masks[is_descending, ::-1],
    )
    order, class_count = np.lexsort(pairs.T[::-1]), trees.values.shape[2]
    pairs, code_masks, values = pairs[order], code_masks[order], trees.values.reshape(-1, class_count)[order]
    columns, width = folds.repeat(4)[order] * class_count, num_folds * class_count
    curves = np.zeros((len(codes_by_input), NUM_CODES, width))
    shapes: list[Shape] = []
    for start, stop in pairwise([*np.flatnonzero(np.diff(pairs, axis=0, prepend=-1).any(1)), len(pairs)]):
        first, second = pairs[start]
        groups, table = _build_table(code_masks[start:stop], columns[start:stop], values[start:stop], width)
        if first == second:
            curves[first] += table[groups[0], groups[1]]
            continue
        _purify_table(
            table, groups, codes_by_input[first], codes_by_input[second], curves[first], curves[second]
        )
        shapes.append(((first, second), groups, table))
    intercept = np.zeros(width)
    for input_index in np.unique(pairs):
        mean = (
            np.bincount(codes_by_input[input_index], minlength=NUM_CODES)
            @ curves[input_index]
            / codes_by_input.shape[1]
        )
        intercept += mean
        changes = np.r_[True, (curves[input_index, 1:] != curves[input_index, :-1]).any(1)]
        groups = np.stack([changes.cumsum() - 1, np.zeros(NUM_CODES, int)])
        shapes.append(((input_index, input_index), groups, curves[input_index, changes, None] - mean))
    return shapes, intercept


@njit(cache=True, nogil=True)
def _build_table(
    code_masks: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the rules on one pair of inputs into a table [row groups, column groups, width].

    Also returns each code's group [2, NUM_CODES]. Codes that no rule separates share a group.
    """
    groups, representatives = np.zeros((2, NUM_CODES), np.int64), np.zeros((2, NUM_CODES), np.int64)
    counts, new_groups = np.ones(2, np.int64), np.empty(2 * NUM_CODES, np.int64)
    for rule in range(len(values)):
        for side in range(2):
            new_groups[: 2 * counts[side]] = -1
            counts[side] = 0
            for code in range(NUM_CODES):
                key = 2 * groups[side, code] + code_masks[rule, side, code]
                if new_groups[key] < 0:
                    new_groups[key], representatives[side, counts[side]] = counts[side], code
                    counts[side] += 1
                groups[side, code] = new_groups[key]
    table = np.zeros((counts[0], counts[1], width))
    for rule in range(len(values)):
        for table_row in range(counts[0]):
            for table_column in range(counts[1] if code_masks[rule, 0, representatives[0, table_row]] else 0):
                if code_masks[rule, 1, representatives[1, table_column]]:
                    for label in range(values.shape[1]):
                        table[table_row, table_column, columns[rule] + label] += values[rule, label]
    return groups, table


@njit(cache=True, nogil=True)
def _purify_table(
    table: np.ndarray,
    groups: np.ndarray,
    first_codes: np.ndarray,
    second_codes: np.ndarray,
    first_curve: np.ndarray,
    second_curve: np.ndarray,
) -> None:
    """Move the density-weighted row and column means of `table` into the two curves, in place."""
    num_rows, num_columns, width = table.shape
    density, row_counts = np.zeros((num_rows, num_columns)), np.full(num_rows, 1e-3)
    column_counts = np.full(num_columns, 1e-3)
    for row in range(len(first_codes)):
        table_row, table_column = groups[0, first_codes[row]], groups[1, second_codes[row]]
        density[table_row, table_column] += 1
        row_counts[table_row] += 1
        column_counts[table_column] += 1
    for table_row in range(num_rows):
        for table_column in range(num_columns):
            density[table_row, table_column] += (
                _DENSITY_SMOOTHING * row_counts[table_row] * column_counts[table_column] / len(first_codes)
            )
    row_means, column_means = np.zeros((num_rows, width)), np.zeros((num_columns, width))
    for _ in range(_MAX_PURIFICATION_SWEEPS):
        _extract_row_means(table, density, row_means)
        if _extract_row_means(table.transpose(1, 0, 2), density.T, column_means) < 1e-5:
            break
    for code in range(NUM_CODES):
        for column in range(width):
            first_curve[code, column] += row_means[groups[0, code], column]
            second_curve[code, column] += column_means[groups[1, code], column]


@njit(cache=True, nogil=True)
def _extract_row_means(table: np.ndarray, density: np.ndarray, row_means: np.ndarray) -> float:
    """Move each row's weighted mean from `table` into `row_means`; return the largest absolute mean."""
    largest = 0.0
    for table_row in range(table.shape[0]):
        for column in range(table.shape[2]):
            mean, total_weight = 0.0, 0.0
            for table_column in range(table.shape[1]):
                mean += density[table_row, table_column] * table[table_row, table_column, column]
                total_weight += density[table_row, table_column]
            mean /= total_weight
            for table_column in range(table.shape[1]):
                table[table_row, table_column, column] -= mean
            row_means[table_row, column] += mean
            largest = max(largest, abs(mean))
    return largest

"""A generalised additive model with pairwise interactions (GA2M), stored as lookup tables.

A shape is a curve (one input) or a table (two inputs). `codes` is always uint8 [rows, inputs], `slices` is
each row's cross-validation slice, and `shapes` holds shape indices.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit

from ncore.core.attributions import ClassPairs
from ncore.numerics.kernels.simd import SIMD_WIDTH, load_vector, multiply_add, store_vector
from ncore.numerics.trees.bins import NUM_CODES

_BATCH_SIZE = 512  # rows per kernel call, so that their codes stay in cache
# Two inputs, each code's row and column [2, NUM_CODES], and the cells [rows, columns, slices, classes].
type Shape = tuple[tuple[int, ...], np.ndarray, np.ndarray]
# The arrays of ShapeFunctions as the kernels read them, and the number of floats in a cell.
type _Layout = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]


@dataclass(frozen=True, eq=False)
class ShapeFunctions:
    """Shapes stored as grids of cells. A curve lists its input twice and has one column."""

    inputs: np.ndarray  # int32 [shapes, 2]
    code_offsets: np.ndarray  # uint16 [shapes, 2, NUM_CODES]: a cell is the sum of two codes' offsets
    starts: np.ndarray  # int32 [shapes + 1]: each shape's first cell
    values: np.ndarray  # float32 [cells, slices, classes]
    intercept: np.ndarray  # float32 [slices, classes]: the mean score of the training rows

    def __post_init__(self) -> None:
        count = len(self.inputs)
        arrays = self.inputs, self.code_offsets, self.starts, self.values, self.intercept
        if not (
            [array.dtype for array in arrays] == [np.int32, np.uint16, np.int32, np.float32, np.float32]
            and [array.shape for array in arrays[:3]] == [(count, 2), (count, 2, NUM_CODES), (count + 1,)]
            and self.intercept.ndim == 2
            and self.values.shape == (self.starts[-1], *self.intercept.shape)
            and self.starts[0] == 0
            and (self.inputs >= 0).all()
            and (self.code_offsets.max(2).sum(1, np.int64) < np.diff(self.starts.astype(np.int64))).all()
        ):
            raise ValueError("the arrays of the shape functions are inconsistent")

    @classmethod
    def from_shapes(cls, shapes: Sequence[Shape], intercept: np.ndarray) -> ShapeFunctions:
        return cls(
            np.array([inputs for inputs, _, _ in shapes], np.int32).reshape(-1, 2),
            np.array([groups * [[cells.shape[1]], [1]] for _, groups, cells in shapes], np.uint16).reshape(
                -1, 2, NUM_CODES
            ),
            np.cumsum([0, *(cells.shape[0] * cells.shape[1] for _, _, cells in shapes)], dtype=np.int32),
            np.concatenate(
                [intercept[None][:0], *(cells.reshape(-1, *intercept.shape) for _, _, cells in shapes)],
                dtype=np.float32,
            ),
            intercept.astype(np.float32),
        )

    @classmethod
    def from_sum(cls, parts: Sequence[ShapeFunctions]) -> ShapeFunctions:
        """Add up to 4 `parts`, merging shapes on the same inputs onto their common refinement."""
        by_inputs = defaultdict(list)
        for part in parts:
            for shape, inputs in enumerate(part.inputs.tolist()):
                by_inputs[tuple(inputs)].append(
                    (part.code_offsets[shape], part.values[part.starts[shape] : part.starts[shape + 1]])
                )
        shapes = []
        for inputs, summands in sorted(by_inputs.items()):
            if len(summands) == 1:  # as one column of cells, which leaves its offsets unchanged
                shapes.append((inputs, summands[0][0], summands[0][1][:, None]))
                continue
            keys = sum(offsets.astype(np.int64) << 16 * rank for rank, (offsets, _) in enumerate(summands))
            (_, row_codes, rows), (_, column_codes, columns) = (
                np.unique(side, True, True) for side in np.asarray(keys)
            )
            cells = sum(
                values[offsets[0, row_codes, None] + offsets[1, column_codes]] for offsets, values in summands
            )
            shapes.append((inputs, np.stack([rows, columns]), np.asarray(cells)))
        return cls.from_shapes(shapes, np.sum([part.intercept for part in parts], 0))

    def scale_slices(self, factors: np.ndarray) -> ShapeFunctions:
        """Return a copy with each slice multiplied by its entry of `factors` [slices]."""
        multipliers = factors.astype(np.float32)[:, None]
        return replace(self, values=self.values * multipliers, intercept=self.intercept * multipliers)

    @property
    def is_curve(self) -> np.ndarray:
        return self.inputs[:, 0] == self.inputs[:, 1]

    def find_cells(self, codes: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Return each row's index into `values` for each shape: [rows, shapes]."""
        return _find_cells(
            np.ascontiguousarray(codes.T), shapes, self.inputs, self.code_offsets, self.starts
        ).T

    def prune_tables(self, codes: np.ndarray, max_tables: int) -> ShapeFunctions:
        """Keep all curves, and the `max_tables` tables with the largest absolute effect on `codes`."""
        tables = np.flatnonzero(~self.is_curve)
        if len(tables) <= max_tables:
            return self
        importances = np.abs(self.values[:, -1]).sum(1)[self.find_cells(codes, tables)].sum(0)
        keep_mask = np.ones(len(self.inputs), bool)
        keep_mask[tables[np.argsort(-importances, kind="stable")[max_tables:]]] = False
        counts = np.diff(self.starts)
        starts = np.cumsum([0, *counts[keep_mask]], dtype=np.int32)
        return ShapeFunctions(
            self.inputs[keep_mask],
            self.code_offsets[keep_mask],
            starts,
            self.values[keep_mask.repeat(counts)],
            self.intercept,
        )

    def get_grid(self, shape: int, slice_index: int) -> np.ndarray:
        """Return one shape in one slice as [NUM_CODES, NUM_CODES (1 for a curve), classes]."""
        first, second = self.code_offsets[shape]
        return self.values[
            self.starts[shape] + first[:, None] + second[: 1 if self.is_curve[shape] else None], slice_index
        ]

    def sum_scores(self, codes: np.ndarray, slices: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Return the sum [rows, classes] of `shapes`, without the intercept."""
        num_classes = self.intercept.shape[1]
        total = np.zeros((len(codes), -(-num_classes // SIMD_WIDTH) * SIMD_WIDTH), np.float32)
        for start in range(0, len(codes), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            _accumulate_scores(
                np.ascontiguousarray(codes[rows].T),
                slices[rows] * num_classes,
                shapes,
                self._layout,
                total[rows],
            )
        return total[:, :num_classes]

    def find_top_shapes(
        self, codes: np.ndarray, slices: np.ndarray, shapes: np.ndarray, class_pairs: ClassPairs, top: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rank `shapes` by the margin that they add for each row's winner over its rival.

        Returns the top shape indices [rows, top], their positive margins [rows, top] (padded with 0), and the
        total margin [rows] of all `shapes`.
        """
        num_classes = self.intercept.shape[1]
        top_shapes = np.zeros((len(codes), top), np.int64)
        top_margins = np.zeros((len(codes), top), np.float32)
        total = np.zeros(len(codes), np.float32)
        offsets = (slices * num_classes + np.stack(class_pairs)).astype(np.uint32)
        for start in range(0, len(codes), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            codes_by_input = np.ascontiguousarray(codes[rows].T)
            _rank_margins(
                codes_by_input,
                *offsets[:, rows],
                shapes,
                self._layout,
                top_shapes[rows],
                top_margins[rows],
                total[rows],
            )
        return top_shapes, top_margins, total

    @cached_property
    def _layout(self) -> _Layout:
        """The kernels' arguments. `values` is padded because a SIMD load can overrun the last cell."""
        values = np.append(self.values, np.zeros(SIMD_WIDTH, np.float32))
        return self.inputs, self.code_offsets, self.starts, values, self.intercept.size


@njit(cache=True, nogil=True)
def _find_cells(
    codes_by_input: np.ndarray,
    shapes: np.ndarray,
    inputs: np.ndarray,
    code_offsets: np.ndarray,
    starts: np.ndarray,
) -> np.ndarray:
    """The kernel of `find_cells`, several times as fast as `np.take_along_axis`."""
    cells = np.empty((len(shapes), codes_by_input.shape[1]), np.int32)
    for index, shape in enumerate(shapes):
        first, second = codes_by_input[inputs[shape, 0]], codes_by_input[inputs[shape, 1]]
        row_offsets, column_offsets, start = code_offsets[shape, 0], code_offsets[shape, 1], starts[shape]
        for row in range(len(first)):
            cells[index, row] = start + np.int32(row_offsets[first[row]] + column_offsets[second[row]])
    return cells


@njit(cache=True, nogil=True)
def _accumulate_scores(
    codes_by_input: np.ndarray,
    offsets: np.ndarray,
    shapes: np.ndarray,
    layout: _Layout,
    total: np.ndarray,
) -> None:
    """Add `shapes` to `total`. `offsets` [rows] locates each row's slice within a cell.

    Columns of `total` past the last class receive unspecified values.
    """
    (inputs, code_offsets, starts, values, cell_size), width = layout, total.shape[1]
    for shape in shapes:
        first, second = codes_by_input[inputs[shape, 0]], codes_by_input[inputs[shape, 1]]
        row_offsets, column_offsets = code_offsets[shape, 0], code_offsets[shape, 1]
        start = np.int64(starts[shape])
        for lane in range(0, width, SIMD_WIDTH):
            for row in range(len(offsets)):
                cell = start + np.int64(row_offsets[first[row]] + column_offsets[second[row]])
                cell_values = load_vector(values, cell * cell_size + offsets[row] + lane, SIMD_WIDTH)
                offset = row * width + lane
                store_vector(
                    total, offset, multiply_add(1.0, cell_values, load_vector(total, offset, SIMD_WIDTH))
                )


@njit(cache=True, nogil=True)
def _rank_margins(
    codes_by_input: np.ndarray,
    winners: np.ndarray,
    rivals: np.ndarray,
    shapes: np.ndarray,
    layout: _Layout,
    top_shapes: np.ndarray,
    top_margins: np.ndarray,
    total: np.ndarray,
) -> None:
    """Insertion-sort the top margins. `winners` and `rivals` [rows] are offsets within a cell."""
    inputs, code_offsets, starts, values, cell_size = layout
    last, size = top_margins.shape[1] - 1, np.uint64(cell_size)
    thresholds = np.zeros(len(total), np.float32)
    for shape in shapes:
        first, second = codes_by_input[inputs[shape, 0]], codes_by_input[inputs[shape, 1]]
        row_offsets, column_offsets = code_offsets[shape, 0], code_offsets[shape, 1]
        cells = values[np.int64(starts[shape]) * cell_size :]
        for row in range(len(total)):
            cell = np.uint64(row_offsets[first[row]] + column_offsets[second[row]]) * size
            margin = cells[cell + winners[row]] - cells[cell + rivals[row]]
            total[row] += margin
            if margin > thresholds[row]:
                rank = last
                while rank and margin > top_margins[row, rank - 1]:
                    top_margins[row, rank], top_shapes[row, rank] = (
                        top_margins[row, rank - 1],
                        top_shapes[row, rank - 1],
                    )
                    rank -= 1
                top_margins[row, rank], top_shapes[row, rank] = margin, shape
                thresholds[row] = top_margins[row, last]

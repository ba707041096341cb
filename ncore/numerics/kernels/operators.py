"""Matrix-free linear operators on blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
import scipy.sparse as sp

from ncore.numerics.kernels.blocks import allocate_block, to_block
from ncore.numerics.kernels.sparse import (
    divide_rows,
    multiply_block,
    multiply_transposed,
    multiply_vector,
    replace_values,
    sum_rows,
    take_rows,
)

# Which entries of a diffusion's rows to compute: all, only the largest, or only the one-hop part,
# whose cost does not grow with the graph.
Detail = Literal["all", "strong", "adjacent"]
TRACE_BATCH_SIZE = 32  # rows of a diffusion computed in one block
_MIN_RELATIVE_ENTRY = 0.02  # "strong" keeps entries above this fraction of the row maximum; a judgement call


class Operator(Protocol):
    """A linear operator G. `rows` (int32), if given, selects rows of G."""

    @property
    def cost(self) -> int:
        """Multiplications per column of a block."""

    def forward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """G[rows] @ block."""

    def backward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """G[rows].T @ block."""


@dataclass(frozen=True, eq=False)
class SparseOperator:
    """A CSR matrix as an Operator."""

    matrix: sp.csr_array

    @property
    def cost(self) -> int:
        return len(self.matrix.data)

    def forward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return multiply_block(self.matrix, block, rows)

    def backward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return multiply_transposed(self.matrix, block, rows)

    def get_rows(self, nodes: np.ndarray, detail: Detail = "all") -> sp.csr_array:
        return take_rows(self.matrix, nodes)

    def sum_rows(self) -> np.ndarray:
        return sum_rows(self.matrix)


@dataclass(frozen=True, eq=False)
class ProductOperator:
    """The product outer @ inner, which is never materialised."""

    outer: Operator
    inner: Operator

    @property
    def cost(self) -> int:
        return self.outer.cost + self.inner.cost

    def forward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return self.outer.forward(self.inner.forward(block), rows)

    def backward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        return self.inner.backward(self.outer.backward(block, rows))


@dataclass(frozen=True, eq=False)
class DiffusionOperator:
    """Truncated personalised PageRank, a symmetric operator.

    It runs `num_steps` iterations of state = (1 − restart) × transition @ state + restart × input.
    """

    transition: sp.csr_array
    num_steps: int
    restart: float

    @property
    def cost(self) -> int:
        return self.num_steps * len(self.transition.data)

    def forward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        state = block
        for remaining in reversed(range(self.num_steps)):
            state = multiply_block(
                self.transition, state, None if remaining else rows, blend=(self.restart, block)
            )
        return state

    def backward(self, block: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        if rows is None:
            return self.forward(block)
        scattered = allocate_block(self.transition.shape[0], block.shape[1])
        scattered[:] = 0
        scattered[rows] = block
        return self.forward(scattered)

    def get_rows(self, nodes: np.ndarray, detail: Detail = "all") -> sp.csr_array:
        """Return the rows [len(nodes), all nodes] of the operator. Only "all" includes the diagonal."""
        if detail == "adjacent":
            return self._get_one_hop_rows(nodes)
        if detail == "all":
            count = self.transition.shape[0]
            parts = [_to_sparse_row(self._diffuse_vector(np.eye(1, count, node)[0])) for node in nodes]
        else:
            starts = range(0, len(nodes), TRACE_BATCH_SIZE)
            parts = [self._get_strong_rows(nodes[start : start + TRACE_BATCH_SIZE]) for start in starts]
        return parts[0] if len(parts) == 1 else sp.vstack(parts, "csr")

    def _get_strong_rows(self, nodes: np.ndarray) -> sp.csr_array:
        weights = self.backward(to_block(np.eye(len(nodes))), nodes)[:, : len(nodes)]
        weights[nodes, np.arange(len(nodes))] = 0
        columns, rows = np.nonzero(weights > _MIN_RELATIVE_ENTRY * weights.max(0))
        return sp.csr_array((weights[columns, rows], (rows, columns)), weights.shape[::-1])

    def sum_rows(self) -> np.ndarray:
        return self._diffuse_vector(np.ones(self.transition.shape[0]))

    def _get_one_hop_rows(self, nodes: np.ndarray) -> sp.csr_array:
        """Sum the walks that cross exactly one edge and otherwise follow self-loops."""
        rows = take_rows(self.transition, nodes)
        row_nodes = nodes.repeat(np.diff(rows.indptr))
        row_loops = self._self_loop_weights.take(row_nodes)
        column_loops = self._self_loop_weights.take(rows.indices)
        zero_hop, one_hop = np.ones_like(row_loops), np.zeros_like(row_loops)
        for _ in range(self.num_steps):
            one_hop = (1 - self.restart) * (row_loops * one_hop + rows.data * zero_hop)
            zero_hop = (1 - self.restart) * column_loops * zero_hop + self.restart
        rows.data = one_hop * (rows.indices != row_nodes)
        rows.eliminate_zeros()
        return rows

    @cached_property
    def _self_loop_weights(self) -> np.ndarray:
        return self.transition.diagonal()

    def _diffuse_vector(self, weights: np.ndarray) -> np.ndarray:
        state = weights
        for _ in range(self.num_steps):
            state = (1 - self.restart) * multiply_vector(state, self.transition) + self.restart * weights
        return state

    def compute_self_weights(self) -> np.ndarray:
        """Return the weight [nodes] of the walks that follow only a node's self-loop."""
        loops, weights = self._self_loop_weights, np.ones(self.transition.shape[0], np.float32)
        for _ in range(self.num_steps):
            weights = (1 - self.restart) * loops * weights + self.restart
        return weights


def _to_sparse_row(values: np.ndarray) -> sp.csr_array:
    columns = np.flatnonzero(values != 0).astype(np.int32)
    return sp.csr_array((values[columns], columns, np.array([0, len(columns)], np.int32)), (1, len(values)))


def normalize_adjacency(adjacency: sp.csr_array, loop_weight: float) -> sp.csr_array:
    """Return D^-1/2 (A + loop_weight × I) D^-1/2, where D holds the row sums of the looped matrix."""
    nodes = np.arange(adjacency.shape[0] + 1, dtype=np.int32)
    loops = sp.csr_array(
        (np.full(len(nodes) - 1, loop_weight, np.float32), nodes[:-1], nodes), adjacency.shape
    )
    looped = adjacency + loops
    sqrt_degrees = np.sqrt(sum_rows(looped))
    return divide_rows(
        replace_values(looped, looped.data / sqrt_degrees.astype(np.float32).take(looped.indices)),
        sqrt_degrees,
    )


def build_mean_operator(matrix: sp.csr_array) -> SparseOperator:
    """Return the operator that takes the weighted mean over each row's entries."""
    return SparseOperator(divide_rows(matrix, sum_rows(matrix)))

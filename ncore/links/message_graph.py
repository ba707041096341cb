"""The edges of one message-passing layer, with sparse aggregation."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ncore.nn.backend import TorchSparseMatrix
from ncore.numerics.kernels.sparse import replace_values

_MAX_DENSE_CELLS = 1 << 15  # matrix size up to which a dense product is used; a judgement call


class MessageGraph:
    """One layer's edges: a CSR matrix with a row for each receiver and a column for each sender."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix, self.receiver_count = matrix, matrix.shape[0]

    def aggregate(self, states: Tensor) -> Tensor:
        return self._operator @ states

    def attend(self, states: Tensor, weights: Tensor) -> Tensor:
        """Return the sum of the senders' `states` for each receiver, with one of `weights` per edge."""
        summed = (
            TorchSparseMatrix(replace_values(self.matrix, weights.detach().numpy()), states.device) @ states
        )
        if not weights.requires_grad:
            return summed
        # torch's own product is slow to differentiate by the states, so it gives only the weights' gradient.
        starts = torch.from_numpy(self.matrix.indptr[:-1]).long()
        differentiable = embedding_bag(
            self.edges[0], states.detach(), starts, mode="sum", per_sample_weights=weights
        )
        return summed + (differentiable - differentiable.detach())

    @cached_property
    def edges(self) -> Tensor:
        """PyG's `edge_index`: senders, then receivers."""
        return torch.from_numpy(np.array(self.matrix.tocoo().coords[::-1], np.int64))

    @cached_property
    def _operator(self) -> Tensor | TorchSparseMatrix:
        is_small = self.receiver_count * self.matrix.shape[1] <= _MAX_DENSE_CELLS
        return (
            torch.from_numpy(self.matrix.toarray())
            if is_small
            else TorchSparseMatrix(self.matrix, torch.device("cpu"))
        )


class AggregatedInputs(NamedTuple):
    """Precomputed sums that replace the first layer's `MessageGraph`, which has no learned weights."""

    sums: Tensor
    receiver_count: int

    def aggregate(self, inputs: Tensor) -> Tensor:
        return self.sums

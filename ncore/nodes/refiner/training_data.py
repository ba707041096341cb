"""The training set of the refiner's networks."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch

from ncore.core.splits import FOLD_COUNT
from ncore.nn.arrays import Array
from ncore.nn.backend import RandomSource, TorchSparseMatrix
from ncore.nodes.refiner.inputs import NetworkInputs
from ncore.nodes.refiner.networks import FeatureNetwork, GraphNetwork


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Training nodes, sorted by key so that row order has no effect. Labels index the classes present."""

    inputs: NetworkInputs
    nodes: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    class_count: int
    random_source: RandomSource

    @property
    def column_count(self) -> int:
        return len(self.inputs.encode_nodes(self.nodes[:1]).sources)

    @property
    def holdout_fold(self) -> int:
        """The graph network's hold-out: the first fold whose size is closest to 1 / FOLD_COUNT of all."""
        present, sizes = np.unique(self.folds, return_counts=True)
        return int(present[np.abs(np.log(sizes * FOLD_COUNT / len(self.folds))).round(1).argmin()])

    def to_tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.random_source.device)

    def to_operator(self, matrix: sp.csr_array) -> TorchSparseMatrix:
        return TorchSparseMatrix(matrix, self.random_source.device)

    def create_parameter(self, bound: float, *shape: int) -> Array:
        """Return a trainable tensor drawn uniformly from [-bound, bound]."""
        return self.random_source.sample_uniform(bound, *shape).requires_grad_()


def convert_to_numpy[N: (FeatureNetwork, GraphNetwork)](network: N) -> N:
    return type(network)(*(weights.detach().cpu().numpy() for weights in vars(network).values()))

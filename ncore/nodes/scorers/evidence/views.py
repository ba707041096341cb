"""Views: the base models of the stack. Each is cross-fitted and gets one weight in the score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ncore.core.attributions import AttributionSource
from ncore.core.errors import InputError
from ncore.nodes.scorers.evidence.ridge import RidgeSolution, RidgeTargets, fit_adaptive_ridge, fit_ridge
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels
from ncore.numerics.encoding import EncodedMatrix
from ncore.numerics.kernels.operators import DiffusionOperator, Operator, ProductOperator, SparseOperator

_MAX_ADAPTIVE_LABELS = 1000  # with more labels, the adaptive refit is skipped; a judgement call


class ViewFit:
    """A view's learned parameters: a frozen dataclass that model files store."""

    def reindex_nodes(self, training_indices: np.ndarray) -> ViewFit:
        """Adapt to a graph whose nodes have these `training_indices`, with -1 for a new node."""
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class View(ABC):
    prior_weight: float = 0.0  # the centre of the L2 penalty on its stacking weight
    enabled: bool = True  # a disabled view is fitted only if the user gives it a weight

    @property
    @abstractmethod
    def cost(self) -> float:
        """The approximate multiplications per block column, used to schedule fits."""

    @abstractmethod
    def fit(self, train_labels: SlicedLabels, targets: RidgeTargets) -> ViewFit: ...

    @abstractmethod
    def predict_block(self, fit: ViewFit, train_labels: SlicedLabels) -> np.ndarray:
        """Return the output as a block [nodes, slices × contrasts]."""


@dataclass(frozen=True, eq=False)
class RidgeFit(ViewFit):
    """A RidgeSolution, with the baseline that its attributions are measured from."""

    coefficients: np.ndarray
    offset: np.ndarray
    centred: np.ndarray  # indices of the columns that are attributed relative to their mean
    centred_means: np.ndarray
    has_node_columns: bool  # whether each column is a node of the training graph

    def __post_init__(self) -> None:
        columns, width = self.coefficients.shape
        if self.coefficients.dtype != np.float32 or self.offset.shape != (width,) or width < NUM_SLICES:
            raise ValueError("a ridge's coefficients do not match its offset")
        if (
            self.centred.shape != self.centred_means.shape
            or ((self.centred < 0) | (self.centred >= columns)).any()
        ):
            raise ValueError("a ridge's centred columns do not match its coefficients")

    def reindex_nodes(self, training_indices: np.ndarray) -> RidgeFit:
        if not self.has_node_columns or np.array_equal(training_indices, np.arange(len(self.coefficients))):
            return self
        coefficients = self.coefficients.take(training_indices, 0, mode="clip")
        coefficients[training_indices < 0] = 0
        return replace(self, coefficients=coefficients)


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeView(View):
    """Ridge regression on the design matrix `propagation @ columns`, which is never materialised."""

    columns: EncodedMatrix
    source: AttributionSource  # what `columns.sources` index
    centred: np.ndarray | None = None  # mask of the sources that are attributed relative to their mean
    propagation: SparseOperator | DiffusionOperator | None = None
    adaptive: bool = False  # use an adaptive ridge if labels are few

    @property
    def operator(self) -> Operator:
        own = SparseOperator(self.columns.matrix)
        return ProductOperator(self.propagation, own) if self.propagation else own

    @property
    def cost(self) -> float:
        return self.operator.cost + 10 * len(self.columns.sources)

    @cached_property
    def self_weights(self) -> np.ndarray | None:
        """[nodes]: the weight of a node's own columns in a diffusion; None without one."""
        return (
            self.propagation.compute_self_weights()
            if isinstance(self.propagation, DiffusionOperator)
            else None
        )

    @cached_property
    def propagated_totals(self) -> np.ndarray:
        """[nodes]: the row sums of the propagation, minus `self_weights`."""
        assert self.propagation
        return self.propagation.sum_rows() - (0 if self.self_weights is None else self.self_weights)

    @cached_property
    def centring(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the centred columns, and their means."""
        if self.centred is None or not self.centred.any():
            return np.zeros(0, np.int64), np.zeros(0)
        centred = np.flatnonzero(self.centred[self.columns.sources])
        return centred, self.columns.means[centred]

    def fit(self, train_labels: SlicedLabels, targets: RidgeTargets) -> RidgeFit:
        solve = (
            fit_adaptive_ridge
            if self.adaptive and len(train_labels.nodes) <= _MAX_ADAPTIVE_LABELS
            else fit_ridge
        )
        return self.wrap_solution(solve(self.operator, targets))

    def wrap_solution(self, solution: RidgeSolution) -> RidgeFit:
        return RidgeFit(*solution, *self.centring, has_node_columns=self.source.kind == "node")

    def predict_block(self, fit: ViewFit, train_labels: SlicedLabels) -> np.ndarray:
        assert isinstance(fit, RidgeFit)
        # The kernels have no bounds checks.
        if fit.coefficients.shape != (len(self.columns.sources), train_labels.block_width):
            raise InputError("The model is damaged: its coefficients do not match its features.")
        block = self.operator.forward(fit.coefficients)
        block -= fit.offset
        return block

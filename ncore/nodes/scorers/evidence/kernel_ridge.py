"""Kernel ridge regression on a vector column. Its output is a sum over training rows, which are cited.

A node scores Σ exp(−γ‖node − row‖²) × coefficients[row], over the cited training rows. The Gaussian kernel
makes the large addends those of similar rows, which a linear kernel does not.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve, eigh, inv

from ncore.core.attributions import split_by_cost
from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.nodes.scorers.evidence.ridge import RidgeTargets
from ncore.nodes.scorers.evidence.slices import NUM_SLICES, SlicedLabels
from ncore.nodes.scorers.evidence.views import View, ViewFit
from ncore.numerics.encoding import VectorScaler
from ncore.numerics.kernels.blocks import to_block
from ncore.runtime import threads

# The limits and grids are judgement calls. The limits bound the time, which is cubic in the cited rows.
MAX_EXACT_ROWS = 4096  # with more training rows, only LANDMARK_COUNT are cited (the Nyström method)
LANDMARK_COUNT = 2048
_MAX_FITTED_ROWS = 50_000
_TUNING_ROWS = 512
# The mean squared distance between two vectors is 2. With a smaller gamma, unrelated rows would be cited.
_GAMMAS = (1.0, 3.0, 10.0)
_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_LANDMARK_JITTER = 0.1  # added to the landmarks' kernel matrix, which repeated vectors make singular


@dataclass(frozen=True, eq=False)
class KernelFit(ViewFit):
    """The cited training rows, with their coefficients."""

    vectors: np.ndarray  # [rows, dimensions], scaled
    coefficients: np.ndarray  # a block [rows, slices × contrasts]; 0 in the slice that hides the row
    gamma: float
    nodes: np.ndarray  # each row's index in the scored graph, or -1
    labels: np.ndarray
    citations: pd.Index  # each row's display text

    def __post_init__(self) -> None:
        sizes = {len(part) for part in (self.vectors, self.coefficients, self.nodes, self.labels)}
        if sizes != {len(self.citations)} or self.vectors.ndim != 2 or not self.gamma > 0:
            raise ValueError("a kernel ridge's coefficients do not match its training rows")

    def reindex_nodes(self, training_indices: np.ndarray) -> KernelFit:
        known = np.flatnonzero(training_indices >= 0)
        positions = pd.Index(training_indices[known]).get_indexer(pd.Index(self.nodes))
        return replace(self, nodes=np.append(known, -1)[positions])


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelView(View):
    graph: Graph  # a weak proxy, because the graph caches its views
    scaler: VectorScaler

    @property
    def cost(self) -> float:
        return self.graph.num_nodes * len(self.scaler.features)

    @cached_property
    def has_vector(self) -> np.ndarray:
        """[nodes]: false where the vector is missing. Such a node scores 0."""
        return self.scaler.mask_present_rows(self.graph.features.matrix)

    def fit(self, train_labels: SlicedLabels, targets: RidgeTargets) -> KernelFit:
        # Rows are ordered by key, and landmarks are drawn from each class in turn.
        rows = np.flatnonzero(self.has_vector[train_labels.nodes])
        rows = rows[np.argsort(self.graph.keys[train_labels.nodes[rows]])][:_MAX_FITTED_ROWS]
        ranks = pd.Series(rows).groupby(train_labels.labels[rows]).cumcount().to_numpy()
        rows = rows[np.argsort(ranks, kind="stable")]
        nodes, labels, folds = train_labels.nodes[rows], train_labels.labels[rows], train_labels.folds[rows]
        vectors, contrasts = self._get_vectors(nodes), train_labels.contrasts.T[labels]
        gamma, penalty = _tune_kernel(vectors[:_TUNING_ROWS], contrasts[:_TUNING_ROWS])
        if len(rows) <= MAX_EXACT_ROWS:
            coefficients = _solve_exactly(vectors, contrasts, folds, gamma, penalty)
        else:
            coefficients = _solve_with_landmarks(vectors, contrasts, folds, LANDMARK_COUNT, gamma, penalty)
        count = len(coefficients)
        citations = pd.Index(
            list(map(self._format_citation, nodes[:count], labels[:count], strict=True)), dtype=str
        )
        return KernelFit(
            vectors[:count], to_block(coefficients), gamma, nodes[:count], labels[:count], citations
        )

    def predict_block(self, fit: ViewFit, train_labels: SlicedLabels) -> np.ndarray:
        assert isinstance(fit, KernelFit)
        widths = fit.vectors.shape[1:], fit.coefficients.shape[1:]
        if widths != (self.scaler.features.shape, (train_labels.block_width,)):
            raise InputError("The model is damaged: its training rows do not match its features.")
        block = np.zeros((self.graph.num_nodes, train_labels.block_width), np.float32)
        present = np.flatnonzero(self.has_vector)

        def predict_rows(rows: slice) -> None:
            block[present[rows]] = self.compute_similarities(fit, present[rows]) @ fit.coefficients

        threads.parallel_map(predict_rows, split_by_cost(np.full(len(present), len(fit.vectors))))
        return block

    def compute_similarities(self, fit: KernelFit, nodes: np.ndarray) -> np.ndarray:
        """Return the kernel [nodes, cited rows], which is 0 for a node without a vector."""
        similarities = _compute_kernel(self._get_vectors(nodes), fit.vectors, fit.gamma)
        similarities[~self.has_vector[nodes]] = 0
        return similarities

    def _get_vectors(self, nodes: np.ndarray) -> np.ndarray:
        return self.scaler.transform(self.graph.features.matrix, nodes)

    def _format_citation(self, node: int, label: int) -> str:
        graph, texts = self.graph, self.graph.provenance.texts
        column, name = graph.features.columns[self.scaler.features[0]], graph.node_name(node)
        name = f"row {name}" if name.isdecimal() else name
        if column not in texts:
            return f"{column} is like that of {name} ({graph.classes[label]})"
        subject = f"{column} " * (len(texts) > 1)
        return f"{subject}reads like {name}, '{texts[column][node]}' ({graph.classes[label]})"


def _compute_kernel(first: np.ndarray, second: np.ndarray, gamma: float) -> np.ndarray:
    """Return exp(−gamma × squared distance) between each row of `first` and of `second`, in float32."""
    exponents = (2 * gamma * first) @ second.T
    exponents -= gamma * np.einsum("ij,ij->i", first, first)[:, None]
    exponents -= gamma * np.einsum("ij,ij->i", second, second)
    # The lower bound keeps products from becoming subnormal numbers, which are slow.
    return np.exp(exponents.clip(-20, 0, out=exponents), out=exponents)


def _tune_kernel(vectors: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Return the gamma and the penalty with the least leave-one-out squared error."""
    centred, errors = (targets - targets.sum(0) / max(len(targets), 1)).astype(np.float32), {}
    for gamma in _GAMMAS:
        # SciPy keeps float32, where NumPy would compute in float64.
        eigenvalues, basis = eigh(_compute_kernel(vectors, vectors, gamma), driver="evd")
        projected = basis.T @ centred
        for penalty in _PENALTIES:
            inverses = 1 / (eigenvalues + penalty)
            residuals = basis @ (inverses[:, None] * projected) / (basis**2 @ inverses)[:, None]
            errors[gamma, penalty] = np.square(residuals).sum(dtype=np.float64)
    return min(errors, key=errors.__getitem__)


def _solve_exactly(
    vectors: np.ndarray, targets: np.ndarray, folds: np.ndarray, gamma: float, penalty: float
) -> np.ndarray:
    """Return the coefficients [rows, slices, contrasts].

    One inverse serves every slice: a Schur complement removes the rows of the hidden fold.
    """
    kernel = _compute_kernel(vectors, vectors, gamma)
    kernel[np.diag_indices_from(kernel)] += penalty
    inverse = inv(kernel.T, overwrite_a=True, check_finite=False, assume_a="pos").T
    is_visible = (folds[:, None] != np.arange(NUM_SLICES))[:, :, None]
    means = (is_visible * targets[:, None]).sum(0) / np.maximum(is_visible.sum(0), 1)
    solutions = np.tensordot(inverse, ((targets[:, None] - means) * is_visible).astype(np.float32), 1)
    for fold in np.unique(folds):
        hidden = np.flatnonzero(folds == fold)
        hidden_rows = inverse[hidden]
        factor = cho_factor(hidden_rows.take(hidden, 1))
        solutions[:, fold] -= hidden_rows.T @ cho_solve(factor, solutions[hidden, fold])
    return solutions * is_visible


def _solve_with_landmarks(
    vectors: np.ndarray, targets: np.ndarray, folds: np.ndarray, count: int, gamma: float, penalty: float
) -> np.ndarray:
    """Return the coefficients [count, slices, contrasts] of the first `count` rows, fitted on all rows."""
    landmarks = vectors[:count]
    kernel = _compute_kernel(landmarks, landmarks, gamma)
    kernel[np.diag_indices(count)] += _LANDMARK_JITTER
    # The normal equations of each fold. The last target column is 1, for centring the others.
    grams = np.zeros((NUM_SLICES, count, count))
    moments = np.zeros((len(grams), count, targets.shape[1] + 1))
    for fold in range(len(grams)):
        members = np.flatnonzero(folds == fold)
        for start in range(0, len(members), count):
            rows = members[start : start + count]
            design = _compute_kernel(vectors[rows], landmarks, gamma).astype(np.float64)
            grams[fold] += design.T @ design
            moments[fold] += design.T @ np.column_stack([targets[rows], np.ones(len(rows))])
    total_gram, total_moments = grams.sum(0) + penalty * kernel, moments.sum(0)
    coefficients = np.zeros((count, NUM_SLICES, targets.shape[1]), np.float32)

    def solve_slice(hidden: int) -> None:
        if not len(visible := np.flatnonzero(folds[:count] != hidden)):
            return
        mean = targets[folds != hidden].mean(0)
        sums = total_moments - moments[hidden]
        matrix, right_side = total_gram - grams[hidden], sums[:, :-1] - sums[:, -1:] * mean
        factor = cho_factor(matrix[visible][:, visible].T, overwrite_a=True, check_finite=False)
        coefficients[visible, hidden] = cho_solve(factor, right_side[visible], check_finite=False)

    threads.parallel_map(solve_slice, range(NUM_SLICES))
    return coefficients

"""Fitting and applying the paper scorer."""

from collections.abc import Mapping

import numpy as np

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.nodes.scorers.base import FULL_SLICE, FoldedLabels
from ncore.nodes.scorers.paper.class_statistics import ClassStatistics, LabelSubset
from ncore.nodes.scorers.paper.fitted import FittedPaper
from ncore.nodes.scorers.paper.parameters import PaperParameters
from ncore.nodes.scorers.paper.tuning import fit_temperature, tune_weights
from ncore.nodes.scorers.paper.weights import Weights
from ncore.runtime.progress import Progress, scale_progress
from ncore.runtime.threads import parallel_map


class PaperScorer(PaperParameters):
    @classmethod
    def fit(
        cls,
        graph: Graph,
        train_labels: FoldedLabels,
        weights: Mapping[str, float] | None,
        seed: int,
        progress: Progress,
    ) -> FittedPaper:
        """Tune the eight weights by cross-validation, unless `weights` is given, and label the graph."""
        fixed = None if weights is None else Weights.from_mapping(weights)
        subsets = [LabelSubset.from_slice(train_labels, index) for index in range(FULL_SLICE + 1)]
        statistics = tuple(parallel_map(lambda subset: ClassStatistics.from_labels(graph, subset), subsets))
        best = fixed or tune_weights(graph, train_labels, statistics, seed, scale_progress(progress, 0, 0.9))
        progress(0.9, "Committing nodes")
        fitted = FittedPaper(cls(best, statistics), graph, train_labels)
        temperature = fit_temperature(fitted.scores[train_labels.nodes], train_labels.labels)
        fitted.scorer = cls(best, statistics, temperature)
        return fitted

    def apply(self, graph: Graph, train_labels: FoldedLabels, training_indices: np.ndarray) -> FittedPaper:
        shape = len(graph.classes), len(graph.features)
        # The kernels have no bounds checks.
        if any(statistics.class_sums.sums.shape != shape for statistics in self.class_statistics):
            raise InputError("The model is damaged: its centroids do not match its classes and features.")
        return FittedPaper(self, graph, train_labels)

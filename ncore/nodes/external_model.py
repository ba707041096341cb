"""Predictions of a model that ncore did not train, and tests for label leakage in them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.errors import InputError, format_name_list
from ncore.core.graph import Graph
from ncore.core.metrics import METRICS, evaluate_metric, select_positive_class
from ncore.core.splits import Split
from ncore.nodes.comparison import Comparison, ModelOutput
from ncore.nodes.scored_split import ScoredSplit
from ncore.validation.labelled_split import get_labelled_split
lazy from ncore.io.external_predictions import read_predictions
lazy from ncore.io.formats import File

# Without leakage, the largest of twelve one-sided z-scores exceeds this about once in 300 comparisons.
MIN_CONFIDENCE_Z_SCORE = 3.5
# Judgement calls: a suspect model clearly leads on held-out nodes, yet is no better on training nodes.
MIN_LEAD_Z_SCORE = 2.5
MAX_TRAIN_GAP_Z_SCORE = 2


@dataclass(frozen=True, eq=False, repr=False)
class ExternalModel:
    """A model that ncore did not train, known only by its probabilities on one split or more."""

    name: str
    probabilities: Mapping[int | None, np.ndarray]
    file_name: str | None = None  # without the directory

    @classmethod
    def from_source(
        cls, source: Any, graph: Graph, split: int | None, name: str | None = None
    ) -> ExternalModel:
        """Read a file, frame, array or tensor. Predictions that name no split are assigned to `split`."""

        if isinstance(source, str | os.PathLike):
            source = File.from_path(os.fspath(source))
        file_name = source.name if isinstance(source, File) else None
        name = name or PurePath(file_name or "your model").stem
        model = cls(name, read_predictions(source, graph, split), file_name)
        for split_index in model.probabilities:
            if split_index is not None:
                model._get_output(graph, split_index, get_labelled_split(graph, split_index))
        return model

    def compare_with(self, run: ScoredSplit, reference: ModelOutput | None = None) -> Comparison:
        """Compare this model with the run's final output, or with `reference` on the run's split."""
        challenger = self._get_output(run.graph, run.settings.split, run.split)
        reference = reference or ModelOutput.from_run("ncore", run)
        comparison = Comparison(
            run, reference, replace(challenger, name=self.name + " (yours)" * (self.name == reference.name))
        )
        return replace(comparison, warnings=tuple(_detect_leakage(comparison)))

    def compute_test_score(self, graph: Graph, split_index: int, metric: str) -> float:
        split, labels = get_labelled_split(graph, split_index), graph.labels
        probabilities = self.probabilities[split_index][split.test]
        return evaluate_metric(
            metric, labels[split.test], probabilities, positive=select_positive_class(labels[split.train])
        )

    def _get_output(self, graph: Graph, split_index: int | None, split: Split) -> ModelOutput:
        split_name = "the split given by hand" if split_index is None else f"split {split_index}"
        if split_index not in self.probabilities:
            numbers = ", ".join(map(str, self.probabilities))
            raise InputError(
                f"{self.name} has predictions for split {numbers} only, and none for {split_name}."
            )
        output, holdout_indices = (
            ModelOutput.from_probabilities(self.name, self.probabilities[split_index]),
            np.union1d(split.val, split.test),
        )
        if len(absent := holdout_indices[output.predictions[holdout_indices] < 0]):
            raise InputError(
                f"{self.name} has no prediction for {format_name_list(graph.ids[absent])}. "
                f"Every validation and test node of {split_name} needs one."
            )
        return output


def _detect_leakage(comparison: Comparison) -> Iterator[str]:
    """Yield warnings about the challenger: hard labels under a ranking metric, and signs of label leakage."""
    run, name, metric = comparison.run, comparison.challenger.name, comparison.run.settings.metric
    nodes = np.r_[run.split.val, run.split.test]
    if (
        metric in ("roc_auc", "average_precision")
        and np.isin(comparison.challenger.probabilities[nodes], (0, 1)).all()
    ):
        yield f"{name} gives classes only, which {METRICS[metric]} scores harshly. Give probabilities."

    reference_correct, challenger_correct = (
        output.predictions[nodes] == run.graph.labels[nodes]
        for output in (comparison.reference, comparison.challenger)
    )
    confidence, val, test = _compute_residual_confidence(comparison, nodes), run.split.val, run.split.test
    # Each set is compared with the other sets of its own split, since some splits omit part of the graph.
    candidate_sets = {"this split's validation labels": (val, test), "this split's test labels": (test, val)}
    for index, split in enumerate(run.graph.splits if run.settings.split is not None else ()):
        candidate_sets[f"the training labels of split {index}"] = split.train, np.r_[split.val, split.test]
    masks = {
        set_name: [np.isin(nodes, indices) for indices in sets] for set_name, sets in candidate_sets.items()
    }
    z_scores = {
        set_name: _compute_z_score(confidence[suspect_mask], confidence[control_mask])
        for set_name, (suspect_mask, control_mask) in masks.items()
    }
    if z_scores[set_name := max(z_scores, key=z_scores.__getitem__)] > MIN_CONFIDENCE_Z_SCORE:
        suspect_mask, control_mask = masks[set_name]
        yield (
            f"{name} may have seen {set_name}: its confidence in their true classes is significantly "
            f"higher, and its accuracy is {challenger_correct[suspect_mask].mean():.0%} on those nodes "
            f"against {challenger_correct[control_mask].mean():.0%} on the other held-out nodes. "
            "If so, its scores are too high."
        )
        return
    gains = challenger_correct.astype(int) - reference_correct
    errors, reference_errors = np.sum(~challenger_correct), np.sum(~reference_correct)
    has_few_errors = errors <= _get_max_error_ratio(comparison, nodes) * reference_errors
    if has_few_errors and gains.sum() > MIN_LEAD_Z_SCORE * np.sqrt(np.abs(gains).sum()):
        yield (
            f"{name} may have seen this split's validation and test labels: it gets {errors:,} of "
            f"those nodes wrong, where {comparison.reference.name} gets {reference_errors:,} wrong. "
            "Check that it was trained on this split's training labels alone."
        )


def _compute_residual_confidence(comparison: Comparison, nodes: np.ndarray) -> np.ndarray:
    """Return the rank of the challenger's true-class probability, regressed on the reference's.

    The result is the residual, which removes the effect of how easy each node is.
    """
    labels = comparison.run.graph.labels[nodes]
    reference_ranks, challenger_ranks = (
        pd.Series(output.probabilities[nodes, labels]).rank(pct=True).to_numpy()
        for output in (comparison.reference, comparison.challenger)
    )
    reference_ranks = reference_ranks - reference_ranks.mean()
    return challenger_ranks - reference_ranks * (reference_ranks @ challenger_ranks) / max(
        reference_ranks @ reference_ranks, 1e-9
    )


def _get_max_error_ratio(comparison: Comparison, holdout_indices: np.ndarray) -> float:
    """Return the ratio of challenger errors to reference errors at or below which leakage is suspected.

    Without leakage, a model that leads by far usually does better still on its training nodes.
    """
    train = comparison.run.split.train
    if (comparison.challenger.predictions[train] < 0).any():
        return 1 / 2
    probabilities, labels = comparison.challenger.probabilities, comparison.run.graph.labels
    gap = _compute_z_score(
        probabilities[train, labels[train]], probabilities[holdout_indices, labels[holdout_indices]]
    )
    return 3 / 4 if gap < MAX_TRAIN_GAP_Z_SCORE else -np.inf


def _compute_z_score(values: np.ndarray, others: np.ndarray) -> float:
    """Return the mean of `values` minus that of `others`, in standard errors."""
    if not len(values) or not len(others) or (deviation := np.r_[values, others].std()) < 1e-6:
        return 0.0
    return float((values.mean() - others.mean()) / (deviation * np.sqrt(1 / len(values) + 1 / len(others))))

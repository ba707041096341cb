"""`Prediction`: a ranked list of nodes with reasons, a quality estimate and an optional threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ncore.core.attributions import split_by_cost
from ncore.core.display import Displayable
from ncore.core.errors import InputError, make_unknown_error
from ncore.core.graph import Graph
from ncore.core.metrics import select_default_metric
from ncore.nodes.model.drift import ColumnDrift
from ncore.nodes.run import Model, Run
from ncore.output.findings import get_option_hint
from ncore.prediction.quality import Precision, Quality
from ncore.prediction.reasons import build_reason_columns
from ncore.prediction.record import PredictionRecord
from ncore.prediction.thresholds import UNREACHABLE_THRESHOLD, Threshold, ThresholdObjective, choose_threshold
from ncore.validation.intervals import Count, estimate_hit_count

BY_CONFIDENCE = "confidence"
_MIN_CLASS_SIZE = 5  # labels for a default ranking class, since a rarer one may be a typo; a judgement call


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Displayable):
    """The result of `ncore.predict` and `ncore.score`.

    The parameter `by` of its methods is a class name or "confidence", and defaults to the ranking class.

    Attributes
    ----------
    run
        The model applied to the graph, with all known labels as evidence. Save it with `run.model.save`.
    quality
        The estimated quality, from held-out labels.
    ranked_by
        The index of the ranking class, or None if nodes are ranked by confidence.
    threshold
        The decision threshold that `flagging` set, if any.
    notes
        Informational messages.
    shifts
        From `score`: the columns that drifted since training, with the fraction of values that moved.
    new_labels
        From `score`: the quality on labels that the model did not train on.

    Examples
    --------
    >>> import ncore
    >>> prediction = ncore.predict(ncore.load("karate"), refine=False)
    >>> prediction.table(top=3, include_labelled=True).columns[:4].tolist()
    ['id', 'predicted', 'confidence', 'reason 1']
    """

    run: Run
    quality: Quality
    ranked_by: int | None
    threshold: Threshold | None = None
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()  # the warnings that come from neither the estimate nor the threshold
    drift: Mapping[str, ColumnDrift] = field(default_factory=dict)
    new_labels: Quality | None = None

    @property
    def shifts(self) -> dict[str, float]:
        return {column: item.distance for column, item in self.drift.items()}

    @property
    def warnings(self) -> tuple[str, ...]:
        """All warnings, from reading the files, the leakage and drift tests, and the estimate."""
        messages = [*self.quality.warnings, *self.cautions]
        if self.threshold and self.threshold.probability == UNREACHABLE_THRESHOLD:
            messages.append(
                f"No cut-off gave {self.threshold.aim} on the held-out labels, so nothing is flagged."
            )
        return tuple(dict.fromkeys(messages))

    def __repr__(self) -> str:
        return f"<Prediction of {len(self.list_nodes()):,} nodes of {self.run.graph.about.name}>"

    def store_in_model(self) -> Self:
        """Return a copy whose `run.model` holds the warnings, estimate, ranking class and threshold."""
        record = PredictionRecord.from_quality(
            self.run, self.quality, self.ranked_by, self.threshold, self.notes, self.cautions
        )
        return replace(self, run=self.run.annotate_model(self.warnings, record.to_json()))

    def resolve_ranking_class(self, by: str | None = None) -> int | None:
        """Return the index of the class that `by` names, or None to rank by confidence."""
        return self.ranked_by if by is None else parse_ranking_class(self.run.graph.classes, str(by))

    def with_ranking_class(self, by: str | None) -> Self:
        """Return a copy that is ranked by `by`."""
        label = self.resolve_ranking_class(by)
        return self if label == self.ranked_by else replace(self, ranked_by=label).store_in_model()

    def flagging(
        self,
        by: str | None = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
        costs: tuple[float, float] | None = None,
        probability: float | None = None,
    ) -> Self:
        """Return a copy with a decision threshold, which adds a `flagged` column to `table`.

        The threshold is tuned on the held-out labels and saved with the model. Give exactly one criterion.
        `precision`, `recall` and `probability` are fractions, or percentages if above 1.

        Parameters
        ----------
        by
            The class to flag. The default is the ranking class.
        precision
            Flag as many rows as possible at this precision.
        recall
            Flag as few rows as possible at this recall.
        costs
            The costs of a false negative and of a false positive. The total cost is minimised.
        probability
            Flag rows with at least this probability.

        Returns
        -------
        Prediction
            If no threshold meets the criterion, it flags nothing and has a warning.

        Raises
        ------
        InputError
            If there is no class to flag, the criterion is invalid, or it needs an estimate that is withheld.

        Examples
        --------
        >>> import ncore
        >>> graph = ncore.load("karate")
        >>> flagged = ncore.predict(graph, refine=False).flagging(graph.classes[0], probability=0.3)
        >>> flagged.threshold.probability
        0.3
        """
        objective = ThresholdObjective(precision, recall, costs, probability)
        label = require_flagged_class(self.resolve_ranking_class(by))
        return replace(
            self, ranked_by=label, threshold=choose_threshold(self.quality, label, objective)
        ).store_in_model()

    def list_nodes(self, include_labelled: bool = False) -> np.ndarray:
        """Return the unlabelled target nodes, or all target nodes with `include_labelled`."""
        graph = self.run.graph
        return np.flatnonzero(graph.targets & ((graph.labels < 0) | include_labelled))

    def list_flagged_nodes(self, include_labelled: bool = False) -> np.ndarray:
        nodes = self.list_nodes(include_labelled)
        return nodes[self.threshold.flag_rows(self.run.probabilities[nodes])] if self.threshold else nodes[:0]

    def rank_nodes(
        self, by: str | None = None, *, include_labelled: bool = False, top: int | None = None
    ) -> np.ndarray:
        """Return the first `top` of `list_nodes`, in descending order of probability."""
        if top is not None and top < 0:
            raise InputError(f"top must be at least 0 (rows), got {top}.")
        label, nodes = self.resolve_ranking_class(by), self.list_nodes(include_labelled)
        probabilities = self.run.confidence[nodes] if label is None else self.run.probabilities[nodes, label]
        return nodes[np.lexsort((self.run.graph.keys[nodes], -probabilities))][:top]

    def table(
        self, by: str | None = None, *, include_labelled: bool = False, top: int | None = None
    ) -> pd.DataFrame:
        """Return the ranked list.

        Parameters
        ----------
        by
            The class whose probability ranks the nodes, or "confidence".
        include_labelled
            Whether to list the labelled nodes too, with a `label` column.
        top
            The maximum number of rows. The default is all.

        Returns
        -------
        pandas.DataFrame
            A row for each node, with its id, predicted class, confidence and three reasons. If a node is
            flagged, or its probability of the ranking class exceeds the class's prior, the reasons are for
            that class. Otherwise they are for the predicted class.

        Raises
        ------
        InputError
            If `by` is not a class, or `top` is negative.

        Examples
        --------
        >>> import ncore
        >>> len(ncore.predict(ncore.load("karate"), refine=False).table(top=5, include_labelled=True))
        5
        """
        run, graph, label = self.run, self.run.graph, self.resolve_ranking_class(by)
        nodes = self.rank_nodes(by, include_labelled=include_labelled, top=top)
        names = pd.array([*graph.classes, ""], "string")
        predicted, target_classes = run.predictions[nodes], self.select_reason_classes(nodes, label)
        flagged = self.threshold.flag_rows(run.probabilities[nodes]) if self.threshold else None
        optional_columns = {}
        if label is not None:
            optional_columns = {
                "reasons for": names[target_classes],
                f"probability of {graph.classes[label]}": run.probabilities[nodes, label],
            }
        if flagged is not None:
            optional_columns["flagged"] = flagged
        if graph.titles is not None:
            optional_columns["name"] = graph.titles[nodes]
        if include_labelled:
            optional_columns["label"] = names[graph.labels[nodes]]
        columns = {
            "id": graph.ids[nodes],
            "predicted": names[predicted],
            "confidence": run.confidence[nodes],
        }
        reasons = enumerate(build_reason_columns(run, nodes, target_classes), 1)
        return pd.DataFrame(
            columns | {f"reason {rank}": texts.to_pandas() for rank, texts in reasons} | optional_columns
        )

    def select_reason_classes(self, nodes: np.ndarray, label: int | None) -> np.ndarray:
        """Return the class that each node's reasons are for, in a list that is ranked by `label`."""
        probabilities, counts = self.run.probabilities[nodes], self.run.model.class_counts
        if label is None:
            return self.run.predictions[nodes]
        is_likely = probabilities[:, label] > counts[label] / counts.sum()
        if self.threshold and self.threshold.label == label:
            is_likely |= self.threshold.flag_rows(probabilities)
        return np.where(is_likely, label, self.run.predictions[nodes])

    def backtest(self) -> pd.DataFrame:
        """Return the metric in each period of a hold-out by date. For any other hold-out it has no rows."""
        return self.quality.tabulate_periods()

    def tabulate_contributions(self, nodes: np.ndarray) -> pd.DataFrame:
        """Return a row for each node and class, with every term and their sum, `score`."""
        run, classes = self.run, self.run.graph.classes
        names = run.compute_term_scores(np.zeros(1, int))[0]
        values = np.empty((len(nodes), len(classes), len(names)))
        for part in split_by_cost(np.full(len(nodes), len(classes) * len(names))):
            values[part] = run.compute_term_scores(nodes[part])[1].transpose(0, 2, 1)
        frame = pd.DataFrame(values.reshape(-1, len(names)), columns=list(names), copy=False)
        frame.insert(0, "id", run.graph.ids[nodes].repeat(len(classes)))
        frame.insert(1, "class", pd.array(classes, "string")[np.tile(np.arange(len(classes)), len(nodes))])
        return frame.assign(score=run.scores[nodes].ravel())

    def expected(
        self, by: str | None = None, top: int = 20, *, include_labelled: bool = False
    ) -> Count | None:
        """Estimate how many of the first `top` rows have the ranking class.

        Parameters
        ----------
        by
            The class whose probability ranks the nodes.
        top
            The number of rows to review.
        include_labelled
            Whether the list includes the labelled nodes.

        Returns
        -------
        Count or None
            `(found, low, high)`, with a 90% interval. None for a ranking by confidence, an empty list or a
            withheld estimate.

        Raises
        ------
        InputError
            If `by` is not a class.

        Examples
        --------
        >>> import ncore
        >>> graph = ncore.load("karate")
        >>> prediction = ncore.predict(graph, refine=False)
        >>> found, low, high = prediction.expected(graph.classes[0], top=10, include_labelled=True)
        >>> low <= found <= high <= 10
        True
        """
        if (label := self.resolve_ranking_class(by)) is None:
            return None
        probabilities = np.sort(self.run.probabilities[self.list_nodes(include_labelled), label])[::-1][:top]
        return self.quality.estimate_hits(label, len(probabilities), probabilities.min(initial=1))

    def compute_precision(
        self, by: str | None, top: int, *, include_labelled: bool = False
    ) -> Precision | None:
        """Return the precision in the fraction of the hold-out that corresponds to the first `top` rows."""
        label, row_count = self.resolve_ranking_class(by), len(self.list_nodes(include_labelled))
        if label is None or not row_count:
            return None
        return self.quality.compute_precision_at(
            label, int(np.ceil(top * len(self.quality.holdout) / row_count))
        )

    def describe_precision(self, by: str | None, top: int, *, include_labelled: bool = False) -> str:
        expected, label = (
            self.expected(by, top, include_labelled=include_labelled),
            self.resolve_ranking_class(by),
        )
        if expected is None or label is None:
            return ""
        top = min(top, len(self.list_nodes(include_labelled)))
        return (
            f"Expect about {expected.found:,} of these {top:,} to be {self.run.graph.classes[label]} "
            f"({expected.low:,} to {expected.high:,}). Picking at random would find about "
            f"{round(top * self.quality.class_fractions[label], 1 if top < 100 else None):,}."
        )

    def describe_threshold(self, *, include_labelled: bool = False) -> str:
        threshold, quality = self.threshold, self.quality
        if threshold is None or threshold.probability == UNREACHABLE_THRESHOLD:
            return ""
        nodes, name = self.list_nodes(include_labelled), self.run.graph.classes[threshold.label]
        flagged_count = len(self.list_flagged_nodes(include_labelled))
        message = (
            f"{flagged_count:,} of {len(nodes):,} rows are flagged: those whose probability of {name} "
            f"is at least {100 * threshold.probability:.3g}%, chosen for {threshold.aim}."
        )
        is_positive = quality.labels == threshold.label
        if not is_positive.any():
            return message
        # Precision and recall are both estimated from the held-out rows that the threshold flags.
        is_flagged = threshold.flag_rows(quality.probabilities)
        expected = quality.estimate_hits(threshold.label, flagged_count, threshold.probability, min_window=1)
        if expected is None:
            return message
        if is_flagged.any():
            message += f" Its precision on the held-out labels is {is_positive[is_flagged].mean():.0%}."
        positive_count = max(1, round(len(nodes) * quality.class_fractions[threshold.label]))
        hit_count = estimate_hit_count(
            is_flagged[is_positive],
            quality.holdout.units[is_positive],
            positive_count,
        )
        recall, low, high = (round(100 * count / positive_count) for count in hit_count)
        return (
            f"{message} Expect about {expected.found:,} of them to be {name} "
            f"({expected.low:,} to {expected.high:,}), "
            f"which is about {recall}% of all that are ({low} to {high})."
        )


def parse_ranking_class(classes: tuple[str, ...], by: str) -> int | None:
    """Return the index of the class named `by`, ignoring case, or None for "confidence"."""
    if by in classes:
        return classes.index(by)
    folded = [name.casefold() for name in classes]
    if by.strip().casefold() in folded:
        return folded.index(by.strip().casefold())
    if by != BY_CONFIDENCE:
        raise make_unknown_error("class", by, [*classes, BY_CONFIDENCE])
    return None


def require_flagged_class(label: int | None) -> int:
    """Return the ranking class `label`. Raise InputError if it is None, since a threshold needs a class."""
    if label is None:
        raise InputError(f"A cut-off flags the rows of one class. Name {get_option_hint('rank_by')}.")
    return label


def get_ranking_class(model: Model) -> int | None:
    """Return the ranking class that `model` stores, or else the rare class of its training labels."""
    record, counts = PredictionRecord.from_model(model), model.class_counts
    return record.ranked_by if record else find_rare_class(counts / counts.sum(), counts)


def find_rare_label(graph: Graph) -> int | None:
    """Return the class that is rare among the labels of `graph`, which is known before any fit."""
    counts = np.bincount(graph.labels[graph.labels >= 0])
    return find_rare_class(counts / counts.sum(), counts) if counts.any() else None


def find_rare_class(class_fractions: np.ndarray, label_counts: np.ndarray) -> int | None:
    """Return the class that is rare according to `class_fractions`, or None if they are balanced."""
    eligible = np.flatnonzero(
        label_counts >= _MIN_CLASS_SIZE if np.sum(label_counts >= _MIN_CLASS_SIZE) > 1 else label_counts > 0
    )
    sample_labels = eligible.repeat(np.maximum(np.round(10_000 * class_fractions[eligible]).astype(int), 1))
    return (
        None
        if select_default_metric(sample_labels) == "accuracy"
        else int(eligible[class_fractions[eligible].argmin()])
    )

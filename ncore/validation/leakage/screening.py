"""Applying the leakage rule to every input of a graph."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import entr
lazy from scipy.optimize import nnls

from ncore.core.features import Features
from ncore.core.findings import FindingKind, LeakageFinding
from ncore.core.graph import Graph
from ncore.core.splits import FOLD_COUNT
from ncore.validation.leakage.confirmation import ContingencyTable
from ncore.validation.leakage.inputs import InputTable, have_similar_means
from ncore.validation.subsets import group_features_by_column, hash_to_uniform

# All are judgement calls. `benchmarks/situations.py` generates the leaking and clean tables that check them.
_MAX_INPUTS = 24  # the most predictive inputs, which form the surrogate model
_MIN_RELIANCE = 0.03  # an input that saves a smaller fraction of the log loss needs no confirmation
_MIN_DOMINANT_CORRELATION = 0.55  # with the class; such an input confirms no other until it is confirmed
_MAX_REDUNDANT_CORRELATION = 0.7  # between two inputs, for one to confirm the other
_MIN_STRENGTH_Z_SCORE = 4.5  # for an input to judge others; a weaker one may agree with them by chance
_MIN_Z_SCORE = 3  # of a partial correlation, for it to be significant
_MIN_DEPENDENCE = 0.12  # partial correlation from which one input may have been computed from another
_ENCODING_PRIOR = 0.005  # odds that an input, whatever the reliance on it, is an in-sample target encoding
_UNRELATED_PRIOR_RATIO = 0.15  # scales the odds of lost agreement if the input depends on no other
_MIN_DOMINANT_RELIANCE = 0.33  # from which an input is tested on all training rows, comparable or not
_MIN_PROXY_RELIANCE = 0.7  # from which an input is reported if there are no unlabelled rows
_UNCONFIRMED_ODDS, _CONTRADICTED_ODDS = 0.3, 2  # of leakage, from which an input is reported, or dropped
_MIN_BAYES_FACTOR = 8  # for an input to be dropped, so that reliance alone never suffices
_MIN_PRESENT_RATE = 0.25  # of values in the labelled rows, for a column to count as blank in the others
_MAX_PRESENT_RATIO = 1 / 3  # unlabelled over labelled rate of values, for a column to count as blank
_MIN_EXPECTED_COUNT = 12  # values expected in the unlabelled rows, for their absence to be significant
_MIN_COPY_ACCURACY = 0.98  # in every class, for a column's values to determine the label


def screen_values(features: Features, labels: np.ndarray, is_independent: bool) -> Iterator[LeakageFinding]:
    """Yield the columns that need no model: blank or constant in the unlabelled rows, or label proxies.

    `labels` are those of the first rows of `features`, and the other rows are unlabelled. Unless the rows
    are independent, a whole period or group can lack an infrequent value by chance.
    """
    matrix, count = sp.csc_array(features.matrix), len(labels)
    matrix.data = np.nan_to_num(matrix.data, nan=float(np.finfo(np.float32).min))
    for column, members in group_features_by_column(features).items():
        # A weighted sum of the column's features is a hash of its value.
        values = pd.factorize(matrix[:, members] @ np.log(np.arange(len(members)) + 2))[0]
        if len(unlabelled := values[count:]):
            mode = np.bincount(unlabelled).argmax()
            reference, observed = np.mean(values[:count] != mode), np.mean(unlabelled != mode)
            is_frequent, mode_row = reference >= _MIN_PRESENT_RATE, int(np.argmax(values == mode))
            is_blank = is_frequent and _is_blank(features, members, mode_row)
            is_absent = observed <= (_MAX_PRESENT_RATIO * reference if is_blank else 0)
            is_significant = reference * min(len(unlabelled), count) >= _MIN_EXPECTED_COUNT
            if is_absent and is_significant and (is_frequent or is_independent):
                yield LeakageFinding("missing_values", reference=reference, observed=observed, column=column)
                continue
        if values[:count].max() < count / 3:
            table = sp.coo_array((np.ones(count), (values[:count], labels))).toarray()
            correct = np.bincount(table.argmax(1), table.max(1), table.shape[1])
            if not (correct >= (1 if len(unlabelled) else _MIN_COPY_ACCURACY) * table.sum(0)).all():
                continue
            if len(table) == np.count_nonzero(correct):  # one value for each class
                yield LeakageFinding("proxy" if len(unlabelled) else "label_copy", column=column)
            elif not len(unlabelled):
                yield LeakageFinding("proxy", column=column)


def screen_reliance(
    graph: Graph, rows: np.ndarray, labels: np.ndarray, is_comparable: np.ndarray
) -> Iterator[LeakageFinding]:
    """Yield the inputs that the score relies on, and that the unlabelled `rows` do not confirm.

    `labels` [nodes] holds the training labels, and -1 elsewhere. `rows` lists its labelled nodes first.
    """
    table, row_labels = InputTable.from_graph(graph, rows, labels), labels[rows][labels[rows] >= 0]
    count, gains = len(row_labels), table.estimate_gains(row_labels)
    fractions = np.bincount(row_labels) / count
    if np.count_nonzero(fractions) == 2:  # One class's evidence mirrors the other's, so test the rarer.
        gains[:, fractions.argmax()] = -np.inf
    inputs = np.argsort(-gains.max(1), kind="stable")[:_MAX_INPUTS]
    table, best_labels = table.select_inputs(inputs), gains[inputs].argmax(1).tolist()
    baseline_loss = (entr(fractions) + entr(1 - fractions)).sum() / 2
    folds = (hash_to_uniform(graph.keys[rows], 11) * FOLD_COUNT).astype(int) % FOLD_COUNT
    surrogates = {
        label: _Surrogate(
            table.score_out_of_fold(row_labels == label, folds), row_labels == label, baseline_loss
        )
        for label in set(best_labels)
    }
    strengths = np.array([surrogates[label].strengths[index] for index, label in enumerate(best_labels)])
    is_usable = strengths < _MIN_DOMINANT_CORRELATION
    # If the degrees differ, so does every mean over links, and only dominant leakage can be told there.
    has_similar_degrees = have_similar_means(graph.degrees[rows], labels[rows] < 0)
    for index in np.argsort(-strengths, kind="stable").tolist():
        (source, name), label = table.keys[index], best_labels[index]
        if name in graph.provenance.trusted:
            is_usable[index] = True
            continue
        comparable_rows = is_comparable & (source == "nodes" or has_similar_degrees)
        kind = surrogates[label].classify_input(index, is_usable, comparable_rows)
        is_usable[index] = kind is None
        if kind:
            yield LeakageFinding(kind, class_name=graph.classes[label], column=name, source=source)


class _Surrogate:
    """Regressions of one class on the inputs' `scores` [rows, inputs]. The labelled rows come first."""

    def __init__(self, scores: np.ndarray, is_positive: np.ndarray, baseline_loss: float) -> None:
        self.scores, self.baseline_loss, count = scores, baseline_loss, len(is_positive)
        self.groups = np.r_[is_positive, np.full(len(scores) - count, 2)]
        design = np.column_stack([scores[:count], is_positive]).astype(float)
        self.factor = np.linalg.qr(design - design.mean(0), mode="r")  # stands for the rows in regressions
        columns = self.factor / (np.linalg.norm(self.factor, axis=0) + 1e-12)
        correlations = columns.T @ columns
        self.correlations, self.strengths = correlations[:-1, :-1], correlations[-1, :-1]
        # A pair is dependent if its partial correlation, given the class, is significant and not small.
        residuals = np.sqrt(np.maximum(1 - self.strengths**2, 1e-9))
        partial = (self.correlations - np.outer(*[self.strengths] * 2)) / np.outer(residuals, residuals)
        self.is_dependent = np.abs(partial) > max(_MIN_DEPENDENCE, _MIN_Z_SCORE / np.sqrt(count))
        self.is_informative = self.strengths > _MIN_STRENGTH_Z_SCORE / np.sqrt(count)

    def classify_input(
        self, index: int, is_usable: np.ndarray, is_comparable: np.ndarray
    ) -> FindingKind | None:
        """Apply the rule to input `index`, against the inputs in `is_usable`. None means that it passes."""
        is_usable = is_usable & self.is_informative & (self.correlations[index] < _MAX_REDUNDANT_CORRELATION)
        rows = np.ones(len(self.groups), bool)
        table = self._tabulate(index, is_usable, rows)
        if table.measure_information() < _MIN_DOMINANT_RELIANCE * self.baseline_loss:
            if not is_comparable.any():
                return None
            table = self._tabulate(index, is_usable, rows := is_comparable)
        reliance = table.measure_information() / self.baseline_loss
        if self.groups[-1] != 2:  # There are no unlabelled rows.
            return "unconfirmed" if reliance >= _MIN_PROXY_RELIANCE else None
        if reliance < _MIN_RELIANCE:
            return None
        prior = (reliance / max(1 - reliance, reliance)) ** 2
        # An input that was computed from others agrees with them even if it leaks, so they confirm nothing.
        is_related = is_usable & self.is_dependent[index]
        agreement = self._tabulate(index, is_usable & ~is_related, rows).weigh_lost_agreement()
        agreement_prior = _ENCODING_PRIOR + prior * (1 if is_related.any() else _UNRELATED_PRIOR_RATIO)
        odds = prior * table.weigh_lost_values() + agreement_prior * agreement
        if odds >= max(_CONTRADICTED_ODDS, _MIN_BAYES_FACTOR * prior):
            return "contradicted"
        return "unconfirmed" if odds >= _UNCONFIRMED_ODDS else None

    def _tabulate(self, index: int, others: np.ndarray, rows: np.ndarray) -> ContingencyTable:
        other_scores = self.scores @ nnls(self.factor[:, :-1] * others, self.factor[:, -1])[0]
        return ContingencyTable(self.groups[rows], self.scores[rows, index], other_scores[rows])


def _is_blank(features: Features, members: np.ndarray, row: int) -> bool:
    """Return whether `row` has no value in the column that consists of the features `members`."""
    values = features.get_row(row)[members]
    if len(members) == 1:
        return bool(np.isnan(values[0]))
    return all(features.names[member].endswith(" is missing") for member in members[np.abs(values) > 0])

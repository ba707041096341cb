"""Labels that were computed from later links, such as churn, and the date from which those links count.

The test is a change point in the class rate, with rows ordered by the time of their last link. Recency that
merely predicts the label changes the rate gradually. A label that was defined by a date changes it in a step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import entr
lazy from sklearn.linear_model import LogisticRegression

from ncore.validation.link_times import DatedGraph

# Judgement calls.
_MIN_ROWS = 10  # on each side of the date
_MIN_CORRELATION = 0.5  # Matthews correlation between the class and having a later link
_EXACT_CORRELATION = 0.95  # from which no step is tested, because a steep curve would fit as well
_MIN_STEP_GAIN = (
    7  # log-likelihood that a step must add to a smooth curve; it allows for the search over dates
)
_MIN_STEP_RATIO = 0.3  # the change in the class rate next to the date, over that between the two whole sides
_MIN_STEP_ROWS, _STEP_FRACTION = 30, 0.05  # of the smaller side: the rows that count as next to the date
_DATE_TOLERANCE = 3  # log-likelihood within which the earliest date is taken, since a late one leaks
_MIN_EXISTING_FRACTION = 0.2  # of the rows with later links, those that have earlier links too
_MAX_CLASSES = 10  # the most frequent classes, each of which is tested against the rest


@dataclass(frozen=True)
class LabelDate:
    date: float
    correlation: float
    agreement: float  # the fraction of rows for which having a later link gives the class


def find_label_date(dated: DatedGraph, nodes: np.ndarray) -> LabelDate | None:
    """Return the date such that having links after it largely reproduces a class of `nodes`, if any."""
    spans = (span[:, nodes] for span in _list_link_spans(dated, lambda times, _: times))
    return _find_best_change_point(spans, dated.graph.labels[nodes])


def is_label_from_next_link(dated: DatedGraph, nodes: np.ndarray, row_dates: np.ndarray) -> bool:
    """Test whether a link within some horizon after `row_dates` largely reproduces a class of `nodes`."""

    def negate_delays(times: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.where(times >= np.floor(row_dates[ends]) + 1, row_dates[ends] - times, np.nan)

    # The greatest negated delay is that of the next link. A row without one sorts before all others.
    never = row_dates[nodes].min() - dated.as_of - 1
    spans = (
        np.array([np.full(len(nodes), never), np.fmax(span[1, nodes], never)])
        for span in _list_link_spans(dated, negate_delays)
    )
    return _find_best_change_point(spans, dated.graph.labels[nodes]) is not None


def _find_best_change_point(spans: Iterator[np.ndarray], labels: np.ndarray) -> LabelDate | None:
    if len(labels) < 2 * _MIN_ROWS:
        return None
    classes = _list_tested_classes(labels)
    candidates = (
        _find_change_point(span[0], span[1], labels == label) for span in spans for label in classes
    )
    return max(filter(None, candidates), key=lambda candidate: candidate.correlation, default=None)


def _list_tested_classes(labels: np.ndarray) -> np.ndarray:
    counts = np.bincount(labels)
    class_count = int(np.count_nonzero(counts))
    return np.argsort(-counts, kind="stable")[: min(class_count, _MAX_CLASSES) - (class_count <= 2)]


def _list_link_spans(
    dated: DatedGraph, measure: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield the range [2, nodes] of `measure(times, nodes)` by relation and direction, and overall."""
    empty = np.full((2, dated.graph.num_nodes), np.nan)

    def merge_spans(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])

    overall = empty
    for relation, times in zip(dated.graph.relations, dated.link_times, strict=True):
        is_visible = times <= dated.as_of
        sent, received = empty.copy(), empty.copy()
        for span, nodes in zip((sent, received), relation.edges[is_visible].T, strict=True):
            values = measure(times[is_visible], nodes)
            np.fmin.at(span[0], nodes, values)
            np.fmax.at(span[1], nodes, values)
        overall = merge_spans(overall, both := merge_spans(sent, received))
        yield from (sent, received, both) if is_visible.any() else ()
    yield overall


def _find_change_point(first: np.ndarray, last: np.ndarray, has_class: np.ndarray) -> LabelDate | None:
    """Split rows at the `last` time of greatest information gain. A row counts only from its `first` time."""
    order = np.argsort(last)[: np.sum(~np.isnan(last))]
    first, last, has_class = first[order], last[order], has_class[order]
    dates = np.unique(last)
    before, before_hits, existing, existing_hits = (
        np.searchsorted(times, dates, "right")
        for times in (last, last[has_class], np.sort(first), np.sort(first[has_class]))
    )
    after = existing - before
    is_valid = (np.minimum(before, after) >= _MIN_ROWS) & (
        after >= _MIN_EXISTING_FRACTION * (len(last) - before)
    )
    if not is_valid.any():
        return None
    gains = (
        _compute_entropy(existing_hits, existing)
        - _compute_entropy(before_hits, before)
        - _compute_entropy(existing_hits - before_hits, after)
    )
    gains = np.where(is_valid, gains, -np.inf)
    date = dates[gains.argmax()]
    is_existing = first <= date
    is_later, has_class = last[is_existing] > date, has_class[is_existing]
    correlation = abs(float(np.corrcoef(is_later, has_class)[0, 1])) if has_class.std() else 0.0
    if correlation < _MIN_CORRELATION:
        return None
    if correlation < _EXACT_CORRELATION and not _has_step(last[-1] - last[is_existing], is_later, has_class):
        return None
    agreement = float(np.mean(is_later == has_class))
    agreement = max(agreement, 1 - agreement)
    if agreement < 1:
        date = dates[np.argmax(gains >= gains.max() - _DATE_TOLERANCE)]
    return LabelDate(float(date), correlation, agreement)


def _has_step(ages: np.ndarray, is_later: np.ndarray, has_class: np.ndarray) -> bool:
    """Test whether the class rate jumps where `is_later` starts, beyond a smooth curve in sorted `ages`."""
    earlier, later = has_class[~is_later][::-1], has_class[is_later]  # nearest to the date first
    count = max(_MIN_STEP_ROWS, int(_STEP_FRACTION * min(len(earlier), len(later))))
    if (later[:count].mean() - earlier[:count].mean()) / (later.mean() - earlier.mean()) < _MIN_STEP_RATIO:
        return False
    scaled_ages = ages / ages[~is_later].min()
    smooth_inputs = np.column_stack([np.sqrt(scaled_ages), np.log1p(scaled_ages)])

    def compute_log_likelihood(inputs: np.ndarray) -> float:
        model = LogisticRegression(alpha=0.001, max_iter=1000).fit(inputs, has_class)
        return -float(np.logaddexp(0, np.where(has_class, -1, 1) * model.decision_function(inputs)).sum())

    gain = compute_log_likelihood(np.c_[smooth_inputs, is_later]) - compute_log_likelihood(smooth_inputs)
    return gain >= _MIN_STEP_GAIN


def _compute_entropy(hits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the total entropy of `counts` binary outcomes, of which `hits` are true."""
    return entr(hits) + entr(counts - hits) - entr(counts)

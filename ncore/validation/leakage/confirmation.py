"""The leakage rule: the more a score relies on an input, the more the unlabelled rows must confirm it.

Rows are counted in a contingency table: the input's score against the score of other inputs. Its margins are
the two distributions, and its interior is their agreement. Each hypothesis turns the labelled rows' counts
into a prediction of the unlabelled rows' counts, and a Bayes factor compares the hypotheses.
"""

from functools import cached_property

import numpy as np
from scipy.special import entr, expit, logit, logsumexp, softmax, xlogy

# The sizes and priors are judgement calls. `benchmarks/coverage.py` measures the resulting error rates.
_BIN_COUNT = 5  # on each axis of a table
_MIN_SAVING = 10  # nats of log loss over all rows, for an input to be informative
_PREVALENCE_SHIFTS = np.linspace(-7, 7, 281)  # of the class's log-odds, from labelled to unlabelled rows
_SHIFT_PRIORS = 0.8 * np.isclose(_PREVALENCE_SHIFTS, 0) + 0.2 * softmax(-np.abs(_PREVALENCE_SHIFTS))
# Priors on the fraction of a leak's values, or of its agreement, that the unlabelled rows retain.
_VALUE_RETENTION_PRIORS = {0.0: 0.8, 0.1: 0.1, 0.25: 0.1}
_AGREEMENT_RETENTION_PRIORS = {0.0: 0.5, 0.25: 0.25, 0.5: 0.25}
_DEPLETION_PRIOR = 0.08  # that a leak depletes the extreme values in a way that no retention describes
_DRIFT_PRIOR = 0.02  # of each kind of drift without leakage
_PARAMETER_PENALTY = 1.25  # log-likelihood that a hypothesis pays for each free parameter
_MAX_TAIL_RATIO = 0.6  # unlabelled over labelled rate of an input's outer bin, for that bin to be depleted


class ContingencyTable:
    """Counts [input bins, other bins] of the negative, the positive and the unlabelled rows."""

    def __init__(self, groups: np.ndarray, input_scores: np.ndarray, other_scores: np.ndarray) -> None:
        """`groups` is 0 for negative, 1 for positive and 2 for unlabelled rows."""
        counts = np.zeros((3, _BIN_COUNT, _BIN_COUNT))
        np.add.at(counts, (groups, _assign_bins(input_scores), _assign_bins(other_scores)), 1)
        counts = counts[:, counts.any((0, 2))][:, :, counts.any((0, 1))] + 1e-3
        self.classes, self.labelled, self.unlabelled = counts[:2], counts[:2].sum(0), counts[2]
        self.cell_count = int(np.count_nonzero(counts.sum(0) >= 1))
        # The tables under independence within each class, which have less sampling noise.
        self.smoothed = np.stack([table.sum(0) * _get_input_margin(table) for table in self.classes])

    def measure_information(self) -> float:
        """Return the log loss in nats a row that the input saves beyond the others, less that by chance."""

        def compute_loss(table: np.ndarray) -> float:
            return entr(table).sum() - entr(table.sum(0)).sum() + np.count_nonzero(table.sum(0) >= 1) / 2

        saving = compute_loss(self.classes.sum(1)) - compute_loss(self.classes)
        return saving / self.labelled.sum() if saving >= _MIN_SAVING else 0.0

    def weigh_lost_values(self) -> float:
        """Return the Bayes factor for the unlabelled rows' lacking the values that identify a class."""
        terms = []
        for source in self.classes:
            masked = np.stack([_replace_margin(source, table, 0) for table in self.classes])
            for retention, prior in _VALUE_RETENTION_PRIORS.items():
                terms.append((self._fit_mixture(retention * self.classes + (1 - retention) * masked), prior))
        # The extreme values may also be depleted in any other way, while the other inputs are unchanged.
        ratios = _get_input_margin(self.unlabelled) / _get_input_margin(self.labelled)
        if ratios[[0, -1]].min() < _MAX_TAIL_RATIO:
            table = _replace_margin(self.unlabelled, self.labelled, 0)
            terms.append((self._fit_table(table, self.cell_count - table.shape[1]), _DEPLETION_PRIOR))
        return self._compute_bayes_factor(terms)

    def weigh_lost_agreement(self) -> float:
        """Return the Bayes factor for the input's keeping its distribution and losing its agreement."""
        independent = self.classes.sum(1, keepdims=True) * _get_input_margin(self.labelled)
        # Independent causes of the class do not agree in the labelled rows either, so nothing was lost.
        fits = _compute_log_likelihood(np.stack([independent, self.smoothed]).sum(1), self.labelled)
        if fits[0] > fits[1]:
            return 0.0
        return self._compute_bayes_factor(
            [
                (self._fit_mixture(retention * self.smoothed + (1 - retention) * independent), prior)
                for retention, prior in _AGREEMENT_RETENTION_PRIORS.items()
            ]
        )

    def _compute_bayes_factor(self, terms: list[tuple[float, float]]) -> float:
        log_likelihoods, priors = zip(*terms, strict=True)
        return float(np.exp(min(logsumexp(log_likelihoods, b=priors) - self._clean_log_likelihood, 50)))

    @cached_property
    def _clean_log_likelihood(self) -> float:
        """The fit without leakage: label shift, selection on the input or on the others, or any drift."""
        drifts = [
            self._fit_table(_replace_margin(self.labelled, self.unlabelled, 1 - axis), size - 1)
            for axis, size in enumerate(self.labelled.shape)
        ]
        drifts.append(self._fit_table(self.unlabelled, self.cell_count - 1))
        label_shift = max(self._fit_mixture(self.classes), self._fit_mixture(self.smoothed))
        return np.logaddexp(label_shift, logsumexp(drifts, b=_DRIFT_PRIOR))

    def _fit_mixture(self, tables: np.ndarray) -> float:
        """Return the log-likelihood that the unlabelled rows mix two classes' `tables`, at any prevalence."""
        sizes = self.classes.sum((1, 2))
        prevalences = expit(logit(sizes[1] / sizes.sum()) + _PREVALENCE_SHIFTS)
        weights = np.column_stack([1 - prevalences, prevalences]) / sizes
        # The division scales each mixture to Kish's effective sample size.
        expected = np.tensordot(weights / (weights**2 @ sizes)[:, None], tables, 1)
        return logsumexp(_compute_log_likelihood(expected, self.unlabelled), b=_SHIFT_PRIORS)

    def _fit_table(self, table: np.ndarray, parameter_count: int) -> float:
        expected = table * self.labelled.sum() / table.sum()
        return (
            float(_compute_log_likelihood(expected, self.unlabelled)) - _PARAMETER_PENALTY * parameter_count
        )


def _assign_bins(scores: np.ndarray) -> np.ndarray:
    """Return each score's equal-width bin, which keeps a rare value with a high score in its own bin."""
    low, high = np.quantile(scores, [0.002, 0.998])
    return np.digitize(scores, np.linspace(low, high, _BIN_COUNT + 1)[1:-1])


def _get_input_margin(table: np.ndarray) -> np.ndarray:
    return table.sum(1, keepdims=True) / table.sum()


def _replace_margin(table: np.ndarray, source: np.ndarray, axis: int) -> np.ndarray:
    """Rescale `table` so that its sums along `axis` are those of `source`."""
    return table * source.sum(axis, keepdims=True) / table.sum(axis, keepdims=True)


def _compute_log_likelihood(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the log-likelihood ratio that two tables of counts [..., bins, bins] have one distribution."""

    def maximise_likelihood(table: np.ndarray) -> np.ndarray:
        return xlogy(table, table / table.sum((-2, -1), keepdims=True)).sum((-2, -1))

    return maximise_likelihood(first + second) - maximise_likelihood(first) - maximise_likelihood(second)

"""Generated review jobs in which the true labels of the unlabelled rows are known. The tests use them too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.spatial import KDTree
lazy from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import ncore
from ncore.core.graph import Graph

CLASSES = ("fraud", "ok")
_FILLER_WORDS = "paid rent new card asked fee moved abroad changed email monthly bill visited desk".split()  # noqa: SIM905


@dataclass(frozen=True, eq=False)
class ReviewJob:
    """Accounts and their transfers, with masks of the fraudulent accounts and of the labelled ones."""

    rng: np.random.Generator
    accounts: pd.DataFrame
    transfers: pd.DataFrame
    fraud: np.ndarray
    reviewed: np.ndarray

    def sample_bernoulli(self, probability: float | np.ndarray) -> np.ndarray:
        return self.rng.random(len(self.fraud)) < probability

    def sample_detected(self, fraction: float) -> np.ndarray:
        """Sample a mask with this `fraction` of the reviewed frauds: the rows that a review has modified."""
        return self.fraud & self.reviewed & self.sample_bernoulli(fraction)

    def with_columns(self, **columns: Any) -> ReviewJob:
        return replace(self, accounts=self.accounts.assign(**columns))

    def to_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        status = np.where(self.reviewed, np.where(self.fraud, *CLASSES), "")
        return self.accounts.assign(id=np.arange(len(status)), status=status), self.transfers

    def to_graph(self, **options: Any) -> Graph:
        return ncore.from_pandas(*self.to_tables(), label="status", **options)

    def get_true_labels(self, graph: Graph) -> np.ndarray:
        """Return every node's true class index in `graph`."""
        return np.where(self.fraud[graph.ids.astype(int)], *map(graph.classes.index, CLASSES))


def make_clean(
    seed: int, size: int = 3000, rate: float = 0.15, signal: float = 0.75, homophily: float = 0.2
) -> ReviewJob:
    """Generate a job without leakage or drift.

    Two of five columns separate the classes by `signal` standard deviations, and the fraction `homophily` of
    transfers is drawn within a class.
    """
    rng = np.random.default_rng(seed)
    fraud = rng.random(size) < rate
    measurements = {name: rng.normal(signal * fraud * (name in "ab")).round(4) for name in "abcde"}
    payers = rng.integers(size, size=3 * size)
    by_class, fraud_count = np.argsort(~fraud), fraud.sum()
    same_class_payees = by_class[
        rng.integers(np.where(fraud[payers], 0, fraud_count), np.where(fraud[payers], fraud_count, size))
    ]
    payees = np.where(rng.random(len(payers)) < homophily, same_class_payees, rng.permutation(payers))
    transfers = pd.DataFrame({"source": payers, "target": payees})
    return ReviewJob(rng, pd.DataFrame(measurements), transfers, fraud, rng.random(size) < 0.5)


def format_dates(days: np.ndarray) -> np.ndarray:
    return (np.datetime64("2022-01-01") + days).astype(str)


def make_amount_lost(seed: int) -> ReviewJob:
    job = make_clean(seed)
    return job.with_columns(lost=job.sample_detected(0.8) * job.rng.integers(20, 5000, len(job.fraud)))


def make_closed_state(seed: int) -> ReviewJob:
    job = make_clean(seed)
    states = job.rng.choice(["open", "dormant", "closed"], len(job.fraud), p=[0.6, 0.38, 0.02])
    return job.with_columns(state=np.where(job.sample_detected(0.75), "closed", states))


def make_reviewer_notes(seed: int) -> ReviewJob:
    job = make_clean(seed)
    notes = pd.Series(map(" ".join, job.rng.choice(_FILLER_WORDS, (len(job.fraud), 5))))
    return job.with_columns(
        notes=notes + np.where(job.sample_detected(0.85), "; card blocked, police told", "")
    )


def make_review_date(seed: int) -> ReviewJob:
    job = make_clean(seed)
    days = job.rng.integers(150, size=len(job.fraud)) + 120 * job.fraud
    return job.with_columns(checked=np.where(job.reviewed, format_dates(days), ""))


def make_earlier_model_score(seed: int) -> ReviewJob:
    """Add the score of a random forest that overfitted the reviewed rows."""
    job = make_clean(seed)
    forest = RandomForestClassifier(20, random_state=seed)
    forest.fit(job.accounts[job.reviewed], job.fraud[job.reviewed])
    return job.with_columns(risk=forest.predict_proba(job.accounts)[:, 1])


def make_boosted_score(seed: int) -> ReviewJob:
    """Add an in-sample score whose distribution barely differs in the unlabelled rows."""
    job = make_clean(seed, 4000)
    booster = GradientBoostingClassifier(n_estimators=30, max_depth=7, min_samples_leaf=15, random_state=seed)
    booster.fit(job.accounts[job.reviewed], job.fraud[job.reviewed])
    return job.with_columns(score=booster.predict_proba(job.accounts)[:, 1].round(4))


def make_frozen_flag(seed: int, unlabelled_count: int = 400) -> ReviewJob:
    """Add a flag that the review sets, where both frauds and unlabelled rows are few."""
    job = make_clean(seed, 6000, 0.04)
    job = replace(job, reviewed=np.arange(6000) >= unlabelled_count)
    return job.with_columns(
        frozen=np.where(job.sample_detected(0.85) | job.sample_bernoulli(0.02), "yes", "no")
    )


def make_case_links(seed: int) -> ReviewJob:
    """Chain a third of the reviewed frauds together, with edges that look like any other transfer."""
    job = make_clean(seed, 4000)
    detected = np.flatnonzero(job.sample_detected(0.35))
    chain = pd.DataFrame({"source": detected[1:], "target": detected[:-1]})
    return replace(job, transfers=pd.concat([job.transfers, chain]))


def make_frauds_reviewed_more(seed: int) -> ReviewJob:
    """Review frauds at a moderately higher rate, so that the unlabelled rows have a lower prevalence."""
    job = make_clean(seed, 6000, 0.12)
    return replace(job, reviewed=job.sample_bernoulli(np.where(job.fraud, 0.5, 0.37)))


def make_extra_calls(seed: int) -> ReviewJob:
    """Add a count that every account has, and that reviewing a fraud increases."""
    job = make_clean(seed)
    return job.with_columns(calls=job.rng.poisson(2 + 5 * (job.fraud & job.reviewed)))


def make_case_queues(seed: int) -> ReviewJob:
    """Add a high-cardinality category in which detected frauds have their own rare values."""
    job = make_clean(seed)
    queue = job.rng.integers(30, size=len(job.fraud)) + 30 * job.sample_detected(0.8)
    return job.with_columns(queue=np.char.add("Q", queue.astype(str)))


def make_postcode_rate(seed: int) -> ReviewJob:
    """Add a target encoding of the postcode that includes each reviewed row's own label."""
    job = make_clean(seed, rate=0.5)
    postcode = job.rng.integers(600, size=len(job.fraud))
    frauds, reviewed = (np.bincount(postcode, rows) for rows in (job.fraud & job.reviewed, job.reviewed))
    return job.with_columns(rate=((frauds + 1) / (reviewed + 2))[postcode].round(4))


def make_strong_sensor(seed: int) -> ReviewJob:
    job = make_clean(seed)
    return job.with_columns(sensor=np.where(job.fraud ^ job.sample_bernoulli(0.01), "yes", "no"))


def make_repeated_customers(seed: int) -> ReviewJob:
    """Give each customer six rows, with one random class and one review status."""
    job = make_clean(seed, signal=0, homophily=0)
    customer = np.arange(len(job.fraud)) // 6
    job = replace(
        job, fraud=job.sample_bernoulli(0.5)[customer], reviewed=job.sample_bernoulli(0.5)[customer]
    )
    return job.with_columns(holder=np.char.add("K", customer.astype(str)))


def make_near_duplicates(seed: int) -> ReviewJob:
    """Like `make_repeated_customers`, but with nearly equal rows instead of a customer column."""
    job = make_repeated_customers(seed)
    measurements = job.rng.normal(size=(len(job.fraud), 40))[np.arange(len(job.fraud)) // 6]
    return replace(
        job, accounts=pd.DataFrame(job.rng.normal(measurements, 0.05).round(4)).add_prefix("trait ")
    )


def make_drift(seed: int) -> ReviewJob:
    """Review the older rows, over which the strongest column's signal decays to zero."""
    job, day = _make_decaying_signal(seed)
    return job.with_columns(opened=format_dates(day))


def make_backfill(seed: int) -> ReviewJob:
    """Like `make_drift`, but the newer rows are reviewed and the older ones are predicted."""
    job, day = _make_decaying_signal(seed)
    return job.with_columns(opened=format_dates(600 - day))


def make_numbered_batches(seed: int) -> ReviewJob:
    """Like `make_drift`, with a batch number instead of a date."""
    job, day = _make_decaying_signal(seed)
    return job.with_columns(batch=day // 20)


def make_partly_later(seed: int) -> ReviewJob:
    """Like `make_drift`, but most of the older rows are unlabelled too."""
    job = make_drift(seed)
    return replace(job, reviewed=job.reviewed & job.sample_bernoulli(0.3))


def _make_decaying_signal(seed: int) -> tuple[ReviewJob, np.ndarray]:
    job = make_clean(seed, 4000, 0.5, 0.4, 0)
    day = job.rng.integers(600, size=len(job.fraud))
    decaying = job.rng.normal(3 * np.maximum(1 - day / 400, 0) * (job.fraud - 0.5))
    return replace(job, reviewed=day < 400).with_columns(c=decaying.round(4)), day


def make_later_rows(seed: int) -> ReviewJob:
    """Review the older rows, without drift."""
    job = make_clean(seed)
    day = job.rng.integers(600, size=len(job.fraud))
    return replace(job, reviewed=day < 400).with_columns(opened=format_dates(day))


def make_separate_batch(seed: int, fraction: float = 1.0) -> ReviewJob:
    """Put most of the signal in the edges, and link this `fraction` of unlabelled rows only to each other."""
    job = make_clean(seed, rate=0.5, signal=0.3, homophily=0.8)
    in_batch = (~job.reviewed & job.sample_bernoulli(fraction))[job.transfers.to_numpy()]
    return replace(job, transfers=job.transfers[in_batch[:, 0] == in_batch[:, 1]])


def make_half_linked_batch(seed: int) -> ReviewJob:
    return make_separate_batch(seed, 0.5)


def make_households(seed: int) -> ReviewJob:
    """Form cliques of five rows, each with one class and one review status."""
    job = make_clean(seed, signal=0, homophily=0)
    row = np.arange(len(job.fraud))
    job = replace(
        job, fraud=job.sample_bernoulli(0.4)[row // 5], reviewed=job.sample_bernoulli(0.5)[row // 5]
    )
    household_edges = [
        pd.DataFrame({"source": row, "target": row // 5 * 5 + (row + step) % 5}) for step in (1, 2)
    ]
    job = replace(job, transfers=pd.concat([job.transfers[: len(row)], *household_edges]))
    return job.with_columns(a=job.rng.normal(0.7 * job.fraud).round(4))


def make_other_region(seed: int) -> ReviewJob:
    """Link rows to their nearest spatial neighbours, cluster fraud spatially, and review only the west."""
    job = make_clean(seed, rate=0.5, signal=0, homophily=0)
    coordinates = job.rng.random((len(job.fraud), 2))
    fraud = job.sample_bernoulli(0.5)[KDTree(job.rng.random((150, 2))).query(coordinates)[1]]
    nearest = KDTree(coordinates).query(coordinates, 5)[1]
    transfers = pd.DataFrame({"source": nearest[:, 0].repeat(4), "target": nearest[:, 1:].ravel()})
    job = replace(job, transfers=transfers, fraud=fraud, reviewed=coordinates[:, 0] < 0.6)
    return job.with_columns(
        a=job.rng.normal(0.5 * fraud).round(4), x=coordinates[:, 0].round(4), y=coordinates[:, 1].round(4)
    )


def make_busiest_reviewed(seed: int) -> ReviewJob:
    """Review the rows with the highest degree, which are the easiest to classify."""
    job = make_clean(seed, rate=0.5, signal=0.3, homophily=0.6)
    degrees = np.bincount(job.transfers.to_numpy().ravel(), minlength=len(job.fraud))
    return replace(job, reviewed=job.rng.normal(degrees) > 7)


def make_only_alerts_reviewed(seed: int) -> ReviewJob:
    job = make_clean(seed, 8000, 0.05, 1.2, 0.1)
    return replace(job, reviewed=job.accounts.eval("a + b > 2.3").to_numpy())


def make_mostly_fraud_labelled(seed: int) -> ReviewJob:
    job = make_clean(seed, 8000, 0.04, 1.2, 0.1)
    return replace(job, reviewed=job.sample_bernoulli(np.where(job.fraud, 0.6, 0.012)))


def make_noise(seed: int) -> ReviewJob:
    return make_clean(seed, 1500, 0.1, 0, 0)


def make_few_labels(seed: int) -> ReviewJob:
    job = make_clean(seed, 1500, 0.5, 1.0)
    return replace(job, reviewed=job.sample_bernoulli(0.12))


LEAKS: dict[str, Callable[[int], ReviewJob]] = {
    "lost": make_amount_lost,
    "state": make_closed_state,
    "notes": make_reviewer_notes,
    "checked": make_review_date,
    "risk": make_earlier_model_score,
}
SITUATIONS: dict[str, Callable[[int], ReviewJob]] = {
    build.__name__.removeprefix("make_"): build
    for build in (
        *(
            make_clean,
            make_few_labels,
            *LEAKS.values(),
            make_strong_sensor,
            make_repeated_customers,
            make_near_duplicates,
            make_later_rows,
            make_drift,
        ),
        *(make_separate_batch, make_only_alerts_reviewed, make_mostly_fraud_labelled, make_noise),
        *(
            make_extra_calls,
            make_case_queues,
            make_postcode_rate,
            make_backfill,
            make_numbered_batches,
            make_partly_later,
        ),
        *(make_half_linked_batch, make_households, make_busiest_reviewed, make_other_region),
        *(make_boosted_score, make_frozen_flag, make_case_links, make_frauds_reviewed_more),
    )
}

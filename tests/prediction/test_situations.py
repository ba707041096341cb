"""Generated jobs with default settings: each interval must cover the true score on the unlabelled rows."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import ncore
from benchmarks import situations
from benchmarks.coverage import compute_true_score, count_detected_frauds
from ncore.evaluation.runner import evaluate_baselines
from ncore.nodes.link_worth import link_worth

pytestmark = pytest.mark.slow

BATCH_WIDTH = 40  # five batches are five observations, so a narrower interval has too little coverage


def predict_job(build, seed=1):
    job = build(seed)
    return job, ncore.predict(job.to_graph(), refine=False)


def assert_interval_covers(job, prediction, tolerance=3, width=22):
    value, low, high = prediction.quality.estimate
    assert low < value < high < low + width
    assert low - tolerance <= compute_true_score(job, prediction) <= high + tolerance


@pytest.mark.parametrize(
    "build", [situations.make_clean, situations.make_few_labels, situations.make_strong_sensor]
)
def test_clean_data_raises_no_alarm_and_uses_every_label(build):
    job, prediction = predict_job(build)
    assert_interval_covers(job, prediction)
    assert prediction.warnings == ()
    assert (prediction.quality.strategy, prediction.quality.size) == ("random", job.reviewed.sum())
    assert set(prediction.run.graph.features.columns) == set(job.accounts)
    assert compute_true_score(job, prediction) > 90 or build is not situations.make_strong_sensor
    expected_count, low, high = prediction.expected("fraud", 20)
    assert low - 1 <= count_detected_frauds(job, prediction, "fraud") <= high + 1
    assert (
        f"Expect about {expected_count} of these 20 to be fraud ({low} to {high})"
        in prediction.describe_precision("fraud", 20)
    )


@pytest.mark.parametrize(("column", "build"), situations.LEAKS.items())
def test_leaking_column_is_dropped_and_named(column, build):
    job, prediction = predict_job(build)
    assert_interval_covers(job, prediction)
    (warning,) = prediction.warnings
    assert f"{column!r}" in warning and "is left out" in warning
    assert prediction.quality.estimate.value < 70
    assert set("abcde") <= set(prediction.run.graph.features.names)


@pytest.mark.parametrize(
    "build", [situations.make_repeated_customers, situations.make_near_duplicates, situations.make_noise]
)
def test_uninformative_data_gets_a_baseline_warning(build):
    job, prediction = predict_job(build)
    assert_interval_covers(job, prediction)
    assert "no better than guessing" in prediction.warnings[0]
    assert not any("left out" in warning for warning in prediction.warnings)
    assert prediction.quality.strategy == ("random" if build is situations.make_noise else "group")
    assert ("holder" in prediction.quality.describe_hold_out()) == (
        build is situations.make_repeated_customers
    )


@pytest.mark.parametrize("build", [situations.make_drift, situations.make_later_rows])
def test_later_rows_are_validated_on_latest_labels(build):
    job, prediction = predict_job(build)
    quality = prediction.quality
    assert_interval_covers(job, prediction)
    assert quality.strategy == "date" and "'opened'" in quality.describe_hold_out()
    assert set(prediction.run.graph.features.names) == set("abcde")
    assert any("falling" in warning for warning in prediction.warnings) == (build is situations.make_drift)
    assert bool(prediction.warnings) == (build is situations.make_drift)
    scores = [period.estimate.value for period in quality.periods]
    assert len(scores) >= 4 and (scores[0] > scores[-1] + 10 or build is situations.make_later_rows)


def test_separate_batch_is_validated_without_links_to_labels():
    job, prediction = predict_job(situations.make_separate_batch)
    assert prediction.quality.strategy == "unlinked"
    assert_interval_covers(job, prediction, width=BATCH_WIDTH)
    assert prediction.run.graph.num_edges == job.to_graph().num_edges
    optimistic = ncore.predict(job.to_graph(), hold_out="random", refine=False)
    assert optimistic.quality.estimate.low > compute_true_score(job, optimistic) + 10
    assert compute_true_score(job, prediction) >= compute_true_score(job, optimistic) - 1


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (situations.make_half_linked_batch, "% of the rows to be predicted have no links to labels"),
        (situations.make_households, "have few links to labels"),
        (situations.make_backfill, "come earlier by 'opened'"),
        (situations.make_numbered_batches, "come later by 'batch'"),
        (situations.make_partly_later, "come later by 'opened'"),
        (situations.make_busiest_reviewed, "no date, group or lack of links"),
    ],
)
def test_interval_covers_rows_that_are_harder_than_labelled_rows(build, reason):
    job, prediction = predict_job(build)
    assert reason in prediction.quality.describe_hold_out()
    assert_interval_covers(
        job, prediction, tolerance=1, width=BATCH_WIDTH if prediction.quality.strategy == "unlinked" else 22
    )


@pytest.mark.parametrize(
    "build", [situations.make_only_alerts_reviewed, situations.make_mostly_fraud_labelled]
)
def test_selection_bias_withholds_estimate_and_ranks_by_rare_class(build):
    job, prediction = predict_job(build)
    assert prediction.quality.estimate is None and prediction.expected() is None
    (warning,) = prediction.warnings
    assert (
        "No quality estimate" in warning and "'fraud' seems to be far rarer" in warning and "'a'" in warning
    )
    assert prediction.run.graph.classes[prediction.ranked_by] == "fraud"
    assert count_detected_frauds(job, prediction) >= 3
    requested = ncore.predict(job.to_graph(), hold_out="random", refine=False)
    assert requested.quality.estimate and "may not hold" in " ".join(requested.warnings)


def test_interval_allows_for_a_moderate_change_in_prevalence():
    job, prediction = predict_job(situations.make_frauds_reviewed_more)
    value, low, high = prediction.quality.estimate
    assert low <= compute_true_score(job, prediction) <= high and value - low > 1.3 * (high - value)


def test_interval_allows_for_the_labels_that_a_trial_lacks():
    """With five labels a class, a fifth more labels is worth several points."""
    rng, labels = np.random.default_rng(0), np.arange(3000) % 100
    words = (labels[:, None] * 25 + rng.integers(25, size=(3000, 2))).ravel()
    features = sp.csr_array((np.ones(6000), (np.arange(3000).repeat(2), words)))
    graph = ncore.Graph.from_arrays(None, features, np.where(np.arange(3000) < 500, labels, -1))
    prediction = ncore.predict(graph, hold_out="random", refine=False)
    value, _, high = prediction.quality.estimate
    assert value + 4 < 100 * np.mean(prediction.run.predictions[500:] == labels[500:]) <= high


def test_scores_without_links_omit_the_column_that_the_links_were_built_from():
    job = situations.make_clean(0, 1500, 0.5, signal=0)
    device = job.rng.integers(60, size=1500)
    job = replace(job, fraud=(device < 30) ^ job.sample_bernoulli(0.1))
    nodes, _ = job.with_columns(device=np.char.add("d", device.astype(str))).to_tables()
    graph = ncore.from_pandas(nodes, label="status", link_on="device")
    assert "device" in graph.features.columns
    worth = link_worth(ncore.fit(graph, refine=False))
    assert worth.links.is_significant and worth.score_without_links < 60 < 80 < worth.links.score
    baselines = evaluate_baselines(graph, ["Features only", "MLP"], splits=0)
    assert max(np.max(scores) for scores in baselines.values()) < 62


def test_isolated_rows_do_not_mask_selection_bias():
    job = situations.make_clean(0, rate=0.3, signal=1)
    job = replace(job, reviewed=job.sample_bernoulli(np.where(job.fraud, 0.7, 0.45)))
    is_isolated = ~job.reviewed & job.sample_bernoulli(0.15)
    job = replace(job, transfers=job.transfers[~is_isolated[job.transfers.to_numpy()].any(1)])
    quality = ncore.predict(job.to_graph(), refine=False).quality
    assert quality.strategy == "unlinked" and "'fraud' seems to be far rarer" in quality.withheld


def test_predict_reports_link_gain(command, files):
    homophilous, shuffled = (situations.make_clean(0, 1500, homophily=homophily) for homophily in (0.6, 0))
    for job, expected in ((homophilous, "The links helped"), (shuffled, "The links did not clearly help")):
        _, out, _ = command("predict", *files(job), "--label", "status", "--no-refiner", "--out", "p.xlsx")
        assert expected in out
        low, high = map(float, re.search(r"a gain of (\S+) to (\S+) points", out).groups())
        assert low <= high and (low > 0) == (job is homophilous)
        assert pd.read_excel("p.xlsx", "About", engine="openpyxl").iloc[:, 0].str.startswith(expected).any()

"""`ncore score`: a saved model on its training files, on a grown graph and on files that have changed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks import situations
from benchmarks.coverage import compute_true_score
from ncore.core.errors import InputError
from ncore.core.metrics import evaluate_metric

GROWN = situations.make_clean(0, 4000, homophily=0.4)


def truncate_job(job, size):
    """Return the job restricted to its first `size` rows."""
    transfers = job.transfers[job.transfers.max(axis=1) < size]
    return situations.ReviewJob(
        job.rng, job.accounts[:size], transfers, job.fraud[:size], job.reviewed[:size]
    )


@pytest.fixture(scope="module")
def trained():
    return ncore.predict(truncate_job(GROWN, 3000).to_graph(directed=False), refine=False).flagging(
        recall=0.7
    )


def score_job(model, job):
    accounts, transfers = job.to_tables()
    return ncore.score(model, model.read_graph(nodes=accounts, edges=transfers).graph)


@pytest.mark.parametrize(
    "build",
    [
        situations.make_reviewer_notes,
        situations.make_drift,
        situations.make_separate_batch,
        situations.make_mostly_fraud_labelled,
    ],
)
@pytest.mark.slow
def test_score_reproduces_predict_on_training_files(build, command, files):
    source = files(build(0))
    options = "--label", "status", "--no-refiner", "--rank-by", "fraud", "--cut-off", 0.4, "--save-model", "m"
    code, fitted, err = command("predict", *source, *options, "--out", "p.csv", "--json")
    assert code == 0 and "holds the node ids" in err
    code, rescored, _ = command("score", "m", *source, "--out", "s.csv", "--json")
    assert code == 0
    tables = [pd.read_csv(name).set_index("id").sort_index() for name in ("p.csv", "s.csv")]
    pd.testing.assert_frame_equal(*tables, atol=1.01e-4, rtol=0)
    for key in ("estimate", "expected", "warnings", "ranked_by", "flagged", "rows", "over_time"):
        assert rescored[key] == fitted[key]
    assert (rescored["shifted"], rescored["new_labels"]) == ({}, None)


@pytest.mark.slow
def test_saved_model_is_within_one_point_of_a_refit_on_grown_graphs():
    gaps = []
    for seed in range(4):  # one graph's gap varies by about a point
        job = situations.make_clean(seed, 4000, homophily=0.4)
        model = ncore.predict(truncate_job(job, 3000).to_graph(directed=False), refine=False).run.model
        refit = ncore.predict(job.to_graph(directed=False), refine=False)
        gaps.append(compute_true_score(job, refit) - compute_true_score(job, score_job(model, job)))
    assert np.mean(gaps) < 1


def test_grown_graph_matches_refit_and_scores_new_labels_out_of_fold(trained):
    model = ncore.load_model(trained.run.model.to_bytes())
    prediction, refit = score_job(model, GROWN), ncore.predict(GROWN.to_graph(directed=False), refine=False)
    assert (
        np.abs(prediction.run.probabilities - refit.run.probabilities)[prediction.list_nodes()].mean() < 0.04
    )
    assert prediction.threshold == trained.threshold
    assert list(prediction.shifts) == ["number of links"] and len(prediction.warnings) == 1

    new = np.flatnonzero(GROWN.reviewed & (np.arange(4000) >= 3000))
    assert (prediction.quality.strategy, prediction.quality.size) == ("new", len(new))
    assert len(prediction.run.split.train) == GROWN.reviewed.sum()
    shuffled = GROWN.fraud.copy()
    shuffled[new] = np.random.default_rng(0).permutation(shuffled[new])
    shuffled_auc = score_job(model, replace(GROWN, fraud=shuffled)).new_labels.ranges["roc_auc"]
    assert shuffled_auc.low < 50 < shuffled_auc.high


def test_new_labels_are_scored_with_connectivity_of_unlabelled_rows():
    model = ncore.predict(situations.make_clean(0, homophily=0.7).to_graph(), refine=False).run.model

    def score_new_ids(job):
        accounts, transfers = job.to_tables()
        tables = accounts.assign(id=accounts["id"] + 10_000), transfers + 10_000
        return ncore.score(model, model.read_graph(nodes=tables[0], edges=tables[1]).graph)

    job = situations.make_clean(1, homophily=0.7)
    linked, without_labels = score_new_ids(job), score_new_ids(replace(job, reviewed=np.zeros(3000, bool)))
    assert without_labels.new_labels is None and not linked.warnings
    truth = np.where(job.fraud, *map(without_labels.run.graph.classes.index, situations.CLASSES))
    unlabelled, run = linked.list_nodes(), linked.run
    actual = evaluate_metric(
        "average_precision", truth[unlabelled], run.probabilities[unlabelled], None, run.positive_class
    )
    assert linked.quality.estimate.low - 2 < actual < linked.quality.estimate.high + 2
    # If every row is labelled, all labels are hidden while they are scored.
    fully_labelled = score_new_ids(replace(job, reviewed=np.ones(3000, bool)))
    assert fully_labelled.quality.scores["accuracy"] == pytest.approx(
        100 * np.mean(without_labels.run.predictions == truth)
    )


def test_an_estimate_is_not_carried_over_unchanged_to_rows_with_fewer_links():
    job = situations.make_clean(0, rate=0.5, signal=0.3, homophily=0.6)
    before = ncore.predict(job.to_graph(), refine=False)
    is_isolated = (~job.reviewed & job.sample_bernoulli(0.1))[job.transfers.to_numpy()]
    isolated, thinned = (
        score_job(before.run.model, replace(job, transfers=job.transfers[keep_mask]))
        for keep_mask in (is_isolated[:, 0] == is_isolated[:, 1], job.rng.random(len(is_isolated)) < 0.55)
    )
    assert isolated.quality.estimate.low < before.quality.estimate.low - 1
    assert thinned.quality.estimate is None and "fewer links" in thinned.warnings[0]


def test_column_drift_is_reported_and_withholds_estimate_if_relevant(trained):
    job, model = truncate_job(GROWN, 3000), trained.run.model
    harmless, harmful = (
        score_job(model, job.with_columns(**{name: job.accounts[name] + 1.5})) for name in "ea"
    )
    assert (list(harmless.shifts), list(harmful.shifts)) == (["e"], ["a"])
    assert "have shifted" in harmless.warnings[-1] and harmless.quality.estimate == trained.quality.estimate
    assert harmful.quality.estimate is None and "No quality estimate" in harmful.warnings[0]


def test_files_without_labels_lack_the_links_to_labels_that_the_estimate_had(trained):
    prediction = score_job(trained.run.model, replace(GROWN, reviewed=np.zeros(4000, bool)))
    assert len(prediction.table()) == 4000
    assert prediction.quality.estimate is None and "fewer links to labels" in prediction.warnings[0]


def test_degraded_model_gets_a_warning(trained):
    later = np.arange(4000) >= 3000
    prediction = score_job(
        trained.run.model, replace(GROWN, fraud=np.where(later, GROWN.fraud[::-1], GROWN.fraud))
    )
    assert (
        "no better than guessing" in prediction.warnings[0]
        and "does worse on the new labels" in prediction.warnings[1]
    )


def test_new_files_may_omit_a_dropped_column():
    job = situations.make_amount_lost(0)
    prediction = ncore.predict(job.to_graph(), refine=False)
    rescored = score_job(prediction.run.model, replace(job, accounts=job.accounts.drop(columns="lost")))
    assert np.allclose(rescored.run.probabilities, prediction.run.probabilities, atol=1e-4)


def test_a_model_from_fit_is_tested_on_the_labels_that_it_did_not_train_on():
    graph = truncate_job(GROWN, 1000).to_graph()
    run = ncore.fit(graph, refine=False)
    assert ncore.score(run.model, graph).quality.size == len(run.split.val) + len(run.split.test)
    labels = np.where(run.model.get_trained_mask(graph), graph.labels, -1)
    assert "the model has none" in ncore.score(run.model, replace(graph, labels=labels)).warnings[0]


@pytest.mark.parametrize("change", [{"ranked_by": 7}, {"labels": [0]}, {"shares": "all"}, {"figures": {}}])
def test_a_damaged_record_is_refused(trained, change):
    model = trained.run.model
    with pytest.raises(InputError, match="damaged"):
        ncore.score(replace(model, decision=model.decision | change), trained.run.graph)


def test_the_command_does_not_overwrite_its_model(trained, command, files):
    trained.run.model.save("m.csv")
    code, _, err = command("score", "m.csv", *files(GROWN), "--out", "m.csv")
    assert code == 2 and "overwrite an input" in err
    assert "new labels" in command("score", "m.csv", *files(GROWN))[1]

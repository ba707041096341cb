"""Columns that leak the label, and predictive columns that must not be mistaken for them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks import situations
from ncore.evaluation.runner import evaluate_baselines
from ncore.validation.leakage import remove_leakage, trust_all_inputs
from ncore.validation.plan import choose_splitter, plan_validation

JOB = situations.make_clean(0, 600)
FRAUD, REVIEWED, RANDOM, ROWS = JOB.fraud, JOB.reviewed, np.random.default_rng(0), 600
DAYS = situations.format_dates(RANDOM.integers(19, size=ROWS))


def build_plan(graph, *arguments, **options):
    return plan_validation(graph, choose_splitter(graph, *arguments, **options))


def draw_values(*values):
    return RANDOM.choice(values, ROWS)


def screen_job(job, **options):
    graph = job.to_graph(**options)
    return remove_leakage(graph, np.flatnonzero(graph.labels >= 0))


LEAKING_COLUMNS = {
    "loss": np.where(REVIEWED & FRAUD, RANDOM.integers(50, 9000, ROWS), 0),
    "chargeback": np.where(JOB.sample_detected(0.7), DAYS, ""),
    "notes": np.where(REVIEWED, np.char.add(np.where(FRAUD, "card was stolen ", "all is well "), DAYS), ""),
    "step": np.where(
        REVIEWED, np.where(FRAUD, draw_values("shut", "police"), draw_values("freed", "paid")), "pending"
    ),
    "risk": np.where(REVIEWED, (50 * FRAUD + RANDOM.integers(0, 70, ROWS)).astype(str), "n/a"),
    "flag": np.where(REVIEWED, np.where(FRAUD ^ JOB.sample_bernoulli(0.05), "Y", "N"), ""),
    "noisy flag": np.where(REVIEWED & (FRAUD ^ JOB.sample_bernoulli(0.05)), "Y", "N"),
    "active": np.where(JOB.sample_detected(0.8), "no", "yes"),
    "limit": np.where(JOB.sample_detected(0.8), 0, RANDOM.integers(500, 9000, ROWS)),
    "balance": np.where(JOB.sample_detected(0.8), np.nan, RANDOM.normal(size=ROWS)),
    "cleared": np.where(REVIEWED & ~FRAUD & JOB.sample_bernoulli(0.8), "yes", "no"),
}


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_leaking_column_is_dropped_unless_kept(name):
    job = JOB.with_columns(**{name: LEAKING_COLUMNS[name]})
    graph = screen_job(job)
    assert set(graph.features.columns) == set("abcde")
    assert [text.split(" is left out")[0] for text in graph.provenance.warnings] == [repr(name)]
    assert name in screen_job(job, keep=name).features.columns


@pytest.mark.parametrize(
    ("column", "build"),
    [
        ("calls", situations.make_extra_calls),
        ("queue", situations.make_case_queues),
        ("rate", situations.make_postcode_rate),
        ("frozen", situations.make_frozen_flag),
    ],
)
def test_weak_leakage_is_dropped(column, build):
    for seed in range(3):
        graph = screen_job(build(seed))
        assert set(graph.features.columns) == set("abcde") and repr(column) in graph.provenance.warnings[0]


@pytest.mark.slow
def test_in_sample_score_is_usually_dropped_for_its_disagreement_with_the_links():
    """The column's distribution barely changes, and the test of agreement has limited power."""
    kept = [set(screen_job(situations.make_boosted_score(seed)).features.columns) for seed in range(5)]
    assert kept.count(set("abcde")) >= 4


@pytest.mark.parametrize("reviewed_frauds", [0.5, 0.75, 0.9, 0.97])
def test_predictive_count_is_kept_under_selection_bias(reviewed_frauds):
    for seed in range(5):
        job = situations.make_clean(seed)
        job = replace(job, reviewed=job.sample_bernoulli(np.where(job.fraud, reviewed_frauds, 0.45)))
        assert not screen_job(job.with_columns(calls=job.rng.poisson(2 + 5 * job.fraud))).provenance.warnings


def test_a_trial_counts_only_if_its_own_training_labels_show_the_leak():
    job = situations.make_clean(0)
    trials = build_plan(job.to_graph()).trials

    def plan_with_leak(nodes):
        return build_plan(job.with_columns(lost=70 * (job.fraud & np.isin(range(3000), nodes))).to_graph())

    plan = plan_with_leak(trials[0].test)
    assert "'lost' is left out" in plan.graph.provenance.warnings[0]
    assert [trial.test.tolist() for trial in plan.trials] == [trial.test.tolist() for trial in trials[1:]]
    assert len(plan_with_leak(np.flatnonzero(job.reviewed)).trials) == len(trials)


def test_predictive_and_sparse_columns_without_leakage_are_kept():
    job = JOB.with_columns(
        amount=np.where(FRAUD, RANDOM.integers(50, 9000, ROWS), 0),
        sort=np.where(FRAUD, draw_values("p", "q"), draw_values("r", "s")),
        sparse=np.where(JOB.sample_bernoulli(0.1), RANDOM.integers(1, 99, ROWS).astype(str), ""),
    )
    graph = screen_job(job)
    assert set(graph.features.columns) == set(job.accounts) and not graph.provenance.warnings


def test_prevalence_shift_is_distinguished_from_leakage():
    job = situations.make_mostly_fraud_labelled(0)
    graph = screen_job(
        job.with_columns(
            sensor=(job.fraud ^ job.sample_bernoulli(0.01)) * 1, lost=job.sample_detected(0.9) * 70
        )
    )
    assert set(graph.features.columns) == {*"abcde", "sensor"}


def test_only_leaking_words_are_dropped_even_if_rare():
    job = situations.make_reviewer_notes(0)
    baseline = job.accounts["notes"].str.split(";").str[0]
    suffixes = np.char.add(" finding", job.rng.integers(40, size=len(baseline)).astype(str))
    for notes in (job.accounts["notes"], baseline + np.where(job.sample_detected(0.9), suffixes, "")):
        words = {
            name.split('"')[1]
            for name in screen_job(job.with_columns(notes=notes)).features.names
            if '"' in name
        }
        assert not words & {"blocked", "police", "told"} and sum("finding" in word for word in words) < 15
        assert {"rent", "fee", "email"} <= words


def test_redundant_leaks_do_not_confirm_each_other():
    job = situations.make_clean(0)
    closed, blocked = (job.sample_detected(0.9) | job.sample_bernoulli(0.02) for _ in range(2))
    graph = screen_job(job.with_columns(closed=closed, blocked=blocked, copy=closed))
    assert set(graph.features.columns) == set("abcde")


def test_leak_of_one_class_among_several_is_dropped():
    job = situations.make_clean(0)
    nodes, edges = job.with_columns(closed=job.sample_detected(0.9) | job.sample_bernoulli(0.02)).to_tables()
    nodes["status"] = nodes["status"].mask(
        nodes["status"] == "ok", np.digitize(nodes["c"], [-1, 0, 1]).astype(str)
    )
    graph = ncore.from_pandas(nodes, edges, label="status")
    screened = remove_leakage(graph, np.flatnonzero(graph.labels >= 0))
    assert set(screened.features.columns) == set("abcde") and len(screened.provenance.warnings) == 1


def test_leaking_column_of_another_table_is_dropped():
    job = situations.make_clean(0)
    device = job.rng.integers(2000, size=len(job.fraud))
    names = np.char.add("d", np.arange(2000).astype(str))
    is_banned = np.bincount(device, job.sample_detected(0.9), 2000) > 0
    devices = pd.DataFrame({"device_id": names, "banned": is_banned, "memory": job.rng.normal(size=2000)})
    accounts, transfers = job.with_columns(device_id=names[device]).to_tables()
    accounts, transfers = accounts.assign(id="a" + accounts["id"].astype(str)), "a" + transfers.astype(str)
    graph = ncore.from_pandas({"accounts": accounts, "devices": devices}, transfers, label="status")
    screened = remove_leakage(graph, np.flatnonzero(graph.labels >= 0))
    assert set(graph.features.columns) - set(screened.features.columns) == {"banned"}
    assert "'banned' is left out as data leakage" in screened.provenance.warnings[0]


@pytest.mark.slow
def test_unconfirmed_column_is_named_and_extends_the_interval_to_the_score_without_it():
    job = situations.make_strong_sensor(0)
    job = replace(job, reviewed=job.fraud | (np.arange(3000) >= 6))
    unconfirmed, trusted, excluded = (
        ncore.predict(job.to_graph(**options), refine=False)
        for options in ({}, {"keep": "sensor"}, {"exclude": "sensor"})
    )
    (warning,) = unconfirmed.warnings
    assert "'sensor' may be data leakage" in warning and not trusted.warnings
    assert unconfirmed.quality.estimate.value == pytest.approx(trusted.quality.estimate.value)
    assert unconfirmed.quality.estimate.low == pytest.approx(excluded.quality.estimate.low, abs=2)
    assert unconfirmed.quality.estimate.low < trusted.quality.estimate.low - 20


def test_graph_whose_columns_are_all_trusted_is_not_screened():
    graph = trust_all_inputs(situations.make_amount_lost(0).to_graph())
    assert remove_leakage(graph, np.flatnonzero(graph.labels >= 0)) is graph


def test_leaking_link_attribute_is_dropped():
    job = situations.make_clean(0)
    detected = job.sample_detected(0.9)[job.transfers["source"]]
    transfers = job.transfers.assign(
        reversed=np.where(detected, "yes", "no"), amount=np.arange(len(detected)) % 97
    )
    graph = screen_job(replace(job, transfers=transfers))
    assert graph.relations[0].attributes.names == ("amount",)
    assert "'reversed' is left out" in graph.provenance.warnings[0]


def test_leaking_relation_is_dropped_from_saved_model():
    job = situations.make_clean(0)
    detected = np.flatnonzero(job.sample_detected(0.9))
    case_links = pd.DataFrame({"source": detected, "target": np.roll(detected, 1), "type": "same case"})
    graph = replace(job, transfers=pd.concat([job.transfers.assign(type="pays"), case_links])).to_graph()
    prediction = ncore.predict(graph, refine=False)
    assert [relation.name for relation in prediction.run.graph.relations] == ["pays"]
    assert "'same case' is left out" in prediction.warnings[0] and prediction.quality.estimate.value < 70
    assert np.allclose(
        prediction.run.model.apply(graph).probabilities, prediction.run.probabilities, atol=1e-4
    )


def test_fully_labelled_table_drops_label_copy_and_warns_about_proxy():
    labels = np.array(["fraud"] * 8 + ["ok"] * 392)
    table = pd.DataFrame(
        {"status": labels, "recoded": (labels == "fraud") * 1, "same": np.char.upper(labels)}
    )
    table = table.assign(reason=["stolen"] * 4 + ["fake"] * 4 + [""] * 392, nearly_constant=[0] * 399 + [1])
    run = ncore.fit(ncore.from_pandas(table, label="status"), refine=False)
    assert set(run.graph.features.columns) == {"reason", "nearly_constant"}
    messages = {text.split()[0]: text for text in run.warnings}
    assert "copies the label" in messages["'recoded'"] and "copies the label" in messages["'same'"]
    assert "nearly decides" in messages["'reason'"]
    assert (
        "recoded"
        in ncore.fit(
            ncore.from_pandas(table, label="status", keep="recoded"), refine=False
        ).graph.features.names
    )


def test_test_labels_do_not_influence_leakage_removal():
    """One column copies the training labels alone, and another the test labels alone."""
    test = np.arange(ROWS) % 4 > 0
    job = replace(JOB, reviewed=np.ones(ROWS, bool)).with_columns(
        split=np.where(test, "test", "train"),
        early=np.where(test, JOB.sample_bernoulli(0.5), FRAUD) * 1,
        late=np.where(test, FRAUD, JOB.sample_bernoulli(0.5)) * 1,
    )
    for run in (ncore.fit(job.to_graph(), refine=False), ncore.predict(job.to_graph(), refine=False).run):
        assert set(run.graph.features.columns) == {*"abcde", "late"}


def test_baselines_do_not_read_a_leak_either():
    leaky, baseline = (
        evaluate_baselines(job.to_graph(), "Features only", splits=0)["Features only"]
        for job in (JOB.with_columns(loss=LEAKING_COLUMNS["loss"]), JOB)
    )
    assert leaky == pytest.approx(baseline)


@pytest.mark.slow
def test_clean_tables_have_no_false_positives():
    for seed in range(25):
        job = situations.make_clean(seed, 200 + 80 * seed, signal=0.1 * seed)
        size = len(job.fraud)
        job = job.with_columns(shop=np.char.add("s", job.rng.integers(20 - 10 * job.fraud).astype(str)))
        job = job.with_columns(
            flag=job.sample_bernoulli(np.where(job.fraud, 0.6, 0.02)),
            count=job.rng.poisson(1 + 3 * job.fraud, size),
        )
        graph = screen_job(job)
        assert set(graph.features.columns) == set(job.accounts)
        # A few hundred rows cannot always confirm a strong column.
        assert len(graph.provenance.warnings) == len(graph.provenance.unconfirmed) <= (size < 700)

"""Splitters: automatic selection, explicit requests, and custom subclasses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ncore
from benchmarks import situations
from ncore.core.errors import InputError
from ncore.prediction import pipeline
from ncore.validation import splitters
from ncore.validation.plan import choose_splitter, plan_validation
from ncore.validation.timeline import get_timeline


def build_plan(graph, *arguments, **options):
    return plan_validation(graph, choose_splitter(graph, *arguments, **options))


def assert_groups_not_split(plan, groups):
    for trial in plan.trials:
        assert not set(groups[trial.train]) & set(groups[trial.test])
        folds = plan.splitter.assign_inner_folds(plan.graph, trial.train)[trial.train]
        assert pd.Series(folds).groupby(groups[trial.train]).nunique().max() == 1 and len(set(folds)) == 5


@pytest.mark.parametrize("form", ["category", "identifier", "number", "link"])
def test_entity_is_detected_in_any_column_type(form):
    job = situations.make_repeated_customers(0)
    customer = np.arange(len(job.fraud)) // 6
    accounts = job.accounts if form == "category" else job.accounts.drop(columns="holder")
    columns = {"category": {}, "number": {"income": np.sqrt(1 + customer)}}.get(
        form, {"customer_id": customer + 10**6}
    )
    graph = (
        replace(job, accounts=accounts)
        .with_columns(**columns)
        .to_graph(link_on=["customer_id"] * (form == "link"))
    )
    plan = build_plan(graph)
    assert plan.splitter.strategy == "group"
    assert_groups_not_split(plan, customer)


def test_near_duplicates_are_not_split():
    plan = build_plan(situations.make_near_duplicates(0).to_graph())
    customer = np.arange(plan.graph.num_nodes) // 6
    overlaps = [np.isin(customer[trial.test], customer[trial.train]).mean() for trial in plan.trials]
    assert plan.splitter.strategy == "group" and max(overlaps) < 0.03


def test_entity_shared_with_unlabelled_rows_is_grouped_only_on_request():
    job = situations.make_repeated_customers(0)
    graph = replace(job, reviewed=job.sample_bernoulli(0.5)).to_graph()
    assert choose_splitter(graph).strategy == "random"
    assert_groups_not_split(build_plan(graph, group_by="Holder"), np.arange(graph.num_nodes) // 6)
    for options, message in (
        ({"group_by": "holdr"}, "Did you mean 'holder'"),
        ({"hold_out": "lucky"}, "Unknown hold-out"),
        ({"hold_out": "random", "group_by": "holder"}, "Choose one way"),
        ({"latest_by": "opened"}, "which has none"),
    ):
        with pytest.raises(InputError, match=message):
            build_plan(graph, **options)


@pytest.mark.parametrize("is_bipartite", [False, True])
def test_held_out_rows_are_isolated_when_unlabelled_rows_are(is_bipartite):
    job = situations.make_separate_batch(0)
    if is_bipartite:
        shops = job.rng.integers(150, size=(2, len(job.fraud))) + 150 * job.reviewed
        links = pd.DataFrame(
            {"source": np.tile(np.arange(len(job.fraud)), 2), "target": 10_000 + shops.ravel()}
        )
        job = replace(job, transfers=links)
    plan = build_plan(job.to_graph())
    assert plan.splitter.strategy == "unlinked"
    for trial in plan.trials:
        links = plan.build_trial_graph(trial).adjacency
        assert links.nnz > 0.9 * plan.graph.adjacency.nnz
        assert not (links + links @ links)[trial.test][:, trial.train].nnz


def test_spatial_graph_is_split_by_region_and_others_by_small_clusters():
    spatial, non_spatial = (
        build_plan(build(0).to_graph())
        for build in (situations.make_other_region, situations.make_separate_batch)
    )
    sizes = [np.unique(plan.splitter.groups.codes, return_counts=True)[1] for plan in (spatial, non_spatial)]
    assert np.average(sizes[0], weights=sizes[0]) > 35 > 25 > np.average(sizes[1], weights=sizes[1])


def test_hold_out_has_no_edges_when_unlabelled_rows_have_none():
    job = situations.make_clean(0, homophily=0.8)
    plan = build_plan(
        replace(job, transfers=job.transfers[job.reviewed[job.transfers.to_numpy()].all(1)]).to_graph()
    )
    assert plan.splitter.strategy == "unlinked" and not plan.build_trial_graph(plan.trials[0]).num_edges


def test_timeline_is_detected_in_counter_and_excluded_column():
    job = situations.make_later_rows(0)
    steps = (pd.to_datetime(job.accounts["opened"]) - pd.Timestamp("2022")).dt.days // 10
    counted = build_plan(
        replace(job, accounts=job.accounts.drop(columns="opened")).with_columns(time_step=steps).to_graph()
    )
    assert (
        counted.description == "the latest by time_step" and "time_step" not in counted.graph.features.names
    )
    for plan in (build_plan(job.to_graph(exclude="opened"), latest_by) for latest_by in (None, "opened")):
        assert all(steps[trial.train].max() <= steps[trial.test].min() for trial in plan.trials)
        assert plan.splitter.strategy == "date"
    assert "opened" in build_plan(job.to_graph(keep="opened")).graph.features.names


def test_temporal_drift_is_not_reported_as_leakage():
    for seed in range(4):
        job = situations.make_clean(seed, 6000, signal=0)
        day = np.arange(6000) // 200
        weather = {name: job.rng.normal(size=30).round(2)[day] for name in ("wind", "rain", "heat", "fog")}
        job = replace(
            job,
            fraud=job.sample_bernoulli(1 / (1 + np.exp(1 - weather["wind"] - weather["rain"]))),
            reviewed=day < 25,
        )
        plan = build_plan(job.with_columns(when=situations.format_dates(day), **weather).to_graph())
        assert plan.description == "the latest by when" and not plan.graph.provenance.warnings


def test_date_with_overlapping_ranges_stays_a_feature():
    job = situations.make_later_rows(0)
    plan = build_plan(replace(job, reviewed=job.sample_bernoulli(0.5)).to_graph())
    assert plan.splitter.strategy == "random" and "opened" in plan.graph.features.names and not plan.notes


def test_links_after_the_held_out_period_do_not_change_the_estimate():
    job = situations.make_later_rows(0)
    late = job.sample_bernoulli(0.5)[job.transfers["target"]]
    transfers = job.transfers.assign(
        date=situations.format_dates(np.where(late, 599, 5)), amount=np.arange(len(late)) % 7
    )
    leaking = transfers[late & job.fraud[transfers["source"]]].assign(amount=100)
    baseline, with_future_links = (
        ncore.predict(replace(job, transfers=table).to_graph(keep="amount"), refine=False)
        for table in (transfers, pd.concat([transfers, leaking.assign(target=leaking["target"] // 2)]))
    )
    assert with_future_links.quality.scores == pytest.approx(baseline.quality.scores)
    assert with_future_links.run.graph.relations[0].attributes.names == ("date (days ago)", "amount")


def test_fit_count_decreases_with_label_count(monkeypatch):
    graph, fits = situations.make_clean(0, 4000, 0.5).to_graph(), []

    def record_fit(graph, split, **options):
        fits.append(len(split.train))
        return ncore.fit(graph, split, **options)

    monkeypatch.setattr(pipeline, "fit", record_fit)
    monkeypatch.setattr(splitters, "_TARGET_RARE_ROWS", 1)
    for target_rows, expected in ((4000, 6), (1000, 4), (300, 2), (40, 1)):
        monkeypatch.setattr(splitters, "_TARGET_TEST_ROWS", target_rows)
        monkeypatch.setattr(splitters, "_MIN_PART_ROWS", target_rows)
        fits.clear()
        prediction = ncore.predict(graph, refine=False)
        assert len(fits) == expected and prediction.quality.size >= min(target_rows, 1900)
        assert len(prediction.run.split.train) == (graph.labels >= 0).sum()


@pytest.mark.parametrize(
    "build",
    [situations.make_near_duplicates, situations.make_separate_batch, situations.make_repeated_customers],
)
def test_the_order_of_rows_does_not_change_the_hold_out(build):
    accounts, transfers = build(0).to_tables()
    plans = [
        build_plan(ncore.from_pandas(rows, transfers, label="status")) for rows in (accounts, accounts[::-1])
    ]
    first, second = ([set(plan.graph.ids[trial.test]) for trial in plan.trials] for plan in plans)
    assert first == second


def test_predict_runs_the_trials_of_a_custom_splitter(monkeypatch):
    graph, fitted = situations.make_later_rows(0).to_graph(), []
    timeline = get_timeline(graph, "opened")
    labelled = np.flatnonzero(graph.labels >= 0)
    start = np.quantile(timeline.values[labelled], 0.7)
    train, test = (
        labelled[timeline.values[labelled] < start - 30],
        labelled[timeline.values[labelled] >= start],
    )

    class GapSplitter(splitters.TimeSplitter):
        description = "the latest, after a gap"

        def split(self, graph):
            return (splitters.Trial(train, None, test),)

    def record_fit(graph, split, **options):
        fitted.append(split.train.tolist())
        return ncore.fit(graph, split, **options)

    monkeypatch.setattr(pipeline, "fit", record_fit)
    quality = pipeline.predict_with_splitter(graph, GapSplitter(timeline=timeline), refine=False).quality
    assert fitted == [train.tolist(), labelled.tolist()]
    assert quality.size == len(test) and quality.estimate and quality.periods
    assert quality.description.startswith("the latest, after a gap, from ")

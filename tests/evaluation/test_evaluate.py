import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore.data.generate import planted_graph
from ncore.evaluation import Summary, evaluate, evaluate_baselines, runner
from ncore.nodes import cached
from ncore.runtime.paths import get_cache_directory


@pytest.fixture(scope="module")
def graph():
    return planted_graph(
        nodes=600, classes=2, homophily=0.5, feature_signal=0.1, interaction=1.0, in_words=True
    )


@pytest.fixture(scope="module")
def evaluation(graph):
    return evaluate(graph, splits=[2, 0], workers=1)


def test_each_split_result_matches_fit(graph, evaluation):
    run, result = ncore.fit(graph, 2), evaluation.splits[0]
    assert [item.split for item in evaluation.splits] == [2, 0]
    assert result.gate == run.gate and result.gate_open
    test = run.split.test
    assert result.final_test == pytest.approx(100 * np.mean(run.predictions[test] == graph.labels[test]))
    assert result.scorer_test == run.score("test", "scorer") < result.final_test
    assert result.curve.best_epoch == run.model.refiner.best_epoch
    assert len(pickle.dumps(evaluation)) < 20_000


def test_the_number_of_workers_changes_nothing(graph, evaluation):
    assert repr(evaluate(graph, splits=[2, 0], workers=2)) == repr(evaluation)


def test_a_large_margin_closes_the_gate(evaluation):
    closed = evaluation.with_margin(100)
    assert closed.scores("final") == evaluation.scores("scorer") != evaluation.scores("final")
    assert [split["gate"] for split in closed.to_dict()["splits"]] == ["closed", "closed"]


def test_summary_uses_population_deviation_and_skips_nan():
    assert Summary.from_scores([70.0, 80.0, math.nan]) == (75, 5)
    assert str(Summary.from_scores([math.nan])) == "–"


def test_only_persisted_runs_are_cached_and_shared_with_the_dashboard(tmp_path, monkeypatch):
    monkeypatch.setenv("NCORE_CACHE", str(tmp_path / "cache"))
    graph = planted_graph(nodes=90, seed=41)
    uncached = evaluate(graph, splits=[3], refine=False)
    assert not get_cache_directory().exists()
    assert evaluate(graph, splits=[3], refine=False, persist=True) == uncached
    monkeypatch.setattr(cached, "fit", None)
    assert cached.fit_cached(graph, 3, "evidence", refine=False).score() == uncached.splits[0].scorer_test


def test_a_large_graph_runs_one_split_at_a_time(graph, monkeypatch):
    worker_counts, run_tasks = [], runner.run_tasks

    def record_workers(*arguments, **options):
        worker_counts.append(options["workers"])
        return run_tasks(*arguments, **options)

    monkeypatch.setattr(runner, "run_tasks", record_workers)
    evaluate(graph, splits=[0], refine=False)
    monkeypatch.setattr(runner, "MAX_PARALLEL_GRAPH_SIZE", 1000)
    evaluate(graph, splits=[0], refine=False)
    assert worker_counts == [None, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": [0, 10]}, "splits 0 to 9"),
        ({"splits": []}, "at least one split"),
        ({"scorer": "papre"}, "Did you mean 'paper'"),
        ({"metric": "speed"}, "Unknown metric"),
        ({"margin": -1}, "margin"),
    ],
)
def test_bad_settings_are_named(graph, options, message):
    with pytest.raises(ncore.InputError, match=message):
        evaluate(graph, **options)


def test_a_graph_without_labels_is_refused(graph):
    with pytest.raises(ncore.InputError, match="label"):
        evaluate(graph.unlabelled)


def test_only_the_catalogues_own_graph_gets_its_published_figures():
    karate = ncore.load("karate")
    same_name_graph = replace(karate, about=replace(karate.about, credit=""))
    flags = [evaluate(item, splits=[0], refine=False).is_catalogued for item in (karate, same_name_graph)]
    assert flags == [True, False]


def test_one_split_or_baseline_needs_no_list(graph):
    expected = evaluate_baselines(graph, ["Features only"], splits=[3])
    assert evaluate_baselines(graph, "Features only", splits=3) == expected
    with pytest.raises(ncore.InputError, match="by number"):
        evaluate(graph, splits=graph.splits)

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ncore.pyg  # noqa: F401
from ncore import InputError
from ncore.links import GRAPHS, training
from ncore.links.design import SPACE
from ncore.links.layers import LAYERS
from ncore.links.similarity import compute_profile_similarity, compute_pyramid_match
from ncore.links.split import observe_all_edges
from ncore.links.study import runner
from ncore.links.study.analyses import compute_mean_ranks
from ncore.links.study.findings import tabulate_findings
from ncore.links.study.plan import FULL, KEY_COLUMNS, PROFILES, REDUCED, SEARCH, StudyPlan, plan_first_stage
from ncore.links.study.ranking import reduce_space
from ncore.links.study.results import load_shipped_study, plan_trials, read_study
from ncore.links.study.runner import run_study
from ncore.links.study.store import RESULT_COLUMNS, SCORE_COLUMNS
from ncore.runtime.progress import Cancelled

from torch_geometric.nn import ChebConv

TINY = StudyPlan(bases=1, seeds=1, comparison=2, steps=3, graphs=("a", "b", "c"))


@pytest.fixture(scope="module")
def graphs(make_clustered_graph):
    return {name: make_clustered_graph(60, seed=seed) for seed, name in enumerate(TINY.graphs)}


@pytest.fixture(scope="module")
def finished(graphs, tmp_path_factory):
    return run_study(TINY, graphs, tmp_path_factory.mktemp("study") / "tiny.sqlite", workers=1)


def assert_same_trials(first, second):
    pd.testing.assert_frame_equal(first.trials.drop(columns="seconds"), second.trials.drop(columns="seconds"))


def test_the_full_search_has_2025_trials_that_vary_one_dimension_on_each_base():
    search = plan_first_stage(PROFILES["full"]).query(f"part == {SEARCH!r}")
    assert len(search) == 2025
    assert (search["source"] != search["target"]).all()
    for (dimension, _), base in search.groupby(["dimension", "base"]):
        assert set(base[dimension]) == set(SPACE[dimension])
        assert len(base[KEY_COLUMNS].drop(columns=[dimension, "seed"]).drop_duplicates()) == 1


def test_a_study_runs_every_part(finished):
    assert finished.missing_count == 0
    assert len(finished.trials) == 27 + 7 + 3 * 2
    assert finished.trials[SCORE_COLUMNS].notna().all(axis=None)
    space, reduced = reduce_space(finished.trials, False), finished.trials.query(f"part == {REDUCED!r}")
    assert all(reduced[dimension].isin(choices).all() for dimension, choices in space.items())


def test_two_workers_give_the_same_trials(finished, graphs, tmp_path):
    assert_same_trials(run_study(TINY, graphs, tmp_path / "threads.sqlite", workers=2), finished)


def test_a_stopped_study_resumes_and_extends_without_repeating_a_trial(
    finished, graphs, tmp_path, monkeypatch
):
    path, messages, executed, run_task = tmp_path / "study.sqlite", [], [], runner._run_trial_task

    def cancel_after_ten(fraction, message):
        messages.append(message)
        if message.startswith("10 of"):
            raise Cancelled

    with pytest.raises(Cancelled):
        run_study(TINY, graphs, path, workers=1, progress=cancel_after_ten)
    assert messages[-1].endswith("left")
    partial = read_study(path)
    assert (len(partial.trials), partial.missing_count) == (10, 30)

    monkeypatch.setattr(
        runner, "_run_trial_task", lambda shared, trial: executed.append(trial) or run_task(shared, trial)
    )
    assert_same_trials(run_study(TINY, graphs, path), finished)
    assert len(executed) == len(finished.trials[KEY_COLUMNS].drop_duplicates()) - 10
    executed.clear()
    run_study(replace(TINY, seeds=2, comparison=0), graphs, path)
    assert {trial["seed"] for trial in executed} == {1}


def test_a_study_does_not_resume_on_other_edges(graphs, tmp_path):
    path = tmp_path / "study.sqlite"

    def cancel_after_one(fraction, message):
        if message.startswith("1 of"):
            raise Cancelled

    with pytest.raises(Cancelled):
        run_study(TINY, graphs, path, workers=1, progress=cancel_after_one)
    with pytest.raises(InputError, match="edges of 'b' have changed"):
        run_study(replace(TINY, seeds=2), graphs | {"b": graphs["c"]}, path)
    stored = read_study(path)
    assert (len(stored.trials), stored.plan) == (1, TINY)


@pytest.mark.slow
def test_a_killed_command_keeps_its_trials_and_finishes_the_rest(graphs, tmp_path):
    path = tmp_path / "study.sqlite"
    command = [sys.executable, "-m", "ncore", "links", "study", "--json", "--database", str(path)]
    command += ["--bases=2", "--comparison=2", "--steps=10", "--workers=1"]
    for name in "ab":
        np.savetxt(tmp_path / f"{name}.txt", np.column_stack(graphs[name].adjacency.nonzero()), "%d")
        command += ["--graph", str(tmp_path / f"{name}.txt")]

    def read_rows():
        try:
            with closing(sqlite3.connect(path, timeout=30)) as connection:
                return connection.execute("SELECT rowid, * FROM trials").fetchall()
        except sqlite3.OperationalError:
            return []

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while len(read_rows()) < 5 and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    before = read_rows()
    assert len(before) >= 5
    assert read_study(path).missing_count
    output = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert output["trials"] == 2 * 34 + 6
    assert read_rows()[: len(before)] == before  # their times too, so none was run again
    assert len(read_rows()) == len(read_study(path).trials[KEY_COLUMNS].drop_duplicates())


@pytest.mark.slow
def test_a_diverged_trial_is_kept_as_failed(graphs, tmp_path, monkeypatch):
    make_sgd = training.OPTIMISERS["sgd"]
    monkeypatch.setitem(training.OPTIMISERS, "sgd", lambda weights, rate: make_sgd(weights, np.inf))
    study = run_study(TINY, graphs, tmp_path / "study.sqlite")
    assert study.missing_count == 0
    assert study.failed_count == (study.trials["optimiser"] == "sgd").sum() > 0
    assert len(tabulate_findings(study)) == 13


@pytest.mark.slow
def test_new_pyg_layers_can_be_added_to_a_study(graphs, tmp_path, monkeypatch):
    monkeypatch.setitem(LAYERS, "cheb", lambda inputs, outputs: ChebConv(inputs, outputs, K=2))
    plan = replace(TINY, extra_networks=("cheb", "TransformerConv"))
    study = run_study(plan, graphs, tmp_path / "study.sqlite")
    assert (study.plan, study.missing_count, study.failed_count) == (plan, 0, 0)
    ranked = compute_mean_ranks(study.trials, "auc", corrected=True).query("dimension == 'network'")
    assert ranked["choice"].tolist() == [*SPACE["network"], "cheb", "TransformerConv"]
    assert ranked["rank"].mean() == 4
    monkeypatch.undo()  # reading it needs no layer
    assert len(tabulate_findings(read_study(tmp_path / "study.sqlite"))) == 13


@pytest.mark.parametrize(
    ("name", "expected_message"), [("ChebConv", "two widths.*'K'"), ("GATv2", "mean 'GATv2Conv'")]
)
def test_a_layer_that_does_not_fit_is_refused_before_any_trial(graphs, tmp_path, name, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_study(replace(TINY, extra_networks=(name,)), graphs, tmp_path / "study.sqlite")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_study_resumes(finished, graphs, tmp_path, monkeypatch):
    path, connect = tmp_path / "study.sqlite", sqlite3.connect

    def connect_with_size_limit(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 5")  # past it, SQLite fails as it does on a full disk
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_with_size_limit)
        with pytest.raises(InputError, match=r"disk is full\. Every trial stored so far is kept"):
            run_study(TINY, graphs, path, workers=1)
    stored = read_study(path).trials
    assert 0 < len(stored) < len(finished.trials)
    resumed = run_study(TINY, graphs, path)
    assert_same_trials(resumed, finished)
    assert set(stored["seconds"]) < set(resumed.trials["seconds"])


@pytest.mark.slow
def test_trials_of_another_protocol_or_another_file_are_not_modified(graphs, tmp_path):
    path, notes = tmp_path / "study.sqlite", tmp_path / "notes.txt"
    run_study(replace(TINY, comparison=0, steps=1), graphs, path)
    with pytest.raises(InputError, match="steps = 1, not 3"):
        run_study(TINY, graphs, path)
    assert read_study(path).plan.steps == 1
    notes.write_text("Not a database, and worth keeping. " * 10)
    with pytest.raises(InputError, match="not a study's database"):
        run_study(TINY, graphs, notes)
    assert notes.read_text().startswith("Not a database")


def test_pyramid_match_follows_size_and_the_profile_does_not(make_clustered_graph):
    small, large, denser = (
        observe_all_edges(make_clustered_graph(*size)) for size in ((1000, 3), (4000, 3), (1000, 8))
    )
    assert compute_pyramid_match(small, small) == pytest.approx(1)
    assert compute_pyramid_match(small, large) == pytest.approx(0.5, abs=0.02)
    assert compute_pyramid_match(small, denser) > 0.95
    assert compute_profile_similarity(small, large) > 0.9 > 0.6 > compute_profile_similarity(small, denser)


def test_the_shipped_study_is_complete_and_matches_its_plan():
    study = load_shipped_study()
    assert study.plan.bases >= 10
    assert study.plan.graphs == GRAPHS
    assert study.note
    trials, unplanned = plan_trials(
        study.plan, study.trials[KEY_COLUMNS + RESULT_COLUMNS].drop_duplicates(KEY_COLUMNS)
    )
    assert (unplanned, study.missing_count, trials["seconds"].isna().sum()) == (0, 0, 0)
    assert len(trials) == len(study.trials)
    assert (trials["part"] == FULL).sum() == study.plan.comparison


def test_a_finding_that_could_not_be_tested_does_not_count_as_replicated(finished):
    constant = finished.trials.assign(**dict.fromkeys(SCORE_COLUMNS, 0.5))
    table = tabulate_findings(replace(finished, trials=constant))
    untested = table[table["Here, by its method"].str.startswith("too few trials")]
    assert len(untested) == 7
    assert not untested["Held"].any()

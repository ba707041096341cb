"""Running a study's missing trials, on local cores or a Dask cluster."""

import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.data import catalogue
from ncore.links.design import SPACE, NetworkDesign
from ncore.links.similarity import compute_similarities
from ncore.links.split import EdgeSplit, observe_all_edges, split_edges
from ncore.links.study.plan import KEY_COLUMNS, StudyPlan
from ncore.links.study.results import Study, plan_trials, read_study
from ncore.links.study.store import open_store
from ncore.links.trial import run_trial
from ncore.runtime.executor import report_task_progress, run_tasks
from ncore.runtime.progress import Progress, ignore_progress


def run_study(
    plan: StudyPlan,
    graphs: Mapping[str, Graph],
    path: Path,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Study:
    """Run the trials of `plan` that are not yet in the database, and store each as it finishes.

    Parameters
    ----------
    plan : StudyPlan
        The trials to run.
    graphs : mapping of str to Graph
        A graph for each name in `plan.graphs`.
    path : Path
        The SQLite database, which is created or resumed.
    workers : int, optional
        The number of local workers.
    scheduler : str, optional
        The address of a Dask scheduler, to use in place of local workers.
    progress : callable
        Called with the fraction completed and a message.

    Returns
    -------
    Study
        `trials` is a DataFrame with a row per trial.

    Raises
    ------
    InputError
        If a graph cannot be split, an extra network fails, or the database is unwritable or holds trials with
        other settings or edges.

    Examples
    --------
    >>> import tempfile
    >>> import ncore
    >>> graphs = dict.fromkeys("ab", ncore.load("karate"))
    >>> plan = StudyPlan(bases=1, seeds=1, comparison=0, steps=1, graphs=("a", "b"))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     study = run_study(plan, graphs, Path(directory, "study.sqlite"))
    >>> len(study.trials)  # 27 choices, and 7 base designs trained on their targets
    34
    """
    for network in plan.extra_networks:
        _check_network(network)
    progress(0, "Splitting the graphs' edges")
    splits = {name: split_edges(graphs[name], plan.seed) for name in plan.graphs}
    with open_store(
        path, plan, {name: split.scoring.source_digest for name, split in splits.items()}
    ) as store:
        if store.get_metadata("similarities") is None:
            progress(0, "Comparing the graphs")
            table = compute_similarities({name: observe_all_edges(graphs[name]) for name in plan.graphs})
            store.set_metadata("similarities", table.to_dict("list"))
        tracker = _ProgressTracker(progress)
        while True:  # the second stage can be planned only after the search
            trials, unplanned_count = plan_trials(plan, store.read_results())
            missing = trials.loc[trials["seconds"].isna(), KEY_COLUMNS].drop_duplicates().to_dict("records")
            if not missing:
                break
            tracker.total = len(trials) + unplanned_count
            tracker.remaining = len(missing) + unplanned_count
            for index, result in run_tasks(
                _run_trial_task,
                missing,
                shared=(plan, splits),
                workers=workers,
                scheduler=scheduler,
                progress=tracker.report_progress,
            ):
                store.add_trial(missing[index] | result)
                tracker.record_trial()
    return read_study(path)


def _check_network(name: str) -> None:
    """Run a one-step trial, so that an incompatible layer raises InputError before any trial is stored."""
    design, split = NetworkDesign(network=name), split_edges(catalogue.load("karate"))
    try:
        run_trial(design, split, split, steps=1)
    except Exception as error:  # a third-party layer may raise any type
        raise InputError(
            f"The network {name!r} must be built from two widths and called with (x, edge_index), and that "
            f"failed: {error}\nIf it needs more arguments, give them in ncore.links.layers.LAYERS."
        ) from error


class _ProgressTracker:
    """Reports progress over both stages, and estimates the remaining time from the mean time per trial."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._start, self._finished_count = progress, time.monotonic(), 0
        self.total = self.remaining = 0
        self._estimate = ""

    def record_trial(self) -> None:
        self._finished_count, self.remaining = self._finished_count + 1, self.remaining - 1
        seconds = (time.monotonic() - self._start) / self._finished_count * self.remaining
        self._estimate = f", about {timedelta(seconds=round(seconds))} left"
        self.report_progress()

    def report_progress(self, fraction: float = 0.0, message: str = "") -> None:
        completed = self.total - self.remaining
        self._progress(completed / self.total, f"{completed:,} of {self.total:,} trials{self._estimate}")


def _run_trial_task(shared: tuple[StudyPlan, dict[str, EdgeSplit]], trial: dict[str, Any]) -> dict[str, Any]:
    plan, splits = shared
    start = time.thread_time()
    try:
        result = run_trial(
            NetworkDesign(**{dimension: trial[dimension] for dimension in SPACE}),
            splits[trial["source"]],
            splits[trial["target"]],
            trial["seed"],
            steps=plan.steps,
            test_positives=plan.test_positives,
            progress=report_task_progress,
        )
    except ArithmeticError as error:
        result = {"error": str(error)}
    return result | {"seconds": time.thread_time() - start}

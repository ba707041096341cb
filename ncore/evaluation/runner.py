"""Run a scorer, or the baselines, over a graph's splits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ncore.core.errors import InputError
from ncore.core.gate import DEFAULT_MARGIN, check_margin
from ncore.core.graph import Graph, check_is_graph
from ncore.core.metrics import evaluate_metric, parse_metric, select_default_metric, select_positive_class
from ncore.core.splits import SEEDED_SPLIT_COUNT, Split
from ncore.data import catalogue
from ncore.evaluation.baselines import BASELINES, get_baseline, list_baselines
from ncore.evaluation.results import Evaluation, SplitResult
from ncore.nodes.cached import fit_cached
from ncore.nodes.fitting import fit
from ncore.nodes.refiner.external import RefinerFunction
from ncore.nodes.scorers import get_scorer_class
from ncore.runtime.cache import get_or_compute
from ncore.runtime.executor import report_task_progress, run_tasks
from ncore.runtime.progress import Progress, ignore_progress
from ncore.runtime.threads import limit_blas_threads
from ncore.validation.labelled_split import get_labelled_split
from ncore.validation.leakage import remove_leakage

# The most stored array entries for which splits run in parallel. A judgement call: on a larger graph one
# split already uses every core, and parallel splits would multiply the memory.
MAX_PARALLEL_GRAPH_SIZE = 5_000_000


@dataclass(frozen=True)
class _ScorerTask:
    split: int
    scorer: str
    metric: str
    refine: bool
    device: str
    persist: bool
    refiner: RefinerFunction | None = None


@dataclass(frozen=True)
class _BaselineTask:
    split: int
    baseline: str
    metric: str
    persist: bool


def evaluate(
    graph: Graph,
    scorer: str = "evidence",
    *,
    splits: int | Iterable[int] | None = None,
    refine: bool = True,
    refiner: RefinerFunction | None = None,
    margin: float = DEFAULT_MARGIN,
    metric: str | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    persist: bool = False,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Fit and score a model on several splits of a graph.

    Parameters
    ----------
    graph : Graph
        A graph with labels.
    scorer : {"evidence", "paper"}
        The additive scorer to fit.
    splits : int or iterable of int, optional
        The split numbers. The default is all of them.
    refine : bool
        Whether to train a refiner and decide the gate on each split.
    refiner : callable, optional
        A replacement for the built-in refiner, as in `fit`. Its runs are never cached, and run one at a time
        unless `workers` is given.
    margin : float
        The percentage points by which the refiner must beat the scorer on validation nodes.
    metric : str, optional
        The metric, as in `fit`.
    device : str
        Where the refiner trains: "auto", "cpu", "cuda" or "cuda:N".
    workers : int, optional
        The number of splits to run in parallel on this machine.
    scheduler : str, optional
        The address of a Dask scheduler that runs the splits.
    persist : bool
        Whether to read and write the disk cache.
    progress : callable, optional
        Called with the fraction done and a description of the current step.

    Returns
    -------
    Evaluation
        The scores and the gate of each split.

    Raises
    ------
    InputError
        If an argument is invalid, a split has no training labels, or the scheduler does not answer.

    Examples
    --------
    >>> import ncore
    >>> evaluation = ncore.evaluate(ncore.load("karate"), splits=[0, 1], refine=False)
    >>> [result.split for result in evaluation.splits]
    [0, 1]
    """
    if refiner is not None:
        if scheduler:
            raise InputError(
                "scheduler cannot be used with a refiner function, which runs on this machine only."
            )
        workers, persist = workers or 1, False
    get_scorer_class(scorer)
    margin, split_indices = check_margin(margin), _resolve_split_indices(graph, splits)
    metric = _resolve_metric(graph, split_indices[0], metric)
    tasks = [
        _ScorerTask(split_index, scorer, metric, refine, device, persist, refiner)
        for split_index in split_indices
    ]
    results = _map_tasks(_score_split, tasks, graph, workers, scheduler, progress)
    is_catalogued = catalogue.is_catalogue_graph(graph)
    return Evaluation(
        graph.about.name, scorer, metric, DEFAULT_MARGIN, tuple(results), is_catalogued
    ).with_margin(margin)


def evaluate_baselines(
    graph: Graph,
    names: Iterable[str] | None = None,
    *,
    splits: int | Iterable[int] | None = None,
    metric: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    persist: bool = False,
    progress: Progress = ignore_progress,
) -> dict[str, list[float]]:
    """Return each baseline's test score on each split. `names` defaults to all that apply to `graph`.

    The other parameters are those of `evaluate`.
    """
    names = list_baselines(graph) if names is None else names
    titles = {name: get_baseline(name).title for name in ([names] if isinstance(names, str) else names)}
    split_indices = _resolve_split_indices(graph, splits)
    metric = _resolve_metric(graph, split_indices[0], metric)
    tasks = [
        _BaselineTask(split_index, title, metric, persist)
        for title in titles.values()
        for split_index in split_indices
    ]
    scores = iter(_map_tasks(_score_baseline, tasks, graph, workers, scheduler, progress))
    return {name: [next(scores) for _ in split_indices] for name in titles}


def predict_baseline(graph: Graph, train: np.ndarray, name: str, progress: Progress) -> np.ndarray:
    """Fit the baseline `name` on the `train` nodes, and return probabilities [nodes, classes]."""
    with limit_blas_threads():
        return BASELINES[name].predict(graph.unlabelled, train, graph.labels[train], progress)


def _resolve_split_indices(graph: Graph, splits: int | Iterable[int] | None) -> list[int]:
    check_is_graph(graph)
    if splits is None:
        return list(range(len(graph.fixed_splits) or SEEDED_SPLIT_COUNT))
    split_indices: dict[int, None] = {}
    for split_index in splits if isinstance(splits, Iterable) else [splits]:
        if isinstance(split_index, Split):
            raise InputError("Select splits by number. Pass Split objects to Graph.from_arrays(splits=...).")
        graph.split(split_index)
        split_indices[int(split_index)] = None
    if not split_indices:
        raise InputError("splits must contain at least one split number.")
    return list(split_indices)


def _resolve_metric(graph: Graph, split: int, requested: str | None = None) -> str:
    labels = graph.labels[get_labelled_split(graph, split).train]
    return parse_metric(requested or graph.about.metric or select_default_metric(labels))


def _map_tasks[R](
    function: Callable[[Graph, Any], R],
    tasks: Sequence[Any],
    graph: Graph,
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> list[R]:
    size = graph.adjacency.nnz + graph.features.matrix.nnz + 10 * graph.num_nodes * len(graph.classes)
    if workers is None and size > MAX_PARALLEL_GRAPH_SIZE:
        workers = 1
    results = dict(
        run_tasks(function, tasks, shared=graph, workers=workers, scheduler=scheduler, progress=progress)
    )
    return [results[index] for index in range(len(tasks))]


def _score_split(graph: Graph, task: _ScorerTask) -> SplitResult:
    def compute_result() -> SplitResult:
        # The dashboard passes None for the default metric. Doing the same shares its cache entries.
        metric = None if task.metric == _resolve_metric(graph, task.split) else task.metric
        fit_run: Callable[..., Any] = fit_cached if task.persist else partial(fit, refiner=task.refiner)
        options = {
            "refine": task.refine,
            "metric": metric,
            "device": task.device,
            "progress": report_task_progress,
        }
        return SplitResult.from_run(fit_run(graph, task.split, task.scorer, **options), task.split)

    return get_or_compute(task, compute_result, graph=graph) if task.persist else compute_result()


def _score_baseline(graph: Graph, task: _BaselineTask) -> float:
    def compute_score() -> float:
        split, labels = get_labelled_split(graph, task.split), graph.labels
        report_task_progress(0, task.baseline)
        screened_graph = remove_leakage(graph, split.train) if graph.needs_leakage_screening else graph
        probabilities = predict_baseline(screened_graph, split.train, task.baseline, report_task_progress)
        positive = select_positive_class(labels[split.train])
        return evaluate_metric(task.metric, labels[split.test], probabilities[split.test], positive=positive)

    return get_or_compute(task, compute_score, graph=graph) if task.persist else compute_score()

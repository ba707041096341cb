"""`fit`, with results kept in the memory and disk caches."""

from collections.abc import Callable
from typing import Any

from ncore.core.gate import Gate
from ncore.core.graph import Graph
from ncore.core.splits import Split
from ncore.nodes.fitting import fit
from ncore.nodes.refiner.refinement import Refinement
from ncore.nodes.run import Run
from ncore.runtime.cache import get_or_compute
from ncore.runtime.progress import Progress, ignore_progress, scale_progress

_SCORER_PROGRESS_FRACTION = 0.3


def fit_cached(
    graph: Graph,
    split: int | Split,
    scorer: str,
    *,
    refine: bool,
    metric: str | None = None,
    device: str = "auto",
    persist: bool = True,
    progress: Progress = ignore_progress,
) -> Run:
    """Return what `fit` returns, from the cache if possible. A refined run reuses the cached scorer run."""
    scorer_fraction = _SCORER_PROGRESS_FRACTION if refine else 1.0

    def fit_scorer() -> Run:
        return fit(
            graph,
            split,
            scorer,
            refine=False,
            metric=metric,
            progress=scale_progress(progress, 0, scorer_fraction),
        )

    run = get_or_compute(("scorer", split, scorer, metric), fit_scorer, graph=graph, persist=persist)
    if not refine or not len(run.split.val):
        return run
    key = split, run.settings, device

    def memoize_feature_network(name: str, compute: Callable[[], Any]) -> Any:
        return get_or_compute(("feature network", split, name), compute, graph=graph, persist=False)

    def train_refiner() -> tuple[Refinement, Gate | None]:
        refined = run.fit_refiner(
            device, scale_progress(progress, scorer_fraction, 1), memoize_feature_network
        )
        assert isinstance(refined.refinement, Refinement)
        return refined.refinement, refined.gate

    def attach_refiner() -> Run:
        # The refiner has its own cache entry, so that the scorer is stored on disk only once.
        return run.with_refinement(
            *get_or_compute(("refiner", key), train_refiner, graph=graph, persist=persist)
        )

    return get_or_compute(("refined run", key), attach_refiner, graph=graph, persist=False)

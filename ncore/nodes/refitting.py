"""Repeating a fit with fewer inputs, to measure what they contribute."""

from ncore.core.graph import Graph
from ncore.nodes.fitting import fit
from ncore.nodes.run import Run
from ncore.validation.leakage import trust_all_inputs


def refit_scorer(run: Run, graph: Graph) -> Run:
    """Fit the scorer of `run`, with its split and folds, on `graph`, which has the same nodes."""
    settings = run.settings
    return fit(
        trust_all_inputs(graph),
        run.split,
        settings.scorer,
        refine=False,
        metric=settings.metric,
        folds=run.model.folds,
        seed=settings.seed,
    )

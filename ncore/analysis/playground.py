"""Experiments on generated graphs: single runs, and sweeps over one generator parameter."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import pandas as pd

from ncore.analysis.terms import compute_term_importance
from ncore.core.errors import make_unknown_error
from ncore.core.graph import Graph
from ncore.data.generate import planted_graph
from ncore.evaluation.results import SplitResult
from ncore.evaluation.runner import evaluate_baselines
from ncore.nodes.fitting import fit
from ncore.runtime.cache import get_or_compute
from ncore.runtime.executor import report_task_progress, run_tasks
from ncore.runtime.progress import Progress, ignore_progress, scale_progress

GCN, LABEL_PROPAGATION = "GCN", "Label propagation"


@dataclass(frozen=True)
class GeneratorParameters:
    """The arguments of `planted_graph`."""

    homophily: float = 0.8
    feature_signal: float = 0.4
    interaction: float = 0.0
    label_share: float = 0.5
    nodes: int = 2000
    classes: int = 4
    mean_degree: int = 6
    seed: int = 0
    switched: float = 0.25

    def generate_graph(self) -> Graph:
        return planted_graph(**asdict(self))


class SweepParameter(NamedTuple):
    title: str
    description: str
    grid: tuple[float, ...]  # the values that a sweep evaluates


SWEEP_PARAMETERS = {
    "homophily": SweepParameter(
        "Homophily",
        "The share of edges that join two nodes of the same class.",
        (0.0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0),
    ),
    "feature_signal": SweepParameter(
        "Feature signal",
        "How much a node's features say about its class, each on its own.",
        (0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    ),
    "interaction": SweepParameter(
        "Feature interaction",
        "How much of the class is hidden in pairs of features, which mean nothing one at a time.",
        (0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    ),
    "label_share": SweepParameter(
        "Share of labels",
        "The share of nodes whose class the models may learn from.",
        (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.8),
    ),
}


@dataclass(frozen=True)
class Experiment:
    """The results on split 0 of one generated graph. `baselines` holds test scores, in percent."""

    parameters: GeneratorParameters
    result: SplitResult
    term_importance: dict[str, float]  # each term's percentage of the scorer's decision margins
    baselines: dict[str, float]


def run_experiment(
    parameters: GeneratorParameters, scorer: str, networks: bool = True, progress: Progress = ignore_progress
) -> Experiment:
    """Fit and score the models on one generated graph. Without `networks`, skip the refiner and the GCN."""

    def compute_experiment() -> Experiment:
        graph = parameters.generate_graph()
        run = fit(graph, 0, scorer, refine=False, progress=scale_progress(progress, 0, 0.2))
        importance = compute_term_importance(run).set_index("Term")["Share"].to_dict()
        if networks:
            run = run.fit_refiner(progress=scale_progress(progress, 0.2, 0.7))
        names = [GCN, LABEL_PROPAGATION] if networks else [LABEL_PROPAGATION]
        scores = evaluate_baselines(graph, names, splits=[0], progress=scale_progress(progress, 0.7, 1))
        return Experiment(
            parameters, SplitResult.from_run(run, 0), importance, {name: scores[name][0] for name in names}
        )

    return get_or_compute(("trial", parameters, scorer, networks), compute_experiment)


def run_sweep(
    parameters: GeneratorParameters,
    parameter_name: str,
    scorer: str,
    progress: Progress = ignore_progress,
    completed: dict[float, Experiment] | None = None,
) -> list[Experiment]:
    """Run an experiment at each grid value of `parameter_name`, with the other `parameters` fixed.

    Each result is stored in `completed` as it finishes, and values already in `completed` are skipped.
    """
    if parameter_name not in SWEEP_PARAMETERS:
        raise make_unknown_error("parameter", parameter_name, SWEEP_PARAMETERS)
    completed = {} if completed is None else completed
    values = [value for value in SWEEP_PARAMETERS[parameter_name].grid if value not in completed]
    settings = [replace(parameters, **{parameter_name: value}) for value in values]  # type: ignore[arg-type]
    for index, experiment in run_tasks(_run_experiment_task, settings, shared=scorer, progress=progress):
        completed[values[index]] = experiment
    return [completed[value] for value in SWEEP_PARAMETERS[parameter_name].grid]


def tabulate_sweep(experiments: list[Experiment], parameter_name: str) -> pd.DataFrame:
    """Return a row per experiment: test scores, the gate, term importances and fitted weights."""
    return pd.DataFrame(
        {
            SWEEP_PARAMETERS[parameter_name].title: getattr(experiment.parameters, parameter_name),
            **get_test_scores(experiment),
            "Gated": experiment.result.final_test,
            "Gain on validation": experiment.result.gate and experiment.result.gate.gain,
            "Gate": "open" if experiment.result.gate_open else "closed",
            **{f"Share: {name}": percentage for name, percentage in experiment.term_importance.items()},
            **{f"Weight: {name}": weight for name, weight in experiment.result.weights.items()},
        }
        for experiment in experiments
    ).fillna(0)


def get_test_scores(experiment: Experiment) -> dict[str, float]:
    """Return each model's test score, by name."""
    refiner = experiment.result.refiner_test
    return (
        {"Scorer": experiment.result.scorer_test}
        | ({} if refiner is None else {"Refiner": refiner})
        | experiment.baselines
    )


def _run_experiment_task(scorer: str, parameters: GeneratorParameters) -> Experiment:
    return run_experiment(parameters, scorer, progress=report_task_progress)

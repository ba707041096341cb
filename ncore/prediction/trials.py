"""Running the trials of a validation plan, and collecting their out-of-fold predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ncore.core.gate import Gate
from ncore.core.splits import FOLD_COUNT
from ncore.nodes.refitting import refit_scorer
from ncore.nodes.run import Run
from ncore.nodes.scored_split import Stage
from ncore.runtime.progress import Progress, scale_progress
from ncore.validation.drift import sample_unlabelled_targets
from ncore.validation.out_of_fold import OutOfFold
from ncore.validation.plan import ValidationPlan
from ncore.validation.splitters import Trial
from ncore.validation.subsets import draw_node_sample, drop_inputs

_MAX_INNER_ROWS = 20_000  # training rows that measure the learning curve; a judgement call

type FitTrial = Callable[[Trial, bool, Progress], Run]  # the bool says whether to train a refiner


@dataclass(frozen=True, eq=False)
class TrialResult:
    test: OutOfFold
    val: OutOfFold | None  # set if the trial has a separate validation set for the gate
    unlabelled_probabilities: np.ndarray  # for the same sample of unlabelled rows in every trial
    inner: OutOfFold  # the scorer's cross-validation within the training rows
    scorer_test: OutOfFold  # the test rows without the refiner, to compare with `inner`
    ablated: OutOfFold | None  # the test rows under a scorer without the unconfirmed inputs
    ablated_probabilities: np.ndarray  # `unlabelled_probabilities` under that scorer; empty without one


def collect_out_of_fold(
    run: Run, nodes: np.ndarray, stage: Stage = "final", plan: ValidationPlan | None = None
) -> OutOfFold:
    """Return the predictions of `run` for held-out `nodes`. Without a `plan`, rows are independent."""
    nodes = nodes[np.argsort(run.graph.keys[nodes])]
    units, times = plan.get_sampling_units(nodes) if plan else (nodes, np.zeros(len(nodes)))
    return OutOfFold(run.graph.labels[nodes], *run.predict_nodes(nodes, stage), units, times)


def estimate_instability(trial_probabilities: Sequence[np.ndarray]) -> float:
    """Return the jackknife estimate of the fraction of prediction variance due to the training sample."""
    if len(trial_probabilities) < 2 or len(trial_probabilities[0]) < 2:
        return 0.0
    probabilities = np.stack(trial_probabilities)
    between_trials = (FOLD_COUNT - 1) * probabilities.var(0).sum(1).mean()
    return float(min(between_trials / (probabilities.var(1).sum(1).mean() + 1e-12), 1))


def run_trials(
    plan: ValidationPlan, fit_trial: FitTrial, refine: bool, progress: Progress
) -> tuple[list[TrialResult], Run | None]:
    """Return each trial's result, and the first trial's run, whose gate applies to the final model.

    No label is scored under a gate decision that it influenced: if the first trial's test rows also
    evaluated its gate, they are scored under the second trial's decision.
    """
    unlabelled = sample_unlabelled_targets(plan.graph)

    def collect_result(run: Run, trial: Trial, stage: Stage) -> TrialResult:
        val = None if trial.val is None else collect_out_of_fold(run, trial.val, stage, plan)
        test = collect_out_of_fold(run, trial.test, stage, plan)
        inner = collect_out_of_fold(run, draw_node_sample(run.graph, trial.train, _MAX_INNER_ROWS), "scorer")
        scorer_test = collect_out_of_fold(run, trial.test, "scorer")
        ablated, ablated_probabilities = None, np.empty(0)
        if unconfirmed := plan.graph.provenance.unconfirmed:
            ablated_run = refit_scorer(run, drop_inputs(run.graph, unconfirmed))
            ablated = collect_out_of_fold(ablated_run, trial.test, "scorer", plan)
            ablated_probabilities = ablated_run.predict_nodes(unlabelled, "scorer")[0]
        if plan.current_graph is not plan.graph and len(unlabelled):
            run = run.model.apply(plan.current_graph, run.split)
        probabilities = run.predict_nodes(unlabelled, stage)[0]
        return TrialResult(test, val, probabilities, inner, scorer_test, ablated, ablated_probabilities)

    results: list[TrialResult] = []
    gates: list[Gate | None] = []
    first_run = None
    for index, trial in enumerate(plan.trials):
        run = fit_trial(
            trial, refine, scale_progress(progress, index / len(plan.trials), (index + 1) / len(plan.trials))
        )
        if first_run is None:
            first_run, refine = run, run.gate_open
        results.append(collect_result(run, trial, "refiner" if refine and run.gate else "scorer"))
        gates.append(run.gate)
    if (
        first_run
        and refine
        and plan.trials[0].val is None
        and not any(gate and gate.open for gate in gates[1:2])
    ):
        results[0] = collect_result(first_run, plan.trials[0], "scorer")
    return results, first_run

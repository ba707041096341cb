"""`predict`: plan a hold-out, evaluate the gate and the quality on it, then fit on every label."""

from dataclasses import replace
from functools import partial

import numpy as np

from ncore.core.errors import InputError
from ncore.core.gate import DEFAULT_MARGIN
from ncore.core.graph import Graph, check_is_graph
from ncore.core.metrics import parse_metric, select_default_metric
from ncore.core.splits import Split
from ncore.core.times import Instant
from ncore.nodes.fitting import fit
from ncore.nodes.link_worth import LinkWorth, link_worth
from ncore.nodes.memory import check_prediction_memory
from ncore.nodes.model.drift import FeatureProfile
from ncore.nodes.run import Run
from ncore.output.findings import get_option_hint
from ncore.prediction.estimation import estimate_quality
from ncore.prediction.quality import Quality
from ncore.prediction.result import Prediction, find_rare_class
from ncore.prediction.trials import run_trials
from ncore.runtime.progress import Progress, ignore_progress, scale_progress
from ncore.runtime.threads import limit_blas_threads
from ncore.validation.as_of import describe_as_of
from ncore.validation.link_times import AsOfRule
from ncore.validation.plan import choose_splitter, plan_validation
from ncore.validation.splitters import Splitter, Trial
from ncore.validation.subsets import UNUSED_COLUMNS

# The first trial's model is final if it trained on this fraction of the labels. A judgement call.
_MIN_TRAIN_FRACTION = 0.95


def predict(
    graph: Graph,
    scorer: str = "evidence",
    *,
    as_of: Instant | None = None,
    latest_by: str | None = None,
    group_by: str | None = None,
    hold_out: str = "auto",
    metric: str | None = None,
    refine: bool = True,
    margin: float = DEFAULT_MARGIN,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Prediction:
    """Fit on all known labels, rank the unlabelled nodes, and estimate the quality of the result.

    By default the hold-out is chosen to resemble the unlabelled nodes: by date, by group, without links to
    labels, or at random. Columns that leak the label are dropped and named in `Prediction.warnings`.

    Parameters
    ----------
    graph
        A graph with labels of at least two classes.
    scorer
        "evidence" learns every term. "paper" is the published scorer.
    as_of
        The date of the predictions, or a column that holds each row's date. Later links are hidden, and
        other link dates are read as ages. The default is the latest date in the data.
    latest_by
        A date or numeric column. The labels with its highest values are held out.
    group_by
        A column. Rows that share a value are held out together.
    hold_out
        "auto", "random", or "unlinked" to cut the links between held-out and training rows.
    metric
        "accuracy", "balanced_accuracy", "macro_f1", "roc_auc" or "average_precision". The default is the
        graph's own metric, or one that suits its class balance.
    refine
        Whether to train the neural refiner, which is used only if it passes the gate.
    margin
        Percentage points by which the refiner must beat the scorer on held-out labels.
    seed
        Seed of the folds and the networks.
    device
        Where networks train: "auto", "cpu", "cuda" or "cuda:N".
    progress
        Called with the completed fraction and a description of the current step.

    Returns
    -------
    Prediction
        The ranked list, its reasons, the quality estimate and the fitted model.

    Raises
    ------
    InputError
        If the labels have fewer than two classes, an option is invalid, or more than one of `latest_by`,
        `group_by` and `hold_out="random"` is given.

    Examples
    --------
    >>> import ncore
    >>> prediction = ncore.predict(ncore.load("karate"), hold_out="random", refine=False)
    >>> prediction.quality.size
    34
    >>> estimate = prediction.quality.estimate
    >>> estimate.low < estimate.value <= estimate.high
    True
    """
    require_labels(graph)
    check_prediction_memory(graph, scorer, refine)
    progress(0, "Comparing the labelled rows with the rest")
    with limit_blas_threads():
        splitter = choose_splitter(graph, latest_by, group_by, hold_out, seed)
    return predict_with_splitter(
        graph,
        splitter,
        scorer,
        as_of=as_of,
        metric=metric,
        refine=refine,
        margin=margin,
        device=device,
        progress=progress,
    )


def predict_with_splitter(
    graph: Graph,
    splitter: Splitter,
    scorer: str = "evidence",
    *,
    as_of: Instant | None = None,
    metric: str | None = None,
    refine: bool = True,
    margin: float = DEFAULT_MARGIN,
    device: str = "auto",
    progress: Progress = ignore_progress,
) -> Prediction:
    """Run `predict` with the trials of `splitter`, whose `seed` also seeds the fits."""
    labelled = require_labels(graph)
    # The default metric depends on all labels, so that a hold-out cannot hide a rare class from it.
    metric = parse_metric(metric or graph.about.metric or select_default_metric(graph.labels[labelled]))
    with limit_blas_threads():
        plan = plan_validation(graph, splitter, as_of)
    check_prediction_memory(plan.graph, scorer, refine, len(plan.trials))
    fit_scorer = partial(fit, scorer=scorer, margin=margin, metric=metric, seed=splitter.seed, device=device)

    def fit_trial(trial: Trial, refine: bool, progress: Progress) -> Run:
        split = Split(trial.train, trial.test if trial.val is None else trial.val, trial.test[:0])
        folds = plan.splitter.assign_inner_folds(plan.graph, trial.train)
        return fit_scorer(plan.build_trial_graph(trial), split, refine=refine, folds=folds, progress=progress)

    trial_progress = _prefix_progress(scale_progress(progress, 0.02, 0.7), "Testing on held-out labels")
    results, first_run = run_trials(plan, fit_trial, refine, trial_progress)
    gate, gate_open = (first_run.gate, first_run.gate_open) if first_run else (None, False)
    model = ablation = None
    # A hold-out by date always refits, because the labels that its trials lack are the latest.
    if (
        first_run
        and not splitter.timeline
        and len(plan.trials[0].train) >= _MIN_TRAIN_FRACTION * len(labelled)
    ):
        model, ablation = first_run.model, link_worth(first_run)
    del first_run  # Free it before the final fit, so that two fits of a large graph are never held at once.
    with limit_blas_threads():
        quality = estimate_quality(plan, results, metric, gate)

    if model is None:
        final_progress = _prefix_progress(scale_progress(progress, 0.7, 1), "Fitting on all labels")
        scorer_fraction = 0.3 if gate_open else 1.0
        run = fit_trial(
            Trial(plan.labelled_nodes, None, labelled[:0]),
            False,
            scale_progress(final_progress, 0, scorer_fraction),
        )
        if gate_open:
            run = run.fit_refiner(device, scale_progress(final_progress, scorer_fraction, 1))
        run = run.replace_model_fields(gate=gate)
        ablation = link_worth(run)
        if plan.connectivity or plan.current_graph is not plan.graph:
            model = run.model  # It was fitted on other links than the unlabelled rows have.
    if model is not None:
        progress(0.9, "Scoring with all labels as evidence")
        run = model.apply(plan.current_graph)
    ranked_by = find_rare_class(quality.class_fractions, np.bincount(graph.labels[labelled]))
    notes = (_describe_link_gain(ablation, quality), *plan.notes) if ablation else plan.notes
    if plan.history:
        run = _record_as_of_rule(run, plan.history.dated.rule)
        notes += (describe_as_of(plan.history.current),)
    return Prediction(run, quality, ranked_by, notes=notes, cautions=run.warnings).store_in_model()


def require_labels(graph: Graph) -> np.ndarray:
    """Return the labelled nodes. Raise InputError unless they have at least two classes."""
    check_is_graph(graph)
    labelled = np.flatnonzero(graph.labels >= 0)
    if not len(labelled):
        raise InputError(
            f"The graph has no labels to learn from. Name the column of {get_option_hint('label')}."
        )
    if np.ptp(graph.labels[labelled]) == 0:
        raise InputError(
            f"Every label is {graph.classes[graph.labels[labelled[0]]]!r}, so there is nothing to tell "
            "apart. Label some nodes of another class too."
        )
    return labelled


def _record_as_of_rule(run: Run, rule: AsOfRule) -> Run:
    """Store how the model reads dates, and compare later graphs with the one that the predicted rows saw."""
    schema = run.model.schema
    if schema and UNUSED_COLUMNS in schema:  # The times decide what is visible, even if no age is a feature.
        schema = {**schema, UNUSED_COLUMNS: sorted({*schema[UNUSED_COLUMNS]} - {*rule.time_names})}
    return run.replace_model_fields(
        schema=schema,
        signature=replace(run.model.signature, as_of_rule=rule),
        profile=FeatureProfile.from_graph(run.graph, run.model.constants.encoder),
    )


def _describe_link_gain(ablation: LinkWorth, quality: Quality) -> str:
    """State whether the links helped, without scores if the quality estimate is withheld."""
    outcome = "helped" if ablation.links.is_significant else "did not clearly help"
    return ablation.sentence if quality.estimate else f"Among the labelled rows, the links {outcome}."


def _prefix_progress(progress: Progress, title: str) -> Progress:
    return lambda fraction, step: progress(
        fraction, f"{title} ({step[:1].lower()}{step[1:]})" if step else title
    )

"""`score`: the ranked list from a saved model, without refitting."""

from dataclasses import replace

import numpy as np

from ncore.core.errors import InputError
from ncore.core.findings import Finding
from ncore.core.graph import Graph, check_is_graph
from ncore.core.metrics import METRICS
from ncore.core.times import Instant
from ncore.nodes.run import Model, Run
from ncore.output.findings import (
    adapt_message,
    format_column_drift,
    format_drift_since_training,
    format_new_label_bias,
)
from ncore.prediction.quality import Quality, measure_quality
from ncore.prediction.record import PredictionRecord
from ncore.prediction.result import Prediction, find_rare_class
from ncore.prediction.trials import collect_out_of_fold
from ncore.runtime.progress import Progress, ignore_progress
from ncore.validation.as_of import NOTE_PREFIX, LabelledHistory, describe_as_of, resolve_as_of
from ncore.validation.connectivity import detect_connectivity_shift
from ncore.validation.drift import (
    DistributionShift,
    Moments,
    detect_connectivity_drop,
    detect_degree_drop,
    estimate_distribution_shift,
    sample_unlabelled_targets,
)
from ncore.validation.intervals import Estimate
from ncore.validation.link_times import AsOfRule
from ncore.validation.out_of_fold import OutOfFold, estimate_metrics
from ncore.validation.subsets import get_unlabelled_targets

_MIN_NEW_LABELS = 50  # from this many, new labels replace the estimate from training; a judgement call
_MIN_RESOLUTION_RATIO = 0.9  # to that in training, below which a model has lost evidence; a judgement call


def score(
    model: Model, graph: Graph, progress: Progress = ignore_progress, *, as_of: Instant | None = None
) -> Prediction:
    """Rank a graph's unlabelled nodes with a fitted model, and test it on labels that it did not train on.

    Nothing is refitted. The model's saved estimate, ranking class and threshold carry over. The estimate is
    replaced if there are at least 50 new labels, and withheld if the unlabelled nodes have drifted.

    Parameters
    ----------
    model
        `prediction.run.model`, or the result of `ncore.load_model`.
    graph
        The graph to score. `Model.read_graph` reads new files as the training files were read.
    progress
        Called with the completed fraction and a description of the current step.
    as_of
        The date of the predictions, or a column that holds each row's date. Later links are hidden. The
        default is the latest date in the data.

    Returns
    -------
    Prediction
        As from `predict`, with `shifts` and `new_labels` filled in.

    Raises
    ------
    InputError
        If `model` is not a `Model`, its saved estimate is damaged, or it cannot be applied to `graph`.

    Examples
    --------
    >>> import ncore
    >>> graph = ncore.load("karate")
    >>> run = ncore.fit(graph, refine=False)
    >>> prediction = ncore.score(run.model, graph)
    >>> prediction.new_labels.size == len(run.split.val) + len(run.split.test)
    True
    """
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a model, not a {type(model).__name__}. Give prediction.run.model, or open a file with "
            "ncore.load_model."
        )
    check_is_graph(graph)
    record = PredictionRecord.from_model(model)
    new_mask = (graph.labels >= 0) & ~model.get_trained_mask(graph)
    graph, labelled_view, new_nodes, date_notes = _apply_as_of(model, graph, new_mask, as_of)
    progress(0, "Scoring")
    drift, run = model.measure_drift(graph), model.apply(graph)
    shifts = {column: item.distance for column, item in drift.items()}
    quality = _carry_over_quality(record, run) if record else _build_empty_quality(run)
    # `model.warnings` includes those of the saved estimate, which `quality` repeats if they still apply.
    saved = [adapt_message(text, "python") for text in (record.cautions if record else model.warnings)]
    cautions = [*run.graph_warnings, *([format_column_drift(shifts)] if shifts else []), *saved]
    new_quality = None
    if len(new_nodes):
        progress(0.5, "Testing on the new labels")
        new_quality, finding = _evaluate_new_labels(run, labelled_view, new_nodes, labelled_view is graph)
    if new_quality and new_quality.estimate:
        saved_estimate = record and record.restore_quality(model).estimate
        if saved_estimate and new_quality.estimate.high < saved_estimate.low:
            cautions.insert(
                0,
                f"The model does worse on the new labels, {new_quality.estimate}, than was estimated in "
                f"training, {saved_estimate}. Fit it again.",
            )
        if record is None or new_quality.size >= _MIN_NEW_LABELS:
            # New labels often come from the flagged rows, and then do not represent the others.
            quality = (
                new_quality.withhold_estimate(format_new_label_bias(finding)) if finding else new_quality
            )
    ranked_by, threshold, notes = (
        (record.ranked_by, record.cut_off, record.notes)
        if record
        else (find_rare_class(quality.class_fractions, model.class_counts), None, ())
    )
    notes = (*(note for note in notes if not note.startswith(NOTE_PREFIX)), *date_notes)
    prediction = Prediction(run, quality, ranked_by, threshold, notes, tuple(cautions), drift, new_quality)
    return prediction.store_in_model()


def _apply_as_of(
    model: Model, graph: Graph, new_mask: np.ndarray, as_of: Instant | None
) -> tuple[Graph, Graph, np.ndarray, tuple[str, ...]]:
    """Return the unlabelled rows' view of `graph`, the new labels' view, their nodes, and notes."""
    rule = model.signature.as_of_rule
    if as_of is None and not (rule and rule.has_dates(graph)):
        return graph, graph, np.flatnonzero(new_mask), ()
    dated = resolve_as_of(graph, as_of, rule or AsOfRule.from_graph(graph))
    assert dated
    if rule is None:  # The model was fitted on absolute dates.
        view = dated.build_current_view(to_ages=False)
        return view, view, np.flatnonzero(new_mask), (describe_as_of(dated),)
    history, new_history = LabelledHistory(dated, graph.labels >= 0), LabelledHistory(dated, new_mask)
    view, notes = history.current.build_current_view(), (describe_as_of(history.current),)
    if new_mask.any() and new_history.label_date:  # New labels can have a later date than the old ones.
        history = new_history
    new_nodes = np.flatnonzero(new_mask & history.usable_mask) if new_mask.any() else np.flatnonzero(new_mask)
    is_current = not len(new_nodes) or history.is_current
    return view, view if is_current else history.build_view(new_nodes), new_nodes, notes


def _build_empty_quality(run: Run) -> Quality:
    counts = run.model.class_counts
    holdout, shift = OutOfFold.concatenate([], len(counts)), DistributionShift(counts / counts.sum())
    quality = measure_quality(holdout, run.graph.classes, shift, run.settings.metric, None, 0)
    message = "No quality estimate is given, because the model has none and no labels are new."
    return replace(quality.withhold_estimate(message), gate=run.gate)


def _evaluate_new_labels(
    run: Run, graph: Graph, new_nodes: np.ndarray, is_current: bool
) -> tuple[Quality, Finding | None]:
    """Return the quality on `new_nodes`, and any drift between them and the unlabelled rows.

    `run` scored each new label with its fold hidden. If the unlabelled rows have fewer links to labels than
    that leaves, the new labels are scored again with all of them hidden. `graph` has the links that they
    see, and `is_current` says that `run` read the same ones.
    """
    unlabelled_count, classes = len(get_unlabelled_targets(run.graph)), run.graph.classes
    tested_run = run
    if not unlabelled_count or detect_connectivity_shift(run.graph, new_nodes, run.split.train):
        labels = graph.labels.copy()
        labels[new_nodes] = -1
        tested_run = replace(run.model.apply(replace(graph, labels=labels)), graph=run.graph)
        run = tested_run if is_current else run
    elif not is_current:
        tested_run = run.model.apply(graph)
    holdout = collect_out_of_fold(tested_run, new_nodes)
    probabilities = run.probabilities[sample_unlabelled_targets(run.graph)]
    reference = Moments.from_probabilities(holdout.probabilities)
    shift = estimate_distribution_shift(
        holdout, reference, probabilities, classes, is_covariate_shift=not is_current
    )
    quality = measure_quality(
        holdout, classes, shift, run.settings.metric, run.positive_class, unlabelled_count
    )
    reason = "the model did not train on them, and they were hidden while they were scored"
    return replace(
        quality, strategy="new", description="the new labels", reason=reason, gate=run.gate
    ), shift.finding


def _measure_resolution(moments: Moments) -> float:
    """Return the variance of the class probabilities, as a fraction of that of perfect predictions."""
    means = np.array(moments.means[:-1])
    return float(sum(moments.variances[:-1]) / max(np.sum(means * (1 - means)), 1e-12))


def _carry_over_quality(record: PredictionRecord, run: Run) -> Quality:
    """Return the estimate from training, widened or withheld if the unlabelled rows have drifted."""
    quality, graph = record.restore_quality(run.model), run.graph
    quality = replace(quality, description=f"{quality.description}, in training")
    holdout, unlabelled = quality.holdout, sample_unlabelled_targets(graph)
    if quality.estimate is None or record.reference is None or not len(unlabelled) or not len(holdout):
        return quality
    is_dated = run.model.signature.as_of_rule is not None or run.model.forecast is not None
    shift = estimate_distribution_shift(
        holdout, record.reference, run.probabilities[unlabelled], graph.classes, is_covariate_shift=is_dated
    )
    # At a later as-of date the old labels are often omitted, which matters only if evidence is lost.
    resolution = _measure_resolution(Moments.from_probabilities(run.probabilities[unlabelled]))
    needs_labels = not is_dated or resolution < _MIN_RESOLUTION_RATIO * _measure_resolution(record.reference)
    finding = (
        (detect_connectivity_drop(graph, record.contact or 0) if needs_labels else None)
        # Fewer links lower a model's confidence, but usually by less than they lower its quality.
        or (detect_degree_drop(graph, record.degree or 0) if shift.confidence_change < 0 else None)
        or shift.finding
    )
    if finding:
        return quality.withhold_estimate(format_drift_since_training(finding))
    if not shift.is_significant:
        return quality
    # Extend each interval by as much as importance weighting moves its ends.
    plain, weighted = (
        estimate_metrics(holdout, METRICS, run.positive_class, row_weights=weights)
        for weights in (None, shift.compute_weights(holdout))
    )
    ranges = {
        metric: Estimate(*np.clip(np.add(estimate, weighted[metric]) - plain[metric], 0, 100).tolist())
        for metric, estimate in quality.ranges.items()
    }
    return replace(quality, ranges=ranges)

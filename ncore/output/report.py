"""A run's report as one self-contained HTML file, which makes no network request."""

import itertools
import math
import platform
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import jinja2
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ncore.analysis import slices, terms
from ncore.analysis.neighbourhood import build_evidence_graph
from ncore.core import homophily
from ncore.core.attributions import ItemKind
from ncore.core.edit import Edit
from ncore.core.explanation import Explanation, compute_lead
from ncore.core.gate import DEFAULT_MARGIN
from ncore.core.metrics import METRICS
from ncore.core.release import VERSION
from ncore.evaluation import Evaluation, gating, table
from ncore.evaluation.per_split import score_external_models
from ncore.nodes.comparison import Comparison
from ncore.nodes.external_model import ExternalModel
from ncore.nodes.gain_interval import compute_gain_interval
from ncore.nodes.run import Run
from ncore.output import wording
from ncore.output.figures.comparison import group_bars
from ncore.output.figures.explanation import plot_what_if, waterfall
from ncore.output.figures.gate import plot_gains
from ncore.output.figures.homophily import class_sizes, mixing, plot_homophily_scales
from ncore.output.figures.model import plot_ranked_bars
from ncore.output.figures.neighbourhood import format_legend, plot_evidence_graph
from ncore.output.figures.theme import CONFIG
from ncore.runtime.paths import write_file
from ncore.runtime.version import get_package_versions, hash_source
from ncore.validation.plan import check_random_split
from ncore.validation.subsets import get_unlabelled_targets

_MAX_EVIDENCE_ROWS = 8
_PARTS = {"train": "Training, cross-validated", "val": "Validation", "test": "Test"}
_FONT = {"family": "system-ui, sans-serif", "size": 13, "color": "#1F2633"}


def write_report(path: Path | str, run: Run, **options: Any) -> None:
    """Write the result of `render_report` to `path` atomically."""
    write_file(path, render_report(run, **options).encode())


def render_report(
    run: Run,
    *,
    nodes: Sequence[int | str] = (),
    rival: int | None = None,
    evaluation: Evaluation | None = None,
    outside: Sequence[ExternalModel] = (),
    source: Sequence[str] = (),
    edit: Edit | None = None,
    is_provisional: bool = False,
) -> str:
    """Return the HTML report: the graph, the results, the gate, and explanations of `nodes`.

    `nodes` defaults to three examples, and `rival` to each node's runner-up class. `evaluation` adds the
    results over all splits, and `outside` adds external models. `source` holds the command-line arguments
    that select the graph. `edit` adds a What if to its node's section, and `is_provisional` states that the
    refiner's training has not finished.
    """
    graph, chart_ids = run.graph, itertools.count()
    node_indices = [graph.index(node) for node in nodes]
    captions = dict.fromkeys(node_indices, "") or _select_example_nodes(run)
    evaluation = None if run.adjustments else evaluation
    outside = () if run.adjustments else outside
    comparisons = [model.compare_with(run) for model in outside]
    importance = terms.compute_term_importance(run).sort_values("Share", ascending=False, kind="stable")

    def render_chart(figure: go.Figure) -> Markup:
        options = {"config": CONFIG | {"displayModeBar": False}, "div_id": f"chart-{next(chart_ids)}"}
        figure.update_layout(font=_FONT)
        return Markup(figure.to_html(full_html=False, include_plotlyjs=False, validate=False, **options))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ncore.output"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"chart": render_chart, "cell": _format_cell}
    homophily_values = graph.derived(homophily.compute_homophily)
    return environment.get_template("report.html").render(
        run=run,
        is_provisional=is_provisional,
        warnings=collect_warnings(run),
        graph=graph,
        metric=METRICS[run.settings.metric],
        class_sizes=class_sizes(graph),
        verdict=homophily.describe_graph_homophily(graph),
        measures=homophily.MEASURES.values(),
        scales=plot_homophily_scales(homophily_values),
        term_meanings={name: run.describe_term(name) for name in importance["Term"]},
        mixing=mixing(graph) if homophily_values["edge"] is not None else None,
        results=tabulate_results(run, comparisons),
        compared=[_build_comparison_section(comparison) for comparison in comparisons],
        shares=plot_ranked_bars(importance["Term"], importance["Share"], "{:.0f}%"),
        interval=compute_gain_interval(run.gate) if run.gate and run.gate.metric == "accuracy" else None,
        splits=evaluation
        and _build_splits_section(evaluation, score_external_models(outside, graph, evaluation)),
        explained=[
            _build_explanation_section(run, node, rival, edit) | {"caption": caption}
            for node, caption in captions.items()
        ],
        command=_build_command(
            run,
            node_indices,
            rival,
            evaluation is not None,
            source and [*source, *_format_prediction_options(outside)],
        ),
        settings=_list_settings(run),
        versions={"ncore": VERSION, "Python": platform.python_version(), **get_package_versions()},
        source_digest=hash_source(),
        written=datetime.now(UTC),
        plotly=Markup(get_plotlyjs()),
    )


def collect_warnings(run: Run) -> tuple[str, ...]:
    """Return the run's warnings, and any about a split that makes its test scores optimistic."""
    return run.warnings + (run.graph.derived(check_random_split) if len(run.split.test) else ())


def _select_example_nodes(run: Run) -> dict[int, str]:
    """Return captions for the nodes of maximum, median and minimum confidence, unlabelled if possible."""
    nodes = get_unlabelled_targets(run.graph)
    nodes = nodes if len(nodes) else terms.sample_predicted_nodes(run)
    ranked = nodes[np.argsort(-run.confidence[nodes], kind="stable")].tolist()
    return {
        ranked[0]: "a sure decision",
        ranked[len(ranked) // 2]: "a typical one",
        ranked[-1]: "a close call",
    }


def tabulate_results(run: Run, comparisons: Sequence[Comparison] = ()) -> pd.DataFrame:
    """Return each model's score on each part of the split. An adjusted run has only training scores."""
    parts = [
        part for part in _PARTS if len(getattr(run.split, part)) and (part == "train" or not run.adjustments)
    ]
    rows = {"Adjusted scorer" if run.adjustments else "Scorer": [run.score(part, "scorer") for part in parts]}
    if run.refinement:
        rows["Refiner"] = [run.score(part, "refiner") for part in parts]
        rows["Gated: the result"] = rows["Refiner" if run.gate_open else "Scorer"]
    for comparison in comparisons:
        external_scores = comparison.scores.iloc[1]
        rows[f"{external_scores['Model']} (yours)"] = [
            external_scores.get(_PARTS[part], math.nan) for part in parts
        ]
    rows["Majority guess"] = [run.score_majority_baseline(part) for part in parts]
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=[_PARTS[part] for part in parts])
    return frame.rename_axis("Model").reset_index()


def _build_comparison_section(comparison: Comparison) -> dict[str, Any]:
    significance = wording.describe_significance(comparison.gate.gain, *comparison.interval())
    return {
        "name": comparison.challenger.name,
        "warnings": comparison.warnings,
        "summary": f"{comparison.verdict} {significance} {wording.describe_disagreement(comparison)}",
        "figures": [group_bars(comparison, grouping) for grouping in slices.COMPARISON_GROUPINGS],
    }


def _format_prediction_options(outside: Sequence[ExternalModel]) -> list[str]:
    return [argument for model in outside for argument in ("--predictions", model.file_name or "FILE")]


def _build_splits_section(evaluation: Evaluation, external_scores: dict[str, list[float]]) -> dict[str, Any]:
    rows = table.build_accuracy_table([evaluation], {evaluation.graph: external_scores})
    section: dict[str, Any] = {"table": rows, "notes": table.build_table_notes([evaluation])}
    if not evaluation.has_refiner:
        return section | {"gains": None}
    decisions = gating.tabulate_decisions(evaluation, evaluation.margin)
    decision_table = decisions.filter(regex="^(Split|Gain|Gate)$|, ")
    return section | {"gains": plot_gains(decisions, evaluation.margin), "decisions": decision_table}


def tabulate_evidence(explanation: Explanation) -> pd.DataFrame:
    winner, rival, rows = explanation.predicted, explanation.rival, []
    for item in wording.select_top_evidence(explanation, get_args(ItemKind), _MAX_EVIDENCE_ROWS):
        margin = compute_lead(item, winner, rival)
        favoured = explanation.classes[winner if margin > 0 else rival]
        rows.append(
            (
                item.name,
                ", ".join(item.terms),
                favoured,
                wording.format_contribution(abs(margin), item.is_estimate),
            )
        )
    return pd.DataFrame(rows, columns=["Strongest evidence", "Through", "Speaks for", "By"])


def _build_explanation_section(
    run: Run, node: int, rival_class: int | None, edit: Edit | None
) -> dict[str, Any]:
    explanation = run.explain(node, rival=rival_class)
    rival, evidence, what_if = explanation.rival, tabulate_evidence(explanation), None

    def plot_graph(edit: Edit | None = None, edited: Explanation | None = None) -> dict[str, Any] | None:
        if not run.graph.degrees[node]:
            return None
        cited = build_evidence_graph(run.graph, node, explanation, edited=edited)
        return {"figure": plot_evidence_graph(run, cited, edit), "legend": Markup(format_legend(run, cited))}

    if edit and edit.node == node:
        outcome, edited = wording.compare_edit(run.apply_edit(edit), node, explanation, _quote_name)
        what_if = {
            "summary": f"{wording.describe_edit(run.graph, edit, _quote_name)}. {outcome}",
            "graph": plot_graph(edit, edited),
            "waterfall": plot_what_if(explanation, edited),
        }
    has_estimates = any(text.startswith("≈") for text in evidence["By"])
    return {
        "name": wording.format_node(run.graph, node),
        "summary": f"{wording.describe_outcome(run, node, _quote_name)} "
        f"{wording.describe_reasons(explanation, rival, _quote_name)}",
        "waterfall": waterfall(explanation, rival),
        "graph": plot_graph(),
        "what_if": what_if,
        "evidence": evidence,
        "notes": explanation.notes + (wording.ESTIMATE_NOTE,) * has_estimates,
    }


def _build_command(
    run: Run, nodes: Sequence[int], rival: int | None, all_splits: bool, source: Sequence[str]
) -> str | None:
    """Return the command that reproduces the report, or None if the CLI cannot express the run's settings."""
    settings = run.settings
    if (
        not source
        or settings.split is None
        or settings.weights
        or settings.seed
        or run.model.has_external_refiner
    ):
        return None
    arguments = ["ncore", "report", *source, "--split", str(settings.split), "--scorer", settings.scorer]
    arguments += ["--metric", settings.metric]
    arguments += ["--margin", repr(settings.margin)] if settings.margin != DEFAULT_MARGIN else []
    arguments += [] if run.refinement or run.adjustments else ["--no-refiner"]
    arguments += ["--all-splits"] if all_splits else []
    arguments += [
        argument
        for name, factor in run.adjustments.items()
        for argument in ("--adjust", f"{name}={factor!r}")
    ]
    arguments += [argument for node in nodes for argument in ("--node", run.graph.ids[node])]
    arguments += [] if rival is None else ["--against", run.graph.classes[rival]]
    return shlex.join([*arguments, "--out", "report.html"])


def _list_settings(run: Run) -> dict[str, object]:
    settings, split, refiner = run.settings, run.split, run.model.refiner
    sizes = f"{len(split.train):,} training, {len(split.val):,} validation and {len(split.test):,} test nodes"
    weights = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in run.fitted.weights.items())
    return {
        "Scorer": settings.scorer,
        "Split": f"{'given by hand' if settings.split is None else settings.split}: {sizes}",
        "Metric": METRICS[settings.metric],
        "Gate's margin": f"{settings.margin:g} points",
        "Seed": settings.seed,
        "Refiner": refiner.design if refiner else "your own function" if run.refinement else "not trained",
        **({"Weights": weights} if settings.scorer == "paper" else {}),
        "Graph's SHA-256": run.graph.digest,
    }


def _quote_name(name: str) -> str:
    return f"“{name}”"


def _format_cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    return f"{value:.2f}".replace("-", "−") if isinstance(value, float) else str(value)

"""The Accuracy page: both scorers, baselines and published results, on one graph or several."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from ncore.core.metrics import METRICS
from ncore.data import catalogue
from ncore.evaluation import Evaluation, paired_test, per_split
from ncore.evaluation.baselines import BASELINES, list_baselines
from ncore.evaluation.per_split import score_external_models
from ncore.evaluation.table import (
    BEST_MARK,
    build_accuracy_table,
    build_table_notes,
    get_published_scores,
    get_row_stages,
    mark_best_scores,
    to_latex,
    to_markdown,
)
from ncore.nodes.scorers import SCORERS
from ncore.output.figures.accuracy import plot_split_scores
from ncore.runtime import background
from ncore.ui import evaluations as evaluation_jobs
from ncore.ui import external_models, navigation, polling, widgets
from ncore.ui.evaluations import GraphSource, Stage
from ncore.ui.headline import render_headline
from ncore.ui.selection import Selection
from ncore.ui.text import escape, format_count
from ncore.ui.url_state import bind_param

type BaselineScores = dict[str, dict[str, list[float]]]  # by graph, then by baseline

_PAPER_GRAPHS = ("texas", "cornell", "wisconsin", "actor", "cora", "pubmed")
_NETWORKS = ("MLP", "GCN")
_REFINER, _BASELINES, _PUBLISHED = EXTRAS = ("Refiner and gate", "Baselines", "Published figures")
_ROW_LEGEND = (
    "**Scorer** is the explainable score alone. **+ refiner** always adds the neural network. "
    "**Gated** adds it only where it won on validation nodes, and is the method's result."
)


def render_page(selection: Selection) -> None:
    st.title("Accuracy", anchor=False)
    tabs = ["This graph", "A table of several graphs"]
    with widgets.enter_open_tab(tabs, "accuracy tabs") as label:
        if label == tabs[0]:
            _render_selected_graph(selection)
        else:
            _render_multi_graph_table()


def _render_selected_graph(selection: Selection) -> None:
    if selection.model:
        st.info("This page fits models afresh. Predictions tests a saved one on new labels.")
        navigation.render_link("predictions", "Go to Predictions")
        return
    summary_slot = st.container()
    with st.container():
        evaluation_jobs.render_adjustment_note(selection)
        evaluations, baselines = _poll_evaluations(selection)
    selected = next((item for item in evaluations if item.scorer == selection.scorer), None)
    if selected is None:
        return
    if math.isnan(selected.summary().mean):
        reason = "no test nodes" if not selected.splits[0].test_size else "test nodes of one class only"
        summary_slot.info(f"This graph has {reason}, so there is no test score.")
        table = per_split.tabulate_validation_scores(selected)
        columns = widgets.format_number_columns(table.select_dtypes(float), "%.1f")
        widgets.render_table(table, "scores", column_config=columns, height="content")
        return
    baseline_scores = baselines.get(selected.graph, {})
    with summary_slot:
        _render_summary(selected, baseline_scores, len(list_baselines(selection.graph)))
    uploaded = external_models.get_models(selection).values()
    rows = baseline_scores | score_external_models(uploaded, selection.graph, selected)
    scores = per_split.tabulate_scores_by_split(evaluations, rows)
    widgets.render_chart(
        plot_split_scores(scores, get_published_scores(selected), selected.metric, get_row_stages(selected)),
        "accuracy strips",
        alt="Test scores by model",
    )
    descriptions = (f"**{name}:** {BASELINES[name].description}" for name in baseline_scores)
    st.subheader("By split", anchor=False, help="\n\n".join([_ROW_LEGEND, *descriptions]))
    _render_score_table(per_split.add_summary_column(scores), "accuracy by split")
    _render_exports(
        build_accuracy_table(evaluations, {selected.graph: rows}), build_table_notes(evaluations), "accuracy"
    )


def _poll_evaluations(selection: Selection) -> tuple[list[Evaluation], BaselineScores]:
    run = selection.poll_scorer_run()
    if run is None:
        return [], {}
    widgets.render_warnings(selection.collect_warnings(run))
    scorers = sorted(SCORERS, key=lambda name: name != selection.scorer)
    stages = _build_stages(
        [GraphSource.from_selection(selection)], scorers, True, include_baselines=len(run.split.test) > 0
    )
    if evaluation_jobs.confirm_start(selection, evaluation_jobs.make_plan_key(stages)):
        return _merge_results(evaluation_jobs.poll_stages(stages, "Filling in the rows"))
    evaluation = evaluation_jobs.evaluate_selected_split(selection, selection.get_refined_run() or run)
    return [evaluation] if evaluation else [], {}


def _build_stages(
    sources: Sequence[GraphSource], scorers: Sequence[str], refine: bool, include_baselines: bool
) -> list[Stage]:
    """Return the stages in execution order: the fast ones first, then those that train networks."""
    names = list(BASELINES) if include_baselines else []
    stages = [
        evaluation_jobs.make_scorer_stage(source, scorer, False) for scorer in scorers for source in sources
    ]
    stages += [
        evaluation_jobs.make_baseline_stage(source, name)
        for name in names
        if name not in _NETWORKS
        for source in sources
    ]
    stages += [
        evaluation_jobs.make_scorer_stage(source, scorer, True)
        for scorer in scorers
        if refine
        for source in sources
    ]
    return stages + [
        evaluation_jobs.make_baseline_stage(source, name)
        for name in names
        if name in _NETWORKS
        for source in sources
    ]


def _merge_results(results: Sequence[Any]) -> tuple[list[Evaluation], BaselineScores]:
    """Split `results` into evaluations and baseline scores. A refined evaluation replaces the scorer's."""
    evaluations = {}
    baselines: BaselineScores = {}
    for result in results:
        if isinstance(result, Evaluation):
            evaluations[result.graph, result.scorer] = result
        else:
            for graph, scores in result.items():
                baselines.setdefault(graph, {}).update(scores)
    return sorted(evaluations.values(), key=lambda item: SCORERS.index(item.scorer)), baselines


def _render_summary(evaluation: Evaluation, baselines: dict[str, list[float]], baseline_count: int) -> None:
    (mean, deviation), splits = evaluation.summary(), evaluation.splits
    scope = f"split {splits[0].split}" if len(splits) == 1 else format_count(len(splits), "split")
    model = f"the {evaluation.scorer} scorer {'with its gate' if evaluation.has_refiner else 'alone'}"
    render_headline(
        f"{METRICS[evaluation.metric]} on test nodes, {scope}",
        f"{mean:.1f}%" + f" ± {deviation:.1f}" * (len(splits) > 1),
        _describe_lead(evaluation, baselines, baseline_count) if baselines else "",
        f"The score of {model}, which is highlighted below."
        + " ± is one standard deviation." * (len(splits) > 1),
    )


def _describe_lead(evaluation: Evaluation, baselines: dict[str, list[float]], baseline_count: int) -> str:
    comparisons = {
        name: paired_test.compare_with_evaluation(evaluation, scores) for name, scores in baselines.items()
    }
    name, comparison = min(comparisons.items(), key=lambda entry: entry[1].difference)
    best_baseline = f"the best baseline{'' if len(baselines) == baseline_count else ' so far'}, {name}"
    if round(comparison.difference, 1) == 0:
        return f"Level with {best_baseline}"
    significance_note = ": not significant" if comparison.p_value >= 0.05 else ""
    direction = "above" if comparison.difference > 0 else "below"
    return f"{abs(comparison.difference):.1f} points {direction} {best_baseline}{significance_note}"


def _render_multi_graph_table() -> None:
    titles = {name: entry.title for name, entry in catalogue.CATALOGUE.items() if entry.labelled}
    help_text = "Both scorers are tested on ten splits of each. The paper's six graphs are preset."
    names = st.multiselect(
        "Graphs", list(titles), _PAPER_GRAPHS, titles.__getitem__, help=help_text, **bind_param("graphs")
    )
    extras = st.pills(
        "Include",
        EXTRAS,
        selection_mode="multi",
        help=_ROW_LEGEND,
        default=[_REFINER, _PUBLISHED],
        **bind_param("rows"),
    )
    sources = [GraphSource(name, titles[name], partial(catalogue.load, name)) for name in names]
    stages = _build_stages(sources, SCORERS, _REFINER in extras, _BASELINES in extras)
    polling.supersede_job("accuracy table", evaluation_jobs.make_plan_key(stages))
    if not names:
        st.info("Choose at least one graph.")
        return
    results = evaluation_jobs.get_results(stages)
    if background.find_job(evaluation_jobs.make_plan_key(stages)) or (
        len(results) < len(stages) and _confirm_build(names, results)
    ):
        results = evaluation_jobs.poll_stages(stages, "Building the table")
    if not results:
        return
    evaluations, baselines = _merge_results(results)
    table = build_accuracy_table(evaluations, baselines, published=_PUBLISHED in extras)
    footnotes = build_table_notes(evaluations, published=_PUBLISHED in extras)
    if len(results) < len(stages):
        footnotes.insert(0, "Unfinished: some scores are still missing.")
        st.warning(footnotes[0], icon=":material/hourglass_top:")
    _render_score_table(table, "accuracy table")
    _render_exports(table, footnotes, "accuracy-table")


def _confirm_build(names: Sequence[str], results: Sequence[Any]) -> bool:
    slot = st.empty()
    missing = [catalogue.CATALOGUE[name].title for name in names if not catalogue.is_available(name)]
    download = f"This downloads {', '.join(missing)}. " if missing else ""
    with slot.container():
        confirmed = st.button(
            "Add the missing scores" if results else "Build the table",
            type="primary",
            icon=":material/play_arrow:",
            help="The scorers' rows come first. The work goes on if you leave, and finished runs are kept.",
        )
        st.caption(f"{download}Networks can take many minutes.")
    if confirmed:
        slot.empty()
    return confirmed


def _render_score_table(table: pd.DataFrame, name: str) -> None:
    """Render `table`, which has a row for each model, with the best score of each column marked."""
    display_table = mark_best_scores(table)
    columns = widgets.fit_column_widths(display_table)
    columns["Model"]["pinned"] = True
    st.dataframe(
        display_table.style.map(lambda cell: "font-weight: bold" * cell.endswith(BEST_MARK)),
        hide_index=True,
        column_config=columns,
        height="content",
        key=name,
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(f"{BEST_MARK} best in its column", width="content")
        widgets.render_csv_download(lambda: table, name, "Download CSV")


def _render_exports(table: pd.DataFrame, footnotes: Sequence[str], name: str) -> None:
    formats = ("Markdown", to_markdown(table, footnotes), "md"), ("LaTeX", to_latex(table, footnotes), "tex")
    with st.container(horizontal=True):
        with st.popover("Notes", icon=":material/info:"):
            st.markdown("\n\n".join(map(escape, footnotes)))
        for format_name, text, suffix in formats:
            st.download_button(
                f"Download {format_name}",
                text,
                f"{name}.{suffix}",
                on_click="ignore",
                icon=":material/download:",
            )
        with st.popover("Copy as text", icon=":material/content_copy:"):
            for format_name, text, _ in formats:
                st.code(text, format_name.lower())

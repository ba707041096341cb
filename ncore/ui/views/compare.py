"""The Compare page: the gate applied to any two models, and the groups and nodes on which they disagree."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import streamlit as st

from ncore.analysis.slices import COMPARISON_GROUPINGS
from ncore.core.metrics import METRICS
from ncore.evaluation.baselines import list_baselines
from ncore.evaluation.runner import predict_baseline
from ncore.nodes.cached import fit_cached
from ncore.nodes.comparison import Comparison, ModelOutput
from ncore.nodes.run import Run
from ncore.nodes.scorers import SCORERS
from ncore.output import wording
from ncore.output.figures.comparison import disagreement_map, group_bars
from ncore.output.glossary import format_definitions
from ncore.runtime.progress import Progress
from ncore.ui import evaluations, external_models, navigation, polling, refiner_status, search, widgets
from ncore.ui.headline import render_headline
from ncore.ui.row_list import render_row_list
from ncore.ui.selection import Selection
from ncore.ui.text import escape
from ncore.ui.url_state import bind_param

_REFERENCE_KEY, _CHALLENGER_KEY = "reference", "challenger"
_MAX_LISTED_ROWS = 200  # the browser lays out every row
_GATED_MODEL_NAME, _UPLOAD_SUFFIX, _DEFAULT_CHALLENGER = "ncore", " (uploaded)", "Label propagation"
_VARIANTS = {" scorer": False, " + refiner": True}  # the suffix of a model's name → whether it is refined


def render_page(selection: Selection) -> None:
    navigation.open_requested_explanation(selection.graph)
    st.title("Compare", anchor=False, help="Does another model beat this one, and on which nodes?")
    run = selection.poll_scorer_run()
    if run is None:
        return
    run = selection.get_refined_run() or run
    if not len(run.split.val) + len(run.split.test):
        reason = (
            "A saved model reads every known label"
            if selection.model
            else "This split has training labels only"
        )
        st.info(f"{reason}, so none is left to compare two models on.")
        return
    builtin_models, uploaded = _list_builtin_models(selection, run), external_models.get_models(selection)
    with st.expander("Bring your own model", icon=":material/upload:"):
        if uploaded_name := external_models.render_uploader(selection, run):
            st.session_state[_CHALLENGER_KEY] = uploaded_name + _UPLOAD_SUFFIX
            st.rerun()
    left, right = st.columns(2)
    help_text = f"“{_GATED_MODEL_NAME}” is the chosen scorer, with its refiner if the gate let that in."
    reference_name = left.selectbox(
        "Model to beat",
        [_GATED_MODEL_NAME, *builtin_models],
        help=help_text,
        **bind_param(_REFERENCE_KEY),
    )
    builtin_challengers = [
        _DEFAULT_CHALLENGER,
        *(name for name in builtin_models if name != _DEFAULT_CHALLENGER),
        _GATED_MODEL_NAME,
    ]
    challengers = [*builtin_challengers, *(name + _UPLOAD_SUFFIX for name in uploaded)]
    challenger_name = right.selectbox(
        "Challenger",
        challengers,
        help=format_definitions("Label propagation", "GCN"),
        **bind_param(_CHALLENGER_KEY),
    )
    if reference_name == challenger_name:
        st.info("Choose two different models.")
        return

    def poll_model(name: str) -> ModelOutput | None:
        if name == _GATED_MODEL_NAME:
            return ModelOutput.from_run(name, run)
        return polling.poll_job(
            ("entrant", *selection.key[:2], name), builtin_models[name], f"Fitting {name}", timeout=2
        )

    with st.container():
        evaluations.render_adjustment_note(selection)
        if _GATED_MODEL_NAME in (reference_name, challenger_name):
            refiner_status.render_provisional_note(selection, run)
        reference, comparison = poll_model(reference_name), None
        if reference and challenger_name not in builtin_challengers:
            comparison = uploaded[challenger_name.removesuffix(_UPLOAD_SUFFIX)].compare_with(run, reference)
        elif reference and (challenger := poll_model(challenger_name)):
            comparison = Comparison(run, reference, challenger)
    if comparison:
        widgets.render_warnings([*comparison.warnings, *selection.collect_warnings(run)])
        _render_verdict(selection, comparison)
        scorers = {_GATED_MODEL_NAME: selection.scorer}
        scorers |= {scorer + suffix: scorer for scorer in SCORERS for suffix in _VARIANTS}
        scorer = scorers.get(reference_name) or scorers.get(challenger_name, selection.scorer)
        _render_differences(selection, comparison, scorer)


def _list_builtin_models(selection: Selection, run: Run) -> dict[str, Callable[[Progress], ModelOutput]]:
    """Return a fit function for each built-in model, by its name in the accuracy table."""

    def fit_scorer(name: str, scorer: str, refine: bool, progress: Progress) -> ModelOutput:
        fitted = fit_cached(
            selection.graph,
            selection.split,
            scorer,
            refine=refine,
            persist=not selection.is_upload,
            progress=progress,
        )
        return ModelOutput.from_run(name, fitted, "refiner" if refine else "scorer")

    def fit_baseline(name: str, progress: Progress) -> ModelOutput:
        return ModelOutput.from_probabilities(
            name, predict_baseline(run.graph, run.split.train, name, progress)
        )

    return {
        scorer + suffix: partial(fit_scorer, scorer + suffix, scorer, refine)
        for scorer in SCORERS
        for suffix, refine in _VARIANTS.items()
        if len(run.split.val) or not refine
    } | {name: partial(fit_baseline, name) for name in list_baselines(run.graph)}


def _render_verdict(selection: Selection, comparison: Comparison) -> None:
    gate, name = comparison.gate, escape(comparison.challenger.name)
    left, right = st.container(key="wrapping_verdict").columns(2, gap="large")
    with left:
        if not math.isnan(gate.gain):
            key = "comparison interval", *selection.key, comparison.reference.name, name, gate
            headline_slot = st.container()
            interval = polling.poll_job(key, comparison.interval, "Measuring the gain's uncertainty")
            with headline_slot:
                render_headline(
                    "Challenger's validation gain",
                    f"{gate.gain:+.2f} points".replace("-", "−"),
                    _format_interval(*interval) if interval else "",
                    wording.describe_significance(gate.gain, *interval) if interval else None,
                )
        colour, outcome = ("primary", "passes") if gate.open else ("gray", "does not pass")
        st.markdown(
            f":{colour}-badge[{name} {outcome} the gate]",
            help=escape(comparison.verdict),
            width="content",
            wrap=False,  # adds a focusable help button
        )
    with right:
        scores = comparison.scores.rename(columns={"Model": f"{METRICS[gate.metric]} (%)"})
        formats = dict.fromkeys(("Validation", "Test"), "{:.2f}".format)
        render_row_list(scores, None, "comparison", "Scores of both models", formats=formats)
        widgets.render_csv_download(lambda: comparison.scores.round(2), "comparison", "Download CSV")


def _format_interval(low: float, high: float) -> str:
    if math.isnan(low + high):
        return ""
    return f"95% interval {low:+.1f} to {high:+.1f}".replace("-", "−") + ": not significant" * (
        low <= 0 <= high
    )


def _render_differences(selection: Selection, comparison: Comparison, scorer: str) -> None:
    """Render the disagreements. A click on a node opens its explanation by `scorer`."""
    graph, subset = selection.graph, "test" if len(comparison.run.split.test) else "validation"
    usage = f"Click a node or a row for the {scorer} scorer's explanation."
    st.subheader(
        "Disagreements", anchor=False, help=f"{escape(wording.describe_disagreement(comparison))} {usage}"
    )
    left, right = st.container(key="wrapping_differences").columns(2, gap="large")
    with left:
        grouping = st.segmented_control(
            f"{subset.capitalize()} accuracy by",
            COMPARISON_GROUPINGS,
            default="Class",
            required=True,
            help="Each group's nodes are counted in brackets. Local homophily is the share of a node's "
            "neighbours that have its class.",
            **bind_param("compare_by"),
        )
        widgets.render_chart(
            group_bars(comparison, grouping or "Class"), "compare_groups", alt="Accuracy by group"
        )

    if not len(comparison.disagreement_indices):
        st.info(wording.describe_disagreement(comparison))
        return

    def open_node(nodes: np.ndarray, node: int) -> None:
        search.store_node_list(graph, nodes)
        navigation.request_explanation(node, scorer=scorer)

    with right:
        if layout := selection.poll_layout():
            widgets.render_chart(
                disagreement_map(comparison, layout),
                "compare_map",
                alt="Map of disagreements",
                on_click=lambda points: open_node(comparison.disagreement_indices, points[0]),
                zoom=True,
            )
            if sampling_note := layout.describe_sampling(graph):
                st.caption(sampling_note)
    _render_disagreement_list(comparison, open_node)


@st.fragment
def _render_disagreement_list(comparison: Comparison, open_node: Callable[[np.ndarray, int], None]) -> None:
    """Render the filter and the list, as a fragment so that filtering does not rebuild the map."""
    graph = comparison.run.graph
    navigation.open_requested_explanation(graph)
    rows = _select_rows(comparison)
    nodes, table = comparison.disagreement_indices[rows], comparison.disagreements().iloc[rows]
    shown_nodes = nodes[:_MAX_LISTED_ROWS].tolist()
    display_table = table.head(_MAX_LISTED_ROWS).drop(columns="Name", errors="ignore")
    display_table["Node"] = [graph.node_name(node) for node in shown_nodes]
    label = "Disagreements, sharpest first"
    render_row_list(display_table, shown_nodes, "disagreements", label, partial(open_node, nodes))
    note = f" (all {len(table):,} rows; the first {_MAX_LISTED_ROWS} are shown)"
    label = "Download CSV" + note * (len(table) > _MAX_LISTED_ROWS)
    widgets.render_csv_download(lambda: table, "disagreements", label)


def _select_rows(comparison: Comparison) -> np.ndarray:
    """Render the filter by correct model, and return the selected indices of `disagreement_indices`."""
    nodes = comparison.disagreement_indices
    labels = comparison.run.graph.labels[nodes]
    reference, challenger = (
        model.predictions[nodes] == labels for model in (comparison.reference, comparison.challenger)
    )
    masks = {
        "All": np.ones(len(nodes), bool),
        "Challenger is right": challenger,
        "Model to beat is right": reference,
        "Both are wrong": (labels >= 0) & ~reference & ~challenger,
    }
    is_uploaded = comparison.challenger.name + _UPLOAD_SUFFIX == st.session_state[_CHALLENGER_KEY]
    with st.container(horizontal=True, vertical_alignment="center"):
        # The labels hold no counts, because the URL stores them.
        choice = st.pills(
            "Show",
            list(masks),
            default="All",
            required=True,
            format_func=lambda name: name.replace("Challenger", "My model") if is_uploaded else name,
            label_visibility="collapsed",
            **bind_param("right"),
        )
        rows = np.flatnonzero(masks[choice or "All"])
        st.caption(f"{len(rows):,} of {len(nodes):,}", width="content")
    return rows

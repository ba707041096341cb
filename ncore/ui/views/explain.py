"""The Explain page: the explanation of one node's prediction."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import streamlit as st

from ncore.analysis import counterfactuals, slices
from ncore.analysis.curves import has_curves
from ncore.analysis.search import select_corrected_node
from ncore.core.explanation import Explanation, compute_lead
from ncore.core.features import FeatureKind, format_number
from ncore.core.node_kinds import find_foreign_features
from ncore.core.typical import build_median_lookup
from ncore.nodes.run import Run
from ncore.output import wording
from ncore.ui import (
    curves,
    edits,
    evidence,
    forecasts,
    navigation,
    picker,
    polling,
    refiner_status,
    search,
    url_state,
    widgets,
)
from ncore.ui import explanation as explanation_view
from ncore.ui.selection import Selection
from ncore.ui.text import describe_context_node, escape, format_bold, format_bold_class, format_count
from ncore.ui.views import what_if
from ncore.ui.waterfall import render_waterfall

FIXED_NODE_EXAMPLE = "fixed by the refiner"  # a value of the URL's `example` parameter
_WIDGET_PREFIX, _TAB_KEY = "explain", "explain_tab"
_ALTERNATIVE_TABS = {True: "No refiner", False: "With refiner"}  # by whether the gate is open
_ESTIMATE_NOTE = " With the refiner, this is an estimate."
_KIND_LABELS = {
    "feature": "own feature",
    "node": "node",
    "example": "training row",
    "statistic": "statistic",
    "combination": "combination",
}


def render_page(selection: Selection) -> Run | None:
    st.title("Explain a node", anchor=False)
    run = selection.poll_run()
    if run and st.query_params.get("example") == FIXED_NODE_EXAMPLE:
        _open_fixed_node(selection)
        return None
    if run:
        refiner_status.render_provisional_note(selection, run)
    return run


def _open_fixed_node(selection: Selection) -> None:
    """Open a validation node that the refiner corrects, on the tab that shows the other model's answer."""
    run = selection.get_refined_run()
    if not run and selection.can_refine and not selection.model:
        run = polling.poll_job(selection.refiner_key, selection.fit_refiner, "Training the refiner")
        if run is None:
            return
    if not run or (node := select_corrected_node(run)) is None:
        st.info("On this graph and split the refiner fixes no validation node.")
        params = url_state.DEFAULTS | {"graph": "lamps", "example": FIXED_NODE_EXAMPLE}
        navigation.render_link("explain", "See one on another graph: Stairwell lamps", **params)
        return
    st.session_state[_TAB_KEY] = _ALTERNATIVE_TABS[run.gate_open]
    st.query_params.update(node=selection.graph.ids[node], example=[])
    st.rerun()


def render_node(run: Run, node: int, requested_rival: int | None) -> None:
    if forecast := picker.get_forecast(url_state.read_params()["graph"]):
        run = forecasts.select_explained_run(forecast, run, node)
    graph = run.graph
    # Computed before any output, because the browser re-renders for each batch of elements.
    explanation = run.explain(node, rival=requested_rival) if graph.targets[node] else None
    summary = explanation and _summarize_node(run, node, explanation)

    def open_node(other: int) -> None:
        url_state.write_params(node=graph.ids[other])

    toolbar = st.container(horizontal=True, vertical_alignment="center")
    search.render_node_picker(graph, open_node, box_slot=toolbar)
    with toolbar:
        search.render_list_buttons(graph, node, open_node)
        st.button(
            "Random node",
            icon=":material/shuffle:",
            on_click=lambda: open_node(int(np.random.default_rng().choice(np.flatnonzero(graph.targets)))),
        )
        if explanation and len(graph.classes) > 2:
            picker.render_rival_select(
                graph.classes, explanation.predicted, explanation.runner_up, explanation.rival
            )
    if explanation is None:
        _render_context_node(run, node, open_node)
        return
    st.markdown(summary)
    if forecast:
        if run is forecast.run:
            st.caption("Explained by the final model, which learned from every date.")
        forecasts.render_timeline(forecast, run, node, explanation.predicted)

    chart_slot = st.container()
    renderers = _list_tabs(run, node, explanation, open_node)
    with widgets.enter_open_tab([*renderers], _TAB_KEY) as label:
        if label == "What if":  # first, because its controls set the edit that the charts show
            with widgets.handle_input_errors():
                renderers[label](explanation)
        with chart_slot:
            displayed = evidence.render_evidence(run, node, explanation, _WIDGET_PREFIX, open_node)
        if label != "What if":
            renderers[label](displayed)


def _summarize_node(run: Run, node: int, explanation: Explanation) -> str:
    """Return the outcome and its main reasons, and the other model's class if it differs."""
    outcome, other_class = wording.describe_outcome(run, node, format_bold), explanation.predicted
    if run.gate_open:
        other_class = run.fitted.predictions[node]
    elif run.gate and run.refinement and (node in run.split.val or node in run.split.test):
        other_class = run.predict_nodes(np.array([node]), "refiner")[1][0]
    if other_class != explanation.predicted:
        name = format_bold_class(run.graph.classes[other_class])
        outcome += (
            f" The refiner changed this: the scorer alone says {name}."
            if run.gate_open
            else f" The refiner says {name}, but the gate is closed."
        )
    quotes = [f"\n\n> {escape(texts[node])}" for texts in run.graph.provenance.texts.values() if texts[node]]
    return f"{outcome}  \n{wording.summarize_reasons(explanation, format_bold)}{''.join(quotes)}"


def _list_tabs(
    run: Run, node: int, explanation: Explanation, open_node: Callable[[int], None]
) -> dict[str, Callable[[Explanation], None]]:
    """Return each tab's renderer, which takes the explanation that the charts show."""

    def get_current_run() -> Run:
        edit = edits.get_edit(run.graph, node)
        return edits.get_edited_run(run, edit) if edit else run

    def explain_in_detail(displayed: Explanation) -> Explanation:
        detailed = get_current_run().explain(node, counterfactuals.DETAILED_ITEM_COUNT, displayed.rival)
        return replace(detailed, predicted=displayed.predicted, compared_with=displayed.rival)

    renderers: dict[str, Callable[[Explanation], None]] = {
        "Summary": explanation_view.render_top_evidence,
        "Terms": lambda displayed: explanation_view.render_terms(displayed, _WIDGET_PREFIX, open_node),
        "Values": lambda displayed: _render_values(get_current_run(), node, explain_in_detail(displayed)),
        "Tipping point": lambda _: _render_tipping_point(
            get_current_run(), node, explanation.rival, open_node
        ),
        "What if": lambda _: what_if.render_tab(run, node, explanation),
    }
    if has_curves(run):
        renderers["Curves"] = lambda displayed: curves.render_node_curves(
            get_current_run(), node, explain_in_detail(displayed)
        )
    if run.gate and run.refinement:
        renderers[_ALTERNATIVE_TABS[run.gate_open]] = lambda _: _render_alternative(run, node, explanation)
    return renderers


def _render_alternative(run: Run, node: int, chosen: Explanation) -> None:
    """Explain the model that the gate did not choose, against the class of `chosen` if they differ."""
    assert run.gate
    if run.gate_open:
        other_run, subject = run.scorer_alone(), "The scorer alone says"
    else:
        forced_gate = replace(run.gate, scorer=0.0, refiner=math.inf)
        other_run, subject = run.replace_model_fields(gate=forced_gate), "With the refiner it would be"
    probabilities, (label,) = other_run.predict_nodes(np.array([node]))
    explanation = other_run.explain(
        node, rival=chosen.rival if label == chosen.predicted else chosen.predicted
    )
    left, right = st.container(key="wrapping_alternative").columns([1.2, 1], gap="medium")
    left.markdown(
        f"{subject} {format_bold_class(explanation.classes[label])}, with "
        f"{wording.format_percent(probabilities[0, label])} confidence.\n\n"
        + wording.summarize_reasons(explanation, format_bold)
    )
    with right:
        render_waterfall(explanation)


def _render_values(run: Run, node: int, detailed: Explanation) -> None:
    """Render every value that `node` has, with its typical value and its contribution."""
    graph = run.fitted.graph
    features, row, get_median = (
        graph.features,
        graph.features.get_row(node),
        graph.derived(build_median_lookup),
    )
    items = {item.index: item for item in detailed.evidence if item.kind == "feature"}
    leads = {column: compute_lead(item, detailed.predicted, detailed.rival) for column, item in items.items()}
    is_listed = np.where(features.kinds == FeatureKind.WORD, row != 0, features.kinds != FeatureKind.VECTOR)
    is_own = ~find_foreign_features(graph, node)
    columns = np.flatnonzero(is_listed & is_own).tolist()
    source_sizes = Counter(features.columns)  # a one-hot column is listed once, by the value that it has
    texts = run.graph.provenance.texts
    rows = [
        (name, texts[name][node] if name in texts else format_count(len(indices), "value"), "", "")
        for name, indices in features.vector_columns.items()
        if is_own[indices].any()
    ]
    for column in sorted(columns, key=lambda column: -abs(leads.get(column, 0))):
        kind, value, median = features.kinds[column], float(row[column]), get_median(column)
        if kind <= FeatureKind.DATE:
            text = "missing" if math.isnan(value) else format_number(kind, value)
        elif value or source_sizes[features.columns[column]] == 1:
            text = "missing" if kind == FeatureKind.FLAG and 0 < value < 1 else "yes" if value else "no"
        else:
            continue
        contribution = wording.format_contribution(
            leads.get(column, 0), column in items and items[column].is_estimate
        )
        rows.append(
            (
                features.names[column],
                text,
                "" if math.isnan(median) else format_number(kind, median),
                contribution,
            )
        )
    if rows:
        widgets.render_table(
            pd.DataFrame(rows, columns=["Input", "Value", "Typical", "Contribution"]), "values"
        )
    else:
        st.caption("This node has no values of its own.")
    with st.container(horizontal=True):
        widgets.render_csv_download(
            lambda: explanation_view.build_item_table(run.explain(node, None)),
            "explanation",
            "Download every item",
        )
        widgets.render_csv_download(
            lambda: evidence.build_neighbour_table(run, node, detailed),
            "neighbours",
            f"Download {format_count(run.graph.degrees[node], 'neighbour')}",
        )


def _render_context_node(run: Run, node: int, open_node: Callable[[int], None]) -> None:
    st.info(describe_context_node(run.graph, node))
    neighbours = slices.sort_by_confidence(run, run.graph.neighbours(node))
    st.caption(f"**{format_count(len(neighbours), 'neighbour')}.**")
    search.render_node_table(run, neighbours, open_node)


def _render_tipping_point(run: Run, node: int, rival: int, open_node: Callable[[int], None]) -> None:
    detailed = run.explain(node, counterfactuals.DETAILED_ITEM_COUNT, rival)
    flip_set = counterfactuals.find_counterfactual(
        detailed, 0.0 if run.gate_open else run.fitted.tie_tolerance
    )
    is_truncated = any(item.kind == "others" for term in detailed.terms for item in term.items)
    search_note = (
        f" The {counterfactuals.DETAILED_ITEM_COUNT:,} largest items of each term were searched."
        if is_truncated
        else ""
    )
    if flip_set is None:
        st.markdown(f"No removal of features or nodes would change this class.{search_note}")
        return
    winner, item_count = detailed.predicted, len(flip_set.removed_items)
    st.markdown(
        f"Take away **{format_count(item_count, 'piece')} of evidence** and the prediction is "
        f"{format_bold_class(detailed.classes[flip_set.new_class])}."
        + (_ESTIMATE_NOTE if run.gate_open else " No smaller set does it." * (item_count > 1))
    )
    leads = np.array([compute_lead(item, winner, flip_set.new_class) for item in flip_set.removed_items])
    frame = pd.DataFrame(
        {
            "Evidence": [item.name for item in flip_set.removed_items],
            "Contribution": leads,
            "Lead left": detailed.scores[winner] - detailed.scores[flip_set.new_class] - leads.cumsum(),
            "Kind": [_KIND_LABELS[item.kind] for item in flip_set.removed_items],
        }
    )

    def on_row_click(row: int) -> None:
        item = flip_set.removed_items[row]
        if item.kind == "node" and item.index is not None:
            open_node(item.index)

    number_column = st.column_config.NumberColumn(format="%.2f", width=100)
    widgets.render_table(
        frame,
        "tipping point",
        key=f"tipping point {detailed.subject}",
        on_click=on_row_click,
        column_config={
            "Evidence": st.column_config.Column(width=180),
            "Contribution": number_column,
            "Lead left": number_column,
        },
        column_order=["Evidence", "Contribution", "Lead left"],  # "Kind" is only in the download
        row_height=widgets.WRAPPED_ROW_HEIGHT if frame["Evidence"].str.len().max() > 28 else None,
    )
    st.caption(f"Other evidence is held fixed.{search_note}")

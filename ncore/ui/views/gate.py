"""The Gate page: the gate's decision on each split, and the effect of another margin."""

import math

import pandas as pd
import streamlit as st

from ncore.core.metrics import METRICS
from ncore.evaluation import Evaluation, SplitResult, gating
from ncore.nodes.gain_interval import bootstrap_gain_interval, compute_gain_interval
from ncore.output import wording
from ncore.output.figures.gate import plot_gains, plot_learning_curve
from ncore.output.glossary import DEFINITIONS, format_definitions
from ncore.ui import evaluations, navigation, polling, url_state, widgets
from ncore.ui.headline import render_headline
from ncore.ui.selection import Selection
from ncore.ui.text import escape, format_count
from ncore.ui.views.explain import FIXED_NODE_EXAMPLE

_EXAMPLE_PARAMS = {"graph": "lamps", "split": "0", "scorer": "evidence", "node": None, "weights": None}
_COLUMN_HELP = {
    "Gain": "The refiner's validation score minus the scorer's.",
    "Gain from": "The lower end of the gain's 95% interval.",
    "Gain to": "The upper end of the gain's 95% interval.",
    "Fixed": "Validation nodes that only the refiner gets right.",
    "Broken": "Validation nodes that only the scorer gets right.",
    "p-value": "How often equally good models would differ this much by luck. It decides nothing.",
}


def render_page(selection: Selection) -> None:
    st.title("Gate", anchor=False)
    st.markdown("To be used, the refiner must beat the scorer by the margin.")
    summary_slot = st.container()
    _render_example_links(selection)
    if model := selection.model:
        summary_slot.markdown(
            model.gate.verdict() if model.gate else "The saved model has no refiner, and so no gate."
        )
        st.caption("Decided when the model was trained.")
        return
    with st.container():
        evaluations.render_adjustment_note(selection)
        evaluation = _poll_evaluation(selection)
    if evaluation is None or not evaluation.has_refiner:
        return
    left, right = st.container(key="wrapping_gains").columns([1.8, 1], gap="medium")
    with right:
        margin = _select_margin(evaluation, selection.name)
        _render_policies(evaluation, margin)
    decisions = gating.tabulate_decisions(evaluation, margin)
    with summary_slot:
        _render_headline(evaluation, decisions, margin)
    with left:
        widgets.render_chart(
            plot_gains(decisions, evaluation.margin, selection.split),
            "gate gains",
            on_click=_on_split_click,
            alt="Validation gain by split",
        )
        st.caption("95% intervals. " * ("Gain from" in decisions) + "Click a split.")
    with widgets.enter_open_tab(["The chosen split", "Every split"], "gate tabs") as label:
        if label == "Every split":
            _render_decisions(decisions)
        else:
            result = next(result for result in evaluation.splits if result.split == selection.split)
            _render_split(selection, result, margin)


def _render_example_links(selection: Selection) -> None:
    with st.container(horizontal=True, gap="medium"):
        if selection.name != _EXAMPLE_PARAMS["graph"]:
            navigation.render_link("gate", "See a gate that opens", **_EXAMPLE_PARAMS)
        navigation.render_link(
            "explain",
            "See a node that the refiner fixed",
            example=FIXED_NODE_EXAMPLE,
            node=None,
            weights=None,
        )
    if selection.name == _EXAMPLE_PARAMS["graph"]:
        st.markdown(f"**Why it opens here.** {escape(selection.graph.about.description)}")


def _poll_evaluation(selection: Selection) -> Evaluation | None:
    """Return the evaluation of all splits if it is ready, else that of the selected split, else None."""
    run = selection.poll_scorer_run()
    if run is None:
        return None
    widgets.render_warnings(selection.collect_warnings(run))
    if not len(run.split.val):
        st.info("This split has no validation nodes, so there is no gate and the scorer is used alone.")
        return None
    stage = evaluations.make_scorer_stage(
        evaluations.GraphSource.from_selection(selection), selection.scorer, refine=True
    )
    if evaluations.confirm_start(selection, stage.key):
        if evaluation := polling.poll_job(stage.key, stage.compute, "Training a refiner for each split"):
            return evaluation
    elif selection.get_refined_run() is None:
        st.info("The gate decides once the refiner is trained.")
    refined = selection.get_refined_run()
    return evaluations.evaluate_selected_split(selection, refined) if refined else None


def _select_margin(evaluation: Evaluation, data_name: str) -> float:
    gain_values = [
        result.gate.gain for result in evaluation.splits if result.gate and not math.isnan(result.gate.gain)
    ]
    max_margin = float(max(3, math.ceil(max(gain_values, default=0) + 0.5)))
    help_text = f"{DEFINITIONS['Margin']} Moving it retrains nothing, and changes no other page."
    binding = url_state.bind_param("margin", data_name)
    if st.session_state.get(binding["key"], 0) > max_margin:  # chosen with another scorer or split
        st.session_state[binding["key"]] = max_margin
    margin = st.slider(
        "Margin (points)", 0.0, max_margin, evaluation.margin, 0.1, "%.1f", help=help_text, **binding
    )
    margin = round(margin, 1)
    st.button(
        "Reset",
        on_click=st.session_state.update,
        args=({binding["key"]: evaluation.margin},),
        disabled=margin == evaluation.margin,
        type="tertiary",
        icon=":material/undo:",
    )
    return margin


def _on_split_click(splits: list[int]) -> None:
    url_state.write_params(split=str(splits[0]))


def _render_headline(evaluation: Evaluation, decisions: pd.DataFrame, margin: float) -> None:
    open_count, test_gain = int((decisions["Gate"] == "open").sum()), ""
    if open_count and gating.can_show_test_scores(evaluation, margin):
        change = evaluation.summary("final").mean - evaluation.summary("scorer").mean
        test_gain = f"{round(change, 2) + 0:+.2f} points on test"
    render_headline(
        "The gate opens on" if margin == evaluation.margin else "The gate would open on",
        f"{open_count} of {format_count(len(decisions), 'split')}",
        test_gain,
        format_definitions("Gate", "Scorer", "Refiner", "Margin"),
    )


def _render_policies(evaluation: Evaluation, margin: float) -> None:
    table = gating.tabulate_policies(evaluation, margin)
    columns = widgets.format_number_columns(table.columns[1:], "%.2f")
    widgets.render_table(table, "never always gated", column_config=columns)
    caption = f"{METRICS[evaluation.metric]} (%){', mean of splits' * (len(evaluation.splits) > 1)}."
    if margin != evaluation.margin:
        st.caption(f"{caption} Test scores hidden.", help="Tuning the margin on them would bias them.")
    else:
        st.caption(caption, help="The validation score of “Gated” is optimistic: the gate chose on it.")


def _render_split(selection: Selection, result: SplitResult, margin: float) -> None:
    gate, curve = result.gate, result.curve
    if gate is None or curve is None:
        st.info("This split has no validation nodes, so no refiner was trained.")
        return
    left, right = st.container(key="wrapping_split").columns([1, 1.4], gap="medium")
    with left:
        st.subheader(f"Split {result.split}: gate {'open' if gate.open else 'closed'}", anchor=False)
        st.markdown(gate.verdict())
        if gate.opens_at(margin) != gate.open:
            st.markdown(f"At your margin of {margin:g} it would {'stay closed' if gate.open else 'open'}.")
        if not math.isnan(gate.gain):
            st.markdown(
                f"Fixed: {gate.fixed:,}. Broken: {gate.broken:,}.",
                help=f"Validation nodes that the refiner changes. The refiner is {escape(curve.design)}.",
            )
            _render_gain_interval(selection, result)
    if all(map(math.isnan, curve.holdout_loss)):
        return
    with right:
        widgets.render_chart(plot_learning_curve(curve), "learning curve", alt="The refiner's learning curve")


def _render_gain_interval(selection: Selection, result: SplitResult) -> None:
    gate, run = result.gate, selection.get_refined_run()
    if gate and gate.metric == "accuracy":
        interval: tuple[float, float] | None = compute_gain_interval(gate)
    elif run:
        key, label = ("gain interval", *selection.key), "Measuring the gain's uncertainty"
        interval = polling.poll_job(key, lambda progress: bootstrap_gain_interval(run, progress), label)
    else:
        return
    if gate and interval:
        st.markdown(wording.describe_significance(gate.gain, *interval))


def _render_decisions(decisions: pd.DataFrame) -> None:
    columns = {
        name: st.column_config.NumberColumn(
            format={"p-value": "%.3f", "Margin": "%.1f"}.get(name, "%.2f") if values.dtype == float else None,
            help=_COLUMN_HELP.get(str(name)),
        )
        for name, values in decisions.select_dtypes("number").items()
    }
    widgets.render_table(decisions, "gate decisions", column_config=columns)

"""The Model page: term importances, shape functions, calibration and manual term weights."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import streamlit as st

from ncore.analysis import terms
from ncore.analysis.calibration import compute_calibration
from ncore.analysis.curves import SampledShapeFunctions, has_curves
from ncore.core.metrics import METRICS
from ncore.nodes.link_worth import link_worth
from ncore.nodes.run import Run
from ncore.numerics.graph_inputs import ANY_DIRECTION, INCOMING, OUTGOING
from ncore.output.figures.model import plot_compatibility, plot_ranked_bars, plot_reliability
from ncore.output.figures.replay import plot_replay
from ncore.output.figures.theme import ACCENT, NEUTRAL, get_class_colours
from ncore.output.glossary import DEFINITIONS, format_definitions
from ncore.ui import controlled, curves, polling, refiner_status, url_state, weights, widgets
from ncore.ui.headline import render_headline
from ncore.ui.matrix import render_matrix
from ncore.ui.selection import Selection
from ncore.ui.text import escape, format_bold, format_bold_class, format_count

_DIRECTIONS = {ANY_DIRECTION: "Any link", OUTGOING: "Nodes it links to", INCOMING: "Nodes that link to it"}
_DEFAULT_CLASS_COUNT, _FEATURE_COLUMNS = 6, 2
_MAX_FACTOR = 3.0
_SHARE_UNIT = "Share of the decisions"


def render_page(selection: Selection) -> None:
    st.title("Model")
    run = selection.poll_run()
    if run is None:
        return
    importances = _poll_analysis(
        selection, run, "shares", terms.compute_term_importance, "Weighing the terms"
    )
    with st.container():
        if importances is not None:
            _render_headline(run, importances)
    refiner_status.render_provisional_note(selection, run)
    renderers = {
        "Terms": lambda: _render_terms(selection, run, importances),
        "Curves": lambda: _render_curves(selection, run, False),
        "Tables": lambda: _render_curves(selection, run, True),
        "Links": lambda: _render_link_ablation(selection, run),
        "Compatibility": lambda: _render_compatibility(selection, run),
        "Top features": lambda: _render_top_features(selection, run),
        "Calibration": lambda: _render_calibration(run),
        "Replay": lambda: _render_replay(selection, run),
        "Adjust the weights": lambda: _render_weight_sliders(selection, run, importances),
    }
    if not has_curves(run):
        del renderers["Curves"], renderers["Tables"]
    with widgets.enter_open_tab(list(renderers), "model tabs") as label:
        renderers[label]()


def _poll_analysis[T](
    selection: Selection, run: Run, name: str, compute: Callable[[Run], T], label: str
) -> T | None:
    key = name, *selection.key, run.gate_open, tuple(sorted(run.adjustments.items()))
    return polling.poll_job(key, lambda _: compute(run), label, timeout=3)


def _render_headline(run: Run, importances: pd.DataFrame) -> None:
    top = importances.loc[importances["Share"].idxmax()]
    render_headline(
        "Strongest term",
        f"{top.Term} ({top.Share:.0f}%)" if top.Share else "None",
        run.describe_term(top.Term),
        format_definitions("Scorer", "Term"),
    )


def _render_term_bars(run: Run, table: pd.DataFrame, column: str, value_format: str, unit: str) -> None:
    definitions = {name: run.describe_term(name) for name in table["Term"]}
    bars = plot_ranked_bars(table["Term"], table[column], value_format, unit=unit, definitions=definitions)
    widgets.render_chart(bars, f"terms {column}", alt=f"Terms by {unit}")


def _render_terms(selection: Selection, run: Run, importances: pd.DataFrame | None) -> None:
    if importances is None:
        return
    importances = importances.sort_values("Share", ascending=False, kind="stable")
    metric = METRICS[run.settings.metric]
    left, right = st.container(key="wrapping_terms").columns(2, gap="medium")
    with left:
        st.subheader(
            "Importance",
            help="Each term's share of the gap between a node's predicted class and its runner-up, "
            f"over {len(terms.sample_predicted_nodes(run)):,} nodes.",
        )
        _render_term_bars(run, importances, "Share", "{:.0f}%", _SHARE_UNIT)
    key = "term losses", *selection.key, tuple(sorted(run.adjustments.items()))
    with right:
        st.subheader(
            "Loss without the term",
            help="The drop in the scorer's cross-validated score with one term switched off. The other "
            "weights are not refitted, and terms that say the same thing cover for each other.",
        )
        if not len(run.split.train):
            st.caption("Measuring this needs labels.")
        elif (
            losses := polling.poll_job(key, lambda _: terms.ablate_terms(run), "Switching terms off")
        ) is not None:
            importances = importances.merge(losses, how="left")
            _render_term_bars(run, importances, "Points lost", "{:.1f}", f"{metric} (points)")
    with st.expander("What the terms mean"):
        lines = (f"{format_bold(name)} · {run.describe_term(name)}" for name in importances["Term"])
        st.markdown("  \n".join(lines))
    with st.expander("The numbers"):
        columns = widgets.format_number_columns(importances.select_dtypes(float), "%.1f")
        columns["Strongest for"]["help"] = "The percentage of nodes where this term helps the winner most."
        widgets.render_table(importances, "terms", column_config=columns)


def _render_curves(selection: Selection, run: Run, show_tables: bool) -> None:
    if functions := _poll_analysis(selection, run, "curves", SampledShapeFunctions, "Measuring the curves"):
        curves.render_model_curves(run, functions, show_tables, selection.name)


def _render_link_ablation(selection: Selection, run: Run) -> None:
    fitted = selection.poll_scorer_run() if run.adjustments else run
    result = fitted and _poll_analysis(
        selection, fitted, "link worth", lambda run: [link_worth(run)], "Leaving links out"
    )
    if not result:
        return
    if (ablation := result[0]) is None:
        st.info("This needs links, and the evidence scorer fitted here on 30 labels or more.")
        return
    st.markdown(escape(ablation.sentence))
    estimates = {"All links": ablation.links} | {
        f"Only {name}": estimate for name, estimate in ablation.relations.items()
    }
    gains = [estimate.gain for estimate in estimates.values()]
    bars = plot_ranked_bars(list(estimates), gains, "{:+.1f}", unit="Gain over no links (points)")
    with st.container(width=720):
        widgets.render_chart(
            bars.update_traces(
                marker_color=[
                    ACCENT if estimate.is_significant else NEUTRAL for estimate in estimates.values()
                ]
            ),
            "link worth",
            alt="Gain from each relation",
        )
    st.caption(
        "Grey: not significant.",
        help="The scorer's weights are refitted with fewer links, and cross-validated on the training set.",
    )
    table = pd.DataFrame(map(asdict, estimates.values())).rename(columns=str.capitalize)
    widgets.render_csv_download(
        lambda: table.set_index(pd.Index(estimates, name="Links")).reset_index(), "links", "Download CSV"
    )


def _render_compatibility(selection: Selection, run: Run) -> None:
    classes, matrices = run.graph.classes, terms.centre_compatibility(run)
    axis_limit = max((float(np.abs(leads).max()) for leads in matrices.values()), default=0)
    if axis_limit < 1e-6:
        st.info("The model found nothing to use in which classes link to which.")
        return
    strongest = max(matrices, key=lambda direction: matrices[direction].max())
    neighbour, node = np.unravel_index(matrices[strongest].argmax(), matrices[strongest].shape)
    st.markdown(
        f"The strongest rule: a neighbour in {format_bold_class(classes[neighbour])} "
        f"suggests {format_bold_class(classes[node])}.",
        help="Compatibility is the learned effect of a neighbour's class on each class's score.",
    )
    direction = strongest
    if len(matrices) > 1:
        direction = st.segmented_control(
            "Links",
            list(matrices),
            default=strongest,
            required=True,
            format_func=lambda direction: _DIRECTIONS.get(direction, escape(direction)),
            **url_state.bind_param("model_links", selection.name),
        )
    with st.container(width=min(1100, 360 + 70 * len(classes))):
        render_matrix(
            plot_compatibility(matrices[direction], classes, axis_limit),
            "compatibility",
            alt="Class compatibility",
        )
    table = pd.DataFrame(matrices[direction], columns=[f"For {name}" for name in classes])
    table.insert(0, "Neighbour", classes)
    widgets.render_csv_download(lambda: table, "compatibility", "Download CSV")


def _render_top_features(selection: Selection, run: Run) -> None:
    classes = run.graph.classes
    if not len(run.graph.features):
        st.info("This graph has no features, so the model uses its edges alone.")
        return
    table = _poll_analysis(
        selection, run, "class features", terms.rank_class_features, "Ranking the features"
    )
    if table is None:
        return
    if table.empty:
        st.info("The model gives a node's own features no weight here.")
        return
    st.markdown(
        "Features that most raise each class's score.",
        help="A bar is how far the feature lifts this class above the others: an association, not a cause.",
    )
    class_indices = list(range(len(classes)))
    if len(classes) > 2 * _DEFAULT_CLASS_COUNT:
        class_indices = st.multiselect(
            "Classes",
            class_indices,
            class_indices[:_DEFAULT_CLASS_COUNT],
            classes.__getitem__,
            **url_state.bind_param("model_classes", selection.name),
        )
    colours, axis_limit = get_class_colours(classes), table["Effect"].max()
    for chart_index, index in enumerate(class_indices):
        if chart_index % _FEATURE_COLUMNS == 0:
            columns = st.container(key=f"wrapping_features_{chart_index}").columns(
                min(_FEATURE_COLUMNS, len(class_indices)), gap="medium"
            )
        rows = table[table["Class"] == classes[index]]
        with columns[chart_index % _FEATURE_COLUMNS]:
            st.markdown(format_bold(classes[index]))
            if rows.empty:
                st.caption("None.")
                continue
            bars = plot_ranked_bars(
                rows["Feature"], rows["Effect"], "{:.2g}", colours[index], unit="Effect on the score"
            )
            widgets.render_chart(
                bars.update_xaxes(range=[0, 1.4 * axis_limit]),
                f"features of {index}",
                alt=f"Top features of class {index + 1}",
            )
    widgets.render_csv_download(lambda: table, "top features", "Download CSV")


def _render_calibration(run: Run) -> None:
    if not len(run.split.train):
        st.info("No node here has a label to check the model's confidence against.")
        return
    result = compute_calibration(run)
    node_text = format_count(
        result.size, "test node" if result.part == "test" else "cross-validated training node"
    )
    st.markdown(
        f"On {node_text}: confidence {result.confidence:.0f}%, accuracy {result.accuracy:.0f}%, "
        f"**{result.verdict}**."
    )
    left, right = st.container(key="wrapping_calibration").columns([1.5, 1], gap="medium")
    with left:
        widgets.render_chart(plot_reliability(result), "calibration", alt="Reliability diagram")
        st.caption(
            f"Expected calibration error: {result.error:.1f} points.",
            help="The mean distance from the dotted line. Each point is a bin of nodes with similar "
            "confidence. Below the line, the model is overconfident.",
        )
    with right:
        columns = widgets.format_number_columns(("Confidence", "Accuracy"), "%.1f%%")
        widgets.render_table(
            result.bins.rename(columns={"Right": "Accuracy"}), "calibration", column_config=columns
        )


def _render_replay(selection: Selection, run: Run) -> None:
    if not len(run.fitted.order):
        st.info("Every node is a training node, so the scorer had none to label.")
        return
    st.markdown("**Commit order:** the most confident nodes first.", help=DEFINITIONS["Commit order"])
    graph, layout = selection.graph, selection.poll_layout()
    if layout is None:
        return
    widgets.render_chart(plot_replay(run, layout), "replay", zoom=True, alt="Replay of the commit order")
    st.caption(f"Faint: training nodes. Grey: waiting. {layout.describe_sampling(graph)}")


def _render_weight_sliders(selection: Selection, run: Run, importances: pd.DataFrame | None) -> None:
    fitted = selection.poll_scorer_run()
    if fitted is None:
        return

    def set_factor(name: str, factor: float) -> None:
        selection.set_adjustments(
            weights.read_factors(selection.split, selection.scorer) | {name: round(factor, 2)}
        )

    left, right = st.container(key="wrapping_weights").columns([1.15, 1], gap="medium")
    with left.container(horizontal=True, gap="medium"):
        for name in fitted.fitted.term_names:
            factor = float(selection.adjustments.get(name, 1))
            st.slider(
                escape(name),
                0.0,
                _MAX_FACTOR,
                factor,
                step=0.1,
                format="× %.1f",
                key=controlled.register_widget(f"factor {name}", factor, partial(set_factor, name)),
                help=fitted.describe_term(name),
                width=160,
            )
    with right:
        _render_adjustment_effect(selection, fitted, run)
        if importances is not None:
            _render_term_bars(run, importances, "Share", "{:.0f}%", _SHARE_UNIT)


def _render_adjustment_effect(selection: Selection, fitted: Run, run: Run) -> None:
    """Compare the adjusted `run` with the gated model, which is the refined one if the gate is open."""
    gated_run, nodes = selection.get_refined_run() or fitted, fitted.fitted.order
    changed_count = int(np.sum((run.predictions != gated_run.predictions)[nodes]))
    if len(run.split.train):
        before, after = fitted.score("train", "scorer"), run.score("train", "scorer")
        st.markdown(
            f"{METRICS[run.settings.metric]} in cross-validation: **{after:.1f}%**"
            + f" (fitted: {before:.1f}%)" * bool(run.adjustments),
            help="A slider multiplies one term, and the scorer labels the graph again with no refiner. "
            "No test score is shown, because tuning on it would bias it.",
        )
    st.markdown(f"Predictions changed: **{changed_count:,} of {len(nodes):,}**")
    if run.adjustments and gated_run.gate_open:
        refiner_change_count = int(np.sum((fitted.predictions != gated_run.predictions)[nodes]))
        st.caption(
            "The gate was open. Dropping the refiner alone changes "
            f"{format_count(refiner_change_count, 'prediction')}."
        )
    elif run.adjustments and gated_run.gate is None and selection.can_refine:
        # The sidebar trains no refiner for an adjusted run, but the count depends on the gate's decision.
        polling.poll_job(
            selection.refiner_key,
            selection.fit_refiner,
            "Counted against the scorer, until the gate decides",
            timeout=0,
        )

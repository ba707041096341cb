"""Shape functions (curves) and pairwise interactions (tables), for the whole model or for one node."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import streamlit as st

from ncore.analysis.curves import NodeMarker, SampledShapeFunctions
from ncore.core.edit import Edit
from ncore.core.explanation import Explanation, compute_lead
from ncore.nodes.run import Run
from ncore.nodes.scorers.evidence.terms import OWN_FEATURES
from ncore.output.figures.curves import plot_curve, plot_pair_table
from ncore.output.wording import format_contribution, format_signed
from ncore.ui import url_state, widgets
from ncore.ui.text import escape, format_bold, format_bold_class

_DEFAULT_CHART_COUNT = 6


def render_model_curves(
    run: Run, functions: SampledShapeFunctions, show_tables: bool, data_name: str
) -> None:
    classes, counts = run.graph.classes, run.model.class_counts
    with st.container(horizontal=True):
        rarest_class = int(np.argmin(np.where(counts, counts, np.inf)))
        label = st.selectbox(
            "For the class",
            range(len(classes)),
            rarest_class,
            classes.__getitem__,
            width=160,
            **url_state.bind_param("model_class", data_name),
        )
        contrast = (np.eye(len(classes))[label] * len(classes) - 1) / max(len(classes) - 1, 1)
        ranked = functions.rank_shapes(contrast, show_tables)
        selected = st.multiselect(
            "Tables" if show_tables else "Curves",
            ranked,
            format_func=functions.get_name,
            placeholder=f"Strongest {min(_DEFAULT_CHART_COUNT, len(ranked))} of {len(ranked)}",
            # The options are indices, which mean something else in another fit.
            **url_state.bind_param(
                "model_tables" if show_tables else "model_curves",
                f"{data_name} {[functions.get_name(shape) for shape in sorted(ranked)]}{sorted(ranked)}",
            ),
        )
    if not ranked:
        st.info(
            "The model found no "
            f"{'two inputs that matter together' if show_tables else 'column to use'} here."
        )
        return
    name = format_bold_class(classes[label])
    st.markdown(
        f"Interaction effects on {name}, beyond their own curves. Dots: node counts."
        if show_tables
        else f"Each input's effect on {name}. Grey: node counts.",
        help=f"Relative to the other classes, on {len(functions.batch.nodes):,} predicted nodes. It is an "
        "association, not a cause, and least certain where nodes are few.",
    )
    displayed = selected or ranked[:_DEFAULT_CHART_COUNT]
    _render_grid(functions, displayed, contrast, 2 if show_tables else 3)
    file_name = "tables" if show_tables else "curves"
    widgets.render_csv_download(
        lambda: _build_table(functions, displayed, show_tables), file_name, "Download CSV"
    )


def render_node_curves(run: Run, node: int, explanation: Explanation) -> None:
    """Render the chosen curves, or those that contribute most. `explanation` must list every item."""
    functions, contrast = SampledShapeFunctions(run, node), _build_contrast(explanation)
    ranked, tables = (functions.rank_shapes(contrast, is_table) for is_table in (False, True))
    unused = [shape for shape in range(functions.own_count) if shape not in ranked]
    selected = st.multiselect(
        "Inputs",
        [*ranked, *unused, *tables],
        format_func=functions.get_name,
        placeholder="The strongest inputs (or choose any)",
        label_visibility="collapsed",
    )
    displayed = selected or ranked[:4] + tables[:2]
    if not displayed:
        st.info("No column moves this node's score.")
        return
    winner, rival = (
        format_bold_class(run.graph.classes[side]) for side in (explanation.predicted, explanation.rival)
    )
    table_note = " So does teal, in a table." * any(map(functions.is_table, displayed))
    st.caption(
        f"The diamond is this node, and grey shows the others. Up favours {winner} over {rival}.{table_note}"
    )
    _render_grid(functions, displayed, contrast, 2, explanation)


def render_moved_points(run: Run, edited_run: Run, edit: Edit, explanation: Explanation) -> None:
    """Render the curve of each edited feature, with the node's position before and after the edit."""
    before, after = SampledShapeFunctions(run, edit.node), SampledShapeFunctions(edited_run, edit.node)
    contrast = _build_contrast(explanation)
    for shape in range(before.own_count):
        if edit.features.keys() & before.inputs[shape].features:
            (curve, marker), origin = after.compute_curve(shape), before.compute_curve(shape)[1]
            old, new = (float(point.contributions @ contrast) for point in (origin, marker))
            limit = max(np.abs(curve.contributions @ contrast).max(), abs(old), abs(new), 1e-3)
            st.markdown(
                f"{escape(curve.name)}, on its curve: {format_signed(old)} → **{format_signed(new)}**"
            )
            widgets.render_chart(plot_curve(curve, contrast, limit, marker, origin), f"moved_{shape}")


def _build_contrast(explanation: Explanation) -> np.ndarray:
    one_hot = np.eye(len(explanation.classes))
    return one_hot[explanation.predicted] - one_hot[explanation.rival]


def _describe_contribution(value: float, features: Sequence[int], explanation: Explanation) -> str:
    """Return `value`, from a curve, and the rest of what `features` contribute through other terms."""
    items = [item for item in explanation.evidence if item.kind == "feature" and item.index in features]
    total = sum(compute_lead(item, explanation.predicted, explanation.rival) for item in items)
    if not items or abs(total - value) < 0.005:
        return f"**{format_signed(value)}**"
    is_estimate = any(item.is_estimate for item in items)
    terms = dict.fromkeys(term for item in items for term in item.terms if term != OWN_FEATURES.name)
    return (
        f"**{format_contribution(total, is_estimate)}**, of which {format_signed(value)} is this curve and "
        f"{format_contribution(total - value, is_estimate)} comes through {' and '.join(terms)}"
    )


def _render_grid(
    functions: SampledShapeFunctions,
    shape_indices: list[int],
    contrast: np.ndarray,
    column_count: int,
    explanation: Explanation | None = None,
) -> None:
    """Render a chart for each of `shape_indices`, all on the same scale. `explanation` is of the node."""
    curves = {
        shape: functions.compute_curve(shape) for shape in shape_indices if not functions.is_table(shape)
    }
    tables = {shape: functions.compute_table(shape) for shape in shape_indices if functions.is_table(shape)}
    magnitudes = [np.abs(curve.contributions @ contrast).max() for curve, _ in curves.values()]
    magnitudes += [
        np.quantile(np.abs(functions.contributions[:, shape] @ contrast), 0.99) for shape in tables
    ]  # a quantile, so that one outlier cell does not set the scale
    magnitudes += [
        abs(functions.contributions[-1, shape] @ contrast) for shape in shape_indices if functions.has_node
    ]
    axis_limit = float(max([*magnitudes, 1e-3]))

    def get_marker(node_point: NodeMarker) -> NodeMarker | None:
        return node_point if functions.has_node else None

    for index, shape in enumerate(shape_indices):
        if index % column_count == 0:
            row = st.container(key=f"wrapping_shapes_{index}")
            columns = row.columns(column_count, gap="medium", vertical_alignment="bottom")
        if shape in curves:
            curve, node_point = curves[shape]
            chart = plot_curve(curve, contrast, axis_limit, get_marker(node_point))
        else:
            table, node_point = tables[shape]
            chart = plot_pair_table(table, contrast, axis_limit, get_marker(node_point))
        with columns[index % column_count]:
            title = format_bold(functions.get_name(shape))
            if explanation:
                features = functions.inputs[shape].features if shape < functions.own_count else ()
                contribution = _describe_contribution(
                    node_point.contributions @ contrast, features, explanation
                )
                title = f"{escape(node_point.description)}: {contribution}"
            st.markdown(title)
            widgets.render_chart(chart, f"shape {shape}", alt=f"Effect of {functions.get_name(shape)}")


def _build_table(
    functions: SampledShapeFunctions, shape_indices: list[int], show_tables: bool
) -> pd.DataFrame:
    rows = []
    for shape in shape_indices:
        function = (functions.compute_table if show_tables else functions.compute_curve)(shape)[0]
        axis_labels = function.labels if isinstance(function.labels, tuple) else (function.labels,)
        for cell in np.argwhere(function.counts):
            bin_label = " with ".join(
                labels[bin_index] for labels, bin_index in zip(axis_labels, cell, strict=True)
            )
            rows.append(
                [
                    functions.get_name(shape),
                    bin_label,
                    int(function.counts[*cell]),
                    *function.contributions[*cell],
                ]
            )
    scores = [f"Score for {name}" for name in functions.graph.classes]
    return pd.DataFrame(rows, columns=["Input", "Values", "Sampled nodes", *scores])

"""Counterfactual edits of a node's edges, neighbour labels and features, as controls."""

import math
from collections.abc import Callable
from datetime import date, timedelta
from typing import Final

import numpy as np
import pandas as pd
import streamlit as st

from ncore.analysis import neighbourhood
from ncore.analysis.curves import has_curves
from ncore.core.attributions import make_node_source
from ncore.core.edit import Edit
from ncore.core.errors import make_unknown_error
from ncore.core.explanation import Explanation
from ncore.core.features import FeatureKind, Features, format_number
from ncore.core.graph import Graph
from ncore.core.node_kinds import find_foreign_features
from ncore.nodes.run import Run
from ncore.ui import curves, edits, widgets
from ncore.ui.text import escape

_MAX_OPTIONS = 2000  # longer option lists slow the browser; other values can be typed
_PERSISTENCE: Final = "session"  # preserves an edit across tabs and pages
_EPOCH = date(1970, 1, 1)


def render_tab(run: Run, node: int, explanation: Explanation) -> None:
    """Render the controls, store their edit, and show where it moves the node on its curves."""
    graph, key = run.graph, edits.make_key(run.graph, node)
    left, right = st.container(key="wrapping_what_if").columns(2, gap="medium")
    with left:
        dropped, labels = _edit_neighbours(run, node, explanation, key)
    with right:
        edit = Edit(node, tuple(dropped), labels, _edit_features(graph, node, key))
    if edit == Edit(node):
        edits.store_edit(graph, edit)
        return
    edited_run = edits.get_edited_run(run, edit)  # validates the edit before it is stored
    edits.store_edit(graph, edit)
    if edit.features and has_curves(run):
        with right:
            curves.render_moved_points(run, edited_run, edit, explanation)

    def build_table() -> pd.DataFrame:
        after = edited_run.explain(node).scores
        return pd.DataFrame(
            {"Class": graph.classes, "Score before": explanation.scores, "Score after": after}
        )

    with left:
        st.caption("Nothing is refitted or saved.")
        widgets.render_csv_download(build_table, "what if", "Download both scores")


def _edit_neighbours(
    run: Run, node: int, explanation: Explanation, key: str
) -> tuple[list[int], dict[int, int]]:
    graph, leads = run.graph, neighbourhood.compute_node_leads(run.graph, node, explanation)
    if not graph.degrees[node]:
        return [], {}
    neighbours = neighbourhood.sort_by_strength(graph.neighbours(node), leads)[:_MAX_OPTIONS]
    classes = dict(
        zip(neighbours.tolist(), neighbourhood.get_displayed_classes(run, neighbours)[0], strict=True)
    )
    descriptions = make_node_source(graph).format_names(np.full(len(neighbours), node), neighbours)
    names = {
        other: f"{name} · {graph.classes[label]}" if label >= 0 else name
        for (other, label), name in zip(classes.items(), descriptions, strict=True)
    }
    parse_name = graph.index if graph.degrees[node] > _MAX_OPTIONS else None
    dropped = _select_indices("Drop the edge to", names, parse_name, f"{key}_drop")
    labels = {
        other: st.selectbox(
            f"{escape(graph.node_name(other))} is known to be",
            range(len(graph.classes)),
            explanation.rival if classes.get(other) != explanation.rival else explanation.predicted,
            graph.classes.__getitem__,
            key=f"{key}_label_{other}",
            persist_state=_PERSISTENCE,
        )
        for other in _select_indices("Change the label of", names, parse_name, f"{key}_relabel")
    }
    return dropped, labels


def _edit_features(graph: Graph, node: int, key: str) -> dict[int, float]:
    features = graph.features
    if not len(features):
        return {}
    row, one_hot_groups = features.get_row(node), _group_one_hot_columns(features)
    # List each one-hot group once, by the node's active column.
    hidden = [
        column
        for values in one_hot_groups.values()
        for column in values
        if column != values[row[values].argmax()]
    ]
    order = np.argsort((row == 0) & (features.kinds >= FeatureKind.FLAG), kind="stable")
    is_editable = (features.kinds != FeatureKind.VECTOR) & ~find_foreign_features(graph, node)
    is_editable[hidden] = False
    names = {
        column: features.format_value(column, row[column])
        for column in order[is_editable[order]][:_MAX_OPTIONS].tolist()
    }

    def find_column(name: str) -> int:
        if name not in features.names:
            raise make_unknown_error("feature", name, features.names)
        return features.names.index(name)

    parse_name = find_column if len(features) > _MAX_OPTIONS else None
    changes: dict[int, float] = {}
    for column in _select_indices("Change the feature", names, parse_name, f"{key}_features"):
        name, widget_key = features.columns[column], f"{key}_{column}"
        if column in one_hot_groups.get(name, ()):
            changes |= _select_category(features, one_hot_groups[name], row, widget_key)
        else:
            changes[column] = _select_value(graph, column, float(row[column]), widget_key)
    return changes


def _group_one_hot_columns(features: Features) -> dict[str, list[int]]:
    """Return the feature indices of each source column that is one-hot encoded."""
    flags: dict[str, list[int]] = {}
    for column in np.flatnonzero(features.kinds == FeatureKind.FLAG).tolist():
        flags.setdefault(features.columns[column], []).append(column)
    return {name: columns for name, columns in flags.items() if len(columns) > 1}


def _select_category(features: Features, columns: list[int], row: np.ndarray, key: str) -> dict[int, float]:
    options = [*columns, -1]
    selected = st.selectbox(
        escape(features.columns[columns[0]]),
        options,
        next((index for index, column in enumerate(columns) if row[column]), len(columns)),
        lambda column: features.names[column] if column >= 0 else "none of these, or missing",
        key=key,
        persist_state=_PERSISTENCE,
    )
    return {column: float(column == selected) for column in columns}


def _select_value(graph: Graph, column: int, value: float, key: str) -> float:
    """Render an input for one feature. A binary feature defaults to the opposite of `value`."""
    name, kind = graph.features.names[column], graph.features.kinds[column]
    if kind >= FeatureKind.FLAG:
        return (value or 1.0) * st.toggle(escape(name), not value, key=key, persist_state=_PERSISTENCE)
    current = None if np.isnan(value) else value
    observed = graph.features.matrix[:, [column]].toarray()[graph.targets, 0].astype(float)
    observed = observed[~np.isnan(observed)] if not np.isnan(observed).all() else np.zeros(1)
    low, high = observed.min(), observed.max()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        field = st.container()
        missing = st.checkbox("Missing", current is None, key=f"{key}_missing", persist_state=_PERSISTENCE)
    if kind == FeatureKind.DATE:
        start = None if current is None else _EPOCH + timedelta(current)
        min_date = min(start or date.max, date(1900, 1, 1))
        day = field.date_input(
            escape(name), start, min_date, date.max, key=key, disabled=missing, persist_state=_PERSISTENCE
        )
        number = value if day is None or day == start else (day - _EPOCH).days
    else:
        entered = field.number_input(
            escape(name),
            min_value=0.0 if low >= 0 else None,
            value=current,
            step=choose_step(observed),
            format="%.7g",
            key=key,
            disabled=missing,
            persist_state=_PERSISTENCE,
        )
        number = value if entered is None else entered
    if not missing and (np.float32(number) < low or np.float32(number) > high):
        limits = " to ".join(format_number(kind, limit) for limit in (low, high))
        st.warning(f"This is outside the observed range, {limits}.")
    return np.nan if missing else number


def choose_step(values: np.ndarray) -> float:
    """Return a power of ten that spans the middle 80% of `values` in 10 to 100 steps; whole for integers."""
    spread = np.ptp(np.quantile(values, [0.1, 0.9])) or np.ptp(values) or 10
    step = 10.0 ** math.floor(math.log10(spread / 10))
    return max(step, 1.0) if (values % 1 == 0).all() else step


def _select_indices(
    label: str, names: dict[int, str], parse_name: Callable[[str], int] | None, key: str
) -> list[int]:
    selected = st.multiselect(
        label,
        list(names),
        format_func=lambda choice: names.get(choice, str(choice)),
        key=key,
        persist_state=_PERSISTENCE,
        placeholder="Choose, or type one" if parse_name else "Choose",
        accept_new_options=parse_name is not None,
    )
    return list(
        dict.fromkeys(
            parse_name(choice) if parse_name and isinstance(choice, str) else int(choice)
            for choice in selected
        )
    )

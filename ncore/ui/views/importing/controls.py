"""The Import page's controls that apply to all tables: the label, shared values, dates and numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import streamlit as st

from ncore.io import names
from ncore.io.features.labels import find_unlabelled_values, infer_label, is_label_candidate, suggest_label
from ncore.io.options import Options
from ncore.io.reader import Database
from ncore.io.schema import Schema, TableSchema
from ncore.io.table import Table
from ncore.ui.views.importing.drafts import Draft

_PARSE_OPTIONS: dict[str, tuple[str, dict[Any, str]]] = {
    "day_first": ("Date order", {True: "Day first: 31/01/2024", False: "Month first: 01/31/2024"}),
    "decimal": ("Decimal mark", {".": "Point: 1,234.5", ",": "Comma: 1.234,5"}),
}
_LABEL_HELP = "The column with the classes that you know already. Its blank rows are the ones to predict."
_LINK_HELP = "Rows with the same device, card or address become neighbours. One table is then enough."


def select_label(draft: Draft, nodes: Sequence[Table], declared: Schema | None) -> str | None:
    """Render the choice of a label column. Its default is that of the `declared` schema, or else inferred."""
    if not any(map(len, nodes)):
        return None
    columns = _list_column_names(nodes)
    declared_labels = (table.label_column for table in (declared.tables.values() if declared else ()))
    default = next(filter(None, declared_labels), None) or _suggest_label_column(nodes)
    return st.selectbox(
        "Label column",
        columns,
        columns.index(default) if default in columns else None,
        placeholder="The column to predict",
        help=_LABEL_HELP,
        **draft.persist_widget("label"),
    )


def select_labelled_tables(draft: Draft, tables: Mapping[str, TableSchema]) -> dict[str, TableSchema]:
    """If several `tables` have the label column, render a choice among them, and return them updated."""
    labelled = [name for name, table in tables.items() if table.label_column and table.role == "nodes"]
    if len(labelled) < 2:
        return dict(tables)
    selected = st.multiselect("Label of", labelled, labelled, **draft.persist_widget(f"label of {labelled}"))
    return {
        name: table if name in selected else replace(table, label_column=None)
        for name, table in tables.items()
    }


def select_unlabelled_values(
    draft: Draft, proposal: Database, tables: Mapping[str, TableSchema]
) -> dict[str, tuple[str, ...]]:
    """Render the choice of label values that mean unknown, and return it as attributes of a Schema."""
    labels = {
        name: table.label_column
        for name, table in tables.items()
        if table.label_column and table.role == "nodes"
    }
    texts = [
        (column, proposal.tables[name].get_text(column).merge_spellings())
        for name, column in labels.items()
        if is_label_candidate(proposal.tables[name], column)
    ]
    if not texts:
        return {}

    def find_values(options: Options) -> set[str]:
        masks = ((text, find_unlabelled_values(text, options, column)) for column, text in texts)
        return {value for text, mask in masks for value in text.values.filter(mask).to_pylist()}

    selected = st.multiselect(
        "Values that mean unlabelled",
        sorted({value for _, text in texts for value in text.values.to_pylist()}),
        sorted(
            find_values(Options(unlabelled=proposal.schema.unlabelled, as_class=proposal.schema.as_class))
        ),
        placeholder="Only blanks",
        **draft.persist_widget(f"unlabelled {labels}"),
    )
    return {"unlabelled": tuple(selected), "as_class": tuple(sorted(find_values(Options()) - set(selected)))}


def select_shared_columns(
    draft: Draft, proposal: Database, tables: Mapping[str, TableSchema]
) -> dict[str, TableSchema]:
    """Render the choice of columns whose shared values link rows, and return `tables` updated."""
    candidates = {
        name: [column for column in proposal.tables[name].columns if column != table.label_column]
        for name, table in tables.items()
        if table.role == "nodes"
    }
    if not (columns := list(dict.fromkeys(column for each in candidates.values() for column in each))):
        return dict(tables)
    default = [column for column in columns if any(column in table.link_on for table in tables.values())]
    selected = st.multiselect(
        "Link rows that share",
        columns,
        default,
        placeholder="A device, a card…",
        help=_LINK_HELP,
        **draft.persist_widget("link on"),
    )
    if selected == default:
        return dict(tables)
    return dict(tables) | {
        name: replace(tables[name], link_on=tuple(column for column in selected if column in own_columns))
        for name, own_columns in candidates.items()
    }


def select_formats(draft: Draft, schema: Schema) -> dict[str, Any]:
    """Render the date order and the decimal mark, and return them as attributes of a Schema."""
    selected = {}
    with st.popover("Dates and numbers", type="tertiary"):
        for attribute, (label, titles) in _PARSE_OPTIONS.items():
            values = [None, *titles]
            selected[attribute] = st.selectbox(
                label,
                values,
                values.index(getattr(schema, attribute)),
                ({None: "Automatic"} | titles).__getitem__,
                **draft.persist_widget(attribute),
            )
    return selected


def _suggest_label_column(nodes: Sequence[Table]) -> str | None:
    """Return the best of the tables' suggested label columns: prefer a conventional name, then missing
    values.
    """
    candidates = [(table, name) for table in nodes if (name := suggest_label(table))]

    def rank_candidate(table: Table, name: str) -> tuple[bool, bool, bool]:
        has_outcome_word = bool(names.LABEL_WORDS & set(names.split_words(name)))
        return (
            name == infer_label(table),
            has_outcome_word,
            bool((table.get_text(name).mask_tokens().codes < 0).any()),
        )

    return max(candidates, key=lambda pair: rank_candidate(*pair))[1] if candidates else None


def _list_column_names(tables: Sequence[Table]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table.column_names))

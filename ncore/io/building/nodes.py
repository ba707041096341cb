"""Node tables as nodes, labels, features and splits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind, Features
from ncore.core.limits import check_size
from ncore.core.splits import SPLIT_PARTS, Split
from ncore.io.building.context import BuildContext
from ncore.io.concatenation import ConcatenatedTable, concatenate_tables
from ncore.io.features.blocks import FeatureBlock
from ncore.io.features.embeddings import embed_column
from ncore.io.features.encoding import encode_column, join_kind_blocks
from ncore.io.features.labels import read_labels
from ncore.io.features.splits import read_splits
from ncore.io.features.type_inference import infer_type_name
from ncore.io.options import Options
from ncore.io.parsing.column_types import Words
from ncore.io.report import Report, format_count, format_examples
from ncore.io.rows import get_key_text, read_kinds
from ncore.io.table import Table
from ncore.io.text import TEXT, normalize_spelling, take_or_null

# A kind without labels is predicted if chance explains that with at least this probability. A judgement call.
_MIN_CHANCE = 0.01


def add_table_nodes(context: BuildContext, name: str) -> None:
    """Add a node for each row of table `name`."""
    table, table_schema, index = context.tables[name], context.schema.tables[name], context.index
    check_size(nodes=len(table))
    if table_schema.primary_key:
        key = get_key_text(table, table_schema.primary_key)
        ids = key.values.take(key.codes)
    else:
        numbers = np.arange(1, len(table) + 1) if isinstance(table, ConcatenatedTable) else table.row_numbers
        ids = pa.array(numbers).cast(TEXT)
        context.report.add(
            "assumed", "no ids", 1, f"{table.name} has no id column, so row numbers serve as ids."
        )
    kind_column = table_schema.kind_column
    kinds, kind_indices = (
        read_kinds(table, kind_column) if kind_column else ([context.schema.get_kind(name)], 0)
    )
    context.node_ranges[name] = range(len(index.ids), len(index.ids) + len(table))
    context.table_kinds[name] = kinds
    index.add_nodes(ids, kinds, kind_indices)
    index.row_count = len(index.ids)
    index.file_names |= dict.fromkeys(kinds, table.name)


def read_node_labels(context: BuildContext) -> np.ndarray:
    """Return each node's class index, or -1. The tables that have a label column share its classes."""
    labels, state = np.full(len(context.index.ids), -1), context.state
    columns = {
        name: each.label_column
        for name, each in context.schema.select_tables("nodes").items()
        if each.label_column and each.label_column in context.tables[name].columns
    }
    if columns:
        first, column = next(iter(columns.items()))
        parts = [
            replace(context.tables[name], columns={column: context.tables[name].columns[own_column]})
            for name, own_column in columns.items()
        ]
        if len(parts) > 1 and not state.is_fitted:
            _check_shared_classes(parts, column)
        table = context.tables[first] if len(parts) == 1 else concatenate_tables(parts)
        known, check = state.classes if state.is_fitted else None, context.schema.check_label
        values, state.classes = read_labels(
            table, column, context.make_options(first), context.report, known, check=check
        )
        labels[
            np.concatenate(
                [
                    np.arange(context.node_ranges[name].start, context.node_ranges[name].stop)
                    for name in columns
                ]
            )
        ] = values
    return labels


def _check_shared_classes(tables: Sequence[Table], column: str) -> None:
    """Raise if two tables have the label column, but no value in common."""
    values = [
        set(normalize_spelling(table.get_text(column).mask_tokens().values).to_pylist()) for table in tables
    ]
    for table, other_values in zip(tables[1:], values[1:], strict=True):
        if values[0] and other_values and values[0].isdisjoint(other_values):
            raise InputError(
                f"Both {tables[0].name} and {table.name} have a column {column!r}, with no value in common. "
                "Keep the label in one table: see label_column in the schema, or “Label of” on Import."
            )


def read_node_features(context: BuildContext) -> tuple[Features, Features, dict[str, pd.Index]]:
    """Return the features, the columns that only a validation split may use, and `Provenance.texts`."""
    features, set_aside, node_count = [], [], len(context.index.ids)
    for name, nodes in context.node_ranges.items():
        table, table_schema, options = (
            context.tables[name],
            context.schema.tables[name],
            context.make_options(name),
        )
        uses: dict[str | None, str] = dict.fromkeys(table_schema.split_columns, "split")
        uses |= {table_schema.title_column: "name", table_schema.label_column: "label"}
        uses |= {column: "links rows" for key in table_schema.foreign_keys for column in key.columns}
        uses |= dict.fromkeys(table_schema.primary_key, "id")
        blocks, unread_blocks = [], []
        for column in dict.fromkeys([*context.get_encodings(name), *table.columns]):
            if column in uses:
                context.report.record_column(table.name, column, uses[column])
                continue
            blocks.append(block := context.encode_column(name, table, column, options, context.report))
            links_rows = column in table_schema.link_on
            detail = "the kind of node" if column == table_schema.kind_column else block.detail
            if context.text_model and isinstance(block.column_type, Words):
                blocks.append(embed_column(table, column, context.text_model, context.embedder))
                detail += f", and {blocks[-1].detail}"
            use = ("links rows", "") if links_rows and block.matrix is None else (block.use, detail)
            context.report.record_column(table.name, column, *use)
            if not context.state.is_fitted:
                unread_blocks += _set_aside_column(table, column, block, links_rows, options)
        features.append((context.schema.get_kind(name), nodes.start, blocks))
        set_aside.append((context.schema.get_kind(name), nodes.start, unread_blocks))
    joined = join_kind_blocks(features, node_count)
    vectors = [
        (start, block)
        for _, start, blocks in features
        for block in blocks
        if block.kind == FeatureKind.VECTOR
    ]
    texts = {
        column: pd.Index(block.excerpts.to_pandas().reindex(range(-start, node_count - start), fill_value=""))
        for column, (start, block) in zip(joined.vector_columns, vectors, strict=True)
        if block.excerpts is not None
    }
    return joined, join_kind_blocks(set_aside, node_count), texts


def _set_aside_column(
    table: Table, name: str, block: FeatureBlock, links_rows: bool, options: Options
) -> list[FeatureBlock]:
    """Return an excluded date as a date, and a column that groups rows as integer codes."""
    if block.detail == "excluded":
        try:
            block = encode_column(table, name, infer_type_name(table, name, options), options, Report())
        except InputError:  # it may have been excluded for that reason
            return []
        if block.use == "date":
            return [block]
    if not (links_rows or block.repeats or getattr(block.column_type, "rare", False)):
        return []
    text = table.get_text(name).mask_tokens().merge_spellings()
    codes = np.where(text.codes < 0, np.nan, text.codes + 1).astype(np.float32)
    return [FeatureBlock("number", "", sp.csc_array(codes[:, None]), [name], FeatureKind.NUMBER, name)]


def read_node_splits(context: BuildContext) -> tuple[Split, ...]:
    """Return the splits of the tables with labels, or of the first table. New files for a model have none."""
    splits_by_table = []
    for name, nodes in () if context.state.is_fitted else context.node_ranges.items():
        table_schema = context.schema.tables[name]
        if table_schema.split_columns and (table_schema.label_column or not nodes.start):
            splits = read_splits(context.tables[name], table_schema.split_columns, context.report)
            splits_by_table.append(
                [[getattr(split, part) + nodes.start for part in SPLIT_PARTS] for split in splits]
            )
    return tuple(
        Split(*map(np.concatenate, zip(*splits, strict=True)))
        for splits in zip(*splits_by_table, strict=False)
    )


def read_node_titles(context: BuildContext, ids: pa.Array) -> pa.Array | None:
    """Return each node's display name, or its id if its table has none. None if no table has any."""
    parts, has_titles = [], False
    for name, nodes in context.node_ranges.items():
        table, column = context.tables[name], context.schema.tables[name].title_column
        if column and column in table.columns:
            text, has_titles = table.get_text(column), True
            parts.append(take_or_null(text.values, text.codes).fill_null(""))
        else:
            parts.append(ids[nodes.start : nodes.stop])
    return pa.concat_arrays([*parts, ids[context.index.row_count :]]) if has_titles else None


def find_context_nodes(context: BuildContext, labels: np.ndarray, has_features: bool) -> np.ndarray | None:
    """Return a mask of the nodes that are not predicted: kinds without labels, and ids without a row."""
    state, index, is_labelled = context.state, context.index, labels >= 0
    if not state.classes:
        return None
    if not state.is_fitted:
        sizes = np.bincount(index.kind_indices[: index.row_count], minlength=len(index.kinds))
        label_counts = np.bincount(index.kind_indices[is_labelled], minlength=len(index.kinds))
        label_rate = label_counts.sum() / sizes[label_counts > 0].sum()
        divided_kinds = {
            kind
            for name, kinds in context.table_kinds.items()
            for kind in kinds
            if context.schema.tables[name].label_column and len(kinds) > 1
        }
        state.context_kinds = [
            kind
            for kind, size, count in zip(index.kinds, sizes, label_counts, strict=True)
            if not count and (kind not in divided_kinds or (1 - label_rate) ** size < _MIN_CHANCE)
        ]
        # A table of nothing but known labels has no row to predict, so the edges must name those nodes.
        state.predicts_unlisted = bool(is_labelled[: index.row_count].all()) and not has_features
    mask = index.mask_kinds(state.context_kinds) & ~is_labelled
    kinds = format_examples((index.kinds[kind] for kind in np.unique(index.kind_indices[mask])), 8)
    message = (
        f"Not predicted: {format_count(int(mask.sum()), 'node')} of kinds that have no labels ({kinds})."
    )
    context.report.add("assumed", "bystanders", int(mask.sum()), message)
    if not state.predicts_unlisted:
        count = int((~mask[index.row_count :]).sum())
        message = f"Not predicted: {format_count(count, 'node')} without a row in a table of nodes."
        context.report.add("assumed", "bystanders", count, message)
        mask[index.row_count :] = True
    return mask if mask.any() else None

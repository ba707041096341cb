"""Relations from edge tables and from the foreign keys of node tables."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncore.core.errors import InputError
from ncore.core.features import Features
from ncore.core.relations import Relation
from ncore.io import names
from ncore.io.building.context import BuildContext
from ncore.io.factorize import factorize, find_indices, to_mask
from ncore.io.features.encoding import join_blocks
from ncore.io.id_lists import explode_ids
from ncore.io.options import Options
from ncore.io.parsing.money import infer_money_type
from ncore.io.parsing.numbers import infer_number_type, read_numbers
from ncore.io.report import KeyMatch, Report, format_count, format_examples
from ncore.io.rows import read_foreign_key
from ncore.io.schema import ForeignKey
from ncore.io.stored_schema import name_edge_source
from ncore.io.table import Table
from ncore.io.text import (
    MISSING_TOKENS,
    NULL_TOKENS,
    TextColumn,
    argsort_by_frequency,
    find_normalized_indices,
    take_or_null,
)

MAX_RELATIONS = 50  # from one column; the rarer values share a relation. A judgement call
_MAX_BLANK_FRACTION = 0.25  # of an edge table's rows that are skipped without a warning. A judgement call
_OTHER_VALUES = ""  # in `FittedState.relations`, stands for blanks and for values that are not listed
_LABEL_NAMES = {"isfraud", "fraud", "class"}


def read_edge_table(context: BuildContext, name: str) -> list[Relation]:
    """Return the relations of edge table `name`, without self-loops and edges of weight 0."""
    table, table_schema, report = context.tables[name], context.schema.tables[name], context.report
    for key in table_schema.edge_keys:
        table = _explode_key(context, table, key)[0]
    texts = [_read_ids(context, table, key) for key in table_schema.edge_keys]
    is_complete = (texts[0].codes >= 0) & (texts[1].codes >= 0)
    if len(blank_rows := np.flatnonzero(~is_complete)):
        location = table.format_location(blank_rows)
        message = f"{location}: skipped {format_count(len(blank_rows), 'link')} with a blank end."
        if len(blank_rows) == len(table):
            raise InputError(f"{message} That leaves none; check the source and target columns.")
        report.add(
            "dropped",
            "blank ends",
            len(blank_rows),
            message,
            warning=len(blank_rows) > _MAX_BLANK_FRACTION * len(table),
        )
        table = table.take(np.flatnonzero(is_complete))
        texts = [_select_rows(text, is_complete) for text in texts]
    edges = _resolve_keys(context, name, table, table_schema.edge_keys, texts)

    options, weight_column = context.make_options(name), table_schema.weight_column
    raw_weights = _read_weights(table, weight_column, options) if weight_column and len(table) else None
    default_weight = None if table.directed is None else 1.0  # graph file formats define this default
    weights = None if raw_weights is None else normalize_weights(raw_weights, report, default_weight)
    is_signed = raw_weights is not None and bool((raw_weights < 0).any())
    attributes = _read_attributes(context, name, table, is_signed, options)
    relation_indices = _read_relation_column(context, name, table)
    keep_mask = _mask_non_loops(edges, report) & (True if weights is None else weights > 0)
    return [
        Relation(relation, edges, directed, attributes, weights).select_edges(
            keep_mask & (relation_indices == index)
        )
        for index, (relation, directed) in enumerate(context.state.relations[name].values())
    ]


def read_references(context: BuildContext, name: str, key: ForeignKey) -> Relation:
    """Return the relation from each row of node table `name` to the node that `key` refers to."""
    table, rows = _explode_key(context, context.tables[name], key)
    text = _read_ids(context, table, key)
    has_id = text.codes >= 0
    sources = np.flatnonzero(has_id) if rows is None else rows[has_id]
    table = table.take(np.flatnonzero(has_id)) if key.kind_column else table
    targets = _resolve_keys(context, name, table, [key], [_select_rows(text, has_id)])
    edges = np.column_stack([sources + context.node_ranges[name].start, targets]).astype(np.int32)
    source_name = name_edge_source(name, key)
    _add_relation(context, source_name, _OTHER_VALUES, key.name, key.directed, name)
    relation, directed = context.state.relations[source_name][_OTHER_VALUES]
    attributes = Features.from_matrix(None, len(edges))
    return Relation(relation, edges, directed, attributes).select_edges(
        _mask_non_loops(edges, context.report)
    )


def normalize_weights(raw_weights: np.ndarray, report: Report, default: float | None = None) -> np.ndarray:
    """Return finite absolute weights, 0 for edges to drop. A missing one gets `default` or the median."""
    weights, is_missing = np.abs(raw_weights), ~np.isfinite(raw_weights)
    usable = weights[~is_missing & (weights > 0)]
    weights[is_missing] = fill_value = default or (float(np.median(usable)) if len(usable) else 1.0)
    count = int((raw_weights[~is_missing] < 0).sum())
    message = f"{format_count(count, 'negative edge weight')} used by size, with the sign as an attribute."
    report.add("changed", "negative weights", count, message)
    count = int((raw_weights == 0).sum())
    report.add("dropped", "zero weights", count, f"Dropped {format_count(count, 'edge')} of weight 0.")
    count = int(is_missing.sum())
    message = f"{format_count(count, 'missing, unreadable or infinite edge weight')} set to {fill_value:g}."
    report.add("changed", "missing weights", count, message)
    return np.where(weights > 0, np.clip(weights, 1e-20, 1e20), 0).astype(np.float32)


def _explode_key(context: BuildContext, table: Table, key: ForeignKey) -> tuple[Table, np.ndarray | None]:
    if len(key.columns) > 1:
        return table, None
    return explode_ids(
        table, key.name, key.separator, [context.index.ids[: context.index.row_count]], context.report
    )


def _select_rows(text: TextColumn, row_mask: np.ndarray) -> TextColumn:
    """Return the rows in `row_mask`, without the values that only other rows have."""
    return text if row_mask.all() else TextColumn.from_array(take_or_null(text.values, text.codes[row_mask]))


def _mask_non_loops(edges: np.ndarray, report: Report) -> np.ndarray:
    mask = edges[:, 0] != edges[:, 1]
    count = int((~mask).sum())
    report.add("dropped", "self-loops", count, f"Dropped {format_count(count, 'self-loop')}.")
    return mask


def _list_kinds(context: BuildContext, key: ForeignKey) -> tuple[str, ...]:
    tables = key.table, *key.other_tables
    return key.kinds or tuple(kind for table in tables for kind in context.table_kinds.get(table, [table]))


def _read_ids(context: BuildContext, table: Table, key: ForeignKey) -> TextColumn:
    """Return the key's ids. Beside a node table, a token such as "NULL" is blank unless a row has that id."""
    text, index = read_foreign_key(table, key, context.schema, context.tables), context.index
    if not index.row_count:
        return text
    has_table = all(kind in index.file_names for kind in _list_kinds(context, key))
    is_null = to_mask(pc.is_in(pc.ascii_lower(text.values), MISSING_TOKENS if has_table else NULL_TOKENS))
    if not is_null.any():
        return text
    is_null[is_null] = find_indices(text.values.filter(is_null), index.ids[: index.row_count]) < 0
    return text.replace_values(pc.if_else(is_null, None, text.values))


def _resolve_keys(
    context: BuildContext, name: str, table: Table, keys: Sequence[ForeignKey], texts: Sequence[TextColumn]
) -> np.ndarray:
    """Return the node that each of `keys` refers to in each row, as an array [rows, keys]."""
    lookups: dict[tuple[str, ...], list[tuple[int, slice | np.ndarray, TextColumn]]] = {}
    for position, (key, text) in enumerate(zip(keys, texts, strict=True)):
        for kinds, rows, ids in _group_by_kind(context, table, key, text):
            lookups.setdefault(kinds, []).append((position, rows, ids))
    nodes = np.empty((len(texts[0].codes), len(keys)), np.int32)
    for kinds, parts in lookups.items():
        distinct_ids, codes = factorize(pa.concat_arrays([ids.values for _, _, ids in parts]))
        resolved = context.index.resolve_ids(distinct_ids, kinds, table.name).astype(np.int32)[codes]
        for position, rows, ids in parts:
            nodes[rows, position], resolved = resolved[ids.codes], resolved[len(ids.values) :]
    for key, column in zip(keys, nodes.T, strict=True):
        has_rows = len(column) and any(kind in context.index.file_names for kind in _list_kinds(context, key))
        fraction = float((column < context.index.row_count).mean()) if has_rows else None
        context.report.keys.append(KeyMatch(name, key.columns, key.table, len(column), fraction))
    return nodes


def _group_by_kind(
    context: BuildContext, table: Table, key: ForeignKey, text: TextColumn
) -> Iterator[tuple[tuple[str, ...], slice | np.ndarray, TextColumn]]:
    """Yield the kinds among which some rows' ids are looked up, those rows, and their ids."""
    if key.kind_column is None:
        yield _list_kinds(context, key), slice(None), text
        return
    kind_text = table.get_text(key.kind_column)
    kinds = {names.extract_entity_name(kind): kind for kind in context.index.kinds}
    for code in np.unique(kind_text.codes):
        row_mask = kind_text.codes == code
        kind = kinds.get(names.extract_entity_name(kind_text.values[code].as_py())) if code >= 0 else None
        if kind is None:
            location = table.format_location(np.flatnonzero(row_mask))
            raise InputError(f"{location}: {key.kind_column!r} names no kind of node.")
        yield (kind,), row_mask, _select_rows(text, row_mask)


def _add_relation(
    context: BuildContext, source_name: str, value: str, name: str, directed: bool, prefix: str
) -> None:
    """Record the relation for `value` of an edge source, unless it has one. `prefix` makes `name` unique."""
    all_relations, schema = context.state.relations, context.schema
    is_taken = any(name == other for relations in all_relations.values() for other, _ in relations.values())
    name = f"{prefix}: {name}" if is_taken else name
    one_way, both_ways = (
        names.normalize_name(name) in map(names.normalize_name, each)
        for each in (schema.one_way, schema.both_ways)
    )
    all_relations.setdefault(source_name, {}).setdefault(
        value, (name, one_way or (directed and not both_ways))
    )


def _read_relation_column(context: BuildContext, name: str, table: Table) -> np.ndarray | int:
    """Return each row's index in the table's entry of `FittedState.relations`, adding missing entries."""
    table_schema, kind, is_fitted = (
        context.schema.tables[name],
        context.schema.get_kind(name),
        context.state.is_fitted,
    )
    column, directed = table_schema.relation_column, bool(table_schema.directed)
    relations = context.state.relations.setdefault(name, {})
    if column is None:
        _add_relation(context, name, _OTHER_VALUES, kind, directed, name)
        return 0
    text = table.get_text(column).merge_spellings()
    if not is_fitted:
        for value in text.values.take(
            argsort_by_frequency(text.values, text.counts)[:MAX_RELATIONS]
        ).to_pylist():
            _add_relation(
                context, name, value, f"{column} {value}" if value.isdecimal() else value, directed, kind
            )
    indices = find_normalized_indices(text.values, list(relations))
    count = int(text.counts[indices < 0].sum())
    message = (
        f"{column!r}: pooled {format_count(count, 'link')} of relations "
        f"{'that the model never saw' if is_fitted else f'past the commonest {MAX_RELATIONS}'} "
        f"({format_examples(text.values.filter(indices < 0)[:4].to_pylist())})."
    )
    context.report.add("merged", "other relations", count, message, warning=is_fitted)
    if count or (text.codes < 0).any():
        _add_relation(context, name, _OTHER_VALUES, f"other {kind}", directed, kind)
    other_index = list(relations).index(_OTHER_VALUES) if _OTHER_VALUES in relations else -1
    return text.expand_to_rows(np.where(indices < 0, other_index, indices), other_index)


def _read_attributes(
    context: BuildContext, name: str, table: Table, is_signed: bool, options: Options
) -> Features:
    table_schema, encodings, report = context.schema.tables[name], context.get_encodings(name), context.report
    (source, target), weight_column = table_schema.edge_keys, table_schema.weight_column
    key = table_schema.primary_key
    uses: dict[str | None, str] = {key[0]: "id"} if len(key) == 1 else {}
    uses |= dict.fromkeys((source.kind_column, target.kind_column), "kind of node")
    uses |= {table_schema.relation_column: "relation", weight_column: "weight"}
    uses.update(dict.fromkeys(source.columns, "source").items())
    uses.update(dict.fromkeys(target.columns, "target").items())
    if is_signed and context.state.is_fitted and weight_column not in encodings:
        message = (
            f"{weight_column!r} was never negative in training, so the model sees only the size of a weight."
        )
        report.add("ignored", "new signs", 1, message, warning=True)
    blocks = []
    for column in dict.fromkeys([*encodings, *table.columns]):
        if column in uses:
            report.record_column(table.name, column, uses[column])
            if column == weight_column and (column in encodings or is_signed):
                blocks.append(context.encode_column(name, table, column, options, Report()))
        elif not context.state.is_fitted and _is_named_like_label(context, name, table, column):
            report.record_column(table.name, column, "left out", "named like a label")
            message = (
                f"{table.name}: {column!r} is named like a label, and may give the nodes' labels "
                "away, so it is "
                "left out. To use it anyway, keep it (--keep)."
            )
            report.add("ignored", "label copies", 1, message, warning=True)
        else:
            blocks.append(block := context.encode_column(name, table, column, options, report))
            use = block.use if block.matrix is None else f"{block.use} on links"
            report.record_column(table.name, column, use, block.detail.replace(" that could link rows", ""))
    return join_blocks(blocks, len(table))


def _is_named_like_label(context: BuildContext, name: str, table: Table, column: str) -> bool:
    table_schema = context.schema.tables[name]
    labels = {
        names.normalize_name(each.label_column)
        for each in context.schema.tables.values()
        if each.label_column
    }
    return (
        bool(labels)
        and names.normalize_name(column) in labels | _LABEL_NAMES
        and table_schema.header
        and column not in table_schema.keep
        and table_schema.columns[column] not in ("excluded", "nested")
        and len(table.get_text(column).values) > 1
    )


def _read_weights(table: Table, name: str, options: Options) -> np.ndarray | None:
    number_type = infer_number_type(table, name, options, allow_words=True)
    if number_type is None and not len(table.get_text(name).values):
        return None
    if number_type is None:
        raise InputError(f"{table.name}: the edge weights in {name!r} are not numbers.")
    if len(units := infer_money_type(table, name, number_type, options).units) > 1:
        raise InputError(
            f"{table.name}: {name!r} is in several currencies "
            f"({format_examples(filter(None, units))}), so it "
            "cannot weigh one link against another. Convert it to one currency, or leave out --weight."
        )
    values = read_numbers(table, name, number_type, options).values
    return None if np.isnan(values).all() else values

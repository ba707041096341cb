"""Find the tables that a given schema describes: at its own paths, or among new sources."""

from collections.abc import Mapping, Sequence
from functools import cache

from ncore.core.errors import InputError, make_unknown_error
from ncore.io import names
from ncore.io.concatenation import rename_columns
from ncore.io.inputs import InputTable, wrap_tables
from ncore.io.parsing.column_types import ColumnType, Money, validate_json_value
from ncore.io.report import Report, format_count, format_examples
from ncore.io.rows import combine_parts
from ncore.io.schema import Schema, TableSchema
from ncore.io.sources import load_tables
from ncore.io.stored_schema import FittedState
from ncore.io.table import Table

# A table of unknown role matches if it passes either bound. Both are judgement calls.
_MIN_JACCARD_INDEX = 1 / 3  # of the two sets of column names
_MIN_KNOWN_FRACTION = 0.5  # of its own column names


def list_columns(table_schema: TableSchema) -> list[str]:
    """Return every column that `table_schema` names."""
    key_columns = [name for key in table_schema.foreign_keys for name in key.columns]
    others = table_schema.label_column, table_schema.title_column, table_schema.time_column
    columns = *table_schema.columns, *table_schema.structural_columns, *key_columns, *others
    return list(dict.fromkeys(filter(None, (*columns, *table_schema.split_columns, *table_schema.keep))))


def list_header_names(schema: Schema) -> list[str]:
    """Return the column names to expect in a header row. A column without a name is given by its number."""
    return [
        name.removeprefix("column ") for each in schema.tables.values() for name in list_columns(each)[:50]
    ]


def load_declared_parts(schema: Schema, *roles: str) -> dict[str, list[Table]]:
    """Return the parts of each table that has one of `roles`, from the paths in `schema`."""
    selected = schema.select_tables(*roles)

    @cache
    def load_path(path: str) -> list[InputTable]:
        sharing = [(name, each) for name, each in selected.items() if path in each.paths]
        source_tables = [source for name, each in sharing for source in each.source_tables or [name]]
        tables = load_tables(
            path, expected_names=list_header_names(schema), encoding=schema.encoding, names=source_tables
        )
        return wrap_tables(tables)

    parts: dict[str, list[Table]] = {}
    for name, table_schema in selected.items():
        if name in schema.in_memory_tables:
            parts[name] = [schema.in_memory_tables[name]]
            continue
        if not table_schema.paths:
            raise InputError(f"tables.{name}.path: no path is given. Add one, or pass the table as a source.")
        inputs = [item for path in table_schema.paths for item in load_path(path)]
        expected = table_schema.source_tables or [name]
        parts[name] = [item.table for item in inputs if item.source_table in ("", *expected)]
        available = [item.source_table for item in inputs]
        for missing in (source for source in expected if source not in available and "" not in available):
            raise InputError(
                f"tables.{name}.source_tables: {make_unknown_error('table', missing, available)}"
            )
    return parts


def match_inputs(schema: Schema, inputs: Sequence[InputTable], report: Report) -> dict[str, list[Table]]:
    """Return the parts of each table of `schema` among `inputs`."""
    parts: dict[str, list[Table]] = {name: [] for name in schema.tables}
    for item in inputs:
        if name := _find_table_name(schema, item):
            parts[name].append(item.table)
        else:
            message = f"Not used: {item.table.name}, which is like no table in the schema."
            report.add("ignored", "unused tables", 1, message, warning=bool(item.role))
    for name, table_schema in schema.select_tables("nodes", "edges").items():
        if not parts[name]:
            raise InputError(
                f"The schema also needs a table of {'nodes' if table_schema.role == 'nodes' else 'links'} "
                f"like {name!r}, with the columns {format_examples(list_columns(table_schema), 8)}."
            )
    return {name: tables for name, tables in parts.items() if tables}


def _find_table_name(schema: Schema, item: InputTable) -> str | None:
    """Return the table with the most similar columns, and among equals the one with the most similar name."""
    own_columns = set(map(names.normalize_name, item.table.columns))

    def score_table(name: str) -> tuple[bool, float, float, bool, int]:
        table_schema, titles = schema.tables[name], (name, schema.get_kind(name))
        columns = set(map(names.normalize_name, [*list_columns(table_schema), *table_schema.key_aliases]))
        shared_count = len(own_columns & columns)
        shared_words = set(names.strip_partition_words(item.name)) & set(names.split_words(" ".join(titles)))
        has_name = item.name in titles
        # A schema that was written by hand may list few columns, so there the name comes first.
        is_identified = has_name and (item.is_named or bool(table_schema.paths))
        jaccard_index = shared_count / len(own_columns | columns)
        return is_identified, shared_count / len(own_columns), jaccard_index, has_name, len(shared_words)

    scores = {name: score_table(name) for name in schema.tables}
    role = item.role or item.source_role
    allowed = {name: score for name, score in scores.items() if role in ("", schema.tables[name].role)}
    if not allowed or (item.source_role and max(allowed.values())[:3] < max(scores.values())[:3]):
        return None
    is_identified, known_fraction, jaccard_index, *_ = best_score = max(allowed.values())
    if not (
        item.role
        or is_identified
        or known_fraction > _MIN_KNOWN_FRACTION
        or jaccard_index >= _MIN_JACCARD_INDEX
    ):
        return None
    best_names = [name for name, score in allowed.items() if score == best_score]
    if len(best_names) > 1:
        raise InputError(
            f"{item.table.name} could be any of the training tables {format_examples(best_names, 6)}. "
            "Give the file the name of the one that it continues."
        )
    return best_names[0]


def conform_tables(
    schema: Schema,
    parts: Mapping[str, Sequence[Table]],
    state: FittedState,
    label: str | None,
    report: Report,
) -> dict[str, Table]:
    """Return one table for each list of `parts`, with the schema's column names.

    With a fitted `state`, only the columns that the model reads must be there, and `label` may give another
    name for the label column.
    """
    tables = {}
    for name, own_parts in parts.items():
        table_schema = schema.tables[name]
        report.notes += [note for part in own_parts for note in part.notes]
        renamed = [
            _rename_columns(part, table_schema, label if state.is_fitted else None) for part in own_parts
        ]
        node_key = table_schema.primary_key if table_schema.role == "nodes" else ()
        has_key = all(set(node_key) <= part.columns.keys() for part in renamed)
        tables[name] = table = combine_parts(renamed, node_key if has_key else (), report)
        if state.is_fitted:
            _check_model_columns(table, table_schema, state.encodings[name], report)
    for name, table in tables.items() if not state.is_fitted else ():
        table_schema = schema.tables[name]
        _check_declared_columns(table, list_columns(table_schema), f"tables.{name}")
        for key in (key for key in table_schema.foreign_keys if key.table in tables):
            _check_declared_columns(tables[key.table], key.referenced_columns, f"tables.{name}.foreign_keys")
    return tables


def _rename_columns(table: Table, table_schema: TableSchema, label: str | None) -> Table:
    if not table_schema.header and table.header != "none":
        table = table.demote_header()
    declared = list_columns(table_schema)
    spellings = {names.normalize_name(name): name for name in declared if name not in table.columns}
    if (key := table_schema.primary_key) and key[0] not in table.columns:
        spellings |= dict.fromkeys(map(names.normalize_name, table_schema.key_aliases), key[0])
    if label and table_schema.label_column and table_schema.label_column not in table.columns:
        spellings[names.normalize_name(label)] = table_schema.label_column
    return rename_columns(
        table, {name: spellings.pop(names.normalize_name(name), name) for name in table.columns}
    )


def _check_declared_columns(table: Table, columns: Sequence[str], location: str) -> None:
    for name in (name for name in columns if name not in table.columns):
        raise InputError(f"{location} ({table.name}): {make_unknown_error('column', name, table.columns)}")


def _check_model_columns(
    table: Table, table_schema: TableSchema, encodings: Mapping[str, object], report: Report
) -> None:
    required = [*encodings, *table_schema.structural_columns]
    for encoding in encodings.values():
        column_type: ColumnType = validate_json_value(encoding, ColumnType)
        if isinstance(column_type, Money) and len(column_type.units) > 1:
            required.append(column_type.currency_column)
    optional = table_schema.primary_key if table_schema.role == "edges" else ()
    if missing := [
        name for name in dict.fromkeys(required) if name not in table.columns and name not in optional
    ]:
        raise InputError(
            f"{table.name} lacks {format_count(len(missing), 'column')} that the model reads: "
            f"{format_examples(missing, 12)}."
        )
    expected = {*list_columns(table_schema), "index"}  # a frame brings an index
    extra = [name for name in table.columns if name not in expected]
    message = (
        f"{table.name}: ignored {format_count(len(extra), 'new column')} ({format_examples(extra, 12)})."
    )
    report.add("ignored", "new columns", len(extra), message, warning=True)

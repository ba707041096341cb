"""The schema of uploaded files, inferred or uploaded itself, and the user's edits to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any

from ncore.core.errors import InputError
from ncore.io import names
from ncore.io.inference.overrides import apply_options
from ncore.io.inference.structure import infer_structure
from ncore.io.inputs import InputTable, is_overridden
from ncore.io.matching import conform_tables, list_columns, match_inputs
from ncore.io.options import Options, ReadOptions
from ncore.io.reader import Database, complete_database
from ncore.io.report import ImportResult, Report
from ncore.io.schema import Schema, TableSchema
from ncore.io.stored_schema import FittedState
from ncore.nn.text_encoder import TextEmbedder

_STRUCTURAL_ATTRIBUTES = {"role", "primary_key", "foreign_keys"}


@dataclass
class SchemaEdits:
    """The user's changes. `roles`, `readings` and `is_manual` constrain inference; the others follow it."""

    roles: dict[tuple[str, str], str] = field(default_factory=dict)  # by file name and source table
    readings: list[ReadOptions] = field(default_factory=list)  # chosen from each AmbiguityError
    is_manual: bool = False  # whether inference is skipped
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)  # attributes of each TableSchema
    settings: dict[str, Any] = field(default_factory=dict)  # attributes of the Schema

    def update_table(self, name: str, **changes: Any) -> None:
        self.tables.setdefault(name, {}).update(changes)

    def set_role(self, name: str, table: TableSchema, inputs: Sequence[InputTable], role: str) -> None:
        """Give a table a role, so that inference finds keys that suit it."""
        self.roles |= {(item.path, item.source_table): role for item in inputs if _is_part(item, name, table)}
        self.tables[name] = {"role": role}

    def apply_roles(self, inputs: Sequence[InputTable]) -> list[InputTable]:
        return [
            replace(item, role=self.roles.get((item.path, item.source_table), item.role)) for item in inputs
        ]

    def make_options(self, label: str | None, encoding: str | None) -> Options:
        readings = list(map(Options.from_keywords, self.readings))
        keys: dict[str, Any] = {
            option: [name for reading in readings for name in reading.list_columns(option)]
            for option in ("id", "source", "target")
        }
        end_kinds = {column: kind for reading in readings for column, kind in reading.end_kinds.items()}
        return Options(label, **keys, end_kinds=end_kinds, encoding=encoding)


def propose_schema(
    inputs: Sequence[InputTable], declared: Schema | None, options: Options, is_manual: bool
) -> Database:
    """Return the tables under `declared`, or an inferred schema. Types and directions stay open.

    The paths in `declared` are only compared with the names of `inputs`, and are never opened.
    """
    report, active = Report(), [item for item in inputs if not is_overridden(item, inputs)]
    if declared:
        parts = match_inputs(declared, [_assign_table(item, declared) for item in active], report)
        if any(options.label == table.label_column for table in declared.tables.values()):
            options = replace(options, label=None)  # the option would label every table with that column
        schema, tables = declared, conform_tables(declared, parts, FittedState(), None, report)
    elif is_manual:
        tables, described = {}, {}
        for item in active:
            name = names.make_unique_name(item.name, tables)
            source_tables = (item.source_table,) if item.source_table else ()
            tables[name] = item.table
            described[name] = TableSchema(item.path, source_tables, header=item.table.header != "none")
            report.notes += item.table.notes
        schema = Schema(frozendict(described))
    else:
        schema, tables = infer_structure(inputs, options, report)
    return Database(apply_options(schema, tables, options), tables, report)


def edit_tables(proposal: Database, edits: SchemaEdits) -> dict[str, TableSchema]:
    """Return the proposal's tables with `edits`, except those that name a column that is gone."""
    tables = dict(proposal.schema.tables)
    for name in edits.tables.keys() & proposal.tables.keys():
        edited = replace(tables[name], **edits.tables[name])
        if set(list_columns(edited)) <= proposal.tables[name].columns.keys():
            tables[name] = _drop_obsolete_types(tables[name], edited)
    return tables


def build_edited_graph(
    proposal: Database,
    tables: Mapping[str, TableSchema],
    settings: Mapping[str, Any],
    edits: SchemaEdits,
    embedder: TextEmbedder | None = None,
) -> ImportResult:
    """Build the graph of `proposal` with the edited `tables`, and the Schema attributes in `settings`."""
    used = {name: table for name, table in tables.items() if table.role != "unused"}
    if not used:
        raise InputError("Choose a table of nodes, of links or of both.")
    referenced = [
        name
        for table in used.values()
        for key in table.foreign_keys
        for name in (key.table, *key.other_tables)
    ]
    schema = replace(
        proposal.schema,
        tables=frozendict(tables),
        implicit_tables=tuple(name for name in dict.fromkeys(referenced) if name not in tables),
        **settings,
    )
    # What inference said about a table's keys is obsolete once the user has set them.
    prefixes = tuple(
        prefix.format(proposal.tables[name].name)
        for name, changes in edits.tables.items()
        if name in proposal.tables and changes.keys() & _STRUCTURAL_ATTRIBUTES
        for prefix in ("{}: assumed", "{}: took", "Not used: {},")
    )
    report = Report(notes=[note for note in proposal.report.notes if not note.text.startswith(prefixes)])
    database = complete_database(schema, proposal.tables, report)
    schema = database.schema
    for name in (name for name in tables if edits.tables.get(name, {}).get("time_column", "") is None):
        schema = schema.replace_table(name, time_column=None)  # completion infers one wherever there is none
    return replace(database, schema=schema).to_graph(keep_rows=True, embedder=embedder)


def _drop_obsolete_types(original: TableSchema, edited: TableSchema) -> TableSchema:
    """Return `edited` without the original type of each column that gained or lost a role, such as a key."""
    before, after = (
        set(list_columns(replace(each, columns=frozendict(), keep=()))) for each in (original, edited)
    )
    obsolete = {(name, original.columns.get(name)) for name in before ^ after}
    return replace(
        edited, columns=frozendict(item for item in edited.columns.items() if item not in obsolete)
    )


def _is_part(item: InputTable, name: str, table: TableSchema) -> bool:
    file_names = [PureWindowsPath(path).name for path in table.paths]  # accepts both separators
    return item.path in file_names and item.source_table in ("", *(table.source_tables or [name]))


def _assign_table(item: InputTable, schema: Schema) -> InputTable:
    """Return `item` with the name and role of the table whose path has its file name, if there is one."""
    for name, table in schema.tables.items():
        if _is_part(item, name, table):
            return replace(item, name=name, is_named=True, role=table.role)
    return item

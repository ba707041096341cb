"""`infer_schema` and `read_graph`: load tables, settle their schema, and build a graph."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa

from ncore.core.errors import InputError
from ncore.data import storage
from ncore.io.building.graph import build_graph
from ncore.io.formats import File
from ncore.io.inference.columns import complete_schema
from ncore.io.inference.overrides import apply_options, apply_schema_options
from ncore.io.inference.structure import infer_structure
from ncore.io.inference.table_roles import infer_roles
from ncore.io.inputs import InputTable, Source, Sources, is_overridden, list_sources, load_inputs
from ncore.io.matching import conform_tables, list_header_names, load_declared_parts, match_inputs
from ncore.io.options import Options, ReadOptions
from ncore.io.report import ImportResult, Report, format_examples
from ncore.io.rows import deduplicate_rows
from ncore.io.schema import SUFFIX, Schema, load_schema, parse_schema
from ncore.io.source_rows import attach_source_rows
from ncore.io.stored_schema import FittedState, load_stored_schema
from ncore.io.table import Table
from ncore.nn.text_encoder import TextEmbedder

type SchemaSource = Schema | str | os.PathLike[str] | Mapping[str, Any] | None

_KEY_OPTIONS = {"id", "source", "target", "end_kinds"}  # these constrain inference, so a schema settles them
# With a model's schema, only the options that describe the new files can be set.
_FILE_OPTIONS = {
    "label",
    "unlabelled",
    "as_class",
    "encoding",
    "day_first",
    "decimal",
    "node_sheet",
    "edge_sheet",
    "text_model",
}


@dataclass(frozen=True)
class Database:
    """Tables that have one row for each primary key, and the complete schema that describes them."""

    schema: Schema
    tables: dict[str, Table]
    report: Report
    state: FittedState = field(default_factory=FittedState)

    def attach_tables(self) -> Schema:
        """Return the schema, holding the tables that its paths do not lead to: frames and uploads."""
        tables = {
            name: table
            for name, table in self.tables.items()
            if not all(map(os.path.isabs, self.schema.tables[name].paths or [""]))
        }
        return replace(self.schema, in_memory_tables=tables)

    def to_graph(
        self, name: str | None = None, *, keep_rows: bool = False, embedder: TextEmbedder | None = None
    ) -> ImportResult:
        """Build the graph. By default it is named after the first file: "shop" for "shop-nodes.csv.gz".

        `keep_rows` fills in `provenance.source_rows`.
        """
        first_table = self.tables[next(iter(self.schema.select_tables("nodes", "edges")))]
        stem = first_table.name.split(".")[0].removesuffix(" 1").removesuffix("nodes").removesuffix("edges")
        graph = build_graph(
            self.schema,
            self.tables,
            self.state,
            name or stem.strip(" -_") or "your graph",
            self.report,
            embedder or TextEmbedder(),
        )
        graph = attach_source_rows(graph, self.schema, self.tables) if keep_rows else graph
        return ImportResult(graph, self.report)


def infer_schema(
    sources: Sources = None, *, nodes: Sources = None, edges: Sources = None, **options: Unpack[ReadOptions]
) -> Schema:
    """Propose a schema for tables: their keys, column types, time columns and directions.

    Parameters
    ----------
    sources : path, DataFrame, or a list or mapping of them, optional
        Files, a directory, a SQLite or DuckDB file, or frames. A mapping's keys name the tables.
    nodes, edges : same as `sources`, optional
        Tables whose rows are known to be nodes, or edges.
    **options
        See `ReadOptions`.

    Returns
    -------
    Schema
        It can be saved, edited, and passed to `read_graph`.

    Raises
    ------
    InputError
        If a source cannot be read, two readings of a key score alike, or an option has no effect.

    Warns
    -----
    UserWarning
        For each assumption that should be checked.

    Examples
    --------
    >>> import ncore, pandas as pd
    >>> customers = pd.DataFrame({"id": [1, 2, 3], "age": [30, 41, 25]})
    >>> orders = pd.DataFrame({"id": [1, 2, 3], "customer_id": [3, 3, 1], "total": [9.5, 20.25, 4.75]})
    >>> schema = ncore.infer_schema({"customers": customers, "orders": orders})
    >>> [(key.columns, key.table) for key in schema.tables["orders"].foreign_keys]
    [(('customer_id',), 'customers')]
    """
    database = load_database(sources, nodes, edges, None, Options.from_keywords(options))
    database.report.emit_warnings()
    return database.attach_tables()


def read_graph(
    path: Sources = None,
    *,
    nodes: Sources = None,
    edges: Sources = None,
    schema: SchemaSource = None,
    unused: Sequence[str] = (),
    embedder: TextEmbedder | None = None,
    **options: Unpack[ReadOptions],
) -> ImportResult:
    """Read your own tables or graph file as a graph.

    Parameters
    ----------
    path : path, DataFrame, or a list or mapping of them, optional
        A graph file, a saved graph, a schema's TOML file, or any sources that `infer_schema` takes.
    nodes, edges : same as `path`, optional
        Tables whose rows are nodes, or edges. A mapping's keys name the kinds of node, or the relations.
    schema : Schema, path or mapping, optional
        How to read the tables; by default it is inferred. Without other sources, its own tables are read.
        The mapping `graph.schema` or `model.schema` also fixes the training graph's encodings and classes.
    unused : sequence of str
        With such a mapping, the feature columns that the new tables need not have.
    embedder : TextEmbedder, optional
        The device and the progress callback for `text_model`. It keeps the vectors, so a later call with the
        same one embeds only new texts.
    **options
        See `ReadOptions`. They edit the schema.

    Returns
    -------
    graph : Graph
    report : Report
        What each column became, and everything that was merged, added, dropped or assumed.

    Raises
    ------
    InputError
        If a source cannot be read, the tables do not fit the schema, or an option has no effect.

    Examples
    --------
    >>> import ncore, pandas as pd
    >>> accounts = pd.DataFrame({"id": ["a", "b", "c"], "age": [34, 51, 29], "status": ["fraud", "ok", None]})
    >>> transfers = pd.DataFrame({"source": ["a", "b"], "target": ["c", "c"]})
    >>> graph, report = ncore.read_graph(nodes=accounts, edges=transfers, label="status")
    >>> report.summary
    '3 nodes, 2 edges, 1 feature; 2 labelled in 2 classes, 1 to predict.'
    """
    sources = [source for _, source in list_sources([path, nodes, edges])]
    for source in filter(is_saved_graph, sources):
        name = source.name if isinstance(source, File) else str(source)
        if options or len(sources) > 1:
            raise InputError(
                f"{name} is a saved graph, so its tables, columns and labels are settled already."
            )
        graph = storage.open_graph(source.data if isinstance(source, File) else source, name)
        return ImportResult(graph, Report.from_graph(graph))
    embedder = embedder or TextEmbedder()
    embedder.approved_download = str(options.get("text_model") or embedder.approved_download)
    result = load_database(path, nodes, edges, schema, Options.from_keywords(options), unused).to_graph(
        keep_rows=any(isinstance(source, File) for source in sources),  # an upload has no path to reread
        embedder=embedder,
    )
    pa.default_memory_pool().release_unused()  # or Arrow keeps the memory of parsing throughout the fit
    return result


def is_saved_graph(source: Source) -> bool:
    is_upload = isinstance(source, File) and storage.FORMAT.has_signature(source.data)
    return is_upload or _has_suffix(source, storage.SUFFIX)


def is_schema_file(source: Source) -> bool:
    return _has_suffix(source, SUFFIX)


def load_database(
    path: Sources,
    nodes: Sources,
    edges: Sources,
    schema: SchemaSource,
    options: Options,
    unused: Sequence[str] = (),
    filter_inputs: Callable[[list[InputTable]], list[InputTable]] = list,
) -> Database:
    """Load the tables, and infer or apply their schema.

    `filter_inputs` can drop loaded tables before inference. The other parameters are those of `read_graph`.
    """
    state = FittedState()
    if isinstance(schema, Mapping):
        schema, state = load_stored_schema(schema, unused)
    elif schema is not None and not isinstance(schema, Schema):
        schema = load_schema(schema)
    named_sources = list_sources(path)
    for _, source in (pair for pair in named_sources if is_schema_file(pair[1])):
        if schema is not None and not state.is_fitted:
            raise InputError("Give one schema, not several.")
        declared = _read_schema(source)
        others = [{name: other} if name else other for name, other in named_sources if other is not source]
        has_sources = bool(list_sources([others, nodes, edges]))
        if isinstance(source, File) and not has_sources:  # an upload must not open this machine's files
            raise InputError(f"{source.name} is a schema. Add the tables that it describes.")
        if schema is not None and not has_sources:  # it locates a model's new files
            parts = load_declared_parts(declared, "nodes", "edges")
            inputs = [
                InputTable(table, name, is_named=True) for name, tables in parts.items() for table in tables
            ]
            return conform_database(schema, inputs, options, state)
        schema, path = schema or declared, others
    sources_by_role = {"": path, "nodes": nodes, "edges": edges}
    if schema is None:
        return infer_database(filter_inputs(load_inputs(sources_by_role, options)), options)
    if not state.is_fitted and not list_sources([path, nodes, edges]):
        return conform_database(schema, None, options, state)
    file_options = replace(options, encoding=options.encoding or schema.encoding)
    return conform_database(
        schema, load_inputs(sources_by_role, file_options, list_header_names(schema)), options, state
    )


def infer_database(inputs: Sequence[InputTable], options: Options) -> Database:
    """Return the loaded tables `inputs` under an inferred schema."""
    report = Report()
    schema, tables = infer_structure(inputs, options, report)
    return complete_database(apply_options(schema, tables, options), tables, report)


def conform_database(
    schema: Schema, inputs: Sequence[InputTable] | None, options: Options, state: FittedState
) -> Database:
    """Return `inputs`, or else the tables at the schema's own paths, under `schema`."""
    report, changed = Report(), options.get_changed().keys()
    fixed = (
        changed - _FILE_OPTIONS if state.is_fitted else changed & {*_KEY_OPTIONS, "node_sheet", "edge_sheet"}
    )
    if fixed:
        reason = (
            "The model reads new files as it read its training files"
            if state.is_fitted
            else "The schema declares the tables and keys"
        )
        raise InputError(f"{reason}, so {format_examples(sorted(fixed), 6)} cannot be set.")
    schema = apply_schema_options(schema, options)
    if inputs is None:
        parts = load_declared_parts(schema, "nodes", "edges")
    else:
        active = [item for item in inputs if not is_overridden(item, inputs)]
        if options.node_sheet or options.edge_sheet:
            roles = zip(active, infer_roles(active, options), strict=True)
            active = [replace(item, role=role) for item, role in roles if role != "unused"]
        parts = match_inputs(schema, active, report)
    tables = conform_tables(schema, parts, state, options.label, report)
    if state.is_fitted:
        return Database(schema, _deduplicate_tables(schema, tables, report), report, state)
    return complete_database(apply_options(schema, tables, options), tables, report)


def complete_database(schema: Schema, tables: Mapping[str, Table], report: Report) -> Database:
    """Return `tables` without repeated rows, under `schema` with its open types and directions inferred."""
    tables = _deduplicate_tables(schema, tables, report)
    return Database(replace(complete_schema(schema, tables, report), in_memory_tables={}), tables, report)


def _deduplicate_tables(schema: Schema, tables: Mapping[str, Table], report: Report) -> dict[str, Table]:
    return {name: deduplicate_rows(table, schema.tables[name], report) for name, table in tables.items()}


def _read_schema(source: Source) -> Schema:
    if isinstance(source, File):
        return parse_schema(source.data.decode("utf-8-sig", "replace"), source.name)
    return load_schema(source)


def _has_suffix(source: Source, suffix: str) -> bool:
    name = source.name if isinstance(source, File) else source
    return isinstance(name, str | os.PathLike) and Path(name).suffix.lower() == suffix

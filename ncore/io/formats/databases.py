"""SQLite and DuckDB files, opened read-only. Each table carries its declared primary and foreign keys."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any
lazy import sqlite3

import numpy as np
import pyarrow as pa
lazy import duckdb

from ncore.core.errors import InputError, make_unknown_error
from ncore.io.formats.frames import to_arrow_array
from ncore.io.limits import check_shape
from ncore.io.table import DeclaredForeignKey, Table

SIGNATURE_BYTES = 16
_SQLITE_SIGNATURE = b"SQLite format 3\0"


def is_database(data: bytes) -> bool:
    """Return whether `data` starts as a SQLite or DuckDB file does."""
    return data.startswith(_SQLITE_SIGNATURE) or (data[8:12] == b"DUCK" and data[15:16] == b"\0")


def read_database(name: str, path: Path, table_names: Sequence[str] = ()) -> list[Table]:
    """Return the tables in `table_names`, or all tables if it is empty. Views are not read."""
    with path.open("rb") as stream:
        is_sqlite = stream.read(SIGNATURE_BYTES) == _SQLITE_SIGNATURE
    reader, error_type = (_read_sqlite, sqlite3.Error) if is_sqlite else (_read_duckdb, duckdb.Error)
    try:
        return list(reader(name, path, table_names))
    except error_type as error:
        raise InputError(f"The database {name} cannot be read: {error}") from error


def _read_sqlite(name: str, path: Path, table_names: Sequence[str]) -> Iterator[Table]:
    def get_primary_key(table: str) -> tuple[str, ...]:
        query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        return tuple(column for (column,) in connection.execute(query, [table]))

    def get_foreign_keys(table: str) -> Iterator[DeclaredForeignKey]:
        # A REFERENCES clause may use another letter case than the definitions do, and may omit the columns.
        query = """
            SELECT reference.id, parent.name, reference."from", referenced.name
            FROM pragma_foreign_key_list(?) AS reference
            JOIN sqlite_schema AS parent ON parent.name = reference."table" COLLATE NOCASE
            JOIN pragma_table_info(parent.name) AS referenced
                ON referenced.name = reference."to" COLLATE NOCASE
                OR (reference."to" IS NULL AND referenced.pk = reference.seq + 1)
            WHERE parent.type = 'table' ORDER BY reference.id DESC, reference.seq"""
        for _, rows in groupby(connection.execute(query, [table]), key=lambda row: row[0]):
            _, parents, columns, referenced_columns = zip(*rows, strict=True)
            yield DeclaredForeignKey(columns, parents[0], referenced_columns)

    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        tables = connection.execute(
            "SELECT name FROM sqlite_schema JOIN pragma_table_list AS entry USING (name) "
            "WHERE entry.type = 'table' AND sqlite_schema.type = 'table' AND name NOT GLOB 'sqlite_*' "
            "ORDER BY sqlite_schema.rowid"
        )
        for key in _select_tables(name, [table for (table,) in tables], table_names):
            cursor = connection.execute(_build_query(connection, f"{name}, table {key}", [key]))
            rows = cursor.fetchall()
            columns = {
                column: to_arrow_array([row[index] for row in rows])
                for index, (column, *_) in enumerate(cursor.description)
            }
            yield _build_table(name, key, columns, get_primary_key(key), get_foreign_keys(key))


def _read_duckdb(name: str, path: Path, table_names: Sequence[str]) -> Iterator[Table]:
    def qualify_name(schema: str, table: str) -> str:
        return table if schema == "main" else f"{schema}.{table}"

    settings: dict[str, Any] = {"enable_external_access": False, "autoinstall_known_extensions": False}
    with duckdb.connect(path, read_only=True, config=settings) as connection:
        listed = connection.execute(
            "SELECT database_name, schema_name, table_name FROM duckdb_tables() ORDER BY table_oid"
        )
        identifiers = {qualify_name(*identifier[1:]): identifier for identifier in listed.fetchall()}
        for key in _select_tables(name, list(identifiers), table_names):
            _, schema, table = identifiers[key]
            constraints = connection.execute(
                "SELECT constraint_type, constraint_column_names, referenced_table, referenced_column_names "
                "FROM duckdb_constraints() WHERE schema_name = ? AND table_name = ? ORDER BY "
                "constraint_index",
                [schema, table],
            ).fetchall()
            primary_key = next((names for kind, names, *_ in constraints if kind == "PRIMARY KEY"), ())
            foreign_keys = [
                DeclaredForeignKey(tuple(names), qualify_name(schema, parent), tuple(referenced_columns))
                for kind, names, parent, referenced_columns in constraints
                if kind == "FOREIGN KEY"
            ]
            content = connection.sql(
                _build_query(connection, f"{name}, table {key}", identifiers[key])
            ).to_arrow_table()
            columns = {column: content[column].combine_chunks() for column in content.column_names}
            yield _build_table(name, key, columns, primary_key, foreign_keys)


def _select_tables(name: str, available: list[str], requested: Sequence[str]) -> Sequence[str]:
    if not available:
        raise InputError(f"The database {name} has no tables.")
    for table in set(requested).difference(available):
        raise make_unknown_error("table", table, available)
    return requested or available


def _build_query(connection: Any, name: str, identifiers: Sequence[str]) -> str:
    """Check the size of the table that `identifiers` qualify, and return the query for its rows."""
    quoted_table = ".".join('"' + identifier.replace('"', '""') + '"' for identifier in identifiers)
    (row_count,) = connection.execute(f"SELECT count(*) FROM {quoted_table}").fetchone()
    check_shape(name, row_count, len(connection.execute(f"SELECT * FROM {quoted_table} LIMIT 0").description))
    return f"SELECT * FROM {quoted_table}"


def _build_table(
    name: str,
    key: str,
    columns: dict[str, pa.Array],
    primary_key: Iterable[str],
    foreign_keys: Iterable[DeclaredForeignKey],
) -> Table:
    return Table(
        f"{name}, table {key}",
        columns,
        np.arange(len(next(iter(columns.values())))) + 1,
        key=key,
        primary_key=tuple(primary_key),
        foreign_keys=tuple(foreign_keys),
    )

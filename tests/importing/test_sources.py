"""Databases, directories of tables and directories of part files."""

import sqlite3
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ncore.core.errors import InputError
from ncore.io.formats import File
from ncore.io.parsing.dates import read_durations
from ncore.io.sources import load_tables
from ncore.io.table import DeclaredForeignKey
from ncore.io.text import cast_to_text

SCRIPT = '''
CREATE TABLE "order ""list""" (branch INTEGER, number INTEGER, note TEXT, PRIMARY KEY (number, branch));
CREATE TABLE staff (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES staff (id));
CREATE TABLE lines (
    "select" INTEGER, b INTEGER, n INTEGER, price DOUBLE,
    FOREIGN KEY (n, b) REFERENCES "order ""list""" (number, branch),
    FOREIGN KEY ("select") REFERENCES staff (id)
);
CREATE TABLE empty (id INTEGER);
CREATE VIEW expensive AS SELECT * FROM lines;
INSERT INTO "order ""list""" VALUES (1, 7, 'é'), (2, 7, NULL);
INSERT INTO staff VALUES (1, NULL);
INSERT INTO lines VALUES (1, 1, 7, 2.5);
'''


def write_sqlite(path, script=SCRIPT):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def write_duckdb(path, script=SCRIPT):
    with duckdb.connect(path) as connection:
        connection.execute(script)
    return path


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def get_cells(table):
    return {name: cast_to_text(column).to_pylist() for name, column in table.columns.items()}


@pytest.fixture(params=[write_sqlite, write_duckdb])
def database(request, tmp_path):
    return request.param(tmp_path / "shop #1 50%.data")


@pytest.mark.parametrize("is_upload", [False, True])
def test_database_tables_carry_their_declared_keys(database, is_upload):
    tables = {table.key: table for table in load_tables(File.from_path(database) if is_upload else database)}
    assert set(tables) == {'order "list"', "staff", "lines", "empty"}
    orders = tables['order "list"']
    assert get_cells(orders) == {"branch": ["1", "2"], "number": ["7", "7"], "note": ["é", None]}
    assert (orders.primary_key, tables["lines"].primary_key) == (("number", "branch"), ())
    assert set(tables["lines"].foreign_keys) == {
        DeclaredForeignKey(("n", "b"), 'order "list"', ("number", "branch")),
        DeclaredForeignKey(("select",), "staff", ("id",)),
    }
    assert tables["staff"].foreign_keys == (DeclaredForeignKey(("boss",), "staff", ("id",)),)
    assert (len(tables["empty"]), tables["empty"].column_names) == (0, ["id"])


def test_database_tables_are_selected_by_name_and_the_file_is_unchanged(database):
    content = database.read_bytes()
    assert [table.key for table in load_tables(database, names=["lines"])] == ["lines"]
    with pytest.raises(InputError, match="Did you mean 'staff'"):
        load_tables(database, names=["staf"])
    assert (database.read_bytes(), list(database.parent.iterdir())) == (content, [database])


def test_truncated_database_raises_input_error(database):
    database.write_bytes(database.read_bytes()[:200])
    with pytest.raises(InputError, match=r"The database shop.* cannot be read"):
        load_tables(database)


def test_sqlite_reference_may_omit_columns_and_differ_in_case(tmp_path):
    script = """CREATE TABLE Users (UserId INTEGER PRIMARY KEY AUTOINCREMENT, score);
    CREATE TABLE posts (author REFERENCES users, editor REFERENCES USERS (userid));
    INSERT INTO Users VALUES (1, 1.5), (2, 'none'), (3, x'ff');"""
    users, posts = load_tables(write_sqlite(tmp_path / "a.db", script))
    assert posts.foreign_keys == tuple(
        DeclaredForeignKey((column,), "Users", ("UserId",)) for column in ("author", "editor")
    )
    assert users.get_text("score").values.to_pylist()[:2] == ["1.5", "none"]


def test_sqlite_rows_in_the_write_ahead_log_are_read(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (id); INSERT INTO t VALUES (5);")
        assert get_cells(load_tables(tmp_path / "a.db")[0]) == {"id": ["5"]}


def test_duckdb_schemas_decimals_and_intervals(tmp_path):
    script = """CREATE SCHEMA sales; CREATE TABLE sales.t (id DECIMAL(38, 10), wait INTERVAL);
    INSERT INTO sales.t VALUES (0, INTERVAL 90 MINUTE), (12345678901234567890, INTERVAL 2 DAY);"""
    (table,) = load_tables(write_duckdb(tmp_path / "sales data.duckdb", script))
    assert (table.key, get_cells(table)["id"]) == ("sales.t", ["0", "12345678901234567890"])
    assert read_durations(table, "wait").values.tolist() == [1.5, 48]


def test_part_files_are_one_table_with_partition_columns(tmp_path):
    columns = {"id": ["a", "b", "c"], "city": ["New York/NY", None, "Rome"], "year": [2023, 2024, 2024]}
    pq.write_to_dataset(pa.table(columns), tmp_path / "people", partition_cols=["city", "year"])
    write_files(tmp_path / "people", {"_SUCCESS": "", ".part.crc": "x", "_temporary/part-9.csv": "id\nz\n"})
    (table,) = load_tables(tmp_path / "people")
    assert (table.key, table.column_names) == ("people", list(columns))
    assert set(zip(*get_cells(table).values(), strict=True)) == {
        ("a", "New York/NY", "2023"),
        ("b", None, "2024"),
        ("c", "Rome", "2024"),
    }


def test_directory_has_a_table_for_each_file_and_part_directory(tmp_path):
    contents = {
        "users.csv": "id,age\nu1,3\n",
        "origin.txt": "Exported on Monday, by Ann",
        "LICENSE.txt": "Terms of use",
        "orders/part-00000.csv": "id,user_id\no1,u1\n",
        "orders/part-00001.csv": "",
        "orders/part-00002.csv": "id,user_id\no2,u1\n",
        "plots/a.csv": "x\n1\n",
    }
    orders, users = load_tables(write_files(tmp_path, contents))
    assert (orders.key, users.key, get_cells(orders)["id"]) == ("orders", "users", ["o1", "o2"])
    assert orders.format_location([1]) == "orders/part-00002.csv, row 2"
    assert "'LICENSE.txt', 'plots', 'origin.txt'" in orders.notes[-1].text
    assert [table.path for table in load_tables(tmp_path, names=["users"])] == [str(tmp_path / "users.csv")]


def test_one_file_named_like_a_part_does_not_merge_a_directory(tmp_path):
    write_files(tmp_path, {"data_1.csv": "id\nx\n", "licenses.csv": "id\ny\n"})
    assert [table.key for table in load_tables(tmp_path)] == ["data_1", "licenses"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"notes.md": "x"}, "has no data files"),
        ({"_SUCCESS": ""}, "has no part file with data"),
        ({"a.csv": "id\n1\n", "a.tsv": "id\n2\n"}, "would both be the table 'a'"),
        ({"part-0.csv": "id\n1\n", "_delta_log/0.json": "{}"}, "Delta Lake"),
    ],
)
def test_unreadable_directory_raises_input_error(contents, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_tables(write_files(tmp_path, contents))

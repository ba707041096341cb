"""The Import page's schema edits and diagram, without a browser."""

from dataclasses import replace

import duckdb
import pandas as pd
import pytest

from ncore.core.errors import InputError
from ncore.io.formats import File
from ncore.io.inputs import load_inputs
from ncore.io.options import AmbiguityError, Options
from ncore.io.report import KeyMatch, Report
from ncore.io.schema import ForeignKey, TableSchema, parse_schema
from ncore.output.figures.schema import build_schema_diagram
from ncore.ui.views.importing.drafts import Draft
from ncore.ui.views.importing.edits import SchemaEdits, build_edited_graph, edit_tables, propose_schema


def build_file(name, **columns):
    return File(name, pd.DataFrame(columns).to_csv(index=False).encode())


CUSTOMERS = build_file("customers.csv", id=range(1, 41), status=["ok", "bad", None, "ok"] * 10)
ORDERS = build_file(
    "orders.csv",
    id=range(1, 81),
    customer_id=[*range(1, 41)] * 2,
    created_at=pd.date_range("2024-01-01", periods=80),
)


def import_files(files, edits=None, toml=None):
    edits, inputs = edits or SchemaEdits(), load_inputs({"": files}, Options())
    declared, options = toml and parse_schema(toml), edits.make_options("status", None)
    proposal = propose_schema(edits.apply_roles(inputs), declared, options, edits.is_manual)
    return build_edited_graph(proposal, edit_tables(proposal, edits), {}, edits)


def test_edits_are_saved_in_the_schema_and_give_the_same_graph_again():
    keys = (ForeignKey(("customer_id",), "customers", directed=True),)
    files = [CUSTOMERS, ORDERS]
    assert import_files(files).report.schema.tables["orders"].time_column == "created_at"
    graph, report = import_files(
        files, SchemaEdits(tables={"orders": {"foreign_keys": keys, "time_column": None}})
    )
    assert report.relations == {"orders.customer_id": {"customer_id": True}}
    restored = import_files(files, toml=report.schema.to_toml())
    assert restored.graph.digest == graph.digest
    assert restored.report.schema.tables["orders"].time_column is None


def test_a_column_that_is_no_longer_a_key_gets_a_new_type():
    orders = build_file(
        "orders.csv", id=range(1, 81), customer_id=[*range(1, 41)] * 2, total=[1.5, 2.25] * 40
    )
    toml = import_files([CUSTOMERS, orders]).report.schema.replace_table("orders", title_column="total")
    toml = toml.replace_table(
        "orders", columns=toml.tables["orders"].columns | {"total": "identifier"}
    ).to_toml()
    edits = SchemaEdits(tables={"orders": {"title_column": None}})
    assert (
        import_files([CUSTOMERS, orders], edits, toml).report.schema.tables["orders"].columns["total"]
        == "number"
    )


def test_an_edit_is_ignored_once_its_column_is_gone():
    edits = SchemaEdits(tables={"orders": {"primary_key": ("order_number",)}})
    assert import_files([CUSTOMERS, ORDERS], edits).report.schema.tables["orders"].primary_key == ("id",)


def test_keys_can_be_declared_without_inference():
    edits = SchemaEdits(is_manual=True)
    edits.update_table("orders", foreign_keys=(ForeignKey(("customer_id",), "customers"),))
    with pytest.raises(InputError, match="'customers' needs a primary_key"):
        import_files([CUSTOMERS, ORDERS], edits)
    edits.update_table("customers", primary_key=("id",))
    assert import_files([CUSTOMERS, ORDERS], edits).graph.num_edges == 80


def test_each_reading_of_an_ambiguous_key_can_be_chosen():
    codes = [f"k{row}" for row in range(40)]
    files = [
        build_file("people.csv", status=["ok", "bad"] * 20, first=codes, second=codes[::-1]),
        build_file("links.csv", source=codes[1:], target=codes[:-1]),
    ]
    with pytest.raises(AmbiguityError) as raised:
        import_files(files)
    reports = [
        import_files(files, SchemaEdits(readings=[each])).report for each in raised.value.readings.values()
    ]
    assert [report.schema.tables["people"].primary_key for report in reports] == [("first",), ("second",)]


def test_a_schema_path_is_matched_by_file_name_and_never_opened(tmp_path):
    (tmp_path / "orders.csv").write_bytes(ORDERS.data)
    toml = f"""version = 1
        tables.clients = {{ path = 'exports/customers.csv', primary_key = ['id'] }}
        tables.purchases = {{ path = '{tmp_path / "orders.csv"}' }}"""
    with pytest.raises(InputError, match="also needs a table of nodes like 'purchases'"):
        import_files([CUSTOMERS], toml=toml)
    assert import_files([CUSTOMERS, ORDERS], toml=toml).report.row_counts == {"clients": 40, "purchases": 80}


def test_a_duckdb_upload_is_read_with_its_declared_keys(tmp_path):
    with duckdb.connect(path := tmp_path / "shop.duckdb") as connection:
        connection.execute(
            """CREATE TABLE people (code INT PRIMARY KEY, status TEXT);
            CREATE TABLE visits (number INT PRIMARY KEY, who INT REFERENCES people (code));
            INSERT INTO people SELECT range, ['ok', 'bad'][1 + range % 2] FROM range(20);
            INSERT INTO visits SELECT range, range % 20 FROM range(30);"""
        )
    report = import_files([File.from_path(path)]).report
    assert report.keys == [KeyMatch("visits", ("who",), "people", 30, 1.0)]


def test_different_files_with_one_name_are_kept_and_copies_are_not():
    draft, other = Draft(), replace(ORDERS, name=CUSTOMERS.name)
    for file in (CUSTOMERS, other, CUSTOMERS, other):
        draft.add_files([file])
    assert draft.files == [CUSTOMERS, replace(other, name="customers (2).csv")]


def test_the_diagram_escapes_names_and_marks_isolated_tables():
    name = '<b>"a"\\N\x00&'
    tables = {
        name: TableSchema(primary_key=("id",)),
        "orders": TableSchema(foreign_keys=(ForeignKey(("x>",), name),)),
        "notes": TableSchema(foreign_keys=(ForeignKey(("parent",), "notes"),)),
    }
    report = Report(keys=[KeyMatch("orders", ("x>",), name, 100_000, 0.99999)])
    lines = build_schema_diagram(tables, {"orders": 100_000}, report).splitlines()
    assert lines[4].startswith("0 [label=<<b>&lt;b&gt;&quot;a&quot;\\\\N &amp;</b>")
    assert "100,000 rows" in lines[5]
    assert ["connected to nothing" in line for line in lines[4:7]] == [False, False, True]
    assert lines[7].startswith("1 -> 0 [label=<x&gt;<br/>99.9% match>")

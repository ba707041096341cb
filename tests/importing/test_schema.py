"""Declared schemas: their TOML form, options that edit them, and the commands and frames that use them."""

import json
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore import cli
from ncore.core.errors import InputError
from ncore.io.dataframes import convert_tables
from ncore.io.formats import File
from ncore.io.options import Options
from ncore.io.reader import load_database
from ncore.io.schema import parse_schema

RNG = np.random.default_rng(0)
CUSTOMERS = pd.DataFrame(
    {
        "customer_id": range(1, 61),
        "height": RNG.random(60).round(2),
        "born": np.datetime64("1980-01-01") + RNG.integers(5000, size=60),
        "status": [["", "left", "stayed", "stayed"][row % 4] for row in range(60)],
    }
)
ORDERS = pd.DataFrame(
    {
        "order_id": range(501, 681),
        "customer_id": RNG.integers(1, 61, 180),
        "ordered_at": np.datetime64("2024-01-01") + RNG.integers(300, size=180),
        "amount": RNG.integers(1, 60, 180),
    }
)
MINIMAL = """version = 1
[tables.customers]
path = "shop/customers.csv"
primary_key = ["customer_id"]
[tables.orders]
path = "shop/orders.csv"
primary_key = ["order_id"]
time_column = "ordered_at"
foreign_keys = [{ columns = ["customer_id"], table = "customers" }]
"""


@pytest.fixture(autouse=True)
def shop_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop").mkdir()
    CUSTOMERS.to_csv("shop/customers.csv", index=False)
    ORDERS.to_csv("shop/orders.csv", index=False)
    Path("minimal.toml").write_text(MINIMAL)


@pytest.fixture
def run_command(capsys):
    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(arguments)
        return exit_info.value.code, *capsys.readouterr()

    return run_cli


def test_inference_needs_no_label_and_proposes_time_columns():
    schema = ncore.infer_schema("shop")
    customers, orders = schema.tables["customers"], schema.tables["orders"]
    assert (customers.time_column, orders.time_column) == (None, "ordered_at")
    assert (orders.primary_key, orders.columns["amount"]) == (("order_id",), "number")
    assert [(key.columns, key.table) for key in orders.foreign_keys] == [(("customer_id",), "customers")]
    with pytest.raises(FrozenInstanceError):
        orders.role = "edges"
    with pytest.raises(TypeError):
        orders.columns["amount"] = "text"


def test_inferred_saved_and_handwritten_schemas_give_the_same_graph(describe_graph, monkeypatch):
    expected = describe_graph(ncore.read_graph("shop", label="status").graph)
    schema = ncore.infer_schema("shop")
    Path("schemas").mkdir()
    schema.save("schemas/shop.toml")
    assert 'path = "../shop/orders.csv"' in Path("schemas/shop.toml").read_text()
    monkeypatch.chdir("shop")
    assert ncore.load_schema("../schemas/shop.toml") == schema
    from_frames = ncore.infer_schema({"customers": CUSTOMERS, "orders": ORDERS})
    for each in (schema, from_frames, "../schemas/shop.toml", "../minimal.toml"):
        assert describe_graph(ncore.read_graph(schema=each, label="status").graph) == expected
    new_sources = {"orders": ORDERS[:50], "customers": CUSTOMERS}
    assert ncore.read_graph(new_sources, schema="../minimal.toml").graph.num_edges == 50


def test_a_declared_schema_gains_no_key():
    Path("minimal.toml").write_text(MINIMAL.split("foreign_keys")[0])
    graph, report = ncore.read_graph("minimal.toml")
    assert (graph.num_edges, report.count("unconnected tables")) == (0, 2)


def test_the_report_has_row_counts_match_fractions_and_directions():
    CUSTOMERS[:45].to_csv("shop/customers.csv", index=False)
    report = ncore.read_graph("minimal.toml").report
    assert report.row_counts == {"customers": 45, "orders": 180}
    assert [key.fraction for key in report.keys] == [(ORDERS["customer_id"] <= 45).mean()]
    assert report.relations == {"orders.customer_id": {"customer_id": False}}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version: expected 1, got 2"),
        ("version = 1", "", "version: expected 1"),
        ("time_column", "time_colum", r"tables\.orders\.time_colum: .*Did you mean 'time_column'"),
        (
            'table = "customers"',
            'table = "custmers"',
            r"foreign_keys\[0\]\.table: .*Did you mean 'customers'",
        ),
        ('"ordered_at"', '"orderd_at"', r"tables\.orders.*Did you mean 'ordered_at'"),
        ('"ordered_at"', "7", r"tables\.orders\.time_column: Expected `str"),
        ("time_column", 'role = "edge"\ntime_column', r"tables\.orders\.role: .*Did you mean 'edges'"),
        ("time_column", 'role = "edges"\ntime_column', "an edge table needs two"),
        ("time_column", 'columns = { amount = "numbr" }\ntime_column', r"columns\.amount: .*mean 'number'"),
        ('columns = ["customer_id"]', 'columns = ["a", "b"]', "expected one column for each"),
        ('primary_key = ["customer_id"]', "", "'customers' needs a primary_key"),
        ('path = "shop/orders.csv"', "", r"tables\.orders\.path"),
        ("[tables.orders]", "[tables.orders", r"minimal\.toml: .*line 5"),
    ],
)
def test_a_mistake_gives_the_key_and_the_nearest_valid_value(old, new, message):
    Path("minimal.toml").write_text(MINIMAL.replace(old, new))
    with pytest.raises(InputError, match=message):
        ncore.read_graph("minimal.toml")


def test_options_edit_a_declared_schema():
    schema = ncore.infer_schema("shop")
    graph = ncore.read_graph(
        schema=schema, exclude="height", types={"amount": "category"}, directed=True
    ).graph
    assert graph.directed
    assert "height" not in graph.features.names
    assert "amount = 17" in graph.features.names
    with pytest.raises(InputError, match="'id' cannot be set"):
        ncore.read_graph(schema=schema, id="height")


def test_a_numeric_label_is_accepted_as_a_category():
    with pytest.raises(InputError, match="looks like a quantity"):
        ncore.read_graph(nodes=ORDERS.assign(amount=ORDERS["amount"] + 1900), label="amount")
    graph = ncore.read_graph(
        nodes=ORDERS.assign(amount=ORDERS["amount"] + 1900), label="amount", types="amount=category"
    ).graph
    assert len(graph.classes) == ORDERS["amount"].nunique()


@pytest.mark.parametrize(
    "options",
    [
        {"weight": "height"},
        {"source": "height"},
        {"directed": True},
        {"unlabelled": "left"},
        {"exclude": "customer_id"},
        {"id": ["customer_id", "height"]},
    ],
)
def test_an_option_without_effect_raises(options):
    with pytest.raises(InputError, match="no effect"):
        ncore.read_graph(nodes="shop/customers.csv", **options)


def test_commands_write_and_take_a_schema(run_command):
    code, out, _ = run_command("schema", "shop", "--label", "status", "--out", "shop.toml")
    assert (code, "customer_id → customers" in out) == (0, True)
    assert json.loads(run_command("stats", "shop.toml", "--json")[1])["edges"] == 180
    assert parse_schema(run_command("schema", "shop")[1]).tables.keys() == {"customers", "orders"}
    assert "overwrite an input" in run_command("predict", "shop.toml", "--out", "shop/orders.csv")[2]
    assert "must end in .toml" in run_command("schema", "shop", "--out", "shop.txt")[2]


def test_a_saved_model_reads_new_files_with_its_schema(tmp_path):
    graph = ncore.read_graph("minimal.toml", label="status").graph
    run = ncore.fit(graph, refine=False)
    run.model.save("shop.ncore-model")
    model = ncore.load_model("shop.ncore-model")
    assert tmp_path.name not in json.dumps(model.schema)
    for sources in ("shop", "minimal.toml", [ORDERS, CUSTOMERS]):
        scores = model.apply(model.read_graph(sources).graph).scores
        np.testing.assert_allclose(scores, run.model.apply(graph).scores, atol=1e-5)


def test_an_uploaded_schema_never_opens_its_paths():
    upload = File("shop.toml", MINIMAL.encode())
    with pytest.raises(InputError, match="Add the tables"):
        ncore.read_graph(upload)
    frames = {"customers": CUSTOMERS, "orders": ORDERS[:9]}
    assert len(load_database([upload, frames], None, None, None, Options()).tables["orders"]) == 9


def test_dataframes_are_typed_and_their_keys_join():
    orders = ORDERS.assign(customer_id=[-1.0, *ORDERS["customer_id"][1:]])
    pd.concat([orders, orders[:20]]).to_csv("shop/orders.csv", index=False)
    database = load_database("shop", None, None, None, Options())
    assert any("no link" in warning for warning in database.report.warnings)
    frames = convert_tables(database)
    assert list(map(str, frames["orders"].dtypes)) == ["str", "str", "datetime64[us]", "float64"]
    assert (frames["orders"]["ordered_at"] == ORDERS["ordered_at"]).all()
    assert len(frames["orders"].merge(frames["customers"], on="customer_id")) == 179


def test_an_event_table_alone_has_a_time_column_and_no_primary_key():
    events = ncore.infer_schema({"visits": ORDERS.drop(columns="order_id")}).tables["visits"]
    assert (events.role, events.primary_key, events.time_column) == ("nodes", (), "ordered_at")

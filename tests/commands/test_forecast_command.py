"""`ncore forecast`, and `ncore score` with a forecast's model."""

import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import ncore
from ncore.data.shop import generate_shop

pytestmark = pytest.mark.slow

QUESTION = ("--entity", "customers", "--event", "orders", "--horizon", "90d", "--no-refiner")


@pytest.fixture(scope="module")
def shop():
    return generate_shop(250)


@pytest.fixture(autouse=True)
def tables_directory(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tables").mkdir()
    for name, frame in shop.items():
        frame.to_csv(f"tables/{name}.csv", index=False)


def test_a_saved_model_reproduces_the_list_and_forecasts_a_later_date(shop, command, as_json):
    options = "--as-of", "2025-01-01", "--rank-by", "no", "--recall", 80, "--save-model", "m.ncore-model"
    fitted = as_json("forecast", "tables", *QUESTION, *options, "--out", "first.csv")
    first = pd.read_csv("first.csv")
    assert {"id", "date", "probability of no", "flagged", "reason 1"} <= {*first}
    assert (fitted["as_of"], fitted["horizon_days"], fitted["rows"]) == ("2025-01-01", 90, len(first))
    assert fitted["flagged"]["rows"] == first["flagged"].sum() > 0
    assert fitted.keys() >= as_json("predict", "karate", "--no-refiner").keys()
    assert len(fitted["backtest"]) > 1
    for period in fitted["backtest"]:
        assert period["low"] < period["value"] < period["high"]
        assert period["majority"] < period["recency_only"] < 100

    with closing(sqlite3.connect("shop.db")) as connection:
        for name, frame in shop.items():
            frame.to_sql(name, connection, index=False)
    assert command("schema", "tables", "--out", "shop.toml").code == 0
    for source in ("tables", "shop.db", "shop.toml"):
        same = as_json("score", "m.ncore-model", source, "--as-of", "2025-01-01", "--out", "same.csv")
        assert same["shifted"] == {}
        pd.testing.assert_frame_equal(pd.read_csv("same.csv"), first, atol=1e-4)
    later = as_json("score", "m.ncore-model", "tables", "--as-of", "2025-04-01", "--out", "later.csv")
    assert later["as_of"] == "2025-04-01" and set(pd.read_csv("later.csv")["date"]) == {"2025-04-01"}
    refused = command("score", "m.ncore-model", "tables", "--labels", "first.csv")
    assert refused.code == 2 and "labels has no effect" in refused.err


def test_prefixed_tables_share_an_assumed_key_and_an_inactive_entity_is_named(shop, command):
    orders = shop["orders"].drop(columns="product_id").rename(columns={"customer_id": "cst_no"})
    with closing(sqlite3.connect("legacy.db")) as connection:
        shop["customers"].to_sql("tbl_Customer", connection, index=False)
        orders.to_sql("tbl_Order", connection, index=False)
        refunds = orders[::2].rename(columns={"order_id": "refund_id", "amount": "refunded"})
        refunds.to_sql("tbl_Refund", connection, index=False)
    tables = ncore.infer_schema("legacy.db").tables
    for name in ("tbl_Order", "tbl_Refund"):
        assert [key.table for key in tables[name].foreign_keys] == ["tbl_Customer"]
    result = command("forecast", "legacy.db", *QUESTION, "--active", "30d", "--save-model", "m")
    assert result.code == 0, result.err
    inactive_id = orders.groupby("cst_no")["ordered_at"].max().idxmin()
    assert "was not active" in command("explain", "m", "legacy.db", "--node", inactive_id).err


def test_the_terminal_and_the_workbook_show_the_recency_baseline(command):
    result = command("forecast", "tables", *QUESTION, "--where", "amount > 100", "--out", "list.xlsx")
    assert "Recency only" in result.out and "orders with amount > 100" in result.out
    assert pd.read_excel("list.xlsx", "Over time", engine="openpyxl")["Recency only"].between(1, 100).all()


def test_a_table_of_labels_is_forecast_and_scored(shop, command, as_json):
    orders, parts = shop["orders"], []
    for date in pd.date_range("2024-01-01", periods=6, freq="90D"):
        ids = orders["customer_id"][orders["ordered_at"] <= date].drop_duplicates()
        is_future = orders["ordered_at"].between(date, date + pd.Timedelta(days=90), "right")
        labels = ids.isin(orders["customer_id"][is_future]).map({True: "stays", False: "leaves"})
        parts.append(pd.DataFrame({"customer_id": ids, "date": date, "label": labels}))
    pd.concat([*parts[:-1], parts[-1].assign(label="")]).to_csv("labels.csv", index=False)
    options = "--labels", "labels.csv", "--rank-by", "leaves"
    fitting = "--horizon", "90d", "--no-refiner", "--save-model", "m.ncore-model"
    fitted = as_json("forecast", "tables", *options, *fitting, "--out", "first.csv")
    assert (fitted["rows"], fitted["ranked_by"]) == (len(parts[-1]), "leaves")
    as_json("score", "m.ncore-model", "tables", *options, "--out", "same.csv")
    assert pd.read_csv("same.csv")["id"].tolist() == pd.read_csv("first.csv")["id"].tolist()
    assert "needs a table of labels" in command("score", "m.ncore-model", "tables").err


@pytest.mark.parametrize("label_column", ["label", "churn"])
def test_a_mistyped_class_of_a_table_of_labels_is_refused_before_the_fit(command, monkeypatch, label_column):
    monkeypatch.setattr("ncore.cli.forecast.forecast", None)
    columns = {"customer_id": ["C1", "C2", "C3"], "date": "2024-01-01", label_column: ["stays", "leaves", ""]}
    pd.DataFrame(columns).to_csv("labels.csv", index=False)
    result = command("forecast", "tables", "--labels", "labels.csv", "--horizon", "90d", "--rank-by", "leafs")
    assert result.code == 2 and "Unknown class 'leafs'. Did you mean 'leaves'?" in result.err


def test_reader_options_apply_to_a_lone_event_table(shop, as_json):
    orders = shop["orders"][shop["orders"]["ordered_at"].dt.day <= 12]
    orders.to_csv("orders.csv", index=False, date_format="%d/%m/%Y")
    output = as_json("forecast", "orders.csv", *QUESTION, "--day-first")
    assert output["as_of"] == f"{orders['ordered_at'].max():%Y-%m-%d}"


def test_the_shop_has_a_default_question_and_is_marked_as_generated(shop, command, monkeypatch):
    monkeypatch.setattr("ncore.data.databases.generate_shop", lambda: shop)
    result = command("forecast", "shop", "--no-refiner", "--horizon", "60d", "--out", "list.xlsx")
    assert "orders in the 60 days after" in result.out and "no customer is real" in result.err
    about = pd.read_excel("list.xlsx", "About", engine="openpyxl")
    assert "The data is generated." in about.iloc[:, 0].tolist()


def test_datasets_lists_the_databases(command, as_json):
    databases = {entry["name"]: entry for entry in as_json("datasets")["databases"]}
    assert databases["shop"]["generated"] and databases["formula1"]["question"]["entity"] == "drivers"
    assert "shop (generated)" in command("datasets").out
    assert "is a database of dated tables" in command("stats", "shop").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name your tables"),
        (("tables", "--entity", "customers", "--event", "orders"), "--horizon 90d"),
        (("tables", "--horizon", "90d"), "Name the entity table and the event table"),
        (("tables", *QUESTION, "--horizon", "9y"), "longer than the data"),
        (("tables", *QUESTION, "--rank-by", "churned"), "Unknown class 'churned'"),
        (("tables", *QUESTION, "--label", "status"), "--label has no effect"),
        (("tables", *QUESTION, "--out", "tables/orders.csv"), "would overwrite an input"),
        (("tables", "--horizon", "9d", "--labels", "y.csv", "--out", "y.csv"), "would overwrite an input"),
    ],
)
def test_bad_input_exits_with_a_message(command, tmp_path, arguments, message):
    (tmp_path / "y.csv").touch()
    result = command("forecast", *arguments)
    assert result.code == 2 and message in result.err


def test_labels_are_refused_for_a_graph_model(command):
    ncore.fit(ncore.load("karate"), refine=False).model.save("m.ncore-model")
    result = command("score", "m.ncore-model", "karate", "--labels", "y.csv")
    assert result.code == 2 and "is for a forecast's model" in result.err

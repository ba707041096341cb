"""Forecasts of a generated shop: the list, the backtest, saved models and errors."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ncore
from ncore.data.shop import generate_shop
from ncore.forecasting.backtest import split_blocks

QUESTION = {"entity": "customers", "event": "orders", "horizon": "90d"}
AS_OF = pd.Timestamp("2025-01-01")


def list_buyers(orders, start, end):
    return set(orders["customer_id"][orders["ordered_at"].between(start, end, "right")].astype(str))


def test_the_backtest_range_contains_the_later_truth(shop, shop_forecast):
    table = shop_forecast.table("yes")
    truth = table["id"].isin(list_buyers(shop["orders"], AS_OF, AS_OF + pd.Timedelta(days=90)))
    estimate = shop_forecast.quality.ranges["roc_auc"]
    assert estimate.low < 100 * roc_auc_score(truth, table["probability of yes"]) < estimate.high
    assert estimate.value > 88 and estimate.high - estimate.low < 25
    backtest = shop_forecast.backtest()
    assert (backtest["Accuracy (%)"] > backtest["Recency only"]).all()


def test_training_labels_are_known_before_the_tested_dates(shop_forecast):
    rows, horizon = shop_forecast.row_table.rows, shop_forecast.plan.task.horizon
    split = shop_forecast.run.graph.splits[0]
    pairs = [(block.train, block.test) for block in split_blocks(rows, horizon)]
    for earlier, later in [*pairs, (split.train, split.val), (split.val, split.test)]:
        assert rows.dates[earlier].max() + horizon <= rows.dates[later].min()


def test_only_recently_active_entities_are_listed(shop):
    forecast = ncore.forecast(shop, **QUESTION, as_of=AS_OF, active="30d", refine=False)
    start, customers = AS_OF - pd.Timedelta(days=30), shop["customers"]
    new = set(customers["customer_id"][customers["signup_date"].between(start, AS_OF, "right")].astype(str))
    assert set(forecast.table()["id"]) == list_buyers(shop["orders"], start, AS_OF) | new
    assert "in the 30 days before" in forecast.notes[0]


def test_reasons_are_in_the_datas_words(shop_forecast):
    reasons = shop_forecast.table("no", top=50).filter(like="reason ").stack()
    assert reasons.str.contains(r"no order for [\d,]+ days \(typical: \d+\)").any()


@pytest.mark.slow
def test_overwritten_columns_are_left_out_and_fixed_ones_stay():
    shop = generate_shop(1200, seed=1)
    totals = shop["orders"].groupby("customer_id")["amount"].sum()
    shop["customers"]["lifetime_value"] = shop["customers"]["customer_id"].map(totals).fillna(0)
    forecast = ncore.forecast(shop, **QUESTION, refine=False)
    assert forecast.plan.overwritten == ("last_order_date", "status", "lifetime_value")
    assert {"plan = member", "days since signup_date"} & {*forecast.run.graph.features.names}
    assert not [name for name in forecast.run.graph.features.names if "status" in name]


def test_a_saved_model_forecasts_from_newer_tables(shop, shop_forecast, tmp_path):
    shop_forecast.flagging("no", precision=80).run.model.save(tmp_path / "churn.ncore-model")
    model = ncore.load_model(tmp_path / "churn.ncore-model")
    same = ncore.score_forecast(model, shop, as_of=AS_OF).table("yes")
    expected = shop_forecast.table("yes")
    assert same["id"].tolist() == expected["id"].tolist()
    assert np.allclose(same["probability of yes"], expected["probability of yes"], atol=1e-4)
    later = ncore.score_forecast(model, shop, as_of="2025-03-01")
    assert set(later.table()["date"]) == {"2025-03-01"} and later.table()["flagged"].any()
    assert later.quality.estimate and not [warning for warning in later.warnings if "stops on" in warning]


def test_an_event_table_that_stops_early_is_reported(shop, shop_forecast):
    stale = shop | {"orders": shop["orders"][shop["orders"]["ordered_at"] < "2025-01-15"]}
    scored = ncore.score_forecast(shop_forecast.run.model, stale, as_of="2025-04-01")
    assert any("'orders' stops on 2025-01-14" in warning for warning in scored.warnings)
    fitted = ncore.forecast(stale, **QUESTION, as_of="2025-04-01", refine=False)
    rows = fitted.row_table.rows
    assert pd.Timestamp(rows.dates[rows.labels >= 0].max(), unit="us") + fitted.horizon < pd.Timestamp(
        "2025-01-15"
    )


def test_a_filter_can_name_a_referenced_tables_column(shop):
    where = "amount > 100 and category in books, toys"
    forecast = ncore.forecast(shop, **QUESTION, where=where, as_of=AS_OF, refine=False)
    orders = shop["orders"].merge(shop["products"]).query("amount > 100 and category in ['books', 'toys']")
    table = forecast.table(include_labelled=True).query("date == '2024-10-03' and label == 'yes'")
    listed = set(forecast.table(include_labelled=True).query("date == '2024-10-03'")["id"])
    assert set(table["id"]) == list_buyers(orders, pd.Timestamp("2024-10-03"), AS_OF) & listed != set()


def test_an_event_table_alone_is_enough(shop):
    forecast = ncore.forecast({"orders": shop["orders"]}, **QUESTION, as_of=AS_OF, refine=False)
    assert set(forecast.table()["id"]) == list_buyers(shop["orders"], AS_OF - pd.Timedelta(days=360), AS_OF)


@pytest.mark.slow
def test_the_gate_is_evaluated_on_later_dates(shop):
    forecast = ncore.forecast(shop, **QUESTION, as_of=AS_OF, margin=0)
    assert forecast.quality.gate is not None and forecast.run.gate_open == forecast.quality.gate.open


def test_batches_of_entities_give_the_same_features(shop, shop_forecast, monkeypatch):
    monkeypatch.setattr("ncore.forecasting.features._EVENTS_PER_TASK", 500)
    batched = ncore.forecast(shop, **QUESTION, as_of=AS_OF, refine=False)
    assert np.array_equal(batched.row_table.values, shop_forecast.row_table.values, equal_nan=True)


def test_a_dask_cluster_computes_the_same_features(shop, shop_forecast, cluster, monkeypatch):
    monkeypatch.setattr("ncore.forecasting.features._EVENTS_PER_TASK", 3000)
    remote = ncore.forecast(shop, **QUESTION, as_of=AS_OF, refine=False, scheduler=cluster.address)
    assert np.array_equal(remote.row_table.values, shop_forecast.row_table.values, equal_nan=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": "5y"}, "is longer than the data"),
        ({"horizon": "500d"}, "leaves too little history"),
        ({"horizon": "90"}, "horizon must be a positive duration with a unit"),
        ({"horizon": "3m"}, "horizon must be a positive duration with a unit"),
        ({"as_of": "01/02/2024"}, "as_of must be a date such as"),
        ({"as_of": "2001-01-01"}, "no dated event on or before 2001-01-01"),
        ({"entity": "clients"}, "entity table 'clients'"),
        ({"event": "products"}, "'products' must hold dated events"),
        ({"event": None}, "Name the entity table and the event table"),
        ({"where": "amout > 1"}, "'amout'"),
        ({"where": "amount > lots"}, "holds numbers"),
        ({"where": "channel = fax"}, "'fax'"),
        ({"where": "amount > 1 or rating < 2"}, "Cannot read the condition"),
        ({"where": "amount < 0"}, "Every label is 'no'"),
        ({"via": "customer_id"}, "via has no effect"),
    ],
)
def test_a_bad_question_names_its_cause(shop, options, message):
    with pytest.raises(ncore.InputError, match=message):
        ncore.forecast(shop, **QUESTION | options)


def test_tables_without_a_time_column_are_refused(shop):
    undated = shop | {"orders": shop["orders"].drop(columns="ordered_at")}
    with pytest.raises(ncore.InputError, match="'orders' has no time column"):
        ncore.forecast(undated, **QUESTION)

"""As-of dates: `predict` and `score` read no link after a row's date, and no absolute link date."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import ncore
from ncore.core.errors import InputError
from ncore.data.storage import open_graph, save_graph
from ncore.validation.as_of import format_days, resolve_as_of
from ncore.validation.link_times import AsOfRule
from ncore.validation.plan import choose_splitter, plan_validation

START, HORIZON = pd.Timestamp("2023-01-01"), 90
LABEL_DAY, LAST_DAY = 360, 450


def to_dates(days):
    return START + pd.to_timedelta(days, "D")


class Shop:
    """Customers who order at their own rate from a first day, until a random last day."""

    def __init__(self, seed=0, size=2000, last_first_day=200, mean_gap=60):
        self.rng = rng = np.random.default_rng(seed)
        self.ids = np.array([f"c{index}" for index in range(size)])
        first_days, lifetimes = rng.integers(last_first_day, size=size), rng.exponential(300, size)
        counts = 1 + rng.poisson(lifetimes * rng.gamma(1.5, 1 / (1.5 * mean_gap), size))
        customers = np.repeat(np.arange(size), counts)
        is_repeat = np.r_[False, customers[1:] == customers[:-1]]
        days = first_days[customers] + is_repeat * rng.random(len(customers)) * lifetimes[customers]
        self.orders = pd.DataFrame(
            {
                "customer_id": self.ids[customers],
                "product_id": [f"p{index}" for index in rng.integers(30, size=len(days))],
                "date": to_dates(days.astype(int)),
                "amount": rng.lognormal(3, 0.5, len(days)).round(2),
            }
        )

    def has_order(self, day, min_amount=0):
        """Return whether each customer orders within the horizon after `day`, which may be an array."""
        starts = pd.Series(to_dates(np.broadcast_to(day, len(self.ids))), self.ids)[self.orders.customer_id]
        gaps = (self.orders.date - starts.to_numpy()).dt.days
        return pd.Index(self.ids).isin(
            self.orders.customer_id[gaps.between(1, HORIZON) & (self.orders.amount > min_amount)]
        )

    def to_tables(self, last_day, is_active=False, is_labelled=True, form="links", **columns):
        status = np.where(is_labelled, np.where(is_active, "active", "churned"), "")
        customers = pd.DataFrame({"customer_id": self.ids, "status": status, **columns})
        orders = self.orders[self.orders.date <= to_dates(last_day)]
        if form == "links":
            return {"nodes": customers, "edges": orders}
        orders = orders.drop(columns="product_id").rename_axis("order_id").reset_index()
        return {
            "nodes": {
                "customers": customers,
                "orders": orders.assign(order_id="o" + orders.order_id.astype(str)),
            }
        }

    def to_graph(self, *arguments, keep=(), **options):
        return ncore.read_graph(**self.to_tables(*arguments, **options), label="status", keep=keep).graph

    def assert_estimate_holds(self, prediction, is_active, tolerance=2):
        graph, nodes = prediction.run.graph, prediction.list_nodes()
        probabilities = prediction.run.probabilities[nodes, graph.classes.index("active")]
        actual = 100 * average_precision_score(
            pd.Series(is_active, self.ids)[graph.ids[nodes]], probabilities
        )
        assert prediction.quality.estimate, prediction.warnings
        _, low, high = prediction.quality.estimate
        assert low - tolerance <= actual <= high + tolerance and high < 90


def build_plan(graph, as_of=None):
    return plan_validation(graph, choose_splitter(graph), as_of)


def predict(graph, **options):
    return ncore.predict(graph, refine=False, metric="average_precision", **options)


def find_label_day(graph):
    label_date = build_plan(graph).history.label_date
    return label_date and (pd.Timestamp(format_days(label_date.date)) - START).days


@pytest.mark.slow
@pytest.mark.parametrize("form", ["links", "events"])
@pytest.mark.parametrize("last_day", [LABEL_DAY, LAST_DAY])
def test_churn_estimate_holds_at_a_later_date(form, last_day):
    shop = Shop()
    prediction = predict(shop.to_graph(last_day, shop.has_order(LABEL_DAY), form=form))
    expected = ["links after 2023-12-27" in warning for warning in prediction.warnings]
    assert expected == [True] * (last_day == LAST_DAY)
    model = ncore.load_model(prediction.run.model.to_bytes())
    graph = model.read_graph(**shop.to_tables(LAST_DAY, is_labelled=False, form=form)).graph
    scored = ncore.score(model, graph)
    shop.assert_estimate_holds(scored, shop.has_order(LAST_DAY), tolerance=4)
    assert [note for note in scored.notes if "as of" in note] == ["Links are read as of 2024-03-26."]
    assert np.allclose(model.apply(graph).probabilities, scored.run.probabilities)


@pytest.mark.parametrize("variant", ["exact", "noisy", "filtered", "longer history", "few labels"])
def test_label_date_is_found(variant):
    shop = Shop(size=300 if variant == "few labels" else 2000)
    is_active = shop.has_order(LABEL_DAY, min_amount=20 * (variant == "filtered"))
    is_active ^= (shop.rng.random(len(is_active)) < 0.05) & (variant == "noisy")
    day = find_label_day(shop.to_graph(LAST_DAY + 100 * (variant == "longer history"), is_active))
    assert LABEL_DAY - (0 if variant == "exact" else 15) <= day <= LABEL_DAY + 2 * (variant == "filtered")


@pytest.mark.parametrize(("size", "mean_gap"), [(300, 4), (300, 60), (2000, 15)])
@pytest.mark.parametrize("seed", range(3))
def test_predictive_recency_is_not_taken_for_a_label_date(seed, size, mean_gap):
    shop = Shop(seed, size, mean_gap=mean_gap)
    assert find_label_day(shop.to_graph(LABEL_DAY, shop.has_order(LABEL_DAY))) is None


@pytest.mark.parametrize("is_snapshot", [True, False])
def test_row_date_is_found_if_the_next_link_after_it_reproduces_the_label(is_snapshot):
    shop = Shop()
    days = shop.rng.choice([250, 300, LABEL_DAY], 2000)
    graph = shop.to_graph(700, shop.has_order(days if is_snapshot else 700), contacted=to_dates(days))
    assert build_plan(graph).history.dated.rule.column == ("contacted" if is_snapshot else None)


def test_keeping_the_time_column_turns_the_search_off():
    shop = Shop(size=500)
    assert find_label_day(shop.to_graph(LAST_DAY, shop.has_order(LABEL_DAY), keep=["date"])) is None


def test_rows_and_dates_from_after_the_label_date_are_left_out():
    shop = Shop(last_first_day=LAST_DAY)
    dates = shop.orders[shop.orders.date <= to_dates(LAST_DAY)].groupby("customer_id").date
    plan = build_plan(
        shop.to_graph(LAST_DAY, shop.has_order(LABEL_DAY), last_order=dates.max()[shop.ids].to_numpy())
    )
    existing = set(dates.min().index[dates.min() <= to_dates(LABEL_DAY)])
    assert set(plan.graph.ids[plan.labelled_nodes]) == existing
    assert set(plan.graph.ids[np.concatenate([trial.test for trial in plan.trials])]) == existing
    assert "last_order" not in plan.graph.features.names


def test_predictions_are_at_the_label_date_if_unlabelled_rows_have_no_later_links():
    shop = Shop()
    is_active, is_labelled = shop.has_order(LABEL_DAY), np.arange(2000) % 2 == 0
    is_exported = (shop.orders.date <= to_dates(LABEL_DAY)) | shop.orders.customer_id.isin(
        shop.ids[is_labelled]
    )
    shop.orders = shop.orders[is_exported]
    history = build_plan(shop.to_graph(LAST_DAY, is_active, is_labelled)).history
    assert history.current.as_of == history.label_date.date < history.dated.as_of - 85


@pytest.mark.slow
@pytest.mark.parametrize("form", ["links", "events"])
@pytest.mark.parametrize(("column", "days"), [("snapshot_date", [LABEL_DAY]), ("day", [300, 330, LABEL_DAY])])
def test_rows_with_their_own_date_see_no_later_link(form, column, days):
    shop = Shop(size=3000)
    is_labelled = shop.rng.random(3000) < 0.6
    row_days = np.where(is_labelled, shop.rng.choice(days, 3000), 400)
    is_active = shop.has_order(row_days)
    tables = shop.to_tables(
        500 if column == "snapshot_date" else 400,
        is_active,
        is_labelled,
        form,
        **{column: to_dates(row_days)},
    )
    prediction = predict(ncore.read_graph(**tables, label="status").graph)
    shop.assert_estimate_holds(prediction, is_active, tolerance=4)
    assert f"as of each row's {column!r}" in prediction.notes[-1]
    graph, orders = prediction.run.graph, shop.orders
    visible = orders[orders.date <= pd.Series(to_dates(row_days), shop.ids)[orders.customer_id].to_numpy()]
    degrees = visible.groupby("customer_id").product_id.agg("nunique" if form == "links" else "size")
    assert graph.degrees[graph.ids.get_indexer(degrees.index)].tolist() == degrees.tolist()
    model = ncore.load_model(prediction.run.model.to_bytes())
    rescored = ncore.score(model, model.read_graph(**tables).graph)
    assert np.allclose(rescored.run.probabilities, prediction.run.probabilities, atol=1e-4)
    assert not rescored.shifts and rescored.quality.estimate == prediction.quality.estimate


@pytest.mark.slow
def test_new_labels_are_tested_as_of_their_own_date():
    shop = Shop(size=3000)
    is_old = np.arange(3000) < 1500
    model = predict(shop.to_graph(LAST_DAY, shop.has_order(LABEL_DAY), is_old)).run.model
    graph = model.read_graph(**shop.to_tables(LAST_DAY + HORIZON, shop.has_order(LAST_DAY), ~is_old)).graph
    as_of_labels = ncore.score(model, graph, as_of=to_dates(LAST_DAY)).new_labels
    assert ncore.score(model, graph).new_labels.scores == pytest.approx(as_of_labels.scores, abs=1)
    assert as_of_labels.size == 1500 and as_of_labels.scores["average_precision"] < 85


@pytest.mark.slow
def test_later_links_and_a_shift_of_all_dates_change_nothing(command):
    shop = Shop(size=600)
    is_active, is_labelled = shop.has_order(LABEL_DAY), np.arange(600) < 400

    def list_probabilities(last_day, *arguments):
        tables = shop.to_tables(last_day, is_active, is_labelled)
        tables["nodes"].to_csv("customers.csv", index=False)
        tables["edges"].to_csv("orders.csv", index=False)
        code, _, err = command(
            *arguments, "--nodes", "customers.csv", "--edges", "orders.csv", "--out", "p.csv"
        )
        assert code == 0, err
        return pd.read_csv("p.csv").set_index("id").confidence.sort_index().tolist()

    fitting = "predict", "--label", "status", "--no-refiner", "--save-model", "m", "--as-of", "2023-12-27"
    expected = pytest.approx(list_probabilities(LABEL_DAY, *fitting), abs=1e-4)
    assert list_probabilities(LAST_DAY, *fitting) == expected
    assert list_probabilities(LAST_DAY, "score", "m", "--as-of", "2023-12-27") == expected
    shop.orders["date"] += pd.Timedelta(days=365)
    assert list_probabilities(LAST_DAY + 365, "score", "m", "--as-of", "2024-12-26") == expected


@pytest.mark.slow
def test_hold_out_by_date_sees_links_as_the_predicted_rows_do():
    rng = np.random.default_rng(0)
    opened, is_fraud = rng.integers(730, size=3000), rng.random(3000) < 0.15
    sources, targets = rng.integers(3000, size=(2, 9000))
    status = np.where(opened < 550, np.where(is_fraud, "fraud", "ok"), "")
    accounts = pd.DataFrame({"id": range(3000), "opened": to_dates(opened), "status": status})
    days = np.minimum(opened[sources] + rng.integers(10, size=9000), 729)
    amounts = rng.lognormal(4 + 1.5 * is_fraud[sources]).round(2)
    transfers = pd.DataFrame(
        {"source": sources, "target": targets, "date": to_dates(days), "amount": amounts}
    )
    graph = ncore.from_pandas(accounts, transfers, label="status")
    plan = build_plan(graph)
    trial = min(plan.trials, key=lambda trial: opened[trial.test].max())
    assert not plan.build_trial_graph(trial).adjacency[opened > 550][:, opened > 550].nnz
    prediction = predict(graph).flagging(precision=0.7)
    nodes = prediction.list_nodes()
    actual = 100 * average_precision_score(
        is_fraud[nodes], prediction.run.probabilities[nodes, prediction.ranked_by]
    )
    assert prediction.quality.estimate.low <= actual <= prediction.quality.estimate.high
    assert is_fraud[prediction.list_flagged_nodes()].mean() > 0.5 and not prediction.warnings


@pytest.mark.parametrize("as_of", ["2024-05-01", "2024-05-01T10:17:23+02:00"])
@pytest.mark.parametrize("form", ["links", "events"])
def test_visibility_is_exact_to_the_second_also_in_a_saved_graph(as_of, form):
    shop = Shop(size=40)
    seconds = np.resize([-86_400, -1, 0, 1], len(shop.orders))
    shop.orders["date"] = pd.to_datetime(as_of, utc=True).tz_localize(None) + pd.to_timedelta(seconds, "s")
    buffer = io.BytesIO()
    save_graph(shop.to_graph(1000, np.arange(40) < 20, form=form), buffer)
    graph = open_graph(buffer.getvalue())
    view = resolve_as_of(graph, as_of, AsOfRule.from_graph(graph)).build_current_view()
    assert len(view.relations[0].edges) == np.sum(seconds <= 0)


def test_a_mistyped_year_is_not_the_latest_date():
    shop = Shop(size=500)
    shop.orders.loc[0, "date"] = pd.Timestamp("2032-01-01")
    shop.orders = shop.orders[(shop.orders.date <= to_dates(300)) | (shop.orders.index == 0)]
    assert (
        format_days(build_plan(shop.to_graph(9000, np.arange(500) < 99)).history.dated.as_of) == "2023-10-28"
    )


def test_invalid_as_of_dates_are_refused():
    shop = Shop(size=100)
    graph = shop.to_graph(LAST_DAY, shop.has_order(LABEL_DAY))
    for as_of, message in (("last week", "must be a date"), ("2020-01-01", "before the first link")):
        with pytest.raises(InputError, match=message):
            ncore.predict(graph, as_of=as_of)
    with pytest.raises(InputError, match="no dated links"):
        ncore.predict(ncore.load("karate"), as_of="2024-01-01")


def test_a_model_with_absolute_dates_keeps_them_and_can_hide_later_links():
    shop = Shop(size=300)
    early, late = (shop.to_graph(day, shop.has_order(LABEL_DAY)) for day in (LABEL_DAY, LAST_DAY))
    model = ncore.fit(early, refine=False).model
    view = ncore.score(model, late, as_of="2023-12-27").run.graph
    assert view.relations[0].attributes.names == ("date", "amount")
    assert view.relation_sizes == early.relation_sizes != ncore.score(model, late).run.graph.relation_sizes


def test_drift_in_link_attributes_and_counts_is_named():
    shop = Shop(size=1000)
    tables = shop.to_tables(LABEL_DAY, shop.has_order(LABEL_DAY))
    model = ncore.load_model(predict(ncore.read_graph(**tables, label="status").graph).run.model.to_bytes())
    orders = tables["edges"]
    for changed, expected in (
        (orders, []),
        (orders.assign(amount=100 * orders.amount), ["amount"]),
        (pd.concat([orders, orders.assign(amount=orders.amount + 0.01)]), ["number of links"]),
    ):
        assert (
            list(ncore.score(model, model.read_graph(nodes=tables["nodes"], edges=changed).graph).shifts)
            == expected
        )

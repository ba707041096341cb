"""The timeline of a forecast's row, and the dashboard's other pages on a forecast's graph."""

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.explanation import Item
from ncore.data.shop import generate_shop
from ncore.io.formats import File
from ncore.io.report import Report
from ncore.output.export import build_flagged_table
from ncore.output.figures.forecast import plot_timeline
from ncore.output.wording import format_percent
from ncore.ui import uploads
from ncore.ui.views.forecast.sources import Source, read_entity_rows
from tests.explore.test_states import join_text, open_app

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ratings_forecast(make_ratings):
    question = {"entity": "users", "event": "ratings", "via": "to_user_id", "where": "rating < 0"}
    return ncore.forecast(make_ratings(0), **question, horizon="30d", margin=100)


def add_upload(forecast):
    graph = forecast.run.graph
    return f"upload:{uploads.add_upload(uploads.Upload(graph, Report.from_graph(graph), forecast=forecast))}"


def test_the_timeline_shows_the_events_and_each_cited_window(shop, shop_forecast):
    customer, as_of = shop_forecast.table("yes", top=1)["id"][0], shop_forecast.as_of
    nodes, names = shop_forecast.find_nodes(customer), shop_forecast.run.graph.features.names
    times = shop["orders"].query("customer_id == @customer_id", local_dict={"customer_id": int(customer)})
    times = times["ordered_at"][times["ordered_at"] <= as_of]
    expected_starts = {
        "days since last order": times.max(),
        "orders in the last 360 days": as_of - pd.Timedelta(days=360),
        "orders so far": times.min(),
        "days since signup_date": shop["customers"].set_index("customer_id")["signup_date"][int(customer)],
    }
    reasons = [Item(name, np.zeros(2), "feature", names.index(name)) for name in expected_starts]
    probabilities = pd.Series(shop_forecast.run.probabilities[nodes, 1], nodes)
    figure = plot_timeline(shop_forecast, nodes[-1], reasons, probabilities, 1).to_dict()
    events, *bars, probability_line = figure["data"][: len(reasons) + 2]
    assert list(map(pd.Timestamp, events["x"])) == times.tolist()
    for bar, start in zip(bars, expected_starts.values(), strict=True):
        assert list(map(pd.Timestamp, bar["x"])) == [start, as_of]
    assert np.allclose(probability_line["y"], 100 * probabilities)
    assert pd.Timestamp(figure["layout"]["shapes"][0]["x1"]) == as_of + shop_forecast.horizon


@pytest.mark.parametrize("page", ["overview", "homophily", "find", "model", "predictions", "explain"])
def test_a_page_opens_on_a_linked_forecast(ratings_forecast, page):
    assert ratings_forecast.run.graph.num_edges
    app = open_app(page, graph=add_upload(ratings_forecast))
    assert app.get("plotly_chart")
    assert not [warning for warning in app.warning if warning.icon == ":material/error:"]


def test_explain_gives_a_listed_row_the_probability_of_the_list(ratings_forecast):
    run = ratings_forecast.run
    assert run.gate and not run.gate_open
    node = min(ratings_forecast.list_nodes(), key=run.confidence.__getitem__)
    app = open_app("explain", graph=add_upload(ratings_forecast), node=run.graph.ids[node])
    assert f"with {format_percent(run.confidence[node])} confidence" in join_text(app.markdown)
    assert "Each tick is an event" in join_text(app.caption)


def test_flagged_rows_have_the_entity_tables_cells_as_typed():
    tables = generate_shop(150)
    customers = tables["customers"] = tables["customers"][::-1].astype(str).assign(postcode="00501")
    files = [File(f"{name}.csv", table.to_csv(index=False).encode()) for name, table in tables.items()]
    forecast = ncore.forecast(files, entity="customers", event="orders", horizon="90d", refine=False)
    forecast = forecast.flagging("yes", probability=0.5)
    table = build_flagged_table(forecast, read_entity_rows(Source("key", files), forecast))
    ids = forecast.table().query("flagged")["id"].tolist()
    expected = customers.fillna("").set_index("customer_id", drop=False).loc[ids]
    assert len(ids) > 5 and table[customers.columns].to_numpy().tolist() == expected.to_numpy().tolist()
    assert "id" not in table

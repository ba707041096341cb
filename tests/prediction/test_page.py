"""The Predictions page's charts and its search, and the Compare page's filter."""

import json

import numpy as np
import pytest

import ncore
from benchmarks import situations
from ncore.io.report import Report
from ncore.output.figures.predictions import plot_gains_curve
from ncore.output.wording import format_percent
from ncore.prediction.thresholds import compute_precision_recall_curve
from ncore.ui import uploads
from tests.explore.test_states import join_text, open_app, read_row_list, run_until_idle

pytestmark = pytest.mark.slow

JOB = situations.make_clean(0, 800)


@pytest.fixture(scope="module")
def prediction():
    return ncore.predict(JOB.to_graph(), refine=False).flagging(recall=0.7)


def open_scored(prediction, job):
    accounts, transfers = job.to_tables()
    graph = prediction.run.model.read_graph(nodes=accounts, edges=transfers).graph
    token = uploads.add_upload(uploads.Upload(graph, Report.from_graph(graph), model=prediction.run.model))
    return open_app("predictions", graph=f"upload:{token}")


def read_traces(app, key):
    chart = next(chart for chart in app.get("plotly_chart") if chart.proto.id.endswith(key))
    return {trace["name"]: trace for trace in json.loads(chart.proto.spec)["data"]}


def test_the_gains_curve_counts_the_class_among_the_top_rows(prediction):
    quality, label = prediction.quality, prediction.ranked_by
    hits = quality.labels[np.argsort(-quality.probabilities[:, label])] == label
    model = plot_gains_curve(compute_precision_recall_curve(quality, label), "fraud", None).data[0]
    expected = [100 * hits[: round(x / 100 * len(hits))].sum() / hits.sum() for x in model.x]
    assert model.y == pytest.approx(expected, abs=1e-3) and len(expected) > 10


def test_the_cut_off_is_on_the_gains_curve(prediction):
    traces = read_traces(open_scored(prediction, JOB), "gains_curve")
    (x,), (y,) = traces["Cut-off"]["x"], traces["Cut-off"]["y"]
    assert 65 < y < 80 and x < y
    assert y == pytest.approx(np.interp(x, traces["Model"]["x"], traces["Model"]["y"]), abs=3)


def test_each_drifted_column_is_drawn_before_and_after(prediction):
    app = open_scored(prediction, JOB.with_columns(d=JOB.accounts["d"] + 9, e=JOB.accounts["e"] - 1))
    far, near = (read_traces(app, f"drift_{index}") for index in (0, 1))
    assert far["New files"]["x"][-1] > 95 and far["Training"]["x"][-1] < 10
    assert near["New files"]["x"][0] > 2 * near["Training"]["x"][0]
    assert "have shifted" in join_text(app.warning)


def test_a_row_below_the_list_can_be_looked_up(prediction):
    app, node = open_scored(prediction, JOB), prediction.rank_nodes()[99]
    app.text_input("predicted_search").set_value(prediction.run.graph.ids[node])
    percent = format_percent(prediction.run.probabilities[node, prediction.ranked_by])
    assert f"**{percent}** for **fraud** · rank 100 of" in join_text(run_until_idle(app).markdown)


def test_the_list_follows_a_change_of_cut_off(prediction):
    app = open_scored(prediction, JOB)
    next(box for box in app.selectbox if box.label == "Flag by").set_value("probability")
    app.run()
    for percent in (40.0, 70.0):
        next(box for box in app.number_input if box.label == "At least (%)").set_value(percent)
        expected = prediction.flagging(probability=percent).table(top=20)["flagged"].tolist()
        assert (read_row_list(run_until_idle(app), "ranked_list")["Flagged"] == "yes").tolist() == expected
    assert 0 < sum(expected) < 20


def test_compare_lists_only_the_nodes_on_which_the_chosen_model_is_right():
    app = open_app("compare", graph="marketplace", reference="evidence scorer")
    table = read_row_list(app, "disagreements")
    for choice, column in (("Challenger", "Label propagation"), ("Model to beat", "evidence scorer")):
        app = open_app(
            "compare", graph="marketplace", reference="evidence scorer", right=f"{choice} is right"
        )
        expected = table["Node"][table[f"{column} says"] == table["True class"]].tolist()
        assert 0 < len(expected) < len(table)
        assert read_row_list(app, "disagreements")["Node"].tolist()[: len(expected)] == expected

"""Loading, empty and error states of the pages, run with AppTest instead of a browser."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import ncore
from ncore.data import download, storage
from ncore.data.generate import planted_graph
from ncore.io.report import Report
from ncore.output.wording import format_percent
from ncore.runtime import background, paths
from ncore.ui import uploads

pytestmark = pytest.mark.slow

APP = Path(__file__).parents[2] / "app.py"
TABS = {
    "compare": {},
    "overview": {},
    "homophily": {},
    "find": {"find_tab": ["Confusion matrix", "Accuracy by group"]},
    "explain": {"explain_tab": ["Terms", "Values", "Tipping point", "What if"]},
}


def open_app(page="overview", **params):
    app = AppTest.from_file(APP, default_timeout=120).switch_page(f"pages/{page}.py")
    app.query_params.update(params)
    return run_until_idle(app)


def run_until_idle(app):
    while app.run().main.get("progress"):
        pass
    assert not app.exception
    assert not app.error
    return app


def join_text(elements):
    return " ".join(element.value for element in elements).replace("\\", "").replace("\u2060", "")


def read_node_table(app):
    """Return the text of each column of the node list, by title."""
    (table,) = app.main.get("bidi_component")
    return {column["title"]: column["cells"] for column in json.loads(table.proto.json)["columns"]}


def read_row_list(app, key):
    """Return the displayed cells of the `render_row_list` with `key`."""
    element = next(element for element in app.get("bidi_component") if element.proto.id.endswith(key))
    columns = json.loads(element.proto.json)["columns"]
    return pd.DataFrame({column["title"]: column["cells"] for column in columns})


def get_selectbox(app, label):
    return next(box for box in app.sidebar.selectbox if box.label == label)


def save_test_graph(name, graph):
    storage.save_graph(graph, paths.get_home_directory() / f"{name}{storage.SUFFIX}")
    return f"saved:{name}"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"graph": "corra"}, "Did you mean 'cora'?"),
        ({"graph": "twitch-en"}, "has no node labels"),
        ({"graph": "karate", "split": "12"}, "Unknown split '12'"),
        ({"graph": "karate", "scorer": "best"}, "Unknown scorer 'best'"),
        ({"graph": "karate", "node": "nobody"}, "Unknown node 'nobody'"),
    ],
)
def test_invalid_url_parameter_shows_a_message_and_keeps_the_picker(params, message):
    app = open_app("explain", **params)
    assert message in join_text(app.warning)
    assert "Karate club" in get_selectbox(app, "Graph").options


def test_unknown_node_message_outlasts_reruns_until_a_node_is_selected():
    app = open_app("explain", graph="karate", node="nobody")
    assert join_text(run_until_idle(app).warning).count("Unknown node 'nobody'") == 1
    next(button for button in app.button if button.label == "Random node").click()
    assert "Unknown node" not in join_text(run_until_idle(app).warning)


def test_a_failed_download_says_which_files_to_put_where(monkeypatch, tmp_path):
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local = f"http://127.0.0.1:{server.server_port}/file"
        files = [replace(file, url=local) for file in download.load_manifest()["cornell"]]
        monkeypatch.setitem(download.load_manifest(), "cornell", files)
        ncore.data.catalogue._load_entry.cache_clear()
        for name in ("NCORE_DATA", "NCORE_CACHE"):
            monkeypatch.setenv(name, str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        app = open_app(graph="cornell")
        server.shutdown()
    background.discard_job(("graph", "cornell"))
    assert "the server answered 404" in join_text(app.warning)
    assert files[0].path in join_text(app.code)
    assert "Cornell (download)" in get_selectbox(app, "Graph").options
    assert [button.label for button in app.main.button] == ["Try again"]


RING = [(node, (node + 1) % 30) for node in range(30)]
NOISE = np.random.default_rng(0).normal(size=(30, 3))
DEGENERATE_GRAPHS = {
    "no-edges": ncore.Graph.from_arrays([], NOISE, np.arange(30) % 2),
    "nothing-but-labels": ncore.Graph.from_arrays([], None, np.arange(30) % 3),
    "one-class": ncore.Graph.from_arrays(RING, NOISE, np.zeros(30, int)),
    "two-labels": ncore.Graph.from_arrays(RING, None, [0, *[-1] * 28, 1]),
}


@pytest.mark.parametrize("name", DEGENERATE_GRAPHS)
@pytest.mark.parametrize("page", TABS)
def test_every_tab_handles_a_degenerate_graph(page, name):
    app = open_app(page, graph=save_test_graph(name, DEGENERATE_GRAPHS[name]))
    if (page, name) == ("compare", "two-labels"):
        assert "none is left to compare two models on" in join_text(app.main.info)
    else:
        assert app.main.markdown
    for key, tabs in TABS[page].items():
        for tab in tabs:
            app.session_state[key] = tab
            assert len(
                next(displayed for displayed in run_until_idle(app).tabs if displayed.label == tab).children
            )


def test_too_few_labels_show_a_warning():
    app = open_app(graph=save_test_graph("two-labels", DEGENERATE_GRAPHS["two-labels"]))
    assert "nothing can be cross-validated" in join_text(app.warning)
    assert "no validation nodes" in join_text(app.markdown)


@pytest.mark.parametrize("page", ["overview", "find", "explain"])
def test_an_adjusted_run_is_marked_and_shows_no_test_score(page):
    app = open_app(page, weights="0-evidence-Position-2~1-evidence-Prior-0")
    assert "Adjusted by hand:** Position × 2. This" in join_text(run_until_idle(app).warning)
    assert "test nodes" not in join_text(app.markdown)
    next(button for button in app.button if button.label == "Undo").click()
    assert not run_until_idle(app).warning


def test_list_names_the_class_of_its_reasons():
    app = open_app("predictions", graph="karate")
    next(box for box in app.selectbox if box.label == "Rank by").set_value(0)
    app.number_input[0].set_value(3)
    table = read_row_list(run_until_idle(app), "ranked_list")
    assert table.columns[-1] == f"Reasons for {ncore.load('karate').classes[0]}"
    assert "Reasons for" not in table
    app.number_input[0].set_value(34)
    table = read_row_list(run_until_idle(app), "ranked_list")
    assert table.columns[-1] == "Reasons" and table["Reasons for"].nunique() == 2


def iter_tabs(app):
    """Yield the finished `app` once for each top-level tab."""
    yield app
    for key in [key for key in ("find_tab", "explain_tab", "model tabs") if key in app.session_state]:
        for label in [tab.label for tab in app.tabs]:
            app.session_state[key] = label
            yield run_until_idle(app)


@pytest.fixture(scope="module")
def model():
    return ncore.fit(planted_graph(nodes=200, classes=3), 0, margin=0).model


@pytest.mark.parametrize("labelled", [0, 100])
@pytest.mark.parametrize("page", ["overview", "homophily", "find", "explain", "model", "gate", "accuracy"])
def test_a_saved_model_is_applied_and_nothing_is_fitted(monkeypatch, model, page, labelled):
    graph = planted_graph(nodes=260, classes=3, seed=1)
    graph = replace(graph, labels=np.where(np.arange(260) < labelled, graph.labels, -1), fixed_splits=())
    name = f"upload:{uploads.add_upload(uploads.Upload(graph, Report(), model=model))}"
    monkeypatch.setattr("ncore.nodes.cached.fit", None)
    app, run = open_app(page, graph=name, node=graph.ids[200]), model.apply(graph)
    expected = {
        "overview": f"{260 - labelled} unlabelled nodes**, with {labelled} known labels",
        "explain": f"{graph.classes[run.predictions[200]]}**, with {format_percent(run.confidence[200])}",
        "gate": model.gate.verdict(),
        "accuracy": "This page fits models afresh",
    }
    assert expected.get(page, "Saved model") in join_text([*app.markdown, *app.info])
    assert get_selectbox(app, "Split").disabled
    assert all("Saved model" in join_text(displayed.markdown) for displayed in iter_tabs(app))


def test_saved_model_can_be_replaced_by_a_new_fit(model):
    graph = planted_graph(nodes=260, classes=3, seed=1)
    app = open_app(graph=f"upload:{uploads.add_upload(uploads.Upload(graph, Report(), model=model))}")
    next(button for button in app.button if button.label == "Fit a new model instead").click()
    assert "** test nodes." in join_text(run_until_idle(app).markdown)


def test_context_nodes_are_listed_but_not_classified_or_counted():
    graph, is_context = planted_graph(nodes=200, classes=2), np.arange(200) >= 150
    graph = replace(
        graph, labels=np.where(is_context, -1, graph.labels), context_mask=is_context, fixed_splits=()
    )
    name = save_test_graph("bystanders", graph)
    app = open_app("find", graph=name)
    assert "Unlabelled nodes" not in app.selectbox(key="find_scope").options
    app.selectbox(key="find_scope").set_value("nodes")
    app.selectbox(key="find_ready").set_value("Close calls")
    assert set(read_node_table(run_until_idle(app))["Node"]) <= set(graph.ids[:150])

    node = next(node for node in range(150, 200) if is_context[graph.neighbours(node)].any())
    app = open_app("explain", graph=name, node=graph.ids[node])
    assert "not among the nodes to be predicted" in join_text(app.info)
    assert "classed as" not in join_text(app.markdown)
    assert [not text for text in read_node_table(app)["Predicted"]] == sorted(
        is_context[graph.neighbours(node)]
    )


@pytest.mark.parametrize("page", ["overview", "homophily", "find", "explain", "model", "gate", "accuracy"])
def test_the_readers_warnings_show_once_on_every_page(page):
    graph = DEGENERATE_GRAPHS["two-labels"].with_provenance(warnings=("Three links had a blank end.",))
    app = open_app(page, graph=save_test_graph("warned", graph))
    assert join_text([*app.warning, *app.markdown]).count("Three links had a blank end.") == 1


def test_uploads_with_the_same_name_are_distinct_options():
    graphs = [planted_graph(nodes=nodes) for nodes in (80, 90)]
    names = [f"upload:{uploads.add_upload(uploads.Upload(graph, Report()))}" for graph in graphs]
    app = open_app(graph=names[0])
    app.query_params["graph"] = names[1]
    options = get_selectbox(run_until_idle(app), "Graph").options
    assert len(set(options)) == len(options)
    for offset, nodes in ((-2, "80"), (-1, "90")):
        get_selectbox(app, "Graph").select_index(len(options) + offset)
        assert f"{nodes} nodes ·" in join_text(run_until_idle(app).markdown)

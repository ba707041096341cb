"""The HTML report and `ncore report`."""

import html
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ncore
from ncore import cli
from ncore.core.graph import GraphMetadata
from ncore.data.generate import planted_graph
from ncore.output.report import render_report, write_report


def extract_body(page):
    """Return the page without Plotly's script and the timestamp."""
    return page[page.index("<h1>") :]


def extract_text(page):
    text = re.sub(r"<script.*?</script>|<[^>]+>", "", extract_body(page), flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


def run_cli(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        cli.main([str(argument) for argument in arguments])
    return exit_info.value.code


@pytest.fixture(scope="module")
def run():
    return ncore.fit(planted_graph(nodes=400, homophily=0.5))


def test_example_nodes_are_target_nodes():
    graph = planted_graph(nodes=200)
    context_mask = np.arange(200) < 50
    graph = replace(graph, context_mask=context_mask, labels=np.where(np.arange(200) < 53, -1, graph.labels))
    text = extract_text(render_report(ncore.fit(graph, refine=False)))
    assert set(re.findall(r"Node “(\d+)” is classed", text)) == {"50", "51", "52"}


def test_it_holds_the_runs_own_results_and_the_chosen_nodes(run):
    text = extract_text(render_report(run, nodes=["7", 12]))
    assert f"scores {run.score():.2f} (Accuracy) on {len(run.split.test)} test nodes" in text
    assert run.gate.verdict() in text
    assert re.findall(r"Node “(\d+)” is classed as “(\d)”", text) == [
        (str(node), str(run.predictions[node])) for node in (7, 12)
    ]
    assert "Generated data" in text
    assert f"ncore {ncore.__version__}" in text


def test_an_adjusted_run_is_marked_and_depends_on_no_held_out_score(run):
    adjusted = run.scale_terms({"Own features": 0.5})
    text = extract_text(render_report(adjusted))
    assert "Adjusted by hand: Own features × 0.5" in text
    results = text[text.index("Results") : text.index("Why these")]
    assert re.findall(r"\d+\.\d\d", results) == [
        f"{adjusted.score('train'):.2f}",
        f"{adjusted.score_majority_baseline('train'):.2f}",
    ]


def test_users_text_stays_text():
    markup = "</script><b id=x>{{ 7 * 7 }}"
    labels = np.arange(60) % 2
    graph = ncore.Graph.from_arrays(
        [(node, (node + 2) % 60) for node in range(60)],
        labels[:, None] + np.random.default_rng(0).normal(0, 0.3, (60, 1)),
        labels,
        ids=[f"{markup}{node}" for node in range(60)],
        classes=[f"{markup} a", f"{markup} b"],
        feature_names=[markup],
        about=GraphMetadata(markup, markup, markup),
    )
    page = render_report(ncore.fit(graph, refine=False), nodes=[0], source=[markup])
    assert "<b id=x>" not in page
    assert f"Node “{markup}0” is classed as “{markup} a”" in extract_text(page)


@pytest.mark.parametrize("scorer", ["evidence", "paper"])
@pytest.mark.parametrize(("edges", "features"), [(None, np.eye(12)), ([(0, 2), (1, 3), (2, 4)], None)])
def test_a_minimal_graph_without_held_out_nodes(scorer, edges, features):
    graph = ncore.Graph.from_arrays(edges, features, np.arange(12) % 2)
    text = extract_text(render_report(ncore.fit(graph, ncore.Split(np.arange(12), [], []), scorer)))
    assert "No refiner was trained" in text
    assert "test nodes, whose" not in text
    assert not re.search(r"\bnan\b", text)


@pytest.mark.parametrize(
    "options",
    [
        ["--split", "3", "--scorer", "paper", "--node", "5", "--margin", "2", "--metric", "auc"],
        ["--adjust", "Neighbours' features=2", "--adjust", "Prior=0.3"],
        ["--no-refiner", "--all-splits"],
    ],
)
def test_the_command_in_a_report_writes_the_same_report(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_cli("report", "karate", *options, "--out", "first.html") == 0
    first = Path("first.html").read_text("utf-8")
    command = html.unescape(re.search(r'<pre id="command">(.*?)</pre>', first)[1])
    assert run_cli(*shlex.split(command)[1:]) == 0
    assert extract_body(Path("report.html").read_text("utf-8")) == extract_body(first)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--node", "nobody"], "Unknown node 'nobody'"),
        (["--adjust", "Prior=much"], "--adjust takes"),
        (["--adjust", "Priors=2"], "Did you mean 'Prior'"),
        (["--adjust", "Prior=2", "--all-splits"], "never tested"),
        (["--out", "nodes.csv"], "ending in .html"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(
    options, expected_message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert run_cli("report", "karate", "--no-refiner", "--out", "report.html", *options) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_write_that_fails_keeps_the_old_report(run, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("the old report")
    unwritable = replace(run, graph=replace(run.graph, about=GraphMetadata("half of a character: \ud800")))
    with pytest.raises(UnicodeEncodeError):
        write_report(path, unwritable)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the old report"]

"""Typed findings, and their wording for each interface."""

import ast
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import ncore
from benchmarks import situations
from ncore.core.errors import InputError
from ncore.core.findings import Finding, FindingKind
from ncore.output.findings import adapt_message, format_finding
from ncore.validation.leakage.screening import screen_reliance


def test_screening_returns_kind_column_and_class():
    job = situations.make_clean(0)
    graph = job.with_columns(lost=70 * job.sample_detected(0.9)).to_graph()
    rows = np.argsort(graph.labels < 0, kind="stable")
    (finding,) = screen_reliance(graph, rows, graph.labels, np.ones(len(rows), bool))
    assert (finding.kind, finding.column, finding.class_name) == ("contradicted", "lost", "fraud")
    assert finding.is_dropped and "data leakage" in format_finding(finding)


def iter_messages(path):
    """Yield the string literals of a module, without docstrings, and with "X" for each replacement field."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    excluded = {node.value for node in nodes if isinstance(node, ast.Expr)}
    excluded |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in excluded:
            yield node.value


@pytest.mark.parametrize("package", ["io", "validation", "prediction", "forecasting"])
def test_no_message_names_a_flag_or_a_command_on_the_dashboard(package):
    paths = (Path(ncore.__file__).parent / package).rglob("*.py")
    messages = [adapt_message(message, "dashboard") for path in paths for message in iter_messages(path)]
    assert messages and not list(filter(re.compile(r"[ (`]--[a-z]|`ncore ").search, messages))


@pytest.mark.parametrize("kind", get_args(FindingKind.__value__))
def test_every_kind_is_worded_without_options_of_other_interfaces(kind):
    message = format_finding(Finding(kind, "{lost}", "fraud", 0.2, 0.1))
    terminal, dashboard = (adapt_message(message, name) for name in ("terminal", "dashboard"))
    assert "--" not in message + dashboard and "=" not in terminal + dashboard
    assert adapt_message(terminal, "python") == adapt_message(dashboard, "python") == message


def test_saved_warning_names_the_option_of_the_interface_that_shows_it(command, files):
    graph = (job := situations.make_amount_lost(0)).to_graph()
    prediction = ncore.predict(graph, refine=False)
    assert "keep=" in prediction.warnings[0]
    assert "Use anyway" in adapt_message(prediction.warnings[0], "dashboard")
    prediction.run.model.save("m")
    _, output, errors = command("score", "m", *files(job), "--json")
    for text in (errors, " ".join(output["warnings"])):
        assert "--keep" in text and "keep=" not in text


def test_error_names_the_option_of_the_interface_that_shows_it(command):
    with pytest.raises(InputError, match=r"\(by=\)"):
        ncore.predict(ncore.load("karate"), refine=False).flagging(recall=0.5)
    code, _, errors = command("predict", "karate", "--no-refiner", "--recall", 50)
    assert code == 2 and "(--rank-by)" in errors

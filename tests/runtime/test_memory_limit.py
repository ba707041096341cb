"""A graph that does not fit in memory is refused before the fit, with the size that it needs."""

import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import ncore
from ncore import cli
from ncore.data.generate import planted_graph
from ncore.nodes import memory
from ncore.nodes.scorers.evidence import ridge, scorer, view_fitting
from ncore.runtime import memory_limit

PREDICT_UNDER_LIMIT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
import numpy as np, ncore
nodes = np.arange(200_000)
labels = np.where(nodes < 100_000, nodes % 200, -1)
graph = ncore.Graph.from_arrays(np.c_[nodes[1:], nodes[:-1]], labels=labels)
try:
    ncore.predict(graph, refine=False)
except ncore.InputError as error:
    print(error)
"""


def test_the_largest_graph_is_refused_under_an_address_space_limit():
    command = [sys.executable, "-c", PREDICT_UNDER_LIMIT]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
    )
    required, available = map(float, re.findall(r"([\d.]+) GB", result.stdout))
    assert "200,000 nodes with 200 classes" in result.stdout and required > 8 > available


def test_fitting_predicting_and_scoring_check_memory_first(monkeypatch):
    graph = ncore.load("karate")
    model = ncore.fit(graph, refine=False).model
    monkeypatch.setattr(memory, "_MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_available_memory", lambda: (1000, "the test's limit"))
    for method in ("fit", "apply"):
        monkeypatch.setattr(scorer.EvidenceScorer, method, pytest.fail)
    for call in (
        lambda: ncore.fit(graph),
        lambda: ncore.predict(graph, refine=False),
        lambda: ncore.score(model, graph),
    ):
        with pytest.raises(ncore.InputError, match=r"34 nodes with 2 classes need .* the test's limit"):
            call()


@pytest.mark.parametrize(
    ("membership", "root", "limit_name", "usage_key", "unlimited"),
    [
        ("0::/user/job", "", "memory.max", "anon", "max"),
        ("5:cpu:/\n4:memory:/user/job", "memory", "memory.limit_in_bytes", "total_rss", str(2**63)),
    ],
    ids=["v2", "v1"],
)
def test_an_ancestor_cgroup_limits_memory(
    tmp_path, monkeypatch, membership, root, limit_name, usage_key, unlimited
):
    for name, limit in (("user", "5000"), ("user/job", unlimited)):
        (directory := tmp_path / root / name).mkdir(parents=True)
        (directory / limit_name).write_text(f"{limit}\n")
        (directory / "memory.stat").write_text(f"{usage_key} 2000\nfile 2500\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(memory_limit, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory_limit, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    assert memory_limit.get_available_memory() == (3000, "the container's memory limit")


@pytest.mark.slow
def test_estimate_is_near_the_peak_and_recomputation_changes_no_score(monkeypatch):
    graph, split = planted_graph(12_000, 40, homophily=0.4), ncore.Split(np.arange(6000), [], [])
    monkeypatch.setattr(scorer, "fit_forests", lambda *arguments: None)
    expected = ncore.fit(graph, split, refine=False).scores
    # Take the code paths of a large graph.
    monkeypatch.setattr(view_fitting, "_MAX_CACHED_BYTES", 0)
    monkeypatch.setattr(view_fitting, "_MAX_PARALLEL_FLOATS", 0)
    monkeypatch.setattr(ridge, "_MAX_BASIS_BYTES", 0)
    tracemalloc.start()
    try:
        scores = ncore.fit(graph, split, refine=False).scores
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(scores, expected)
    assert memory.estimate_fit_bytes(graph, "evidence", 6000) == pytest.approx(peak_bytes, rel=0.25)


def test_a_failed_allocation_exits_2_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(scorer.EvidenceScorer, "fit", lambda *arguments: np.empty(2**55))
    with pytest.raises(SystemExit) as exit_info:
        cli.main(["predict", "karate"])
    assert exit_info.value.code == 2 and "Out of memory. Unable to allocate" in capsys.readouterr().err

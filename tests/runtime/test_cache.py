import gc
import os
import pickle
import stat
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import ncore
from ncore.data.generate import planted_graph
from ncore.nodes import cached
from ncore.nodes.cached import fit_cached
from ncore.runtime import background, cache, disk, version
from ncore.runtime.cache import evict_graph, get_or_compute
from ncore.runtime.memory import MemoryCache, memory_cache
from ncore.runtime.paths import get_cache_directory, write_atomically
from ncore.runtime.progress import Cancelled


def fail_if_called():
    raise AssertionError("computed again")


def list_entries():
    return sorted(disk.get_results_directory().glob("*"))


def test_result_is_read_from_memory_then_from_disk():
    first = get_or_compute(("a", 1), lambda: [1, 2])
    assert get_or_compute(("a", 1), fail_if_called) is first
    memory_cache.clear()
    assert get_or_compute(("a", 1), fail_if_called) == [1, 2]
    assert get_or_compute(("a", 2), lambda: None) is None
    assert get_or_compute(("a", 2), fail_if_called) is None


def test_key_hashes_whole_arrays_and_rejects_unsupported_types():
    values = np.zeros(100_000)
    changed = values.copy()
    changed[54_321] = 1
    assert [get_or_compute(("sum", array), array.sum) for array in (values, changed)] == [0, 1]
    with pytest.raises(TypeError, match="cache key"):
        get_or_compute(object(), fail_if_called)


def test_key_depends_on_graph_content():
    graph = planted_graph(nodes=60)
    relabelled = replace(graph, labels=np.roll(graph.labels, 1))
    assert get_or_compute("x", lambda: 1, graph=graph) == 1
    assert get_or_compute("x", fail_if_called, graph=planted_graph(nodes=60)) == 1
    assert get_or_compute("x", lambda: 2, graph=relabelled) == 2


def test_source_change_invalidates_entries(tmp_path, monkeypatch):
    module = tmp_path / "package" / "__init__.py"
    module.parent.mkdir()
    monkeypatch.setattr(version, "_PACKAGE_DIRECTORY", module.parent)
    monkeypatch.setattr(cache, "hash_source", version.hash_source.__wrapped__)
    module.write_text("x = 1")
    assert get_or_compute("x", lambda: "old") == get_or_compute("x", fail_if_called) == "old"
    module.write_text("x = 2")
    assert get_or_compute("x", lambda: "new") == "new"


@pytest.mark.parametrize("change", [lambda path: os.utime(path, (1, 1)), lambda path: path.unlink()])
def test_nothing_is_written_after_the_source_changes(tmp_path, monkeypatch, change):
    module = tmp_path / "package" / "__init__.py"
    module.parent.mkdir()
    module.write_text("x = 1")
    monkeypatch.setattr(version, "_PACKAGE_DIRECTORY", module.parent)
    monkeypatch.setattr(cache, "hash_source", lambda: "as first read")
    monkeypatch.setattr(version, "_INITIAL_MODIFICATION_TIMES", version._get_modification_times())
    get_or_compute("before", lambda: 1)
    assert (
        get_or_compute("during", lambda: change(module) or 2) == get_or_compute("during", fail_if_called) == 2
    )
    assert len(list_entries()) == 1


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content.replace(b"right", b"wrong"),
        lambda content: content.replace(b"result 2", b"result 3"),
    ],
)
def test_corrupt_entry_is_recomputed_and_rewritten(corrupt):
    get_or_compute("x", lambda: "right")
    (path,) = list_entries()
    path.write_bytes(corrupt(path.read_bytes()))
    memory_cache.clear()
    assert get_or_compute("x", lambda: "again") == "again"
    memory_cache.clear()
    assert get_or_compute("x", fail_if_called) == "again"


def test_unwritable_cache_directory_is_ignored():
    get_cache_directory().write_text("not a directory")
    assert get_or_compute("x", lambda: 1) == 1


def test_disk_cache_evicts_least_recently_used_entry(monkeypatch):
    monkeypatch.setattr(disk, "MAX_DISK_BYTES", 35_000)
    for key in "abc":
        get_or_compute(key, lambda: bytes(10_000))
    for path in list_entries():
        os.utime(path, (0, 0))
    memory_cache.clear()
    get_or_compute("a", fail_if_called), get_or_compute("c", fail_if_called)
    get_or_compute("d", lambda: bytes(10_000))
    memory_cache.clear()
    assert len(list_entries()) == 3
    assert [get_or_compute(key, lambda: "gone") == "gone" for key in "acdb"] == [False, False, False, True]


def test_concurrent_requests_compute_once():
    calls, barrier = [], threading.Barrier(5)

    def compute():
        calls.append(1)
        threading.Event().wait(0.1)
        return len(calls)

    def request_value(_):
        barrier.wait()
        return get_or_compute("x", compute)

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(request_value, range(5))) == [1] * 5


def test_cancelled_computation_is_not_cached():
    def raise_cancelled():
        raise Cancelled

    with pytest.raises(Cancelled):
        get_or_compute("x", raise_cancelled)
    assert not list_entries()
    assert get_or_compute("x", lambda: 1) == 1


def test_memory_cache_counts_shared_arrays_once_and_evicts_least_recently_used():
    memory, shared = MemoryCache(limit=1_000_000), np.zeros(200_000, np.uint8)
    for key in "abc":
        memory.put(key, {"view": shared[1:], "own": np.zeros(250_000, np.uint8)})
    assert 950_000 < memory.used_bytes < 1_000_000
    memory.get("a")
    memory.put("d", np.zeros(250_000, np.uint8))
    assert [memory.get(key) is not None for key in "abcd"] == [True, False, True, True]


def test_oversized_entry_raises_the_memory_limit():
    memory = MemoryCache(limit=1000)
    memory.put("run", np.zeros(100_000))
    memory.put("table", np.zeros(1000))
    assert memory.get("run") is not None and memory.get("table") is not None


@pytest.mark.parametrize("scorer", ["evidence", "paper"])
def test_stored_run_omits_the_graph_and_gives_the_same_explanation(scorer, monkeypatch):
    graph = planted_graph(nodes=150)
    run = fit_cached(graph, 0, scorer, refine=False)
    (path,) = list_entries()
    assert graph.features.matrix.data.tobytes() in pickle.dumps(run)
    assert graph.features.matrix.data.tobytes() not in path.read_bytes()
    memory_cache.clear()
    monkeypatch.setattr(cached, "fit", None)
    same_content = planted_graph(nodes=150)
    loaded = fit_cached(same_content, 0, scorer, refine=False)
    assert loaded.graph is same_content and loaded.fitted.graph is same_content.unlabelled
    assert loaded.explain(7).to_dict() == run.explain(7).to_dict()


def test_refined_run_reuses_the_cached_scorer_and_equals_fit(monkeypatch):
    graph = planted_graph(nodes=200, interaction=1.0)
    unrefined = fit_cached(graph, 1, "evidence", refine=False)
    refined = fit_cached(graph, 1, "evidence", refine=True)
    direct = ncore.fit(graph, 1)
    assert refined.fitted is unrefined.fitted and unrefined.gate is None
    assert refined.gate == direct.gate
    memory_cache.clear()
    monkeypatch.setattr(ncore.Run, "fit_refiner", None)
    np.testing.assert_array_equal(fit_cached(graph, 1, "evidence", refine=True).scores, direct.scores)


def test_scorers_reuse_one_feature_network_and_equal_fit(monkeypatch):
    from ncore.nodes.refiner import training

    graph = planted_graph(nodes=200, interaction=1.0)
    direct = ncore.fit(graph, 1, "paper")
    fit_cached(graph, 1, "evidence", refine=True)
    monkeypatch.setattr(training, "train_feature_network", None)
    shared = fit_cached(graph, 1, "paper", refine=True)
    np.testing.assert_array_equal(*(run.get_probabilities("refiner") for run in (shared, direct)))


def test_private_graph_is_not_persisted_and_can_be_evicted():
    graph, other = planted_graph(nodes=150), planted_graph(nodes=60)
    job = background.start_job(
        "run", lambda _, g=graph: fit_cached(g, 0, "evidence", refine=True, persist=False)
    )
    assert job.wait(120) and job.state == "done"
    layout = weakref.ref(get_or_compute("layout", lambda: np.zeros(3), graph=graph, persist=False))
    get_or_compute("layout", lambda: 1, graph=other, persist=False)
    assert not get_cache_directory().exists()
    background.stop_all_jobs()
    evict_graph(graph)
    features = weakref.ref(graph.features)
    del graph, job
    gc.collect()
    assert features() is None and layout() is None
    assert get_or_compute("layout", fail_if_called, graph=other, persist=False) == 1


@pytest.mark.slow
def test_memory_limit_bounds_live_graphs_over_fifty_runs(monkeypatch):
    monkeypatch.setattr(memory_cache, "limit", 2_000_000)
    graph_references = []
    for switch in range(50):
        graph = planted_graph(nodes=300, seed=switch)
        job = background.start_job(
            switch, lambda _, g=graph, split=switch % 10: fit_cached(g, split, "evidence", refine=False)
        )
        assert job.wait(120) and job.state == "done"
        graph_references.append(weakref.ref(graph))
    gc.collect()
    assert 1 < sum(graph() is not None for graph in graph_references) < 20
    assert memory_cache.used_bytes <= 2_000_000


def test_a_failed_atomic_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "new directory" / "table.csv"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_atomic_write_keeps_the_mode_and_uses_a_private_temporary_file(tmp_path, mode):
    path = tmp_path / "table.csv"
    path.write_text("old")
    path.chmod(mode)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", mode)


@pytest.mark.parametrize("name", ["table.csv", "no suffix"])
def test_atomic_write_removes_only_stale_temporary_files(tmp_path, name):
    script = """
import os, sys
from ncore.runtime.paths import write_atomically
with write_atomically(sys.argv[1]) as temporary_path:
    temporary_path.write_text("half")
    os._exit(9)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / name])
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    old, recent, unrelated = (
        tmp_path / f".partial-{key}.csv" for key in ("a" * 16, "b" * 16 + "-1", "notes")
    )
    for path in (old, recent, unrelated):
        path.touch()
    for path in (old, unrelated):
        os.utime(path, (0, 0))
    with write_atomically(tmp_path / "first") as first:
        first.write_text("still being written")
        with write_atomically(tmp_path / "second") as second:
            second.touch()
    assert {path.name for path in tmp_path.iterdir()} == {"first", "second", recent.name, unrelated.name}

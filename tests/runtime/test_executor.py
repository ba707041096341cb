import threading
import time

import pytest

from ncore.core.errors import InputError
from ncore.runtime import threads
from ncore.runtime.executor import report_task_progress, run_tasks
from ncore.runtime.progress import Cancelled


@pytest.mark.parametrize("workers", [None, 1, 3])
def test_each_result_is_yielded_once_with_its_index(workers):
    results = list(run_tasks(lambda base, task: base + task, range(20), shared=100, workers=workers))
    assert sorted(results) == [(task, 100 + task) for task in range(20)]
    assert list(run_tasks(max, [], workers=workers)) == []


def test_results_are_yielded_in_completion_order():
    second_received = threading.Event()
    results = run_tasks(lambda _, task: task or second_received.wait(10), [0, 1], workers=2)
    assert next(results) == (1, 1)
    second_received.set()
    assert list(results) == [(0, True)]


def test_tasks_run_serial_kernels_unless_there_is_one_worker(monkeypatch):
    monkeypatch.setenv("NCORE_THREADS", "4")

    def collect_thread_counts(workers):
        return {
            count
            for _, count in run_tasks(lambda *_: threads.count_available_threads(), range(3), workers=workers)
        }

    assert (collect_thread_counts(2), collect_thread_counts(1)) == ({1}, {4})


def test_task_error_propagates_and_cancels_pending_tasks():
    started = []

    def run_task(_, task):
        started.append(task)
        raise InputError("Bad task.")

    with pytest.raises(InputError, match="Bad task"):
        list(run_tasks(run_task, range(50), workers=2))
    assert len(started) == 2


def test_progress_callback_receives_task_progress_and_can_cancel():
    def run_task(_, task):
        while True:
            report_task_progress(0.5, "Halfway")
            time.sleep(0.005)

    def progress(fraction, step):
        if (fraction, step) == (0.25, "0 of 4 done · Halfway"):
            raise Cancelled

    with pytest.raises(Cancelled):
        list(run_tasks(run_task, range(4), workers=2, progress=progress))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ncore task")]


def test_parallel_map_keeps_order_and_runs_nested_calls_serially(monkeypatch):
    monkeypatch.setenv("NCORE_THREADS", "4")
    results = threads.parallel_map(lambda item: (item, threads.count_available_threads()), range(100))
    assert results == [(item, 1) for item in range(100)]
    assert threads.count_available_threads() == 4


def test_parallel_map_skips_pending_items_after_an_error(monkeypatch):
    monkeypatch.setenv("NCORE_THREADS", "2")
    started = []

    def process_item(item):
        started.append(item)
        if item == 0:
            raise InputError("Bad item.")
        time.sleep(0.01)

    with pytest.raises(InputError, match="Bad item"):
        threads.parallel_map(process_item, range(1000))
    assert len(started) < 1000


def test_zero_workers_is_rejected():
    with pytest.raises(InputError, match="at least 1 worker"):
        list(run_tasks(max, [1], workers=0))

import threading
import time

from ncore.core.errors import InputError
from ncore.data.generate import planted_graph
from ncore.runtime import background
from ncore.runtime.cache import evict_graph


class InfiniteTask:
    """A job function that reports progress until it is cancelled."""

    def __init__(self):
        self.started, self.stopped = threading.Event(), threading.Event()

    def __call__(self, progress):
        try:
            while True:
                progress(0.25, "Running")
                self.started.set()
                time.sleep(0.005)
        finally:
            self.stopped.set()


def test_start_job_returns_the_existing_job_for_a_key():
    job = background.start_job("key", lambda progress: 7)
    assert job.wait(10) and (job.state, job.result, job.fraction) == ("done", 7, 1)
    assert background.start_job("key", lambda progress: 8) is job is background.find_job("key")
    background.discard_job("key")
    assert background.find_job("key") is None


def test_cancelled_job_stops_and_is_cached_until_discarded():
    task = InfiniteTask()
    job = background.start_job("key", task)
    assert task.started.wait(10) and not job.wait(0)
    assert (job.state, job.fraction, job.step) == ("running", 0.25, "Running")
    job.cancel()
    assert job.state == "cancelled" and task.stopped.wait(10)
    assert background.start_job("key", task) is job
    background.discard_job("key")
    restarted = background.start_job("key", lambda progress: 1)
    assert restarted.wait(10) and restarted.result == 1


def test_discarded_job_does_not_overwrite_its_replacement():
    release = threading.Event()
    first = background.start_job("key", lambda progress: release.wait(10))
    background.discard_job("key")
    second = background.start_job("key", lambda progress: "second")
    assert second.wait(10)
    release.set()
    background.stop_all_jobs()
    assert first.state == "cancelled" and background.find_job("key") is second


def test_failed_job_keeps_its_message_and_drops_its_traceback():
    def fail(progress):
        raise InputError("No labels.")

    job = background.start_job("key", fail)
    assert job.wait(10) and job.state == "failed"
    assert str(job.error) == "No labels." and job.error.__traceback__ is None


def test_new_job_neither_waits_for_nor_cancels_polled_jobs(monkeypatch):
    monkeypatch.setattr(background, "IDLE_TIMEOUT_SECONDS", 1e9)
    slow_jobs = [background.start_job(key, InfiniteTask()) for key in range(2 * background.MAX_RUNNING)]
    assert background.start_job("quick", lambda progress: 1).wait(10)
    assert {job.state for job in slow_jobs} == {"running"}


def test_least_recently_polled_jobs_are_cancelled_above_max_running(monkeypatch):
    monkeypatch.setattr(background, "IDLE_TIMEOUT_SECONDS", -1)
    jobs = []
    for key in range(20):
        jobs.append(background.start_job(key, InfiniteTask()))
        background.find_job(0)
    running = [job.key for job in jobs if job.state == "running"]
    assert running == [0, *range(21 - background.MAX_RUNNING, 20)]
    assert background.find_job(1) is None


def test_evict_graph_cancels_only_that_graphs_jobs():
    graph = planted_graph(nodes=40)
    graph_job, other_job = (
        background.start_job(("run", graph.digest), InfiniteTask()),
        background.start_job("other", InfiniteTask()),
    )
    evict_graph(graph)
    assert (graph_job.state, other_job.state) == ("cancelled", "running")

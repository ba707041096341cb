"""Process-wide background jobs, which outlive the page run that started them."""

import concurrent.futures.thread  # noqa: F401  # registers its exit hook before this module's
import logging
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Literal

from ncore.core.errors import InputError
from ncore.runtime.memory import memory_cache
from ncore.runtime.progress import Cancelled, Progress

type JobState = Literal["running", "done", "failed", "cancelled"]

# Each job has its own thread. Beyond MAX_RUNNING jobs, those that were not polled within the timeout are
# cancelled, least recently polled first. Both values are judgement calls.
MAX_RUNNING = 6
IDLE_TIMEOUT_SECONDS = 5.0

_THREAD_NAME = "ncore job"
_running_jobs: dict[Hashable, Job[Any]] = {}
_last_poll_times: dict[Hashable, float] = {}
_lock = threading.RLock()


class Job[T]:
    """`result` is set when `state` is "done", and `error` when it is "failed"."""

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.state: JobState = "running"
        self.fraction = 0.0
        self.step = "Starting"
        self.result: T | None = None
        self.error: Exception | None = None
        self._ended = threading.Event()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds, and return whether the job has ended."""
        return self._ended.wait(timeout)

    def cancel(self) -> None:
        """Set the state to "cancelled". The function stops at its next progress report."""
        self._set_final_state("cancelled")

    def _report_progress(self, fraction: float, step: str) -> None:
        if self.state != "running":
            raise Cancelled
        self.fraction, self.step = min(max(fraction, 0.0), 1.0), step

    def _run_function(self, function: Callable[[Progress], T]) -> None:
        try:
            self._set_final_state("done", result=function(self._report_progress))
        except Cancelled:
            self._set_final_state("cancelled")
        except Exception as error:
            if self.state == "running" and not isinstance(error, InputError):
                logging.getLogger(__name__).exception("A background job failed.")
            error.__cause__ = error.__context__ = None  # their frames keep the function's arrays alive
            self._set_final_state("failed", error=error.with_traceback(None))

    def _set_final_state(
        self, state: JobState, result: T | None = None, error: Exception | None = None
    ) -> None:
        with _lock:
            if self.state != "running":
                return
            self.result, self.error = result, error
            self.fraction = 1.0 if state == "done" else self.fraction
            self.state = state
            memory_cache.put(("job", self.key), self)
            del _running_jobs[self.key], _last_poll_times[self.key]
        self._ended.set()


def start_job[T](key: Hashable, function: Callable[[Progress], T]) -> Job[T]:
    """Return the job for `key`, starting `function` if there is none.

    A failed or cancelled job is returned until `discard_job` is called. Include the graph's digest in `key`,
    so that `cache.evict_graph` finds the job.
    """
    with _lock:
        if job := find_job(key):
            return job
        _discard_idle_jobs()
        _running_jobs[key] = job = Job[T](key)
        _last_poll_times[key] = time.monotonic()
        threading.Thread(target=job._run_function, args=(function,), name=_THREAD_NAME, daemon=True).start()
        return job


def find_job(key: Hashable) -> Job[Any] | None:
    """Return the running or finished job for `key`, or None. This counts as polling the job."""
    with _lock:
        if key not in _running_jobs:
            return memory_cache.get(("job", key))
        _last_poll_times[key] = time.monotonic()
        return _running_jobs[key]


def discard_job(key: Hashable) -> None:
    """Cancel the job if it is running, and remove it, so that `start_job` starts a new one."""
    with _lock:
        if key in _running_jobs:
            _running_jobs[key].cancel()
        memory_cache.remove(("job", key))


def discard_matching_jobs(text: str) -> None:
    """Discard the running jobs for which `repr(key)` contains `text`."""
    with _lock:
        for key in [key for key in _running_jobs if text in repr(key)]:
            discard_job(key)


def _discard_idle_jobs() -> None:
    keys_by_recency = sorted(_last_poll_times, key=_last_poll_times.__getitem__, reverse=True)
    for key in keys_by_recency[MAX_RUNNING - 1 :]:
        if time.monotonic() - _last_poll_times[key] > IDLE_TIMEOUT_SECONDS:
            discard_job(key)


def stop_all_jobs(timeout: float = 5.0) -> None:
    """Cancel every job and join its thread: torch aborts if the interpreter exits while it is running."""
    discard_matching_jobs("")
    deadline = time.monotonic() + timeout
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME:
            thread.join(max(0.0, deadline - time.monotonic()))


# `atexit` is too late: by then the thread pools have shut down, and a job that submits to one has failed.
threading._register_atexit(stop_all_jobs)  # type: ignore[attr-defined]

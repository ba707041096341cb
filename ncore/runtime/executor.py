"""Task execution on local threads or on a Dask cluster, with progress reporting and cancellation."""

import pickle
import queue
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

lazy import distributed

from ncore.core.errors import InputError
from ncore.runtime import threads
from ncore.runtime.progress import Cancelled, Progress, ignore_progress
from ncore.runtime.version import hash_source

CONNECT_TIMEOUT_SECONDS = 10
_COUNT_PREFIX = re.compile(r"^[\d,]+ of [\d,]+ done( · )?")
_POLL_SECONDS = 0.2
_MAX_PENDING_DASK_TASKS = 4096
_thread_state = threading.local()


@dataclass(frozen=True)
class _Pool:
    """`submit(task, progress)` returns a future. At most `max_pending` tasks are submitted at a time."""

    submit: Callable[[Any, Progress], Any]
    max_pending: int
    get_status: Callable[[], str] = str


def run_tasks[T, R](
    function: Callable[[Any, T], R],
    tasks: Iterable[T],
    *,
    shared: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Iterator[tuple[int, R]]:
    """Yield `(index, function(shared, task))` as tasks finish, on `workers` threads or a Dask `scheduler`.

    For Dask, `function` must be importable, and `shared` is sent once. A task whose worker dies is retried.
    An exception in a task or in `progress`, or closing the iterator, cancels the remaining tasks.
    """
    if workers is not None and workers < 1:
        raise InputError(f"There must be at least 1 worker, got {workers}.")
    task_list = list(tasks)
    if not task_list:
        return
    fractions, step, stopped = [0.0] * len(task_list), "", False
    finished: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
    futures: dict[int, Any] = {}

    def submit_task(index: int) -> None:
        def report_progress(fraction: float, message: str) -> None:
            nonlocal step
            if stopped:
                raise Cancelled
            fractions[index], step = fraction, message

        futures[index] = pool.submit(task_list[index], report_progress)
        futures[index].add_done_callback(lambda future: finished.put((index, future)))

    thread_count = min(workers or threads.count_available_threads(), len(task_list))
    with (
        _open_dask_pool(function, shared, scheduler)
        if scheduler
        else _open_thread_pool(function, shared, thread_count) as pool
    ):
        try:
            pending, done_count = iter(range(len(task_list))), 0
            while done_count < len(task_list):
                for index in islice(pending, pool.max_pending - len(futures)):
                    submit_task(index)
                count_text = f"{done_count:,} of {len(task_list):,} done" if len(task_list) > 1 else ""
                step_text = _COUNT_PREFIX.sub("", step) if count_text else step  # drops a nested run's count
                status_parts = [count_text, pool.get_status(), step_text]
                progress(sum(fractions) / len(task_list), " · ".join(filter(None, status_parts)))
                try:
                    index, _ = finished.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                fractions[index], done_count = 1.0, done_count + 1
                yield index, futures.pop(index).result()
        finally:
            stopped = True


def report_task_progress(fraction: float, step: str) -> None:
    """Report progress from inside a task. Raises Cancelled once `run_tasks` has stopped."""
    getattr(_thread_state, "progress", ignore_progress)(fraction, step)


@contextmanager
def _open_thread_pool(function: Callable[[Any, Any], Any], shared: Any, thread_count: int) -> Iterator[_Pool]:
    is_single_threaded = thread_count > 1 or threads.count_available_threads() == 1

    def run_task(task: Any, progress: Progress) -> Any:
        _thread_state.progress = progress
        with threads.disable_parallelism() if is_single_threaded else nullcontext():
            return function(shared, task)

    with ThreadPoolExecutor(thread_count, thread_name_prefix="ncore task") as executor:
        yield _Pool(lambda task, progress: executor.submit(run_task, task, progress), thread_count)


@contextmanager
def _open_dask_pool(function: Callable[[Any, Any], Any], shared: Any, address: str) -> Iterator[_Pool]:
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise InputError('A scheduler needs Dask: pip install "dask[distributed]".') from error
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    try:
        # Submitted as a task, because the scheduler cannot recompute scattered data if its workers die.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared_future = client.submit(
                _unpickle_shared, pickle.dumps(shared, protocol=5), hash_source(), pure=False
            )

        def submit_task(task: Any, progress: Progress) -> Any:
            return client.submit(_run_remote_task, function, shared_future, pickle.dumps(task), pure=False)

        def get_status() -> str:
            if client.status != "running":
                raise distributed.comm.CommClosedError
            try:
                return f"Dask workers: {len(client.nthreads(callback_timeout=1))}"
            except OSError:  # includes a timeout, when the scheduler may only be busy
                return "Waiting for the Dask scheduler"

        yield _Pool(submit_task, _MAX_PENDING_DASK_TASKS, get_status)
    except (CancelledError, distributed.client.ClosedClientError, distributed.comm.CommClosedError) as error:
        raise InputError(f"The Dask scheduler at {address!r} stopped answering.") from error
    except distributed.KilledWorker as error:
        raise InputError("Every Dask worker that took a task died. They may need more memory.") from error
    finally:
        client.close()


def _unpickle_shared(shared: bytes, client_digest: str) -> Any:
    if client_digest != hash_source():
        raise InputError("A Dask worker has another version of ncore. Install the same one everywhere.")
    return pickle.loads(shared)


def _run_remote_task(function: Callable[[Any, Any], Any], shared: Any, task: bytes) -> Any:
    """Run a pickled `task`. Dask would interpret tuples and dataclasses in it as a task graph."""
    with threads.disable_parallelism():
        return function(shared, pickle.loads(task))

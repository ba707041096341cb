"""The thread pool for `nogil` kernels. numba's own pool aborts when two threads use it concurrently."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from threadpoolctl import ThreadpoolController
lazy from joblib import cpu_count

from ncore.core.errors import InputError

_thread_state = threading.local()
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


def count_cores() -> int:
    """Return the number of usable cores, respecting a container's quota. NCORE_THREADS overrides it."""
    override = os.environ.get("NCORE_THREADS", "").strip()
    if override and not override.isdecimal():
        raise InputError(f"NCORE_THREADS must be a whole number, not {override!r}.")
    return max(1, int(override)) if override else _count_allowed_cores()


def count_available_threads() -> int:
    """Return the number of threads that `parallel_map` would use if this thread called it."""
    return 1 if getattr(_thread_state, "is_serial", False) else count_cores()


@contextmanager
def disable_parallelism() -> Iterator[None]:
    """Make `parallel_map` serial on this thread, for when sibling threads occupy the other cores."""
    was_serial = getattr(_thread_state, "is_serial", False)
    _thread_state.is_serial = True
    try:
        yield
    finally:
        _thread_state.is_serial = was_serial


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `[function(item) for item in items]`, computed on all cores. Nested calls run serially."""
    item_list = list(items)
    extra_thread_count = min(count_available_threads(), len(item_list)) - 1
    if extra_thread_count < 1:
        return [function(item) for item in item_list]
    pending = threading.serialize_iterator(enumerate(item_list))
    results: dict[int, R] = {}

    @disable_parallelism()
    def process_pending() -> None:
        try:
            for index, item in pending:
                results[index] = function(item)
        finally:
            list(pending)  # after an exception, this stops the other threads from starting more items

    # The calling thread also processes items, so the call completes even if other callers occupy the pool.
    futures: list[Future[None]] = []
    with suppress(RuntimeError):  # the pool rejects work once the interpreter starts to exit
        futures += (_get_pool(os.getpid()).submit(process_pending) for _ in range(extra_thread_count))
    process_pending()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(item_list))]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that sums do not depend on the core count and idle threads do not spin."""
    global _blas_users
    with _blas_lock:
        if not _blas_users:
            _blas_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


@cache
def _count_allowed_cores() -> int:
    return cpu_count()


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool for `process_id`. Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(count_cores(), thread_name_prefix="ncore")


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()

"""Timing, memory measurement and table output for all benchmarks."""

import multiprocessing
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

import ncore
from ncore.evaluation.table import to_markdown
from ncore.runtime.threads import count_cores
from ncore.runtime.version import get_package_versions


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor() or platform.machine()
    packages = ", ".join(f"{name} {version}" for name, version in get_package_versions().items())
    return (
        f"{processor}, threads: {count_cores()}, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}. Python {platform.python_version()}, ncore {ncore.__version__}, {packages}."
    )


def time_call[T](function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Call `function` `repeats` times, and return the median seconds and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Return the result of `function(*arguments)` and the subprocess's peak memory in MB, imports included.

    A subprocess inherits its parent's peak, so the caller must keep its own memory low.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call_with_peak_memory, function, *arguments).result()


def print_table(title: str, rows: pd.DataFrame | Iterable[Mapping[str, object]], *notes: str) -> None:
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows)).fillna("–")
    print(f"### {title}\n\n{to_markdown(frame, notes)}", flush=True)


def log_step(step: str) -> None:
    print(f"… {step}", file=sys.stderr, flush=True)


def _call_with_peak_memory[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    result = function(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

"""The memory that this process may still allocate."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller (blank in cgroup v2): the limit's file, and the key of unreclaimable use in memory.stat.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def get_available_memory() -> tuple[int, str]:
    """Return the bytes left under the tightest limit, and that limit's name."""
    limits = [(psutil.virtual_memory().available + psutil.swap_memory().free, "this machine")]
    if hasattr(psutil, "RLIMIT_AS"):  # Linux and FreeBSD
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append((limit - process.memory_info().vms, "the address space limit (ulimit -v)"))
    limits += [(count, "the container's memory limit") for count in _read_cgroup_headroom()]
    byte_count, name = min(limits)
    return max(byte_count, 0), name


def _read_cgroup_headroom() -> Iterator[int]:
    """Yield the unused bytes of this process's cgroup and of each ancestor, where it has a limit."""
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        (limit_name, usage_key), group = _CGROUP_FILES[controller], Path(name.lstrip("/"))
        for directory in (_CGROUP_ROOT / controller / path for path in (group, *group.parents)):
            with suppress(OSError, ValueError, KeyError):  # it is not mounted, or its limit is "max"
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield int((directory / limit_name).read_text()) - int(statistics[usage_key])

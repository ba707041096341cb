"""The memory and disk cache of results, keyed by graph content, settings and code version."""

import dataclasses
import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ncore.core.graph import Graph
from ncore.runtime import background, disk
from ncore.runtime.memory import memory_cache
from ncore.runtime.version import get_package_versions, has_source_changed, hash_source

_MISSING: Any = object()
_key_locks: WeakValueDictionary[str, Any] = WeakValueDictionary()
_key_locks_guard = threading.Lock()


def get_or_compute[T](
    key_parts: Any, compute: Callable[[], T], *, graph: Graph | None = None, persist: bool = True
) -> T:
    """Return the cached result for `key_parts`, or else `compute()`. Callers must not mutate the result.

    `key_parts` identifies the computation with JSON values, arrays or dataclasses. The digest of `graph` is
    added to the key, and the graph is omitted from the stored entry. `persist=False` skips the disk cache.
    """
    key_hash = _hash_key(key_parts, graph)
    key = "cached", graph and graph.digest, key_hash
    with _key_locks_guard:
        lock = _key_locks.setdefault(key_hash, threading.RLock())
    with lock:
        value = memory_cache.get(key, _MISSING)
        if value is not _MISSING:
            return value
        if persist:
            value = disk.read_entry(key_hash, graph, _MISSING)
        if value is _MISSING:
            value = compute()
            if persist and not has_source_changed():
                disk.write_entry(key_hash, value, graph)
        memory_cache.put(key, value)
        return value


def evict_graph(graph: Graph) -> None:
    """Cancel the jobs whose key has the digest of `graph`, and evict its results from memory."""
    background.discard_matching_jobs(graph.digest)
    memory_cache.remove_graph(graph)


def _hash_key(key_parts: Any, graph: Graph | None) -> str:
    parts = [hash_source(), get_package_versions(), graph, key_parts]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_serialise_key_part).encode()).hexdigest()


def _serialise_key_part(part: Any) -> Any:
    """Convert `part` to JSON values. `repr` is unsuitable, because it truncates arrays."""
    if isinstance(part, Graph):
        return part.digest
    if isinstance(part, np.ndarray) and part.dtype != object:
        return part.dtype.str, part.shape, hashlib.sha256(part.tobytes()).hexdigest()
    if isinstance(part, np.generic):
        return part.item()
    if isinstance(part, Mapping):
        return dict(part)
    if isinstance(part, set | frozenset):
        return sorted(part)
    if dataclasses.is_dataclass(part):
        return type(part).__name__, [getattr(part, field.name) for field in dataclasses.fields(part)]
    raise TypeError(f"A {type(part).__name__} cannot be part of a cache key.")

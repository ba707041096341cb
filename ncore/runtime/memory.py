"""The in-memory cache of results and finished jobs, with one size limit for both."""

import gc
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ncore.core.graph import Graph

# All three values are judgement calls.
MAX_MEMORY_BYTES = 256 * 2**20
MAX_MEMORY_ENTRIES = 512
_MIN_TRACKED_BYTES = 4096  # smaller objects are summed per entry, and not deduplicated


@dataclass(frozen=True)
class _Entry:
    value: Any
    blocks: dict[int, int]  # bytes by object id, so that an object in many entries counts once
    graph_ids: frozenset[int]


class MemoryCache:
    """An LRU cache that counts an object once, however many entries refer to it.

    The limit is at least twice the largest entry, so that a very large graph can be cached.

    `cachetools.LRUCache` sums independent entry sizes, which counts a graph again for each of its runs: ten
    runs on Cora measure 32 MB here, and 55 MB that way.
    """

    def __init__(self, limit: int = MAX_MEMORY_BYTES) -> None:
        self.limit = limit
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, default: Any = None) -> Any:
        with self._lock:
            if key not in self._entries:
                return default
            self._entries.move_to_end(key)
            return self._entries[key].value

    def put(self, key: Hashable, value: Any) -> None:
        entry = _measure_entry(value)
        with self._lock:
            self._entries[key] = entry
            self._entries.move_to_end(key)
            while len(self._entries) > MAX_MEMORY_ENTRIES or self._count_bytes() > self._get_byte_limit():
                self._entries.popitem(last=False)

    def remove(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def remove_graph(self, graph: Graph) -> None:
        """Remove every entry that refers to `graph` or has its digest in the key."""
        digest = graph.digest
        graph_ids = {id(graph), id(graph.unlabelled)}
        with self._lock:
            for key, entry in list(self._entries.items()):
                if entry.graph_ids & graph_ids or digest in repr(key):
                    del self._entries[key]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    @property
    def used_bytes(self) -> int:
        with self._lock:
            return self._count_bytes()

    def _count_bytes(self) -> int:
        blocks: dict[int, int] = {}
        for entry in self._entries.values():
            blocks.update(entry.blocks)
        return sum(blocks.values())

    def _get_byte_limit(self) -> int:
        return max(self.limit, *(2 * sum(entry.blocks.values()) for entry in self._entries.values()))


def _measure_entry(value: Any) -> _Entry:
    """Measure the objects that are reachable from `value`, excluding callables and modules."""
    blocks: dict[int, int] = {}
    graph_ids, untracked_bytes = set(), 0
    seen, stack = {}, [value]
    while stack:
        item = stack.pop()
        if id(item) in seen or callable(item) or isinstance(item, ModuleType):
            continue
        seen[id(item)] = item
        size = sys.getsizeof(item)  # counts the data of a pandas object, and of an array that owns it
        if isinstance(item, np.ndarray):
            if isinstance(item.base, np.ndarray | bytes):
                stack.append(item.base)
            elif item.base is not None:
                size += item.nbytes
        elif not isinstance(item, pd.Index | pd.Series | pd.DataFrame):
            stack += gc.get_referents(item)
        if isinstance(item, Graph):
            graph_ids.add(id(item))
        if size >= _MIN_TRACKED_BYTES:
            blocks[id(item)] = size
        else:
            untracked_bytes += size
    blocks[id(blocks)] = untracked_bytes
    return _Entry(value, blocks, frozenset(graph_ids))


memory_cache = MemoryCache()

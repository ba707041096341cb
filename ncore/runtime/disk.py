"""The disk cache. Each entry is a pickle that omits the graph, in a zip file that provides a checksum.

Only ncore writes this directory, and only its owner can access it. Users' files are never unpickled.

`joblib.Memory` has no hook for omitting the graph: a run on Pubmed takes 7.8 MB here, and 18.5 MB with it.
"""

import io
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ncore.core.graph import Graph
from ncore.runtime.paths import get_cache_directory, write_atomically

MAX_DISK_BYTES = 2 * 2**30
_MEMBER_NAME = "ncore result 2"  # the format's version


def get_results_directory() -> Path:
    return get_cache_directory() / "results"


def read_entry(name: str, graph: Graph | None, default: Any) -> Any:
    """Return the value stored under `name`, or `default` if the entry is missing or corrupt."""
    path = get_results_directory() / name
    try:
        with zipfile.ZipFile(path) as archive:
            payload = archive.read(_MEMBER_NAME)
    except Exception:  # zipfile raises many exception types on corrupt files
        return default
    with suppress(OSError):
        path.touch()
    return _GraphUnpickler(io.BytesIO(payload), graph).load()


def write_entry(name: str, value: Any, graph: Graph | None) -> None:
    """Store `value` and evict the least recently used entries. Errors from the file system are ignored."""
    buffer = io.BytesIO()
    _GraphPickler(buffer, graph).dump(value)
    payload = buffer.getbuffer()
    if len(payload) > MAX_DISK_BYTES // 2:
        return
    with suppress(OSError):
        get_results_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            write_atomically(get_results_directory() / name, sync=False) as temporary_path,  # has a checksum
            zipfile.ZipFile(temporary_path, "w") as archive,
        ):
            archive.writestr(_MEMBER_NAME, payload)
        _evict_oldest_entries()


class _GraphPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, graph: Graph | None) -> None:
        super().__init__(file, protocol=5)
        self._indices = {id(part): index for index, part in enumerate(_list_graph_parts(graph))}

    def persistent_id(self, item: Any) -> int | None:
        return self._indices.get(id(item))


class _GraphUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, graph: Graph | None) -> None:
        super().__init__(file)
        self._parts = _list_graph_parts(graph)

    def persistent_load(self, index: int) -> Any:
        return self._parts[index]


def _list_graph_parts(graph: Graph | None) -> list[Any]:
    """Return the objects that a pickle refers to by their index in this list, instead of storing them."""
    if graph is None:
        return []
    parts = [graph, graph.unlabelled, graph.adjacency, graph.features, graph.features.matrix, graph.ids]
    return [part for part in (*parts, graph.arcs, *graph.relations) if part is not None]


def _evict_oldest_entries() -> None:
    entries = []
    for path in get_results_directory().iterdir():
        with suppress(FileNotFoundError):  # another process may have evicted it
            stat = path.stat()
            entries.append((stat.st_mtime_ns, stat.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > MAX_DISK_BYTES:
            path.unlink(missing_ok=True)

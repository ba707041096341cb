"""Uploaded and saved graphs. An upload is stored in memory under a random token until it expires."""

import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from ncore.core.errors import InputError
from ncore.core.graph import Graph
from ncore.data.storage import SUFFIX, open_graph, save_graph
from ncore.runtime.cache import evict_graph
from ncore.runtime.paths import get_home_directory
lazy from ncore.forecasting.result import Forecast
lazy from ncore.io.report import Report
lazy from ncore.nodes.run import Model

# Limits on the memory that uploads hold. All are judgement calls.
IDLE_HOURS = 4
MAX_UPLOADS = 20
MAX_ENTRIES = 300_000_000  # nodes, edges and feature values of all uploads together
_EVICTION_INTERVAL_SECONDS = 60

_uploads: dict[str, Upload] = {}
_lock = threading.RLock()
_eviction_timer: threading.Timer | None = None


# `dataclass` evaluates annotations, but not an alias, so the forecasting package stays unloaded.
type _OptionalForecast = Forecast | None


@dataclass
class Upload:
    graph: Graph
    report: Report
    source: tuple[str, ...] = ()  # command-line arguments that read the same files
    model: Model | None = None  # a saved model to apply instead of fitting one
    forecast: _OptionalForecast = None  # the forecast whose rows are the nodes of `graph`
    last_used: float = field(default_factory=time.monotonic)


def add_upload(upload: Upload) -> str:
    """Store `upload` and return its token. Above the limits, evict the least recently used uploads."""
    token = secrets.token_urlsafe(18)
    with _lock:
        _uploads[token] = upload
        while len(_uploads) > MAX_UPLOADS or (len(_uploads) > 1 and _count_entries() > MAX_ENTRIES):
            discard_upload(min(_uploads.keys() - {token}, key=lambda other: _uploads[other].last_used))
        _evict_expired()
    return token


def get_upload(token: str) -> Upload | None:
    """Return the upload for `token` and reset its idle time, or None if it has expired."""
    with _lock:
        _evict_expired()
        if upload := _uploads.get(token):
            upload.last_used = time.monotonic()
        return upload


def discard_upload(token: str) -> None:
    """Remove the upload for `token` and the cached results for its graph."""
    with _lock:
        removed = _uploads.pop(token, None)
        if removed and all(other.graph.digest != removed.graph.digest for other in _uploads.values()):
            evict_graph(removed.graph)


def resolve_graph(reference: str) -> Graph:
    """Return the graph for `reference`, which is "upload:TOKEN" or "saved:NAME"."""
    kind, _, name = reference.partition(":")
    if kind == "upload":
        if upload := get_upload(name):
            return upload.graph
        raise InputError(
            f"This upload is gone: uploads last until {IDLE_HOURS} hours after their last use, or until the "
            "dashboard stops. Import the files again, and save the graph to keep it."
        )
    return _open_cached(_require_saved_path(name), _require_saved_path(name).stat().st_mtime_ns)


def list_saved_graphs() -> list[str]:
    return sorted(path.stem for path in get_home_directory().glob(f"[!.]*{SUFFIX}"))


def get_saved_path(name: str) -> Path:
    return get_home_directory() / f"{name}{SUFFIX}"


def save_to_disk(graph: Graph, name: str) -> str:
    """Write `graph` to the saved graphs directory, and return `name`, sanitized and made unique.

    No file is overwritten. If an identical graph is already saved under that name, nothing is written.
    """
    stem = _sanitize_name(name)
    with _lock:
        existing_names = {saved.casefold(): saved for saved in list_saved_graphs()}
        for candidate in (stem, *(f"{stem} {number}" for number in range(2, len(existing_names) + 2))):
            if candidate.casefold() not in existing_names:
                save_graph(_with_name(graph, candidate), get_saved_path(candidate))
                break
            with suppress(InputError):  # a corrupt file counts as a different graph
                existing = resolve_graph(f"saved:{existing_names[candidate.casefold()]}")
                rows = graph.provenance.select_saved_rows()  # not part of the digest
                has_rows = rows is None or rows.equals(existing.provenance.source_rows)
                if has_rows and existing.digest == _with_name(graph, existing.about.name).digest:
                    return existing.about.name
    return candidate


def rename_saved_graph(name: str, new_name: str) -> str:
    """Rename the saved graph `name`, and return the sanitized `new_name`."""
    stem = _sanitize_name(new_name)
    with _lock, _edit_saved_file(name) as path:
        if stem.casefold() in {saved.casefold() for saved in list_saved_graphs() if saved != name}:
            raise InputError(f"There is a saved graph called {stem!r} already. Choose another name.")
        path.rename(get_saved_path(stem))
    return stem


def delete_saved_graph(name: str) -> None:
    with _lock, _edit_saved_file(name) as path:
        path.unlink()


@contextmanager
def _edit_saved_file(name: str) -> Iterator[Path]:
    try:
        yield _require_saved_path(name)
    except OSError as error:
        raise InputError(f"Cannot change {get_saved_path(name)}: {error.strerror}.") from error
    _open_cached.cache_clear()


def _require_saved_path(name: str) -> Path:
    if name not in list_saved_graphs():
        raise InputError(f"There is no saved graph called {name!r}. Choose another, or import your files.")
    return get_saved_path(name)


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w -]+", " ", name).strip()[:60].strip() or "graph"


def _with_name(graph: Graph, name: str) -> Graph:
    return graph if graph.about.name == name else replace(graph, about=replace(graph.about, name=name))


@lru_cache(2)
def _open_cached(path: Path, mtime_ns: int) -> Graph:
    return _with_name(open_graph(path), path.stem)


def _count_entries() -> int:
    graphs = [upload.graph for upload in _uploads.values()]
    relation_entries = sum(
        len(relation.edges) + relation.attributes.matrix.nnz
        for graph in graphs
        for relation in graph.relations
    )
    return relation_entries + sum(
        graph.num_nodes + graph.adjacency.nnz + graph.features.matrix.nnz for graph in graphs
    )


def _evict_expired() -> None:
    """Discard expired uploads, and schedule the next eviction so that they expire on an idle server too."""
    global _eviction_timer
    with _lock:
        expiry_time = time.monotonic() - IDLE_HOURS * 3600
        for token in [token for token, upload in _uploads.items() if upload.last_used < expiry_time]:
            discard_upload(token)
        if _uploads and (
            not _eviction_timer
            or _eviction_timer is threading.current_thread()
            or not _eviction_timer.is_alive()
        ):
            _eviction_timer = threading.Timer(_EVICTION_INTERVAL_SECONDS, _evict_expired)
            _eviction_timer.daemon = True
            _eviction_timer.start()

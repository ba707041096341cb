"""Downloading and caching benchmarks, tested against a server on loopback."""

import hashlib
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from ncore.core.errors import InputError
from ncore.data import catalogue, download
from ncore.data.databases import DATABASES
from ncore.data.download import RemoteFile, fetch_dataset, load_manifest
from ncore.runtime.progress import Cancelled, ignore_progress

NAME = "twitch-pt"
TRIANGLE = b"from,to\n10,20\n20,30\n30,10\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.bodies.get(self.path)
        failure = self.server.failures.pop(0) if self.server.failures else None
        if isinstance(failure, int):
            self.send_error(failure)
            return
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.max_bytes] if failure is None else failure)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server. `server.serve_files` replaces a graph's manifest entry with the given content."""
    monkeypatch.setenv("NCORE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "_RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    catalogue._load_entry.cache_clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.requests, server.max_bytes, server.data = {}, [], None, tmp_path / "data"
        server.failures = []  # for the next requests: an HTTP status, or a wrong body

        def serve_files(name, bodies, checksums=True, **entry):
            files = []
            for path, body in bodies.items():
                server.bodies[f"/{path}"] = body
                checksum = hashlib.sha256(body).hexdigest() if checksums else None
                files.append(RemoteFile(path, checksum, f"http://127.0.0.1:{server.server_port}/{path}"))
            monkeypatch.setitem(load_manifest(), name, files)
            monkeypatch.setitem(catalogue.CATALOGUE, name, replace(catalogue.CATALOGUE[name], **entry))

        server.serve_files = serve_files
        serve_files(NAME, {"twitch/edges.csv": TRIANGLE}, nodes=3, edges=3)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    catalogue._load_entry.cache_clear()


def load_uncached(name=NAME, progress=ignore_progress):
    catalogue._load_entry.cache_clear()
    return catalogue.load(name, progress)


def list_files(directory):
    return [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]


def build_npz(edges):
    masks = {
        f"{part}_masks": row[None] for part, row in zip(("train", "val", "test"), np.eye(3), strict=True)
    }
    stream = io.BytesIO()
    np.savez(stream, edges=edges, node_features=np.eye(3), node_labels=[0, 1, 0], **masks)
    return stream.getvalue()


def test_first_load_downloads_with_progress_and_later_loads_use_the_cache(server):
    assert not catalogue.is_available(NAME)
    reports = []
    graph = load_uncached(progress=lambda fraction, step: reports.append((fraction, step)))
    assert list(graph.ids) == ["10", "20", "30"]
    fractions = [fraction for fraction, _ in reports]
    assert fractions == sorted(fractions) and fractions[0] == 0 < fractions[-1] <= 1
    assert "Downloading twitch-pt" in reports[0][1]
    assert list_files(server.data) == ["twitch/edges.csv"]

    (server.data / "twitch/edges.csv").unlink()
    assert catalogue.is_available(NAME)
    assert load_uncached().digest == graph.digest
    assert len(server.requests) == 1


def test_concurrent_loads_download_once(server):
    with ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(catalogue.load, [NAME] * 4))
    assert all(graph is graphs[0] for graph in graphs)
    assert len(server.requests) == 1


def test_corrupt_parsed_file_is_rebuilt(server, tmp_path):
    graph = load_uncached()
    (parsed,) = (tmp_path / "cache").rglob("*.ncore")
    content = parsed.read_bytes()
    parsed.write_bytes(content[:100])
    assert load_uncached().digest == graph.digest
    assert parsed.stat().st_size == len(content)
    assert len(server.requests) == 1


def test_unwritable_cache_is_ignored(server, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    assert load_uncached().num_edges == 3


@pytest.mark.parametrize(
    ("body", "max_bytes", "cause"),
    [
        (None, None, "answered 404"),
        (b"<html>Sign in to this network</html>", None, "not the expected file"),
        (TRIANGLE, 12, "connection failed"),
    ],
)
def test_failed_download_leaves_no_file_and_lists_paths_and_urls(server, tmp_path, body, max_bytes, cause):
    server.bodies["/twitch/edges.csv"], server.max_bytes = body, max_bytes
    with pytest.raises(InputError, match=cause) as failure:
        load_uncached()
    for expected_text in (str(server.data), "twitch/edges.csv", load_manifest()[NAME][0].url, "NCORE_DATA"):
        assert expected_text in str(failure.value)
    assert list_files(tmp_path) == []

    (server.data / "twitch/edges.csv").write_bytes(TRIANGLE)
    assert load_uncached().num_edges == 3


@pytest.mark.parametrize("failure", [503, 429, b"", TRIANGLE[:12], TRIANGLE[::-1]])
def test_transient_failures_are_retried(server, failure):
    server.failures = [failure] * 2
    assert load_uncached().num_edges == 3
    assert len(server.requests) == 3 and list_files(server.data) == ["twitch/edges.csv"]


@pytest.mark.parametrize(("status", "request_count"), [(503, 3), (404, 1)])
def test_retries_are_limited_and_skip_permanent_failures(server, status, request_count):
    server.failures = [status] * 10
    with pytest.raises(InputError, match=f"answered {status}"):
        load_uncached()
    assert len(server.requests) == request_count


def test_unwritable_data_directory_is_reported(server):
    server.data.write_text("not a directory")
    with pytest.raises(InputError, match="cannot be written"):
        load_uncached()


@pytest.mark.parametrize("exception_type", [Cancelled, KeyboardInterrupt])
def test_interrupted_download_keeps_only_complete_files_and_resumes(server, exception_type):
    server.serve_files(NAME, {"first": b"1", "second": bytes(300_000)})

    def interrupt(fraction, step):
        if fraction > 0.6:
            raise exception_type

    with pytest.raises(exception_type):
        fetch_dataset(NAME, server.data, interrupt)
    assert list_files(server.data) == ["first"]
    fetch_dataset(NAME, server.data, ignore_progress)
    assert server.requests == ["/first", "/second", "/second"]


def test_a_file_that_fails_its_checksum_is_never_parsed(server):
    server.serve_files("cora", {"ind.cora.x": b"right"}, read=lambda files: pytest.fail("parsed"))
    server.bodies.clear()
    server.data.mkdir()
    (server.data / "ind.cora.x").write_bytes(b"wrong")
    with pytest.raises(InputError, match=r"ind\.cora\.x is there, but fails its checksum"):
        load_uncached("cora")


def test_outdated_cornell_file_is_reported_offline_and_replaced_online(server):
    server.serve_files("texas", {"texas.txt": b"texas"})
    server.serve_files("cornell", {"cornell.txt": b"cornell"})
    server.data.mkdir()
    copy = server.data / "cornell.txt"
    copy.write_bytes(b"texas")
    server.max_bytes = 2
    with pytest.raises(InputError, match="held Texas's features"):
        load_uncached("cornell")
    assert copy.read_bytes() == b"texas"
    server.max_bytes = None
    fetch_dataset("cornell", server.data, ignore_progress)
    assert copy.read_bytes() == b"cornell"


def test_file_without_checksum_must_be_a_valid_zip_with_expected_counts(server):
    server.serve_files("squirrel-filtered", {"graph.npz": b"<html>"}, checksums=False, nodes=3, edges=2)
    with pytest.raises(InputError, match="not the expected file"):
        load_uncached("squirrel-filtered")
    assert list_files(server.data) == []

    server.bodies["/graph.npz"] = build_npz([[0, 1]])
    with pytest.raises(InputError, match="3 nodes and 1 edges, not 3 and 2"):
        load_uncached("squirrel-filtered")

    server.bodies["/graph.npz"] = valid_content = build_npz([[0, 1], [1, 2]])
    (server.data / "graph.npz").write_bytes(valid_content[:-40])
    assert load_uncached("squirrel-filtered").num_edges == 2


def test_a_database_is_downloaded_once_and_verified(server, monkeypatch):
    bodies = {
        "races": b"raceId,date\n1,4/5/2009\n",
        "drivers": "driverId,forename,surname,dob\n1,Kimi,Räikkönen,10/11/1979\n".encode(),
    }
    files = []
    for name, body in bodies.items():
        server.bodies[f"/{name}"], url = body, f"http://127.0.0.1:{server.server_port}/{name}"
        files.append(RemoteFile(f"formula1/{name}.csv", hashlib.sha256(body).hexdigest(), url))
    monkeypatch.setitem(load_manifest(), "formula1", files)
    entry = DATABASES["formula1"]
    assert not entry.available
    entry.load_tables()
    tables = entry.load_tables()
    assert entry.available and server.requests == ["/races", "/drivers"]
    assert (tables["drivers"]["name"][0], tables["races"]["date"][0].month) == ("Kimi Räikkönen", 4)
    entry.files[0].write_bytes(b"raceId,date\n")
    server.bodies["/races"] = b"damaged"
    with pytest.raises(InputError, match="fails its checksum"):
        entry.load_tables()

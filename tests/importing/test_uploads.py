import asyncio
import importlib
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from starlette.requests import Request

from ncore.core.errors import InputError
from ncore.runtime.cache import get_or_compute
from ncore.runtime.paths import get_home_directory
from ncore.ui import uploads


@pytest.fixture
def upload(read_texts, tmp_path, monkeypatch):
    monkeypatch.setenv("NCORE_HOME", str(tmp_path / "home"))
    return uploads.Upload(*read_texts("id,class\na,x\nb,y\n", "a,b\n"))


def test_an_upload_expires_with_all_that_was_computed_from_it(upload):
    token = uploads.add_upload(upload)
    assert uploads.resolve_graph(f"upload:{token}") is upload.graph
    assert uploads.get_upload(token[:-1]) is None
    get_or_compute("a run", lambda: "first", graph=upload.graph, persist=False)
    upload.last_used -= uploads.IDLE_HOURS * 3600 + 1
    with pytest.raises(InputError, match="is gone"):
        uploads.resolve_graph(f"upload:{token}")
    assert get_or_compute("a run", lambda: "second", graph=upload.graph, persist=False) == "second"
    assert not get_home_directory().exists()


def test_least_recently_used_upload_is_evicted(upload, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UPLOADS", 2)
    tokens = [uploads.add_upload(uploads.Upload(upload.graph, upload.report)) for _ in range(2)]
    uploads.get_upload(tokens[0])
    tokens.append(uploads.add_upload(upload))
    assert [uploads.get_upload(token) is not None for token in tokens] == [True, False, True]
    for token in tokens:
        uploads.discard_upload(token)


def test_saving_stays_in_the_home_directory_and_overwrites_nothing(upload, read_texts):
    other = read_texts("id,class\nc,x\nd,y\n").graph
    names = [
        uploads.save_to_disk(graph, "../Q2: review") for graph in (upload.graph, other, upload.graph, other)
    ]
    assert names == 2 * uploads.list_saved_graphs() == 2 * ["Q2  review", "Q2  review 2"]
    opened = uploads.resolve_graph(f"saved:{names[1]}")
    assert (opened.about.name, replace(opened, about=other.about).digest) == (names[1], other.digest)
    with pytest.raises(InputError, match="no saved graph"):
        uploads.resolve_graph(f"saved:../home/{names[0]}")


def test_a_saved_graph_is_renamed_and_deleted(upload):
    for name in ("one", "two"):
        uploads.save_to_disk(upload.graph, name)
    with pytest.raises(InputError, match="called 'Two' already"):
        uploads.rename_saved_graph("one", "Two")
    assert (
        uploads.resolve_graph(f"saved:{uploads.rename_saved_graph('one', '../three')}").about.name == "three"
    )
    uploads.delete_saved_graph("two")
    assert uploads.list_saved_graphs() == ["three"]
    with pytest.raises(InputError, match="no saved graph"):
        uploads.delete_saved_graph("../home/three")


def test_a_large_upload_is_received_and_read_without_a_temporary_file(read_texts, monkeypatch, tmp_path):
    """By default, Starlette spools an upload over 1 MB to disk."""
    importlib.import_module("ncore.ui.server")
    monkeypatch.setattr(
        tempfile, "tempdir", str(tmp_path / "absent")
    )  # so that creating a temporary file fails
    content = b"id,class\n" + b"".join(b"%040d,%d\n" % (row, row % 2) for row in range(60_000))
    body = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n%b\r\n--cut--'

    async def receive():
        return {"type": "http.request", "body": body % content}

    async def parse_upload():
        headers = [(b"content-type", b"multipart/form-data; boundary=cut")]
        async with Request({"type": "http", "headers": headers}, receive).form() as form:
            return await form["file"].read()

    with ThreadPoolExecutor(1) as executor:  # Playwright may be running a loop on this thread
        uploaded = executor.submit(asyncio.run, parse_upload()).result()
    assert read_texts(uploaded).graph.num_nodes == 60_000

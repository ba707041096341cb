import pytest

from ncore.runtime import background
from ncore.runtime.memory import memory_cache


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NCORE_CACHE", str(tmp_path / "cache"))
    memory_cache.clear()
    yield
    background.stop_all_jobs()
    memory_cache.clear()

import pytest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache, so that each compile really happens."""
    monkeypatch.setenv("EGGTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"

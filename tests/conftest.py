import gc
import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    """Keep the user's cache and settings out of the tests, from collection onwards."""
    folder = tempfile.mkdtemp(prefix="eggtile-cache-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["EGGTILE_CACHE_DIR"] = folder
    os.environ.pop("EGGTILE_NUM_THREADS", None)
    # After each call, the idle threads of BLAS and PyTorch would spin on another worker's core.
    os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")


def pytest_collection_finish():
    """No collection need walk PyTorch and the other imports again."""
    gc.freeze()


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache, so that each compile really happens."""
    monkeypatch.setenv("EGGTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"

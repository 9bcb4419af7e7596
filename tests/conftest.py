import gc
import os
import random
import shutil
import tempfile
from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run all the cases of sampled tests")


def pytest_configure(config):
    """Keep the user's cache and settings out of the tests, from collection onwards."""
    folder = tempfile.mkdtemp(prefix="eggtile-cache-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["EGGTILE_CACHE_DIR"] = folder
    os.environ.pop("EGGTILE_NUM_THREADS", None)
    # After each call, the idle threads of BLAS and PyTorch would spin on another worker's core.
    os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """`@pytest.mark.sampled(n)` keeps n of a test's cases, and always the same ones."""
    tests = defaultdict(list)
    for item in items:
        if (mark := item.get_closest_marker("sampled")) and not config.getoption("sweep"):
            tests[item.path, item.originalname, *mark.args].append(item)
    spare = {x for (_, name, count), cases in tests.items() for x in _spare(cases, name, count)}
    config.hook.pytest_deselected(items=[*spare])
    items[:] = [item for item in items if item not in spare]
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def _spare(cases, seed, count):
    """Those that are left out. The others give each parameter as many values as they can."""

    def values(case):
        return {(name, repr(value)) for name, value in case.callspec.params.items()}

    left, seen = random.Random(seed).sample(cases, len(cases)), set()
    for _ in range(min(count, len(cases))):
        left.remove(best := max(left, key=lambda case: len(values(case) - seen)))
        seen |= values(best)
    return left


def pytest_collection_finish():
    """No collection need walk PyTorch and the other imports again."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def _frozen_leftovers():
    """Nor what a module leaves in caches, as each test on a GPU ends in a collection."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty cache, so that each compile really happens."""
    monkeypatch.setenv("EGGTILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"

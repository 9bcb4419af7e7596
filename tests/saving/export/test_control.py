"""Exports of a program with loops and branches."""

import numpy as np
import pytest

import eggtile as et
from tests.saved import FOLDER, SAMPLES, loops, loops_of
from tests.saved.test_format import same
from tests.saving.export.callers import Binary
from tests.saving.export.test_gpu import Loaded, machine  # noqa: F401

X, PICKS, COUNT = SAMPLES["2-loops"].inputs.values()
BEYOND = np.array([0, 4, 5])


@pytest.mark.parametrize("target", ["host", "aarch64"])
def test_for_a_cpu(target, tmp_path):
    binary = Binary(tmp_path, target, {"loops": et.load(FOLDER / "2-loops.eggtile", target)})
    for count in (COUNT, COUNT * 10_001):
        reply = binary("loops", X, PICKS, count, parallel="threads")
        same(tuple(reply.results), loops(X, PICKS, min(count, 201)))  # by which it has settled
    reply = binary("loops", X, BEYOND, COUNT)
    assert reply.status > 0 and "index (some value) is out of bounds" in reply.message


def test_for_a_gpu(tmp_path, machine):  # noqa: F811
    loaded = Loaded(et.optimize(loops_of("n"), "cuda-sm80"), tmp_path, machine)
    for count in (COUNT, COUNT - 1):
        same(tuple(loaded(X, PICKS, count, dims=[len(X)])), loops(X, PICKS, count))
    status = loaded(X, BEYOND, COUNT, dims=[len(X)])
    assert f'case {status}: return "__init__.py' in (tmp_path / "model.h").read_text()

"""An export of a guarded program holds the code that it falls back on."""

import numpy as np
import pytest

import eggtile as et
from tests.rules.test_accuracy import (
    OUT_OF_RANGE,
    assert_accurate,
    is_guarded,
    normal,
    seeded,  # noqa: F401
    thin,
)
from tests.saving.export.callers import Binary

W = normal(2, 2)


def picked(a, b, c, rows):
    return np.maximum(a @ b @ c, -1e30)[rows] @ W.astype(a.dtype)


@pytest.mark.parametrize("rows", [200, pytest.param("n", marks=pytest.mark.sampled(0))])
def test_a_call_out_of_range_runs_as_written(rows, tmp_path):
    shapes = {"a": (rows, 200), "b": (200, 200), "c": (200, 2)}
    inputs = [*(et.tensor(*item) for item in shapes.items()), et.tensor("rows", (50,), "int64")]
    program = et.optimize(picked(*inputs), threads=2, disable="tiling")
    assert is_guarded(program)
    binary, indices = Binary(tmp_path, "host", {"chain": program}), np.arange(50)
    for count in [200] if rows == 200 else [60, 5000]:
        dims = [count] * (rows == "n")
        for scales in [(), *OUT_OF_RANGE]:
            arrays = thin(*scales, rows=count)
            (got,) = binary("chain", *arrays, indices, dims=dims).results
            assert_accurate(got, lambda *floats: picked(*floats, indices), arrays)
            assert "out of" in binary("chain", *arrays, indices + count, dims=dims).message

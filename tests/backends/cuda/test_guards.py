"""A guarded program falls back on a GPU as it does on a CPU."""

import numpy as np
import pytest

import eggtile as et
from tests.rules.test_accuracy import (
    OUT_OF_RANGE,
    assert_accurate,
    chain,
    is_guarded,
    normal,
    seeded,  # noqa: F401
)


@pytest.fixture
def target(gpu):
    return "cuda" if gpu else "cuda-sm90"


def thin(sa=1.0, sb=1.0, sc=1.0):
    return normal(24, 24, scale=sa), normal(24, 24, scale=sb), normal(24, 2, scale=sc)


@pytest.mark.parametrize("rows", [24, pytest.param("n", marks=pytest.mark.sampled(0))])
def test_a_call_out_of_range_runs_as_written(target, rows):
    a, b, c = et.tensor("a", (rows, 24)), et.tensor("b", (24, 24)), et.tensor("c", (24, 2))
    program = et.optimize(a @ b @ c, target, force="chain-right")
    assert is_guarded(program)
    for scales in [(), *OUT_OF_RANGE]:
        inputs = dict(zip("abc", arrays := thin(*scales), strict=True))
        assert_accurate(program(inputs), chain, arrays)
        assert_accurate(program.into(np.empty((24, 2), "float32"), inputs), chain, arrays)


def test_an_argument_is_written_once(target):
    def step(a, b, c):
        c[:] = a @ b @ c

    a, b, c = arrays = thin(*OUT_OF_RANGE[0])
    et.jit(step, target=target, force="chain-right")(a, b, written := c.copy())
    assert_accurate(written, chain, arrays)


def test_an_export_has_no_guard_to_wait_for(tmp_path):
    a, b, c = (et.tensor(name, x.shape) for name, x in zip("abc", thin(), strict=True))
    for name, force in [("guarded", "chain-right"), ("plain", ())]:
        et.optimize(a @ b @ c, "cuda-sm90", force=force).export(tmp_path / name)
    assert len({(tmp_path / name / "model.cu").read_text() for name in ("guarded", "plain")}) == 1

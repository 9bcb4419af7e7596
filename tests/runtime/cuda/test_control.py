"""Loops and branches on a GPU, real or mock."""

import numpy as np
import pytest

import eggtile as et
from tests.saved import SAMPLES, loops, loops_of
from tests.saved.test_format import same

INPUTS = SAMPLES["2-loops"].inputs
X = np.arange(40, dtype="float32")


def blur(x, steps):
    def step(_, y):
        new = y.copy()
        new[1:-1] = (y[2:] + y[:-2]) / 2 + 1
        return new

    return et.loop(steps, step, x)


def test_every_kind_of_step(gpu):
    program = et.optimize(loops_of("n"), "cuda" if gpu else "cuda-sm80")
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        program(INPUTS | {"picks": np.array([0, 4, 5])})
    for changes in ({}, {"count": np.array(0)}, {"x": np.tile(INPUTS["x"], (2, 1))}):
        same(program(INPUTS | changes), loops(**INPUTS | changes))


def test_a_counted_loop_reads_nothing_back(mock):
    program = et.optimize(blur(et.tensor("x", X.shape), 31), "cuda")
    same(program(x=X), blur(X, 31))
    assert sum(n for name, n in mock.calls.items() if "DtoH" in name) == 1


def test_ctrl_c_ends_a_loop_and_the_program_lives(mock, monkeypatch):
    def interrupted(self):
        raise KeyboardInterrupt

    steps = et.tensor("steps", (), "int64")
    program = et.optimize(blur(et.tensor("x", X.shape), steps), "cuda")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("eggtile.runtime.cuda.control._Call.catch_up", interrupted)
        program(x=X, steps=2**62)
    same(program(x=X, steps=3), blur(X, 3))


def test_a_loop_with_no_bound_is_kept_if_lifting_would_store_it(mock):
    def last_in_range(a, ends):
        out = a[0].copy()
        for i in range(ends[3], len(a)):
            for j in range(ends[i - 1], ends[i], -1):
                out[i] = a[j, i]
        return out

    a, ends = np.arange(81, dtype="float32").reshape(9, 9), np.array([8, 2, 5, 1, 0, 7, 3, 3, 1])
    same(et.jit(last_in_range, target="cuda")(a, ends), last_in_range(a, ends))

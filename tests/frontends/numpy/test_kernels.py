"""Scientific kernels run unchanged, and those that allocate and then fill compile well."""

import copy
import cProfile
import pstats
import random
import re

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_function
from eggtile.ir.tensor import Blank, Update
from tests.frontends.numpy.kernels import KERNELS
from tests.frontends.numpy.oracle import assert_close, check, leaves


@pytest.mark.parametrize("name", KERNELS)
def test_matches_numpy(name):
    fn, args = KERNELS[name]
    check(fn, *args, ulps=64)


@pytest.mark.parametrize("name", ["heat_step", "ghost_cells", "black_scholes", "rotation"])
def test_compiled(name):
    fn, args = KERNELS[name]
    got, want = (f(*copy.deepcopy(args)) for f in (et.jit(fn), fn))
    for a, b in zip(leaves(got), leaves(want), strict=True):
        assert_close(np.asarray(a), np.asarray(b), 64)


def operations(fn, *args):
    return [type(t.op) for t in trace_function(fn, args).traced.graph.tensors]


def interleaved(x):
    out = np.zeros((len(x), 8))
    out[:, 1::2], out[:, ::2] = x, -x
    return out


def test_an_array_that_is_wholly_assigned_starts_blank():
    assert Blank in operations(KERNELS["heat_step"][0], np.ones((5, 6)), 0.1)
    assert Blank in operations(interleaved, np.ones((5, 4)))
    assert Blank not in operations(KERNELS["laplacian"][0], np.ones((5, 6)), 0.1)


def test_a_stencil_is_one_pass_over_the_grid():
    program = et.jit(KERNELS["heat_step"][0], target="x86-64-v3").program(np.ones((999, 999)), 0.1)
    assert len(program.kernels) <= 3
    assert len(re.findall(r"^kernel .*\[99\d, 999\]", program.explain(), re.M)) == 1


def test_rows_that_are_only_read_back_are_never_stored():
    def last(x):
        history = np.zeros((9, *x.shape))
        history[0] = x
        for t in range(4):
            history[t + 1] = history[t] * 0.5 + 1
        return history[4]

    assert Update not in operations(last, np.ones(5))


@pytest.mark.sampled(30)
@pytest.mark.parametrize("seed", range(60))
def test_random_assignments(seed):
    def program(x):
        rng, out, seen = random.Random(seed), np.full(x.shape, -7), []

        def index():
            every = [slice(None), slice(None, None, 2), slice(1, None, 2), slice(None, None, -1)]
            some = [
                slice(1, None),
                slice(1, -1),
                slice(3),
                slice(3, None),
                slice(1, None, 3),
                0,
                -1,
            ]
            return rng.choice(every + some), rng.choice(every * 2 + some)

        for step in range(rng.randrange(2, 12)):
            at = index()
            if rng.random() < 0.2:
                seen.append(out[at].copy())
            else:
                out[at] = x[at] + step + (out[at] if rng.random() < 0.2 else 0)
        return out, seen

    check(program, np.arange(30).reshape(5, 6))


def test_tracing_element_by_element_is_linear():
    def fn(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = x[i] + out[i - 1]
        return out

    def calls(n):
        with cProfile.Profile() as profile:
            trace_function(fn, [np.ones(n)])
        return pstats.Stats(profile).total_calls

    assert calls(600) < 2.2 * calls(300)

"""Lanes a short stride apart, which are loaded in spans and shuffled."""

import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.program import compile_traced


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_each_stride_and_tail(dtype):
    def slices(x):
        return [x[start::step] + 1 for step in (2, 3, 4, -1, -2, -3) for start in (1, -2)]

    for n in 11, 47, 144:
        x = np.arange(n).astype(dtype)
        for got, want in zip(et.jit(slices)(x), slices(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("side", [256, 255])
def test_pooling_loads_no_vector_of_an_odd_length(side):
    def pool(x):
        return sliding_window_view(x, (2, 4))[::2, ::4][:, :56].sum((2, 3))

    x, compiled = np.arange(side * side, dtype="float32").reshape(side, side), et.jit(pool)
    np.testing.assert_array_equal(compiled(x), pool(x))
    lengths = re.findall(r"load <(\d+) x", compiled.program(x).source())
    assert all(int(n).bit_count() == 1 for n in lengths)


def test_a_convolution_of_two_named_lengths():
    a, v = np.arange(40.0), np.array([1.0, -3, 2, 5])
    expr = np.convolve(*(et.tensor(n, (n.upper(),), "float64") for n in "av"))
    program = et.optimize(expr, disable="tiling")
    for n, m in (40, 4), (4, 4), (9, 1):
        np.testing.assert_array_equal(program(a=a[:n], v=v[:m]), np.convolve(a[:n], v[:m]))


def test_rows_that_a_named_size_sets_apart_keep_the_inner_loop_plain():
    """Stacked rows of windows are found by dividing, which is done once for each band."""

    def convolve(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=1).mT
        return windows.reshape(-1, 48) @ w

    w = np.random.default_rng(0).integers(-4, 5, (48, 64)).astype("float32")
    traced = trace_expression(convolve(et.tensor("x", ("b", "n", 16))))
    program = compile_traced(replace(traced, typical=(("b", 2), ("n", 64))), Options(threads=1))
    x = np.arange(3 * 11 * 16, dtype="float32").reshape(3, 11, 16)
    np.testing.assert_array_equal(program(x=x), convolve(x))
    blocks = re.split(r"\n *\S+:\n", program.source("llvm"))
    loops = [part for part in blocks if "fma" in part and " phi " in part]
    assert loops
    assert not any("udiv" in loop or "urem" in loop for loop in loops)

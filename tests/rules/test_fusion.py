"""Good kernels for well-known operators come from general rules, and so do their variants."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eggtile as et

V3 = et.Target("x86-64-v3")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def compiled(expr):
    return et.optimize(expr, V3, threads=4)


q, k, v = (et.tensor(name, (4, 2048, 64)) for name in "qkv")
scores, n = q @ k.swapaxes(1, 2), np.arange(2048)
x, y = et.tensor("x", (2048, 1024)), et.tensor("y", (2048, 1024))
centred = x - x.mean(1, keepdims=True)
blurred = x[:-2] + x[1:-1] + x[2:]
p, r = et.tensor("p", (4000, 32)), et.tensor("r", (32, 4000))

ONE_KERNEL = {
    "normalised rows": centred / np.sqrt((centred**2).mean(1, keepdims=True)) + y,
    "attention": softmax(scores / 8) @ v,
    "masked attention": softmax(np.where(n[:, None] >= n, scores * 0.3, -np.inf)) @ v,
    "capped, biased attention": softmax(np.tanh(scores) + et.tensor("b", (2048, 2048))) @ v,
    "a stencil of a stencil": blurred[:, :-2] * blurred[:, 1:-1] + blurred[:, 2:],
    "a padded window": sliding_window_view(np.pad(np.exp(x), 1), (3, 3)).max((2, 3)),
    "a reduction over a product": np.abs(p @ r).max(1),
    "chained products": np.maximum(p @ r, 0) @ p,
    "several results": (x + y, x * y, np.sqrt(x)),
    "two sums of one pass": (x.sum(0), (x * x).sum(0)),
    "elementwise work on merged axes": (x * 2).reshape(-1) + 1,
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    assert len(compiled(ONE_KERNEL[name]).kernels) == 1


def test_a_long_row_of_scores_is_streamed_against_a_running_maximum():
    keys = et.tensor("keys", (65536, 64))
    expr = softmax(q[0] @ keys.T) @ keys
    (kernel,) = compiled(expr).kernels
    assert "rescale-matmul" in kernel.rules and kernel.schedule.count("kept running") == 1
    assert all("rescale-matmul" not in k.rules for k in et.optimize(expr, V3, math="exact").kernels)


def test_threads_split_a_sum():
    (kernel,) = compiled((x * y).sum()).kernels
    assert "split-stream" in kernel.rules


def test_a_short_last_axis_is_not_the_vector_axis():
    (kernel,) = compiled(softmax(et.tensor("x", (100_000, 3)))).kernels
    assert "along axis 0" in kernel.schedule


def test_a_transposed_operand_is_turned_in_blocks():
    assert "transpose-blocks" in compiled(x[:1024] + y[:1024].T).kernels[0].rules


def test_a_sum_is_computed_once():
    total = x.sum(1, keepdims=True)
    program = compiled((x / total, (y - total).max(0)))
    assert sum(k.operations.count("sum") for k in program.kernels) == 1


def test_each_part_of_a_concatenation_is_written_once():
    program = compiled(np.concatenate([np.exp(x), np.log(y), np.sin(x)]))
    assert [k.operations for k in program.kernels] == [("exp",), ("log",), ("sin",)]

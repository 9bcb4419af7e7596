"""Unrolled loops that fill an array piece by piece."""

import numpy as np
import pytest

import eggtile as et
from eggtile.compilation import compiler_for
from eggtile.frontends import trace_expression
from eggtile.ir.tensor import Update
from eggtile.options import Options
from tests.frontends.numpy.oracle import check, sample
from tests.schedules import space_for


def recurrence(x):
    y = np.zeros_like(x)
    for k in range(1, len(x)):
        y[k] = y[k - 1] * 0.5 + x[k]
    return y


def in_place(x):
    x = x.copy()
    for k in range(len(x)):
        x[k] *= x[k, ::-1]
    return x


def criss_cross(x):
    x = x + 1
    for k in (3, 9, 3, 0, 15, 9, 4):
        x[k, 1:] = x[k - 1, :-1] + x[3, 2] + x[9, :0:-1] + x[2:4, 1:].sum(0) + x[12, 1:]
        x[k:, 0] -= x[k, 5]
    return x


@pytest.mark.parametrize("fn", [recurrence, in_place, criss_cross])
def test_pieces_are_read_back(fn):
    check(fn, sample((16, 8)))


@pytest.mark.parametrize("fn", [recurrence, in_place])
def test_only_the_next_update_reads_each_state(fn):
    graph = trace_expression(fn(et.tensor("x", (40, 8)))).graph
    readers = [t for t in graph.tensors if any(isinstance(a.op, Update) for a in t.args)]
    assert all(isinstance(t.op, Update) for t in readers)


@pytest.mark.parametrize("fn", [recurrence, lambda x: np.concatenate([row * 2 for row in x])])
def test_steps_share_their_prices(fn):
    def prices(n):
        options = Options()
        space = space_for(trace_expression(fn(et.tensor("x", (n, 8)))).graph, options)
        return len(compiler_for(options).planner(space).kernels._costs)

    assert prices(90) < prices(30) + 30

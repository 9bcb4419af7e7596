"""The local search, against enumeration of every set of stored tensors."""

import numpy as np
import pytest

import eggtile as et
from eggtile.extract.cpu.cost import CpuModel
from eggtile.extract.exhaustive import gap
from eggtile.frontends import trace_expression
from eggtile.options import Options
from tests.schedules import space_for

x, w = et.tensor("x", (1024, 512)), et.tensor("w", (512, 512))
e, centred = np.exp(x - x.max(1, keepdims=True)), x - x.mean(0)
rows = np.sin(x[1:] + x[:-1])

PROGRAMS = {
    "rows": e / e.sum(1, keepdims=True),
    "columns": centred / np.sqrt((centred * centred).mean(0)),
    "stencil": rows[:, 1:] * rows[:, :-1],
    "products": np.tanh(x @ w) @ w + x,
    "both axes": x.sum(0) * np.exp(x).sum(1)[:, None],
}


@pytest.mark.parametrize("target", ["x86-64-v3", "cuda-sm90"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_search_is_near_the_optimum(name, target):
    options = Options(target)
    space = space_for(trace_expression(PROGRAMS[name]).graph, options)
    assert 0.9 < gap(space, options, CpuModel, 256) <= 1.02

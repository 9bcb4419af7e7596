"""The local search, against enumeration of every set of stored tensors."""

import itertools
import math

import numpy as np
import pytest

import eggtile as et
from eggtile.extract.kernels import Kernels
from eggtile.extract.plan import cost_model
from eggtile.extract.search import Search
from eggtile.frontends import trace_expression
from eggtile.optimize import explore
from eggtile.options import Options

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


def enumerated(search):
    cuts, _ = search.cuts()
    free = sorted(cuts - search.required, key=search.position.get)
    for count in range(len(free) + 1):
        for chosen in itertools.combinations(free, count):
            search.stored = search.required | set(chosen)
            makings = [search.making(t) for t in search.stored - search.given]
            sums = [t for making in makings for t in making.sums]
            yield sum(m.cost for m in makings) if len(set(sums)) == len(sums) else math.inf


@pytest.mark.parametrize("name", PROGRAMS)
def test_search_is_near_the_optimum(name):
    options = Options("x86-64-v3")
    space, _, _ = explore(trace_expression(PROGRAMS[name]).graph, options)
    kernels = Kernels(space, cost_model(space, options))
    found = sum(making.cost for making in Search(space, kernels).run())
    # Moves flip one tensor at a time, so a gain that takes two may be missed.
    assert found <= 1.1 * min(enumerated(Search(space, kernels)))

"""Interval analysis bounds every value that a tensor takes, and tightly enough to be of use."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir.interpret import evaluate
from eggtile.ir.ranges import Interval, Ranges

DTYPES = {"x": "float32", "h": "float16", "i": "int8", "b": "bool"}
x, h, i, b = (et.tensor(name, (6, 6), dtype).astype("float32") for name, dtype in DTYPES.items())
e = np.exp(x - x.max(1, keepdims=True))


def range_of(expr):
    return Ranges()(trace_expression(expr).graph.outputs[0])


def test_what_is_known():
    assert range_of(e) == Interval(0, 1)
    assert range_of(e.sum(1)) == Interval(1, 6)
    assert range_of(e.sum(0)).low == range_of((e * b).sum(1)).low == 0
    assert range_of(np.sqrt(x * x + 4)).low == 2
    assert range_of(i) == Interval(-128, 127, 1)
    assert range_of(h @ h).largest == 6 * 65504**2


STEPS = [
    *(np.add, np.multiply, np.divide, np.maximum, np.matmul),
    lambda p, q: p * p + 0.25,
    lambda p, q: np.sqrt(abs(p)).T,
    lambda p, q: np.exp(p - p.max(0, keepdims=True)).sum(0, keepdims=True) + 0 * b,
    lambda p, q: (p * 1e-6).astype("float16").astype("float32"),
    lambda p, q: p.sum(1, keepdims=True) * q,
]


@pytest.mark.parametrize("seed", range(30))
def test_every_finite_value_is_in_range(seed):
    rng, terms = np.random.default_rng(seed), [x, h, i, b, e]
    for _ in range(8):
        operands = (terms[n] for n in rng.integers(len(terms), size=2))
        terms.append(STEPS[rng.integers(len(STEPS))](*operands))
    tensors, ranges = trace_expression(tuple(terms)).graph.tensors, Ranges()
    for scale in (1e-7, 1, 30):
        data = {n: (rng.normal(0, scale, (6, 6)) * (rng.random((6, 6)) < 0.8)) for n in DTYPES}
        values = evaluate(tensors, {n: data[n].astype(dtype) for n, dtype in DTYPES.items()})
        for t, value in zip(tensors, values, strict=True):
            known, finite = ranges(t), value[np.isfinite(value)].astype("float64")
            slack = 1e-3 * np.abs(finite) + 1e-7  # the analysis does not round
            assert ((known.low <= finite + slack) & (finite - slack <= known.high)).all()
            assert (np.abs(finite[finite != 0]) >= known.gap / 2).all()

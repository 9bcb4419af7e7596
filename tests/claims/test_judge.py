"""The judge finds what is false in every class, and blames no rule for its own arithmetic."""

import numpy as np
import pytest

import eggtile as et
from eggtile.claims.accuracy import AccuracyTest
from eggtile.claims.judge import Judge
from eggtile.claims.values import Sampler, leaves
from eggtile.frontends import trace_expression
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT64


def test_a_cancellation_that_spoils_the_wider_run_too():
    s, x = build.input_("s", (1, 1), FLOAT64), build.input_("x", (1, 2), FLOAT64)
    left = build.reduce("add", build.map_("multiply", s, x), [1])
    right = build.map_("multiply", build.reduce("add", x, [1]), s)
    data = {
        s: np.array([[-1.0000000031117553]]),
        x: np.array([[-0.491364624156862, 0.49136462415686205]]),
    }
    wrong, _, exact = AccuracyTest(left, right, None, seed=0).worse(data)
    assert exact == data[x].sum() * data[s]
    assert not wrong.any()


def test_rounding_errors_that_cancel_by_luck():
    x = et.tensor("x", (3,), "float64")
    left, right = trace_expression(((x / 3).sum(), x.sum() / 3)).graph.outputs
    accuracy, rng = AccuracyTest(left, right, None, seed=0), np.random.default_rng(0)
    for row in rng.standard_normal((40, 3)):
        assert not accuracy.worse({leaves([left])[0]: row - row.mean()})[0].any()


@pytest.mark.parametrize("size", [3e200, 3e-200])
def test_a_real_number_that_float64_cannot_hold(size):
    a, b, s = (build.input_(name, (2, 2), FLOAT64) for name in "abs")
    left = build.map_("divide", build.matmul(a, b), s)
    right = build.matmul(a, build.map_("divide", b, s))
    judge = Judge(left, right, Sampler(np.random.default_rng(0)))
    data = {t: np.full((2, 2), size) for t in (a, b, s)}
    with np.errstate(all="ignore"):
        assert not judge.over_reals(data | {a: data[a] * [1, -1]}).wrong.any()
        # The sides are equal only for one scale throughout, and ordinary values still show that.
        unequal = {a: np.ones((2, 2)), b: np.ones((2, 2)), s: np.array([[1.0, 2], [3, 4]])}
        assert judge.over_reals(unequal).wrong.any()


X, Y = (et.tensor(name, (400,)) for name in "xy")


@pytest.mark.parametrize("math", ["exact", "reorder", "fast"])
@pytest.mark.parametrize(
    "sides",
    [
        (np.maximum(X, 0).max(), X.max()),
        (np.pad(X, 2).max(), X.max()),
        (np.maximum(X, -7000).max(), X.max()),
        (np.minimum(X, 7000).min(), X.min()),
        (np.maximum(X.astype("int32"), -900).max(), X.astype("int32").max()),
        (np.maximum(X.max(), Y.min()), X.max()),
    ],
    ids=range(6),
)
def test_what_mixed_values_hide_in_a_long_row(sides, math):
    judge = Judge(*trace_expression(sides).graph.outputs, Sampler(np.random.default_rng(0)))
    with np.errstate(all="ignore"):
        found = judge.counterexample(math)
    assert found and not found.remark


def test_a_case_that_is_false_over_the_reals_is_not_left_to_fast(monkeypatch):
    monkeypatch.setattr(Judge, "finite", lambda judge: iter(()))
    sides = trace_expression((abs(X.max()), X.max())).graph.outputs
    with np.errstate(all="ignore"):
        found = Judge(*sides, Sampler(np.random.default_rng(0))).counterexample("reorder")
    assert found and not found.remark

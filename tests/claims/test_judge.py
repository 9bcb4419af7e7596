"""The limits of the judge's own arithmetic are not held against a rule."""

import numpy as np
import pytest

from eggtile.claims.accuracy import AccuracyTest
from eggtile.claims.judge import Judge
from eggtile.claims.values import Sampler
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

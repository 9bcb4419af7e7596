"""A sum against a running maximum is as accurate as the program that finds the maximum first."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.options import Options
from tests.schedules import compiled, interpreted, plan_for

rng = np.random.default_rng(0)


def weights(x):
    return np.exp(x - x.max(-1, keepdims=True))


def attend(x, v):
    e = weights(x)
    return (e @ v) / e.sum(-1, keepdims=True)


def streamed(fn, *arrays, rule="rescale-sum", block=64, math="reorder"):
    """In blocks of this length, as machine code."""
    program = et.jit(fn, force=rule, schedule={1: {"block": block}}, math=math).program(*arrays)
    assert rule in program.kernels[0].rules
    return program(dict(zip(program.inputs, arrays, strict=True)))


@pytest.mark.parametrize("target", ["host", "cuda-sm80"])
@pytest.mark.parametrize(
    ("scores", "values", "math"),
    [("float32", "float64", "reorder"), ("float64", "float32", "fast")],
)
def test_scores_and_values_of_different_dtypes(scores, values, math, target):
    def fn(x, v):
        return weights(x).astype(values) @ v

    x, v = rng.standard_normal((9, 700)).astype(scores), rng.random((700, 8)).astype(values)
    options = Options(target, math=math, force="rescale-matmul", schedule={1: {"block": 64}})
    traced = trace_expression(fn(et.tensor("x", x.shape, scores), et.tensor("v", v.shape, values)))
    plan = plan_for(traced, options)
    assert "rescale-matmul" in plan.launches[0].kernel.rules
    for run in [interpreted] if options.target.gpu else [interpreted, compiled]:
        np.testing.assert_allclose(run(plan, traced, options, [x, v])[0], fn(x, v), rtol=1e-5)


def test_scores_that_rise_in_every_block_lose_no_accuracy():
    x = np.linspace(0, [1e-3, 0.02, 0.3, 5, 60], 400_000, dtype="float32").T.copy()
    got = streamed(lambda x: weights(x).sum(-1), x)
    np.testing.assert_allclose(got, weights(x.astype(float)).sum(-1), rtol=4e-7)


def test_masked_blocks_and_extreme_scores():
    least = np.finfo("float32").min
    x = rng.standard_normal((8, 2000)).astype("float32")
    x[0, :1500], x[1, :1500], x[2, 100:], x[3] = -np.inf, least, -np.inf, least
    x[4] -= 1e30
    x[5] *= 5e37
    x[6, 1234] = 200
    x[7] = -np.inf
    v = (rng.random((2000, 8)) * 1e30).astype("float32")
    got = streamed(attend, x, v, rule="rescale-matmul")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, attend(x.astype(float), v), rtol=2e-6)
    np.testing.assert_array_equal(got[6], v[1234])


@pytest.mark.parametrize(
    "fn", [lambda x, a: (weights(x) * a * a).sum(-1), lambda x, a: (weights(x) * a) @ a.T[:, :1]]
)
def test_two_factors_beside_a_small_weight_do_not_overflow(fn):
    x, a = np.zeros((2, 64, 40_000), "float32")
    x[:, -1], a[:, :-1] = 60, 1e20
    np.testing.assert_allclose(et.jit(fn)(x, a), fn(x, a), rtol=1e-4)
    with pytest.raises(et.Error, match="rescale"):
        et.jit(fn, force=["rescale-sum", "rescale-matmul"][fn(x, a).ndim - 1])(x, a)


def test_masked_weights_are_still_streamed():
    x, v = rng.standard_normal((2, 300, 300), "float32")
    got = streamed(lambda x, v: (weights(x) * (x > 0)) @ v, x, v, rule="rescale-matmul")
    np.testing.assert_allclose(got, (weights(x) * (x > 0)) @ v, atol=1e-4)

"""A cancellation that is exact as written stays so, and ordinary data keeps the quick form."""

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.interpret import evaluate
from tests.rules.test_accuracy import (
    chain,
    chosen,
    has_fallen_back,
    is_guarded,
    named,
    rewrites,
    rng,
    seeded,  # noqa: F401
    traced,
)

N = 192
D = np.diff(np.eye(N + 1), axis=0)[:, :N]
D[-1, 0] = 1


def normal(*shape):
    return rng.standard_normal(shape)


def field(*shape):
    return 101325 + normal(*shape)


def singles(*arrays):
    return [x.astype("float32") for x in arrays]


def assert_near(got, fn, arrays):
    truth = fn(*(x.astype(np.longdouble) for x in arrays))
    assert abs(got - truth).max() <= 16 * np.finfo(got.dtype).eps * abs(truth).max()


def falls_back(fn, *arrays, force=()):
    """Of the rewritten graph, which must be guarded."""
    arrays = singles(*arrays)
    graph, _ = chosen(traced(fn, arrays), force=force)
    assert len(graph.outputs) > 1
    return any(evaluate(graph.outputs[1:], named(arrays)))


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 101325), ("float64", 1.7e9)])
def test_a_weighted_difference_of_a_field(dtype, offset):
    usual = [x.astype(dtype) for x in (D, normal(N, N), normal(N))]
    program = et.optimize(traced(chain, usual))
    assert "chain-right" in rewrites(program)
    assert_near(program(named(usual)), chain, usual)
    assert not has_fallen_back(program)
    usual[1] += offset
    assert_near(program(named(usual)), chain, usual)


@pytest.mark.sampled(0)
def test_named_dimensions():
    a, b, c = et.tensor("x0", ("m", N)), et.tensor("x1", (N, N)), et.tensor("x2", (N, 2))
    program = et.optimize(a @ b @ c, disable="tiling")
    for rows in (0, 1, 900):
        program(named(singles(normal(rows, N), normal(N, N), normal(N, 2))))
    assert not has_fallen_back(program)
    arrays = singles(np.tile(D, (5, 1)), field(N, N), normal(N, 2))
    assert_near(program(named(arrays)), chain, arrays)


KINDS = {
    "on the left": (lambda u, d, w: w.T @ (u.T @ d.T), "chain-left"),
    "rows summed": (lambda u, d, w: (d @ u).sum(1), "sum-rows-before-matmul"),
    "columns summed": (lambda u, d, w: (u.T @ d.T).sum(0), "sum-columns-before-matmul"),
    "scaled": (lambda u, d, w: (d @ u) * 0.3, "scale-right-operand"),
    "factored": (lambda u, d, w: d @ u + d @ (w @ w.T), "factor-left"),
    "stacked": (lambda u, d, w: d @ u.reshape(2, N, -1) @ w[: N // 2], "chain-right"),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_rewrite_is_guarded(name):
    fn, rule = KINDS[name]
    assert falls_back(fn, field(N, N), D, normal(N, 2), force=[rule])
    assert not falls_back(fn, normal(N, N), D, normal(N, 2), force=[rule])


@pytest.mark.parametrize(
    ("fn", "rule"),
    [
        (lambda d, p, w: (d @ p @ w, p @ w), "chain-right"),
        (lambda d, p, w: ((d @ p).sum(1), p.sum(1)), "sum-rows-before-matmul"),
        (lambda d, p, w: (d @ p * 0.3, p * 0.3), "scale-right-operand"),
    ],
)
def test_a_factor_that_is_at_hand_is_guarded_too(fn, rule):
    arrays = singles(D, field(N, N), normal(N, 2))
    _, _, *violations = chosen(traced(fn, arrays), force=[rule])[0].outputs
    assert any(evaluate(violations, named(arrays)))


def test_a_low_rank_term_that_takes_the_offset_away():
    def fn(x, w, a, b):
        return x @ (w - a @ b)

    x, a, b = normal(4, N), np.ones((N, 2)), np.full((2, N), 101325 / 2)
    assert falls_back(fn, x, field(N, N), a, b)
    assert falls_back(fn, x - x.mean(1, keepdims=True), field(N, N), a, b)
    assert not falls_back(fn, x, normal(N, N), a, b)


OPENED = {
    "a rounded factor": lambda x, w, a, b: (np.tanh(x) @ (w - a @ b),),
    "the inner product at hand": lambda x, w, a, b: (x @ (w - a @ b), x @ a),
    "the whole term at hand": lambda x, w, a, b: (x @ (w - a @ b), x @ a @ b),
    "both terms at hand": lambda x, w, a, b: (x @ (w - a @ b), x @ (a @ b), x @ w),
}


@pytest.mark.parametrize("name", OPENED)
def test_an_offset_that_cancels_within_each_term_of_an_opened_sum(name):
    x, a, b = normal(4, N // 2), np.ones((N, 2)), np.full((2, N), 101325 / 2)
    offset = singles(np.hstack([x, -x]), field(N, N), a, b)
    usual = singles(normal(4, N), normal(N, N), normal(N, 2), normal(2, N))
    graph, rules = chosen(traced(OPENED[name], usual), force=["distribute-right"])
    assert "distribute-right" in rules
    violations = graph.outputs[len(OPENED[name](*usual)) :]
    assert any(evaluate(violations, named(offset)))
    assert not any(evaluate(violations, named(usual)))


def test_constants_that_cancel_within_a_low_rank_term():
    a, b = 4096 * normal(N, 2), np.eye(2)[:, rng.integers(0, 2, N)]
    x = normal(4, N)
    x, a, b = singles(x - x @ a @ np.linalg.pinv(a), a, b)
    (w,) = singles(a @ b + normal(N, N))

    def fn(w, b):
        return x @ (w - a @ b)

    program = et.optimize(traced(fn, [w, b]), disable="tiling")
    assert_near(program(named([w, b])), fn, [w, b])


def test_an_opened_sum_of_constants():
    a, b = np.round(64 * normal(N, 2)), np.round(64 * normal(2, N))
    x, *constants = singles(normal(300, N), a @ b + normal(N, N), a, b, normal(N, 4))
    t = et.tensor("x", x.shape)
    w, a, b, c = (np.broadcast_arrays(np.ones_like(t, shape=()), k)[1] for k in constants)
    graph, rules = chosen(t @ (w - a @ b) @ c, force=["distribute-left"])
    assert "distribute-left" in rules
    assert any(evaluate(graph.outputs[1:], {"x": x}))


def test_weights_that_cancel_the_offset_first():
    w = normal(N, 1)
    assert falls_back(chain, D, field(N, N), w - w.mean())


@pytest.mark.parametrize(("rows", "columns"), [(1, 4), (16, 1)])
def test_a_few_rows_that_cancel(rows, columns):
    a = normal(N, N)
    a[7 : 7 + rows] = D[:rows]
    assert falls_back(chain, a, field(N, N), normal(N, columns))


def test_one_column_that_cancels():
    p, w = normal(N, N) * 1e5, normal(N, 4)
    p[:, :2], w[2:, 3] = field(N, 2), 0
    assert falls_back(chain, D, p, w)


def softmax(*shape):
    e = np.exp(4 * normal(*shape))
    return e / e.sum(-1, keepdims=True)


def positive(*shape):
    return rng.random(shape)


def graded(m, n):
    return normal(m, n) * 10 ** normal(m, 1) * 10 ** normal(n)


def sparse(*shape):
    return normal(*shape) * (rng.random(shape) < 0.05)


@pytest.mark.parametrize("shape", [(2000, 8, 300, 1), (N, N, N, 1), (N, N, N, 2), (N, 30, N, 5)])
def test_ordinary_data_does_not_fall_back(shape):
    shapes = [shape[n : n + 2] for n in range(3)]
    graph, _ = chosen(traced(chain, singles(*map(np.ones, shapes))), force=["chain-right"])
    assert len(graph.outputs) > 1
    styles = [[style] * 3 for style in (normal, positive, softmax, graded, sparse)]
    for each in [*styles, (softmax, normal, normal), (normal, positive, normal)] * 4:
        arrays = singles(*(style(*s) for style, s in zip(each, shapes, strict=True)))
        assert not any(evaluate(graph.outputs[1:], named(arrays))), each


W, S = singles(normal(N, 8), 1 + rng.random(N))
FOLDS = {
    "scale": lambda x, k: x @ k * S,
    "chain": lambda x, k: x @ k @ W,
    "low-rank": lambda x, k: x @ k + x @ (W / 1e6) @ W.T,
}


@pytest.mark.parametrize("name", FOLDS)
def test_constants_are_folded_only_if_they_cannot_cancel_exactly(name):
    for x, k, folded in [
        (D, normal(N, N), True),
        (field(N, N), D.T, False),
        (D, field(N, N), False),
    ]:
        x, k = singles(x, k)
        program = et.optimize(FOLDS[name](et.tensor("x", x.shape), k), disable="tiling")
        moved = {"scale-right-operand", "chain-right", "factor-left"} & rewrites(program)
        assert bool(moved) == folded
        assert not is_guarded(program)
        assert_near(program(x=x), FOLDS[name], [x, k])


def test_a_power_of_two_moves_with_no_guard():
    a, b = et.tensor("a", (N, 4)), et.tensor("b", (4, N))
    graph, rules = chosen(a @ b * 0.25)
    assert {"scale-left-operand", "scale-right-operand"} & set(rules)
    assert len(graph.outputs) == 1


def test_a_box_filter_whose_columns_cancel():
    def box(x):
        return np.lib.stride_tricks.sliding_window_view(x, (8, 8)).sum((-1, -2))

    x = (1e6 + rng.standard_normal((200, 200))).astype("float32")
    x[:, ::2] *= -1
    compiled = et.jit(box)
    np.testing.assert_array_equal(compiled(x), box(x.astype("float64")))
    assert "separate-sums" in compiled.program(x).explain().split("\n\n")[0]


def test_a_kronecker_product_takes_its_differences_first():
    d, u = np.diff(np.eye(25), axis=0), field(24 * 25)
    arrays = singles(normal(24, 24), d, u)

    def fn(a, b, v):
        return np.kron(a, b) @ v

    graph, rules = chosen(traced(fn, arrays))
    got, *violations = evaluate(graph.outputs, named(arrays))
    assert "kronecker-left" in rules and not any(violations)
    assert_near(got, fn, arrays)


def test_a_chain_that_goes_on_from_a_kronecker_product_is_guarded():
    def fn(a, b, v, w):
        return np.kron(a, b) @ v @ w

    arrays = np.eye(8), np.diff(np.eye(25), axis=0), field(200, 200), normal(200, 1)
    assert falls_back(fn, *arrays)

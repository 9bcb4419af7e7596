"""Which form a loop reaches, and that it then gives what Python does."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_function
from eggtile.ir.interpret import evaluate
from eggtile.tools.check import check
from tests.loops.nests import LIFTS, rewritten

rng = np.random.default_rng(0)
N = 24


def normal(*shape):
    return rng.standard_normal(shape)


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def lifted(fn, *args, **options):
    """By the phase alone, whose graph is interpreted."""
    graph = trace_function(fn, args).traced.graph
    found = rewritten(graph, **options)
    given = {t.op.name: x for t, x in zip(graph.inputs, args, strict=True)}
    with np.errstate(all="ignore"):
        want = listed(fn(*args))
    for got, wanted in zip(evaluate(found.graph.outputs, given), want, strict=False):
        np.testing.assert_allclose(got, wanted, 1e-10, 1e-10)
    return found


def operations(found):
    return {t.name for t in found.graph.tensors}


def fates(found):
    return [outcome.fate for outcome in found.outcomes]


def strided_and_reversed(x, m):
    y = np.zeros(2 * N)
    for i in reversed(range(N)):
        y[2 * i] = x[i]
        y[2 * i + 1] = -x[N - 1 - i]
    return y


def reads_what_it_wrote(x, m):
    a, b = x.copy(), np.zeros(N)
    for i in range(2, N - 1):
        a[i] = a[i + 1] * 2
        b[i] = a[i - 2] + a[i]
    return a, b


def appended(x, m):
    return np.array([np.exp(row - row.max()) for row in m])


def branches(x, m):
    y = np.zeros(N)
    for i in range(N):
        if x[i] > 0:
            y[i] = x[i]
        elif m[i, 0] > 0:
            y[i] -= m[i, i]
    return y


def greatest_and_count(x, m):
    best, count = -np.inf, 0
    for value in x:
        if value > best:
            best = value
        if value < 0:
            count += 1
    return best, count


def running_sum(x, m):
    y = x.copy()
    for i in range(1, N):
        y[i] = y[i - 1] + x[i]
    return y


def histogram(x, m):
    at, totals = (m[0] > 0) + 2 * (m[1] > 0), np.zeros(4)
    for i in range(N):
        totals[at[i]] += m[2, i]
    return totals


def product_in_any_order(x, m):
    c = np.zeros((N, N))
    for k in range(N):
        for j in range(N):
            for i in range(N):
                c[i, j] += m[i, k] * m[k, j]
    return c


def symmetric(x, m):
    s = np.zeros((N, N))
    for i in range(N):
        for j in range(i + 1):
            s[i, j] = s[j, i] = m[i] @ m[j]
    return s


def triangular(x, m):
    y = np.zeros(N)
    for i in range(N):
        y[i] = m[i, i + 1 :] @ x[i + 1 :]
    return y


def filtered(x, m):
    y = np.zeros(N - 11)
    for t in range(N - 11):
        for k in range(12):
            y[t] += m[0, k] * m[1, t + 11 - k]
    return y


def pairs(x, m):
    force = np.zeros(N)
    for i in range(N):
        for j in range(i + 1, N):
            push = np.tanh(m[0, i] - m[0, j])
            force[i] += push
            force[j] -= push
    return force


def roots(x, m):
    y = np.empty(N)
    for i in range(N):
        y[i] = 1
        for _ in range(8):
            y[i] = (y[i] + abs(x[i]) / y[i]) / 2
    return y


REACHED = {
    roots: ("unroll-to-lift", "divide"),
    strided_and_reversed: ("lift-map", "update"),
    reads_what_it_wrote: ("lift-map", "update"),
    appended: ("lift-map", "max"),
    branches: ("lift-map", "where"),
    greatest_and_count: ("lift-reduction", "max"),
    running_sum: ("lift-scan", "cumsum"),
    histogram: ("lift-histogram", "scatter"),
    product_in_any_order: ("sum-to-matmul", "matmul"),
    symmetric: ("sum-to-matmul", "matmul"),
    triangular: ("mask-one-factor", "matmul"),
    filtered: ("sum-to-matmul", "matmul"),
    pairs: ("lift-overlapping-sums", "sum"),
}


@pytest.mark.parametrize("fn", REACHED)
def test_a_loop_reaches_its_form(fn):
    rule, operation = REACHED[fn]
    x = normal(N)
    x[[5, 17]] = np.nan, np.inf
    found = lifted(fn, x, normal(N, N), force={rule, "lift-map", "lift-reduction"})
    assert rule in found.used and operation in operations(found)
    assert "loop" not in operations(found)


def smoothed(x):
    y = x.copy()
    for t in range(1, N):
        y[t] = 0.1 * x[t] + 0.9 * y[t - 1]
    return y


def shifted_in_place(x):
    y = x.copy()
    for i in range(2, N):
        y[i] = y[i - 2] + 1
    return y


def halved(x):
    while x.max() > 0.1:
        x = x / 2
    return x


def segments(x):
    ends, y = (x > 0).cumsum(), np.zeros(N)
    for i in range(N):
        y[i] = x[: ends[i]].sum()
    return y


@pytest.mark.parametrize(
    ("fn", "why"),
    [
        (smoothed, "reads what an earlier one wrote"),
        (shifted_in_place, "reads what an earlier one wrote"),
        (halved, "ends on a condition"),
        (segments, "the data decides"),
    ],
)
def test_a_loop_stays(fn, why):
    (outcome,) = lifted(fn, normal(N), force=LIFTS).outcomes
    assert outcome.fate == "kept" and why in outcome.why


def total(x):
    result = x[0]
    for value in x:
        result += value
    return result


def test_only_reorder_regroups_floats():
    x = normal(4000)
    assert fates(lifted(total, x)) == ["lifted"]
    assert fates(lifted(total, x, math="exact")) == ["kept"]
    assert fates(lifted(total, (x * 9).astype(int), math="exact")) == ["lifted"]
    assert fates(lifted(total, x, disable="lift-reduction", force=["lift-map"])) == ["kept"]


def test_price_keeps_a_loop_that_lifting_would_not_help():
    (outcome,) = lifted(running_sum, normal(N), normal(N, N)).outcomes
    assert outcome.fate == "kept" and "lifted, it is predicted" in outcome.why


def test_a_recurrence_keeps_its_loop_and_sheds_the_rest():
    def recurrent(x, w):
        h, states = np.zeros(64), []
        for row in x:
            h = np.tanh(row @ w + h)
            states.append(h)
        return np.array(states)

    def both(x):
        level, waves = x[0], np.zeros_like(x)
        for i in range(len(x)):
            level, waves[i] = level / 2 + x[i], np.sin(x[i])
        return level, waves

    assert "precompute" in lifted(recurrent, normal(200, 64), normal(64, 64) / 8).used
    assert fates(lifted(both, normal(500))) == ["partly lifted"]


def test_nothing_stored_grows_with_the_count():
    def peaks(x, steps):
        position, furthest = x, x
        for step in steps:
            position = position + step * x
            furthest = np.maximum(furthest, position)
        return furthest

    def energy(x):
        result = 0.0
        for value in x:
            result += np.abs(x - value).sum()
        return result

    (outcome,) = lifted(peaks, normal(300), normal(300), force=LIFTS).outcomes
    assert outcome.fate == "kept" and "would store a float64[300, 300]" in outcome.why
    assert fates(lifted(energy, normal(300), force=LIFTS)) == ["lifted"]
    assert fates(lifted(energy, normal(300), force=LIFTS, disable="fusion")) == ["kept"]


@pytest.mark.parametrize("coupling", [np.abs, np.exp])
def test_nothing_large_is_hoisted_out_of_a_loop_around_one_that_is_lifted(coupling):
    def relaxed(x, m):
        for _ in range(50):
            x = np.array([(coupling(m * own) * x).mean() for own in m])
        return x

    program = et.jit(relaxed).program(normal(500), normal(500))
    headings = [line for line in program.explain().splitlines() if line.lstrip()[:6] == "kernel"]
    assert headings and not any("500, 500" in line for line in headings)


def test_a_lifted_check_reports_the_first_offender():
    def taken(x, at):
        y = np.zeros(len(at))
        for i in range(len(at)):
            y[i] = x[at[i]]
        return y

    fn, x, at = et.jit(taken, force="lift-check"), normal(10), rng.integers(-10, 10, 100)
    np.testing.assert_array_equal(fn(x, at), x[at])
    at[[40, 50, 60]] = 20, 30, -40
    with pytest.raises(IndexError, match="index 20 "):
        fn(x, at)


def test_a_convolution_becomes_one_product():
    def convolution(images, filters):
        out = np.zeros((4, 12, 12, 12), "f4")
        for f in range(12):
            for y in range(12):
                for x in range(12):
                    patch = images[:, :, y : y + 3, x : x + 3]
                    out[:, f, y, x] = np.sum(patch * filters[f], axis=(1, 2, 3))
        return out

    args = normal(4, 3, 14, 14).astype("f4"), normal(12, 3, 3, 3).astype("f4")
    fn = et.jit(convolution)
    np.testing.assert_allclose(fn(*args), convolution(*args), 1e-4, 1e-4)
    text = fn.program(*args).explain()
    assert text.count("lifted") == 3 and "sum-to-matmul" in text and "matmul:" in text


def test_a_named_count_may_be_small_or_zero():
    x = et.tensor("x", ("n",), "float64")
    squares = et.loop(x.shape[0] - 2, lambda i, s: s + x[i] * x[i + 2], 0.0)
    program = et.optimize(squares, force="lift-reduction")
    for n in (1, 2, 3, 50):
        given = normal(n)
        np.testing.assert_allclose(program(x=given), given[: max(0, n - 2)] @ given[2:])


def test_explain_says_what_became_of_a_rule():
    x = normal(4000)
    program = et.jit(total).program(x)
    assert program.stats["rules"]["lift-reduction"]["uses"] == 1
    assert "is used once" in program.explain("lift-reduction")
    assert "found no match" in program.explain("lift-scatter")
    assert "is lifted" in program.explain("lift-scatter")


MINE = """
;; for i: c = fmin(c, x), from 1, leaves the least x that is a number
(rule ((carried-value i c first next last) (= next (Fmin c x)) (independent x c)
       (= (ndim c) 0) (= (value first) 1.0))
      ((let numbers (Where (Isnan x) first x))
       (union last (Minimum first (Squeeze (last-axis) (Min (last-axis) (Over i numbers))))))
      :name "least-number" :ruleset reorder)
"""
FALSE = """
(rule ((= t (Negative (Subtract x c))) (independent x c) (integral c)) ((step t c "add" x))
      :name "turned" :ruleset exact)
"""


def test_a_user_may_lift_a_loop(tmp_path):
    def least(x):
        result = np.float64(1)
        for value in x:
            result = np.fmin(result, value)
        return result

    (path := tmp_path / "mine.egg").write_text(MINE)
    x = normal(4000)
    x[7] = np.nan
    assert fates(lifted(least, x)) == ["kept"]
    assert lifted(least, x, rules=path).used == ["least-number"]


def test_a_false_rule_is_caught_on_a_loop_made_from_its_pattern():
    (verdict,) = check([("mine.egg", FALSE)])
    assert verdict.outcome == "false" and "the loop gives" in str(verdict)

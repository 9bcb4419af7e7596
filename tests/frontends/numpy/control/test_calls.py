"""Loops under `jit`, from call to call: changing counts, outside state, errors and explanations."""

from importlib import import_module

import numpy as np
import pytest

import eggtile as et
from eggtile.errors import Unsupported
from eggtile.frontends.numpy.tracing import attempts
from fuzz.state.twins import Interpreted, counting

RNG = np.random.default_rng(0)
COUNT = 0


@pytest.fixture
def counts():
    with counting() as counts:
        yield counts


def diffuse(n, u):
    for _ in range(n):
        u = u + 0.1 * (np.roll(u, 1) - u)
    return u


def swap(n, u):
    v = np.zeros(9)
    for t in range(1, n):
        v[1:-1] = (u[2:] + u[:-2]) / 2 + t
        u, v = v, u


def pairs(n, u):
    return [sum(u[i % 9] * u[j % 9] for j in range(i + 1, n)) + 0.0 for i in range(n)]


def prefix(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = y[i - 1] / 2 + x[i]
    return y


@pytest.mark.parametrize("fn", [diffuse, swap, pairs])
def test_a_count_that_keeps_changing_compiles_once_more(fn, counts):
    jitted = et.jit(fn)
    for n in [*range(9, 16), 0, 1]:
        ours = (theirs := RNG.random(9)).copy()
        np.testing.assert_equal(jitted(n, ours), fn(n, theirs))
        np.testing.assert_equal(ours, theirs)
        assert counts["compiles"] <= 3 or n < 2


def test_a_loop_runs_over_a_named_length(counts):
    jitted = et.jit(prefix, dims={"x": ("n",)})
    for n in (7, 30, 2):
        np.testing.assert_equal(jitted(x := RNG.random(n)), prefix(x))
    assert counts["compiles"] == 1


class Model:
    def __init__(self):
        self.w, self.time, self.steps, self.history = np.ones(4), 0.0, 0, []

    def fit(self, rows, rate):
        global COUNT
        for row in rows:
            self.w -= rate * row * (self.w @ row)
            self.time += rate
            self.steps += 1
            if self.w[0] > 0.5:
                self.history.append(self.w[0])
                COUNT += 1


def test_a_loop_carries_attributes_globals_and_a_captured_list(counts):
    plain, model, before = Model(), Model(), COUNT
    fit = et.jit(model.fit)
    for _ in range(5):
        plain.fit(rows := RNG.standard_normal((20, 4)), 0.01)
        fit(rows, 0.01)
        np.testing.assert_allclose([*model.w, *model.history], [*plain.w, *plain.history])
        assert (model.time, model.steps, type(model.steps)) == (plain.time, plain.steps, int)
    assert COUNT - before == 2 * len(plain.history) > 0 and counts["compiles"] == 2


def test_a_list_gets_more_room_when_it_needs_it(counts):
    def countdown(x):
        seen = []
        while x[0] > 0:
            x -= 1
            seen.append(x[1])
        return seen

    jitted = et.jit(countdown)
    for n in (3, 1025, 5):
        assert jitted(x := np.array([n, 0.0])) == [-1.0 - i for i in range(n)] and x[0] == 0
    assert counts["compiles"] == 2


def test_the_functions_own_error_changes_nothing(counts):
    class Diverged(Exception):
        pass

    @et.jit
    def grow(x):
        for _ in range(10):
            x *= 2
            if x[0] > 2000:
                raise Diverged("too large", 3)

    grow(x := np.ones(2))
    with pytest.raises(Diverged) as raised:
        grow(x)
    assert raised.value.args == ("too large", 3) and x.tolist() == [1024, 1024]


def test_an_index_error_has_the_users_line(counts):
    def chase(links):
        at = 0
        for _ in range(10):
            at = links[at]
        return at

    message = rf"test_calls.py:{chase.__code__.co_firstlineno + 3}: index 7 is out of bounds"
    with pytest.raises(IndexError, match=message):
        et.jit(chase)(np.array([1, 2, 7]))


def test_past_the_budget_the_error_says_what_kept_a_loop_from_rolling(monkeypatch):
    def grows(x):
        for i in range(10**6):
            x = np.append(x, x[i])
        return x

    monkeypatch.setattr(attempts, "BUDGET", 100)
    with pytest.raises(Unsupported, match=r"budget.* is unrolled, as .*`x` is float64\[\d+\] or"):
        et.jit(grows)(np.ones(3))


def test_a_loop_is_unrolled_if_the_compiler_refuses_it(monkeypatch):
    def refusing(traced, options):
        if traced.graph.has_control:
            raise Unsupported("not with a loop")
        return Interpreted(traced)

    monkeypatch.setattr(import_module("eggtile.jit"), "compile_traced", refusing)
    np.testing.assert_equal(et.jit(prefix)(x := RNG.random(9)), prefix(x))
    with pytest.raises(Unsupported, match="not with a loop"):
        et.jit(lambda k: sum(k[0] for _ in range(k[1])))(np.ones(2, int))


def test_explain_says_why_each_loop_is_unrolled():
    def fn(x):
        for _ in range(2):
            x = x + 1
        for scale in (1, 2):
            x = x * scale
        for axis in range(6):
            x = x + x.sum(axis % 2)
        return x

    text = " ".join(et.jit(fn).program(np.ones((2, 2))).explain().split())
    for why in ("it is short", "it runs over a tuple", "needs the value of a counter"):
        assert why in text
    assert text.count("unrolled") == 3

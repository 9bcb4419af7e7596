"""`eggtile.step`."""

import pickle

import numpy as np
import pytest

import eggtile as et
from eggtile.errors import InvalidType, InvalidValue, Unsupported
from fuzz.state.twins import compare
from tests.programs import run

X = np.array([3.0, 1.0, 2.0])
SETUP = "import eggtile as et\nlog = []\n"


@et.step
def ranks(x, descending=False):
    return np.array([sorted(x.tolist(), reverse=descending).index(v) for v in x])


def test_it_is_the_plain_function_outside_a_trace():
    assert ranks(X).tolist() == [2, 0, 1] and ranks.__name__ == "ranks"
    assert pickle.loads(pickle.dumps(ranks)) is ranks


def test_under_jit_and_in_an_expression():
    def fn(x):
        return ranks(x * 2, descending=True) + x

    np.testing.assert_array_equal(run(fn, [X]), fn(X))
    program = et.optimize(fn(et.tensor("x", ("n",), "float64")))
    np.testing.assert_array_equal(program(x=-X[1:]), fn(-X[1:]))
    assert "ranks" in program.explain()


def test_with_returns_it_runs_once_a_call_and_never_on_samples():
    source = """
@et.step(returns=lambda x, name: (x[0], x))
def note(x, name):
    log.append((name, x.tolist()))
    return x.max(), x[::-1] + len(log)
@jit
def f(x):
    for _ in range(20):
        top, x = note(x / 2, "half")
    note(x, "unused")
    return x + top
"""
    assert compare(SETUP + source, ["f(X)", "f(X * 2)"])["traces"] == 1


def test_it_may_be_a_method_write_in_place_and_call_compiled_code():
    source = """
inner = jit(lambda x: x * 3)
class Limiter:
    top = 2.0
    @et.step
    def limit(self, x):
        x[x > self.top] = self.top
        return inner(x)
limiter = Limiter()
@jit
def f(x):
    y = x * 2
    return limiter.limit(y) + y
"""
    compare(SETUP + source, ["f(X)", "limiter.top = -1.0", "f(X)"], native=True)


def test_an_array_that_it_keeps_is_not_written_to():
    source = """
table = np.ones(3)
get = et.step(lambda x: table)
@jit
def f(x):
    y = get(x) + 0
    for _ in range(20):
        y += get(y)
    return y
"""
    compare(SETUP + source, ["f(X)", "table[0] = 5", "f(X)"], native=True)


def test_results_unlike_those_declared_are_an_error():
    short = et.step(lambda x: x[1:] + 0, returns=lambda x: x)
    with pytest.raises(InvalidValue, match=r"test_declared.py:\d+: .*gave float64\[2\]"):
        et.optimize(short(et.tensor("x", 3, "float64")))(x=X)


def test_bad_declarations():
    with pytest.raises(InvalidType, match="step takes a function"):
        et.step(3)
    with pytest.raises(Unsupported, match="define a step's function outside"):
        run(lambda x: et.step(lambda y: y)(x), [X])

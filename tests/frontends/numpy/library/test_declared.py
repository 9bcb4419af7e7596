"""`eggtile.step`."""

import pickle

import numpy as np
import pytest

import eggtile as et
from eggtile.errors import InvalidType, InvalidValue, Unsupported
from fuzz.state.twins import compare, scope_of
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


def test_it_may_give_an_argument_back_in_only_some_calls():
    source = """
cap = et.step(lambda x: x if x.max() < 1000 else np.minimum(x, 1000))
@jit
def f(x): return cap(x) * 2
@jit
def g(x):
    y = cap(x)
    y += 1
"""
    for calls in ["f(X)", "f(X * 900)"], ["f(X * 900)", "f(X)"], ["g(X * 900)"]:
        compare(SETUP + source, calls)
    scope = scope_of(SETUP + source, et.jit)
    scope["g"](X * 900)
    with pytest.raises(Unsupported, match="could give a view or a copy, as the data decides"):
        scope["g"](X.copy())


def test_its_draws_are_taken_back_from_samples_and_from_a_failed_call():
    source = """
rng = np.random.default_rng(0)
noisy = et.step(lambda x: x + rng.random())
@jit
def f(x):
    try: return np.linalg.cholesky(np.diag(noisy(x)))
    except ValueError: return x
"""
    with pytest.warns(RuntimeWarning, match="plain Python"):
        compare(SETUP + source, ["f(abs(X))", "f(X)", "f(abs(X))"])


EFFECTS = """
@et.step(returns=lambda x: None)
def note(x):
    log.append(x)
@et.step(returns=lambda x, rng: x)
def noisy(x, rng):
    log.append(len(log))
    return x + rng.normal() + len(log)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "try: return np.linalg.cholesky(np.diag(x))\n    except ValueError: return noisy(x, rng)",
        "try: return X[int(x[0])]\n    except IndexError: return noisy(x, rng)",
        "return np.linalg.eigvals(np.array([[0, x[0]], [1, 0]]))",
    ],
)
@pytest.mark.filterwarnings("ignore:.*plain Python")
def test_a_call_that_is_made_again_repeats_no_effect(ending):
    source = f"""
rng = np.random.default_rng(0)
@jit
def f(x):
    for _ in range(12):
        note(x + rng.random())
        x = x + noisy(x, rng) * 1e-9
    {ending}
"""
    compare(SETUP + EFFECTS + source, ["f(abs(X))", "f(X * -9)", "f(abs(X))"], native=True)


@pytest.mark.parametrize(
    ("step", "body", "message"),
    [
        ("step\ndef s(x): log.append(1); return +x", "s(x)", "changes something outside"),
        ("step\ndef s(x): X[0] += 1; return +x", "s(x)", "changes something outside"),
        ("step\ndef s(x): global n; n += 1; return +x", "s(x)", "changes something outside"),
        ("step(returns=abs)\ndef s(x): X[0] += 1; return +x", "s(x * 2) * X", "could change"),
        ("step(returns=abs)\ndef s(x): global n; n += 1; return +x", "s(x) * n", "reads `n`"),
        ("step(returns=abs)\ndef s(x): log.pop(); return +x", "s(x) * len(log)", "reads `log`"),
        ("step(returns=print)\ndef s(x): x.append(1)", "s(log)", "cannot be given a list"),
        ("step\ndef s(x): return X", "s(x).fill(0)", "has another name"),
        ("step\ndef s(x): return x * X", "X.fill(2), s(x)", "after the function has written"),
    ],
)
def test_state_that_a_step_shares_is_refused_and_left_alone(step, body, message):
    scope = scope_of(f"{SETUP}n = 0\n@et.{step}\n@jit\ndef f(x): return {body}", et.jit)
    with pytest.raises(Unsupported, match=message):
        scope["f"](np.ones(3))
    assert (scope["n"], scope["log"], scope["X"].tolist()) == (0, [], [1, -2, 3])


def test_results_unlike_those_declared_are_an_error():
    short = et.step(lambda x: x[1:] + 0, returns=lambda x: x)
    with pytest.raises(InvalidValue, match=r"test_declared.py:\d+: .*gave float64\[2\]"):
        et.optimize(short(et.tensor("x", 3, "float64")))(x=X)


def test_bad_declarations():
    with pytest.raises(InvalidType, match="step takes a function"):
        et.step(3)
    with pytest.raises(Unsupported, match="define a step's function outside"):
        run(lambda x: et.step(lambda y: y)(x), [X])

"""Ints and shapes that keep changing: few compiles, the plain function's answers, one warning."""

import datetime
import types
import warnings
from fractions import Fraction
from importlib import import_module

import numpy as np
import pytest

from eggtile import jit
from eggtile.errors import Unsupported
from fuzz.state.changing import changing_case
from fuzz.state.twins import compare_through_errors, counting

X = np.linspace(1, 2, 24, dtype="float32")
TABLE = np.arange(48.0).reshape(24, 2)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def counts():
    with counting() as counts:
        yield counts


def agree(fn, calls):
    jitted = jit(fn)
    for args in calls:
        np.testing.assert_array_equal(jitted(*args), fn(*args), strict=True)
    return jitted


def marked(n):
    cache = np.zeros((2, 24))
    cache[:, n] = X[:2]
    return cache


@pytest.mark.parametrize(
    "fn",
    [
        lambda n: X * n + 0.5**n,
        lambda n: TABLE.astype("uint64") ^ (2**63 + n),
        lambda n: X * (n * 10**30),
        lambda n: np.where(X > 1.5, n, X),
        lambda n: TABLE[-n] * 2,
        marked,
        lambda n: X[n : n + 4] + X[:4],
        lambda n: X[-n:] * 2,
        lambda n: X[n : min(n + 8, 20)] * 2,
        lambda n: np.zeros(n) + X[:n],
    ],
)
def test_the_third_value_of_an_int_is_the_last_to_be_traced(fn, counts):
    agree(fn, [(n,) for n in range(3, 12)])
    assert counts["traces"] == 3


def test_a_shape_and_an_int_become_names_in_generated_code():
    def fn(x, y, i):
        return (x * y)[i : i + 3] / len(x) + i

    with counting(native=True) as counts:
        agree(fn, [(X[:n], X[1 : n + 1], n // 3) for n in (6, 9, 12, 7, 23, 15)])
    assert counts == {"traces": 3, "compiles": 3}


def test_axes_share_a_name_only_while_they_are_equal(counts):
    lengths = [(3, 3), (4, 4), (5, 5), (6, 6), (6, 4), (7, 9), (1, 5), (0, 5), (8, 8)]
    agree(lambda x, y: x[:, None] * y, [(X[:m], X[:n]) for m, n in lengths])
    assert counts["traces"] == 6


def test_a_captured_array_may_grow(counts):
    state = types.SimpleNamespace(rows=np.zeros((2, 2)))

    @jit
    def push(row):
        state.rows = np.concatenate([state.rows, row[None]])
        return state.rows.shape

    assert [push(row) for row in TABLE[:8]] == [(n, 2) for n in range(3, 11)]
    np.testing.assert_array_equal(state.rows[2:], TABLE[:8])
    assert counts["traces"] == 3


def test_where_the_general_trace_does_not_hold(counts):
    agree(lambda n: X[:n] * 2, [(n,) for n in (2, 3, 4, 0, 24, 25, -1, -30, 2**70, 5)])
    small = np.arange(4, dtype="int8")
    agree(lambda n: np.clip(small, 1, n) + (small < n), [(n,) for n in (2, 3, 4, 300, 2**70, 5)])
    with pytest.raises(OverflowError):
        agree(lambda n: small + n, [(1,), (2,), (3,)])(128)
    with pytest.raises(IndexError, match="index 24 is out of bounds"):
        agree(lambda n: X[n] * 2, [(1,), (2,), (3,), (-24,)])(24)
    with pytest.raises(ValueError, match="reshape"):
        agree(lambda n: X[:n].reshape(n, -1), [(2,), (3,), (4,)])(0)


@pytest.mark.parametrize("fn", [lambda n: np.logical_and(X, n), lambda n: X[n] * 2])
def test_an_int_that_is_no_int64_raises_numpys_error(fn, counts):
    with pytest.raises(OverflowError):
        fn(2**63)
    with pytest.raises(OverflowError):
        agree(fn, [(n,) for n in range(3)])(2**63)


def test_errors_that_the_function_catches():
    def added(x, y):
        try:
            return x + y
        except ValueError:
            return x

    def days(n):
        try:
            return X * datetime.timedelta(n).days
        except TypeError:
            return X

    with counting():
        agree(added, [(X[:m], X[:n]) for m, n in [(2, 3), (3, 4), (4, 5), (5, 5)]])
        agree(days, [(n,) for n in range(4)])


def test_no_stand_in_leaves(counts):
    jitted = jit(lambda n: (n + 1, Fraction(n, 7)))
    results = [jitted(n) for n in range(5)]
    assert [(type(n), type(part.numerator)) for n, part in results] == [(int, int)] * 5


@pytest.mark.parametrize("call", [lambda n: (X, n), lambda n: (X[:n], 1)])
def test_what_settles_regains_its_own_code(call, counts):
    jitted = agree(lambda x, n: x * n, map(call, (2, 3, 4)))
    for calls, compiles in (90, 3), (20, 4), (200, 4):
        for _ in range(calls):
            jitted(*call(5))
        assert counts["compiles"] == compiles
    np.testing.assert_array_equal(jitted(*call(6)), np.multiply(*call(6)))
    assert counts["compiles"] == 4


def test_a_shape_settles_beside_a_count_that_does_not(counts):
    agree(lambda x, t: x * t, [(X[: min(t, 6)], t) for t in range(2, 250)])
    assert counts["compiles"] == 4


def test_names_that_do_not_compile_are_given_up(counts, monkeypatch):
    module = import_module("eggtile.jit")
    compile_traced = module.compile_traced

    def fixed_only(traced, options):
        if traced.graph.dimensions:
            raise Unsupported("this takes only fixed shapes")
        return compile_traced(traced, options)

    with monkeypatch.context() as patch:
        patch.setattr(module, "compile_traced", fixed_only)
        agree(lambda x: x * 2, [(X[:n],) for n in range(2, 7)])
    assert counts["compiles"] == 5


def looping(x, n):
    for scale in [2] * (n - 1):
        x = x + scale
    return x


def rowwise(x, n):
    return sum([*x])


@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (looping, "because `n` keeps changing, and this line needs its value"),
        (rowwise, "because `x.shape[0]` keeps changing, and no one program serves here (len()"),
    ],
)
def test_one_warning_says_what_keeps_compiling(fn, words, counts):
    with warnings.catch_warnings(record=True, action="always") as given:
        agree(fn, [(TABLE[:n], n) for n in range(2, 16)])
    (warning,) = given
    start = f"test_changing.py:{fn.__code__.co_firstlineno + 1}: `{fn.__name__}` is compiled again"
    assert str(warning.message).startswith(start) and words in str(warning.message)
    assert warning.filename == __file__


def test_a_branch_costs_a_trace_for_each_way_and_no_warning(counts):
    agree(lambda t: X * t if t % 2 else X + t, [(t,) for t in range(30)])
    assert counts["traces"] == 4


@pytest.mark.parametrize("seed", range(12))
def test_random_sequences(seed):
    assert compare_through_errors(*changing_case(seed))["traces"]

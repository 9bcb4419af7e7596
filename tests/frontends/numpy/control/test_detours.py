"""Calls that the program cannot serve, and the calls beside them that it can."""

import math
import warnings

import numpy as np
import pytest

import eggtile as et
from eggtile.errors import Error
from fuzz.state.twins import counting

RAMP = np.arange(12.0)


def power(k):
    total = 1
    for _ in range(k[0]):
        total *= 3
    return total


def window(s):
    return sum((np.arange(12.0) * s[0])[i : i + 2] @ np.ones(2) for i in s)


def lagged(lags):
    x = np.arange(12.0) * lags[0]
    return sum((x[k:] * x[:-k]).sum() + np.dot(x[k:], x[:-k]) for k in lags)


def shifted(counts):
    out = np.arange(12.0)
    for n in counts:
        out[1 : n + 1] = out[:n]
        out[n:] += np.where(out[:-n] > 2, out[n:], 0)
    return out


def clamped(x):
    out = np.zeros(12)
    for i in range(12):
        out[i] = min(x[i], 100) * 3
    return out


def rectified(x):
    return np.array([max(v, 0) for v in x])


def paired(x):
    return np.array([x[0] if x[0] > 0 else 0.0, x[1]])


def doubled_truth(x):
    c = True if x[0] < 0 else x[1] > 0
    return np.float64(c + c)


def by_type(x):
    return x * isinstance(max(x[0], 0), int)


def mean_of_positives(x):
    count = total = 0
    for v in x:
        if v > 0:
            count, total = count + 1, total + v
    return total / count


def peaks(x):
    return np.array([i for i in range(12) if x[i] > 5])


def caught(x):
    out = np.zeros(12)
    for i in range(12):
        try:
            out[i] = math.log(x[i])
        except ValueError:
            out[i] = -1
    return out


def asserted(x):
    for i, v in enumerate(x):
        if v <= 0:
            raise AssertionError(f"{v} at {i}")
    return x * 2


def raised(x):
    for i, v in enumerate(x):
        if v < 0:
            raise ValueError(i, v)
    return x * 2


def calls_nothing(x, action=None):
    return action(x) if x[0] < 0 else x * 2


def stored(x):
    out = np.zeros(12, "i1")
    for i in range(12):
        out[i] = x[i]
    return out


# Each function, with an argument that the program serves and one that it does not.
CASES = [
    (power, np.array([30]), np.array([41])),
    (window, np.arange(1, 7), np.arange(6, 12)),
    (lagged, np.arange(1, 7), np.arange(6)),
    (shifted, np.arange(1, 7), np.arange(7, 13)),
    (clamped, np.full(12, 50, "u1"), np.full(12, 200, "u1")),
    (rectified, RAMP.astype("f4"), RAMP.astype("f4") - 3),
    (rectified, RAMP.astype("i1"), RAMP.astype("i1") - 3),
    (paired, np.ones(2, "f4"), -np.ones(2, "f4")),
    (doubled_truth, np.ones(2), -np.ones(2)),
    (by_type, np.ones(2), -np.ones(2)),
    (mean_of_positives, RAMP, -RAMP),
    (peaks, RAMP, -RAMP),
    (caught, RAMP + 1, RAMP - 3),
    (asserted, RAMP + 1, RAMP - 3),
    (raised, RAMP, 3 - RAMP),
    (calls_nothing, RAMP, RAMP - 1),
    (stored, RAMP - 3.5, RAMP * np.nan),
    (stored, np.arange(12) - 128, np.arange(12) + 120),
]


def outcome(fn, x):
    try:
        return fn(x)
    except Exception as error:
        return type(error), repr(error.args)


@pytest.mark.parametrize(("fn", "served", "unserved"), CASES, ids=[c[0].__name__ for c in CASES])
def test_a_call_that_the_program_cannot_serve_is_the_plain_functions(fn, served, unserved):
    with counting(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        jitted = et.jit(fn)
        np.testing.assert_allclose(jitted(served), fn(served), strict=True)
        assert not said
        expected = outcome(fn, unserved)
        for _ in range(2):
            np.testing.assert_array_equal(
                np.array(outcome(jitted, unserved)), np.array(expected), strict=True
            )
    assert len(said) == (type(expected) is not tuple)
    assert all("plain Python" in str(each.message) and each.filename == __file__ for each in said)


def test_a_program_raises_where_a_function_takes_a_detour():
    program = et.jit(power).program(np.array([30]))
    assert program(k=np.array([30])) == 3**30
    with pytest.raises(OverflowError) as error:
        program(k=np.array([41]))
    assert isinstance(error.value, Error)


def first_above(a):
    for row in a:
        if row[0] > 8:
            break
    return [row]


def rows(a):
    return [row for row in a]  # noqa: C416


@pytest.mark.parametrize("fn", [first_above, rows])
def test_a_view_that_leaves_a_loop_is_still_a_view(fn):
    ours, plain = np.arange(36.0).reshape(12, 3), np.arange(36.0).reshape(12, 3)
    with counting():
        et.jit(fn)(ours)[-1][:] = -1
    fn(plain)[-1][:] = -1
    np.testing.assert_array_equal(ours, plain)


def test_a_list_gives_back_each_number_as_the_type_that_it_was():
    def fn(x):
        return [max(v, 0) for v in x]

    with counting():
        assert repr(et.jit(fn)(RAMP - 3)) == repr(fn(RAMP - 3))


def test_a_short_last_batch_takes_no_detour():
    def fn(x):
        for i in range(0, 38, 4):
            last = x[i : i + 4] * 2
        return last

    with counting(), warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(et.jit(fn)(np.arange(38.0)), [72, 74])

"""Arrays of more than 2**31 elements. Pages of zeros that are only read cost no memory."""

import numpy as np
import pytest

import eggtile as et

ROWS, COLUMNS = 2**15 + 2, 2**16
N = ROWS * COLUMNS

pytestmark = pytest.mark.parametrize("named", [False, True], ids=["fixed", "named"])


@pytest.fixture(scope="module")
def x():
    x = np.zeros(N, "int8")
    x[[7, 2**31, -2, -1]] = 1, 3, -4, 5
    return x


def run(f, named, x, *others):
    return et.jit(f, dims={"x": ("a", "b")[: x.ndim]} if named else None)(x, *others)


def nonzero(y):
    return {int(i): int(y[i]) for i in np.flatnonzero(y)}


def test_argmax(x, named):
    assert run(lambda x: x.argmax(), named, x) == N - 1


def test_reductions_along_each_axis(x, named):
    rows, columns = run(lambda x: (x.max(1), x.min(0)), named, x.reshape(ROWS, COLUMNS))
    assert nonzero(rows) == {0: 1, ROWS - 2: 3, ROWS - 1: 5}
    assert nonzero(columns) == {COLUMNS - 2: -4}


def test_gathers_and_slices(x, named):
    def f(x, wide, narrow):
        return x[wide], x[narrow], x[-3:], x[::COLUMNS]

    args = np.array([N - 1, 2**31, 7, -2] * 5), np.int32([-1, -2, 7, 2**31 - 1] * 5)
    for got, want in zip(run(f, named, x, *args), f(x, *args), strict=True):
        np.testing.assert_array_equal(got, want)


def test_transposes_and_gathers_on_two_axes(x, named):
    def f(x, i, j):
        return x[i, j], x.T[-20:] + 1

    args = x.reshape(ROWS, COLUMNS), np.int32([ROWS - 1, ROWS - 2] * 9), np.int32([-1, 0] * 9)
    for got, want in zip(run(f, named, *args), f(*args), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_result(x, named):
    y = run(lambda x: x[::-1] + 1, named, x)
    at = np.array([0, 1, 2, N - 1 - 2**31, 2**31, -8, -1])
    assert y[at].tolist() == [6, -3, 1, 4, 1, 2, 1]

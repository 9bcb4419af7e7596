"""Threads share a loop only if its trips are independent, and nobody can tell."""

import signal

import numpy as np
import pytest

import eggtile as et
from eggtile.tiles import trips

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_loops_too(monkeypatch, cache_folder):
    monkeypatch.setattr(trips, "_GRAIN", 10)


def halvings(n):
    count = 0
    while n != 1:
        n, count = n // 2, count + 1
    return count


def own_element(x, out):
    for i in range(len(out)):
        out[i, 0] += halvings(x[i])


def own_row_backwards(x, out):
    for i in reversed(range(len(out))):
        for j in range(1, out.shape[1]):
            out[i, j] = out[i, j - 1] // 2 + halvings(x[j])


def slices_of_data(x, out):
    for i in range(len(out)):
        out[i] += np.cumsum(x[i : i + x[i]] * 3).sum()


def row_before(x, out):
    for i in range(1, len(out)):
        out[i] = out[i - 1] + halvings(x[i])


def overlapping_rows(x, out):
    for i in range(len(out) - 1):
        out[i : i + 2] += halvings(x[i])


def rows_by_data(x, out):
    for i in range(len(out)):
        out[x[i] % 7, 0] = out[x[i] % 7, 0] // 2 + halvings(x[i])


def one_total(x, out):
    total = 0
    for i in range(len(out)):
        total = total // 2 + halvings(x[i])
        out[i] = total


@pytest.mark.parametrize(
    ("function", "is_shared"),
    [
        *((f, True) for f in (own_element, own_row_backwards, slices_of_data)),
        *((f, False) for f in (row_before, overlapping_rows, rows_by_data, one_total)),
    ],
)
def test_only_independent_trips_are_shared(function, is_shared):
    x, out = rng.integers(1, 200, 300), rng.integers(0, 9, (300, 19))
    compiled, wanted = et.jit(function, threads=3), out.copy()
    function(x, wanted)
    assert ("shared among 3 threads" in compiled.program(x, out).explain()) == is_shared
    compiled(x, out)
    np.testing.assert_array_equal(out, wanted)


def looked_up(x, table):
    return np.array([table[halvings(n)] for n in x])


def test_the_first_failure_is_the_one_reported():
    x, table, compiled = np.full(4000, 9), np.arange(5), et.jit(looked_up, threads=3)
    assert "shared among" in compiled.program(x, table).explain()
    np.testing.assert_array_equal(compiled(x, table), 3)
    x[1999], x[2000:] = 2**7, 2**9
    x[-1] = 0  # which would never end
    with pytest.raises(IndexError, match="index 7 "):
        compiled(x, table)


@pytest.mark.parametrize("endless", [0, 2500, 3999])
def test_an_interrupt_stops_whichever_thread_is_stuck(endless):
    x, table, compiled = np.full(4000, 2**60), np.arange(99), et.jit(looked_up, threads=3)
    compiled(x, table)
    x[endless] = 0
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(x, table)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)

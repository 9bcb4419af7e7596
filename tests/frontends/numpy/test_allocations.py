"""Arrays that a function makes, and what must not leak."""

import collections
import copy
import functools
import pickle
import types

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import eggtile as et
from eggtile.errors import Error, Unsupported
from eggtile.frontends import trace_function
from eggtile.frontends.numpy.tracing import attempts
from tests.frontends.numpy.oracle import check, check_text, function_of, lines, sample
from tests.programs import run

FILLED = """
    a = np.zeros(6); a[1:] = v[1:]; c = np.ones((4, 6), 'f'); c += x; c[0] *= 2; a, c
    a = np.empty((4, 6)); a[...] = x; c = np.ndarray((2, 6), dtype=np.float32); c[:] = v; a, c
    a = [np.eye(6), np.identity(6), np.full((6, 6), 2.0), np.tri(6)]; [c.__iadd__(v) for c in a]
    a = np.arange(6.0); c = np.linspace(0, 1, 6); a *= v; c[::2] = v[:3]; a, c
    a = np.sin(np.arange(6) * 0.5) + 1; a[2] = w; c = np.zeros_like(np.ones(6)); c -= v; a, c
    a = np.linalg.inv(np.eye(6) * 2); a[0] = v; c, d = np.meshgrid([1.0, 2], [3.0]); c += s; a, c, d
    a = np.zeros(6); np.add(v, 1, out=a); c = np.zeros(4, 'f'); np.dot(x, v, c); a, c
    a = np.zeros(6); np.exp(v, a); c = np.zeros(6); x.sum(0, out=c); d = np.ones(2); d.fill(w); \
        a, c, d
    a = np.zeros(6); np.copyto(a, v, where=v > 0); c = np.ones(6); \
        np.add(c, 1, out=c, where=v > 0); a, c
    a = np.zeros((4, 6)); c = a[1:, ::2]; d = a.T; g = a.reshape(-1)[3:]; c += 1; \
        d[0] = x[:, 0]; g[0] = w; a, c, d, g
    a = np.zeros((4, 6)); c = a[1]; c[:] = v; a[1, 0] = 5; a[2] = c; a, c, a.sum(), a + 1, a.T @ x
    a = np.zeros((4, 6), order='F'); c = a.T.reshape(-1); d = a.reshape(-1); c[:6] = v; a, c, d
    a = np.zeros(6); c, d = np.split(a, 2); g = a.copy(); j = a[[0, 1]]; d += v[:3]; a, c, g, j
    a = np.zeros(6); c = np.asarray(a); d = np.broadcast_to(a, (2, 6)); c += v; a, d
    a = np.zeros((4, 6)); [row.__iadd__(v) for row in a]; a
    a = np.zeros(6); a.shape = 2, 3; a[0] = v[:3]; c = np.eye(3); c.flat[::4] = v[:3]; a, c
    a = np.ones(6); c = v + a; a[0] = 5; d = v + a; a += v; c, d, a
    a = np.arange(12.0).reshape(4, 3); a[i], a[k], a[1:, i], a.take(i), np.take(a, i, 0), \
        int(a[1, 1])
    a = np.zeros((3, 6)); a[k] = v; a[k, 0] += 1; a[i] = 2; a[0, i] += v[:3]; a
    a = np.zeros((4, 6)); a[m] = x[m]; c = np.ones((4, 6)); c[m] += y[m]; c[~m] = 0; a, c
    a = np.zeros(5); np.add.at(a, i, v[:3]); c = np.zeros(5); np.put(c, i, w); c.put(0, s); a, c
    a = np.zeros((4, 6)); np.put_along_axis(a, x.argmax(1)[:, None], 1, 1); a
    a = np.zeros((4, 6)); a[np.arange(4), x.argmax(1)] = 1; c = np.zeros(6); \
        c[np.arange(6) > 2] = v[:3]; a, c
    np.array(x), np.asarray(x, float), np.asanyarray(v), np.array([v[0], 1]), \
        np.array([[s, w], [0, k]])
    a = np.asarray(x); a += 1; c = np.array(y); c += 1; np.array([v, v * 2], dtype=np.float32)
    np.float32(w), np.float64(x), np.int32(s), np.bool_(k), np.float32([s, w]), \
        x.dtype.type(w), np.float32(1)
    np.exp((s, w)), np.ones((4, 1)) * [s, w], np.add.reduce([v, v], (0, 1)), np.diag([s, w])
    a = np.zeros(6); a[:] = v; a.shape = 2, 3; a, np.fromiter((c for c in v), float)
    a = np.ones((3, 6))[k]; a += v; a
    np.full(3, w), np.full_like(np.ones(6), v), np.sum([s, v[0]]), np.exp([s, w]), \
        np.transpose([v, v])
    np.ones((2, 6)).dot(v), np.ones(6).clip(v, 2), np.zeros(3, like=np.ones(1)), \
        np.max([v, x[0]], axis=0)
    isinstance(x, np.ndarray), isinstance(w, float), isinstance(s, np.float32), np.isscalar(s), \
        np.isscalar(x)
    x * math.exp(-w), math.log(s), math.log(w, 2), math.atan2(w, 1), math.erf(k), float(x.sum())
    min(w, 0.5), max(v[0], v[1], 0.1) * x, max(n[0, 0], n[0, 1]), x * min(1, w), max(s, v[0])
    max(odd[0, 0], s), max(s, odd[0, 0]), min(odd[1, 0], s - s), max([1, 2]), float('2')
"""
CONCRETE = """
    a = np.arange(4); [x[j] for j in range(a[2])], x[a[::-1]], x[a > 1], x.reshape(a[2:] * 2)
    a = np.array([3, 1, 2]); a.sort(); x * a[0] if a.any() and a.max() > 2 else x, a.tolist(), \
        np.sort(-a)
    a = np.zeros(3, np.float32); a.dtype == np.float32, isinstance(a, np.ndarray), len(a), \
        a.strides, str(a)
    a = np.array(2); x[a], [1, 2, 3][a], float(a), f'{a:.1f}', 2 in np.arange(3), \
        np.roll(x, a), x.sum(a - 1)
    a = np.arange(6.0); np.fft.fft(a).real * v, np.unique(a), a.view(np.int64), \
        np.linalg.qr(np.eye(2)).Q
    a = np.arange(6); np.nditer(a).itersize, sum(a), max(a), divmod(7, a + 1), a.flat[2]
    a = np.zeros(6); c = a[::2]; c += 1; a[1] = 5; a * v, c.base.tolist(), \
        np.pad(v, np.array([1, 2]))
"""


@pytest.mark.parametrize("text", lines(FILLED + CONCRETE))
def test_matches_numpy(text):
    check_text(text)


def test_an_untouched_array_goes_to_any_library():
    def fn(x):
        a = np.eye(3) + np.arange(3)
        factors = scipy.linalg.lu_factor(a)
        solved = scipy.linalg.lu_solve(factors, np.ones(3))
        solved += x
        again = pickle.loads(pickle.dumps(a)), copy.deepcopy(a), np.frombuffer(bytes(a))
        return solved, x @ scipy.linalg.expm(a), again, np.stack(collections.deque([a, a]))

    check(fn, sample(3, float))


def test_a_kept_array_is_a_plain_one_that_later_calls_write_to():
    cache, holder = {}, types.SimpleNamespace()

    def fn(x):
        holder.u = cache.setdefault("a", np.arange(3.0))
        total = cache.setdefault("b", (np.zeros(3),))[0]
        total += x * holder.u[x.argmax()]

    for _ in range(3):
        run(fn, [np.array([1.0, 0, 2])])
    assert type(cache["a"]) is np.ndarray and cache["a"] is holder.u
    assert cache["b"][0].tolist() == [6, 0, 12]


def test_memory_from_outside_is_written():
    table, raw, x = np.zeros((2, 3)), bytearray(24), np.arange(3.0)

    def fn(x):
        table[0] += x
        np.asarray(table).reshape(-1)[3:] = 2 * x
        np.frombuffer(raw)[:] = x

    run(fn, [x])
    assert table.tolist() == [[0, 1, 2], [0, 2, 4]] and raw == x.tobytes()


def beside_an_iterator(x):
    a = np.zeros(3)
    elements = np.nditer(a)
    a += x
    return next(elements)


def beside_other_bits(x):
    a = np.zeros(3)
    bits = a.view(int)
    a += x
    return bits


@pytest.mark.parametrize("fn", [beside_an_iterator, beside_other_bits])
def test_a_write_that_would_be_lost_is_refused(fn):
    with pytest.raises(Unsupported, match=r"test_allocations.py:\d+: .*cannot hold traced values"):
        run(fn, [sample(3)])


@pytest.mark.parametrize("use", ["a.tolist()", "bytes(a)"])
def test_a_filled_array_has_no_old_values(use):
    with pytest.raises(Error, match=r"^user.py:1: "):
        run(*function_of(f"a = np.eye(6); a[0] = v; {use}"))


def test_a_library_sees_what_a_filled_array_holds_now():
    check(lambda x: scipy.linalg.solve(np.eye(3).__iadd__(x), np.ones(3)), sample(3))


def test_a_traced_view_follows_plain_writes():
    def fn(k):
        a = np.arange(6.0).reshape(2, 3)
        before = a[k].copy()
        a[1] = 7
        a.sort()
        return before, a[k], float(a[1, 0])

    check(fn, np.int64(1))


def test_a_long_loop_stops_at_the_budget(monkeypatch):
    def fn(x):
        while True:
            x = x + 1

    monkeypatch.setattr(attempts, "BUDGET", 100)
    line = fn.__code__.co_firstlineno + 2
    with pytest.raises(
        Unsupported, match=rf"test_allocations.py:{line}: .*budget of 100 .*jit one step"
    ):
        trace_function(fn, [sample(3)])
    functools.reduce(np.add, [et.tensor("x", 3)] * 200)

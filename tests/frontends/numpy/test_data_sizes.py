"""Arrays whose sizes data decides. One trace serves masks that select nothing, one and many."""

import functools
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.frontends.numpy.outside.trees import tree_leaves
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import trace_call
from eggtile.frontends.numpy.tracing.function import decline
from tests.frontends.numpy.oracle import lines
from tests.programs import interpret

COUNTS = 7, 0, 1, 2, 3, 12


def arguments(count):
    """`p` and `q` select so many of 12 elements, and not the same."""
    rng = np.random.default_rng(count)
    p, q = (rng.permutation(12) < count for _ in range(2))
    x, a = rng.integers(-8, 9, 12) / 4, rng.integers(-8, 9, (12, 3)) / 2
    return x, a, rng.integers(0, 5, 12), p, q


def function_of(text):
    """In the text, `y` and `z` are selections of `x`, and `b` is one of the rows of `a`."""
    *statements, last = text.split("; ")
    body = "\n    ".join(["y = x[p]", "z = x[q]", "b = a[p]", *statements, f"return {last}"])
    scope = {"np": np, "windows": sliding_window_view}
    exec(compile(f"def fn(x, a, k, p, q):\n    {body}", "user.py", "exec"), scope)
    return scope["fn"]


def traced_once(fn):
    function, _ = trace_call(CallToTrace(fn, arguments(COUNTS[0]), {}))
    run = functools.partial(function.run, functools.partial(interpret, function.traced))
    return lambda *args: function.script(fn, args, {}, decline, run)


def outcome(fn, count):
    """The results and the arguments, or the error; and whether the call took a detour."""
    args = arguments(count)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            made = fn(*args), args
        except (ValueError, IndexError, ZeroDivisionError) as error:
            made = error
    return made, any("plain Python" in str(warning.message) for warning in caught)


def check(fn, ours, detours=()):
    for count in COUNTS:
        (wanted, _), (got, took_detour) = outcome(fn, count), outcome(ours, count)
        assert not took_detour or count in detours, count
        if isinstance(wanted, Exception):
            assert isinstance(got, type(wanted)), (count, got)
            continue
        assert not isinstance(got, Exception), (count, got)
        for a, b in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
            assert type(a) is type(b), count
            np.testing.assert_allclose(a, b, 1e-12, 1e-12, strict=True, err_msg=str(count))


TEXTS = lines("""
    y, b, a[a > 0], a.T[:, p], a[p, 1], a[p, k[p] % 3], a[p, k[q] % 3], y[y > 0], b[b[:, 0] > 0]
    np.nonzero(p), np.nonzero(a > 0), np.where(a > 0), np.flatnonzero(a), np.argwhere(a > 0)
    np.compress(p, a, 0), np.compress(p, a), np.extract(a > 0, a), np.argwhere(p[0]), np.where(y)
    len(y), y.size, b.shape, b.size, y.ndim, y.sum() / len(y) if len(y) else x[0], np.shape(y)
    y[1:], y[:-1], y[2:5], y[-3:], y[:3], y[::-1], y[::2], y[1::2], y[-2::-3], y[: len(y) // 2]
    y[k[0] :], y[: -k[1]], y[k[0] : k[1]], y[1 : len(y) - 1], b[1:, ::-1], y[1:][1:] + y[:-2]
    y[0], y[-1], b[0], y[len(y) // 2], y[::-1][0]
    y[2], y[1:][1], b[-3, 1]
    y[k], np.take(y, k, mode="wrap"), np.take(y, k, mode="clip"), y[[0, -1]]
    np.diff(y), np.diff(y, 2), np.diff(b, axis=0), np.diff(y, prepend=0) * y, np.ediff1d(y)
    y.cumsum(), b.cumprod(0), np.trapezoid(y), np.trapezoid(y, z), np.unwrap(y * 3)
    y.cumsum().mean(), y.cumsum().std(), y.cumsum().sum(), y.cumsum().any(), np.nanvar(y)
    y.cumsum().max(), y.argmax(), b.argmin(0), np.ptp(y[::-1]), np.nanargmax(y)
    np.concatenate([y, z, x]), np.append(y, 1), np.r_[0, y], np.stack([y, z]), np.vstack([b, a])
    np.column_stack([y, z, b]), np.hstack([b, a[q]]), np.tile(y, 2), np.repeat(y, 2), np.c_[y, z]
    b.reshape(-1), b.ravel(), y.reshape(-1, 1), b.T.flatten(), y[:, None] * z, b.reshape(3, -1)
    y.reshape(-1, 2)
    y.reshape(3, 4), y.reshape(z.shape)
    y @ z, y @ a[q], b.T @ a[q], np.outer(y, z), np.einsum("i,ij->j", z, b), np.vdot(y, z), b @ b.T
    y + z, np.where(y > 0, z, k[q]), y ** k[q], y - y[:1], y[z > 0], np.clip(y, z, 1)
    np.average(y, weights=z * z + 1) if len(y) else x[0], np.sum(y, where=z > 0), np.allclose(y, z)
    np.array_equal(y, z), np.array_equal(y, y + 0), np.array_equal(y, x), 1.0 in y
    y[:3] + x[:3]
    y + x
    x[p] = z; a[q] = b * 2; x, a
    x[p] = np.arange(len(y)); a[p, 0] = z; a[a > 3] = np.arange((a > 3).sum()); x
    x[p] = [1, 2, 3]; x
    y[::2] = 0; b[:, 1] = z; c = b[:, 2]; c += 1; y += z; y, b, y.sum()
    c = np.trim_zeros(x); c[-1:] = 0; c
    y.item()
    sum(y) + x[0], max(y, default=x[0]), any(y > 0)
    y[0] = 9; y[k % len(y)] += 1; y
    np.place(x, p, [7, 8]); np.place(a, a > 0, np.append(z, 1)); np.add.at(x, k[p], z); x
    np.roll(y, 2), np.roll(y, -5), np.roll(x, k[0]), np.roll(b, k[1], 0), np.flip(b)
    [np.pad(y, (5, 2), mode) for mode in ("edge", "wrap", "reflect", "symmetric", "maximum")]
    windows(y, 3).sum(1), np.gradient(y)
    np.diag(y), np.eye(len(y)), np.tril(b), np.diagonal(b), np.trace(b), np.vander(y, 3)
    np.array_split(y, 3), np.split(y, [1, 4]), np.meshgrid(y, z), np.broadcast_to(y, (2, len(z)))
    np.zeros(len(y)), np.ones((p.sum(), 2)) * y[:, None], np.zeros_like(y), np.arange(1, len(y))
    np.pad(y, 2), np.pad(x, len(y)), np.pad(x, (k[0], 1), "edge"), np.pad(x, len(y) * 3, "reflect")
    np.zeros(len(y) - 1), np.full(k[0] - 1, 2.0)
    np.arange(k[0]), np.arange(k[0], k[1], 2), np.arange(9, k[2], ~k[3]), np.arange(x[0], 2, 0.3)
    np.linspace(0, 1, len(y)), np.linspace(x[0], 3, k[0]), np.linspace(0, 1, k[1], 0)
    np.repeat(x, k), np.repeat(a, k, 0), np.repeat(y, k[q]), np.repeat(x, k[0]), np.tile(x, k[1])
    np.repeat(x, k - p)
    np.bincount(k)[k], np.bincount(k, x), np.bincount(k[p]), np.bincount(k[p], z) * 1.0
    np.bincount(k - p)
    np.histogram(x, k.cumsum() - 9, weights=k), np.histogram(x, k[0] + 1, density=True)
    np.histogram(x, 5), np.histogram(y, 4), np.histogram(k, 4), np.histogram(y, 3, (x.min(), 2))
    np.histogram2d(x, k, 3), np.histogram2d(y, z, [2, [-1, 0, 2]]), np.histogramdd(a, 2, None, 1)
    np.searchsorted(k[p].cumsum(), k), np.digitize(y, [-1, 0, 1]), np.isin(x, y), np.isin(y, z)
    np.interp(k, (k[p] + 1).cumsum(), z), np.polyval(x[:3], y)
    np.cov(y, z), np.linalg.norm(b, axis=1), np.linalg.norm(y, 1), np.cross(b, a[q])
    np.delete(x, k), np.delete(a, p, 0), np.delete(y, np.flatnonzero(z > 0)), np.trim_zeros(x * p)
    np.fft.fftfreq(len(y) + 1), np.apply_along_axis(np.diff, 1, b)
    np.histogram(np.where(x > 1, np.nan, x), np.append(np.sort(y), [3, np.nan]))
    np.delete(y, 0), np.resize(y, 5), np.resize(x, len(y))
""")


@pytest.mark.parametrize("text", TEXTS)
def test_like_numpy(text):
    fn = function_of(text)
    check(fn, traced_once(fn), detours=[1] if text in ("y[:3] + x[:3]", "y + x") else [])

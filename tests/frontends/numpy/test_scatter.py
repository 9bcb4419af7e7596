"""Writes through integer arrays and masks, as they are traced."""

import numpy as np
import pytest

import eggtile as et
from eggtile.ir.tensor import Scatter
from tests.frontends.numpy.oracle import check_refusal, check_text, function_of, lines

WRITES = """
    x[i] = 0; y[[0, 0, 3]] = x[:3]; t[:, i, ::2] = 1.5; n[i, i] = [1, 2, 3]; None
    x[i[:, None], [0, 5, 0]] = y[:3, :3]; f[..., i] = v[:3]; h[k] = w; u[None, i, 1] = 7; None
    t[i[:2], :, [3, 3]] = v.reshape(2, 3); x.T[::-1][i, 1:] = v[:3]; None
    t[0, :, i] = q[:3, :3]; y.reshape(-1)[i * 7] = v[None, :3]; None
    x[[1, 1, -1]] += 1; y[i, i] *= v[:3]; n[:, [4, 2, 0]] -= 3; x[i] = x[i[::-1]]; None
    x[[]] = 1; e[:, [0, 2, 2]] = 2; y[i[:0]] = 3; b[i] = 0.1; m[i, 0] = True; None
    x[np.eye(4, 6, dtype=bool)] = v[:4]; y[[True, False, True, True]] = x[:3]; None
    t[:, [True, False, True], i[:2]] = v[:2]; x[:, np.arange(6) % 2 == 0] += y[:, :3]; None
    np.add.at(x, i * 0, y[:3]); np.subtract.at(y, (i, i), v[:3]); np.multiply.at(n, [0, 0], 3)
    np.maximum.at(odd, [0, 1, 1], x[:3, :3]); np.minimum.at(u, np.s_[:, [1, 1]], n[:, :2])
    np.add.at(x, [0, 0], 0.1); np.add.at(n, i, 1.5); np.add.at(h, [1, 1], h[:2]); np.add.at(m, i, 1)
    np.add.at(x, np.s_[1:], v); np.add.at(y, k, 1); np.add.at(t, (0, [2, 1]), 1); None
    np.add.at(z, (), 1); np.add.at(v, i[:0], 1); np.maximum.at(b, [1, 1], b[2:]); None
    np.logical_or.at(m, i, y[:3] > 0); np.logical_and.at(m, [0, 0], v); np.subtract.at(u, i, 9)
    np.put(x, i, v[:2]); np.put(f, [1, 30], s, 'wrap'); np.put(n, i * 50, [1, 2, 3, 4], 'clip')
    np.put_along_axis(x, y.argmax(1)[:, None], 9, 1); np.put_along_axis(t, i, v[:3], None)
    np.bincount(u[0, :0], v[:0], 3), np.bincount(u[0, :0], v[:0])
    np.bincount(u[0], minlength=7), np.bincount(u[1], v, 6), np.bincount(m[0], minlength=2)
    np.histogram(x, 5, (-1, 1)), np.histogram(n, 4, (-2, 2)), np.histogram(odd, 3, (0, 3))
    np.histogram(x, [-1, 0, 0.5, 2], weights=y), np.histogram(t, 7, (-2, 1), density=True)
"""
MASKS = """
    x[m] += 1; y[m] *= x[m]; f[~m] = np.sqrt(abs(y[~m])) + 2; n[m] //= 2; None
    x[x < 0] = -x[x < 0]; y[y > 0] = np.log(y[y > 0]); h[m] = x[m]; n[m] = x[m] * 9; None
    g = v[:4] > 0; x[g] = y[g] * v + x[g][:, :1]; y[g, 0] -= x[g, 1]; f[g] /= v[:4][g, None]; None
    x[:, v > 0] = y[:, v > 0] * y[:, :1]; t[0, :, t[1, 1] > 0] += t[1, :, 0]; None
    g = t[..., 0] > 0; t[g] = t[g] / np.linalg.norm(t[g], axis=1, keepdims=True); None
    g = x[m]; x[...] = 0; g += 1; np.exp(g, out=g); y[m] = np.where(g > 2, g, y[m].mean()); None
    g = n >= 0; n[g] = 2 ** n[g]; x[m] = np.clip(y[m], 0, w).astype('float64').round(1); None
    g = x[m[:, 0]]; g[:, 1] = 5; g[..., 2:] *= 2; y[m[:, 0]] = g; x[m] = s - np.ones(1); None
    x[m].sum(), x[m].mean(), x[m].max(), n[m].min(), x[m].std(ddof=1), x[m].prod(), np.ptp(x[m])
    g = np.isfinite(odd); odd[g].sum(), odd[g].var(), odd[g].max(), odd[~g].max(), odd[g].all()
    g = v[:4] > 0; x[g].sum(0), x[g].max(1).sum(), x[g].mean(keepdims=True), x[:, v > 0].min(-1)
    x[x > 9].sum(), x[x > 9].mean(), x[x > 9].max(initial=1), t[t[..., 0] > 0].sum(0, keepdims=True)
    np.count_nonzero(n[m]), np.linalg.norm(x[m]), np.nanmean(odd[odd != 1]), np.nanmax(n[m])
    x[np.where(m)] = 0; y[np.nonzero(n)] += x[np.nonzero(n)]; v[np.flatnonzero(v > 0)] = 1; None
    g, c = np.nonzero(m); x[g, c] = v[c] + g; np.add.at(v, c, y[g, c]); y[c % 4, g].sum()
    g = n >= 0; np.add.at(v, n[g], x[g]); q[n[g] % 5, 1] = x[g]; y[0][(n + 9 * ~g)[g]].sum()
    g = n >= 0; np.bincount(n[g], minlength=6), np.bincount(n[g], x[g], 8)
    np.histogram(x[m], 4, (-1, 1)), np.histogram(x[m], 4, (-1, 1), weights=y[m])
"""


@pytest.mark.parametrize("text", lines(WRITES + MASKS))
def test_like_numpy(text):
    check_text(text)


@pytest.mark.parametrize(
    "text",
    lines("""
        x[[4]] = 0; x
        x[i] = v[:2]; x
        x[i, i[:2]] = 0; x
        x[[True, False, True, True]] = y; x
        np.subtract.at(m, i, m[:3])
        np.put(e, i, 1)
        np.bincount(v, minlength=9)
        np.bincount(u, minlength=9)
        np.histogram(x, 0, (0, 1))
    """),
)
def test_raises_like_numpy(text):
    check_refusal(text)


@pytest.mark.parametrize(
    ("text", "kind", "reason"),
    [
        ("x[i * 2**40] = 0; x", IndexError, "out of bounds for axis 0"),
        ("np.add.at(x, (0, i - 9), 1)", IndexError, "out of bounds for axis 1"),
        ("np.put(x, i * 30, 1)", IndexError, "size 24"),
        ("np.bincount(n[0], minlength=9)", ValueError, "at least 0"),
        ("x[x > 9].max()", ValueError, "the mask selects 0"),
        ("v[n[m] * 9] = 0", IndexError, "size 6"),
        ("(2 ** n[m]).sum()", ValueError, "negative"),
    ],
)
def test_the_call_raises(text, kind, reason):
    fn, args = function_of(text + "; None")
    with pytest.raises(kind, match=f"user.py:1: .*{reason}") as raised:
        et.jit(fn)(*args)
    assert isinstance(raised.value, et.Error)


def test_even_constant_indices_are_a_slice():
    x = et.tensor("x", (9, 4)).copy()
    x[[7, 4, 1]] = 0
    np.add.at(x, np.arange(2, 5), 1)
    assert not isinstance(x._place.read().op, Scatter)
    x[[0, 1, 3]] = 0  # one value, in so much of it, is a mask
    assert not isinstance(x._place.read().op, Scatter)
    x[[0, 1, 3]] = np.arange(4)
    assert isinstance(x._place.read().op, Scatter)

"""The functions of NumPy and SciPy that are written with others."""

import re

import numpy as np
import pytest
import scipy.spatial.distance
import scipy.special
import scipy.stats

from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS
from eggtile.frontends.numpy.functions import special
from eggtile.frontends.numpy.functions.formulas import FORMULAS
from eggtile.frontends.numpy.functions.products import PRODUCTS
from eggtile.ir.ops import FUNCTIONS
from fuzz.programs.values import distance
from tests import ROOT
from tests.frontends.numpy.oracle import check, check_refusal, check_text, lines, sample
from tests.programs import run

CALCULUS = """
    np.gradient(x), np.gradient(v, 0.5), np.gradient(n, 2, axis=1), np.gradient(x, w, s)
    np.gradient(t, edge_order=2, axis=(1, 2)), np.gradient(v, w, edge_order=2)
    a = np.cumsum(abs(v) + 1); np.gradient(x, a, axis=1), np.gradient(v, a, edge_order=2)
    np.gradient(t, [0, 1, 3], np.array([0, 1, 1.5, 4]), axis=(1, 2))
    np.trapezoid(v), np.trapezoid(x, v), np.trapezoid(x, dx=w, axis=0), np.trapezoid(x, y, axis=0)
    np.ediff1d(x), np.ediff1d(v, to_end=[1.0, 2.0], to_begin=s)
    np.cumulative_sum(v), np.cumulative_sum(n, axis=1, include_initial=True)
    np.cumulative_prod(x, axis=0, include_initial=True), np.nancumsum(odd, 1), np.nancumprod(odd)
    np.unwrap(x * 4), np.unwrap(t * 9, axis=1, period=4), np.unwrap(v * 5, 5)
    [np.convolve(v, x[0, :j], mode) for j in (1, 3, 4, 6) for mode in ('full', 'same', 'valid')]
    [np.correlate(v, x[0, :j], mode) for j in (1, 3, 4, 6) for mode in ('full', 'same', 'valid')]
    [g(x[0, :j], v, mode) for g in (np.correlate, np.convolve) for j in (3, 4) \
        for mode in ('full', 'same')]
    np.convolve(n[0], n[1]), np.convolve(v, [1, -2, 1], 'same'), np.convolve(v, [np.inf, 1])
    np.polyval([1, 2, 3], x), np.polyval(v, y), np.polyval(v, 2.0), np.polyval(np.ones(3), s)
    np.polynomial.polynomial.polyval(x, [1, 2, 3])
    np.polyder(v), np.polyder(v, 2), np.vander(v), np.vander(i, 4, increasing=True), np.vander(v, 1)
    np.linspace(0, w, 7), np.linspace(s, 9, 4, endpoint=False, retstep=True), np.linspace(w, 2, 1)
    np.linspace(v, x[0], 3, axis=1), np.linspace(k, 9, 4, dtype=int), np.logspace(0, w, 5)
"""
CHOICES = """
    np.select([x < -1, m], [y, 2], w), np.select([m], [n]), np.select([s > 0], [1], 2.5)
    np.piecewise(x, [x < -1, x > 1], [lambda a: -a, np.sqrt, 7]), np.piecewise(v, v > 0, [3])
    np.choose(abs(i), [v[:3], 2, x[0, :3]]), n.choose([x, y], mode='wrap')
    np.choose(n, [1, 2, 3], mode='clip'), np.compress([True, False, True], x, axis=1)
    np.putmask(x, m, y); np.putmask(n, m, [1, 2, 3, 4, 5]); np.putmask(y, y > 0, 0); None
    a = [-1, 0, 0, 1, np.inf]; np.searchsorted(a, odd), np.searchsorted(a, odd, 'right')
    a = np.arange(-20, 21) // 2; a.searchsorted(n), a.searchsorted(n, 'right'), \
        a.searchsorted(x * 20)
    np.searchsorted(np.cumsum(abs(v)), w), np.searchsorted(np.arange(64.0), odd)
    [np.digitize(n, a, right) for a in ([-1, 0, 3], [3, 0, -1]) for right in (False, True)]
    a = np.cumsum(abs(v)); np.digitize(x, a), np.digitize(x, -a)
    np.interp(x, [-1, 0, 2], [3, 1, 5]), np.interp(odd, [-1, 1, 2], v[:3], left=7, right=w)
    np.interp(w, np.cumsum(abs(v)), v), np.interp(x, np.linspace(-1, 1, 50), np.arange(50) ** 2)
    np.interp(n, [0, 1, 2, 3], [0, np.inf, np.inf, 1]), np.interp(v, [0], [4])
    np.isin(n, [1, 2]), np.isin(n, i, invert=True), np.isin([0, 5], i), np.isin(k, i)
    np.allclose(x, y), np.allclose(x, x + 1e-9), np.array_equal(x, x), np.array_equal(x, v)
    np.array_equal(odd, odd), np.array_equal(odd, odd, equal_nan=True), np.isreal(x), \
        np.iscomplex(s)
    np.ravel_multi_index((abs(i), [0, 1, 2]), (3, 4)), np.ravel_multi_index((i, k), (2, 4), 'wrap')
    x[np.ix_(i, [0, 5])], q[np.triu_indices_from(q, 1)], q[np.diag_indices_from(q)]
    np.unravel_index(x.argmax(), x.shape), np.stack(np.unravel_index(abs(i), (2, 2)))
"""
ASSEMBLING = """
    np.block([[x, y], [np.eye(2, 12)]]), np.block([v, 1, w]), np.block([[v], [x]]), np.block(x)
    np.delete(x, 1, 0), np.delete(x, [0, 2, -1], 1), np.delete(x, slice(None, None, 2))
    np.insert(v, 0, 9), np.insert(x, 1, v, 0), np.insert(x, [1, 3, 1], [7, 8, 9], 1), \
        np.insert(x, 2, s)
    np.insert(x, 2, x[:, 0], 1), np.insert(x, [2], y[:, :2], 1), np.insert(np.ones(3), -1, v)
    np.resize(v, (3, 5)), np.resize(x, 4), np.resize(e, 2), np.diagflat(x[:2, :2], 1)
    np.fill_diagonal(q, 0); np.fill_diagonal(x, v); np.fill_diagonal(y.T, [1, 2, 3]); None
    a = np.zeros((3, 3, 3)); np.fill_diagonal(a, v[:3]); a
    np.r_[v, 0, 1:3, w], np.r_[0:w:3j], np.c_[v, x[0]], np.c_[x, y[:, 0]], np.mgrid[0:w:3j, 0:2]
    np.fromfunction(lambda a, c: a * w + c, (2, 3)), np.ogrid[0:w:3j, 0:2]
    np.apply_along_axis(np.sum, 0, x), np.apply_along_axis(lambda a: np.outer(a, a), 1, t)
    np.ascontiguousarray(f), np.asfortranarray(x), np.ascontiguousarray(s), np.array(v, ndmin=3)
    x.flat[7], x.flat[2:9:3], x.flat[i], list(v.flat), np.sum(x.T.flat), f.flat[-1]
    x.flat[7] = 1; y.T.flat[::5] = v[:2]; q.flat[::6] += 1; f.flat = 2; None
    [np.pad(a, (1, 2), mode) for a in (x, n) for mode in ('maximum', 'minimum', 'mean')]
    np.pad(x, 3, 'linear_ramp'), np.pad(v, (0, 2), 'linear_ramp', end_values=(1, 5))
"""
STATISTICS = """
    np.cov(x), np.cov(x, rowvar=False), np.cov(v), np.cov(x, v, bias=True), \
        np.cov(x, y, False, ddof=2)
    np.corrcoef(x), np.corrcoef(v, x[0]), np.corrcoef(v), np.corrcoef(x, rowvar=False)
    a = np.where(m, x, np.nan); np.nanvar(a), np.nanstd(a, 1, ddof=1), \
        np.nanvar(n, 0, keepdims=True)
    a = odd[[0, 1, 3]]; np.nanargmax(a, 1), np.nanargmin(a), np.nanargmin(a, 0, keepdims=True)
    np.cross(x[:, :3], v[:3]), np.cross(t, t[::-1], axis=1), np.linalg.cross(i, v[3:]), \
        np.cross([0, 0, 1], i)
    [np.linalg.matrix_power(q, j) for j in (0, 1, 2, 5)], np.linalg.multi_dot([v, x.T, y, v])
    np.linalg.vector_norm(t), np.linalg.vector_norm(t, axis=(0, 2), ord=1, keepdims=True)
    np.linalg.matrix_norm(t), np.linalg.matrix_norm(t, ord=1), np.linalg.trace(t), \
        np.linalg.diagonal(t)
    np.linalg.vecdot(x, y, axis=0)
"""
REFUSED = """
    np.gradient(x[:1])
    np.gradient(x, 1, 2, 3)
    np.gradient(v, x[0, :3])
    np.convolve(x, v)
    np.convolve(v, v, 'all')
    np.select([x], [y])
    np.digitize(x, [0, 2, 1])
    np.interp(x, [0, 1], v)
    np.block([[x], x])
    np.delete(v, 6)
    np.fill_diagonal(v, 0)
    np.cross(x, y)
    np.linalg.matrix_power(x, 2)
    np.linspace(0, w, -1)
    np.cumulative_sum(x)
    v.flat[6]
"""


@pytest.mark.parametrize("text", lines(CALCULUS + CHOICES + ASSEMBLING + STATISTICS))
def test_matches_numpy(text):
    check_text(text)


@pytest.mark.parametrize("text", lines(REFUSED))
def test_refuses_what_numpy_refuses(text):
    check_refusal(text)


@pytest.mark.parametrize(
    "fn", [lambda x: np.nanargmax(x * np.nan), lambda x: np.choose(x.argmax() + 2, [1, 2])]
)
def test_what_the_data_makes_invalid_raises_at_the_call(fn):
    with pytest.raises(ValueError, match=r"test_compositions.py:\d+: "):
        run(fn, [sample(3)])


EDGES = [0.0, -0.0, 1, -1, 0.5, 1e-30, -1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", special.UFUNCS)
def test_scipys_ufuncs(name, dtype):
    ufunc, rng = getattr(scipy.special, name), np.random.default_rng(0)
    grids = np.meshgrid(*[EDGES] * ufunc.nin)
    args = [np.r_[g.ravel(), rng.uniform(-9, 9, 300), rng.random(200)].astype(dtype) for g in grids]
    with np.errstate(all="ignore"):
        got, want = run(ufunc, args), ufunc(*(a.astype(float) for a in args)).astype(dtype)
    assert got.dtype == dtype
    # In float64, SciPy's own error in the tails of the normal distribution is some 100 ULP.
    ulps = 200 if dtype == "float64" and re.search("erfc|ndtr", name) else 8
    scale = np.where(np.isfinite(want), abs(want), 0)
    assert (distance(got, want) <= ulps * np.finfo(dtype).eps * scale).all()


def test_scipys_functions():
    def fn(x, y):
        from scipy.special import log_softmax, logsumexp, softmax

        norm, cdist = scipy.stats.norm, scipy.spatial.distance.cdist
        return (
            [softmax(x), softmax(x, axis=1), log_softmax(x, 0), logsumexp(x), logsumexp(x * 99, 1)],
            [logsumexp(x, 0, abs(y), keepdims=True), logsumexp(x - np.inf, 1)],
            [f(x, 0.5, 2) for f in (norm.cdf, norm.sf, norm.pdf, norm.logpdf, norm.logcdf)],
            [cdist(x, y, m) for m in ("euclidean", "sqeuclidean", "cityblock", "chebyshev")],
            cdist(np.where(x > 0, np.nan, x), y, "chebyshev"),
        )

    check(fn, sample((3, 4)), sample((3, 4), seed=1))


def listed():
    """The names in the tables of what is supported, with a star for any letters."""
    page = (ROOT / "docs/reference/numpy.md").read_text()
    section = page.partition("## What is supported")[2].partition("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    return {name for row in rows for name in re.findall(r"`([\w.*]+)`", row)}


def implemented():
    names = {*special.UFUNCS, *special.FUNCTIONS, "sliding_window_view", "flat", "ndarray"}
    names |= {"fromiter", "mgrid", "ogrid", "r_", "c_", *PRODUCTS, "erf", "expit", "eggtile.erf"}
    for prefix, module in [("", np), ("", np.ndarray), (".", np.ufunc), ("linalg.", np.linalg)]:
        known = {id(key) for key in IMPLEMENTATIONS}
        names |= {prefix + n for n, f in vars(module).items() if id(f) in known and n[0] != "_"}
    return names


def test_the_docs_list_what_is_implemented():
    patterns = {name: re.escape(name).replace(r"\*", r"\w*") for name in listed()}
    names, ufuncs = implemented(), {*FORMULAS, *FUNCTIONS}
    assert {n for n in names if not any(re.fullmatch(p, n) for p in patterns.values())} == set()
    unknown = {
        n for n, p in patterns.items() if not any(re.fullmatch(p, m) for m in names | ufuncs)
    }
    assert unknown == set()

"""Calls that are left to NumPy and SciPy, beside the plain function."""

import warnings

import numpy as np
import pytest
import scipy.fft
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial
import scipy.special
import scipy.stats

import eggtile as et
from eggtile.errors import Unsupported
from fuzz.state.twins import compare
from tests.frontends.numpy.control import compare as control
from tests.frontends.numpy.oracle import arrays, check, function_of, lines
from tests.programs import run

CASES = """
    np.fft.irfft(np.fft.rfft(x * 2) * 0.5, 6) + y, np.fft.fftshift(t), scipy.fft.dct(f, axis=0)
    np.linalg.cholesky(P), np.linalg.solve(P + 1, P[0]), np.linalg.matrix_rank(P), np.linalg.pinv(x)
    np.linalg.eigh(P).eigenvalues, np.linalg.slogdet(P), np.linalg.svd(x, compute_uv=False)
    np.linalg.qr(x).R * 2, np.linalg.lstsq(P, P[0])[0], np.linalg.norm(P, 2), np.linalg.cond(P)
    np.sort(x), np.sort(f, 0), np.argsort(v, kind='stable'), np.sort(n, None), np.lexsort((v, -v))
    np.partition(x, 2)[:, 2], np.median(t), np.median(x, 0), np.quantile(x, [0.1, w], axis=1)
    np.nanmedian(odd[[0, 1, 3]], 1), np.percentile(v, 30), np.sort(odd), np.sort(e), np.sort(h)
    x.sort(); y[::2].sort(0); v.partition(3); x[0]
    np.sort(x)[0].sort(); a = np.sort(y); a[0] = 5; a += 1; a
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(P), P[0]), scipy.linalg.expm(q * w)
    scipy.linalg.solve_triangular(P, P, lower=True, overwrite_b=False), scipy.linalg.lu(P)
    scipy.special.gammaln(abs(t)), scipy.special.jv(k, x), scipy.special.beta(w, abs(s))
    scipy.ndimage.gaussian_filter(x, w), scipy.ndimage.label(m), scipy.ndimage.zoom(t, 1.5)
    scipy.ndimage.uniform_filter(x, 3, output=y); y + 1
    scipy.signal.lfilter([1, w], [1, -0.5], v), scipy.signal.fftconvolve(x, y, 'same')
    scipy.signal.find_peaks(v)[0] + 1, scipy.signal.welch(x, nperseg=4)
    np.gcd(n, 6), np.lcm(n, n[0]), np.nextafter(x, y), np.frexp(x), np.spacing(v), np.modf(x)
    np.tile(v, u.max()), np.diag(v, u[0, 0]).sum(0)
    np.gcd(n, 6, out=n); np.gcd.reduce(u, 1)
    np.polyfit(v, v[::-1] ** 2, 1), np.unwrap(t * 9), np.intersect1d(n, u), np.packbits(m)
    scipy.interpolate.CubicSpline(np.arange(6), v)(x).sum(), scipy.spatial.KDTree(x).query(y)
    splu(scipy.sparse.eye_array(5, format='csc')).solve(P[0]), scipy.linalg.blas.ddot(P[0], P[1])
    scipy.stats.sigmaclip(t, 1.5, 1.5)[0] - 1
    scipy.spatial.transform.Rotation.from_rotvec(P[0, :3]).as_matrix()
    scipy.ndimage.sum_labels(x, u, range(1, u.max()))
    scipy.sparse.csr_array(x * m) @ v, (scipy.sparse.diags_array(v) * 2).T @ y.T
"""


def function(text):
    given = arrays()
    given["P"] = (given["q"] @ given["q"].T + np.eye(5)).astype(float)
    fn, args = function_of(text, given)
    fn.__globals__.update(scipy=scipy, splu=scipy.sparse.linalg.splu, warnings=warnings)
    return fn, args


@pytest.mark.parametrize("text", lines(CASES))
def test_a_call_gives_what_the_library_does(text):
    fn, args = function(text)
    check(fn, *args, ulps=256)


class Rolled:
    def steps_of_a_transform(x, n):
        for _ in range(3 * n):
            x = np.fft.irfft(np.fft.rfft(x - 0.1 * x**3) * 0.9, len(x))
        return x

    def a_running_median(x):
        return np.array([np.median(x[max(0, i - 4) : i + 1]) for i in range(len(x))])

    def rows_sorted_in_place(a):
        for row in a:
            row.sort()

    def until_it_settles(a, x):
        v, m = x[:12] + 3, a @ a.T + np.eye(12)
        while abs(v).max() > 1e-3:
            v = np.linalg.solve(m, v) / 2
        return v

    def a_branch_not_taken_raises_nothing(a):
        total = 0.0
        for i in range(12):
            m = a @ a.T + a[i, 0] * 200 * np.eye(12)
            if a[i, 0] > 0:
                total += np.linalg.cholesky(m)[0, 0]
        return total

    def a_list_for_each_group(x, k):
        return np.array([np.median(x[k == group]) for group in np.unique(k)])

    def a_way_not_taken_that_no_sample_would_pass(x):
        best, most = None, 0
        for i in range(15):
            if (kept := x > x[i]).sum() > most:
                best, most = kept, kept.sum()
        return np.polyfit(x[best], x[best] ** 2, 1)

    def a_factor_made_once(a, x):
        factor, v = scipy.linalg.lu_factor(a + 9 * np.eye(12)), x[:12]
        for _ in range(30):
            v = scipy.linalg.lu_solve(factor, v) * 8 + 1
        return v

    def an_object_made_in_each_trip(a):
        total = np.zeros(())
        for i in range(12):
            total += scipy.interpolate.CubicSpline(np.arange(12), a[i])(2.5)
        return total


@pytest.mark.parametrize("fn", control.functions_of(Rolled))
def test_a_loop_with_steps_is_rolled(fn):
    assert control.check(fn, seeds=(0, 1))[0]


SETUP = "import scipy.linalg, scipy.signal, scipy.sparse\nP = np.eye(6) + 0.1\n"


def test_an_error_arrives_as_it_does_plainly():
    source = "@jit\ndef f(a, log):\n    log += 1\n    return np.linalg.cholesky(a * 2)"
    fn = et.jit(lambda a: np.linalg.cholesky(a * 2))
    compare(SETUP + source, ["log = np.zeros(2)", "f(P, log)", "f(P * 3, log)"])
    for first in np.eye(6), -np.eye(6):
        with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
            fn(first), fn(-np.eye(6))
    np.testing.assert_array_equal(fn(np.eye(6) * 2), np.eye(6) * 2)


def test_a_try_catches_what_the_library_raises():
    source = """
@jit
def f(a, log):
    log += 1
    try:
        return np.linalg.cholesky(a).sum()
    except np.linalg.LinAlgError:
        log *= 2
        return a.sum()
"""
    calls = ["log = np.zeros(2)", "f(-P, log)", "f(P, log)", "f(-P, log)", "f(P * 2, log)"]
    with pytest.warns(
        RuntimeWarning, match=r"user.py:\d+: .*LinAlgError is raised and caught"
    ) as w:
        assert compare(SETUP + source, calls)["compiles"] == 1
    assert [each.filename for each in w] == ["steps.py"]


def test_a_trace_that_gives_up_in_a_handler_leaves_no_error_behind():
    def fn(x):
        try:
            raise KeyError
        except KeyError:
            return x + np.random.default_rng(0).normal(x)

    run(fn, [np.ones(3)])
    with pytest.raises(ZeroDivisionError) as later:
        divmod(1, 0)
    assert later.value.__context__ is None


def test_wrong_arguments_raise_the_librarys_error_at_the_users_line():
    with pytest.raises(np.exceptions.AxisError, match=r"user.py:1: "):
        run(*function("np.sort(x, 2)"))


def test_sizes_that_the_samples_did_not_foretell_are_learnt():
    source = "@jit\ndef f(x): return scipy.signal.find_peaks(x, height=50)[0] * 2"
    calls = [f"f(np.sin(np.arange(40.0) * {k}) * {60 * (k > 1)})" for k in (1, 2, 3, 2.5, 0)]
    assert compare(SETUP + source, calls)["compiles"] <= 2


def test_a_dtype_that_the_data_decides():
    source = "@jit\ndef f(a): return np.linalg.eigvals(a) * 2, np.emath.sqrt(a[0])"
    calls = ["f(P)", "f(np.roll(P, 1, 0) - 0.2)", "f(P)", "f(np.roll(P, 2, 0) - 0.2)"]
    with warnings.catch_warnings(action="ignore"):
        compare(SETUP + source, calls)


def test_a_captured_sparse_matrix_is_read_at_each_call():
    source = "A = scipy.sparse.csr_array(P)\n@jit\ndef f(x): return A @ (x + 1) - x @ A"
    calls = ["f(P[0])", "A.data[1] = 7", "f(P[0])", "A = scipy.sparse.csr_array(P * P)", "f(P[1])"]
    assert compare(SETUP + source, calls)["compiles"] == 1


def test_named_dimensions_serve_every_size(counts):
    def fn(x):
        return np.fft.rfft(x).real[1:], np.median(x), scipy.signal.convolve(x, x), np.sort(x) - x

    jitted = et.jit(fn, dims={"x": ("n",)})
    for n in 24, 7, 1, 2000:
        x = np.sin(np.arange(n))
        control.assert_same(jitted(x), fn(x))
    assert counts["compiles"] == 1


def test_the_functions_settings_reach_the_library():
    def recording(x):
        with warnings.catch_warnings(record=True) as said:
            return np.nanmedian(x), len(said)

    def quiet(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return np.nanmedian(x, 0)

    with warnings.catch_warnings(action="error"):
        assert np.isnan(run(quiet, [np.full((2, 2), np.nan)])).all()
    with pytest.raises(Unsupported, match="but not caught"):
        run(recording, [np.ones(3)])
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        run(lambda x: np.nanmedian(x, 0), [np.full((2, 2), np.nan)])
    with pytest.warns(UserWarning, match="nperseg") as said:
        run(lambda x: scipy.signal.spectrogram(x, nperseg=8)[2], [np.ones(5)])
    assert said[0].filename == "test_steps.py"


def test_a_list_outgrows_its_room():
    source = "@jit\ndef f(x): return np.array([2 * v for v in np.unique(x)])"
    compare(source, ["f(np.arange(1100.0) // 9)", "f(np.arange(1100.0))"], native=True)


REFUSED = {
    "a = scipy.sparse.eye_array(6).tocsr(); a.setdiag(v); a @ v": "changes a csr_array",
    "scipy.sparse.csr_array((v, range(6), range(7))).setdiag(7)": "writes to the array that",
    "scipy.special.errstate(all='raise').__enter__(); x": "errstate",
    "np.random.choice(['up', 'down'])": "dtype <U",
    "np.sort(x, key := lambda: 0)": "cannot be given a function",
    "t = scipy.spatial.KDTree(q); q[0] = 1; t.query(q)": "is used after a write",
    "len(scipy.sparse.csr_array(x).nonzero()[0]), repr(scipy.sparse.csr_array(x))": "contents",
}


@pytest.mark.parametrize(("text", "message"), REFUSED.items())
def test_refusals(text, message):
    fn, args = function(text)
    args = [x.astype(float) for x in args]
    with pytest.raises(Unsupported, match=rf"user.py:1: .*{message}"):
        run(fn, args)

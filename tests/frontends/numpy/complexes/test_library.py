"""Complex operands and results of library steps, which take all that is not composed for them."""

import numpy as np
import pytest
import scipy.special

import eggtile as et
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS
from eggtile.frontends.numpy.functions.complex_support import COMPOSED
from tests.frontends.numpy.complexes.test_functions import complexes, given
from tests.frontends.numpy.oracle import check, function_of, lines
from tests.runtime.cuda.conftest import mock  # noqa: F401
from tests.saved.test_format import same

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")

CASES = """
    np.fft.fft(Z), np.fft.irfft2(np.fft.rfft2(x) * 1j), np.fft.ifft(F, axis=0).imag
    np.sort(V), np.linalg.eigvals(Q), np.linalg.solve(Q, V[:3]), np.linalg.det(Q), np.unique(W)
    V.sort(); W.real.sort(); np.fft.fft(F, out=F); 0
    np.maximum.reduce(Z), np.linalg.norm(Q, 2), np.pad(V, 1, 'maximum'), np.interp(x, range(6), V)
    np.clip(x, 0, J), np.real_if_close(W), np.linalg.matrix_power(Q, -1)
    np.histogram(v, 2, weights=V), np.fft.fft(v)[1]
    np.multiply.at(V, i, 1j); 0
"""
SCIPYS = "erf erfc ndtr log_ndtr xlogy xlog1py softmax log_softmax logsumexp"
# Each function is tried with these, until NumPy takes some.
SIGNATURES = [
    "Q",
    "V",
    "Q, Q",
    "V, V",
    "V, V, V",
    "V, 1",
    "V, V, 3",
    "i * i, V[:3]",
    "Q, V[:3], V[:3]",
]


@pytest.mark.parametrize("text", lines(CASES))
def test_a_step_takes_and_gives_complex_arrays(text):
    fn, args = function_of(text, given())
    check(fn, *args)


def _call_that_numpy_takes(function):
    for signature in SIGNATURES:
        fn, args = function_of(f"function({signature})", given())
        fn.__globals__["function"] = function
        try:
            with np.errstate(all="ignore"):
                fn(*map(np.copy, args))
        except Exception:  # with the warning that it drops imaginary parts
            continue
        return fn, args
    return None


def test_no_function_takes_complex_numbers_for_real_ones():
    ufuncs = {x for x in vars(np).values() if type(x) is np.ufunc}
    others = [key for key in IMPLEMENTATIONS.keys() - COMPOSED if callable(key)]
    scipys = (getattr(scipy.special, name) for name in SCIPYS.split())
    calls = {f: _call_that_numpy_takes(f) for f in (*others, *ufuncs, *scipys)}
    assert sum(map(bool, calls.values())) > 80
    for function, call in calls.items():
        if call:
            try:
                check(call[0], *call[1], ulps=64)
            except Exception as error:
                error.add_note(str(function))
                raise


def test_an_update_that_no_sample_shows_reaches_only_its_own_array():
    def fn(z, top):
        lowered = (first := z + 1).copy()
        np.minimum.at(lowered, (np.array(0),), top)
        return first, lowered

    jitted, z = et.jit(fn), complexes(3)
    for top in np.array(99j + 99), np.array(-99j - 99):
        same(jitted(z, top), fn(z, top))


def split_steps(u, phase):
    for _ in range(12):
        u = np.fft.ifft(np.fft.fft(u * np.exp(0.1j * abs(u) ** 2)) * phase)
    return u, np.unique(u.round())


def test_a_loop_of_transforms_is_rolled():
    u, phase = complexes(16), np.exp(1j * np.arange(16))
    program = et.jit(split_steps).program(u, phase)
    same(program(u=u, phase=phase), split_steps(u, phase))
    assert "12 trips" in program.explain()


def test_a_result_whose_size_the_data_decides_comes_from_a_gpu(mock):  # noqa: F811
    z = complexes(9).round()
    same(et.optimize(np.unique(et.tensor("z", 9, complex)), "cuda")(z=z), np.unique(z))

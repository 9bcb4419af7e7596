"""NumPy's functions of complex arrays: each gives NumPy's result, or is not composed for them."""

import re

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS
from eggtile.frontends.numpy.functions.complex_support import COMPOSED, require_composed
from tests.frontends.numpy.oracle import arrays, check, function_of, lines, sample
from tests.programs import run


def complexes(shape, dtype="complex128", seed=0):
    return (sample(shape, "float64", 20 + seed) + 1j * sample(shape, "float64", 40 + seed)).astype(
        dtype
    )


def given():
    return arrays() | {
        "Z": complexes((4, 6), "complex64"),
        "W": complexes((4, 6), seed=1),
        "V": complexes(6, seed=2),
        "Q": complexes((3, 3), seed=3),
        "T": complexes((2, 4, 2), seed=4),
        "F": np.asfortranarray(complexes((4, 6), seed=5)),
        "E": complexes((0, 3)),
        "N": np.array([[1 + 2j, np.nan, 3j], [complex(1, np.nan), 2 - 1j, 0]]),
        "S": np.complex64(1.5 - 2j),
        "J": 0.5 + 0.25j,
    }


CASES = """
    Z, Z + x, Z * W, Z * 2, 2.5 / Z, x * 1j, n + 1j, h * 1j, m * J, Z * J, x * S, -F, abs(Z), E * 2
    S * S, S / J, J * w, abs(S), S.real, S.conjugate(), J.imag, W[0, 0] ** 2, S.item(), S == J
    1j * t[0, 0, 0], t[0, 0, 0] * 1j, J * t[0, 0, 0] * Z, W[0, 0].item() / J, abs(S.item())
    Z.real, Z.imag, Z.conj(), x.conj(), x.imag, np.angle(Z), np.angle(W, True), np.angle(x)
    np.isreal(N), np.iscomplex(N), np.iscomplexobj(Z), np.isrealobj(Z), np.iscomplexobj(x)
    Z.astype(complex), W.astype('complex64'), x.astype(complex), N.astype(bool), np.complex64(k)
    np.astype(Z, complex), np.result_type(Z, t).itemsize, np.shape(Z), np.ndim(Z), np.size(Z)
    np.array([S, J, 1]), np.asarray(Z, complex), np.asanyarray(Z), np.array([V, v]), np.copy(F)
    np.ascontiguousarray(F), np.asfortranarray(Z), Z.copy(), F.flatten(), np.full(3, S)
    np.zeros_like(Z), np.ones_like(W), np.empty_like(Z).shape, np.full_like(Z, J), Z[None, ::-2]
    Z.T, Z.mT, Z.reshape(3, 8), np.reshape(F, -1), Z.ravel(), Z.transpose(1, 0), Z[:1].squeeze()
    np.swapaxes(T, 0, 2), np.moveaxis(T, 0, 1), np.rollaxis(T, 2), np.expand_dims(V, 0)
    np.atleast_1d(S), np.atleast_2d(V), np.atleast_3d(Z), np.broadcast_to(V, (2, 6)), windows(V, 3)
    np.broadcast_arrays(V, x), np.flip(Z), np.fliplr(Z), np.flipud(Z), np.rot90(Z), Q.diagonal(1)
    np.split(Z, 2), np.array_split(V, 4), np.hsplit(Z, 2), np.vsplit(Z, 2), np.dsplit(T, 2)
    np.unstack(Q), np.linalg.diagonal(Q), np.linalg.matrix_transpose(T), np.linalg.trace(Q)
    np.concatenate([Z, x, W]), np.stack([V, v], 1), np.hstack([V, J]), np.vstack([Z, V])
    np.dstack([Z, W]), np.column_stack([V, v]), np.append(V, 1j), np.block([[Z, x]]), np.r_[V, 2j]
    np.roll(Z, 2, 1), np.tile(V, 2), Z.repeat(2, 0), np.resize(V, 9), np.meshgrid(V, v)
    np.delete(V, 2), np.insert(V, 1, J), np.tril(Q), np.triu(Z, 1), np.diag(V), np.diagflat(Q)
    np.pad(Z, 1), np.pad(V, 2, constant_values=1j), np.pad(V, 2, 'reflect'), np.pad(V, 1, 'mean')
    np.pad(V, 2, 'linear_ramp'), np.mgrid[0:w:3j], np.linspace(S, 2j, 4), np.linspace(0, J, 3)
    np.diag_indices_from(Q), np.tril_indices_from(Q), np.triu_indices_from(Q)
    Z[i], Z[k], Z[i, i], Z[[0, 0, 3]], V.take(i), np.take_along_axis(Z, n[:, :2], 1), Z.flat[3]
    np.compress([1, 0, 1], V), np.where(m, Z, 0), np.where(N, 1j, 2), np.select([m], [Z], J)
    np.choose(m, [Z, 1j]), np.piecewise(Z, [m], [np.conj, 2j]), np.array([1j, 2, 3])[i]
    np.round(Z, 1), np.around(W), np.nan_to_num(N), np.isclose(N, N), np.allclose(Z, Z + 1e-3j)
    np.array_equal(Z, Z.conj()), np.multiply.outer(V, v), np.add(x, y, dtype=complex)
    Z.sum(), W.sum(0), Z.mean(1), W.var(), Z.std(0, ddof=1), E.sum(0), W.sum(where=m), Q.trace()
    Q.prod(), W.prod(0), E.prod(0), V.cumsum(), Q.cumprod(1), np.multiply.reduce(V, initial=2j)
    np.nansum(N), np.nanprod(N), np.nanmean(N, 1), np.nanvar(N), np.nanstd(N, 1), np.nancumsum(N)
    np.nancumprod(N), np.cumulative_sum(V), np.cumulative_prod(V, include_initial=True)
    N.any(), N.all(0), np.count_nonzero(N), np.average(W, 1, V), np.average(x, 1, V), np.cov(W)
    np.add.accumulate(Z), np.diff(Z), np.ediff1d(V), np.gradient(W), np.trapezoid(W, dx=J)
    np.convolve(V, V[:3]), np.correlate(V, V[:3], 'full'), np.correlate(V[:2], V, 'same')
    np.polyval(V, Z), np.polyder(V), np.vander(V, 3), np.apply_along_axis(np.sum, 0, Z)
    W @ F.T, Z @ v, x @ V, V @ V, np.dot(W, V), np.vdot(W, F), np.vdot(x, W), np.inner(W, V)
    np.vecdot(W, V), np.vecmat(V, W.T), np.matvec(W, V), np.outer(V, v), np.kron(Q, Q), E.T @ E
    np.tensordot(W, F), np.einsum('ij,kj,k', W, F, V[:4]), np.einsum('ii', Q), np.einsum('ij->j', W)
    np.cross(Q, Q.T), np.linalg.cross(Q, Q.T), np.linalg.matmul(Q, Q), np.linalg.outer(V, V)
    np.linalg.matrix_power(Q, 3), np.linalg.multi_dot([Q, Q, Q]), np.linalg.tensordot(W, F)
    np.linalg.vecdot(W, F, axis=0), W[:, :1] @ V[None], Q @ np.array([[1j, 0, 2]] * 3)
    W.T @ V[:4], V[:4] @ W, V @ F.T, F @ V, T @ V[:2], V[:4] @ T, W[::-1, ::-1] @ V
    W[1:, 2:] @ V[2:], T[:, :1] @ T.mT, T @ T.mT[..., :1], W[:, ::2] @ Q[0], windows(V, 3) @ Q[0]
    np.linalg.norm(Z), np.linalg.norm(W, 1, 0), np.linalg.norm(V, 0), np.linalg.norm(W, np.inf)
    np.linalg.vector_norm(W, ord=3), np.linalg.matrix_norm(T)
    W[m].sum(), W[m].mean(), W[m].var(), np.linalg.norm(W[m]), W[m].prod(), abs(W[m].conj()).max()
    N[np.nonzero(N == 3j)].sum(), V[np.flatnonzero(V)].sum(), np.nanmean(N[N != 0])
    np.shares_memory(V, V[1:]), np.may_share_memory(V * 2, V), np.from_dlpack(V) * 2
    np.trim_zeros(V * (v > 0)), np.argwhere(N).copy(), np.extract(m, W), np.repeat(V, n[0] % 3)
    np.place(W, m, V); np.ix_(V, v)
    Z[m] = Z[m] ** 2 + W[m]; Z[x > 0] *= 1j; Z
    Z[1:, ::2] = J; W[i] = V; F[k] += 1j; V[:] = v; Q.T[0] = 1, 2j, 3; Z[0, 0]
    Z *= W; W /= x; V **= 2; np.conjugate(F, out=F); Q @= Q; np.add(Z, 1j, out=Z, where=m); 0
    Z.real = x; W.imag[1:] = 0; V.real *= 2; F.imag[m] = 1; np.sin(v, out=V.imag); Z.real + W.imag
    r = Z.real; Z += 1j * x + 1; W.imag = W.real; V.real[1:] = V.imag[:-1]; r, Z.imag.T[1:]
    Q[1] = Q[:, 2]; V.real[1:] = V.real[:-1]; V[:] = V.imag; 0
    Z.fill(J); np.copyto(W, 1j, where=m); V.put(i, S); np.putmask(F, m, W); 0
    np.fill_diagonal(Q, J); 0
    np.add.at(V, i * 0, Q[0]); np.subtract.at(W, (i, i), 1); np.put_along_axis(Z, n[:, :1], S, 1); 0
    a = np.zeros(6, complex); a[1:] = V[:-1]; a[0] = w; a += v; a
    a = np.empty((4, 6), 'complex64'); a.real, a.imag = x, y; a, a.real
    a = np.ones(6, complex); r = a.imag; r[:] = v; a, np.eye(3, dtype=complex) @ Q
    Z.view('float32'), (W * W).view(float)[:, ::2], x.view('complex64') * 2, W[::2].view(float)
    W.view(float)[1, 3:] = 0; t.view(complex)[0] = J; Z.view()[0] = 0; W.sum(), t.sum()
    a = np.zeros(3, complex); a.view(float)[:] = v; a
"""


@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("text", lines(CASES))
def test_a_composed_function_gives_numpys_result(text):
    fn, args = function_of(text, given())
    check(fn, *args, ulps=32)


def test_each_composed_function_has_a_case():
    names = {key.__name__ for key in COMPOSED} - {*re.findall(r"\w+", CASES)}
    spelled = {"call", "__call__", "getitem", "__getitem__", "setitem", "sliding_window_view"}
    assert names == {*spelled, "__dlpack__"}


def test_no_other_function_is_given_complex_operands():
    for key in IMPLEMENTATIONS.keys() - COMPOSED:
        with pytest.raises(et.Error, match="of complex numbers is not supported"):
            require_composed(key, "it")


def test_a_cast_to_real_warns_as_in_numpy():
    def fn(z, x):
        x[:] = z
        return z.astype("float32")

    z, x = complexes(5), np.zeros(5)
    with pytest.warns(np.exceptions.ComplexWarning, match=r"test_functions.py:\d+"):
        np.testing.assert_array_equal(run(fn, [z, x]), z.real.astype("float32"))
    np.testing.assert_array_equal(x, z.real)


@pytest.mark.parametrize(
    "text", ["x += Z; 0", "Z // 2", "np.floor(Z)", "float(S.item())", "S.item() < J", "Z[S]"]
)
def test_what_numpy_refuses_is_refused(text):
    fn, args = function_of(text, given())
    with pytest.raises((TypeError, IndexError)) as wanted:
        fn(*args)
    with pytest.raises(TypeError if isinstance(wanted.value, TypeError) else IndexError):
        run(fn, args)

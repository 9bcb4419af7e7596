"""The array API standard. array-api-strict has its list of names, and gives the right answers."""

import inspect
import re

import array_api_strict as strict
import numpy as np
import pytest

import eggtile as et
from eggtile.frontends.numpy.outside.trees import tree_leaves
from eggtile.frontends.numpy.tracing.expressions import trace_expression
from tests.frontends.numpy.oracle import assert_close, lines
from tests.programs import interpret, run

_RNG = np.random.default_rng(0)
ARRAYS = {
    "x": _RNG.uniform(0.1, 0.9, (4, 6)),
    "y": _RNG.uniform(0.1, 0.9, (4, 6)).astype("float32"),
    "v": _RNG.uniform(-3, 3, 6),
    "q": np.cov(_RNG.random((2, 5, 20))[0]) + np.eye(5),
    "n": _RNG.integers(1, 5, (4, 6)).astype("int16"),
    "m": _RNG.random((4, 6)) < 0.5,
    "i": np.array([1, 3, 0, 3]),
}

_UNARY = """
    abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor isfinite isinf isnan log log1p
    log2 log10 negative positive real reciprocal round sign signbit sin sinh square sqrt tan tanh
    trunc
"""
_BINARY = """
    add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp maximum minimum multiply nextafter not_equal pow remainder subtract
"""
_BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
_REDUCING = "argmax argmin count_nonzero max mean min prod std sum var"
_TRANSFORMS = "fft ifft hfft irfft"

CASES = [
    *(f"xp.{name}(x), xp.{name}(y[0, 0])" for name in _UNARY.split()),
    *(f"xp.{name}(x, y), xp.{name}(y, 0.5), xp.{name}(2, x)" for name in _BINARY.split()),
    *(f"xp.{name}(n, n[0, :]), xp.{name}(n, 2)" for name in _BITWISE.split()),
    *(
        f"xp.logical_{name}(m, m[0, :]), xp.logical_{name}(m, True)"
        for name in ("and", "or", "xor")
    ),
    *(f"xp.{name}(x), xp.{name}(y, axis=1, keepdims=True)" for name in _REDUCING.split()),
    *(f"xp.fft.{name}(x + 1j, n=4, axis=0, norm='ortho')" for name in _TRANSFORMS.split()),
    *lines("""
    xp.acosh(x + 1), xp.bitwise_invert(n), xp.logical_not(m), xp.imag(x * 1j)
    xp.clip(x, min=0.3), xp.clip(x, max=x[0, :]), xp.clip(n, 2, 3), xp.clip(x)
    xp.e * x + xp.pi, xp.where(m, xp.nan, x), xp.where(m, y, -xp.inf), x[:, xp.newaxis, :]
    xp.asarray(x, dtype=xp.float32, device=x.device), xp.asarray([[1, 2]]), xp.asarray(2.5)
    a = xp.asarray(x, copy=True); a[0, :] = v; a, x
    a = x + 1; b = xp.asarray(a, copy=False); b[0, :] = v; a
    a = x + 1; b = xp.from_dlpack(a); c = xp.from_dlpack(a, copy=True); b[0, :] = v; a, c
    a = xp.zeros(x.shape, dtype=x.dtype, device=x.device); a[1:, ...] = x[:-1, ...]; a += x; a
    a, b = xp.ones((2, 6)), xp.empty(6); a[0, :], b[...] = v, v; a, b
    a, b = xp.full((6,), 2.5), xp.eye(6, 5, k=-1); a *= v; b[:, 0] = v; a, b
    a, b = xp.arange(0, 12, 2, dtype=xp.float64), xp.linspace(0, 1, 6); a -= v; b /= v; a, b
    a = xp.empty_like(x, dtype=xp.bool); a[...] = m; a, xp.zeros_like(n), xp.ones_like(y)
    xp.full_like(x, 3, dtype=xp.int8, device=x.device), xp.linspace(0, 1, num=4, endpoint=False)
    xp.arange(10)[i], xp.asarray([5.0, 6, 7, 8])[i], xp.take(xp.eye(4), i, axis=1)
    xp.meshgrid(v, x[:, 0]), xp.meshgrid(v, v, indexing='ij'), xp.tril(x, k=1), xp.triu(x)
    xp.astype(x, xp.int32), xp.astype(m, xp.uint8, copy=False)
    xp.astype(n, xp.float64, device=x.device)
    [xp.astype(n, t) for t in (xp.int16, xp.int64, xp.uint16, xp.uint32, xp.uint64)]
    xp.astype(x, xp.complex64), xp.astype(x, xp.complex128)
    xp.can_cast(y, xp.float64), xp.can_cast(x, xp.float32), xp.isdtype(n.dtype, 'integral')
    xp.finfo(y.dtype).bits, xp.iinfo(n.dtype).max, xp.result_type(y, xp.float64, 1.0) == x.dtype
    xp.broadcast_arrays(x, v), xp.broadcast_to(v, (2, 6)), xp.broadcast_shapes(x.shape, v.shape)
    xp.take(x, i, axis=0), xp.take(v, i), xp.take_along_axis(x, i[:, None], axis=1), x[i, i]
    xp.matmul(x, v), xp.tensordot(x, x, axes=2), xp.tensordot(x, y, axes=([0], [0]))
    xp.matrix_transpose(x), xp.vecdot(x, v), xp.vecdot(x, y, axis=-2), x.mT, x.T
    xp.concat([x, y]), xp.concat((x, v), axis=None), xp.stack([x, x], axis=-1)
    xp.unstack(x, axis=1), xp.prod(n, axis=0), xp.fft.rfftfreq(6)
    xp.expand_dims(x, axis=1), xp.squeeze(x[:1, :], axis=0), xp.flip(x), xp.flip(x, axis=1)
    xp.moveaxis(x, 0, 1), xp.permute_dims(x, (1, 0)), xp.reshape(x, (3, -1), copy=True)
    xp.repeat(x, 2, axis=0), xp.repeat(v, 2), xp.roll(x, (1, 2), axis=(0, 1)), xp.tile(v, (2, 2))
    xp.repeat(x, i, axis=0), xp.nonzero(m), x[m]
    x[m[0, 0]], x[~m[0, 0]], v[0][m[0, 0]], v[0][~m[0, 0]]
    a = x + 1; a[m[0, 0]] += 1; a[~m[0, 0]] = 2; a
    a = x + 1; a[m] = 0; a[1:, ::2] -= 1; a
    xp.searchsorted(xp.linspace(0, 1, 5), x, side='right'), xp.isin(i, i[:2])
    xp.searchsorted(v, x, sorter=xp.argsort(v))
    xp.unique_all(n), xp.unique_counts(n), xp.unique_inverse(n), xp.sort(xp.unique_values(n))
    xp.sort(x, axis=0, stable=True), xp.argsort(n, stable=True)
    xp.cumulative_sum(v), xp.cumulative_sum(n, axis=1, dtype=xp.int32, include_initial=True)
    xp.cumulative_prod(x, axis=0, include_initial=True), xp.sum(n, dtype=xp.int8)
    xp.std(x, correction=1), xp.var(x, axis=(0, 1), correction=0.5)
    xp.all(m), xp.all(x, axis=0), xp.any(m, axis=(0, 1), keepdims=True)
    xp.diff(x, axis=0, n=2), xp.diff(v, prepend=v[:1], append=v[:2])
    xp.linalg.cholesky(q), xp.linalg.cholesky(q[:3, :3], upper=True), xp.linalg.inv(q)
    xp.linalg.det(q), xp.linalg.slogdet(q).logabsdet, xp.linalg.slogdet(q[:2, :2]).sign
    xp.linalg.solve(q, v[:5]), xp.linalg.pinv(x, rtol=1e-3), xp.linalg.matrix_rank(x, rtol=1e-9)
    xp.linalg.eigh(q).eigenvalues, xp.linalg.eigvalsh(q), xp.linalg.qr(x, mode='complete').R
    xp.linalg.svd(x, full_matrices=False).Vh, xp.linalg.svdvals(x), xp.linalg.matrix_power(q, -2)
    xp.linalg.cross(x[:, :3], x[:, 3:]), xp.linalg.diagonal(x, offset=1), xp.linalg.outer(v, v)
    xp.linalg.matmul(x, v), xp.linalg.matrix_transpose(x), xp.linalg.tensordot(x, v, axes=1)
    xp.linalg.trace(x, offset=1, dtype=xp.float32), xp.linalg.vecdot(x, x, axis=-2)
    [xp.linalg.vector_norm(x, axis=0, keepdims=True, ord=p) for p in (0, 1, 2, -1.5, xp.inf)]
    [xp.linalg.matrix_norm(x, ord=p) for p in ('fro', 1, -xp.inf)]
    xp.linalg.matrix_norm(x, ord='nuc'), xp.linalg.matrix_norm(x, ord=2, keepdims=True)
    xp.fft.rfft(v), xp.fft.ihfft(v), xp.fft.rfftn(x), xp.fft.irfftn(x + 1j, s=(4, 6), axes=(0, 1))
    xp.fft.fftn(x + 1j), xp.fft.ifftn(x + 1j, axes=(0,))
    xp.fft.fftshift(x), xp.fft.ifftshift(x, axes=1), xp.fft.fftfreq(6, d=0.5) * v
    +x, -x, abs(v), ~n, x + 1, 1 - x, x * y, 2 / x, x // y, x % y, x**2, 2**x, x @ v, n & 1, 1 | n
    n ^ n, n << 1, 64 >> n, x < y, x <= 0.5, x > y, x >= y, n == 1, n != 1
    a = n + 0; a += 1; a *= 2; a -= 1; a //= 2; a %= 5; a **= 2; a
    a = n + 0; a <<= 1; a >>= 1; a |= 8; a &= 13; a ^= 1; a
    x.ndim, x.shape, x.size, x.to_device(x.device), x.__dlpack_device__()[1], [*v]
    x.device == xp.__array_namespace_info__().default_device()
    k = xp.sum(xp.asarray(x.shape)); int(k), float(k), bool(k > 3), xp.zeros(int(k)), [1, 2][k - 10]
    """),
]
# NumPy's own namespace does not take these, though the standard does.
BEYOND_NUMPY = lines("""
    xp.sort(n, descending=True), xp.argsort(n, axis=0, descending=True), xp.argsort(n)
    xp.finfo(y).bits, xp.iinfo(n).max, xp.fft.fftfreq(4, dtype=xp.float32)
""")


def function_of(text):
    names = ["x", *(n for n in [*ARRAYS][1:] if re.search(rf"(?<![\w.']){n}(?![\w'=])", text))]
    *statements, last = text.split("; ")
    body = "; ".join(["xp = x.__array_namespace__()", *statements, f"return {last}"])
    exec(compile(f"def fn({', '.join(names)}): {body}", "user.py", "exec"), scope := {})
    return scope["fn"], {name: ARRAYS[name].copy() for name in names}


def by_the_standard(fn, given):
    found = tree_leaves(fn(*map(strict.asarray, given.values())))
    return [np.from_dlpack(x) if hasattr(x, "__dlpack__") else np.asarray(x) for x in found]


def as_expression(fn, given):
    results = tree_leaves(fn(*(et.tensor(name, x.shape, x.dtype) for name, x in given.items())))
    traced = trace_expression(results)
    return interpret(traced, [given[t.op.name] for t in traced.graph.inputs])


def assert_all_close(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        ours = np.asarray(ours)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        for part in np.real, np.imag:
            assert_close(part(ours) + 0, part(theirs) + 0, 64)


@pytest.mark.parametrize("text", CASES + BEYOND_NUMPY)
def test_code_for_the_standard_gives_its_answers(text):
    fn, given = function_of(text)
    wanted = by_the_standard(fn, given)
    assert_all_close(as_expression(fn, given), wanted)
    if text not in BEYOND_NUMPY:
        assert_all_close(tree_leaves(run(fn, [*given.values()])), wanted)


def test_the_cases_name_all_that_the_standard_has():
    used = set(re.findall(r"xp\.([\w.]+)", " ".join(CASES)))
    modules = {"": strict, "linalg.": strict.linalg, "fft.": strict.fft}
    listed = {prefix + name for prefix, module in modules.items() for name in module.__all__}
    own = {
        name for name in listed if re.search("strict|Strict|Device|version|^(fft|linalg)$", name)
    }
    assert listed - own <= used
    special = {name for name, x in vars(type(strict.asarray(1))).items() if name.startswith("__")}
    assert {name for name in special if not hasattr(et.tensor("x", 3), name)} <= {
        "__buffer__",
        "__annotations__",
    }


def test_the_namespace_is_a_module_with_a_version():
    x = et.tensor("x", 3)
    xp = x.__array_namespace__(api_version="2023.12")
    assert inspect.ismodule(xp) and xp is (x + 1).__array_namespace__()
    assert xp.__array_api_version__ == np.__array_api_version__
    assert {"asarray", "sum", "linalg"} <= {*dir(xp)}


@pytest.mark.parametrize(
    "text",
    lines("""
    x.__array_namespace__(api_version='2001.12')
    x.to_device('gpu')
    xp.zeros(3, device='gpu') + x[0, 0]
    xp.asarray(x, dtype=xp.float32, copy=False)
    xp.asarray([1.0], copy=False) + x
    xp.reshape(x.T, (-1,), copy=False)
    """),
)
def test_what_the_standard_forbids_is_a_value_error(text):
    fn, given = function_of(text)
    with pytest.raises(ValueError):
        fn(*given.values())
    with pytest.raises(ValueError, match=r"^user\.py:1: "):
        as_expression(fn, given)
    with pytest.raises(ValueError):
        run(fn, [*given.values()])


def test_whether_an_argument_is_writeable_selects_a_trace():
    @et.jit
    def doubled(x):
        x = x if x[1:].flags.writeable else x.copy()
        x *= 2
        return x, np.may_share_memory(x, x[1:]), np.shares_memory(x, x + 1)

    x, frozen = np.ones(3), np.broadcast_to(np.ones(3), 3)
    assert doubled(x)[0] is x and doubled(frozen)[0].tolist() == [2, 2, 2] and frozen[0] == 1
    assert doubled(x)[1:] == (True, False)

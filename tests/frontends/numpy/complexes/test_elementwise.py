"""Complex ufuncs against NumPy's, at special values and over the whole range."""

import itertools

import numpy as np
import pytest

import eggtile as et
from tests.programs import run

UNARY = """
    negative positive conjugate rint absolute sign reciprocal isnan isinf isfinite sqrt exp expm1
    log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    logical_not
"""
BINARY = """
    add subtract multiply divide equal not_equal less less_equal greater greater_equal maximum
    minimum fmax fmin logical_and logical_xor
"""
EXPONENTS = [0, 1, 2, 3, 4, 7, -1, -2, 0.5, 2.0, 2.5, 1j]
DTYPES = ["complex64", "complex128"]


def grid(values, dtype):
    values = [*values, *(-v for v in values), np.nan]
    return np.array([complex(x, y) for x, y in itertools.product(values, values)], dtype)


def scattered(dtype, decades, seed=0):
    rng = np.random.default_rng(seed)
    parts = rng.standard_normal((500, 2)) * 10 ** rng.uniform(-decades, decades, (500, 2))
    return parts.view(complex)[:, 0].astype(dtype)


def operand(dtype):
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal * 3, limits.tiny, limits.max, np.log(limits.max) + 0.2]
    special = grid([0.0, 1e-20, 0.5, 1.0, 2.0, 30.0, np.inf, *map(float, ends)], dtype)
    circle = np.exp(1j * np.linspace(-3, 3, 40)).astype(dtype)
    return np.concatenate([special, circle, scattered(dtype, 1), scattered(dtype, 30, 1)])


def mistakes(got, want, operands, ulps=6):
    """Within so many ULP of the larger part. NaNs, infinities and the signs of zeros are the same,
    but for those signs that C leaves open, beside a NaN."""
    assert got.dtype == want.dtype
    if want.dtype == bool:
        is_right = got == want
    else:
        limits, parts = np.finfo(want.dtype), [np.stack([z.real, z.imag]) for z in (got, want)]
        a, b = parts
        scale = np.where(np.isfinite(b), abs(b), 0).max(0)
        near = abs(a - b) <= ulps * (limits.eps * scale + limits.smallest_subnormal)
        is_open = np.any([np.isnan(z) | np.isinf(np.imag(z)) for z in operands], 0)
        is_open |= np.isnan(want) | np.any([np.isinf(np.real(z)) for z in operands], 0)
        is_signed = (np.signbit(a) == np.signbit(b)) | (b != 0) | is_open
        is_same = (a == b) | (np.isnan(a) & np.isnan(b)) | ((a == -b) & np.isnan(want))
        is_right = ((near | is_same) & is_signed).all(0)
    wrong = np.flatnonzero(~is_right)[:6]
    return [f"{', '.join(str(z[i]) for z in operands)}: {got[i]}, not {want[i]}" for i in wrong]


def compare(functions, operands, call, **options):
    with np.errstate(all="ignore"):
        results = call(lambda *zs: [f(*zs) for f in functions.values()], operands)
        wrong = [
            f"{name} of {mistake}"
            for (name, f), got in zip(functions.items(), results, strict=True)
            for mistake in mistakes(got, f(*operands), operands, **options)
        ]
    assert not wrong, "\n".join(wrong)


def compiled(function, operands):
    return et.jit(function, disable="tiling")(*operands)


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_one_operand(dtype):
    compare({name: getattr(np, name) for name in UNARY.split()}, [operand(dtype)], run)
    moderate = np.concatenate([grid([0.0, 0.5, np.inf], dtype), scattered(dtype, 1)])
    compare({"square": np.square, "exp2": np.exp2}, [moderate], run)


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_of_two_operands(dtype):
    special = grid([0.0, 1.5, np.inf], dtype)
    pairs = [
        np.concatenate([z.ravel(), scattered(dtype, 10, n)])
        for n, z in enumerate(np.meshgrid(special, special))
    ]
    compare({name: getattr(np, name) for name in BINARY.split()}, pairs, run)


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers(dtype):
    z = np.concatenate([grid([0.0, 1.5, np.inf], dtype), scattered(dtype, 1)])
    compare({n: lambda z, n=n: z**n for n in EXPONENTS}, [z], run, ulps=24)
    compare({n: lambda z, n=n: np.power(z, n) for n in EXPONENTS}, [z], run, ulps=24)
    every = [x.ravel() for x in np.meshgrid(z, [*EXPONENTS, *grid([1.5, np.inf], dtype)])]
    every[1] = every[1].astype(dtype)
    compare({"power": np.power}, every, run, ulps=24)


def test_generated_code_keeps_the_special_values():
    names = ["exp", "log", "sqrt", "tanh", "arccos", "absolute", "reciprocal"]
    compare({name: getattr(np, name) for name in names}, [operand("complex128")], compiled)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_radius_is_tested_with_no_root_and_the_same_answer(dtype):
    radii, tests = (2, 0.7), (np.less, np.less_equal, np.greater, np.greater_equal)

    def tested(size):
        return [f(*pair) for f in tests for r in radii for pair in [(size, r), (r, size)]]

    circle = np.exp(1j * np.linspace(0, 7, 300))
    z = np.concatenate([operand(dtype), *(r * circle for r in radii)], dtype=dtype)
    got = compiled(lambda z: tested(abs(z)), [z])
    np.testing.assert_array_equal(got, tested(compiled(abs, [z])))
    assert "hypot" not in et.jit(lambda z: abs(z) > 2).program(z).source("tiles")


def test_division_gives_numpys_bits_and_does_not_overflow():
    a, b = scattered("complex128", 150), scattered("complex128", 150, 1) * 1e100
    np.testing.assert_array_equal(compiled(np.divide, [a, b]), a / b)

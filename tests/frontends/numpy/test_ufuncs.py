import itertools

import numpy as np
import pytest

from eggtile.frontends import erf, tensor, trace_expression
from eggtile.frontends.numpy.functions.formulas import FORMULAS
from eggtile.ir.dtypes import BFLOAT16, BY_NAME, HALVES, kind
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.tensor import Map
from tests.frontends.numpy.oracle import check, check_refusal, check_text, lines, sample
from tests.programs import run

UFUNCS = [
    f for name in {**FUNCTIONS, **FORMULAS} if isinstance(f := getattr(np, name, 0), np.ufunc)
]
FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1, 1, 2.5, -7.25]


def edges(dtype):
    if kind(dtype) == "f":
        return np.array(FLOATS).astype(dtype)
    if kind(dtype) == "b":
        return np.array([False, True])
    return np.array(
        [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 5, np.iinfo(dtype).min // 64], dtype
    )


def agrees_or_both_refuse(fn, *args):
    try:
        with np.errstate(all="ignore"):
            fn(*args)
    except (TypeError, ValueError, OverflowError) as error:
        with pytest.raises(next(k for k in type(error).__mro__ if k.__module__ == "builtins")):
            run(fn, args)
    else:
        check(fn, *args, ulps=1)


def away_from_open_cases(ufunc, x):
    open_at_zero = ufunc.__name__ in ("reciprocal", "maximum", "minimum", "fmax", "fmin")
    open_at_zero |= ufunc is np.sign and x.dtype == BFLOAT16  # ml_dtypes keeps the sign
    return x[x != 0] if open_at_zero else x


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_every_ufunc_on_every_dtype(ufunc):
    for dtype in BY_NAME.values():
        x = away_from_open_cases(ufunc, edges(dtype))
        agrees_or_both_refuse(ufunc, *(x[:, None], x)[: ufunc.nin])


@pytest.mark.parametrize("ufunc", [np.add, np.less, np.not_equal], ids=lambda f: f.__name__)
def test_promotion_of_every_pair(ufunc):
    for a, b in itertools.product(BY_NAME.values(), repeat=2):
        agrees_or_both_refuse(ufunc, edges(a)[:, None], edges(b))


@pytest.mark.parametrize("scalar", [True, 3, -1, 300, 2**63, -(2**70), 0.1, np.int16(3)])
def test_scalars_promote_as_in_numpy(scalar):
    for name, dtype in BY_NAME.items():
        if name != "bfloat16" or abs(scalar) < 2**63:
            agrees_or_both_refuse(lambda x: x * scalar, edges(dtype))
        if name != "bfloat16" or abs(scalar) < 2**63:
            agrees_or_both_refuse(lambda x: (x < scalar, scalar <= x, x == scalar), edges(dtype))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 5, -1, -2, 0.5, 2.0, 1.5])
def test_constant_powers(exponent):
    for dtype in BY_NAME.values():
        # The interpreter computes halves with NumPy's float32 power, which takes a root for 0.5.
        x = abs(edges(dtype)) if dtype in HALVES and exponent == 0.5 else edges(dtype)
        agrees_or_both_refuse(lambda x: (x**exponent, np.power(x, exponent)), x)


def test_small_powers_are_products_within_four_ulp():
    x = sample(5000) * np.float32(1e3) ** sample(5000, seed=1)
    for n in 2, 3, 4:
        graph = trace_expression(tensor("x", 3) ** n).graph
        assert {t.op.function for t in graph.tensors if isinstance(t.op, Map)} == {"multiply"}
        with np.errstate(all="ignore"):
            want = (x.astype(float) ** n).astype("float32")
        np.testing.assert_array_max_ulp(run(lambda x, n: x**n, [x, n]), want, 4)


def test_a_run_time_exponent_of_a_half_is_a_root():
    check(lambda x, p: x**p, np.float32(FLOATS), 0.5)


def test_an_integer_to_a_negative_power_raises_at_the_call():
    with pytest.raises(ValueError, match=r"test_ufuncs.py:\d+: .* negative power -2 "):
        run(lambda a, b: a**b, [np.arange(3), np.array([1, -2, 3])])


CASES = """
    x + v, v - x, 2 * x, x / 3, 1 / x, x // 0.5, x % 0.5, -x, +x, abs(x), divmod(n, 3)
    n & 3, 5 | n, n ^ u, ~n, u << 2, 64 >> u, m & ~m, 2 ** u, n / 1000
    x + np.ones(6), np.ones(6, 'int8') * x, x + [1, 2, 3, 4, 5, 6], np.float64(2) * x, x * s
    z + 1, s * 2, z * s, -z, e + 1, e[:, :1] * v
    x * w, h * w, b * w, n * w, w * 2, 1 - w, w ** 2, -w, abs(w), w // 0.1, w > 0
    x * (1 - w), x * np.sqrt(w), h * (w > 0), w * s, (w > 0) & (w < 1), (w > 0) * 0.5
    np.add(x, y, dtype='float64'), np.add(n, n, dtype='int32'), np.sqrt(n), np.exp(u)
    np.add(x, y, dtype='int32', casting='unsafe')
    np.add(x, 1, out=y), y
    np.multiply(v, 2, out=y, where=m), y
    np.add(x, 1, out=h, where=m), np.divmod(n, 2, out=(x, None))
    np.multiply.outer(v, x), np.subtract.outer(i, 2), np.add.outer(z, z)
    np.where(m, x, 0), np.where(x, 1, 2.5), np.where(m, n, u), np.where(m, w, h), np.where(z, z, z)
    np.where(m, 1, 0), np.where(m, n, 100), np.where(True, x, v)
    np.clip(x, -0.5, 0.5), x.clip(max=y), np.clip(n, -1000, 2), np.clip(n, 0.5, None), x.clip(1, -1)
    np.clip(odd, 1, 2), np.clip(v, min=y), np.clip(b, -1, 1)
    np.clip(h, -w, w), np.clip(x, 0.1, 1, y)
    np.round(x), x.round(2), np.round(x * 100, -1), np.round(n * 9, -1), n.round(), np.round(h, 1)
    np.nan_to_num(odd), np.nan_to_num(odd, nan=4, posinf=5, neginf=6), np.nan_to_num(n)
    np.isposinf(odd), np.isneginf(odd), np.isclose(odd, odd, equal_nan=True), np.isclose(x, y, 1)
    np.sinc(x), np.sinc(n), np.fix(x * 3), x.real, x.imag, x.conj()
    x.astype('int32'), n.astype(bool), x.astype(bfloat16), np.astype(h, 'float64'), s.astype(int)
"""


@pytest.mark.parametrize("text", lines(CASES))
def test_matches_numpy(text):
    check_text(text)


REFUSED = """
    x + t
    n + 300
    u - -1
    m - m
    ~x
    n ** -1
    np.add(x, y, out=n)
    np.add(x, y, out=v)
    np.add(x, y, out=y, where=n)
    np.where(m, x)
    x.astype('int32', casting='safe')
    x.astype('nonsense')
"""


@pytest.mark.parametrize("text", lines(REFUSED))
def test_refuses_what_numpy_refuses(text):
    check_refusal(text)


def test_scipy_ufuncs():
    special = pytest.importorskip("scipy.special")
    for dtype in "float32", "float64", "int8":
        check(lambda x: (special.erf(x), special.expit(x)), sample(9, dtype))


@pytest.mark.parametrize("dtype", BY_NAME)
def test_erf_takes_plain_and_traced_arrays(dtype):
    check(erf, sample(5, dtype))
    assert erf(0.5) == pytest.approx(0.5204998778130465)

"""Arguments that stress a float function, and its error in ULP against a wider type."""

import itertools

import mpmath
import numpy as np
import scipy.special

from eggtile.ir.dtypes import FLOAT32
from eggtile.ir.ops import FUNCTIONS

APPROXIMATE = (
    *("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf"),
    *("log", "log2", "log10", "log1p", "arcsinh", "arccosh", "arctanh"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("power", "cbrt", "hypot", "logaddexp", "logaddexp2"),
)
HAS_WIDE_FLOAT = np.finfo(np.longdouble).nmant >= 63


def special_values(dtype):
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.smallest_normal, info.eps, info.max, 1 / info.eps]
    near_one = [1 - info.epsneg, 1 + info.eps, 1 / info.eps + 1]
    values = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 10, 1e6, np.inf, np.nan, *edges, *near_one])
    return np.concatenate([values, -values]).astype(dtype)


def combinations(values, arity):
    return [
        values[list(i)]
        for i in zip(*itertools.product(range(len(values)), repeat=arity), strict=True)
    ]


def _neighbours(rng, x):
    bits = x.view(f"i{x.itemsize}")
    return (bits + rng.integers(-2, 3, len(x), bits.dtype)).view(x.dtype)


def samples(rng, dtype, count):
    """Any bits, the ranges where functions bend, overflow and underflow, and their zeros."""
    n, info = count // 8, np.finfo(dtype)
    overflow = np.log(float(info.max))
    parts = [
        np.frombuffer(rng.bytes(n * dtype.itemsize), dtype),
        rng.uniform(0, 1, n),
        rng.uniform(0, 4, n),
        2 ** rng.uniform(-30, 30, n),
        1 + rng.uniform(-1, 1, n) * 2 ** rng.uniform(-info.nmant, 0, n),
        rng.uniform(0, 1.8 * overflow, n) * rng.choice([0.1, 1], n),
        np.concatenate(
            [
                overflow + rng.uniform(-1, 1, n // 2),
                float(info.smallest_normal) * 2 ** rng.uniform(-info.nmant, 2, n - n // 2),
            ]
        ),
        _neighbours(rng, (np.rint(2 ** rng.uniform(0, 24, n)) * np.pi / 2).astype(dtype)),
    ]
    with np.errstate(invalid="ignore"):
        x = np.concatenate([part.astype(dtype) for part in parts])
        return rng.permutation(x * rng.choice(np.array([-1, 1], dtype), len(x)))


def arguments(name, dtype, count, seed=0):
    rng, arity = np.random.default_rng(seed), FUNCTIONS[name].arity
    args = [samples(rng, dtype, count) for _ in range(arity)]
    if name == "power":  # few random pairs have a power that is in range
        half, reach = count // 2, 1.1 * np.log(float(np.finfo(dtype).max))
        with np.errstate(all="ignore"):
            y = rng.uniform(-reach, reach, half) / np.log(abs(args[0][:half]))
            args[1][:half] = np.where(args[0][:half] < 0, np.rint(y), y)
    special = combinations(special_values(dtype), arity)
    return [np.concatenate(pair) for pair in zip(special, args, strict=True)]


def _wide_erf(x):
    with mpmath.workprec(80):
        exact = [mpmath.erf(v) for v in np.clip(x, -7, 7).tolist()]
        heads = np.array([float(v) for v in exact], np.longdouble)
        return np.copysign(heads + [float(v - float(v)) for v in exact], x)


def reference(name, args):
    narrow = args[0].dtype == FLOAT32
    with np.errstate(all="ignore"):
        if name == "erf":
            return scipy.special.erf(args[0].astype(float)) if narrow else _wide_erf(args[0])
        wide = [a.astype(np.float64 if narrow else np.longdouble) for a in args]
        return FUNCTIONS[name].numpy(*wide)


def ulp_errors(name, args, got, exact):
    """Infinite for a misplaced NaN or a wrong sign. Infinity counts as the next value past the
    greatest, and an exact zero or infinity must be met."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        size = np.clip(abs(exact), info.smallest_normal, info.max)
        if name.startswith("logaddexp"):  # a sum of two float64 terms, which may cancel
            larger = np.maximum(*args)
            terms = np.fmax(abs(larger), exact - larger) * (2**-26 if got.dtype == FLOAT32 else 1)
            size = np.fmin(np.fmax(size, terms), info.max)
        unit = np.ldexp(exact.dtype.type(info.eps), np.frexp(size)[1] - 1)
        errors = (
            abs(np.clip(got.astype(exact.dtype), -beyond, beyond) - np.clip(exact, -beyond, beyond))
            / unit
        )
        wrong = (np.isinf(exact) & (got != exact)) | np.isnan(errors)
        if not name.startswith("logaddexp"):
            wrong |= (np.signbit(got) != np.signbit(exact)) | ((exact == 0) & (got != 0))
        return np.where(np.isnan(got) & np.isnan(exact), 0, np.where(wrong, np.inf, errors))

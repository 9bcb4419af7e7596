"""The functions of SciPy that are compositions, found by name so that SciPy is never imported."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.operands import cast, new_array, read, traced
from eggtile.frontends.numpy.functions.elementwise import inexact
from eggtile.frontends.numpy.functions.formulas import widen
from eggtile.ir.tensor import Tensor

# (1 + 2x) exp(x^2) erfc(x) for x >= 0, in powers of t = (x - 4) / (x + 4) from the highest down, by
# the size of a float. They are mpmath.chebyfit's on [-1, 1].
_ERFCX = {
    4: (
        -0.0002462804044524691, -0.00036590831278584125, 0.005076290790132089,
        -0.016617346259919948, 0.03714649903841068, -0.06611786377912013, 0.09373752788484618,
        -0.101088254932082, 0.06809666149276009, 0.015383842892897707, -0.13962111141094743,
        1.2329950604883022,
    ),
    8: (
        -2.764120233734578e-10, 9.297625263709659e-10, 3.2323973445082033e-09,
        -1.2338731403798444e-08, -2.0725802488181963e-08, 1.0631817593818149e-07,
        7.771943241086912e-08, -8.210647933297337e-07, 2.9173425573089733e-07, 5.70657829924074e-06,
        -1.1221135665965907e-05, -2.4397731143023292e-05, 0.00015062142608651945,
        -0.0001992571524726518, -0.0007577732435942576, 0.005031970069102256, -0.01619773406293477,
        0.037167515526338006, -0.06633036581186058, 0.09373283499911264, -0.10103906603631811,
        0.06809705425466839, 0.015379652102619974, -0.13962111684056228, 1.2329951186255526,
    ),
}  # fmt: skip
_HUGE = 1e18  # here t is 1, and 2x has not overflowed


def _scaled_tail(x: Any) -> Any:
    near = np.minimum(x, _HUGE)
    t = (near - 4) / (near + 4)
    series = functools.reduce(lambda total, c: total * t + c, _ERFCX[x.itemsize])
    return 0.5 * series / (0.5 + x)


def _gaussian(x: Any, scale: float) -> Any:
    """exp(scale x^2) for x >= 0. The square of x's leading bits is exact, which exp needs."""
    x = np.minimum(x, 40)
    head = np.trunc(x * 64) / 64
    return np.exp(scale * (x - head) * (x + head)) * np.exp(scale * head * head)


def erfc(x: Any) -> Any:
    tail = _scaled_tail(abs(x)) * _gaussian(abs(x), -1)
    return np.where(x < 0, 2 - tail, tail)


def _erfcx(x: Any) -> Any:
    tail = _scaled_tail(abs(x))
    return np.where(x < 0, 2 * _gaussian(abs(x), 1) - tail, tail)


def _ndtr(x: Any) -> Any:
    tail = 0.5 * _scaled_tail(abs(x) * math.sqrt(0.5)) * _gaussian(abs(x), -0.5)
    return np.where(x > 0, 1 - tail, tail)


def _log_ndtr(x: Any) -> Any:
    scaled = 0.5 * _scaled_tail(abs(x) * math.sqrt(0.5))
    above = np.log1p(-scaled * _gaussian(abs(x), -0.5))
    return np.where(x > 0, above, np.log(scaled) - 0.5 * x * x)


def _logit(x: Any) -> Any:
    s = 2 * (x - 0.5)  # near 1/2 the quotient has lost the digits that matter
    return np.where((x < 0.3) | (x > 0.65), np.log(x / (1 - x)), np.log1p(s) - np.log1p(-s))


def _times(logarithm: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * logarithm(y))


def _rel_entr(x: Any, y: Any) -> Any:
    ratio, limits = x / y, np.finfo(x.dtype)
    usual = (ratio > limits.tiny) & (ratio < math.inf)
    far = np.where(usual, np.log(ratio), np.log(x) - np.log(y))
    value = x * np.where((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), far)
    edge = np.where((x == 0) & (y >= 0), 0, np.full_like(value, math.inf))
    return np.where((x <= 0) | (y <= 0), np.where(np.isnan(x) | np.isnan(y), math.nan, edge), value)


def _huber(delta: Any, r: Any) -> Any:
    value = np.where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return np.where(delta < 0, math.inf, value)


def _exprel(x: Any) -> Any:
    return np.where(x == 0, 1, np.where(x == math.inf, x, np.expm1(x) / x))


def _on_tensors(formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda *xs: cast(read(formula(*(new_array(widen(x)) for x in xs))), xs[0].dtype)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "erfc": erfc,
    "erfcx": _erfcx,
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "logit": _logit,
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "xlogy": _times(np.log),
    "xlog1py": _times(np.log1p),
    "entr": lambda x: np.where(x < 0, -math.inf, np.where(x == 0, 0, -x * np.log(x))),
    "rel_entr": _rel_entr,
    "huber": _huber,
    "exprel": _exprel,
    "exp10": lambda x: 10**x,
}
UFUNCS = {name: _on_tensors(formula) for name, formula in _FORMULAS.items()}


def _floats(x: Any) -> Any:
    x = traced(x)
    return x.astype(inexact(x.dtype))


def _softmax(x: Any, axis: Any = None) -> Any:
    x = traced(x)
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _finite_max(x: Any, axis: Any) -> Any:
    top = x.max(axis, keepdims=True, initial=-math.inf)
    return np.where(np.isfinite(top), top, 0)


def _log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = _floats(x) - _finite_max(_floats(x), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    a = _floats(a)
    if b is not None:
        a = np.where(np.equal(b, 0), -math.inf, a)
    top = _finite_max(a, axis)
    terms = np.exp(a - top) if b is None else np.exp(a - top) * b
    # The largest terms are summed apart, or the rest would be lost beside them.
    large = np.where(a == top, terms, 0).sum(axis, keepdims=keepdims)
    rest = np.where(a == top, 0, terms).sum(axis, keepdims=keepdims)
    total = np.where(large == 1, np.log1p(rest), np.log(large + rest))
    return total + top.reshape(total.shape)


def _cdist(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    if metric not in ("euclidean", "sqeuclidean", "cityblock", "chebyshev"):
        raise Unsupported(located(f"the metric {metric!r} is not supported. Write it with NumPy."))
    a, b = (traced(x).astype(float) for x in (XA, XB))
    if not a.ndim == b.ndim == 2 or a._shape[1] != b._shape[1]:
        raise ValueError(f"{a.shape} and {b.shape} are not points of one dimension")
    gap = abs(a[:, None] - b)
    if metric in ("cityblock", "chebyshev"):
        return gap.sum(-1) if metric == "cityblock" else gap.max(-1, where=gap == gap, initial=0)
    return np.sqrt((gap * gap).sum(-1)) if metric == "euclidean" else (gap * gap).sum(-1)


def _normal(formula: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        z = (traced(x).astype(float) - loc) / scale
        return np.where(np.greater(scale, 0), formula(z, scale), math.nan)[()]

    return method


_ROOT = math.sqrt(2 * math.pi)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "cdist": _cdist,
    "trapezoid": lambda y, *args, **kwargs: np.trapezoid(traced(y), *args, **kwargs),
    "norm.cdf": _normal(lambda z, scale: _ndtr(z)),
    "norm.sf": _normal(lambda z, scale: _ndtr(-z)),
    "norm.logcdf": _normal(lambda z, scale: _log_ndtr(z)),
    "norm.pdf": _normal(lambda z, scale: np.exp(-z * z / 2) / _ROOT / scale),
    "norm.logpdf": _normal(lambda z, scale: -z * z / 2 - math.log(_ROOT) - np.log(scale)),
}


def composition(function: Any) -> Callable[..., Any] | None:
    """Ours for a function of SciPy's that is not a ufunc."""
    if not str(getattr(function, "__module__", "")).startswith("scipy."):
        return None
    is_normal = type(getattr(function, "__self__", None)).__name__ == "norm_gen"
    name = getattr(function, "__name__", "")
    return FUNCTIONS.get(f"norm.{name}" if is_normal else name)

"""Python's own functions of complex numbers, on traced scalars: `complex` and `cmath`."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends import pairs
from eggtile.frontends.numpy.arrays.array import is_complex
from eggtile.frontends.numpy.arrays.operands import python_scalar, read
from eggtile.frontends.numpy.following.scalars import are_traced_numbers
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.python_complex import COMPLEX, require_finite
from eggtile.ir.dtypes import FLOAT64

_FUNCTIONS = "acos acosh asin asinh atan atanh cos cosh exp log10 sin sinh sqrt tan tanh"
_TESTS = "isnan isinf isfinite"


def _on_traced(function: Any, ours: Callable[..., Any], *counts: int) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        is_traced = not kwargs and len(args) in counts and are_traced_numbers(args)
        return ours(*args) if is_traced else function(*args, **kwargs)

    return call


def _complex(*args: Any) -> Any:
    if len(args) == 1:
        return python_scalar(read(args[0], COMPLEX))
    (a, b), (c, d) = (pairs.parts(read(x, COMPLEX)) for x in args)
    real = apply("subtract", a, d) if is_complex(args[1]) else a
    return python_scalar(pairs.pair(real, apply("add", b, c) if is_complex(args[0]) else c))


def _like_numpys(name: str) -> Callable[[Any], Any]:
    def function(z: Any) -> Any:
        value = apply(getattr(np, name).__name__, read(z, COMPLEX))
        if pairs.is_complex(value):
            require_finite(f"cmath.{name}", value)
        return python_scalar(value)

    return function


def _log(z: Any, *base: Any) -> Any:
    log = _like_numpys("log")
    return log(z) / log(*base) if base else log(z)


def _phase(z: Any) -> Any:
    return python_scalar(apply("arctan2", *reversed(pairs.parts(read(z, COMPLEX)))))


def _rect(r: Any, phi: Any) -> Any:
    size, angle = (read(x, FLOAT64) for x in (r, phi))
    value = pairs.pair(*(apply("multiply", size, apply(f, angle)) for f in ("cos", "sin")))
    require_finite("cmath.rect", value)
    return python_scalar(value)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    complex: _on_traced(complex, _complex, 1, 2),
    cmath.log: _on_traced(cmath.log, _log, 1, 2),
    cmath.phase: _on_traced(cmath.phase, _phase, 1),
    cmath.polar: _on_traced(cmath.polar, lambda z: (abs(_complex(z)), _phase(z)), 1),
    cmath.rect: _on_traced(cmath.rect, _rect, 2),
    **{
        getattr(cmath, name): _on_traced(getattr(cmath, name), _like_numpys(name), 1)
        for name in f"{_FUNCTIONS} {_TESTS}".split()
    },
}

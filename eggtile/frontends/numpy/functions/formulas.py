"""The ufuncs that are not rows of the op table, as compositions of those that are.

Each takes tensors that already have the dtypes of NumPy's loop.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends import pairs
from eggtile.frontends.checks import checked
from eggtile.frontends.conforming import together
from eggtile.frontends.numpy.arrays.operands import cast
from eggtile.frontends.numpy.complexes.table import apply_complex
from eggtile.frontends.numpy.functions.radii import without_root
from eggtile.frontends.numpy.functions.structure import as_indices
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, DType, carrier, from_bits, kind
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Scalar, Tensor, View

# x ** n by multiplication is off by at most n - 1 ULP.
MOST_FLOAT_FACTORS = 4


def apply(function: str, *args: "Tensor | float | Extent") -> Tensor:
    """A row of the op table, or its complex like. Numbers take the dtype of the last tensor."""
    dtype = [a for a in args if isinstance(a, Tensor)][-1].dtype
    tensors = [a if isinstance(a, Tensor) else build.number(a, dtype) for a in args]
    return (apply_complex if dtype.kind == "c" else build.map_)(function, *together(tensors))


def widen(x: Tensor) -> Tensor:
    """`x` in the type that a composition works in, so that it rounds to 16 bits only once."""
    return cast(x, carrier(x.dtype))


def truth(x: Tensor) -> Tensor:
    return cast(x, BOOL)


def is_nan(x: Tensor) -> Tensor:
    return apply("isnan", x) if kind(x.dtype) in "fc" else build.full(x.shape, False, BOOL)


def squared_size(x: Tensor) -> Tensor:
    """|x|², which is real."""
    if pairs.is_complex(x):
        return apply("add", *map(squared_size, pairs.parts(x)))
    return apply("multiply", x, x)


def compare(function: str, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == b.dtype:
        return without_root(function, a, b) or apply(function, a, b)
    # One is int64 and the other uint64: a negative number is below every unsigned one.
    signed, unsigned = (a, b) if kind(a.dtype) == "i" else (b, a)
    if_negative = getattr(np, function)(*((0, 1) if signed is a else (1, 0)))
    otherwise = apply(function, cast(a, unsigned.dtype), cast(b, unsigned.dtype))
    return apply("where", apply("less", signed, 0), if_negative, otherwise)


def power(x: Tensor, exponent: Tensor) -> Tensor:
    shape = build.broadcast_shapes(x.shape, exponent.shape)
    source = exponent.args[0] if isinstance(exponent.op, View) else exponent
    known = from_bits(source.op.bits, x.dtype).item() if isinstance(source.op, Scalar) else None
    if kind(x.dtype) != "f":
        return build.broadcast(_integer_power(x, exponent, known), shape)
    # NumPy's float32 and float64 loops take a root, which differs at -0.0 and -inf.
    takes_root = exponent.size == 1 and x.dtype.itemsize > 2
    if known == 0.5 and takes_root:
        value = apply("sqrt", x)
    elif known == -1:
        value = apply("divide", 1, x)
    elif known == 2:
        value = apply("multiply", x, x)
    elif known is not None and known in range(MOST_FLOAT_FACTORS + 1):
        value = x if known == 1 else cast(_multiply_out(widen(x), int(known)), x.dtype)
    else:
        value = apply("power", x, as_indices(exponent))
        if known is None and takes_root:
            value = apply("where", apply("equal", exponent, 0.5), apply("sqrt", x), value)
    return build.broadcast(value, shape)


def _integer_power(x: Tensor, exponent: Tensor, known: int | None) -> Tensor:
    before, after = "an integer to the negative power ", " is not allowed. Cast it to a float."
    if known is not None and known >= 0:
        return _multiply_out(x, known)
    if known is not None and x.size:
        raise InvalidValue(located(f"{before}{known}{after}"))
    if kind(x.dtype) == "i" and x.size:
        exponent = checked(exponent, 0, np.iinfo(x.dtype).max, "value", before, after)
    return apply("power", x, exponent)


def _multiply_out(x: Tensor, n: int) -> Tensor:
    if n == 0:
        return build.full(x.shape, 1, x.dtype)
    value = x
    for bit in f"{n:b}"[1:]:
        value = apply("multiply", value, value)
        if bit == "1":
            value = apply("multiply", value, x)
    return value


def _reciprocal(x: Tensor) -> Tensor:
    if kind(x.dtype) == "f":
        return apply("divide", 1, x)
    return apply("where", apply("equal", apply("absolute", x), 1), x, build.scalar(0, x.dtype))


def _scale(numerator: float, denominator: float) -> Callable[[Tensor], Tensor]:
    def formula(x: Tensor) -> Tensor:
        wide: DType = carrier(x.dtype)
        return cast(apply("multiply", widen(x), wide.type(numerator) / denominator), x.dtype)

    return formula


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    step = apply("where", is_nan(x), x, cast(apply("greater", x, 0), x.dtype))
    return apply("where", apply("equal", x, 0), at_zero, step)


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    whole = apply("trunc", x)
    part = apply("where", apply("isinf", x), 0, apply("subtract", x, whole))
    return apply("copysign", part, x), whole


def _expit(x: Tensor) -> Tensor:
    return apply("divide", 1, apply("add", 1, apply("exp", apply("negative", x))))


def _row(function: str) -> Callable[..., Tensor]:
    return lambda *args: apply(function, *args)


def _on_floats(function: str, otherwise: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *xs: apply(function, *xs) if kind(xs[0].dtype) == "f" else otherwise(*xs)


def _logical(function: str) -> Callable[..., Tensor]:
    return lambda *args: apply(function, *map(truth, args))


def _same(x: Tensor) -> Tensor:
    return x


def _comparison(function: str) -> Callable[..., Tensor]:
    return lambda a, b: compare(function, a, b)


COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

# By the ufunc's name, which also finds SciPy's without importing it.
FORMULAS: dict[str, Callable[..., Tensor | tuple[Tensor, Tensor]]] = {
    **{name: _comparison(name) for name in COMPARISONS},
    **{name: _on_floats(name, _same) for name in ("floor", "ceil", "trunc")},
    "isnan": is_nan,
    "isinf": _on_floats("isinf", is_nan),
    "isfinite": _on_floats("isfinite", lambda x: build.full(x.shape, True, BOOL)),
    "fmax": _on_floats("fmax", _row("maximum")),
    "fmin": _on_floats("fmin", _row("minimum")),
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
    "positive": _same,
    "conjugate": _same,
    "fabs": _row("absolute"),
    "square": lambda x: apply("multiply", x, x),
    "reciprocal": _reciprocal,
    "power": power,
    "float_power": _row("power"),
    "deg2rad": _scale(math.pi, 180),
    "radians": _scale(math.pi, 180),
    "rad2deg": _scale(180, math.pi),
    "degrees": _scale(180, math.pi),
    "heaviside": _heaviside,
    "divmod": lambda a, b: (apply("floor_divide", a, b), apply("remainder", a, b)),
    "modf": _modf,
    "expit": _expit,
}

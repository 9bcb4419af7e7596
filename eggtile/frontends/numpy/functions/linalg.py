"""The linear algebra that needs no factorisation."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import (
    axes_of,
    common_dtype,
    implements,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.numpy.functions.formulas import squared_size
from eggtile.ir.dtypes import FLOAT64, carrier, part_of


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = common_dtype(traced(a), traced(b))
    u, v = (np.moveaxis(traced(x).astype(dtype), at, 0) for x, at in [(a, axisa), (b, axisb)])
    if len(u) != 3 or len(v) != 3:
        raise InvalidValue(located(f"np.cross takes vectors of 3, not of {len(u)} and {len(v)}"))
    value = np.stack([u[i] * v[j] - u[j] * v[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axisc)
    return new_array(read(value), dense=axisc == -1)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a._shape[-1] != a._shape[-2]:
        raise InvalidValue(located(f"the shape {a.shape} is not that of square matrices"))
    if (n := operator.index(n)) < 0:
        a, n = np.linalg.inv(a), -n
    if n == 0:
        return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype, like=a), a.shape).copy()
    value = a
    for bit in f"{n:b}"[1:]:
        value = value @ value @ a if bit == "1" else value @ value
    return value


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    """The algebra's rules choose the order."""
    if len(arrays) < 2:
        raise InvalidValue(located("np.linalg.multi_dot takes at least two arrays"))
    return functools.reduce(np.dot, map(traced, arrays))


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x.astype(x.dtype if x.dtype.kind in "fc" else FLOAT64)
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        raise InvalidValue(located(f"a norm takes one axis or two, not {len(axes)}"))
    if ord is None or ord == ("fro" if len(axes) == 2 else 2):
        squares: Any = result(squared_size(read(x, carrier(x.dtype))), [x])
        return np.sqrt(squares.sum(axes, keepdims=keepdims)).astype(part_of(x.dtype))
    if len(axes) == 2:
        if ord not in (1, -1, math.inf, -math.inf):
            raise Unsupported(located(f"the matrix norm {ord!r} is not supported. Use 'fro'."))
        summed = axes[0] if abs(ord) == 1 else axes[1]  # down the columns, or along the rows
        x, ord = abs(x).sum(summed, keepdims=True), ord * math.inf
    if ord == math.inf:
        return abs(x).max(axes, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return abs(x).min(axes, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axes, part_of(x.dtype), keepdims=keepdims)
    return (abs(x) ** float(ord)).sum(axes, keepdims=keepdims) ** (1 / float(ord))


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = axes_of(axis, x.ndim)
    last = np.moveaxis(traced(x), axes, range(-len(axes), 0))
    kept = x.ndim - len(axes)
    value = np.linalg.norm(last.reshape(*last.shape[:kept], math.prod(last.shape[kept:])), ord, -1)
    return np.expand_dims(value, axes) if keepdims else value


implements(np.linalg.matrix_norm)(
    lambda x, *, keepdims=False, ord="fro": np.linalg.norm(x, ord, (-2, -1), keepdims)
)
implements(np.linalg.cross)(lambda x1, x2, *, axis=-1: cross(x1, x2, axis=axis))
implements(np.linalg.diagonal)(lambda x, *, offset=0: x.diagonal(offset, -2, -1))
implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: x.trace(offset, -2, -1, dtype))
implements(np.linalg.vecdot)(
    lambda x1, x2, *, axis=-1: np.vecdot(*(np.moveaxis(traced(x), axis, -1) for x in (x1, x2)))
)

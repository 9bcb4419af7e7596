"""The parts of complex numbers: `real`, `imag` and `view`, which share the array's memory."""

import math
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.numpy.arrays.array import Array, is_complex
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Reinterpretation
from eggtile.frontends.numpy.arrays.operands import implements, read, supported, traced
from eggtile.frontends.requirements import require
from eggtile.ir import build
from eggtile.ir.dtypes import part_of
from eggtile.ir.tensor import Tensor


def _part(z: Array, which: int) -> Array:
    if z._scalar:
        return _scalar_like(z, pairs.part(read(z), which))

    def put(old: Tensor, new: Tensor) -> Tensor:
        return pairs.pair(*(new if n == which else pairs.part(old, n) for n in (0, 1)))

    name = ("real", "imag")[which]
    step = Reinterpretation((name,), z._shape, lambda t: pairs.part(t, which), put)
    place = z._place.look_up(step, ())
    place.strides = place.strides and tuple(2 * stride for stride in place.strides)
    return Array(place)


def _scalar_like(z: Array, value: Tensor) -> Array:
    """It is Python's own whenever `z` is."""
    made = Array(ArrayPlace.new(value, dense=True), scalar=True, weak=z._weak)
    if mixed := z._or_python:
        python = mixed.dtype if pairs.is_complex(value) else part_of(mixed.dtype)
        made._place.or_python = mixed._replace(dtype=python)
    return made


@implements(np.real)
def real(val: Array) -> Array:
    return _part(val, 0) if is_complex(val) else val


@implements(np.imag)
def imag(val: Array) -> Array:
    if is_complex(val):
        return _part(val, 1)
    zeros = build.full(val._shape, 0, val.dtype)
    if val._scalar:
        return _scalar_like(val, zeros)
    place = ArrayPlace.new(zeros, dense=False)
    place.refusal = InvalidValue, "the result of imag is read-only. Write to a .copy() of it."
    return Array(place)


@implements(np.ndarray.conjugate)
def conjugate(a: Any) -> Any:
    if not is_complex(a):
        return a
    return _scalar_like(a, read(np.conjugate(a))) if a._scalar else np.conjugate(a)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = traced(z)
    radians = np.arctan2(z.imag, z.real) if is_complex(z) else np.arctan2(0, z)
    return radians * (180 / math.pi) if deg else radians


implements(np.iscomplexobj)(lambda x: is_complex(traced(x)))
implements(np.isrealobj)(lambda x: not is_complex(traced(x)))
implements(np.iscomplex)(lambda x: np.not_equal(x.imag, 0))
implements(np.isreal)(lambda x: np.equal(x.imag, 0))


@implements(np.ndarray.view)
def view(a: Array, dtype: Any = None) -> Array:
    """Between complex numbers and their parts, side by side along the last axis."""
    old, place = a.dtype, a._place
    new = old if dtype is None or dtype is np.ndarray else supported(dtype)
    if new == old:
        return a if a._scalar else a[...]
    if part_of(new) != part_of(old):
        raise Unsupported(located(f"a view of {old} as {new} is not supported. Use .astype()."))
    if not a.ndim:
        raise InvalidValue(located("an array of no axes has no view with another item size"))
    *outer, n = a._shape
    if place.strides is None:
        raise Unsupported(
            located("this view needs an array that is known to be contiguous. Use .copy() first.")
        )
    if n != 1 and place.last.size != 0 and place.strides[-1] != 1:
        raise InvalidValue(located("to change the item size, the last axis must be contiguous"))
    if is_complex(a):
        length, take, give = 2 * n, pairs.as_floats, pairs.from_floats
        strides = [2 * stride for stride in place.strides[:-1]]
    else:
        require(n % 2, 0, "value", f"a last axis of {n} floats is no whole number of {new}")
        length, take, give = n // 2, pairs.from_floats, pairs.as_floats
        strides = [stride // 2 for stride in place.strides[:-1]]
    is_whole = is_complex(a) or all(stride % 2 == 0 for stride in place.strides[:-1])
    step = Reinterpretation((new.name,), (*outer, length), take, lambda _, value: give(value))
    place = place.look_up(step, ())
    place.strides = (*strides, 1) if is_whole else None
    return Array(place)

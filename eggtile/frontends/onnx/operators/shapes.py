"""Shapes, constants, and operators that only move elements."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.onnx import known
from eggtile.frontends.onnx.agreement import (
    aligned,
    conformed,
    relate_reshape,
    simplest,
)
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import filled, numbers, of_size, of_sizes, positions, sizes
from eggtile.frontends.onnx.table import cast, operator, wide
from eggtile.frontends.requirements import assume, require
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, kind
from eggtile.ir.sized import provably

_ENDLESS = 2**31 - 1  # exporters write this or more for "to the end"


def along(x: Any, axis: int, index: Any) -> Any:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)]


@operator("Constant")
def constant(**given: Any) -> Any:
    ((name, value),) = given.items()
    if name.startswith("value_string"):
        raise Unsupported(located("strings are not supported"))
    dtype = {"float": FLOAT32, "int": INT64}.get(name.removeprefix("value_").removesuffix("s"))
    return value if dtype is None else np.array(value, dtype)


@operator("ConstantOfShape")
def constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    fill = filled((), 0, FLOAT32) if value is None else value.reshape(())
    return np.broadcast_to(fill, sizes(shape, "the shape"))


@operator("Shape")
def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return of_sizes(x._shape[start:end])


@operator("Size")
def size_of(x: Any) -> Any:
    return of_size(math.prod(x._shape))


@operator("Range")
def range_(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    step = known.number(delta, "the step")
    if step == 0:
        raise InvalidValue(located("the step of a range cannot be 0"))
    if kind(start.dtype) != "f":
        first, last = known.size(start, "the start"), known.size(limit, "the limit")
        return np.arange(first, last, step, dtype=start.dtype, like=start)
    first, step = wide(start).reshape(()), wide(delta).reshape(())
    span = cast(wide(limit) - first, FLOAT64)  # as both onnx's evaluator and ONNX Runtime divide
    count = known.size(np.ceil(span / step).astype(INT64), "the length")
    steps = np.arange(count, like=start).astype(first.dtype)
    return cast(first + steps * step, start.dtype)


@operator("EyeLike")
def eye_like(x: Any, *, dtype: int | None = None, k: int = 0) -> Any:
    made = x.dtype if dtype is None else dtype_of(dtype, "the result")
    rows, columns = x._shape
    return np.eye(rows, columns, k=k, dtype=made, like=x)


@operator("Trilu")
def trilu(x: Any, k: Any = None, *, upper: int = 1) -> Any:
    offset = 0 if k is None else known.plain(k.reshape(()))
    if isinstance(offset, int | np.ndarray):
        return (np.triu if upper else np.tril)(x, int(offset))
    diagonal = positions(x._shape[-1]) - positions(x._shape[-2], 0, 2)
    return np.where(diagonal >= offset if upper else diagonal <= offset, x, x.dtype.type(0))


@operator("Reshape")
def reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    asked = sizes(shape, "the shape")
    new = [x._shape[a] if n == 0 and not allowzero else n for a, n in enumerate(asked)]
    relate_reshape(x._shape, new)
    return x.reshape(new)


@operator("Flatten")
def flatten(x: Any, *, axis: int = 1) -> Any:
    axis = axis if axis == x.ndim else normalize_axis_index(axis, x.ndim)
    return x.reshape(math.prod(x._shape[:axis]), math.prod(x._shape[axis:]))


@operator("Squeeze")
def squeeze(x: Any, axes: Any = None) -> Any:
    if axes is None:
        for n in x._shape:
            if isinstance(n, Dim):
                assume(2, n, "a Squeeze that names no axes")
        return x.reshape([n for n in x._shape if n != 1])
    chosen = numbers(axes, "the axes")
    for axis in chosen:
        x = conformed(x, axis, 1)
    return np.squeeze(x, tuple(chosen))


@operator("Unsqueeze")
def unsqueeze(x: Any, axes: Any) -> Any:
    return np.expand_dims(x, tuple(numbers(axes, "the axes")))


@operator("Transpose")
def transpose(x: Any, *, perm: list[int] | None = None) -> Any:
    return np.transpose(x, perm)


@operator("Expand")
def expand(x: Any, shape: Any) -> Any:
    outline = np.broadcast_to(filled((), 0, BOOL), sizes(shape, "the shape"))
    return np.broadcast_arrays(*aligned(x, outline))[0]


@operator("Tile")
def tile(x: Any, repeats: Any) -> Any:
    if len(counts := sizes(repeats, "the repeats")) != x.ndim:
        raise InvalidValue(located(f"{len(counts)} repeats do not fit the shape {x._shape}"))
    return np.tile(x, counts)


@operator("Concat")
def concat(*parts: Any, axis: int = 1) -> Any:
    # PyTorch joins a vector of no elements to anything, and its exporters pass that on.
    kept = [x for x in parts if x._shape != (0,)] or parts[:1]
    axis = normalize_axis_index(axis, kept[0].ndim)
    for other in range(kept[0].ndim):
        if other != axis and all(x.ndim == kept[0].ndim for x in kept):
            n = simplest([x._shape[other] for x in kept])
            kept = [conformed(x, other, n) for x in kept]
    return np.concatenate(kept, axis, casting="no")


def pieces(x: Any, axis: int, lengths: list[Any]) -> list[Any]:
    x, start, made = conformed(x, axis, sum(lengths)), 0, []
    for n in lengths:
        require(0, n, "value", f"a piece cannot be {n} long")
        made.append(along(x, axis, slice(start, start + n)))
        start += n
    return made


@operator("Split")
def split(x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> Any:
    if split is not None:
        return tuple(pieces(x, axis, sizes(split, "the lengths")))
    n, count = x._shape[axis], num_outputs or outputs
    each = (n + count - 1) // count
    if isinstance(n, Dim):
        return tuple(pieces(x, axis, [each] * (count - 1) + [n - each * (count - 1)]))
    return tuple(along(x, axis, slice(i * each, (i + 1) * each)) for i in range(count))


@operator("Slice")
def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    first, last = sizes(starts, "the start"), sizes(ends, "the end")
    chosen = range(len(first)) if axes is None else numbers(axes, "the axes")
    strides = [1] * len(first) if steps is None else numbers(steps, "the step")
    for start, end, axis, step in zip(first, last, chosen, strides, strict=True):
        n = x._shape[axis]
        if isinstance(n, Dim):
            start, end = (_bound(at, step, far) for at, far in ((start, False), (end, True)))
        elif isinstance(start, int) and step < 0:
            start = max(start, -n)  # where Python would give nothing
        x = along(x, axis, slice(start, end, step))
    return x


def _bound(at: Any, step: int, is_end: bool) -> Any:
    """None for a bound that is past the end that it stands for, whatever the size."""
    endless = isinstance(at, int) and abs(at) >= _ENDLESS
    return None if endless and (at > 0) == (is_end == (step > 0)) else at


@operator("Pad")
def pad(
    x: Any,
    pads: Any = None,
    value: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    paddings: Any = None,
) -> Any:
    widths = sizes(paddings if pads is None else pads, "the padding")
    chosen = range(x.ndim) if axes is None else numbers(axes, "the axes")
    pairs = [[0, 0] for _ in range(x.ndim)]
    for axis, *ends in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        low, high = (-n if isinstance(n, int) and n < 0 else 0 for n in ends)
        if mode == "constant" and provably(n := x._shape[axis], low + high):  # nothing is left
            x, pairs[axis] = along(x, axis, slice(0)), [0, n + sum(ends)]
        else:
            x = along(x, axis, slice(low, -high or None)) if low or high else x
            pairs[axis] = [ends[0] + low, ends[1] + high]
    if mode != "constant":
        return np.pad(x, pairs, mode)  # type: ignore[call-overload]
    given = value is not None and getattr(value, "_shape", ()) != (0,)
    return np.pad(x, pairs, constant_values=value if given else 0) if x.ndim else x


@operator("DepthToSpace")
def depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = x._shape, blocksize
    if mode == "DCR":
        x = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, c // b**2, h * b, w * b)


@operator("SpaceToDepth")
def space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = x._shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    x = x.reshape(n, c, h // b, b, w // b, b).transpose(order)
    return x.reshape(n, c * b * b, h // b, w // b)

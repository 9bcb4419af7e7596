"""Shapes, constants, and operators that only move elements."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.onnx import known
from eggtile.frontends.onnx.agreement import (
    aligned,
    conformed,
    relate_reshape,
    simplest,
)
from eggtile.frontends.onnx.decided import (
    clamped,
    demand,
    entry,
    extent,
    extents,
    is_decided,
    is_unsure,
    product,
    traced,
)
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import entries, filled, numbers, of_size, of_sizes, positions
from eggtile.frontends.onnx.table import cast, operator, wide
from eggtile.frontends.requirements import assume, require
from eggtile.ir import build
from eggtile.ir.dims import Dim, least, local_names
from eggtile.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, kind
from eggtile.ir.sized import provably

_ENDLESS = 2**31 - 1  # exporters write this or more for "to the end"
_NO_STEP = "the step cannot be 0"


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
    return np.broadcast_to(fill, extents(shape, "the shape"))


@operator("Shape")
def shape_of(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return of_sizes(x._shape[start:end])


@operator("Size")
def size_of(x: Any) -> Any:
    return of_size(math.prod(x._shape))


@operator("Range")
def range_(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    if kind(start.dtype) == "f":
        first, step = wide(start).reshape(()), wide(delta).reshape(())
        demand(step != 0, _NO_STEP)
        span = cast(wide(limit) - first, FLOAT64)  # as onnx's evaluator and ONNX Runtime divide
        count = clamped(entry(np.ceil(span / step).astype(INT64), "the length"))
        return cast(first + np.arange(count, like=start).astype(first.dtype) * step, start.dtype)
    first, last, step = (entry(x, "a bound of a range") for x in (start, limit, delta))
    demand(traced(step) != 0, _NO_STEP)
    is_known = isinstance(step, int) and not is_decided(first, last)
    if is_known and not is_unsure(-((first - last) // step)):
        return np.arange(first, last, step, dtype=start.dtype, like=start)
    first, span, stride = traced(first), traced(last), traced(step)
    span = span if known.is_zero(start) else span - first
    is_plain = isinstance(step, int) and step == 1  # so that it shares a name with its limit
    count = clamped(span if is_plain else -(-span // np.where(stride == 0, 1, stride)))
    return cast(first + positions(count) * stride, start.dtype)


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
    new = entries(shape, "the shape")
    for axis, n in enumerate([] if allowzero else new):
        if is_decided(n) and axis < x.ndim:
            new[axis] = np.where(n == 0, of_size(x._shape[axis]), n)
        elif not is_decided(n) and n == 0:
            new[axis] = x._shape[axis]
    if is_decided(*new) or _may_not_fit(x._shape, new):
        new = _decided_shape(math.prod(x._shape), new)
        x = conformed(x.reshape(-1), 0, math.prod(new))
    relate_reshape(x._shape, new)
    return x.reshape(new)


def _may_not_fit(old: Sequence[Any], new: list[Any]) -> bool:
    """Whether that is up to sizes that data decides."""
    size, given = math.prod(old), math.prod(n for n in new if n != -1)
    if not (local_names(size) or local_names(given)):
        return False
    return bool(size % given if -1 in new and given != 0 else size - given)


def _decided_shape(size: Any, asked: list[Any]) -> list[Any]:
    """For so many elements. Data may say which extent is the -1 that takes the rest."""
    unknown = [a for a, n in enumerate(asked) if is_decided(n) or n == -1]
    if not unknown:
        return asked
    given = product([np.where(n == -1, 1, n) for n in map(traced, asked)])
    rest = of_size(size) // np.maximum(given, 1)
    new = [np.where(n == -1, rest, n) for n in map(traced, asked)]
    blanks = reduce(np.add, [(traced(asked[a]) == -1).astype(INT64) for a in unknown])
    fits = (product(new) == of_size(size)) & (blanks <= np.minimum(given, 1))
    for axis in unknown:
        fits &= new[axis] >= 0
    fits &= product([n.astype(FLOAT64) for n in new]) < 2.0**62  # so that it has not wrapped around
    demand(fits, "the shape does not fit the number of elements")
    return [clamped(np.where(fits, new[a], 0)) if a in unknown else n for a, n in enumerate(asked)]


@operator("Flatten")
def flatten(x: Any, *, axis: int = 1) -> Any:
    axis = axis if axis == x.ndim else normalize_axis_index(axis, x.ndim)
    return x.reshape(math.prod(x._shape[:axis]), math.prod(x._shape[axis:]))


@operator("Squeeze")
def squeeze(x: Any, axes: Any = None) -> Any:
    if axes is None:
        for n in x._shape:
            if isinstance(n, Dim) and local_names(n):
                demand(traced(as_int(n)) != 1, "a Squeeze that names no axes meets a size of 1")
            elif isinstance(n, Dim):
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
    outline = np.broadcast_to(filled((), 0, BOOL), extents(shape, "the shape"))
    return np.broadcast_arrays(*aligned(x, outline))[0]


@operator("Tile")
def tile(x: Any, repeats: Any) -> Any:
    if len(counts := extents(repeats, "the repeats")) != x.ndim:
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
        return tuple(pieces(x, axis, extents(split, "the lengths")))
    n, count = x._shape[axis], num_outputs or outputs
    each = (n + count - 1) // count
    if isinstance(n, Dim):
        return tuple(pieces(x, axis, [each] * (count - 1) + [n - each * (count - 1)]))
    return tuple(along(x, axis, slice(i * each, (i + 1) * each)) for i in range(count))


@operator("Slice")
def slice_(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    first, last = entries(starts, "the start"), entries(ends, "the end")
    chosen = range(len(first)) if axes is None else numbers(axes, "the axes")
    strides = [1] * len(first) if steps is None else entries(steps, "the step")
    for start, end, axis, step in zip(first, last, chosen, strides, strict=True):
        n = x._shape[axis]
        if is_decided(step) or (is_decided(start, end) and step < 0):
            x = _stepped(x, axis, *map(traced, (start, end, step)))
            continue
        if isinstance(n, Dim):
            start, end = (_bound(at, step, far) for at, far in ((start, False), (end, True)))
        elif isinstance(start, int) and step < 0:
            start = max(start, -n)  # where Python would give nothing
        x = along(x, axis, slice(start, end, step))
    return x


def _stepped(x: Any, axis: int, start: Any, end: Any, step: Any) -> Any:
    """A slice whose direction or stride is left to the running program."""
    demand(step != 0, _NO_STEP)
    n, back = of_size(x._shape[axis]), (step < 0).astype(INT64)
    start, end = (np.where(at < 0, at + n, at) for at in (start, end))
    start, end = np.clip(start, 0, n - back), np.clip(end, -back, n - back)
    count = clamped(-((start - end) // np.where(step == 0, 1, step)), x._shape[axis])
    return taken(x, start + positions(count) * step, axis, 0)


def taken(x: Any, at: Any, axis: int, fill: Any) -> Any:
    """With `fill` for each index that is outside the axis, which may be empty."""
    axis = normalize_axis_index(axis, x.ndim)
    n, widths = of_size(x._shape[axis]), [(0, int(a == axis)) for a in range(x.ndim)]
    longer = read(np.pad(x, widths, constant_values=fill))
    return new_array(
        build.gather(longer, read(np.where((at >= 0) & (at < n), at, n)), axis % x.ndim)
    )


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
    widths = entries(paddings if pads is None else pads, "the padding")
    chosen = range(x.ndim) if axes is None else numbers(axes, "the axes")
    fill = value if value is not None and getattr(value, "_shape", ()) != (0,) else 0
    pairs, surplus = [[0, 0] for _ in range(x.ndim)], []
    for axis, *ends in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        if any(map(is_unsure, ends)):
            x = _padded_by_data(x, axis, traced(ends[0]), traced(ends[1]), mode, fill)
            continue
        low, high = (-n if isinstance(n, int) and n < 0 else 0 for n in ends)
        if mode == "constant" and provably(n := x._shape[axis], low + high):  # nothing is left
            x, pairs[axis] = along(x, axis, slice(0)), [0, n + sum(ends)]
        else:
            x = along(x, axis, slice(low, -high or None)) if low or high else x
            pairs[axis] = [ends[0] + low, ends[1] + high]
        if mode == "constant" and any(more := [*map(_shortfall, pairs[axis])]):
            pairs[axis] = [n + m for n, m in zip(pairs[axis], more, strict=True)]
            surplus.append((axis, slice(more[0], -more[1] or None)))
    if mode != "constant":
        return np.pad(x, pairs, mode)  # type: ignore[call-overload]
    x = np.pad(x, pairs, constant_values=fill) if x.ndim else x
    for axis, kept in surplus:
        x = along(x, axis, kept)
    return x


def _shortfall(width: Any) -> int:
    """How far below 0 a named width can be, as `n - 5` can. So much more is padded and cropped."""
    lowest = least(width, {}) if isinstance(width, Dim) else 0
    return int(-lowest) if -math.inf < lowest < 0 else 0


def _padded_by_data(x: Any, axis: int, before: Any, after: Any, mode: str, fill: Any) -> Any:
    n = of_size(x._shape[axis])
    at = positions(extent(n + before + after, "the padded extent")) - before
    if mode == "constant":
        return taken(x, at, axis, fill)
    first = np.maximum(-before, 0)  # what is cropped is not copied
    kept, at = n - first - np.maximum(-after, 0), at - first
    demand((kept > 0) | (n + before + after == 0), f"padding in mode {mode!r} needs an element")
    if mode == "edge":
        at = np.clip(at, 0, kept - 1)
    elif mode == "wrap":
        at = at % np.maximum(kept, 1)
    elif mode == "reflect":
        at = kept - 1 - np.abs(at % np.maximum(2 * kept - 2, 1) - (kept - 1))
    else:
        raise InvalidValue(located(f"the mode of padding cannot be {mode!r}"))
    return taken(x, first + at, axis, 0)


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

"""`np.pad`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidType, Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.extents import is_named
from eggtile.frontends.numpy.arrays.operands import (
    cast,
    implements,
    in_c_order,
    new_array,
    read,
    static,
)
from eggtile.frontends.numpy.functions.joining import resized, run, select
from eggtile.frontends.numpy.functions.views import along
from eggtile.frontends.requirements import assume, require
from eggtile.ir import build
from eggtile.ir.dtypes import NDArray
from eggtile.ir.sized import fixed, varies
from eggtile.ir.tensor import Tensor

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")
_COMPUTING_MODES = ("maximum", "minimum", "mean", "linear_ramp")


@implements(np.pad)
def pad(
    array: Array,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
) -> Array:
    x = read(array)
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(a, x.rank): width for a, width in pad_width.items()}
        pad_width = [np.broadcast_to(_widths(by_axis.get(a, 0)), 2).tolist() for a in range(x.rank)]
    widths = _widths(pad_width)
    for width in widths.ravel().tolist():
        require(0, width, "value", "np.pad's widths cannot be negative. Slice to shorten.")
    pairs = np.broadcast_to(widths, (x.rank, 2)).tolist()
    if mode in ("constant", "empty"):
        x = _pad_with_values(x, pairs, constant_values)
    elif mode in _COPYING_MODES:
        for axis, (before, after) in enumerate(pairs):
            if varies(x.shape[axis], before, after):
                low_end, high_end = (
                    _border(x, axis, before, mode),
                    _border(x, axis, after, mode, True),
                )
                x = build.concatenate([low_end, x, high_end], axis)
            elif before or after:
                source = np.pad(np.arange(fixed(x.shape[axis])), (before, after), mode)
                low, high = source[:before], source[before + x.shape[axis] :]
                x = build.concatenate([select(x, low, axis), x, select(x, high, axis)], axis)
    elif mode in _COMPUTING_MODES:
        ends = new_array(build.broadcast(read(end_values), (x.rank, 2)))
        for axis, pair in enumerate(pairs):
            low_end, high_end = (
                _computed_border(new_array(x), axis, width, mode, side, ends[axis, side])
                for side, width in enumerate(pair)
            )
            x = build.concatenate([low_end, x, high_end], axis)
    else:
        listed = ", ".join(("constant", *_COPYING_MODES, *_COMPUTING_MODES))
        raise Unsupported(located(f"np.pad's mode {mode!r} is not supported. Use {listed}."))
    return new_array(x, in_c_order(array))


def _widths(given: Any) -> NDArray:
    def nested(value: Any) -> Any:
        if isinstance(value, list | tuple | np.ndarray):
            return [*map(nested, value)]
        return extent(value)

    if is_named(given):
        return np.array(nested(given), object)
    widths = np.asarray(static(given))
    if widths.dtype.kind != "i":
        raise InvalidType(located("np.pad's widths must be integers"))
    return widths


def _border(x: Tensor, axis: int, width: int, mode: str, after: bool = False) -> Tensor:
    """What a copying mode puts on one side, as long as it need not go over the axis twice."""
    n, what = x.shape[axis], f"padding by {width} in mode {mode!r}"
    if width == 0:
        return run(x, axis, 0, 0)
    uses = width if varies(width) else 1
    require(uses, n * uses, "value", f"{what} needs {n} >= 1")
    if mode == "edge":
        return run(x, axis, n - 1 if after else 0, width, 0)
    skipped = int(mode == "reflect")
    assume(width + skipped, n, what)
    if mode == "wrap":
        return run(x, axis, 0 if after else n - width, width)
    return run(x, axis, n - 1 - skipped if after else width - 1 + skipped, width, -1)


def _computed_border(a: Any, axis: int, width: int, mode: str, side: int, end: Any) -> Tensor:
    if mode == "linear_ramp":
        edge = a[along(axis, -side)]
        ramp = np.linspace(end, edge, width, endpoint=False, dtype=a.dtype, axis=axis)
        return read(np.flip(ramp, axis) if side else ramp)
    value = getattr(a, mode if mode == "mean" else mode[:3])(axis, keepdims=True)
    value = np.rint(value) if mode == "mean" and a.dtype.kind in "iu" else value
    return build.broadcast(read(value, a.dtype), resized(a._shape, axis, width))


def _pad_with_values(x: Tensor, widths: Sequence[Sequence[int]], given: Any) -> Tensor:
    values = cast(read(given), x.dtype)
    if values.size == 1:
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True))
        ground = build.broadcast(build.reshape(values, ()), shape)
        return build.update(ground, x, [before for before, _ in widths])
    table = new_array(build.broadcast(values, (x.rank, 2)))
    for axis, pair in enumerate(widths):
        low, high = (
            build.broadcast(read(table[axis, side]), resized(x.shape, axis, width))
            for side, width in enumerate(pair)
        )
        x = build.concatenate([low, x, high], axis)
    return x

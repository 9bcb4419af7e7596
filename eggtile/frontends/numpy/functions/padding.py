"""`np.pad`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidType, Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.extents import is_from_data, is_named, with_sizes
from eggtile.frontends.numpy.arrays.operands import (
    cast,
    implements,
    in_c_order,
    new_array,
    read,
    static,
)
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.joining import resized, run, select
from eggtile.frontends.numpy.functions.picking import gather
from eggtile.frontends.numpy.functions.views import along
from eggtile.frontends.requirements import assume, require
from eggtile.frontends.sizes import natural
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.dtypes import NDArray
from eggtile.ir.sized import Extent, fixed, varies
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
    pairs: Any = [[*map(natural, pair)] for pair in np.broadcast_to(widths, (x.rank, 2)).tolist()]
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
        return extent(with_sizes(value, "np.pad's widths cannot be negative"))

    if is_named(given) or is_from_data(given):
        return np.array(nested(given), object)
    widths = np.asarray(static(given))
    if widths.dtype.kind != "i":
        raise InvalidType(located("np.pad's widths must be integers"))
    return widths


def _border(x: Tensor, axis: int, width: Extent, mode: str, after: bool = False) -> Tensor:
    """What a copying mode puts on one side, as long as it need not go over the axis twice."""
    n, what = x.shape[axis], f"padding by {width} in mode {mode!r}"
    if width == 0:
        return run(x, axis, 0, 0)
    uses = width if varies(width) else 1
    require(uses, n * uses, "value", f"{what} needs {n} >= 1")
    if is_of_data(n, width):
        at = apply("add", build.iota(width), n if after else -width)
        return gather(x, [_folded(at, n, mode)], axis)
    if mode == "edge":
        return run(x, axis, n - 1 if after else 0, width, 0)
    skipped = int(mode == "reflect")
    assume(width + skipped, n, what)
    if mode == "wrap":
        return run(x, axis, 0 if after else n - width, width)
    return run(x, axis, n - 1 - skipped if after else width - 1 + skipped, width, -1)


def _folded(at: Tensor, n: Extent, mode: str) -> Tensor:
    """The element that a mode copies to each position, however far outside that is."""
    if mode == "edge":
        return apply("minimum", apply("maximum", at, 0), n - 1)
    if mode == "wrap":
        return apply("remainder", at, n)
    period = 2 * n - 2 * (mode == "reflect")
    at = apply("remainder", at, period)  # which is 0 if that is
    return apply("minimum", at, apply("subtract", period - (mode == "symmetric"), at))


def _computed_border(a: Any, axis: int, width: Any, mode: str, side: int, end: Any) -> Tensor:
    if mode == "linear_ramp":
        edge = a[along(axis, -side)]
        ramp = np.linspace(end, edge, width, endpoint=False, dtype=a.dtype, axis=axis)
        return read(np.flip(ramp, axis) if side else ramp)
    value = getattr(a, mode if mode == "mean" else mode[:3])(axis, keepdims=True)
    value = np.rint(value) if mode == "mean" and a.dtype.kind in "iu" else value
    return build.broadcast(read(value, a.dtype), resized(a._shape, axis, width))


def _pad_with_values(x: Tensor, widths: Sequence[Sequence[Extent]], given: Any) -> Tensor:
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

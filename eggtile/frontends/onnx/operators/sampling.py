"""Reading images at places that are data."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.onnx.agreement import conformed
from eggtile.frontends.onnx.known import of_size, positions
from eggtile.frontends.onnx.operators.convolution import per_channel, placement
from eggtile.frontends.onnx.operators.resize import cubic
from eggtile.frontends.onnx.table import cast, operator, rounded_once, wide
from eggtile.ir.dtypes import INT64, kind

Taps = list[tuple[Any, Any]]  # along one axis: whole places, as floats, and their weights


def _taps(at: Any, mode: str) -> Taps:
    if mode == "nearest":
        return [(np.rint(at), None)]
    low = np.floor(at)
    if mode == "linear":
        return [(low, 1 - (at - low)), (low + 1, at - low)]
    if mode != "cubic":
        raise InvalidValue(located(f"the mode cannot be {mode!r}"))
    return [(low + n, cubic(at - low - n, -0.75)) for n in range(-1, 3)]


def _terms(x: Any, lead: Sequence[Any], axes: Sequence[Taps], zeros: bool) -> list[Any]:
    """The weighted corners of x[*lead, *places]. Outside it is 0, or else the nearest edge."""
    terms = []
    for corner in itertools.product(*axes):
        index, inside = list(lead), []
        for (at, _), n in zip(corner, x._shape[len(lead) :], strict=False):
            last = of_size(n - 1, at.dtype)
            index.append(np.fmin(np.fmax(at, 0), last).astype(INT64))
            inside.append((at >= 0) & (at <= last))
        y = x[tuple(index)]
        rest = (..., *[None] * (x.ndim - len(index)))
        if zeros:
            y = np.where(reduce(np.logical_and, inside)[rest], y, y.dtype.type(0))
        if weights := [w for _, w in corner if w is not None]:
            y = y * reduce(np.multiply, weights)[rest]
        terms.append(y)
    return terms


def _reflected(at: Any, low: Any, high: Any) -> Any:
    span = high - low
    return np.where(span > 0, high - np.abs((at - low) % (2 * span) - span), low)


@operator("GridSample")
def grid_sample(
    x: Any, grid: Any, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Any:
    mode, grid, axes = mode.removeprefix("bi"), wide(conformed(grid, 0, x._shape[0])), []
    if padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidValue(located(f"padding_mode cannot be {padding_mode!r}"))
    for axis, extent in enumerate(x._shape[2:]):
        n, at = of_size(extent, grid.dtype), grid[..., ~axis] + 1
        at = at / 2 * (n - 1) if align_corners else (at * n - 1) / 2
        margin = 0 if align_corners else 0.5
        taps = _taps(at, mode)
        if padding_mode == "reflection":
            taps = [(np.rint(_reflected(tap, -margin, n - 1 + margin)), w) for tap, w in taps]
        axes.append(taps)
    image = np.moveaxis(wide(x), 1, -1)
    image = image if kind(x.dtype) == "f" or mode == "nearest" else image.astype(grid.dtype)
    batch = positions(x._shape[0], 0, grid.ndim - 1)
    y = reduce(np.add, _terms(image, [batch], axes, padding_mode == "zeros"))
    return cast(np.moveaxis(y, -1, 1), x.dtype)


@operator("DeformConv")
@rounded_once
def deform_conv(
    x: Any,
    w: Any,
    offsets: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Any = None,
    **window: Any,
) -> Any:
    (batch, channels, *space), (outputs, _, *kernel) = x._shape, w._shape
    rank, places = len(space), offsets._shape[2:]
    strides, pads, dilations = placement(space, kernel, **window).values()
    offsets = offsets.reshape(batch, offset_group, *kernel, rank, *places)
    axes, whole = [], 2 + 2 * rank
    for a in range(rank):
        tap = positions(kernel[a], 2 + a, whole) * dilations[a]
        at = tap + positions(places[a], 2 + rank + a, whole) * strides[a] - pads[a][0]
        axes.append(_taps(at.astype(x.dtype) + np.take(offsets, a, 2 + rank), "linear"))
    image = np.moveaxis(x.reshape(batch, offset_group, channels // offset_group, *space), 2, -1)
    lead = positions(batch, 0, whole), positions(offset_group, 1, whole)
    seen = reduce(np.add, _terms(image, lead, axes, zeros=True))
    seen = seen if mask is None else seen * mask.reshape(*seen._shape[:-1], 1)
    depth = channels // group * math.prod(kernel)
    columns = np.moveaxis(seen, -1, 2).reshape(batch, group, depth, math.prod(places))
    y = (w.reshape(group, outputs // group, depth) @ columns).reshape(batch, outputs, *places)
    return y if bias is None else y + per_channel(bias, y.ndim)

"""Pooling, and undoing it."""

import math
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.layers import pooling
from eggtile.frontends.onnx.decided import extents
from eggtile.frontends.onnx.known import filled, positions
from eggtile.frontends.onnx.operators.convolution import placement
from eggtile.frontends.onnx.table import operator, rounded_once
from eggtile.ir.ops import identity


def _window(x: Any, kernel_shape: list[int], ceil_mode: int = 0, **window: Any) -> dict[str, Any]:
    ceil = bool(ceil_mode) and window.get("auto_pad", "NOTSET") in ("NOTSET", "")
    placed = placement(x._shape[2:], kernel_shape, **window)
    return {"kernel": kernel_shape, "ceil": ceil, **placed}


def _space(x: Any) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@operator("MaxPool")
def max_pool(x: Any, *, storage_order: int = 0, outputs: int, **attributes: Any) -> Any:
    window = _window(x, **attributes)
    y = pooling.max_pool(x, **window)
    if outputs < 2:
        return y
    at = positions(math.prod(x._shape))
    if storage_order:  # by columns within each image
        at = at.reshape(*x._shape[:2], *x._shape[:1:-1]).transpose(0, 1, *_space(x)[::-1])
    seen, places = (
        pooling.windows(a, fill=fill, **window).reshape(*y._shape, math.prod(window["kernel"]))
        for a, fill in ((x, identity("maximum", x.dtype)), (at.reshape(x._shape), -1))
    )
    first = (((seen == y[..., None]) | (seen != seen)) & (places >= 0)).argmax(-1, keepdims=True)
    return y, np.take_along_axis(places, first, -1)[..., 0]


@operator("AveragePool")
@rounded_once
def average_pool(x: Any, *, count_include_pad: int = 0, **attributes: Any) -> Any:
    window = _window(x, **attributes)
    if count_include_pad and window["ceil"] and max(window["dilations"]) > 1:
        raise Unsupported(
            located(
                "with dilations, ceil_mode and count_include_pad together, ONNX's tests and ONNX "
                "Runtime count the last window differently. Use Pad before the pooling."
            )
        )
    return pooling.average_pool(x, count_padding=bool(count_include_pad), **window)


@operator("LpPool")
@rounded_once
def lp_pool(x: Any, *, p: float = 2, **attributes: Any) -> Any:
    powers = pooling.windows(np.abs(x) ** p, fill=0, **_window(x, **attributes))
    return powers.sum(tuple(range(x.ndim, powers.ndim))) ** (1 / p)


@operator("GlobalAveragePool")
@rounded_once
def global_average_pool(x: Any) -> Any:
    return x.mean(_space(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return x.max(_space(x), keepdims=True)


@operator("GlobalLpPool")
@rounded_once
def global_lp_pool(x: Any, *, p: float = 2) -> Any:
    return (np.abs(x) ** p).sum(_space(x), keepdims=True) ** (1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Any, indices: Any, output_shape: Any = None, *, kernel_shape: list[int], **window: Any
) -> Any:
    placed = placement(x._shape[2:], kernel_shape, **window)
    axes = zip(x._shape[2:], kernel_shape, placed["strides"], placed["pads"], strict=True)
    shape = [*x._shape[:2], *((n - 1) * s + k - sum(pair) for n, k, s, pair in axes)]
    shape = shape if output_shape is None else extents(output_shape, "the shape")
    y = filled([math.prod(shape)], 0, x.dtype)
    y[indices] = x
    return y.reshape(shape)

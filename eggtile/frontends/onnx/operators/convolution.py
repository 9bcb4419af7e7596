"""Convolutions, and the attributes that place a sliding window."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.layers.convolution import convolve, convolve_transposed
from eggtile.frontends.onnx.agreement import conformed
from eggtile.frontends.onnx.known import filled, numbers, sizes
from eggtile.frontends.onnx.table import cast, operator, wide
from eggtile.ir.sized import provably

Ints = Sequence[int] | None


def placement(
    space: Sequence[Any],
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
) -> dict[str, Any]:
    """The `strides`, `pads` and `dilations` of eggtile/frontends/layers."""
    rank = len(space)
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise InvalidValue(located(f"the window's attributes do not fit {rank} axes of space"))
    if min([*kernel, *strides, *dilations], default=1) < 1:
        raise InvalidValue(located("a window's size, strides and dilations must be positive"))
    if auto_pad not in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InvalidValue(located(f"auto_pad cannot be {auto_pad!r}"))
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad == "VALID":
        pairs = [(0, 0)] * rank
    elif auto_pad.startswith("SAME"):
        axes = zip(space, kernel, strides, dilations, strict=True)
        totals = [((n + s - 1) // s - 1) * s + (k - 1) * d + 1 - n for n, k, s, d in axes]
        pairs = [_halves(0 if provably(n, 0) else n, auto_pad == "SAME_UPPER") for n in totals]
    return {"strides": strides, "pads": pairs, "dilations": dilations}


def _halves(n: Any, more_after: bool) -> tuple[Any, Any]:
    return (n // 2, n - n // 2) if more_after else (n - n // 2, n // 2)


def per_channel(x: Any, rank: int) -> Any:
    """A vector or a scalar, to broadcast along axis 1 of an image with so many axes."""
    return x.reshape(x._shape + (1,) * (rank - 1 - x.ndim)) if x.ndim else x


def _biased(y: Any, bias: Any) -> Any:
    return y if bias is None else y + per_channel(wide(bias), y.ndim)


@operator("Conv")
def conv(
    x: Any, w: Any, bias: Any = None, *, group: int = 1, kernel_shape: Ints = None, **window: Any
) -> Any:
    x = conformed(x, 1, w._shape[1] * group)
    y = convolve(wide(x), wide(w), groups=group, **placement(x._shape[2:], w._shape[2:], **window))
    return cast(_biased(y, bias), x.dtype)


@operator("ConvTranspose")
def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    auto_pad: str = "NOTSET",
    **window: Any,
) -> Any:
    x = conformed(x, 1, w._shape[0])
    space, kernel = x._shape[2:], w._shape[2:]
    placed = placement(space, kernel, **window)
    more = output_padding or [0] * len(space)
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(space, kernel, placed["strides"], placed["dilations"], more, strict=True))
        wanted = output_shape[-len(space) :] if output_shape else [n * s for n, _, s, *_ in axes]
        whole = [(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in axes]
        spare = [a - b for a, b in zip(whole, wanted, strict=True)]
        upper = auto_pad == "SAME_UPPER"
        placed["pads"] = [(0, n) if provably(n, 0) else _halves(n, upper) for n in spare]
    y = convolve_transposed(wide(x), wide(w), groups=group, output_padding=more, **placed)
    return cast(_biased(y, bias), x.dtype)


@operator("Col2Im")
def col2im(x: Any, image_shape: Any, block_shape: Any, **window: Any) -> Any:
    space, kernel = sizes(image_shape, "the image's shape"), numbers(block_shape, "the block")
    placed = placement(space, kernel, **window)
    strides, pads, dilations = placed.values()
    padded = [n + sum(pair) for n, pair in zip(space, pads, strict=True)]
    axes = list(zip(padded, kernel, strides, dilations, strict=True))
    places = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in axes]
    lead = x._shape[0], x._shape[1] // math.prod(kernel)
    blocks, y = x.reshape(*lead, *kernel, *places), filled((*lead, *padded), 0, x.dtype)
    for tap in np.ndindex(*kernel):
        steps = zip(tap, places, strides, dilations, strict=True)
        y[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps))] += blocks[
            (slice(None), slice(None), *tap)
        ]
    return y[(..., *(slice(low, low + n) for n, (low, _) in zip(space, pads, strict=True)))]

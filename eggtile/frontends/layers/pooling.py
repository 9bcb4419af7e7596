"""Reductions over sliding windows. With `ceil`, the last window may overhang the padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.frontends.layers.sliding import Pads, channels_first, channels_last, padded, slide
from eggtile.ir.ops import identity


def windows(
    x: Any,
    kernel: Sequence[int],
    *,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    fill: Any,
    ceil: bool = False,
) -> Any:
    """(batch, channels, *places, *kernel), with `fill` outside the image."""
    pads = _overhung(kernel, strides, pads, dilations) if ceil else pads
    return channels_first(slide(padded(channels_last(x), pads, fill), kernel, strides, dilations))


def max_pool(
    x: Any,
    kernel: Sequence[int],
    *,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    ceil: bool = False,
) -> Any:
    pads = _overhung(kernel, strides, pads, dilations) if ceil else pads
    image = padded(channels_last(x), pads, identity("maximum", x.dtype))
    return channels_first(slide(image, kernel, strides, dilations).max(_taps(kernel)))


def average_pool(
    x: Any,
    kernel: Sequence[int],
    *,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    ceil: bool = False,
    count_padding: bool = True,
) -> Any:
    """What overhangs the padding never counts."""
    whole = _overhung(kernel, strides, pads, dilations) if ceil else pads
    dtype = np.promote_types(x.dtype, np.float32)

    def total(image: Any, pads: Pads) -> Any:
        return slide(padded(image, pads), kernel, strides, dilations).sum(_taps(kernel))

    sums = total(channels_last(x).astype(dtype), whole)
    counted = pads if count_padding else [(0, 0)] * len(kernel)
    rest = [(a - c, b - d) for (a, b), (c, d) in zip(whole, counted, strict=True)]
    counts: Any = math.prod(kernel)
    if any(not isinstance(n, int) or n for pair in rest for n in pair):
        ones = np.ones_like(sums, shape=(1, *x.shape[2:], 1))
        counts = total(padded(ones, counted, 1), rest)
    return channels_first((sums / counts).astype(x.dtype))


def _taps(kernel: Sequence[int]) -> tuple[int, ...]:
    return tuple(range(-1 - len(kernel), -1))


def _overhung(
    kernel: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int]
) -> Pads:
    """Enough padding for a last window that does not fit, if it starts before the image ends."""
    found = []
    for k, s, (before, after), d in zip(kernel, strides, pads, dilations, strict=True):
        span = (k - 1) * d + 1
        found.append((before, max(after, min(after + s - 1, span - 1))))
    return found

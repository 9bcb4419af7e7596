"""Convolutions, as products of sliding windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.layers.sliding import Pads, channels_first, channels_last, padded, slide


def convolve(
    x: Any, w: Any, *, strides: Sequence[int], pads: Pads, dilations: Sequence[int], groups: int = 1
) -> Any:
    """`w` is (outputs, channels / groups, *kernel). Both have one dtype."""
    outputs, channels, *kernel = w.shape
    if x.ndim != w.ndim or x.shape[1] != channels * groups or outputs % groups:
        raise InvalidValue(
            located(f"cannot convolve {x.shape} with weights {w.shape} in {groups} groups")
        )
    patches = slide(padded(channels_last(x), pads), kernel, strides, dilations)
    places, depth = patches.shape[: x.ndim - 1], math.prod(kernel) * channels
    w = np.moveaxis(w, (1, 0), (-2, -1))
    if groups == 1:
        return channels_first(patches.reshape(*places, depth) @ w.reshape(depth, outputs))
    each = outputs // groups
    if channels == 1:  # a product for each channel would leave the lanes empty
        terms = np.repeat(patches, each, -1) * w[..., 0, :]
        return channels_first(terms.sum(tuple(range(-1 - len(kernel), -1)), dtype=x.dtype))
    matrices = np.moveaxis(w.reshape(*[1] * len(kernel), depth, groups, each), -2, 0)
    y = _grouped(patches, len(places), groups) @ matrices
    return channels_first(np.moveaxis(y, 0, -2).reshape(*places, outputs))


def _grouped(patches: Any, rank: int, groups: int) -> Any:
    """(*places, *kernel, channels) as (groups, *places, depth); `rank` counts the places' axes."""
    split = patches.reshape(*patches.shape[:-1], groups, patches.shape[-1] // groups)
    depth = math.prod(patches.shape[rank:]) // groups
    return np.moveaxis(split, -2, 0).reshape(groups, *patches.shape[:rank], depth)


def convolve_transposed(
    x: Any,
    w: Any,
    *,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
    output_padding: Sequence[Any] | None = None,
) -> Any:
    """The gradient of `convolve` by its image. `w` is (channels, outputs / groups, *kernel).

    Each place within a stride meets its own share of the kernel. Those shares are the output
    channels of one plain convolution, so no product is spent on inserted zeros.
    """
    channels, each, *kernel = w.shape
    rank, outputs = len(kernel), each * groups
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    taps = [-(-span // s) for span, s in zip(spans, strides, strict=True)]
    split = [n for pair in zip(taps, strides, strict=True) for n in pair]
    dense: Any = np.zeros_like(
        w, shape=(channels, each, *(t * s for t, s in zip(taps, strides, strict=True)))
    )
    dense[(..., *(slice(0, span, d) for span, d in zip(spans, dilations, strict=True)))] = w
    shares = dense.reshape(groups, channels // groups, each, *split)
    shares = np.flip(shares, tuple(range(3, shares.ndim, 2)))
    shares = shares.transpose(0, *range(4, shares.ndim, 2), 2, 1, *range(3, shares.ndim, 2))
    shares = shares.reshape(outputs * math.prod(strides), channels // groups, *taps)
    ones, full = [1] * rank, [(t - 1, t - 1) for t in taps]
    y = channels_last(convolve(x, shares, strides=ones, pads=full, dilations=ones, groups=groups))
    batch, *places = y._shape[:-1]
    y = y.reshape(batch, *places, groups, *strides, each)
    interleaved = [a for n in range(1, rank + 1) for a in (n, n + rank + 1)]
    y = y.transpose(0, *interleaved, rank + 1, y.ndim - 1)
    y = y.reshape(batch, *(n * s for n, s in zip(places, strides, strict=True)), outputs)
    ends = zip(pads, output_padding or [0] * rank, spans, taps, strides, strict=True)
    crops = [(-before, more - after + span - t * s) for (before, after), more, span, t, s in ends]
    return channels_first(padded(y, crops))


def weight_gradient(
    x: Any,
    dy: Any,
    kernel: Sequence[int],
    *,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Any:
    """The gradient of `convolve` by its weights, given that by its result."""
    channels, outputs = x.shape[1] // groups, dy.shape[1]
    patches = slide(padded(channels_last(x), pads), kernel, strides, dilations)
    dy, rank = channels_last(dy), x.ndim - 1
    patches = patches[tuple(slice(None, n) for n in dy.shape[:-1])]
    if channels == 1 and outputs == groups:
        terms = patches * np.expand_dims(dy, tuple(range(rank, patches.ndim - 1)))
        return np.moveaxis(terms.sum(tuple(range(rank)), dtype=x.dtype), -1, 0)[:, None]
    rows = math.prod(dy.shape[:-1])
    left = dy.reshape(rows, groups, outputs // groups).transpose(1, 2, 0)
    right = _grouped(patches, rank, groups).reshape(groups, rows, math.prod(kernel) * channels)
    return channels_first((left @ right).reshape(outputs, *kernel, channels))

"""Pooling and its gradients."""

import math
from functools import partial
from typing import Any

import numpy as np

from eggtile.frontends.layers import pooling
from eggtile.frontends.torch.table import along, count_to, defines, each, filled, fresh, to, wide
from eggtile.ir.dtypes import INT32
from eggtile.ir.ops import identity

_NOWHERE = 2**31 - 1


def _geometry(
    rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> dict[str, Any]:
    return {
        "kernel": each(kernel, rank),
        "strides": each(stride or kernel, rank),
        "pads": [(n, n) for n in each(padding, rank)],
        "dilations": each(dilation, rank),
        "ceil": ceil,
    }


def _batched(x: Any, rank: int) -> Any:
    return x[None] if x.ndim == rank + 1 else x


def max_pool(
    rank: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil: bool = False,
) -> tuple[Any, Any]:
    """The maxima, and where each is in its flattened image: the first, or else the last NaN."""
    image, geometry = _batched(x, rank), _geometry(rank, kernel, stride, padding, dilation, ceil)
    best = pooling.max_pool(image, **geometry)
    shape, space = (*x.shape[:-rank], *best.shape[2:]), x.shape[-rank:]

    def positions() -> Any:
        taps = tuple(range(-rank, 0))
        seen = pooling.windows(image, fill=identity("maximum", x.dtype), **geometry)
        places = to(count_to(math.prod(space)), INT32).reshape(1, 1, *space)
        places = pooling.windows(places, fill=_NOWHERE, **geometry)
        ranks = np.where(seen == np.expand_dims(best, taps), places, _NOWHERE)
        return abs(np.where(np.isnan(seen), -places, ranks).min(taps)).reshape(shape)

    return best.reshape(shape), positions


def max_pool_backward(rank: int, dy: Any, x: Any, *rest: Any) -> Any:
    dy, planes, area = wide(dy), math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
    starts = (count_to(planes) * area).reshape(*x.shape[:-rank], *[1] * rank)
    dx = fresh(filled([x.size], 0, dy.dtype))
    np.add.at(dx, starts + rest[-1], dy)
    return dx.reshape(x.shape)


def _range_sums(x: Any, axis: int, first: Any, end: Any, most: int) -> Any:
    """For each i, the sum of x[first[i] : end[i]] along an axis, of `most` elements at most."""
    index = first[:, None] + count_to(most)
    x = np.moveaxis(x, axis, -1)
    terms = np.where(index < end[:, None], np.take(x, index, -1, mode="clip"), 0)
    return np.moveaxis(terms.sum(-1), -1, axis)


def _divided(y: Any, sizes: Any, geometry: dict[str, Any], count_padding: bool) -> Any:
    """By the number of elements that each window counts."""
    rank = len(sizes)
    axes = zip(sizes, *(geometry[name] for name in ("kernel", "strides", "pads")), strict=True)
    counts = 1
    for axis, (n, k, s, (p, _)) in enumerate(axes, -rank):
        start, margin = count_to(y.shape[axis]) * s - p, p if count_padding else 0
        count = np.minimum(start + k, n + margin) - np.maximum(start, -margin)
        counts = counts * along(count, axis, rank)
    return y / to(counts, y.dtype)


def average_pool(
    rank: int,
    x: Any,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    image, geometry = _batched(wide(x), rank), _geometry(rank, kernel, stride, padding, 1, ceil)
    if divisor is None:
        y = pooling.average_pool(image, count_padding=count_padding, **geometry)
    else:
        y = pooling.windows(image, fill=0, **geometry).sum(tuple(range(-rank, 0))) / divisor
    return y.reshape(*x.shape[:-rank], *y.shape[2:])


def average_pool_backward(
    rank: int,
    dy: Any,
    x: Any,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    count_padding: bool,
    divisor: int | None,
) -> Any:
    geometry, space = _geometry(rank, kernel, stride, padding, 1, ceil), x.shape[-rank:]
    dx = wide(dy) / divisor if divisor else _divided(wide(dy), space, geometry, count_padding)
    axes = zip(space, *(geometry[name] for name in ("kernel", "strides", "pads")), strict=True)
    for axis, (n, k, s, (p, _)) in enumerate(axes, -rank):
        at = count_to(n) + p
        first, end = np.maximum((at - k) // s + 1, 0), np.minimum(at // s + 1, dy.shape[axis])
        dx = _range_sums(dx, axis, first, end, -(-k // s))
    return dx


def _bins(n: int, count: int) -> tuple[Any, Any, int]:
    """Where each of `count` bins over `n` elements starts and ends, and a bound on their lengths.
    With the two swapped, it gives the bins that each element is in."""
    i = count_to(count)
    return i * n // count, ((i + 1) * n + count - 1) // count, n // count + 2


def adaptive_average_pool(x: Any, sizes: list[int]) -> Any:
    x = wide(x)
    for axis, count in enumerate(sizes, x.ndim - len(sizes)):
        n = x.shape[axis]
        if isinstance(n, int) and count and n % count == 0:
            x = x.reshape(*x.shape[:axis], count, n // count, *x.shape[axis + 1 :]).mean(axis + 1)
        else:
            first, end, most = _bins(n, count)
            x = _range_sums(x, axis, first, end, most)
            x = x / along(to(end - first, x.dtype), axis, x.ndim)
    return x


def adaptive_average_pool_backward(rank: int, dy: Any, x: Any) -> Any:
    dx = wide(dy)
    for axis in range(-rank, 0):
        n, count = x.shape[axis], dy.shape[axis]
        first, end, _ = _bins(n, count)
        dx = dx / along(to(end - first, dx.dtype), axis, x.ndim)
        dx = _range_sums(dx, axis, *_bins(count, n))
    return dx


for _rank in 2, 3:
    defines(f"max_pool{_rank}d_with_indices")(partial(max_pool, _rank))
    defines(f"max_pool{_rank}d_with_indices_backward")(partial(max_pool_backward, _rank))
    defines(f"adaptive_max_pool{_rank}d_backward")(partial(max_pool_backward, _rank))
    defines(f"avg_pool{_rank}d")(partial(average_pool, _rank))
    defines(f"avg_pool{_rank}d_backward")(partial(average_pool_backward, _rank))
    defines(f"_adaptive_avg_pool{_rank}d")(adaptive_average_pool)
    defines(f"_adaptive_avg_pool{_rank}d_backward")(partial(adaptive_average_pool_backward, _rank))

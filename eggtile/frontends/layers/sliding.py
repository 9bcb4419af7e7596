"""Windows that slide over images whose channels have been moved last."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Pads: TypeAlias = Sequence[tuple[Any, Any]]


def channels_last(x: Any) -> Any:
    """Channels fill vectors whatever an image's size. Rules cancel these moves between layers."""
    return np.moveaxis(x, 1, -1)


def channels_first(x: Any) -> Any:
    return np.moveaxis(x, -1, 1)


def padded(x: Any, pads: Pads, fill: Any = 0) -> Any:
    """`x` is (batch, *space, channels)."""

    def crops(n: Any) -> bool:
        return isinstance(n, int | np.integer) and bool(n < 0)

    wider = [tuple(0 if crops(n) else n for n in pair) for pair in pads]
    x = np.pad(x, [(0, 0), *wider, (0, 0)], constant_values=fill)
    kept = (slice(-a if crops(a) else None, b if crops(b) else None) for a, b in pads)
    return x[(slice(None), *kept)]


def slide(x: Any, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Any:
    """(batch, *space, channels) as (batch, *places, *kernel, channels)."""
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = sliding_window_view(x, spans, axis=tuple(range(1, x.ndim - 1)))
    steps = (slice(None, None, step) for step in (1, *strides, 1, *dilations))
    return np.moveaxis(view[tuple(steps)], x.ndim - 1, -1)

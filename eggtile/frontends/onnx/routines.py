"""What ONNX's operators leave to NumPy: functions of plain arrays, which run as library steps.

Saved programs call these by name, and may do so where the onnx package is missing. So each keeps
its name, its parameters and this module.
"""

from typing import Any

import numpy as np

from eggtile.errors import InvalidValue
from eggtile.ir.calling import as_complex
from eggtile.ir.dtypes import INT64, NDArray

_FEW = 4  # a selection comes before the sort if the axis is so many times longer
_BOXES = 128  # that are compared with the better ones at a time


def generator(seed: int) -> np.random.Generator:
    """With the bits of `RandomState(seed)`, which onnx's own evaluator draws from."""
    bits: Any = np.random.MT19937()
    bits.state = np.random.RandomState(seed).get_state(legacy=False)
    return np.random.Generator(bits)


def drawn(source: Any, method: str, shape: tuple[int, ...], dtype: str) -> NDArray:
    """With no `source`, each call has fresh entropy, in a forked process too."""
    return np.asarray(getattr(source or np.random.default_rng(), method)(shape, dtype))


def fourier(x: NDArray, length: int, axis: int, inverse: bool, onesided: bool) -> NDArray:
    """The last axis has the real part, and any imaginary one."""
    if length < 1:
        raise InvalidValue(f"a DFT cannot have the length {length}")
    is_real = x.shape[-1] == 1
    signal = x[..., 0] if is_real else as_complex(x)
    y: NDArray
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    if inverse:
        y = np.fft.ifft(signal, length, axis)
    elif is_real and onesided:
        y = np.fft.rfft(signal, length, axis)
    else:
        y = np.fft.fft(signal, length, axis)
        y = y.take(range(length // 2 + 1), axis) if onesided else y
    return np.ascontiguousarray(y)[..., None].view(x.dtype)


def mel_weights(count: int, length: int, rate: Any, low: Any, high: Any) -> NDArray:
    """A triangle for each of `count` bands, between bins that are evenly spaced in mels."""
    first, last = (2595 * np.log1p(hertz / 700) / np.log(10) for hertz in (low, high))
    mels = first + np.arange(count + 2) * ((last - first) / (count + 2))
    edges = (length + 1) * (700 * np.expm1(mels / 2595 * np.log(10))) // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    at = np.arange(length // 2 + 1)[:, None]
    rising, falling = (
        np.abs(at - end) / np.maximum(np.abs(peak - end), 1) for end in (left, right)
    )
    sides = [at == peak, (left < at) & (at < peak), (peak < at) & (at < right)]
    return np.select(sides, [1.0, rising, falling], 0.0)


def least_places(keys: NDArray, count: int) -> NDArray:
    """Of the least along the last axis, in order. Of equal ones the first wins. None is NaN."""
    if not (count and keys.size):
        return np.zeros((*keys.shape[:-1], count), INT64)
    if _FEW * count > keys.shape[-1]:
        return np.argsort(keys, stable=True)[..., :count].astype(INT64, copy=False)
    last = np.partition(keys, count - 1)[..., count - 1 : count]
    chosen = keys <= last
    if np.count_nonzero(chosen) > last.size * count:
        ties = keys == last
        room = count - np.count_nonzero(keys < last, -1, keepdims=True)
        chosen &= ~ties | (ties.cumsum(-1) <= room)
    flat = np.flatnonzero(chosen).reshape(*keys.shape[:-1], count)
    order = np.argsort(keys.take(flat), stable=True)
    return np.asarray(np.take_along_axis(flat, order, -1) % keys.shape[-1], INT64)


def distinct(x: NDArray) -> NDArray:
    return np.unique(x)


def distinct_places(x: NDArray, in_order: bool) -> tuple[NDArray, ...]:
    """Of the distinct slices along axis 0: where each first is, which one each slice is, and how
    many there are of each. They are sorted if `in_order`, and otherwise as they first appear."""
    axis = 0 if x.ndim > 1 else None
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis=axis)
    if not in_order:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return tuple(y.ravel().astype(INT64, copy=False) for y in (firsts, inverse, counts))


def unsuppressed(corners: NDArray, scores: NDArray, most: Any, overlap: Any, least: Any) -> NDArray:
    """A row of (batch, class, box) for each box that no better one overlaps by too much.

    `corners` is (batch, 4, box): the two lower coordinates, and then the two higher.
    """
    rows = [np.zeros((0, 3), INT64)]
    areas = (corners[:, 2:3] - corners[:, 0:1]) * (corners[:, 3:4] - corners[:, 1:2])
    boxes = np.concatenate([corners, areas], 1)
    eligible = np.ones(scores.shape, bool) if least is None else scores > least
    for batch, kind in np.argwhere(eligible.any(-1)).tolist():
        at = np.flatnonzero(eligible[batch, kind])
        at = at[np.argsort(-scores[batch, kind, at], stable=True)]
        at = at[_survivors(boxes[batch].take(at, 1), max(0, int(most)), overlap)]
        rows.append(np.stack(np.broadcast_arrays(batch, kind, at), 1, dtype=INT64))
    return np.concatenate(rows)


def _survivors(boxes: NDArray, most: int, overlap: Any) -> NDArray:
    """The places of the first `most`, of boxes from best to worst."""
    kept = np.zeros(0, np.intp)
    for start in range(0, boxes.shape[1], _BOXES):
        if len(kept) >= most:
            break
        at = np.arange(start, min(start + _BOXES, boxes.shape[1]))
        at = at[~_overlaps(boxes.take(at, 1), boxes.take(kept, 1), overlap).any(1)]
        block = boxes.take(at, 1)
        beats = _overlaps(block, block, overlap) & (at[:, None] < at)
        # Each round settles at least one more box, and most often nearly all of them.
        stays: Any = np.ones(len(at), bool)
        while ((again := ~beats[stays].any(0)) != stays).any():
            stays = again
        kept = np.concatenate([kept, at[stays]])
    return kept[:most]


def _overlaps(these: NDArray, those: NDArray, overlap: Any) -> NDArray:
    """For each pair. The five rows of either are the corners and the area."""
    a, b = these[:, :, None], those[:, None]
    shared = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    shared *= np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    with np.errstate(all="ignore"):  # two boxes with no area do not overlap
        return np.asarray(shared / (a[4] + b[4] - shared) > overlap)

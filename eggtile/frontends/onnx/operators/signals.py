"""Fourier transforms and filter banks. The windows are functions that the standard defines."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.errors import InvalidValue, located
from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.onnx import routines
from eggtile.frontends.onnx.decided import clamped, demand, entry, extent, traced
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import fixed, number, positions
from eggtile.frontends.onnx.operators.shapes import taken
from eggtile.frontends.onnx.steps import stepped
from eggtile.frontends.onnx.table import cast, operator, rounded_once, wide
from eggtile.frontends.requirements import require
from eggtile.ir.dtypes import FLOAT64


def _size(x: Any, what: str) -> Any:
    return extent(entry(x, what), what)


@operator("DFT")
@rounded_once
def dft(
    x: Any, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Any:
    given = (-2 if opset >= 20 else 1) if axis is None else number(axis, "the axis")
    if (at := normalize_axis_index(given, x.ndim)) == x.ndim - 1:
        raise InvalidValue(located("a DFT cannot be along the last axis, which has the two parts"))
    if length is not None:
        n = _size(length, "the length")
    else:
        n = extent(2 * x._shape[at] - 2, "the length") if inverse and onesided else x._shape[at]
    return _transformed(x, n, at, bool(inverse), bool(onesided))


def _transformed(x: Any, n: Any, axis: int, inverse: bool, onesided: bool) -> Any:
    if fixed(x._shape[-1:], "the number of parts")[0] not in (1, 2):
        raise InvalidValue(located(f"a signal's last axis has 1 or 2 parts, not {x._shape[-1]}"))
    require(1, n, "value", f"a DFT cannot have the length {n}")
    shape = [*x._shape[:-1], 1 if inverse and onesided else 2]
    shape[axis] = n // 2 + 1 if onesided and not inverse else n
    return stepped(routines.fourier, (x, as_int(n), axis, inverse, onesided), (x.dtype, shape))


@operator("STFT")
@rounded_once
def stft(x: Any, step: Any, window: Any = None, length: Any = None, *, onesided: int = 1) -> Any:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    if window is not None:
        (n,) = window._shape
    else:
        n = x._shape[1] if length is None else _size(length, "the frame's length")
    if window is not None and length is not None:
        demand(traced(entry(length, "the length")) == traced(n), "the window is not a frame long")
    frames = _frames(x, n, entry(step, "the step"))
    frames = frames if window is None else frames * window[:, None]
    return _transformed(frames, n, 2, False, bool(onesided))


def _frames(x: Any, length: Any, step: Any) -> Any:
    """(batch, time, parts) as (batch, frame, length, parts)."""
    demand(traced(step) > 0, "the step must be positive")
    require(length, x._shape[1], "value", f"a frame of {length} is longer than the signal")
    if isinstance(length, int) and isinstance(step, int):
        return sliding_window_view(x, length, axis=1)[:, ::step].mT
    step = np.maximum(traced(step), 1)
    count = clamped(traced(x._shape[1] - length) // step + 1)
    return taken(x, positions(count, 0, 2) * step + positions(length), 1, 0)


@operator("MelWeightMatrix")
def mel_weight_matrix(bands: Any, length: Any, *hertz: Any, output_datatype: int = 1) -> Any:
    count, n = _size(bands, "the number of bands"), _size(length, "the length")
    rate, low, high = (wide(x).reshape(()) for x in hertz)
    args = as_int(count), as_int(n), rate, low, high
    weights = stepped(routines.mel_weights, args, (FLOAT64, (n // 2 + 1, count)))
    return cast(weights, dtype_of(output_datatype, "the result"))

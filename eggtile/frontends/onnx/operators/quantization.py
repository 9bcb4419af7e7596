"""Quantised tensors, and products of them, which accumulate in int32."""

from contextlib import suppress
from typing import Any

import numpy as np

from eggtile.frontends.constants import snapshot
from eggtile.frontends.numpy.arrays.operands import new_array
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import NeedsInputs, values
from eggtile.frontends.onnx.operators.convolution import conv, per_channel
from eggtile.frontends.onnx.operators.products import matmul
from eggtile.frontends.onnx.operators.shapes import along
from eggtile.frontends.onnx.table import cast, operator, up_to, wide
from eggtile.ir.dtypes import FLOAT32, FLOAT64, INT32, DType, kind


def _spread(p: Any, x: Any, axis: int, block: int = 0) -> Any:
    """A scale or a zero point, for all of `x`, each of its slices or each block, to broadcast."""
    if block:
        return along(np.repeat(p, block, axis), axis, slice(x._shape[axis]))
    if set(p._shape) <= {1}:
        return p.reshape(())
    return p.reshape(p._shape + (1,) * (x.ndim - 1 - axis % x.ndim)) if p.ndim == 1 else p


def _centred(x: Any, zero: Any, axis: int, block: int = 0) -> Any:
    dtype = FLOAT32 if kind(x.dtype) == "f" else INT32
    return (
        cast(x, dtype)
        if zero is None
        else cast(x, dtype) - cast(_spread(zero, x, axis, block), dtype)
    )


def _factor(x: Any, zero: Any, axis: int) -> Any:
    """A zero point for each slice is most often one number, which rules see only as a scalar."""
    with suppress(NeedsInputs):
        if zero is not None and len(found := np.unique(values(zero, "a zero point"))) == 1:
            zero = new_array(snapshot(found))
    return _centred(x, zero, axis)


def _saturated(x: Any, zero: Any, dtype: DType) -> Any:
    limits = np.iinfo(dtype)
    y = np.rint(wide(x) if dtype.itemsize < 4 else cast(x, FLOAT64))
    y = y if zero is None else y + cast(zero, y.dtype)
    return np.clip(y, limits.min, limits.max).astype(dtype)


@operator("QuantizeLinear")
def quantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = dtype_of(output_dtype or 2, "the result") if zero is None else zero.dtype
    work = dtype_of(precision, "the precision") if precision else scale.dtype
    work = work if kind(work) == "f" else FLOAT64
    ratio = cast(x, work) / cast(_spread(scale, x, axis, block_size), work)
    return _saturated(ratio, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    factor = wide(_spread(scale, x, axis, block_size))
    y = cast(_centred(x, zero, axis, block_size), factor.dtype) * factor
    return cast(y, dtype_of(output_dtype, "the result") if output_dtype else scale.dtype)


@operator("MatMulInteger")
def matmul_integer(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    return matmul(_factor(a, a_zero, -2), _factor(b, b_zero, -1))


@operator("ConvInteger")
def conv_integer(x: Any, w: Any, x_zero: Any = None, w_zero: Any = None, **attributes: Any) -> Any:
    return conv(_factor(x, x_zero, 1), _factor(w, w_zero, 0), **attributes)


@operator("QLinearMatMul")
def qlinear_matmul(*inputs: Any) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(wide, inputs)
    y = matmul_integer(a, b, a_zero, b_zero)
    factor = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(scale, y, -2)
    return _saturated(cast(y, FLOAT32) * factor, _spread(zero, y, -2), zero.dtype)


@operator("QLinearConv")
def qlinear_conv(*inputs: Any, **attributes: Any) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = up_to(9, inputs)
    y = conv(_factor(x, x_zero, 1), _factor(w, w_zero, 0), bias, **attributes)
    factor = per_channel(x_scale * w_scale / scale, y.ndim)
    return _saturated(cast(y, FLOAT32) * factor, zero.reshape(()), zero.dtype)

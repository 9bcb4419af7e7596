"""Normalisations. Their statistics are taken in float32 or better."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.errors import Unsupported, located
from eggtile.frontends.layers.formulas import standardize
from eggtile.frontends.onnx.agreement import aligned, conformed
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.operators.convolution import per_channel
from eggtile.frontends.onnx.table import cast, operator, rounded_once, wide


def _from(axis: int, x: Any) -> tuple[int, ...]:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


def _scaled(x: Any, scale: Any, bias: Any = None) -> Any:
    x, scale = aligned(x, wide(scale))
    return x * scale if bias is None else x * scale + wide(bias)


@operator("BatchNormalization")
def batch_normalization(
    x: Any,
    *parameters: Any,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
    outputs: int,
) -> Any:
    if outputs > 1 and not training_mode:
        raise Unsupported(located("the statistics are given only with training_mode, of opset 14"))
    image = wide(conformed(x, 1, parameters[0]._shape[0]) if x.ndim > 1 else x)
    scale, bias, mean, variance = (
        per_channel(cast(p, image.dtype), x.ndim) for p in map(wide, parameters)
    )
    running = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        now = image.mean(axes, keepdims=True), image.var(axes, keepdims=True)
        for old, new, given in zip((mean, variance), now, parameters[2:], strict=True):
            blend = old * momentum + new * (1 - momentum)
            running.append(cast(blend, given.dtype).reshape(given._shape))
        mean, variance = now
    return cast((image - mean) * (scale / np.sqrt(variance + epsilon)) + bias, x.dtype), *running


@operator("InstanceNormalization")
@rounded_once
def instance_normalization(x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    y, _, _ = standardize(x, tuple(range(2, x.ndim)), epsilon)
    return _scaled(y, per_channel(scale, x.ndim), per_channel(bias, x.ndim))


@operator("MeanVarianceNormalization")
@rounded_once
def mean_variance_normalization(x: Any, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Any:
    """Before opset 29, the standard's own function for it takes only float32."""
    over = tuple(axes) or None
    return (x - x.mean(over, keepdims=True)) / (x.std(over, keepdims=True) + epsilon)


@operator("GroupNormalization")
@rounded_once
def group_normalization(
    x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    """Opset 18 has a scale for each group, and later ones for each channel."""
    groups = x.reshape(x._shape[0], num_groups, x._shape[1] // num_groups, *x._shape[2:])
    y, _, _ = standardize(groups, _from(2, groups), epsilon)
    scale, bias = (per_channel(p.reshape(num_groups, -1), y.ndim) for p in (scale, bias))
    return _scaled(y, scale, bias).reshape(x._shape)


@operator("LayerNormalization")
def layer_normalization(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    y, mean, inverse = standardize(wide(x), _from(axis, x), epsilon)
    stash = dtype_of(stash_type, "the mean")
    return cast(_scaled(y, scale, bias), x.dtype), cast(mean, stash), cast(inverse, stash)


@operator("RMSNormalization")
def rms_normalization(
    x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    y = wide(x)
    y = y * (1 / np.sqrt((y * y).mean(_from(axis, x), keepdims=True) + epsilon))
    return cast(_scaled(y, scale), scale.dtype)


@operator("LpNormalization")
@rounded_once
def lp_normalization(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0, x / norm)


@operator("LRN")
@rounded_once
def local_response_normalization(
    x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    sums = sliding_window_view(np.pad(x * x, widths), size, axis=1).sum(-1)
    return x / (bias + alpha / size * sums) ** beta

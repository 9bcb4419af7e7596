"""Layer, group and batch normalisation, and their gradients."""

import math
from typing import Any

import numpy as np

from eggtile.frontends.layers.formulas import standardize
from eggtile.frontends.layers.sliding import channels_first, channels_last
from eggtile.frontends.torch.table import along, defines, to, wide


def _affine(y: Any, weight: Any, bias: Any) -> Any:
    y = y if weight is None else y * to(weight, y.dtype)
    return y if bias is None else y + to(bias, y.dtype)


def _through_standardize(dy: Any, y: Any, inverse: Any, axes: tuple[int, ...]) -> Any:
    """The gradient by what was standardised to `y`."""
    return (dy - dy.mean(axes, keepdims=True) - y * (dy * y).mean(axes, keepdims=True)) * inverse


@defines("native_layer_norm")
def layer_norm(x: Any, shape: Any, weight: Any, bias: Any, epsilon: float) -> tuple[Any, ...]:
    y, mean, inverse = standardize(wide(x), tuple(range(-len(shape), 0)), epsilon)
    return _affine(y, weight, bias), mean, inverse


@defines("native_layer_norm_backward")
def layer_norm_backward(
    dy: Any, x: Any, shape: Any, mean: Any, inverse: Any, weight: Any, bias: Any, wanted: Any
) -> tuple[Any, ...]:
    outer, inner = tuple(range(x.ndim - len(shape))), tuple(range(-len(shape), 0))
    dy, inverse = wide(dy), wide(inverse)
    y = (wide(x) - wide(mean)) * inverse
    return (
        lambda: _through_standardize(_affine(dy, weight, None), y, inverse, inner),
        lambda: (dy * y).sum(outer),
        lambda: dy.sum(outer),
    )


@defines("native_group_norm")
def group_norm(
    x: Any, weight: Any, bias: Any, n: Any, channels: Any, area: Any, groups: int, epsilon: float
) -> tuple[Any, ...]:
    grouped = wide(x).reshape(n, groups, channels // groups, *x.shape[2:])
    y, mean, inverse = standardize(grouped, tuple(range(2, grouped.ndim)), epsilon)
    weight, bias = (None if v is None else along(v, 1, x.ndim) for v in (weight, bias))
    y = _affine(y.reshape(x.shape), weight, bias)
    return y, mean.reshape(n, groups), inverse.reshape(n, groups)


@defines("_native_batch_norm_legit_no_training _batch_norm_no_update")
def fixed_batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    momentum: float,
    epsilon: float,
    *,
    like: Any,
) -> tuple[Any, ...]:
    """One scale and one shift, which are constants if the weights are."""
    x, inverse = wide(x), 1 / np.sqrt(wide(variance) + epsilon)
    scale = _affine(inverse, weight, None)
    y = channels_first(_affine(channels_last(x), scale, _affine(-wide(mean) * scale, None, bias)))
    saved = like[1:3] if like[1]._shape == (0,) else (mean, inverse)  # only CUDA keeps them
    return y, *saved, *like[3:]


@defines("_native_batch_norm_legit_functional")
def batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    epsilon: float,
    *,
    like: Any,
) -> tuple[Any, ...]:
    """It also gives the running statistics as they are afterwards."""
    if not training:
        fixed = fixed_batch_norm(x, weight, bias, mean, variance, momentum, epsilon, like=like[:3])
        return *fixed, mean, variance
    y, centre, inverse, spread = _from_batch(x, weight, bias, epsilon)
    count = math.prod((x.shape[0], *x.shape[2:]))
    return (
        y,
        centre,
        inverse,
        momentum * centre + (1 - momentum) * wide(mean),
        momentum * (spread * count / (count - 1)) + (1 - momentum) * wide(variance),
    )


@defines("_native_batch_norm_legit.no_stats")
def untracked_batch_norm(
    x: Any, weight: Any, bias: Any, training: bool, momentum: float, epsilon: float
) -> tuple[Any, ...]:
    return _from_batch(x, weight, bias, epsilon)[:3]


def _from_batch(x: Any, weight: Any, bias: Any, epsilon: float) -> tuple[Any, ...]:
    """The result, and each channel's mean, 1 / deviation and variance."""
    x, axes = channels_last(wide(x)), tuple(range(x.ndim - 1))
    mean = x.mean(axes)
    centred = x - mean
    variance = (centred * centred).mean(axes)
    inverse = 1 / np.sqrt(variance + epsilon)
    return channels_first(_affine(centred * inverse, weight, bias)), mean, inverse, variance


@defines("native_batch_norm_backward")
def batch_norm_backward(
    dy: Any,
    x: Any,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    inverse: Any,
    training: bool,
    epsilon: float,
    wanted: Any,
) -> tuple[Any, ...]:
    dy, x, axes = channels_last(wide(dy)), channels_last(wide(x)), tuple(range(x.ndim - 1))
    if not training:
        mean, inverse = running_mean, 1 / np.sqrt(wide(running_variance) + epsilon)
    y = (x - wide(mean)) * wide(inverse)
    by_weight, by_bias = (dy * y).sum(axes), dy.sum(axes)
    if training:
        count = math.prod(x.shape[:-1])
        dy = dy - by_bias / count - y * (by_weight / count)
    return channels_first(dy * _affine(wide(inverse), weight, None)), by_weight, by_bias

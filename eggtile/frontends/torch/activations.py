"""Activations and their gradients."""

import math
from typing import Any

import numpy as np

from eggtile.frontends.layers import formulas
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.torch.elementwise import pointwise
from eggtile.frontends.torch.table import axes_of, defines, to, wide

pointwise("sigmoid")(formulas.sigmoid)
pointwise("relu")(lambda x: np.maximum(x, 0))
pointwise("silu")(lambda x: x / (1 + np.exp(-x)))
pointwise("leaky_relu")(lambda x, slope=0.01: np.where(x > 0, x, x * slope))
pointwise("hardsigmoid")(lambda x: np.clip(x + 3, 0, 6) / 6)
pointwise("hardswish")(lambda x: x * np.clip(x + 3, 0, 6) / 6)
pointwise("gelu")(lambda x, approximate="none": formulas.gelu(x, approximate == "tanh"))
pointwise("threshold_backward", 3)(lambda dy, x, threshold: np.where(x <= threshold, 0, dy))
pointwise("sigmoid_backward", 2)(lambda dy, y: dy * (1 - y) * y)
pointwise("tanh_backward", 2)(lambda dy, y: dy * (1 - y * y))
pointwise("native_dropout_backward", 2)(lambda dy, mask, scale: dy * (mask * scale))


@pointwise("hardtanh")
def hardtanh(x: Any, low: Any = -1, high: Any = 1) -> Any:
    return np.minimum(np.maximum(x, to(low, x.dtype)), to(high, x.dtype))


@pointwise("elu")
def elu(x: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))


@pointwise("silu_backward", 2)
def silu_backward(dy: Any, x: Any) -> Any:
    s = formulas.sigmoid(x)
    return dy * s * (1 + x * (1 - s))


@pointwise("gelu_backward", 2)
def gelu_backward(dy: Any, x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        root, square = math.sqrt(2 / math.pi), x * x
        t = np.tanh(root * x * (1 + 0.044715 * square))
        return dy * 0.5 * (1 + t + x * (1 - t * t) * root * (1 + 3 * 0.044715 * square))
    density = np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return dy * (0.5 * (1 + erf(x * math.sqrt(0.5))) + x * density)


@defines("_softmax")
def softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    return formulas.softmax(wide(x), axes_of(dim, x.ndim))


@defines("_log_softmax")
def log_softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    return formulas.log_softmax(wide(x), axes_of(dim, x.ndim))


@defines("_safe_softmax")
def safe_softmax(x: Any, dim: int, dtype: Any = None, *, like: Any) -> Any:
    """A row of -inf gives zeros."""
    x, axes = wide(to(x, like.dtype)), axes_of(dim, x.ndim)
    top = x.max(axes, keepdims=True, initial=-np.inf)
    return np.where(top == -np.inf, 0, formulas.softmax(x, axes))


@defines("_softmax_backward_data")
def softmax_backward(dy: Any, y: Any, dim: int, input_dtype: Any) -> Any:
    dy, y = wide(dy), wide(y)
    return y * (dy - (dy * y).sum(axes_of(dim, y.ndim), keepdims=True))


@defines("_log_softmax_backward_data")
def log_softmax_backward(dy: Any, y: Any, dim: int, input_dtype: Any) -> Any:
    dy = wide(dy)
    return dy - np.exp(wide(y)) * dy.sum(axes_of(dim, y.ndim), keepdims=True)

"""Activations, normalisation and attention. Callers widen 16-bit floats first, if they mean to."""

import math
from typing import Any

import numpy as np

from eggtile.frontends.numpy.functions.elementwise import erf


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def gelu(x: Any, tanh: bool = False) -> Any:
    if tanh:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def _centred(x: Any, axis: int | tuple[int, ...]) -> Any:
    """`initial` lets an axis be empty."""
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def softmax(x: Any, axis: int | tuple[int, ...] = -1) -> Any:
    e = np.exp(_centred(x, axis))
    return e / e.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: int | tuple[int, ...] = -1) -> Any:
    centred = _centred(x, axis)
    return centred - np.log(np.exp(centred).sum(axis, keepdims=True))


def standardize(x: Any, axes: tuple[int, ...], epsilon: Any) -> tuple[Any, Any, Any]:
    """`x` with mean 0 and variance 1, its mean, and 1 / its deviation. The last two keep `axes`."""
    mean = x.mean(axes, keepdims=True)
    centred = x - mean
    inverse = 1 / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
    return centred * inverse, mean, inverse


def scores(q: Any, k: Any, scale: Any, mask: Any = None) -> Any:
    """A bool `mask` says which keys take part, and any other is added."""
    products = q @ np.swapaxes(k, -1, -2) * scale
    if mask is None:
        return products
    return np.where(mask, products, -np.inf) if mask.dtype == bool else products + mask


def attend(
    q: Any, k: Any, v: Any, *, scale: Any, mask: Any = None, blank_rows: bool = False
) -> Any:
    """Leading axes broadcast. A row in which no key takes part is NaN, or with `blank_rows`, 0."""
    y = softmax(scores(q, k, scale, mask)) @ v
    if mask is None or not blank_rows:
        return y
    live = mask if mask.dtype == bool else mask != -np.inf
    return np.where(np.atleast_1d(live).any(-1, keepdims=True), y, 0)

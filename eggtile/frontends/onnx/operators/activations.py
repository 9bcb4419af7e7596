"""Activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.frontends.layers import formulas
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.onnx.agreement import aligned
from eggtile.frontends.onnx.known import positions
from eggtile.frontends.onnx.table import OPERATORS, cast, operator, rounded_once, wide
from eggtile.ir.dtypes import FLOAT16, FLOAT32, HALVES
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Cast, Map, Reduce, Tensor


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _elu(x: Any, *, alpha: float = 1.0) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _selu(x: Any, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * _elu(x, alpha=alpha)


def _hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(alpha * x + beta, 0, 1)


def _shrink(x: Any, *, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


FORMULAS: dict[str, Callable[..., Any]] = {
    "Celu": lambda x, *, alpha=1.0: np.where(x < 0, alpha * np.expm1(x / alpha), x),
    "Elu": _elu,
    "Gelu": lambda x, *, approximate="none": formulas.gelu(x, approximate == "tanh"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "LeakyRelu": lambda x, *, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Mish": lambda x: x * np.tanh(_softplus(x)),
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": formulas.sigmoid,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Swish": lambda x, *, alpha=1.0: x * formulas.sigmoid(x if alpha == 1 else alpha * x),
    "ThresholdedRelu": lambda x, *, alpha=1.0: np.where(x > alpha, x, 0),
}
OPERATORS.update({name: rounded_once(formula) for name, formula in FORMULAS.items()})


@operator("Relu")
def relu(x: Any) -> Any:
    return np.maximum(x, x.dtype.type(0))


@operator("PRelu")
def prelu(x: Any, slope: Any, *, opset: int) -> Any:
    if opset < 7 and slope.ndim == 1:  # one for each channel
        slope = slope.reshape(slope._shape + (1,) * (x.ndim - 2))
    x, slope = aligned(x, slope)
    return np.where(x < 0, slope * x, x)


def _softmax(x: Any, axes: tuple[int, ...]) -> Any:
    """In the dtype of `x`, as the standard defines it, unless the sum could overflow there."""
    fits = provably(math.prod(x._shape[a] for a in axes), int(np.finfo(FLOAT16).max))
    return formulas.softmax(x if fits or x.dtype != FLOAT16 else wide(x), axes)


def _log_sum(centred: Any, axes: tuple[int, ...]) -> Any:
    """log(sum(exp(centred))), where the largest is 0. Adding its 1 would round the rest away."""
    top = centred == 0
    rest = np.where(top, 0, np.exp(centred)).sum(axes, keepdims=True)
    return np.log1p(rest + (top.sum(axes, centred.dtype, keepdims=True) - 1))


def _log_softmax(x: Any, axes: tuple[int, ...]) -> Any:
    centred = wide(x) - wide(x).max(axes, keepdims=True, initial=-np.inf)
    return centred - _log_sum(centred, axes)


def _uncast(t: Tensor) -> Tensor:
    """`t` before moves between 16-bit floats and float32."""
    while isinstance(t.op, Cast) and {t.dtype, t.args[0].dtype} - {*HALVES} == {FLOAT32}:
        t = t.args[0]
    return t


@operator("Log")
def log(x: Any) -> Any:
    """A LogSoftmax that an exporter has spelled out is as accurate as the operator."""
    total = _uncast(read(x))
    if isinstance(total.op, Reduce) and total.op.function == "add":
        axes, terms = total.op.axes, _uncast(total.args[0])
        if terms.op == Map("exp") and (centred := terms.args[0]).op == Map("subtract"):
            scores, top = map(_uncast, centred.args)
            own = top.op == Reduce("maximum", axes) and _uncast(top.args[0]) is scores
            if own and centred.dtype == scores.dtype:
                return cast(_log_sum(wide(new_array(centred)), axes), x.dtype)
    return np.log(x)


def _hardmax(x: Any, axes: tuple[int, ...]) -> Any:
    if 0 in x._shape:
        return x
    rows = x if len(axes) == 1 else x.reshape(*x._shape[: axes[0]], -1)
    at = positions(rows._shape[axes[0]], axes[0], rows.ndim)
    return (rows.argmax(axes[0], keepdims=True) == at).reshape(x._shape)


def _over_rows(formula: Callable[[Any, tuple[int, ...]], Any]) -> Callable[..., Any]:
    def over_rows(x: Any, *, axis: int | None = None, opset: int) -> Any:
        """Before opset 13, a row is all the axes from `axis` on."""
        first = normalize_axis_index((1 if opset < 13 else -1) if axis is None else axis, x.ndim)
        return cast(formula(x, tuple(range(first, x.ndim if opset < 13 else first + 1))), x.dtype)

    return over_rows


OPERATORS.update(
    Softmax=_over_rows(_softmax),
    LogSoftmax=_over_rows(_log_softmax),
    Hardmax=_over_rows(_hardmax),
)

"""Random operators. A library step draws standard numbers, and the rest is fused as usual."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.frontends.onnx.decided import demand
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import filled, is_zero
from eggtile.frontends.onnx.steps import drawn
from eggtile.frontends.onnx.table import OPERATORS, cast, operator, wide
from eggtile.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType, carrier


def _normal(
    shape: Sequence[Any], dtype: DType, *, mean: float = 0, scale: float = 1, seed: Any = None
) -> Any:
    y = drawn("standard_normal", shape, carrier(dtype), seed)
    return cast(y if (mean, scale) == (0, 1) else y * scale + mean, dtype)


def _uniform(
    shape: Sequence[Any], dtype: DType, *, low: float = 0, high: float = 1, seed: Any = None
) -> Any:
    y = cast(drawn("random", shape, carrier(dtype), seed) * (high - low) + low, dtype)
    below = np.nextafter(*np.array([high, low]).astype(dtype))  # rounding may reach the limit
    return np.minimum(y, below) if low < high else y


def _shaped(draw: Any) -> Any:
    def shaped(*, shape: list[int], dtype: int = 1, **law: Any) -> Any:
        return draw(filled(shape, 0, BOOL)._shape, _floats(dtype_of(dtype, "the result")), **law)

    return shaped


def _like(draw: Any) -> Any:
    def like(x: Any, *, dtype: int | None = None, **law: Any) -> Any:
        return draw(x._shape, _floats(_chosen(dtype, x)), **law)

    return like


def _chosen(code: int | None, x: Any) -> Any:
    return x.dtype if code is None else dtype_of(code, "the result")


def _floats(dtype: DType) -> DType:
    if carrier(dtype) not in (FLOAT32, FLOAT64):
        raise TypeError(f"it draws floats, and not {dtype}")
    return dtype


OPERATORS.update(RandomNormal=_shaped(_normal), RandomNormalLike=_like(_normal))
OPERATORS.update(RandomUniform=_shaped(_uniform), RandomUniformLike=_like(_uniform))


@operator("Bernoulli")
def bernoulli(p: Any, *, dtype: int | None = None, seed: float | None = None) -> Any:
    return cast(drawn("random", p._shape, FLOAT64, seed) < cast(p, FLOAT64), _chosen(dtype, p))


@operator("Multinomial")
def multinomial(
    logits: Any, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Any:
    (batch, _), x = logits._shape, cast(logits, FLOAT64)
    ends = np.exp(x - x.max(1, keepdims=True)).cumsum(1)[:, None]
    at = drawn("random", (batch, sample_size, 1), FLOAT64, seed) * ends[..., -1:]
    return cast((ends[..., :-1] <= at).sum(-1), dtype_of(dtype, "the result"))


@operator("Dropout")
def dropout(
    x: Any,
    ratio: Any = None,
    training: Any = None,
    *,
    seed: int | None = None,
    is_test: int = 1,
    opset: int,
) -> Any:
    if training is None or is_zero(training) or (ratio is not None and is_zero(ratio)):
        return x, filled(x._shape, 1, BOOL if opset >= 10 else x.dtype)
    asked = 0.5 if ratio is None else cast(ratio.reshape(()), FLOAT64)
    share = np.where(training.reshape(()), asked, 0.0)
    demand((share >= 0) & (share < 1), "the ratio must be at least 0, and below 1")
    kept = drawn("random", x._shape, FLOAT64, seed) >= share
    return cast(wide(x) * kept * cast(1 / (1 - share), wide(x).dtype), x.dtype), kept

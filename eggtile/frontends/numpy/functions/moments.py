"""Covariances, and the statistics that skip NaN."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import implements, read, result, traced
from eggtile.frontends.requirements import assume
from eggtile.ir.sized import varies


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: Any = None,
) -> Any:
    parts = [traced(x) for x in (m, y) if x is not None]
    if any(part.ndim > 2 for part in parts):
        raise InvalidValue(located("np.cov takes arrays of one axis or two"))
    rows: list[Any] = [np.atleast_2d(part) for part in parts]
    if not rowvar:  # NumPy leaves a first operand that is a vector, and a second of one row
        kept = [parts[0].ndim == 1, rows[-1]._shape[0] == 1]
        rows = [x if keep else x.T for x, keep in zip(rows, kept, strict=False)]
    x = np.concatenate(rows)
    x = x.astype(np.result_type(x.dtype, float) if dtype is None else dtype)
    x = x - x.mean(1, keepdims=True)
    freedom = np.maximum(x.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    c = x @ x.T.conj() / traced(freedom).astype(x.dtype)
    if varies(n := c._shape[0]):  # NumPy drops the axes of a single variable
        assume(2, n, "np.cov")
    return c.reshape(()) if c._shape == (1, 1) else c


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(c.diagonal())
    return (c / deviations[:, None] / deviations).clip(-1, 1)


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    def spread(
        a: Array, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
    ) -> Any:
        present = ~np.isnan(a)
        value = function(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=present)
        if a.dtype.kind not in "fc":
            return value
        return np.where(present.sum(axis, keepdims=keepdims) > ddof, value, math.nan)[()]

    return spread


def _position(function: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def position(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype.kind != "f":
            return function(a, axis, keepdims=keepdims)
        missing = np.isnan(a)
        at = function(np.where(missing, worst, a), axis, keepdims=keepdims)
        at = np.where(missing.all(axis, keepdims=keepdims), -1, at)
        why = ", as every element of a slice is NaN"
        return result(checked(read(at), 0, 2**62, "value", f"nan{function.__name__} found ", why))

    return position


implements(np.nanvar)(_spread(np.var))
implements(np.nanstd)(_spread(np.std))
implements(np.nanargmax)(_position(np.argmax, -math.inf))
implements(np.nanargmin)(_position(np.argmin, math.inf))

"""Solves, inverses, determinants and Cholesky factors of small matrices, as elementwise arithmetic.

So they fuse, and a stack of them is vectorised. The algorithms are LAPACK's, in float64 as NumPy's
are. A step of elimination is a few operations on the whole matrix, which compiles several times as
fast as one for each entry would.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, LinAlgError, Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.operands import implements, new_array, read, result, traced
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT32, FLOAT64, HALVES, DType

MOST_ROWS = 4  # beyond which compiling takes too long

_SlogdetResult = type(np.linalg.slogdet(np.eye(0)))


def _square(name: str, a: Any) -> tuple[Any, int]:
    """The matrices in float64, and how many rows they have."""
    x = traced(a)
    if x.ndim < 2 or x._shape[-1] != x._shape[-2]:
        raise LinAlgError(located(f"np.linalg.{name} takes square matrices, not {x._shape}"))
    if not isinstance(n := x._shape[-1], int) or n > MOST_ROWS:
        raise Unsupported(located(f"np.linalg.{name} of {n} rows is left to the library"))
    return x.astype(FLOAT64), n


def _result_dtype(*operands: Any) -> DType:
    dtypes = [traced(x).dtype for x in operands]
    if halves := [dtype for dtype in dtypes if dtype in HALVES]:
        raise InvalidType(located(f"np.linalg does not take {halves[0]}. Use .astype()."))
    return FLOAT32 if set(dtypes) == {FLOAT32} else FLOAT64


def _entry(x: Any, i: int, j: int) -> Any:
    return x[..., i : i + 1, j : j + 1]


def _eliminated(x: Any, n: int, may_be_singular: bool = False) -> tuple[Any, list[Any]]:
    """Gaussian elimination with partial pivoting, and whether each step exchanged two rows.

    Entries below the diagonal then mean nothing. Columns past the square are carried along.
    """
    row: Any = new_array(build.iota(n))[:, None]
    exchanges = []
    for k in range(n - 1):
        top, largest = x[..., k : k + 1, :], abs(_entry(x, k, k))
        chosen: Any = k
        for i in range(k + 1, n):
            size = abs(_entry(x, i, k))
            is_larger = size > largest
            top = np.where(is_larger, x[..., i : i + 1, :], top)
            largest, chosen = np.where(is_larger, size, largest), np.where(is_larger, i, chosen)
        exchanges.append(chosen != k)
        below, pivot = np.where(row == chosen, x[..., k : k + 1, :], x), _entry(top, 0, k)
        if may_be_singular:  # the whole column is then 0
            pivot = np.where(pivot == 0, 1, pivot)
        rest = np.where(row == k, top, below - below[..., k : k + 1] / pivot * top)
        x = np.where(row < k, x, rest) if k else rest
    return x, exchanges


def _fail_if_any(faults: Sequence[Any], message: str, subject: Any) -> None:
    fail_if(read(functools.reduce(operator.or_, faults).any()), "linalg", message, read(subject))


def _solved(a: Any, n: int, b: Any) -> Any:
    stack = build.broadcast_shapes(a._shape[:-2], b._shape[:-2])
    a, b = (new_array(build.broadcast(read(x, FLOAT64), stack + x._shape[-2:])) for x in (a, b))
    if not n:
        return b
    upper, _ = _eliminated(np.concatenate([a, b], -1), n)
    rows: dict[int, Any] = {}
    for i in reversed(range(n)):
        rest = upper[..., i : i + 1, n:]
        for j, known in rows.items():
            rest = rest - _entry(upper, i, j) * known
        rows[i] = rest / _entry(upper, i, i)
    _fail_if_any([_entry(upper, i, i) == 0 for i in range(n)], "Singular matrix", rows[n - 1])
    return np.concatenate([rows[i] for i in range(n)], -2)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    (x, n), right = _square("solve", a), traced(b)
    columns = right[:, None] if right.ndim == 1 else right
    if columns._shape[-2:-1] != (n,):
        raise InvalidValue(located(f"np.linalg.solve: {x._shape} and {right._shape} do not fit"))
    value = _solved(x, n, columns)
    return new_array(read(value[..., 0] if right.ndim == 1 else value, _result_dtype(a, b)))


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    x, n = _square("inv", a)
    return new_array(read(_solved(x, n, new_array(build.on_diagonal(n))), _result_dtype(a)))


def _sign_and_logarithm(x: Any, n: int) -> tuple[Any, Any]:
    """Of the determinant."""
    upper, exchanges = _eliminated(x, n, may_be_singular=True)
    pivots = [_entry(upper, i, i) for i in range(n)]
    one: Any = new_array(build.full((*x._shape[:-2], 1, 1), 1, FLOAT64))
    sign, logarithm = one, one - one
    for flips in (*exchanges, *(pivot < 0 for pivot in pivots)):
        sign = np.where(flips, -sign, sign)
    for pivot in pivots:
        sign, logarithm = np.where(pivot == 0, 0, sign), logarithm + np.log(abs(pivot))
    return sign[..., 0, 0], logarithm[..., 0, 0]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    parts = _sign_and_logarithm(*_square("slogdet", a))
    return _SlogdetResult(*(result(read(part, _result_dtype(a))) for part in parts))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    """By logarithms, as in NumPy, since a product of some of the pivots may overflow."""
    sign, logarithm = _sign_and_logarithm(*_square("det", a))
    return result(read(sign * np.exp(logarithm), _result_dtype(a)))


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    x, n = _square("cholesky", a)
    x = x.mT if upper else x
    row: Any = new_array(build.iota(n))[:, None]
    columns: list[Any] = []
    faults = []
    for j in range(n):
        rest = x[..., j : j + 1]
        for known in columns:
            rest = rest - known * _entry(known, j, 0)
        faults.append(_entry(rest, j, 0) <= 0)
        root = np.sqrt(_entry(rest, j, 0))
        columns.append(np.where(row < j, 0, np.where(row == j, root, rest / root)))
    if n:
        _fail_if_any(faults, "Matrix is not positive definite", columns[-1])
        x = np.concatenate(columns, -1)
    return new_array(read(x.mT if upper else x, _result_dtype(a)))

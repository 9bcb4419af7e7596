"""Extents that data decides, which the running program binds.

An operand such as a shape is read as *entries*. Each is an int or a `Dim` where the import can
tell, and otherwise a traced int64. So `Concat(batch, ReduceMax(lengths))` keeps its named size.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.onnx.known import at_hand, entries, of_size, only
from eggtile.frontends.requirements import require
from eggtile.frontends.sizes import as_size
from eggtile.ir.dims import local_names
from eggtile.ir.dtypes import FLOAT64, INT64
from eggtile.ir.sized import provably

_MOST = 2.0**44  # elements


def is_decided(*items: Any) -> bool:
    """Whether data decides any of these entries."""
    return any(isinstance(n, Array) for n in items)


def is_unsure(n: Any) -> bool:
    """Whether only the running program can tell that an entry is not negative."""
    return is_decided(n) or (bool(local_names(n)) and not provably(0, n))


def traced(n: Any) -> Any:
    return n if isinstance(n, Array) else of_size(n)


def product(items: Sequence[Any]) -> Any:
    return reduce(np.multiply, map(traced, items), of_size(1))


def entry(x: Any, what: str) -> Any:
    return only(entries(x, what), what)


def demand(condition: Any, message: str) -> None:
    """A `ValueError` unless the traced bool holds: at import if it can be, or else in a call."""
    if (known := at_hand(condition)) is None:
        require(1, as_size(read(condition, INT64), 1, "holds"), "value", message)
    elif not known.all():
        raise InvalidValue(located(message))


def clamped(n: Any, most: Any = None) -> Any:
    """An entry as an extent, or else the nearer of 0 and `most`."""
    if not is_unsure(n):
        return n
    return as_size(read(_modest([n])[0] if most is None else traced(n)), most, "size")


def _modest(items: Sequence[Any]) -> list[Any]:
    """Zeros for a shape that no memory holds, lest the arithmetic on its sizes wrap around."""
    fits = reduce(np.multiply, (np.maximum(traced(n), 1).astype(FLOAT64) for n in items)) < _MOST
    demand(fits, "the data asks for an array that is too big")
    return [np.where(fits, traced(n), 0) for n in items]


def extent(n: Any, what: str) -> Any:
    if is_unsure(n):
        demand(traced(n) >= 0, f"{what} cannot be negative")
    return clamped(n)


def extents(x: Any, what: str) -> list[Any]:
    """Of a shape."""
    items = entries(x, what)
    if sum(map(is_unsure, items)) > 1:
        items = [m if is_unsure(n) else n for n, m in zip(items, _modest(items), strict=True)]
    return [extent(n, what) for n in items]

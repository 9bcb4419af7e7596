"""How many entries of a sorted table come before each key.

A short table is compared whole, and a longer one is bisected, a bit of the answer at each step. For
many keys, its range is first cut into equal *cells*. A key's search then starts at its cell's first
entry, and takes only the steps that the fullest cell needs: one, if the entries are evenly spaced.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.control import looped
from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.numpy.arrays.operands import new_array, read, result
from eggtile.frontends.numpy.arrays.state import device
from eggtile.frontends.numpy.functions.joining import run
from eggtile.frontends.sizes import as_size
from eggtile.ir import build
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import FLOAT64, INT64
from eggtile.ir.sized import Extent, provably
from eggtile.ir.tensor import Tensor

_COMPARED = 32  # entries
_FEW_ENTRIES, _FEW_KEYS = 256, 8192  # for which cells do not pay
_MOST_BITS = 56


def before(a: Any, b: Any) -> Any:
    """a < b in the order of a sort, which puts NaN last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a))


def search(table: Any, v: Any, side: str) -> Any:
    def passed(entries: Any, x: Any) -> Any:
        return before(entries, x) if side == "left" else ~before(x, entries)

    (n,), keys = table._shape, math.prod(v._shape)
    if provably(n, _COMPARED):
        return passed(table, v[..., None]).sum(-1)
    table = table if provably(1, n) else np.pad(table, (0, 1))

    def advanced(count: Any, step: Any) -> Any:
        entries = _at(table, np.minimum(count + (step - 1), table.size - 1))
        return count + np.where((count + step <= as_int(n)) & passed(entries, v), step, 0)

    is_few = provably(n, _FEW_ENTRIES) or provably(keys, _FEW_KEYS) or provably(4 * keys, n)
    if not is_few and device() == "cpu":  # a GPU would fill them on one thread
        return _stepped(advanced, *_cells(table, n, v))
    count = np.zeros_like(v, INT64)
    if not isinstance(n, int):
        return _stepped(advanced, count, result(build.size(n)))
    for bit in reversed(range(n.bit_length())):
        count = advanced(count, 1 << bit)
    return count


def _at(table: Any, indices: Any) -> Any:
    return result(build.gather(read(table), read(indices), 0))


def _stepped(advanced: Callable[[Any, Any], Any], start: Any, most: Any) -> Any:
    """By each power of two, downwards, that it takes to go `most` entries further."""
    bits = np.count_nonzero(most >> new_array(build.iota(_MOST_BITS)))

    def trip(done: Polynomial, carried: list[Tensor]) -> tuple[None, list[Tensor]]:
        step = np.left_shift(1, bits - 1 - result(build.size(done)))
        return None, [read(advanced(result(carried[0]), step))]

    return result(looped(as_size(read(bits), hint="bits"), [read(start)], trip)[0])


def _cells(table: Any, n: Extent, v: Any) -> tuple[Any, Any]:
    """Where each key's cell starts among the first `n` entries, and how many the fullest has. The
    cells serve whatever their ends are, since a larger value never has an earlier one."""
    count, entries = 2 * n + 1, table.astype(FLOAT64)

    def entry(at: Extent) -> Any:
        return np.take(entries, result(build.size(at)), mode="clip")

    low, high = (_finite(entry(a), _finite(entry(b), 0)) for a, b in [(0, 1), (n - 1, n - 2)])
    scale = _finite(as_int(count) / (high - low), 1)
    scale = np.where(scale > 0, scale, 1)

    def cell(x: Any) -> Any:
        at = np.fmin((x.astype(FLOAT64) - low) * scale, as_int(count - 1))  # a NaN goes last
        return np.maximum(at, 0).astype(INT64)

    ground, one = build.full((count,), 0, INT64), build.scalar(1, INT64)
    real = new_array(run(read(entries), 0, 0, n))
    filled: Any = new_array(build.scatter("add", ground, read(cell(real)), one, 0))
    return _at(filled.cumsum() - filled, cell(v)), filled.max()


def _finite(x: Any, otherwise: Any) -> Any:
    return np.where(np.isfinite(x), x, otherwise)

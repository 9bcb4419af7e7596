"""How large terms are, and the same terms at other sizes.

A rule can be false only at some sizes, as where a count outgrows its dtype. `substituted` takes an
extent for a variable, and gives the terms with another value of it. With 8 for 1000:

    x[1:] - x[:-1], where x is float32[1000]     becomes the same, where x is float32[8]
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.errors import Error
from eggtile.ir import build, dims
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import IndexMap, Shape, index_map
from eggtile.ir.sized import Extent, all_fixed, dim_of, provably, typical, varies
from eggtile.ir.tensor import Tensor

# A sum of so many terms outgrows 8 bits, or the precision of float32 for products of bytes. One of
# LONGEST outgrows 16 bits, or 32 for those products. A count of either wraps to exactly 0.
LONG, LONGEST = 5 * 2**8, 3 * 2**16
_MARGIN = 8  # the most that a slice or padding is taken to add to an extent


def work(roots: Sequence[Tensor]) -> int:
    """What evaluating them costs, in elements. A product counts a 256th of its terms too."""
    total = 0
    for t in postorder(roots, lambda t: t.args):
        total += typical(t.size)
        if isinstance(t.op, ir.Matmul):
            total += typical(t.size * t.args[0].shape[-1]) // 256
    return total


def fold_length(t: Tensor) -> int:
    """The most terms in an element of a reduction, a scan, a product or a scatter. Else 0."""
    match t.op:
        case ir.Reduce(_, axes):
            return math.prod(typical(t.args[0].shape[axis]) for axis in axes)
        case ir.Scan(_, axis):
            return typical(t.shape[axis])
        case ir.Matmul():
            return typical(t.args[0].shape[-1])
        case ir.Scatter():
            return typical(t.args[1].size)
    return 0


def longest_fold(roots: Sequence[Tensor]) -> int:
    return max(map(fold_length, postorder(roots, lambda t: t.args)), default=0)


def substituted(roots: Sequence[Tensor], old: int, new: Extent) -> list[Tensor] | None:
    """Each number near a multiple of `old` is as near that of `new`. None if that is ill-typed."""

    def change(n: Extent) -> Extent:
        if isinstance(n, int) and abs(n - (multiple := round(n / old)) * old) <= _MARGIN:
            return n + multiple * (new - old)
        return n

    return _resized(roots, change)


def at_size(roots: Sequence[Tensor], size: int | None) -> list[Tensor] | None:
    """With each named dimension of this size, or else of its typical one."""

    def change(n: Extent) -> Extent:
        if size is None or not varies(n):
            return typical(n)
        return int(dims.evaluate(dim_of(n), dict.fromkeys(dims.names(dim_of(n)), size)))

    return _resized(roots, change)


def _resized(roots: Sequence[Tensor], change: Callable[[Extent], Extent]) -> list[Tensor] | None:
    """With each extent, offset and step changed."""

    def changed(numbers: Sequence[Extent]) -> tuple[Extent, ...]:
        return tuple(map(change, numbers))

    def operation(op: ir.Op) -> ir.Op:
        match op:
            case ir.View(IndexMap(shape, offsets, steps)):
                rows = [changed(row) for row in steps]
                return ir.View(index_map(changed(shape), changed(offsets), rows))
            case ir.Update(starts, steps):
                return ir.Update(changed(starts), steps)
            case ir.Size(extent):
                return ir.Size(change(extent))
        return op

    return _rebuilt(roots, lambda t: (operation(t.op), changed(t.shape)))


def _rebuilt(
    roots: Sequence[Tensor], change: Callable[[Tensor], tuple[ir.Op, Shape]]
) -> list[Tensor] | None:
    """With another operation and shape for each tensor, unless those do not fit together."""
    new: dict[Tensor, Tensor] = {}
    for t in postorder(roots, lambda t: t.args):
        op, shape = change(t)
        if not all(provably(1, n) for n in shape):
            return None
        if isinstance(op, ir.Constant):
            if varies(*shape):
                return None
            op = ir.Constant(np.broadcast_to(t.dtype.type(0), all_fixed(shape)))
        new[t] = replace(t, op=op, args=tuple(new[a] for a in t.args), shape=shape)
        try:
            if not _suits_its_operands(new[t]):
                return None
        except Error:
            return None
    return [new[t] for t in roots]


def _suits_its_operands(t: Tensor) -> bool:
    row: list[Any] = [t.op, *t.args]
    match row:
        case (ir.Map() | ir.Cast() | ir.Scan(), *args):
            return t.shape == build.broadcast_shapes(*(a.shape for a in args))
        case ir.Reduce(function, axes), x:
            return t.shape == build.reduce(function, x, axes).shape
        case ir.Matmul(), a, b:
            return t.shape == build.matmul(a, b).shape
        case ir.View(map), x:
            return t.shape == map.shape and map.fits(x.shape)
        case ir.Reshape(), x:
            return bool(t.size == x.size)
        case ir.Update(starts, steps), base, value:
            spans = zip(starts, steps, value.shape, base.shape, strict=True)
            fits = (provably(0, a) and provably(a + s * (n - 1), m - 1) for a, s, n, m in spans)
            return t.shape == base.shape and all(fits)
        case ir.Gather(axis), source, indices:
            return t.shape == build.gather(source, indices, axis).shape
        case ir.Scatter(_, axis), base, indices, values:
            return (t.shape, values.shape) == (base.shape, build.gather(base, indices, axis).shape)
        case (ir.CustomCall() as call, *args):
            return not any(a.varies for a in args) and t.shape == build.call(call, args).shape
    return True

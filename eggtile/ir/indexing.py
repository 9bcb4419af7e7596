"""Where an element of a tensor lies in its operand, as arithmetic on index variables.

It takes an `Index`, which has an `Affine` for each axis, and gives the operand's. Element (i, j) of
`x[2:].T` is element (j + 2, i) of x.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from eggtile.ir import tensor as ir
from eggtile.ir.affine import ZERO, Affine, combine, digit
from eggtile.ir.indexmap import Shape, may_turn, reshape_groups, row_major
from eggtile.ir.sized import Extent, provably
from eggtile.ir.tensor import Tensor

Index: TypeAlias = tuple[Affine, ...]
Ranges: TypeAlias = Mapping[str, tuple[Extent, Extent]]  # the least and greatest of each variable


def broadcast_index(index: Index, result: Shape, operand: Shape) -> Index:
    if operand == result:
        return index
    tail = index[len(index) - len(operand) :]
    return tuple([ZERO if n == 1 else i for i, n in zip(tail, operand, strict=True)])


def view_index(t: Tensor, index: Index, ranges: Ranges) -> Index:
    """Where an element of a view or reshape lies in its operand."""
    if isinstance(t.op, ir.View):
        axes = zip(t.op.map.steps, t.op.map.offsets, t.args[0].shape, strict=True)
        return tuple([_along_axis(index, *axis) for axis in axes])
    shape = t.args[0].shape
    result = [ZERO] * len(shape)
    for old, new in reshape_groups(shape, t.shape):
        strides = row_major([t.shape[a] for a in new])
        flat = combine(zip([index[a] for a in new], strides, strict=True))
        count = math.prod(shape[a] for a in old)
        if len(old) > 1 and strays(flat, count, ranges):
            flat = digit(flat, 1, count)  # its value goes unused, so any element will do
        for a, stride in zip(old, row_major([shape[a] for a in old]), strict=True):
            result[a] = digit(flat, stride, 0 if a == old[0] else shape[a])
    return tuple(result)


def _along_axis(index: Index, steps: Sequence[Extent], offset: Extent, extent: Extent) -> Affine:
    """The index along one axis of a view's operand."""
    total = combine(zip(index, steps, strict=True), offset)
    for atom, c in total.terms:
        if not isinstance(c, int):
            parts = zip(index, steps, strict=True)
            if may_turn([step * k for i, step in parts for a, k in i.terms if a == atom]):
                # `Affine.bounds` needs each sign. A remainder changes no index that is in range,
                # and its bounds take in the whole axis.
                return digit(total, 1, extent + 1)
    return total


def nesting(index: Affine) -> int:
    """How deep its digits lie within digits."""
    return max((1 + nesting(d.of) for d in index.digits), default=0)


def strays(index: Affine, extent: Extent, ranges: Ranges) -> bool:
    """Whether an index may fall outside its axis, as it does beside the slice of an update."""
    lo, hi = index.bounds(ranges)
    return not (provably(0, lo) and provably(hi + 1, extent))

"""`(Contract axes a b)`: a sum of products, as a matrix product over views.

An axis that both factors have is summed or else stacked. One that only the first has gives rows,
and one that only the second has gives columns. For a convolution, with its windows and its filters:

    sum(w[f, 1, 1, c, k] * x[1, n, p, c, k], over c and k)   =   w[f, c k] @ x[n, c k, p]
"""

import math
from collections.abc import Sequence

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.loops.layouts import arranged, long_axes, unarranged
from eggtile.loops.workspace import Stays


def reduced(function: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A reduction, beneath any rearrangement. Of another by the same function, the two are one."""
    inner, sources = unarranged(x)
    own = {a for b in axes if (a := sources[b]) is not None}
    if isinstance(inner.op, ir.Reduce) and inner.op.function == function:
        own.update(inner.op.axes)
        (inner,) = inner.args
    total = build.reduce(function, inner, own)
    return arranged(total, [None if b in axes else a for b, a in enumerate(sources)])


def contracted(axes: Sequence[int], a: Tensor, b: Tensor) -> Tensor:
    """The summed axes stay, with extent 1."""
    shape = build.broadcast_shapes(a.shape, b.shape)
    a, b = (arranged(x, [*[None] * (len(shape) - x.rank), *range(x.rank)]) for x in (a, b))
    left, right = (_by_stride(x) for x in (a, b))
    inner = [k for k in max(left, right, key=len) if k in axes]
    stack = [k for k in left if k in right and k not in axes]
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]
    if not (rows or columns) or not all(k in left and k in right for k in axes if shape[k] != 1):
        raise Stays("it is no matrix product")

    def extents(group: Sequence[int]) -> Shape:
        return tuple(shape[k] for k in group)

    depth, width, outer = math.prod(extents(inner)), math.prod(extents(columns)), extents(rows)
    ones = (1,) * (len(outer) - 1) if stack else ()
    a = build.reshape(
        arranged(a, [*stack, *rows, *inner]), (*extents(stack), *(outer or [1]), depth)
    )
    b = build.reshape(
        arranged(b, [*stack, *inner, *columns]), (*extents(stack), *ones, depth, width)
    )
    order = [*stack, *rows, *columns]
    product = build.reshape(build.matmul(a, b), extents(order))
    return arranged(product, [order.index(k) if k in order else None for k in range(len(shape))])


def _by_stride(x: Tensor) -> list[int]:
    """Its axes that are not of extent 1, as they lie in memory, so that they merge into runs."""
    if not isinstance(x.op, ir.View):
        return long_axes(x.shape)
    strides, steps = row_major(x.args[0].shape), x.op.map.steps

    def stride(axis: int) -> int:
        return abs(typical(sum(row[axis] * n for row, n in zip(steps, strides, strict=True))))

    return sorted(long_axes(x.shape), key=stride, reverse=True)

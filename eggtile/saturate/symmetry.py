"""Seeing in a graph that a matrix equals its transpose, whatever the inputs hold.

    >>> from eggtile.ir.dtypes import FLOAT64
    >>> a = build.input_("a", (4, 4), FLOAT64)
    >>> turned = build.transpose(a, [1, 0])
    >>> is_symmetric(build.map_("add", a, turned)), is_symmetric(build.matmul(a, a))
    (True, False)

It follows views, elementwise functions and products. So a no means only that it cannot be seen.
"""

import functools

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.tensor import Tensor
from eggtile.saturate.index_terms import swapped

_COMMUTATIVE = (
    "add", "multiply", "maximum", "minimum", "equal", "not_equal",
    "bitwise_and", "bitwise_or", "bitwise_xor",
)  # fmt: skip
_DEEPEST = 64  # terms that are followed down


def is_symmetric(t: Tensor) -> bool:
    """`t` is a stack of square matrices."""

    @functools.cache
    def mirrors(a: Tensor, b: Tensor, depth: int) -> bool:
        """Whether `b` is `a` with its last two axes swapped."""
        rank = max(2, a.rank, b.rank)
        x, y = (build.broadcast(m, (1,) * (rank - m.rank) + m.shape) for m in (a, b))
        x = build.transpose(x, swapped(rank))
        if x.shape != y.shape or a.dtype != b.dtype:
            return False
        if x is y or (isinstance(x.op, ir.View) and (x.op, x.args) == (y.op, y.args)):
            return True
        if a.op != b.op or not depth:
            return False
        orders = [b.args] if isinstance(a.op, ir.Map | ir.Cast) else []
        if isinstance(a.op, ir.Matmul) or (orders and a.name in _COMMUTATIVE):
            orders.append(b.args[::-1])
        return any(
            all(mirrors(p, q, depth - 1) for p, q in zip(a.args, order, strict=True))
            for order in orders
        )

    return mirrors(t, t, _DEEPEST)

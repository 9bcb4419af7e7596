"""Tensors that are cheaper to compute again than to store, as a mask or an outer product is."""

from collections.abc import Iterable

from eggtile.ir import tensor as ir
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor

_LARGER = 8  # times the elements that it is made from, that such a tensor has
_LEAST = 4096  # elements, unless it is made from indices alone
_CHEAP = (Cost.SIMPLE, Cost.COMPOUND)


def spread_out(tensors: Iterable[Tensor]) -> set[Tensor]:
    """Of these, operands first, those that simple elementwise work broadcasts from far smaller."""
    sources: dict[Tensor, int] = {}  # the elements of the largest tensor that each is made from
    found = set()
    for t in tensors:
        size = typical(t.size)
        sources[t] = 1 if isinstance(t.op, ir.Iota) else size
        is_simple = isinstance(t.op, ir.Map) and FUNCTIONS[t.op.function].cost in _CHEAP
        if is_simple or isinstance(t.op, ir.Cast | ir.View | ir.Reshape):
            sources[t] = min(size, max(sources.get(a) or typical(a.size) for a in t.args))
            if size >= _LARGER * sources[t] and (size >= _LEAST or sources[t] == 1):
                found.add(t)
    return found

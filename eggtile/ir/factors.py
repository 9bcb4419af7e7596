"""Multiplying a reduction's factors in order, as NumPy does.

The order of a sum is free, but that of a product decides its range: of [10, 0.1] repeated, each
lane of a vector would take only the tens or only the tenths, and reach infinity or 0.
"""

import math
from dataclasses import replace

from eggtile.errors import written_at
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import carrier, kind
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Tensor


def multiplied_in_order(graph: Graph) -> Graph:
    """The graph with each product of floats as the last step of a scan."""
    if not any(map(_is_float_product, graph.tensors)):
        return graph
    new: dict[Tensor, Tensor] = {}
    for t in graph.tensors:
        new[t] = replace(t, args=tuple(new[a] for a in t.args)) if t.args else t
        if _is_float_product(t):
            with written_at(t.line):
                new[t] = _scanned(new[t])
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])


def _is_float_product(t: Tensor) -> bool:
    return isinstance(t.op, ir.Reduce) and t.op.function == "multiply" and kind(t.dtype) == "f"


def _scanned(t: Tensor) -> Tensor:
    assert isinstance(t.op, ir.Reduce)
    x, axes = build.cast(t.args[0], carrier(t.dtype)), t.op.axes
    axis, count = axes[0], math.prod(x.shape[a] for a in axes)
    later = [a for a in range(axis, x.rank) if a not in axes]
    shape = (*x.shape[:axis], count, *(x.shape[a] for a in later))
    x = build.reshape(build.transpose(x, [*range(axis), *axes, *later]), shape)
    one = (*shape[:axis], 1, *shape[axis + 1 :])
    if not provably(1, count):
        x = build.concatenate([build.full(one, 1, x.dtype), x], axis)
    starts = [n - 1 if a == axis else 0 for a, n in enumerate(x.shape)]
    last = build.view(build.scan("multiply", x, axis), slice_map(one, starts, [1] * x.rank))
    return build.cast(build.reshape(last, t.shape), t.dtype)

"""Reading a reduction's result with its axes kept, where broadcasting would put them back anyway.

It takes a `Graph` and gives an equal one. Of a matrix, `x - x.max(0)` becomes
`x - x.max(0, keepdims=True)`, so that one pattern in a fusion rule matches both.
"""

from dataclasses import replace

from eggtile.ir import tensor as ir
from eggtile.ir.build import before_reshapes
from eggtile.ir.graph import Graph
from eggtile.ir.tensor import Tensor


def keep_dims(graph: Graph) -> Graph:
    statistics: set[Tensor] = set()  # reductions, and what is elementwise in them at their shape
    new: dict[Tensor, Tensor] = {}

    def kept(x: Tensor, rank: int) -> Tensor:
        source = before_reshapes(x)
        is_same = source.shape == (1,) * (source.rank - x.rank) + x.shape
        return source if source in statistics and is_same and source.rank <= rank else x

    for t in graph.tensors:
        args = t.args
        if isinstance(t.op, ir.Map):
            args = tuple(kept(x, t.rank) for x in args)
        new[t] = replace(t, args=tuple(new[x] for x in args)) if args else t
        follows = any(x in statistics and x.shape == t.shape for x in args)
        if isinstance(t.op, ir.Reduce) or (isinstance(t.op, ir.Map | ir.Cast) and follows):
            statistics.add(t)
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])

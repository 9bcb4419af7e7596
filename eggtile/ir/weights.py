"""Setting work on constants aside, to be done once before the program runs."""

from collections.abc import Sequence
from dataclasses import replace

from eggtile.ir import tensor as ir
from eggtile.ir.build import narrow_source
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.tensor import Tensor


def fold_constants(graph: Graph, keep_narrow: bool) -> Graph:
    """The graph with a `Weight` for each tensor that is made from constant arrays alone. With
    `keep_narrow`, 16-bit weights stay so, and are widened where they are read."""
    known: set[Tensor] = set()  # without any input
    from_arrays: set[Tensor] = set()
    new: dict[Tensor, Tensor] = {}
    for t in graph.tensors:
        if not (isinstance(t.op, ir.Input) or t.varies) and known.issuperset(t.args):
            known.add(t)
            if isinstance(t.op, ir.Constant) or not from_arrays.isdisjoint(t.args):
                from_arrays.add(t)
        broadcast = isinstance(t.op, ir.View) and t.size > t.args[0].size
        if t in from_arrays and not broadcast and not (keep_narrow and narrow_source(t)):
            new[t] = Tensor(ir.Weight(t), (), t.shape, t.dtype, t.line)
        else:
            new[t] = replace(t, args=tuple(new[a] for a in t.args)) if t.args else t
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])


def recipe_graph(recipes: Sequence[Tensor], constants: Sequence[Tensor]) -> Graph:
    """The recipes as a graph whose inputs "0", "1", ... stand for the constants."""
    inputs = {c.op: replace(c, op=ir.Input(str(n))) for n, c in enumerate(constants)}
    new: dict[Tensor, Tensor] = {}
    for t in postorder(recipes, lambda t: t.args):
        new[t] = inputs.get(t.op) or replace(t, args=tuple(new[a] for a in t.args))
    return Graph.of(list(inputs.values()), [new[t] for t in recipes])

"""Setting work on constants aside, to be done once before the program runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eggtile.ir import tensor as ir
from eggtile.ir.build import is_constant_array, narrow_source
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor


def fold_constants(graph: Graph, keep_narrow: bool) -> Graph:
    """The graph with a `Weight` for each tensor that is made from constant arrays alone. With
    `keep_narrow`, 16-bit weights stay so, and are widened where they are read."""
    from_arrays = from_constant_arrays(graph.tensors)
    new: dict[Tensor, Tensor] = {}
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)
    for t in graph.tensors:
        for operand in t.args:
            readers[operand].append(t)
    for t in graph.tensors:
        broadcast = isinstance(t.op, ir.View) and typical(t.size) > typical(t.args[0].size)
        in_place = broadcast or _is_tied(t, readers) or (keep_narrow and narrow_source(t))
        if t in from_arrays and not in_place:
            new[t] = Tensor(ir.Weight(t), (), t.shape, t.dtype, t.line)
        else:
            new[t] = replace(t, args=tuple(new[a] for a in t.args)) if t.args else t
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])


def from_constant_arrays(tensors: Sequence[Tensor]) -> set[Tensor]:
    """Those that are made from some constant array, and from nothing that a call gives."""
    known: set[Tensor] = set()  # without any input
    found: set[Tensor] = set()
    for t in tensors:
        if not (isinstance(t.op, ir.Input | ir.Carried) or t.varies) and known.issuperset(t.args):
            known.add(t)
            if is_constant_array(t) or not found.isdisjoint(t.args):
                found.add(t)
    return found


def _is_tied(t: Tensor, readers: Mapping[Tensor, Sequence[Tensor]]) -> bool:
    """Whether `t` views a table that is held as it is, and only one row is multiplied by it. That
    reads each element once, so a packed copy would cost memory and gain nothing."""
    if not (isinstance(t.op, ir.View) and isinstance(t.args[0].op, ir.Constant)):
        return False
    once = (isinstance(r.op, ir.Matmul) and r.size == r.shape[-1] for r in readers[t])
    return all(once) and any(isinstance(r.op, ir.Gather) for r in readers[t.args[0]])


def recipe_graph(recipes: Sequence[Tensor], constants: Sequence[Tensor]) -> Graph:
    """The recipes as a graph whose inputs "0", "1", ... stand for the constants."""
    inputs = {c.op: replace(c, op=ir.Input(str(n))) for n, c in enumerate(constants)}
    new: dict[Tensor, Tensor] = {}
    for t in postorder(recipes, lambda t: t.args):
        new[t] = inputs.get(t.op) or replace(t, args=tuple(new[a] for a in t.args))
    return Graph.of(list(inputs.values()), [new[t] for t in recipes])

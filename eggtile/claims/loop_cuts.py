"""One loop of a program, as a program of its own that is small enough to interpret.

    for i in range(4000):                   for j in range(12):
        s = np.exp(w[i])                        s = np.fmin(s, x[5, j])
        for j in range(9000):       ->
            s = np.fmin(s, x[i, j])         where the first s and a small x are inputs

The rules on loops see only the type of what comes from outside a loop, so that may be any input.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from eggtile.claims.sizes import shrunk
from eggtile.claims.values import leaves
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.sized import Extent, dim_of, typical
from eggtile.ir.tensor import Tensor
from eggtile.loops.workspace import Workspace, rebuilt

_OUTER = 5  # the value of an outer loop's counter, and of a size that data decides outside
_TRIPS = (12, 6, 4)  # the most of each loop, in a nest of one, of two, and of more
_ELEMENTS = 1000  # that take about as long to interpret as an operation on one does


def cut_loop(graph: Graph, loop: Tensor, sizes: Mapping[str, int]) -> Graph | None:
    """Its outputs are the loop's results and checks, and `sizes` are those of the named dimensions.

    It is None if an array would be empty.
    """
    space, parts = Workspace(graph), control.loop_parts(loop)
    within = space.within(parts.counter)

    def is_inside(t: Tensor) -> bool:
        return t is loop or isinstance(t.op, ir.Scope) or within(t)

    cone = space.cone([loop], is_inside)
    values: dict[str, Polynomial] = {**sizes}
    outer = (name for t in graph.tensors if not is_inside(t) for name in _bound(t))
    for local in sorted(outer, key=lambda name: name.depth):
        most = None if local.most is None else dims.substitute(local.most, values)
        values[str(local)] = max(0, min(_OUTER, most // 2)) if isinstance(most, int) else _OUTER
    new: dict[Tensor, Tensor] = {}
    for n, t in enumerate(cone):
        if isinstance(t.op, ir.Bind) and not is_inside(t):
            continue
        shape = tuple(dims.substitute(dim_of(extent), values) for extent in t.shape)
        if any(isinstance(extent, int) and extent < 1 for extent in shape):
            return None
        if is_inside(t) or isinstance(t.op, ir.Scalar | ir.Size | ir.Iota):
            new[t] = rebuilt(control.substituted(t, values), [new[a] for a in t.args])
        else:
            name = f"{'first' if t in parts.firsts else 'outer'}#{n}"
            new[t] = build.input_(t.op.name if isinstance(t.op, ir.Input) else name, shape, t.dtype)
    binds = [t for t in new.values() if isinstance(t.op, ir.Bind)]
    program = control.scope("cut", control.results(new[loop]), [new[loop], *binds])
    checks = sorted({t.op.check for t in new if isinstance(t.op, ir.Require)})
    return _graph([*control.results(program), *(control.verdict(n, program) for n in checks)])


def at_several_sizes(graph: Graph) -> Iterator[Graph]:
    """With few trips and small arrays, with few trips, and as it is. Each ends on any data."""
    depth = max(map(len, control.Flow(graph.tensors).loops.values()))
    trips = _TRIPS[min(max(1, depth), len(_TRIPS)) - 1]
    short = _shortened(graph, trips)
    yield _clamped(_graph(shrunk(short.outputs, 0)))
    yield _clamped(short)
    yield _clamped(_shortened(graph, trips, only_endless=True))


def steps(graph: Graph) -> int:
    """About the most that interpreting it costs, in operations on one element."""
    trips = {
        str(t.op.counter): typical(dims.greatest(dim_of(t.op.trips or 0)) or _TRIPS[0])
        for t in graph.tensors
        if isinstance(t.op, ir.Loop)
    }
    return sum(
        math.prod(trips[str(name)] for name in loops) * (1 + typical(t.size) // _ELEMENTS)
        for t, loops in control.Flow(graph.tensors).loops.items()
    )


def _bound(t: Tensor) -> list[Local]:
    match t.op:
        case ir.Loop(name) | ir.Bind(name):
            return [name]
    return []


def _graph(outputs: Sequence[Tensor]) -> Graph:
    return Graph.of(leaves(outputs), outputs)


def _mapped(graph: Graph, change: Callable[[Tensor], Tensor]) -> Graph:
    new: dict[Tensor, Tensor] = {}
    for t in postorder(graph.outputs, lambda t: t.args):
        new[t] = change(replace(t, args=tuple(new[a] for a in t.args)))
    return _graph([new[t] for t in graph.outputs])


def _shortened(graph: Graph, trips: int, only_endless: bool = False) -> Graph:
    """With so many trips for each loop that has no count, or a fixed one that is greater."""
    values: dict[str, Polynomial] = {}
    for t in graph.tensors:
        if isinstance(op := t.op, ir.Loop):
            is_long = isinstance(op.trips, int) and op.trips > trips and not only_endless
            if op.trips is None or is_long:
                values[str(op.counter)] = dims.named(Local(op.counter, trips - 1))

    def change(t: Tensor) -> Tensor:
        if isinstance(t.op, ir.Loop) and str(t.op.counter) in values:
            t = replace(t, op=replace(t.op, trips=trips))
        return control.substituted(t, values)

    return _mapped(graph, change)


def _clamped(graph: Graph) -> Graph:
    """With each index and size in range, as what kept it so may be cut off or resized."""

    def clamp(x: Tensor, most: "Extent | None") -> Tensor:
        x = build.map_("maximum", build.cast(x, INT64), build.scalar(0, INT64))
        return x if most is None else build.map_("minimum", x, build.size(most))

    def change(t: Tensor) -> Tensor:
        match t.op, t.args:
            case ir.Bind(name), [value]:
                return replace(t, args=(clamp(value, name.most),))
            case ir.Gather(axis) | ir.Scatter(_, axis), [x, indices, *rest]:
                return replace(t, args=(x, clamp(indices, x.shape[axis] - 1), *rest))
        return t

    return _mapped(graph, change)

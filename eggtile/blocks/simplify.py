"""Tidying the scalar work of a graph with control, which no e-graph will see.

A branch whose sides are a few cheap operations on single elements becomes a selection, so that the
processor has nothing to mispredict. Floating tensors cannot fail, so both sides may run:

    if a[i] == b[j]:
        d[i, j] = d[i - 1, j - 1]         ->       d[i, j] = where(a[i] == b[j], d[i - 1, j - 1], t)
    else:
        d[i, j] = t

An integer's quotient or remainder by a power of two becomes a shift or a mask.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eggtile.blocks.addresses import by_address, reapplied
from eggtile.errors import written_at
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.control import Flow, scope_parts
from eggtile.ir.dtypes import from_bits, kind
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.tensor import Tensor

_MOST_OPERATIONS = 16  # in both sides of a branch that becomes a selection
_BY_BITS = {"floor_divide": "right_shift", "remainder": "bitwise_and"}


def simplified(graph: Graph) -> Graph:
    new: dict[Tensor, Tensor] = {}
    for old in graph.tensors:
        t = replace(old, args=tuple(new[a] for a in old.args)) if old.args else old
        if isinstance(t.op, ir.View | ir.Reshape) and t.args[0].op != old.args[0].op:
            t = reapplied(old, t.args[0])
        new[old] = _by_bits(t) or by_address(t) or t
    graph = Graph.of(graph.inputs, [new[t] for t in graph.outputs])
    while any(isinstance(t.op, ir.If) for t in graph.tensors) and (changes := _selections(graph)):
        graph = rebuilt(graph, changes)
    return graph


def rebuilt(graph: Graph, changes: Mapping[Tensor, Tensor]) -> Graph:
    """Each change is in terms of the old tensors."""
    new: dict[Tensor, Tensor] = {}
    roots = [*graph.inputs, *graph.outputs]
    for t in postorder(roots, lambda t: [changes[t]] if t in changes else t.args):
        if t in changes:
            new[t] = new[changes[t]]
        else:
            args = tuple(new[a] for a in t.args)
            new[t] = t if args == t.args else replace(t, args=args)
    return Graph.of(graph.inputs, [new[t] for t in graph.outputs])


def _by_bits(t: Tensor) -> Tensor | None:
    if not (isinstance(t.op, ir.Map) and t.op.function in _BY_BITS and kind(t.dtype) in "iu"):
        return None
    x, divisor = t.args
    by = int(from_bits(divisor.op.bits, t.dtype)) if isinstance(divisor.op, ir.Scalar) else 0
    if by <= 0 or by.bit_count() != 1:
        return None
    with written_at(t.line):
        operand = by - 1 if t.op.function == "remainder" else by.bit_length() - 1
        return build.map_(_BY_BITS[t.op.function], x, build.scalar(operand, t.dtype))


def _selections(graph: Graph) -> dict[Tensor, Tensor]:
    """For the results of each short branch, and for the scope that lists it."""
    flow, users = Flow(graph.tensors), defaultdict(list)
    for t in flow.order:
        for need in flow.needs(t):
            users[need].append(t)
    changes: dict[Tensor, Tensor] = {}
    gone: set[Tensor] = set()
    for t in graph.tensors:
        if isinstance(t.op, ir.If) and _is_short(t.args[1:], flow, users):
            condition, *sides = t.args
            with written_at(t.line):
                pairs = zip(*(scope_parts(side).results for side in sides), strict=True)
                chosen = [_selection(condition, *pair) for pair in pairs]
            if all(chosen):
                gone.add(t)
                for result in users[t]:
                    if isinstance(result.op, ir.Result) and (new := chosen[result.op.number]):
                        changes[result] = new
        elif isinstance(t.op, ir.Scope) and not gone.isdisjoint(t.args):
            changes[t] = replace(t, args=tuple(a for a in t.args if a not in gone))
    return changes


def _is_short(sides: Sequence[Tensor], flow: Flow, users: Mapping[Tensor, list[Tensor]]) -> bool:
    """Whether all that only these scopes need is cheap."""
    own, pending, operations = set(sides), list(sides), 0
    while pending and operations <= _MOST_OPERATIONS:
        for t in flow.needs(pending.pop()):
            is_given = not t.args or isinstance(t.op, ir.Result)
            if t not in own and not is_given and own.issuperset(users[t]):
                if not _is_cheap(t):
                    return False
                own.add(t)
                pending.append(t)
                operations += not build.is_reshape(t)
    return operations <= _MOST_OPERATIONS and not any(scope_parts(s).statements for s in sides)


def _is_cheap(t: Tensor) -> bool:
    match t.op:
        case ir.Map(function):
            return t.size == 1 and FUNCTIONS[function].cost in (Cost.SIMPLE, Cost.COMPOUND)
        case ir.Update():
            return t.args[1].size == 1
    return t.size == 1 and isinstance(t.op, ir.View | ir.Reshape | ir.Cast)


def _selection(condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """None unless they are single elements, or one array with the same elements written."""
    writes = []
    while a is not b and a.size != 1:
        if not (isinstance(a.op, ir.Update) and a.op == b.op):
            return None
        if not a.args[1].size == b.args[1].size == 1:
            return None
        writes.append((a, build.map_("where", condition, a.args[1], b.args[1])))
        a, b = a.args[0], b.args[0]
    chosen = a if a is b else build.map_("where", condition, a, b)
    for update, value in reversed(writes):
        chosen = replace(update, args=(chosen, value))
    return chosen

"""Tidying a graph that has control: what nothing needs goes, and the rest is named in order."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.control import Flow, is_statement, loop_parts, scope_parts
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.signature import PASSED
from eggtile.ir.tensor import Tensor


def pruned(graph: Graph) -> Graph:
    """Without the results and the statements that no output and no check depends on. If no loop,
    branch, library or local name is then left, the graph is a plain one."""
    flow = Flow(graph.tensors)
    live, wanted = _needed(graph, flow)
    program = graph.outputs[0].args[0]
    loops = {str(t.op.counter): t for t in graph.tensors if isinstance(t.op, ir.Loop)}
    kept = {scope: sorted(wanted[t]) for t in live if isinstance(t.op, ir.If) for scope in t.args}
    kept |= {t.args[-1]: [0, *(n + 1 for n in sorted(wanted[t]))] for t in loops.values()}
    new: dict[Tensor, Tensor] = {}
    for t in (t for t in graph.tensors if t in live):
        op, args = t.op, t.args
        match op:
            case ir.Scope(name, count):
                results = args[:count] if t is program else [args[n] for n in kept[t]]
                op = ir.Scope(name, len(results))
                args = (*results, *(s for s in args[count:] if s in live))
            case ir.Loop():
                loop, numbers = loop_parts(t), sorted(wanted[t])
                values = (part[n] for part in (loop.firsts, loop.carried) for n in numbers)
                args = (loop.start, *values, loop.body)
            case ir.Carried(counter, number):
                op = ir.Carried(counter, sorted(wanted[loops[counter]]).index(number))
            case ir.Result(number) if isinstance(args[0].op, ir.Loop | ir.If):
                op = ir.Result(sorted(wanted[args[0]]).index(number))
        new[t] = replace(t, op=op, args=tuple(new[a] for a in args))
    outputs = [new[t] for t in graph.outputs]
    if not any(isinstance(t.op, ir.Loop | ir.If | ir.Bind | ir.Library) for t in live):
        outputs = [_plain(t) for t in outputs]
    return Graph.of([new[t] for t in graph.inputs], outputs)


def _needed(graph: Graph, flow: Flow) -> tuple[set[Tensor], dict[Tensor, set[int]]]:
    """The tensors, and the numbers of the results of each loop and branch."""
    loops = {str(t.op.counter): t for t in graph.tensors if isinstance(t.op, ir.Loop)}
    may_end: set[Tensor] = set()  # the scopes and statements that hold a check or a library
    for t in graph.tensors:
        inner = scope_parts(t).statements if isinstance(t.op, ir.Scope) else t.args
        if isinstance(t.op, ir.Require | ir.Library) or not may_end.isdisjoint(inner):
            may_end |= {t} if is_statement(t) or isinstance(t.op, ir.Scope) else set()
    wanted: dict[Tensor, set[int]] = defaultdict(set)

    def result(owner: Tensor, number: int) -> Sequence[Tensor]:
        wanted[owner].add(number)
        if isinstance(owner.op, ir.Library):
            return []
        if isinstance(owner.op, ir.Loop):
            loop = loop_parts(owner)
            return [loop.firsts[number], loop.carried[number], loop.nexts[number]]
        scopes = owner.args[1:] if isinstance(owner.op, ir.If) else [owner]
        return [scope.args[number] for scope in scopes]

    def needs(t: Tensor) -> Sequence[Tensor]:
        binds = [flow.binds[name] for name in control.local_names(t) & flow.binds.keys()]
        match t.op:
            case ir.Scope():
                return [s for s in scope_parts(t).statements if s in may_end]
            case ir.Loop():
                loop = loop_parts(t)
                return [loop.start, loop.body, loop.proceed, *binds]
            case ir.Carried(counter, number):
                return [*result(loops[counter], number), *binds]
            case ir.Result(number):
                return [t.args[0], *result(t.args[0], number), *binds]
        return [*t.args, *binds]

    return set(postorder([*graph.inputs, *graph.outputs], needs)), wanted


def _plain(output: Tensor) -> Tensor:
    """Of a program whose only statements are checks."""
    results, statements = scope_parts(output.args[0])
    if isinstance(output.op, ir.Result):
        return results[output.op.number]
    assert isinstance(output.op, ir.Verdict)
    verdict = build.scalar(PASSED, output.dtype)
    for statement in statements:
        if statement.op == ir.Require(output.op.check):
            (witness,) = statement.args
            is_first = isinstance(verdict.op, ir.Scalar)
            verdict = witness if is_first else build.map_("maximum", verdict, witness)
    return verdict


def merged(graph: Graph) -> Graph:
    """Where a loop carries one value twice, as after `u[:] = new`, the second is the first."""
    twins: dict[tuple[ir.Op, tuple[Tensor, ...]], Tensor] = {}
    for t in graph.tensors:
        if isinstance(t.op, ir.Loop):
            loop, results = loop_parts(t), control.results(t)
            pairs = list(zip(loop.firsts, loop.nexts, strict=True))
            for n, pair in enumerate(pairs):
                if (first := pairs.index(pair)) != n:
                    twins[loop.carried[n].op, ()] = loop.carried[first]
                    twins[results[n].op, (t,)] = results[first]
    if not twins:
        return graph

    def operands(t: Tensor) -> list[Tensor]:
        own = loop_parts(t).carried if isinstance(t.op, ir.Loop) else ()
        return [a if a in own else twins.get((a.op, a.args), a) for a in t.args]

    new: dict[Tensor, Tensor] = {}
    for t in postorder([*graph.inputs, *graph.outputs], operands):
        new[t] = replace(t, args=tuple(new[a] for a in operands(t)))
    return pruned(Graph.of([new[t] for t in graph.inputs], [new[t] for t in graph.outputs]))


def renamed(graph: Graph) -> Graph:
    """With its local names and its scopes numbered in order, so that equal programs are equal."""
    bound = [t.op.name for t in graph.tensors if isinstance(t.op, ir.Bind)]
    counters = [t.op.counter for t in graph.tensors if isinstance(t.op, ir.Loop)]
    values: dict[str, Polynomial] = {}
    for number, name in enumerate(sorted([*counters, *bound], key=lambda name: name.depth), 1):
        most = None if name.most is None else dims.substitute(name.most, values)
        values[name] = dims.named(Local(f"{name.partition('#')[0]}#{number}", most))
    new: dict[Tensor, Tensor] = {}
    scopes = itertools.count()
    for t in graph.tensors:
        made = control.substituted(t, values)
        op = ir.Scope(str(next(scopes)), t.op.results) if isinstance(t.op, ir.Scope) else made.op
        new[t] = replace(made, op=op, args=tuple(new[a] for a in t.args))
    return Graph.of([new[t] for t in graph.inputs], [new[t] for t in graph.outputs])

"""Loops and branches, as terms of the one graph.

A body is no graph of its own. It refers to outer tensors directly, and to its loop by two kinds of
leaf: the counter, which is a named dimension, and the `Carried` values.

    total = 0.0                     total = Carried(i, 0)
    for i in range(n):              body  = Scope(proceed=True, total + View(x, offset i))
        total += x[i]               loop  = Loop(i, n)(start=True, 0.0, total, body)
    return total                    out   = Result(0)(Scope(Result(0)(loop); statements: loop))

Only *statements* have a place. Those are `Loop`, `If`, `Require` and `Library`, and one scope lists
each, in order. Every other tensor *floats*: it cannot fail, whatever the data, so it may be
computed anywhere that its operands and its names are at hand. An index that could be out of range
is clamped, and a `Require` reports it.

A size that data decides is a name too, which a `Bind` gives its value. A tensor has no operand for
that, so `Flow.needs` adds it. The program's scope lists every `Bind`, only to keep it in the graph.

In a graph that has any control, each output is a `Result` or a `Verdict` of that scope, each check
is a `Require`. No extent is ever negative, but one with a local name may be 0. A carried value
keeps one shape, in which its own counter has no part.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.errors import InvalidType, located, user_line
from eggtile.ir import dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.graph import postorder, resized
from eggtile.ir.sized import Extent, dim_of, varies
from eggtile.ir.tensor import Tensor

Statement = ir.Loop | ir.If | ir.Require | ir.Library


class ScopeParts(NamedTuple):
    results: tuple[Tensor, ...]
    statements: tuple[Tensor, ...]


class LoopParts(NamedTuple):
    counter: Local
    trips: "Extent | None"
    start: Tensor
    firsts: tuple[Tensor, ...]
    carried: tuple[Tensor, ...]
    body: Tensor

    @property
    def proceed(self) -> Tensor:
        return self.body.args[0]

    @property
    def nexts(self) -> tuple[Tensor, ...]:
        return scope_parts(self.body).results[1:]


def scope_parts(t: Tensor) -> ScopeParts:
    assert isinstance(t.op, ir.Scope)
    listed = t.args[t.op.results :]
    return ScopeParts(t.args[: t.op.results], tuple(s for s in listed if is_statement(s)))


def loop_parts(t: Tensor) -> LoopParts:
    assert isinstance(t.op, ir.Loop)
    start, *values, body = t.args
    half = len(values) // 2
    firsts, carried = tuple(values[:half]), tuple(values[half:])
    return LoopParts(t.op.counter, t.op.trips, start, firsts, carried, body)


def is_statement(t: Tensor) -> bool:
    return isinstance(t.op, Statement)


def local_names(t: Tensor) -> set[Local]:
    """Those in its own extents."""
    return {name for n in t.extents if varies(n) for name in dims.local_names(dim_of(n))}


# ---- Constructors


def _valueless(op: ir.Op, args: Sequence[Tensor]) -> Tensor:
    return Tensor(op, tuple(args), (), BOOL, user_line())


def scope(name: str, results: Sequence[Tensor], statements: Sequence[Tensor] = ()) -> Tensor:
    """No two in a graph have one name."""
    return _valueless(ir.Scope(name, len(results)), [*results, *statements])


def carried(counter: Local, number: int, first: Tensor) -> Tensor:
    return Tensor(ir.Carried(str(counter), number), (), first.shape, first.dtype, user_line())


def loop(parts: LoopParts) -> Tensor:
    _require_alike(parts.firsts, parts.nexts, "a loop carries {} into a trip, and {} out")
    op = ir.Loop(parts.counter, parts.trips)
    return _valueless(op, [parts.start, *parts.firsts, *parts.carried, parts.body])


def branch(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    sides = scope_parts(then).results, scope_parts(otherwise).results
    _require_alike(*sides, "one side of a branch gives {}, and the other {}")
    return _valueless(ir.If(), [condition, then, otherwise])


def require(check: int, witness: Tensor) -> Tensor:
    return _valueless(ir.Require(check), [witness])


def bind(name: Local, value: Tensor) -> Tensor:
    return _valueless(ir.Bind(name), [value])


def results(owner: Tensor) -> list[Tensor]:
    """Of a loop, a branch or the program's scope."""
    like = results_like(owner)
    return [Tensor(ir.Result(n), (owner,), t.shape, t.dtype, t.line) for n, t in enumerate(like)]


def results_like(owner: Tensor) -> tuple[Tensor, ...]:
    """Tensors of the types that its results have."""
    if isinstance(owner.op, ir.Loop):
        return loop_parts(owner).firsts
    return scope_parts(owner.args[1] if isinstance(owner.op, ir.If) else owner).results


def verdict(check: int, program: Tensor) -> Tensor:
    return Tensor(ir.Verdict(check), (program,), (), INT64)


def _require_alike(these: Sequence[Tensor], those: Sequence[Tensor], message: str) -> None:
    if [(t.shape, t.dtype) for t in these] != [(t.shape, t.dtype) for t in those]:
        listed = (", ".join(t.type for t in side) or "nothing" for side in (these, those))
        raise InvalidType(located(message.format(*listed)))


def substituted(t: Tensor, values: Mapping[str, Polynomial]) -> Tensor:
    """With these for some names, and the same operands. One that it binds must stay a name."""

    def renamed(name: str) -> Local:
        (new,) = dims.local_names(dims.substitute(dims.named(name), values))
        return new

    match t.op:
        case ir.Loop(counter):
            t = replace(t, op=replace(t.op, counter=renamed(counter)))
        case ir.Bind(name):
            return replace(t, op=ir.Bind(renamed(name)))
        case ir.Carried(counter, number) if counter in values:
            t = replace(t, op=ir.Carried(str(renamed(counter)), number))
    return resized(t, lambda n: dims.substitute(n, values)) if t.varies else t


def _around_libraries(order: Sequence[Tensor]) -> dict[Tensor, frozenset[str]]:
    """The counters of the loops around each call of a library, which each trip makes again."""
    around: dict[Tensor, frozenset[str]] = {}
    for t in reversed(order):
        if isinstance(t.op, ir.Scope | ir.Loop | ir.If):
            own = {str(t.op.counter)} if isinstance(t.op, ir.Loop) else set()
            inner = (a for a in t.args if is_statement(a) or isinstance(a.op, ir.Scope))
            around |= dict.fromkeys(inner, around.get(t, frozenset()) | own)
    return {t: loops for t, loops in around.items() if isinstance(t.op, ir.Library)}


def libraries_in(statement: Tensor) -> Iterator[Tensor]:
    """The calls of libraries that a statement is, or holds."""
    if isinstance(statement.op, ir.Library):
        yield statement
    for scope in (a for a in statement.args if isinstance(a.op, ir.Scope)):
        for inner in scope_parts(scope).statements:
            yield from libraries_in(inner)


class Flow:
    """What each tensor of a graph depends on."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.binds = {t.op.name: t for t in tensors if isinstance(t.op, ir.Bind)}
        self.order = postorder(tensors, self.needs)
        # The counters of the loops around it whose trips it may differ between.
        self.loops: dict[Tensor, frozenset[str]] = {}
        around = _around_libraries(self.order)
        for t in self.order:
            found = frozenset[str]().union(*(self.loops[a] for a in self.needs(t)))
            found |= (local_names(t) - self.binds.keys()) | around.get(t, frozenset())
            if isinstance(t.op, ir.Carried):
                found |= {t.op.loop}
            self.loops[t] = found - {t.op.counter} if isinstance(t.op, ir.Loop) else found

    def needs(self, t: Tensor) -> Sequence[Tensor]:
        """Its operands, and the `Bind` of each of its names that has one."""
        if isinstance(t.op, ir.Scope):
            return [a for a in t.args if not isinstance(a.op, ir.Bind)]
        if not (self.binds and t.varies):
            return t.args
        return [*t.args, *(self.binds[n] for n in sorted(local_names(t) & self.binds.keys()))]

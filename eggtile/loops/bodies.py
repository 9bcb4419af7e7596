"""A loop's body with no control in it: each branch is a `where`, and each inner loop is lifted.

    if x[i] > 0:                    y[i] = where(x[i] > 0, x[i], y[i])
        y[i] = x[i]          ->     z[i] = where(x[i] > 0, x[i], y[i]) * 2
    z[i] = y[i] * 2

An array that a branch writes stays a chain of updates, and a read of what the same trip has written
takes the value itself. So what is left to read from a carried array is what earlier trips left.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from eggtile.errors import written_at
from eggtile.ir import build, control
from eggtile.ir import tensor as ir
from eggtile.ir.control import LoopParts, scope_parts
from eggtile.ir.dtypes import INT64
from eggtile.ir.indexmap import IndexMap
from eggtile.ir.signature import PASSED
from eggtile.ir.tensor import Tensor
from eggtile.loops.layouts import arranged, inverse, unarranged
from eggtile.loops.places import apart, within, written_place
from eggtile.loops.workspace import Workspace

MOST_WRITES = 32  # to one array in one trip, as each pair of them is compared


class Lifted(NamedTuple):
    """Array operations for some of a loop's results, by their numbers."""

    results: Mapping[int, Tensor]
    checks: tuple[Tensor, ...] = ()  # its statements, if it stands for the whole loop
    rules: tuple[str, ...] = ()


class Body(NamedTuple):
    nexts: list[Tensor]
    checks: list[Tensor]  # each a `Require`
    inner: list[Tensor]  # the loops that it has lifted
    stuck: list[Tensor]  # and those that it could not, whose results it reads as they are


def flattened(space: Workspace, loop: LoopParts, lifted: Mapping[Tensor, Lifted]) -> Body:
    """`lifted` has the inner loops that can be lifted whole."""
    statements = list(_statements(loop.body, lifted))
    checks = [s for s in statements if isinstance(s.op, ir.Require)]
    inner = [s for s in statements if isinstance(s.op, ir.Loop)]

    def swap(t: Tensor) -> Tensor | None:
        if not isinstance(t.op, ir.Result):
            return None
        (owner,) = t.args
        if isinstance(owner.op, ir.Loop):
            return lifted[owner].results[t.op.number] if owner in lifted else None
        condition, *sides = owner.args
        with written_at(owner.line):
            return build.map_("where", condition, *(side.args[t.op.number] for side in sides))

    roots = [*loop.nexts, *checks]
    simplify = Simplifier(space, loop.counter)
    new = space.rewritten(roots, space.within(loop.counter), swap, simplify=simplify)
    count = len(loop.nexts)
    stuck = [s for s in inner if s not in lifted]
    return Body(new[:count], new[count:], [s for s in inner if s in lifted], stuck)


def unrolled(space: Workspace, loop: LoopParts, body: Body, trips: int) -> Lifted:
    """A loop that surely makes so many trips, with each written out."""
    values, checks = list(loop.firsts), list[Tensor]()
    for trip in range(trips):
        now = dict(zip(loop.carried, values, strict=True))
        roots, index = [*body.nexts, *body.checks], {str(loop.counter): trip}
        new = space.rewritten(roots, space.within(loop.counter), now.get, index, again=False)
        values, checks = new[: len(values)], checks + new[len(values) :]
    return Lifted(dict(enumerate(values)), tuple(checks))


def _statements(scope: Tensor, lifted: Mapping[Tensor, Lifted]) -> Iterator[Tensor]:
    """Its loops and its checks, in order. A check in a branch passes if that is not taken."""
    for statement in scope_parts(scope).statements:
        if not isinstance(statement.op, ir.If):
            yield statement
            yield from lifted[statement].checks if statement in lifted else ()
            continue
        condition, then, otherwise = statement.args
        for side in (then, otherwise):
            for inner in _statements(side, lifted):
                if isinstance(inner.op, ir.Require):
                    with written_at(inner.line):
                        values = [inner.args[0], build.scalar(PASSED, INT64)]
                        values = values if side is then else values[::-1]
                        inner = control.require(
                            inner.op.check, build.map_("where", condition, *values)
                        )
                yield inner


class Simplifier:
    """Gives a tensor in the form that this module's docstring describes, if its operands are."""

    def __init__(self, space: Workspace, counter: str) -> None:
        self.space, self.counter = space, str(counter)

    def __call__(self, t: Tensor) -> Tensor:
        match t.op:
            case ir.View(map):
                return self.read(t.args[0], map)
            case ir.Map("where") if not t.args[0].rank:
                return self.select(*t.args)
        return t

    def chain(self, t: Tensor) -> list[Tensor]:
        """It, and the earlier values of its array in this trip."""
        found = [t]
        while isinstance(t.op, ir.Update) and self.counter in self.space.loops(t):
            found.append(t := t.args[0])
            if len(found) > 2 * MOST_WRITES:
                break
        return found

    def read(self, x: Tensor, place: IndexMap) -> Tensor:
        *updates, base = self.chain(x)
        for update in updates:
            written = written_place(update)
            if inside := within(self.space, place, written):
                return self.space.interned(build.view(update.args[1], inside))
            if not apart(self.space, place, written):
                return self.space.interned(build.view(update, place))
        return self.space.interned(build.view(base, place))

    def select(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        these, those = self.chain(a), self.chain(b)
        common = next((t for t in these if t in those), None)
        if common is None:
            return _where(condition, a, b)
        result = common
        for chain in (these, those):
            for update in reversed(chain[: chain.index(common)]):
                assert isinstance(update.op, ir.Update)
                new, axes = unarranged(update.args[1])
                old = arranged(self.read(result, written_place(update)), inverse(axes, new.rank))
                values = (new, old) if chain is these else (old, new)
                value = arranged(_where(condition, *values), axes)
                written = build.update(result, value, update.op.starts, update.op.steps)
                result = self.space.interned(written)
        return result


def _where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Less any choice within `a` or `b` that this one has settled."""

    def settled(x: Tensor, side: int) -> Tensor:
        is_choice = x.op == ir.Map("where") and x.args[0] is condition
        return x.args[side] if is_choice and x.args[side].shape == x.shape else x

    a, b = settled(a, 1), settled(b, 2)
    return a if a is b else build.map_("where", condition, a, b)

"""A loop, told to the rules as facts. `rules/loops/terms.egg` says what each one means.

A carried array that is written in parts is told as one `writes` for each assignment, as though all
trips of the first came before any of the second. This module finds whether they may, and which of
those stages each read of the array sees:

    for i in range(1, n):           a1 = a0, after all writes to a[i]
        a[i] = x[i] + a[i + 1]      a[i + 1] is read before it is written, so it is a0's
        b[i] = a[i - 2]             a[i - 2] is read after it is written, so it is a1's

A read of just what the last trip wrote is told as a carried value, and so is a place that never
moves. A read that sees no one stage is a leaf about which nothing is told.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from eggtile.errors import written_at
from eggtile.ir import build, dims
from eggtile.ir import tensor as ir
from eggtile.ir.control import LoopParts
from eggtile.ir.indexmap import IndexMap, identity_map
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor
from eggtile.loops.bodies import MOST_WRITES, Body
from eggtile.loops.layouts import arranged, inverse, unarranged
from eggtile.loops.places import (
    Trips,
    extents_of,
    read_place,
    span,
    substituted,
    within,
    written_place,
)
from eggtile.loops.workspace import Workspace
from eggtile.loops.writing import content
from eggtile.saturate.loop_terms import Fact


@dataclass
class Description:
    counter: Tensor
    facts: list[Fact] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)  # an unknown for each of the loop's
    witnesses: list[Tensor] = field(default_factory=list)
    reported: list[Tensor] = field(default_factory=list)  # an unknown for each of those


def described(space: Workspace, loop: LoopParts, body: Body) -> Description:
    return _Describer(space, loop, body).description()


@dataclass
class _Write:
    update: Tensor
    place: IndexMap
    old: Tensor  # with the axes that the new value was computed with, so that a step shows
    last: Tensor
    repeats: bool  # whether two trips may write one element


@dataclass
class _Array:
    """A carried value that each trip updates."""

    first: Tensor
    writes: list[_Write]
    in_order: bool

    def stage(self, count: int) -> Tensor:
        """The array after all trips of so many of its writes."""
        return self.writes[count - 1].last if count else self.first


class _Describer:
    def __init__(self, space: Workspace, loop: LoopParts, body: Body) -> None:
        self.space, self.loop, self.body = space, loop, body
        self.name, self.trips = str(loop.counter), Trips(space, loop.counter)
        self.i = space.interned(build.size(dims.named(loop.counter)))
        self.facts: list[Fact] = []
        # Each value that an array has within a trip, and how many writes of that trip it has had.
        self.versions: dict[Tensor, tuple[_Array, int]] = {}
        self.turned: dict[Tensor, Tensor] = {}  # carried values, as views of those that are told
        self.reads: dict[tuple[Tensor, IndexMap], Tensor] = {}
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for t in space.cone([*body.nexts, *body.checks], self.is_inside):
            for a in t.args if self.is_inside(t) else ():
                self.readers[a].append(t)

    def is_inside(self, t: Tensor) -> bool:
        return self.name in self.space.loops(t) and not isinstance(t.op, ir.Result)

    def unknown(self, like: Tensor) -> Tensor:
        return self.space.unknown(self.name, like)

    def description(self) -> Description:
        loop, results = self.loop, []
        for c, first, next_ in zip(loop.carried, loop.firsts, self.body.nexts, strict=True):
            with written_at(next_.line):
                array = self.array(c, first, next_)
                results.append(array.writes[-1].last if array else self.value(c, first, next_))
        reported = [self.unknown(check.args[0]) for check in self.body.checks]
        for check, unknown in zip(self.body.checks, reported, strict=True):
            self.facts.append(("checks", self.i, check.args[0], unknown))
        facts = self.with_reads_resolved()
        witnesses = [x for fact in facts if fact[0] == "checks" if isinstance(x := fact[2], Tensor)]
        return Description(
            self.i, [*facts, *self.independence(facts)], results, witnesses, reported
        )

    def value(self, c: Tensor, first: Tensor, next_: Tensor) -> Tensor:
        """The result for one that each trip replaces. It is told with the axes that it is computed
        with, so that a step shows."""
        new, axes = unarranged(next_)
        if new is not next_:
            own = self.unknown(new)
            self.turned[c] = self.space.interned(arranged(own, axes))
            c, first = own, arranged(first, inverse(axes, new.rank))
        last = self.unknown(c)
        self.facts.append(("carried-value", self.i, c, first, new, last))
        return self.space.interned(arranged(last, axes))

    # ---- Writes

    def array(self, c: Tensor, first: Tensor, next_: Tensor) -> _Array | None:
        chain = [next_]
        while isinstance(chain[-1].op, ir.Update) and len(chain) <= 2 * MOST_WRITES:
            chain.append(chain[-1].args[0])
        if chain[-1] is not c or next_ is c:
            return None
        chain.reverse()
        writes, counts = [], [0]
        for n, update in enumerate(chain[1:], 1):
            if not self.is_overwritten(chain[n:]):
                place = written_place(update)
                old, last = self.unknown(unarranged(update.args[1])[0]), self.unknown(c)
                repeats = self.trips.meet(place, "before", place)
                writes.append(_Write(update, place, old, last, repeats))
            counts.append(len(writes))
        pairs = ((a, b) for n, b in enumerate(writes) for a in writes[:n])
        in_order = not any(self.trips.meet(b.place, "before", a.place) for a, b in pairs)
        array = _Array(first, writes, in_order)
        self.versions |= {t: (array, count) for t, count in zip(chain, counts, strict=True)}
        for n, write in enumerate(writes):
            self.state_write(write, array.stage(n), in_order)
        return array

    def is_overwritten(self, chain: Sequence[Tensor]) -> bool:
        """Whether a later update has the place of the first, and nothing reads that in between."""
        place = written_place(chain[0])
        for version, update in itertools.pairwise(chain):
            if version in self.body.nexts:
                return False
            others = (t for t in self.readers[version] if t is not update)
            reads = (read_place(reader, version) for reader in others)
            if any(self.trips.meet(read, "with", place) for read in reads):
                return False
            if written_place(update) == place:
                return True
        return False

    def state_write(self, write: _Write, before: Tensor, in_order: bool) -> None:
        new, axes = unarranged(write.update.args[1])
        blank = arranged(build.blank(new.shape, new.dtype), axes)
        place = Tensor(write.update.op, (before, blank), before.shape, new.dtype, write.update.line)
        place = self.space.interned(place)
        self.facts.append(("writes", self.i, place, write.old, new, write.last))
        if in_order:
            self.facts.append(("in-order", place))
        if in_order and not self.trips.moves(write.place):
            first, final = content(place), self.unknown(new)
            self.facts.append(("carried-value", self.i, write.old, first, new, final))
            self.facts.append(("same-place", place, final))
        elif in_order and not write.repeats:
            self.facts.append(("new-place", place))

    # ---- Reads

    def with_reads_resolved(self) -> list[Fact]:
        """The facts, in terms of stages and leaves, with no array of the loop's left in them."""

        def swap(t: Tensor) -> Tensor | None:
            x = t.args[0] if isinstance(t.op, ir.View) else t
            if x not in self.versions:
                return self.turned.get(t)
            key = x, read_place(t, x) if x is not t else identity_map(x.shape)
            if key not in self.reads:
                with written_at(t.line):
                    self.reads[key] = self.space.interned(self.read(*self.versions[x], key[1], t))
            return self.reads[key]

        def tensors() -> list[Tensor]:
            return [x for fact in self.facts for x in fact if isinstance(x, Tensor)]

        self.space.rewritten(tensors(), self.is_inside, swap)  # a read may add a fact
        old = tensors()
        new = dict(zip(old, self.space.rewritten(old, self.is_inside, swap), strict=True))
        return [
            tuple(self.space.interned(new[x]) if isinstance(x, Tensor) else x for x in fact)
            for fact in self.facts
        ]

    def read(self, array: _Array, done: int, place: IndexMap, like: Tensor) -> Tensor:
        """What is read at a place, after `done` of this trip's writes."""
        meet, writes = self.trips.meet, array.writes
        for write in writes[done:]:
            is_plain = array.in_order and not write.repeats and self.trips.moves(write.place)
            if not is_plain and (inside := within(self.space, place, write.place)):
                return build.view(arranged(write.old, unarranged(write.update.args[1])[1]), inside)
            if meet(place, "with", write.place):
                break
        past = [
            n
            for n, write in enumerate(writes)
            if meet(write.place, "before", place) or (n < done and meet(place, "with", write.place))
        ]
        if len(past) == 1 and (carried := self.from_last_trip(array, writes[past[0]], place, like)):
            return carried
        count = 1 + max(past, default=-1)
        for n, write in enumerate(writes[:count]):
            if meet(place, "before", write.place):
                return self.unknown(like)
            if n >= done and meet(place, "with", write.place):
                return self.unknown(like)
        return build.view(array.stage(count), place)

    def from_last_trip(
        self, array: _Array, write: _Write, place: IndexMap, like: Tensor
    ) -> Tensor | None:
        """A carried value for a read of what the trip before wrote, if it is one."""
        space, counter = self.space, dims.named(self.loop.counter)
        names = {
            x for n in extents_of(place) + extents_of(write.place) for x in dims.names(dim_of(n))
        }
        if any(name in space.binds for name in map(str, names)) or write.repeats:
            return None
        if any(space.moves(n, self.name) for n in (*place.shape, *write.place.shape)):
            return None
        inside = within(space, substituted(place, {self.name: counter + 1}), write.place)
        at_first = substituted(place, {self.name: 0})
        if not inside or self.trips.moves(inside) or not self.fits(at_first, array.first):
            return None
        c, first = self.unknown(like), build.view(array.first, at_first)
        next_ = build.view(write.update.args[1], inside)
        self.facts.append(("carried-value", self.i, c, first, next_, self.unknown(like)))
        return c

    def fits(self, place: IndexMap, x: Tensor) -> bool:
        """Whether it lies within the tensor, even if the loop has no trip."""
        spans = (span(place, axis) for axis in range(x.rank))
        pairs = zip(spans, x.shape, strict=True)
        return all(self.space.holds(0, lo) and self.space.holds(hi + 1, n) for (lo, hi), n in pairs)

    # ---- Dependence within a trip

    def independence(self, facts: Sequence[Fact]) -> list[Fact]:
        """For each leaf that a trip replaces, the parts of its new value that do not read it."""
        found: list[Fact] = []
        for fact in facts:
            match fact:
                case ("carried-value", _, Tensor() as c, _, Tensor() as new, _):
                    pass
                case ("writes", _, _, Tensor() as c, Tensor() as new, _):
                    pass
                case _:
                    continue
            cone, readers = self.space.cone([new], self.is_inside), {c}
            for t in cone:
                if self.is_inside(t) and not readers.isdisjoint(self.space.needs(t)):
                    readers.add(t)
            parts = [new, *(a for t in cone if t in readers for a in t.args)]
            free = [x for x in dict.fromkeys(parts) if x not in readers]
            found += (("independent", x, c) for x in free)
            found += (("invariant", x) for x in free if self.name not in self.space.loops(x))
        return list(dict.fromkeys(found))

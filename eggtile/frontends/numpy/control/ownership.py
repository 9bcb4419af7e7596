"""The arrays that a rolled loop carries by value, and also writes to.

To carry an array by value is exact unless it is written to in place, as it may have other names. So
such an array must be one that the trip before has made, and that nothing else holds. Or else it is
one of a few that only change places, as in `old, new = new, old`. Those get their values back once
the loop has ended.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from eggtile.frontends.control import branched
from eggtile.frontends.numpy.arrays.heap import Slot
from eggtile.frontends.numpy.arrays.loops import Site
from eggtile.frontends.numpy.arrays.memory import ArrayBuffer, ArrayPlace
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import aliases
from eggtile.frontends.numpy.control.forms import Trial
from eggtile.frontends.numpy.control.kinds import Unlike, buffer_of, place_of, tag_of
from eggtile.frontends.numpy.control.paths import Place, label_of
from eggtile.ir import build
from eggtile.ir.tensor import Tensor

Position: TypeAlias = tuple[Place, int]  # of one part of what a place holds
Parts: TypeAlias = Mapping[Position, Any]


class Holding(NamedTuple):
    """What is carried, at each point of a trial."""

    first: Parts
    given: Parts
    ends: Sequence[Parts]


class Ownership:
    """`began` is a time before any trip was peeled, and `time` is one before the trials."""

    def __init__(self, began: int, time: int) -> None:
        self._began, self._time = began, time
        self._swapped: list[Position] = []
        self.owners: set[Slot] = set()  # the memory of those, as the loop begins

    def learn(self, holding: Holding, trial: Trial) -> set[Slot]:
        """It gives the `owners` if those are news. It raises `Unlike` if an array is not safe."""
        written = _written(holding, trial)
        if not all(_sources(written, holding, end) is not None for end in holding.ends):
            if self._swapped:
                raise Unlike("arrays that change places are also replaced")
        elif set(written) != set(self._swapped):
            return self._note_swapped(written, holding)
        older = (x for x in current().heap.slots if type(x) is ArrayBuffer and x.born < self._time)
        if any(buffer.is_listed and _is_changed(buffer, trial) for buffer in older):
            raise Unlike("an array is both written to and appended to a list")
        for at, given in holding.given.items():
            if buffer_of(given) and at not in self._swapped:
                self._require_safe(at, at in written, holding, trial)
        return set()

    def _note_swapped(self, group: list[Position], holding: Holding) -> set[Slot]:
        buffers = [buffer for at in group if (buffer := buffer_of(holding.first[at]))]
        pairs = itertools.combinations(buffers, 2)
        if len(buffers) < len(group) or any(itertools.starmap(aliases.may_be_one, pairs)):
            raise Unlike("arrays that change places, and are written to, may be one")
        if any(read(holding.first[at]).shape != read(holding.given[at]).shape for at in group):
            raise Unlike("arrays that change places, and are written to, differ in length")
        for buffer in buffers:
            buffer.watch()
        self._swapped, self.owners = group, {current().heap.slots[b] for b in buffers}
        return self.owners

    def _require_safe(self, at: Position, is_written: bool, holding: Holding, trial: Trial) -> None:
        what, first = label_of(at[0]), buffer_of(holding.first[at])
        backs = [p for p, end in zip(holding.ends, trial.ends, strict=True) if end in trial.backs]
        nexts = [buffer for back in backs if (buffer := buffer_of(back.get(at)))]
        older = [x for buffer in nexts for x in (buffer, *buffer.twins) if x.born < self._time]
        if any(_is_changed(buffer, trial) for buffer in (first, *older)):
            raise Unlike(f"{what} shares the memory of an array that is written to")
        if not is_written:
            return
        if not first or any(x.born < self._began for x in (first, *first.twins)):
            raise Unlike(f"{what} is written to, and then replaced")
        for held in (holding.first, *backs):
            mine = buffer_of(held.get(at))
            others = (buffer_of(held.get(other)) for other in holding.given if other != at)
            is_shared = any(aliases.may_be_one(mine, other) for other in others)
            if older or is_shared or (mine and mine.is_listed):
                raise Unlike(f"{what} is written to, and has another name")

    def give_back(self, holding: Holding, made: dict[Position, Any], trips: int | None) -> None:
        """The arrays that changed places get their last values. If the loop surely ran so many
        `trips`, they also take the place of what was `made`."""
        owners = [holding.first[at] for at in self._swapped]
        lasts = [read(made[at]) for at in self._swapped]
        tags = [read(made[place, n + 1]) for place, n in self._swapped]
        order = None
        if trips is not None and len(holding.ends) == 1:
            order = _repeated(_sources(self._swapped, holding, holding.ends[0]) or [], trips)
        for number, owner in enumerate(filter(None, map(place_of, owners))):
            owner.write(lasts[order.index(number)] if order else _tagged(owner, tags, lasts))
        for (place, n), number in zip(self._swapped, order or (), strict=False):
            made[place, n], made[place, n + 1] = owners[number], None

    def link(self, holding: Holding, made: Parts, has_a_trip: bool, site: Site) -> None:
        """A result may be what an end has in its place, or what that was at the first trip."""

        def at_first(x: Any) -> Any:
            given = holding.given.items()
            found = (at for at, y in given if aliases.may_be_one(buffer_of(x), buffer_of(y)))
            return next((holding.first[at] for at in found), None)

        owners = [*map(id, holding.first.values())]
        positions = [at for at, x in made.items() if id(x) not in owners]
        ways = [[end.get(at) for at in positions] for end in holding.ends]
        ways += [[*map(at_first, way)] for way in ways]
        if not has_a_trip:
            ways.append([holding.first.get(at) for at in positions])
        moved = [at for at in positions if at in self._swapped]
        for turn in range(len(moved)):
            firsts = dict(zip(moved, moved[turn:] + moved[:turn], strict=True))
            ways.append([holding.first[firsts[at]] if at in firsts else None for at in positions])
        aliases.link([made[at] for at in positions], ways, site)


def _is_changed(buffer: ArrayBuffer | None, trial: Trial) -> bool:
    return bool((slot := current().heap.slots.get(buffer)) and trial.changes(slot))


def _written(holding: Holding, trial: Trial) -> list[Position]:
    """The arrays that the body writes to, and those that are handed on to them."""
    leaves = {at: buffer for at, x in holding.given.items() if (buffer := buffer_of(x))}
    found = [at for at, buffer in leaves.items() if _is_changed(buffer, trial)]
    for at in found:
        for end, (other, leaf) in itertools.product(holding.ends, leaves.items()):
            if other not in found and aliases.may_be_one(buffer_of(end.get(at)), leaf):
                found.append(other)
    return found


def _sources(group: Sequence[Position], holding: Holding, end: Parts) -> list[int] | None:
    """For each of the group, which of them it is at this end; if each is just one of them."""
    given = [place_of(holding.given[at]) for at in group]
    found = [place_of(end.get(at)) for at in group]
    return [given.index(x) for x in found] if {*found} == {*given} else None


def _repeated(sources: Sequence[int], times: int) -> list[int]:
    """Which of the first arrays each is, after so many trips."""
    orders = [list(range(len(sources)))]
    while (after := [orders[-1][n] for n in sources]) != orders[0]:
        orders.append(after)
    return orders[times % len(orders)]


def _tagged(owner: ArrayPlace, tags: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    """The value whose tag is the owner's."""
    if len(values) == 1:
        return values[0]
    is_first = build.map_("equal", tags[0], tag_of(owner))
    later = _tagged(owner, tags[1:], values[1:])
    return branched(is_first, lambda: values[:1], lambda: [later])[0]

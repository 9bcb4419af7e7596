"""One way through a function, as far as a station; and two ways as one."""

import functools
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from eggtile.errors import written_at
from eggtile.frontends.numpy.arrays.heap import (
    OUTSIDE,
    UNBOUND,
    Changes,
    Slot,
    cell_slot,
    same,
)
from eggtile.frontends.numpy.arrays.memory import STALE
from eggtile.frontends.numpy.arrays.state import current, unwatched
from eggtile.frontends.numpy.control import aliases, ragged
from eggtile.frontends.numpy.control.choices import formula_of
from eggtile.frontends.numpy.control.guards import Guard, enter, parting_time, selected
from eggtile.frontends.numpy.control.kinds import (
    Unlike,
    buffer_of,
    is_narrowed,
    value_of,
)
from eggtile.frontends.numpy.control.parts import Held, parts, pattern_of, rebuilt
from eggtile.frontends.numpy.control.patterns import OPTION, Either, Pattern, Same, kinds
from eggtile.frontends.numpy.control.reach import watch_reachable
from eggtile.frontends.numpy.control.resumable import Frame, Stop, stack_name
from eggtile.frontends.numpy.control.stations import Station
from eggtile.ir.tensor import Carried, Tensor

# A variable or a slot of the stack, by name; or a slot of the heap.
Place: TypeAlias = str | Slot

DEAD: Any = "the value of a cell that nothing will read"


@dataclass(frozen=True, eq=False)
class Path:
    station: Station
    values: dict[str, Any]
    guard: Guard
    changes: Changes
    is_back: bool = False  # at a loop's head, from inside the loop

    @property
    def turn(self) -> tuple[float, ...]:
        """A way that has come round a loop waits for all that are still in it."""
        return (*self.station.turn[:-1], math.inf) if self.is_back else self.station.turn

    @property
    def stop(self) -> Stop:
        return Stop(self.station, self.values)

    @property
    def top(self) -> Any:
        return self.values[stack_name(self.station.depth - 1)]

    def with_top(self, value: Any) -> "Path":
        return replace(self, values={**self.values, stack_name(self.station.depth - 1): value})

    @property
    def live(self) -> list[str]:
        """The names of what may yet be read, but for cells, which are in the heap."""
        return [*sorted(self.station.live), *map(stack_name, range(self.station.depth))]

    def at(self, place: Place) -> Any:
        if isinstance(place, str):
            return self.values.get(place, UNBOUND)
        return self.changes.get(place, place.first)

    def held(self, place: Place) -> Held:
        return Held(self.changes, self.at(place))

    def with_places(self, new: dict[Place, Any]) -> "Path":
        """It leaves the heap as the new path has it."""
        heap, values = current().heap, dict(self.values)
        heap.install(self.changes)
        for place, value in new.items():
            if isinstance(place, str):
                values[place] = value
            else:
                place.set(value)
        return replace(self, values=values, changes=heap.changes())


@contextmanager
def at_station(station: Station) -> Iterator[None]:
    """For our own work, which no frame of the function's is in the middle of."""
    with written_at(station.site.line), unwatched():
        yield


def label_of(place: Place) -> str:
    if isinstance(place, Slot):
        return place.label
    return "a result" if place.startswith(".") else f"`{place}`"


def watched(frame: Frame, path: Path) -> Path:
    """With all that it could change in the heap. A cell that nothing will read is `DEAD`."""
    heap = current().heap
    heap.install(path.changes)
    unread = [name for name in frame.code.own_cells if name not in path.station.live]
    cells = {name: cell for name, cell in frame.cells.items() if name not in unread}
    reached = watch_reachable({name: path.at(name) for name in path.live} | cells)
    for name in unread:
        cell = frame.cells[name]
        heap.watch(id(cell), functools.partial(cell_slot, f"`{name}`", OUTSIDE, cell))
        if id(cell) not in reached:
            heap.slots[id(cell)].set(DEAD)
    return replace(path, changes=heap.changes())


def changed_slots(paths: Sequence[Path], before: int) -> Iterator[Slot]:
    """Those from before that time that differ among the paths."""
    for slot in dict.fromkeys(slot for path in paths for slot in path.changes):
        first, *others = (path.at(slot) for path in paths)
        if slot.born < before and not all(same(first, other) for other in others):
            yield slot


def merged(frame: Frame, a: Path, b: Path, must: bool, may_choose: bool = False) -> Path:
    """It raises `Unlike`, having changed nothing, if some value cannot be merged. Unless they
    `must`, that includes a Python number which would be rounded, or could then wrap around, and
    an array that would be copied to a ragged one."""
    if frame.code.own_cells:
        a, b = watched(frame, a), watched(frame, b)
    heap, site, time = current().heap, a.station.site, parting_time(a.guard, b.guard)
    new: dict[Place, Any] = {}
    patterns: dict[Place, Pattern] = {}
    places: list[Place] = [*a.live, *changed_slots([a, b], time)]
    varies = ragged.differ if may_choose else ragged.differ_by_data if must else None
    for place in places:
        if a.at(place) is STALE or b.at(place) is STALE:
            new[place] = STALE
        elif a.at(place) is DEAD or b.at(place) is DEAD:
            new[place] = DEAD
        elif not same(a.at(place), b.at(place)):
            held = [a.held(place), b.held(place)]
            patterns[place] = pattern_at(place, held, False, may_choose, varies)
    if a.station.kind == "return":
        _require_assigned(patterns)
    each = [kind for pattern in patterns.values() for kind in kinds(pattern)]
    ways, tensors = [], []
    for path in a, b:
        heap.install(path.changes)
        ways.append([x for place, p in patterns.items() for x in parts(p, path.at(place))])
        if any(kind.ragged for kind in each):
            enter(path.guard)
        tensors.append(list(map(ragged.held, ways[-1], each)))
    if not must and any(any(map(is_narrowed, way, each)) for way in ways):
        raise Unlike("a number would be narrowed")
    is_array = (buffer_of(x) for x in ways[0])
    if site in current().loops.lessons.apart and any(is_array):
        raise Unlike("an array is one of two, and one of those is written to later")
    for own, other in tensors, tensors[::-1]:
        for n, t in enumerate(own):
            if t in current().loops.fillers and isinstance(other[n].op, Carried):
                own[n] = other[n]
    guard, chosen = selected(a.guard, b.guard, *tensors)
    numbers: dict[Hashable, Tensor] = {}  # so that a test of one value tells others
    for n in (n for n, kind in enumerate(each) if kind is OPTION):
        chosen[n] = numbers.setdefault(tuple(formula_of(way[n]) for way in tensors), chosen[n])
    made = list(map(value_of, chosen, each))
    aliases.link(made, ways, site)
    pending = iter(made)
    new |= {place: rebuilt(pattern, pending) for place, pattern in patterns.items()}
    aliases.freeze(containers_made(patterns, new), time, site)
    values = {name: a.values[name] for name in a.live if name in a.values}
    return Path(a.station, values, guard, {**b.changes, **a.changes}, a.is_back).with_places(new)


def _require_assigned(patterns: dict[Place, Pattern]) -> None:
    for place, pattern in patterns.items():
        if isinstance(pattern, Either) and Same(UNBOUND) in pattern.options:
            raise Unlike(f"{label_of(place)} is assigned or unassigned")


def pattern_at(
    place: Place,
    held: Sequence[Held],
    is_split: bool,
    may_choose: bool,
    varies: ragged.Varies | None,
) -> Pattern:
    try:
        return pattern_of(held, is_split, may_choose=may_choose, varies=varies)
    except Unlike as unlike:
        raise Unlike(f"{label_of(place)} is {unlike}") from None


def containers_made(patterns: dict[Place, Pattern], new: dict[Place, Any]) -> list[Any]:
    """A slot's own list or dict is only filled again."""
    found = []
    for place, pattern in patterns.items():
        is_refilled = isinstance(place, Slot) and place.holds_contents
        found += [
            (part, made)
            for part, made in aliases.containers(pattern, new[place])
            if not (is_refilled and made is new[place])
        ]
    return found

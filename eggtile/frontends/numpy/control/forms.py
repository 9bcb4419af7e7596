"""How a rolled loop carries one place, given what that holds before, in and after a trial."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from eggtile.frontends.numpy.arrays.dimension import Dimension, as_int, extent
from eggtile.frontends.numpy.arrays.heap import UNBOUND, same
from eggtile.frontends.numpy.control import ragged
from eggtile.frontends.numpy.control.choices import may_be_unassigned
from eggtile.frontends.numpy.control.kinds import Unlike, is_rounded
from eggtile.frontends.numpy.control.paths import DEAD, Path, Place, label_of, pattern_at
from eggtile.frontends.numpy.control.patterns import (
    Either,
    Length,
    Nested,
    Numeric,
    Pattern,
    Stacked,
    changed,
    kinds,
    largest,
)
from eggtile.frontends.numpy.control.resumable import stack_name
from eggtile.frontends.numpy.control.stations import Station
from eggtile.frontends.numpy.functions.integers import LIMIT
from eggtile.frontends.requirements import assume
from eggtile.frontends.statements import Recorder, is_inside, is_of_data
from eggtile.ir import dims
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.sized import dim_of, provably, typical


class Unbounded(Exception):
    """A list grows in a loop whose trips nothing bounds. The argument is the bytes of an item."""


class Trial(NamedTuple):
    """One run of a loop's body."""

    start: Path
    ends: list[Path]
    recorder: Recorder

    @property
    def backs(self) -> list[Path]:
        """The ends that go on to another trip."""
        return [end for end in self.ends if end.station is self.start.station]

    @property
    def exits(self) -> list[Station]:
        return [*dict.fromkeys(e.station for e in self.ends if e.station is not self.start.station)]

    def changes(self, place: Place) -> bool:
        return not all(same(end.at(place), self.start.at(place)) for end in self.ends)


class Growth(NamedTuple):
    """Of a list, in each trip."""

    first: Length
    step: Polynomial  # at most
    is_exact: bool


@dataclass(frozen=True)
class Form:
    pattern: Pattern
    growths: tuple[Growth, ...] = ()  # of its lists
    step: "Polynomial | None" = None  # of an int to which each trip adds as much
    is_given: bool = True  # to the body; if not, it is only read after the loop

    def after(self, trips: Polynomial, is_exact: bool = True) -> Pattern:
        """The pattern after so many trips, or at most so many."""
        growths = iter(self.growths)

        def grown(stacked: Stacked) -> Stacked:
            (count, room), step, exact = next(growths)
            known = count + trips * step if count is not None and exact and is_exact else None
            return replace(stacked, length=Length(known, room + trips * step))

        return changed(self.pattern, grown) if self.growths else self.pattern


def trips_of(counter: Local) -> "Polynomial | None":
    return None if counter.most is None else counter.most + 1


def is_read(place: Place, path: Path, head: Station) -> bool:
    """Whether it may be, from there on. The loop's own iterator is not."""
    if not isinstance(place, str):
        return path.at(place) is not DEAD
    is_iterator = head.kind == "for" and place == stack_name(head.depth - 1)
    return place in path.live and not (is_iterator and isinstance(path.at(place), Iterator))


def form_of(
    place: Place, entry: Path, trial: Trial, counter: Local, may_choose: bool
) -> Form | None:
    """None if it need not be carried."""
    head = entry.station
    ends = [end for end in trial.ends if is_read(place, end, head)]
    first = entry.at(place) if is_read(place, entry, head) else UNBOUND
    may_stay = may_choose or any(may_be_unassigned(p.at(place)) for p in (trial.start, *ends))
    is_given = first is not UNBOUND or (may_stay and is_read(place, entry, head))
    held = [path.held(place) for path in ([entry, trial.start] if is_given else []) + ends]
    if all(same(first, each.value) for each in held):
        return None

    def varies(extents: Sequence[Polynomial]) -> bool:
        """A loop is rather unrolled for lengths that its counter alone decides."""
        if not ragged.differ(extents):
            return is_of_data(*extents) and varies_in(extents[0], counter)
        return is_of_data(*extents) or (may_choose and len(trial.backs) > 1)

    pattern = pattern_at(place, held, not is_given, may_choose, varies)
    extents = (dim_of(n) for kind in kinds(pattern) for n in kind.shape)
    if any(varies_in(n, counter) for n in extents):
        raise Unlike(f"the shape of {label_of(place)} changes")
    if not is_given:
        return Form(changed(pattern, _of_any_length), is_given=False)
    if isinstance(pattern, Numeric) and is_rounded(first, pattern.kind):
        raise Unlike(f"{label_of(place)} is rounded")
    if _has_optional_list(pattern):
        raise Unlike(f"{label_of(place)} is a list of changing length, or something else")
    growths: list[Growth] = []

    def with_room(stacked: Stacked) -> Stacked:
        growths.append(growth := _growth(stacked, [end.station is head for end in ends], counter))
        return _with_room(stacked, growth, counter)

    pattern = changed(pattern, with_room)
    return Form(pattern, tuple(growths), _step(place, entry, trial, counter))


def _has_optional_list(pattern: Pattern, is_optional: bool = False) -> bool:
    match pattern:
        case Nested():
            return any(_has_optional_list(part, is_optional) for part in pattern.parts)
        case Either(options):
            return any(_has_optional_list(option, True) for option in options)
    return is_optional and isinstance(pattern, Stacked)


def varies_in(n: Polynomial, counter: Local) -> bool:
    return any(is_inside(name, counter) for name in dims.local_names(n))


def _of_any_length(stacked: Stacked) -> Stacked:
    is_fixed = not dims.local_names(stacked.length.room)
    return stacked if is_fixed else replace(stacked, length=Length(None, stacked.capacity))


def _growth(stacked: Stacked, goes_on: Sequence[bool], counter: Local) -> Growth:
    first, start, *ends = stacked.lengths
    gaps = [end.room - start.room for end in ends]
    outer = {name for gap in gaps for name in _bounding(gap) if not is_inside(name, counter)}
    steps = [step for gap in gaps if (step := dims.greatest(gap, outer)) is not None]
    if len(steps) < len(gaps) or not all(provably(0, step) for step in steps):
        raise Unlike("a list changes its length in no steady way")
    step = largest(steps)
    counts = {end.exact for end, is_back in zip(ends, goes_on, strict=True) if is_back}
    return Growth(first, step, start.exact is not None and counts == {start.exact + step})


def _bounding(n: Polynomial) -> set[Local]:
    """Its local names, and those in their bounds."""
    names = dims.local_names(n)
    return names.union(*(_bounding(name.most) for name in names if name.most is not None))


def _with_room(stacked: Stacked, growth: Growth, counter: Local) -> Stacked:
    """For the items of all trips."""
    trips = 0 if growth.step == 0 else trips_of(counter)
    most = None if trips is None else dims.greatest(trips)
    capacity = None if most is None else dims.greatest(growth.first.room + most * growth.step)
    if capacity is None and trips is not None and not varies_in(trips, counter):
        capacity = growth.first.room + trips * growth.step  # with a count that only a step gives
    if capacity is None:
        raise Unbounded(sum(typical(kind.nbytes) for kind in kinds(stacked.item)))
    assume(0, capacity, "a list that a loop fills")
    return Stacked(stacked.item, largest([capacity, stacked.capacity]), growth.first)


def _step(place: Place, entry: Path, trial: Trial, counter: Local) -> "Polynomial | None":
    start, *nexts = (path.at(place) for path in (trial.start, *trial.backs))
    if counter.most is None or not all(map(is_size, (entry.at(place), start, *nexts))):
        return None
    step, *others = {extent(x) - extent(start) for x in nexts}
    is_steady = not others and not varies_in(step, counter)
    return step if is_steady and dims.is_modest(step * counter.most) else None


def counted(first: Any, step: Polynomial, trips: Polynomial) -> Any:
    return as_int(extent(first) + step * trips)


def is_size(x: Any) -> bool:
    return (type(x) is int and abs(x) < LIMIT) or (type(x) is Dimension and x._weak)

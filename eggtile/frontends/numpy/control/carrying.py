"""What a rolled loop carries: which places, in which tensors, and what they hold once it has ended.

An array that a variable holds is carried by value. That is exact unless it is written to in place,
as it may have other names. So such an array must be one that the trip before has made, or else one
of a few that only change places, as in `old, new = new, old`.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from eggtile.errors import Unsupported, located
from eggtile.frontends.control import branched
from eggtile.frontends.numpy.arrays.dimension import Dimension, as_int, extent
from eggtile.frontends.numpy.arrays.heap import UNBOUND, Slot, now, same
from eggtile.frontends.numpy.arrays.memory import STALE, ArrayBuffer
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import aliases
from eggtile.frontends.numpy.control.kinds import (
    PYTHON_INT,
    Kind,
    Unlike,
    buffer_of,
    is_rounded,
    place_of,
    tensor_of,
    value_of,
)
from eggtile.frontends.numpy.control.paths import (
    DEAD,
    Path,
    Place,
    changed_slots,
    containers_made,
    label_of,
    pattern_at,
)
from eggtile.frontends.numpy.control.patterns import (
    Extent,
    Held,
    Numeric,
    Pattern,
    Same,
    Stacked,
    changed,
    kinds,
    largest,
    parts,
    pattern_of,
    rebuilt,
)
from eggtile.frontends.numpy.control.resumable import stack_name
from eggtile.frontends.numpy.control.stations import Station
from eggtile.frontends.requirements import assume
from eggtile.frontends.statements import Recorder, is_inside
from eggtile.ir import build, control, dims
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.sized import dim_of, provably
from eggtile.ir.tensor import Tensor


class Peel(Exception):
    """The first trip is unlike the rest. The text says how."""


class Trial(NamedTuple):
    start: Path
    ends: list[Path]  # back at the head, or out of the loop
    recorder: Recorder


class Growth(NamedTuple):
    """Of a list, in each trip."""

    first: Extent
    step: Polynomial  # at most
    is_exact: bool


@dataclass(frozen=True)
class Form:
    """How one place is carried."""

    pattern: Pattern
    growths: tuple[Growth, ...] = ()  # of its lists
    step: "Polynomial | None" = None  # of an int to which each trip adds as much
    is_given: bool = True  # to the body; if not, it is only read after the loop


class Carried:
    """`has_a_trip(needed)` says whether the loop can be counted on to run."""

    def __init__(
        self, entry: Path, counter: Local, began: int, has_a_trip: Callable[[bool], bool]
    ) -> None:
        self.entry, self.head, self.counter = entry, entry.station, counter
        self._began, self._time, self._has_a_trip = began, now(), has_a_trip
        self._trips = None if counter.most is None else counter.most + 1
        self._forms: dict[Place, Form] = {}
        self._stale: set[Slot] = set()  # memory that the body must not read by its own name
        self._leaves: dict[Place, list[Tensor]] = {}
        self._given: dict[Place, list[Any]] = {}  # the values around those
        self._made: list[Any] = []  # and the lists and dicts around them
        self._swapped: list[tuple[Place, int]] = []  # the arrays that change places
        self._tags: list[Tensor] = []  # for each, the number of the one whose memory it has
        self._numbers = itertools.count(1)

    def leaf(self, number: int, like: Tensor | Kind) -> Tensor:
        return control.carried(self.counter, number, build.full(like.shape, 0, like.dtype))

    # ---- A trial

    def start(self) -> Path:
        """The loop's head, at any trip."""
        self._numbers, new = itertools.count(1), dict[Place, Any]()
        self._leaves, self._given, patterns = {}, {}, {}
        self._tags = [self.leaf(next(self._numbers), PYTHON_INT) for _ in self._swapped]
        for place, form in self._forms.items():
            if form.is_given:
                each = kinds(form.pattern)
                self._leaves[place] = [self.leaf(next(self._numbers), kind) for kind in each]
                self._given[place] = list(map(value_of, self._leaves[place], each))
                patterns[place] = self._after(form, dims.named(self.counter))
                new[place] = rebuilt(patterns[place], iter(self._given[place]))
                if form.step is not None:
                    new[place] = self._counted(place, form.step, dims.named(self.counter))
        self._made = [made for _, made in containers_made(patterns, new)]
        return self.entry.with_places(new | dict.fromkeys(self._stale, STALE))

    def _after(self, form: Form, trips: Polynomial, is_exact: bool = True) -> Pattern:
        """The pattern after so many trips."""
        growths = iter(form.growths)

        def grown(stacked: Stacked) -> Stacked:
            (length, room), step, exact = next(growths)
            known = length + trips * step if length is not None and exact and is_exact else None
            return replace(stacked, extent=Extent(known, room + trips * step))

        return changed(form.pattern, grown)

    def _counted(self, place: Place, step: Polynomial, trips: Polynomial) -> Any:
        return as_int(extent(self.entry.at(place)) + step * trips)

    def learn(self, trial: Trial) -> bool:
        """Whether the trial was given all that it should have been."""
        paths = [trial.start, *trial.ends]
        names = dict.fromkeys(name for path in paths for name in path.live)
        slots = [*changed_slots(paths, self._time)]
        stale = {slot for slot in slots if any(end.at(slot) is STALE for end in trial.ends)}
        places = dict.fromkeys([*self._forms, *names, *slots])
        forms = {p: self._form(p, trial) for p in places if p not in self._stale | stale}
        forms = {place: form for place, form in forms.items() if form}
        is_settled = not stale - self._stale and all(
            form == self._forms.get(place) for place, form in forms.items() if form.is_given
        )
        self._forms, self._stale = forms, self._stale | stale
        if not (is_settled and self._note_swaps(trial)):
            return False
        for place, form in forms.items():
            if not form.is_given:
                each = kinds(form.pattern)
                self._leaves[place] = [self.leaf(next(self._numbers), kind) for kind in each]
        self._forms = {place: forms[place] for place in self._leaves}
        return True

    def _is_read(self, place: Place, end: Path) -> bool:
        if not isinstance(place, str):
            return end.at(place) is not DEAD
        is_iterator = self.head.kind == "for" and place == stack_name(self.head.depth - 1)
        return place in end.live and not (is_iterator and isinstance(end.at(place), Iterator))

    def _form(self, place: Place, trial: Trial) -> Form | None:
        ends = [end for end in trial.ends if self._is_read(place, end)]
        first = self.entry.at(place) if self._is_read(place, self.entry) else UNBOUND
        is_given = first is not UNBOUND
        held = [end.held(place) for end in ends]
        if is_given:
            held[:0] = self.entry.held(place), trial.start.held(place)
        if not held or all(same(first, each.value) for each in held):
            return None
        pattern = pattern_at(place, held)
        if any(is_inside(name, self.counter) for name in _names(pattern)):
            raise Unlike(f"the shape of {label_of(place)} changes")
        if not is_given:
            if isinstance(pattern, Same):
                pattern = pattern_of(held, of_items=True)
            if any(end.station is self.head for end in ends) and self._is_read(place, self.entry):
                if not self._has_a_trip(True):
                    raise Unlike(f"{label_of(place)} is unassigned, unless there is a trip,")
            return Form(changed(pattern, _unknown_length), is_given=False)
        current().heap.install(self.entry.changes)
        growths: list[Growth] = []
        back = [end.station is self.head for end in ends]
        pattern = changed(pattern, functools.partial(self._grown, growths, back))
        if isinstance(pattern, Numeric) and is_rounded(first, pattern.kind):
            raise Peel(f"{label_of(place)} is rounded")
        return Form(pattern, tuple(growths), self._step(place, trial))

    def _grown(self, growths: list[Growth], back: Sequence[bool], stacked: Stacked) -> Stacked:
        """The list, with room for all trips."""
        first, start, *ends = stacked.extents
        steps = [dims.greatest(end.room - start.room, _Outside(self.counter)) for end in ends]
        step = next((a for a in steps if all(_is_at_most(b, a) for b in steps)), None)
        trips = self._trips and dims.greatest(self._trips)
        if step is None or not provably(0, step):
            raise Unlike("a list changes its length in no steady way")
        capacity = dims.greatest(first.room + (trips or 0) * step)
        if capacity is None or (step != 0 and trips is None):
            raise Unsupported(
                located(
                    "a list grows in this loop, and nothing bounds its trips. Write it as `for _ in "
                    "range(most)` with a `break`."
                )
            )
        lengths = {end.length for end, is_back in zip(ends, back, strict=True) if is_back}
        is_exact = start.length is not None and lengths == {start.length + step}
        growths.append(Growth(first, step, is_exact))
        assume(0, capacity, "a list that a loop fills")
        return Stacked(stacked.item, largest([capacity, stacked.capacity]), first)

    def _step(self, place: Place, trial: Trial) -> "Polynomial | None":
        values = [trial.start.at(place)]
        values += [end.at(place) for end in trial.ends if end.station is self.head]
        if self._trips is None or not all(_is_size(x) for x in (self.entry.at(place), *values)):
            return None
        step, *others = {extent(x) - extent(values[0]) for x in values[1:]}
        is_steady = not others and not any(is_inside(n, self.counter) for n in _names_of(step))
        return step if is_steady and dims.is_modest(step * self._trips) else None

    # ---- Arrays that are written to

    def _arrays(self, path: Path) -> dict[tuple[Place, int], Any]:
        """The arrays that variables hold, by their position among what is carried."""
        current().heap.install(path.changes)
        found = {}
        for place, form in self._forms.items():
            if form.is_given and not _is_memory(place):
                values = self._parts(place, path)
                found |= {(place, n): x for n, x in enumerate(values or ()) if place_of(x)}
        return found

    def _parts(self, place: Place, path: Path) -> list[Any] | None:
        """None if it is not to be read, and holds something else."""
        pattern = self._forms[place].pattern
        if not self._is_read(place, path):
            is_alike = isinstance(pattern, Numeric) and kinds(pattern) == _kinds_of(path.at(place))
            return [path.at(place)] if is_alike else None
        return None if path.at(place) is UNBOUND else parts(pattern, path.at(place))

    def _is_changed(self, buffer: ArrayBuffer | None, trial: Trial) -> bool:
        slot = current().heap.slots.get(buffer)
        return bool(slot and any(not same(e.at(slot), trial.start.at(slot)) for e in trial.ends))

    def _given_buffers(self) -> dict[tuple[Place, int], ArrayBuffer]:
        found = (
            ((place, n), buffer_of(x))
            for place, values in self._given.items()
            for n, x in enumerate(values)
            if not _is_memory(place)
        )
        return {at: buffer for at, buffer in found if buffer}

    def _written(self, trial: Trial) -> list[tuple[Place, int]]:
        """The arrays that the body writes to, and those that are handed on to them."""
        leaves, ends = self._given_buffers(), [self._arrays(end) for end in trial.ends]
        found = [at for at, buffer in leaves.items() if self._is_changed(buffer, trial)]
        for at in found:
            for end, (other, leaf) in itertools.product(ends, leaves.items()):
                if other not in found and aliases.may_be_one(buffer_of(end.get(at)), leaf):
                    found.append(other)
        return found

    def _sources(self, group: Sequence[tuple[Place, int]], end: Path) -> list[int] | None:
        """For each of the group, which of them it is at this end; if each is just one of them."""
        given = [self._given[place][n]._place for place, n in group]
        held = self._arrays(end)
        found = [place_of(held.get(at)) for at in group]
        is_permuted = len({*found}) == len(given) and all(x in given for x in found)
        return [given.index(x) for x in found] if is_permuted else None

    def _note_swaps(self, trial: Trial) -> bool:
        """Whether there are none that the trial did not know of."""
        group = self._written(trial)
        if not all(self._sources(group, end) is not None for end in trial.ends):
            group = []
        if set(group) == set(self._swapped):
            return True
        firsts = self._arrays(self.entry)
        buffers = [buffer for at in group if (buffer := buffer_of(firsts.get(at)))]
        if len(buffers) < len(group) or _any_alias(buffers):
            raise Unlike("arrays that change places, and are written to, may be one")
        for buffer in buffers:
            buffer.watch()
            self._stale.add(current().heap.slots[buffer])
            self._forms.pop(current().heap.slots[buffer], None)
        self._swapped = group
        return False

    def require_sound(self, trial: Trial) -> None:
        heap = current().heap
        if any(
            heap.slots.get(id(x)) in set(changed_slots([trial.start, *trial.ends], now()))
            for x in self._made
        ):
            raise Unlike("a list or a dict is both changed and replaced")
        for place in self._forms:
            if isinstance(place, Slot) and place.holds_contents:
                if all(same(end.at(place), trial.start.at(place)) for end in trial.ends):
                    raise Peel(f"{place.label} is changed by the first trip alone")
        written = [at for at in self._written(trial) if at not in self._swapped]
        buffers = (key for key in heap.slots if isinstance(key, ArrayBuffer) and key.is_listed)
        if any(b.born < self._time and self._is_changed(b, trial) for b in buffers):
            raise Unlike("an array is both written to and appended to a list")
        firsts = {at: buffer_of(x) for at, x in self._arrays(self.entry).items()}
        backs = [self._arrays(end) for end in trial.ends if end.station is self.head]
        for at in self._given_buffers().keys() - set(self._swapped):
            what, first = label_of(at[0]), firsts.get(at)
            nexts = [buffer for back in backs if (buffer := buffer_of(back.get(at)))]
            older = [x for b in nexts for x in (b, *b.twins) if x.born < self._time]
            if any(self._is_changed(x, trial) for x in older):
                raise Unlike(f"{what} shares the memory of an array that is written to")
            if first and self._is_changed(first, trial):
                raise Peel(f"{what} starts as an array that is written to")
            if at not in written:
                continue
            if not first or any(x.born < self._began for x in (first, *first.twins)):
                raise Peel(f"{what} is written to, and then replaced")
            for held in (firsts, *({k: buffer_of(x) for k, x in b.items()} for b in backs)):
                others = (buffer for other, buffer in held.items() if other != at)
                mine = held.get(at)
                if any(aliases.may_be_one(mine, other) for other in others) or (
                    mine and mine.is_listed
                ):
                    raise Unlike(f"{what} is written to, and has another name")
            if older:
                raise Unlike(f"{what} is written to, and has another name")

    # ---- The loop's tensors

    def leaves(self) -> list[Tensor]:
        return [*self._tags, *(t for place in self._forms for t in self._leaves[place])]

    def firsts(self) -> list[Tensor]:
        current().heap.install(self.entry.changes)
        found: list[Tensor] = []
        for place, form in self._forms.items():
            each = kinds(form.pattern)
            if form.is_given:
                found += map(tensor_of, parts(form.pattern, self.entry.at(place)), each)
            else:
                found += (build.full(kind.shape, 0, kind.dtype) for kind in each)
        return [*map(build.size, range(len(self._swapped))), *found]

    def nexts(self, end: Path) -> list[Tensor]:
        current().heap.install(end.changes)
        found: list[Tensor] = []
        for place, form in self._forms.items():
            values = self._parts(place, end)
            each = kinds(form.pattern)
            found += self._leaves[place] if values is None else map(tensor_of, values, each)
        return [*(self._tags[n] for n in self._sources(self._swapped, end) or ()), *found]

    def finish(self, trial: Trial, results: Sequence[Tensor]) -> Callable[[Station], Path]:
        """It gives the way out at each station."""
        pending, has_exits = iter(results), any(e.station is not self.head for e in trial.ends)
        tags = [next(pending) for _ in self._swapped]
        is_whole = not has_exits and self._trips is not None and self._has_a_trip(False)
        is_counted = is_whole or not (
            has_exits or self._trips is None or not provably(0, self._trips)
        )
        made, new, patterns = {}, dict[Place, Any](), {}
        for place, form in self._forms.items():
            made[place] = [value_of(next(pending), kind) for kind in kinds(form.pattern)]
            patterns[place] = form.pattern
            if form.growths:
                trips = self._trips if is_counted else self._trips and dims.greatest(self._trips)
                patterns[place] = self._after(form, trips or 0, is_counted)
            new[place] = rebuilt(patterns[place], iter(made[place]))
            if is_counted and form.step is not None:
                new[place] = self._counted(place, form.step, self._trips or 0)
            elif is_whole and (last := self._last(place, trial)) is not None:
                new[place] = last
        aliases.freeze(
            containers_made(patterns, new), self._time if not is_whole else 0, self.head.site
        )
        new |= dict.fromkeys(self._stale, STALE)
        after = self._unswapped(trial, new, {p: [*x] for p, x in made.items()}, tags, is_whole)
        self._link(trial, made)
        around = self.head.loops[:-1]
        return lambda station: replace(after, station=station, is_back=station.position in around)

    def _last(self, place: Place, trial: Trial) -> Any:
        """An int that is known once all trips have run, or else None."""
        assert self._trips is not None
        value, *others = (end.at(place) for end in trial.ends)
        if others or not _is_size(value):
            return None
        last = dims.substitute(extent(value), {self.counter: self._trips - 1})
        return None if any(is_inside(n, self.counter) for n in _names_of(last)) else as_int(last)

    def _link(self, trial: Trial, made: dict[Place, list[Any]]) -> None:
        """A result may be what any end has in its place; or what that was at the first trip."""
        places = [place for place in self._forms if not _is_memory(place)]

        def way(path: Path) -> list[Any]:
            current().heap.install(path.changes)
            found = ((self._parts(p, path) or [None] * len(made[p])) for p in places)
            return [x for values in found for x in values]

        results, ways = [x for p in places for x in made[p]], [*map(way, trial.ends)]
        first, given = way(self.entry), way(trial.start)
        if not self._has_a_trip(False):
            ways.append(first)
        for each in ways[: len(trial.ends)]:
            handed_on = (
                next(
                    (
                        f
                        for f, g in zip(first, given, strict=True)
                        if aliases.may_be_one(buffer_of(x), buffer_of(g))
                    ),
                    None,
                )
                for x in each
            )
            ways.append([*handed_on])
        aliases.link(results, ways, self.head.site)

    def _unswapped(
        self,
        trial: Trial,
        new: dict[Place, Any],
        made: dict[Place, list[Any]],
        tags: Sequence[Tensor],
        is_whole: bool,
    ) -> Path:
        """The arrays that changed places get their last values, and their names if those are known."""
        firsts = self._arrays(self.entry)
        owners = [firsts[at] for at in self._swapped]
        lasts = [
            tensor_of(made[place][n], kinds(self._forms[place].pattern)[n])
            for place, n in self._swapped
        ]
        stale = {current().heap.slots[place.buffer] for x in owners if (place := place_of(x))}
        path = self.entry.with_places({p: x for p, x in new.items() if p not in stale})
        order = None
        if is_whole and isinstance(self._trips, int) and len(trial.ends) == 1:
            order = _repeated(self._sources(self._swapped, trial.ends[0]) or [], self._trips)
            current().heap.install(path.changes)
        for number, owner in enumerate(owners):
            place = place_of(owner)
            assert place
            place.write(lasts[order.index(number)] if order else _tagged(number, tags, lasts))
        path = replace(path, changes=current().heap.changes())
        if not order:
            return path
        for (place, n), number in zip(self._swapped, order, strict=True):
            made[place][n] = owners[number]
        again = {p: rebuilt(self._forms[p].pattern, iter(made[p])) for p, _ in self._swapped}
        return path.with_places(again)


class _Outside:
    """The local names that are at hand before the loop of a counter."""

    def __init__(self, counter: Local) -> None:
        self._counter = counter

    def __contains__(self, name: object) -> bool:
        return not is_inside(str(name), self._counter)


def _repeated(sources: Sequence[int], times: int) -> list[int]:
    """Which of the first arrays each is, after so many trips."""
    orders = [list(range(len(sources)))]
    while (after := [orders[-1][n] for n in sources]) != orders[0]:
        orders.append(after)
    return orders[times % len(orders)]


def _tagged(number: int, tags: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
    if len(values) == 1:
        return values[0]
    is_first = build.map_("equal", tags[0], build.size(number))
    return branched(is_first, lambda: values[:1], lambda: [_tagged(number, tags[1:], values[1:])])[
        0
    ]


def _any_alias(buffers: Sequence[ArrayBuffer]) -> bool:
    return any(itertools.starmap(aliases.may_be_one, itertools.combinations(buffers, 2)))


def _is_memory(place: Place) -> bool:
    return isinstance(place, Slot) and (place.first is STALE or type(place.first) is Tensor)


def _is_size(x: Any) -> bool:
    return (type(x) is int and abs(x) < 2**62) or (type(x) is Dimension and x._weak)


def _is_at_most(a: "Polynomial | None", b: "Polynomial | None") -> bool:
    return a is not None and b is not None and provably(a, b)


def _kinds_of(value: Any) -> list[Kind]:
    try:
        return kinds(pattern_of([Held(None, value)], of_items=True))
    except Unlike:
        return []


def _unknown_length(stacked: Stacked) -> Stacked:
    if not _names_of(stacked.extent.room):
        return stacked
    return replace(stacked, extent=Extent(None, stacked.capacity))


def _names_of(n: Polynomial) -> set[Local]:
    return dims.local_names(n)


def _names(pattern: Pattern) -> Iterator[Local]:
    for kind in kinds(pattern):
        for n in kind.shape:
            yield from dims.local_names(dim_of(n))

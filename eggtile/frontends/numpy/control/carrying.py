"""What a rolled loop carries: which places, in which tensors, and what they hold once it has ended.

Number 0 of those tensors is the loop's own, for the way out.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eggtile.frontends.numpy.arrays.dimension import as_int, extent
from eggtile.frontends.numpy.arrays.heap import Slot, now
from eggtile.frontends.numpy.arrays.memory import STALE
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import aliases, ragged
from eggtile.frontends.numpy.control.choices import formula_of
from eggtile.frontends.numpy.control.forms import (
    Form,
    Trial,
    counted,
    form_of,
    is_read,
    is_size,
    trips_of,
    varies_in,
)
from eggtile.frontends.numpy.control.guards import enter
from eggtile.frontends.numpy.control.kinds import Unlike, value_of
from eggtile.frontends.numpy.control.ownership import Holding, Ownership, Position
from eggtile.frontends.numpy.control.parts import Held, parts, pattern_of, rebuilt
from eggtile.frontends.numpy.control.paths import Path, Place, changed_slots, containers_made
from eggtile.frontends.numpy.control.patterns import OPTION, Nested, Numeric, Pattern, kinds
from eggtile.frontends.numpy.functions.mixed import is_numpys, or_python
from eggtile.ir import control, dims
from eggtile.ir.dims import Local
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Tensor


class Carried:
    """`began` is a time before any trip was peeled."""

    def __init__(self, entry: Path, counter: Local, began: int) -> None:
        self._entry, self._head, self._counter = entry, entry.station, counter
        self._time = now()
        self._is_choosing = self._head.site in current().loops.lessons.choosing
        self._forms: dict[Place, Form] = {}
        self._stale: set[Slot] = set()  # memory that the body must not read by its own name
        self._leaves: dict[Place, list[Tensor]] = {}
        self._containers: list[Any] = []  # the lists and dicts that were made around those
        self._leaders: dict[Position, Position] = {}  # see `_alike`
        self._ownership = Ownership(began, self._time)

    def start(self) -> Path:
        """The loop's head, at any trip."""
        at, new, patterns = dims.named(self._counter), dict[Place, Any](), {}
        self._leaves = {}
        for place, form in self._forms.items():
            if form.is_given:
                count = len(self._add_leaves(place))
                sources = (self._leaders.get((place, n), (place, n)) for n in range(count))
                given = map(value_of, (self._leaves[p][n] for p, n in sources), kinds(form.pattern))
                patterns[place] = form.after(at)
                new[place] = rebuilt(patterns[place], given)
                if form.step is not None:
                    new[place] = counted(self._entry.at(place), form.step, at)
        self._containers = [made for _, made in containers_made(patterns, new)]
        return self._entry.with_places(new | dict.fromkeys(self._stale, STALE))

    def _add_leaves(self, place: Place) -> list[Tensor]:
        each = enumerate(kinds(self._forms[place].pattern), 1 + len(self.leaves()))
        self._leaves[place] = [control.carried(self._counter, n, kind.zeros) for n, kind in each]
        return self._leaves[place]

    def learn(self, trial: Trial) -> bool:
        """Whether the trial was given all that it should have been, and so is the body."""
        paths = [trial.start, *trial.ends]
        slots = [*changed_slots(paths, self._time)]
        stale = {slot for slot in slots if any(end.at(slot) is STALE for end in trial.ends)}
        is_settled, self._stale = stale <= self._stale, self._stale | stale
        before, self._forms = self._forms, {}
        places = dict.fromkeys([*before, *(name for path in paths for name in path.live), *slots])
        for place in (place for place in places if place not in self._stale):
            if form := form_of(place, self._entry, trial, self._counter, self._is_choosing):
                self._forms[place] = form
                if place in before:
                    ragged.note_growth(kinds(before[place].pattern), kinds(form.pattern))
                is_settled &= not form.is_given or form == before.get(place)
        leaders, self._leaders = self._leaders, self._alike(trial.backs)
        if not is_settled or leaders != self._leaders:
            return False
        if owners := self._ownership.learn(self._holding(trial), trial):
            self._stale |= owners
            self._forms = {p: form for p, form in self._forms.items() if p not in owners}
            return False
        self._require_own_containers(trial)
        for place, form in self._forms.items():
            if not form.is_given:
                self._add_leaves(place)
        return True

    def _alike(self, ends: Sequence[Path]) -> dict[Position, Position]:
        """For an option's number, an earlier one that it equals at the start and at those ends.
        So after `best = at = None`, a test of `best` tells what `at` is."""
        firsts, leaders = dict[tuple[Any, ...], Position](), {}
        for place, form in self._forms.items():
            if numbers := [n for n, kind in enumerate(kinds(form.pattern)) if kind is OPTION]:
                found = [self._parts(place, path) for path in (self._entry, *ends)]
                for n in numbers:
                    key = tuple(values and formula_of(read(values[n])) for values in found)
                    if (first := firsts.setdefault(key, (place, n))) != (place, n):
                        leaders[place, n] = first
        return leaders

    def _require_own_containers(self, trial: Trial) -> None:
        """A list or a dict that is carried by value must not change by another name."""
        made = (current().heap.slots.get(id(container)) for container in self._containers)
        if any(trial.changes(slot) for slot in made if slot):
            raise Unlike("a list or a dict is both changed and replaced")
        for place in self._forms:
            if isinstance(place, Slot) and place.holds_contents and not trial.changes(place):
                raise Unlike(f"{place.label} is changed by the first trip alone")

    @property
    def needs_a_trip(self) -> bool:
        """Whether something is read after the loop that only the loop assigns."""
        unassigned = (place for place, form in self._forms.items() if not form.is_given)
        return any(is_read(place, self._entry, self._head) for place in unassigned)

    def _parts(self, place: Place, path: Path) -> list[Any] | None:
        """None if it is not to be read, and holds something else."""
        pattern, value = self._forms[place].pattern, path.at(place)
        current().heap.install(path.changes)
        if path is self._entry and not self._forms[place].is_given:
            return None
        if is_read(place, path, self._head) or _is_like(value, pattern):
            return parts(pattern, value)
        return None

    def _holding(self, trial: Trial) -> Holding:
        places = [place for place in self._forms if not _is_memory(place)]
        given = [place for place in places if self._forms[place].is_given]

        def held(path: Path, among: Sequence[Place]) -> dict[tuple[Place, int], Any]:
            found = ((place, self._parts(place, path) or ()) for place in among)
            return {(place, n): x for place, values in found for n, x in enumerate(values)}

        ends = [held(end, places) for end in trial.ends]
        return Holding(held(self._entry, given), held(trial.start, given), ends)

    def leaves(self) -> list[Tensor]:
        return [t for some in self._leaves.values() for t in some]

    def tensors(self, path: Path) -> list[Tensor]:
        """At the loop's entry, or at an end of its body."""
        found: list[Tensor] = []
        if any(kind.ragged for form in self._forms.values() for kind in kinds(form.pattern)):
            enter(path.guard)
        for place, leaves in self._leaves.items():
            each, values = kinds(self._forms[place].pattern), self._parts(place, path)
            unread = [kind.zeros for kind in each] if path is self._entry else leaves
            found += unread if values is None else map(ragged.held, values, each)
        fillers = () if path is self._entry else current().loops.fillers
        return [leaf if t in fillers else t for t, leaf in zip(found, self.leaves(), strict=True)]

    def finish(self, trial: Trial, results: Sequence[Tensor], has_a_trip: bool) -> Path:
        """The state after the loop, still at its head."""
        pending, trips = iter(results), trips_of(self._counter)
        runs_out = trips is not None and not trial.exits
        is_counted = runs_out and (has_a_trip or provably(0, trips or 0))
        count = (trips if is_counted or trips is None else dims.greatest(trips)) or 0
        forms = {place: self._forms[place] for place in self._leaves}
        patterns = {place: form.after(count, is_counted) for place, form in forms.items()}
        made = {
            (place, n): value_of(next(pending), kind)
            for place, pattern in patterns.items()
            for n, kind in enumerate(kinds(pattern))
        }
        made |= {at: made[leader] for at, leader in self._alike(trial.ends).items()}
        holding = self._holding(trial)
        after = self._entry.with_places(dict.fromkeys(self._stale - self._ownership.owners, STALE))
        known = trips if runs_out and isinstance(trips, int) else None
        self._ownership.give_back(holding, made, known)
        after = replace(after, changes=current().heap.changes())
        self._ownership.link(holding, made, has_a_trip, self._head.site)
        new: dict[Place, Any] = {}
        for place, form in forms.items():
            own = (made[place, n] for n in range(len(self._leaves[place])))
            new[place] = rebuilt(patterns[place], own)
            if is_counted and form.step is not None:
                new[place] = counted(self._entry.at(place), form.step, count)
            elif runs_out and has_a_trip:
                new[place] = self._last(place, trial, new[place])
        given = {place: patterns[place] for place, form in forms.items() if form.is_given}
        renewed = (part for part, _ in containers_made(given, new) if runs_out and has_a_trip)
        gone = {id(part.sources[0]) for part in renewed if _is_replaced(part)}
        aliases.freeze(containers_made(patterns, new), self._time, self._head.site, gone)
        return after.with_places(new)

    def _last(self, place: Place, trial: Trial, otherwise: Any) -> Any:
        """Once all trips have run, an int is known if it depends only on the counter, and a
        scalar is NumPy's if each trip leaves it so."""
        value, *others = (end.at(place) for end in trial.ends)
        if or_python(otherwise) and all(map(is_numpys, (value, *others))):
            otherwise._place.or_python = None
        if others or not is_size(value):
            return otherwise
        last = dims.substitute(extent(value), {self._counter: self._counter.most or 0})
        return otherwise if varies_in(last, self._counter) else as_int(last)


def _is_replaced(container: Nested) -> bool:
    """Whether no end of the body has the one that the loop, or the trip, began with."""
    firsts, lasts = container.sources[:2], container.sources[2:]
    return not any(first is last for first in firsts for last in lasts)


def _is_memory(place: Place) -> bool:
    return isinstance(place, Slot) and (place.first is STALE or type(place.first) is Tensor)


def _is_like(value: Any, pattern: Pattern) -> bool:
    if not isinstance(pattern, Numeric):
        return False
    try:
        return kinds(pattern_of([Held(None, value)], is_split=True)) == kinds(pattern)
    except Unlike:
        return False

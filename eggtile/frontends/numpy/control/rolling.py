"""Rolling a loop: its body is traced once, on the values that it carries from trip to trip.

Nothing says which those are, so a first *trial* runs the body on the values that the loop starts
with, and is undone. What it changed is carried in the next trial, and so on, until a trial gives
back values like those that it was given. That one is the body.

If the first trip is unlike the rest, as it is after `total = None`, it is *peeled*: traced by
itself, ahead of the loop. If that does not help, the next attempt is *choosing*: it lets the loop
carry values that are one of several unlike things.
"""

from dataclasses import replace
from typing import NoReturn, Protocol

from eggtile.errors import Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.control import counter_for, stated_loop
from eggtile.frontends.numpy.arrays.heap import now
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import raising, worth
from eggtile.frontends.numpy.control.carrying import Carried
from eggtile.frontends.numpy.control.forms import Trial, Unbounded
from eggtile.frontends.numpy.control.guards import Guard, enter, nearest_pairs, selected
from eggtile.frontends.numpy.control.kinds import Unlike
from eggtile.frontends.numpy.control.paths import Path, at_station, watched
from eggtile.frontends.numpy.control.resumable import Frame
from eggtile.frontends.numpy.control.sequences import Steps
from eggtile.frontends.numpy.control.stations import Station
from eggtile.frontends.requirements import assume
from eggtile.frontends.statements import bound, recording
from eggtile.ir import build, control, dims
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import BOOL
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Tensor

_MOST_PEELED = 3
_MOST_TRIALS = 8
_MOST_CHOOSING_TRIALS = 20  # each may find only one more option
# A list that a `while` loop fills first gets room for so many trips, within so many bytes.
_FIRST_TRIPS, _FIRST_BYTES = 1024, 1 << 24

_GOES_ON = {answer: build.scalar(answer, BOOL) for answer in (True, False)}


class Unroll(Exception):
    """The loop is better left as it is, and nothing has changed. The text says why."""


class Driver(Protocol):
    frame: Frame

    def watch(self, path: Path) -> Path: ...
    def run(self, path: Path) -> list[Path]: ...
    def trip(self, path: Path) -> list[Path]: ...
    def one_of(self, paths: list[Path], what: str, may_choose: bool) -> Path: ...


def rolled(driver: Driver, path: Path, steps: Steps | None) -> list[Path]:
    """The ways out of the loop whose head `path` is at. A `while` loop has no `steps`."""
    loops, head, began, left = current().loops, path.station, now(), list[Path]()
    loops.open.append(head.site)
    for peeled in range(_MOST_PEELED + 1):
        try:
            left += _Loop(driver, driver.watch(path), steps, began).roll(may_unroll=not peeled)
            break
        except Unroll:
            loops.open.pop()
            raise
        except Unlike as reason:
            with at_station(head):
                if peeled == _MOST_PEELED or not _has_a_trip(steps, is_needed=True):
                    _start_choosing(head)
                    why = f"this loop cannot be rolled, as from trip to trip {reason}"
                    raise Unsupported(located(why)) from None
        try:
            ends = driver.trip(_at_item(path, steps, 0))
        except NameError:  # perhaps only on a way that some calls take
            _start_choosing(head)
            raise
        left += [end for end in ends if end.station is not head]
        if not (back := [end for end in ends if end.station is head]):
            break
        try:
            is_choosing = head.site in loops.lessons.choosing
            path = driver.one_of(
                back, "this loop's ways cannot be merged after a trip", is_choosing
            )
        except Unsupported:
            _start_choosing(head)
            raise
        steps = steps and _after_first(steps)
    if steps:
        steps.rolled()
    loops.rolled.append(loops.open.pop())
    return left


def _start_choosing(head: Station) -> None:
    """Unless the loop is, this ends the attempt."""
    loops = current().loops
    if head.site not in loops.lessons.choosing:
        loops.lessons.choosing.add(head.site)
        loops.again(f"{head.site.line}: this loop carries unlike things")


def _after_first(steps: Steps) -> Steps:
    return Steps(lambda: steps.count() - 1, lambda at: steps.item(at + 1), steps.plain, [steps])


def _at_item(path: Path, steps: Steps | None, at: Polynomial) -> Path:
    if not steps:
        return path
    current().heap.install(path.changes)
    with at_station(path.station):
        return path.with_top(iter([steps.item(at)]))


def _has_a_trip(steps: Steps | None, is_needed: bool) -> bool:
    """A call at which a named count is 0 gets a trace of its own, but a snapshot has only one."""
    if not steps or provably(1, count := steps.count()):
        return True
    if dims.local_names(count) or isinstance(count, int):
        return False
    if is_assumed := is_needed or current().world.mode == "call":
        assume(1, count, "this loop")
    return is_assumed


class _Loop:
    def __init__(self, driver: Driver, entry: Path, steps: Steps | None, began: int) -> None:
        self._driver, self._entry, self._steps, self._head = driver, entry, steps, entry.station
        loops = current().loops
        self._runs_out = bool(steps and not steps.is_endless)
        room = loops.lessons.most_trips.get(self._head.site)
        count: Polynomial | None = room
        if steps and self._runs_out:
            count = steps.count() if room is None else self._within(steps.count(), room)
        self._counter = counter_for(count)
        self._carried = Carried(entry, self._counter, began)
        loops.by_counter[self._counter] = self._head.site

    def _within(self, count: Polynomial, room: int) -> Polynomial:
        """The same count, with a bound."""
        enter(self._entry.guard.living())
        trips = build.size(count)
        self._fail_if_full(build.map_("greater", trips, build.size(room)))
        least = build.map_("minimum", trips, build.size(room))
        return bound(build.map_("maximum", least, build.size(0)), room)

    def _fail_if_full(self, is_full: Tensor) -> None:
        full = "this loop has filled a list, for which the program has no more room"
        current().loops.outgrown[fail_if(is_full, "unmet", full)] = self._head.site

    def roll(self, may_unroll: bool) -> list[Path]:
        trace = current()
        operations, sealed = trace.operations, trace.sealed
        is_choosing = self._head.site in trace.loops.lessons.choosing
        for _ in range(_MOST_CHOOSING_TRIALS if is_choosing else _MOST_TRIALS):
            trace.operations, growing = operations, len(trace.loops.growing)
            trial = self._trial()
            with at_station(self._head):
                if not self._is_body(trial):
                    continue
                body, size = self._body(trial), trace.operations - operations
                why = worth.against_rolling(body, size, growing) if self._runs_out else ""
                if why and may_unroll:
                    trace.operations = operations
                    self._unroll(why, is_undone=trace.sealed == sealed)
                *ways, last = self._ways_out(body, trial)
            return ways + (self._driver.run(last.with_top(iter(()))) if self._runs_out else [last])
        raise Unsupported(f"{self._head.site.line}: what this loop carries keeps changing its type")

    def _trial(self) -> Trial:
        driver = self._driver
        with at_station(self._head):
            start = replace(self._carried.start(), guard=Guard(None, None, None))
        start = driver.watch(start)
        with recording() as recorder:
            recorder.before_check = raising.before_check
            try:
                ends = driver.trip(_at_item(start, self._steps, dims.named(self._counter)))
            except NameError as error:  # it may be assigned by the trip before
                raise Unlike(str(error)) from None
        if driver.frame.code.own_cells:
            with at_station(self._head):
                ends = [watched(driver.frame, end) for end in ends]
        if not (trial := Trial(start, ends, recorder)).backs:
            raise Unlike("it ends")
        return trial

    def _is_body(self, trial: Trial) -> bool:
        try:
            is_settled = self._carried.learn(trial)
        except Unbounded as unbounded:
            loops, site = current().loops, self._head.site
            if site in loops.lessons.most_trips:
                raise Unsupported(
                    located(
                        "a list grows in this loop, and nothing bounds its trips. Fill an array."
                    )
                ) from None
            affordable = _FIRST_BYTES // max(1, unbounded.args[0])
            loops.lessons.most_trips[site] = max(8, min(_FIRST_TRIPS, affordable))
            loops.again("a list needs room")
        if is_settled and self._carried.needs_a_trip and not _has_a_trip(self._steps, True):
            raise Unlike("a variable is unassigned, unless there is a trip")
        return is_settled

    def _unroll(self, why: str, is_undone: bool) -> NoReturn:
        """A plain array that a trial has written to stays traced."""
        if not is_undone and isinstance(last := self._counter.most, int):
            current().loops.lessons.short[self._head.site] = last + 1, why
            current().loops.again(why)
        raise Unroll(why)

    def _body(self, trial: Trial) -> worth.Body:
        """Its ends merge as tensors. The first of those is the number of the exit, from 1."""
        carried, none = self._carried, build.size(0)
        guards, rows = [end.guard for end in trial.ends], []
        with recording(trial.recorder):
            for end in trial.ends:
                way = 0 if end in trial.backs else trial.exits.index(end.station) + 1
                rows.append([_GOES_ON[not way], build.size(way), *carried.tensors(end)])
            while len(guards) > 1:
                m, n = next(nearest_pairs(guards))
                guards[m], rows[m] = selected(guards[m], guards[n], rows[m], rows[n])
                del guards[n], rows[n]
        proceed, *nexts = rows[0]
        firsts = [none, *carried.tensors(self._entry)]
        leaves = [control.carried(self._counter, 0, none), *carried.leaves()]
        return worth.Body(self._counter, firsts, leaves, proceed, nexts, trial.recorder.statements)

    def _ways_out(self, body: worth.Body, trial: Trial) -> list[Path]:
        """If its items run out, the last is at its head."""
        enter(guard := self._entry.guard.living())
        way, *results = stated_loop(*body)
        if not self._runs_out and self._counter.most is not None:
            self._fail_if_full(build.map_("equal", way, build.size(0)))
        after = self._carried.finish(trial, results, _has_a_trip(self._steps, is_needed=False))
        stations, ways = [*trial.exits, *([self._head] if self._runs_out else [])], []
        if not stations:
            raise Unsupported(located("this loop never ends"))
        for number, station in enumerate(stations, 1):
            taken = guard
            if station is not stations[-1]:
                taken, guard = guard.split(build.map_("equal", way, build.size(number)))
            is_back = station.position in self._head.loops[:-1]
            ways.append(replace(after, station=station, guard=taken, is_back=is_back))
        current().heap.since = now()
        return ways

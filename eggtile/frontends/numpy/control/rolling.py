"""Rolling a loop: its body is traced once, on the values that it carries from trip to trip.

Nothing says which those are, so a first *trial* runs the body on the values that the loop starts
with, and is undone. What it changed is carried in the next trial, and so on, until a trial gives
back values like those that it was given. That one is the body.

If the first trip is unlike the rest, as it is after `total = None`, it is *peeled*: traced by
itself, ahead of the loop.
"""

from dataclasses import dataclass, replace
from typing import Protocol

from eggtile.errors import Unsupported, located, written_at
from eggtile.frontends.control import counter_for, stated_loop
from eggtile.frontends.numpy.arrays.heap import now
from eggtile.frontends.numpy.arrays.state import current, unwatched
from eggtile.frontends.numpy.control import raising, worth
from eggtile.frontends.numpy.control.carrying import Carried, Peel, Trial
from eggtile.frontends.numpy.control.guards import Guard, enter, nearest_pairs, selected
from eggtile.frontends.numpy.control.kinds import Unlike
from eggtile.frontends.numpy.control.paths import Path, watched
from eggtile.frontends.numpy.control.resumable import Frame
from eggtile.frontends.numpy.control.sequences import Steps
from eggtile.frontends.numpy.control.stations import Station
from eggtile.frontends.requirements import assume
from eggtile.frontends.statements import RECORDER, Recorder, recording
from eggtile.ir import build, dims
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import BOOL
from eggtile.ir.sized import provably

_MOST_PEELED = 3
_MOST_TRIALS = 8


class Unroll(Exception):
    """The loop is better left as it is, and nothing has changed. The text says why."""


class Driver(Protocol):
    frame: Frame

    def watch(self, path: Path) -> Path: ...
    def run(self, path: Path) -> list[Path]: ...
    def trip(self, path: Path) -> list[Path]: ...
    def one_of(self, paths: list[Path], what: str) -> Path: ...


def rolled(driver: Driver, path: Path, steps: Steps | None) -> list[Path]:
    """The ways out of the loop whose head `path` is at. A `while` loop has no `steps`."""
    trace, head, left = current(), path.station, list[Path]()
    loops, began = trace.loops, now()
    loops.open.append(head.site)
    for peeled in range(_MOST_PEELED + 1):
        try:
            left += _Loop(driver, driver.watch(path), steps, began, bool(peeled)).roll()
            break
        except Unroll:
            loops.open.pop()
            raise
        except Peel as reason:
            with written_at(head.site.line):
                if peeled == _MOST_PEELED or not _has_a_trip(steps and steps.count(), True):
                    raise Unsupported(located(f"this loop cannot be rolled: {reason}")) from None
        ends = driver.trip(_at_item(path, steps, 0))
        left += [end for end in ends if end.station is not head]
        if not (back := [end for end in ends if end.station is head]):
            break
        path = driver.one_of(back, "this loop's ways cannot be merged after a trip")
        steps = steps and _after_first(steps)
    if steps:
        steps.rolled()
    loops.open.pop()
    loops.rolled.append(head.site)
    return left


def _after_first(steps: Steps) -> Steps:
    return Steps(lambda: steps.count() - 1, lambda at: steps.item(at + 1), steps.plain, [steps])


def _at_item(path: Path, steps: Steps | None, at: Polynomial) -> Path:
    if not steps:
        return path
    current().heap.install(path.changes)
    with written_at(path.station.site.line):
        return path.with_top(iter([steps.item(at)]))


def _has_a_trip(count: "Polynomial | None", is_needed: bool = False) -> bool:
    """A call at which a named count is 0 gets a trace of its own, but a snapshot has only one."""
    if count is None or provably(1, count):
        return True
    if dims.local_names(count) or isinstance(count, int):
        return False
    if is_needed or current().world.mode == "call":
        assume(1, count, "this loop")
        return True
    return False


@dataclass
class _Loop:
    driver: Driver
    entry: Path
    steps: Steps | None
    began: int  # before any trip was peeled
    is_peeled: bool

    def roll(self) -> list[Path]:
        trace, head = current(), self.entry.station
        count = self.steps.count() if self.steps else None
        counter, operations, sealed = counter_for(count), trace.operations, trace.sealed
        trace.loops.by_counter[counter] = head.site
        with written_at(head.site.line):
            carried = Carried(
                self.entry, counter, self.began, lambda need: _has_a_trip(count, need)
            )
        for _ in range(_MOST_TRIALS):
            trace.operations, growing = operations, len(trace.loops.growing)
            trial = self._trial(counter, carried)
            with written_at(head.site.line), unwatched():
                try:
                    if not carried.learn(trial):
                        continue
                    carried.require_sound(trial)
                except Unlike as unlike:
                    raise Peel(f"{unlike} from trip to trip") from None
                body = self._body(trial, carried)
                size = trace.operations - operations
                if not self.is_peeled and (why := worth.against_rolling(body, size, growing)):
                    trace.operations = operations
                    if trace.sealed > sealed and isinstance(count, int):  # which cannot be undone
                        trace.loops.lessons.short[head.site] = count, why
                        trace.loops.again(why)
                    raise Unroll(why)
                ways = self._ways_out(body, trial, carried)
            return [end for way in ways for end in self._leave(way)]
        raise Unsupported(f"{head.site.line}: what this loop carries keeps changing its type")

    def _trial(self, counter: Local, carried: Carried) -> Trial:
        with written_at(self.entry.station.site.line):
            start = replace(carried.start(), guard=Guard(None, None, None))
        start = self.driver.watch(start)
        with recording() as recorder:
            recorder.before_check = raising.refuse_if_caught
            try:
                ends = self.driver.trip(_at_item(start, self.steps, dims.named(counter)))
            except NameError as error:  # it may be assigned by the trip before
                raise Peel(str(error)) from None
        with written_at(self.entry.station.site.line):
            if self.driver.frame.code.own_cells:
                ends = [watched(self.driver.frame, end) for end in ends]
        if not any(end.station is self.entry.station for end in ends):
            raise Peel("it never makes a second trip")
        return Trial(start, ends, recorder)

    def _body(self, trial: Trial, carried: Carried) -> worth.Body:
        """Its ends merge as tensors, after one that numbers the way out, from 1."""
        exits = _exits(trial, self.entry.station)
        guards, rows = [end.guard for end in trial.ends], []
        token = RECORDER.set(trial.recorder)
        for end in trial.ends:
            way = exits.index(end.station) + 1 if end.station in exits else 0
            rows.append([_GO_ON[not way], build.size(way), *carried.nexts(end)])
        while len(guards) > 1:
            m, n = nearest_pairs(guards)[0]
            guards[m], rows[m] = selected(trial.recorder, guards[m], guards[n], rows[m], rows[n])
            del guards[n], rows[n]
        RECORDER.reset(token)
        proceed, *nexts = rows[0]
        firsts, leaves = [build.size(0), *carried.firsts()], carried.leaves()
        leaves = [carried.leaf(0, firsts[0]), *leaves]
        return worth.Body(
            carried.counter, firsts, leaves, proceed, nexts, trial.recorder.statements
        )

    def _ways_out(self, body: worth.Body, trial: Trial, carried: Carried) -> list[Path]:
        """If it is counted, the last is at its head."""
        recorder = RECORDER.get()
        assert isinstance(recorder, Recorder)
        guard = self.entry.guard.living()
        enter(recorder, guard)
        way, *results = stated_loop(*body)
        after = carried.finish(trial, results)
        exits = _exits(trial, self.entry.station)
        stations, ways = [*exits, *([self.entry.station] if self.steps else [])], []
        if not stations:
            raise Unsupported(located("this loop never ends"))
        for number, station in enumerate(stations, 1):
            taken = guard
            if station is not stations[-1]:
                taken, guard = guard.split(build.map_("equal", way, build.size(number)))
            ways.append(replace(after(station), guard=taken))
        current().heap.since = now()
        return ways

    def _leave(self, way: Path) -> list[Path]:
        if way.station is not self.entry.station:
            return [way]
        return self.driver.run(way.with_top(iter(())))


_GO_ON = {answer: build.scalar(answer, BOOL) for answer in (True, False)}


def _exits(trial: Trial, head: Station) -> list[Station]:
    return [*dict.fromkeys(end.station for end in trial.ends if end.station is not head)]

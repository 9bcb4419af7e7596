"""Running the rest of a function that has been handed over, down every way that a call could take.

The way that is furthest behind goes next, so ways meet wherever they can. Two whose values cannot
be merged go on apart, as far as the end of the function or of a rolled loop's body. A way that
raises becomes a check.
"""

import copy
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from eggtile.errors import Unsupported, located, written_at
from eggtile.frontends.numpy.arrays.heap import now, same
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import OverBudget, current
from eggtile.frontends.numpy.control import raising, results, splitting
from eggtile.frontends.numpy.control.choices import OneOf, may_be_unassigned
from eggtile.frontends.numpy.control.contexts import with_exits_renewed, with_exits_wrapped
from eggtile.frontends.numpy.control.guards import Guard, enter, nearest_pairs
from eggtile.frontends.numpy.control.kinds import Unlike
from eggtile.frontends.numpy.control.paths import Path, at_station, merged, watched
from eggtile.frontends.numpy.control.reach import holder_of
from eggtile.frontends.numpy.control.resumable import Frame, Stop, stack_name
from eggtile.frontends.numpy.control.rolling import Unroll, rolled
from eggtile.frontends.numpy.control.sequences import FEW, Steps
from eggtile.frontends.numpy.control.stations import Station
from eggtile.frontends.statements import at_hand
from eggtile.ir.limits import MAX_NESTING

_MOST_WAYS = 16  # that go on apart from one station
_FEW_WAYS = 4  # up to which they do so for the sake of exactness
_LONG = 256  # operations, after which a `while` loop is rolled though its trips are known
_MOST_DOUBTFUL_TRIPS = MAX_NESTING - 4  # of an unrolled loop that data may end; each is a branch
_COPYABLE = {type(iter(items)) for items in (range(0), ())}  # iterators, so that ways can part


class _Entered(NamedTuple):
    """A loop that is being run as it is."""

    share: Fraction = Fraction(1)  # of all ways, those that are still in it
    operations: int = 0
    doubtful_trips: int = 0


def take_over(frame: Frame, stop: Stop) -> Any:
    return Driver(frame).finish(with_exits_wrapped(stop))


class Driver:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.trace = frame, current()
        self._has_heap = False
        self._entered: dict[Station, _Entered] = {}

    def finish(self, stop: Stop) -> Any:
        recorder, heap = at_hand(), self.trace.heap
        outer, count = (recorder.guard, recorder.owner), len(recorder.stated)
        root = Guard(None, None, recorder.guard)
        try:
            ends = self.advance([Path(*stop, root, heap.changes())], None)
            ends, make = self._merged(ends)[0], None
            if len(ends) > 1:
                with at_station(ends[0].station):
                    ends, make = results.made_alike(ends)
            end = self.one_of(ends, "the function's ways cannot be merged as it returns", True)
            heap.install(end.changes)
            return make(end.top) if make else end.top
        finally:
            recorder.guard, recorder.owner = outer
            stated = recorder.stated[count:]
            recorder.stated[count:] = [each._replace(owner=recorder.owner) for each in stated]
            self._release()

    def advance(self, pending: list[Path], loop: Station | None) -> list[Path]:
        """Until each way has returned; or else has left the loop, or come back to its head."""
        ends: list[Path] = []
        while pending:
            turn = min(path.turn for path in pending)
            here = self._merge([path for path in pending if path.turn == turn])
            pending = [path for path in pending if path.turn != turn]
            is_alone = not (loop or pending or ends or here[1:] or here[0].guard.parent)
            if (
                self._has_heap
                and is_alone
                and not any(map(may_be_unassigned, here[0].changes.values()))
            ):
                self.trace.heap.install(here[0].changes)
                self._release()
                here = [replace(here[0], changes=self.trace.heap.changes())]
            for path in here:
                for new in self._step(path):
                    (ends if _has_left(new, loop) else pending).append(new)
            pending = [*map(_living, pending)]
        return [*map(_living, ends)]

    def trip(self, path: Path) -> list[Path]:
        """From a loop's head, once round it."""
        first = self.run(path)
        ends = [each for each in first if _has_left(each, path.station)]
        return ends + self.advance([each for each in first if each not in ends], path.station)

    def run(self, path: Path) -> list[Path]:
        """To the next station. A way that raises gets to none."""
        if splitting.next_to_split(path) is None:
            return self._resume(path)
        return splitting.ways_from(path, self.watch, self._resume)

    def _resume(self, path: Path) -> list[Path]:
        trace, guard = self.trace, path.guard.living()
        trace.heap.install(path.changes)
        enter(guard)
        raised = len(trace.raised)
        is_eager = self._has_heap or OneOf in map(type, path.values.values())
        try:
            station, values = with_exits_wrapped(self.frame.resume(path.stop, is_eager))
        except Exception as error:
            if not (guard.parent and raising.is_the_functions(error)):
                if self._has_heap:
                    raising.keep_from_catching(error)
                raise
            del trace.raised[raised:]
            enter(guard)
            raising.state_failure(error)
            guard.is_dead = True
            return []
        is_back = station.kind in ("for", "while") and station.position in path.station.loops
        return [Path(station, values, guard, trace.heap.changes(), is_back)]

    def one_of(self, paths: list[Path], what: str, may_choose: bool) -> Path:
        paths, unlike = self._merged(paths)
        if may_choose:
            paths, unlike = self._merged(paths, may_choose=True)
        if len(paths) > 1:
            raise _unmergeable(paths[0], what, unlike)
        return paths[0]

    def _merge(self, paths: list[Path]) -> list[Path]:
        if len(paths) > 1:
            with at_station(paths[0].station):
                paths = [replace(path, values=with_exits_renewed(path.values)) for path in paths]
        paths, unlike = self._merged(paths, must=paths[0].is_back or len(paths) > _FEW_WAYS)
        is_for = paths[0].station.kind == "for"
        if is_for and len(paths) > 1 and all(type(path.top) in _COPYABLE for path in paths):
            paths = [path.with_top(copy.copy(path.top)) for path in paths]
        if not _may_go_apart(paths):
            paths, unlike = self._merged(_sharing_iterators(paths), may_choose=True)
        if not _may_go_apart(paths):
            raise _unmergeable(paths[0], "the function's ways cannot be merged here", unlike)
        return paths

    def _merged(
        self, paths: list[Path], must: bool = True, may_choose: bool = False
    ) -> tuple[list[Path], Unlike | None]:
        """As few as can be, and why there are not fewer."""
        reason, failed = None, set()
        while len(paths) > 1:
            pairs = ((paths[m], paths[n]) for m, n in nearest_pairs([p.guard for p in paths]))
            for pair in (pair for pair in pairs if pair not in failed):
                try:
                    with at_station(pair[0].station):
                        both = merged(self.frame, *pair, must, may_choose)
                except Unlike as unlike:
                    if may_choose:  # there is nothing left to try
                        return paths, unlike
                    reason = reason or unlike
                    failed.add(pair)
                else:
                    paths = [both if p is pair[0] else p for p in paths if p is not pair[1]]
                    break
            else:
                break
        return paths, reason

    def _step(self, path: Path) -> list[Path]:
        match path.station.kind:
            case "branch" if type(path.top) is OneOf:
                ways = splitting.told_apart(self.watch(path), path.top)
                return [end for way in ways for end in self._step(way)]
            case "branch" if type(path.top) is not bool:
                return self._split(path)
            case "for":
                return self._for(path)
            case "while":
                return self._while(path)
        return self.run(path)

    def watch(self, path: Path) -> Path:
        """Before the heap is to be put back to what it is on this way."""
        heap = self.trace.heap
        heap.install(path.changes)
        if not self._has_heap:
            self._has_heap = True
            heap.acquire()
        with at_station(path.station):
            path = watched(self.frame, path)
        heap.since = now()
        return path

    def _release(self) -> None:
        if self._has_heap:
            self._has_heap = False
            # From now on, a `for` loop can be entered without a stop.
            self._entered = {at: x for at, x in self._entered.items() if at.kind == "while"}
            self.trace.heap.release()

    def _split(self, path: Path) -> list[Path]:
        self.trace.loops.conditions.append(read(path.top))
        path = self.watch(path)
        with at_station(path.station):
            true, false = path.guard.living().split(read(path.top))
        sides = replace(path.with_top(True), guard=true), replace(path.with_top(False), guard=false)
        return [end for side in sides for end in self.run(side)]

    def _for(self, path: Path) -> list[Path]:
        if not path.is_back:
            self._entered[path.station] = _Entered(path.guard.share)
        elif self._count_doubt(path) == 1:
            with at_station(path.station):
                _require_own(path.top)
        return self._for_steps(path, path.top) if type(path.top) is Steps else self.run(path)

    def _count_doubt(self, path: Path) -> int:
        """How many trips of an unrolled loop data may have ended, if that includes the last."""
        loops, site = self.trace.loops, path.station.site
        entered = self._entered.get(path.station, _Entered())
        if path.guard.share >= entered.share:
            return 0
        count = entered.doubtful_trips + 1
        self._entered[path.station] = _Entered(path.guard.share, entered.operations, count)
        if count > _MOST_DOUBTFUL_TRIPS:
            raise OverBudget(
                f"{site.line}: data may end this loop, and it still goes on after "
                f"{_MOST_DOUBTFUL_TRIPS} trips. {loops.why_unrolled(site.line)}"
            )
        return count

    def _for_steps(self, path: Path, steps: Steps) -> list[Path]:
        loops, site = self.trace.loops, path.station.site
        failure = loops.failure_of(site)
        if steps.is_fresh and not failure:
            with at_station(path.station):
                loops.open.append(site)
                count = steps.count()
                loops.open.pop()
            longest, why = loops.lessons.short.get(site, (FEW, "it is short"))
            if isinstance(count, int) and count <= longest:
                loops.unrolled[site.line] = why
            else:
                try:
                    return rolled(self, path, steps)
                except Unroll as choice:
                    loops.unrolled[site.line] = str(choice)
        if not failure:
            return self.run(path.with_top(steps.plain()))
        loops.note_unrolled(site)
        try:
            plain = steps.plain()
        except Unsupported:
            raise failure from None
        return self.run(path.with_top(plain))

    def _while(self, path: Path) -> list[Path]:
        loops, station = self.trace.loops, path.station
        lessons, site, failure = loops.lessons, station.site, loops.failure_of(station.site)
        if not path.is_back or station not in self._entered:
            self._entered[station] = _Entered(path.guard.share, self.trace.operations)
            if site in lessons.rolled and not failure:
                return rolled(self, path, None)
            loops.unrolled.setdefault(site.line, "it is short, and no traced value ends it")
            return self.run(path)
        entered = self._entered[station]
        is_doubtful = path.guard.share < entered.share
        if failure:
            loops.note_unrolled(site)
            self._count_doubt(path)
        elif site not in lessons.rolled and (
            is_doubtful or self.trace.operations > entered.operations + _LONG
        ):
            lessons.rolled.add(site)
            loops.again(f"{site.line}: this loop is to be rolled")
        return self.run(path)


def _living(path: Path) -> Path:
    guard = path.guard.living()
    return path if guard is path.guard else replace(path, guard=guard)


def _require_own(iterator: Any) -> None:
    """The ways that have left its loop would find it further on than they left it."""
    if name := holder_of(iterator):
        holder = "something else" if name.startswith(".") else f"`{name}`"
        raise Unsupported(
            located(
                f"data decides where this loop leaves its iterator, which {holder} still holds. "
                "Loop over a range, and keep the position in a variable."
            )
        )


def _may_go_apart(paths: list[Path]) -> bool:
    is_for = paths[0].station.kind == "for"
    shares_iterator = is_for and len({id(path.top) for path in paths}) < len(paths)
    return not shares_iterator and len(paths) <= _MOST_WAYS


def _sharing_iterators(paths: list[Path]) -> list[Path]:
    """Without the copies that let them part."""
    for name in map(stack_name, range(paths[0].station.depth)):
        first, *others = (path.at(name) for path in paths)
        if all(type(x) in _COPYABLE for x in (first, *others)) and all(
            same(x.__reduce__()[1:], first.__reduce__()[1:]) for x in others
        ):
            paths = [replace(path, values={**path.values, name: first}) for path in paths]
    return paths


def _has_left(path: Path, loop: Station | None) -> bool:
    if loop is None:
        return path.station.kind == "return"
    return path.station is loop or loop.position not in path.station.loops


def _unmergeable(path: Path, what: str, unlike: Unlike | None) -> Unsupported:
    with written_at(path.station.site.line):
        return Unsupported(
            located(
                f"{what}: {unlike}, as the data decides. Give it one shape and dtype on every way, "
                "or keep one array and write to it: x[...] = new."
            )
        )

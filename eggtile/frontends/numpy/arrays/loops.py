"""What a trace has done with each of its loops, and what its failures teach the next attempt.

A loop is *rolled* if its body is traced once, for all trips. If that fails, or anything after it,
the function is traced again with the loop to blame unrolled. So rolling never loses a program.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from eggtile.errors import Unsupported
from eggtile.frontends.statements import needs
from eggtile.ir import control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Polynomial
from eggtile.ir.graph import postorder
from eggtile.ir.tensor import Tensor


class Site(NamedTuple):
    """A loop, or a place where ways through a function meet."""

    code: Hashable
    position: int
    line: str


@dataclass
class LoopLessons:
    unrolled: dict[Site, Exception] = field(default_factory=dict)  # with the error of rolling each
    short: dict[Site, tuple[int, str]] = field(default_factory=dict)  # up to so many trips, and why
    rolled: set[Site] = field(default_factory=set)  # `while` loops, which are run until they are
    # Of each of those that fills a list; and above 1 for a `bincount` that has passed its
    # `minlength`. The function keeps this from one trace to the next.
    most_trips: dict[Site, int] = field(default_factory=dict)
    apart: set[Site] = field(default_factory=set)  # where different arrays are not to be merged
    unclipped: dict[str, Polynomial] = field(default_factory=dict)  # by line, the longest slice
    choosing: set[Site] = field(default_factory=set)  # loops that may carry one of unlike things
    sized: set[str] = field(default_factory=set)  # lines whose masks give arrays: `selection.py`
    splits_early: bool = False  # whether such values are told apart, though they may not be read

    def copy(self) -> "LoopLessons":
        own = self.unrolled.copy(), self.short.copy(), self.rolled.copy()
        later = self.apart.copy(), self.unclipped.copy(), self.choosing.copy()
        return LoopLessons(*own, self.most_trips, *later, self.sized.copy(), self.splits_early)


@dataclass
class Loops:
    lessons: LoopLessons = field(default_factory=LoopLessons)
    against_all: Exception | None = None  # the error of compiling the function with rolled loops
    has_runs: bool = False  # whether some list has one, in place of many items
    has_learnt: bool = False  # something that this attempt should have known from the start
    open: list[Site] = field(default_factory=list)  # that are being rolled, outermost first
    failed: Site | None = None  # the last to have been unrolled since rolling it failed
    doubted: Site | None = None  # where an array became one of two, if that has been refused
    by_counter: dict[str, Site] = field(default_factory=dict)  # all that have been tried
    rolled: list[Site] = field(default_factory=list)
    unrolled: dict[str, str] = field(default_factory=dict)  # by line, why
    clipped: dict[str, tuple[str, Polynomial]] = field(default_factory=dict)  # see `subscripts.py`
    growing: list[tuple[str, Sequence[Tensor]]] = field(default_factory=list)  # Python ints
    conditions: list[Tensor] = field(default_factory=list)  # of the branches
    tagged: dict[Any, int] = field(default_factory=dict)  # the places of arrays that were merged
    copied: dict[int, Site] = field(default_factory=dict)  # lists and dicts that may be one, by id
    fillers: set[Tensor] = field(default_factory=set)  # for options that a value is not
    # By their checks: the function's own errors, and the loops that may need more trips.
    raises: dict[object, BaseException] = field(default_factory=dict)
    outgrown: dict[object, Site] = field(default_factory=dict)
    detours: set[object] = field(default_factory=set)  # see `detours.py`

    def again(self, reason: str) -> NoReturn:
        """End this attempt, now that the lessons have changed."""
        self.has_learnt = True
        raise Unsupported(reason)

    def failure_of(self, site: Site) -> Exception | None:
        """Why the loop is not to be rolled."""
        return self.lessons.unrolled.get(site) or self.against_all

    def note_unrolled(self, site: Site) -> None:
        self.failed = site
        self.unrolled[site.line] = f"rolling it failed with: {self.failure_of(site)}"

    def why_unrolled(self, line: str = "") -> str:
        """The loop at that line, or else those that are most to blame."""
        if self.failed and line in ("", self.failed.line):
            line = self.failed.line
            return f"The loop at {line} is unrolled, as {self.unrolled[line]}"
        lines = [line] if line in self.unrolled else self.unrolled
        reasons = [f"The loop at {at} is unrolled, as {self.unrolled[at]}." for at in lines]
        advice = "Loop over a range or an array, or jit one step and call that in the loop."
        return " ".join([*reasons[-3:], advice])

    def learn(self, error: Exception, suspects: Iterable[Tensor]) -> bool:
        """After a failed attempt, with the operands of what was refused. Whether that points at
        something to do otherwise."""
        if self.has_learnt or self._unclip(str(error)):
            return True
        if site := self.doubted:
            if site in self.rolled:
                return self._unroll([site], error)
            if site not in self.lessons.apart:
                self.lessons.apart.add(site)
                return True
        counters = {str(name) for t in postorder(suspects, needs) for name in _counters(t)}
        blamed = [site for name, site in self.by_counter.items() if name in counters]
        return self._unroll([site for site in self.open if site in blamed] or blamed, error)

    def relent(self, error: Exception) -> bool:
        """After a failure that points at nothing."""
        return self._unroll(self.open, error) or self._unroll(self.rolled, error)

    def _unroll(self, sites: Sequence[Site], error: Exception) -> bool:
        site = next((s for s in reversed(sites) if s not in self.lessons.unrolled), None)
        if site:
            self.lessons.unrolled[site] = error.with_traceback(None)
        return site is not None

    def _unclip(self, message: str) -> bool:
        named = [self.clipped[n] for n in re.findall(r"\w+#\d+", message) if n in self.clipped]
        longest = min((n for _, n in named), key=dims.large, default=0)
        self.lessons.unclipped |= {line: longest for line, _ in named}
        return bool(named)


def _counters(t: Tensor) -> set[str]:
    if isinstance(t.op, ir.Loop):
        return {t.op.counter}
    return {t.op.loop} if isinstance(t.op, ir.Carried) else {*control.local_names(t)}

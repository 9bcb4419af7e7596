"""What a jitted function remembers from trace to trace: which ints and sizes keep changing.

It takes each trace's values, and decides three things. None of them can change a result.

    step(u, 1); step(u, 2)    a trace for each, as `n` may be a flag
    step(u, 3)                `n` keeps changing: a *general* trace, for all its values
    step(u, 3), 100 times     it has *settled*: a trace for 3 again, whose code is quicker

If no general trace can be made and the compiles go on, it has the words to tell the user why.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eggtile.frontends.numpy.library.lessons import StepLessons

CHANGING = 3  # the number of different values from which an int or a size counts as changing

_REMEMBERED = 16  # the last traces to have read a value
_SETTLED = 100  # calls
_TALLIED = 1024  # different values
_COMPILES, _TRACES = 8, 256  # for the sake of one value, of which either earns a warning


class Need(NamedTuple):
    """A trace holds only for this value of something that is computed from what changes."""

    path: Hashable
    value: Hashable
    culprit: str  # what changes, in the user's words
    line: str
    obstacle: str = ""  # the error of a general trace, unless the line just asks for the value


class History:
    def __init__(self) -> None:
        self.settled: Mapping[Hashable, int] = {}  # by path, the values for the next trace to fix
        self.most_trips: dict[Any, int] = {}  # as `LoopLessons` has them
        self.steps = StepLessons()
        self.patience: float = _SETTLED
        self._trace = 0
        self._seen: dict[Hashable, dict[int, int]] = defaultdict(dict)  # by path, then by trace
        self._needed: set[tuple[Hashable, Hashable]] = set()
        self._traces: Counter[str] = Counter()
        self._compiles: Counter[str] = Counter()
        self._has_complained = False

    def begin_trace(self) -> None:
        self._trace += 1

    def note(self, path: Hashable, value: int) -> int:
        """Gives the number of different values that it has had."""
        seen = self._seen[path]
        seen[self._trace] = value
        if len(seen) > _REMEMBERED:
            del seen[next(iter(seen))]
        return self.count(path)

    def count(self, path: Hashable) -> int:
        return len(set(self._seen[path].values()))

    def always_equal(self, a: Hashable, b: Hashable) -> bool:
        first, second = self._seen[a], self._seen[b]
        return all(first[trace] == second[trace] for trace in first.keys() & second.keys())

    def complaint(self, function: str, needs: Iterable[Need], compiled: bool) -> str | None:
        """After each trace. It gives a warning's text once at most."""
        if self._has_complained:
            return None
        new = [need for need in needs if (need.path, need.value) not in self._needed]
        self._needed.update((need.path, need.value) for need in new)
        for culprit, need in {need.culprit: need for need in reversed(new)}.items():
            self._traces[culprit] += 1
            self._compiles[culprit] += compiled
            if self._compiles[culprit] >= _COMPILES or self._traces[culprit] >= _TRACES:
                self._has_complained = True
                return _complaint(function, need, "compiled" if compiled else "traced")
        return None


def _complaint(function: str, need: Need, done: str) -> str:
    start = f"{need.line}: {function} is {done} again and again, because {need.culprit} keeps"
    if need.obstacle:
        return (
            f"{start} changing, and no one program serves here ({need.obstacle}). Keep to a few "
            "values, or move the line out of the jitted function. Sizes can be padded, and `dims` "
            "can say how they are related."
        )
    return (
        f"{start} changing, and this line needs its value. Keep to a few values, or move the line "
        "out of the jitted function. If it is a loop, jit the body and call that in the loop."
    )


class Tally:
    """Counts a general trace's calls by some of their values, and declines those that settle.

    Each that does makes the function more patient, so that an index which goes round and round
    costs compiles only by the logarithm of the calls.
    """

    def __init__(
        self, history: History, paths: Sequence[Hashable], fixed: Mapping[Hashable, int]
    ) -> None:
        """`fixed` had settled before this trace was made."""
        self._history, self._paths, self._fixed = history, paths, fixed
        self._calls: dict[tuple[int, ...], int] = {}
        self._declined: set[tuple[int, ...]] = set()

    def admits(self, *values: int) -> bool:
        calls, history = self._calls, self._history
        if values not in self._declined:
            count = calls[values] = calls.get(values, 0) + 1
            if count <= history.patience:
                if len(calls) > _TALLIED:
                    calls.clear()
                return True
            self._declined.add(values)
            history.patience *= 2**0.25
        history.settled = {**self._fixed, **dict(zip(self._paths, values, strict=True))}
        return False

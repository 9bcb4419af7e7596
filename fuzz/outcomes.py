"""What trying a case gives."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Outline:
    """What shrinking needs to know of a program."""

    source: str = ""
    attempts: tuple[int, ...] = ()
    extents: tuple[int, ...] = ()
    steps: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    elements: int = 0


@dataclass
class Outcome:
    verdict: str  # "passed", "refused" by the front end, "empty", or else the kind of failure
    detail: str = ""
    outline: Outline = Outline()
    calls: int = 0
    rows: set = field(default_factory=set)
    seconds: float = 0
    counts: Counter = field(default_factory=Counter)  # for the summary

    @property
    def failed(self):
        return self.verdict not in ("passed", "refused", "empty")

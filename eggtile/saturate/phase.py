"""What a phase of saturation reports."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Iteration:
    """The e-graph's size after one iteration, and the time that it took."""

    nodes: int
    classes: int  # of tensors and of goals
    seconds: float


@dataclass(frozen=True)
class Phase:
    name: str
    stop: str  # "saturated", "node limit", "time limit", "memory limit" or "iteration limit"
    iterations: int
    nodes: int  # rows in the e-graph at the end: e-nodes and facts
    seconds: float
    matches: dict[str, int]  # by rule
    rule_seconds: dict[str, float]  # to search for each rule and apply it
    history: tuple[Iteration, ...]
    runaway: str | None = None  # the user's rules that hit the limit, as "name (file:line)"


def joined(phases: Sequence[Phase]) -> list[Phase]:
    """Runs of one phase, as one. It has the stop and the history of one that was cut short, or else
    of the largest."""
    if not phases:
        return []
    matches: Counter[str] = Counter()
    rule_seconds: dict[str, float] = defaultdict(float)
    for phase in phases:
        matches.update(phase.matches)
        for rule, seconds in phase.rule_seconds.items():
            rule_seconds[rule] += seconds
    worst = max(phases, key=lambda phase: (phase.stop != "saturated", phase.nodes))
    seconds = sum(phase.seconds for phase in phases)
    return [replace(worst, seconds=seconds, matches=dict(matches), rule_seconds=dict(rule_seconds))]

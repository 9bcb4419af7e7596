"""What a phase of saturation reports."""

from dataclasses import dataclass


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

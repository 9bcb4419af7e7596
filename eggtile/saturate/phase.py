"""What a phase of saturation reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Phase:
    name: str
    stop: str  # "saturated", "node limit", "time limit" or "iteration limit"
    iterations: int
    nodes: int  # rows in the e-graph at the end: e-nodes and facts
    seconds: float
    matches: dict[str, int]  # by rule

"""What became of one loop, for `explain`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class LoopOutcome:
    origin: int | None  # its position in the traced graph
    fate: Literal["lifted", "partly lifted", "tiled in time", "kept"]
    why: str
    rules: tuple[str, ...] = ()  # those of a nest are all with its outermost lifted loop

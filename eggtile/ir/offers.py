"""A saturated fusion and tiling e-graph, as plain values: what extraction chooses a schedule from.

`rules/fusion/terms.egg` and `rules/tiling/terms.egg` say what each goal and offer means.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from eggtile.ir.graph import Graph
from eggtile.ir.sized import Sized

STREAM = 0xF


def loop_of(region: int, axis: int, rank: int) -> int:
    """The loop that walks an axis, or 0."""
    return region >> 4 * (rank - 1 - axis) & 0xF


def in_stream(region: int) -> bool:
    return region & region >> 1 & region >> 2 & region >> 3 & 0x111111111111111 != 0


class Offer(NamedTuple):
    """An e-node: one way to meet a goal."""

    kind: str
    fields: tuple[Any, ...]  # its numbers and strings; a region comes first
    rule: str
    tensor: Any  # the Tensor that it is about, if any
    goals: tuple[int, ...]


@dataclass(frozen=True)
class Space:
    graph: Graph
    offers: Mapping[int, tuple[Offer, ...]]  # by goal
    goals: Mapping[tuple[str, Hashable], int]  # by constructor and key

    def meet(self, goal: str, key: Hashable) -> tuple[Offer, ...]:
        key = int(key) if isinstance(key, Sized) else key
        return self.offers.get(self.goals.get((goal, key), -1), ())

"""The schedules of one kernel, as a table with a row for each and an array for each column.

    a loop's number    its step
    "threads"          in a block
    "along"            how many of them lie along a thread layout's first axis
    "down", "across"   the grid of warps, in a kernel whose products are staged
    "slots"            in the ring of each factor that is copied ahead
    "parts"            that the stream is split into

A table starts with one empty row, and grows a choice at a time. This one has four rows:

    Schedules({}).times([1], [(64,), (128,)]).times(["threads"], [(32,), (64,)])
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from eggtile.extract.model import Amount
from eggtile.extract.schedule import Span
from eggtile.ir.dtypes import NDArray
from eggtile.ir.indexmap import magnitude
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent, most, typical, varies

Column: TypeAlias = int | Literal["threads", "along", "down", "across", "slots", "parts"]


@dataclass(frozen=True)
class Schedules:
    columns: Mapping[Column, NDArray]
    count: int = 1
    _lengths: dict[Span, Amount] = field(default_factory=dict, compare=False, repr=False)

    def __getitem__(self, name: Column) -> Amount:
        return self.columns[name]

    def times(self, names: Sequence[Column], rows: Sequence[Sequence[int]]) -> "Schedules":
        """Each schedule with each of these rows of further choices."""
        table = np.array(rows, float)
        columns = {name: np.repeat(column, len(rows)) for name, column in self.columns.items()}
        columns |= {name: np.tile(table[:, n], self.count) for n, name in enumerate(names)}
        return Schedules(columns, self.count * len(rows))

    def where(self, keep: Amount) -> "Schedules":
        keep = np.broadcast_to(keep, self.count)
        return Schedules({n: column[keep] for n, column in self.columns.items()}, int(keep.sum()))

    def preferring(self, keep: Amount) -> "Schedules":
        """As `where`, unless that would leave none."""
        return self.where(keep) if np.any(keep) else self

    def row(self, at: int) -> "Schedules":
        return Schedules({name: column[at : at + 1] for name, column in self.columns.items()})

    def length(self, span: Span) -> Amount:
        """In a tile that no edge cuts, at typical sizes."""
        if span not in self._lengths:
            sweep = abs(typical(span.scale)) * (self[span.loop] - 1) if span.loop else 0
            self._lengths[span] = sweep + max(1, typical(span.hi - span.lo + 1))
        return self._lengths[span]

    def room(self, span: Span) -> Amount:
        """The same, at the greatest sizes."""
        width = span.hi - span.lo + 1
        if not varies(width, span.scale):
            return self.length(span)
        sweep = most(magnitude(span.scale)) * (self[span.loop] - 1) if span.loop else 0
        return sweep + max(1, widest(width))

    def tiles(self, loops: Mapping[int, Extent]) -> Amount:
        """In the grid."""
        return math.prod([self._trips(loop, loops) for loop in loops if loop != STREAM])

    def stream_steps(self, loops: Mapping[int, Extent]) -> Amount:
        """In one pass over the whole stream."""
        return self._trips(STREAM, loops) if STREAM in loops else 1

    def _trips(self, loop: int, loops: Mapping[int, Extent]) -> Amount:
        return np.ceil(max(1, typical(loops[loop])) / self[loop])


def widest(n: Extent) -> Any:
    """The room for a length. A named one gets two at least, since an axis of one has no mask."""
    return max(2, most(n)) if varies(n) else n


def whole(amount: Amount) -> int:
    """An amount of one schedule."""
    return int(np.asarray(amount).item())

"""The sizes of a kernel's tiles, at every step on offer at once.

It takes the extent of each loop and its *menu*, the steps that it may take. It gives lengths and
counts as arrays with an axis for each loop, so that one formula prices every tiling. For loops of
100 and 64 elements, with the menus [32, 100] and [16, 64]:

    trips    [[4], [1]]  and  [[4, 1]]
    tiles    [[16, 4], [4, 1]]
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from eggtile.extract.cuts import idle_share
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Cut, Span
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent, typical


class Tiling:
    def __init__(self, loops: Mapping[int, Extent], menus: Sequence[Sequence[int]]) -> None:
        self.menus = menus
        self.named = loops  # whose extents may be named dimensions; `self.loops` has typical ones
        self.loops = {loop: typical(extent) for loop, extent in loops.items()}
        self.shape = tuple(map(len, menus))
        self.step: dict[int, Amount] = {}
        self.trips: dict[int, Amount] = {}
        for axis, ((loop, extent), menu) in enumerate(zip(self.loops.items(), menus, strict=True)):
            if len(menu) == 1:
                self.step[loop], self.trips[loop] = menu[0], -(-extent // menu[0])
            else:
                place = [-1 if a == axis else 1 for a in range(len(menus))]
                self.step[loop] = np.array(menu, float).reshape(place)
                self.trips[loop] = np.ceil(extent / self.step[loop])
        self.tiles = math.prod(trips for loop, trips in self.trips.items() if loop != STREAM)
        self.blocks = self.trips.get(STREAM, 1)  # of the stream
        self._known: dict[tuple[Extent, ...], Amount] = {}
        self._idle: dict[Cut, Amount] = {}

    def steps_at(self, index: int) -> tuple[int, ...]:
        """Each loop's step, in the tiling at this flat index."""
        place = np.unravel_index(index, self.shape) if self.shape else ()
        return tuple(menu[int(i)] for menu, i in zip(self.menus, place, strict=True))

    def full(self, span: Span) -> Amount:
        """The span's length in a tile that no edge cuts."""
        return self._count(span, 0)

    def mean(self, span: Span, width: int = 1) -> Amount:
        """How many runs of `width` it takes to cover the span, on average over the tiles."""
        return self._count(span, width)

    def shortfall(self, span: Span, width: int, least: float) -> Amount:
        """By how much the last run of `width` is short of `least`, on average over the tiles."""
        loop, scale, halo = span.loop, abs(typical(span.scale)), typical(span.hi - span.lo)
        step, trips = (self.step[loop], self.trips[loop]) if loop else (1, 1)
        edge = self.loops.get(loop, 1) - step * (trips - 1)
        full, last = (
            np.maximum(least - 1 - (scale * (n - 1) + halo) % width, 0) for n in (step, edge)
        )
        return (full * (trips - 1) + last) / trips

    def idle_share(self, cut: Cut) -> Amount:
        if cut not in self._idle:
            self._idle[cut] = idle_share(cut, self.loops, self.step)
        return self._idle[cut]

    def volume(self, spans: Iterable[Span]) -> Amount:
        return math.prod([self._count(span, 1) for span in spans])

    def _count(self, span: Span, width: int) -> Amount:
        """`mean`, or with a width of 0, `full`."""
        loop, halo = span.loop, span.hi - span.lo
        if not loop:
            return typical(halo) // (width or 1) + 1
        key = (loop, span.scale, halo, width)
        if key not in self._known:
            scale, halo = abs(typical(span.scale)), typical(halo)
            step, trips = self.step[loop], self.trips[loop]
            count = (scale * (step - 1) + halo) // (width or 1) + 1
            if width:
                edge = self.loops[loop] - step * (trips - 1)
                last = (scale * (edge - 1) + halo) // width + 1
                count = (count * (trips - 1) + last) / trips
            self._known[key] = count
        return self._known[key]

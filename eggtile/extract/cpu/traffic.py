"""The cycles that a kernel's data takes to move between the levels of a CPU's memory."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from eggtile.extract import bounds
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Body, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.dtypes import carrier
from eggtile.ir.offers import Bypass, Space
from eggtile.ir.regions import STREAM
from eggtile.ir.tensor import Tensor, Weight
from eggtile.targets import Target

_RESTART = 5  # lines that a jump costs, before the prefetcher has found the next run
_ROOM = 1.4  # scratch shares its cache with the operands that pass through
_SPILL = (0, 0.6, 0.6, 1, 1, 1.4)  # at each knee, the share of scratch's time that is not hidden
_WRITE = 1.5  # a line that is written is first read, and later written back


class TrafficModel:
    def __init__(self, space: Space, target: Target, threads: int, resident: int) -> None:
        """`resident` is the bytes of the program's inputs, weights and results."""
        rates, self.space, self.line, self.resident = target.rates, space, target.line, resident
        memory = min(rates.memory, rates.memory_shared / min(threads, target.cores))
        l1, l2, l3 = target.l1, target.l2, target.l3
        self.knees = np.maximum.accumulate([l1 * 0.6, l1 * 1.5, l2 * 0.5, l2 * 1.5, l3 / 4, l3])
        self.costs = [0, *[1 / rates.l2] * 2, *[1 / rates.l3] * 2, 1 / memory]
        self.spills = np.multiply(self.costs, _SPILL)

    def bypass(self, t: Tensor, body: Body) -> Bypass | None:
        """The offer to store a result past the caches, if it is written in whole lines and that
        is quicker than where its lines would be found."""
        offers = self.space.on_offer(Bypass, t)
        if not offers or body.scatter:
            return None
        if self.per_byte(max(self.resident, t.nbytes)) * _WRITE < self.costs[-1]:
            return None
        run = t.dtype.itemsize
        for span, extent in zip(
            reversed(body.stages[-1].kept.values()), t.shape[::-1], strict=True
        ):
            if span.loop and run > t.dtype.itemsize:
                return offers[0]
            run *= extent
            if run % self.line == 0:
                return offers[0]
            if span.loop and t.rank > 1:
                return None
        return offers[0]

    def per_byte(self, working_set: Amount) -> Amount:
        """Cycles to fetch a byte again, after so many others have gone by."""
        return np.interp(working_set, self.knees, self.costs)

    def cycles(self, body: Body, tiling: Tiling) -> tuple[Amount, Amount]:
        """Over all tiles: for operands and results, and for scratch."""
        held, moved = self.scratch(body, tiling)
        spilled = moved * tiling.tiles * np.interp(held * _ROOM, self.knees, self.spills)
        return self.memory(body, tiling, held), spilled

    def scratch(self, body: Body, tiling: Tiling) -> tuple[Amount, Amount]:
        """The bytes of scratch that a tile holds at its fullest, and the bytes it moves there."""
        sizes: dict[Stage, Amount] = {}
        ends: dict[Stage, int] = {}
        for at, stage in enumerate(body.stages):
            for e in (*stage.terms, *stage.expressions):
                if isinstance(e, ex.Read) and isinstance(e.source, Stage):
                    outlives = stage.streaming and not e.source.streaming
                    ends[e.source] = len(body.stages) if outlives else at
        live = most = moved = 0
        for at, stage in enumerate(body.stages[:-1]):
            volume = math.prod([tiling.full(span) for span in stage.kept.values()])
            sizes[stage] = volume * carrier(stage.tensor.dtype).itemsize
            live = live + sizes[stage]
            most = np.maximum(most, live)
            moved = moved + sizes[stage] * (2 * tiling.blocks if stage.streaming else 2)
            for done in [s for s in sizes if ends.get(s, 0) <= at and s.kind != "stream"]:
                live = live - sizes.pop(done)
        return most, moved

    def memory(self, body: Body, tiling: Tiling, scratch: Amount) -> Amount:
        """Cycles, over all tiles, to load the kernel's operands and store its results."""
        groups = defaultdict(list)
        for stage in body.stages:
            ranges = {name: span.bounds(body.loops) for name, span in stage.spans.items()}
            for e in (*stage.terms, *stage.expressions):
                if isinstance(e, ex.Read) and isinstance(e.source, Tensor):
                    box = _box(e, stage, ranges)
                    moves = tuple([span[:2] for span in box])
                    groups[e.source, moves].append((box, stage))
        bypassed = {t for t in body.results if self.bypass(t, body)}
        touched = sum(t.nbytes for t in {*(t for t, _ in groups), *body.results} - bypassed)
        first = self.per_byte(max(touched, self.resident - sum(t.nbytes for t in bypassed)))

        total = 0
        for (t, _), reads in groups.items():
            box = bounds.hull([box for box, _ in reads])
            passes = len({stage.sweep for _, stage in reads if stage.streaming})
            panels = isinstance(t.op, Weight) and t.rank > 1 and reads[0][1].product is not None
            size = self.tile_bytes(t, box, tiling, panels)
            total = total + self.fetch(size, box, passes, tiling, scratch, first)
        box = list(body.stages[-1].kept.values())
        count = tiling.tiles * (tiling.blocks if body.stages[-1].streaming else 1)
        for t in body.results:
            rate = self.costs[-1] * 0.8 if t in bypassed else first * _WRITE
            total = total + self.tile_bytes(t, box, tiling, False) * count * rate
        return total

    def tile_bytes(self, t: Tensor, box: Sequence[Span], tiling: Tiling, dense: bool) -> Amount:
        """What one tile's share of a tensor costs to move, counting each jump as some bytes."""
        size: Amount = t.dtype.itemsize
        jumps: Amount = 1
        whole: Amount = 1  # whether the axes so far are spanned whole, so that the run goes on
        for span, extent in zip(reversed(box), reversed(t.shape), strict=True):
            length = tiling.mean(span)
            if span.loop or length > extent:
                length = np.minimum(length, extent)
            size = size * length
            jumps = jumps * (whole + (1 - whole) * length)
            whole = whole * (length >= extent - 2)
        if dense:
            return size
        return size + np.minimum((jumps - 1) * (_RESTART * self.line), t.nbytes)

    def fetch(
        self,
        size: Amount,
        box: Sequence[Span],
        passes: int,
        tiling: Tiling,
        scratch: Amount,
        first: float,
    ) -> Amount:
        """From the innermost loop out: one that moves the box multiplies what is touched, and one
        that does not fetches all that again, from the level that holds so much."""
        moving = {span.loop for span in box}
        again: Amount = 0
        nest = [(STREAM, tiling.blocks), (-1, passes)] if passes else []
        nest += [(loop, tiling.trips[loop]) for loop in reversed(tiling.loops) if loop != STREAM]
        for loop, trips in nest:
            again = again * trips
            if loop in moving:
                size = size * trips
            elif loop > 0 or trips > 1:
                again = again + (trips - 1) * size * self.per_byte(1.5 * size + scratch)
        return again + size * first


def _box(read: ex.Read, stage: Stage, ranges: bounds.Ranges) -> list[Span]:
    """What one tile reads of a tensor in memory."""
    spans, box = stage.spans, []
    for axis, index in enumerate(read.index):
        loops = [spans[name].loop for name in sorted(index.variables())]
        if axis == read.lookup:  # other rows for each tile
            names = sorted(ex.variables(read.args[-1]))
            box.append(max((spans[n] for n in names), default=Span(0, 0, 0, 0)))
        elif any(loops) and index.digits:
            # Digits of one index: charge the tile to the last of them.
            low = all(digit.div == 1 for digit in index.digits)
            box.append(Span(max(loops), 1, 0, 0) if low else Span(0, 0, 0, 0))
        else:
            walked = [(abs(c), spans[a].loop) for a, c in index.terms if isinstance(a, str)]
            loop = max((w for w in walked if w[1]), default=(0, 0))[1]
            span = bounds.needed_span(index, loop, spans, ranges)
            if abs(span.scale) > span.hi - span.lo + 1 and axis < len(read.index) - 1:
                span = span._replace(scale=span.hi - span.lo + 1)  # skipped rows are not fetched
            box.append(span)
    return box

"""The cycles that a kernel's data takes to move between the levels of a CPU's memory.

It takes a `Body` and a `Tiling`, and gives their `Traffic`. A byte's price depends on its *working
set*, the bytes that have gone by since it was last touched: nothing while those fit the first
cache, then the rate of the second, of the third and of memory. A *box* is the part of a tensor that
one tile touches. In `a @ b` with tiles of whole rows, each tile's box of a is new, but its box of b
is all of b, which it fetches again from the level that holds so much.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence, Set
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from eggtile.extract import bounds
from eggtile.extract.cpu import constants
from eggtile.extract.cpu.constants import Fitted
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Body, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import carrier
from eggtile.ir.indexing import Ranges
from eggtile.ir.offers import Bypass, Space
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor, Weight
from eggtile.targets import Target

_PASSES = -1  # stands for the loop over a stream's passes, which moves no box


class Traffic(NamedTuple):
    """Cycles over all tiles."""

    memory: Amount  # for operands and results
    scratch: Amount
    once: float = 0  # the part of `memory` that touches each byte for the first time


class TrafficModel:
    def __init__(
        self, space: Space, target: Target, fitted: Fitted, threads: int, resident: int
    ) -> None:
        """`resident` is the bytes of the program's inputs, weights and results."""
        self.space, self.line, self.fitted, self.resident = space, target.line, fitted, resident
        rates = target.rates
        self.from_memory = 1 / min(rates.memory, rates.memory_shared / min(threads, target.cores))
        self.from_l2, self.fits_l2 = 1 / rates.l2, target.l2 * fitted.fits_l2
        # A working set, the cycles to fetch a byte there, and how much of that scratch pays.
        curve = [
            (target.l1 * fitted.fits_l1, 0, 0),
            (target.l1 * fitted.misses_l1, 1 / rates.l2, fitted.scratch_in_l2),
            (target.l2 * fitted.fits_l2, 1 / rates.l2, fitted.scratch_in_l2),
            (target.l2 * fitted.misses_l2, 1 / rates.l3, fitted.scratch_in_l3),
            (target.l3 * fitted.fits_l3, 1 / rates.l3, fitted.scratch_in_l3),
            (target.l3, self.from_memory, fitted.scratch_in_memory),
        ]
        self.working_sets = np.maximum.accumulate([size for size, _, _ in curve])
        self.costs = [cycles for _, cycles, _ in curve]
        self.scratch_costs = [cycles * paid for _, cycles, paid in curve]

    def bypasses(self, body: Body) -> list[Bypass]:
        return [offer for t in body.results if (offer := self.bypass(t, body))]

    def bypass(self, t: Tensor, body: Body) -> Bypass | None:
        """The offer to store a result past the caches, if it is written in whole lines and that
        is quicker than where its lines would be found."""
        offers = self.space.on_offer(Bypass, t)
        if not offers or body.scatter:
            return None
        if (
            self.per_byte(max(self.resident, typical(t.nbytes))) * self.fitted.write
            < self.from_memory
        ):
            return None
        run: Extent = t.dtype.itemsize
        spans = body.stages[-1].kept.values()
        for span, extent in zip(reversed(spans), reversed(t.shape), strict=True):
            if span.loop and run != t.dtype.itemsize:
                return offers[0]
            run *= extent
            if run % self.line == 0:
                return offers[0]
            if span.loop and t.rank > 1:
                return None
        return offers[0]

    def per_byte(self, working_set: Amount) -> Amount:
        """Cycles to fetch a byte again, after so many others have gone by."""
        return np.interp(working_set, self.working_sets, self.costs)

    def cycles(self, body: Body, tiling: Tiling, bypassed: Set[Tensor]) -> Traffic:
        """`bypassed` has the results that are stored past the caches."""
        held, moved = self.scratch(body, tiling)
        rate = np.interp(held * self.fitted.scratch_room, self.working_sets, self.scratch_costs)
        memory, once = self.memory(body, tiling, held, bypassed)
        return Traffic(memory, (moved * rate + self.stencils(body, tiling)) * tiling.tiles, once)

    def stencils(self, body: Body, tiling: Tiling) -> Amount:
        """Cycles for a tile to come back to rows of scratch that a nest reads at several offsets,
        from the level that holds those rows."""
        cycles: Amount = 0
        for stage in body.stages:
            offsets: dict[Stage, set[tuple[Affine, ...]]] = defaultdict(set)
            for e in stage.expressions:
                if isinstance(e, ex.Read) and isinstance(e.source, Stage):
                    offsets[e.source].add(e.index[:-1])
            window = again = 0
            for source, rows in offsets.items():
                if len(rows) > 1:
                    *outer, row = map(tiling.full, source.kept.values())
                    row = row * carrier(source.tensor.dtype).itemsize
                    window = window + len(rows) * row
                    again = again + (len(rows) - 1) * row * math.prod(outer)
            if isinstance(window, np.ndarray) or window:
                rate = np.interp(window, self.working_sets, self.scratch_costs)
                cycles = cycles + again * rate * (tiling.blocks if stage.streaming else 1)
        return cycles

    def scratch(self, body: Body, tiling: Tiling) -> tuple[Amount, Amount]:
        """The bytes of scratch that a tile holds at its fullest, and the bytes it moves there."""
        sizes: dict[Stage, Amount] = {}
        ends: dict[Stage, int] = {}  # the last stage that needs each
        for at, stage in enumerate(body.stages):
            for e in (*stage.terms, *stage.expressions):
                if isinstance(e, ex.Read) and isinstance(e.source, Stage):
                    outlives = stage.streaming and not e.source.streaming
                    ends[e.source] = len(body.stages) if outlives or e.source.history else at
        live = fullest = moved = 0
        for at, stage in enumerate(body.stages[:-1]):
            volume = math.prod([tiling.full(span) for span in stage.held.values()])
            sizes[stage] = volume * carrier(stage.tensor.dtype).itemsize
            live = live + sizes[stage]
            fullest = np.maximum(fullest, live)
            moved = moved + sizes[stage] * (2 * tiling.blocks if stage.streaming else 2)
            for done in [s for s in sizes if ends.get(s, 0) <= at and s.kind != "stream"]:
                live = live - sizes.pop(done)
        return fullest, moved

    def memory(
        self, body: Body, tiling: Tiling, scratch: Amount, bypassed: Set[Tensor]
    ) -> tuple[Amount, float]:
        """Cycles, over all tiles, to load the kernel's operands and store its results; and those
        to touch each once."""
        groups = defaultdict(list)  # reads of one tensor that move together count as one
        repeats: dict[Hashable, list[Span]] = {}
        for stage in body.stages:
            ranges = {name: span.bounds(body.loops) for name, span in stage.spans.items()}
            for e in (*stage.terms, *stage.expressions):
                if isinstance(e, ex.Read) and isinstance(e.source, Tensor):
                    box = _box(e, stage, ranges)
                    moves = tuple([(span.loop, span.scale) for span in box])
                    groups[e.source, moves].append((box, stage))
                    repeats[e.source, moves] = _outer_spans(e, stage)
        touched = sum(
            typical(t.nbytes) for t in {*(t for t, _ in groups), *body.results} - bypassed
        )
        first = self.per_byte(
            max(touched, self.resident - sum(typical(t.nbytes) for t in bypassed))
        )

        total = 0
        for (t, moves), reads in groups.items():
            box = bounds.hull([box for box, _ in reads])
            passes = len({stage.sweep for _, stage in reads if stage.streaming})
            _, reader = reads[0]
            in_panels = isinstance(t.op, Weight) and t.rank > 1 and reader.product is not None
            size = self.tile_bytes(t, box, tiling, dense=in_panels)
            total = total + self.fetch(size, box, passes, tiling, scratch, first)
            total = total + self.reread(size, [stage for _, stage in reads], tiling)
            if (outer := repeats[t, moves]) and typical(t.nbytes) > self.fits_l2:
                runs = (tiling.volume(outer) - 1) * (tiling.blocks if reader.streaming else 1)
                total = total + runs * tiling.tiles * size * self.past_l2(size)
        box = list(body.stages[-1].kept.values())
        count = tiling.tiles * (tiling.blocks if body.stages[-1].streaming else 1)
        for t in body.results:
            if t in bypassed:
                rate = self.from_memory * self.fitted.bypassing_write
            else:
                rate = first * self.fitted.write
            total = total + self.tile_bytes(t, box, tiling, dense=False) * count * rate
        return total, touched * first

    def reread(self, size: Amount, readers: Sequence[Stage], tiling: Tiling) -> Amount:
        """Each stage but the first of a pass fetches the box again. That hides behind arithmetic
        while the box stays in the second cache."""
        passes = Counter(stage.sweep if stage.streaming else None for stage in set(readers))
        if max(passes.values()) == 1:
            return 0
        runs = sum((n - 1) * (1 if at is None else tiling.blocks) for at, n in passes.items())
        return runs * tiling.tiles * size * self.past_l2(size)

    def past_l2(self, working_set: Amount) -> Amount:
        return np.maximum(0, self.per_byte(working_set) - self.from_l2)

    def tile_bytes(self, t: Tensor, box: Sequence[Span], tiling: Tiling, dense: bool) -> Amount:
        """What one tile's share of a tensor costs to move, counting each jump as some bytes."""
        size: Amount = t.dtype.itemsize
        jumps: Amount = 1
        whole: Amount = 1  # whether the axes so far are spanned whole, so that the run goes on
        for span, extent in zip(reversed(box), map(typical, reversed(t.shape)), strict=True):
            length = tiling.mean(span)
            if span.loop or length > extent:
                length = np.minimum(length, extent)
            size = size * length
            jumps = jumps * (whole + (1 - whole) * length)
            whole = whole * (length >= extent - constants.SHORT_GAP)
        if dense:
            return size
        return size + np.minimum((jumps - 1) * (self.fitted.jump * self.line), typical(t.nbytes))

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
        that does not fetches all that again, from the level that holds so much. `first` is the
        price of a byte that is touched for the first time."""
        moving = {span.loop for span in box}
        again: Amount = 0
        nest = [(STREAM, tiling.blocks), (_PASSES, passes)] if passes else []
        nest += [(loop, tiling.trips[loop]) for loop in reversed(tiling.loops) if loop != STREAM]
        for loop, trips in nest:
            again = again * trips
            if loop in moving:
                size = size * trips
            elif loop != _PASSES or trips > 1:
                working_set = self.fitted.reuse_distance * size + scratch
                again = again + (trips - 1) * size * self.per_byte(working_set)
        return again + size * first


def _outer_spans(read: ex.Read, stage: Stage) -> list[Span]:
    """Those of a nest's loops that come round to all of a broadcast operand again. A product has
    panels to see to that."""
    names = ex.variables(read)
    outer = takewhile(lambda name: name not in names, stage.kept)
    return [] if stage.product else [s for name in outer if not (s := stage.kept[name]).single]


def _box(read: ex.Read, stage: Stage, ranges: Ranges) -> list[Span]:
    """What one tile reads of a tensor in memory."""
    spans, box = stage.spans, []
    for axis, index in enumerate(read.index):
        loops = [spans[name].loop for name in sorted(index.variables())]
        if axis == read.lookup:  # other rows for each tile
            names = sorted(ex.variables(read.args[-1]))
            along = [spans[name] for name in names] or [Span(0, 0, 0, 0)]
            box.append(max(along, key=lambda span: [*map(typical, span)]))
        elif any(loops) and index.digits:
            # Digits of one index: charge the tile to the last of them.
            low = all(digit.div == 1 for digit in index.digits)
            box.append(Span(max(loops), 1, 0, 0) if low else Span(0, 0, 0, 0))
        else:
            walked = [
                (abs(typical(c)), spans[a].loop) for a, c in index.terms if isinstance(a, str)
            ]
            _, loop = max(((pace, k) for pace, k in walked if k), default=(0, 0))
            span = bounds.needed_span(index, loop, spans, ranges)
            rows = span.hi - span.lo + 1
            if axis < len(read.index) - 1 and abs(typical(span.scale)) > typical(rows):
                span = span._replace(scale=rows)  # skipped rows are not fetched
            box.append(span)
    return box

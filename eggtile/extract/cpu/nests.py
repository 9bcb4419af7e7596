"""The cycles of one stage's loop nest, for each register layout on offer.

It takes the nest's axes and what it does for each vector, and gives a `PricedLayout` for each way
to lay it on registers. A *map* is a nest with no fold. A *register block* is some rows of some
vectors side by side, and a *band* is the rows of one block. A sum down the columns of a matrix
shows why blocks matter: with one accumulator each addition waits for the last, and with four
vectors side by side four run at once.

Contiguous data is taken to be in the first cache. `traffic.py` adds the cost of getting it there.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eggtile.extract.cpu import constants
from eggtile.extract.cpu.access import Access
from eggtile.extract.cpu.constants import Fitted
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Layout, Span
from eggtile.ir.offers import Block
from eggtile.targets import Target
from eggtile.targets.instructions import multiplies_by_lane


class PricedLayout(NamedTuple):
    layout: Layout
    cycles: Amount  # for one run of the nest


class VectorWork(NamedTuple):
    """What some expressions do for each vector."""

    cycles: float  # of arithmetic
    accesses: tuple[Access, ...]
    product: bool = False  # whether those are the two factors of an outer product


class NestAxes(NamedTuple):
    """A nest's axes, less those of one element."""

    kept: tuple[tuple[str, Span], ...]
    reduced: tuple[tuple[str, Span], ...]
    vector: str | None
    lanes: int


class NestCost:
    def __init__(self, target: Target, fitted: Fitted, tiling: Tiling, axes: NestAxes) -> None:
        self.target, self.rates, self.fitted = target, target.rates, fitted
        self.tiling, self.axes = tiling, axes
        self.vector, self.lanes = axes.vector, axes.lanes
        self.kept, self.reduced = dict(axes.kept), dict(axes.reduced)
        self.spans = self.kept | self.reduced

    # ---- Accesses

    def touch(self, access: Access, transposed: str | None = None) -> float:
        """Cycles to load or store one vector. Loads that are contiguous along the variable
        `transposed` are made in blocks, and transposed in registers."""
        fitted, pace, store = self.fitted, access.pace, access.place == "store"
        if pace in (0, 1):
            return 1 / (self.rates.stores if store else self.rates.loads)
        if pace is None:
            return self.lanes * fitted.lane_access * fitted.irregular_lane
        if not (store or access.tested):
            if transposed and access.offset.pace(transposed, self.lanes) == 1:
                return fitted.transposed_load
            if abs(pace) <= constants.SHUFFLED_PACE:
                return abs(pace)
        return self.lanes * fitted.lane_access

    def per_vector(self, work: VectorWork, transposed: str | None = None) -> float:
        touches = sum(self.touch(access, transposed) for access in work.accesses)
        exposed = self.fitted.exposed_in_maps * min(work.cycles, touches)
        return max(work.cycles, touches) + exposed + self.fitted.loop_step

    def conflicts(self, access: Access, name: str) -> Amount:
        """Cycles to come back to each line that the access touches along a variable. A stride
        with many factors of 2 crowds them into a few of a cache's sets."""
        target, fitted, stride, cycles = self.target, self.fitted, access.stride(name), 0.0
        if stride <= target.line:
            return cycles
        lines = self.tiling.full(self.spans[name])
        from_l2, from_l3 = 1 / self.rates.l2, fitted.conflict_refill / self.rates.l3
        for size, refill in ((target.l1, from_l2), (target.l2, from_l3)):
            spacing = max(target.line, math.gcd(stride, size // constants.CACHE_WAYS))
            evicted = _from_0_to_1(lines * (spacing / size) - fitted.conflict_onset)
            cycles = cycles + evicted * (refill * target.line)
        return cycles

    def descent(self, access: Access) -> Amount:
        """Cycles for each line of an access that a fold walks down, a row at a time."""
        fitted, name = self.fitted, next(reversed(self.reduced))
        if name == self.vector or access.stride(name) <= self.target.line:
            return 0
        cycles = self.conflicts(access, name)
        if access.place != "scratch":
            # Rows far apart are each a run of their own, and soon too many to prefetch.
            gap = max(0, access.stride(name) / self.target.line - fitted.near_stride)
            apart = min(1, gap / fitted.stride_ramp)
            excess = self.tiling.full(self.spans[name]) / constants.PREFETCHED_RUNS - 1
            cycles = cycles + _from_0_to_1(excess) * (fitted.unprefetched_line * apart)
        return cycles

    def volume(self, *besides: str | None) -> Amount:
        """The points of the nest, less these variables."""
        return self.tiling.volume([s for name, s in self.spans.items() if name not in besides])

    # ---- Nests with no fold

    def maps(
        self, work: VectorWork, blocks: Sequence[Block], transposing: Sequence[Block]
    ) -> Iterator[PricedLayout]:
        vector, entry, row_entry = self.vector, self.fitted.nest_entry, self.fitted.row_entry
        if vector is None:
            inner = list(self.kept)[-1:]
            revisits = sum(self.conflicts(a, name) for a in work.accesses for name in inner)
            yield PricedLayout(Layout(), entry + self.volume() * (self.per_vector(work) + revisits))
            return
        run = self.contiguous_run(work)
        if len(run) > 1:
            vectors = np.ceil(self.tiling.volume([self.spans[n] for n in run]) / self.lanes)
        else:
            vectors = self.tiling.mean(self.spans[vector], self.lanes)
        strided = [access for access in work.accesses if access.pace not in (0, 1)]
        revisits = sum(self.conflicts(access, vector) for access in strided) * self.lanes
        each = self.per_vector(work) + revisits
        cycles = entry + self.volume(*run) * (vectors * each + row_entry)
        for block in blocks:
            layout = Layout(vector, self.lanes, block.vectors, rules=(block.rule,))
            yield PricedLayout(layout, cycles * self.stalled(work.cycles, block.vectors))
        if not blocks:
            yield PricedLayout(Layout(vector, self.lanes), cycles)

        loads = [access for access in strided if access.place != "store"]
        for row, span in self.kept.items():
            if row in run or not any(a.offset.pace(row, self.lanes) == 1 for a in loads):
                continue
            for block in transposing:
                side = min(block.rows, self.lanes)
                bands = self.volume(row, *run) * self.tiling.mean(span, side)
                each = side * self.per_vector(work, row) + revisits
                layout = Layout(vector, self.lanes, block.vectors, row, side, rules=(block.rule,))
                yield PricedLayout(layout, entry + bands * (vectors * each + row_entry))

    def stalled(self, chain: float, vectors: int) -> float:
        """The factor by which so many cycles of dependent operations wait, with so many vectors
        side by side."""
        if chain <= constants.OVERLAPPED_CHAIN:
            return 1 + constants.CODE_SIZE_PENALTY * (vectors - 2)
        stall = min(chain / self.fitted.doubling_chain, self.fitted.longest_stall)
        return 1 + stall * max(0, constants.VECTORS_TO_HIDE_CHAIN / vectors - 1)

    def contiguous_run(self, work: VectorWork) -> list[str]:
        """The innermost variables that every access walks as one, which become one loop."""
        assert self.vector is not None
        run = [self.vector]
        for name in reversed([n for n in self.kept if n != self.vector]):
            inner = self.spans[run[-1]]
            extent = inner.hi - inner.lo + 1
            if inner.loop or any(
                a.offset.coefficient(name) != extent * a.offset.coefficient(run[-1]) or a.tested
                for a in work.accesses
            ):
                break
            run.append(name)
        return run

    # ---- Nests with a fold

    def epilogue(self, work: VectorWork, is_scan: bool) -> Amount:
        """What a nest does with the results of its fold. A scan has one at each step."""
        vector, besides = self.vector, () if is_scan else self.reduced
        if vector is None or vector in self.reduced:
            return self.volume(*besides) * (work.cycles + len(work.accesses) / self.rates.loads)
        vectors = self.tiling.mean(self.spans[vector], self.lanes)
        strided = sum(self.conflicts(a, vector) for a in work.accesses if a.pace not in (0, 1))
        each = self.per_vector(work) + strided * self.lanes
        return self.volume(vector, *besides) * vectors * each

    def folds(self, work: VectorWork, blocks: Sequence[Block]) -> Iterator[PricedLayout]:
        if not blocks or self.vector is None:
            plain = Layout(self.vector, self.lanes if self.vector else 1)
            yield PricedLayout(plain, self.fold(work, plain))
            return
        # A block's rows lie along a variable that some load lacks, if they can, and so share it.
        rows = [name for name in self.kept if name != self.vector]
        sharing = [n for n in rows if any(n not in a.variables for a in work.accesses)]
        row = (sharing or rows)[-1] if rows else None
        for block in blocks:
            height = block.rows if row else 1
            layout = Layout(
                self.vector, self.lanes, block.vectors, row, height, rules=(block.rule,)
            )
            yield PricedLayout(layout, self.fold(work, layout))

    def fold(self, work: VectorWork, layout: Layout) -> Amount:
        """Each step takes the longest of its arithmetic, its latency and its loads."""
        tiling, fitted, vector, row = self.tiling, self.fitted, self.vector, layout.row
        vectors = tiling.mean(self.spans[vector], self.lanes) if vector else 1
        groups = tiling.mean(self.spans[vector], self.lanes * layout.vectors) if vector else 1
        rows = tiling.mean(self.spans[row]) if row else 1
        bands = tiling.mean(self.spans[row], layout.rows) if row else 1
        loads = waits = 0.0
        for access in work.accesses:
            down, along = row in access.variables, vector in access.variables
            count = (rows if down else bands) * (vectors if along else groups)
            loads = loads + count * self.touch(access) / self.sharing(access, work, row)
            wait = self.wait(access, layout)
            if isinstance(wait, np.ndarray) or wait:  # to add a plain 0 would cost an array
                waits = waits + count * wait
        blocks = bands * groups
        fixed = all(not s.loop for s in self.reduced.values()) and vector not in self.reduced
        if fixed and tiling.volume(self.reduced.values()) <= constants.SHORT_FOLD:
            blocks = blocks / constants.OVERLAPPED_FOLDS
        elif work.product and row:  # a last band of few rows waits for its own sums
            enough = min(self.rates.latency / (layout.vectors * work.cycles), layout.rows)
            rows = rows + tiling.shortfall(self.spans[row], layout.rows, enough)
        step = np.maximum(rows * vectors * work.cycles, blocks * self.rates.latency)
        step = np.maximum(step, loads) + fitted.exposed_loads * loads + waits
        stepped = [span for name, span in self.reduced.items() if name != vector]
        depth = math.prod([tiling.mean(span, layout.group) for span in stepped])
        if vector in self.reduced:
            finish = rows * (fitted.fold_lanes + layout.vectors) + bands * fitted.fold_drain
        else:
            finish = blocks * fitted.fold_drain
        return fitted.nest_entry + self.volume(vector, row, *self.reduced) * (depth * step + finish)

    def sharing(self, access: Access, work: VectorWork, row: str | None) -> int:
        """How many of a product's broadcasts one load serves, where an FMA can pick a lane."""
        is_broadcast = work.product and self.vector not in access.variables
        if not (is_broadcast and multiplies_by_lane(self.target)):
            return 1
        along = any(access.offset.coefficient(name) == 1 for name in (*self.reduced, row or ""))
        return constants.LANE_PICK_BYTES // access.itemsize if along and access.itemsize >= 4 else 1

    def wait(self, access: Access, layout: Layout) -> Amount:
        """Cycles that each of a fold's loads waits for its line and its address."""
        fitted, vector, row, line = self.fitted, self.vector, layout.row, self.target.line
        cycles, along = self.descent(access), vector in access.variables
        if vector and access.pace not in (0, 1):  # each lane has a line of its own
            if vector in self.reduced:
                cycles = cycles + self.conflicts(access, vector)
            cycles = cycles * self.lanes
        elif along:
            cycles = cycles * fitted.lines_per_vector
        elif row and access.stride(row) < line:
            cycles = cycles / layout.rows
        in_a_page = row and line < access.stride(row) < constants.PAGE
        if along and in_a_page and layout.rows > 1 and access.place == "memory":
            cycles = cycles + fitted.disordered_line
        if access.offset.digits and any(span.loop for span in self.reduced.values()):
            cycles = cycles + fitted.digit_address
        return cycles


def _from_0_to_1(x: Amount) -> Amount:
    return np.minimum(np.maximum(x, 0), 1)

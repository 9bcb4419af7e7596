"""The CPU cost of one stage's loop nest, in cycles, for each register layout on offer.

Contiguous data is taken to be in the first cache. `traffic` adds the cost of getting it there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eggtile.extract.cpu.access import Access
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Layout, Span
from eggtile.ir.offers import Block
from eggtile.targets import Target
from eggtile.targets.instructions import multiplies_by_lane

# Cycles that are much the same on every out-of-order core.
ENTRY = 8  # into a nest
DRAIN = 14  # at the end of a fold, while its last additions retire
_ROW = 3  # into an inner loop
_ACROSS = 6  # to fold the lanes of one vector
_LANE = 1.25  # to load or store one lane by itself
_LOADS = 0.25  # the share of a fold's loads that its arithmetic cannot hide
_UNFETCHED = 4  # to wait for a line that no prefetcher foresaw
_CROWDED = 3.5  # the same, over its share of the third cache's bandwidth
_SHORT = 8  # steps of a fold, up to which the next fold overlaps it
_MIXED = 0.3  # of the lesser of arithmetic and accesses, the share that the greater cannot hide
_OVERLAPPED = 12  # cycles of arithmetic a vector, up to which the core overlaps steps by itself
_PAGE = 4096
_WAYS = 8  # of a cache
_STREAMS = 16  # that a prefetcher follows at once

Option = tuple[Layout, Amount]


class Work(NamedTuple):
    """What some expressions do for each vector."""

    cycles: float  # of arithmetic
    accesses: tuple[Access, ...]
    product: bool = False  # whether those are the two factors of an outer product


class Shape(NamedTuple):
    """A nest's axes, less those of one element."""

    kept: tuple[tuple[str, Span], ...]
    reduced: tuple[tuple[str, Span], ...]
    vector: str | None
    lanes: int


@dataclass
class NestCost:
    target: Target
    tiling: Tiling
    shape: Shape

    def __post_init__(self) -> None:
        self.rates, self.vector, self.lanes = self.target.rates, *self.shape[2:]
        self.kept, self.reduced = dict(self.shape.kept), dict(self.shape.reduced)
        self.spans = self.kept | self.reduced

    # ---- Accesses

    def touch(self, access: Access, turned: str | None = None) -> float:
        """Cycles to load or store one vector. Loads that are contiguous along `turned` are
        transposed in blocks."""
        pace, store = access.pace, access.place == "store"
        if pace in (0, 1):
            return 1 / (self.rates.stores if store else self.rates.loads)
        if pace is not None and not store:
            if turned and access.offset.pace(turned, self.lanes) == 1:
                return 2
            if abs(pace) <= 4:
                return abs(pace)
        return self.lanes * _LANE * (2 if pace is None else 1)

    def per_vector(self, work: Work, turned: str | None = None) -> float:
        touches = sum(self.touch(access, turned) for access in work.accesses)
        return max(work.cycles, touches) + _MIXED * min(work.cycles, touches) + 0.15

    def scatter(self, access: Access, name: str) -> Amount:
        """Cycles to come back to each line that the access touches along a variable. A stride
        with many factors of 2 crowds them into a few of a cache's sets."""
        target, stride, cost = self.target, access.stride(name), 0.0
        if stride <= target.line:
            return cost
        lines = self.tiling.full(self.spans[name])
        for size, refill in ((target.l1, 1 / self.rates.l2), (target.l2, _CROWDED / self.rates.l3)):
            taken = lines * (max(target.line, math.gcd(stride, size // _WAYS)) / size)
            cost = cost + np.minimum(np.maximum(taken - 0.45, 0), 1) * (refill * target.line)
        return cost

    def descent(self, access: Access) -> Amount:
        """Cycles for each line of an access that a fold walks down, a row at a time."""
        name = next(reversed(self.reduced))
        if name == self.vector or access.stride(name) <= self.target.line:
            return 0
        cycles = self.scatter(access, name)
        if access.place != "scratch":
            # Rows far apart are each a stream of their own, and soon too many to prefetch.
            apart = min(1, max(0, access.stride(name) / self.target.line - 4) / 16)
            excess = self.tiling.full(self.spans[name]) / _STREAMS - 1
            cycles = cycles + np.minimum(np.maximum(excess, 0), 1) * (_UNFETCHED * apart)
        return cycles

    def volume(self, *besides: str | None) -> Amount:
        return self.tiling.volume([s for name, s in self.spans.items() if name not in besides])

    # ---- Nests with no fold

    def maps(self, work: Work, wide: Sequence[Block], turns: Sequence[Block]) -> Iterator[Option]:
        vector = self.vector
        if vector is None:
            yield Layout(), ENTRY + self.volume() * self.per_vector(work)
            return
        run = self.contiguous_run(work)
        if len(run) > 1:
            vectors = np.ceil(self.tiling.volume([self.spans[n] for n in run]) / self.lanes)
        else:
            vectors = self.tiling.mean(self.spans[vector], self.lanes)
        strided = [access for access in work.accesses if access.pace not in (0, 1)]
        revisits = sum(self.scatter(access, vector) for access in strided) * self.lanes
        cycles = ENTRY + self.volume(*run) * (vectors * (self.per_vector(work) + revisits) + _ROW)
        plain = Layout(vector, self.lanes)
        for offer in wide:
            layout = plain._replace(vectors=offer.vectors, rules=(offer.rule,))
            yield layout, cycles * _stalled(work.cycles, layout.vectors)
        if not wide:
            yield plain, cycles
        loads = [access for access in strided if access.place != "store"]
        for row, span in self.kept.items() if loads else ():
            if row not in run and any(a.offset.pace(row, self.lanes) == 1 for a in loads):
                for offer in turns:
                    side = min(offer.rows, self.lanes)
                    blocks = self.volume(row, *run) * self.tiling.mean(span, side)
                    each = side * self.per_vector(work, row) + revisits
                    layout = Layout(
                        vector, self.lanes, offer.vectors, row, side, rules=(offer.rule,)
                    )
                    yield layout, ENTRY + blocks * (vectors * each + _ROW)

    def contiguous_run(self, work: Work) -> list[str]:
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

    def epilogue(self, work: Work, running: bool) -> Amount:
        """What a nest does with the results of its fold."""
        vector, besides = self.vector, () if running else self.reduced
        if vector is None or vector in self.reduced:
            return self.volume(*besides) * (work.cycles + len(work.accesses) / self.rates.loads)
        vectors = self.tiling.mean(self.spans[vector], self.lanes)
        strided = sum(self.scatter(a, vector) for a in work.accesses if a.pace not in (0, 1))
        each = self.per_vector(work) + strided * self.lanes
        return self.volume(vector, *besides) * vectors * each

    def folds(self, work: Work, blocks: Sequence[Block]) -> Iterator[Option]:
        rows = [name for name in self.kept if name != self.vector]
        shared = [n for n in rows if any(n not in a.variables for a in work.accesses)]
        row = (shared or rows or [None])[-1]  # type: ignore[list-item]
        if not blocks or self.vector is None:
            plain = Layout(self.vector, self.lanes if self.vector else 1)
            yield plain, self.fold(work, plain)
            return
        for offer in blocks:
            layout = Layout(self.vector, self.lanes, offer.vectors, row, offer.rows if row else 1)
            yield layout._replace(rules=(offer.rule,)), self.fold(work, layout)

    def sharing(self, access: Access, work: Work, row: str | None) -> int:
        """How many of a product's broadcasts one load serves, where an FMA can pick a lane."""
        if (
            not (work.product and multiplies_by_lane(self.target))
            or self.vector in access.variables
        ):
            return 1
        along = any(access.offset.coefficient(name) == 1 for name in (*self.reduced, row or ""))
        return 16 // access.itemsize if along and access.itemsize >= 4 else 1

    def fold(self, work: Work, layout: Layout) -> Amount:
        tiling, vector, row = self.tiling, self.vector, layout.row
        vectors = tiling.mean(self.spans[vector], self.lanes) if vector else 1
        groups = tiling.mean(self.spans[vector], self.lanes * layout.vectors) if vector else 1
        rows = tiling.mean(self.spans[row]) if row else 1
        bands = tiling.mean(self.spans[row], layout.rows) if row else 1
        loads = waits = 0.0
        for access in work.accesses:
            down, along = row in access.variables, vector in access.variables
            count = (rows if down else bands) * (vectors if along else groups)
            loads = loads + count * self.touch(access) / self.sharing(access, work, row)
            stall = self.descent(access)
            if vector and access.pace not in (0, 1):
                stall = (
                    stall + self.scatter(access, vector) * (vector in self.reduced)
                ) * self.lanes
            elif along:
                stall = stall * 0.5
            elif row and access.stride(row) < self.target.line:
                stall = stall / layout.rows
            in_a_page = row and self.target.line < access.stride(row) < _PAGE
            if along and in_a_page and layout.rows > 1 and access.place == "memory":
                stall = stall + 0.5  # its lines are read out of order, which confuses prefetching
            if access.offset.digits and any(span.loop for span in self.reduced.values()):
                stall = stall + 3
            if isinstance(stall, np.ndarray) or stall:
                waits = waits + count * stall
        short = all(not s.loop for s in self.reduced.values()) and vector not in self.reduced
        registers = bands * groups
        if short and tiling.volume(self.reduced.values()) <= _SHORT:
            registers = registers / 4
        elif work.product and row:  # a last band of few rows waits for its own sums
            enough = min(self.rates.latency / (layout.vectors * work.cycles), layout.rows)
            rows = rows + tiling.shortfall(self.spans[row], layout.rows, enough)
        step = np.maximum(rows * vectors * work.cycles, registers * self.rates.latency)
        step = np.maximum(step, loads) + _LOADS * loads + waits
        depth = tiling.volume([span for name, span in self.reduced.items() if name != vector])
        if vector in self.reduced:
            finish = rows * (_ACROSS + layout.vectors) + bands * DRAIN
        else:
            finish = registers * DRAIN
        return ENTRY + self.volume(vector, row, *self.reduced) * (depth * step + finish)


def _stalled(cycles: float, vectors: int) -> float:
    """The factor by which a chain of dependent operations waits, with so many side by side. Where
    it does not wait, the shorter code wins."""
    if cycles <= _OVERLAPPED:
        return 1 + 1e-4 * (vectors - 2)
    return 1 + min(cycles / 150, 0.6) * max(0, 4 / vectors - 1)

"""Which of a block's threads has which elements of a tile, in every schedule at once.

It takes the `ThreadLayouts` and a table of `Schedules`, and gives a `Spread` (`ir/threads.py`) of
arrays for each axis. If 128 threads have a float32 tile of 4 rows and 256 columns, and 32 of them
are to lie along a row:

    axis       threads    run    repeats
    columns    32         4      2
    rows       4          1      1
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from eggtile.extract.gpu import constants
from eggtile.extract.gpu.layouts import LayoutAxis, ThreadLayout, ThreadLayouts
from eggtile.extract.gpu.schedules import Schedules, whole
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Stage
from eggtile.ir.dtypes import HALVES, carrier
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import varies
from eggtile.ir.threads import PANEL, VECTOR_BYTES, WARP, Instruction, Spread


def round_up(n: Amount, unit: Amount) -> Amount:
    return np.ceil(n / unit) * unit


def _power_above(n: Amount) -> Amount:
    return np.exp2(np.ceil(np.log2(n)))


def lanes(spread: Spread) -> Amount:
    """How many threads of one warp differ along the axis."""
    return math.prod([np.minimum(n, np.maximum(1, WARP / div)) for div, n, _ in spread.digits])


class Spreads:
    """A `Spread` of arrays for each axis. `valid` says which schedules can be built."""

    def __init__(
        self, layouts: ThreadLayouts, schedules: Schedules, instruction: Instruction
    ) -> None:
        self.layouts, self.schedules, self.instruction = layouts, schedules, instruction
        self.of: dict[LayoutAxis, Spread] = {}
        self._stages: dict[Stage, dict[str, Spread]] = {}
        self.valid: Amount = True
        for layout in layouts.distinct:
            if layout.tiled:
                self.of |= {a: self._tiled(a) for a in layout.axes if a not in self.of}
            else:
                self._free(layout)
        for stage, product in layouts.staged.products.items():
            depth = layouts.on[stage][product.contracted]
            repeats = self.length(depth) / depth.width
            self.of[depth] = Spread(depth.width, (), repeats, depth.width)
            if product.instruction == "wgmma":
                rows, columns = (self.stage(stage)[n] for n in (product.row, product.column))
                # Each warp has the rows of one instruction, and a thread has two of those.
                fits = (rows.repeats == 2) & (covered([columns]) <= constants.WGMMA_COLUMNS)
                self.valid = self.valid & fits
        for stage, zeros_follow in layouts.staged.boxes.items():
            self.valid = self.valid & self._boxes_fit(stage, zeros_follow)

    def _boxes_fit(self, stage: Stage, zeros_follow: bool) -> Amount:
        """A box is multiplied whole. It must hold none of the next block, or of the next matrix."""
        factor = self.layouts.staged.factors[stage]
        span = stage.kept[factor.contracted]
        first, last = span.bounds(self.layouts.body.loops)
        depth, extent = self.schedules.length(span), last + 1 - first
        unpadded = depth % factor.quantum == 0
        if varies(extent):
            even = np.isin(depth, [n for n in map(int, np.unique(depth)) if extent % n == 0])
            fits = unpadded & (zeros_follow | even)
        elif zeros_follow:
            fits = unpadded | (depth == extent)
        else:
            fits = unpadded & (extent % depth == 0)
        _, rows = self.shape(stage)[1]
        return fits & (rows <= constants.BOX_ROWS)

    def length(self, axis: LayoutAxis) -> Amount:
        schedules = self.schedules
        length = schedules.length(axis.span) if axis.counted else schedules.room(axis.span)
        return round_up(length, axis.quantum) if axis.quantum > 1 else length

    def stage(self, stage: Stage) -> dict[str, Spread]:
        """For each of its variables, from the inside out."""
        if stage not in self._stages:
            on, order = self.layouts.on[stage], self.layouts.of[stage].axes
            names = sorted(on, key=lambda n: order.index(on[n]) if on[n] in order else len(order))
            self._stages[stage] = {name: self.of[on[name]] for name in names}
        return self._stages[stage]

    def _tiled(self, axis: LayoutAxis) -> Spread:
        length, role = self.length(axis), axis.role
        down, across = self.schedules["down"], self.schedules["across"]
        if role == "stack":
            loop = axis.span.loop
            may_be_empty = loop == STREAM and varies(self.layouts.body.loops[loop])
            self.valid = self.valid & (length == 1) & (not may_be_empty)
            return Spread()
        self.valid = self.valid & (length > 1)
        # A spread's digits are (div, count, step): one within a warp, and one over the warps.
        if role == "row":
            div, warps = WARP * across, down
        else:
            div, warps = WARP, 1 if role == "depth" else across
        if self.instruction == "fma":  # a warp is 4 threads down and 8 across
            run = axis.width
            lane_div, count = (8, 4) if role == "row" else (1, 8)
            digits = ((lane_div, count, run), (div, warps, count * run))
            return Spread(run, digits, np.ceil(length / (count * warps * run)), count * warps * run)
        # The matrix instructions have 8 threads down and 4 across, each with 2 columns.
        share = round_up(length / warps, constants.MMA_ROWS)
        run, within = (1, (4, 8, 1)) if role == "row" else (2, (1, 4, 2))
        return Spread(run, (within, (div, warps, share)), repeats=share / 8, stride=8)

    def _free(self, layout: ThreadLayout) -> None:
        """Threads go to the axes in order, but the first leaves some for the others."""
        runs, needs = {}, {}
        for a in layout.axes:
            length = self.schedules.length(a.span)
            runs[a] = np.gcd(np.int64(length), a.width) if a.width > 1 else 1
            needs[a] = 1 if a.role == "serial" else _power_above(np.ceil(self.length(a) / runs[a]))
            if a.exact:
                self.valid = self.valid & (runs[a] == a.width)
        threads, taken = self.schedules["threads"], 1
        for n, a in enumerate(layout.axes):
            count = np.minimum(needs[a], threads / taken)
            if n == 0:
                others = math.prod([needs[other] for other in layout.axes[1:]])
                count = np.minimum(count, np.maximum(self.schedules["along"], threads / others))
            if a.role == "scan":
                count = np.minimum(count, WARP)
            stride = count * runs[a]
            repeats = np.ceil(self.length(a) / stride)
            self.of[a] = Spread(runs[a], ((taken, count, runs[a]),), repeats, stride)
            taken = taken * count

    def shape(self, stage: Stage) -> list[tuple[str, Amount]]:
        """Of the stage's scratch, from the inside out, with its padding."""
        layouts, spreads = self.layouts, self.stage(stage)
        names = [name for name in spreads if name in stage.kept]
        if stage in layouts.in_registers:
            return [(name, spreads[name].covered) for name in names]
        itemsize = carrier(stage.tensor.dtype).itemsize
        sizes = {name: self.schedules.room(stage.kept[name]) for name in names}
        if factor := layouts.staged.factors.get(stage):
            ((reader, _),) = layouts.readers[stage]
            wanted, itemsize = self.stage(reader), factor.dtype.itemsize
            tiled = [name for name in names if layouts.on[reader][name].role != "stack"]
            names = sorted(tiled, key=lambda name: name != factor.inner)
            sizes = {name: wanted[name].covered for name in names}
            if factor.dtype in HALVES:
                sizes[factor.inner] = round_up(sizes[factor.inner], PANEL)
                return [(name, sizes[name]) for name in names]
        if len(names) > 1:  # an odd number of vectors a row spreads each column over the banks
            vector, pitch = VECTOR_BYTES // itemsize, sizes[names[0]]
            odd = (np.floor(np.ceil(pitch / vector) / 2) * 2 + 1) * vector
            is_short = pitch < constants.PADDED_ROW * vector
            sizes[names[0]] = odd if factor else np.where(is_short, pitch, odd)
        return [(name, sizes[name]) for name in names]


def settled(spread: Spread, axis: LayoutAxis, steps: Mapping[int, int]) -> Spread:
    """A spread of one schedule, in integers."""
    digits = (tuple(map(whole, digit)) for digit in spread.digits)
    kept = tuple((div, count, step) for div, count, step in digits if count > 1)
    stride = whole(spread.stride)
    if axis.counted:
        repeats = (axis.span.length(steps) + stride - 1) // stride
    else:
        repeats = whole(spread.repeats)
    return Spread(whole(spread.run), kept, repeats, stride)


def held(spreads: Iterable[Spread]) -> Amount:
    """How many elements each thread has."""
    return math.prod([spread.held for spread in spreads])


def covered(spreads: Iterable[Spread]) -> Amount:
    """How many elements all the threads have."""
    return math.prod([spread.covered for spread in spreads])

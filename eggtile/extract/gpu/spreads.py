"""The schedules on offer for one kernel, as arrays, and how each spreads a tile over threads."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eggtile.extract.gpu.frames import Dimension, Frame, Frames
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Span, Stage
from eggtile.ir.dtypes import HALVES, carrier
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import most, varies
from eggtile.ir.threads import PANEL, VECTOR_BYTES, WARP, Instruction, Spread

_LARGEST_BOX = 256  # rows


@dataclass(frozen=True)
class Schedules:
    """A table with a row for each schedule. A loop's step is under its number."""

    columns: Mapping[int | str, Any]
    count: int = 1
    _lengths: dict[Span, Amount] = field(default_factory=dict, compare=False, repr=False)

    def __getitem__(self, name: int | str) -> Amount:
        return self.columns[name]

    def times(self, names: Sequence[int | str], rows: Sequence[Sequence[int]]) -> "Schedules":
        """Each schedule with each of these rows of further choices."""
        table = np.array(rows, float)
        columns = {name: np.repeat(column, len(rows)) for name, column in self.columns.items()}
        columns |= {name: np.tile(table[:, n], self.count) for n, name in enumerate(names)}
        return Schedules(columns, self.count * len(rows))

    def where(self, keep: Amount) -> "Schedules":
        keep = np.broadcast_to(keep, self.count)
        return Schedules({n: column[keep] for n, column in self.columns.items()}, int(keep.sum()))

    def preferring(self, keep: Amount) -> "Schedules":
        return self.where(keep) if np.any(keep) else self

    def row(self, at: int) -> "Schedules":
        return Schedules({name: column[at : at + 1] for name, column in self.columns.items()})

    def length(self, span: Span) -> Amount:
        """In a tile that no edge cuts, at typical sizes."""
        if span not in self._lengths:
            sweep = abs(span.scale) * (self[span.loop] - 1) if span.loop else 0
            self._lengths[span] = sweep + max(1, int(span.hi - span.lo + 1))
        return self._lengths[span]

    def room(self, span: Span) -> Amount:
        """The same, at the greatest sizes."""
        width = span.hi - span.lo + 1
        return self.length(span) + (widest(width) - max(1, int(width)) if varies(width) else 0)

    def trips(self, loops: Mapping[int, int], streaming: bool) -> Amount:
        """Of the stream, or else of all the grid's loops."""
        return math.prod(
            [
                np.ceil(max(1, n) / self[loop])
                for loop, n in loops.items()
                if (loop == STREAM) == streaming
            ]
        )


def widest(n: int) -> Any:
    """The room for a length. A named one gets two at least, since an axis of one has no mask."""
    return max(2, most(n)) if varies(n) else n


def round_up(n: Amount, unit: Amount) -> Amount:
    return np.ceil(n / unit) * unit


def _power_above(n: Amount) -> Amount:
    return np.exp2(np.ceil(np.log2(n)))


def lanes(spread: Spread) -> Amount:
    """How many threads of one warp differ along the axis."""
    return math.prod([np.minimum(n, np.maximum(1, WARP / div)) for div, n, _ in spread.digits])


class Spreads:
    """A `Spread` of arrays for each dimension. `valid` says which schedules can be built."""

    def __init__(self, frames: Frames, schedules: Schedules, instruction: Instruction) -> None:
        self.frames, self.schedules, self.instruction = frames, schedules, instruction
        self.of: dict[Dimension, Spread] = {}
        self._stages: dict[Stage, dict[str, Spread]] = {}
        self.valid: Amount = True
        for frame in frames.frames:
            if frame.tiled:
                self.of |= {d: self._tiled(d) for d in frame.dimensions if d not in self.of}
            else:
                self._free(frame)
        for stage, product in frames.staged.products.items():
            depth = frames.on[stage][product.contracted]
            repeats = self.length(depth) / depth.width
            self.of[depth] = Spread(depth.width, (), repeats, depth.width)
            if product.instruction == "wgmma":
                rows, columns = (self.stage(stage)[n] for n in (product.row, product.column))
                self.valid = self.valid & (rows.repeats == 2) & (columns.covered <= 256)
        for stage, zeros_follow in frames.staged.boxes.items():
            self.valid = self.valid & self._boxes_fit(stage, zeros_follow)

    def _boxes_fit(self, stage: Stage, zeros_follow: bool) -> Amount:
        """A box is multiplied whole. It must hold none of the next block, or of the next matrix."""
        factor = self.frames.staged.factors[stage]
        span = stage.kept[factor.contracted]
        first, last = span.bounds(self.frames.body.loops)
        depth, extent = self.schedules.length(span), last + 1 - first
        unpadded = depth % factor.quantum == 0
        if varies(extent):
            even = np.isin(depth, [n for n in map(int, np.unique(depth)) if extent % n == 0])
            fits = unpadded & (zeros_follow | even)
        elif zeros_follow:
            fits = unpadded | (depth == extent)
        else:
            fits = unpadded & (extent % depth == 0)
        return fits & (self.shape(stage)[1][1] <= _LARGEST_BOX)

    def length(self, dimension: Dimension) -> Amount:
        length = (self.schedules.length if dimension.counted else self.schedules.room)(
            dimension.span
        )
        return round_up(length, dimension.quantum) if dimension.quantum > 1 else length

    def stage(self, stage: Stage) -> dict[str, Spread]:
        """For each of its variables, from the inside out."""
        if stage not in self._stages:
            on, order = self.frames.on[stage], self.frames.frame[stage].dimensions
            names = sorted(on, key=lambda n: order.index(on[n]) if on[n] in order else len(order))
            self._stages[stage] = {name: self.of[on[name]] for name in names}
        return self._stages[stage]

    def _tiled(self, dimension: Dimension) -> Spread:
        length, role = self.length(dimension), dimension.role
        down, across = self.schedules["down"], self.schedules["across"]
        if role == "stack":
            loop = dimension.span.loop
            may_be_empty = loop == STREAM and varies(self.frames.body.loops[loop])
            self.valid = self.valid & (length == 1) & (not may_be_empty)
            return Spread()
        self.valid = self.valid & (length > 1)
        rows = role == "row"
        first, warps = (WARP * across, down) if rows else (WARP, 1 if role == "depth" else across)
        if self.instruction == "fma":  # a warp is 4 threads down and 8 across
            run, count = dimension.width, 4 if rows else 8
            digits = ((8 if rows else 1, count, run), (first, warps, count * run))
            return Spread(run, digits, np.ceil(length / (count * warps * run)), count * warps * run)
        share = round_up(length / warps, 16)  # as the matrix instructions lay out their results
        within = (4, 8, 1) if rows else (1, 4, 2)
        return Spread(1 if rows else 2, (within, (first, warps, share)), share / 8, 8)

    def _free(self, frame: Frame) -> None:
        """Threads go to the dimensions in order, but the first leaves some for the others."""
        runs, needs = {}, {}
        for d in frame.dimensions:
            length = self.schedules.length(d.span)
            runs[d] = np.gcd(np.int64(length), d.width) if d.width > 1 else 1
            needs[d] = 1 if d.role == "serial" else _power_above(np.ceil(self.length(d) / runs[d]))
            if d.exact:
                self.valid = self.valid & (runs[d] == d.width)
        threads, taken = self.schedules["threads"], 1
        for n, d in enumerate(frame.dimensions):
            count = np.minimum(needs[d], threads / taken)
            if not n:
                others = math.prod([needs[other] for other in frame.dimensions[1:]])
                count = np.minimum(count, np.maximum(self.schedules["along"], threads / others))
            if d.role == "scan":
                count = np.minimum(count, WARP)
            stride = count * runs[d]
            repeats = np.ceil(self.length(d) / stride)
            self.of[d] = Spread(runs[d], ((taken, count, runs[d]),), repeats, stride)
            taken = taken * count

    def shape(self, stage: Stage) -> list[tuple[str, Amount]]:
        """Of the stage's scratch, from the inside out, with its padding."""
        frames, spreads = self.frames, self.stage(stage)
        names = [name for name in spreads if name in stage.kept]
        if stage in frames.in_registers:
            return [(name, spreads[name].covered) for name in names]
        itemsize = carrier(stage.tensor.dtype).itemsize
        sizes = {name: self.schedules.room(stage.kept[name]) for name in names}
        if factor := frames.staged.factors.get(stage):
            ((reader, _),) = frames.readers[stage]
            wanted, itemsize = self.stage(reader), factor.dtype.itemsize
            tiled = [name for name in names if frames.on[reader][name].role != "stack"]
            names = sorted(tiled, key=lambda name: name != factor.inner)
            sizes = {name: wanted[name].covered for name in names}
            if factor.dtype in HALVES:
                sizes[factor.inner] = round_up(sizes[factor.inner], PANEL)
                return [(name, sizes[name]) for name in names]
        if len(names) > 1:  # an odd number of vectors a row spreads each column over the banks
            vector, pitch = VECTOR_BYTES // itemsize, sizes[names[0]]
            odd = (np.floor(np.ceil(pitch / vector) / 2) * 2 + 1) * vector
            sizes[names[0]] = odd if factor else np.where(pitch < 4 * vector, pitch, odd)
        return [(name, sizes[name]) for name in names]


def whole(amount: Amount) -> int:
    """An amount of one schedule."""
    return int(np.asarray(amount).item())


def settled(spread: Spread, dimension: Dimension, steps: Mapping[int, int]) -> Spread:
    """A spread of one schedule, in integers."""
    digits = (tuple(map(whole, digit)) for digit in spread.digits)
    kept = tuple((div, count, step) for div, count, step in digits if count > 1)
    repeats, stride = whole(spread.repeats), whole(spread.stride)
    if dimension.counted:
        repeats = (dimension.span.length(steps) + stride - 1) // stride
    return Spread(whole(spread.run), kept, repeats, stride)


def held(spreads: Iterable[Spread]) -> Amount:
    return math.prod([spread.held for spread in spreads])

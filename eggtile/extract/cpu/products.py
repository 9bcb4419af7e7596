"""The cycles of a matrix product in one tile, for each register block and way to read a factor.

It takes a nest whose lanes lie along one factor only, and gives a `PricedLayout` for each choice.
In `c[i, j] += a[i, k] * b[k, j]` with j along the lanes, b is loaded as vectors and a is broadcast.
A block of 6 rows and 2 vectors then makes 12 FMAs from 8 loads. A *panel* is a strip of b, as wide
as a block or so, whose vectors lie in the order that they are read. b is read in one of three ways:

    InPlace    where it lies, however far apart its rows are
    Pack       from panels that each tile fills
    Prepack    from panels that were filled when the weights were loaded

A dot instruction is priced as the FMA is, with a group of steps in each lane in place of one.
Either may take wider operands than the factors are. `Pack` widens b once, and the other ways at
each load; a is widened into scratch, a band of rows at a time.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eggtile.extract.cpu import constants
from eggtile.extract.cpu.access import Access
from eggtile.extract.cpu.nests import NestCost, PricedLayout, VectorWork
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Layout
from eggtile.ir.affine import variable
from eggtile.ir.offers import Block, InPlace, Pack, Prepack
from eggtile.ir.sized import fixed, most, provably, typical, varies
from eggtile.targets.dots import DotInstruction
from eggtile.targets.instructions import multiplies_by_lane


def vector_side(nest: NestCost, factors: Sequence[Access]) -> int | None:
    """If two factors make an outer product in the lanes, which one is loaded as vectors."""
    in_lanes = [nest.vector in factor.variables for factor in factors]
    return in_lanes.index(True) if nest.vector in nest.kept and in_lanes.count(True) == 1 else None


class Multiplier(NamedTuple):
    """What takes a product's steps: plain arithmetic, or a dot instruction."""

    cycles: float  # for a vector
    itemsize: int  # of its operands, to which narrower factors are widened
    dot: DotInstruction | None = None

    @property
    def group(self) -> int:
        return self.dot.group if self.dot else 1


def products(
    nest: NestCost,
    factors: Sequence[Access],
    side: int,
    blocks: Sequence[Block],
    operands: Sequence[InPlace | Pack | Prepack],
    by: Multiplier,
) -> Iterator[PricedLayout]:
    """`side` says which factor is loaded as vectors."""
    tiling, rates, fitted, vector = nest.tiling, nest.rates, nest.fitted, nest.vector
    assert vector is not None
    loops, dot, group = nest.tiling.named, by.dot, by.group
    factor, other = factors[side], factors[1 - side]
    ((k, reduced),) = nest.reduced.items()
    sharing = [name for name in nest.kept if name not in factor.variables]
    row = sharing[-1] if sharing else None
    span, depth, itemsize = nest.kept[vector], tiling.mean(reduced, group), by.itemsize * group
    vectors = tiling.mean(span, nest.lanes)
    size = depth * vectors * (nest.lanes * itemsize)  # of the factor's tile
    once = depth * vectors * nest.volume(vector, k, *sharing)  # vectors in all such tiles
    others = math.prod([tiling.mean(nest.kept[name]) for name in sharing[:-1]])
    is_bounded = most(reduced.hi - reduced.lo) < math.inf

    step = by.cycles
    copying: Amount = 0  # of the other factor's bands, for each group of panels
    if other.itemsize != by.itemsize or (dot and other.offset.pace(k, group) != 1):
        if operands and is_bounded:
            copying = _band_copies(nest, other, row)
            other = other._replace(offset=variable(k), place="scratch")
        else:
            step += group * rates.compound
    in_panels = factor._replace(offset=variable(vector), pace=1)
    packed = VectorWork(step, (in_panels, other._replace(itemsize=itemsize)), product=True)

    # What a vector costs besides a plain load, as it comes from a weight's panels or from memory.
    widening = rates.compound * (factor.itemsize != by.itemsize)
    arranging = widening + (group > 1) * group * fitted.interleave
    lines = fitted.lines_per_vector if factor.pace == 1 else nest.lanes
    unpacked = nest.touch(factor) - 1 / rates.loads + lines * nest.descent(factor)
    if factor.offset.digits:  # whose strides could be anything
        unpacked = unpacked + fitted.pack_vector
    unpacked = unpacked * group + arranging
    rereading = nest.volume(vector) * (fitted.exposed_reread * by.itemsize / rates.l3)
    outgrows_l1 = size > nest.target.l1 * constants.L1_FOR_FACTOR

    for block in _close(nest, row, [b for b in blocks if not dot or _suits(nest, dot, b, row)]):
        height = block.rows if row else 1
        layout = Layout(vector, nest.lanes, block.vectors, row, height, side=side, dot=dot)
        # Unless the first cache holds them, the vectors come from the second for each band of rows.
        loads = once * (others * (tiling.mean(nest.kept[row], height) if row else 1))
        feed = loads * _feed_per_vector(nest, block, depth, itemsize) * outgrows_l1
        ideal = np.maximum(nest.fold(packed, layout), feed) + fitted.exposed_feed * feed
        if factor.matrix and block.vectors % 2:
            ideal = ideal * (1 + constants.ODD_PANEL_PENALTY)
        if not (operands or dot):
            yield PricedLayout(layout._replace(rules=(block.rule,)), ideal + loads * unpacked)

        for offer in operands:
            # The other factor is read again for each group of panels.
            again = np.ceil(np.minimum(size / offer.resident, vectors / block.vectors)) - 1
            cycles = ideal + again * (rereading + copying) + copying
            if isinstance(offer, InPlace):
                cycles = cycles + loads * unpacked + fitted.exposed_unpacked_feed * feed
            elif isinstance(offer, Pack):
                if not is_bounded:
                    continue
                packing = once * (nest.touch(factor, k) * group + arranging + fitted.pack_vector)
                cycles = cycles + packing + again * depth * fitted.fold_drain
                cycles = cycles + 2 * fitted.nest_entry
            elif varies(*(s.bounds(loops)[1] for s in (span, reduced))):
                continue  # panels are laid out when compiling
            elif not row and factor.pace != 1:
                continue  # a second copy, turned, for elements that are read once
            elif (
                factor.matrix == {k, vector}
                and span.lo % layout.panel == 0
                and provably(0, span.scale)
            ):
                if widening:
                    cycles = cycles + loads * widening
                if span.loop:  # its panels must line up with the tiles
                    step, extent = tiling.step[span.loop], tiling.loops[span.loop]
                    aligned = (fixed(span.scale) * step % layout.panel == 0) | (step >= extent)
                    cycles = np.where(aligned, cycles, np.inf)
                if reduced.loop and dot:  # and its groups with the blocks of the stream
                    step, extent = tiling.step[reduced.loop], tiling.loops[reduced.loop]
                    cycles = np.where((step % group == 0) | (step >= extent), cycles, np.inf)
            else:
                continue
            reading = layout._replace(operand=type(offer), resident=offer.resident)
            yield PricedLayout(reading._replace(rules=(block.rule, offer.rule)), cycles)


def _band_copies(nest: NestCost, factor: Access, row: str | None) -> Amount:
    """Cycles to copy all of the broadcast factor's tile, with the contracted axis in the lanes."""
    ((k, reduced),) = nest.reduced.items()
    pace = factor.offset.pace(k, nest.lanes)
    along = factor._replace(pace=None if pace is None else typical(pace))
    each = nest.touch(along, row) + nest.fitted.pack_band
    return nest.volume(nest.vector, k) * (nest.tiling.mean(reduced, nest.lanes) * each)


def _suits(nest: NestCost, dot: DotInstruction, block: Block, row: str | None) -> bool:
    """Whether it has whole bands of the instruction's rows, and a register for any result that is
    yet to be added."""
    if not row:
        return dot.rows == 1
    held = (block.rows + 1) * block.vectors + 2
    has_room = dot.accumulates or block.rows == 1 or held <= nest.target.registers
    return block.rows % dot.rows == 0 and has_room


def _feed_per_vector(nest: NestCost, block: Block, depth: Amount, itemsize: int) -> Amount:
    """Cycles to bring one vector of a panel from the second cache, or the third if it spills."""
    target, rates, fitted = nest.target, nest.rates, nest.fitted
    width = block.vectors * nest.lanes
    filled = depth * (width * itemsize / target.l2)
    spill = 1 + np.maximum(filled - fitted.panel_room, 0) * fitted.panel_spill
    # A band of the other factor comes along with it, unless the first cache holds that.
    band_outgrows_l1 = depth * (block.rows * itemsize) > target.l1 * constants.L1_FOR_FACTOR
    band = 1 + band_outgrows_l1 * (block.rows / width)
    return np.minimum(spill, rates.l2 / rates.l3) * band * (nest.lanes * itemsize / rates.l2)


def _close(nest: NestCost, row: str | None, blocks: Sequence[Block]) -> list[Block]:
    """The blocks that suit the product's whole extents, edges included."""

    def extent(name: str | None) -> int:
        lo, hi = nest.kept[name].bounds(nest.tiling.loops) if name else (0, 0)
        return typical(hi - lo + 1)

    def cuts(total: int, size: int) -> list[tuple[int, int]]:
        """How many pieces there are of each size."""
        return [(total // size, size), (int(total % size > 0), total % size)]

    rates, rows, vectors = nest.rates, extent(row), -(-extent(nest.vector) // nest.lanes)
    shared = nest.lanes if multiplies_by_lane(nest.target) else 1  # broadcasts a load

    def step(r: int, v: int) -> float:
        """Rough cycles for a block of r rows and v vectors."""
        loads = constants.BARE_LOOP_LOADS * (r / shared + v) / rates.loads
        return max(rates.latency, r * v / rates.fma) + loads

    cycles = [
        sum(
            m * n * step(r, v)
            for m, r in cuts(rows, block.rows)
            for n, v in cuts(vectors, block.vectors)
        )
        for block in blocks
    ]
    least = min(cycles, default=0)
    by_height = sorted(zip(blocks, cycles, strict=True), key=lambda pair: pair[0].rows)
    tallest = {block.vectors: c for block, c in by_height}
    return [
        block
        for block, c in zip(blocks, cycles, strict=True)
        if c <= constants.CLOSE_BLOCK * least
        and (c == tallest[block.vectors] or c * constants.SHORTER_BLOCK < tallest[block.vectors])
    ]

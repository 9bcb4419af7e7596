"""The CPU cost of a product in a tile: its block of registers, and how its vectors reach them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from eggtile.extract.cpu.access import Access
from eggtile.extract.cpu.nests import DRAIN, ENTRY, NestCost, Option, Work
from eggtile.extract.schedule import Layout
from eggtile.ir.affine import variable
from eggtile.ir.offers import Block, InPlace, Pack, Prepack
from eggtile.ir.sized import most, varies
from eggtile.targets.instructions import multiplies_by_lane

_PACK = 3  # cycles to store a vector in a panel, and wait for the next
_FEED = 0.2  # the share of the second cache's time that the arithmetic cannot hide
_ODD = 0.01  # against weights in panels of a width that other programs seldom share
_SHORTER = 1.02  # what a block must gain on the tallest of its width, to be priced too
_CLOSE = 1.12  # blocks whose bare loops are this near the best one's get a full price


def vector_side(nest: NestCost, factors: Sequence[Access]) -> int | None:
    """If two factors make an outer product in the lanes, which one is loaded as vectors."""
    varies = [nest.vector in factor.variables for factor in factors]
    return varies.index(True) if nest.vector in nest.kept and sum(varies) == 1 else None


def products(
    nest: NestCost,
    work: Work,
    side: int,
    blocks: Sequence[Block],
    operands: Sequence[InPlace | Pack | Prepack],
) -> Iterator[Option]:
    tiling, rates, target, vector = nest.tiling, nest.rates, nest.target, nest.vector
    assert vector is not None
    loops = nest.tiling.named
    factor, other = work.accesses[side], work.accesses[1 - side]
    ((k, reduced),) = nest.reduced.items()
    sharing = [name for name in nest.kept if name not in factor.variables]
    row = sharing[-1] if sharing else None
    span, depth, itemsize = nest.kept[vector], tiling.mean(reduced), factor.itemsize
    vectors = tiling.mean(span, nest.lanes)
    size = depth * vectors * (nest.lanes * itemsize)  # of the factor's tile
    once = depth * vectors * nest.volume(vector, k, *sharing)  # vectors in all such tiles
    others = math.prod([tiling.mean(nest.kept[name]) for name in sharing[:-1]])
    packed = Work(work.cycles, (factor._replace(offset=variable(vector), pace=1), other), True)
    lines = 0.5 if factor.pace == 1 else nest.lanes
    unpacked = nest.touch(factor) - 1 / rates.loads + lines * nest.descent(factor)
    unpacked = unpacked + _PACK * bool(factor.offset.digits)  # whose strides could be anything
    rereading = nest.volume(vector) * (0.5 * itemsize / rates.l3)

    for block in _close(nest, row, blocks):
        height, count = block.rows, block.vectors
        layout = Layout(vector, nest.lanes, count, row, height if row else 1, None, side)
        width = count * nest.lanes
        # Unless the first cache holds them, the vectors come from the second for each band of rows.
        loads = once * (others * (tiling.mean(nest.kept[row], height) if row else 1))
        spill = 1 + np.maximum(depth * (width * itemsize / target.l2) - 0.4, 0) * 2
        band = 1 + (depth * (height * itemsize) > target.l1 / 2) * (height / width)
        rate = np.minimum(spill, rates.l2 / rates.l3) * band * (nest.lanes * itemsize / rates.l2)
        feed = loads * rate * (size > target.l1 / 2)
        ideal = np.maximum(nest.fold(packed, layout), feed) + _FEED * feed
        ideal = ideal * (1 + _ODD * (count % 2) * bool(factor.matrix))
        if not operands:
            yield layout._replace(rules=(block.rule,)), ideal + loads * unpacked

        for offer in operands:
            # The other factor is read again for each group of panels.
            again = np.ceil(np.minimum(size / offer.resident, vectors / count)) - 1
            cycles = ideal + again * rereading
            if isinstance(offer, InPlace):
                cycles = cycles + loads * unpacked + 0.05 * feed
            elif isinstance(offer, Pack):
                if most(reduced.hi - reduced.lo) == math.inf:
                    continue
                cycles = cycles + once * (nest.touch(factor, k) + _PACK) + again * depth * DRAIN
                cycles = cycles + 2 * ENTRY
            elif varies(*(s.bounds(loops)[1] for s in (span, reduced))):
                continue  # panels are laid out when compiling
            elif not row and factor.pace != 1:
                continue  # a second copy, turned, for elements that are read once
            elif factor.matrix == {k, vector} and span.lo % layout.panel == 0 and span.scale >= 0:
                if span.loop:  # its panels must line up with the tiles
                    step, extent = tiling.step[span.loop], tiling.loops[span.loop]
                    aligned = (span.scale * step % layout.panel == 0) | (step >= extent)
                    cycles = np.where(aligned, cycles, np.inf)
            else:
                continue
            reading = layout._replace(operand=type(offer), resident=offer.resident)
            yield reading._replace(rules=(block.rule, offer.rule)), cycles


def _close(nest: NestCost, row: str | None, blocks: Sequence[Block]) -> list[Block]:
    """The blocks that suit the product's whole extents, edges included."""

    def extent(name: str | None) -> int:
        lo, hi = nest.kept[name].bounds(nest.tiling.loops) if name else (0, 0)
        return hi - lo + 1

    def cuts(total: int, size: int) -> list[tuple[int, int]]:
        return [(total // size, size), (int(total % size > 0), total % size)]

    rates, rows, vectors = nest.rates, extent(row), -(-extent(nest.vector) // nest.lanes)
    shared = nest.lanes if multiplies_by_lane(nest.target) else 1  # broadcasts a load
    cycles = [
        sum(
            m * n * (max(rates.latency, r * v / rates.fma) + 0.3 * (r / shared + v) / rates.loads)
            for m, r in cuts(rows, block.rows)
            for n, v in cuts(vectors, block.vectors)
        )
        for block in blocks
    ]
    by_height = sorted(zip(blocks, cycles, strict=True), key=lambda pair: pair[0].rows)
    tallest = {block.vectors: c for block, c in by_height}
    return [
        block
        for block, c in zip(blocks, cycles, strict=True)
        if c <= _CLOSE * min(cycles)
        and (c == tallest[block.vectors] or c * _SHORTER < tallest[block.vectors])
    ]

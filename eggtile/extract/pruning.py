"""Which regions are worth a price for a fusion group.

The finest region subsumes the others, as its steps can be whole axes. So another is priced only if
it keeps from the grid an axis that the group reduces, or slides along, or a short one.
"""

import math
from collections.abc import Collection

from eggtile.extract.groups import FusionGroup
from eggtile.ir import tensor as ir
from eggtile.ir.offers import KeepRows, Space
from eggtile.ir.overlaps import overlapping_reads
from eggtile.ir.regions import STREAM, in_stream, loop_of
from eggtile.ir.sized import typical

_SHORT_AXIS = 64  # elements, below which an axis may be better off the grid
_FEW_RESULTS = 1 << 15  # elements, up to which threads may do better to split a stream


def promising_regions(space: Space, group: FusionGroup, regions: Collection[int]) -> list[int]:
    sliding = [r for r in regions if in_stream(r) and space.on_offer(KeepRows, r)]
    if sliding and not overlapping_reads(group.members):
        sliding = []
    t = group.results[0]
    reduced_extents, products = set(), 0
    for member in group.members:
        match member.op:
            case ir.Reduce(axes=axes):
                reduced_extents |= {member.args[0].shape[axis] for axis in axes}
            case ir.Scan(axis=axis):
                reduced_extents.add(member.shape[axis])
            case ir.Matmul():
                products += 1
    long_axes = [axis for axis, n in enumerate(t.shape) if n not in (0, 1)]
    shape = [*map(typical, t.shape)]

    def is_promising(region: int) -> bool:
        off_grid = [axis for axis in long_axes if loop_of(region, axis, t.rank) in (0, STREAM)]
        if not off_grid or region in sliding or t.shape[off_grid[0]] in reduced_extents:
            return True
        if in_stream(region) or off_grid != long_axes[-len(off_grid) :]:
            return False
        inner = math.prod(shape[axis] for axis in off_grid[1:])
        if inner < _SHORT_AXIS and shape[long_axes[-1]] < _SHORT_AXIS:
            return True
        if (
            (reduced_extents or products)
            and off_grid == long_axes
            and math.prod(shape) <= _FEW_RESULTS
        ):
            return True
        return len(off_grid) == 1 and (products > 1 or len(long_axes) > 2)

    return [region for region in regions if is_promising(region)]

"""Stencils: computed tensors that are read at several offsets along an axis.

In `t[:-2] + t[2:]`, and in a sliding window of t, neighbouring rows of the result read some of the
same rows of t.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable

from eggtile.ir import tensor as ir
from eggtile.ir.tensor import Tensor


def overlapping_reads(tensors: Collection[Tensor]) -> set[tuple[Tensor, int]]:
    """Each tensor among these that the others read so, with that axis, counted from the end. Its
    last axis is left out, as vectors lie along that."""
    found = set()
    offsets: dict[Hashable, set[object]] = defaultdict(set)
    for t in tensors:
        if not (isinstance(t.op, ir.View) and (x := t.args[0]).args and x in tensors):
            continue
        for axis in range(x.rank - 1):
            steps = t.op.map.steps[axis]
            seen = offsets[x, axis, steps]
            seen.add(t.op.map.offsets[axis])
            moving = sum(bool(step) for step in steps)
            if moving > 1 or (moving and len(seen) > 1):
                found.add((x, axis - x.rank))
    return found

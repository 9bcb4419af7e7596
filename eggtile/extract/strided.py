"""Which kernels load a strided input from where it lies, and which from a dense copy.

It takes placed groups, and gives them with a copy before the first that needs one. Kernels are
priced as if all tensors were dense, which is near enough if rows are, or elements are loaded once:

    x = a[::2, 5:]    x @ w               from where it lies, as its rows are dense
    x = a[:, 3]       x.sum()             from where it lies
    x = a[:, 3]       x * x[:, None]      from a copy, which costs little beside the rest
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from eggtile.extract.groups import FusionGroup
from eggtile.extract.placed import PlacedGroup, copy_of, temporary
from eggtile.extract.schedule import Destination
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.sized import typical
from eggtile.ir.strides import Strided
from eggtile.ir.tensor import Tensor


def with_dense_copies(
    groups: Sequence[PlacedGroup], strided: Mapping[Tensor, Strided]
) -> Iterator[PlacedGroup]:
    """`strided` has the inputs, and all else that is in their memory."""
    loaded: Counter[Tensor] = Counter()
    for placed in groups:
        for t, reads in placed.reads.items():
            boxes = (read.ranges.values() for read in reads)
            loaded[t] += sum(typical(math.prod(hi - lo + 1 for lo, hi in box)) for box in boxes)

    copies: dict[Tensor, Tensor] = {}
    for placed in groups:
        sources = {}
        for t in filter(strided.__contains__, placed.reads):
            is_dear = not strided[t].has_dense_rows and loaded[t] > typical(t.size)
            if is_dear or not _can_load(placed.group, t, strided[t]):
                if t not in copies:
                    copies[t] = temporary(t)
                    yield copy_of(t, Destination(copies[t]))
                sources[t] = copies[t]
        yield replace(placed, sources=sources) if sources else placed


def _can_load(group: FusionGroup, t: Tensor, lying: Strided) -> bool:
    """A custom op takes dense operands, a gather needs a stride for its axis, and a product's
    schedule counts on dense rows."""
    tables = (member.args[0] for member in group.members if isinstance(member.op, ir.Gather))
    shapes = (table.shape for table in tables if build.before_reshapes(table) is t)
    if group.is_custom or any(lying.reshaped(shape) is None for shape in shapes):
        return False
    kinds = {type(member.op) for member in group.members}
    return ir.Matmul not in kinds or (lying.has_dense_rows and ir.Reshape not in kinds)

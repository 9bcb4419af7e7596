"""The sizes that a program with control is scheduled for. No result depends on them.

A counter is taken to be halfway through its trips, and a size that data decides to be half its
bound. But slices whose both ends are data are taken to share their array among the trips: the rows
of a sparse matrix with 1,000 rows and 20,000 elements have 20 each.
"""

import itertools
import math
from collections.abc import Mapping

from eggtile.errors import Unsupported, located
from eggtile.ir import control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Dim, Local
from eggtile.ir.dtypes import DType
from eggtile.ir.graph import Graph
from eggtile.ir.sized import Assumptions, Extent, dim_of

_UNBOUNDED = 100  # trips of a loop that has no count
_LIKELY = 256  # a size that nothing bounds
_CAP = 512 << 20  # bytes
_UNLIKELY = 1000  # times a typical size
_MOST_TRIED = 4096  # sets of sizes, for one block


class Unbounded(Unsupported):
    """An array would be stored, and no buffer is sure to hold it."""


class Sizes:
    """`assumed` is of the names that a call binds."""

    def __init__(self, graph: Graph, assumed: Assumptions, may_guard: bool) -> None:
        self.assumed, self.may_guard, self.typical = assumed, may_guard, dict(assumed.typical)
        self.trips: dict[str, int] = {}  # of each loop, by its counter
        flow = control.Flow(graph.tensors)
        self.unbounded = {name for name in flow.binds if name.most is None}
        counters = [t.op.counter for t in graph.tensors if isinstance(t.op, ir.Loop)]
        for name in sorted([*counters, *flow.binds], key=lambda name: name.depth):
            top = _UNBOUNDED - 1 if name.most is None else self.of(name.most)
            self.typical[name] = max(0, top + 1) // 2
            if name in self.unbounded:
                self.typical[name] = _likely(flow.binds[name])
            if name not in flow.binds:
                self.trips[name] = max(0, top + 1)
        for name in _segments(graph, flow.binds):
            trips = math.prod(self.trips[loop] for loop in flow.loops[flow.binds[name]])
            if name.most is not None and (whole := dims.greatest(name.most)) is not None:
                share = max(2, self.of(whole) // max(1, trips))
                self.typical[name] = min(self.typical[name], share)

    def of(self, n: Extent) -> int:
        return int(dims.evaluate(dim_of(n), self.typical))

    def room(self, size: Extent, dtype: DType) -> Extent:
        """The elements of a buffer that is to hold so many. A size that data decides stays in that,
        if nothing bounds it."""
        if self.is_capped(size, dtype):
            return _CAP // dtype.itemsize
        if (greatest := dims.greatest(dim_of(size), self.unbounded)) is None:
            cause = f"an array in a loop has {size} elements, and nothing bounds that"
            raise Unbounded(located(f"{cause}. Give the loop a greatest number of trips."))
        if isinstance(greatest, Dim) and dims.least(greatest, self.assumed.bounds) < 0:
            greatest = dims.polynomial(term for term in greatest.terms if term[1] > 0)
        if isinstance(greatest, int):
            return max(0, greatest)
        return greatest if dims.local_names(greatest) else self.assumed.of(greatest)

    def is_capped(self, size: Extent, dtype: DType) -> bool:
        """Whether its bound is huge, and far beyond what is likely, as that of all pairs within a
        slice is. It then gets less room, and a guard that it fits."""
        if not (self.may_guard and dims.local_names(dim_of(size))):
            return False
        greatest = dims.greatest(dim_of(size))
        limit = max(_CAP // dtype.itemsize, _UNLIKELY * self.of(size))
        return greatest is not None and self.of(greatest) > limit

    def for_block(self, graph: Graph) -> tuple[Assumptions, bool]:
        """Typical sizes, and whether no extent could be taken for 0 or 1 at those."""
        extents = {n for t in graph.tensors for n in t.shape if isinstance(n, Dim)}
        used = {name for t in graph.tensors for name in control.local_names(t)}
        typical = {name: self.typical[name] for name in (*self.assumed.typical, *sorted(used))}
        names = sorted({name for n in extents for name in dims.local_names(n)})
        menus = [(n, 2, 2 * n + 2, n // 2, 4, 0) for n in map(typical.__getitem__, names)]
        for values in itertools.islice(itertools.product(*menus), _MOST_TRIED):
            tried = typical | dict(zip(names, values, strict=True))
            if all(dims.evaluate(n, tried) >= 2 for n in extents):
                return Assumptions(tried, self.assumed.bounds), True
        return Assumptions(typical, self.assumed.bounds), False


def _likely(bind: ir.Tensor) -> int:
    """A size that nothing bounds. A library's samples have shown one."""
    (value,) = bind.args
    if isinstance(value.op, ir.Result) and isinstance(step := value.args[0].op, ir.Library):
        return max(_LIKELY, step.likely[value.op.number - len(step.shapes)])
    return _LIKELY


def _segments(graph: Graph, binds: Mapping[Local, ir.Tensor]) -> list[Local]:
    """The lengths that data decides, of slices whose starts it decides too."""
    found: set[Local] = set()
    for t in graph.tensors:
        if isinstance(t.op, ir.View) and t.varies:
            for offset, steps in zip(t.op.map.offsets, t.op.map.steps, strict=True):
                if not binds.keys().isdisjoint(dims.names(dim_of(offset))):
                    lengths = (dim_of(n) for n, step in zip(t.shape, steps, strict=True) if step)
                    found.update(*(ns for n in lengths if len(ns := dims.local_names(n)) == 1))
    return sorted(found & binds.keys())

"""Fusion groups: the operations that one kernel computes, given which tensors are in memory.

A group is found by walking back from its results until stored tensors are met. In

    y = exp(x);  z = y / sum(y)

the group of z computes exp, sum and divide, and loads x. If y is stored too, it computes only sum
and divide, and loads y.

A group's `key` leaves out which tensors it is about, so the equal layers of a network, and the
steps of an unrolled loop, are priced once.
"""

import math
from collections import Counter
from collections.abc import Collection, Container, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import sub

from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.sized import all_fixed
from eggtile.ir.tensor import Tensor

MAX_OPERATIONS = 160  # in one kernel; it bounds the work of each move of the search, and LLVM's
_ALIGNED = 8  # elements, past which a position's alignment changes no kernel


@dataclass(frozen=True)
class FusionGroup:
    """One kernel's work: to write `results`, computing `members` and loading `loads`."""

    results: tuple[Tensor, ...]
    members: frozenset[Tensor]
    loads: frozenset[Tensor]
    key: Hashable
    scatter: Tensor | None = None  # that it deposits its one result in

    @property
    def operations(self) -> int:
        return sum(1 for t in self.members if t.args)

    @property
    def is_custom(self) -> bool:
        """Whether it calls a custom op."""
        return any(isinstance(t.op, ir.CustomCall) for t in self.members)


def fusion_group(
    results: Sequence[Tensor], stored: Container[Tensor], computed: Collection[Tensor] = ()
) -> FusionGroup:
    """The group that writes `results`. It loads all that is stored, except what is `computed`."""

    def is_loaded(t: Tensor) -> bool:
        return t in stored and t not in computed

    order = postorder(results, lambda t: () if is_loaded(t) else t.args)
    position = {t: n for n, t in enumerate(order)}
    loads = frozenset(filter(is_loaded, order))
    moved = _with_relative_positions(results[0], order, loads)

    def anonymous(t: Tensor) -> Hashable:
        if t in loads:
            return isinstance(t.op, ir.Weight), t.shape, t.dtype
        op = moved.get(t, t.op) if t.args else type(t.op)
        return op, t.shape, t.dtype, *map(position.get, t.args)

    key = (tuple(map(anonymous, order)), *[position[t] for t in results])
    return FusionGroup(tuple(results), frozenset(order) - loads, loads, key)


def scatter_group(scatter: Tensor, stored: Container[Tensor]) -> FusionGroup:
    """The group that combines a scatter's values with its base, which is in place already."""
    _, indices, values = scatter.args
    both = fusion_group([values, indices], stored)
    key = (both.key, scatter.op, scatter.shape, scatter.dtype)
    return replace(both, results=(values,), key=key, scatter=scatter)


def _with_relative_positions(
    result: Tensor, order: Sequence[Tensor], loads: Container[Tensor]
) -> dict[Tensor, object]:
    """The views of each load, and the updates that make the result, with their offsets counted
    from the first one's. So `a[3] + a[4]` has the key of `a[7] + a[8]`."""
    firsts: dict[Tensor, tuple[int, ...]] = {}

    def relative(t: Tensor, offsets: tuple[int, ...]) -> Hashable:
        alignment = math.gcd(offsets[-1], _ALIGNED) if offsets else 0
        return alignment, *map(sub, offsets, firsts.setdefault(t, offsets))

    computed = [t for t in order if t not in loads]
    views: dict[Tensor, object] = {
        t: (t.op.map.steps, relative(t.args[0], all_fixed(t.op.map.offsets)))
        for t in computed
        if isinstance(t.op, ir.View) and t.args[0] in loads and not t.varies
    }
    if not isinstance(result.op, ir.Update):
        return views
    updates: dict[Tensor, object] = {}
    readers = Counter(operand for t in computed for operand in t.args)
    t = result
    while isinstance(t.op, ir.Update) and not (t in loads or t.varies):
        if readers[t] > (0 if t is result else 1):  # which part a view of it meets then matters
            return views
        updates[t] = "update", t.op.steps, relative(result, all_fixed(t.op.starts))
        t = t.args[0]
    return views | updates

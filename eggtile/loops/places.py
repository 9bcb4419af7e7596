"""The elements that a read or a write touches, and whether those of two trips can meet.

In `a[i] = a[i + 1]`, the read of one trip meets the write of a later one, and no earlier one:

    meet(read, "before", write)    true      the read is at the earlier trip
    meet(write, "before", read)    false

Each answer of false is proved, an axis at a time: by the ranges of the indices, or their strides.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

from eggtile.ir import dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Dim, Local, Polynomial
from eggtile.ir.indexmap import IndexMap, identity_map, index_map, is_backward, slice_map
from eggtile.ir.sized import Extent, dim_of
from eggtile.ir.tensor import Tensor
from eggtile.loops.workspace import Workspace


def written_place(update: Tensor) -> IndexMap:
    assert isinstance(update.op, ir.Update)
    return slice_map(update.args[1].shape, update.op.starts, update.op.steps)


def read_place(reader: Tensor, x: Tensor) -> IndexMap:
    """What a tensor reads of its operand."""
    return reader.op.map if isinstance(reader.op, ir.View) else identity_map(x.shape)


def extents_of(place: IndexMap) -> list[Extent]:
    return [*place.shape, *place.offsets, *(step for row in place.steps for step in row)]


def substituted(place: IndexMap, values: Mapping[str, Polynomial]) -> IndexMap:
    def changed(numbers: Sequence[Extent]) -> list[Extent]:
        return [dims.substitute(dim_of(n), values) for n in numbers]

    return index_map(changed(place.shape), changed(place.offsets), [*map(changed, place.steps)])


def span(place: IndexMap, axis: int) -> tuple[Extent, Extent]:
    """The least and the greatest index along an axis, if the place has any element."""
    low = high = place.offsets[axis]
    for step, n in zip(place.steps[axis], place.shape, strict=True):
        if step and is_backward(step):
            low += step * (n - 1)
        elif step:
            high += step * (n - 1)
    return low, high


def apart(space: Workspace, a: IndexMap, b: IndexMap) -> bool:
    """Whether two places surely have no element in common."""
    for axis in range(len(a.offsets)):
        (a_low, a_high), (b_low, b_high) = span(a, axis), span(b, axis)
        if space.holds(a_high + 1, b_low) or space.holds(b_high + 1, a_low):
            return True
        steps = {step for step in (*a.steps[axis], *b.steps[axis]) if step}
        if _never_a_multiple(space, dim_of(b.offsets[axis] - a.offsets[axis]), steps):
            return True
    return False


def _never_a_multiple(space: Workspace, gap: Polynomial, steps: set[Extent]) -> bool:
    """Whether no sum of multiples of the steps is the gap."""
    for step in steps if len(steps) == 1 else ():
        if any(space.holds(1, n) and space.holds(n + 1, step) for n in (gap, -gap)):
            return True
    if not all(isinstance(step, int) for step in steps):
        return False
    terms = dict(gap.terms) if isinstance(gap, Dim) else {(): gap}
    rest = terms.pop((), 0)
    common = math.gcd(*(step for step in steps if isinstance(step, int)), *terms.values())
    return common > 1 and rest % common != 0


def within(space: Workspace, read: IndexMap, write: IndexMap) -> IndexMap | None:
    """If a read is of nothing but what is written, the same elements as a view of the value."""
    offsets, steps = [], []
    for axis, start in enumerate(write.offsets):
        step, (low, high) = write.steps[axis][axis] or 1, span(read, axis)
        numbers = [read.offsets[axis] - start, *read.steps[axis]]
        if not (space.holds(start, low) and space.holds(high, span(write, axis)[1])):
            return None
        if step != 1 and any(n % step for n in numbers):
            return None
        offset, *row = (n // step if step != 1 else n for n in numbers)
        offsets.append(offset)
        steps.append(row)
    return index_map(read.shape, offsets, steps)


class Trips:
    """Two trips of one loop."""

    def __init__(self, space: Workspace, counter: Local) -> None:
        self.space, self.counter = space, counter
        second = None if counter.most is None else counter.most - 1
        before_later = dims.named(Local("later", second))
        self._earlier, self._later = dims.named(Local("earlier", before_later)), before_later + 1
        self._places: dict[tuple[IndexMap, str], IndexMap] = {}

    def meet(self, a: IndexMap, when: Literal["before", "with"], b: IndexMap) -> bool:
        """Whether `a` may have an element of `b`, at an earlier trip or at the same."""
        if when == "before":
            a, b = self._at(a, self._earlier, "earlier"), self._at(b, self._later, "later")
        return not apart(self.space, a, b)

    def moves(self, place: IndexMap) -> bool:
        return any(self.space.moves(n, self.counter) for n in extents_of(place))

    def _at(self, place: IndexMap, trip: Polynomial, mark: str) -> IndexMap:
        """A name that data binds at each trip is another at each of the two."""
        if (place, mark) not in self._places:
            values = {str(self.counter): trip}
            for name in {name for n in extents_of(place) for name in dims.local_names(dim_of(n))}:
                if name != self.counter and self.space.name_moves(name, self.counter):
                    values[str(name)] = dims.named(Local(f"{name} {mark}", self._top(name)))
            self._places[place, mark] = substituted(place, values)
        return self._places[place, mark]

    def _top(self, name: Local) -> "Polynomial | None":
        return dims.greatest(dims.named(name))

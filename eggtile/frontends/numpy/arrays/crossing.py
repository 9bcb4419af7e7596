"""Assignments between vectors of one array that cross, as a row and a column do.

NumPy copies an overlapping right side first, unless both sides are vectors that run the same way in
memory. Then it assigns one element at a time: from the highest address down if the right side
starts lower, and otherwise upwards. So it may read what it has just written:

    0 1 2                       0 1 2
    3 4 5    a[1] = a[:, 2]     2 8 8     and not 2 5 8, as a[1, 2] is written first
    6 7 8                       6 7 8

Such an element repeats another of the right side, so NumPy's answer is a gather from a copy.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Lookup, Reinterpretation, ViewStep
from eggtile.frontends.numpy.arrays.operands import new_array, read, result
from eggtile.ir import build, dims
from eggtile.ir.indexmap import IndexMap, Shape, identity_map, index_map, reshape_map, row_major
from eggtile.ir.limits import MAX_SIZE
from eggtile.ir.sized import Extent, dim_of, most, provably, varies
from eggtile.ir.tensor import Tensor

_UNKNOWN_LAYOUT = (
    "the two sides of this assignment cross, so NumPy's answer depends on how the array lies in "
    "memory, which is not known here. Add .copy() to the right side."
)


class _Run(NamedTuple):
    """Where the elements of a vector are, along one axis."""

    start: Extent
    step: Extent


class _Positions:
    """Follows paths to vectors, with a name for each traced index."""

    def __init__(self) -> None:
        self._names: dict[tuple[Tensor, Extent], str] = {}

    def runs(self, root: IndexMap, path: tuple[ViewStep, ...]) -> list[_Run] | None:
        """One for each axis that `root` maps to. None if a reshape on the way merges some."""
        map = root
        for step in path:
            if isinstance(step, Lookup):
                step = self._as_map(step, map.shape)
            found = step.after(map) if isinstance(step, IndexMap) else reshape_map(map, step)
            if found is None:
                return None
            map = found
        return [_Run(start, row[-1]) for start, row in zip(map.offsets, map.steps, strict=True)]

    def _as_map(self, lookup: Lookup, shape: Shape) -> IndexMap:
        at, *indices = lookup.indices
        assert isinstance(at, int)
        offsets: list[Extent] = [0] * len(shape)
        for axis, index in enumerate(indices, at):
            assert isinstance(index, Tensor)
            name = dims.Local(f"index {len(self._names)}", dim_of(shape[axis]) - 1)
            offsets[axis] = dims.named(self._names.setdefault((index, shape[axis]), name))
        kept = [axis for axis in range(len(shape)) if not at <= axis < at + len(indices)]
        steps = [[int(a == b) for b in kept] for a in range(len(shape))]
        return index_map(lookup.shape, offsets, steps)

    def value(self, x: Extent) -> Any:
        """An int, or else a traced scalar. It is linear in the traced indices."""
        zeros = dict.fromkeys(self._names.values(), 0)
        base = dims.substitute(dim_of(x), zeros)
        total: Any = result(build.size(base)) if varies(base) else base
        for (index, extent), name in self._names.items():
            if scale := dims.substitute(dim_of(x), {**zeros, name: 1}) - base:
                at: Any = result(build.cast(index, np.dtype(np.int64)))
                total = total + np.where(at < 0, at + self.value(extent), at) * self.value(scale)
        return total


def as_assigned(
    target: ArrayPlace, source: Any, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """What NumPy assigns to `target` from `source`, a copy of which is `value`.

    The value and the mask have the target's shape.
    """
    if type(source) is not Array or source._place.buffer is not target.buffer:
        return value
    if value.rank != 1 or source._shape[-1:] != value.shape or provably(n := value.shape[0], 1):
        return value
    positions, paths = _Positions(), (target.path, source._place.path)
    if any(type(step) is Reinterpretation for path in paths for step in path):
        _require_in_step(target, source._place)
        return value
    whole = target.buffer.value.shape
    shape, ends = _after_common_reshape(whole, *paths)
    written, taken = (positions.runs(identity_map(shape), path) for path in ends)
    axes = list(zip(written, taken, strict=True)) if written and taken else []
    if axes and _never_meet(axes, n):
        return value
    addresses = index_map(whole, [0], [row_major(whole)])
    written, taken = (positions.runs(addresses, path) for path in paths)
    assert written  # or the reshape would have made a copy
    assert taken
    into, of = written[0], taken[0]
    if target.strides is not None and _is_read_in_time(into, of):
        return value

    gap, write_step, read_step, count = map(
        positions.value, (of.start - into.start, into.step, of.step, n)
    )
    is_known = mask is None and not varies(of.start - into.start, into.step, of.step, n)
    own: Any = np.arange(count) if is_known else new_array(build.iota(n))

    def writer(element: Any) -> tuple[Any, Any]:
        """The element that is written where this one is read, and whether there is one."""
        other, rest = np.divmod(gap + read_step * element, write_step)
        exists = (rest == 0) & (other >= 0) & (other < count) & (other != element)
        if mask is not None:
            exists &= result(build.gather(mask, read(np.where(exists, other, element)), 0))
        return other, exists

    if target.strides is None:
        if (meet := writer(own)[1].any()) is not np.False_:
            fail_if(read(meet), "value", _UNKNOWN_LAYOUT)
        return value
    lowest_gap = gap + (write_step < 0) * (read_step - write_step) * (count - 1)
    is_ascending = (lowest_gap >= 0) == (write_step > 0)
    is_uncopied, origin = (read_step > 0) == (write_step > 0), own
    for _ in range(1 if _cross(axes) else _longest_chain(into.step, of.step, n)):
        other, exists = writer(origin)
        origin = np.where(exists & is_uncopied & ((other < origin) == is_ascending), other, origin)
    return value if is_known and (origin == own).all() else build.gather(value, read(origin), 0)


def _require_in_step(*places: ArrayPlace) -> None:
    """Of vectors that see complex memory as floats: that neither can overtake the other."""
    parts = {step.indices for x in places for step in x.path if type(step) is Reinterpretation}
    steps = {x.strides[-1] * x.last.dtype.itemsize if x.strides else None for x in places}
    paths = {tuple(step for step in x.path if type(step) is not Reinterpretation) for x in places}
    if parts != {("real",), ("imag",)} and len(paths) > 1 and (len(steps) > 1 or None in steps):
        raise Unsupported(
            located("the two sides of this assignment may cross. Add .copy() to the right side.")
        )


def _after_common_reshape(
    shape: Shape, one: tuple[ViewStep, ...], other: tuple[ViewStep, ...]
) -> tuple[Shape, list[tuple[ViewStep, ...]]]:
    """The shape of the last reshape that two paths share, and what is left of each."""
    shared = 0
    for count, (step, same) in enumerate(zip(one, other, strict=False), 1):
        if step != same:
            break
        if isinstance(step, tuple):
            shape, shared = step, count
    return shape, [one[shared:], other[shared:]]


def _never_meet(axes: list[tuple[_Run, _Run]], n: Extent) -> bool:
    """Whether no element is written before it is read, however the array lies in memory."""
    if all(into.step == of.step for into, of in axes) or all(of.step == 0 for _, of in axes):
        return True
    for into, of in axes:
        writes, reads = ((run.start, run.start + run.step * (n - 1)) for run in (into, of))
        gaps = [a - b for a in writes for b in reads]
        if all(provably(1, gap) for gap in gaps) or all(provably(gap, -1) for gap in gaps):
            return True
    # By Cramer's rule, they may meet only in an element that is assigned to itself.
    return any(
        (a_of.start - a.start) * (b.step - b_of.step)
        == (b_of.start - b.start) * (a.step - a_of.step)
        for (a, a_of), (b, b_of) in _cross(axes)
    )


def _cross(axes: list[tuple[_Run, _Run]]) -> list[tuple[tuple[_Run, _Run], tuple[_Run, _Run]]]:
    """The pairs of axes in which the vectors are not parallel, and so share at most one element."""
    return [
        ((a, a_of), (b, b_of))
        for (a, a_of), (b, b_of) in itertools.combinations(axes, 2)
        if not varies(determinant := a.step * b_of.step - b.step * a_of.step) and determinant
    ]


def _is_read_in_time(into: _Run, of: _Run) -> bool:
    """Of addresses: whether NumPy copies, or else its reads keep ahead of its writes."""
    if provably(into.step * of.step, 0):
        return True
    if provably(0, into.step) and provably(into.step, of.step):
        return provably(into.start, of.start)
    return (
        provably(0, of.step) and provably(of.step, into.step) and provably(of.start + 1, into.start)
    )


def _longest_chain(write_step: Extent, read_step: Extent, n: Extent) -> int:
    """How often an element may be handed on. In `x[::2] = x[:n]` the 1st goes to the 2nd, that to
    the 4th, and so on: the distances grow by the ratio of the steps."""
    ratio = 2
    if isinstance(write_step, int) and isinstance(read_step, int):
        ratio = max(2, max(abs(write_step), abs(read_step)) // math.gcd(write_step, read_step))
    return next(length for length in itertools.count(1) if ratio**length >= min(most(n), MAX_SIZE))

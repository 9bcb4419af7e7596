"""Affine index maps: one form for transposes, slices, broadcasts, windows and split axes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from eggtile.ir.sized import Extent, provably, typical, varies

Shape: TypeAlias = tuple[Extent, ...]
FixedShape: TypeAlias = tuple[int, ...]  # with no named dimension, as that of an array at hand


@dataclass(frozen=True)
class IndexMap:
    """result[i] = operand[j], where j[a] = offsets[a] + sum(steps[a][b] * i[b] for b).

    Build one with `index_map`, which makes equal maps compare equal.
    """

    shape: Shape
    offsets: tuple[Extent, ...]
    steps: tuple[tuple[Extent, ...], ...]

    def after(self, inner: "IndexMap") -> "IndexMap":
        """The one map that does `inner`, and then this."""
        axes = range(len(self.shape))
        offsets = [
            offset + sum(s * o for s, o in zip(row, self.offsets, strict=True))
            for offset, row in zip(inner.offsets, inner.steps, strict=True)
        ]
        steps = [
            [sum(s * mine[b] for s, mine in zip(row, self.steps, strict=True)) for b in axes]
            for row in inner.steps
        ]
        return index_map(self.shape, offsets, steps)

    def may_follow(self, inner: "IndexMap") -> bool:
        """Whether `after` gives steps that each keep to one direction."""
        if not varies(*chain(*self.steps, *inner.steps)):
            return True
        return not any(
            may_turn([s * mine[b] for s, mine in zip(row, self.steps, strict=True)])
            for row in inner.steps
            for b in range(len(self.shape))
        )

    def is_reshape(self, operand: Shape) -> bool:
        """Whether the result holds all the operand's elements, in their order."""
        return math.prod(operand) == math.prod(self.shape) and self == reshape_map(
            identity_map(operand), self.shape
        )

    def fits(self, operand: Shape) -> bool:
        """Whether every index that the map gives lies within this shape, at every size."""
        if len(operand) != len(self.offsets):
            return False
        for offset, row, extent in zip(self.offsets, self.steps, operand, strict=True):
            sweeps = [(is_backward(s), s * (n - 1)) for s, n in zip(row, self.shape, strict=True)]
            down, up = (sum(s for back, s in sweeps if back == side) for side in (True, False))
            if not (provably(0, offset + down) and provably(offset + up, extent - 1)):
                return False
        return True

    def leader(self, axis: int) -> int | None:
        """The result axis that sweeps most of this axis of the operand, if any moves along it."""
        pairs = enumerate(zip(self.steps[axis], self.shape, strict=True))
        sweeps = {b: abs(typical(s)) * (typical(n) - 1) for b, (s, n) in pairs if s and n != 1}
        return max(sweeps, key=sweeps.__getitem__, default=None)

    def innermost(self, operand: Shape, axis: int = -1) -> int | None:
        """For a stack of matrices, the axis that walks this one, if others follow it."""
        walks = [b for b, step in enumerate(self.steps[axis]) if step]
        if len(self.shape) < 3 or len(walks) != 1 or math.prod(self.shape) != math.prod(operand):
            return None
        return walks[0] if any(n != 1 for n in self.shape[walks[0] + 1 :]) else None


def is_backward(step: Extent) -> bool:
    """A named step is made of extents, and so has one sign wherever there is an element. Only a
    sum of steps may not, and whatever adds them asks `may_turn`."""
    return (step if type(step) is int else typical(step)) < 0


def may_turn(steps: Sequence[Extent]) -> bool:
    """Whether the sign of their sum depends on the sizes, as that of a diagonal's n - 3 does."""
    opposed = len({is_backward(step) for step in steps if step}) > 1
    return opposed and not provably(0, magnitude(sum(steps)))


def magnitude(step: Extent) -> Extent:
    return -step if is_backward(step) else step


def index_map(
    shape: Sequence[Extent], offsets: Sequence[Extent], steps: Sequence[Sequence[Extent]]
) -> IndexMap:
    rows = (tuple(0 if n == 1 else s for s, n in zip(row, shape, strict=True)) for row in steps)
    return IndexMap(tuple(shape), tuple(offsets), tuple(rows))


def transpose_map(operand: Shape, order: Sequence[int]) -> IndexMap:
    steps = [[int(source == a) for source in order] for a in range(len(operand))]
    return index_map([operand[a] for a in order], [0] * len(operand), steps)


def identity_map(shape: Shape) -> IndexMap:
    return transpose_map(shape, range(len(shape)))


def broadcast_map(operand: Shape, shape: Shape) -> IndexMap:
    new = len(shape) - len(operand)
    steps = [
        [int(b == a + new and n != 1) for b in range(len(shape))] for a, n in enumerate(operand)
    ]
    return index_map(shape, [0] * len(operand), steps)


def slice_map(
    shape: Sequence[Extent], starts: Sequence[Extent], steps: Sequence[Extent]
) -> IndexMap:
    """`shape` elements from `starts` on, `steps` apart."""
    rows = [[step if a == b else 0 for b in range(len(shape))] for a, step in enumerate(steps)]
    return index_map(shape, starts, rows)


def reshape_map(view: IndexMap, shape: Shape) -> IndexMap | None:
    """`view` reshaped, or None where that merges axes which it does not walk as one."""
    # Fuse neighbouring axes that walk as one into runs, then deal the new axes out of the runs.
    runs: list[tuple[Extent, list[Extent]]] = []  # extent and step, outermost first
    for b, n in enumerate(view.shape):
        step = [row[b] for row in view.steps]
        if n != 1 and runs and runs[-1][1] == [s * n for s in step]:
            runs[-1] = (runs[-1][0] * n, step)
        elif n != 1:
            runs.append((n, step))
    columns: list[list[Extent]] = []
    for n in reversed(shape):
        if n == 1:
            columns.append([0] * len(view.steps))
            continue
        if not runs:
            return None
        extent, step = runs.pop()
        if extent % n:
            return None
        columns.append(step)
        if extent != n:
            runs.append((extent // n, [s * n for s in step]))
    rows = [[column[a] for column in reversed(columns)] for a in range(len(view.steps))]
    return index_map(shape, view.offsets, rows)


def row_major(shape: Sequence[Extent]) -> tuple[Extent, ...]:
    """The strides, in elements, of a dense array."""
    return tuple(math.prod(shape[a + 1 :]) for a in range(len(shape)))


def reshape_groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements, less axes of extent 1."""
    olds, news = ([a for a, n in enumerate(shape) if n != 1] for shape in (old, new))
    while olds:
        before, after = [olds.pop(0)], [news.pop(0)]
        while gap := math.prod(old[a] for a in before) - math.prod(new[a] for a in after):
            if (typical(gap) < 0 and olds) or not news:
                before.append(olds.pop(0))
            else:
                after.append(news.pop(0))
        yield before, after


def axis_set(axes: Iterable[int], rank: int) -> int:
    """Axes as the rules hold them: the hex digit F for each, the last axis lowest."""
    return sum(0xF << 4 * (rank - 1 - a) for a in axes)


def axes_in(digits: int, rank: int) -> list[int]:
    return [a for a in range(rank) if digits >> 4 * (rank - 1 - a) & 0xF]

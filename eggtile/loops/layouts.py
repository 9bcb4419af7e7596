"""Views that only reorder axes, and add or drop those of extent 1."""

from collections.abc import Sequence
from typing import TypeAlias

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import Shape, index_map
from eggtile.ir.tensor import Tensor

Axes: TypeAlias = Sequence[int | None]  # for each axis, the operand's, or None for a new one


def arranged(x: Tensor, axes: Axes) -> Tensor:
    """Those that are left out have extent 1."""
    shape = [1 if a is None else x.shape[a] for a in axes]
    steps = [[int(a == wanted) for wanted in axes] for a in range(x.rank)]
    return build.view(x, index_map(shape, [0] * x.rank, steps))


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, as that axis of so many."""
    return arranged(x, [0 if a == axis else None for a in range(rank)]) if x.rank else x


def unarranged(t: Tensor) -> tuple[Tensor, Axes]:
    """The tensor that it is arranged from, which may be itself, and how."""
    if isinstance(t.op, ir.View):
        (x,), steps = t.args, t.op.map.steps
        axes = [next((a for a, row in enumerate(steps) if row[b]), None) for b in range(t.rank)]
        has_all = sorted(a for a in axes if a is not None) == long_axes(x.shape)
        if has_all and arranged(x, axes).op == t.op:
            return x, axes
    return t, range(t.rank)


def inverse(axes: Axes, rank: int) -> Axes:
    """What brings an operand of that rank back."""
    return [axes.index(a) if a in axes else None for a in range(rank)]


def with_trips(axes: Axes) -> Axes:
    """The same, behind a new first axis."""
    return [0, *(None if a is None else a + 1 for a in axes)]


def long_axes(shape: Shape) -> list[int]:
    return [a for a, n in enumerate(shape) if n != 1]

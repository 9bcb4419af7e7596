"""Shorthands: the terms that only build others. Each stands for views, updates or a scalar.

A rule cannot write "the first half of x" as a `View`, since the index map depends on the shape of
`x`. It writes `(FirstHalf axis x)`, and `expand` builds the view once that shape is known:

    >>> x = build.input_("x", (5, 8), FLOAT64)
    >>> expand(["FirstHalf", axis_set([0], x.rank), x]).shape
    (3, 8)
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT64, DType, from_bits, kind
from eggtile.ir.indexmap import IndexMap, Shape, axes_in, axis_set, slice_map
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor
from eggtile.ir.windows import side_by_side

# Each constructor, and how many of its arguments are literals. The rest are tensors.
SHORTHANDS = {
    "MatrixTranspose": 0, "ReshapeLike": 0, "BroadcastLike": 0, "StackRows": 0, "Number": 1,
    "FirstHalf": 1, "SecondHalf": 1, "Evens": 1, "Odds": 1, "Interleave": 1, "Concatenate": 1,
    "AxisToEnd": 1, "AxisFromEnd": 1,
}  # fmt: skip


def expand(row: Sequence[Any]) -> Tensor | None:
    """What a constructor and its arguments stand for, or None if it does not take them."""
    match row:
        case "MatrixTranspose", x if x.rank > 1:
            return build.transpose(x, swapped(x.rank))
        case ("AxisToEnd" | "AxisFromEnd") as which, axes, x:
            return _moved(x, axes, back=which == "AxisFromEnd")
        case "ReshapeLike", x, like:
            return build.reshape(x, like.shape)
        case "BroadcastLike", x, like:
            return build.broadcast(x, like.shape)
        case "StackRows", x if x.rank:
            return build.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        case ("FirstHalf" | "SecondHalf") as which, axes, x:
            return _half(x, one_axis(axes, x), second=which == "SecondHalf")
        case ("Evens" | "Odds") as which, axes, x:
            return build.view(x, _alternate(x.shape, one_axis(axes, x), odd=which == "Odds"))
        case "Interleave", axes, a, b if a.type == b.type:
            return _interleaved(a, b, one_axis(axes, a))
        case "Concatenate", axes, a, b if _alike(a, b, axis := one_axis(axes, a)):
            return side_by_side(a, b, axis) or build.concatenate([a, b], axis)
        case "Number", bits, like:
            return _number(float(from_bits(bits, FLOAT64)), like.dtype)
    return None


def swapped(rank: int) -> list[int]:
    """The order of axes that swaps the last two."""
    return [*range(rank - 2), rank - 1, rank - 2]


def from_end(axis: int, rank: int) -> list[int]:
    """The order of axes that moves the last to stand at `axis`."""
    return [*range(axis), rank - 1, *range(axis, rank - 1)]


def least_rank(axes: int) -> int:
    """The fewest axes that a tensor can have, if it has all of this set."""
    digit_bits = axis_set([0], 1).bit_length()
    return math.ceil(axes.bit_length() / digit_bits)


def one_axis(axes: int, x: Tensor) -> int:
    """The axis of `x`, counted from the front, that is the only one in this set."""
    if len(found := axes_in(axes, x.rank)) != 1:
        raise InvalidValue(f"{axes:#x} is not one axis of {x.type}")
    return found[0]


def _number(value: float, dtype: DType) -> Tensor:
    with np.errstate(all="ignore"):
        if kind(dtype) != "f" and np.array(value).astype(dtype).item() != value:
            raise InvalidValue(f"{dtype} cannot hold {value:g}. Guard it with (floating x).")
        return build.scalar(value, dtype)


def _moved(x: Tensor, axes: int, back: bool) -> Tensor:
    """As in broadcasting, an axis that `x` lacks has extent 1."""
    if not x.rank:
        return x
    x = build.reshape(x, (1,) * (least_rank(axes) - x.rank) + x.shape)
    order = from_end(one_axis(axes, x), x.rank)
    return build.transpose(x, order if back else np.argsort(order).tolist())


def _half(x: Tensor, axis: int, second: bool) -> Tensor:
    shape = list(x.shape)
    starts: list[Extent] = [0] * x.rank
    middle = (x.shape[axis] + 1) // 2
    if second:
        shape[axis], starts[axis] = shape[axis] - middle, middle
    else:
        shape[axis] = middle
    return build.view(x, slice_map(shape, starts, [1] * x.rank))


def _alternate(shape: Shape, axis: int, odd: bool) -> IndexMap:
    halved, starts, steps = list(shape), [0] * len(shape), [1] * len(shape)
    starts[axis], steps[axis] = int(odd), 2
    halved[axis] = (shape[axis] + 1 - starts[axis]) // 2
    return slice_map(halved, starts, steps)


def _interleaved(evens: Tensor, odds: Tensor, axis: int) -> Tensor:
    steps = [2 if a == axis else 1 for a in range(evens.rank)]
    result = build.blank(tuple(n * s for n, s in zip(evens.shape, steps, strict=True)), evens.dtype)
    result = build.update(result, evens, [0] * evens.rank, steps)
    return build.update(result, odds, [step - 1 for step in steps], steps)


def _alike(a: Tensor, b: Tensor, axis: int) -> bool:
    """Whether their types differ only along this axis."""
    other_a, other_b = ((*t.shape[:axis], *t.shape[axis + 1 :]) for t in (a, b))
    return other_a == other_b and a.rank == b.rank and a.dtype == b.dtype

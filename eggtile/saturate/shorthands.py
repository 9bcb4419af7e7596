"""The terms that only build others: each stands for views, updates or a scalar."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT64, DType, from_bits, kind
from eggtile.ir.indexmap import IndexMap, Shape, axes_in, slice_map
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
            return _moved(x, axes, which == "AxisFromEnd")
        case "ReshapeLike", x, like:
            return build.reshape(x, like.shape)
        case "BroadcastLike", x, like:
            return build.broadcast(x, like.shape)
        case "StackRows", x if x.rank:
            return build.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        case ("FirstHalf" | "SecondHalf") as which, axes, x:
            return _half(x, one_axis(axes, x), which == "SecondHalf")
        case ("Evens" | "Odds") as which, axes, x:
            return build.view(x, _alternate(x.shape, one_axis(axes, x), which == "Odds"))
        case "Interleave", axes, a, b if a.type == b.type:
            return _interleaved(a, b, one_axis(axes, a))
        case "Concatenate", axes, a, b if _alike(a, b, axis := one_axis(axes, a)):
            return side_by_side(a, b, axis) or build.concatenate([a, b], axis)
        case "Number", bits, like:
            return _number(float(from_bits(bits, FLOAT64)), like.dtype)
    return None


def swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def from_end(axis: int, rank: int) -> list[int]:
    return [*range(axis), rank - 1, *range(axis, rank - 1)]


def one_axis(axes: int, x: Tensor) -> int:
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
    x = build.reshape(x, (1,) * ((axes.bit_length() + 3) // 4 - x.rank) + x.shape)
    order = from_end(one_axis(axes, x), x.rank)
    return build.transpose(x, order if back else np.argsort(order).tolist())


def _half(x: Tensor, axis: int, second: bool) -> Tensor:
    shape, starts, middle = list(x.shape), [0] * x.rank, (x.shape[axis] + 1) // 2
    shape[axis], starts[axis] = (shape[axis] - middle, middle) if second else (middle, 0)
    return build.view(x, slice_map(shape, starts, [1] * x.rank))


def _alternate(shape: Shape, axis: int, odd: bool) -> IndexMap:
    along = [int(a == axis) for a in range(len(shape))]
    halved = [(n + 1 - odd) // 2 if on else n for n, on in zip(shape, along, strict=True)]
    return slice_map(halved, [odd * on for on in along], [1 + on for on in along])


def _interleaved(evens: Tensor, odds: Tensor, axis: int) -> Tensor:
    steps = [1 + (a == axis) for a in range(evens.rank)]
    result = build.blank(tuple(n * s for n, s in zip(evens.shape, steps, strict=True)), evens.dtype)
    result = build.update(result, evens, [0] * evens.rank, steps)
    return build.update(result, odds, [step - 1 for step in steps], steps)


def _alike(a: Tensor, b: Tensor, axis: int) -> bool:
    others = [(*t.shape[:axis], *t.shape[axis + 1 :], t.rank, t.dtype) for t in (a, b)]
    return others[0] == others[1]

"""Index terms: slices, windows, concatenations and the like. Each stands for terms of the IR.

A rule cannot write "the first half of x" as a `View`, since the index map depends on the shape of
`x`. It writes `(FirstHalf axis x)`, and `expand` builds the view once that shape is known:

    >>> x = build.input_("x", (5, 8), FLOAT64)
    >>> expand(["FirstHalf", axis_set([0], x.rank), x]).shape
    (3, 8)

`descriptions.py` goes the other way, so that a pattern can match them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import InvalidValue
from eggtile.ir import build
from eggtile.ir.dtypes import FLOAT64, INT32, INT64, DType, from_bits, kind
from eggtile.ir.indexmap import IndexMap, Shape, axes_in, axis_set, index_map, slice_map
from eggtile.ir.sized import Extent, provably, varies
from eggtile.ir.tensor import Tensor
from eggtile.ir.windows import side_by_side

# Each constructor, and how many of its arguments are literals. The rest are tensors.
INDEX_TERMS = {
    "Slice": 3, "Subscript": 2, "FirstHalf": 1, "SecondHalf": 1, "Evens": 1, "Odds": 1,
    "Concatenate": 1, "Interleave": 1, "Pad": 2, "Window": 2, "Lines": 2, "Diagonal": 0,
    "MatrixTranspose": 0, "SwapAxes": 1, "AxisToEnd": 1, "AxisFromEnd": 1,
    "ReshapeLike": 0, "BroadcastLike": 0, "StackRows": 0, "SplitAxis": 2, "Squeeze": 1,
    "ExpandDims": 1, "Kron": 0, "Iota": 1, "OnDiagonal": 0, "Extent": 1, "Number": 1,
}  # fmt: skip
# Those that are one view of their first operand.
VIEWS = INDEX_TERMS.keys() - {
    "Concatenate", "Interleave", "Pad", "Kron", "Iota", "OnDiagonal", "Extent", "Number"
}  # fmt: skip


class Span(NamedTuple):
    """`count` indices from `start` on, `step` apart, of an axis of this `extent`."""

    start: Extent
    step: Extent
    count: Extent  # type: ignore[assignment]
    extent: Extent


def expand(row: Sequence[Any]) -> Tensor | None:
    """What a constructor and its arguments stand for, or None if it does not take them."""
    match row:
        case "View", IndexMap() as map, x:
            return build.view(x, map)
        case "Slice", axes, start, stop, x:
            extent = x.shape[one_axis(axes, x)]
            if 0 <= start <= stop and provably(stop, extent):
                return _subscript(x, axes, Span(start, 1, stop - start, extent))
        case "Subscript", axes, span, x:
            return _subscript(x, axes, span)
        case "Pad", axes, span, x:
            return _padded(x, one_axis(axes, x), span)
        case "Window", axes, width, x if width > 0:
            return _window(x, one_axis(axes, x), width)
        case "Lines", axes, IndexMap() as map, x if map.fits(x.shape[:-1]):
            return _lines(x, axes, map)
        case "Diagonal", x if x.rank > 1 and x.shape[-2] == x.shape[-1]:
            steps = _unit_steps(x.rank - 1)
            return build.view(x, index_map(x.shape[:-1], [0] * x.rank, [*steps, steps[-1]]))
        case "SwapAxes", axes, x if least_rank(axes) <= x.rank and len(axes_in(axes, x.rank)) == 2:
            a, b = axes_in(axes, x.rank)
            return build.transpose(x, [{a: b, b: a}.get(n, n) for n in range(x.rank)])
        case "SplitAxis", axes, width, x if width > 0:
            a = one_axis(axes, x)
            return build.reshape(x, (*x.shape[:a], x.shape[a] // width, width, *x.shape[a + 1 :]))
        case "Squeeze", axes, x:
            dropped = axes_in(axes, x.rank)
            return build.reshape(x, tuple(n for a, n in enumerate(x.shape) if a not in dropped))
        case "ExpandDims", axes, x:
            return _with_unit_axes(x, axes)
        case "Kron", a, b if a.rank == b.rank == 2:
            (m, n), (p, q) = a.shape, b.shape
            factors = build.reshape(a, (m, 1, n, 1)), build.reshape(b, (1, p, 1, q))
            return build.reshape(build.map_("multiply", *factors), (m * p, n * q))
        case "Iota", axes, like:
            return _iota(like, one_axis(axes, like))
        case "OnDiagonal", like if like.rank:
            return build.on_diagonal(like.shape[-1])
        case "Extent", axes, x:
            return _count(math.prod(x.shape[a] for a in axes_in(axes, x.rank)), x.dtype)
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
        raise InvalidValue(f"it needs one axis of {x.type}, and is given {axes_text(axes)}")
    return found[0]


def axes_column(constructor: str) -> int | None:
    """Which of the arguments of a term of the language is a set of axes, if any is."""
    if constructor in ("Reduce", "Accumulate", "Scatter"):
        return 1
    has_axes = constructor == "Take" or (INDEX_TERMS.get(constructor) and constructor != "Number")
    return 0 if has_axes else None


def axes_text(axes: int) -> str:
    """A set of axes in words, counted from the end.

    >>> axes_text(axis_set([0], 2)), axes_text(axis_set([0, 2], 3))
    ('axis -2', 'axes (-3, -1)')
    """
    if axes < 0:
        return "every axis"
    rank = least_rank(axes)
    found = tuple(a - rank for a in axes_in(axes, rank))
    return {0: "no axis", 1: f"axis {sum(found)}"}.get(len(found), f"axes {found}")


def arguments_text(constructor: str, literals: Sequence[Any], operands: Sequence[Tensor]) -> str:
    """For a message. The number of an index map or a slice would mean nothing to its reader."""
    words = [*map(str, literals)]
    if (column := axes_column(constructor)) is not None:
        words[column] = axes_text(literals[column])
    if constructor in ("View", "Update", "Subscript", "Pad", "Lines"):
        words[-1] = "the indices that it matched"
    return ", ".join([*words, *(x.type for x in operands)])


def spanned(x: Tensor, spans: Sequence[Span]) -> Tensor:
    """The slice that has a span for each axis."""
    starts, steps, counts, _ = zip(*spans, strict=True)
    return build.view(x, slice_map(counts, starts, steps))


def _subscript(x: Tensor, axes: int, span: Span) -> Tensor:
    """As in broadcasting, an axis that `x` lacks, or has with extent 1, stays as it is."""
    if least_rank(axes) > x.rank:
        return x
    axis = one_axis(axes, x)
    if x.shape[axis] == span.extent:
        return spanned(x, [span if a == axis else Span(0, 1, n, n) for a, n in enumerate(x.shape)])
    if x.shape[axis] == 1:
        return x
    raise InvalidValue(f"a subscript of {span.extent} elements does not suit {x.type}")


def _padded(x: Tensor, axis: int, span: Span) -> Tensor | None:
    if x.shape[axis] != span.count or not isinstance(span.step, int) or span.step < 1:
        return None
    shape, starts, steps = list(x.shape), list[Extent]([0] * x.rank), [1] * x.rank
    shape[axis], starts[axis], steps[axis] = span.extent, span.start, span.step
    return build.update(build.full(tuple(shape), 0, x.dtype), x, starts, steps)


def _unit_steps(rank: int) -> list[list[int]]:
    return [[int(a == b) for b in range(rank)] for a in range(rank)]


def _window(x: Tensor, axis: int, width: int) -> Tensor:
    """As `sliding_window_view`. A named axis is taken to be long enough."""
    shape = [n - (width - 1) * (a == axis) for a, n in enumerate(x.shape)]
    if provably(shape[axis], 0):
        raise InvalidValue(f"a window of {width} does not fit in {x.type}")
    steps = [[*row, row[axis]] for row in _unit_steps(x.rank)]
    return build.view(x, index_map([*shape, width], [0] * x.rank, steps))


def _lines(x: Tensor, axes: int, map: IndexMap) -> Tensor | None:
    """The map views all axes of `x` but the last, and that is put among the result's."""
    rank = len(map.shape) + 1
    if least_rank(axes) > rank or len(found := axes_in(axes, rank)) != 1:
        return None
    (axis,) = found
    steps = [[*row[:axis], 0, *row[axis:]] for row in map.steps] + [_unit_steps(rank)[axis]]
    shape = [*map.shape[:axis], x.shape[-1], *map.shape[axis:]]
    return build.view(x, index_map(shape, [*map.offsets, 0], steps))


def _with_unit_axes(x: Tensor, axes: int) -> Tensor:
    """A scalar stays one, so that patterns still see its value."""
    if not x.rank:
        return x
    rank = max(least_rank(axes), x.rank + len(axes_in(axes, least_rank(axes))))
    new, old = axes_in(axes, rank), list(x.shape)
    backwards = [1 if a in new or not old else old.pop() for a in reversed(range(rank))]
    return build.reshape(x, tuple(reversed(backwards)))


def _iota(like: Tensor, axis: int) -> Tensor:
    indices = build.iota(like.shape[axis], INT32 if like.dtype == INT32 else INT64)
    shape = tuple(n if a == axis else 1 for a, n in enumerate(like.shape))
    return build.reshape(build.cast(indices, like.dtype), shape)


def _count(n: Extent, dtype: DType) -> Tensor:
    """It wraps or rounds as a cast from int64 does."""
    with np.errstate(all="ignore"):
        return build.number(n if varies(n) else np.array(n, INT64).astype(dtype), dtype)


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

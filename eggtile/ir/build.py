"""Constructors of tensors: the type rules, and the normal forms that later stages rely on.

Broadcasting is implicit, and promotion is not. No operation has an empty operand, a view of a
view is one view unless a step could then change its sign, and whatever would do nothing returns its
operand.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, located, user_line
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import FLOAT32, HALVES, INT32, INT64, DType, NDArray, to_bits
from eggtile.ir.indexmap import (
    IndexMap,
    Shape,
    broadcast_map,
    identity_map,
    reshape_map,
    transpose_map,
)
from eggtile.ir.limits import IN_PARTS, MAX_RANK, MAX_SIZE, MAX_TENSORS, within
from eggtile.ir.ops import FUNCTIONS, REDUCTIONS, SCATTERS, identity
from eggtile.ir.own import Type
from eggtile.ir.plateaus import plateaus
from eggtile.ir.sized import Extent, Sized, all_fixed, provably, varies
from eggtile.ir.tensor import Tensor


def require_fits(shape: Sequence[Extent]) -> None:
    within(len(shape), MAX_RANK, "an array has {} axes", "Merge some with reshape.")
    if math.prod([_factor(n) for n in shape]) > MAX_SIZE:
        big = f"an array of shape {tuple(shape)} is too big"
        raise InvalidValue(located(f"{big}. The limit is 2**56 elements."))


def _factor(n: Extent) -> int:
    """What an extent counts as, towards MAX_SIZE."""
    if isinstance(n, Dim):
        return max(abs(c) for atoms, c in n.terms if atoms)
    return 1 if isinstance(n, Sized) else n or 1


def _node(op: ir.Op, args: Sequence[Tensor], shape: Sequence[Extent], dtype: DType) -> Tensor:
    require_fits(shape)
    if 0 in shape and not isinstance(op, ir.Input):
        op, args = ir.Blank(), ()
    depth = 1 + max([a.depth for a in args], default=0)  # so that a long loop is stopped early
    within(depth, MAX_TENSORS, "the program has a chain of {} tensors", IN_PARTS)
    return Tensor(op, tuple(args), tuple(shape), dtype, user_line(), depth)


def hint(*shapes: Shape) -> str:
    """The end of an error about shapes that might agree at some sizes."""
    if not any(varies(*shape) for shape in shapes):
        return ""
    return ". A named extent never broadcasts, and matches only the same expression."


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    axes = [set(ns) - {1} for ns in itertools.zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(extents) > 1 for extents in axes):
        listed = " and ".join(map(str, shapes))
        raise InvalidValue(located(f"shapes {listed} do not broadcast together{hint(*shapes)}"))
    return tuple(next(iter(extents), 1) for extents in reversed(axes))


def input_(name: str, shape: Shape, dtype: DType) -> Tensor:
    return _node(ir.Input(name), (), shape, dtype)


def scalar(value: object, dtype: DType) -> Tensor:
    return _node(ir.Scalar(to_bits(value, dtype)), (), (), dtype)


def full(shape: Shape, value: object, dtype: DType) -> Tensor:
    return broadcast(scalar(value, dtype), shape)


def constant(value: NDArray) -> Tensor:
    """A constant that takes `value` over: nobody may write to it afterwards."""
    if value.size == 1:
        return full(value.shape, value.reshape(()), value.dtype)
    if _is_eye(value):  # rules do not see the values of an array
        one, zero = scalar(1, value.dtype), scalar(0, value.dtype)
        return map_("where", on_diagonal(len(value)), one, zero)
    dense = np.ascontiguousarray(value)
    return _node(ir.Constant(dense, plateaus(dense)), (), value.shape, value.dtype)


def is_constant_array(t: Tensor) -> bool:
    """Whether it is what `constant` makes of an array of several elements."""
    if t.op != ir.Map("where") or t.args[0].op != ir.Map("equal"):
        return isinstance(t.op, ir.Constant)
    mask, *values = t.args
    of_indices = all(isinstance(viewed(x).op, ir.Iota) for x in mask.args)
    one_or_zero = [ir.Scalar(to_bits(n, t.dtype)) for n in (1, 0)]
    return of_indices and [x.op for x in values] == one_or_zero


def _is_eye(value: NDArray) -> bool:
    if value.ndim != 2 or value.shape[0] != value.shape[1] or not value.size:
        return False
    bits = value.view(f"u{value.itemsize}")  # so that -0.0 is not taken for 0.0
    ones = (bits.diagonal() == to_bits(1, value.dtype)).all()
    return bool(ones and np.count_nonzero(bits) == len(value))


def on_diagonal(extent: Extent) -> Tensor:
    """A square matrix of bools, true where the row is the column."""
    indices = iota(extent, INT32 if provably(extent, 2**31 - 1) else INT64)
    return map_("equal", indices, reshape(indices, (extent, 1)))


def blank(shape: Shape, dtype: DType) -> Tensor:
    return _node(ir.Blank(), (), shape, dtype)


def iota(extent: Extent, dtype: DType = INT64) -> Tensor:
    return _node(ir.Iota(), (), (extent,), dtype)


def size(extent: Extent) -> Tensor:
    return _node(ir.Size(extent), (), (), INT64) if varies(extent) else scalar(extent, INT64)


def number(value: Any, dtype: DType) -> Tensor:
    """A scalar that may be a named extent."""
    return cast(size(value), dtype) if varies(value) else scalar(value, dtype)


def map_(function: str, *args: Tensor) -> Tensor:
    dtype = FUNCTIONS[function].result([a.dtype for a in args])
    if dtype is None:
        listed = ", ".join(a.dtype.name for a in args)
        raise InvalidType(located(f"{function} does not take ({listed})"))
    return _node(ir.Map(function), args, broadcast_shapes(*(a.shape for a in args)), dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else _node(ir.Cast(), (x,), x.shape, dtype)


def reduce(function: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = tuple(sorted(axes))
    if function not in REDUCTIONS or not all(0 <= a < x.rank for a in axes):
        raise InvalidValue(located(f"cannot reduce {x.type} by {function} over axes {axes}"))
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape))
    if x.size == 0:
        return full(shape, identity(function, x.dtype), x.dtype)
    if shape == x.shape:  # a sum starts from 0.0, which clears the sign of a -0.0
        return map_(function, x, scalar(0, x.dtype)) if function == "add" else x
    return _node(
        ir.Reduce(function, tuple(a for a in axes if x.shape[a] != 1)), (x,), shape, x.dtype
    )


def scan(function: str, x: Tensor, axis: int) -> Tensor:
    return x if x.shape[axis] == 1 else _node(ir.Scan(function, axis), (x,), x.shape, x.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:
        raise InvalidType(located(f"matmul does not take ({a.dtype}, {b.dtype})"))
    if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2]:
        raise InvalidValue(located(f"matmul: shapes {a.shape} and {b.shape} do not line up"))
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if a.shape[-1] == 0:
        return full(shape, 0, a.dtype)
    if a.shape[-1] == 1:  # a sum of one term
        return map_("add", map_("multiply", a, b), scalar(0, a.dtype))
    return _node(ir.Matmul(), (a, b), shape, a.dtype)


def view(x: Tensor, map: IndexMap) -> Tensor:
    if isinstance(x.op, ir.View) and map.may_follow(x.op.map):
        map, x = map.after(x.op.map), x.args[0]
    if map == identity_map(x.shape):
        return x
    return _node(ir.View(map), (x,), map.shape, x.dtype)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    return view(x, transpose_map(x.shape, order))


def matrix_transpose(x: Tensor) -> Tensor:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if broadcast_shapes(x.shape, shape) != shape:
        raise InvalidValue(located(f"shape {x.shape} does not broadcast to {shape}{hint(x.shape)}"))
    return view(x, broadcast_map(x.shape, shape))


def is_reshape(x: Tensor) -> bool:
    """Whether `x` is its operand's elements, in their order."""
    if isinstance(x.op, ir.View):
        return x.op.map.is_reshape(x.args[0].shape)
    return isinstance(x.op, ir.Reshape)


def viewed(t: Tensor) -> Tensor:
    """What it is read from, beneath any views and reshapes."""
    while isinstance(t.op, ir.View | ir.Reshape):
        t = t.args[0]
    return t


def before_reshapes(x: Tensor) -> Tensor:
    while is_reshape(x):
        x = x.args[0]
    return x


def narrow_source(x: Tensor) -> Tensor | None:
    """If `x` is 16-bit floats as float32, however they are arranged, the tensor of those."""
    while isinstance(x.op, ir.View | ir.Reshape):
        x = x.args[0]
    widened = isinstance(x.op, ir.Cast) and x.dtype == FLOAT32 and x.args[0].dtype in HALVES
    return x.args[0] if widened else None


def reshape(x: Tensor, shape: Shape) -> Tensor:
    if math.prod(shape) != x.size:
        raise InvalidValue(located(f"cannot reshape {x.shape} to {shape}"))
    if x.size == 0:
        return blank(shape, x.dtype)
    x = before_reshapes(x)
    if isinstance(x.op, ir.View):
        source, map = x.args[0], x.op.map
    else:
        source, map = x, identity_map(x.shape)
    if affine := reshape_map(map, shape):
        return view(source, affine)
    return _node(ir.Reshape(), (x,), shape, x.dtype)


def update(
    base: Tensor, value: Tensor, starts: Sequence[Extent], steps: Sequence[int] | None = None
) -> Tensor:
    """`value` has the rank and dtype of `base`, and fits in it."""
    if value.size == 0:
        return base
    if value.shape == base.shape:
        return value
    apart = zip(steps or (1,) * base.rank, value.shape, strict=True)
    op = ir.Update(tuple(starts), tuple(step if n != 1 else 1 for step, n in apart))
    return _node(op, (base, value), base.shape, base.dtype)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """The parts have one dtype, and one shape but for `axis`."""
    shape = list(parts[0].shape)
    starts: list[Extent] = [0] * len(shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    result = blank(tuple(shape), parts[0].dtype)
    for part in parts:
        result = update(result, part, starts)
        starts[axis] += part.shape[axis]
    return result


def gather(source: Tensor, indices: Tensor, axis: int) -> Tensor:
    shape = (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
    if source.size == 0:  # no index is in range, and the front end's check says so
        return full(shape, 0, source.dtype)
    return _node(ir.Gather(axis), (source, indices), shape, source.dtype)


def scatter(function: str, base: Tensor, indices: Tensor, values: Tensor, axis: int) -> Tensor:
    """`values` broadcast to the shape that `gather(base, indices, axis)` has."""
    if function not in SCATTERS or indices.dtype != INT64 or not 0 <= axis < base.rank:
        what = f"{base.type} at {indices.type} along axis {axis} by {function}"
        raise InvalidValue(located(f"cannot scatter into {what}"))
    if function == "replace":
        values = cast(values, base.dtype)
    elif values.dtype != base.dtype and (
        values.dtype in HALVES or not np.can_cast(base.dtype, values.dtype)
    ):
        raise InvalidType(located(f"cannot {function} {values.dtype} into {base.dtype}"))
    values = broadcast(values, (*base.shape[:axis], *indices.shape, *base.shape[axis + 1 :]))
    if values.size == 0:
        return base
    return _node(ir.Scatter(function, axis), (base, indices, values), base.shape, base.dtype)


def call(op: ir.CustomCall, args: Sequence[Tensor]) -> Tensor:
    types = [Type(all_fixed(a.shape), a.dtype) for a in args]
    results, name = op.operation._results(types), op.operation.name
    if op.result >= len(results):
        raise InvalidValue(located(f"{name} has no result {op.result}; they count from 0"))
    if op.epilogue and len(results) > 1:
        raise InvalidValue(located(f"{name} has several results, so it cannot take an epilogue"))
    return _node(op, args, *results[op.result])

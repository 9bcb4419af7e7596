"""The indices of `GatherND` and `ScatterND`, where they only spell out a slice.

PyTorch exports `x[..., 0] = v` as a scatter, at a concatenation of one `Range` for each axis.
"""

from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.onnx.known import fixed
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import from_bits
from eggtile.ir.sized import Extent, provably
from eggtile.ir.tensor import Tensor


def coordinates(indices: Any) -> list[Any]:
    """An array for each place along the last axis. One that was concatenated is as it was."""
    (count,) = fixed(indices._shape[-1:], "the length of an index")
    parts: dict[Any, Any] = {}
    t, column = read(indices), (*indices._shape[:-1], 1)
    while isinstance(t.op, ir.Update) and t.args[1].shape == column:
        parts.setdefault(t.op.starts[-1], new_array(build.reshape(t.args[1], column[:-1])))
        t = t.args[0]
    if not all(isinstance(at, int) for at in parts):
        parts.clear()
    return [parts[n] if n in parts else indices[..., n] for n in range(count)]


def as_slices(columns: list[Any], shape: tuple[Any, ...]) -> tuple[slice, ...] | None:
    """Slices of an array of this shape that pick the same elements in the same order."""
    slices, walked = [], []
    for column, n in zip(columns, shape, strict=False):
        if (run := _run(read(column))) is None:
            return None
        start, axis = run
        stop = start + (1 if axis is None else column._shape[axis])
        if not (provably(0, start) and provably(stop, n)):
            return None
        slices.append(slice(as_int(start), as_int(stop)))
        walked += [] if axis is None else [axis]
    long = [axis for axis, n in enumerate(columns[0]._shape) if n != 1] if columns else None
    return tuple(slices) if walked == long and len(slices) == len(columns) else None


def _run(t: Tensor) -> tuple[Any, int | None] | None:
    """Its first value and the axis along which it counts up by 1, or None for no such axis."""
    source = t.args[0] if isinstance(t.op, ir.View) else t
    if isinstance(source.op, ir.Scalar):
        return int(from_bits(source.op.bits, source.dtype)), None
    if (first := _first_of_count(source)) is None:
        return None
    if isinstance(t.op, ir.View):
        (along,) = (a for a, n in enumerate(source.shape) if n != 1)
        first, steps = first + t.op.map.offsets[along], t.op.map.steps[along]
    else:
        steps = tuple(int(n != 1) for n in t.shape)
    moving = [axis for axis, step in enumerate(steps) if step]
    return (first, moving[0]) if [steps[axis] for axis in moving] == [1] else None


def _first_of_count(t: Tensor) -> "Extent | None":
    """If it holds consecutive integers along its one long axis."""
    if sum(n != 1 for n in t.shape) != 1:
        return None
    if isinstance(t.op, ir.Constant) and (np.diff(values := t.op.value.ravel()) == 1).all():
        return int(values[0])
    return 0 if isinstance(t.op, ir.Iota) else None

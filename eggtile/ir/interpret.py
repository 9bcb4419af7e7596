"""What each term means, in NumPy. It folds constants, and is the oracle in tests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from eggtile.ir import tensor as ir
from eggtile.ir.dims import INT64_RANGE
from eggtile.ir.dtypes import NDArray, carrier, from_bits, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import IndexMap
from eggtile.ir.ops import FUNCTIONS
from eggtile.ir.sized import all_fixed, fixed
from eggtile.ir.tensor import Tensor


def evaluate(roots: Sequence[Tensor], inputs: Mapping[str, NDArray]) -> list[NDArray]:
    """The roots' values, which may share memory with each other, inputs and constants."""
    order = postorder(roots, lambda t: t.args)
    readers = Counter([*roots, *(a for t in order for a in t.args)])
    values: dict[Tensor, NDArray] = {}
    with np.errstate(all="ignore"):
        for t in order:
            value = _apply(t, [values[a] for a in t.args], inputs)
            values[t] = np.asarray(value).astype(t.dtype, copy=False)
            for a in t.args:
                readers[a] -= 1
                if not readers[a]:
                    del values[a]
    return [values[t] for t in roots]


def _apply(t: Tensor, args: list[NDArray], inputs: Mapping[str, NDArray]) -> object:
    def wide(x: NDArray) -> NDArray:
        return x.astype(carrier(x.dtype), copy=False)

    match t.op:
        case ir.Input(name):
            return inputs[name]
        case ir.Constant(value):
            return value
        case ir.Weight(recipe):
            return evaluate([recipe], inputs)[0]
        case ir.Scalar(bits):
            return from_bits(bits, t.dtype)
        case ir.Iota():
            return np.arange(fixed(t.size))
        case ir.Size(extent):
            return max(INT64_RANGE[0], min(fixed(extent), INT64_RANGE[1]))
        case ir.Cast() if isinstance(size := t.args[0].op, ir.Size) and kind(t.dtype) == "f":
            return float(fixed(size.extent))
        case ir.Blank():
            return np.zeros(all_fixed(t.shape), t.dtype)
        case ir.Map(function):
            return FUNCTIONS[function].numpy(*map(wide, args))
        case ir.Cast():
            return args[0]
        case ir.Reduce(function, axes):
            ufunc = getattr(np, function)
            return ufunc.reduce(args[0], axes, dtype=carrier(t.dtype), keepdims=True)
        case ir.Scan(function, axis):
            return getattr(np, function).accumulate(args[0], axis, dtype=t.dtype)
        case ir.Matmul():
            return np.matmul(*(x.astype(carrier(t.dtype), copy=False) for x in args))
        case ir.View(index_map):
            return _view(args[0], index_map)
        case ir.Reshape():
            return args[0].reshape(all_fixed(t.shape))
        case ir.Update(starts, steps):
            result = args[0].copy()
            spans = zip(starts, steps, args[1].shape, strict=True)
            result[tuple(slice(lo, lo + step * n, step) for lo, step, n in spans)] = args[1]
            return result
        case ir.Gather(axis):
            return np.take(args[0], args[1], axis)
        case ir.Scatter(function, axis):
            result, (_, indices, values) = args[0].copy(), args
            flat = values.reshape(*result.shape[:axis], indices.size, *result.shape[axis + 1 :])
            scatter(function, result, (*[slice(None)] * axis, indices.ravel()), flat)
            return result
        case ir.CustomCall(operation, result):
            return operation._evaluate(*args)[result]


def scatter(function: str, x: NDArray, index: Any, values: NDArray) -> None:
    """Combine `x[index]` with `values`, in place and in order."""
    if function == "replace":
        x[index] = values
    else:
        getattr(np, function).at(x, index, values)


def _view(x: NDArray, map: IndexMap) -> NDArray:
    bits = x.view(f"V{x.itemsize}")  # as_strided does not know bfloat16
    corner: Any = (*(slice(offset, None) for offset in map.offsets), ...)
    first = bits[corner]
    strides = [
        sum(fixed(row[b]) * stride for row, stride in zip(map.steps, x.strides, strict=True))
        for b in range(len(map.shape))
    ]
    return as_strided(first, all_fixed(map.shape), strides, writeable=False).view(x.dtype)

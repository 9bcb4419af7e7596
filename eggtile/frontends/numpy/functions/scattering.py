"""Functions that write through integer indices: `ufunc.at`, `put`, `bincount` and `histogram`."""

from typing import Any

import numpy as np

from eggtile.errors import InvalidIndex, InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.extents import new_shape
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    cast,
    check_cast,
    destination,
    implements,
    is_traced,
    new_array,
    read,
    result,
    supported,
)
from eggtile.frontends.numpy.functions.formulas import apply, truth
from eggtile.frontends.numpy.functions.indexing import combine_at, setitem
from eggtile.frontends.numpy.functions.picking import in_range, scatter
from eggtile.frontends.numpy.functions.taking import along_axis
from eggtile.frontends.requirements import require
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, kind
from eggtile.ir.ops import REDUCTIONS
from eggtile.ir.sized import varies

_OF_BOOLS = {
    "logical_or": "maximum",
    "bitwise_or": "maximum",
    "logical_and": "minimum",
    "bitwise_and": "minimum",
}


@implements(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    name, own = ufunc.__name__, destination(a).dtype
    if name not in (*REDUCTIONS, "subtract") and not (name in _OF_BOOLS and own == BOOL):
        raise Unsupported(
            located(
                f"{name}.at of {own} is not supported. Use add, subtract, multiply, maximum or "
                "minimum, or logical_or or logical_and on bools."
            )
        )
    values = read(b)  # NumPy makes an array of it, so a Python scalar is not weak here
    if name.startswith("logical"):
        values = truth(values)
    dtype = supported(ufunc.resolve_dtypes((own, values.dtype, None))[0])
    if dtype.kind == "c" and (own.kind != "c" or name not in ("add", "subtract")):
        raise Unsupported(located(f"{name}.at of complex numbers into {own} is not supported"))
    if name in ("add", "subtract", "multiply") and {kind(own), kind(dtype)} <= set("iu"):
        dtype = own  # they wrap around to the same bits
    values = cast(values, dtype)
    if name == "subtract":
        name, values = "add", apply("negative", values)
    elif name in _OF_BOOLS and dtype != BOOL:
        raise Unsupported(located(f"{name}.at of {dtype} is not supported. Use .astype(bool)."))
    combine_at(_OF_BOOLS.get(name, name), a, indices, values)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    x = read(destination(a))
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidValue(located(f"np.put's mode is 'raise', 'wrap' or 'clip', not {mode!r}"))
    if not is_traced(ind) and not isinstance(ind, np.ndarray):
        ind = np.asarray(ind, INT64)
    indices = (as_array(ind) if is_traced(ind) else ind).ravel()
    check_cast(indices.dtype, INT64, "safe")
    (count,) = read(indices).shape
    values = read(v if is_traced(v) else np.asarray(v, x.dtype), x.dtype)
    if count and x.size == 0:
        raise InvalidIndex(located("np.put cannot replace elements of an empty array"))
    if count == 0 or values.size == 0:
        return
    values = build.reshape(values, (values.size,))
    if values.size not in (1, count):  # they repeat as needed
        require(1, values.size, "value", "np.put needs some values")
        values = build.gather(values, apply("remainder", build.iota(count), values.size), 0)
    if mode != "raise" and varies(x.size):
        indices = as_array(indices)
    if mode != "raise":
        indices = indices.astype(INT64)
        indices = indices % a.size if mode == "wrap" else indices.clip(0, a.size - 1)
    safe = in_range(indices, 0, x.size, (count,))
    new = scatter(
        "replace", build.reshape(x, (x.size,)), [safe], build.broadcast(values, (count,)), 0
    )
    a._place.write(build.reshape(new, x.shape))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    a = destination(arr)
    if axis is None:
        flat = a.flatten()
        setitem(flat, along_axis(flat, indices, 0), values)
        a._place.write(build.reshape(read(flat), a._shape))
    else:
        setitem(a, along_axis(a, indices, axis), values)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    indices = read(x)
    if indices.rank != 1:
        raise InvalidValue(located(f"np.bincount takes one axis, not the shape {indices.shape}"))
    if kind(indices.dtype) == "f":
        raise InvalidType(located(f"np.bincount counts integers, not {indices.dtype}"))
    (length,) = new_shape(minlength)
    if not is_traced(x) and isinstance(length, int):
        length = len(np.bincount(x, minlength=length))
    if length == 0 and indices.size != 0:
        raise Unsupported(
            located(
                "the size of np.bincount(x) depends on the data. "
                "Pass minlength=, greater than every value."
            )
        )
    values = build.scalar(1, INT64) if weights is None else read(weights, FLOAT64)
    if weights is not None and values.shape != indices.shape:
        raise InvalidValue(located(f"weights of shape {values.shape} do not fit {indices.shape}"))
    why = f", but minlength fixes the size, so values must be at least 0 and less than {length}"
    require(indices.size, length * indices.size, "value", f"np.bincount got values{why}")
    safe = checked(cast(indices, INT64), 0, length - 1, "value", "np.bincount got ", why)
    return new_array(build.scatter("add", build.full((length,), 0, values.dtype), safe, values, 0))


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = as_array(a)
    even = np.ndim(bins) == 0
    if is_traced([bins, range]) or isinstance(bins, str) or (even and range is None):
        raise Unsupported(
            located(
                "np.histogram needs bins that are known while tracing. "
                "Pass their edges, or their number and a `range`."
            )
        )
    if weights is not None and as_array(weights)._shape != x._shape:
        raise InvalidValue(located(f"np.histogram needs weights of the shape {x._shape}"))
    x = x.astype("uint8") if x.dtype == BOOL else x
    edges = np.histogram_bin_edges(np.zeros(0, x.dtype), bins, range)
    count, table = len(edges) - 1, as_array(edges)
    low, high = range if even and range[0] != range[1] else edges[[0, -1]]
    inside = (x >= low) & (x <= high)
    if even:  # a guess, which rounding leaves at most one bin out
        x = np.where(inside, x.astype(edges.dtype), edges[0])
        guess = (x.astype(FLOAT64) - edges[0]) * (count / (float(edges[-1]) - float(edges[0])))
        at = guess.astype(INT64).clip(0, count - 1)
        below, above = (result(build.gather(read(table), read(i), 0)) for i in (at, at + 1))
        at = (at - (x < below) + (x >= above)).clip(0, count - 1)
    else:
        at = (x[..., None] >= edges[1:-1]).sum(-1)
    values = build.scalar(1, INT64) if weights is None else read(weights)
    wide = FLOAT64 if kind(values.dtype) == "f" else INT64
    spare = read(np.where(inside, at, count))  # a last bin takes what lies outside
    totals = build.scatter("add", build.full((count + 1,), 0, wide), spare, cast(values, wide), 0)
    counts = new_array(totals)[:-1].astype(values.dtype)
    return (counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts), edges

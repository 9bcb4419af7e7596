"""Functions that write through integer indices: `ufunc.at`, `put`, `bincount` and `histogram`."""

from typing import Any

import numpy as np

from eggtile.errors import InvalidIndex, InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.extents import new_shape
from eggtile.frontends.numpy.formulas import apply, truth
from eggtile.frontends.numpy.indexing import along_axis, combine_at, setitem
from eggtile.frontends.numpy.operands import (
    as_array,
    cast,
    check_cast,
    destination,
    implements,
    is_traced,
    new_array,
    read,
    supported,
)
from eggtile.frontends.numpy.picking import in_range, scatter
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
    if b is None:
        raise InvalidValue(located(f"{name}.at needs a second operand"))
    values = read(b)  # NumPy makes an array of it, so a Python scalar is not weak here
    if name.startswith("logical"):
        values = truth(values)
    dtype = supported(ufunc.resolve_dtypes((own, values.dtype, None))[0])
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
    if not is_traced(x) and not varies(length):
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

"""Functions that write through integer indices: `ufunc.at`, `put` and `put_along_axis`."""

from typing import Any

import numpy as np

from eggtile.errors import InvalidIndex, InvalidValue, Unsupported, located
from eggtile.frontends.numpy.arrays.operands import (
    as_array,
    cast,
    check_cast,
    destination,
    implements,
    is_traced,
    read,
    supported,
)
from eggtile.frontends.numpy.functions.formulas import apply, truth
from eggtile.frontends.numpy.functions.indexing import combine_at, setitem
from eggtile.frontends.numpy.functions.picking import gather, in_range, scatter
from eggtile.frontends.numpy.functions.taking import along_axis
from eggtile.frontends.requirements import require
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, INT64, kind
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
        values = gather(values, [apply("remainder", build.iota(count), values.size)], 0)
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

"""Seeing the narrow numbers that a wide tensor is made of.

`holders` takes a tensor and gives the narrow dtypes that hold all its values, as far as its
operations show. `retyped` gives the tensor in one of those, with no wide step on the way. For x of
uint8:

    np.pad(x.astype("int32"), 1).T     is held by uint8, int16 and uint16, as np.pad(x, 1).T
    x.astype("int32") - 128            is held by int16, as x.astype("int16") - 128
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BY_NAME, FLOAT32, HALVES, DType, NDArray, from_bits, kind, to_bits
from eggtile.ir.plateaus import plateaus
from eggtile.ir.tensor import Tensor

_BYTES = frozenset({BY_NAME["int8"], BY_NAME["uint8"]})
_INT16 = BY_NAME["int16"]
NARROW_INTEGERS = _BYTES | {_INT16, BY_NAME["uint16"]}
_DEPTH = 8  # operations that are looked through
_ARRANGES = ir.View | ir.Reshape | ir.Update

# So that all the products of one constant share its narrow copy.
_narrowed: WeakKeyDictionary[ir.Constant, ir.Constant | None] = WeakKeyDictionary()


def holders(t: Tensor, depth: int = _DEPTH) -> frozenset[DType]:
    """Integers are held only by integers, and floats by floats."""
    if kind(t.dtype) == "f":
        narrow = frozenset(HALVES)
        own = narrow & {t.dtype}
    else:
        narrow = NARROW_INTEGERS
        own = frozenset(dtype for dtype in narrow if np.can_cast(t.dtype, dtype))
    if not depth:
        return own
    match t.op:
        case ir.Weight(recipe):
            return holders(recipe, depth)
        case ir.Blank():
            return narrow
        case ir.Scalar(bits):
            value = from_bits(bits, t.dtype)
            with np.errstate(all="ignore"):
                return frozenset(d for d in narrow if float(value.astype(d)) == float(value))
        case ir.Cast() if _widens(t):
            return own | holders(t.args[0], depth - 1)
        case ir.Map("add" | "subtract") if kind(t.dtype) == "i" and not own:
            of_bytes = all(holders(a, depth - 1) & _BYTES for a in t.args)
            return frozenset([_INT16] if of_bytes else [])
        case ir.Map("where"):
            return own | narrow.intersection(*(holders(a, depth - 1) for a in t.args[1:]))
        case op if isinstance(op, _ARRANGES):
            return own | narrow.intersection(*(holders(a, depth - 1) for a in t.args))
    return own


def _widens(cast: Tensor) -> bool:
    source = cast.args[0].dtype
    if kind(cast.dtype) == "f":
        return source in HALVES and cast.dtype not in HALVES
    return kind(source) != "f" and bool(np.can_cast(source, cast.dtype))


def retyped(t: Tensor, dtype: DType, depth: int = _DEPTH) -> Tensor:
    """`t.astype(dtype)`, for one of its `holders`; or for any integers, which wrap."""
    if t.dtype == dtype:
        return t
    if depth and dtype.itemsize <= t.dtype.itemsize:
        match t.op:
            case ir.Weight(recipe):
                return replace(t, op=ir.Weight(retyped(recipe, dtype, depth)), dtype=dtype)
            case ir.Blank():
                return replace(t, dtype=dtype)
            case ir.Scalar(bits):
                op = ir.Scalar(to_bits(from_bits(bits, t.dtype), dtype))
                return replace(t, op=op, dtype=dtype)
            case ir.Cast() if _widens(t):
                return retyped(t.args[0], dtype, depth - 1)
            case ir.Map("where"):
                chosen = (retyped(a, dtype, depth - 1) for a in t.args[1:])
                return replace(t, args=(t.args[0], *chosen), dtype=dtype)
            case op if isinstance(op, _ARRANGES) or _is_wide_sum(t, dtype):
                args = tuple(retyped(a, dtype, depth - 1) for a in t.args)
                return replace(t, args=args, dtype=dtype)
    return Tensor(ir.Cast(), (t,), t.shape, dtype, t.line)


def quantised(t: Tensor, depth: int = _DEPTH) -> Tensor | None:
    """If it is floats that only widen and arrange narrower numbers, the same of those numbers."""
    match t.op:
        case ir.Weight(recipe) if found := quantised(recipe, depth):
            return replace(t, op=ir.Weight(found), dtype=found.dtype)
        case ir.View() | ir.Reshape() if depth and (found := quantised(t.args[0], depth - 1)):
            return replace(t, args=(found,), dtype=found.dtype)
        case ir.Cast() if t.dtype == FLOAT32 and (dtypes := holders(t.args[0])):
            return retyped(t.args[0], min(dtypes, key=lambda dtype: (dtype.itemsize, dtype.name)))
    return None


def as_narrow(t: Tensor) -> Tensor:
    """If it views a constant array of integers that a narrower dtype holds, the same as a view of
    the narrow array, widened."""
    if isinstance(t.op, ir.View | ir.Reshape):
        source = as_narrow(t.args[0])
        return t if source is t.args[0] else replace(t, args=(source,))
    if not isinstance(t.op, ir.Constant):
        return t
    if t.op not in _narrowed:
        _narrowed[t.op] = _narrowest(t.op.value)
    if (op := _narrowed[t.op]) is None:
        return t
    return replace(t, op=ir.Cast(), args=(replace(t, op=op, dtype=op.value.dtype),))


def _narrowest(value: NDArray) -> ir.Constant | None:
    least, most = int(value.min()), int(value.max())
    for dtype in (BY_NAME["int8"], BY_NAME["uint8"], _INT16):
        fits = np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max
        if fits and dtype.itemsize < value.itemsize and np.can_cast(dtype, value.dtype):
            return ir.Constant(narrow := value.astype(dtype), plateaus(narrow))
    return None


def _is_wide_sum(t: Tensor, dtype: DType) -> bool:
    is_sum = t.op in (ir.Map("add"), ir.Map("subtract")) and kind(t.dtype) == "i"
    return is_sum and dtype.itemsize < t.dtype.itemsize

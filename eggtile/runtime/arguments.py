"""From what callers pass to the arrays that code can use, or to an error that says why not."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.ma import MaskedArray

from eggtile.errors import InvalidType, InvalidValue, located
from eggtile.ir.dtypes import DType, NDArray, kind
from eggtile.ir.indexmap import FixedShape
from eggtile.ir.sized import all_fixed
from eggtile.ir.strides import Strided, strides_of
from eggtile.runtime import memory
from eggtile.runtime.compiled import Spec

_DLPACK_CPU = (1, 3)  # ordinary memory, and memory pinned by CUDA

# The kinds of dtype that a Python number takes on, as it does beside a NumPy array.
_NUMBERS = ((bool, "biufc"), (int, "iufc"), (float, "fc"), (complex, "c"))


def in_order(what: str, given: Mapping[str, Any], names: Collection[str]) -> list[Any]:
    """The values for `names`, when there are just those."""
    if len(given) == len(names) and all(map(given.__contains__, names)):
        return [given[name] for name in names]
    faults = [f"unknown {what} {name!r}" for name in given if name not in names]
    faults += [f"missing {what} {name!r}" for name in names if name not in given]
    listed = ", ".join(map(repr, names)) or "none"
    raise InvalidType(located(f"{', '.join(faults)}. The program's {what}s are {listed}."))


def merged(mapping: object, keywords: dict[str, Any]) -> Mapping[str, Any]:
    if mapping is None:
        return keywords
    if not isinstance(mapping, Mapping):
        raise InvalidType(
            located(
                "give inputs by name, as in program(x=a) or program({'x': a}), "
                f"not as a bare {type(mapping).__name__}"
            )
        )
    for name in keywords:
        if name in mapping:
            raise InvalidType(located(f"input {name!r} is given twice"))
    return {**mapping, **keywords}


def as_input(
    value: Any, spec: Spec, written: bool = False, strided: Strided | None = None
) -> NDArray:
    """The value as an ndarray in native byte order, which is dense or else has those strides. It is
    copied only if it must be."""
    if isinstance(value, np.generic):
        value = np.asarray(value)
    elif isinstance(value, int | float | complex):
        value = _number(value, spec)
    array = _array("input", value, spec)
    is_usable = array.dtype.isnative and (array.flags.behaved or not written)
    if strided:
        if is_usable and strides_of(array) == strided.strides:
            return array
        return strided.within(
            strided.spread(array, memory.allocator((strided.footprint,), spec.dtype)())
        )
    if is_usable and array.flags.c_contiguous:
        return array
    dense = memory.allocator(all_fixed(spec.shape), spec.dtype)()
    np.copyto(dense, array)
    return dense


def as_output(value: Any, spec: Spec) -> NDArray:
    """A writable ndarray on the value's own memory."""
    array = _array("output", value, spec)
    if not array.flags.writeable:
        raise InvalidValue(located(f"output {spec.name!r} is read-only"))
    return array


def _array(what: str, value: Any, spec: Spec) -> NDArray:
    array = value if type(value) is np.ndarray else _view(f"{what} {spec.name!r}", value)
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    check_type(what, array.shape, dtype, spec)
    return array


def check_type(what: str, shape: FixedShape, dtype: DType, spec: Spec) -> None:
    if dtype != spec.dtype:
        advice = " Convert it with .astype." if what == "input" else ""
        raise InvalidType(
            located(f"{what} {spec.name!r} must have dtype {spec.dtype}, not {dtype}.{advice}")
        )
    if shape != spec.shape:
        raise InvalidValue(
            located(f"{what} {spec.name!r} must have shape {spec.shape}, not {shape}")
        )


def _view(who: str, value: Any) -> NDArray:
    if isinstance(value, np.ndarray):
        if isinstance(value, MaskedArray):
            raise InvalidType(located(f"{who} is a masked array. Use its .filled() or its .data."))
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise InvalidType(located(f"{who} must be an array, not {type(value).__name__}"))
    if getattr(value, "is_neg", bool)():  # PyTorch would export it without its sign
        raise InvalidType(located(f"{who} is lazily negated. Pass its .resolve_neg()."))
    try:
        if value.__dlpack_device__()[0] in _DLPACK_CPU:
            return np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidType(located(f"{who} cannot be read through DLPack: {error}")) from error
    raise InvalidType(located(f"{who} is on a device. Move it to the CPU."))


def _number(value: Any, spec: Spec) -> NDArray:
    kinds = next(kinds for cls, kinds in _NUMBERS if isinstance(value, cls))
    if kind(spec.dtype) not in kinds:
        given = f"a Python {type(value).__name__}"
        raise InvalidType(located(f"input {spec.name!r} must have dtype {spec.dtype}, not {given}"))
    try:
        return np.array({"f": float, "c": complex}.get(kind(spec.dtype), int)(value), spec.dtype)
    except OverflowError:
        raise InvalidValue(
            located(f"input {spec.name!r} is out of the range of {spec.dtype}")
        ) from None

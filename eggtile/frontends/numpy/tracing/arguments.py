"""The arguments and results of a function: trees of tuples, lists, dicts and records."""

import dataclasses
import enum
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import plain
from eggtile.ir.dtypes import NDArray
from eggtile.ir.limits import MAX_NESTING, too_deep

# Values that a program is specialised for. They are hashable, and immutable or taken to be.
_FIXED = (
    int | str | bytes | type | range | enum.Enum | np.dtype | np.ufunc | types.NoneType
    | types.EllipsisType | types.FunctionType | types.BuiltinFunctionType | types.ModuleType
    | type(np.sum)
)  # fmt: skip

_WRAPPERS = 2  # that are put around a call's arguments, to walk them all as one tree

# Given an array of another library, it appends that to the inputs and describes it. Else None.
Foreign = Callable[[Any, list[Any]], Hashable]


class AlreadyTraced(Exception):
    """An argument is a traced array."""


def map_tree(function: Callable[[Any, str], Any], tree: Any, name: str = "", depth: int = 0) -> Any:
    """The tree with `function(leaf, name)` for each leaf, named like "params.w.0"."""
    if depth > MAX_NESTING + _WRAPPERS:
        raise too_deep()
    if isinstance(tree, dict):
        mapped = tree.copy()
        for key, item in tree.items():
            mapped[key] = map_tree(function, item, f"{name}.{key}", depth + 1)
        return mapped
    if isinstance(tree, tuple | list):
        items = [map_tree(function, x, f"{name}.{i}", depth + 1) for i, x in enumerate(tree)]
        return getattr(type(tree), "_make", type(tree))(items)
    if is_record(tree):
        return with_fields(type(tree), map_tree(function, fields(tree), name, depth))
    return function(tree, name)


def is_record(value: object) -> bool:
    """Whether it is an object that is no more than its attributes."""
    return type(value) is types.SimpleNamespace or dataclasses.is_dataclass(type(value))


def fields(record: Any) -> dict[str, Any]:
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    found = {f.name: getattr(record, f.name) for f in declared if hasattr(record, f.name)}
    return found | getattr(record, "__dict__", {})


def with_fields(kind: Any, values: Mapping[str, Any]) -> Any:
    """A record of this type. It is not initialised again, which could change the values."""
    record = kind.__new__(kind)
    for name, value in values.items():
        object.__setattr__(record, name, value)
    return record


def is_input(value: object) -> bool:
    """Whether a leaf is read when the program runs."""
    return isinstance(value, np.ndarray | float | np.generic) and not isinstance(value, str | bytes)


def memory_order(array: NDArray) -> tuple[int, ...] | None:
    """The transposition that makes the array dense, if there is one."""
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    if array.flags.f_contiguous:
        return tuple(range(array.ndim)[::-1])
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if array.transpose(order).flags.c_contiguous else None


def describe(
    values: Sequence[Any], inputs: list[NDArray], foreign: Foreign | None = None, depth: int = 0
) -> tuple[Hashable, ...]:
    """All that tracing can see of `values`. The program's inputs are appended to `inputs`."""
    key: list[Hashable] = []
    for value in values:
        kind: Any = type(value)
        if kind is np.ndarray and value.flags.c_contiguous:
            inputs.append(value)
            key.append((value.dtype, value.shape))
        elif kind is np.ndarray and value.flags.f_contiguous:
            inputs.append(value.T)
            key.append((value.dtype, value.shape, "F"))
        elif kind is float:
            inputs.append(np.array(value))
            key.append(kind)
        elif kind is int or kind is bool or kind is str:
            key.append((kind, value))
        else:
            key.append(_describe_other(value, inputs, foreign, depth))
    return tuple(key)


def _describe_other(
    value: Any, inputs: list[NDArray], foreign: Foreign | None, depth: int
) -> Hashable:
    kind: Any = type(value)
    if depth >= MAX_NESTING and isinstance(value, dict | tuple | list):
        raise too_deep()
    if isinstance(value, dict):
        keys = tuple(value)
        values = describe(tuple(value.values()), inputs, foreign, depth + 1)
        return kind, keys, tuple(map(type, keys)), values
    if isinstance(value, tuple | list):
        return kind, describe(value, inputs, foreign, depth + 1)
    if isinstance(value, np.ndarray):
        array = plain(value)
        order = memory_order(array)
        inputs.append(array if order is None else array.transpose(order))
        return array.dtype, array.shape, order
    if is_input(value):
        inputs.append(np.array(value))
        return (kind,)
    if isinstance(value, _FIXED):
        return kind, value
    if isinstance(value, slice):
        return kind, *(_bound(x) for x in (value.start, value.stop, value.step))
    if isinstance(value, Array):
        raise AlreadyTraced
    if is_record(value):
        return kind, _describe_other(fields(value), inputs, foreign, depth)
    if foreign and (key := foreign(value, inputs)):
        return key
    raise Unsupported(
        located(
            f"an argument of type {kind.__name__} is not supported. Pass arrays, numbers and "
            "strings, in tuples, lists, dicts and dataclasses, or bind it with functools.partial."
        )
    )


def _bound(bound: Any) -> int | None:
    return None if bound is None else int(bound)

"""What is called in place of Python's and NumPy's functions that would see through a stand-in."""

import copy
import dataclasses
import functools
import inspect
import itertools
import logging
import math
import operator
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.frontends.numpy.allocations.array import AllocatedArray, invoke
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of, operands, require_decided
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import folds, lists, sequences
from eggtile.frontends.numpy.control.choices import OneOf
from eggtile.frontends.numpy.control.written import as_if_written
from eggtile.frontends.numpy.following import attributes, complex_numbers, scalars, whole_numbers
from eggtile.frontends.numpy.following.operators import special
from eggtile.frontends.numpy.functions.mixed import tested_type
from eggtile.frontends.numpy.outside import questions, reports
from eggtile.frontends.numpy.outside.classes import ABSENT, names_in
from eggtile.frontends.numpy.outside.containers import Container
from eggtile.frontends.numpy.outside.numbers import as_number
from eggtile.frontends.numpy.outside.objects import new_object


def _follow(function: Any) -> Any:
    return current().world.follow(function)


def _is_instance(value: Any, kinds: Any, /) -> Any:
    if type(value) is OneOf:
        return value._map(lambda option: _is_instance(option, kinds))
    if issubclass(type(value), Array):
        return tested_type(value, lambda kind: issubclass(kind, kinds))
    return isinstance(value, kinds)


def _is_callable(value: Any, /) -> bool:
    require_decided(value)
    return callable(value)


def _type(value: Any, /, *parts: Any, **kwargs: Any) -> Any:
    return type(value, *parts, **kwargs) if parts else tested_type(value, lambda kind: kind)


def _id(value: Any, /) -> Any:
    require_decided(value)
    world = current().world
    origin = world.origin(value)
    return world.script.require_value(world.script.step("id({})", origin)) if origin else id(value)


def _length(value: Any, /) -> Any:
    """That of a list that grows is a count like any other."""
    model = model_of(value) if is_shell(value) else None
    if isinstance(model, Container) and model.cls is model.base:
        return model.length()
    array = value._operand() if type(value) is AllocatedArray else value
    if issubclass(type(array), Array) and array.ndim:
        return as_number(current().world, array.shape[0])
    method = special(value, "__len__")
    return operator.index(method()) if method else len(value)


def _measuring(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: as_number(current().world, invoke(function, *args, **kwargs))


def _get_attribute(owner: Any, name: str, default: Any = ABSENT, /) -> Any:
    try:
        return attributes.load(owner, name)
    except AttributeError:
        if default is ABSENT:
            raise
        return default


def _has_attribute(owner: Any, name: str, /) -> bool:
    return _get_attribute(owner, name, _has_attribute) is not _has_attribute


def _names(owner: Any, /) -> list[str]:
    is_namespace = issubclass(type(owner), type | types.ModuleType)
    return names_in(current().world, owner) if is_namespace else dir(owner)


def _members(owner: Any, predicate: Any = None) -> list[tuple[str, Any]]:
    found = ((name, _get_attribute(owner, name, None)) for name in _names(owner))
    return [(name, value) for name, value in found if not predicate or _follow(predicate)(value)]


def _replace(record: Any, /, **changes: Any) -> Any:
    given = (f.name for f in dataclasses.fields(record) if f.init and f.name not in changes)
    return _follow(record.__class__)(**{name: getattr(record, name) for name in given}, **changes)


def _copy(value: Any) -> Any:
    require_decided(value)
    if not is_shell(value):
        return copy.copy(value)
    if isinstance(model := model_of(value), Container):
        return copy.copy(model.open())
    return value.__copy__() if hasattr(value, "__copy__") else copy.copy(value)


def _is_scalar(element: Any) -> bool:
    require_decided(element)
    return element._scalar if isinstance(element, Array) else np.isscalar(element)


def _calling(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*map(_follow, args[:1]), *args[1:], **kwargs)


def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    if not holds_traced([arr]):
        return invoke(np.apply_along_axis, func1d, axis, arr, *args, **kwargs)
    return _each_row(func1d, axis, arr, args, kwargs)


@as_if_written
def _each_row(function: Any, axis: Any, array: Any, args: Any, kwargs: Any) -> Any:
    """As a loop, which is rolled if it is long."""
    rows = np.moveaxis(array, axis, -1)
    outer, axis = rows.shape[:-1], axis % array.ndim
    rows = rows.reshape(math.prod(outer), rows.shape[-1])
    if len(rows) == 0:
        raise ValueError("np.apply_along_axis has no rows to call the function on")
    first = np.asarray(function(rows[0], *args, **kwargs))
    out = np.empty_like(rows, first.dtype, shape=(len(rows), *first.shape))
    out[0] = first
    for i in range(1, len(rows)):
        out[i] = function(rows[i], *args, **kwargs)
    out = out.reshape((*outer, *first.shape))
    return np.moveaxis(out, range(len(outer), out.ndim), range(axis, axis + first.ndim))


def _reading_bytes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*operands(args), **kwargs)


def _reporting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: reports.report(current().world, function, *args, **kwargs)


def _logger(*args: Any, **kwargs: Any) -> Any:
    world = current().world
    return questions.cached(world, world.script.constant(logging.getLogger), *args, **kwargs)


def _ndarray(shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs.keys() - {"order"}:
        return np.ndarray(shape, dtype, *operands(args), **operands(kwargs))
    return invoke(np.zeros, shape, dtype, **kwargs)


def _from_iterable(iter: Any, dtype: Any, count: int = -1, **kwargs: Any) -> Any:
    items = _follow(list)(iter) if count < 0 else list(itertools.islice(iter, count))
    if lists.is_stacked(items):
        return _follow(np.array)(items, dtype)
    if holds_traced(items) and count <= len(items):
        return invoke(np.array, items, dtype)
    return invoke(np.fromiter, items, dtype, count, **kwargs)


_REPORTS = (print, warnings.warn, *(getattr(logging, level) for level in reports.LEVELS))
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **scalars.SUBSTITUTES,
    **whole_numbers.SUBSTITUTES,
    **complex_numbers.SUBSTITUTES,
    **sequences.SUBSTITUTES,
    **folds.substitutes(scalars.SUBSTITUTES),
    isinstance: _is_instance,
    callable: _is_callable,
    type: _type,
    id: _id,
    len: _length,
    getattr: _get_attribute,
    hasattr: _has_attribute,
    setattr: attributes.store,
    delattr: attributes.store,
    dir: _names,
    inspect.getmembers: _members,
    vars: lambda owner: attributes.load(owner, "__dict__"),
    object.__new__: lambda cls: new_object(current().world, cls),
    dataclasses.replace: _replace,
    copy.copy: _copy,
    logging.getLogger: _logger,
    np.isscalar: _is_scalar,
    np.ndarray: _ndarray,
    np.fromiter: _from_iterable,
    **{f: _measuring(f) for f in (np.shape, np.size)},
    **{f: _reporting(f) for f in _REPORTS},
    **{f: _calling(f) for f in (map, filter, functools.reduce, itertools.starmap)},
    np.apply_along_axis: _calling(_apply_along_axis),
    np.fromfunction: _calling(functools.partial(invoke, np.fromfunction)),
    **{f: _reading_bytes(f) for f in (bytes, bytearray, memoryview)},
}
# By id, as not all that can be called can be hashed.
SUBSTITUTES = {id(function): ours for function, ours in _SUBSTITUTES.items()}

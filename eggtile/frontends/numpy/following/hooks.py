"""Following a traced function into all that it calls, to catch what NumPy does not dispatch.

The user's functions run as rewritten copies, and libraries' functions are called by `invoke`. The
hooks do nothing outside a trace, so a closure that outlives one is the function that was written.
"""

import functools
import itertools
import math
import operator
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import specimen
from eggtile.frontends.numpy.arrays.proxies import leaves, operands
from eggtile.frontends.numpy.arrays.state import ACTIVE, Trace
from eggtile.frontends.numpy.following import draws, effects, rewriting, scalars
from eggtile.frontends.numpy.following.made import Made, adopted, invoke, release
from eggtile.frontends.numpy.following.routing import holds_traced
from eggtile.frontends.numpy.tracing.arguments import map_tree

_LIBRARIES = ("numpy", "scipy", "ml_dtypes")
_DRAWING = ("numpy", "scipy", "random", "_random")
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_INSTALLED = ("site-packages", "dist-packages")
_GRIDS = {type(x) for x in (np.mgrid, np.ogrid, np.r_, np.c_)}


@contextmanager
def following(function: Callable[..., Any], budget: float) -> Iterator[Trace]:
    """A trace of the function, within which to `call` it."""
    trace = Trace(_module(getattr(function, "func", function)).partition(".")[0], budget)
    token = ACTIVE.set(trace)
    try:
        yield trace
    finally:
        ACTIVE.reset(token)
        release(trace)


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Its results hold no `Made`."""
    return map_tree(lambda leaf, _: operands(leaf), followed(function)(*args, **kwargs))


def inlined(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A jitted function's call on expressions."""
    with following(function, math.inf):
        return call(function, args, kwargs)


def followed(function: Any) -> Any:
    """What to call, when the traced function calls this."""
    if (trace := ACTIVE.get()) is None or not callable(function):
        return function
    kind = type(function)
    if id(function) in _SUBSTITUTES:
        return _SUBSTITUTES[id(function)]
    if kind is functools.partial:
        return kind(followed(function.func), *function.args, **function.keywords)
    if kind is types.BuiltinMethodType and type(function.__self__) is np.ndarray:
        return functools.partial(invoke, getattr(np.ndarray, function.__name__), function.__self__)
    module = _module(function)
    package = module.partition(".")[0]
    if kind is types.FunctionType:
        return _function(function, trace)
    if package in _DRAWING and (guarded := draws.guarded(function, module, trace)):
        return guarded
    if package in _LIBRARIES:
        return functools.partial(invoke, function)
    if kind is types.MethodType:
        inner = followed(function.__func__)
        return function if inner is function.__func__ else kind(inner, function.__self__)
    if issubclass(kind, type):
        return _constructor(function)
    if type(method := _special(kind, "__call__")) is types.FunctionType:
        return followed(types.MethodType(method, function))
    if package in sys.stdlib_module_names or kind.__module__ == "functools":
        return function
    return functools.partial(invoke, function)  # compiled code, which takes only plain arrays


def _module(function: Any) -> str:
    kind = type(function)
    if kind is types.BuiltinMethodType and function.__module__ is None:
        return type(function.__self__).__module__
    if kind is types.MethodDescriptorType:
        return str(function.__objclass__.__module__)
    return kind.__module__ if kind is np.ufunc else str(getattr(function, "__module__", ""))


def _special(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _function(function: types.FunctionType, trace: Trace) -> Any:
    file = function.__code__.co_filename
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    installed = any(folder in file for folder in _INSTALLED)
    if package == "eggtile":
        return function
    if package in _LIBRARIES or (file.startswith(_STANDARD) and not installed):
        wrapped = getattr(function, "__wrapped__", None)
        if wrapped is not None and not _module(wrapped).startswith(_LIBRARIES):
            return _decorated(function, wrapped)
        return functools.partial(invoke, function) if package in _LIBRARIES else function
    if installed and package != trace.package:
        return functools.partial(_installed, function)
    if (copy := rewriting.rewritten(function, _HOOKS)) is not function:
        effects.note_variables(function, trace)
    return copy


def _decorated(function: types.FunctionType, wrapped: Any) -> Any:
    """A library's decorator, such as np.errstate, around the user's function."""

    def replaced(cell: types.CellType) -> types.CellType:
        try:
            found = cell.cell_contents is wrapped
        except ValueError:  # it is empty
            found = False
        return types.CellType(followed(wrapped)) if found else cell

    closure = function.__closure__ and tuple(map(replaced, function.__closure__))
    return rewriting.copy(function, function.__code__, closure)


def _installed(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Another package runs as it is, unless it is given traced arrays."""
    if holds_traced(leaves((args, kwargs))):
        return rewriting.rewritten(function, _HOOKS)(*args, **kwargs)
    return invoke(function, *args, **kwargs)


def _constructor(cls: Any) -> Any:
    init = _special(cls, "__init__")
    if type(init) is not types.FunctionType or type(cls).__call__ is not type.__call__:
        return cls
    if (inner := followed(init)) is init:
        return cls

    def construct(*args: Any, **kwargs: Any) -> Any:
        made = cls.__new__(cls, *args, **kwargs)
        if isinstance(made, cls):
            (inner if type(made) is cls else type(made).__init__)(made, *args, **kwargs)
        return made

    return construct


def _owner(name: str, value: Any) -> Any:
    kind = type(value)
    if kind is types.ModuleType or kind is Array or kind is Made or ACTIVE.get() is None:
        return value
    found = _special(kind, name)
    if (
        type(found) is not property
        or type(_special(kind, "__getattribute__")) is types.FunctionType
    ):
        return value
    if (getter := followed(found.fget)) is found.fget or hasattr(kind, "__getattr__"):
        return value
    return types.SimpleNamespace(**{name: getter(value)})


class _Setter:
    """Stands for an object while one of its properties is assigned to."""

    def __init__(self, setter: Callable[[Any], None]) -> None:
        vars(self)["setter"] = setter

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)["setter"](value)


def _assigned(name: str, owner: Any) -> Any:
    found, setter = (_special(type(owner), x) for x in (name, "__setattr__"))
    if type(found) is property and found.fset and setter is object.__setattr__:
        return _Setter(functools.partial(followed(found.fset), owner))
    return effects.note_attribute(name, owner)


class _Subscripted:
    """A plain array, or np.mgrid or its kin, whose subscript may be traced."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, index: Any) -> Any:
        if type(self.value) in _GRIDS:
            return invoke(type(self.value).__getitem__, self.value, index)
        return invoke(operator.getitem, self.value, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        invoke(operator.setitem, self.value, index, value)


def _container(assigned: bool, value: Any) -> Any:
    if (trace := ACTIVE.get()) is None:
        return value
    kind = type(value)
    if kind is np.ndarray or kind is np.memmap or kind in _GRIDS:
        return _Subscripted(value)
    if issubclass(kind, list | dict):
        if assigned:
            return effects.Items(value, trace)
        trace.reads[id(value)] += 1
    return effects.note_write(value) if assigned else value


def _is_instance(value: Any, kinds: Any, /) -> bool:
    if isinstance(value, Array) and not isinstance(value, kinds):
        return isinstance(_example(value), kinds)
    return isinstance(value, kinds)


def _example(value: Array) -> Any:
    return specimen(value)[0] if value._scalar and not value._weak else specimen(value)


def _is_scalar(element: Any) -> bool:
    return element._scalar if isinstance(element, Array) else np.isscalar(element)


def _calling(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*map(followed, args[:1]), *args[1:], **kwargs)


def _reading_bytes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*operands(args), **kwargs)


def _ndarray(shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs.keys() - {"order"}:
        return np.ndarray(shape, dtype, *operands(args), **operands(kwargs))
    return invoke(np.zeros, shape, dtype, **kwargs)


def _from_iterable(iter: Any, dtype: Any, count: int = -1, **kwargs: Any) -> Any:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if holds_traced(items) and count <= len(items):
        return invoke(np.array, items, dtype)
    return invoke(np.fromiter, items, dtype, count, **kwargs)


_SUBSTITUTES: dict[int, Callable[..., Any]] = {
    **{id(function): ours for function, ours in scalars.SUBSTITUTES.items()},
    id(isinstance): _is_instance,
    id(setattr): lambda owner, name, value: setattr(_assigned(name, owner), name, value),
    id(np.isscalar): _is_scalar,
    id(np.ndarray): _ndarray,
    id(np.fromiter): _from_iterable,
    **{id(f): _calling(f) for f in (map, functools.reduce, itertools.starmap)},
    **{
        id(f): _calling(functools.partial(invoke, f))
        for f in (np.apply_along_axis, np.fromfunction)
    },
    **{id(f): _reading_bytes(f) for f in (bytes, bytearray, memoryview)},
}
_HOOKS = rewriting.Hooks(followed, _container, adopted, _owner, _assigned, effects.note_write)

"""Calls with traced arguments that NumPy's protocols would not bring to us, or not in full."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from eggtile.errors import Error, InvalidAttribute, Unsupported, forget, refusals
from eggtile.frontends.numpy import library
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS, Array, dispatch, is_complex
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.operands import is_traced, read, result, supported, traced
from eggtile.frontends.numpy.arrays.proxies import Proxy, leaves, operands, resolved
from eggtile.frontends.numpy.arrays.refusals import reported
from eggtile.frontends.numpy.arrays.runtime_int import RuntimeInt
from eggtile.frontends.numpy.functions.special import composition
from eggtile.frontends.numpy.library.naming import LIBRARIES
from eggtile.frontends.numpy.outside.packages import module_of
from eggtile.frontends.statements import RECORDER

_ARRAY_NAMES = ("a", "ary", "m", "v", "val", "x")  # in NumPy's signatures


def holds_traced(values: Iterable[Any]) -> bool:
    return any(isinstance(x._operand() if isinstance(x, Proxy) else x, Array) for x in values)


def call_traced(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    name = getattr(function, "__name__", type(function).__name__)
    if function is operator.getitem or function is operator.setitem:
        return _subscript(function, *args)
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        count = {"at": 0, "reduce": 1, "accumulate": 1}.get(name, 2)
        return function(*map(_stacked, args[:count]), *args[count:], **kwargs)
    if getattr(function, "__objclass__", None) is np.ndarray:
        (receiver,), _ = resolved(function, None, args[:1], {})
        return getattr(reported(name, traced, receiver), name)(*args[1:], **kwargs)
    if isinstance(function, type) and issubclass(function, np.generic):
        return reported(name, _converted, function, *operands(args))
    module, given = getattr(function, "__module__", None) or "", (args, kwargs)
    if isinstance(function, type) or hasattr(function, "__name__"):  # else it may not be hashable
        if function in IMPLEMENTATIONS:
            kept = {k: v for k, v in kwargs.items() if k not in ("like", "subok", "device")}
            if args and _starts_with_array(IMPLEMENTATIONS[function]):
                args = (reported(name, traced, args[0]), *args[1:])
            return dispatch(function, f"{module}.{name}", *args, **kept)
        args, kwargs = resolved(function, None, args, kwargs)
    if module == "_operator":
        args = tuple(map(_stacked, args))
    if not (module or module_of(function)).startswith(LIBRARIES):
        for x in leaves(operands((args, kwargs))):
            if isinstance(x, RuntimeInt) and module != "_operator":  # it may be taken for an array
                x._refuse()
        return function(*args, **kwargs)
    if (composed := composition(function)) and not any(map(is_complex, leaves((args, kwargs)))):
        try:
            return reported(name, composed, *args, **kwargs)
        except Unsupported as refusal:
            forget(refusal)
    is_dispatched = hasattr(function, "_implementation") or module.startswith("numpy.random")
    is_written_in_numpy = module.startswith("numpy") and not is_dispatched
    if is_written_in_numpy and (value := _through(function, args, kwargs)) is not NotImplemented:
        return value
    return library.call(function, *given)


def _through(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Run a library's own Python on traced arrays. If that cannot be done, it has stated nothing,
    and gives NotImplemented."""
    given = [x for x in leaves(operands((args, kwargs))) if isinstance(x, Array)]
    for x in given:
        if isinstance(x, RuntimeInt):  # it may be taken for an array
            x._refuse()
    buffers = [part._place.buffer for x in given for part in x._parts]
    stated = recorder.stated if (recorder := RECORDER.get()) else []
    count, writes = len(stated), [buffer.assignments for buffer in buffers]
    with refusals():
        try:
            return function(*args, **kwargs)
        except (Unsupported, InvalidAttribute, ValueError) as error:
            # Its own test of an argument's type may turn down a stand-in.
            is_ours = isinstance(error, Error) and not isinstance(
                error, Unsupported | InvalidAttribute
            )
            if is_ours or writes != [buffer.assignments for buffer in buffers]:
                raise
    del stated[count:]
    return NotImplemented


def _stacked(x: Any) -> Any:
    """NumPy does not look inside a list for an operand that is ours."""
    return reported("array", traced, x) if isinstance(x, list | tuple) and is_traced(x) else x


@functools.cache
def _starts_with_array(implementation: Callable[..., Any]) -> bool:
    """NumPy's protocol gives such a function a traced array. We may have a list or a plain one."""
    first = next(iter(inspect.signature(implementation).parameters.values()))
    unannotated = first.annotation is first.empty and first.name in _ARRAY_NAMES
    return unannotated or first.annotation is Array


def _subscript(function: Any, array: Any, index: Any, *value: Any) -> Any:
    if value:
        return dispatch(function, "setitem", array, index, *value)
    items = [x for x in leaves(operands(index)) if isinstance(x, Array)]
    gives_view = all(x._scalar or isinstance(x, Dimension) for x in items)
    if gives_view and hasattr(type(array), "_source"):
        array = array._source()
    return reported("getitem", traced, array)[index]


def _converted(kind: type, value: Any) -> Array:
    """np.float32(x) and its kin."""
    dtype = supported(kind)
    if isinstance(value, Array) and value.ndim:
        converted: Array = value.astype(dtype, copy=False)
        return converted
    return result(read(value, dtype))

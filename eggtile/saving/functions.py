"""Pickles of jitted functions. No code travels: the receiver compiles for its own machine.

Pickles name `_blank`, `_fill` and `Jitted._carrier`, so those names and their arguments stay.
"""

import copy
import hashlib
import io
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle

from eggtile.errors import Unsupported, located
from eggtile.frontends.declarations import Varying
from eggtile.jit import Jitted
from eggtile.saving import description
from eggtile.saving.pickling import arrivals
from eggtile.targets import Target


def reduce(wrapper: Jitted) -> str | tuple[Any, ...]:
    """By name if the receiver can import it, as a function is, and otherwise by value."""
    if _importable(wrapper):
        return str(vars(wrapper)["__qualname__"])
    source = wrapper._carrier if _named(wrapper) else None
    state = source, None if source else wrapper._fn, _settings(wrapper), _digest(wrapper)
    return _blank, (), state, None, None, _fill


def reduce_method(method: types.MethodType) -> tuple[Any, ...]:
    """As Python's own methods are: the object and a name."""
    for kind in type(method.__self__).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, Jitted) and member._fn is method.__func__:
                return getattr, (method.__self__, name)
    raise Unsupported(located(f"cannot pickle {method!r}, which its class no longer has"))


def deep_copy(wrapper: Jitted, memo: dict[int, Any]) -> Jitted:
    """A function is its own copy. A bound method, or another object, is copied."""
    if isinstance(wrapper._fn, types.FunctionType):
        return wrapper
    memo[id(wrapper)] = new = _blank()
    _start(new, copy.deepcopy(wrapper._fn, memo), _settings(wrapper))
    return new


def carrier(wrapper: Jitted) -> Callable[[], tuple[Jitted, Any]]:
    """Stands in for a decorated function, whose own name leads to the wrapper and not to it. So
    `pickle` can send this by name, and cloudpickle by value."""
    fn = wrapper._fn

    def carry() -> tuple[Jitted, Any]:
        return wrapper, fn

    carry.__module__, carry.__qualname__ = fn.__module__, f"{fn.__qualname__}._carrier"
    return carry


def _named(wrapper: Jitted) -> bool:
    """Whether its name leads to it."""
    found = sys.modules.get(wrapper.__module__)
    for part in vars(wrapper).get("__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is wrapper  # type: ignore[comparison-overlap]


def _importable(wrapper: Jitted) -> bool:
    by_value = ("__main__", *cloudpickle.list_registry_pickle_by_value())
    return _named(wrapper) and not any(
        f"{wrapper.__module__}.".startswith(f"{module}.") for module in by_value
    )


def _settings(wrapper: Jitted) -> tuple[Any, ...]:
    options, varying = wrapper._variants.options, wrapper._variants.varying
    return description.options_to_data(options), options.operations, varying and varying.given


class _Contents(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles for `_digest`, which must not itself ask for digests."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Jitted) and not _importable(value):
            return _blank, (), (value._fn, _settings(value))
        return super().reducer_override(value)


def _digest(wrapper: Jitted) -> str | None:
    """The same for functions that may share their programs: equal in code and captured values."""
    if isinstance(wrapper._fn, types.FunctionType):
        with suppress(Exception):  # whatever a captured object raises; `pickle` does not send it
            _Contents(file := io.BytesIO()).dump(wrapper)
            return hashlib.sha256(file.getbuffer()).hexdigest()
    return None


def _blank() -> Jitted:
    """It is filled in afterwards, as its function or its class may refer back to it."""
    return object.__new__(Jitted)


def _fill(wrapper: Jitted, state: tuple[Any, ...]) -> None:
    source, fn, settings, digest = state
    named, fn = source() if source else (wrapper, fn)
    _start(wrapper, fn, settings)
    if named is not wrapper:
        wrapper._variants = named._variants
    elif digest:
        wrapper._variants = arrivals.get(digest, 0, lambda: wrapper._variants)


def _start(wrapper: Jitted, fn: Any, settings: tuple[Any, ...]) -> None:
    asked, operations, dims = settings
    options = description.options_from_data(asked, Target(asked["target"]), operations=operations)
    Jitted.__init__(wrapper, fn, options, None if dims is None else Varying(dims))

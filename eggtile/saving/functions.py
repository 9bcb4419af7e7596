"""Pickles of jitted functions. No code travels: the receiver compiles for its own machine.

Pickles name `_blank`, `_fill` and `Jitted._carrier`, so those names and their arguments stay.
"""

import hashlib
import io
import sys
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import cloudpickle

from eggtile.errors import Unsupported, located
from eggtile.frontends.declarations import Varying
from eggtile.jit import BoundMethod, Jitted, UnboundMethod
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


def reduce_bound(method: BoundMethod) -> tuple[Any, ...]:
    """As Python's own methods are: the object and a name."""
    holder = method.__self__  # of a class method, the class
    classes = (*(holder.__mro__ if isinstance(holder, type) else ()), *type(holder).__mro__)
    return getattr, (holder, _name_of(method.__func__, classes))


def reduce_unbound(method: UnboundMethod) -> tuple[Any, ...]:
    return getattr, (method._owner, _name_of(method._fn, method._owner.__mro__))


def _name_of(fn: Callable[..., Any], classes: Iterable[type]) -> str:
    for kind in classes:
        for name, member in vars(kind).items():
            member = member.__func__ if isinstance(member, classmethod) else member
            if isinstance(member, Jitted) and member._fn is fn:
                return name
    raise Unsupported(located(f"cannot pickle {fn!r}, which its class no longer has"))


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
    options, varying = wrapper._traces.options, wrapper._traces.varying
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
    asked, operations, dims = settings
    options = description.options_from_data(asked, Target(asked["target"]), operations=operations)
    Jitted.__init__(wrapper, fn, options, None if dims is None else Varying(dims))
    if named is not wrapper:
        wrapper._traces = named._traces
    elif digest:
        wrapper._traces = arrivals.get(digest, 0, lambda: wrapper._traces)

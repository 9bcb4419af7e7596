"""Arguments that stand for a plain or a traced array, and which of the two a call is given."""

import functools
import inspect
import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eggtile.ir.limits import MAX_NESTING, too_deep

IN_PLACE = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor",
    "lshift", "rshift",
)  # fmt: skip

# The argument that a function writes to, where that is not `out`.
_WRITES: dict[object, int] = {
    **{getattr(operator, f"i{name}"): 0 for name in IN_PLACE},
    **dict.fromkeys([operator.setitem, np.ndarray.fill, np.ndarray.put, np.copyto], 0),
    **dict.fromkeys([np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal], 0),
    **dict.fromkeys([np.ndarray.sort, np.ndarray.partition], 0),
    np.ufunc.at: 1,
}


class Proxy:
    """Stands for an array or a number, which is plain or traced as its use requires."""

    __slots__ = ()

    def _operand(self) -> Any:
        """The array to read: a plain one for as long as its values are known."""
        raise NotImplementedError

    def _destination(self) -> Any:
        """The array to write traced values to."""
        raise NotImplementedError


class Spread:
    """An item of a list that stands for many."""

    def _call(self) -> tuple[Any, ...]:
        """A function that gives the real items at each call, and then its traced arguments."""
        raise NotImplementedError


class Choice:
    """One of some unlike values. A traced int has its number."""

    __slots__ = ("_options", "_way")

    def __init__(self, way: Any, options: Sequence[Any]) -> None:
        self._way, self._options = way, options


def require_decided(value: Any) -> None:
    """Before a use that would take a `Choice` for an object like any other."""
    if issubclass(type(value), Choice):
        bool(value)  # which refuses


class Shell:
    """An empty proxy for an object that is no array. It passes everything to its `ObjectModel`."""

    __slots__ = ("__weakref__", "_model")

    def __getattribute__(self, name: str) -> Any:
        return model_of(self).getattr(name)

    def __setattr__(self, name: str, value: Any) -> None:
        model_of(self).setattr(name, value)

    def __delattr__(self, name: str) -> None:
        model_of(self).delattr(name)


def model_of(shell: Any) -> Any:
    return object.__getattribute__(shell, "_model")


def is_shell(value: Any) -> bool:
    return issubclass(type(value), Shell)


def is_closed(value: Any) -> bool:
    return type(value) is deque or is_shell(value)


def opened(value: Any, depth: int = 0) -> Any:
    """An argument with real lists and dicts in place of their shells, and of deques."""
    if depth > MAX_NESTING:
        raise too_deep()
    if is_shell(value):
        value = model_of(value).contents()
    if type(value) is deque:
        value = list(value)
    if is_shell(value) or not any(map(is_closed, leaves(value))):
        return value
    if type(value) is dict:
        return {key: opened(item, depth + 1) for key, item in value.items()}
    items = [opened(item, depth + 1) for item in value]
    return items if isinstance(value, list) else tuple(items)


def leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """What an argument holds, if it is a sequence, a slice or keywords."""
    if issubclass(type(value), list | tuple):
        if depth > MAX_NESTING:
            raise too_deep()
        for item in value:
            if type(item) not in (int, float):
                yield from leaves(item, depth + 1)
    elif type(value) is slice:
        yield from (value.start, value.stop, value.step)
    elif type(value) is dict:
        yield from leaves([*value.values()], depth)
    else:
        yield value


def operands(value: Any, method: str = "_operand") -> Any:
    """`value` without proxies. Whatever holds none is left as it is."""
    if issubclass(type(value), Proxy):
        return getattr(value, method)()
    if not any(issubclass(type(leaf), Proxy) for leaf in leaves(value)):
        return value
    if type(value) is slice:
        return slice(*operands((value.start, value.stop, value.step)))
    if type(value) is dict:
        return {key: operands(item, method) for key, item in value.items()}
    items = [operands(item, method) for item in value]
    return items if isinstance(value, list) else tuple(items)


def resolved(
    function: object,
    implementation: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a traced call of NumPy's `function`."""
    given, named = list(args), dict(kwargs)
    at = _WRITES.get(function, _position_of_out(implementation))
    # Destinations go first: an operand may be a view of one.
    if at is not None and at < len(given):
        given[at] = operands(given[at], "_destination")
    if "out" in named:
        named["out"] = operands(named["out"], "_destination")
    return tuple(operands(given)), operands(named)


def writes_to_first(function: object) -> bool:
    return isinstance(function, Hashable) and _WRITES.get(function) == 0


@functools.cache
def _position_of_out(implementation: Callable[..., Any] | None) -> int | None:
    parameters = inspect.signature(implementation).parameters.values() if implementation else ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names.index("out") if "out" in names else None

"""The real type of a shell, which has the special methods of the class that the shell claims."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eggtile.frontends.numpy.arrays.proxies import Shell, model_of
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.outside.classes import (
    ABSENT,
    raw_lookup,
)

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"
_PROTOCOLS = """
    eq ne lt le gt ge hash bool len getitem setitem delitem contains iter next reversed call neg pos
    abs invert int float complex index round trunc floor ceil repr str format bytes enter exit get
    set delete fspath dir array array_ufunc array_function
"""
# Python looks for these on an object's real type.
_SPECIAL = [
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _PROTOCOLS.split()),
]
_SHELLS: weakref.WeakKeyDictionary[type, dict[tuple[str, ...], type]] = weakref.WeakKeyDictionary()


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda shell, /, *args, **kwargs: model_of(shell).special(name)(*args, **kwargs)


def _maker(cls: Callable[[], Any]) -> Callable[..., Any]:
    """For a library's `type(value)(...)`."""
    return lambda _, /, *args, **kwargs: current().world.follow(cls())(*args, **kwargs)


def shell_type(cls: type) -> type:
    found = {name: raw_lookup(cls, name) for name in _SPECIAL}
    names = tuple(name for name, method in found.items() if method is not ABSENT)
    known = _SHELLS.setdefault(cls, {})
    if names not in known:
        body: dict[str, Any] = {n: None if found[n] is None else _forwarding(n) for n in names}
        body |= {"__slots__": (), "__module__": __name__, "__new__": _maker(weakref.ref(cls))}
        if hasattr(cls, "__dataclass_fields__"):  # `dataclasses` asks the real type
            body["__dataclass_fields__"] = cls.__dataclass_fields__
        known[names] = type(cls.__name__, (Shell,), body)
        for protocol in (Sequence, Mapping):  # so does `match`
            if issubclass(cls, protocol):
                protocol.register(known[names])
    return known[names]

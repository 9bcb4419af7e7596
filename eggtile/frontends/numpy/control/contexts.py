"""A library's context manager, such as `np.errstate`, around code that is run down several ways.

Each way leaves the `with` by itself, and none does if tracing fails between two stations. So the
manager's `__exit__`, which lies on the stack, is wrapped: it is surely called, and only once.
"""

import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.proxies import is_shell
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.control.resumable import Stop, stack_name

_ONLY_SETTINGS = (np.errstate, warnings.catch_warnings)


class _Exit:
    def __init__(self, method: types.MethodType) -> None:
        self._method, self._has_run = method, False
        current().undoing.callback(self._close)

    def __call__(self, *error: Any) -> Any:
        if not self._has_run:
            self._has_run = True
            return self._method(*error)
        return self.renewed()(*error)

    def renewed(self) -> Callable[..., Any]:
        """Once it has run, it is like any other that has, so ways from many trips can merge."""
        if not self._has_run:
            return self
        if not isinstance(self._method.__self__, _ONLY_SETTINGS):
            raise Unsupported(located("this leaves a `with` early, as traced values decide"))
        return _nothing

    def _close(self) -> None:
        if not self._has_run:
            self(None, None, None)


def _nothing(*error: Any) -> None:
    pass


def with_exits_renewed(values: dict[str, Any]) -> dict[str, Any]:
    return {name: x.renewed() if type(x) is _Exit else x for name, x in values.items()}


def with_exits_wrapped(stop: Stop) -> Stop:
    stack = map(stack_name, range(stop.station.depth))
    exits = {x: _Exit(stop.values[x]) for x in stack if _is_librarys_exit(stop.values.get(x))}
    return Stop(stop.station, stop.values | exits) if exits else stop


def _is_librarys_exit(x: Any) -> bool:
    if type(x) is not types.MethodType or is_shell(x.__self__) or is_shell(x.__func__):
        return False
    code = getattr(x.__func__, "__code__", None)
    return code is not None and code.co_name == "__exit__" and not is_followed(code)

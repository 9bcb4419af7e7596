"""Stand-ins for what cannot be looked into: a library's objects, iterators, compiled functions.

Its attributes can be read. A numeric library's object can also be *asked*, as in `frame["a"]`,
`series.to_numpy()` or `spline(t)`: the call is a step of the script, and so is made every time.
Where that will not do, it is pinned as an array is.
"""

import inspect
import io
import logging
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from eggtile.frontends.numpy import library
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE, leaves, opened
from eggtile.frontends.numpy.arrays.state import untraced
from eggtile.frontends.numpy.library.arguments import needs_step
from eggtile.frontends.numpy.library.draws import is_generator
from eggtile.frontends.numpy.library.objects import Method
from eggtile.frontends.numpy.outside import draws, reports
from eggtile.frontends.numpy.outside.classes import ABSENT
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.frontends.numpy.outside.packages import ASKED, is_impure, package_of, unknown
from eggtile.frontends.numpy.outside.questions import ask, changed, known, made_at_each_call
from eggtile.frontends.numpy.outside.script import Variable

_CHANGING = {"setitem", "delitem", "next", "enter", "exit", "get", "set", "delete"}
_CHANGING |= {f"i{name}" for name in IN_PLACE}
_VALUES: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (len, bool, int, float, complex, hash, repr, str, format, operator.index)
}


class Opaque(ObjectModel):
    variable: Variable

    def special(self, name: str) -> Any:
        name, world = name.strip("_"), self.world
        if name == "call":
            return lambda *args, **kwargs: self._call(self.variable, args, kwargs)
        if name in _CHANGING or (name == "iter" and isinstance(self.variable.value, Iterator)):
            raise changed(self.variable)
        if name in _VALUES:
            return lambda *args: world.script.require_value(self._step(_VALUES[name], *args))
        if name == "dir":
            return lambda: world.script.require_value(self._step(dir))
        if name == "iter":
            return lambda: iter(world.read(self._step(list)))
        if name == "array":
            return self._array
        if name == "array_function":
            return lambda function, types, args, kwargs: ask(world, function, args, kwargs)
        if name == "array_ufunc":
            return lambda ufunc, how, *args, **kwargs: ask(world, getattr(ufunc, how), args, kwargs)
        method = getattr(self.cls, f"__{name}__")
        return lambda *args: world.read(self._step(method, *args))

    def getattr(self, name: str) -> Any:
        if name == "__class__":
            return self.cls
        if name in ("__array_interface__", "__array_struct__"):  # NumPy then asks `__array__`
            raise AttributeError(name)
        with untraced():
            found = self.world.script.attribute(self.variable, name)
        if inspect.isroutine(found.value) and hasattr(found.value, "__self__"):
            return lambda *args, **kwargs: self._call(found, args, kwargs)
        if name == "state" and is_generator(self.variable.value):
            self.world.generator_read = found.label
        return self.world.read(found)

    def setattr(self, name: str, value: Any = ABSENT) -> None:
        raise changed(self.variable)

    delattr = setattr

    def contents(self) -> Any:
        return self.shell

    def ask(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return ask(self.world, function, args, kwargs)

    def _call(self, callee: Variable, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        owner, name = self.variable.value, getattr(callee.value, "__name__", "")
        self.world.script.require_type(self.variable)
        if is_generator(owner):
            return draws.of_outside(self.world, self.variable, name, args, kwargs)
        if isinstance(owner, logging.Logger | logging.LoggerAdapter) and name in reports.LEVELS:
            return reports.report(self.world, callee, *args, **kwargs)
        if self._is_step(name, args, kwargs):
            name = "__call__" if callee is self.variable else name
            return Method(self.shell, name, library.call)(*args, **kwargs)
        package = package_of(owner if inspect.isroutine(owner) else self.cls)
        may_ask = name == "isEnabledFor" or package in ASKED
        if not may_ask or isinstance(owner, Iterator | io.IOBase) or is_impure(callee.value):
            raise unknown(callee.label or name)
        return ask(self.world, callee, args, kwargs)

    def _is_step(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        """Whether the script cannot make this call before the program runs."""
        if package_of(self.cls) != "scipy":
            return False
        return name == "rvs" or needs_step(
            [self.shell, *leaves(opened((args, kwargs)))], holds_traced
        )

    def _step(self, function: Any, *args: Any) -> Variable:
        """A question that changes nothing, whatever the object's class."""
        given = [known(self.world, x) for x in (self.shell, *args)]
        return made_at_each_call(self.world, self.world.script.constant(function), given, {})

    def _array(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.world.script.require_value(self._step(np.asarray)), dtype)

"""What a user's step could change outside its arguments, as far as the names in its code show.

A step that is tried on samples must change none of that. One that is not tried may, so the jitted
function must not read it: compiled code would not see the change at the right time.
"""

import copy
import dis
import functools
import inspect
import operator
import random
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import UNBOUND, cell_slot, container_slot
from eggtile.frontends.numpy.library.draws import remembered
from eggtile.frontends.numpy.outside.packages import is_trusted

_CONTAINERS = list, dict, set, deque
_ATOMS = int, float, complex, str, bytes, np.generic, types.NoneType
_STORES = "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"


class Reach:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.assigned: set[str] = set()  # the attributes and variables that some code assigns to
        self._names: set[str] = set()
        self._free: set[str] = set()
        self._scopes: dict[int, dict[str, Any]] = {}  # of modules and objects
        self._found = {id(x): x for x in roots}
        before = None
        while before != (before := (len(self._found), len(self._names))):
            inner = (y for x in [*self._found.values()] for y in self._inner(x))
            self._found |= {id(y): y for y in inner if not isinstance(y, _ATOMS)}

    @property
    def names(self) -> set[str]:
        """The attributes and variables that some code mentions."""
        return self._names | self._free

    @property
    def arrays(self) -> list[Any]:
        return [x for x in self._found.values() if isinstance(x, np.ndarray)]

    @property
    def generators(self) -> list[Any]:
        found = [
            getattr(x.random, "__self__", None) if x is random else x for x in self._found.values()
        ]
        return [x for x in found if remembered(x)]

    def holds(self, value: Any) -> bool:
        """Whether it is an array or a container that could be changed."""
        if isinstance(value, np.ndarray):
            return any(np.may_share_memory(value, x) for x in self._writable())
        return isinstance(value, _CONTAINERS) and id(value) in self._found

    @contextmanager
    def unchanged(self, label: str) -> Iterator[None]:
        """Any change is put back, and refused unless it is a draw."""
        undoings, draws = [*self._undoings()], [*map(remembered, self.generators)]
        try:
            yield
        finally:
            for take_back in filter(None, draws):
                take_back()
            if sum(undo() for undo in undoings):
                raise Unsupported(
                    located(
                        f"{label} changes something outside it, so it cannot be tried on samples. "
                        "Declare its results: eggtile.step(returns=...)."
                    )
                )

    def _undoings(self) -> Iterator[Callable[[], bool]]:
        """Each says whether it had anything to do."""
        for x in self._writable():
            yield functools.partial(_put_array, x, x.copy())
        for x in self._found.values():
            if isinstance(x, _CONTAINERS):
                yield functools.partial(_put_items, x, copy.copy(x))
            elif type(x) is types.CellType:
                yield functools.partial(_put_cell, x, cell_slot("", 0, x).get())
        for scope in self._scopes.values():
            for name in self.assigned:
                yield functools.partial(_put_name, scope, name, scope.get(name, UNBOUND))

    def _writable(self) -> list[Any]:
        return [x for x in self.arrays if x.flags.writeable]

    def _inner(self, x: Any) -> Iterable[Any]:
        if isinstance(x, (*_CONTAINERS, tuple)):
            return x.values() if isinstance(x, dict) else x
        if isinstance(x, types.MethodType | types.BuiltinMethodType):
            return [x.__self__, getattr(x, "__func__", None)]
        if isinstance(x, functools.partial):
            return [x.func, x.args, x.keywords]
        if type(x) is types.CellType:
            return [cell_slot("", 0, x).get()]
        if isinstance(x, types.FunctionType):
            return () if is_trusted(x) else self._of_function(x)
        if inspect.ismodule(x) or not isinstance(scope := getattr(x, "__dict__", None), dict):
            return ()
        if "__wrapped__" in scope:
            return [scope["__wrapped__"]]
        if is_trusted(x) and type(x) is not types.SimpleNamespace:  # a sparse matrix's arrays
            return [y for y in scope.values() if isinstance(y, np.ndarray) or remembered(y)]
        self._scopes[id(scope)] = scope
        return [inspect.getattr_static(x, name, None) for name in (*self._names, "__call__")]

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        codes, scope = [function.__code__], function.__globals__
        for code in codes:
            codes += (x for x in code.co_consts if isinstance(x, types.CodeType))
            stores = (x for x in dis.get_instructions(code) if x.opname in _STORES)
            self.assigned |= {x.argval for x in stores if x.argval not in code.co_cellvars}
        names = {name for code in codes for name in code.co_names}
        self._names |= names
        self._free |= {*function.__code__.co_freevars}
        self._scopes[id(scope)] = scope
        return [*map(scope.get, names), function.__closure__, function.__defaults__]


def _put_array(x: Any, old: Any) -> bool:
    if has_changed := x.tobytes() != old.tobytes():
        x[...] = old
    return bool(has_changed)


def _put_items(x: Any, old: Any) -> bool:
    now, then = ([*y, *y.values()] if isinstance(y, dict) else [*y] for y in (x, old))
    if has_changed := len(now) != len(then) or not all(map(operator.is_, now, then)):
        container_slot("", 0, x).set(old)
    return has_changed


def _put_cell(cell: types.CellType, old: Any) -> bool:
    slot = cell_slot("", 0, cell)
    if has_changed := slot.get() is not old:
        slot.set(old)
    return has_changed


def _put_name(scope: dict[str, Any], name: str, old: Any) -> bool:
    if has_changed := scope.get(name, UNBOUND) is not old:
        scope[name] = old
        if old is UNBOUND:
            del scope[name]
    return has_changed

"""Arrays that a function allocates while it is traced, and calls of libraries that may take them.

An `AllocatedArray` is not an `ndarray`, though it says that it is: C code would read a subclass's
memory without asking, and so find old values in one that has since been filled with traced ones.
"""

import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.numpy import library
from eggtile.frontends.numpy.allocations.memory import Allocation, AllocationView, root
from eggtile.frontends.numpy.allocations.routing import call_traced, holds_traced
from eggtile.frontends.numpy.arrays.array import Array, suspect_among
from eggtile.frontends.numpy.arrays.flat import Flat
from eggtile.frontends.numpy.arrays.heap import now
from eggtile.frontends.numpy.arrays.proxies import (
    IN_PLACE,
    Proxy,
    is_closed,
    is_shell,
    leaves,
    model_of,
    opened,
    operands,
    require_decided,
    writes_to_first,
)
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.library.arguments import needs_step
from eggtile.frontends.numpy.library.draws import is_generator, require_made_once

_VIEWS = ("T", "mT", "real", "imag")
_ZEROED: dict[int, Callable[..., Any]] = {id(np.empty): np.zeros, id(np.empty_like): np.zeros_like}


def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a library's function. Without traced arguments it runs, and its arrays are adopted."""
    given = [*leaves((args, kwargs))]
    if any(map(is_closed, given)):
        args, kwargs = opened(args), opened(kwargs)
        given = [*leaves((args, kwargs))]
    if needs_step(given, holds_traced):
        return library.call(function, args, kwargs)
    if any(map(is_closed, given)):
        for shell in filter(is_shell, given):
            if (answer := model_of(shell).ask(function, args, kwargs)) is not NotImplemented:
                return answer
    for x in given:
        require_decided(x)
    older = _older(given)
    if older and writes_to_first(function) and args[0] is older[0]:
        older[0]._destination()
    if holds_traced(given):
        try:
            return call_traced(function, args, kwargs)
        except Unsupported:
            suspect_among(given)
            raise
    if any(map(is_generator, given)):
        require_made_once()
    before = [] if function is operator.getitem else [x._operand().copy("K") for x in older]
    plain_args, plain_kwargs = operands(args), operands(kwargs)
    value = _ZEROED.get(id(function), function)(*plain_args, **plain_kwargs)
    if written := _put_back(older, before):
        del value, plain_args, plain_kwargs  # which hold the plain arrays
        for x in written:
            x._destination()
        return invoke(function, *args, **kwargs)
    allocated = [x for x in given if type(x) is AllocatedArray]
    if function is not operator.getitem:
        for x in allocated:
            if x._view.allocation.shown is not None:
                x._view.show()

    def wrapped(item: Any, index: int | None = None) -> Any:
        if type(item) is not np.ndarray:
            return item
        owner = root(item)
        parents = [x for x in allocated if root(x._operand()) is owner]
        if same := [x for x in parents if x._operand() is item]:
            return same[0]
        if parents:
            view, first = parents[0]._view, args and parents[0] is args[0]
            take = functools.partial(_take, function, plain_args[1:], plain_kwargs, index)
            if not view.allocation.trace.finished:
                return AllocatedArray(
                    AllocationView(item, view.allocation, view, take if first else None)
                )
        if parents or any(type(x) is np.ndarray and root(x) is owner for x in given):
            return item
        return adopted(item)

    several = type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make"))
    if several and np.ndarray in map(type, value):
        return getattr(value, "_make", type(value))(map(wrapped, value, range(len(value))))
    return wrapped(value)


def _older(given: Sequence[Any]) -> list["AllocatedArray"]:
    """The plain arrays that another way through the function, or another trip, will see too.
    A write to one has to be traced."""
    if not (trace := ACTIVE.get()) or not trace.heap.users:
        return []
    plain = (x for x in given if type(x) is AllocatedArray and x._view.plain is not None)
    return [x for x in plain if x._view.allocation.born < trace.heap.since]


def _put_back(arrays: Sequence["AllocatedArray"], before: Sequence[Any]) -> list["AllocatedArray"]:
    """Those that a call has written to, as they were."""
    pairs = zip(arrays, before, strict=False)
    written = [(x, old) for x, old in pairs if x._operand().tobytes() != old.tobytes()]
    for x, old in written:
        x._operand()[...] = old
    return [x for x, _ in written]


def _take(function: Any, args: Any, kwargs: Any, index: int | None, source: Array) -> Any:
    value = call_traced(function, (source, *args), kwargs)
    return value if index is None else value[index]


def adopted(value: Any) -> Any:
    """A new array as one that can be filled. Whether it really is new is checked when it is."""
    if type(value) is not np.ndarray or (trace := ACTIVE.get()) is None:
        return value
    if not value.flags.writeable or value.dtype.kind in "OSUT":
        return value
    if not isinstance(owner := root(value), np.ndarray):  # a file has it, or another library
        return value
    return AllocatedArray(AllocationView(value, Allocation(trace, owner, now())))


class AllocatedArray(Proxy):
    """A NumPy array to all intents, until traced data is written to it or to a view of it."""

    __slots__ = ("__weakref__", "_view")
    __hash__: ClassVar[None] = None  # type: ignore[assignment]
    _view: AllocationView

    def __init__(self, view: AllocationView) -> None:
        object.__setattr__(self, "_view", view)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def _operand(self) -> Any:
        view = self._view
        if view.plain is not None:
            return view.plain
        if view.allocation.trace.finished:
            raise Unsupported(
                located(
                    f"the array from {view.allocation.line} was filled with traced values, so it "
                    "has none of its own. Return it from the jitted function instead of keeping it."
                )
            )
        return view.traced

    def _destination(self) -> Any:
        view = self._view
        if view.plain is None or view.allocation.trace is not ACTIVE.get():
            return self._operand()
        if not view.plain.flags.writeable:
            raise InvalidValue(located("this array is read-only. Write to a .copy() of it."))
        if view.allocation.shown is not None:
            view.show()
        view.allocation.seal()
        return view.traced

    def _source(self) -> Any:
        """The array to take a traced view of."""
        if self._view.allocation.trace is not ACTIVE.get():
            return self._operand()
        self._view.show()
        return self._view.lent()

    def __getattr__(self, name: str) -> Any:
        if name in _VIEWS:
            return invoke(getattr, self, name)
        if name == "flat":
            return Flat(self)
        if name in ("__array_interface__", "__array_struct__"):  # NumPy then asks `__array__`
            raise AttributeError(name)
        if isinstance(method := getattr(np.ndarray, name, None), types.MethodDescriptorType):
            return functools.partial(invoke, method, self)
        return getattr(self._operand(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "flat":
            Flat(self)[:] = value
        elif name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name == "shape" and self._view.plain is not None:
            other = self.reshape(value, copy=False)
            if type(other) is AllocatedArray:
                object.__setattr__(self, "_view", other._view)
            else:
                self._view.plain = other
        else:
            setattr(self._operand(), name, operands(value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._operand(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if holds_traced(leaves((inputs, kwargs))):
            return Array.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)  # type: ignore[arg-type]
        return invoke(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(
        self, function: Any, types: object, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        return invoke(function, *map(_listed, args), **{k: _listed(x) for k, x in kwargs.items()})

    def __iter__(self) -> Iterator[Any]:
        return (invoke(operator.getitem, self, i) for i in range(len(self._operand())))

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.__array__())

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.__array__().__reduce_ex__(protocol)


def _listed(value: Any) -> Any:
    """NumPy finds its operands in any sequence, and we look only in lists and tuples."""
    other = isinstance(value, Sequence) and not isinstance(value, list | tuple)
    return list(value) if other and any(isinstance(x, Proxy) for x in value) else value


def _forward(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    in_place = name[0] == "i" and name[1:] in IN_PLACE

    def method(self: AllocatedArray, *others: Any) -> Any:
        value = invoke(function, *((*others, self) if reflected else (self, *others)))
        return self if in_place and isinstance(value, Array) else value

    setattr(AllocatedArray, f"__{name}__", method)


for _name in IN_PLACE:
    _forward(_name, getattr(operator, f"__{_name}__"))
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _forward(f"i{_name}", getattr(operator, f"i{_name}"))
for _name in [
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "neg",
    "pos",
    "abs",
    "invert",
    "getitem",
    "setitem",
    "contains",
    "index",
]:
    _forward(_name, getattr(operator, _name))
for _function in (bool, int, float, complex, len, repr, str, format, round, divmod):
    _forward(_function.__name__, _function)
_forward("rdivmod", divmod, reflected=True)
_forward("copy", lambda array: array.copy("K"))

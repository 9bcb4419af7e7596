"""A step's result that is no array, such as a spline or a tree. Each use of it is another step."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.proxies import IN_PLACE
from eggtile.frontends.numpy.arrays.state import untraced
from eggtile.frontends.numpy.library.arguments import Arguments, HasTerm, Kept
from eggtile.ir.library import Held, Term

_CHANGING = {"setitem", *(f"i{name}" for name in IN_PLACE)}


class LibraryObject(HasTerm):
    """`call` states a step, given a function and its arguments."""

    __slots__ = ("_call", "_held", "_kept", "_samples")
    __array_ufunc__ = None  # so that `array @ matrix` comes here

    def __init__(
        self, held: Held, samples: Mapping[Any, Any], call: Callable[..., Any], kept: Sequence[Kept]
    ) -> None:
        for name, value in zip(self.__slots__, (call, held, kept, samples), strict=True):
            object.__setattr__(self, name, value)

    @property
    def _sample(self) -> Any:
        return next(iter(self._samples.values()))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._sample)

    def _as_term(self, arguments: Arguments) -> Term:
        if any(kept.is_stale for kept in self._kept):
            raise self._sharing("is used after a write to")
        held: Held = self._held
        arguments.kept += self._kept
        arguments.samples[held.slot] = self._samples
        return held

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        with untraced():
            found = getattr(self._sample, name)
        if inspect.isroutine(found):
            return Method(self, name, self._call)
        value = self._call(getattr, (self, name), {})
        if type(value) is Array and not value._scalar:
            value._place.refusal = Unsupported, f"`.{name}` cannot be written here. Take a .copy()."
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        self._call(setattr, (self, name, value), {})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(Method(self, "__call__", self._call), args, kwargs)

    def _sharing(self, what: str) -> Unsupported:
        kind = self.__class__.__name__
        return Unsupported(
            located(f"a {kind} {what} the array that it was made of. Give it a copy.")
        )

    def _refuse(self, *_: Any) -> NoReturn:
        what = f"this needs the contents of a {self.__class__.__name__}, which the data decides"
        raise Unsupported(located(f"{what}. Read its arrays, or call its methods."))

    __bool__ = __len__ = __iter__ = __repr__ = __array__ = __reduce_ex__ = _refuse


class Method:
    """Of any object that a step can be given."""

    def __init__(self, owner: Any, name: str, call: Callable[..., Any]) -> None:
        self.owner, self.name, self._call = owner, name, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self, args, kwargs)


def _forward(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: LibraryObject, *others: Any) -> Any:
        if self._kept and name in _CHANGING:
            raise self._sharing("would write to")
        return self._call(function, (*others, self) if reflected else (self, *others), {})

    setattr(LibraryObject, f"__{name}__", method)


for _name in IN_PLACE:
    _forward(_name, getattr(operator, f"__{_name}__"))
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _forward(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "getitem", "setitem"):
    _forward(_name, getattr(operator, _name))

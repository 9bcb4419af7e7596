"""`eggtile.step`: a function of the user's that compiled code calls, and does not look into."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, overload

import numpy as np

from eggtile.errors import InvalidType, Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import is_traced, traced
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.arrays.state import ACTIVE, untraced
from eggtile.frontends.numpy.library.arguments import Arguments, HasTerm
from eggtile.frontends.numpy.library.calls import call
from eggtile.frontends.numpy.library.effects import Reach
from eggtile.frontends.numpy.library.journal import NOW
from eggtile.frontends.numpy.library.naming import name_of
from eggtile.frontends.numpy.library.probing import ResultType, Signature
from eggtile.ir.library import Name, Term
from eggtile.ir.sized import dim_of


class Step(HasTerm):
    """What `step` gives."""

    __qualname__: str

    def __init__(self, fn: Callable[..., Any], returns: Callable[..., Any] | None) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._returns = fn, returns

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = ACTIVE.get()
        if not (trace or any(map(is_traced, leaves((args, kwargs))))):
            if self._returns and NOW.journal:
                return NOW.journal.once(self._fn, args, kwargs)
            return self._fn(*args, **kwargs)
        if trace:
            trace.world.stepped.append(self._fn)
            with untraced():
                generators = Reach([self._fn]).generators
            for generator in generators:  # so that its draws can be taken back
                trace.world.drawn[id(generator)] = generator
        if not self._returns:
            return call(self, args, kwargs)
        returns = trace.world.follow(self._returns) if trace else self._returns
        _require_unchanging([*args, *kwargs.values()])
        if trace:
            trace.world.with_effects.append(self._fn)
        return call(self, args, kwargs, _signature(returns(*args, **kwargs)))

    def __get__(self, instance: object, owner: type = object) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def _as_term(self, arguments: Arguments) -> Term:
        fn = self._fn
        name = getattr(fn, "__qualname__", type(fn).__name__)
        known = self if self._returns else fn
        return name_of(fn) or Name(f"{getattr(fn, '__module__', '')}:{name}", known)

    def __reduce__(self) -> Any:
        """By name, if it has taken its function's."""
        term = self._as_term(Arguments(""))
        if isinstance(term, Name) and term.is_found and term.imported() is self:
            return self.__qualname__
        return Step, (self._fn, self._returns)

    def __repr__(self) -> str:
        return f"<step {self._fn!r}>"


def _signature(like: Any) -> Signature:
    """`like` has the types of the results. The step may keep an argument, so it gets a copy."""
    results = []

    def example(x: Any) -> Any:
        if x is None:
            return None
        if isinstance(x, tuple | list):
            return type(x)(map(example, x))
        array = traced(x)
        shape = tuple(map(dim_of, array._shape))
        results.append(ResultType(array.dtype.name, shape, tuple(range(array.ndim))))
        is_scalar = array._scalar if isinstance(x, Array) else np.isscalar(x)
        return array.dtype.type(0) if is_scalar else np.empty(0)

    return Signature(example(like), results, usual="frozen")


def _require_unchanging(values: Iterable[Any]) -> None:
    for x in values:
        if isinstance(x, list | dict):
            what = f"a step with `returns` cannot be given a {x.__class__.__name__}"
            raise Unsupported(located(f"{what}, as a change to that would be lost. Give a tuple."))
        if isinstance(x, tuple):
            _require_unchanging(x)


def _original(fn: Any) -> Any:
    """Of a function that is declared as another is traced."""
    trace = ACTIVE.get()
    if trace and (variable := trace.world.origin(fn)):
        return trace.world.script.require_identity(variable)
    if trace and not name_of(fn):
        raise Unsupported(located("define a step's function outside the jitted function"))
    return fn


Returns = Callable[..., Any] | None


@overload
def step(fn: Callable[..., Any], /, *, returns: Returns = None) -> Step: ...
@overload
def step(*, returns: Returns = None) -> Callable[[Callable[..., Any]], Step]: ...
def step(fn: Callable[..., Any] | None = None, /, *, returns: Returns = None) -> Any:
    """Have compiled code call a function as it is, on NumPy arrays, between its kernels.

    The function is tried on samples while tracing, to find the shapes and dtypes of its results.
    Or give `returns`, which takes the same arguments and gives arrays of those shapes and dtypes.
    The function is then never tried, and may have effects.
    """

    def decorate(fn: Callable[..., Any]) -> Step:
        if not callable(fn) or not (returns is None or callable(returns)):
            raise InvalidType(located("step takes a function, and another for `returns`"))
        return Step(_original(fn), returns)

    return decorate if fn is None else decorate(fn)

"""Following a traced function into all that it calls.

Python runs as a rewritten copy, whoever wrote it, but for the packages that are trusted to do no
more than compute a result. Their functions are called by `invoke`. Any other call is refused.
"""

import functools
import io
import operator
import random
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.allocations.array import invoke
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.proxies import is_shell, leaves, model_of, opened, operands
from eggtile.frontends.numpy.arrays.refusals import instead_of
from eggtile.frontends.numpy.arrays.state import ACTIVE, current, is_followed, suspect
from eggtile.frontends.numpy.control import lists, sequences, truth
from eggtile.frontends.numpy.control.driver import take_over
from eggtile.frontends.numpy.control.resumable import Handlers
from eggtile.frontends.numpy.following import attributes, operators, rewriting, scipy
from eggtile.frontends.numpy.following.substitutes import SUBSTITUTES
from eggtile.frontends.numpy.library import Step
from eggtile.frontends.numpy.library.draws import GLOBAL_GENERATOR, is_generator
from eggtile.frontends.numpy.library.naming import ufunc_behind
from eggtile.frontends.numpy.library.objects import LibraryObject, Method
from eggtile.frontends.numpy.outside import draws
from eggtile.frontends.numpy.outside.classes import BUILT_IN_METHODS, bound, lookup
from eggtile.frontends.numpy.outside.containers import open_container
from eggtile.frontends.numpy.outside.functions import Transparent
from eggtile.frontends.numpy.outside.numbers import NUMBERS, Number, compute, is_arithmetic
from eggtile.frontends.numpy.outside.objects import new_object
from eggtile.frontends.numpy.outside.packages import (
    NUMERIC,
    OPAQUE,
    is_impure,
    is_trusted,
    is_users,
    module_of,
    package_of,
    unknown,
)
from eggtile.frontends.numpy.outside.reports import known_value
from eggtile.frontends.numpy.outside.trees import map_tree
from eggtile.frontends.numpy.outside.world import World

_ON_NUMBERS = {id(f) for f in (float, int, bool, abs, round, min, max, pow, divmod, *NUMBERS)}
_MATH = ("math", "cmath")


def followed(function: Any) -> Any:
    """What to call, when the traced function calls this."""
    if (trace := ACTIVE.get()) is None or not callable(function) or is_shell(function):
        return function
    function = ufunc_behind(function) or function
    found = SUBSTITUTES.get(id(function)) or _followed(trace.world, function)
    if id(function) in _ON_NUMBERS or type(function) is np.ufunc or module_of(function) in _MATH:
        found = functools.partial(_on_numbers, function, found)
    if trace.loops.has_runs and function is not super and _is_built_in(function):
        return functools.partial(lists.calling, function, found)
    return found


def _is_built_in(function: Any) -> bool:
    """Whether it is a library's, and so not followed."""
    if type(function) is types.FunctionType:
        return package_of(function) in OPAQUE - {"eggtile"}
    return type(function) not in (types.MethodType, functools.partial) and is_trusted(function)


def _on_numbers(function: Any, otherwise: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_arithmetic(args, kwargs):
        return compute(function, *args)
    return otherwise(*args, **kwargs)


def _followed(world: World, function: Any) -> Any:
    kind, owner = type(function), getattr(function, "__self__", None)
    if kind is functools.partial:
        return kind(followed(function.func), *function.args, **function.keywords)
    if kind in (Step, LibraryObject, Method):
        return function
    if issubclass(kind, Transparent):
        return followed(function._fn)
    if kind is types.FunctionType and package_of(function) not in OPAQUE:
        code = function.__code__
        if is_followed(code) or is_trusted(function) or code.co_qualname.startswith("__create_fn"):
            return function  # it was made by the traced function
        return world.read(world.script.constant(function))
    if function is random.Random or is_generator(owner):
        return functools.partial(draws.call_seeded, function)
    if kind is types.MethodType and package_of(function.__func__) not in NUMERIC:
        return kind(followed(function.__func__), owner)
    if issubclass(kind, type) and (is_users(function) or is_users(kind)):
        return _constructor(world, function)
    if method := operators.special(function, "__call__"):
        return method
    if isinstance(owner, type) and function == type.__call__.__get__(owner):
        return functools.partial(_construct, world, owner)  # a metaclass's `super().__call__`
    if is_users(kind) or function is io.StringIO or type(owner) is io.StringIO:
        return function  # the traced function made it, or its class
    return _library(function)


def _library(function: Any) -> Any:
    kind, package = type(function), package_of(function)
    name = getattr(function, "__name__", kind.__name__)
    if not is_trusted(function) or (package != "eggtile" and is_impure(function)):
        raise unknown(name if package == "builtins" else f"{package}.{name}")
    if kind is types.BuiltinMethodType and type(function.__self__) is np.ndarray:
        return functools.partial(invoke, getattr(np.ndarray, name), function.__self__)
    if function is np.random.seed:
        return lambda *args, **kwargs: _global_generator().seed(*args, **kwargs)
    if scipy.is_traced_through(function):
        as_step = functools.partial(draws.drawing, function)
        return functools.partial(scipy.call, _HOOKS, as_step, function)
    if package in ("pandas", "xarray"):
        return functools.partial(_labelling, package, function)
    if package in NUMERIC:
        may_draw = package != "numpy" or draws.is_random(function)
        return functools.partial(draws.drawing if may_draw else invoke, function)
    if issubclass(kind, BUILT_IN_METHODS):
        return functools.partial(_unbound, function)
    if package == "heapq":
        return lambda *args, **kwargs: function(*map(open_container, args), **kwargs)
    if package in ("json", "pickle", "fractions"):
        return lambda *args, **kwargs: function(*map_tree(known_value, args), **kwargs)
    if kind is operator.attrgetter:
        return functools.partial(attributes.gotten, function.__reduce__()[1])
    return function


def _global_generator() -> Any:
    world = current().world
    return world.read(world.script.constant(GLOBAL_GENERATOR))


def _labelling(package: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """xarray can wrap a traced array. pandas would take a traced number for any object."""
    given = operands([*leaves(opened((args, kwargs)))])
    traced = [x for x in given if isinstance(x, Array)]
    if traced and package == "pandas" and not any(map(is_shell, given)):
        traced[0]._refuse(package, instead_of(package))
    try:
        return draws.drawing(function, *args, **kwargs)
    except RecursionError:
        suspect(*traced)
        message = f"{package} cannot do this with a traced array. {instead_of(package)}"
        raise Unsupported(located(message)) from None


def _unbound(method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As in `object.__setattr__(self, name, value)`."""
    if is_shell(owner):
        return model_of(owner).built_in(method)(*args, **kwargs)
    return method(owner._value() if type(owner) is Number else owner, *args, **kwargs)


def _constructor(world: World, cls: type) -> Callable[..., Any]:
    call = lookup(world, type(cls), "__call__")
    if call is vars(type)["__call__"]:
        return functools.partial(_construct, world, cls)
    made: Callable[..., Any] = bound(call, cls, type(cls))
    return made


def _construct(world: World, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    new = bound(lookup(world, cls, "__new__"), None, cls)
    if new is object.__new__ or new is types.SimpleNamespace.__new__:
        made = new_object(world, cls)
    else:
        made = followed(new)(cls, *args, **kwargs)
    if not isinstance(made, cls):
        return made
    init = lookup(world, made.__class__, "__init__")
    if init is not object.__init__ or new is object.__new__:
        followed(init)(made, *args, **kwargs)
    return made


def rewritten(function: types.FunctionType) -> types.FunctionType:
    return rewriting.rewrite(function, _HOOKS)


_HOOKS = rewriting.Hooks(
    followed,
    operators.container,
    sequences.iterated,
    lists.unpacked,
    truth.truth,
    truth.negation,
    operators.subject,
    operators.matched,
    operators.binary,
    operators.negative,
    truth.contains,
    operators.identical,
    attributes.load,
    attributes.store,
    attributes.store,
    Handlers(lambda x: type(x) is not bool, lambda x: type(x) is sequences.Steps, take_over),
)

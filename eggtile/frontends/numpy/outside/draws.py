"""Random numbers. A draw is a library step, unless the function has just given a constant seed.

Then it is a constant, and the script leaves the generator as the function would.
`library/draws.py` says when that is given up.
"""

import operator
import random
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from eggtile.frontends.numpy import library
from eggtile.frontends.numpy.allocations.array import invoke
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.library.draws import (
    GLOBAL_GENERATOR,
    are_live,
    go_live,
    require_made_once,
)
from eggtile.frontends.numpy.library.naming import LIBRARIES
from eggtile.frontends.numpy.library.objects import Method
from eggtile.frontends.numpy.outside.packages import module_of, package_of
from eggtile.frontends.numpy.outside.script import Variable, fingerprint
from eggtile.frontends.numpy.outside.world import World


class Drew(Exception):
    """A library has drawn from `np.random` of its own accord, which has been taken back."""


def of_outside(
    world: World, variable: Variable, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Call a method of a generator that outlives the call."""
    generator, trace = variable.value, current()
    is_constant = _is_seed(args, kwargs) and not (are_live() or trace.heap.users)
    if name == "seed" and is_constant and id(generator) not in trace.seeded:
        legacy = isinstance(generator, np.random.RandomState)
        get, set_ = ("get_state", "set_state") if legacy else ("getstate", "setstate")
        state, restore = getattr(generator, get), getattr(generator, set_)
        world.script.require_identity(variable)
        trace.undoing.callback(restore, state())
        world.endings.append(lambda: world.later(world.script.constant(restore), state()))
        trace.seeded.add(id(generator))
    if id(generator) in trace.seeded:
        return call_seeded(getattr(generator, name), *args, **kwargs)
    if generator is GLOBAL_GENERATOR and hasattr(np.random, name):  # by name, for a saved program
        world.script.require_identity(variable)
        return library.call(getattr(np.random, name), args, kwargs)
    return Method(world.read(variable), name, library.call)(*args, **kwargs)


def _is_seed(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    given = [*args, *kwargs.values()]
    return bool(given) and given[0] is not None and not holds_traced(leaves(given))


def call_seeded(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `random.Random`, or a method of a generator whose state is the same at every call."""
    if method is random.Random and are_live():
        return library.call(method, args, kwargs)
    require_made_once()
    seeds = method is random.Random or method.__name__ == "seed"
    if seeds and not _is_seed(args, kwargs):
        go_live()
    if method is random.Random or isinstance(method.__self__, random.Random):
        return method(*(_valued(x) for x in args), **kwargs)
    if method.__name__ == "shuffle" and isinstance(items := args[0], list | deque):
        order = list(range(len(items)))
        method(order)
        for i, item in enumerate([items[i] for i in order]):
            items[i] = item
        return None
    return invoke(method, *args, **kwargs)


def _valued(x: Any) -> Any:
    return operator.index(x) if isinstance(x, int) else x


def watched(call: Callable[[], Any]) -> Any:
    """A library's call, which must not draw from `np.random`."""
    before = GLOBAL_GENERATOR.get_state(legacy=False)
    try:
        return call()
    finally:
        if fingerprint(GLOBAL_GENERATOR.get_state(legacy=False)) != fingerprint(before):
            GLOBAL_GENERATOR.set_state(before)
            raise Drew


def drawing(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library's function that may draw, or may make a generator."""
    trace = current()
    if are_live() and is_random(function):
        return library.call(function, args, kwargs)
    is_seeded = id(GLOBAL_GENERATOR) in trace.seeded
    if is_seeded and not trace.heap.users:
        return invoke(function, *args, **kwargs)
    try:
        return watched(lambda: invoke(function, *args, **kwargs))
    except Drew:
        pass
    if is_seeded or package_of(function) not in LIBRARIES:
        go_live()
    return library.call(function, args, kwargs)


def is_random(function: Any) -> bool:
    return module_of(function).startswith(("numpy.random", "numpy.matlib"))

"""Random numbers. A draw is the same at every call only if the function has just given the seed.

Then it is a constant, and the script leaves the generator as the function would. Other draws are
refused.
"""

import operator
import random
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.allocations.array import invoke
from eggtile.frontends.numpy.arrays.state import current, require_one_way
from eggtile.frontends.numpy.outside.script import Variable, fingerprint
from eggtile.frontends.numpy.outside.world import World

GLOBAL: Any = np.random.random.__self__  # type: ignore[attr-defined]


def unseeded() -> Unsupported:
    return Unsupported(
        located(
            "random numbers drawn while tracing would be the same at every call. Draw them "
            "outside and pass them as an argument, or seed a generator inside the function."
        )
    )


def of_outside(
    world: World, variable: Variable, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Call a method of a generator that outlives the call."""
    generator, trace = variable.value, current()
    if name == "seed" and id(generator) not in trace.seeded:
        legacy = isinstance(generator, np.random.RandomState)
        get, set_ = ("get_state", "set_state") if legacy else ("getstate", "setstate")
        state, restore = getattr(generator, get), getattr(generator, set_)
        world.script.require_identity(variable)
        trace.undoing.callback(restore, state())
        world.endings.append(lambda: world.later(world.script.constant(restore), state()))
        trace.seeded.add(id(generator))
    if id(generator) not in trace.seeded:
        raise unseeded()
    return call_seeded(getattr(generator, name), *args, **kwargs)


def call_seeded(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `random.Random`, or a method of a generator whose state is the same at every call."""
    require_one_way("random numbers are drawn", "Draw them all beforehand.")
    seeds = method is random.Random or method.__name__ == "seed"
    if seeds and next(iter([*args, *kwargs.values()]), None) is None:
        raise unseeded()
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


@contextmanager
def watching(seeded: bool = False) -> Iterator[None]:
    """Around a library's call, which may draw from `np.random` of its own accord."""
    if seeded and not current().heap.users:
        yield
        return
    before = GLOBAL.get_state(legacy=False)
    try:
        yield
    finally:
        if fingerprint(GLOBAL.get_state(legacy=False)) != fingerprint(before):
            GLOBAL.set_state(before)
            require_one_way("random numbers are drawn", "Draw them all beforehand.")
            raise unseeded()

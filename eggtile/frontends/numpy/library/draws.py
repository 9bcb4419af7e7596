"""Whether a trace's random draws are constants or steps.

After a constant seed they are the same at every call, and so are made as the function is traced.
That will not do in a rolled loop, or beside traced arguments. The function is then traced again
with its draws *live*: each seed and each draw is a step.
"""

import random
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.state import ACTIVE, current

GLOBAL_GENERATOR: Any = np.random.random.__self__  # type: ignore[attr-defined]


def is_generator(value: object) -> bool:
    kind = type(value)
    return kind.__module__.startswith("numpy.random") or issubclass(kind, random.Random)


def remembered(generator: Any) -> Callable[[], None] | None:
    """What puts it back as it is now, if it is a generator of random numbers."""
    if isinstance(generator, np.random.Generator):
        generator = generator.bit_generator
    if isinstance(generator, np.random.BitGenerator):
        state = generator.state
        return lambda: setattr(generator, "state", state)
    if isinstance(generator, np.random.RandomState):
        legacy = generator.get_state(legacy=False)
        return lambda: generator.set_state(legacy)
    if isinstance(generator, random.Random):
        whole = generator.getstate()
        return lambda: generator.setstate(whole)
    return None


def are_live() -> bool:
    return bool(current().world.inputs.lessons.live_draws)


def go_live() -> NoReturn:
    trace = ACTIVE.get()
    reason = located(
        "these random numbers cannot be drawn at each call. Draw them from a generator or from "
        "np.random under jit, or draw them outside and pass them in."
    )
    if trace and trace.world.inputs.lessons.live_draws is None:
        trace.world.inputs.lessons.live_draws = True
        trace.loops.again(reason)
    raise Unsupported(reason)


def require_made_once() -> None:
    """Before a draw that is to be a constant."""
    if (trace := ACTIVE.get()) and trace.heap.users:
        go_live()

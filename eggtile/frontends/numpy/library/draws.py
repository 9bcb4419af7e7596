"""Whether a trace's random draws are constants or steps.

After a constant seed they are the same at every call, and so are made as the function is traced.
That will not do in a rolled loop, or beside traced arguments. The function is then traced again
with its draws *live*: each seed and each draw is a step.
"""

import random
from typing import NoReturn

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.state import ACTIVE, current


def is_generator(value: object) -> bool:
    kind = type(value)
    return kind.__module__.startswith("numpy.random") or issubclass(kind, random.Random)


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

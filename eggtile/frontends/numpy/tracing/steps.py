"""A jitted call with library steps: the objects that it lends them, and their failures.

A program that fails has changed nothing. So if a library raises, the plain function makes the call.
It then raises that very error, or catches it, having done all that it would have done before.
"""

import warnings
from collections.abc import Callable
from typing import Any

from eggtile.frontends.numpy.library.calls import site
from eggtile.frontends.numpy.library.lessons import StepLessons
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir import tensor as ir
from eggtile.ir.calling import GIVEN, Surprise, is_from_step
from eggtile.ir.graph import Graph


def lend_objects(world: World) -> None:
    if world.lent:
        listed = ", ".join(f"{slot}: {variable}" for variable, slot in world.lent.items())
        world.script.before.append(f"{world.script.constant(GIVEN)}.objects = {{{listed}}}")


def answering_steps(
    script: Callable[..., Any], graph: Graph, lessons: StepLessons
) -> Callable[..., Any]:
    steps = {
        t.op.number: (t.line, t.op.call) for t in graph.tensors if isinstance(t.op, ir.Library)
    }
    known, warned = lessons.count, set[str]()

    def call(fn: Any, args: Any, kwargs: Any, attempt: Any, run: Any) -> Any:
        if lessons.count > known:
            return MISS
        outer = GIVEN.objects
        try:
            return script(fn, args, kwargs, attempt, run)
        except Exception as error:
            if is_from_step(error):
                reason = f"{error.__notes__[-1]}, {type(error).__name__} is raised and caught"
            elif isinstance(error, Surprise):
                line, made = steps[error.number]
                if lessons.learn(site(made.label, line), made, error):
                    return MISS
                reason = str(error)
            else:
                raise
        finally:
            GIVEN.objects = outer
        returned = fn(*args, **kwargs)
        if (line := reason.partition(" ")[0]) not in warned:
            warned.add(line)
            warnings.warn(f"{reason}. Such calls run as plain Python.", RuntimeWarning, 3)
        return returned

    return call if steps else script

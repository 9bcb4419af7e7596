"""A jitted call with library steps: the objects that it lends them, and their failures.

A program that fails has changed nothing, once its random draws are taken back. So if a library
raises, the plain function makes the call. It then raises that very error, or catches it, having
done all that it would have done before.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eggtile.errors import warn_caller
from eggtile.frontends.numpy.library.calls import site
from eggtile.frontends.numpy.library.draws import GLOBAL_GENERATOR, remembered
from eggtile.frontends.numpy.library.lessons import StepLessons
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir import tensor as ir
from eggtile.ir.calling import GIVEN, Surprise, is_from_step
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.tensor import Tensor


class _Drawn(threading.local):
    undoings: list[Callable[[], None] | None]  # for this thread's innermost call


_DRAWN = _Drawn()


def _lend(objects: Mapping[int, Any], draws: bool) -> None:
    GIVEN.objects = objects
    _DRAWN.undoings += map(remembered, objects.values())
    if draws:
        _DRAWN.undoings.append(remembered(GLOBAL_GENERATOR))


def has_steps(statements: Sequence[Tensor]) -> bool:
    return any(isinstance(t.op, ir.Library) for t in postorder(statements, lambda t: t.args))


def lend_objects(world: World, graph: Graph) -> None:
    steps = [t.op.call for t in graph.tensors if isinstance(t.op, ir.Library)]
    draws = any(step.draws for step in steps)
    if steps and (world.lent or draws):
        listed = ", ".join(f"{slot}: {variable}" for variable, slot in world.lent.items())
        world.script.before.append(f"{world.script.constant(_lend)}({{{listed}}}, {draws})")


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
        outer = GIVEN.objects, vars(_DRAWN).get("undoings", [])
        _DRAWN.undoings = []
        try:
            return script(fn, args, kwargs, attempt, run)
        except Exception as error:
            for undoing in filter(None, _DRAWN.undoings):
                undoing()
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
            GIVEN.objects, _DRAWN.undoings = outer
        returned = fn(*args, **kwargs)
        if (line := reason.partition(" ")[0]) not in warned:
            warned.add(line)
            warn_caller(f"{reason}. Such calls run as plain Python.")
        return returned

    return call if steps else script

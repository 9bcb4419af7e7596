"""A jitted call with library steps: the objects that it lends them, and their failures.

A program that fails has changed nothing, but for what its journal answers for. So if a library
raises, the plain function makes the call. It then raises that very error, or catches it, having
done all that it would have done before.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eggtile.errors import warn_caller
from eggtile.frontends.numpy.library.calls import site
from eggtile.frontends.numpy.library.draws import GLOBAL_GENERATOR
from eggtile.frontends.numpy.library.journal import NOW, journal_of, made_again
from eggtile.frontends.numpy.library.lessons import StepLessons
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir import tensor as ir
from eggtile.ir.calling import GIVEN, Surprise, is_from_step
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.tensor import Tensor


def _lend(objects: Mapping[int, Any], generators: Sequence[Any]) -> None:
    assert NOW.journal
    GIVEN.objects = objects
    NOW.journal.watch([*objects.values(), *generators])


def has_steps(statements: Sequence[Tensor]) -> bool:
    return any(isinstance(t.op, ir.Library) for t in postorder(statements, lambda t: t.args))


def lend_objects(world: World, graph: Graph) -> None:
    draws = any(step.call.draws for step in graph.steps)
    generators = [*world.drawn.values(), *[GLOBAL_GENERATOR] * draws]
    if graph.steps and (world.lent or generators):
        lend, others = map(world.script.constant, (_lend, generators))
        listed = ", ".join(f"{slot}: {variable}" for variable, slot in world.lent.items())
        world.script.before.append(f"{lend}({{{listed}}}, {others})")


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
        outer = GIVEN.objects, NOW.journal
        NOW.journal = journal = journal_of(kwargs)
        try:
            if (returned := script(fn, args, kwargs, attempt, run)) is MISS:
                journal.rewind()
            return returned
        except Exception as error:
            journal.rewind()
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
            GIVEN.objects, NOW.journal = outer
        with made_again(kwargs):
            returned = fn(*args, **kwargs)
        if (line := reason.partition(" ")[0]) not in warned:
            warned.add(line)
            warn_caller(f"{reason}. Such calls run as plain Python.")
        return returned

    return call if steps else script

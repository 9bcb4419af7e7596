"""scikit-learn's calls that only compute, such as `predict` and the metrics.

They are followed like the user's code. Where that fails, as at a tree's compiled code, the function
is traced again with the call as a library step.
"""

import re
from collections.abc import Callable
from typing import Any

from eggtile.errors import Error, refused, user_line
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.arrays.state import Trace, current
from eggtile.frontends.numpy.library import Step
from eggtile.frontends.numpy.outside.world import World

_COMPUTING = re.compile(
    r"sklearn\.(metrics|preprocessing)\..*:[a-z]\w*"
    r"|sklearn\..*:\w+\.(predict\w*|(inverse_)?transform|decision_function|score(_samples)?)"
)


def or_as_step(world: World, function: Any, followed: Callable[..., Any]) -> Callable[..., Any]:
    """`followed` is the copy of `function` that has hooks."""
    if not _COMPUTING.fullmatch(f"{function.__module__}:{function.__qualname__}"):
        return followed
    is_method = "." in function.__qualname__

    def call(*args: Any, **kwargs: Any) -> Any:
        site, trace = (user_line(), function), current()
        if not holds_traced(leaves((args, kwargs))) or _has_changed_state(world):
            return followed(*args, **kwargs)
        if site in world.inputs.lessons.stepped:
            return Step(function, None)(*args, **kwargs)
        earlier, loops = refused(), _loops_tried(trace)
        failures: list[Exception] = []
        try:
            return followed(*args, **kwargs)
        except Error as error:
            failures.append(error)
            raise
        finally:
            failures += (each for each in refused() if each not in earlier)  # though caught
            # The outermost function is blamed, or else the innermost method: a pipeline's stage.
            for failure in failures:
                is_blamed = is_method and failure in trace.unfollowed
                if not is_blamed and loops == _loops_tried(trace):
                    trace.unfollowed[failure] = site

    return call


def _loops_tried(trace: Trace) -> tuple[int, int]:
    """If the call has rolled one, unrolling that comes first."""
    return len(trace.loops.open), len(trace.loops.rolled)


def _has_changed_state(world: World) -> bool:
    """A step is lent the real estimator, which the trace's changes have yet to reach."""
    written = (x.is_written and not x.variable.argument for x in world.inputs.all)
    return bool(world.effects) or any(written)

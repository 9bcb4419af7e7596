"""scikit-learn's calls that only compute, such as `predict` and the metrics.

They are followed like the user's code. Where that fails, as at a tree's compiled code, the function
is traced again with the call as a library step. Fitting changes the estimator, so it is never one.
"""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from eggtile.errors import Error, Unsupported, located, refused, user_line
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.proxies import leaves
from eggtile.frontends.numpy.arrays.state import Trace, current, untraced
from eggtile.frontends.numpy.library import Step, call
from eggtile.frontends.numpy.library.arguments import Arguments
from eggtile.frontends.numpy.outside.packages import package_of
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir.library import Term

_COMPUTING = re.compile(
    r"sklearn\.(metrics|preprocessing)\..*:[a-z]\w*"
    r"|sklearn\..*:\w+\.(predict\w*|(inverse_)?transform|decision_function|score(_samples)?)"
    r"|sklearn\..*:\w+\.kneighbors"
)
_FITTING = re.compile(r"\w+\.(partial_)?fit(_transform|_predict)?")


class _Computation(Step):
    """It has no effects, so all of scikit-learn need not be searched for those."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        current().world.stepped.append(self._fn)
        return call(self, args, kwargs)

    def _as_term(self, arguments: Arguments) -> Term:
        arguments.is_pure = True  # though a tree of neighbours counts its queries
        return super()._as_term(arguments)


def or_as_step(world: World, function: Any, followed: Callable[..., Any]) -> Callable[..., Any]:
    """`followed` is the copy of `function` that has hooks."""
    if package_of(function) != "sklearn":
        return followed
    with untraced():  # a thread's first call stores its settings, which a trace could not
        sys.modules["sklearn"].get_config()
    if _FITTING.fullmatch(function.__qualname__):
        return functools.partial(_fit, function.__qualname__, followed)
    if _COMPUTING.fullmatch(f"{function.__module__}:{function.__qualname__}"):
        return functools.partial(_compute, world, function, followed)
    return followed


def _fit(name: str, followed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return followed(*args, **kwargs)
    except Unsupported as error:
        error.args = (
            located(
                f"scikit-learn's {name} cannot be traced. Fit outside the jitted function, or in a "
                "function of arrays that is declared with eggtile.step."
            ),
        )
        raise


def _compute(
    world: World, function: Any, followed: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    site, trace = (user_line(), function), current()
    if not holds_traced(leaves((args, kwargs))) or _has_changed_state(world):
        return followed(*args, **kwargs)
    if site in world.inputs.lessons.stepped:
        return _Computation(function, None)(*args, **kwargs)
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
            is_blamed = "." in function.__qualname__ and failure in trace.unfollowed
            if not is_blamed and loops == _loops_tried(trace):
                trace.unfollowed[failure] = site


def _loops_tried(trace: Trace) -> tuple[int, int]:
    """If the call has rolled one, unrolling that comes first."""
    return len(trace.loops.open), len(trace.loops.rolled)


def _has_changed_state(world: World) -> bool:
    """A step is lent the real estimator, which the trace's changes have yet to reach."""
    written = (x.is_written and not x.variable.argument for x in world.inputs.all)
    return bool(world.effects) or any(written)

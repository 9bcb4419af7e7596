"""What is kept while one function is traced. Each thread has its own."""

import itertools
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import Heap
from eggtile.frontends.numpy.arrays.loops import Loops


@dataclass(eq=False)
class Trace:
    """One run of a user's function, in which array operations are recorded."""

    budget: float
    loops: Loops = field(default_factory=Loops)
    heap: Heap = field(default_factory=Heap)
    operations: int = 0
    sealed: int = 0  # allocations, which then hold traced values
    finished: bool = False
    world: Any = None  # of what is outside the function
    unfollowed: dict[Exception, Any] = field(default_factory=dict)  # see `outside/estimators.py`
    guessing: Any = None  # answers the tests in SciPy's code, while that is traced through
    suspects: list[Any] = field(default_factory=list)  # the traced operands of what was refused
    raised: list[tuple[str, type]] = field(default_factory=list)  # in the function, by line
    seeded: set[int] = field(default_factory=set)  # generators that would draw the same, by id
    undoing: ExitStack = field(default_factory=ExitStack)  # is closed when the trace ends
    slots: Iterator[int] = field(default_factory=itertools.count)  # for the objects that steps give
    float_errors: Any = field(default_factory=np.geterr)  # what NumPy did with them at the start
    debugger: Any = field(default_factory=sys.gettrace)


class OverBudget(Unsupported):
    pass


ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)

# The copy with hooks of each code object, by its id, since code from two files can be equal.
# None marks code that is a copy already.
COPIES: dict[int, CodeType | None] = {}


def current() -> Trace:
    if (trace := ACTIVE.get()) is None:
        raise Unsupported(
            located(
                "this belongs to a jitted function's trace, which has ended or is in another "
                "thread. Return values from the function instead."
            )
        )
    return trace


@contextmanager
def untraced() -> Iterator[None]:
    """For code that is given real objects."""
    token = ACTIVE.set(None)
    try:
        yield
    finally:
        ACTIVE.reset(token)


@contextmanager
def unwatched() -> Iterator[None]:
    """For our own code, which would take twice as long under the watch for the user's."""
    watch = sys.gettrace()
    if (trace := ACTIVE.get()) is None or watch is trace.debugger:
        yield
        return
    sys.settrace(trace.debugger)
    try:
        yield
    finally:
        sys.settrace(watch)


def mark_followed(code: CodeType) -> CodeType:
    COPIES[id(code)] = None
    weakref.finalize(code, COPIES.pop, id(code), None)
    return code


def is_followed(code: CodeType) -> bool:
    return COPIES.get(id(code), code) is None


def device() -> Literal["cpu", "gpu"] | None:
    """That the program is for, which an expression has yet to be told."""
    if (trace := ACTIVE.get()) is None or trace.world.mode == "inline":
        return None
    return "gpu" if trace.world.inputs.on_device else "cpu"


def suspect(*arrays: Any) -> None:
    """Before a refusal, which the values of these might have spared."""
    if trace := ACTIVE.get():
        trace.suspects += [part for x in arrays for part in getattr(x, "_parts", ())]


def count_operation() -> None:
    if (trace := ACTIVE.get()) is None:
        return
    if (now := np.geterr()) != trace.float_errors and not {"raise", "call"}.isdisjoint(
        now.values()
    ):
        raise Unsupported(
            located(
                "compiled code raises no floating-point errors, as np.errstate asks here. "
                "Test the result with np.isfinite."
            )
        )
    trace.operations += 1
    if trace.operations > trace.budget:
        raise OverBudget(
            located(f"the function has passed the budget of {trace.budget:,} array operations. ")
            + trace.loops.why_unrolled()
        )


def require_one_way(what: str, instead: str) -> None:
    """For what cannot be undone, and so must not be done by only some calls, or in a trial."""
    if (trace := ACTIVE.get()) and trace.heap.users:
        raise Unsupported(
            located(f"{what} in a rolled loop, or under a condition on traced values. {instead}")
        )

"""What is kept while one function is traced. Each thread has its own."""

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary, ref

from eggtile.errors import Unsupported, located


@dataclass(eq=False)
class Trace:
    package: str  # the function's own
    budget: float
    operations: int = 0
    made: WeakValueDictionary[int, Any] = field(default_factory=WeakValueDictionary)
    seeded: dict[int, object] = field(default_factory=dict)  # generators that would draw the same
    finished: bool = False
    # For `effects.py`:
    arrays: WeakValueDictionary[int, Any] = field(default_factory=WeakValueDictionary)  # traced
    slots: dict[object, Any] = field(default_factory=dict)  # that are assigned to
    reads: Counter[int] = field(default_factory=Counter)  # of lists and dicts, by their ids
    watched: list[tuple[ref[Any], str]] = field(default_factory=list)  # and the fault if one lasts


ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def count_operation() -> None:
    if (trace := ACTIVE.get()) is None:
        return
    trace.operations += 1
    if trace.operations > trace.budget:
        raise Unsupported(
            located(
                f"Python loops are unrolled, and the function has passed the budget of "
                f"{trace.budget:,} array operations. Work on whole slices instead of elements, or "
                "jit one step and call that in the loop."
            )
        )

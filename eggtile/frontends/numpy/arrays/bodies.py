"""The body of a loop or a branch that is given as a function, and the arrays that belong to it.

It is run once for all its trips, or whether or not it is taken. So it may write only to arrays of
its own, and those mean nothing once it has ended.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from eggtile.errors import Unsupported, located


@dataclass(eq=False)
class Body:
    has_ended: bool = False


BODY: ContextVar[Body | None] = ContextVar("body", default=None)


@contextmanager
def confined(ends: bool = True) -> Iterator[None]:
    token = BODY.set(body := Body())
    try:
        yield
    finally:
        BODY.reset(token)
        body.has_ended = ends


def leaked() -> Unsupported:
    return Unsupported(
        located(
            "this array was made in the body of a loop or a branch, which has ended. A loop hands "
            "values out in its state, and a branch as its results."
        )
    )


def not_writable() -> Unsupported:
    return Unsupported(
        located(
            "a body of a loop or a branch writes to an array from outside it, or a condition "
            "does. Put the array in the loop's state, or among the branch's operands."
        )
    )

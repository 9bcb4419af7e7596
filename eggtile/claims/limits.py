"""Running a user's rules where they can be stopped, as one can keep egglog in one call for ever."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from eggtile.saturate.commands import Command
from eggtile.saturate.sandbox.child import Overseer, in_child
from eggtile.saturate.sandbox.server import tell

T = TypeVar("T")

SECONDS = 30  # for one e-graph
_BYTES = 1 << 30


def limited(rules: Iterable[Command], function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, which runs these rules. It raises `Killed` if they run away."""
    if all(rule.built_in or not rule.name for rule in rules):
        return function(*args)
    overseer = Overseer()
    overseer.deadline, overseer.memory = time.monotonic() + SECONDS, _BYTES
    result: T = in_child(overseer, _watched, function, *args)
    return result


def _watched(function: Callable[..., T], *args: object) -> T:
    tell(None)  # memory is counted from here
    return function(*args)

"""Python answers Ctrl-C only between bytecodes, and one call of native code can take seconds."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from eggtile.errors import user_line, written_at
from eggtile.process import headroom

T = TypeVar("T")

# What signal handlers raised while a program was writing to its inputs. `runtime/entry.ll` keeps
# it here, so that the jitted call can make the rest of its changes first.
HELD: list[BaseException] = []


def raise_held() -> None:
    if threading.current_thread() is threading.main_thread():
        raise HELD.pop()


def interruptible(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`. An interrupt ends the wait, and leaves the function to finish alone."""
    # Only the main thread hears signals, and another would need a stack and a heap of its own.
    if threading.current_thread() is not threading.main_thread() or not headroom.spare():
        return function(*args)
    outcome: Future[T] = Future()
    place = user_line()

    def run() -> None:
        try:
            with written_at(place):
                outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    # Not a daemon: a library must not be torn down at exit with a thread still inside it.
    thread = threading.Thread(target=run, name="eggtile", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # the system refuses a thread
        return function(*args)
    return outcome.result()

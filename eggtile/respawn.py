"""Compiling in a fresh process, for one that was forked after egglog was loaded.

egglog 13 hands its work to a thread of its own. A forked child lacks it, and would wait for ever.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from eggtile.errors import Error, located

T = TypeVar("T")

_orphaned = False


def _note_fork() -> None:
    global _orphaned
    _orphaned = "egglog" in sys.modules


os.register_at_fork(after_in_child=_note_fork)


def with_egglog(function: Callable[..., T], *args: object) -> T:
    """`function(*args)`, in a process where egglog works."""
    if not _orphaned:
        return function(*args)
    command = [sys.executable, "-P", "-c", "from eggtile.respawn import serve; serve()"]
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    request = pickle.dumps((function, args))
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE, env=os.environ | path)
    if done.returncode:
        raise Error(located(f"the compiler's process ended with status {done.returncode}"))
    result: T | Error = pickle.loads(done.stdout)
    if isinstance(result, Error):
        raise result
    return result


def serve() -> None:
    function, args = pickle.load(sys.stdin.buffer)
    try:
        result = function(*args)
    except Error as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)

"""Engines that are kept, with their rules loaded, for the next graph.

To declare the tables and load the rules takes longer than to run them on a small graph, and a
compile may saturate several: one for each range of sizes, and one for each rival that it prices.

Only the main thread keeps any, as egglog lets no other than its maker touch an e-graph, or drop it.
"""

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from eggtile.saturate.commands import Command
from eggtile.saturate.engine import Engine
from eggtile.saturate.watch import Watch

_MOST = 4

_spares: list[Engine] = []  # the last to be used is last


@contextmanager
def engine_for(commands: Sequence[Command], watch: Watch) -> Iterator[Engine]:
    """One that is as good as new. If an error or an interrupt ends its use, it is not kept."""
    if type(watch) is not Watch or threading.current_thread() is not threading.main_thread():
        yield Engine(commands, watch)
        return
    if engine := next((spare for spare in _spares if spare.commands == commands), None):
        _spares.remove(engine)
    else:
        engine = Engine(commands)
    with engine.undone():
        yield engine
    _spares.append(engine)
    del _spares[:-_MOST]


def _abandon() -> None:
    """To drop an e-graph is to wait for a thread of egglog's, which a fork lacks."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([*_spares]))
    _spares.clear()


os.register_at_fork(after_in_child=_abandon)

"""E-graphs that have read their rules already. Reading is a quarter of a small compile."""

import functools
import itertools

from eggtile.saturate.engine import Engine


@functools.lru_cache(24)
def _primed(commands):
    engine = Engine(commands)
    engine._execute("(push)")
    return engine


class Reused(Engine):
    """Stands in for `Engine`. The last one that was made for these rules is spent."""

    def __init__(self, commands, watch):
        vars(self).update(vars(_primed(commands)))
        self._execute("(pop) (push)")
        self.transcript, self._batches = list(self.transcript), itertools.count()

"""The bytes that all of a kernel's blocks move, through the shared cache and to memory.

It takes what one block fetches and stores in each stage, and gives the kernel's `GlobalBytes`. In
`a @ b`, every block in a row of the grid fetches the same rows of a. All those bytes go through the
cache that the cores share, but if a fits there, only the first fetch goes on to memory.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from eggtile.extract.gpu import constants
from eggtile.extract.gpu.spreads import Spreads
from eggtile.extract.gpu.work import StageWork
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Stage
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Input, Tensor, Weight
from eggtile.targets import Target


class GlobalBytes(NamedTuple):
    cached: Amount  # that go through the shared cache
    missed: Amount  # of those, to or from memory


def global_bytes(
    target: Target,
    spreads: Spreads,
    work: Mapping[Stage, StageWork],
    blocks: Amount,
    steps: Amount,
    running: Amount,
) -> GlobalBytes:
    """Of so many blocks, each with so many steps of the stream, of which so many run at once."""
    body, usable = spreads.layouts.body, target.l3 * constants.USABLE_CACHE
    written = sum(w.stored for w in work.values()) * spreads.schedules.tiles(body.loops)
    if body.stages[-1].streaming:
        written = written * steps
    cached = missed = written
    for t, sizes in _fetched_by_sweep(work, steps).items():
        nbytes, total = typical(t.nbytes), sum(sizes.values()) * blocks
        first = np.maximum.reduce(np.broadcast_arrays(*sizes.values()))  # in a block's largest
        # Blocks that read the same elements mostly do so together.
        repeated = np.maximum(first * blocks - nbytes, 0)
        once = first * blocks - repeated * (constants.READ_TOGETHER if nbytes > usable else 1)
        # A later sweep finds what the first one read, unless the running blocks have evicted it.
        filled = np.minimum(first * running, nbytes) / usable
        evicted = np.clip(filled - constants.EVICTION_ONSET, 0, 1)
        misses = once + evicted * (total - first * blocks)
        if not isinstance(t.op, Input | Weight) and nbytes < target.l3 * constants.WARM_SIZE:
            misses = misses * constants.WARM_MISSES
        cached, missed = cached + total, missed + misses
    return GlobalBytes(cached, missed)


def _fetched_by_sweep(
    work: Mapping[Stage, StageWork], steps: Amount
) -> dict[Tensor, dict[int | None, Amount]]:
    """One block's bytes of each tensor in each sweep, and under None those outside the stream."""
    fetched: dict[Tensor, dict[int | None, Amount]] = defaultdict(dict)
    for stage, w in work.items():
        for t, size in w.fetched.items():
            sweep, size = (stage.sweep, size * steps) if stage.streaming else (None, size)
            known = fetched[t].get(sweep, 0)
            again = constants.REREAD_IN_PASS * np.minimum(known, size)
            fetched[t][sweep] = np.maximum(known, size) + again
    return fetched

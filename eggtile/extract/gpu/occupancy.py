"""What a block holds, and so how many blocks are *resident* on a core at once.

It takes a kernel's `Spreads` and each stage's work, and gives registers a thread, bytes of shared
memory a block, and blocks a core. With 65,536 registers in a core, blocks of 256 threads that take
64 registers each are resident four at a time, if their shared memory allows it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from eggtile.extract.gpu import constants
from eggtile.extract.gpu.spreads import Spreads, held, round_up
from eggtile.extract.gpu.work import StageWork
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Stage
from eggtile.ir.dtypes import carrier
from eggtile.ir.threads import WARP
from eggtile.targets import Target


def registers(spreads: Spreads, work: Mapping[Stage, StageWork]) -> Amount:
    """The most that a thread holds at once."""
    lives, sizes = _lives(spreads), {}
    for stage in lives:
        kept = (spread for name, spread in spreads.stage(stage).items() if name in stage.kept)
        words = math.ceil(carrier(stage.tensor.dtype).itemsize / constants.WORD)
        sizes[stage] = held(kept) * words * _arrays(stage, spreads)
    fullest: Amount = 0
    for at, stage in enumerate(spreads.layouts.body.stages):
        live = sum(size for other, size in sizes.items() if at in lives[other])
        fullest = np.maximum(fullest, live + work[stage].registers)
    return constants.BASE_REGISTERS + fullest


def _arrays(stage: Stage, spreads: Spreads) -> int:
    """How many arrays of its shape the stage keeps in registers."""
    layouts = spreads.layouts
    match stage.kind:
        case "running":
            return constants.RUNNING_ARRAYS
        case "stream":  # an accumulator, and for a plain fold the present step's result too
            return 1 if stage.product or stage.leader else 2
    return 1 if stage in layouts.in_registers or stage in layouts.staged.products else 0


def _lives(spreads: Spreads) -> dict[Stage, range]:
    """For each stage that keeps registers, the places in the body over which it does."""
    layouts = spreads.layouts
    at = {stage: n for n, stage in enumerate(layouts.body.stages)}
    sweeps = defaultdict(list)  # the places of each one's streaming stages
    for stage in at:
        if stage.streaming:
            sweeps[stage.sweep].append(at[stage])
    lives = {}
    for stage in at:
        if not _arrays(stage, spreads):
            continue
        start = end = at[stage]
        if stage.kind in ("stream", "running"):
            start, end = min(sweeps[stage.sweep]), max(sweeps[stage.sweep]) + 1
        if stage in layouts.in_registers:
            for reader, _ in layouts.readers[stage]:
                together = stage.streaming and stage.sweep == reader.sweep
                if reader.streaming and not together:  # it is read again at each step
                    end = max(end, max(sweeps[reader.sweep]) + 1)
                elif reader.term:
                    end = max(end, at[reader] + 1)
                else:  # an elementwise reader takes over the registers that it reads
                    end = max(end, at[reader])
        lives[stage] = range(start, max(end, start + 1))
    return lives


def shared_bytes(spreads: Spreads, work: Mapping[Stage, StageWork]) -> Amount:
    layouts, total = spreads.layouts, sum(w.shared for w in work.values())
    for stage in layouts.body.stages[:-1]:
        if stage in layouts.in_registers:
            continue
        factor = layouts.staged.factors.get(stage)
        dtype = factor.dtype if factor else carrier(stage.tensor.dtype)
        elements = math.prod([n for _, n in spreads.shape(stage)])
        size = round_up(elements * dtype.itemsize, constants.SHARED_ALIGNMENT)
        if factor and factor.copy:
            size = (size + constants.SLOT_BARRIER) * spreads.schedules["slots"]
        if stage.kind == "running":
            size = size * (1 + len(layouts.body.shared_terms(stage)))
        total = total + size + constants.SHARED_ALIGNMENT
    return total


def resident_blocks(target: Target, spreads: Spreads, needed: Amount, shared: Amount) -> Amount:
    """With so many registers a thread, and bytes of shared memory a block. It may be none."""
    assert target.gpu
    gpu, warps = target.gpu, np.ceil(spreads.schedules["threads"] / WARP)
    taken = needed if spreads.layouts.staged.products else constants.SPARE_REGISTERS * needed
    taken = np.maximum(np.minimum(taken, target.registers), constants.LEAST_REGISTERS)
    per_warp = round_up(taken, constants.REGISTER_GRANULE) * WARP
    per_quarter = np.floor(gpu.register_file / constants.QUARTERS / per_warp)
    by_registers = constants.QUARTERS * per_quarter / warps
    by_warps = np.minimum(np.floor(gpu.warps / warps), constants.BLOCKS_PER_CORE)
    by_shared = target.l1 / (shared + constants.RESERVED_SHARED)
    return np.floor(np.minimum(np.minimum(by_warps, by_registers), by_shared))


def may_fit(target: Target, spreads: Spreads) -> bool:
    """Whether any schedule can be built and has room for its scratch. `timing` takes far longer."""
    assert target.gpu
    if not np.any(spreads.valid):
        return False
    idle = dict.fromkeys(spreads.layouts.body.stages, StageWork())
    few = registers(spreads, idle) <= target.registers
    room = shared_bytes(spreads, idle) <= target.gpu.block_bytes
    return bool(np.any(spreads.valid & few & room))

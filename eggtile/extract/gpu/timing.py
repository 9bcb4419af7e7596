"""From each stage's work to a kernel's time: occupancy, waves of blocks, and memory."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from eggtile.extract.gpu.spreads import Spreads, held, round_up, widest
from eggtile.extract.gpu.work import StageWork, Work, is_float_sum
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Stage
from eggtile.ir.dtypes import carrier
from eggtile.ir.tensor import Input, Tensor, Weight
from eggtile.ir.threads import WARP
from eggtile.targets import Target

_BASE_REGISTERS = 24  # for indices, addresses and the expression at hand
_SPARE = 1.25  # times the registers that are counted, which the compiler will take
_TAIL = 6  # warps' shares of the traffic, by which cores finish apart
_FETCH = 4e-5  # of the time, for each unrolled instruction, which crowds the instruction cache
_RESERVED = 1024  # bytes of shared memory that the system keeps in each block
_QUARTERS = 4  # of a core, each with its own warps and registers
_BLOCKS = 32  # that fit on a core, however small
_START = 300  # cycles to start a block
_SETUP = 25  # instructions, for each of its warps
_EXPOSED = 0.1  # of the work of the less busy units, the share that the busiest cannot hide
_MOST_UNROLLED = 12_000  # instructions
_LONG_SUM = 256  # terms in a row, past which a sum loses accuracy
_LONG_PRODUCT = 16_384


class Timing(NamedTuple):
    cycles: Amount
    resident: Amount  # blocks on a core
    bounds: dict[str, Amount]  # the cycles that each thing would take alone


def _smooth(*times: Amount) -> Amount:
    """The longest, and a little more where another comes close."""
    return np.sqrt(np.sqrt(sum(np.square(np.square(t)) for t in times)))


def _copies(stage: Stage, spreads: Spreads) -> int:
    """How many arrays of its shape the stage keeps in registers."""
    if stage.kind == "plain" or stage.kind == "scan":
        return stage in spreads.frames.in_registers or stage in spreads.frames.staged.products
    return 3 if stage.kind == "peak" else 1 + (not stage.product and not stage.peak)


def registers(spreads: Spreads, work: dict[Stage, Work]) -> Amount:
    """The most that a thread holds at once."""
    stages, frames = spreads.frames.body.stages, spreads.frames
    at = {stage: n for n, stage in enumerate(stages)}
    loops = defaultdict(list)
    for stage in stages:
        loops[stage.streaming and stage.sweep + 1].append(at[stage])
    lives, sizes = {}, {}
    for stage in (stage for stage in stages if _copies(stage, spreads)):
        first = last = at[stage]
        if stage.kind in ("stream", "peak"):
            first, last = min(loops[stage.sweep + 1]), max(loops[stage.sweep + 1]) + 1
        for reader, _ in frames.readers[stage] if stage in frames.in_registers else ():
            again = reader.streaming and (stage.sweep, stage.streaming) != (reader.sweep, True)
            # An elementwise reader takes over the registers that it reads.
            end = max(loops[reader.sweep + 1]) + 1 if again else at[reader] + bool(reader.term)
            last = max(last, end)
        lives[stage] = range(first, max(last, first + 1))
        kept = (spread for name, spread in spreads.stage(stage).items() if name in stage.kept)
        words = math.ceil(carrier(stage.tensor.dtype).itemsize / 4)
        sizes[stage] = held(kept) * words * _copies(stage, spreads)
    most: Amount = 0
    for stage in stages:
        live = sum(size for other, size in sizes.items() if at[stage] in lives[other])
        most = np.maximum(most, live + work[stage].registers)
    return _BASE_REGISTERS + most


def shared_bytes(spreads: Spreads, work: dict[Stage, Work]) -> Amount:
    frames, total = spreads.frames, sum(w.shared for w in work.values())
    for stage in frames.body.stages[:-1]:
        if stage not in frames.in_registers:
            factor = frames.staged.factors.get(stage)
            dtype = factor.dtype if factor else carrier(stage.tensor.dtype)
            size = round_up(math.prod([n for _, n in spreads.shape(stage)]) * dtype.itemsize, 16)
            if factor and factor.copy:
                size = (size + 8) * spreads.schedules["slots"]
            total = total + size * (1 + (stage.kind == "peak")) + 16
    return total


def may_fit(target: Target, spreads: Spreads) -> bool:
    """Whether any schedule can be built and has room for its scratch. `timing` takes far longer."""
    assert target.gpu
    if not np.any(spreads.valid):
        return False
    idle = dict.fromkeys(spreads.frames.body.stages, Work())
    few = registers(spreads, idle) <= target.registers
    room = shared_bytes(spreads, idle) <= target.gpu.block_bytes
    return bool(np.any(spreads.valid & few & room))


def overlaps_products(spreads: Spreads) -> bool:
    """Whether a stream is nothing but copies and warpgroup products, which then run on."""
    staged = spreads.frames.staged
    return all(
        (stage in staged.factors and bool(staged.factors[stage].copy))
        or (stage in staged.products and staged.products[stage].instruction == "wgmma")
        for stage in staged.body.stages
        if stage.streaming
    )


def timing(target: Target, spreads: Spreads) -> Timing:
    assert target.gpu
    gpu, rates, frames, schedules = target.gpu, target.rates, spreads.frames, spreads.schedules
    body, threads, parts = frames.body, schedules["threads"], schedules["parts"]
    work = {stage: StageWork(target, spreads, stage).run() for stage in body.stages}
    steps = np.ceil(schedules.trips(body.loops, True) / parts)  # of the stream, in one block
    tiles, warps = schedules.trips(body.loops, False), np.ceil(threads / WARP)
    blocks = tiles * np.ceil(schedules.trips(body.loops, True) / steps)

    needed, room = registers(spreads, work), shared_bytes(spreads, work)
    resident = np.minimum(np.floor(gpu.warps / warps), _BLOCKS)
    spare = np.minimum(needed if frames.staged.products else _SPARE * needed, target.registers)
    per_warp = round_up(np.maximum(spare, 40), 8) * WARP
    by_registers = _QUARTERS * np.floor(gpu.register_file / _QUARTERS / per_warp) / warps
    resident = np.floor(
        np.minimum(np.minimum(resident, by_registers), target.l1 / (room + _RESERVED))
    )
    unrolled = sum(w.unrolled for s, w in work.items() if _is_unrolled(s, spreads))
    valid = spreads.valid & (needed <= target.registers) & (room <= gpu.block_bytes)
    valid = valid & (resident >= 1) & (blocks < 2**31) & (unrolled <= _MOST_UNROLLED)
    resident = np.maximum(resident, 1)

    # One block's use of each unit, and its time with a core to itself.
    units: list[Amount] = [_SETUP * rates.simple * warps, 0, 0, 0]
    alone: list[Amount] = [_START, 0]  # outside the stream, and in each step of it
    for stage, w in work.items():
        moved = (sum(w.fetched.values()) + w.stored) / rates.l2
        used = (w.issue, w.access, w.matrix, moved)
        units = [
            u + mine * (steps if stage.streaming else 1)
            for u, mine in zip(units, used, strict=True)
        ]
        factor = frames.staged.factors.get(stage)
        own = np.maximum(
            w.issue * np.maximum(1, 6 / warps), w.matrix * np.maximum(1, _QUARTERS / warps)
        )
        own = np.maximum(own, w.access) + w.wait + (0 if factor and factor.copy else moved)
        alone[stage.streaming] = alone[stage.streaming] + own
    if any(factor.copy for factor in frames.staged.factors.values()):
        running = overlaps_products(spreads) & (schedules["slots"] > 2)
        products = sum(w.matrix for stage, w in work.items() if stage.streaming)
        step = np.where(running, products + 0.2 * (alone[1] - products), alone[1])
        ahead = schedules["slots"] - 1 - running
        alone = [alone[0] + gpu.wait, _smooth(step, 1.5 * gpu.wait / ahead)]
    path = alone[0] + alone[1] * steps
    busiest = np.maximum(np.maximum(units[0], units[1]), np.maximum(units[2], units[3]))
    busy = busiest + _EXPOSED * (sum(units) - busiest)

    def wave(count: Amount) -> Amount:
        return np.maximum(count * busy, path) + _EXPOSED * np.minimum((count - 1) * busy, path)

    share = np.ceil(blocks / target.cores)
    waves = np.ceil(share / resident) - 1
    cores = waves * wave(resident) + wave(share - waves * resident)
    memory = _traffic(
        target, spreads, work, blocks, steps, np.minimum(blocks, resident * target.cores)
    )
    memory = memory * (1 + np.minimum(_TAIL / (share * warps), 0.2))
    cycles = rates.launch + _smooth(cores, memory) + _combining(target, spreads, tiles, blocks)
    cycles = (
        cycles
        * _inaccuracy(spreads, steps)
        * (1 + _FETCH * unrolled * (not frames.staged.products))
    )
    arithmetic = share * busy
    bounds = {"memory": memory, "arithmetic": arithmetic, "latency": (waves + 1) * path - busy}
    return Timing(np.where(valid, cycles, np.inf), resident, bounds)


def _is_unrolled(stage: Stage, spreads: Spreads) -> bool:
    """Registers cannot be indexed, so a stage that touches any is unrolled."""
    frames = spreads.frames
    if stage in frames.staged.products:
        return stage.kind == "plain" and frames.staged.products[stage].instruction != "fma"
    reading = any(reader is stage for s in frames.in_registers for reader, _ in frames.readers[s])
    return not stage.term and (reading or stage in frames.in_registers)


def _traffic(
    target: Target,
    spreads: Spreads,
    work: dict[Stage, Work],
    blocks: Amount,
    steps: Amount,
    running: Amount,
) -> Amount:
    """Cycles to move what the blocks read and write, through the shared cache and to memory."""
    rates = target.rates
    passes: dict[Tensor, dict[int, Amount]] = defaultdict(dict)  # a block's bytes in each
    for stage, w in work.items():
        for t, size in w.fetched.items():
            sweep, size = (stage.sweep, size * steps) if stage.streaming else (-1, size)
            known = passes[t].get(sweep, 0)
            passes[t][sweep] = np.maximum(known, size) + 0.3 * np.minimum(known, size)
    written = sum(w.stored for w in work.values()) * spreads.schedules.trips(
        spreads.frames.body.loops, False
    )
    written = written * (steps if spreads.frames.body.stages[-1].streaming else 1)
    cached, missed = written, written
    for t, sizes in passes.items():
        total, first = (
            sum(sizes.values()) * blocks,
            np.maximum.reduce(np.broadcast_arrays(*sizes.values())),
        )
        # Blocks that read the same elements mostly do so together.
        again = np.maximum(first * blocks - t.nbytes, 0)
        once = first * blocks - again * (0.9 if t.nbytes > target.l3 / 2 else 1)
        evicted = np.clip(np.minimum(first * running, t.nbytes) / (target.l3 / 2) - 0.5, 0, 1)
        warm = not isinstance(t.op, Input | Weight) and t.nbytes < target.l3 / 4
        cached = cached + total
        missed = missed + (once + evicted * (total - first * blocks)) * (0.3 if warm else 1)
    return _smooth(missed / rates.memory_shared, cached / (rates.l3 * target.cores))


def _combining(target: Target, spreads: Spreads, tiles: Amount, blocks: Amount) -> Amount:
    """The second launch of a split stream."""
    assert target.gpu
    schedules, rates = spreads.schedules, target.rates
    if not np.any(schedules["parts"] > 1):
        return 0
    size: Amount = 0
    loads: Amount = 0
    for stage in (s for s in spreads.frames.body.stages if s.kind == "stream"):
        each = spreads.stage(stage)
        kept = [spread for name, spread in each.items() if name in stage.kept]
        threads = math.prod(
            [spread.threads for name, spread in each.items() if name in stage.reduced]
        )
        size = size + math.prod([s.covered for s in kept]) * carrier(stage.tensor.dtype).itemsize
        loads = loads + held(kept) * np.ceil(blocks / tiles / threads)
    moved = size * blocks / (rates.l3 * np.minimum(tiles, target.cores))
    cycles = rates.launch + moved + size * blocks / (rates.l3 * target.cores)
    return (schedules["parts"] > 1) * (cycles + target.gpu.wait * np.ceil(loads / 32))


def _inaccuracy(spreads: Spreads, steps: Amount) -> Amount:
    """A factor that steers long float sums towards blocks and parts."""
    factor: Amount = 1
    for stage in filter(is_float_sum, spreads.frames.body.stages):
        terms = held(s for name, s in spreads.stage(stage).items() if name in stage.reduced)
        for d in (spreads.frames.on[stage].get(name) for name in stage.reduced):
            if d and d.counted:  # it must be accurate at the greatest sizes too
                terms = terms * widest(d.span.hi - d.span.lo + 1) / spreads.length(d)
        limit = _LONG_SUM
        if stage in spreads.frames.staged.products:
            terms, limit = terms * (steps if stage.kind == "stream" else 1), _LONG_PRODUCT
        factor = factor * np.sqrt(np.clip(terms / limit, 1, 16))
    return factor

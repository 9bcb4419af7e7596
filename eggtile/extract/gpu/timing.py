"""From each stage's work to a kernel's time.

It takes a kernel's `Spreads` and gives its `Timing`, with an amount for each schedule. A block
keeps its core *busy* for some cycles, and takes a longer *latency* from start to end, as it also
waits. Resident blocks fill each other's waits. Those that run together on a core are a *wave*,
which takes about the longer of their busy cycles together and one's latency. So 1,000 blocks on 100
cores, resident four at a time, take two waves of four and one of two, unless memory takes longer.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from eggtile.extract.cuts import idle_share
from eggtile.extract.gpu import constants
from eggtile.extract.gpu.occupancy import registers, resident_blocks, shared_bytes
from eggtile.extract.gpu.schedules import widest
from eggtile.extract.gpu.spreads import Spreads, held
from eggtile.extract.gpu.traffic import global_bytes
from eggtile.extract.gpu.work import StageWork, stage_work
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Cuts, Stage
from eggtile.ir.dtypes import carrier, kind
from eggtile.ir.sized import typical
from eggtile.ir.threads import WARP
from eggtile.targets import Target


class Timing(NamedTuple):
    cycles: Amount  # infinite for a schedule that cannot be built
    resident: Amount  # blocks on a core
    bounds: dict[Literal["memory", "arithmetic", "latency"], Amount]  # the cycles of each, alone


def timing(target: Target, spreads: Spreads) -> Timing:
    assert target.gpu
    rates, schedules, body = target.rates, spreads.schedules, spreads.layouts.body
    work = {stage: stage_work(target, spreads, stage) for stage in body.stages}
    tiles, stream = schedules.tiles(body.loops), schedules.stream_steps(body.loops)
    steps = np.ceil(stream / schedules["parts"])  # of the stream, in one block
    blocks, warps = tiles * np.ceil(stream / steps), np.ceil(schedules["threads"] / WARP)
    chosen = {loop: schedules[loop] for loop in body.loops} if body.cuts != Cuts() else {}
    if cuts := body.cuts.blocks.values():
        sweeps = len({stage.sweep for stage in body.stages if stage.streaming})
        idle = sum(idle_share(cut, body.loops, chosen) for cut in cuts) / sweeps
        steps = np.maximum(steps * (1 - idle), 1)
    filling = 0
    if body.cuts.tiles:
        idle = idle_share(body.cuts.tiles, body.loops, chosen)
        blocks = np.maximum(blocks * (1 - idle), 1)
        filled = idle * sum(typical(t.nbytes) for t in body.results)
        filling = rates.launch + constants.FILLING * filled / rates.memory_shared

    needed, shared = registers(spreads, work), shared_bytes(spreads, work)
    resident = resident_blocks(target, spreads, needed, shared)
    unrolled = sum(w.unrolled for stage, w in work.items() if _is_unrolled(stage, spreads))
    valid = spreads.valid & (needed <= target.registers) & (shared <= target.gpu.block_bytes)
    valid = valid & (resident >= 1) & (blocks < constants.GRID_LIMIT)
    valid = valid & (unrolled <= constants.MOST_UNROLLED)
    resident = np.maximum(resident, 1)

    moving = {stage: (sum(w.fetched.values()) + w.stored) / rates.l2 for stage, w in work.items()}
    busy = _busy(target, work, moving, warps, steps)
    latency = _latency(target, spreads, work, moving, warps, steps)

    def wave(count: Amount) -> Amount:
        exposed = constants.EXPOSED * np.minimum((count - 1) * busy, latency)
        return np.maximum(count * busy, latency) + exposed

    share = np.ceil(blocks / target.cores)  # of the busiest core
    full_waves = np.ceil(share / resident) - 1  # before its last
    on_cores = full_waves * wave(resident) + wave(share - full_waves * resident)

    running = np.minimum(blocks, resident * target.cores)
    moved = global_bytes(target, spreads, work, blocks, steps, running)
    memory = _smooth(moved.missed / rates.memory_shared, moved.cached / (rates.l3 * target.cores))
    memory = memory * (1 + np.minimum(constants.TAIL / (share * warps), constants.LONGEST_TAIL))

    cycles = rates.launch + _smooth(on_cores, memory) + _merging(target, spreads, tiles, blocks)
    cycles = (cycles + filling) * _inaccuracy(spreads, steps)
    if not spreads.layouts.staged.products:
        cycles = cycles * (1 + constants.CODE_FETCH * unrolled)
    waiting = (full_waves + 1) * latency - busy
    return Timing(
        np.where(valid, cycles, np.inf),
        resident,
        {"memory": memory, "arithmetic": share * busy, "latency": waiting},
    )


def _smooth(*times: Amount) -> Amount:
    """The longest, and a little more where another comes close."""
    return np.sqrt(np.sqrt(sum(np.square(np.square(t)) for t in times)))


def _busy(
    target: Target,
    work: Mapping[Stage, StageWork],
    moving: Mapping[Stage, Amount],
    warps: Amount,
    steps: Amount,
) -> Amount:
    """One block's cycles on the core's busiest unit, and the exposed part of those on the others.
    `moving` has each stage's cycles on the path to the shared cache."""
    issue = constants.WARP_SETUP * target.rates.simple * warps
    access = matrix = path = 0
    for stage, w in work.items():
        runs = steps if stage.streaming else 1
        issue, access = issue + w.issue * runs, access + w.access * runs
        matrix, path = matrix + w.matrix * runs, path + moving[stage] * runs
    busiest = np.maximum(np.maximum(issue, access), np.maximum(matrix, path))
    return busiest + constants.EXPOSED * (issue + access + matrix + path - busiest)


def _latency(
    target: Target,
    spreads: Spreads,
    work: Mapping[Stage, StageWork],
    moving: Mapping[Stage, Amount],
    warps: Amount,
    steps: Amount,
) -> Amount:
    """One block's cycles, with a core to itself."""
    assert target.gpu
    copied = {stage for stage, factor in spreads.layouts.staged.factors.items() if factor.copy}
    outside: Amount = constants.BLOCK_START
    step: Amount = 0  # of the stream
    for stage, w in work.items():
        issue = w.issue * np.maximum(1, constants.WARPS_TO_FILL / warps)
        matrix = w.matrix * np.maximum(1, constants.QUARTERS / warps)
        cycles = np.maximum(np.maximum(issue, matrix), w.access) + w.wait
        if stage not in copied:
            cycles = cycles + moving[stage]
        if stage.streaming:
            step = step + cycles
        else:
            outside = outside + cycles
    if copied:
        slots = spreads.schedules["slots"]
        runs_on = _overlaps_products(spreads) & (slots > 2)
        products = sum(w.matrix for stage, w in work.items() if stage.streaming)
        step = np.where(runs_on, products + constants.EXPOSED_BY_WGMMA * (step - products), step)
        ahead = slots - np.where(runs_on, 2, 1)  # the rest are being read
        step = _smooth(step, constants.COPY_LATENCY * target.gpu.wait / ahead)
        outside = outside + target.gpu.wait
    return outside + step * steps


def _overlaps_products(spreads: Spreads) -> bool:
    """Whether a stream is nothing but copies and warpgroup products, which then run on."""
    staged = spreads.layouts.staged
    return all(
        (stage in staged.factors and bool(staged.factors[stage].copy))
        or (stage in staged.products and staged.products[stage].instruction == "wgmma")
        for stage in staged.body.stages
        if stage.streaming
    )


def _is_unrolled(stage: Stage, spreads: Spreads) -> bool:
    """Registers cannot be indexed, so a stage that touches any is unrolled."""
    layouts = spreads.layouts
    if stage in layouts.staged.products:
        return stage.kind == "plain" and layouts.staged.products[stage].instruction != "fma"
    reading = any(reader is stage for s in layouts.in_registers for reader, _ in layouts.readers[s])
    return not stage.term and (reading or stage in layouts.in_registers)


def _merging(target: Target, spreads: Spreads, tiles: Amount, blocks: Amount) -> Amount:
    """Cycles of the second launch, which merges the parts of a split stream."""
    assert target.gpu
    is_split, rates = spreads.schedules["parts"] > 1, target.rates
    if not np.any(is_split):
        return 0
    size: Amount = 0  # bytes of one part's accumulators
    loads: Amount = 0  # a thread
    for stage in spreads.layouts.body.stages:
        if stage.kind not in ("stream", "running"):
            continue
        each = spreads.stage(stage)
        kept = [spread for name, spread in each.items() if name in stage.kept]
        threads = math.prod([s.threads for name, s in each.items() if name in stage.reduced])
        size = size + math.prod([s.covered for s in kept]) * carrier(stage.tensor.dtype).itemsize
        loads = loads + held(kept) * np.ceil(blocks / tiles / threads)
    reading = size * blocks / (rates.l3 * np.minimum(tiles, target.cores))
    writing = size * blocks / (rates.l3 * target.cores)
    waiting = target.gpu.wait * np.ceil(loads / constants.MERGE_LOADS)
    return np.where(is_split, rates.launch + reading + writing + waiting, 0)


def _inaccuracy(spreads: Spreads, steps: Amount) -> Amount:
    """A factor that steers long float sums towards blocks and parts."""
    factor: Amount = 1
    for stage in filter(_is_float_sum, spreads.layouts.body.stages):
        terms = held(s for name, s in spreads.stage(stage).items() if name in stage.reduced)
        for axis in (spreads.layouts.on[stage].get(name) for name in stage.reduced):
            if axis and axis.counted:  # it must be accurate at the greatest sizes too
                terms = terms * widest(axis.span.hi - axis.span.lo + 1) / spreads.length(axis)
        limit = constants.LONG_SUM
        if stage in spreads.layouts.staged.products:
            terms, limit = terms * (steps if stage.kind == "stream" else 1), constants.LONG_PRODUCT
        factor = factor * np.sqrt(np.clip(terms / limit, 1, constants.MOST_CHARGED))
    return factor


def _is_float_sum(stage: Stage) -> bool:
    return stage.function == "add" and stage.kind != "scan" and kind(stage.tensor.dtype) == "f"

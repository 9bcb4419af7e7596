"""A kernel's arithmetic, from that of one run of each of its stages.

It takes those cycles and a `Tiling`, and counts the runs: one for each tile, or for each block of
each tile, less those that are cut. A stage that keeps rows also has those to compute and to shift.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eggtile.extract.cpu import constants
from eggtile.extract.cpu.stages import StageCost, StageModel
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Body, Cuts, Stage
from eggtile.ir.conditions import tests
from eggtile.ir.dtypes import carrier


class Arithmetic(NamedTuple):
    """Cycles over all tiles, on one thread."""

    outside: Amount  # the stream
    total: Amount
    kept: Amount = 1  # the part of the uncut kernel's total that this is


def kernel_arithmetic(
    model: StageModel, body: Body, tiling: Tiling, stages: Sequence[Amount]
) -> Arithmetic:
    per_tile: Amount = model.fitted.tile_setup
    per_block: dict[int, Amount] = {}  # for each sweep
    for stage, cycles in zip(body.stages, stages, strict=True):
        if stage.history:
            first, shift = _history(model, stage, cycles, tiling)
            per_tile, cycles = per_tile + first, cycles + shift
        if stage.streaming:
            per_block[stage.sweep] = per_block.get(stage.sweep, 0) + cycles
        else:
            per_tile = per_tile + cycles
    outside = per_tile * tiling.tiles
    whole = outside + sum(per_block.values()) * (tiling.tiles * tiling.blocks)
    if body.cuts == Cuts():
        return Arithmetic(outside, whole)

    streaming: Amount = 0
    for sweep, cycles in per_block.items():
        blocks = tiling.blocks
        if cut := body.cuts.blocks.get(sweep):
            streaming = streaming + blocks * constants.BLOCK_TEST * len(tests(cut.where))
            blocks = np.maximum(blocks * (1 - tiling.idle_share(cut)), 1)
        streaming = streaming + cycles * blocks
    if cut := body.cuts.tiles:
        idle = tiling.idle_share(cut)
        filling = filling_cost(model, body, tiling).least * tiling.tiles * idle
        outside = outside * (1 - idle) + filling + model.rates.launch
        streaming = streaming * (1 - idle)
    total = outside + streaming * tiling.tiles
    return Arithmetic(outside, total, total / whole)


def filling_cost(model: StageModel, body: Body, tiling: Tiling) -> StageCost:
    """Of the stage that fills a tile that is cut."""
    assert body.cuts.filling
    return next(model.costs(replace(body, stages=(body.cuts.filling,)), 0, tiling))


def _history(
    model: StageModel, stage: Stage, cycles: Amount, tiling: Tiling
) -> tuple[Amount, Amount]:
    """What the rows that a stage keeps cost: to compute at first, and to shift after each block."""
    assert stage.history
    part = stage.history.rows / tiling.mean(stage.kept[stage.history.along])
    nbytes = tiling.volume(stage.kept.values()) * part * carrier(stage.tensor.dtype).itemsize
    shift = nbytes / model.target.vector_bytes * constants.SHIFT + model.fitted.nest_entry
    return cycles * part, shift

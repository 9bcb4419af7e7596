"""Cutting a kernel's loops to its tensors' supports.

It takes a `Body`, and gives it with the `Cuts` that rules offer. A support is a condition on single
elements, and a cut is the condition that it holds throughout a block or a tile. In `tril(a) @ b`
the terms with k > i are zero, so a block of the stream is *idle* where

    the block's first k  >  the tile's last i

A cut's variables are the first and last index of each loop's current tile.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from eggtile.extract.decisions import Decisions
from eggtile.extract.schedule import Body, Cut, Cuts, Stage
from eggtile.ir import conditions, offers
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, combine, variable
from eggtile.ir.conditions import NEVER, Condition, all_of
from eggtile.ir.dtypes import carrier
from eggtile.ir.offers import Space
from eggtile.ir.sized import Extent, typical
from eggtile.ir.supports import Supports, index_of, share, spread_points
from eggtile.ir.tensor import Tensor


def first_index(loop: int) -> str:
    return f"first{loop}"


def last_index(loop: int) -> str:
    return f"last{loop}"


class Cutter:
    def __init__(self, space: Space) -> None:
        supports, self._share = Supports(), cache(share)
        self._idle: dict[Tensor, Cut] = {}  # where the terms of each reduction or product are
        self._known: dict[Tensor, tuple[Cut, ex.Expr]] = {}  # where each result is, and as what
        for (kind, _), goal in space.goals.items():
            for offer in space.meeting(goal, offers.Support) if kind is offers.Support else ():
                t, rules = offer.tensor, (offer.rule,)
                dtype, index = carrier(t.dtype), index_of(t)
                if isinstance(offer, offers.SkipBlocks):
                    self._idle.setdefault(t, Cut(supports.idle_terms(t), rules))
                elif isinstance(offer, offers.Mirror) and t not in self._known:
                    *stack, row, column = index
                    turned = ex.Read(dtype, t, (*stack, column, row))
                    self._known[t] = Cut(conditions.above(column, row), rules), turned
                elif isinstance(offer, offers.FillTiles) and (filling := supports.filling(t)):
                    number, where = filling
                    self._known[t] = Cut(where, rules), ex.Const(dtype, dtype.type(number.value))

    def key(self, members: Iterable[Tensor], results: Iterable[Tensor]) -> Hashable:
        """Equal for groups that could be cut alike, and false if there is nothing to cut."""
        if not (self._idle or self._known):
            return frozenset()
        idle = (self._idle[t] for t in members if t in self._idle)
        return frozenset([*idle, *(self._known[t][0] for t in results if t in self._known)])

    def least_kept(self, members: Iterable[Tensor], results: Iterable[Tensor]) -> float:
        """The least part of a group's work that cuts could leave."""
        cuts = [(t, self._idle[t]) for t in members if t in self._idle]
        cuts += [(t, self._known[t][0]) for t in results if t in self._known]
        return 1 - max((self._share(cut.where, t) for t, cut in cuts), default=0.0)

    def cut(self, body: Body, decisions: Decisions) -> Body:
        if not (self._idle or self._known) or body.scatter:
            return body
        sweeps = sorted({stage.sweep for stage in body.stages if stage.streaming})
        blocks = {sweep: cut for sweep in sweeps if (cut := self._blocks(body, sweep))}
        tiles, filling = self._tiles(body)
        fills = tiles and decisions.whether(True)  # which takes a second pass over the grid
        return replace(body, cuts=Cuts(blocks, tiles, filling) if fills else Cuts(blocks))

    def _blocks(self, body: Body, sweep: int) -> Cut | None:
        """All that outlives a block of this sweep must be a total that it adds nothing to."""
        stages = [s for s in body.stages if s.streaming and s.sweep == sweep]
        totals = [stage for stage in stages if stage.kind in ("stream", "running")]
        if body.stages[-1] in stages or any(
            s.is_tally or s.tensor not in self._idle for s in totals
        ):
            return None
        return _together(body, [(self._idle[stage.tensor], stage) for stage in totals])

    def _tiles(self, body: Body) -> tuple[Cut, Stage] | tuple[None, None]:
        last = body.stages[-1]
        if last.streaming or not all(t in self._known for t in body.results):
            return None, None
        cuts, values = zip(*(self._known[t] for t in body.results), strict=True)
        if not (cut := _together(body, [(cut, last) for cut in cuts])):
            return None, None
        return cut, Stage(last.tensor, "plain", last.kept, 0, False, values=values)


def _together(body: Body, parts: list[tuple[Cut, Stage]]) -> Cut | None:
    """That each condition on elements holds all over its stage."""
    where = all_of(_throughout(cut.where, stage, body.loops) for cut, stage in parts)
    rules = tuple(dict.fromkeys(rule for cut, _ in parts for rule in cut.rules))
    return Cut(where, rules) if parts and conditions.tests(where) else None


def _throughout(condition: Condition, stage: Stage, loops: Mapping[int, Extent]) -> Condition:
    box = {}
    for name, (loop, scale, lo, hi) in stage.spans.items():
        if not isinstance(scale, int):
            return NEVER
        ends = [variable(first_index(loop)), variable(last_index(loop))] if loop else [Affine()] * 2
        low, high = reversed(ends) if scale < 0 else ends
        box[name] = combine([(low, scale)], lo), combine([(high, scale)], hi)
    ranges = {name: span.bounds(loops) for name, span in stage.spans.items()}
    return conditions.throughout(condition, box, ranges)


def idle_share(cut: Cut, loops: Mapping[int, Extent], steps: Mapping[int, Any]) -> Any:
    """The part of the work that a cut saves. Each step may be an array, and so is the answer."""
    names = {name for test in conditions.tests(cut.where) for name in test.variables()}
    moving = [loop for loop in loops if {first_index(loop), last_index(loop)} & names]
    each = np.broadcast_arrays(*(np.asarray(steps[loop], int) for loop in moving), 0)
    distinct, which = np.unique(np.stack([x.ravel() for x in each]), axis=1, return_inverse=True)
    extents, values = [typical(loops[loop]) for loop in moving], {}
    for loop, n, point, step in zip(
        moving, extents, spread_points(extents), distinct, strict=False
    ):
        first = values[first_index(loop)] = point - point % step[:, None]
        values[last_index(loop)] = np.minimum(first + step[:, None], n) - 1
    shares = np.atleast_2d(conditions.holds(cut.where, values)).mean(axis=1)
    return shares[which.ravel()].reshape(each[0].shape)


def less_vain_cuts(body: Body, steps: Mapping[int, int]) -> Body:
    """Without those that save nothing at these steps, and with the rules of the rest."""
    if body.cuts == Cuts():
        return body

    def saves(cut: Cut | None) -> bool:
        return bool(cut and idle_share(cut, body.loops, steps))

    blocks, tiles, filling = body.cuts
    blocks = {sweep: cut for sweep, cut in blocks.items() if saves(cut)}
    cuts = Cuts(blocks, tiles, filling) if saves(tiles) else Cuts(blocks)
    rules = (rule for cut in (*blocks.values(), cuts.tiles) if cut for rule in cut.rules)
    return replace(body, cuts=cuts, rules=(*body.rules, *rules))

"""From a recipe to a kernel's body.

A `Recipe` names one way to run a fusion group: a region, the extent of a stream, and the answers to
all that those leave open. `Bodies` follows it through each step that shapes a body:

    choices.py    an offer for each goal
    body.py       stages
    cuts.py       blocks and tiles to skip
    sliding.py    rows to keep from block to block
    here          the order of the grid's loops, and the width of vectors
"""

from collections.abc import Container, Hashable
from dataclasses import replace
from typing import NamedTuple

from eggtile.extract.body import derive
from eggtile.extract.choices import Grids, OfferChooser
from eggtile.extract.cuts import Cutter
from eggtile.extract.decisions import Answers, Decisions
from eggtile.extract.groups import FusionGroup
from eggtile.extract.model import Derive
from eggtile.extract.schedule import Body
from eggtile.extract.sliding import histories, slide
from eggtile.ir import expr as ex
from eggtile.ir.offers import Interchange, KeepRows, Lanes, Space
from eggtile.ir.regions import STREAM
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor

_ITEMSIZES = (1, 2, 4, 8)


class Recipe(NamedTuple):
    """Enough to make a candidate again, for any group of the same key."""

    region: int
    stream: Extent
    strategy: Hashable  # the cost model's
    answers: Answers = ()


class Bodies:
    def __init__(self, space: Space) -> None:
        self.space, self.cutter = space, Cutter(space)
        menus = {itemsize: space.on_offer(Lanes, itemsize) for itemsize in _ITEMSIZES}
        self._lanes = {itemsize: menu for itemsize, menu in menus.items() if menu}

    def of(
        self,
        group: FusionGroup,
        grids: Grids,
        stream: Extent,
        rounded: Container[Tensor],
        answers: Answers = (),
        streams: set[Extent] | None = None,
    ) -> Derive:
        """`streams` gathers the extents of all those on offer, even if this raises `Infeasible`."""
        first = Decisions(answers)
        chooser = OfferChooser(self.space, group.loads.__contains__, stream, first, streams)
        nodes, roots = chooser.nodes(grids)

        def body(vector_loop: int | None) -> Body:
            decisions = first.continued()
            made = derive(nodes, roots, stream, rounded, vector_loop, decisions)
            made = self._slid(self.cutter.cut(made, decisions), decisions)
            made = self._nested(made, decisions)
            lanes = {itemsize: decisions.pick(menu) for itemsize, menu in self._lanes.items()}
            return replace(made, lanes=lanes, questions=tuple(decisions.asked))

        return body

    def _slid(self, body: Body, decisions: Decisions) -> Body:
        offers = self.space.on_offer(KeepRows, body.region) if STREAM in body.loops else ()
        if not (offers and (found := histories(body)) and decisions.whether(True)):
            return body
        slide(found)
        return replace(body, rules=(*body.rules, offers[0].rule))

    def _nested(self, body: Body, decisions: Decisions) -> Body:
        """A loop gains by going inside the others only if it reads something again."""
        outer = [loop for loop in body.loops if loop != STREAM][:-1]
        offers = self.space.on_offer(Interchange, body.region) if outer else ()
        rereading = _rereading(body) if offers else set()
        useful = {o.loop: o for o in offers if o.loop in outer and o.loop in rereading}
        if not (offer := decisions.pick([None, *useful.values()])):
            return body
        order = sorted(body.loops, key=lambda loop: (loop == STREAM, loop == offer.loop))
        loops = {loop: body.loops[loop] for loop in order}
        return replace(body, loops=loops, rules=(*body.rules, offer.rule))


def _rereading(body: Body) -> set[int]:
    """The loops whose tiles all read the same part of some matrix."""
    loops: set[int] = set()
    for stage in body.stages:
        spans = stage.spans
        for e in (*stage.terms, *stage.expressions):
            if isinstance(e, ex.Read) and isinstance(e.source, Tensor) and e.lookup is None:
                names = {name for index in e.index for name in index.variables()}
                if len(names) > 1:
                    loops |= body.loops.keys() - {spans[name].loop for name in names}
    return loops

"""Following a kernel's goals to one offer each.

It takes the `Grid` offers of a kernel's results, which tensors are in memory, and the extent of the
kernel's stream, if it has one. It gives a DAG with a `Node` for each region of a tensor that the
kernel needs. Where those leave several ways to compute a region, `Decisions` says which.

For `y = exp(x) / sum(exp(x))` by rows, where only x is in memory:

    y, by rows         Apply2, of the next two
    sum, by rows       Fold, of the next
    exp(x), by rows    Apply1, of the next
    x, by rows         Load

A node also lists the offers that could bring it to its readers. `body.py` picks among those.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from eggtile.extract.decisions import Decisions
from eggtile.ir import offers
from eggtile.ir.build import before_reshapes
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import axes_in
from eggtile.ir.offers import Goal, Space
from eggtile.ir.ops import IMPLEMENTATIONS
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor

Streamed: TypeAlias = offers.Stream | offers.Carry
Running: TypeAlias = offers.StandIn | offers.Tally  # these are read as the stream goes
Grids: TypeAlias = Sequence[offers.Grid | offers.Deposit]  # one for each result, in one region

_BREVITY = list(IMPLEMENTATIONS)


class Infeasible(Exception):
    """The rules offer no way to build this kernel."""


@dataclass(eq=False, slots=True)
class Node:
    """A region of a tensor: how it is made, and the ways on offer to bring it to its readers."""

    offer: offers.Load | offers.Tally | offers.Def | offers.Deposit
    stage: offers.Stage | Running | None = None
    inline: offers.Inline | None = None
    copy: offers.Copy | None = None
    implementation: offers.Implementation | None = None
    operands: Sequence["Node"] = ()  # those of a Carry or a Tally end with what its move reads

    @property
    def tensor(self) -> Tensor:
        return self.offer.tensor

    @property
    def region(self) -> int:
        return self.offer.region


def stream_axis(offer: Streamed) -> int:
    """The axis of the first operand that the stream runs along."""
    return axes_in(offer.axes, offer.tensor.args[0].rank)[0]


class OfferChooser:
    """`extents` gathers those of all the streams that are on offer."""

    def __init__(
        self,
        space: Space,
        loaded: Callable[[Tensor], bool],
        stream: Extent,
        decisions: Decisions,
        extents: set[Extent] | None = None,
    ) -> None:
        self.space, self.loaded, self.stream, self.decisions = space, loaded, stream, decisions
        self.extents = set() if extents is None else extents

    def nodes(self, grids: Grids) -> tuple[list[Node], list[Node]]:
        """All the nodes beneath these offers, operands first; and those of the results."""
        # A result is in memory only once the kernel has run, so it is computed and never loaded.
        results = {grid.use: grid.definition for grid in grids if isinstance(grid, offers.Grid)}
        nodes: dict[Goal, Node] = {}
        operands: dict[Goal, tuple[Goal, ...]] = {}

        def visit(goal: Goal) -> tuple[Goal, ...]:
            nodes[goal], operands[goal] = self._choose(goal, results.get(goal))
            return operands[goal]

        order = postorder(results or grids[0].goals, visit)
        for goal in order:
            nodes[goal].operands = [nodes[operand] for operand in operands[goal]]
        roots = [
            nodes[grid.use]
            if isinstance(grid, offers.Grid)
            else Node(grid, operands=[nodes[grid.values], nodes[grid.indices]])
            for grid in grids
        ]
        return [nodes[goal] for goal in order], roots

    def _choose(self, use: Goal, definition: Goal | None) -> tuple[Node, tuple[Goal, ...]]:
        """The node that meets a goal of having a region at hand, and the goals of its operands."""
        load = stage = inline = copy = None
        for way in self.space.offers.get(use, ()):
            match way:
                case offers.StandIn():
                    return Node(way, stage=way), (way.operand,)
                case offers.Tally():
                    return Node(way, stage=way), (way.operand, *self.space.against(way))
                case offers.Load():
                    load = way
                case offers.Stage():
                    stage = way
                case offers.Inline():
                    inline = way
                case offers.Copy():
                    copy = way
        if load and self.loaded(load.tensor):
            return Node(load, stage, inline, copy), ()
        if definition is None:
            if not (computing := stage or inline):
                raise Infeasible
            definition = computing.definition

        offer = self._define(definition)
        node, goals = Node(offer, stage, inline, copy), offer.goals
        match offer:
            case offers.Pick() if not self.loaded(before_reshapes(offer.tensor.args[0])):
                raise Infeasible
            case offers.Stream():
                goals = self.space.offers[offer.block][0].goals
            case offers.Carry():
                goals = (*self.space.offers[offer.block][0].goals, *self.space.against(offer))
            case offers.Apply1():
                if shorter := self.space.on_offer(offers.Implementation, offer.tensor):
                    node.implementation = max(shorter, key=lambda o: _BREVITY.index(o.name))
        return node, goals

    def _define(self, goal: Goal) -> offers.Def:
        plain, streams = [], []
        for offer in self.space.meeting(goal, offers.Def):
            if not isinstance(offer, Streamed):
                plain.append(offer)
            elif isinstance(offer, offers.Stream) or self._can_carry(offer):
                extent = offer.tensor.args[0].shape[stream_axis(offer)]
                self.extents.add(extent)
                if extent == self.stream:
                    streams.append(offer)
        # The guess is a Carry, as that saves a pass over the stream, and along the outermost axis.
        streams.sort(key=lambda offer: (isinstance(offer, offers.Stream), -offer.axes))
        if not (options := [*streams, *plain]):
            raise Infeasible
        return self.decisions.pick(options)

    def _can_carry(self, carry: offers.Carry) -> bool:
        """Whether its leader is still to be computed, and along an axis of the same extent."""
        stand_in = self.space.stand_in(carry)
        if not stand_in or self.loaded(leader := stand_in.tensor):
            return False
        operand = carry.tensor.args[0]
        axis = stream_axis(carry) - operand.rank
        return leader.args[0].shape[axis] == operand.shape[axis] and not self.loaded(operand)

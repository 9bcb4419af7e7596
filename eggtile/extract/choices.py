"""Following a kernel's goals to one offer each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eggtile.ir.build import before_reshapes
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import axes_in
from eggtile.ir.offers import Offer, Space
from eggtile.ir.tensor import Tensor

_ACCESSES = ("Load", "Copy", "Stage", "Inline")
STREAMS = ("Rescale", "Stream")


class Infeasible(Exception):
    """The rules offer no way to build this kernel."""


@dataclass(eq=False, slots=True)
class Node:
    """A region of a tensor: how it is made, and the ways on offer to bring it to its readers."""

    tensor: Tensor
    region: int
    offer: Offer  # a Load, or what met its Def
    access: dict[str, Offer]
    operands: Sequence["Node"] = ()  # of a Rescale, the Peak comes last
    variant: Offer | None = None


def stream_axis(offer: Offer) -> int:
    """The axis of the first operand that a Stream or Rescale runs along."""
    return axes_in(offer.fields[1], offer.tensor.args[0].rank)[0]


class Chooser:
    """Loads what is stored, and streams the reductions that have the stream's extent."""

    def __init__(self, space: Space, loaded: Callable[[Tensor], bool], stream: int) -> None:
        self.space, self.offers, self.loaded, self.stream = space, space.offers, loaded, stream
        self.extents: set[int] = set()  # of all the streams that were on offer

    def nodes(self, grids: Sequence[Offer]) -> tuple[list[Node], list[Node]]:
        """All the nodes beneath these offers of a Fill, operands first, and the grids' own."""
        deposit = grids[0] if grids[0].kind == "Deposit" else None
        own = {} if deposit else {grid.goals[0]: grid.goals[1] for grid in grids}
        nodes: dict[int, Node] = {}
        operands: dict[int, tuple[int, ...]] = {}

        def visit(goal: int) -> tuple[int, ...]:
            nodes[goal], operands[goal] = self._choose(goal, own.get(goal))
            return operands[goal]

        order = postorder(deposit.goals if deposit else own, visit)
        for goal in order:
            nodes[goal].operands = [nodes[g] for g in operands[goal]]
        roots = [nodes[grid.goals[0]] for grid in grids]
        if deposit:
            both = [nodes[goal] for goal in deposit.goals]
            roots = [Node(deposit.tensor, deposit.fields[0], deposit, {}, both)]
        return [nodes[goal] for goal in order], roots

    def _choose(self, goal: int, definition: int | None) -> tuple[Node, tuple[int, ...]]:
        if not (offers := self.offers.get(goal)):
            raise Infeasible
        t, region = offers[0].tensor, offers[0].fields[0]
        if offers[0].kind == "Peak":
            return Node(t, region, offers[0], {"Stage": offers[0]}), offers[0].goals
        access = {offer.kind: offer for offer in offers if offer.kind in _ACCESSES}
        if "Load" in access and self.loaded(t):
            return Node(t, region, access["Load"], access), ()
        if definition is None:
            if not (way := access.get("Stage") or access.get("Inline")):
                raise Infeasible
            definition = way.goals[0]
        offer = self._define(definition)
        if offer.kind == "Pick" and not self.loaded(before_reshapes(t.args[0])):
            raise Infeasible
        goals = offer.goals
        if offer.kind in STREAMS:
            goals = (*self.offers[goals[-1]][0].goals, *goals[:-1])
        variants = self.space.meet("Code", t) if offer.kind == "Apply1" else ()
        return Node(t, region, offer, access, (), *variants[-1:]), goals

    def _define(self, goal: int) -> Offer:
        offers = self.offers.get(goal, ())
        plain = [offer for offer in offers if offer.kind not in STREAMS]
        streams = []
        for offer in offers if len(plain) < len(offers) else ():
            if offer.kind == "Stream" or (offer.kind == "Rescale" and self._needs_peak(offer)):
                extent = offer.tensor.args[0].shape[stream_axis(offer)]
                self.extents.add(extent)
                if extent == self.stream:
                    streams.append(offer)
        if streams:
            return min(streams, key=lambda offer: (offer.kind == "Stream", -offer.fields[1]))
        if not plain:
            raise Infeasible
        return plain[0]

    def _needs_peak(self, rescale: Offer) -> bool:
        peaks = self.offers.get(rescale.goals[0], ())
        if not peaks or self.loaded(rescale.tensor.args[0]):
            return False
        return not self.loaded(peaks[0].tensor)

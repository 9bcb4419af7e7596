"""Choices that the user makes in the cost model's place."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from eggtile.errors import NotForced, located
from eggtile.extract.schedule import Kernel, Plan
from eggtile.ir.offers import STREAM, Offer, Space, loop_of
from eggtile.options import Pin

# Offers of one family stand in for each other. Other kinds that share a goal are taken together.
_FAMILIES = {
    **dict.fromkeys(("ShareGrid", "SplitStream"), "threads"),
    **dict.fromkeys(("AlongLast", "AlongLoop"), "order"),
    **dict.fromkeys(("InPlace", "Pack", "Prepack"), "operand"),
}
_MENUS = ("Loop", "Threads", "Order", "Vector", "Registers", "Operand", "Code")


def without_rivals(space: Space, force: Collection[str]) -> Space:
    """Less the tiling offers that could be taken in place of a forced rule's."""
    offers = dict(space.offers)
    for (goal, _), number in space.goals.items() if force else ():
        menu = offers.get(number, ()) if goal in _MENUS else ()
        if taken := {_family(offer) for offer in menu if offer.rule in force}:
            offers[number] = tuple(o for o in menu if o.rule in force or _family(o) not in taken)
    return replace(space, offers=offers)


def _family(offer: Offer) -> str:
    return _FAMILIES.get(offer.kind, offer.kind)


class Menus:
    """The steps that each loop may take."""

    def __init__(self, space: Space, force: Collection[str], pin: Pin | None = None) -> None:
        self.space, self.force = space, force
        self.pinned: dict[int, int] = {}  # grid loop k walks axis -k
        if pin:
            self.pinned = dict(enumerate(reversed(pin.tile or ()), 1))
            self.pinned |= {STREAM: pin.block} if pin.block else {}

    def forces(self, offers: Sequence[Offer]) -> bool:
        return any(offer.rule in self.force for offer in offers)

    def is_fixed(self, loop: int, extent: int) -> bool:
        return loop in self.pinned or self.forces(self.space.meet("Loop", extent))

    def steps(self, loop: int, loops: Mapping[int, int]) -> list[int]:
        """In order. A stream has two blocks or more, and the grid's loops but for its inner two
        take only their least step."""
        extent, offers = int(loops[loop]), self.space.meet("Loop", loops[loop])
        if loop in self.pinned:
            return [min(self.pinned[loop], extent)]
        menu = sorted({offer.fields[1] for offer in offers if 0 < offer.fields[1] < extent})
        if not menu or (loop != STREAM and not self.forces(offers)):
            menu.append(extent)
        inner = [other for other in loops if other != STREAM][-2:]
        return menu if loop in (*inner, STREAM) else menu[:1]


def obeys(kernel: Kernel, pin: Pin) -> bool:
    t, region = kernel.body.results[0], kernel.body.region
    walked = (loop_of(region, axis, t.rank) for axis in range(t.rank))
    tile = [
        n if k in (0, STREAM) else kernel.steps[k] for k, n in zip(walked, t.shape, strict=True)
    ]
    if pin.tile is not None:
        # A step along a named axis is a plain number, at most the axis's typical extent.
        wanted = [*map(min, pin.tile, map(int, t.shape))]
        if len(pin.tile) != t.rank or [*map(int, tile)] != wanted:
            return False
    return pin.block is None or STREAM in kernel.steps


def require_forced(force: Collection[str], algebra: Sequence[str], plan: Plan) -> None:
    """A timing would mislead if a rule were silently left out."""
    used = {*algebra, *(rule for launch in plan.launches for rule in launch.kernel.rules)}
    for rule in sorted(set(force) - used):
        advice = f'Without `force`, .explain("{rule}") says why.'
        raise NotForced(
            located(f'rule "{rule}" offers nothing that this program can use. {advice}')
        )

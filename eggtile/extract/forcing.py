"""Choices that the user makes in the cost model's place: `force=` and `schedule=`.

Forcing a tiling rule takes its rivals out of the `Space`. With `force="pack"`, a factor that `pack`
makes an offer for can no longer be read in place. Forcing any other rule discounts the kernels that
use it (`kernels.py`). A `Pin`, from `schedule=`, leaves one step on the menu of each loop.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from eggtile.errors import NotForced, located
from eggtile.extract.schedule import Kernel, Plan
from eggtile.ir import offers
from eggtile.ir.offers import Offer, Space
from eggtile.ir.regions import STREAM, loops_of
from eggtile.ir.sized import Extent, typical
from eggtile.options import Pin

# Offers of one family stand in for each other. Other kinds that share a goal are taken together.
_FAMILIES = (
    (offers.ShareGrid, offers.SplitStream),
    (offers.AlongLast, offers.AlongLoop),
    (offers.InPlace, offers.Pack, offers.Prepack),
)
_TILING_GOALS = (
    offers.Loop, offers.Threads, offers.Order, offers.Vector, offers.Registers, offers.Operand,
    offers.Code,
)  # fmt: skip


def without_rivals(space: Space, force: Collection[str]) -> Space:
    """Less the tiling offers that could be taken in place of a forced rule's."""
    if not force:
        return space
    kept = dict(space.offers)
    for (kind, _), goal in space.goals.items():
        menu = kept.get(goal, ()) if kind in _TILING_GOALS else ()
        if taken := {_family(offer) for offer in menu if offer.rule in force}:
            kept[goal] = tuple(o for o in menu if o.rule in force or _family(o) not in taken)
    return replace(space, offers=kept)


def _family(offer: Offer) -> tuple[type[Offer], ...]:
    return next((family for family in _FAMILIES if isinstance(offer, family)), (type(offer),))


class Menus:
    """The steps that each loop may take."""

    def __init__(self, space: Space, force: Collection[str], pin: Pin | None = None) -> None:
        self.space, self.force = space, force
        self.pinned: dict[int, int] = {}  # grid loop k walks axis -k
        if pin:
            self.pinned = dict(enumerate(reversed(pin.tile or ()), 1))
            if pin.block:
                self.pinned[STREAM] = pin.block

    def forces(self, menu: Sequence[Offer]) -> bool:
        return any(offer.rule in self.force for offer in menu)

    def is_fixed(self, loop: int, extent: Extent) -> bool:
        return loop in self.pinned or self.forces(self.space.on_offer(offers.Step, extent))

    def steps(self, loop: int, loops: Mapping[int, Extent]) -> list[int]:
        """In order. A stream has two blocks or more, and the grid's loops but for those of its
        last two axes take only their least step."""
        extent, offered = typical(loops[loop]), self.space.on_offer(offers.Step, loops[loop])
        if loop in self.pinned:
            return [min(self.pinned[loop], extent)]
        menu = sorted({offer.step for offer in offered if offer.step < extent})
        if not menu or (loop != STREAM and not self.forces(offered)):
            menu.append(extent)
        inner = sorted(other for other in loops if other != STREAM)[:2]
        return menu if loop in (*inner, STREAM) else menu[:1]


def obeys(kernel: Kernel, pin: Pin) -> bool:
    t, region = kernel.body.results[0], kernel.body.region
    walked = loops_of(region, t.rank)
    tile = [
        n if k in (0, STREAM) else kernel.steps[k] for k, n in zip(walked, t.shape, strict=True)
    ]
    if pin.tile is not None:
        # A step along a named axis is a plain number, at most the axis's typical extent.
        wanted = [*map(min, pin.tile, map(typical, t.shape))]
        if len(pin.tile) != t.rank or [*map(typical, tile)] != wanted:
            return False
    return pin.block is None or STREAM in kernel.steps


def require_forced(force: Collection[str], algebra: Sequence[str], plan: Plan) -> None:
    """A timing would mislead if a rule were silently left out."""
    used = {*algebra, *(rule for launch in plan.launches for rule in launch.kernel.rules)}
    require_used(force, used)


def require_used(force: Collection[str], used: Collection[str]) -> None:
    for rule in sorted(set(force).difference(used)):
        advice = f'Without `force`, .explain("{rule}") says why.'
        raise NotForced(
            located(f'rule "{rule}" offers nothing that this program can use. {advice}')
        )

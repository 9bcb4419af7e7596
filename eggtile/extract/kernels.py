"""The cheapest kernel for a fusion group.

It takes a `FusionGroup` and gives a `Kernel`, or only its cycles. Three choices fix a kernel's
body, and are enumerated here: the region of its grid, the extent of its stream, and the cost
model's strategy. The model then prices all tile sizes at once. For a softmax over 4096 x 1024:

    region                stream    body
    rows                  none      each tile holds whole rows
    rows                  1024      a pass over blocks of columns for the maximum and the sum
    rows and columns      none      each tile computes its rows' statistics again

Regions that are unlikely to win are priced only if no other can be built.
"""

import itertools
import math
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from eggtile.extract.body import derive
from eggtile.extract.choices import Grids, Infeasible, OfferChooser
from eggtile.extract.custom import custom_kernel
from eggtile.extract.groups import MAX_OPERATIONS, FusionGroup
from eggtile.extract.model import Candidate, CostModel, Derive
from eggtile.extract.schedule import Kernel
from eggtile.ir import tensor as ir
from eggtile.ir.offers import Deposit, Grid, Share, Space
from eggtile.ir.regions import STREAM, in_stream, loop_of, loops_of
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor
from eggtile.options import Options

_REFINED = 3  # bodies, the best by their first strategy, whose other strategies are priced too
_MUCH_BETTER = 0.9  # than a first strategy, that another must be for all bodies' to be priced
_FORCED = 1e-4  # of a kernel's cost is counted, for each forced rule that it uses
_SHORT_AXIS = 64  # elements, below which an axis may be better off the grid
_FEW_RESULTS = 1 << 15  # elements, up to which threads may do better to split a stream


class _Recipe(NamedTuple):
    """Enough to make a candidate again, for any group of the same key."""

    region: int
    stream: Extent
    strategy: Hashable


class KernelSearch:
    """`rounded`, where it is asked for, holds the 16-bit tensors that may not stay in float32."""

    def __init__(self, space: Space, model: CostModel, options: Options) -> None:
        self.space, self.model, self.target = space, model, options.target
        self.force = frozenset(options.force)
        self._costs: dict[Hashable, float] = {}  # these two are by a group's key
        self._ranked: dict[Hashable, list[_Recipe]] = {}

    def share_prices(self, other: "KernelSearch") -> None:
        """Know what it knows. Its model must give the same prices."""
        self._costs, self._ranked = other._costs, other._ranked

    def cost(self, group: FusionGroup) -> float:
        """Cycles of the best kernel."""
        if group.is_custom:
            return min(map(self._cycles, self._custom(group, ())), default=math.inf)
        if group.key not in self._costs:
            ranked = sorted(self._candidates(group, ()), key=partial(self._rank, group))
            self._costs[group.key] = self._rank(group, ranked[0]) if ranked else math.inf
            self._ranked[group.key] = [
                _Recipe(c.body.region, c.body.loops.get(STREAM, 0), c.strategy) for c in ranked
            ]
        return self._costs[group.key]

    def best(
        self,
        group: FusionGroup,
        rounded: Container[Tensor],
        count: int,
        model: CostModel | None = None,
    ) -> list[Kernel]:
        """The cheapest few, each with another region, stream or strategy."""
        if group.is_custom:
            return self._custom(group, rounded)
        self.cost(group)
        model, grids, found = model or self.model, self._grids(group), []
        for region, stream, strategy in self._ranked[group.key][:count]:
            with suppress(Infeasible, KeyError):
                chooser = OfferChooser(self.space, group.loads.__contains__, stream)
                body = partial(derive, *chooser.nodes(grids[region]), stream, rounded)
                found.append(model.price(body, strategy))
        found = _feasible(found)
        if not found:  # a user's rules may tell apart two groups that have one key
            found = self._candidates(group, rounded)
        found.sort(key=partial(self._rank, group))
        return [self._kernel(group, candidate, model) for candidate in found[:count]]

    def every(self, group: FusionGroup, rounded: Container[Tensor]) -> list[Kernel]:
        """The best in each region, stream and strategy, however unpromising, the cheapest first."""
        found = [
            candidate
            for grids in self._grids(group).values()
            for body in self._bodies(group, grids, rounded)
            for candidate in body
        ]
        ranked = sorted(_feasible(found), key=partial(self._rank, group))
        return [self._kernel(group, candidate, self.model) for candidate in ranked]

    def _custom(self, group: FusionGroup, rounded: Container[Tensor]) -> list[Kernel]:
        """Its one kernel, if it has one."""
        if group.scatter:  # a custom op stores in an order of its own
            return []
        try:
            kernel = custom_kernel(self.space, self.model, self.target, group, rounded)
        except Infeasible:
            return []
        return [self._credited(group, kernel)]

    def _kernel(self, group: FusionGroup, candidate: Candidate, model: CostModel) -> Kernel:
        return self._credited(group, model.kernel(candidate))

    def _credited(self, group: FusionGroup, kernel: Kernel) -> Kernel:
        """With the rules that gave it its grid and its several results."""
        rules = [*kernel.rules, self._grids(group)[kernel.body.region][0].rule]
        if len(group.results) > 1:
            rules += [share.rule for share in self.space.on_offer(Share, group.results[0])[:1]]
        return replace(kernel, rules=tuple(rules))

    def _cycles(self, kernel: Kernel) -> float:
        cycles = kernel.seconds * self.target.rates.ghz * 1e9
        return cycles * _FORCED ** len(self.force.intersection(kernel.rules))

    def _rank(self, group: FusionGroup, candidate: Candidate) -> float:
        if self.force:
            return self._cycles(self._kernel(group, candidate, self.model))
        return candidate.cycles

    def _grids(self, group: FusionGroup) -> dict[int, Grids]:
        """For each region that all the results are offered in, those offers."""
        if group.scatter:
            return {o.region: [o] for o in self.space.on_offer(Deposit, group.scatter)}
        each = [{o.region: o for o in self.space.on_offer(Grid, t)} for t in group.results]
        shared = [region for region in each[0] if all(region in grids for grids in each)]
        return {region: [grids[region] for grids in each] for region in shared}

    def _candidates(self, group: FusionGroup, rounded: Container[Tensor]) -> list[Candidate]:
        if group.operations > MAX_OPERATIONS:
            return []
        grids = self._grids(group)
        promising = list(grids) if self.force or group.scatter else _promising(group, grids)
        others = [region for region in grids if region not in promising]
        for regions in promising, others:
            bodies = [body for r in regions for body in self._bodies(group, grids[r], rounded)]
            priced = [*itertools.chain(*bodies)] if self.force else _coarse_to_fine(bodies)
            if found := _feasible(priced):
                return found
        return []

    def _bodies(
        self, group: FusionGroup, grids: Grids, rounded: Container[Tensor]
    ) -> Iterator[Iterator[Candidate]]:
        """For each stream in one region, its candidates, which are priced as they are read."""
        region, t = grids[0].region, group.results[0]
        extents = dict(zip(loops_of(region, t.rank), t.shape, strict=True))
        streams = [extents.get(STREAM, 0)]
        for stream in streams:  # it grows, as the chooser meets reductions that could be streamed
            chooser = OfferChooser(self.space, group.loads.__contains__, stream)
            with suppress(Infeasible):
                yield self._prices(partial(derive, *chooser.nodes(grids), stream, rounded))
            if not in_stream(region):
                new = chooser.extents.difference(streams)
                streams += sorted(new, key=lambda extent: (typical(extent), str(extent)))

    def _prices(self, body: Derive) -> Iterator[Candidate]:
        with suppress(Infeasible):
            yield from self.model.prices(body)


def _feasible(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [candidate for candidate in candidates if candidate.cycles < math.inf]


def _coarse_to_fine(bodies: Sequence[Iterator[Candidate]]) -> list[Candidate]:
    """The first strategy of each body, and the other strategies of the best few. Only where those
    prove much better than a first one are the others of every body priced too."""
    firsts = [(first, rest) for rest in bodies if (first := next(rest, None))]
    firsts.sort(key=lambda pair: pair[0].cycles)
    found = [first for first, _ in firsts]
    thorough = False
    for rank, (first, rest) in enumerate(firsts):
        if rank < _REFINED or thorough or first.cycles == math.inf:
            others = list(rest)
            found += others
            thorough |= any(other.cycles < _MUCH_BETTER * first.cycles for other in others)
    return found


def _promising(group: FusionGroup, regions: Collection[int]) -> list[int]:
    """The regions worth a price. The finest subsumes the others, as its steps can be whole axes,
    unless they keep an axis that the group reduces, or a short one, off the grid."""
    t = group.results[0]
    reduced_extents, products = set(), 0
    for member in group.members:
        match member.op:
            case ir.Reduce(axes=axes):
                reduced_extents |= {member.args[0].shape[axis] for axis in axes}
            case ir.Scan(axis=axis):
                reduced_extents.add(member.shape[axis])
            case ir.Matmul():
                products += 1
    long_axes = [axis for axis, n in enumerate(t.shape) if n not in (0, 1)]
    shape = [*map(typical, t.shape)]

    def is_promising(region: int) -> bool:
        off_grid = [axis for axis in long_axes if loop_of(region, axis, t.rank) in (0, STREAM)]
        if not off_grid or t.shape[off_grid[0]] in reduced_extents:
            return True
        if in_stream(region) or off_grid != long_axes[-len(off_grid) :]:
            return False
        inner = math.prod(shape[axis] for axis in off_grid[1:])
        if inner < _SHORT_AXIS and shape[long_axes[-1]] < _SHORT_AXIS:
            return True
        if (
            (reduced_extents or products)
            and off_grid == long_axes
            and math.prod(shape) <= _FEW_RESULTS
        ):
            return True
        return len(off_grid) == 1 and (products > 1 or len(long_axes) > 2)

    return [region for region in regions if is_promising(region)]

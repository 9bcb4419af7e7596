"""The cheapest kernel for a fusion group.

It takes a `FusionGroup` and gives a `Kernel`, or only its cycles. Three choices fix a kernel's
body, and are enumerated here: the region of its grid, the extent of its stream, and the cost
model's strategy. The model then prices all tile sizes at once. For a softmax over 4096 x 1024:

    region                stream    body
    rows                  none      each tile holds whole rows
    rows                  1024      a pass over blocks of columns for the maximum and the sum
    rows and columns      none      each tile computes its rows' statistics again

A body leaves smaller questions open, such as whether to stage or to inline (`decisions.py`). The
search for kernel boundaries goes by guesses at those. A kernel that it keeps is then *refined*: each
other answer is priced.

Regions that are unlikely to win are priced only if no other can be built.
"""

import itertools
import math
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from eggtile.extract.choices import Grids, Infeasible
from eggtile.extract.custom import custom_kernel
from eggtile.extract.groups import MAX_OPERATIONS, FusionGroup
from eggtile.extract.model import Candidate, CostModel, Derive
from eggtile.extract.recipes import Bodies, Recipe
from eggtile.extract.schedule import Kernel
from eggtile.ir import tensor as ir
from eggtile.ir.offers import Deposit, Grid, KeepRows, Share, Space
from eggtile.ir.overlaps import overlapping_reads
from eggtile.ir.regions import STREAM, in_stream, loop_of, loops_of
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor
from eggtile.options import Options

_REFINED = 3  # bodies, the best by their first strategy, whose other strategies are priced too
_MUCH_BETTER = 0.9  # than a first strategy, that another must be for all bodies' to be priced
_FORCED = 1e-4  # of a kernel's cost is counted, for each forced rule that it uses
_CHEAPER = 0.98  # than a guess, that another answer must be
_MOST_QUESTIONS = 24  # of one kernel, whose other answers are priced
_SHORT_AXIS = 64  # elements, below which an axis may be better off the grid
_FEW_RESULTS = 1 << 15  # elements, up to which threads may do better to split a stream


class KernelSearch:
    """`rounded`, where it is asked for, holds the 16-bit tensors that may not stay in float32."""

    def __init__(self, space: Space, model: CostModel, options: Options) -> None:
        self.space, self.model, self.target = space, model, options.target
        self.force = frozenset(options.force)
        self.bodies = Bodies(space)
        self._costs: dict[Hashable, float] = {}  # these two are by a group's key
        self._ranked: dict[Hashable, list[Recipe]] = {}
        self._refined: set[Hashable] = set()  # the keys whose first recipe has its answers

    def share_prices(self, other: "KernelSearch") -> None:
        """Know what it knows. Its model must give the same prices."""
        self._costs, self._ranked = other._costs, other._ranked

    def cost(self, group: FusionGroup) -> float:
        """Cycles of the best kernel."""
        if group.is_custom:
            return min(map(self._cycles, self._custom(group, ())), default=math.inf)
        if (key := self._key(group)) not in self._costs:
            ranked = sorted(self._candidates(group, ()), key=partial(self._rank, group))
            self._costs[key] = self._rank(group, ranked[0]) if ranked else math.inf
            self._ranked[key] = [
                Recipe(c.body.region, c.body.loops.get(STREAM, 0), c.strategy) for c in ranked
            ]
        return self._costs[key]

    def can_cut(self, group: FusionGroup) -> bool:
        return bool(self.bodies.cutter.key(group.members, group.results))

    def _key(self, group: FusionGroup) -> Hashable:
        return group.key, self.bodies.cutter.key(group.members, group.results)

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
        recipes = self._ranked[key := self._key(group)]
        if recipes and key not in self._refined:
            self._refined.add(key)
            recipes[0] = self._refine(group, recipes[0], rounded)
        model = model or self.model
        found = [c for r in recipes[:count] if (c := self._price(group, r, rounded, model))]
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
        promising = (
            list(grids)
            if self.force or group.scatter
            else _promising(group, grids, self._sliding(group, grids))
        )
        others = [region for region in grids if region not in promising]
        for regions in promising, others:
            bodies = [body for r in regions for body in self._bodies(group, grids[r], rounded)]
            priced = [*itertools.chain(*bodies)] if self.force else _coarse_to_fine(bodies)
            if found := _feasible(priced):
                return found
        return []

    def _sliding(self, group: FusionGroup, regions: Collection[int]) -> list[int]:
        """Those in which the stream could keep rows that the group reads more than once."""
        offered = [r for r in regions if in_stream(r) and self.space.on_offer(KeepRows, r)]
        return offered if offered and overlapping_reads(group.members) else []

    def _bodies(
        self, group: FusionGroup, grids: Grids, rounded: Container[Tensor]
    ) -> Iterator[Iterator[Candidate]]:
        """For each stream in one region, its candidates, which are priced as they are read."""
        region, t = grids[0].region, group.results[0]
        extents = dict(zip(loops_of(region, t.rank), t.shape, strict=True))
        streams = [extents.get(STREAM, 0)]
        offered: set[Extent] = set()
        for stream in streams:  # it grows, as the chooser meets reductions that could be streamed
            with suppress(Infeasible):
                yield self._prices(self.bodies.of(group, grids, stream, rounded, streams=offered))
            if not in_stream(region):
                new = offered.difference(streams)
                streams += sorted(new, key=lambda extent: (typical(extent), str(extent)))

    def _refine(self, group: FusionGroup, recipe: Recipe, rounded: Container[Tensor]) -> Recipe:
        """Try each strategy that was left out, and then each other answer to each question in
        turn. Keep those that are cheaper."""
        if not (first := self._price(group, recipe, rounded, self.model)):
            return recipe
        body, least = first.body, self._rank(group, first)

        def consider(other: Recipe) -> None:
            nonlocal recipe, body, least
            trial = self._price(group, other, rounded, self.model)
            if trial and (cycles := self._rank(group, trial)) < least * _CHEAPER:
                recipe, body, least = other, trial.body, cycles

        for strategy in self.model.long_shots(body):
            consider(recipe._replace(strategy=strategy))
        number = 0
        while number < min(len(body.questions), _MOST_QUESTIONS):
            before = (*recipe.answers, *[0] * number)[:number]
            for answer in range(1, body.questions[number]):
                consider(recipe._replace(answers=(*before, answer)))
            number += 1
        return recipe

    def _price(
        self, group: FusionGroup, recipe: Recipe, rounded: Container[Tensor], model: CostModel
    ) -> Candidate | None:
        region, stream, strategy, answers = recipe
        with suppress(Infeasible, KeyError):
            body = self.bodies.of(group, self._grids(group)[region], stream, rounded, answers)
            if (candidate := model.price(body, strategy)).cycles < math.inf:
                return candidate
        return None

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


def _promising(group: FusionGroup, regions: Collection[int], sliding: Container[int]) -> list[int]:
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
        if not off_grid or region in sliding or t.shape[off_grid[0]] in reduced_extents:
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

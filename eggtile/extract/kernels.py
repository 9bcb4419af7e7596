"""The cheapest kernel for a fusion group.

It takes a `FusionGroup` and gives a `Kernel`, or only its cycles. Three choices fix a kernel's
body, and are enumerated here: the region of its grid, the extent of its stream, and the cost
model's strategy. The model then prices all tile sizes at once. For a softmax over 4096 x 1024:

    region                stream    body
    rows                  none      each tile holds whole rows
    rows                  1024      a pass over blocks of columns for the maximum and the sum
    rows and columns      none      each tile computes its rows' statistics again

A body leaves smaller questions open, such as whether to stage or to inline (`decisions.py`). The
search for kernel boundaries goes by guesses at those. A kernel that it keeps is then *refined*:
each other answer is priced.

Regions that are unlikely to win (`pruning.py`) are priced only if no other can be built.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from eggtile.extract.choices import Grids, Infeasible
from eggtile.extract.custom import custom_kernel
from eggtile.extract.groups import MAX_OPERATIONS, FusionGroup
from eggtile.extract.model import Candidate, CostModel, Derive
from eggtile.extract.pruning import promising_regions
from eggtile.extract.recipes import Bodies, Recipe
from eggtile.extract.schedule import Kernel
from eggtile.ir.offers import Deposit, Grid, Share, Space
from eggtile.ir.regions import STREAM, in_stream, loops_of
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Tensor
from eggtile.options import Options

_REFINED = 3  # bodies, the best by their first strategy, whose other strategies are priced too
_MUCH_BETTER = 0.9  # than a first strategy, that another must be for all bodies' to be priced
_FORCED = 1e-4  # of a kernel's cost is counted, for each forced rule that it uses
_CHEAPER = 0.98  # than a guess, that another answer must be
_SLIGHT = 0.05  # of a program's time: its cheapest kernels, up to so much, keep their guesses
_MOST_QUESTIONS = 24  # of one kernel, whose other answers are priced


class KernelSearch:
    """`rounded`, where it is asked for, holds the 16-bit tensors that may not stay in float32."""

    def __init__(self, space: Space, model: CostModel, options: Options) -> None:
        self.space, self.model, self.target = space, model, options.target
        self.force = frozenset(options.force)
        self.bodies = Bodies(space)
        self._costs: dict[Hashable, float] = {}  # these two are by a group's key
        self._ranked: dict[Hashable, list[Recipe]] = {}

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

    def floor(self, group: FusionGroup) -> float:
        """Cycles that no kernel for it beats, if the operands that it computes are needed whole."""
        whole = self.model.floor(group.members, [*group.results, *group.loads])
        return whole * self.bodies.cutter.least_kept(group.members, group.results)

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
        recipes = self._ranked[self._key(group)]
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
        is_pruned = not (self.force or group.scatter)
        promising = promising_regions(self.space, group, grids) if is_pruned else list(grids)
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
        offered: set[Extent] = set()
        for stream in streams:  # it grows, as the chooser meets reductions that could be streamed
            with suppress(Infeasible):
                yield self._prices(self.bodies.of(group, grids, stream, rounded, streams=offered))
            if not in_stream(region):
                new = offered.difference(streams)
                streams += sorted(new, key=lambda extent: (typical(extent), str(extent)))

    def refine(self, groups: Sequence[FusionGroup], rounded: Container[Tensor]) -> None:
        """Settle the open questions of these kernels, but for those too slight to matter."""
        alike = defaultdict(list)
        for group in groups:
            if not group.is_custom:
                alike[self._key(group)].append(group)
        costs = {key: self.cost(some[0]) * len(some) for key, some in alike.items()}
        slight = 0 if self.force else sum(costs.values()) * _SLIGHT
        for key in sorted(costs, key=costs.__getitem__):
            slight -= costs[key]
            if slight < 0 and (recipes := self._ranked[key]) and not recipes[0].answers:
                recipes[0] = self._refined(alike[key][0], recipes[0], rounded)

    def _refined(self, group: FusionGroup, recipe: Recipe, rounded: Container[Tensor]) -> Recipe:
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

"""The kernels on offer for some results, given which tensors are stored."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Container, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter, sub

from eggtile.extract.body import derive
from eggtile.extract.choices import Chooser, Infeasible
from eggtile.extract.custom import custom_kernel
from eggtile.extract.model import CostModel, Derive, Priced
from eggtile.extract.schedule import Kernel
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.offers import STREAM, Offer, Space, in_stream, loop_of
from eggtile.ir.tensor import Tensor
from eggtile.options import Options

MAX_OPERATIONS = 160  # in one kernel; it bounds the work of each move, and LLVM's
_ALIGNED = 8  # elements, past which a position's alignment changes no kernel
_REFINED, _MUCH = 3, 0.9
_FORCED = 1e-4  # of a kernel's cost is counted, for each forced rule that it uses


@dataclass(frozen=True)
class Job:
    """One kernel's duty: to write `results`, computing `members` and loading `loads`."""

    results: tuple[Tensor, ...]
    members: frozenset[Tensor]
    loads: frozenset[Tensor]
    key: (
        Hashable  # equal for jobs that differ only in which tensors, or which parts, they are about
    )
    scatter: Tensor | None = None  # that it deposits its one result in

    @property
    def calls(self) -> bool:
        """Whether it calls a user's operation."""
        return any(isinstance(t.op, ir.CustomCall) for t in self.members)


def job(results: Sequence[Tensor], stored: Container[Tensor], own: Collection[Tensor]) -> Job:
    """The job that computes `own`, which are results, and loads all else that is stored."""

    def loaded(t: Tensor) -> bool:
        return t in stored and t not in own

    order = postorder(results, lambda t: () if loaded(t) else t.args)
    at = {t: n for n, t in enumerate(order)}
    loads = frozenset(filter(loaded, order))
    ops = _moved(results[0], order, loads)
    key = tuple(
        (isinstance(t.op, ir.Weight), t.shape, t.dtype)
        if loaded(t)
        else (
            type(t.op) if not t.args else ops.get(t, t.op),
            t.shape,
            t.dtype,
            *map(at.get, t.args),
        )
        for t in order
    )
    return Job(tuple(results), frozenset(order) - loads, loads, (key, *[at[t] for t in results]))


def _moved(
    result: Tensor, order: Sequence[Tensor], loads: Container[Tensor]
) -> dict[Tensor, object]:
    """Operations with positions that count from the job's first: the views of each load, and the
    updates that make the result. So the steps of an unrolled loop share one price."""
    ops: dict[Tensor, object] = {}
    origins: dict[Tensor, tuple[int, ...]] = {}

    def relative(t: Tensor, at: tuple[int, ...]) -> Hashable:
        aligned = math.gcd(at[-1], _ALIGNED) if at else 0
        return aligned, *map(sub, at, origins.setdefault(t, at))

    computed = [t for t in order if t not in loads]
    for t in computed:
        if isinstance(t.op, ir.View) and t.args[0] in loads and not t.varies:
            ops[t] = t.op.map.steps, relative(t.args[0], t.op.map.offsets)
    if isinstance(result.op, ir.Update):
        t, readers = result, Counter(operand for u in computed for operand in u.args)
        while isinstance(t.op, ir.Update) and not (t in loads or t.varies):
            if readers[t] > (t is not result):  # which part a view of it meets then matters
                return {u: op for u, op in ops.items() if isinstance(u.op, ir.View)}
            ops[t], t = ("update", t.op.steps, relative(result, t.op.starts)), t.args[0]
    return ops


def deposit(scatter: Tensor, stored: Container[Tensor]) -> Job:
    """The job that combines a scatter's values with its base, which is in place already."""
    _, indices, values = scatter.args
    both = job([values, indices], stored, ())
    key = (both.key, scatter.op, scatter.shape, scatter.dtype)
    return replace(both, results=(values,), key=key, scatter=scatter)


class Kernels:
    def __init__(self, space: Space, model: CostModel, options: Options) -> None:
        self.space, self.model, self.target = space, model, options.target
        self.force = frozenset(options.force)
        self._costs: dict[Hashable, float] = {}
        self._ranked: dict[Hashable, list[tuple[int, int, Hashable]]] = {}

    def cost(self, job: Job) -> float:
        """Cycles of the best kernel. Equal layers share one search."""
        if job.calls:
            own = self._own(job, ())
            return self._cycles(own[0]) if own else math.inf
        if job.key not in self._costs:
            found = sorted(
                ((self._rank(job, p), p) for p in self._candidates(job, ())), key=itemgetter(0)
            )
            self._costs[job.key] = found[0][0] if found else math.inf
            self._ranked[job.key] = [
                (p.body.region, p.body.loops.get(STREAM, 0), p.variant) for _, p in found
            ]
        return self._costs[job.key]

    def best(
        self, job: Job, rounded: Container[Tensor], count: int, model: CostModel | None = None
    ) -> list[Kernel]:
        """The cheapest few, each with another region, stream or variant."""
        if job.calls:
            return self._own(job, rounded)
        self.cost(job)
        model, grids, found = model or self.model, self._grids(job), []
        for region, stream, variant in self._ranked[job.key][:count]:
            with suppress(Infeasible, KeyError):
                chooser = Chooser(self.space, job.loads.__contains__, stream)
                body = partial(derive, *chooser.nodes(grids[region]), stream, rounded)
                found.append(model.price(body, variant))
        # A user's rules may tell apart two jobs that look alike.
        found = [p for p in found if p.cycles < math.inf] or list(self._candidates(job, rounded))
        found.sort(key=partial(self._rank, job))
        return [self._kernel(job, priced, model) for priced in found[:count]]

    def every(self, job: Job, rounded: Container[Tensor]) -> list[Kernel]:
        """The best in each region, stream and variant, however unpromising, the cheapest first."""
        grids = self._grids(job)
        ways = (way for offers in grids.values() for way in self._in_region(job, offers, rounded))
        found = itertools.chain(*ways)
        ranked = sorted((p for p in found if p.cycles < math.inf), key=partial(self._rank, job))
        return [self._kernel(job, priced, self.model) for priced in ranked]

    def _own(self, job: Job, rounded: Container[Tensor]) -> list[Kernel]:
        if job.scatter:  # a user's kernel stores in an order of its own
            return []
        with suppress(Infeasible):
            own = custom_kernel(
                self.space, self.model, self.target, job.results, job.loads, rounded
            )
            return [self._credited(job, own)]
        return []

    def _kernel(self, job: Job, priced: Priced, model: CostModel) -> Kernel:
        return self._credited(job, model.kernel(priced))

    def _credited(self, job: Job, kernel: Kernel) -> Kernel:
        """With the rules that gave it its grid and its several results."""
        offers = self._grids(job)[kernel.body.region][:1]
        offers += self.space.meet("Siblings", job.results[0])[: len(job.results) > 1]
        return replace(kernel, rules=(*kernel.rules, *(offer.rule for offer in offers)))

    def _cycles(self, kernel: Kernel) -> float:
        cycles = kernel.seconds * self.target.rates.ghz * 1e9
        return cycles * _FORCED ** len(self.force.intersection(kernel.rules))

    def _rank(self, job: Job, priced: Priced) -> float:
        return self._cycles(self._kernel(job, priced, self.model)) if self.force else priced.cycles

    def _grids(self, job: Job) -> dict[int, list[Offer]]:
        """For each region that all the results are offered in, those offers."""
        kind, written = ("Deposit", (job.scatter,)) if job.scatter else ("Grid", job.results)
        each = [
            {o.fields[0]: o for o in self.space.meet("Fill", t) if o.kind == kind} for t in written
        ]
        return {r: [offers[r] for offers in each] for r in each[0] if all(r in o for o in each)}

    def _candidates(self, job: Job, rounded: Container[Tensor]) -> Iterator[Priced]:
        if sum(bool(t.args) for t in job.members) > MAX_OPERATIONS:
            return
        grids = self._grids(job)
        promising = list(grids) if self.force or job.scatter else _promising(job, grids)
        for regions in (promising, [r for r in grids if r not in promising]):
            ways = [way for r in regions for way in self._in_region(job, grids[r], rounded)]
            found = [*itertools.chain(*ways)] if self.force else _coarse_to_fine(ways)
            if found := [priced for priced in found if priced.cycles < math.inf]:
                yield from found
                return

    def _in_region(
        self, job: Job, grids: Sequence[Offer], rounded: Container[Tensor]
    ) -> Iterator[Iterator[Priced]]:
        """For each stream, the prices of its variants, which are worked out as they are read."""
        region, t = grids[0].fields[0], job.results[0]
        walked = {loop_of(region, a, t.rank): n for a, n in enumerate(t.shape)}
        streams = [walked.get(STREAM, 0)]
        for stream in streams:
            chooser = Chooser(self.space, job.loads.__contains__, stream)
            with suppress(Infeasible):
                yield self._prices(partial(derive, *chooser.nodes(grids), stream, rounded))
            if not in_stream(region):
                streams += sorted(chooser.extents.difference(streams))

    def _prices(self, body: Derive) -> Iterator[Priced]:
        with suppress(Infeasible):
            yield from self.model.prices(body)


def _coarse_to_fine(ways: Sequence[Iterator[Priced]]) -> list[Priced]:
    """The first variant of each way, and the other variants of the best few. Only where those prove
    much better than a first one are the others of every way priced too."""
    firsts = [(first, way) for way in ways for first in itertools.islice(way, 1)]
    firsts.sort(key=lambda pair: pair[0].cycles)
    found, thorough = [first for first, _ in firsts], False
    for n, (first, way) in enumerate(firsts):
        if n < _REFINED or thorough or first.cycles == math.inf:
            found += (others := list(way))
            thorough |= any(other.cycles < _MUCH * first.cycles for other in others)
    return found


def _promising(job: Job, regions: Collection[int]) -> list[int]:
    """The regions worth a price. The finest subsumes the others, as its steps can be whole axes,
    unless they keep an axis that the job reduces, or a short one, off the grid."""
    t = job.results[0]
    folded = set()
    for member in job.members:
        if isinstance(member.op, ir.Reduce):
            folded |= {member.args[0].shape[a] for a in member.op.axes}
        elif isinstance(member.op, ir.Scan):
            folded.add(member.shape[member.op.axis])
    folds = folded or any(isinstance(member.op, ir.Matmul) for member in job.members)
    chained = sum(isinstance(member.op, ir.Matmul) for member in job.members) > 1
    axes = [a for a, n in enumerate(t.shape) if n > 1]

    def worthwhile(region: int) -> bool:
        left = [a for a in axes if loop_of(region, a, t.rank) in (0, STREAM)]
        if not left or (folded and t.shape[left[0]] in folded):
            return True
        if in_stream(region) or left != axes[len(axes) - len(left) :]:
            return False
        short = math.prod(t.shape[a] for a in left[1:]) < 64 and t.shape[axes[-1]] < 64
        few = len(left) == len(axes) and t.size <= 1 << 15  # then the threads may split a stream
        return short or bool(folds and few) or (len(left) == 1 and (chained or len(axes) > 2))

    return [region for region in regions if worthwhile(region)]

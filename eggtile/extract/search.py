"""Local search over which tensors are stored, with each kernel priced whole."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from eggtile.errors import RuleError, located
from eggtile.extract.body import order_matters
from eggtile.extract.kernels import MAX_OPERATIONS, Job, Kernels, deposit, job
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor

_SIZES = (32, 32, 64, 128, math.inf, math.inf)  # of kernel, that each sweep may make
_WINDOW = 6  # how many kernels back a merge looks
# Storing a tensor must gain this share, and fusing it may lose as much. Fusing a small tensor gains
# nothing by itself, but may open the way to fusing the large one behind it. To compute one in
# several kernels must gain, or each of a model's layers would redo the sums of those before it.
_BIAS = 0.02
_FEW = 12  # places for a boundary, up to which moves of several flips are tried too
_SURE = 0.7  # of a floor, that it is trusted for in such a move
_SLIGHT = 0.01  # of a kernel, below which a neighbour is left apart
_LEAP = 0.01  # the share that such a move must gain


@dataclass(frozen=True)
class Making:
    """How stored tensors are made: by one job, or as a base and then its slice or scatter."""

    tensors: tuple[Tensor, ...]
    jobs: tuple[Job, ...]
    cost: float
    overwrites: bool = False
    in_place: bool = False  # the base is stored, has no other reader, and so lends its memory

    @property
    def loads(self) -> frozenset[Tensor]:
        base = self.tensors[0].args[:1] if self.in_place else ()
        return frozenset(base).union(*(job.loads for job in self.jobs))

    @property
    def sums(self) -> list[Tensor]:
        """What only one kernel may compute, so that all its readers see the same bits."""
        return [t for job in self.jobs for t in job.members if order_matters(t)]


class Search:
    def __init__(self, space: Space, kernels: Kernels) -> None:
        self.space, self.kernels, self.graph = space, kernels, space.graph
        self.position = {t: n for n, t in enumerate(self.graph.tensors)}
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for t in self.graph.tensors:
            for operand in t.args:
                self.readers[operand].append(t)
        self.given = {t for t in self.graph.tensors if isinstance(t.op, ir.Input | ir.Weight)}
        self.outputs = [self.aliased(t) for t in self.graph.outputs]
        takes = (t for t in self.graph.tensors if isinstance(t.op, ir.Gather))
        gathered = {self.aliased(t.args[0]) for t in takes}
        for t in self.graph.tensors:
            if isinstance(t.op, ir.Call):  # it takes its operands, and any siblings, in memory
                gathered.update(map(self.aliased, t.args), () if t.op.epilogue else [t])
        self.required = self.given | gathered | {t for t in self.outputs if t.size}
        self.stored: set[Tensor] = set()
        self.makings: dict[Tensor, Making] = {}
        self.users: dict[Tensor, set[Tensor]] = defaultdict(set)  # whose jobs load or compute it

    def aliased(self, t: Tensor) -> Tensor:
        """The tensor whose memory is also this one's."""
        while any(offer.kind == "Alias" for offer in self.space.meet("Buffer", t)):
            t = t.args[0]
        return t

    def run(self) -> list[Making]:
        """The makings that the outputs need, producers first."""
        return self.merge(self.improve())

    def improve(self) -> list[Making]:
        cuts, viewed = self.cuts()
        self.start(cuts)
        free = {t for t in self.stored | viewed if not isinstance(t.op, ir.Scatter)} - self.required
        self.settle(free, free)
        for _ in free if 1 < len(free) <= _FEW else ():
            if not (changed := self.leap(free)):
                break
            self.settle(free, free & changed)
        return self.ordered(self.makings.values())

    def settle(self, free: set[Tensor], dirty: set[Tensor]) -> None:
        """Flip one tensor at a time, readers first. Large kernels grow by doubling, and are not cut
        again, or pricing them after each small addition would take quadratic time."""
        dirty, order = set(dirty), sorted(free, key=self.position.__getitem__, reverse=True)
        for limit in _SIZES:
            for t in order:
                if t not in dirty or (t in self.stored and self.fused_size(t) > limit):
                    continue
                dirty.remove(t)
                bias = 1 / (1 + _BIAS)
                if t in self.stored:
                    bias = 1 + _BIAS if len(self.users[t] - {t}) < 2 else 1 - _SLIGHT
                changed = free.intersection(self.flip({t}, bias)) - {t}
                large = t not in self.stored and changed and self.fused_size(t) > _SIZES[0]
                dirty = (dirty - changed) | (changed & self.stored) if large else dirty | changed

    def fused_size(self, t: Tensor) -> int:
        """Operations in the largest kernel that would compute `t`, were it not stored."""
        sizes = {
            u: sum(bool(m.args) for job in self.makings[u].jobs for m in job.members)
            for u in (t, *self.users[t])
            if u in self.makings
        }
        return sizes.pop(t, 0) + max(sizes.values(), default=0)

    def leap(self, free: set[Tensor]) -> set[Tensor]:
        """A gain that takes several flips at once."""
        for t in sorted(self.makings, key=self.position.__getitem__, reverse=True):
            for flips in self.moves(t, free):
                if flips and (changed := self.flip(flips, 1 - _LEAP)):
                    return changed
        return set()

    def moves(self, t: Tensor, free: set[Tensor]) -> Iterator[set[Tensor]]:
        """Store all the statistics near a kernel; move its boundary; or drop those around it."""
        kernels = self.users[t] | {t}
        near = free & kernels.union(*(_involved(self.makings[u]) for u in kernels)) - {t}
        small = {u for u in near - self.stored if self.is_broadcast(u)}
        yield small
        if t in free:
            others, together = sorted(near, key=self.position.__getitem__), near & self.stored
            for more in (
                small,
                *({u} for u in others),
                together,
                *(together | {u} for u in others),
            ):
                yield more | {t}

    def is_broadcast(self, t: Tensor) -> bool:
        views = (r for r in self.readers[t] if isinstance(r.op, ir.View))
        return any(r.size > t.size for u in (t, *views) for r in self.readers[u])

    def total(self) -> float:
        """The cost of all that the outputs need, with just what is now stored."""
        makings: dict[Tensor, Making] = {}

        def loads(t: Tensor) -> frozenset[Tensor]:
            makings[t] = self.making(t)
            return makings[t].loads - self.given

        postorder(
            (t for t in self.outputs if t.size and t not in self.given), lambda t: [*loads(t)]
        )
        sums = [t for making in makings.values() for t in making.sums]
        return sum(m.cost for m in makings.values()) if len(set(sums)) == len(sums) else math.inf

    def cuts(self) -> tuple[set[Tensor], set[Tensor]]:
        """Where a kernel boundary is worth considering: those to start with, and the others.

        Elementwise work that reaches one stored tensor alone, at its own shape, never gains by one.
        """
        cuts, viewed = set(self.required), set()
        sink: dict[Tensor, Tensor] = {}
        size: dict[Tensor, int] = defaultdict(int)
        for t in reversed(self.graph.tensors):
            readers = self.readers[t]
            sinks = {sink[r] for r in readers if r in sink}
            if not t.args or (not sinks and t not in cuts):
                if t in cuts:
                    sink[t] = t
                continue
            if isinstance(t.op, ir.View | ir.Reshape):
                merged = any(isinstance(reader.op, ir.Reshape) for reader in readers)
                if merged and t not in cuts and not build.is_reshape(t):
                    viewed.add(t)
            elif not (
                isinstance(t.op, ir.Map | ir.Cast)
                and len(sinks) == 1
                and size[next(iter(sinks))] < MAX_OPERATIONS // 2
                and all(_reads_once(reader, t) for reader in readers)
            ):
                cuts.add(t)
            sink[t] = t if t in cuts else min(sinks, key=self.position.__getitem__)
            size[sink[t]] += 1
        return cuts, viewed

    def start(self, cuts: set[Tensor]) -> None:
        """Store the cuts, and also all that the rules do not offer to fuse."""
        self.stored = cuts
        pending = sorted(cuts - self.given, key=self.position.__getitem__)
        while pending:
            making = self.making(t := pending.pop())
            if making.cost == math.inf:
                members = {m for job in making.jobs for m in job.members if m.args} - self.stored
                more = {m for m in members if not isinstance(m.op, ir.View | ir.Reshape)}
                more = more or {m for m in members if self.aliased(m) is m}
                if not more:
                    raise RuleError(located(f"the rules offer no kernel for {t.name}, {t.type}"))
                self.stored |= more
                again = {user for m in more for user in self.users[m]}
                pending += sorted({t, *more, *again}, key=self.position.__getitem__)
            else:
                self.install(t, making)

    def making(self, t: Tensor) -> Making:
        ways = {offer.kind for offer in self.space.meet("Buffer", t)}
        scatters = isinstance(t.op, ir.Scatter)
        options = [] if scatters else [self.priced((t,), [job([t], self.stored, [t])])]
        if scatters or "Overwrite" in ways:
            base = t.args[0]
            lends = (
                base in self.stored and base not in self.required and len(self.readers[base]) == 1
            )
            blank = isinstance(base.op, ir.Blank) and not scatters
            jobs = [] if lends or blank else [job([base], self.stored, ())]
            jobs.append(deposit(t, self.stored) if scatters else job(t.args[1:], self.stored, ()))
            options.append(self.priced((t,), jobs, True, lends))
        return min(options, key=lambda making: making.cost)

    def priced(self, tensors: tuple[Tensor, ...], jobs: Sequence[Job], *flags: bool) -> Making:
        making = Making(tensors, tuple(jobs), math.inf, *flags)
        if len(set(making.sums)) < len(making.sums):
            return making
        rent = sum(self.kernels.model.rent(t) for t in tensors if t not in self.required)
        return replace(making, cost=sum(self.kernels.cost(job) for job in jobs) + rent)

    def install(self, t: Tensor, making: Making | None) -> None:
        if old := self.makings.pop(t, None):
            for used in _involved(old):
                self.users[used].discard(t)
        if making:
            self.makings[t] = making
            for used in _involved(making):
                self.users[used].add(t)

    def flip(self, flips: set[Tensor], bias: float) -> set[Tensor]:
        """Store these, or stop storing them, if the cost is then below `bias` times what it is.
        Returns the tensors whose lot changed."""
        users = sorted(flips.union(*(self.users[t] for t in flips)), key=self.position.__getitem__)
        (first, *more), fusing = flips, flips <= self.stored
        if not more and fusing and len(users) > 2 and self.makings[first].sums:
            return set()
        if not more and fusing and all(self.dwarfs(u, first) for u in users if u is not first):
            return set()
        allowed = bias * sum(self.makings[u].cost for u in users if u in self.makings)
        self.stored ^= flips
        floors = {u: self.floor(u) for u in users if u in self.stored and (more or not fusing)}
        floors = {u: _SURE * least for u, least in floors.items()} if more else floors
        allowed -= sum(floors.values())
        trial: dict[Tensor, Making | None] = dict.fromkeys(users)
        sums: set[Tensor] = set()
        for u in filter(self.stored.__contains__, users):
            if allowed <= 0:
                break
            trial[u] = making = self.making(u)
            allowed -= making.cost - floors.get(u, 0) if sums.isdisjoint(making.sums) else math.inf
            sums.update(making.sums)
        if allowed <= 0:
            self.stored ^= flips
            return set()
        for u, made in trial.items():
            self.install(u, made)
        return {used for made in trial.values() if made for used in _involved(made)}

    def dwarfs(self, user: Tensor, t: Tensor) -> bool:
        """Whether `t` is too little, beside this user and its weights, to be worth a price."""
        large, small = self.makings[user], self.makings[t]
        weights = sum(u.nbytes for u in large.loads if isinstance(u.op, ir.Weight))
        moved = sum(u.nbytes for u in (t, *small.loads))
        slight = small.cost < _SLIGHT * large.cost and moved < 10 * _SLIGHT * weights
        return slight and not self.kernels.force

    def floor(self, t: Tensor) -> float:
        """A quick guess at the least that making `t` could cost. It supposes that the operands
        which are computed are needed whole."""
        own = job([t], self.stored, [t])
        if own.calls or self.kernels.force:
            return 0
        return self.kernels.model.floor(own.members, [t, *own.loads])

    def ordered(self, makings: Iterable[Making]) -> list[Making]:
        maker = {t: making for making in makings for t in making.tensors}

        def producers(making: Making) -> list[Making]:
            loads = sorted(making.loads, key=self.position.__getitem__)
            return [maker[t] for t in loads if t in maker]

        return postorder((maker[t] for t in self.outputs if t in maker), producers)

    def merge(self, makings: list[Making]) -> list[Making]:
        """Give a kernel several results, where a rule allows it and it pays."""
        plan: list[Making] = []
        for later in makings:
            for back in range(1, min(_WINDOW, len(plan)) + 1):
                earlier = plan[-back]
                between = plan[len(plan) - back + 1 :]
                if self.compatible(earlier, later) and not any(
                    making.loads.intersection(earlier.tensors) for making in between
                ):
                    tensors = earlier.tensors + later.tensors
                    both = self.priced(tensors, [job(tensors, self.stored, tensors)])
                    if both.cost < earlier.cost + later.cost:
                        del plan[-back]
                        later = both
                        break
            plan.append(later)
        loaded = self.required.union(*(making.loads for making in plan))
        return [self.trimmed(making, loaded) for making in plan]

    def trimmed(self, making: Making, loaded: set[Tensor]) -> Making:
        """Less the results that only the others read, now that they share a kernel."""
        tensors = tuple(t for t in making.tensors if t in loaded)
        if len(tensors) in (0, len(making.tensors)):
            return making
        fewer = self.priced(tensors, [job(tensors, self.stored, making.tensors)])
        return fewer if fewer.cost <= making.cost else making

    def compatible(self, a: Making, b: Making) -> bool:
        if a.overwrites or b.overwrites or b.loads.isdisjoint(a.loads | set(a.tensors)):
            return False
        return self.siblings(a.tensors[0], b.tensors[0])

    def siblings(self, a: Tensor, b: Tensor) -> bool:
        """Whether a rule lets these be results of one kernel."""
        keys = [{offer.fields for offer in self.space.meet("Siblings", t)} for t in (a, b)]
        return a.shape == b.shape and not keys[0].isdisjoint(keys[1])


def _involved(making: Making) -> frozenset[Tensor]:
    return making.loads.union(*(job.members for job in making.jobs))


def _reads_once(reader: Tensor, t: Tensor) -> bool:
    if isinstance(reader.op, ir.Map | ir.Cast):
        return reader.size == t.size
    return isinstance(reader.op, ir.Reduce | ir.Scan)

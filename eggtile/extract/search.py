"""Local search over which tensors are stored, with each kernel priced whole."""

import math
from collections import defaultdict
from collections.abc import Iterator

from eggtile.errors import RuleError, located
from eggtile.extract.kernels import Kernels
from eggtile.extract.merge import merge
from eggtile.extract.storage import Making, Storage
from eggtile.ir import tensor as ir
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor

_SIZES = (32, 32, 64, 128, math.inf, math.inf)  # of kernel, that each sweep may make
# Storing a tensor must gain this share, and fusing it may lose as much. Fusing a small tensor gains
# nothing by itself, but may open the way to fusing the large one behind it. To compute one in
# several kernels must gain, or each of a model's layers would redo the sums of those before it.
_BIAS = 0.02
_FEW = 12  # places for a boundary, up to which moves of several flips are tried too
_SURE = 0.7  # of a floor, that it is trusted for in such a move
_SLIGHT = 0.01  # of a kernel, below which a neighbour is left apart
_LEAP = 0.01  # the share that such a move must gain


class Search(Storage):
    def __init__(self, space: Space, kernels: Kernels) -> None:
        super().__init__(space, kernels)
        self.makings: dict[Tensor, Making] = {}
        self.users: dict[Tensor, set[Tensor]] = defaultdict(set)  # whose jobs load or compute it

    def run(self) -> list[Making]:
        """The makings that the outputs need, producers first."""
        return merge(self, self.improve())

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


def _involved(making: Making) -> frozenset[Tensor]:
    return making.loads.union(*(job.members for job in making.jobs))

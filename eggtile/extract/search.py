"""Local search over which tensors are stored in memory, and so where kernels begin and end.

It takes a `Space` and gives the `Materialisation` of each stored tensor, producers first. The cost
of a kernel depends on all that it holds, so the cost of a program is no sum over e-nodes, and each
trial prices the kernels that it changes whole.

It starts with every plausible boundary stored. A *flip* stores one more tensor, or stops storing
one, which fuses it into its readers. A flip is kept if the program gets cheaper. For a softmax:

    stored besides x and y    kernels
    max, exp, sum             4
    max, exp                  3: the sum joins the division
    max                       2
    nothing                   1

In a small graph it then tries *compound moves*, of several flips that gain only together.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from eggtile.errors import RuleError, located
from eggtile.extract.body import order_matters
from eggtile.extract.kernels import KernelSearch
from eggtile.extract.merge import merge
from eggtile.extract.storage import Materialisation, Storage
from eggtile.ir import tensor as ir
from eggtile.ir.offers import Space
from eggtile.ir.signature import Donated
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor

_KERNEL_SIZES = (32, 32, 64, 128, math.inf, math.inf)  # the most operations, in each round

# A flip is kept if the new cost is below the old one times one of these tolerances.
_TO_STORE = 1 / 1.02
# Fusing a small tensor gains nothing by itself, but may open the way to the large one behind it.
_TO_FUSE = 1.02
# A tensor that several kernels read is computed again in each, and that has to gain. Were it let
# through at a small loss, each layer of a network would repeat the work of all those before it.
_TO_RECOMPUTE = 0.99
_TO_MOVE = 0.99  # for a compound move

_FEW_BOUNDARIES = 12  # up to which compound moves are tried
_TRUSTED_FLOOR = 0.7  # the share of a floor that a compound move counts on
# A tensor is left apart from its reader, unpriced, if it is below these shares of that kernel's
# cost and of the bytes of its weights.
_SLIGHT_COST, _SLIGHT_BYTES = 0.01, 0.1
_SMALL_WRITE = 0.25  # of the largest tensor, below which a write in place is no step of a stencil


class StorageSearch(Storage):
    def __init__(self, space: Space, kernels: KernelSearch, donated: Donated = ()) -> None:
        super().__init__(space, kernels, donated)
        self.ways: dict[Tensor, Materialisation] = {}  # for each stored tensor
        # For each tensor, the stored ones whose kernels load it or compute it.
        self.users: dict[Tensor, set[Tensor]] = defaultdict(set)

    def run(self) -> list[Materialisation]:
        return merge(self, self.improve())

    def fuse_all(self) -> list[Materialisation]:
        """With no search, for steps that are tiled in time. One flip at a time would seldom get
        there, as each step is read by the next two. Only sums and small writes are stored."""
        boundaries, _ = self.boundaries()
        small = _SMALL_WRITE * max(typical(t.size) for t in self.graph.tensors)
        writes = {t for t in boundaries if t in self.lenders and typical(t.args[1].size) < small}
        self.start(self.required | writes | set(filter(order_matters, boundaries)))
        # Each alone may be cheapest as a base and a slice, and those are never merged.
        large = tuple(t for t in self.in_order(self.ways) if typical(t.size) >= small)
        if len(large) > 1 and all(self.are_siblings(large[0], t) for t in large):
            way = self.together(large, computed=large)
            if way.loads <= self.given and way.cost < sum(self.ways[t].cost for t in large):
                self.ways |= dict.fromkeys(large, way)
        return self.needed(self.ways.values())

    def improve(self) -> list[Materialisation]:
        """The search itself, which gives each kernel one result."""
        boundaries, flattened = self.boundaries()
        self.start(boundaries)
        optional = (self.stored | flattened) - self.required
        free = {t for t in optional if not isinstance(t.op, ir.Scatter)}
        self.settle(free, dirty=free)
        if 1 < len(free) <= _FEW_BOUNDARIES:
            for _ in range(len(free)):
                changed = self.try_compound_moves(free)
                if not changed:
                    break
                self.settle(free, dirty=free & changed)
        return self.needed(self.ways.values())

    def start(self, boundaries: set[Tensor]) -> None:
        """Store these, and also all that the rules do not offer to fuse."""
        self.stored = boundaries
        pending = self.in_order(boundaries - self.given)
        while pending:
            t = pending.pop()
            way = self.materialise(t)
            if way.cost < math.inf:
                self.install(t, way)
                continue
            fused = {m for group in way.groups for m in group.members if m.args} - self.stored
            more = {m for m in fused if not isinstance(m.op, ir.View | ir.Reshape)}
            more = more or {m for m in fused if self.aliased(m) is m}
            if not more:
                raise RuleError(located(f"the rules offer no kernel for {t.name}, {t.type}"))
            self.stored |= more
            affected = {user for m in more for user in self.users[m]}
            pending += self.in_order({t, *more, *affected})

    def settle(self, free: set[Tensor], dirty: set[Tensor]) -> None:
        """Flip the `free` tensors one at a time, readers first. Only the `dirty` ones are tried:
        those whose surroundings have changed.

        Kernels may double in size each round, and a large one is not cut again. Pricing it after
        each small addition would take quadratic time.
        """
        dirty, readers_first = set(dirty), self.in_order(free)[::-1]
        for most in _KERNEL_SIZES:
            for t in readers_first:
                if t not in dirty or (t in self.stored and self.fused_size(t) > most):
                    continue
                dirty.remove(t)
                changed = (free & self.try_flips({t}, self.tolerance(t))) - {t}
                if changed and t not in self.stored and self.fused_size(t) > _KERNEL_SIZES[0]:
                    dirty -= changed
                    changed &= self.stored
                dirty |= changed

    def tolerance(self, t: Tensor) -> float:
        if t not in self.stored:
            return _TO_STORE
        return _TO_FUSE if len(self.users[t] - {t}) < 2 else _TO_RECOMPUTE

    def fused_size(self, t: Tensor) -> int:
        """Operations in the largest kernel that would compute `t`, were it not stored."""
        sizes = {
            u: sum(group.operations for group in self.ways[u].groups)
            for u in (t, *self.users[t])
            if u in self.ways
        }
        return sizes.pop(t, 0) + max(sizes.values(), default=0)

    def try_compound_moves(self, free: set[Tensor]) -> set[Tensor]:
        """Make the first that gains. It returns what `try_flips` does."""
        for t in reversed(self.in_order(self.ways)):
            for flips in self.compound_moves(t, free):
                if flips and (changed := self.try_flips(flips, _TO_MOVE)):
                    return changed
        return set()

    def compound_moves(self, t: Tensor, free: set[Tensor]) -> Iterator[set[Tensor]]:
        """Sets of tensors to flip, around the stored tensor `t`."""
        kernels = self.users[t] | {t}
        near = free & kernels.union(*(self.ways[u].involved for u in kernels)) - {t}
        statistics = {u for u in near - self.stored if self.is_broadcast(u)}
        yield statistics  # store them all
        if t not in free:
            return
        yield {t} | statistics  # store them in its place
        for u in self.in_order(near):
            yield {t, u}  # move its boundary
        around = near & self.stored
        yield {t} | around  # drop it and those around it
        for u in self.in_order(near):
            yield {t, u} | around  # keep one in place of them all

    def is_broadcast(self, t: Tensor) -> bool:
        views = (r for r in self.readers[t] if isinstance(r.op, ir.View))
        readers = (reader for u in (t, *views) for reader in self.readers[u])
        return any(typical(reader.size) > typical(t.size) for reader in readers)

    def try_flips(self, flips: set[Tensor], tolerance: float) -> set[Tensor]:
        """Flip all these, if the cost is then below `tolerance` times what it is now. It returns
        the tensors in the kernels that changed, and so nothing if the flips were not made."""
        affected = self.in_order(flips.union(*(self.users[t] for t in flips)))
        is_compound, is_fusing = len(flips) > 1, flips <= self.stored
        if is_fusing and not is_compound and not self.is_worth_fusing(*flips):
            return set()
        budget = tolerance * sum(self.ways[t].cost for t in affected if t in self.ways)

        self.stored ^= flips
        remade = [t for t in affected if t in self.stored]
        # A floor for each kernel that is yet to be priced lets a hopeless trial end early.
        trust = _TRUSTED_FLOOR if is_compound else 1
        floors = {t: trust * self.floor(t) for t in remade} if is_compound or not is_fusing else {}
        trial = self.materialise_within(remade, budget, floors)
        if trial is None:
            self.stored ^= flips
            return set()
        for t in affected:
            self.install(t, trial.get(t))
        return {t for way in trial.values() for t in way.involved}

    def materialise_within(
        self, tensors: list[Tensor], budget: float, floors: dict[Tensor, float]
    ) -> dict[Tensor, Materialisation] | None:
        """None if they cost `budget` or more, or if two of them would compute one sum."""
        spare = budget - sum(floors.values())
        trial: dict[Tensor, Materialisation] = {}
        sums: set[Tensor] = set()
        for t in tensors:
            if spare <= 0:
                return None
            trial[t] = way = self.materialise(t)
            if not sums.isdisjoint(way.sums):
                return None
            sums.update(way.sums)
            spare -= way.cost - floors.get(t, 0)
        return None if spare <= 0 else trial

    def is_worth_fusing(self, t: Tensor) -> bool:
        """Whether to price the program with `t` computed by its readers."""
        readers = self.users[t] - {t}
        if len(readers) > 1 and self.ways[t].sums:
            return False
        return not all(self.dwarfs(reader, t) for reader in readers)

    def dwarfs(self, reader: Tensor, t: Tensor) -> bool:
        large, small = self.ways[reader], self.ways[t]
        weights = sum(typical(u.nbytes) for u in large.loads if isinstance(u.op, ir.Weight))
        moved = sum(typical(u.nbytes) for u in (t, *small.loads))
        is_slight = small.cost < _SLIGHT_COST * large.cost and moved < _SLIGHT_BYTES * weights
        return is_slight and not self.kernels.force

    def install(self, t: Tensor, way: Materialisation | None) -> None:
        """Record how `t` is now made, or with None that it is no longer stored."""
        if old := self.ways.pop(t, None):
            for used in old.involved:
                self.users[used].discard(t)
        if way:
            self.ways[t] = way
            for used in way.involved:
                self.users[used].add(t)

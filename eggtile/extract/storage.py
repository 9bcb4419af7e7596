"""Which tensors are in memory, and what it then costs to materialise each.

`Storage` holds the set of stored tensors, for a search to change. Given one of them, it gives the
cheapest `Materialisation`: the kernels that write it, with all else that is stored taken as read.

Most tensors take one kernel. An update, such as `y = base with y[2:4] = v`, has a second way: write
the base, and then write v over it. If the base is stored and nothing else reads it, y simply takes
over its memory, and only v is written. So do the updates that lead to a donated output, whoever
else reads their bases, as `in_place.py` will see to those readers.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from eggtile.extract.body import order_matters
from eggtile.extract.groups import MAX_OPERATIONS, FusionGroup, fusion_group, scatter_group
from eggtile.extract.kernels import KernelSearch
from eggtile.extract.placed import PlacedGroup
from eggtile.extract.schedule import Destination
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.offers import Alias, Overwrite, Share, Space
from eggtile.ir.signature import Donated
from eggtile.ir.tensor import Tensor


@dataclass(frozen=True)
class Materialisation:
    """How stored tensors are made: by one group, or as a base and then its slice or scatter."""

    tensors: tuple[Tensor, ...]
    groups: tuple[FusionGroup, ...]
    overwrites: bool = False  # whether the last group writes over a base
    lender: Tensor | None = None  # that base, if it is stored and gives up its memory
    cost: float = math.inf  # in cycles

    @property
    def loads(self) -> frozenset[Tensor]:
        base = [self.lender] if self.lender else []
        return frozenset(base).union(*(group.loads for group in self.groups))

    @property
    def placed(self) -> list[PlacedGroup]:
        whole, t = tuple(map(Destination, self.tensors)), self.tensors[0]
        part = (Destination(t, t.op),) if self.overwrites and isinstance(t.op, ir.Update) else whole
        *bases, last = self.groups
        return [*(PlacedGroup(base, whole) for base in bases), PlacedGroup(last, part)]

    @property
    def involved(self) -> frozenset[Tensor]:
        """All that it loads or computes."""
        return self.loads.union(*(group.members for group in self.groups))

    @property
    def sums(self) -> list[Tensor]:
        """What only one kernel may compute, so that all its readers see the same bits."""
        return [t for group in self.groups for t in group.members if order_matters(t)]


class Storage:
    """`stored` must hold all that is `required`."""

    def __init__(self, space: Space, kernels: KernelSearch, donated: Donated = ()) -> None:
        self.space, self.kernels, self.graph = space, kernels, space.graph
        tensors = self.graph.tensors
        self.position = {t: n for n, t in enumerate(tensors)}
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for t in tensors:
            for operand in t.args:
                self.readers[operand].append(t)
        self.given = {t for t in tensors if isinstance(t.op, ir.Input | ir.Weight)}
        self.outputs = [self.aliased(t) for t in self.graph.outputs]

        self.required = self.given | {t for t in self.outputs if t.size}
        for t in tensors:
            if isinstance(t.op, ir.Gather):
                self.required.add(self.aliased(t.args[0]))
            elif isinstance(t.op, ir.CustomCall):
                self.required.update(map(self.aliased, t.args))
                if not t.op.epilogue:
                    self.required.add(t)
        self.stored: set[Tensor] = set()

        self.donated = donated
        # For each donated output, and each update on the way to it, the input that it may replace.
        self.donors = {self.outputs[n]: self.graph.inputs[i] for n, i in reversed(donated)}
        self.lenders: dict[Tensor, Tensor] = {}  # the bases of those updates
        for t, donor in list(self.donors.items()):
            while isinstance(t.op, ir.Update | ir.Scatter):
                base = self.aliased(t.args[0])
                if base is not donor and (base in self.given or base in self.donors):
                    break
                self.lenders[t], self.donors[base], t = base, donor, base

    def in_order(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """Operands first."""
        return sorted(tensors, key=self.position.__getitem__)

    def aliased(self, t: Tensor) -> Tensor:
        """The tensor whose memory is also this one's."""
        while self.space.on_offer(Alias, t):
            t = t.args[0]
        return t

    def boundaries(self) -> tuple[set[Tensor], set[Tensor]]:
        """The tensors that are worth considering as kernel boundaries: those to store at first,
        and the views that are flattened, which a copy may help.

        Elementwise work that reaches one boundary alone, at its own shape, never gains by another.
        """
        boundaries, flattened = set(self.required), set()
        sink: dict[Tensor, Tensor] = {}  # the boundary that each tensor's work flows into
        operations: dict[Tensor, int] = defaultdict(int)  # that flow into each boundary
        for t in reversed(self.graph.tensors):
            readers = self.readers[t]
            sinks = {sink[reader] for reader in readers if reader in sink}
            if not t.args or (not sinks and t not in boundaries):
                if t in boundaries:
                    sink[t] = t
                continue
            if isinstance(t.op, ir.View | ir.Reshape):
                is_merged = any(isinstance(reader.op, ir.Reshape) for reader in readers)
                if is_merged and t not in boundaries and not build.is_reshape(t):
                    flattened.add(t)
            elif not (
                isinstance(t.op, ir.Map | ir.Cast)
                and len(sinks) == 1
                and operations[next(iter(sinks))] < MAX_OPERATIONS // 2
                and all(_reads_once(reader, t) for reader in readers)
            ):
                boundaries.add(t)
            sink[t] = t if t in boundaries else self.in_order(sinks)[0]
            operations[sink[t]] += 1
        return boundaries, flattened

    def materialise(self, t: Tensor) -> Materialisation:
        if isinstance(t.op, ir.Scatter):
            return self._over_base(t, scatter_group(t, self.stored))
        if not self.space.on_offer(Overwrite, t):
            return self.together((t,), computed=(t,))
        in_parts = self._over_base(t, fusion_group(t.args[1:], self.stored))
        if t in self.lenders and in_parts.cost < self.floor(t):
            return in_parts
        whole = self.together((t,), computed=(t,))
        return in_parts if in_parts.cost < whole.cost else whole

    def together(
        self, tensors: tuple[Tensor, ...], computed: tuple[Tensor, ...]
    ) -> Materialisation:
        """One kernel that writes all of `tensors`. It computes `computed`, stored or not."""
        group = fusion_group(tensors, self.stored, computed)
        return self._priced(Materialisation(tensors, (group,)))

    def _over_base(self, t: Tensor, part: FusionGroup) -> Materialisation:
        base = self.lenders.get(t, t.args[0])
        in_place = base in self.stored and (t in self.lenders or self.is_read_once(base))
        is_blank = isinstance(base.op, ir.Blank) and not part.scatter
        groups = (part,) if in_place or is_blank else (fusion_group(t.args[:1], self.stored), part)
        return self._priced(Materialisation((t,), groups, True, base if in_place else None))

    def is_read_once(self, t: Tensor) -> bool:
        return t not in self.required and len(self.readers[t]) == 1

    def _priced(self, way: Materialisation) -> Materialisation:
        if _repeats(way.sums):
            return way
        penalty = self.kernels.model.memory_penalty
        held = sum(penalty(t) for t in way.tensors if t not in self.required)
        groups = (*way.groups, *self._detours(way))
        return replace(way, cost=sum(map(self.kernels.cost, groups)) + held)

    def _detours(self, way: Materialisation) -> Iterator[FusionGroup]:
        """A copy of each result that would spoil its own operands, were it written in place."""
        for n, t in enumerate(way.tensors):
            if t in self.donors and (way.lender or t in self.outputs):
                last = way.placed[-1]
                if last.spoils(n, {way.lender, self.donors[t]}):
                    result = last.group.results[n]
                    yield fusion_group([result], {result})

    def floor(self, t: Tensor) -> float:
        """A quick guess at the least that materialising `t` could cost. It supposes that the
        operands which are computed are needed whole."""
        group = fusion_group([t], self.stored, [t])
        if group.is_custom or self.kernels.force:
            return 0
        return self.kernels.floor(group)

    def total(self) -> float:
        """The cost of all that the outputs need, with just what is now stored."""
        ways: dict[Tensor, Materialisation] = {}

        def loads(t: Tensor) -> list[Tensor]:
            ways[t] = self.materialise(t)
            return list(ways[t].loads - self.given)

        postorder((t for t in self.outputs if t.size and t not in self.given), loads)
        if _repeats([t for way in ways.values() for t in way.sums]):
            return math.inf
        return sum(way.cost for way in ways.values())

    def needed(self, ways: Iterable[Materialisation]) -> list[Materialisation]:
        """Those that the outputs need, producers first."""
        way_of = {t: way for way in ways for t in way.tensors}

        def producers(way: Materialisation) -> list[Materialisation]:
            return [way_of[t] for t in self.in_order(way.loads) if t in way_of]

        return postorder((way_of[t] for t in self.outputs if t in way_of), producers)

    def are_siblings(self, a: Tensor, b: Tensor) -> bool:
        """Whether a rule lets these be results of one kernel."""
        of_a, of_b = ({offer.number for offer in self.space.on_offer(Share, t)} for t in (a, b))
        return a.shape == b.shape and not of_a.isdisjoint(of_b)


def _repeats(tensors: list[Tensor]) -> bool:
    return len(set(tensors)) < len(tensors)


def _reads_once(reader: Tensor, t: Tensor) -> bool:
    if isinstance(reader.op, ir.Map | ir.Cast):
        return reader.size == t.size
    return isinstance(reader.op, ir.Reduce | ir.Scan)

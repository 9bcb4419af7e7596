"""Which tensors are in memory, and what it then takes to make each."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from eggtile.extract.body import order_matters
from eggtile.extract.kernels import MAX_OPERATIONS, Job, Kernels, deposit, job
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor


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


class Storage:
    """`stored` is for a search to change. It must hold all that is `required`."""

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
            if isinstance(
                t.op, ir.CustomCall
            ):  # it takes its operands, and any siblings, in memory
                gathered.update(map(self.aliased, t.args), () if t.op.epilogue else [t])
        self.required = self.given | gathered | {t for t in self.outputs if t.size}
        self.stored: set[Tensor] = set()

    def aliased(self, t: Tensor) -> Tensor:
        """The tensor whose memory is also this one's."""
        while any(offer.kind == "Alias" for offer in self.space.meet("Buffer", t)):
            t = t.args[0]
        return t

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

    def floor(self, t: Tensor) -> float:
        """A quick guess at the least that making `t` could cost. It supposes that the operands
        which are computed are needed whole."""
        own = job([t], self.stored, [t])
        if own.calls or self.kernels.force:
            return 0
        return self.kernels.model.floor(own.members, [t, *own.loads])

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

    def ordered(self, makings: Iterable[Making]) -> list[Making]:
        maker = {t: making for making in makings for t in making.tensors}

        def producers(making: Making) -> list[Making]:
            loads = sorted(making.loads, key=self.position.__getitem__)
            return [maker[t] for t in loads if t in maker]

        return postorder((maker[t] for t in self.outputs if t in maker), producers)

    def siblings(self, a: Tensor, b: Tensor) -> bool:
        """Whether a rule lets these be results of one kernel."""
        keys = [{offer.fields for offer in self.space.meet("Siblings", t)} for t in (a, b)]
        return a.shape == b.shape and not keys[0].isdisjoint(keys[1])


def _reads_once(reader: Tensor, t: Tensor) -> bool:
    if isinstance(reader.op, ir.Map | ir.Cast):
        return reader.size == t.size
    return isinstance(reader.op, ir.Reduce | ir.Scan)

"""Ordering kernels so that a donated output can take the memory of its input.

It takes placed groups, producers first, and gives them in an order in which none reads an element
that has been overwritten. The tensors that lie in one memory, one after another, are its
*versions*. A kernel that writes a version waits for all that read those elements of earlier ones.
Where waiting cannot help, a kernel is split at a *temporary*, which holds as little as it can:

    u[1:] = f(u[:-1])          1. temporary = f(u[:-1])    2. u[1:] = temporary
    a[0], a[1] = a[1], a[0]    1. temporary = a[0]         2. a[0] = a[1]       3. a[1] = temporary

A call that fails a check must leave its inputs alone. So a kernel that writes to a donated input is
*gated*: it comes after every check, and runs only if all have passed. If a check needs a new
version, the versions are made *aside*, in memory of their own, and the last is copied back.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eggtile.extract.body import order_matters
from eggtile.extract.groups import FusionGroup, fusion_group, scatter_group
from eggtile.extract.placed import PlacedGroup, copy_of, temporary
from eggtile.extract.schedule import Destination
from eggtile.extract.storage import Storage
from eggtile.extract.strided import with_dense_copies
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.signature import first_check
from eggtile.ir.strides import Strided
from eggtile.ir.tensor import Tensor

Home = Tensor | int  # a stored tensor, or the number of an output


class _Version(NamedTuple):
    memory: Home  # its last version
    age: int  # how many come after it


@dataclass(eq=False)
class _Step:
    """A kernel that is to be given its turn."""

    placed: PlacedGroup
    number: int  # in the order that is kept to wherever it can be
    needs: set["_Step"] = field(default_factory=set)  # that have not run, and write what it uses
    users: list["_Step"] = field(default_factory=list)


def in_safe_order(
    storage: Storage,
    groups: Sequence[PlacedGroup],
    homes: dict[Tensor, Home],
    strided: Mapping[Tensor, Strided],
) -> list[PlacedGroup]:
    """It changes `homes`, for the versions that it moves to or from their input's memory.
    `strided` has the inputs that are not dense."""
    graph, lenders = storage.graph, _lenders(homes)
    checks = range(first_check(storage.donated), len(graph.outputs))
    check_homes = {*checks, *(lenders[n] for n in checks if n in lenders)}
    steps = _linked(groups, lenders)
    early = postorder(_writing(steps, check_homes), lambda step: [*step.needs])
    customs = [step for step in steps if step.placed.group.is_custom]  # which no gate can stop
    aside = {to.home for step in (*early, *customs) for to in step.placed.into}

    # A *run* is some versions that each take the memory of the one before. The last comes first.
    runs: dict[Tensor, list[list[Tensor]]] = defaultdict(list)  # by their donated input
    written = {to.home for placed in groups for to in placed.into}
    for t in reversed(storage.in_order(storage.donors.keys() & written)):
        if not isinstance(homes.get(t), Tensor):
            runs[storage.donors[t]].append(run := [t])
            while run[-1] in lenders:
                run.append(lenders[run[-1]])

    versions: dict[Home, _Version] = {}
    groups, strided = list(groups), dict(strided)
    for output, position in storage.donated:
        donor, in_place = graph.inputs[position], list[Tensor]()
        lying = strided.get(donor)
        for run in runs[donor]:
            is_last, is_first = homes.get(run[0]) == output, run[-1] is donor
            new = run[:-1] if is_first else run
            fits = not lying or all(lying.reshaped(t.shape) is not None for t in new)
            if fits and aside.isdisjoint(new) and (is_last or (is_first and run[0] not in homes)):
                homes.setdefault(run[0], donor)
                in_place += new
                continue
            versions |= {t: _Version(new[0], age) for age, t in enumerate(new)}
            if is_first:
                del homes[donor]
                groups.insert(0, copy_of(donor, Destination(new[-1])))
            if is_last:
                del homes[new[0]]
                back = fusion_group([graph.outputs[output]], {new[0]})
                groups.append(PlacedGroup(back, (Destination(output),)))
        strided |= dict.fromkeys(in_place, lying) if lying else {}
        held: list[Home] = [output, *in_place, donor]
        versions |= {home: _Version(output, age) for age, home in enumerate(held)}

    if strided:
        groups = list(with_dense_copies(groups, strided))
    order = _Order(storage, versions)
    steps = _linked([part for p in groups for part in order.unspoiled(p)], _lenders(homes))
    return list(order.turns(steps, _writing(steps, check_homes)))


def _lenders(homes: dict[Tensor, Home]) -> dict[Home, Tensor]:
    """The tensor whose memory each takes over."""
    return {home: t for t, home in homes.items()}


def _linked(groups: Sequence[PlacedGroup], lenders: dict[Home, Tensor]) -> list[_Step]:
    steps, writers = [], dict[Home | None, _Step]()
    for number, placed in enumerate(groups):
        steps.append(step := _Step(placed, number))
        written = [to.home for to in placed.into]
        read = (placed.sources.get(t, t) for t in placed.group.loads)
        used = (*read, *written, *map(lenders.get, written))
        step.needs = {writers[home] for home in used if home in writers}
        for need in step.needs:
            need.users.append(step)
        writers |= dict.fromkeys(written, step)
    return steps


def _writing(steps: Sequence[_Step], homes: set[Home]) -> set[_Step]:
    return {step for step in steps if any(to.home in homes for to in step.placed.into)}


class _Order:
    def __init__(self, storage: Storage, versions: dict[Home, _Version]) -> None:
        self.cost, self.in_order, self.versions = storage.kernels.cost, storage.in_order, versions
        self.tensors: dict[Home, set[Tensor]] = defaultdict(set)  # in each memory
        for t, (memory, _) in versions.items():
            if isinstance(t, Tensor):
                self.tensors[memory].add(t)
        # In each memory, the versions that kernels yet to run will load.
        self.reads: dict[Home, dict[tuple[_Step, Tensor], None]] = defaultdict(dict)
        self.unwritten: dict[Home, set[_Step]] = defaultdict(set)  # the kernels that each awaits
        self.saved: dict[Tensor, Tensor] = {}  # the temporary that each has been copied to

    def written(self, placed: PlacedGroup) -> dict[int, _Version]:
        """By the number of the result."""
        homes = enumerate(to.home for to in placed.into)
        return {n: self.versions[home] for n, home in homes if home in self.versions}

    def unspoiled(self, placed: PlacedGroup) -> list[PlacedGroup]:
        """The kernel, or else the cheapest few that do its work and spoil no read of their own."""
        spoiling = {
            n: self.tensors[memory]
            for n, (memory, _) in self.written(placed).items()
            if placed.spoils(n, self.tensors[memory])
        }
        if not spoiling:
            return [placed]
        old = placed.group.loads & set().union(*spoiling.values())
        ways = list(self.with_reads_saved(placed, old, placed.group.loads, {}))
        if not placed.group.scatter:
            ways.append(_with_writes_deferred(placed, set(self.written(placed))))
        return min(ways, key=self.price)

    def price(self, way: Sequence[PlacedGroup]) -> float:
        return sum(self.cost(placed.group) for placed in way)

    def turns(self, steps: Sequence[_Step], checks: set[_Step]) -> Iterator[PlacedGroup]:
        """The earliest that threatens no read goes next. If all do, the earliest goes anyway."""
        loaded = {s: self.in_order(s.placed.group.loads & self.versions.keys()) for s in steps}
        for step in steps:
            for t in loaded[step]:
                self.reads[self.versions[t].memory][step, t] = None
            for to in step.placed.into:
                self.unwritten[to.home].add(step)
        ready = [step for step in steps if not step.needs]
        while ready:
            allowed = [step for step in ready if not (checks and self.is_gated(step))]
            if harmless := next((s for s in allowed if not any(self.threatened(s))), None):
                step = harmless
            else:
                yield from self.saves_before(step := allowed[0])
            yield replace(step.placed, gated=self.is_gated(step))

            ready.remove(step)
            checks.discard(step)
            for t in loaded[step]:
                del self.reads[self.versions[t].memory][step, t]
            for to in step.placed.into:
                self.unwritten[to.home].discard(step)
            for user in step.users:
                user.needs.remove(step)
                if not user.needs:
                    bisect.insort(ready, user, key=lambda step: step.number)

    def saves_before(self, writer: _Step) -> Iterator[PlacedGroup]:
        """Kernels that copy what it threatens, for those readers to load from there."""
        for reader, t in self.threatened(writer):
            loads, sources = reader.placed.group.loads, reader.placed.sources
            at_hand = frozenset(u for u in loads if not self.unwritten.get(sources.get(u, u)))
            ways = self.with_reads_saved(reader.placed, frozenset([t]), at_hand, self.saved)
            *saves, reader.placed = min(ways, key=self.price)
            self.saved |= {save.group.results[0]: save.homes[0] for save in saves}
            yield from saves

    def is_gated(self, step: _Step) -> bool:
        return any(isinstance(memory, int) for memory, _ in self.written(step.placed).values())

    def threatened(self, writer: _Step) -> Iterator[tuple[_Step, Tensor]]:
        """Each other kernel yet to run that reads what it would overwrite, with that version."""
        for n, (memory, age) in self.written(writer.placed).items():
            write = writer.placed.writes[n]
            for reader, t in self.reads[memory]:
                is_old = reader is not writer and self.versions[t].age > age
                if is_old and not all(map(write.misses, reader.placed.reads.get(t, ()))):
                    yield reader, t

    def with_reads_saved(
        self,
        placed: PlacedGroup,
        old: frozenset[Tensor],
        at_hand: frozenset[Tensor],
        saved: dict[Tensor, Tensor],
    ) -> Iterator[list[PlacedGroup]]:
        """Ways for it to leave the `old` tensors unread: it reads copies of them, or else of the
        slices that it takes. Each has the kernels that make those, and then this one."""
        group = placed.group
        slices = {
            t
            for t in group.members
            if isinstance(t.op, ir.View | ir.Gather) and build.before_reshapes(t.args[0]) in old
            if not build.is_reshape(t)
        }
        for kept in (old,) if group.is_custom else (slices, old):
            rest = _regrouped(group, group.loads | kept)
            sources, saves = dict(placed.sources), []
            for t in self.in_order(kept & rest.loads):
                if t not in saved:
                    copy = fusion_group([t], group.loads)
                    saves.append(PlacedGroup(copy, (Destination(temporary(t)),), placed.sources))
                sources[t] = saved.get(t) or saves[-1].homes[0]
            # Indices that a sum has a part in could come out otherwise in a second kernel.
            is_possible = all(
                s.group.loads <= at_hand and not any(map(order_matters, s.group.members))
                for s in saves
            )
            if is_possible and old & rest.loads <= sources.keys():
                yield [*saves, PlacedGroup(rest, placed.into, sources)]


def _with_writes_deferred(placed: PlacedGroup, deferred: set[int]) -> list[PlacedGroup]:
    """These results go to temporaries, from which more kernels then copy them."""
    into, copies = list(placed.into), []
    for n in sorted(deferred):
        t = placed.group.results[n]
        copies.append(replace(copy_of(t, into[n]), sources={t: (spare := temporary(t))}))
        into[n] = Destination(spare)
    return [replace(placed, into=tuple(into)), *copies]


def _regrouped(group: FusionGroup, stored: frozenset[Tensor]) -> FusionGroup:
    if group.scatter:
        return scatter_group(group.scatter, stored)
    return fusion_group(group.results, stored)

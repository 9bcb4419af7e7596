"""A fusion group with its destinations, and the elements of memory that it reads and writes.

It takes a `PlacedGroup`, and says whether it could write over a tensor that it reads. That holds
under any schedule if each element that it overwrites is read only for that element's new value:

    x[1:] = x[1:] * 2 + x[0]      safe: it reads the point at hand, and one that is not written
    x[1:] = x[:-1] * 2            not safe: one point's store is the next one's operand
    x -= x.mean()                 not safe, unless the mean is stored
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eggtile.extract.groups import FusionGroup, fusion_group
from eggtile.extract.schedule import Destination
from eggtile.ir import tensor as ir
from eggtile.ir.affine import ZERO, Affine, address, combine, variable
from eggtile.ir.indexing import Index, Ranges, broadcast_index, nesting, view_index
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.sized import Extent, all_fixed, provably, varies
from eggtile.ir.tensor import Tensor
from eggtile.process.forks import cached_property

_MOST_PLACES = 64  # at which a tensor's reads are told apart; past that it is read anywhere
_MOST_NESTING = 4  # of digits in an index, whose length is exponential in that


class _Sweep(NamedTuple):
    """What an index runs over: it keeps within bounds, and to `origin` plus multiples of `step`."""

    least: Extent
    most: Extent
    origin: Extent
    step: int

    @staticmethod
    def of(index: Affine, ranges: Ranges) -> "_Sweep":
        steps = [c for _, c in index.terms]
        step = 1 if varies(index.const, *steps) else math.gcd(*all_fixed(steps))
        return _Sweep(*index.bounds(ranges), index.const, step)

    def misses(self, other: "_Sweep") -> bool:
        if provably(self.most + 1, other.least) or provably(other.most + 1, self.least):
            return True
        step = math.gcd(self.step, other.step)
        return step > 1 and (self.origin - other.origin) % step != 0


@dataclass(frozen=True)
class Access:
    """The elements of a tensor that an index reaches. The variables i0, i1, ... are the point of
    the kernel's results that the access is made for."""

    shape: Shape
    at: Index
    ranges: Ranges

    @cached_property
    def offset(self) -> Affine:
        return address(self.at, row_major(self.shape))

    @cached_property
    def sweeps(self) -> list[_Sweep]:
        return [_Sweep.of(i, self.ranges) for i in self.at]

    def misses(self, other: "Access") -> bool:
        """Whether the two share no element, at any sizes. The shapes may differ by a reshape."""
        if self.shape == other.shape:
            return any(map(_Sweep.misses, self.sweeps, other.sweeps))
        return _Sweep.of(self.offset, self.ranges).misses(_Sweep.of(other.offset, other.ranges))


@dataclass(frozen=True, eq=False)
class PlacedGroup:
    """A fusion group, and where each of its results goes. `sources` is as a `Launch` has it."""

    group: FusionGroup
    into: tuple[Destination, ...]
    sources: Mapping[Tensor, Tensor] = field(default_factory=dict)
    gated: bool = False

    @property
    def homes(self) -> list[Tensor]:
        """The tensors that it writes, or writes a part of."""
        pairs = zip(self.into, self.group.results, strict=True)
        return [to.home if isinstance(to.home, Tensor) else t for to, t in pairs]

    @cached_property
    def writes(self) -> list[Access]:
        """One for each result."""
        if scatter := self.group.scatter:
            return [_whole(scatter.shape, "any")]
        found = []
        for t, home, (_, where) in zip(self.group.results, self.homes, self.into, strict=True):
            access = _whole(t.shape, "i")
            if where:
                moved = zip(access.at, where.starts, where.steps, strict=True)
                index = tuple(combine([(i, step)], start) for i, start, step in moved)
                access = Access(home.shape, index, access.ranges)
            found.append(access)
        return found

    @cached_property
    def reads(self) -> dict[Tensor, list[Access]]:
        """Of each tensor that it loads from that tensor's own memory."""
        group, found = self.group, defaultdict(list)
        roots = group.scatter.args[1:] if group.scatter else group.results
        pending = [(t, _whole(t.shape, "r" if group.scatter else "i")) for t in roots]
        seen: dict[Tensor, set[Index]] = defaultdict(set)
        while pending:
            t, access = pending.pop()
            is_deep = any(nesting(i) > _MOST_NESTING for i in access.at)
            if is_deep or len(seen[t]) >= _MOST_PLACES:
                access = _whole(t.shape, "r")
            key = (*access.at, *(Affine(hi) for _, hi in access.ranges.values()))
            if key in seen[t]:
                continue
            seen[t].add(key)
            if t not in group.loads:
                pending += _operand_reads(t, access)
            elif t not in self.sources:
                found[t].append(access)
        return dict(found)

    def spoils(self, result: int, old: Container[Tensor | None]) -> bool:
        """Whether it would read a new element for an old one, if that result took the memory of
        the `old` tensors."""
        write = self.writes[result]
        reads = (read for t, some in self.reads.items() if t in old for read in some)
        if self.group.scatter or self.group.is_custom:  # either may store to an element twice
            return any(reads)
        return not all(read.offset == write.offset or read.misses(write) for read in reads)


def copy_of(t: Tensor, to: Destination) -> PlacedGroup:
    return PlacedGroup(fusion_group([t], {t}), (to,))


def temporary(like: Tensor) -> Tensor:
    """It stands for memory of its own, and is no part of the graph."""
    return Tensor(ir.Blank(), (), like.shape, like.dtype)


def _whole(shape: Shape, prefix: str) -> Access:
    names = [f"{prefix}{axis}" for axis in range(len(shape))]
    index = tuple(ZERO if n == 1 else variable(v) for v, n in zip(names, shape, strict=True))
    return Access(shape, index, {v: (0, n - 1) for v, n in zip(names, shape, strict=True)})


def _operand_reads(t: Tensor, access: Access) -> Iterator[tuple[Tensor, Access]]:
    index, ranges = access.at, access.ranges
    match t.op:
        case ir.Map() | ir.Cast():
            for x in t.args:
                yield x, Access(x.shape, broadcast_index(index, t.shape, x.shape), ranges)
        case ir.View() | ir.Reshape():
            yield t.args[0], Access(t.args[0].shape, view_index(t, index, ranges), ranges)
        case ir.Update(starts, steps) if set(steps) == {1}:
            base, value = t.args
            places = zip(index, starts, value.shape, strict=True)
            inner = tuple(ZERO if n == 1 else i.plus(-start) for i, start, n in places)
            yield base, access
            yield value, Access(value.shape, inner, ranges)
        case _:
            for x in t.args:
                yield x, _whole(x.shape, "r")

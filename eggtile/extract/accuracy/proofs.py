"""Proving that the values which rules make up stay within their dtype's range.

It takes a `Lineage`, and gives a `Proof` for each new class that has one. The contract lets us
suppose that each written value is zero, or `MARGIN` away from both ends of the range. So a new
value is safe if its *drift*, the factor by which it may lie further out than some written value, is
at most that. If `(e / z) @ v` was written, then `e @ v` is that result times z:

    z is known to be at most 1,024    it is proved, with a drift of 1,024
    nothing is known of z             it is proved if a `Bound` holds, that z is at most `MARGIN`

A *ceiling* is a proof against overflow, and a *floor* one against underflow.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from eggtile.extract.accuracy.lineage import (
    DIVIDE,
    MULTIPLY,
    Lineage,
    both_orders,
    is_arithmetic,
    is_product,
    is_sum,
    parts,
)
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.forms import Form
from eggtile.ir.ranges import Interval, Ranges, terms
from eggtile.ir.sized import typical

MARGIN = 2.0**24
_LEAST_ROOM = 2.0**8  # a guard that left a scale less would fail on ordinary data


class Bound(NamedTuple):
    """That each element of a class has a magnitude in this range, or is zero if that is allowed."""

    of: int
    least: float = 0
    most: float = math.inf
    or_zero: bool = False


class Proof(NamedTuple):
    """That a class is no further out than a written value by `drift`, if `bound` holds."""

    drift: float = 1
    bound: Bound | None = None


class _Edge(NamedTuple):
    """A class is further out than another by `factor`, times the magnitude of `scale` or of its
    reciprocal if it has one. With `or_zero`, a scale of zero does no harm."""

    to: int
    factor: float = 1
    scale: int | None = None
    reciprocal: bool = False
    or_zero: bool = False


class RangeProofs:
    """`constant` has the classes that are known when a program is loaded."""

    def __init__(self, lineage: Lineage, constant: Collection[int], ranges: Ranges) -> None:
        self._lineage, self._constant, self._ranges = lineage, constant, ranges
        self.new = {c for c in lineage.new if lineage.tensor(c).dtype in (FLOAT32, FLOAT64)}
        self.ceilings = self._prove(self._upwards, filter(self._is_small, self.new))
        self.floors = self._prove(self._downwards, ())

    def greatest(self, c: int) -> float:
        return float(np.finfo(self._lineage.tensor(c).dtype).max)

    def of_terms(self, form: Form) -> Proof | None:
        """That no term of a matrix product overflows, nor any sum of them."""
        a, b = form.operands
        if self._ranges(form.tensor).largest <= float(np.finfo(form.tensor.dtype).max):
            return Proof()
        for x, y in ((a, b), (b, a)):
            if x not in self.new and y in self._constant:
                return self._extend(Proof(), _Edge(x, terms(form.tensor), y))
        return None

    def _range(self, c: int) -> Interval:
        return self._ranges(self._lineage.tensor(c))

    def _is_small(self, c: int) -> bool:
        return self._range(c).largest * MARGIN <= self.greatest(c)

    def _upwards(self, c: int) -> Iterator[_Edge]:
        """The classes that are not much larger than this one."""
        for form in self._lineage.classes[c]:
            yield from map(_Edge, parts(form))
            for x, scale, divides in self._scalings(form):
                yield _Edge(x, scale=scale, reciprocal=not divides)
            if is_sum(form.tensor) and len(form.operands) == 2:
                yield from (_Edge(x, 2) for x, y in both_orders(form) if y not in self.new)
        for reader, form in self._lineage.readers[c]:
            others = [y for x, y in both_orders(form) if x == c]
            if not self.new.isdisjoint(others):
                continue
            if is_sum(form.tensor):
                yield _Edge(reader, 2 if others else terms(form.tensor))
            elif is_product(form):
                factor = terms(form.tensor) * self._range(others[0]).largest
                yield _Edge(reader, factor)
                if others[0] in self._constant:
                    yield _Edge(reader, terms(form.tensor), others[0])
            elif parts(form) == (c,) or (not others and not is_arithmetic(form.tensor)):
                yield _Edge(reader)
            for x, scale, divides in self._scalings(form):
                if x == c:
                    yield _Edge(reader, scale=scale, reciprocal=divides)

    def _downwards(self, c: int) -> Iterator[_Edge]:
        """The classes that are not much smaller than this one."""
        for form in self._lineage.classes[c]:
            yield from map(_Edge, parts(form))
            for x, scale, divides in self._scalings(form):
                yield _Edge(x, scale=scale, reciprocal=divides)
        for reader, form in self._lineage.readers[c]:
            if parts(form) == (c,) and len(form.operands) == 1:
                yield _Edge(reader)
            for x, scale, divides in self._scalings(form):
                if x == c:
                    yield _Edge(reader, scale=scale, reciprocal=not divides, or_zero=not divides)

    def _scalings(self, form: Form) -> Iterator[tuple[int, int, bool]]:
        """Each way to see the form as x * scale, or x / scale, with a written scale."""
        op = form.tensor.op
        if op not in (MULTIPLY, DIVIDE):
            return
        orders = both_orders(form) if op == MULTIPLY else both_orders(form)[:1]
        for x, scale in orders:
            if scale not in self.new:
                yield x, scale, op == DIVIDE

    def _prove(
        self, edges: Callable[[int], Iterable[_Edge]], given: Iterable[int]
    ) -> dict[int, Proof]:
        """The cheapest proof for each new class that has one, by Dijkstra's search."""
        lineage, order = self._lineage, itertools.count()
        near = {c for n in self.new for c, _ in lineage.readers[n]}
        near |= {o for n in self.new for form in lineage.classes[n] for o in form.operands}
        starts = sorted((near - lineage.new).union(given))
        heap = [((0, 1.0), next(order), c, Proof()) for c in starts]
        proofs: dict[int, Proof] = {}
        while heap:
            _, _, c, proof = heapq.heappop(heap)
            if c in proofs:
                continue
            proofs[c] = proof
            for edge in edges(c):
                if edge.to in self.new and (longer := self._extend(proof, edge)):
                    trouble = self._trouble_of_bound(longer.bound), longer.drift
                    heapq.heappush(heap, (trouble, next(order), edge.to, longer))
        return proofs

    def _trouble_of_bound(self, bound: Bound | None) -> int:
        """About how many elements its guard would look at in each call."""
        if bound is None:
            return 0
        return 1 if bound.of in self._constant else 1 + typical(self._lineage.tensor(bound.of).size)

    def _extend(self, proof: Proof, edge: _Edge) -> Proof | None:
        """A scale that analysis cannot bound gets all that is left of the margin."""
        drift = proof.drift * max(1, edge.factor)
        if edge.scale is None:
            return Proof(drift, proof.bound) if drift <= MARGIN else None
        known, factor = self._range(edge.scale), math.inf
        if not edge.reciprocal:
            factor = known.largest
        elif least := known.smallest_nonzero if edge.or_zero else known.smallest:
            factor = 1 / least
        if drift * max(1, factor) <= MARGIN:
            return Proof(drift * max(1, factor), proof.bound)
        room = MARGIN / drift
        if room < _LEAST_ROOM or known.low == known.high:
            return None
        if edge.reciprocal:
            return Proof(MARGIN, Bound(edge.scale, least=1 / room, or_zero=edge.or_zero))
        return Proof(MARGIN, Bound(edge.scale, most=room))

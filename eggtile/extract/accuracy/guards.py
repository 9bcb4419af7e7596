"""Keeping the values that rules make up within their dtype's range.

(m / 2e30) @ r stays in range where (m @ r) / 2e30 overflows. The contract lets us suppose that
each written value is zero, or `MARGIN` away from both ends of the range. A *new* value, which the
written program does not have, is then safe in one of three ways, the cheapest first:

- It is proved, as when it is a written value times a scale in [1, n], or is made of float16s.
- It is proved if one scale or constant is within bounds, which a guard checks.
- A guard looks at the value itself. An overflow shows as an infinity or a NaN in the first written
  value made from it. An underflow matters only if the value has tiny elements *and* a factor does.

Those against cancellation are in `cancellation.py`, and are gathered here with the rest.

A guard on constants is checked when they are loaded, and any other as the program runs. Where one
fails, the program is compiled again without the forms that need guards.
"""

import functools
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from eggtile.extract.accuracy import symptoms
from eggtile.extract.accuracy.cancellation import Cancellation, Irregular, Uncancelled
from eggtile.extract.accuracy.lineage import (
    DIVIDE,
    MULTIPLY,
    Lineage,
    is_arithmetic,
    is_product,
    is_sum,
    parts,
)
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT32, FLOAT64, INT64
from eggtile.ir.forms import Form
from eggtile.ir.graph import Graph
from eggtile.ir.ranges import Interval, Ranges, terms
from eggtile.ir.signature import PASSED
from eggtile.ir.tensor import Tensor

MARGIN = 2.0**24
_LEAST_ROOM = 2.0**8  # a guard that left a scale less would fail on ordinary data


class Bound(NamedTuple):
    """That each element of a class has a magnitude in this range, or is zero if that is allowed."""

    of: int
    least: float = 0
    most: float = math.inf
    or_zero: bool = False


Guard: TypeAlias = tuple[Bound, ...] | Uncancelled | Irregular  # of bounds, any one must hold


class _Proof(NamedTuple):
    """That a class is no further out than a written value by `drift`, if `bound` holds."""

    drift: float = 1
    bound: Bound | None = None


class _Step(NamedTuple):
    """A class is further out than another by `factor`, times the magnitude of `scale` or of its
    reciprocal if it has one. With `or_zero`, a scale of zero does no harm."""

    to: int
    factor: float = 1
    scale: int | None = None
    reciprocal: bool = False
    or_zero: bool = False


class Guards:
    """`constant` has the classes that are known when a program is loaded."""

    def __init__(self, lineage: Lineage, constant: Collection[int]) -> None:
        self._lineage, self._constant, self._ranges = lineage, constant, Ranges()
        self._new = {c for c in lineage.new if lineage.tensor(c).dtype in (FLOAT32, FLOAT64)}
        self._ceilings = self._prove(self._upwards, filter(self._is_small, self._new))
        self._floors = self._prove(self._downwards, ())
        self._amplified = self._read_by_products()
        self._cancellation = Cancellation(lineage, constant, self._ranges)
        self._known: dict[Form, list[Guard]] = {}

    def __call__(self, c: int, form: Form) -> Sequence[Guard]:
        """What must hold for the class to be computed in this form."""
        if c in self._lineage.written and form is self._lineage.classes[c][0]:
            return ()
        if form not in self._known:
            self._known[form] = [
                *self._against_overflow(c, form),
                *self._against_underflow(c, form),
                *self._cancellation(c, form),
            ]
        return self._known[form]

    def needed(self, graph: Sequence[tuple[int, Form]], outputs: Collection[int]) -> list[Guard]:
        """Those of a whole graph, each once. An infinity is looked for as late as it is sure to
        show, where it need not keep a product from its epilogue."""
        readers = defaultdict(list)
        for c, form in graph:
            for operand in set(form.operands):
                readers[operand].append((c, form))

        def postponed(guard: Guard) -> Guard:
            c = inspected(guard)[0]
            if c in self._constant or guard != self._finite(c):
                return guard
            while c not in outputs and len(readers[c]) == 1:
                ((reader, form),) = readers[c]
                t, before = form.tensor, self._lineage.tensor(c)
                elementwise = isinstance(t.op, ir.Map | ir.View | ir.Reshape)
                if not (elementwise and t.size == before.size and _spreads_infinity(form, c)):
                    break
                c = reader
            return self._finite(c)

        return [*dict.fromkeys(postponed(guard) for c, form in graph for guard in self(c, form))]

    def _range(self, c: int) -> Interval:
        return self._ranges(self._lineage.tensor(c))

    def _finite(self, c: int) -> Guard:
        return (Bound(c, most=self._greatest(c)),)

    def _greatest(self, c: int) -> float:
        return float(np.finfo(self._lineage.tensor(c).dtype).max)

    def _tiny(self, c: int) -> float:
        return float(np.finfo(self._lineage.tensor(c).dtype).smallest_normal) * MARGIN

    def _is_small(self, c: int) -> bool:
        return self._range(c).largest * MARGIN <= self._greatest(c)

    # ---- Overflow

    def _against_overflow(self, c: int, form: Form) -> Iterator[Guard]:
        if form.tensor.dtype not in (FLOAT32, FLOAT64):
            yield from (self._finite(o) for o in form.operands if self._may_overflow(o))
            return
        if (proof := self._ceilings.get(c)) and proof.bound and is_arithmetic(form.tensor):
            yield (proof.bound,)
        suspects = set(filter(self._may_overflow, form.operands))
        if self._regroups_products(c, form) and not self._may_overflow(c):
            # Its terms may overflow, and cancel where the written ones did so sooner.
            if (proof := self._of_terms(form)) is None:
                yield self._finite(c)
            elif proof.bound:
                suspects.discard(proof.bound.of)
                yield (proof.bound,)
        for operand in sorted(suspects):
            if operand in self._constant or not _spreads_infinity(form, operand):
                yield self._finite(operand)
            elif not self._may_overflow(c):
                yield self._finite(c)

    def _may_overflow(self, c: int) -> bool:
        return c in self._new and c not in self._ceilings

    def _regroups_products(self, c: int, form: Form) -> bool:
        classes = self._lineage.classes
        return self._lineage.regroups(c, form) and any(
            o in self._new or any(map(is_product, classes[o])) for o in form.operands
        )

    def _of_terms(self, form: Form) -> _Proof | None:
        """That no term of a matrix product overflows, nor any sum of them."""
        a, b = form.operands
        if self._ranges(form.tensor).largest <= float(np.finfo(form.tensor.dtype).max):
            return _Proof()
        for x, y in ((a, b), (b, a)):
            if x not in self._new and y in self._constant:
                return self._extend(_Proof(), _Step(x, terms(form.tensor), y))
        return None

    def _upwards(self, c: int) -> Iterator[_Step]:
        """The classes that are not much larger than this one."""
        for form in self._lineage.classes[c]:
            yield from map(_Step, parts(form))
            for x, scale, divides in self._scalings(form):
                yield _Step(x, 1, scale, not divides)
            if is_sum(form.tensor) and len(form.operands) == 2:
                yield from (_Step(x, 2) for x, y in _pairs(form) if y not in self._new)
        for reader, form in self._lineage.readers[c]:
            others = [y for x, y in _pairs(form) if x == c]
            if not self._new.isdisjoint(others):
                continue
            if is_sum(form.tensor):
                yield _Step(reader, 2 if others else terms(form.tensor))
            elif is_product(form):
                factor = terms(form.tensor) * self._range(others[0]).largest
                yield _Step(reader, factor)
                if others[0] in self._constant:
                    yield _Step(reader, terms(form.tensor), others[0])
            elif parts(form) == (c,) or (not others and not is_arithmetic(form.tensor)):
                yield _Step(reader)
            for x, scale, divides in self._scalings(form):
                if x == c:
                    yield _Step(reader, 1, scale, divides)

    # ---- Underflow

    def _against_underflow(self, c: int, form: Form) -> Iterator[Guard]:
        t = form.tensor
        if c not in self._amplified or not is_arithmetic(t) or is_sum(t):  # tiny sums are exact
            return
        normal, multiplies = Bound(c, least=self._tiny(c)), t.op == MULTIPLY or is_product(form)
        if multiplies and math.prod(map(self._least, form.operands)) * MARGIN >= self._tiny(c):
            return
        if proof := self._floors.get(c):
            if proof.bound:
                yield (proof.bound, normal) if c in self._constant else (proof.bound,)
        elif t.op == DIVIDE and form.operands[0] not in self._new:
            yield normal, Bound(form.operands[1], most=MARGIN)
        elif multiplies:
            x, y = min(_pairs(form), key=self._trouble_of_factors)
            yield normal, Bound(y, least=1 / MARGIN, or_zero=True)
            if x in self._new:
                yield normal, Bound(x, least=self._tiny(x), or_zero=True)
        else:
            yield (normal,)

    def _least(self, c: int) -> float:
        """Of the magnitudes that are not zero."""
        return max(self._range(c).smallest_nonzero, 0 if c in self._new else self._tiny(c))

    def _trouble_of_factors(self, pair: tuple[int, int]) -> tuple[bool, int]:
        """Of supposing that the first has no tiny element, and looking at the second."""
        x, y = pair
        return x in self._new, 0 if y in self._constant else self._lineage.tensor(y).size

    def _downwards(self, c: int) -> Iterator[_Step]:
        """The classes that are not much smaller than this one."""
        for form in self._lineage.classes[c]:
            yield from map(_Step, parts(form))
            for x, scale, divides in self._scalings(form):
                yield _Step(x, 1, scale, divides)
        for reader, form in self._lineage.readers[c]:
            if parts(form) == (c,) and len(form.operands) == 1:
                yield _Step(reader)
            for x, scale, divides in self._scalings(form):
                if x == c:
                    yield _Step(reader, 1, scale, not divides, or_zero=not divides)

    def _read_by_products(self) -> set[int]:
        """The new classes whose underflow would be scaled up. The rest are only ever added."""
        lineage = self._lineage
        pending = [
            operand
            for _, form in lineage.forms()
            if not (is_sum(form.tensor) or parts(form))
            for operand in form.operands
        ]
        found = set()
        for c in pending:
            if c in self._new and c not in found:
                found.add(c)
                pending += (operand for form in lineage.classes[c] for operand in form.operands)
        return found

    # ---- Proofs

    def _scalings(self, form: Form) -> Iterator[tuple[int, int, bool]]:
        """Each way to see the form as x * scale, or x / scale, with a written scale."""
        op = form.tensor.op
        for x, scale in _pairs(form)[: 2 if op == MULTIPLY else 1 if op == DIVIDE else 0]:
            if scale not in self._new:
                yield x, scale, op == DIVIDE

    def _prove(
        self, steps: Callable[[int], Iterable[_Step]], given: Iterable[int]
    ) -> dict[int, _Proof]:
        """The cheapest proof for each new class that has one, by Dijkstra's search."""
        lineage, order = self._lineage, itertools.count()
        near = {c for n in self._new for c, _ in lineage.readers[n]}
        near |= {o for n in self._new for form in lineage.classes[n] for o in form.operands}
        starts = sorted((near - lineage.new).union(given))
        heap = [((0, 1.0), next(order), c, _Proof()) for c in starts]
        proofs: dict[int, _Proof] = {}
        while heap:
            _, _, c, proof = heapq.heappop(heap)
            if c in proofs:
                continue
            proofs[c] = proof
            for step in steps(c):
                if step.to in self._new and (longer := self._extend(proof, step)):
                    trouble = self._trouble_of_bound(longer.bound), longer.drift
                    heapq.heappush(heap, (trouble, next(order), step.to, longer))
        return proofs

    def _trouble_of_bound(self, bound: Bound | None) -> int:
        if bound is None:
            return 0
        return 1 if bound.of in self._constant else 1 + self._lineage.tensor(bound.of).size

    def _extend(self, proof: _Proof, step: _Step) -> _Proof | None:
        """A scale that analysis cannot bound gets all that is left of the margin."""
        drift = proof.drift * max(1, step.factor)
        if step.scale is None:
            return _Proof(drift, proof.bound) if drift <= MARGIN else None
        known, factor = self._range(step.scale), math.inf
        if not step.reciprocal:
            factor = known.largest
        elif least := known.smallest_nonzero if step.or_zero else known.smallest:
            factor = 1 / least
        if drift * max(1, factor) <= MARGIN:
            return _Proof(drift * max(1, factor), proof.bound)
        room = MARGIN / drift
        if room < _LEAST_ROOM or known.low == known.high:
            return None
        if step.reciprocal:
            return _Proof(MARGIN, Bound(step.scale, least=1 / room, or_zero=step.or_zero))
        return _Proof(MARGIN, Bound(step.scale, most=room))


def _pairs(form: Form) -> list[tuple[int, int]]:
    """The two operands, in each order."""
    if len(form.operands) != 2:
        return []
    a, b = form.operands
    return [(a, b), (b, a)]


def _spreads_infinity(form: Form, operand: int) -> bool:
    """Whether it is not finite unless all of the operand is."""
    if form.tensor.op == DIVIDE:
        return form.operands[1] != operand
    return is_arithmetic(form.tensor) or operand in parts(form)


def inspected(guard: Guard) -> list[int]:
    """The classes that it looks at."""
    match guard:
        case Uncancelled(of, sources):
            return [of, *sources]
        case Irregular(of):
            return [of]
    return [bound.of for bound in guard]


def violated(guard: Guard, tensors: Mapping[int, Tensor]) -> Tensor:
    """A bool of shape (), which is true if the guard fails. `tensors` has each class's."""
    match guard:
        case Uncancelled(of, sources, sampled):
            return symptoms.cancelled(tensors[of], [tensors[c] for c in sources], sampled)
        case Irregular(of):
            return symptoms.regular(tensors[of])
    outside = [_outside(tensors[bound.of], bound) for bound in guard]
    return functools.reduce(functools.partial(build.map_, "bitwise_and"), outside)


def _outside(x: Tensor, bound: Bound) -> Tensor:
    """The tests stay in the dtype of `x`, whose vectors they then fill."""

    def number(value: float) -> Tensor:
        return build.scalar(value, x.dtype)

    size = build.map_("absolute", x)
    if bound.or_zero:
        size = build.map_("where", build.map_("equal", x, number(0)), number(bound.least), size)
    if bound.least:
        extreme, test, limit = "minimum", "greater_equal", bound.least
    else:
        extreme, test, limit = "maximum", "less_equal", bound.most
    worst = build.reshape(build.reduce(extreme, size, range(x.rank)), ())
    return build.map_("invert", build.map_(test, worst, number(limit)))


def gather_guards(graph: Graph, outputs: int) -> tuple[Graph, list[Tensor]]:
    """Of a graph whose guards follow so many outputs: the graph with one `Check`'s output for all
    that depend on a call, if any do, and the guards that depend only on constants."""
    varying: set[Tensor] = set()
    for t in graph.tensors if graph.outputs[outputs:] else ():
        if isinstance(t.op, ir.Input) or t.varies or not varying.isdisjoint(t.args):
            varying.add(t)
    results, guards = [*graph.outputs[:outputs]], graph.outputs[outputs:]
    if running := [t for t in guards if t in varying]:
        failed = symptoms.any_of(running)
        verdicts = build.scalar(0, INT64), build.scalar(PASSED, INT64)
        results.append(build.map_("where", failed, *verdicts))
    return Graph.of(graph.inputs, results), [t for t in guards if t not in varying]

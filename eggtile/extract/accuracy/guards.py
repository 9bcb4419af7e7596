"""The guards that a form needs: against overflow, underflow and a spoilt cancellation.

It takes a class and one of its forms, and gives the conditions that must hold for that form to be
as good as the written one. (m / 2e30) @ r stays in range where (m @ r) / 2e30 overflows. A new
value is safe in one of three ways, the cheapest first:

- It is proved to be in range (`proofs.py`).
- It is proved if one scale or constant is within bounds, which a guard checks.
- A guard looks at the value itself. An overflow shows as an infinity or a NaN in the first written
  value made from it. An underflow matters only if the value has tiny elements *and* a factor does.

Those against cancellation are in `cancellation.py`, and are gathered here with the rest.

A guard on constants is checked when they are loaded, and any other as the program runs. Where one
fails, the program is compiled again without the forms that need guards.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from eggtile.extract.accuracy.cancellation import Cancellation, Irregular, Uncancelled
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
from eggtile.extract.accuracy.proofs import MARGIN, Bound, RangeProofs
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.forms import Form
from eggtile.ir.ranges import Ranges
from eggtile.ir.sized import typical

Guard: TypeAlias = tuple[Bound, ...] | Uncancelled | Irregular  # of bounds, any one must hold


class Guards:
    """`constant` has the classes that are known when a program is loaded."""

    def __init__(self, lineage: Lineage, constant: Collection[int]) -> None:
        self._lineage, self._constant, self._ranges = lineage, constant, Ranges()
        self._proofs = RangeProofs(lineage, constant, self._ranges)
        self._new = self._proofs.new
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

    def _finite(self, c: int) -> Guard:
        return (Bound(c, most=self._proofs.greatest(c)),)

    def _tiny(self, c: int) -> float:
        return float(np.finfo(self._lineage.tensor(c).dtype).smallest_normal) * MARGIN

    # ---- Overflow

    def _against_overflow(self, c: int, form: Form) -> Iterator[Guard]:
        if form.tensor.dtype not in (FLOAT32, FLOAT64):
            yield from (self._finite(o) for o in form.operands if self._may_overflow(o))
            return
        if (proof := self._proofs.ceilings.get(c)) and proof.bound and is_arithmetic(form.tensor):
            yield (proof.bound,)
        suspects = set(filter(self._may_overflow, form.operands))
        if self._regroups_products(c, form) and not self._may_overflow(c):
            # Its terms may overflow, and cancel where the written ones did so sooner.
            if (proof := self._proofs.of_terms(form)) is None:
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
        return c in self._new and c not in self._proofs.ceilings

    def _regroups_products(self, c: int, form: Form) -> bool:
        classes = self._lineage.classes
        return self._lineage.regroups(c, form) and any(
            o in self._new or any(map(is_product, classes[o])) for o in form.operands
        )

    # ---- Underflow

    def _against_underflow(self, c: int, form: Form) -> Iterator[Guard]:
        t = form.tensor
        if c not in self._amplified or not is_arithmetic(t) or is_sum(t):  # tiny sums are exact
            return
        normal, multiplies = Bound(c, least=self._tiny(c)), t.op == MULTIPLY or is_product(form)
        if multiplies and math.prod(map(self._least, form.operands)) * MARGIN >= self._tiny(c):
            return
        if proof := self._proofs.floors.get(c):
            if proof.bound:
                yield (proof.bound, normal) if c in self._constant else (proof.bound,)
        elif t.op == DIVIDE and form.operands[0] not in self._new:
            yield normal, Bound(form.operands[1], most=MARGIN)
        elif multiplies:
            x, y = min(both_orders(form), key=self._trouble_of_factors)
            yield normal, Bound(y, least=1 / MARGIN, or_zero=True)
            if x in self._new:
                yield normal, Bound(x, least=self._tiny(x), or_zero=True)
        else:
            yield (normal,)

    def _least(self, c: int) -> float:
        """Of the magnitudes that are not zero."""
        known = self._ranges(self._lineage.tensor(c))
        return max(known.smallest_nonzero, 0 if c in self._new else self._tiny(c))

    def _trouble_of_factors(self, pair: tuple[int, int]) -> tuple[bool, int]:
        """Of supposing that the first has no tiny element, and looking at the second."""
        x, y = pair
        return x in self._new, 0 if y in self._constant else typical(self._lineage.tensor(y).size)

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

"""Which groupings of a matrix chain are as accurate as the written one.

It takes a form and its class's position in a chain. It says whether the form may stand there, and
gives the positions of its operands.

The rounding of a partial product L @ R, in the chain P @ L @ R @ S, adds up to u |P| |L| |R| |S| to
the result. If L is all that comes before R, that is no more than the rounding of R's own elements
would add, which no order escapes. So a chain may grow from its two ends. A product in the
*interior*, with factors on both sides, hides the cancellation between it and them:

    (X W).T (X W)    may not become    W.T (X.T X) W

Opening a difference is alike. The terms of (A - B) Z = A Z - B Z cancel as if a factor stood on
their left, so Z may not be opened in turn.

A class's *position* says what multiplies it in the chosen graph. An interior position is only for
the products that the user wrote in one. A chain goes on through transposes, scales and sums, but it
ends at a sum whose terms or result have other readers, as a residual connection's do. It ends at
a slice that the user wrote, but goes on through one that a rule has moved into it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from eggtile.extract.accuracy.lineage import (
    ADD,
    DIVIDE,
    MULTIPLY,
    SUBTRACT,
    Lineage,
    is_product,
    is_sum,
    scaled,
)
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Form
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import transpose_map

ChainPosition: TypeAlias = int  # a set of these bits, over all the uses of a class
ALONE, PRECEDED, FOLLOWED, INTERIOR = 0, 1, 2, 4


class Chains:
    def __init__(self, lineage: Lineage, outputs: tuple[int, ...]) -> None:
        self._lineage = lineage
        written_forms = (form for _, form in lineage.forms() if form.written)
        uses = Counter([*outputs, *(operand for f in written_forms for operand in f.operands)])
        self._read_once = {c for c, count in uses.items() if count == 1}
        self._in_chains = self._products_and_readers() if lineage.strict else set()
        self._opened = self._terms_of_opened_sums()
        core, classes = lineage.core, lineage.classes
        self._squares = {
            core(c)
            for c, form in lineage.forms()
            if form.written and is_product(form) and len({*map(core, form.operands)}) == 1
        }
        order = postorder(outputs, lambda c: classes[c][0].operands)
        written = self.positions(reversed(order), {c: classes[c][0] for c in order})
        self._interior = {core(c) for c, position in written.items() if position & INTERIOR}

    def positions(
        self, order: Iterable[int], chosen: Mapping[int, Form]
    ) -> dict[int, ChainPosition]:
        """Of each class of a graph. `order` has readers first."""
        positions: dict[int, ChainPosition] = defaultdict(int)
        for c in order:
            for operand, position in self.operands(c, chosen[c], positions[c]):
                positions[operand] |= position
        return positions

    def admits(self, c: int, form: Form, position: ChainPosition) -> bool:
        lineage = self._lineage
        if lineage.core(c) in self._squares:  # the diagonal of Z.T @ Z is never negative
            opens = is_sum(form.tensor) and not lineage.new.isdisjoint(form.operands)
            if opens or lineage.regroups(c, form):
                return False
        return not (position & INTERIOR and is_product(form)) or lineage.core(c) in self._interior

    def operands(
        self, c: int, form: Form, position: ChainPosition
    ) -> Iterator[tuple[int, ChainPosition]]:
        """Each operand, with the position that this form gives it."""
        for n, operand in enumerate(form.operands):
            passed = self._passed(c, form, n, position) if operand in self._in_chains else None
            yield operand, ALONE if passed is None else _add(passed, self._opened[operand])

    def _passed(self, c: int, form: Form, n: int, position: ChainPosition) -> ChainPosition | None:
        """None if the chain does not go on into operand n."""
        t, new = form.tensor, self._lineage.new
        x, moved = t.args[n], c in new or not new.isdisjoint(form.operands)
        moved = moved or (is_sum(t) and {c, form.operands[n]} <= self._read_once)
        match t.op:
            case ir.Matmul():
                return _add(position, FOLLOWED if n == 0 else PRECEDED)
            case ir.Reduce("add", axes) if moved:  # a product with a vector of ones
                after = FOLLOWED if t.rank - 1 in axes else ALONE
                before = PRECEDED if t.rank - 2 in axes else ALONE
                return _add(position, before | after)
            case ir.View() if _transposes(t):
                return _mirrored(position)
            case ir.View() | ir.Reshape() | ir.Cast():
                if (x.size, x.shape[-1:]) == (t.size, t.shape[-1:]):
                    return position
                if form.written:
                    return None
                return _mirrored(position) if _turns(t) else position
            case ir.Gather() | ir.Update() if not form.written:
                return position
        linear = t.op in (ADD, SUBTRACT, MULTIPLY) or (t.op == DIVIDE and n == 0)
        return position if (linear and moved) or scaled(form) == form.operands[n] else None

    def _products_and_readers(self) -> set[int]:
        """The classes whose position may matter."""
        pending = [c for c, form in self._lineage.forms() if is_product(form)]
        found = set(pending)
        for c in pending:
            for reader, form in self._lineage.readers[c]:
                n = form.operands.index(c)
                if reader not in found and self._passed(reader, form, n, ALONE) is not None:
                    found.add(reader)
                    pending.append(reader)
        return found

    def _terms_of_opened_sums(self) -> dict[int, ChainPosition]:
        classes = self._lineage.classes

        def factors(c: int, n: int) -> set[int]:
            return {form.operands[n] for form in classes[c] if is_product(form)}

        opened: dict[int, ChainPosition] = defaultdict(int)
        for c, form in self._lineage.forms():
            if form.tensor.op in (ADD, SUBTRACT) and not form.written:
                terms = form.operands
                for kept, side in ((1, PRECEDED), (0, FOLLOWED)):
                    if factors(c, kept).intersection(*(factors(term, kept) for term in terms)):
                        reshapes = (f for term in terms for f in classes[term] if _reshapes(f))
                        for term in (*terms, *(f.operands[0] for f in reshapes)):
                            opened[term] |= side
        return opened


def _add(position: ChainPosition, sides: ChainPosition) -> ChainPosition:
    """The position, with one more factor on these sides."""
    preceded_too = sides & PRECEDED and (position | sides) & FOLLOWED
    followed_too = sides & FOLLOWED and position & PRECEDED
    if preceded_too or followed_too:
        position |= INTERIOR
    return position | sides


def _mirrored(position: ChainPosition) -> ChainPosition:
    """What precedes a matrix follows its transpose."""
    after = FOLLOWED if position & PRECEDED else ALONE
    before = PRECEDED if position & FOLLOWED else ALONE
    return (position & INTERIOR) | before | after


def _transposes(t: ir.Tensor) -> bool:
    x = t.args[0]
    swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return x.rank > 1 and t.op == ir.View(transpose_map(x.shape, swapped))


def _turns(t: ir.Tensor) -> bool:
    """Whether it is a view whose rows walk its operand's columns, or the reverse."""
    if not isinstance(t.op, ir.View) or min(t.rank, t.args[0].rank) < 2:
        return False
    steps = t.op.map.steps
    return bool(steps[-1][-2] or steps[-2][-1])


def _reshapes(form: Form) -> bool:
    t = form.tensor
    return isinstance(t.op, ir.View | ir.Reshape) and not _transposes(t)

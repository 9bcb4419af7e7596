"""Keeping a cancellation exact where it is exact as written.

It takes a form that sums or multiplies, and gives the guards that it needs for that, if any.

With a differencing matrix D and a field p far from zero, D @ p has no rounding error at all. In
D @ (p @ w), which has the same error bound, p @ w is rounded at the size of the offset, and that
error is all that survives the difference. It shows in the result, which is then far smaller than
its terms. So each sum that a rule made is safe in one of three ways, the cheapest first:

- It has a factor that is rounded as written, as exp(x) is. Then the written sum is no better.
- Its weights are constants that are `Irregular`, so that the written terms are rounded too.
- It is `Uncancelled`, which is checked as the program runs.

An *opened* sum, x @ b + x @ (p @ q), has lost the difference b + p @ q, which may have been exact
however x was rounded. That can show in the sum, or earlier, in both of its products. So the
products of the low-rank term are all *exposed*: each must be `Uncancelled`, whatever its factors.

The order of one sum is free. So it needs no guard to sum runs of its terms first, with any factor
that a run shares taken out, as a box filter and a Kronecker product do.

`symptoms.py` has the tests themselves.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from eggtile.extract.accuracy.lineage import (
    ADD,
    DIVIDE,
    MULTIPLY,
    SUBTRACT,
    Lineage,
    both_orders,
    is_arithmetic,
    is_product,
    is_sum,
    parts,
    scaled,
)
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT32, FLOAT64
from eggtile.ir.forms import Form
from eggtile.ir.graph import postorder
from eggtile.ir.ranges import Ranges

_ROUNDING = {ir.Map(name) for name in ("exp", "exp2", "expm1", "log", "log1p", "tanh", "erf")}


@dataclass(frozen=True)
class Uncancelled:
    """That a class is not far smaller than its terms. Those are the terms of the matrix product
    of two `sources`, or the elements of one.

    The inner products of a chain, such as p @ w, seldom do harm unless the last one cancels too.
    They are `sampled`, which saves a pass over p.
    """

    of: int
    sources: tuple[int, ...]
    sampled: bool = False


@dataclass(frozen=True)
class Irregular:
    """That no row or column of a constant is made of simple numbers, or of nearly equal ones."""

    of: int


class Cancellation:
    """`constant` has the classes that are known when a program is loaded."""

    def __init__(self, lineage: Lineage, constant: Collection[int], ranges: Ranges) -> None:
        self._lineage, self._constant, self._ranges = lineage, constant, ranges
        core, new = lineage.core, lineage.new
        products = [(c, form) for c, form in lineage.forms() if is_product(form)]
        self._products: dict[int, list[tuple[int, Form]]] = {}  # by core
        for c, form in products:
            self._products.setdefault(core(c), []).append((c, form))
        self._new_factors = {core(o) for _, form in products for o in form.operands if o in new}
        self._written_sums = {
            self._sum(c, form)
            for c, form in lineage.forms()
            if form.written and is_sum(form.tensor)
        }
        self._written_factors: dict[int, set[int]] = defaultdict(set)  # by core
        for c, form in products:
            if form.written:
                self._written_factors[core(c)].update(postorder(form.operands, self._unscaled))
        self._written_cores = set(map(core, lineage.written))
        self._wide = self._read_in_full()
        self._summands = {o for _, operands in self._written_sums for o in operands}
        self._nested = self._nested_products() if lineage.strict else set()
        self._exposed = {
            product
            for c, form in lineage.forms()
            if lineage.strict and self._opens(c, form)
            for term, other in both_orders(form)
            for product in self._low_rank_products(term, other)
        }

    def __call__(self, c: int, form: Form) -> Iterator[Uncancelled | Irregular]:
        """What must hold for the class to be computed in this form."""
        if not self._lineage.strict or c not in self._wide:
            return
        if is_product(form) and self._lineage.core(c) in self._exposed:
            if not self._has_one_sign(form):
                yield Uncancelled(c, form.operands, sampled=self._is_new_factor(c))
        elif form in self._nested or (c in self._constant and not self._opens(c, form)):
            return
        elif is_product(form):
            yield from self._of_product(c, form)
        elif is_sum(form.tensor) and self._sum(c, form) not in self._written_sums:
            yield from self._of_sum(c, form)

    def _of_product(self, c: int, form: Form) -> Iterator[Uncancelled | Irregular]:
        lineage = self._lineage
        made = [o for o in form.operands if self._is_remade(o)]
        regroups = lineage.regroups(c, form)
        changed = made or (regroups and self._is_new_factor(c)) or self._borrows(c, form)
        if not changed or self._is_harmless(form):
            return
        constants = [o for o in form.operands if o in self._constant]
        if constants and (made == constants or not regroups):
            yield from map(Irregular, self._weights(constants[0]))
        else:
            yield Uncancelled(c, form.operands, sampled=self._is_new_factor(c))

    def _of_sum(self, c: int, form: Form) -> Iterator[Uncancelled]:
        if self._opens(c, form):
            # If its terms cancel they are of one size, so either will do.
            yield Uncancelled(c, form.operands[-1:])
            for term, other in both_orders(form):
                # A written product gets no guard, so the other term is checked in its place.
                if self._low_rank_products(term, other) & self._written_cores:
                    products = self._products[self._lineage.core(other)]
                    checked, product = min(products, key=self._count_new_factors)
                    yield Uncancelled(checked, product.operands)
        elif form.tensor.op in (ADD, SUBTRACT):
            return
        elif self._is_new_factor(c) and not self._is_harmless(form):
            yield Uncancelled(c, form.operands)

    def _nested_products(self) -> set[Form]:
        """The forms that take a written kron(a, b) @ v as a @ (V @ b.T), or its like on the right.
        An inner one is among them only if it is a factor of nothing else."""
        core = self._lineage.core
        products = [pair for pairs in self._products.values() for pair in pairs]
        nests = [
            nest
            for c, form in products
            if form.written
            for kron, v in both_orders(form)
            if (factors := self._kronecker_factors(kron))
            for nest in self._nests(c, *factors, self._origin(v))
        ]
        outer = {form for form, _, _ in nests}
        shared = {core(o) for _, form in products if form not in outer for o in form.operands}
        return outer | {inner for _, runs, inner in nests if core(runs) not in shared}

    def _nests(self, c: int, a: int, b: int, v: int) -> Iterator[tuple[Form, int, Form]]:
        """Each product of a with a product of b and v, for this class; and the inner one's."""
        core, origin = self._lineage.core, self._origin
        for _, outer in self._products[core(c)]:
            for runs in (y for x, y in both_orders(outer) if origin(x) == a):
                for made, inner in self._products.get(core(runs), ()):
                    factors = sorted(map(origin, inner.operands))
                    if origin(made) == origin(runs) and factors == sorted([b, v]):
                        yield outer, made, inner

    def _kronecker_factors(self, c: int) -> tuple[int, int] | None:
        """Their origins: of the one whose elements change slowly, and of the other."""
        form = self._lineage.classes[c][0]
        if isinstance(form.tensor.op, ir.Reshape):
            form = self._lineage.classes[form.operands[0]][0]
            t = form.tensor
            if t.op == MULTIPLY and math.prod(x.size for x in t.args) == t.size:
                a, b = map(self._origin, form.operands)
                return a, b
        return None

    def _opens(self, c: int, form: Form) -> bool:
        """Whether it computes a product as a sum or difference of two, which was not written."""
        if form.tensor.op not in (ADD, SUBTRACT) or self._sum(c, form) in self._written_sums:
            return False
        return all(self._lineage.core(o) in self._products for o in (c, *form.operands))

    def _low_rank_products(self, term: int, other: int) -> set[int]:
        """If this term of an opened sum is x @ (p @ q), the cores of the products that bring x and
        p @ q together, in any grouping: the term's own, and that of x @ p."""
        core = self._lineage.core

        def inner(product: int) -> list[int]:
            factors = (core(o) for _, form in self._products[product] for o in form.operands)
            return [factor for factor in factors if factor in self._products]

        shared = {*inner(core(other))}
        low_rank = self._summands.intersection(inner(core(term))) - shared
        if not low_rank:
            return set()
        return {*postorder([core(term)], inner)} - {*postorder(low_rank | shared, inner)}

    def _count_new_factors(self, product: tuple[int, Form]) -> int:
        return len(self._lineage.new.intersection(product[1].operands))

    def _sum(self, c: int, form: Form) -> tuple[int, frozenset[int]]:
        return self._lineage.core(c), frozenset(map(self._lineage.core, form.operands))

    def _is_new_factor(self, c: int) -> bool:
        return c in self._lineage.new and self._lineage.core(c) in self._new_factors

    def _is_remade(self, c: int) -> bool:
        """Whether it has a rounding that no written value has."""
        return self._origin(c) in self._lineage.new

    def _borrows(self, c: int, form: Form) -> bool:
        """Whether a written value takes a factor that was computed for some other use."""
        core, tensor = self._lineage.core(c), self._lineage.tensor
        others = set(map(self._origin, form.operands)) - self._written_factors[core]
        return core in self._written_cores and any(is_arithmetic(tensor(o)) for o in others)

    def _origin(self, c: int) -> int:
        """The class that it has its roundings from. A power of two adds none."""
        while sources := self._unscaled(c):
            form = self._lineage.classes[c][0]
            if not (parts(form) or self._scales_exactly(form, sources[0])):
                break
            c = sources[0]
        return c

    def _unscaled(self, c: int) -> tuple[int, ...]:
        """The one class that it rearranges or scales, if there is one."""
        form = self._lineage.classes[c][0]
        if len(sources := parts(form)) == 1:
            return sources
        return () if (source := scaled(form)) is None else (source,)

    def _scales_exactly(self, form: Form, source: int) -> bool:
        known = self._ranges(form.tensor.args[1 - form.operands.index(source)])
        return known.low == known.high and abs(math.frexp(known.low)[0]) == 0.5

    def _is_harmless(self, form: Form) -> bool:
        """Whether its terms have one sign, or are rounded as written."""
        return self._has_one_sign(form) or any(map(self._is_rounded, form.operands))

    def _has_one_sign(self, form: Form) -> bool:
        return all(self._ranges(x).low >= 0 for x in form.tensor.args)

    def _is_rounded(self, c: int) -> bool:
        """Whether each element is a multiple of its own value of a function that rounds."""

        def sources(c: int) -> list[int]:
            form = self._lineage.classes[c][0]
            t = form.tensor
            if t.op not in (MULTIPLY, DIVIDE):
                return [*parts(form)] if len(t.args) == 1 else []
            return [o for o, x in zip(form.operands, t.args, strict=True) if _fills(x, t)]

        return any(self._lineage.tensor(o).op in _ROUNDING for o in postorder([c], sources))

    def _weights(self, c: int) -> list[int]:
        """The written constants that one is made from, but for its scales."""

        def sources(c: int) -> tuple[int, ...]:
            if c not in self._lineage.new:
                return ()
            form = self._lineage.classes[c][0]
            return form.operands if (source := scaled(form)) is None else (source,)

        return [o for o in postorder([c], sources) if o not in self._lineage.new]

    def _read_in_full(self) -> set[int]:
        """The classes of float32 and wider, but for those made only to be rounded to 16 bits. They
        have more bits to spare than a difference of 16-bit floats can take."""
        lineage = self._lineage
        wide = {c for c, form in lineage.forms() if form.tensor.dtype in (FLOAT32, FLOAT64)}
        found = wide & lineage.written
        pending = list(found)
        for c in pending:
            operands = {o for form in lineage.classes[c] for o in form.operands}
            pending += (operands & wide) - found
            found |= operands & wide
        return found


def _fills(x: ir.Tensor, t: ir.Tensor) -> bool:
    """Whether an operand has an element of its own for each of the result's."""
    return bool(x.size == t.size and (not isinstance(x.op, ir.View) or x.args[0].size == t.size))

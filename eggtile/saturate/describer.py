"""Telling an e-graph the index terms that its rules may match, and no others.

A `Describer` takes the rules in force, and notes which index terms their patterns mention. Each
call of `describe` then adds, for the tensors that are new, a fact for each such term that one
equals: `(union t (Slice ...))`. With no rule about windows, no window is looked for.

Two private guards narrow that further, so that the built-in rules cost little in a program that is
full of views. The terms of a rule that asks for one are stated only on operands that have it:

    (read-once x)   the written program computes x only for a view that leaves much of it out
    (sought x)      x is a product, or is of a kind that some rule of the user's has in its pattern
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import axis_set
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.saturate.commands import Command
from eggtile.saturate.descriptions import Row, descriptions, lines
from eggtile.saturate.engine import heads
from eggtile.saturate.index_terms import INDEX_TERMS, expand
from eggtile.saturate.terms import Terms

_MOST_KEPT = 0.75  # of a tensor's elements, by a view that is worth pushing into it


def _asked(rules: Iterable[Command], guard: str) -> set[str]:
    """The index terms in the rules that have this private guard, or with "", that have none."""
    found: set[str] = set()
    for rule in rules:
        asked = heads(rule.query)
        if guard in (asked & {"read-once", "sought"} or {""}):
            found |= asked & INDEX_TERMS.keys()
    return found


class Describer:
    """`sought` has the constructors of the tensors that are so."""

    def __init__(self, terms: Terms, commands: Sequence[Command], roots: Sequence[Tensor]) -> None:
        """`terms` holds the written program and no more. `roots` are its results."""
        self._terms = terms
        self._done = 0  # how many tensors have been described
        self._everywhere = _asked(commands, "")
        self._of_read_once = _asked(commands, "read-once")
        self._of_sought = _asked(commands, "sought")
        self.sought = {"Matmul"}.union(*(heads(c.query) for c in commands if not c.built_in))
        self._narrow: set[Tensor] = set()  # the views of what is read once, and their parts
        if self._of_read_once:
            self._find_read_once(roots)

    def _find_read_once(self, roots: Sequence[Tensor]) -> None:
        """Going from readers to operands, note the one narrow view that each is computed for."""
        purposes: dict[Tensor, set[Tensor | None]] = defaultdict(set)  # None is any other
        for root in roots:
            purposes[root].add(None)
        for t in reversed(self._terms.tensors.values):
            purpose = next(iter(purposes[t])) if len(purposes[t]) == 1 else None
            if purpose and t.args:
                self._narrow.add(purpose)
                self._state("read-once", t)
            if isinstance(t.op, ir.View):
                purpose = t if typical(t.size) <= _MOST_KEPT * typical(t.args[0].size) else None
            for x in t.args:
                purposes[x].add(purpose)

    def _state(self, relation: str, t: Tensor) -> None:
        self._terms.facts.append(f"({relation} {self._terms.name(t)})")

    def describe(self, may_add: bool = True) -> None:
        """Unless it `may_add` tensors, it leaves out the terms that would need new ones."""
        terms, tensors = self._terms, self._terms.tensors.values
        while self._done < len(tensors):
            t = tensors[self._done]
            self._done += 1
            for subject, row in self._rows(t):
                parts = [subject, *(part for part in row if isinstance(part, Tensor))]
                if not (may_add or all(part in terms.tensors.numbers for part in parts)):
                    continue
                subject, *operands = (terms.add(part, t.line) for part in parts)
                term = terms.term(terms.index_head(row), operands)
                terms.facts.append(f"(union {terms.name(subject)} {term})")
                if t in self._narrow and isinstance(operands[0].op, ir.View):
                    self._narrow.add(operands[0])
                    self._state("read-once", operands[0])
                if row[0] in self._of_sought and self._is_sought(operands[0]):
                    self._state("sought", operands[0])

    def _is_sought(self, t: Tensor) -> bool:
        return self._terms.head(t).constructor in self.sought

    def _rows(self, t: Tensor) -> Iterator[tuple[Tensor, Row]]:
        """Each term, after the tensor that it equals."""
        wanted = self._everywhere
        if t in self._narrow:
            wanted = wanted | self._of_read_once
        if isinstance(t.op, ir.View) and self._is_sought(t.args[0]):
            wanted = wanted | self._of_sought
        yield from ((t, row) for row in descriptions(t, wanted))
        if "Lines" in wanted and isinstance(t.op, ir.Reduce) and len(t.op.axes) > 1:
            (x,) = t.args
            for view in x.args if x.op == ir.Map("multiply") else [x]:
                if view.shape == x.shape:
                    yield from ((view, row) for row in lines(view, t.op.axes))
        if "Extent" in wanted:
            yield from _extents(t)


def _extents(t: Tensor) -> Iterator[tuple[Tensor, Row]]:
    """The scalars that count the elements along each of its axes, and those that it reduces."""
    rows: list[Row] = [("Extent", axis_set([a], t.rank), t) for a in range(t.rank)]
    if isinstance(t.op, ir.Reduce):
        rows.append(("Extent", axis_set(t.op.axes, t.rank), t.args[0]))
    return ((scalar, row) for row in rows if (scalar := expand(row)))

"""Choosing one graph from the algebra's equal forms.

It takes `Forms`, the e-classes of a saturated e-graph, and gives a `Graph` with one form of each
class that it uses. If the class of `(a @ b) @ v` also holds `a @ (b @ v)`, and v is a vector, it
takes the second, and drops `a @ b` unless something else reads that.

It starts from the program as written, and makes one *move* at a time. A move takes a class and its
*cone*, the classes that only it reads, and chooses them afresh, as a DAG, with whatever else is in
use for free. A *sweep* tries a move at each class. Moves are local, so time is linear in the graph.

`form_prices.py` says what each form costs. Under `math="reorder"`, `accuracy/` says which forms may
stand where, and what guards they need, which add to their price.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from eggtile.extract.accuracy.chains import ALONE, ChainPosition, Chains
from eggtile.extract.accuracy.guards import Guards, inspected
from eggtile.extract.accuracy.lineage import Lineage
from eggtile.extract.accuracy.violations import violated
from eggtile.extract.form_prices import FormPrices
from eggtile.extract.model import Estimates
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.tensor import Tensor

_LARGEST_CONE = 48  # the most classes that one move chooses afresh
_DEEPEST = 64  # of the forms that one move brings in
_SWEEPS = 4  # at most
_LEAST_GAIN = 1e-6  # of the cycles, below which a difference is taken for rounding


def choose_graph(
    forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
) -> tuple[Graph, list[str]]:
    """The cheapest graph found, and the rules that it owes to.

    With `guards`, it may have more outputs: bools, any of which says that its results are void.
    """
    chooser = _FormChooser(forms, estimates, force, guards)
    for _ in range(_SWEEPS):
        if not chooser.sweep():
            break
    order = chooser.order()
    needed = chooser.guards.needed([(c, chooser.chosen[c]) for c in order], forms.outputs)
    chosen = {c: chooser.chosen[c] for c in order}
    checked = [c for guard in needed for c in inspected(guard)]  # of which some may be unused
    tensors: dict[int, Tensor] = {}

    def operands(c: int) -> Sequence[int]:
        return chosen.setdefault(c, forms.classes[c][0]).operands

    for c in postorder([*forms.outputs, *checked], operands):
        t, args = chosen[c].tensor, tuple(tensors[operand] for operand in chosen[c].operands)
        if isinstance(t.op, ir.View):  # its operand may now be a view too
            rebuilt = build.view(args[0], t.op.map)
            tensors[c] = rebuilt if rebuilt is args[0] else replace(rebuilt, line=t.line)
        else:
            tensors[c] = replace(t, args=args) if args else t
    rules = [rule for c in order for rule in chooser.rules(c, chosen[c])]
    outputs = [tensors[c] for c in forms.outputs]
    outputs += (violated(guard, tensors) for guard in needed)
    return Graph.of(forms.inputs, outputs), rules


def form_costs(forms: Forms, estimates: Estimates) -> list[list[float]]:
    """Cycles of each form by itself, by class."""
    prices = _FormChooser(forms, estimates).prices
    return [[prices.cycles(c, form) for form in options] for c, options in enumerate(forms.classes)]


class _Score(NamedTuple):
    """Less is better, and a forced rule outweighs any time."""

    unforced: int  # minus the number of forms that are owed to forced rules
    cycles: float

    def beats(self, other: "_Score") -> bool:
        to_beat = _Score(other.unforced, other.cycles * (1 - _LEAST_GAIN))
        return self.cycles < math.inf and self < to_beat


_FREE = _Score(0, 0)


class _Choice(NamedTuple):
    form: Form
    score: _Score


_Choices: TypeAlias = dict[int, _Choice]  # a DAG, by class


def _total(scores: Iterable[_Score]) -> _Score:
    unforced, cycles = zip(_FREE, *scores, strict=True)
    return _Score(sum(unforced), sum(cycles))


def _score(choices: _Choices) -> _Score:
    return _total(choice.score for choice in choices.values())


class _FormChooser:
    def __init__(
        self, forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
    ) -> None:
        self.force, self.may_guard = frozenset(force), guards
        self.classes, self.outputs = forms.classes, forms.outputs
        self.constant: set[int] = set()  # the classes that are known when a program is loaded
        self.chosen = {c: options[0] for c, options in enumerate(self.classes)}
        order = postorder(range(len(self.classes)), self.operands)
        for c in order:
            form = self.chosen[c]
            fixed = not (isinstance(form.tensor.op, ir.Input) or form.tensor.varies)
            if fixed and self.constant.issuperset(form.operands):
                self.constant.add(c)
        self.open = {c for c, forms in enumerate(self.classes) if len(forms) > 1} - self.constant
        lineage = Lineage(forms)
        self.chains, self.guards = Chains(lineage, forms.outputs), Guards(lineage, self.constant)
        self.settled: set[int] = set()  # constants cost nothing, so a safe first form will do
        for c in order:
            fixed = c in self.constant and self.settled.issuperset(self.operands(c))
            if fixed and c not in lineage.new and not self.guards(c, self.chosen[c]):
                self.settled.add(c)
        self.positions: dict[int, ChainPosition] = defaultdict(int)
        self.readers: Counter[int] = Counter()  # of each class, in the chosen graph
        self.height: dict[int, int] = {}  # no class is lower than its operands
        self.hold(self.outputs)
        self.prices = FormPrices(forms, estimates, self.constant, self.chosen, self.readers)

    def operands(self, c: int) -> Sequence[int]:
        return self.chosen[c].operands

    def order(self) -> list[int]:
        return postorder(self.outputs, self.operands)

    def rules(self, c: int, form: Form) -> Sequence[str]:
        """Those by which this form differs from what the user wrote."""
        dropped = any(other.written and other is not form for other in self.classes[c])
        return form.rules if dropped or not form.written else ()

    def hold(self, classes: Sequence[int]) -> None:
        """Count a reader of each, and of the operands of those that thereby come into use."""
        pending = list(classes)
        for c in pending:
            self.readers[c] += 1
            if self.readers[c] == 1:
                pending += self.operands(c)

    def release(self, classes: Sequence[int]) -> None:
        pending = list(classes)
        for c in pending:
            self.readers[c] -= 1
            if not self.readers[c]:
                pending += self.operands(c)

    def sweep(self) -> bool:
        """Whether any move was made."""
        order = self.order()
        self.height = {c: n for n, c in enumerate(order)}
        self.positions = self.chains.positions(reversed(order), self.chosen)
        moves = [self.move(c) for c in order if self.readers[c] and c in self.open]
        return any(moves)

    def move(self, root: int) -> bool:
        """Whether it gains, and so was made."""
        cone = self.cone(root)
        current = _total(self.score(c, self.chosen[c]) for c in cone)
        choices = self.cheapest(root, cone)
        if not choices or not _score(choices).beats(current):
            return False
        if (positions := self.placed(root, choices)) is None:
            return False
        self.positions.update(positions)
        rewired = [c for c in choices if self.readers[c]]
        before = [operand for c in rewired for operand in self.operands(c)]
        for c, choice in choices.items():
            self.chosen[c], self.height[c] = choice.form, self.height[root]
        self.hold([operand for c in rewired for operand in self.operands(c)])
        self.release(before)
        return True

    def cone(self, root: int) -> list[int]:
        cone, inside = [root], Counter[int]()
        for c in cone:
            for operand in self.operands(c):
                inside[operand] += 1
                own = inside[operand] == self.readers[operand] and operand not in self.constant
                if own and len(cone) < _LARGEST_CONE:
                    cone.append(operand)
        return cone

    def cheapest(self, root: int, cone: Collection[int]) -> _Choices | None:
        """The best DAG under the root. A class that is `held` by readers outside the cone keeps
        its form, and is free. One that is `kept` cannot lead back to the root either."""
        best: dict[tuple[int, ChainPosition], _Choices | None] = {}
        active: set[int] = set()

        def choose(c: int, position: ChainPosition) -> _Choices | None:
            held = self.readers[c] > 0 and c not in cone
            kept = c in self.settled or (held and self.height[c] < self.height[root])
            if kept and not position & ~self.positions[c]:
                return {}
            if (c, position) in best or c in active or len(active) > _DEEPEST:
                return best.get((c, position))  # a cycle finds None
            active.add(c)
            found, least = None, _Score(0, math.inf)
            is_free = held or kept
            forms = (self.chosen[c],) if is_free else self.classes[c]
            for form in forms:
                if not self.chains.admits(c, form, position):
                    continue
                choices = {c: _Choice(form, _FREE if is_free else self.score(c, form))}
                for operand, own in self.chains.operands(c, form, position):
                    if (beneath := choose(operand, own)) is None:
                        break
                    choices.update(beneath)
                else:
                    if (total := _score(choices)).beats(least):
                        found, least = {} if kept else choices, total
            active.remove(c)
            best[c, position] = found
            return found

        return choose(root, self.positions[root])

    def placed(self, root: int, choices: _Choices) -> dict[int, ChainPosition] | None:
        """The positions that a move gives. A class that stands in two was chosen for each apart,
        so its one form may not suit both, or may close a cycle. Then there are none."""

        def operands(c: int) -> list[int]:
            return [operand for operand in choices[c].form.operands if operand in choices]

        rank = {c: n for n, c in enumerate(postorder([root], operands))}
        if any(rank[operand] >= n for c, n in rank.items() for operand in operands(c)):
            return None
        found: dict[int, ChainPosition] = {}
        pending = [(root, self.positions[root])]
        for c, position in pending:
            known = found.get(c, self.positions[c] if self.readers[c] else ALONE)
            if position & ~known or (c in choices and c not in found):
                found[c] = position = position | known
                form = choices[c].form if c in choices else self.chosen[c]
                if not self.chains.admits(c, form, position):
                    return None
                pending += self.chains.operands(c, form, position)
        return found

    def score(self, c: int, form: Form) -> _Score:
        forced = len(self.force.intersection(self.rules(c, form))) if self.force else 0
        guards = self.guards(c, form)
        if guards and not self.may_guard:
            return _Score(-forced, math.inf)
        return _Score(-forced, self.prices.cycles(c, form) + sum(map(self.prices.of_guard, guards)))

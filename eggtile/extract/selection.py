"""One form for each e-class, and the moves that change them.

A `Selection` takes `Forms`, and starts as the written program. A *move* takes a class, its *root*,
and its *cone*, the classes that only the root reads. It chooses them afresh, as a DAG, with
whatever else is in use for free. At the root `(a @ b) @ v`, whose cone holds `a @ b`, it finds a
*way* for each form of the root:

    (a @ b) @ v    as it is
    a @ (b @ v)    which brings in b @ v, and drops a @ b

`form_prices.py` says what each form costs. Under `math="reorder"`, `accuracy/` says which forms may
stand where, and what guards they need, which add to their price. `algebra.py` picks the moves.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from eggtile.extract.accuracy.chains import ALONE, ChainPosition, Chains
from eggtile.extract.accuracy.guards import Guards
from eggtile.extract.accuracy.lineage import Lineage
from eggtile.extract.form_prices import FormPrices
from eggtile.extract.model import Estimates
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import postorder

_LARGEST_CONE = 48  # the most classes that one move chooses afresh
_DEEPEST = 64  # of the forms that one move brings in
_LEAST_GAIN = 1e-6  # of the cycles, below which a difference is taken for rounding

# A product would lie inside a chain; a square would be opened; or a form lacks its guard.
Objection: TypeAlias = Literal["", "interior", "square", "unguarded"]


class Score(NamedTuple):
    """Less is better, and a forced rule outweighs any time."""

    unforced: int  # minus the number of forms that are owed to forced rules
    cycles: float

    def beats(self, other: "Score") -> bool:
        to_beat = other.unforced, other.cycles * (1 - _LEAST_GAIN)
        return self.cycles < math.inf and self < to_beat


_FREE = Score(0, 0)


def total(scores: Iterable[Score]) -> Score:
    unforced, cycles = zip(_FREE, *scores, strict=True)
    return Score(sum(unforced), sum(cycles))


class Way(NamedTuple):
    """A DAG under a class, and the score of each class in it."""

    forms: dict[int, Form]
    scores: dict[int, Score]
    score: Score


_KEPT = Way({}, {}, _FREE)


class Terms(NamedTuple):
    """What one move is to suppose."""

    granted: int | None = None  # a class that costs nothing, as other roots will share it
    banned: int | None = None  # one that may not be read, as its other readers will leave it too
    heedless: bool = False  # of accuracy, so as to say what that costs


class Survey(NamedTuple):
    """What a move at one root could do."""

    cone: list[int]
    present: Score  # of the cone
    ways: list[Way]
    seen: Collection[int]  # the classes that this depends on
    refused: bool  # whether a form was passed over for accuracy

    @property
    def best(self) -> Way | None:
        return _cheapest(self.ways)


class _Standing(NamedTuple):
    """Of a form, at one position in a chain."""

    is_admitted: bool
    operands: tuple[tuple[int, ChainPosition], ...]


class _Before(NamedTuple):
    forms: dict[int, Form]
    heights: dict[int, int]
    positions: dict[int, ChainPosition]


Trail: TypeAlias = list[_Before]  # what it takes to undo some moves


def _cheapest(ways: Iterable[Way]) -> Way | None:
    """Of equals, the first, which is the oldest."""
    found, least = None, Score(0, math.inf)
    for way in ways:
        if way.score.beats(least):
            found, least = way, way.score
    return found


class Selection:
    """With `guards`, it may take forms that need them."""

    def __init__(
        self, forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
    ) -> None:
        self.forms, self.force, self.may_guard = forms, frozenset(force), guards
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
        self.lineage = lineage = Lineage(forms)
        self.chains, self.guards = Chains(lineage, forms.outputs), Guards(lineage, self.constant)
        self.settled: set[int] = set()  # constants cost nothing, so a safe first form will do
        for c in order:
            fixed = c in self.constant and self.settled.issuperset(self.operands(c))
            if fixed and c not in lineage.new and not self.guards(c, self.chosen[c]):
                self.settled.add(c)
        self.positions: dict[int, ChainPosition] = defaultdict(int)
        self.readers: Counter[int] = Counter()  # of each class, in the chosen graph
        self.height: dict[int, int] = {}  # no class is lower than its operands
        self._hold(self.outputs)
        # Each move looks at much the same forms. They go by identity, as a form is slow to hash.
        self._scores: dict[int, Score] = {}
        self._standings: dict[tuple[int, ChainPosition], _Standing] = {}
        self.prices = FormPrices(forms, estimates, self.constant, self.chosen, self.readers)

    def operands(self, c: int) -> Sequence[int]:
        return self.chosen[c].operands

    def order(self) -> list[int]:
        """The classes in use, operands first."""
        return postorder(self.outputs, self.operands)

    def rules(self, c: int, form: Form) -> Sequence[str]:
        """Those by which this form differs from what the user wrote."""
        dropped = any(other.written and other is not form for other in self.classes[c])
        return form.rules if dropped or not form.written else ()

    def score(self, c: int, form: Form, heedless: bool = False) -> Score:
        if not heedless and (known := self._scores.get(id(form))):
            return known
        forced = len(self.force.intersection(self.rules(c, form))) if self.force else 0
        guards, cycles = self.guards(c, form), math.inf
        if not guards or self.may_guard or heedless:
            cycles = self.prices.cycles(c, form) + sum(map(self.prices.of_guard, guards))
        if not heedless and self.prices.is_steady(form):
            self._scores[id(form)] = Score(-forced, cycles)
        return Score(-forced, cycles)

    def _standing(self, c: int, form: Form, position: ChainPosition) -> _Standing:
        if not (known := self._standings.get((id(form), position))):
            operands = (*self.chains.operands(c, form, position),)
            known = _Standing(self.chains.admits(c, form, position), operands)
            self._standings[id(form), position] = known
        return known

    def refresh(self) -> list[int]:
        """Work out heights and positions anew, as moves only ever add to them. It gives `order`."""
        order = self.order()
        self.height = {c: n for n, c in enumerate(order)}
        self.positions = self.chains.positions(reversed(order), self.chosen)
        return order

    # ---- Finding moves

    def cone(self, root: int) -> list[int]:
        cone, inside = [root], Counter[int]()
        for c in cone:
            for operand in self.operands(c):
                inside[operand] += 1
                own = inside[operand] == self.readers[operand] and operand not in self.constant
                if own and len(cone) < _LARGEST_CONE:
                    cone.append(operand)
        return cone

    def survey(self, root: int, terms: Terms = Terms()) -> Survey:  # noqa: B008
        """A class that is `held` by readers outside the cone keeps its form, and is free. One that
        is `kept` cannot lead back to the root either."""
        cone = self.cone(root)
        inside, seen, active = set(cone), set(cone), set[int]()
        best: dict[tuple[int, ChainPosition], Way | None] = {}
        refused = False

        def ways(c: int, position: ChainPosition, is_free: bool) -> list[Way]:
            nonlocal refused
            active.add(c)
            found = []
            for form in (self.chosen[c],) if is_free else self.classes[c]:
                is_admitted, operands = self._standing(c, form, position)
                if not (is_admitted or terms.heedless):
                    refused = True
                    continue
                score = _FREE if is_free else self.score(c, form, terms.heedless)
                refused |= score.cycles == math.inf
                forms, scores, count = {c: form}, {c: score}, 1
                unforced, cycles = score
                for operand, own in operands:
                    if (beneath := choose(operand, own)) is None:
                        break
                    if beneath is not _KEPT:
                        forms.update(beneath.forms)
                        scores.update(beneath.scores)
                        count += len(beneath.forms)
                        unforced += beneath.score.unforced
                        cycles += beneath.score.cycles
                else:
                    is_tree = count == len(forms)  # else what is shared has been counted twice
                    score = Score(unforced, cycles) if is_tree else total(scores.values())
                    found.append(Way(forms, scores, score))
            active.remove(c)
            return found

        def choose(c: int, position: ChainPosition) -> Way | None:
            seen.add(c)
            if c == terms.banned:
                return None
            held = self.readers[c] > 0 and c not in inside
            kept = c in self.settled or (held and self.height[c] < self.height[root])
            if kept and not position & ~self.positions[c]:
                return _KEPT
            if (c, position) in best or c in active or len(active) > _DEEPEST:
                return best.get((c, position))  # a cycle finds None
            way = _cheapest(ways(c, position, held or kept))
            if way and kept:
                way = _KEPT
            elif way and c == terms.granted:
                way = Way(way.forms, dict.fromkeys(way.scores, _FREE), _FREE)
            best[c, position] = way
            return way

        present = total(self.score(c, self.chosen[c]) for c in cone)
        return Survey(cone, present, ways(root, self.positions[root], False), seen, refused)

    def objection(self, root: int, forms: Mapping[int, Form]) -> Objection:
        """Why accuracy rules out a way, if it does."""
        pending = [(root, self.positions[root])]
        seen = set(pending)
        for c, position in pending:
            form = forms.get(c, self.chosen[c])
            if not self.chains.admits(c, form, position):
                return "interior" if self.chains.admits(c, form, ALONE) else "square"
            if self.guards(c, form) and not self.may_guard:
                return "unguarded"
            for pair in self.chains.operands(c, form, position):
                if pair not in seen and (pair[0] in forms or pair[1] & ~self.positions[pair[0]]):
                    seen.add(pair)
                    pending.append(pair)
        return ""

    # ---- Making them

    def move(self, root: int, forms: Mapping[int, Form], trail: Trail | None = None) -> bool:
        """Take a way's forms, if they may stand together, and note in `trail` how to undo it."""
        if (positions := self._placed(root, forms)) is None:
            return False
        if trail is not None:
            heights = {c: self.height.get(c, 0) for c in forms}
            old = {c: self.positions[c] for c in positions}
            trail.append(_Before({c: self.chosen[c] for c in forms}, heights, old))
        self.positions.update(positions)
        self.height.update(dict.fromkeys(forms, self.height[root]))
        self._rewire(forms)
        return True

    def undo(self, trail: Trail) -> None:
        for before in reversed(trail):
            self.positions.update(before.positions)
            self.height.update(before.heights)
            self._rewire(before.forms)

    def adopt(self, forms: Mapping[int, Form]) -> bool:
        """Take forms from anywhere, if the whole graph is then sound and accurate."""
        chosen = {**self.chosen, **forms}
        order = ordered(self.outputs, chosen)
        if order is None:
            return False
        positions = self.chains.positions(reversed(order), chosen)
        for c in order:
            if not self.chains.admits(c, chosen[c], positions[c]):
                return False
            if self.guards(c, chosen[c]) and not self.may_guard:
                return False
        self._rewire(forms)
        self.refresh()
        return True

    def _rewire(self, forms: Mapping[int, Form]) -> None:
        in_use = [c for c in forms if self.readers[c]]
        before = [operand for c in in_use for operand in self.operands(c)]
        self.chosen.update(forms)
        self._hold([operand for c in in_use for operand in self.operands(c)])
        self._release(before)

    def _hold(self, classes: Sequence[int]) -> None:
        """Count a reader of each, and of the operands of those that thereby come into use."""
        pending = list(classes)
        for c in pending:
            self.readers[c] += 1
            if self.readers[c] == 1:
                pending += self.operands(c)

    def _release(self, classes: Sequence[int]) -> None:
        pending = list(classes)
        for c in pending:
            self.readers[c] -= 1
            if not self.readers[c]:
                pending += self.operands(c)

    def _placed(self, root: int, forms: Mapping[int, Form]) -> dict[int, ChainPosition] | None:
        """The positions that a move gives. A class that stands in two was chosen for each apart,
        so its one form may not suit both, or may close a cycle. Then there are none."""
        if ordered([root], forms) is None:
            return None
        found: dict[int, ChainPosition] = {}
        pending = [(root, self.positions[root])]
        for c, position in pending:
            known = found.get(c, self.positions[c] if self.readers[c] else ALONE)
            if position & ~known or (c in forms and c not in found):
                found[c] = position = position | known
                form = forms[c] if c in forms else self.chosen[c]
                if not self.chains.admits(c, form, position):
                    return None
                pending += self.chains.operands(c, form, position)
        return found


def ordered(roots: Iterable[int], forms: Mapping[int, Form]) -> list[int] | None:
    """What the roots reach within `forms`, operands first, or None if that has a cycle."""

    def operands(c: int) -> list[int]:
        return [operand for operand in forms[c].operands if operand in forms]

    rank = {c: n for n, c in enumerate(postorder(roots, operands))}
    if any(rank[operand] >= n for c, n in rank.items() for operand in operands(c)):
        return None
    return list(rank)

"""Choosing among the algebra's equal forms, by a rough estimate of each operation.

It takes `Forms`, the e-classes of a saturated e-graph, and gives a `Selection` of one form for each
class, and the `Rival`s that lost to it. If the class of `(a @ b) @ v` also holds `a @ (b @ v)`, and
v is a vector, it takes the second, and drops `a @ b` unless something else reads that.

It starts from the program as written. A *sweep* makes the best move (`selection.py`) at each class.
Some moves gain only together, as they share a class, their *pivot*:

    x @ a and x @ b                  become slices of x @ [a b]     both bring in the pivot
    (a @ b).sum(0), (a @ b).sum(1)   become products of sums        both leave the pivot, a @ b

Such a *compound move* is made in full, and undone if it has not gained. All moves are local, so
time is linear in the graph. The estimate is blind to fusion, and `rivals.py` has the last word.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from eggtile.extract.form_graph import assemble
from eggtile.extract.model import Estimates
from eggtile.extract.selection import Objection, Score, Selection, Survey, Terms, Trail, total
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import Graph, postorder

_SWEEPS = 4  # at most, and as many again after compound moves
_REACH = 3  # classes from a pivot up to a root
_MOST_ROOTS = 8  # of a compound move


def choose_graph(
    forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
) -> tuple[Graph, list[str]]:
    """The cheapest graph found, and the rules that it owes to.

    With `guards`, it may have more outputs: bools, any of which says that its results are void.
    """
    selection = FormSearch(forms, estimates, force, guards).selection
    return assemble(selection, selection.chosen, forms.outputs).graph, rules_used(selection)


def rules_used(selection: Selection) -> list[str]:
    return [rule for c in selection.order() for rule in selection.rules(c, selection.chosen[c])]


def form_costs(forms: Forms, estimates: Estimates) -> list[list[float]]:
    """Cycles of each form by itself, by class."""
    prices = Selection(forms, estimates).prices
    return [[prices.cycles(c, form) for form in options] for c, options in enumerate(forms.classes)]


class Rival(NamedTuple):
    """A change to the selection that was not made."""

    roots: tuple[int, ...]  # none, for the way back to the whole program as written
    old: Mapping[int, Form]  # the classes that it would change or drop
    new: Mapping[int, Form]  # and those that it would change or bring in
    cycles: float  # that it would add, by the rough estimate
    objection: Objection = ""


class _Outcome(NamedTuple):
    """Of a compound move: the roots that moved, and their cones before and after."""

    moved: list[int]
    old: dict[int, Form]
    new: dict[int, Form]
    before: Score
    after: Score


class FormSearch:
    """To make one is to run it."""

    def __init__(
        self, forms: Forms, estimates: Estimates, force: Collection[str] = (), guards: bool = False
    ) -> None:
        self.selection = Selection(forms, estimates, force, guards)
        self._surveys: dict[int, tuple[object, Survey]] = {}  # with the state of what each saw
        self._undone: list[Rival] | None = None  # the compound moves, while nothing has changed
        if self.selection.open:
            self._descend()
            if self._compound_sweep():
                self._descend()

    def adopt(self, forms: Mapping[int, Form]) -> bool:
        """Take a rival's forms, whatever their estimate, if they may stand with the rest."""
        self._undone = None
        return self.selection.adopt(forms)

    def rivals(self) -> Iterator[Rival]:
        """The written program, the best way by each other form of a class, and compound moves."""
        selection = self.selection
        if not selection.open:
            return
        if written := self._written():
            yield written
        for root in selection.refresh():
            if root in selection.open:
                survey = self._survey(root)
                for way in survey.ways:
                    is_other = way.forms[root] is not selection.chosen[root]
                    obeys = way.score.unforced <= survey.present.unforced
                    if is_other and obeys and way.score.cycles < math.inf:
                        yield self._rival(root, survey, way.forms, way.score)
        if self._undone is None:
            self._compound_sweep(keep=False)
        yield from self._undone or ()

    def ruled_out(self) -> Iterator[list[Rival]]:
        """The moves that would gain, but for accuracy. Roots whose ways all cost the same are
        taken to be equal layers, and the first speaks for the rest."""
        selection, kinds = self.selection, defaultdict(list)
        for root in selection.refresh() if selection.open else ():
            if root in selection.open and (allowed := self._survey(root)).refused:
                gains = (
                    round(way.score.cycles - allowed.present.cycles, 0) for way in allowed.ways
                )
                kinds[selection.chosen[root].tensor.shape, *gains].append(root)
        for root, *others in kinds.values():
            survey = selection.survey(root, Terms(heedless=True))
            least = min([survey.present, *(way.score for way in self._survey(root).ways)])
            best = survey.best
            if best and best.score.beats(least) and (why := selection.objection(root, best.forms)):
                rival = self._rival(root, survey, best.forms, best.score)._replace(objection=why)
                yield [rival._replace(roots=(c,)) for c in (root, *others)]

    def _rival(self, root: int, survey: Survey, forms: Mapping[int, Form], score: Score) -> Rival:
        old = {c: self.selection.chosen[c] for c in survey.cone}
        return self._difference((root,), old, forms, score.cycles - survey.present.cycles)

    def _difference(
        self, roots: Sequence[int], old: Mapping[int, Form], new: Mapping[int, Form], cycles: float
    ) -> Rival:
        readers, chosen = self.selection.readers, self.selection.chosen
        old = {c: chosen[c] for c, form in old.items() if readers[c] and new.get(c) is not form}
        new = {c: form for c, form in new.items() if not (readers[c] and chosen[c] is form)}
        return Rival(tuple(roots), old, new, cycles)

    def _written(self) -> Rival | None:
        selection, classes = self.selection, self.selection.classes
        order = postorder(selection.outputs, lambda c: classes[c][0].operands)
        old = {c: selection.chosen[c] for c in selection.order()}
        rival = self._difference((), old, {c: classes[c][0] for c in order}, 0)
        before, after = (total(map(selection.score, f, f.values())) for f in (rival.old, rival.new))
        if not rival.new or after.unforced > before.unforced:
            return None
        return rival._replace(cycles=after.cycles - before.cycles)

    # ---- One move at a time

    def _descend(self) -> None:
        selection = self.selection
        for _ in range(_SWEEPS):
            roots = (c for c in selection.refresh() if selection.readers[c] and c in selection.open)
            if not sum(map(self._improve, roots)):
                break

    def _improve(self, root: int) -> bool:
        survey = self._survey(root)
        best = survey.best
        if not (best and best.score.beats(survey.present)):
            return False
        return self.selection.move(root, best.forms)

    def _survey(self, root: int) -> Survey:
        """The last one, if nothing that it looked at has changed."""
        state, survey = self._surveys.get(root, (None, None))
        if not survey or state != self._state(root, survey.seen):
            survey = self.selection.survey(root)
            self._surveys[root] = self._state(root, survey.seen), survey
        return survey

    def _state(self, root: int, classes: Collection[int]) -> object:
        s, height = self.selection, self.selection.height
        lower = [height.get(c, 0) < height[root] for c in classes]
        return lower, [[*map(table.get, classes)] for table in (s.chosen, s.readers, s.positions)]

    # ---- Compound moves

    def _compound_sweep(self, keep: bool = True) -> bool:
        """Whether any gained, and was kept."""
        selection, undone, gained = self.selection, [], False
        for roots, terms in [*self._pivots()]:
            trail: Trail = []
            moved, old, new, before, after = self._move_together(roots, terms, trail)
            if keep and moved and after.beats(before):
                gained = True
                continue
            selection.undo(trail)
            if len(moved) > 1 and after.unforced <= before.unforced and after.cycles < math.inf:
                undone.append(self._difference(moved, old, new, after.cycles - before.cycles))
        self._undone = None if gained else undone
        return gained

    def _pivots(self) -> Iterator[tuple[list[int], Terms]]:
        """Each with the roots that may bring it in, or leave it."""
        selection = self.selection
        order = selection.refresh()
        readers = defaultdict(list)
        for c in order:
            for operand in dict.fromkeys(selection.operands(c)):
                readers[operand].append(c)
        for c, forms in enumerate(selection.classes):
            if c in selection.constant or not all(form.operands for form in forms):
                continue
            if not selection.readers[c]:
                works = not all(isinstance(f.tensor.op, ir.View | ir.Reshape) for f in forms)
                if works and 1 < len(roots := self._takers(c)) <= _MOST_ROOTS:
                    yield roots, Terms(granted=c)
                continue
            is_shared = 1 < len(readers[c]) <= _MOST_ROOTS and c not in selection.outputs
            if is_shared and (roots := self._leavers(c, readers)):
                yield roots, Terms(banned=c)

    def _takers(self, pivot: int) -> list[int]:
        """The classes in use that have a way down to it. A move at one takes in its cone."""
        selection, level, found = self.selection, {pivot}, set[int]()
        for _ in range(_REACH):
            level = {reader for c in level for reader, _ in selection.lineage.readers[c]}
            found |= {c for c in level if selection.readers[c]}
            level -= found
        found &= selection.open
        if 1 < len(found) <= _MOST_ROOTS:
            found -= {c for root in found for c in self._survey(root).cone[1:]}
        return sorted(found, key=selection.height.__getitem__)

    def _leavers(self, pivot: int, readers: Mapping[int, Sequence[int]]) -> list[int]:
        """The classes above it that have a choice, unless one of its readers has none near."""
        selection, found = self.selection, set[int]()
        for reader in readers[pivot]:
            above = level = {reader}
            for _ in range(_REACH - 1):
                level = {c for below in level for c in readers[below][:_MOST_ROOTS]}
                above = above | level
            if above.isdisjoint(selection.open):
                return []
            found |= above & selection.open
        return sorted(found, key=selection.height.__getitem__)[: _REACH * _MOST_ROOTS]

    def _move_together(self, roots: Sequence[int], terms: Terms, trail: Trail) -> _Outcome:
        selection, moved, before, after = self.selection, [], [], []
        old: dict[int, Form] = {}
        new: dict[int, Form] = {}
        for root in roots:
            if not selection.readers[root]:
                continue
            survey = selection.survey(root, terms)
            if not (best := survey.best):
                continue
            if terms.banned is None:
                helps = best.score.beats(survey.present)
            else:
                helps = any(terms.banned in selection.operands(c) for c in survey.cone)
            cone = {c: selection.chosen[c] for c in survey.cone}
            paid = [c for c in best.forms if c in cone or not selection.readers[c]]
            scores = [selection.score(c, best.forms[c]) for c in paid]
            if helps and selection.move(root, best.forms, trail):
                moved.append(root)
                old, new = cone | old, new | best.forms
                before.append(survey.present)
                after += scores
        if terms.banned is not None and selection.readers[terms.banned]:
            moved = []
        new = {c: form for c, form in new.items() if selection.readers[c]}
        return _Outcome(moved, old, new, total(before), total(after))

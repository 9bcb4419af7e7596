"""How the written program became the chosen one, and the forms that lost, in NumPy's notation.

It takes the `Selection` that won and the `Verdict`s on its rivals, and gives a `Derivation`. A
*step* is an e-class whose chosen form a rule made. It shows that form beside the oldest, down to
the terms that they share, which get names:

    chain-right    (t1 @ b) @ v    becomes    t1 @ (b @ v),    where t1 is the exp at model.py:3

A rule whose result was only a stepping stone (`saturate/credit.py`) gets a step of its own. Equal
steps, in the layers of a network, are listed once.
"""

from collections import ChainMap, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.extract.rivals import Verdict
from eggtile.extract.selection import Selection
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Form
from eggtile.ir.tensor import Tensor
from eggtile.report.notation import spell
from eggtile.report.records import Derivation, LostForm, NamedTerm, Rewrite

_MOST_STEPS, _MOST_LOST = 40, 12  # that are kept
_MOST_PLACES = 4  # of a step
_DEEPEST, _MOST_VIEWS = 5, 8  # levels of an expression, and views within one another besides
_WIDTH, _LONGEST = 84, 200  # characters of one, for which levels are given up; and at most
_MOST_DEFINED = 8  # names in a step whose expressions are given too
_REACH = 3  # classes below a step, within which its stepping stones lie
_SLIGHT = 1e-3  # of the program's time: a rival that is estimated to differ by less is left out


class _Change(NamedTuple):
    """One class's form before and after. Each side has the forms of the classes beneath too."""

    rules: Sequence[str]
    root: int
    before: Mapping[int, Form]
    after: Mapping[int, Form]
    place: int  # the class in use that it leads to


def derivation(selection: Selection, verdicts: Sequence[Verdict], seconds: float) -> Derivation:
    """`seconds` are those of the whole program."""
    writer = _Writer(selection)
    steps: dict[Hashable, list[_Change]] = defaultdict(list)
    oldest = {c: forms[0] for c, forms in enumerate(selection.classes)}
    for change in (each for c in writer.places for each in _changes(selection, oldest, c)):
        forms = change.before[change.root], change.after[change.root]
        looks = ((f.tensor.name, *(a.type for a in f.tensor.args)) for f in forms)
        steps[*change.rules, *looks].append(change)
    kept = [writer.rewrite(equals) for equals in [*steps.values()][:_MOST_STEPS]]

    def is_notable(verdict: Verdict) -> bool:
        rival = verdict.equals[0]
        differs = abs(verdict.seconds) * len(verdict.equals) > _SLIGHT * seconds
        return bool(differs or verdict.fused or rival.objection or not rival.roots)

    def interest(verdict: Verdict) -> tuple[bool, bool, bool, float]:
        rival = verdict.equals[0]
        return bool(rival.roots), not rival.objection, not verdict.fused, verdict.seconds

    notable = sorted(filter(is_notable, verdicts), key=interest)
    lost = [*map(writer.lost, notable[:_MOST_LOST])]
    return Derivation(tuple(kept), len(steps) - len(kept), tuple(lost), len(notable) - len(lost))


def _places(selection: Selection) -> dict[int, int]:
    """For each class in use, the written one that it serves: itself, or its first such reader.
    They are in the program's order, with each new class after the class that brought it in."""
    written, places = selection.lineage.written, dict[int, int]()
    for place in (c for c in selection.order() if c in written):
        pending = [place]
        while pending:
            if (c := pending.pop()) not in places:
                places[c] = place
                pending += (o for o in reversed(selection.operands(c)) if o not in written)
    return places


def _changes(selection: Selection, oldest: dict[int, Form], c: int) -> Iterator[_Change]:
    form = selection.chosen[c]
    if not (rules := selection.rules(c, form)):
        return
    state = ChainMap(oldest)
    if form is oldest[c]:  # as x is, where x * 1 was written
        for other in [other for other in selection.classes[c][1:] if other.written][:1]:
            yield _Change(rules, c, state.new_child({c: other}), oldest, c)
        return
    unplaced: list[str] = []
    for rule in rules[:-1]:
        unplaced.append(rule)
        if stone := _stone(selection, state, c, rule):
            after = state.new_child(stone)
            yield _Change(unplaced, next(iter(stone)), state, after, c)
            state, unplaced = after, []
    yield _Change([*unplaced, rules[-1]], c, state, state.new_child({c: form}), c)


def _stone(selection: Selection, state: Mapping[int, Form], c: int, rule: str) -> dict[int, Form]:
    """The nearest class that has a form by this rule, other than the chosen one, with that form."""
    level = [c]
    for _ in range(_REACH):
        for near in level:
            for form in selection.classes[near]:
                is_other = form is not state[near] and form is not selection.chosen[c]
                if is_other and not form.written and form.rules[-1:] == (rule,):
                    return {near: form}
        level = [operand for near in level for operand in state[near].operands]
    return {}


class _Writer:
    """It gives each class one name throughout."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.written = selection, selection.lineage.written
        self.places = _places(selection)
        self.names: dict[int, str] = {}
        self.taken = {t.op.name for t in selection.forms.inputs if isinstance(t.op, ir.Input)}

    def rewrite(self, equals: Sequence[_Change]) -> Rewrite:
        first, places = equals[0], [change.place for change in equals]
        before, after, names = self._sides(first.root, first.before, first.after)
        return Rewrite(tuple(first.rules), before, after, names, self._origins(places), len(equals))

    def lost(self, verdict: Verdict) -> LostForm:
        rival, chosen, count = verdict.equals[0], self.selection.chosen, len(verdict.equals)
        seconds = verdict.seconds * count
        if not rival.roots:
            return LostForm(Rewrite(), seconds, verdict.fused)
        rules = (r for c, form in rival.new.items() for r in self.selection.rules(c, form))
        changed = [c for c in rival.roots if c in rival.new] or [*rival.old]
        sides = [self._sides(c, chosen, ChainMap({**rival.new}, chosen)) for c in changed[:2]]
        befores, afters, names = zip(*sides, strict=True)
        change = Rewrite(
            tuple(dict.fromkeys(rules)),
            ", ".join(befores),
            ", ".join(afters),
            tuple(dict.fromkeys(name for some in names for name in some)),
            self._origins([each.roots[-1] for each in verdict.equals]),
            count,
        )
        return LostForm(change, seconds, verdict.fused, rival.objection)

    def _origins(self, classes: Sequence[int]) -> tuple[int, ...]:
        places = (self.places.get(c, c) for c in classes[:_MOST_PLACES])
        lines = (self.selection.lineage.tensor(c).line for c in places)
        return tuple(int(line) for line in lines if line.isdecimal())

    def _sides(
        self, root: int, before: Mapping[int, Form], after: Mapping[int, Form]
    ) -> tuple[str, str, tuple[NamedTerm, ...]]:
        """The two expressions, and what the names in them mean."""
        first, second = (_beneath(root, side) & self.written for side in (before, after))
        shared = (first & second) | ((first | second) & self.names.keys())
        ends = {c for c in shared if before[c] is after[c]} | {root}
        named: dict[int, Mapping[int, Form]] = {}  # each class, with the side that it stands in
        old = self._spelled(before[root], before, ends, named)
        is_within = root in named  # as the x of x * 1 = x is
        new = self._name(root) if is_within else self._spelled(after[root], after, ends, named)
        terms: list[NamedTerm] = []
        while len(terms) < len(named):  # a definition may add more
            c, side = [*named.items()][len(terms)]
            is_new = c not in self.written and c != root
            t = side[c].tensor if is_new else self.selection.lineage.tensor(c)
            origin = None if is_new or not t.args else next(iter(self._origins([c])), None)
            definition = ""
            if is_new and t.args and len(terms) < _MOST_DEFINED:
                definition = self._spelled(side[c], side, {*ends, *named}, named)
            terms.append(NamedTerm(self._name(c), t.name, t.type, origin, definition))
        return old, new, tuple(terms)

    def _spelled(
        self,
        form: Form,
        side: Mapping[int, Form],
        ends: Container[int],
        named: dict[int, Mapping[int, Form]],
    ) -> str:
        """To as many levels as fit on a line. It adds the classes that it names to `named`."""

        def term(form: Form, depth: int, views: int) -> Tensor:
            """A view is no level, and gets no name, as its subscripts say more."""
            args = []
            for c in form.operands:
                own = self.selection.classes[c][0] if side[c] is top else side[c]
                t = own.tensor
                joins = isinstance(t.op, ir.Update) and isinstance(form.tensor.op, ir.Update)
                is_view = joins or isinstance(t.op, ir.View | ir.Reshape)
                if is_view and views and side[c] is not top:
                    args.append(term(own, depth, views - 1))
                elif isinstance(t.op, ir.Constant) or (t.args and (c in ends or depth == 1)):
                    found[c] = side
                    args.append(Tensor(ir.Input(self._name(c)), (), t.shape, t.dtype))
                else:
                    args.append(term(own, depth - 1, views))
            return replace(form.tensor, args=tuple(args))

        top, known = form, self.names
        for depth in range(_DEEPEST, 0, -1):
            self.names, found = dict(known), dict[int, Mapping[int, Form]]()
            if len(text := spell(term(form, depth, _MOST_VIEWS))) <= _WIDTH:
                break
        for c in found:
            named.setdefault(c, side)
        return text if len(text) <= _LONGEST else f"{text[:_LONGEST]} ..."

    def _name(self, c: int) -> str:
        name = f"t{len(self.names) + 1}"
        while name in self.taken:
            name += "_"
        return self.names.setdefault(c, name)


def _beneath(root: int, forms: Mapping[int, Form]) -> set[int]:
    found = level = set(forms[root].operands)
    for _ in range(2 * _DEEPEST):
        level = {operand for c in level for operand in forms[c].operands} - found
        found = found | level
    return found

"""Checking that a fusion or tiling rule can fire, and that each offer suits the goal it joins.

A *goal* is something that a kernel needs, such as `(Use t r)`: region `r` of `t`, at hand. Its
arguments are its *key*. An *offer* is one way to meet it, and may leave inner goals to be met:

    (union (Use t r) (Stage t r (Def t r)))

An offer starts with its goal's key. If it did not, two goals could get the same offer, and the
e-graph would merge them. These checks take an expanded rule, and raise a `Mistake`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from eggtile.saturate.commands import ALGEBRA, FUSION_TERMS, REDUCERS, TILING_TERMS, Name
from eggtile.saturate.syntax import Mistake, SExpr, SList, is_variable, quote, show, walk

# The goals that an offer leaves to be met, where they are not each a Use.
_INNER = {
    "Kernel": ["Fill"], "Alias": ["Buffer"], "Overwrite": ["Fill", "Fill"], "Grid": ["Use", "Def"],
    "Stage": ["Def"], "Inline": ["Def"], "Stream": ["Def"], "Carry": ["Def", "Def"],
    "Beside": ["Use", "Def"], "Tally": ["Use", "Def"],
}  # fmt: skip
_SAME_KEY = ("Kernel", "Stage", "Inline")  # as the goal that they leave


def check_ruleset(
    query: Sequence[SList], actions: Sequence[SList], names: dict[str, Name], ruleset: str
) -> None:
    """Algebra has an e-graph of its own, and tiling starts when fusion is over."""
    absent = [] if ruleset == "tiling" else [TILING_TERMS]
    checked = list(query)
    if ruleset in ALGEBRA:
        absent += [FUSION_TERMS, *REDUCERS]
        checked += actions
    for term in walk(*checked):
        name = _head(term, names)
        if name and name.file in absent:
            phase = "tiling" if name.file == TILING_TERMS else "fusion"
            cause = f"it can never fire in {ruleset}, as {name.spelling} exists only in {phase}"
            raise Mistake(f"{cause}; write :ruleset {phase}", term)


class _GoalTerm(NamedTuple):
    """A built-in goal, as some term shows it: the goal itself, or an offer for it."""

    goal: str
    key: list[SExpr]
    term: SExpr


def check_offers(
    query: Sequence[SList],
    actions: Sequence[SList],
    names: dict[str, Name],
    language: dict[str, Name],
) -> None:
    lets = [action for action in actions if action[0] == "let"]
    same = _Equalities([*query, *lets])

    def goal_of(form: SExpr) -> _GoalTerm | None:
        for term in same.terms(form):
            name = _head(term, names)
            if name and name.kind == "offer":
                key_length = len(language[name.goal].inputs)
                return _GoalTerm(name.goal, _offer_fields(term)[:key_length], term)
            if name and name.output == "Goal" and name.file in (FUSION_TERMS, TILING_TERMS):
                return _GoalTerm(name.spelling, term[1:], term)
        return None

    for action in actions:
        if (name := _head(action, names)) and name.kind == "offer":
            cause = f"{quote(action)} is offered to nothing"
            raise Mistake(f"{cause}; write (union ({name.goal} ...) ({action[0]} ...))", action)
        if action[0] == "union" and (a := goal_of(action[1])) and (b := goal_of(action[2])):
            if a.goal != b.goal:
                raise Mistake(f"{quote(b.term)} is for a {b.goal}, not for {quote(a.term)}", b.term)
            if not same.all(a.key, b.key):
                raise Mistake(
                    f"{quote(b.term)} must start with the key of its goal, {quote(a.term)}, "
                    "or it would merge different goals",
                    b.term,
                )
    for term in walk(*actions):
        name = _head(term, names)
        if not (isinstance(term, list) and name and name.kind == "offer"):
            continue
        fields = _offer_fields(term)
        goals = [field for field, sort in zip(fields, name.inputs, strict=True) if sort == "Goal"]
        for arg, wanted in zip(goals, _INNER.get(name.spelling, ["Use"] * len(goals)), strict=True):
            inner = goal_of(arg)
            if inner and inner.goal != wanted:
                raise Mistake(f"{term[0]} takes a {wanted}, not {quote(arg)}", arg, term)
            if inner and term[0] in _SAME_KEY and not same.all(inner.key, fields[:-1]):
                raise Mistake(f"{quote(term)} must end with the {wanted} of its own key", arg, term)


def check_no_new_tensors(
    query: Sequence[SList], actions: Sequence[SList], names: dict[str, Name]
) -> None:
    """Fusion and tiling run on the chosen graph, and can compute nothing that is not in it."""
    same = _Equalities(query)
    matched = {same.canonical(term) for term in walk(*query) if isinstance(term, list)}
    for term in walk(*actions):
        name = _head(term, names)
        if name and name.output == "Tensor" and same.canonical(term) not in matched:
            cause = f"it builds the tensor {quote(term)}, which only algebra may do"
            raise Mistake(f"{cause}; match it among the facts", term)


def _head(term: SExpr, names: dict[str, Name]) -> Name | None:
    return names.get(str(term[0])) if isinstance(term, list) else None


def _offer_fields(offer: list[SExpr]) -> list[SExpr]:
    """Those that were written. Expansion puts the name of the rule before them."""
    return offer[2:]


class _Equalities:
    """Which terms a rule's `=` and `let` make the same: a union-find on their texts."""

    def __init__(self, statements: Sequence[SList]) -> None:
        self._parents: dict[str, str] = {}
        pairs = [(s[1], s[2]) for s in statements if s[0] in ("=", "let")]
        self._sides = [side for pair in pairs for side in pair if isinstance(side, list)]
        # Variables first, and twice over, so that terms in them agree.
        pairs.sort(key=lambda pair: not all(map(is_variable, pair)))
        for a, b in [*pairs, *pairs]:
            if (first := self.canonical(a)) != (second := self.canonical(b)):
                shorter, longer = sorted((first, second), key=len)
                self._parents[longer] = shorter

    def canonical(self, form: SExpr) -> str:
        """One text for all the terms that are the same as this."""
        text = show([*map(self.canonical, form)] if isinstance(form, list) else form)
        while text in self._parents:
            text = self._parents[text]
        return text

    def all(self, these: Sequence[SExpr], those: Sequence[SExpr]) -> bool:
        return [*map(self.canonical, these)] == [*map(self.canonical, those)]

    def terms(self, form: SExpr) -> list[list[SExpr]]:
        """The terms in brackets that it is, or that it names."""
        if isinstance(form, list):
            return [form]
        return [side for side in self._sides if self.canonical(side) == self.canonical(form)]

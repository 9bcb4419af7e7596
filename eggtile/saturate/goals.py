"""That a fusion or tiling rule can fire, and that each of its offers suits the goal it joins."""

from collections.abc import Sequence

from eggtile.saturate.commands import ALGEBRA, FUSION_TERMS, TILING_TERMS, Name
from eggtile.saturate.syntax import Form, Mistake, Node, is_variable, quote, show, walk

# The goals that an offer leaves to be met, where they are not each a Use.
_INNER = {
    "Kernel": ["Fill"], "Alias": ["Buffer"], "Overwrite": ["Fill", "Fill"], "Grid": ["Use", "Def"],
    "Stage": ["Def"], "Inline": ["Def"], "Stream": ["Def"], "Rescale": ["Def", "Def"],
}  # fmt: skip
_SAME_KEY = ("Kernel", "Stage", "Inline")  # as the goal that they leave


def check_ruleset(
    query: Sequence[Node], actions: Sequence[Node], names: dict[str, Name], ruleset: str
) -> None:
    """Algebra has an e-graph of its own, and tiling starts when fusion is over."""
    absent = [] if ruleset == "tiling" else [TILING_TERMS]
    if ruleset in ALGEBRA:
        absent.append(FUSION_TERMS)
    for term in walk(*query, *(actions if ruleset in ALGEBRA else ())):
        name = names.get(str(term[0])) if isinstance(term, list) else None
        if name and name.file in absent:
            phase = "tiling" if name.file == TILING_TERMS else "fusion"
            cause = f"it can never fire in {ruleset}, as {name.spelling} exists only in {phase}"
            raise Mistake(f"{cause}; write :ruleset {phase}", term)


def check_offers(
    query: Sequence[Node],
    actions: Sequence[Node],
    names: dict[str, Name],
    language: dict[str, Name],
) -> None:
    same = _Equalities([*query, *(action for action in actions if action[0] == "let")])

    def goal_of(form: Form) -> tuple[str, list[Form], Form] | None:
        """The built-in goal that it is or meets, the key, and the term that shows it."""
        for term in same.terms(form):
            name = names.get(str(term[0]))
            if name and name.kind == "offer":
                return name.goal, term[2 : 2 + len(language[name.goal].inputs)], term
            if name and name.output == "Goal" and name.file in (FUSION_TERMS, TILING_TERMS):
                return name.spelling, term[1:], term
        return None

    for action in actions:
        if (name := names.get(str(action[0]))) and name.kind == "offer":
            cause = f"{quote(action)} is offered to nothing"
            raise Mistake(f"{cause}; write (union ({name.goal} ...) ({action[0]} ...))", action)
        if action[0] == "union" and (a := goal_of(action[1])) and (b := goal_of(action[2])):
            if a[0] != b[0]:
                raise Mistake(f"{quote(b[2])} is for a {b[0]}, not for {quote(a[2])}", b[2])
            if not same.all(a[1], b[1]):
                raise Mistake(
                    f"{quote(b[2])} must start with the key of its goal, {quote(a[2])}, "
                    "or it would merge different goals",
                    b[2],
                )
    for term in walk(*actions):
        if not (isinstance(term, list) and (name := names.get(str(term[0]))) and name.goal):
            continue
        left = [arg for arg, sort in zip(term[2:], name.inputs, strict=True) if sort == "Goal"]
        for arg, wanted in zip(left, _INNER.get(name.spelling, ["Use"] * len(left)), strict=True):
            if (inner := goal_of(arg)) and inner[0] != wanted:
                raise Mistake(f"{term[0]} takes a {wanted}, not {quote(arg)}", arg, term)
            if inner and term[0] in _SAME_KEY and not same.all(inner[1], term[2:-1]):
                raise Mistake(f"{quote(term)} must end with the {wanted} of its own key", arg, term)


def check_no_new_tensors(
    query: Sequence[Node], actions: Sequence[Node], names: dict[str, Name]
) -> None:
    """Fusion and tiling run on the chosen graph, and can compute nothing that is not in it."""
    same = _Equalities(query)
    matched = {same.key(term) for term in walk(*query) if isinstance(term, list)}
    for term in walk(*actions):
        name = names.get(str(term[0])) if isinstance(term, list) else None
        if name and name.output == "Tensor" and same.key(term) not in matched:
            cause = f"it builds the tensor {quote(term)}, which only algebra may do"
            raise Mistake(f"{cause}; match it among the facts", term)


class _Equalities:
    """Which terms a rule's `=` and `let` make the same."""

    def __init__(self, statements: Sequence[Node]) -> None:
        self._parents: dict[str, str] = {}
        pairs = [(s[1], s[2]) for s in statements if s[0] in ("=", "let")]
        self._sides = [side for pair in pairs for side in pair if isinstance(side, list)]
        # Variables first, and twice over, so that terms in them agree.
        for a, b in sorted(pairs, key=lambda pair: not all(map(is_variable, pair))) * 2:
            if (first := self.key(a)) != (second := self.key(b)):
                shorter, longer = sorted((first, second), key=len)
                self._parents[longer] = shorter

    def key(self, form: Form) -> str:
        key = show([*map(self.key, form)] if isinstance(form, list) else form)
        while key in self._parents:
            key = self._parents[key]
        return key

    def all(self, these: Sequence[Form], those: Sequence[Form]) -> bool:
        return [*map(self.key, these)] == [*map(self.key, those)]

    def terms(self, form: Form) -> list[list[Form]]:
        if isinstance(form, list):
            return [form]
        return [side for side in self._sides if self.key(side) == self.key(form)]

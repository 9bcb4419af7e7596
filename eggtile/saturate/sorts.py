"""The sorts in an expanded rule. egglog checks them too, but in words and lines of its own."""

import re
from collections.abc import Sequence

from eggtile.saturate.commands import Name
from eggtile.saturate.syntax import Form, Mistake, Node, is_variable, quote

BASE_SORTS = ("i64", "f64", "String", "bool")
_CONDITION = "condition"
_NUMBERS = ("i64", "f64")

# How many operands each takes, their possible sorts, and the result's, if it is not theirs.
PRIMITIVES: dict[str, tuple[int, tuple[str, ...], str]] = {
    **dict.fromkeys(("=", "!="), (2, (), _CONDITION)),
    **dict.fromkeys(("<", ">", "<=", ">="), (2, _NUMBERS, _CONDITION)),
    **dict.fromkeys(("-", "*", "/", "%", "^", "min", "max"), (2, _NUMBERS, "")),
    **dict.fromkeys(("&", "|", "<<", ">>"), (2, ("i64",), "")),
    "+": (2, (*_NUMBERS, "String"), ""),
    "not-i64": (1, ("i64",), ""),
    "abs": (1, _NUMBERS, ""),
    "neg": (1, ("f64",), ""),
    "to-f64": (1, ("i64",), "f64"),
    "to-i64": (1, ("f64",), "i64"),
}
_STATEMENTS = {"=": "a b", "union": "a b", "let": "name term", "set": "(function ...) value"}


class Sorts:
    """Infers the sort of each variable, and raises a `Mistake` where two disagree."""

    def __init__(self, names: dict[str, Name], variables: dict[str, str] | None = None) -> None:
        self._names = names
        self._variables = variables or {}

    def check(self, query: Sequence[Node], actions: Sequence[Node]) -> None:
        known = -1
        while known < len(self._variables):
            known = len(self._variables)
            for fact in query:
                self._fact(fact)
        for action in actions:
            self._action(action)

    def of(self, term: Form) -> str:
        """Its sort, or "" if that is not known."""
        if isinstance(term, list):
            head = str(term[0])
            if name := self._names.get(head):
                return name.output or _CONDITION
            if head in _STATEMENTS:
                return _CONDITION
            return PRIMITIVES[head][2] or next(filter(None, map(self.of, term[1:])), "")
        if is_variable(term):
            return self._variables.get(str(term), "")
        if isinstance(term, str):
            return "String" if term.startswith('"') else "bool"
        return "i64" if isinstance(term, int) else "f64"

    def expect(self, term: Form, sort: str, within: Form) -> None:
        found = self.of(term)
        if isinstance(term, list):
            self._call(term, sort)
        elif sort and not found:
            self._variables[str(term)] = sort
        if sort and found and found != sort:
            hint = ""
            if {found, sort} == set(_NUMBERS):
                hint = "; an f64 is written 0.0 and an i64 0, and to-f64 converts"
            elif sort == "Tensor" and found in _NUMBERS:
                hint = "; a scalar is a number spelled out as an operand, and (value c) reads one"
            cause = f"{_subject(term, within)} is {_a(found)} where {_a(sort)} belongs"
            raise Mistake(f"in {quote(within)}, {cause}{hint}", term, within)

    def _fact(self, fact: Node) -> None:
        if fact[0] == "=":
            self._alike(fact)
        elif fact[0] in PRIMITIVES and self.of(fact) in _NUMBERS:
            raise Mistake(f"{quote(fact)} is a number, not a condition; compare it with =", fact)
        else:
            self._call(fact, "")

    def _action(self, action: Node) -> None:
        head = action[0]
        if head == "=":
            raise Mistake("= is for facts; an action that equates is (union a b)", action)
        if head not in _STATEMENTS:
            self._call(action, "")
            return
        if head == "set" and len(action) == 3:
            target = action[1]
            name = self._names.get(str(target[0])) if isinstance(target, list) else None
            if not name or name.kind != "function":
                raise Mistake(f"set is for functions, and {quote(target)} is none", action)
        if (sort := self._alike(action)) in (*BASE_SORTS, _CONDITION) and head == "union":
            raise Mistake(f"only terms can be equated, and this is {_a(sort)}", action)

    def _alike(self, form: Node) -> str:
        if len(form) != 3:
            raise Mistake(f"write ({form[0]} {_STATEMENTS[str(form[0])]})", form)
        sort = self.of(form[1]) or self.of(form[2])
        for side in form[1:]:
            self.expect(side, sort, form)
        return sort

    def _call(self, term: list[Form], wanted: str) -> None:
        head, args = str(term[0]), term[1:]
        if name := self._names.get(head):
            for arg, sort in zip(args[name.kind == "offer" :], name.inputs, strict=True):
                self.expect(arg, sort, term)
            return
        if head in _STATEMENTS:
            raise Mistake(f"{quote(term)} cannot stand inside another term", term)
        count, allowed, result = PRIMITIVES[head]
        sorts = [sort for sort in map(self.of, args) if sort]
        if allowed and "Tensor" in sorts:
            raise Mistake(
                f"{head} is for numbers, as (value c) or (size t) are; "
                "tensors take NumPy's names, such as Multiply",
                term,
            )
        sort = sorts[0] if sorts else "" if result else wanted
        if len(args) != count and (head, sort) != ("+", "String"):
            raise Mistake(
                f"{head} takes {count} argument{'s' * (count > 1)}, not {len(args)}", term
            )
        if allowed and sort not in allowed and (sort or len(allowed) == 1):
            sort = allowed[0]
        for arg in args:
            self.expect(arg, sort, term)


def _subject(term: Form, within: Form) -> str:
    return "an argument" if quote(term) in ("_", quote(within)) else quote(term)


def _a(sort: str) -> str:
    sort = re.sub(r"^user\d+\.", "", sort)
    return f"{'an' if sort in _NUMBERS or sort[0] in 'AEIOU' else 'a'} {sort}"

"""Checking sorts, which are egglog's types: `Tensor`, `Goal`, `i64`, `f64`, `String` and so on.

It takes an expanded rule, infers the sort of each variable, and raises a `Mistake` where two
disagree. egglog would find the same, but in words and lines that the author never wrote.

    >>> Sorts({}).check([SList([">", "?n", 0]), SList(["<", "?n", 0.5])], [])
    Traceback (most recent call last):
    eggtile.saturate.syntax.Mistake: in (< ?n 0.5), 0.5 is an f64 where an i64 belongs; ...
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from eggtile.saturate.commands import Name, arguments
from eggtile.saturate.syntax import Mistake, SExpr, SList, is_variable, quote

BASE_SORTS = ("i64", "f64", "String", "bool")
_CONDITION = "condition"
_NUMBERS = ("i64", "f64")


class Primitive(NamedTuple):
    """A function that is built into egglog. All its operands have one sort."""

    arity: int
    operand_sorts: tuple[str, ...]  # that they may have; any, if none is listed
    result_sort: str = ""  # if it is not the operands'


PRIMITIVES = {
    **dict.fromkeys(("=", "!="), Primitive(2, (), _CONDITION)),
    **dict.fromkeys(("<", ">", "<=", ">="), Primitive(2, _NUMBERS, _CONDITION)),
    **dict.fromkeys(("-", "*", "/", "%", "^", "min", "max"), Primitive(2, _NUMBERS)),
    **dict.fromkeys(("&", "|", "<<", ">>"), Primitive(2, ("i64",))),
    "+": Primitive(2, (*_NUMBERS, "String")),
    "not-i64": Primitive(1, ("i64",)),
    "abs": Primitive(1, _NUMBERS),
    "neg": Primitive(1, ("f64",)),
    "to-f64": Primitive(1, ("i64",), "f64"),
    "to-i64": Primitive(1, ("f64",), "i64"),
}
# These cannot stand inside a term. Each has its operands, for a message.
_STATEMENTS = {"=": "a b", "union": "a b", "let": "name term", "set": "(function ...) value"}


class Sorts:
    """Infers the sort of each variable, and raises a `Mistake` where two disagree."""

    def __init__(self, names: dict[str, Name], variables: dict[str, str] | None = None) -> None:
        self._names = names
        self._variables = variables or {}

    def check(self, query: Sequence[SList], actions: Sequence[SList]) -> None:
        known = -1
        while known < len(self._variables):  # a fact may give the sort that an earlier one needs
            known = len(self._variables)
            for fact in query:
                self._fact(fact)
        for action in actions:
            self._action(action)

    def of(self, term: SExpr) -> str:
        """Its sort, or "" if that is not known."""
        if isinstance(term, list):
            head = str(term[0])
            if name := self._names.get(head):
                return name.output or _CONDITION
            if head in _STATEMENTS:
                return _CONDITION
            return PRIMITIVES[head].result_sort or self._first_known(term[1:])
        if is_variable(term):
            return self._variables.get(str(term), "")
        if isinstance(term, str):
            return "String" if term.startswith('"') else "bool"
        return "i64" if isinstance(term, int) else "f64"

    def _first_known(self, terms: Sequence[SExpr]) -> str:
        return next((sort for sort in map(self.of, terms) if sort), "")

    def expect(self, term: SExpr, sort: str, within: SExpr) -> None:
        """Require that `term`, a part of `within`, has this sort. "" asks for none."""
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

    def _fact(self, fact: SList) -> None:
        if fact[0] == "=":
            self._alike(fact)
        elif fact[0] in PRIMITIVES and self.of(fact) in _NUMBERS:
            raise Mistake(f"{quote(fact)} is a number, not a condition; compare it with =", fact)
        else:
            self._call(fact, "")

    def _action(self, action: SList) -> None:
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

    def _alike(self, form: SList) -> str:
        """The one sort that both sides of a statement must have."""
        if len(form) != 3:
            raise Mistake(f"write ({form[0]} {_STATEMENTS[str(form[0])]})", form)
        sort = self.of(form[1]) or self.of(form[2])
        for side in form[1:]:
            self.expect(side, sort, form)
        return sort

    def _call(self, term: list[SExpr], wanted: str) -> None:
        head, args = str(term[0]), term[1:]
        if name := self._names.get(head):
            if name.kind == "offer":
                args = args[1:]  # past the name of the rule that made it
            for arg, sort in zip(args, name.inputs, strict=True):
                self.expect(arg, sort, term)
            return
        if head in _STATEMENTS:
            raise Mistake(f"{quote(term)} cannot stand inside another term", term)
        primitive = PRIMITIVES[head]
        allowed = primitive.operand_sorts
        if allowed and "Tensor" in map(self.of, args):
            raise Mistake(
                f"{head} is for numbers, as (value c) or (size t) are; "
                "tensors take NumPy's names, such as Multiply",
                term,
            )
        sort = self._first_known(args)
        if not sort and not primitive.result_sort:
            sort = wanted
        joins_strings = head == "+" and sort == "String"  # of which it takes any number
        if len(args) != primitive.arity and not joins_strings:
            raise Mistake(f"{head} takes {arguments(primitive.arity)}, not {len(args)}", term)
        if allowed and sort not in allowed and (sort or len(allowed) == 1):
            sort = allowed[0]
        for arg in args:
            self.expect(arg, sort, term)


def _subject(term: SExpr, within: SExpr) -> str:
    return "an argument" if quote(term) in ("_", quote(within)) else quote(term)


def _a(sort: str) -> str:
    """With its article, and less its file's prefix."""
    sort = re.sub(r"^user\d+\.", "", sort)
    return f"{'an' if sort in _NUMBERS or sort[0] in 'AEIOU' else 'a'} {sort}"

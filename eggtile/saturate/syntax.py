"""Parsing: the text of a rule file to s-expressions that know their lines.

An s-expression is a number, a word (a symbol, or a string in its quotes), or a list of
s-expressions in brackets. A *form* is one as it stands in a rule file. `parse` gives the
top-level forms, or raises a `RuleError` that names the line:

    >>> parse(';; a comment\\n(Astype "float32" (Add x 0.5))', "mine.egg")
    [(2, ['Astype', '"float32"', ['Add', 'x', 0.5]])]

Later steps derive new s-expressions from these. Each remembers what was written in its place, so
that a message can `quote` the author's words and not the compiler's.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from eggtile.errors import RuleError

MAX_DEPTH = 100
MAX_FORMS = 5000

_TOKEN = re.compile(r'"[^"\\\n]*"|;[^\n]*|[()\n]|[^\s()";]+|"')
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|[0-9]+)", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.I | re.A)
_OPERATOR = re.compile(r"[-+*/%&|^<>=!]+")
_PUNCTUATION = re.compile(r"^[:?]|(?<=.)[-+*/<>=!?'.]")  # that a name may hold
_OTHER_QUOTES = tuple("'`\u2018\u2019\u201c\u201d\u201e\u00ab")

# A string literal keeps its quotes; any other `str` is a symbol.
SExpr: TypeAlias = "str | int | float | list[SExpr]"


class Word(str):
    """A symbol or a string, on a line. If it is derived, `source` was written there."""

    line = 0
    source: SExpr = ""


class SList(list["SExpr"]):
    """A form in brackets, which starts on `line`. If it is derived, `source` was written there."""

    def __init__(self, items: Iterable[SExpr] = (), line: int = 0, source: SExpr = "") -> None:
        super().__init__(items)
        self.line, self.source = line, source
        self.depth: int = 1 + max((f.depth for f in self if isinstance(f, SList)), default=0)


class Mistake(Exception):
    """What is wrong with a form. The reader adds the file and the rule."""

    def __init__(self, cause: str, *forms: SExpr) -> None:
        super().__init__(cause)
        self.line = next((line_of(form) for form in forms if line_of(form)), 0)


def parse(text: str, file: str) -> list[tuple[int, list[SExpr]]]:
    """The top-level forms, each with the line that it starts on."""
    forms: list[SList] = []
    stack: list[SList] = []
    line = 1
    last_closed_on = 0  # the line of the last )
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token.startswith(";"):
            continue
        elif token == '"':
            raise RuleError(f"{file}:{line}: a string must end on its line, and hold no backslash")
        elif token == "(":
            form = SList((), line)
            (stack[-1] if stack else forms).append(form)
            stack.append(form)
            if len(stack) > MAX_DEPTH:
                raise RuleError(f"{file}:{line}: brackets nest deeper than the limit, {MAX_DEPTH}")
            if len(forms) > MAX_FORMS:
                raise RuleError(f"{file}:{line}: a file holds at most {MAX_FORMS} forms; split it")
        elif not stack:
            hint = "it closes nothing" if token == ")" else "a comment starts with ;"
            if forms and (token[0] == ":" or last_closed_on == line):
                hint = f"the form on line {forms[-1].line} has a ) too many"
            raise RuleError(f"{file}:{line}: {token[:64]!r} stands outside any form; {hint}")
        elif token == ")":
            stack.pop()
            last_closed_on = line
        else:
            stack[-1].append(_atom(token, file, line))
    if stack:
        raise RuleError(f"{file}:{forms[-1].line}: this form's bracket is never closed")
    return [(form.line, form) for form in forms]


def _atom(token: str, file: str, line: int) -> SExpr:
    """A variable matches anything, so a mistyped number or string must not pass for one."""
    where, short = f"{file}:{line}", token[:64]
    if _INTEGER.fullmatch(token):
        base = 16 if "x" in token.lower() else 10
        if len(token) > 64 or not -(2**63) <= int(token, base) < 2**63:
            raise RuleError(f"{where}: {short} does not fit in an i64; write it as a float")
        return int(token, base)
    if _FLOAT.fullmatch(token):
        return float(token)
    if token[0] == '"' or _OPERATOR.fullmatch(token) or _PUNCTUATION.sub("_", token).isidentifier():
        return word(token, line)
    if token.startswith(_OTHER_QUOTES):
        raise RuleError(f'{where}: {short}: a string takes straight double quotes, "like these"')
    if token[0] in "[]{}":
        raise RuleError(f"{where}: {short}: all brackets are round")
    raise RuleError(f"{where}: {short!a} is neither a name nor a number such as -0.5 or 1e-6")


def word(text: str, line: int, source: SExpr = "") -> Word:
    result = Word(text)
    result.line, result.source = line, source
    return result


def line_of(form: SExpr) -> int:
    """0 if it is not known."""
    return form.line if isinstance(form, SList | Word) else 0


def is_symbol(form: SExpr) -> bool:
    return isinstance(form, str) and not form.startswith('"')


def is_keyword(form: SExpr) -> bool:
    return isinstance(form, str) and form.startswith(":")


def is_variable(form: SExpr) -> bool:
    """In an expanded rule, where each variable has been marked with a "?"."""
    return isinstance(form, str) and form.startswith("?")


def walk(*forms: SExpr) -> Iterator[SExpr]:
    """These forms and all within them, in the order written."""
    stack = list(reversed(forms))
    while stack:
        yield (form := stack.pop())
        if isinstance(form, list):
            stack += reversed(form)


def show(form: SExpr) -> str:
    """As text that egglog can read."""
    if isinstance(form, list):
        return f"({' '.join(map(show, form))})"
    if isinstance(form, float) and math.isnan(form):
        return "NaN"
    return str(form)


def written(form: SExpr) -> SExpr:
    """What stood in its place in the rule file."""
    return form.source if isinstance(form, SList | Word) and form.source != "" else form


def quote(form: SExpr) -> str:
    """As its author wrote it, cut short for a message."""
    form = written(form)
    if is_variable(form):
        name = str(form).removeprefix("?")
        return "_" if name.isdigit() else name[:64]  # the compiler numbers those that it makes
    text = show(form)
    return text if len(text) <= 64 else text[:60] + " ..."

"""Rule text to nested lists."""

import re
from typing import TypeAlias

from eggtile.errors import RuleError

MAX_DEPTH = 100

_TOKEN = re.compile(r'"[^"\\\n]*"|;[^\n]*|[()\n]|[^\s()";]+|"')
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|[0-9]+)", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.I | re.A)
_OPERATOR = re.compile(r"[-+*/%&|^<>=!]+")
_PUNCTUATION = re.compile(r"^[:?]|(?<=.)[-+*/<>=!?'.]")  # that a name may hold
_OTHER_QUOTES = tuple("'`\u2018\u2019\u201c\u201d\u201e\u00ab")

# A string literal keeps its quotes; any other `str` is a symbol.
Form: TypeAlias = "str | int | float | list[Form]"


def parse(text: str, file: str) -> list[tuple[int, list[Form]]]:
    """The top-level forms, each with the line that it starts on."""
    forms: list[tuple[int, list[Form]]] = []
    stack: list[list[Form]] = []
    line = 1
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token.startswith(";"):
            continue
        elif token == '"':
            raise RuleError(f"{file}:{line}: a string must end on its line, and hold no backslash")
        elif token == "(":
            form: list[Form] = []
            if stack:
                stack[-1].append(form)
            else:
                forms.append((line, form))
            stack.append(form)
            if len(stack) > MAX_DEPTH:
                raise RuleError(f"{file}:{line}: brackets nest deeper than the limit, {MAX_DEPTH}")
        elif not stack:
            hint = "it closes nothing" if token == ")" else "a comment starts with ;"
            raise RuleError(f"{file}:{line}: {token!r} stands outside any form; {hint}")
        elif token == ")":
            stack.pop()
        else:
            stack[-1].append(_atom(token, f"{file}:{line}"))
    if stack:
        raise RuleError(f"{file}:{forms[-1][0]}: this form's bracket is never closed")
    return forms


def _atom(token: str, where: str) -> Form:
    """A variable matches anything, so a mistyped number or string must not pass for one."""
    if _INTEGER.fullmatch(token):
        base = 16 if "x" in token.lower() else 10
        if len(token) > 64 or not -(2**63) <= int(token, base) < 2**63:
            raise RuleError(f"{where}: {token[:64]} does not fit in an i64; write it as a float")
        return int(token, base)
    if _FLOAT.fullmatch(token):
        return float(token)
    if token[0] == '"' or _OPERATOR.fullmatch(token) or _PUNCTUATION.sub("_", token).isidentifier():
        return token
    if token.startswith(_OTHER_QUOTES):
        raise RuleError(f'{where}: {token}: a string takes straight double quotes, "like these"')
    raise RuleError(f"{where}: {token!a} is neither a name nor a number such as -0.5 or 1e-6")


def is_symbol(form: Form) -> bool:
    return isinstance(form, str) and not form.startswith('"')


def show(form: Form) -> str:
    return f"({' '.join(map(show, form))})" if isinstance(form, list) else str(form)

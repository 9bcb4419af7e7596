"""Rule text to nested lists."""

import re
from typing import TypeAlias

from eggtile.errors import RuleError

MAX_DEPTH = 100

_TOKEN = re.compile(r'"[^"\\\n]*"|;[^\n]*|[()\n]|[^\s()";]+|"')
_INTEGER = re.compile(r"-?(0x[0-9A-Fa-f]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"-?([0-9]+\.[0-9]*(e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+|inf)")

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
            raise RuleError(f"{file}:{line}: {token} stands outside any form")
        elif token == ")":
            stack.pop()
        else:
            stack[-1].append(_atom(token))
    if stack:
        raise RuleError(f"{file}:{forms[-1][0]}: this form's bracket is never closed")
    return forms


def _atom(token: str) -> Form:
    if _INTEGER.fullmatch(token):
        return int(token, 0)
    return float(token) if _FLOAT.fullmatch(token) else token


def is_symbol(form: Form) -> bool:
    return isinstance(form, str) and not form.startswith('"')


def show(form: Form) -> str:
    return f"({' '.join(map(show, form))})" if isinstance(form, list) else str(form)

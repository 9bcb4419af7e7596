"""Matching a rule's facts one step at a time, to find the step at which nothing is left.

egglog says only how often a whole rule matched. This walks the same query over the same tables,
from the root of each pattern downwards, and keeps the values that it saw.
"""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from eggtile.saturate.commands import Fact
from eggtile.saturate.syntax import SExpr, parse

Binding: TypeAlias = dict[str, Any]

MOST_BINDINGS = 20_000  # that are followed from one step to the next
_MOST_TRIED = 1_000_000  # rows, in one step


def _divide(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _wrapped(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


_TESTS: dict[str, Callable[..., Any]] = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt,
    "<=": operator.le, ">=": operator.ge,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms[1:], terms[0]), "-": operator.sub, "*": operator.mul,
    "/": _divide, "%": lambda a, b: a - b * _divide(a, b) if isinstance(a, int) else a % b,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "not-i64": operator.invert,
    "<<": lambda a, n: _wrapped(a << n) if n < 64 else None,
    ">>": lambda a, n: a >> n if n < 64 else None,
    "min": min, "max": max, "abs": abs, "neg": operator.neg, "to-f64": float, "to-i64": int,
}  # fmt: skip


class Rows(Protocol):
    def rows(self, name: str) -> list[tuple[Any, ...]]: ...


@dataclass(frozen=True)
class MatchStep:
    """One lookup, test or sum, on variables and literals. The last operand is its result."""

    head: str
    operands: tuple[SExpr, ...]
    term: SExpr  # that it is the root of
    fact: Fact  # that it is part of

    @property
    def is_lookup(self) -> bool:
        return self.head not in _TESTS and self.head not in _ARITHMETIC


@dataclass(frozen=True)
class Outcome:
    passed: tuple[MatchStep, ...]
    failed: MatchStep | None
    bindings: list[Binding]  # that passed all those steps
    partial: bool  # whether there were too many to follow them all


def read(text: str) -> SExpr:
    """A term of a `Command`. Its numbered variables are renamed, as no user could write those."""
    for digit in "0123456789":
        text = text.replace(f"?{digit}", f"?_{digit}")
    return parse(text, "")[0][1] if text.startswith("(") else text


def is_variable(form: SExpr) -> bool:
    return isinstance(form, str) and form.startswith("?")


def variables(form: SExpr) -> list[str]:
    if isinstance(form, list):
        return list(dict.fromkeys(name for part in form for name in variables(part)))
    return [str(form)] if is_variable(form) else []


def value(operand: SExpr, binding: Binding) -> Any:
    """None for a variable that has none yet."""
    if not isinstance(operand, str):
        return operand
    if is_variable(operand):
        return binding.get(operand)
    return operand[1:-1] if operand.startswith('"') else operand == "true"


def steps(facts: Iterable[Fact], functions: Iterable[str], bound: Iterable[str]) -> list[MatchStep]:
    """In the order written, but that tests of the target come first, and a test waits for its
    operands. `functions` are the tables that give a number or a string."""
    fresh, valued = (f"?#{n}" for n in itertools.count()), {*functions, *_ARITHMETIC}

    def flatten(term: list[SExpr], result: SExpr, fact: Fact) -> Iterator[MatchStep]:
        head, *args = term
        if head == "=" and len(args) == 2:
            for name, pattern in (args, args[::-1]):
                if is_variable(name) and isinstance(pattern, list) and pattern[0] not in valued:
                    yield from flatten(pattern, name, fact)
                    return
        names = [next(fresh) if isinstance(arg, list) else arg for arg in args]
        inner = [
            (arg, name) for arg, name in zip(args, names, strict=True) if isinstance(arg, list)
        ]
        first = [pair for pair in inner if pair[0][0] in valued or head in _TESTS or head in valued]
        for arg, name in first:
            yield from flatten(arg, name, fact)
        yield MatchStep(str(head), (*names, result), term, fact)
        for arg, name in (pair for pair in inner if pair not in first):
            yield from flatten(arg, name, fact)

    terms = [(term, fact) for fact in facts for term in map(read, fact.egglog)]
    terms.sort(key=lambda pair: bool(variables(pair[0])))
    known, ordered, waiting = set(bound), [], []
    for term, fact in terms:
        if not isinstance(term, list):
            continue
        for step in flatten(term, next(fresh), fact):
            waiting.append(step)
            while ready := next((step for step in waiting if _is_ready(step, known)), None):
                waiting.remove(ready)
                ordered.append(ready)
                known.update(variables([*ready.operands]))
    return ordered


def _is_ready(step: MatchStep, known: set[str]) -> bool:
    missing = sum(is_variable(name) and name not in known for name in step.operands[:-1])
    return step.is_lookup or missing <= (step.head == "=")


def match(plan: Sequence[MatchStep], bindings: list[Binding], tables: Rows) -> Outcome:
    """`bindings` all have the same variables."""
    partial = False
    for n, step in enumerate(plan):
        tries = _look_up(step, bindings, tables) if step.is_lookup else _compute(step, bindings)
        found = (tried for tried in itertools.islice(tries, _MOST_TRIED) if tried is not None)
        extended = list(itertools.islice(found, MOST_BINDINGS))
        partial |= any(True for _ in tries)
        if not extended:
            return Outcome(tuple(plan[:n]), step, bindings, partial)
        bindings = extended
    return Outcome(tuple(plan), None, bindings, partial)


def unify(operands: Iterable[SExpr], values: Iterable[Any], binding: Binding) -> Binding | None:
    """The binding, extended so that the operands have these values. None stands for any value."""
    binding = dict(binding)
    for operand, wanted in zip(operands, values, strict=False):
        if wanted is None:
            continue
        if (have := value(operand, binding)) is None:
            binding[str(operand)] = wanted
        elif have != wanted:
            return None
    return binding


def _look_up(step: MatchStep, bindings: list[Binding], tables: Rows) -> Iterator[Binding | None]:
    given = [n for n, name in enumerate(step.operands) if value(name, bindings[0]) is not None]
    index: Mapping[tuple[Any, ...], list[tuple[Any, ...]]] = defaultdict(list)
    for row in tables.rows(step.head):
        index[tuple(row[n] for n in given)].append(row)
    for binding in bindings:
        for row in index.get(tuple(value(step.operands[n], binding) for n in given), ()):
            yield unify(step.operands, row, binding)


def _compute(step: MatchStep, bindings: list[Binding]) -> Iterator[Binding | None]:
    *operands, result = step.operands
    for binding in bindings:
        values = [value(operand, binding) for operand in operands]
        if step.head == "=":
            known = values[1] if values[0] is None else values[0]
            yield unify(operands, [known] * len(values), binding)
        elif step.head in _TESTS:
            yield binding if _TESTS[step.head](*values) else None
        else:
            try:
                answer = _ARITHMETIC[step.head](*values)
            except (ArithmeticError, ValueError):  # in egglog too, a guard then does not hold
                answer = None
            yield None if answer is None else unify([result], [answer], binding)

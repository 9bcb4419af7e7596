"""How near a rule came to matching, in words."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eggtile.describe import label
from eggtile.inquiry.matching import (
    Binding,
    Outcome,
    Rows,
    Step,
    is_variable,
    match,
    read,
    steps,
    unify,
    value,
    variables,
)
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT64, from_bits
from eggtile.ir.ops import REDUCTIONS
from eggtile.runtime.report import plural
from eggtile.saturate.commands import Command, Fact
from eggtile.saturate.syntax import Form, show

_DEEPEST = 4  # rules that are followed back
_MOST_SHOWN = 2  # places at which a guard failed
_MOST_SEEDS = 500
_MEANINGS = {  # of facts that no rule states
    "written": "the tensor is not in the program as you wrote it",
    "constant": "the tensor is not known when compiling",
    "power-of-two": "the tensor is no scalar whose reciprocal is exact",
    "no-peak": "the tensor is no float, or is made of maxima or minima",
    "shifted": "there are no two views of one tensor, a step apart",
    "value": "the tensor is no finite scalar",
    "extent": "the tensor has no such axis",
    "supports": "the target lacks that feature",
    "architecture": "the target has another architecture",
    "admits": "math= does not admit that class",
    "called": "the tensor comes from no operation of yours that allows this",
}


@dataclass(frozen=True)
class Miss:
    summary: str
    details: list[str]


class Detective:
    """`commands` made the tables. `absent` are the rules that were left out, each with why."""

    def __init__(
        self,
        tables: Rows,
        commands: Sequence[Command],
        absent: dict[Command, str],
        lines: Sequence[str],
    ) -> None:
        self.tables, self.absent, self.lines = tables, absent, lines
        self.rules = [rule for rule in (*commands, *absent) if rule.name]
        declared = [c.text.strip("()").split() for c in commands if not c.name]
        self.functions = {words[1] for words in declared if words[0] == "function"}
        self.terms = {w[1] for w in declared if w[0] == "constructor" and w[-1] == "Tensor"}

    def examine(self, rules: Sequence[Command]) -> Miss | None:
        """The nearest miss of the rules of one name, or None if one of them matches."""
        outcomes = [self.attempt(rule.facts, [{}]) for rule in rules]
        outcome = max(outcomes, key=_progress)
        if outcome.failed is None:
            return None
        details = list(self.story(outcome, rules))
        if outcome.partial:
            details.append("There were too many candidates to follow them all.")
        is_guard = self.is_guard(outcome.failed, outcome.bindings[0])
        return Miss("a guard failed" if is_guard else "it found no match", details)

    def attempt(self, facts: Sequence[Fact], seeds: list[Binding]) -> Outcome:
        return match(steps(facts, self.functions, seeds[0]), seeds, self.tables)

    def is_guard(self, step: Step, binding: Binding) -> bool:
        if step.head in self.terms or step.head == "equals":
            return False
        tests = not step.is_lookup or step.head in self.functions
        given = all(value(operand, binding) is not None for operand in step.operands[:-1])
        return tests or (given and not self.sources(step))

    def story(self, outcome: Outcome, trail: Sequence[Command]) -> Iterator[str]:
        step = outcome.failed
        assert step
        bindings = sorted(outcome.bindings, key=self.order)
        if step.head in self.terms or step.head == "equals":
            yield from self.pattern(step, outcome.passed, bindings)
            return
        is_guard = self.is_guard(step, bindings[0])
        meaning = f": {_MEANINGS[step.head]}" if step.head in _MEANINGS else ""
        if is_guard:
            yield f"The guard {step.fact.written} does not hold{meaning}."
        else:
            yield f"It needs {step.fact.written}, and finds none{meaning}."
        sightings = list(dict.fromkeys(self.seen(step, outcome.passed, b) for b in bindings))
        if sightings != [""]:
            yield from sightings[:_MOST_SHOWN]
            if more := len(sightings[_MOST_SHOWN:]):
                yield f"It fails alike in {plural(more, 'more case')}."
        if len(trail) <= _DEEPEST:
            yield from self.follow(step, bindings[:_MOST_SEEDS], trail)

    def pattern(self, step: Step, passed: Sequence[Step], found: list[Binding]) -> Iterator[str]:
        """Where a part of a pattern was looked for, and what was there."""
        scalar = step.head == "equals"
        subject = step.operands[0 if scalar else -1]
        wanted = f"the scalar {from_bits(value(step.operands[1], {}), FLOAT64):g}" if scalar else ""
        wanted = wanted or spelled(step.term)
        if value(subject, found[0]) is None:
            literals = [value(operand, {}) for operand in step.operands]
            alike = [
                row[-1]
                for row in self.tables.rows(step.head)
                if all(a in (None, b) for a, b in zip(literals, row, strict=True))
            ]
            if alike:
                first = self.tensor(min(alike, key=self.origin))
                yield f"Nothing has the operands that {wanted} asks for. The nearest is {first}."
            else:
                head = wanted.strip("()").split()[0]
                yield f"Its pattern has {wanted}, and the program has no such {head}."
            return
        sightings = []
        for binding in found:
            readers = (s for s in passed if s.head in self.terms and subject in s.operands[:-1])
            reader = next((binding[str(s.operands[-1])] for s in readers), None)
            there = self.tensor(binding[str(subject)])
            if reader:
                sightings.append(f"It matches {self.tensor(reader)}, but the operand is {there}.")
            else:
                sightings.append(f"What it finds there is {there}.")
        yield f"In {step.fact.written}, it finds no {wanted.removeprefix('the ')}."
        sightings = list(dict.fromkeys(sightings))
        yield from sightings[:_MOST_SHOWN]
        if more := len(sightings[_MOST_SHOWN:]):
            yield f"It fails alike in {plural(more, 'more case')}."

    def seen(self, step: Step, passed: Sequence[Step], binding: Binding) -> str:
        """The values that a fact was tried on."""
        named = [name for text in step.fact.egglog for name in variables(read(text))]
        values = [
            f"{name[1:]} is {self.words(binding[name])}"
            for name in named
            if name in binding and not name.startswith(("?_", "?left-side"))
        ]
        values += (
            f"{spelled(s.term)} is {self.words(binding[str(s.operands[-1])])}"
            for s in passed
            if s.fact is step.fact and s.head in self.functions - {"axes", "shape", "dtype"}
        )
        roots = (binding[str(s.operands[-1])] for s in passed if s.head in self.terms)
        root = next(roots, None)
        if root and not any(binding.get(name) is root for name in named if name != "?left-side"):
            return f"It matches {self.tensor(root)}" + ", where " * bool(values) + _listed(values)
        return "Here " + _listed(values) if values else ""

    def sources(self, step: Step) -> list[tuple[Command, list[Form]]]:
        """The rules that add to the table of this lookup, each with the term that it adds."""
        return [
            (rule, term)
            for rule in self.rules
            if step.is_lookup and not (rule.built_in and rule.where.startswith("language.egg"))
            for action in rule.actions
            if f"({step.head} " in action or f"({step.head})" in action
            for term in _subterms(read(action))
            if term[0] == step.head
        ]

    def follow(self, step: Step, found: list[Binding], trail: Sequence[Command]) -> Iterator[str]:
        """Why the rule that came nearest to stating a missing fact did not."""
        wanted = [[value(operand, binding) for operand in step.operands[:-1]] for binding in found]
        tried = []
        for rule, (_, *args) in self.sources(step):
            names = [f"?_wanted{n}" if isinstance(arg, list) else arg for n, arg in enumerate(args)]
            seeds = [seed for values in wanted if (seed := unify(names, values, {})) is not None]
            if seeds and rule not in trail:
                built = [
                    Fact(spelled(arg), (show(["=", name, arg]),))
                    for name, arg in zip(names, args, strict=True)
                    if isinstance(arg, list) and name in seeds[0]
                ]
                tried.append((self.attempt([*rule.facts, *built], seeds), rule))
        if not tried:
            return
        outcome, rule = max(tried, key=lambda pair: _progress(pair[0]))
        others = len({other.name for _, other in tried}) - 1
        source = f'rule "{rule.name}" ({rule.where})'
        source += f", the nearest of {others + 1}" * bool(others)
        if rule in self.absent and not (outcome.failed and others):
            yield f"That would come from {source}, but {self.absent[rule]}."
        elif outcome.failed:
            yield f"That would come from {source}:"
            yield from self.story(outcome, [*trail, rule])
        else:
            yield f"That would come from {source}, which did not run again in time to state it."

    def origin(self, thing: Any) -> int:
        t = getattr(thing, "tensor", None)
        return int(t.line) if t and t.line.isdecimal() else len(self.lines)

    def order(self, binding: Binding) -> list[int]:
        """The program's own order, which the tables' is not."""
        return [self.origin(thing) for thing in binding.values()]

    def words(self, thing: Any) -> str:
        if isinstance(thing, str):
            return f'"{thing}"'
        return str(thing) if isinstance(thing, int | float) else self.tensor(thing)

    def tensor(self, eclass: Any) -> str:
        if (t := eclass.tensor) is None:
            return "a term"
        if isinstance(t.op, ir.Input):
            return f"the input {label(t)} ({t.type})"
        if isinstance(t.op, ir.Scalar):
            return f"the scalar {label(t)} ({t.dtype.name})"
        line = self.lines[origin] if (origin := self.origin(eclass)) < len(self.lines) else ""
        return f"the {t.name}{f' at {line}' * bool(line)} ({t.type})"


def spelled(term: Form) -> str:
    """A term of egglog as a rule file would have it."""
    if not isinstance(term, list):
        if is_variable(term):
            return "_" if re.match(r"\?_\d", str(term)) else str(term)[1:]
        return str(term)
    head, *args = term
    if head in ("Map1", "Map2", "Map3", "Reduce") and str(args[0]).startswith('"'):
        function = str(args.pop(0)).strip('"')
        head = (REDUCTIONS.get(function, function) if head == "Reduce" else function).title()
        head = head.replace("_", "")
    return f"({' '.join([str(head).rpartition('.')[2], *map(spelled, args)])})"


def _listed(values: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(values)) + "."


def _progress(outcome: Outcome) -> tuple[bool, int]:
    return outcome.failed is None, len(outcome.passed)


def _subterms(form: Form) -> Iterator[list[Form]]:
    if isinstance(form, list):
        yield form
        for part in form[1:]:
            yield from _subterms(part)

"""How near a rule came to matching, in words."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT64, from_bits
from eggtile.ir.ops import REDUCTIONS
from eggtile.report.describe import label
from eggtile.report.words import plural
from eggtile.saturate.commands import Command, Fact
from eggtile.saturate.descriptions import stacked_views
from eggtile.saturate.index_terms import VIEWS, axes_column, axes_text
from eggtile.saturate.syntax import SExpr, show
from eggtile.tools.explain.matching import (
    Binding,
    MatchStep,
    Outcome,
    Rows,
    is_variable,
    match,
    read,
    steps,
    unify,
    value,
    variables,
)

_DEEPEST = 4  # rules that are followed back
_MOST_SHOWN = 2  # places at which a guard failed
_MOST_CASES = 2000  # that are put into words, or followed back
_LEFT = "?left-side"  # what a rewrite matched
_CASE = "?_0case"  # in a rule that is followed back: which of its reader's cases it is on
_MEANINGS = {  # of facts that no rule states
    "written": "the tensor is not in the program as you wrote it",
    "constant": "the tensor is not known when compiling",
    "power-of-two": "the tensor is no scalar whose reciprocal is exact",
    "no-peak": "the tensor is no float, or is made of maxima or minima",
    "innermost": "the tensor comes from no transposed stack of matrices",
    "shifted": "there are no two views of one tensor, a step apart",
    "read-once": "the tensor is not computed only for a view that leaves much of it out",
    "sought": "the tensor is no product, and no rule of yours looks for its like",
    "value": "the tensor is no finite scalar",
    "extent": "the tensor has no such axis, or the axis is a named dimension",
    "size": "the tensor has a named dimension; typical-size may say whether a rule pays",
    "supports": "the target lacks that feature",
    "architecture": "the target has another architecture",
    "admits": "math= does not admit that class",
    "called": "the tensor comes from no operation of yours that allows this",
}


@dataclass(frozen=True)
class Miss:
    summary: str
    details: list[str]


class MissExplainer:
    """Finds the step at which a rule stops matching, and tells it.

    `commands` made the tables. `absent` are the rules that were left out, each with why.
    """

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
        self.glosses = {c.text.strip("()").split()[1]: c.gloss for c in commands if c.gloss}

    def examine(self, rules: Sequence[Command]) -> Miss | None:
        """The nearest miss of the rules of one name, or None if one of them matches."""
        outcomes = [self.attempt(rule.facts, [{}]) for rule in rules]
        outcome = max(outcomes, key=_progress)
        if outcome.failed is None:
            return None
        rule = rules[outcomes.index(outcome)]
        details = list(self.story(outcome, [rule]))
        if outcome.failed.head in VIEWS and (views := stacked_views(rule)):
            details.append(views)
        if outcome.partial:
            details.append("There were too many candidates to follow them all.")
        is_guard = self.is_guard(outcome.failed, outcome.bindings[0])
        return Miss("a guard failed" if is_guard else "it found no match", details)

    def attempt(self, facts: Sequence[Fact], seeds: list[Binding]) -> Outcome:
        return match(steps(facts, self.functions, seeds[0]), seeds, self.tables)

    def is_guard(self, step: MatchStep, binding: Binding) -> bool:
        if step.head in self.terms or step.head == "equals":
            return False
        tests = not step.is_lookup or step.head in self.functions
        given = all(value(operand, binding) is not None for operand in step.operands[:-1])
        return tests or (given and not self.sources(step))

    def story(self, outcome: Outcome, trail: Sequence[Command]) -> Iterator[str]:
        step, passed = outcome.failed, outcome.passed
        assert step
        found = sorted(outcome.bindings, key=self.order)[:_MOST_CASES]
        if step.head in self.terms or step.head == "equals":
            yield from self.pattern(step, passed, found)
            return
        meaning = f": {_MEANINGS[step.head]}" if step.head in _MEANINGS else ""
        if self.is_guard(step, found[0]):
            yield f"The guard {step.fact.written} does not hold{meaning}."
        else:
            yield f"It needs {step.fact.written}, and finds none{meaning}."
        if not meaning and step.head in self.glosses.keys() - self.functions:
            name = step.head.rpartition(".")[2]
            yield f'The fact "{name}" means: {self.glosses[step.head].rstrip(".")}.'
        cause, origins = self.follow(step, found, trail) if len(trail) <= _DEEPEST else ([], [])
        if len(trail) == 1 or not cause:
            yield from _some(self.seen(step, passed, b) for b in origins or found)
        yield from cause

    def pattern(
        self, step: MatchStep, passed: Sequence[MatchStep], found: list[Binding]
    ) -> Iterator[str]:
        """Where a part of a pattern was looked for, and what was there."""
        subject, wanted = step.operands[-1], spelled(step.term)
        if step.head == "equals":
            subject = step.operands[0]
            wanted = f"the scalar {from_bits(value(step.operands[1], {}), FLOAT64):g}"
        readers = [s for s in passed if s.head in self.terms and subject in s.operands[:-1]]
        is_root = step.head != "equals" and not readers
        if value(subject, found[0]) is None or (is_root and not self.alike(step)):
            yield self.nowhere(step, wanted)
            return

        def sighting(binding: Binding) -> str:
            there = self.tensor(binding[str(subject)])
            if known := _listed(self.values(variables(step.term), binding, passed, but=subject)):
                there += f", while {known}"
            if readers:
                return f"It matches {self.matched(readers[0], binding)}, but finds {there}."
            return f"In its place it finds {there}."

        whole = step.fact.written
        if re.fullmatch(rf"(\(= \S+ )?{re.escape(wanted)}\)?", whole):
            yield f"It wants {whole}."
        else:
            yield f"It wants {wanted} within {whole}."
        yield from _some(map(sighting, found))

    def alike(self, step: MatchStep) -> list[Any]:
        """The classes that have this operation, on any operands."""
        literals = [value(operand, {}) for operand in step.operands]
        return [
            row[-1]
            for row in self.tables.rows(step.head)
            if all(a in (None, b) for a, b in zip(literals, row, strict=True))
        ]

    def nowhere(self, step: MatchStep, wanted: str) -> str:
        """Of a pattern's root."""
        if alike := self.alike(step):
            nearest = self.tensor(min(alike, key=self.origin))
            return f"Nothing has the operands of {wanted}. The nearest is {nearest}."
        head, *args = wanted.strip("()").split()
        has_literal = args and args[0][0] in '"0123456789'
        such = "such " if has_literal else ""
        return f"It wants {wanted}, and the program has no {such}{head}."

    def values(
        self, names: Iterable[str], binding: Binding, passed: Sequence[MatchStep], but: SExpr = ""
    ) -> list[str]:
        """Those of the variables that the rule's author named."""
        sets = [s.operands[n] for s in passed if (n := axes_column(s.head)) is not None]
        return [
            f"{name[1:]} is {(axes_text if name in sets else self.words)(binding[name])}"
            for name in names
            if name in binding and name not in (but, _LEFT) and spelled(name) != "_"
        ]

    def seen(self, step: MatchStep, passed: Sequence[MatchStep], binding: Binding) -> str:
        """The values that a fact was tried on."""
        named = [name for text in step.fact.egglog for name in variables(read(text))]
        values = self.values(named, binding, passed) + [
            f"{spelled(s.term)} is {self.words(binding[str(s.operands[-1])])}"
            for s in passed
            if s.fact is step.fact and s.head in self.functions - {"axes", "shape", "dtype"}
        ]
        sums = {s.operands[-1] for s in passed if s.head in ("+", "-", "*", "/", "min", "max")}
        if step.head in ("<", ">", "<=", ">=") and sums.intersection(step.operands):
            left, right = (value(operand, binding) for operand in step.operands[:2])
            values.append(f"so it asks whether {left} {step.head} {right}")
        root = next((s for s in passed if s.head in self.terms), None)
        if root and (root.operands[-1] == _LEFT or root.operands[-1] not in named):
            where = f", where {_listed(values)}" if values else ""
            return f"It matches {self.matched(root, binding)}{where}."
        return f"Here {_listed(values)}." if values else ""

    def matched(self, step: MatchStep, binding: Binding) -> str:
        """A class goes by its oldest term, which need not be the one that matched."""
        eclass, name = binding[str(step.operands[-1])], step.head.lower()
        if step.head.startswith("Map") or step.head == "Reduce":
            name = value(step.operands[0], binding)
            name = REDUCTIONS[name] if step.head == "Reduce" else name
        elif step.head not in ("Matmul", "Astype"):
            return self.tensor(eclass)
        text = self.tensor(eclass)
        return text if eclass.tensor.name == name else f"a form of {text}"

    def sources(self, step: MatchStep) -> list[tuple[Command, list[SExpr]]]:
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

    def follow(
        self, step: MatchStep, found: list[Binding], trail: Sequence[Command]
    ) -> tuple[list[str], list[Binding]]:
        """Why the rule that came nearest to stating a missing fact did not, and in which cases."""
        tried = []
        for rule, (_, *args) in self.sources(step):
            names = [f"?_0.{n}" if isinstance(arg, list) else arg for n, arg in enumerate(args)]
            seeds = []
            for case, binding in enumerate(found):
                wanted = (value(operand, binding) for operand in step.operands[:-1])
                if seed := unify(names, wanted, {_CASE: case}):
                    seeds.append(seed)
            if seeds and rule not in trail:
                built = [
                    Fact(spelled(arg), (show(["=", name, arg]),))
                    for name, arg in zip(names, args, strict=True)
                    if isinstance(arg, list) and name in seeds[0]
                ]
                tried.append((self.attempt([*rule.facts, *built], seeds), rule))
        if not tried:
            return [], []
        outcome, rule = max(tried, key=lambda pair: _progress(pair[0]))
        cases = [found[case] for case in sorted({binding[_CASE] for binding in outcome.bindings})]
        count = len({other.name for _, other in tried})
        source = f'That would come from rule "{rule.name}" ({rule.where})'
        if count > 1:
            source += f", the nearest of {count}"
        if rule in self.absent and not (outcome.failed and count > 1):
            return [f"{source}, but {self.absent[rule]}."], cases
        if outcome.failed:
            return [f"{source}:", *self.story(outcome, [*trail, rule])], cases
        return [f"{source}, which did not run again in time to state it."], cases

    def origin(self, thing: Any) -> int:
        t = getattr(thing, "tensor", None)
        return int(t.line) if t and t.line.isdecimal() else len(self.lines)

    def order(self, binding: Binding) -> list[int]:
        """The program's own order, which the tables' is not."""
        derived = any(getattr(thing, "derived", False) for thing in binding.values())
        return [derived, *map(self.origin, binding.values())]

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
        if eclass.derived:
            where = f" from {line}" if line else ""
            return f"the {t.name} that a rule made{where} ({t.type})"
        where = f" at {line}" if line else ""
        return f"the {t.name}{where} ({t.type})"


def spelled(term: SExpr) -> str:
    """A term of egglog as a rule file would have it."""
    if not isinstance(term, list):
        if is_variable(term):
            return "_" if re.match(r"\?_\d", str(term)) else str(term)[1:]
        return str(term)
    head, *args = term
    if head in ("Reduce", "Accumulate") and isinstance(args[1], int):
        args[1] = f"0x{args[1]:X}"
    if head in ("Map1", "Map2", "Map3", "Reduce") and str(args[0]).startswith('"'):
        function = str(args.pop(0)).strip('"')
        head = (REDUCTIONS.get(function, function) if head == "Reduce" else function).title()
        head = head.replace("_", "")
    return f"({' '.join([str(head).rpartition('.')[2], *map(spelled, args)])})"


def _listed(values: Sequence[str]) -> str:
    return "; ".join(dict.fromkeys(values))


def _some(sightings: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(filter(None, sightings)))
    shown = distinct[:_MOST_SHOWN]
    if more := len(distinct) - len(shown):
        shown.append(f"It fails alike in {plural(more, 'more case')}.")
    return shown


def _progress(outcome: Outcome) -> tuple[bool, int]:
    return outcome.failed is None, len(outcome.passed)


def _subterms(form: SExpr) -> Iterator[list[SExpr]]:
    if isinstance(form, list):
        yield form
        for part in form[1:]:
            yield from _subterms(part)

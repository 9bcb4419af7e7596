"""What a program must hold for a rule to match.

A rule's *query* is its first list: terms, guards, and facts that other rules derive. Each such fact
is replaced by the query of a rule that *produces* it, chosen at random, as a Prolog interpreter
would. What is left are terms and guards, which make a `Pattern`. So `times-one`, whose query is
`(times t x 1)`, gives `(Multiply x 1)` or `(Multiply 1 x)`.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from eggtile.ir.dtypes import FLOAT64, from_bits
from eggtile.saturate.commands import Command
from eggtile.saturate.syntax import SExpr, parse

# A number, a string in its quotes, a variable (which starts with "?"), or a tuple: (head, term ...)
Term: TypeAlias = Any

_MOST_STEPS = 48  # rules in one derivation


def is_variable(term: Term) -> bool:
    return isinstance(term, str) and term.startswith("?")


def is_of_language(command: Command) -> bool:
    """Whether it is from `language.egg`, whose rules only pass on what the compiler states."""
    return command.built_in and command.where.startswith("language.egg")


def subterms(terms: Iterable[Term]) -> list[Term]:
    """Each once, outer ones first."""
    found = list(dict.fromkeys(terms))
    seen = set(found)
    for term in found:
        if not isinstance(term, tuple):
            continue
        for inner in term[1:]:
            if inner not in seen or isinstance(inner, int | float):  # 1 == 1.0
                seen.add(inner)
                found.append(inner)
    return found


def _read(text: str) -> Term:
    def frozen(form: SExpr) -> Term:
        return tuple(map(frozen, form)) if isinstance(form, list) else form

    return frozen(parse(f"({text})", "")[0][1])


def _is_users(term: Term) -> bool:
    """Whether a user's file declared its head."""
    return isinstance(term, tuple) and term[0].startswith("user")


def _replaced(term: Term, values: dict[Term, Term]) -> Term:
    if isinstance(term, tuple):
        return tuple(_replaced(inner, values) for inner in term)
    return values.get(term, term)


class Declaration(NamedTuple):
    """Of one of egglog's tables."""

    kind: str  # "relation", "function" or "constructor"
    inputs: tuple[str, ...]
    output: str
    given: bool  # whether the compiler itself fills it


class RowTerm(NamedTuple):
    """A row that a rule needs or makes, and its value if that is stated."""

    row: Term
    value: Term = None


class Producer(NamedTuple):
    rule: Command
    made: RowTerm


@dataclass(frozen=True)
class Pattern:
    terms: tuple[Term, ...]  # of tensors, outer ones first
    guards: tuple[Term, ...]
    rules: tuple[Command, ...]  # that it goes through

    @cached_property
    def parts(self) -> list[Term]:
        """The guards, and the calls within them."""
        return [part for part in subterms(self.guards) if isinstance(part, tuple)]

    @cached_property
    def outermost(self) -> list[Term]:
        """The terms that are in no other, the largest first."""
        inner = set(subterms(t for term in self.terms if isinstance(term, tuple) for t in term[1:]))
        outer = (term for term in self.terms if term not in inner)
        return sorted(outer, key=lambda term: -len(subterms([term])))


class RuleIndex:
    """The rules and tables of some commands, and which rules produce the rows of each table."""

    def __init__(self, commands: Sequence[Command]) -> None:
        self.tables: dict[str, Declaration] = {}
        for command in commands:
            if command.name:
                continue
            match _read(command.text)[0]:
                case kind, name, tuple(inputs), *rest:
                    output = rest[0] if rest else ""
                    self.tables[name] = Declaration(kind, inputs, output, is_of_language(command))
        rules = [command for command in commands if command.name]
        self.queries = {rule: _read(rule.query) for rule in rules}
        self.actions = {rule: _read(" ".join(rule.actions)) for rule in rules}
        self._needs: dict[Command, list[Command]] = {}
        self.producers: dict[str, list[Producer]] = defaultdict(list)
        for rule in rules:
            if not is_of_language(rule):
                for made in self._made(rule):
                    self.producers[made.row[0]].append(Producer(rule, made))

    def table(self, term: Term) -> Declaration | None:
        return self.tables.get(term[0]) if isinstance(term, tuple) else None

    def builds_tensor(self, term: Term) -> bool:
        table = self.table(term)
        return bool(table and (table.kind, table.output) == ("constructor", "Tensor"))

    def tensors(self, terms: Iterable[Term]) -> list[Term]:
        """Those of the terms and their parts that are seen to be tensors."""
        found: dict[Term, None] = {}
        parts = [part for part in subterms(terms) if isinstance(part, tuple)]
        for part in parts:
            if table := self.table(part):
                sorts = zip((part, *part[1:]), (table.output, *table.inputs), strict=True)
                found |= dict.fromkeys(term for term, sort in sorts if sort == "Tensor")
        for part in [*parts, *parts]:  # twice, as an equation may rest on a later one
            if part[0] in ("=", "let") and any(side in found for side in part[1:]):
                found |= dict.fromkeys(part[1:])
        return list(found)

    def unions(self, rule: Command) -> list[bool]:
        """For each action, whether it equates tensors."""
        tensors = self.tensors([*self.queries[rule], *self.actions[rule]])
        return [a[0] == "union" and any(t in tensors for t in a[1:]) for a in self.actions[rule]]

    def _made(self, rule: Command) -> Iterator[RowTerm]:
        named: dict[Term, Term] = {}
        for action, equates in zip(self.actions[rule], self.unions(rule), strict=True):
            match _replaced(action, named):
                case "let", name, value:
                    named[name] = value
                case "set", row, value:
                    yield RowTerm(row, value)
                case "union", a, b:
                    if not (equates or rule.built_in or rule.ruleset in ("grids", "tiling")):
                        yield from (RowTerm(x, y) for x, y in ((a, b), (b, a)) if _is_users(x))
                case row if self.table(row) and not self.builds_tensor(row):
                    yield RowTerm(row)

    def needs(self, rule: Command) -> list[Command]:
        """The rules whose facts this one may read, directly or not."""
        if rule in self._needs:
            return self._needs[rule]
        found = self._needs[rule] = []
        for reader in itertools.chain([rule], found):
            for part in subterms(self.queries[reader]):
                if not isinstance(part, tuple):
                    continue
                for producer in self.producers.get(part[0], ()):
                    if producer.rule not in found:
                        found.append(producer.rule)
        return found

    def asks_of(self, rule: Command, other: Command) -> bool:
        """Whether it sets a goal of a user's that the other meets, as a reducer does a stand-in."""
        asked = {t[0] for t in subterms(self.actions[rule]) if _is_users(t)}
        met = (t for t in subterms(self.queries[other]) if _is_users(t) and t[0] in asked)
        return any(self.tables[t[0]].output == "Goal" for t in met)

    def numbers(self, rule: Command) -> list[float]:
        """Those that the rule and its helpers spell out. Faults gather around them."""
        rules = [rule, *self.needs(rule)]
        found: list[float] = []
        for part in subterms(t for r in rules for t in (*self.queries[r], *self.actions[r])):
            match part:
                case ("equals", _, int(bits)) | ("Number", int(bits), _):
                    found.append(float(from_bits(bits, FLOAT64)))
                case float():
                    found.append(part)
        return list(dict.fromkeys(found))

    def alternatives(self, query: Sequence[Term], depth: int = 0) -> Iterator[Sequence[Term]]:
        """Queries of which one holds wherever this does. In each, a relation that rules derive
        gives way to the query of one of them, unless it may lead back to itself."""
        for n, fact in enumerate(query):
            table, producers = self.table(fact), self.producers.get(fact[0], [])
            if not table or table.kind != "relation" or table.given or not producers:
                continue
            if any(rule in self.needs(rule) for rule, _ in producers):
                continue
            for rule, (row, _) in producers:
                theirs = self.queries[rule]
                names = {v: f"{v}#{depth}" for v in subterms([*theirs, row]) if is_variable(v)}
                pairs = list(zip(row[1:], fact[1:], strict=True))
                names |= {made: wanted for made, wanted in pairs if is_variable(made)}
                equal = [("=", wanted, _replaced(made, names)) for made, wanted in pairs]
                facts = [*_replaced(theirs, names), *(e for e in equal if e[1] != e[2])]
                yield from self.alternatives([*query[:n], *facts, *query[n + 1 :]], depth + 1)
            return
        yield query

    def pattern(self, rule: Command, rng: random.Random) -> Pattern | None:
        """One way for the rule to match, or None if this try came to nothing."""
        derivation = _Derivation(self, rng)
        if not derivation.follow(rule, made=None, wanted=None, path=()):
            return None
        facts = [derivation.resolved(fact) for fact in derivation.facts]
        terms = [t for t in self.tensors(facts) if is_variable(t) or self.builds_tensor(t)]
        guards = (fact for fact in facts if not self.builds_tensor(fact))
        return Pattern(tuple(terms), tuple(dict.fromkeys(guards)), tuple(derivation.rules))


class _Derivation:
    """One try at a pattern. A `path` has the tables whose rows are being derived."""

    def __init__(self, index: RuleIndex, rng: random.Random) -> None:
        self.index, self.rng = index, rng
        self.values: dict[str, Term] = {}  # of variables
        self.facts: list[Term] = []
        self.rules: list[Command] = []
        self.recursion = 0  # how often a table may lead back to itself
        self.greedy = False  # whether it does so whenever it may, as a count needs to grow
        self.counter = itertools.count()

    def follow(
        self, rule: Command, made: RowTerm | None, wanted: RowTerm | None, path: tuple[str, ...]
    ) -> bool:
        """Add the rule's query, such that what it makes is what is wanted."""
        query, number = self.index.queries[rule], len(self.rules)
        self.rules.append(rule)
        fresh = {v: f"{v}#{number}" for v in subterms([*query, *(made or ())]) if is_variable(v)}
        pending: list[RowTerm] = []
        for fact in _replaced(query, fresh):
            if fact[0] != "=":
                self.facts.append(self.lifted(fact, pending))
            elif not self.unify(*(self.lifted(side, pending) for side in fact[1:3])):
                return False
        if made and wanted:
            row, value = _replaced(tuple(made), fresh)
            pairs = [*zip(row[1:], wanted.row[1:], strict=True), (value, wanted.value)]
            if not all(None in pair or self.unify(*pair) for pair in pairs):
                return False
        return all(self.derive(entry, path) for entry in pending)

    def lifted(self, term: Term, pending: list[RowTerm]) -> Term:
        """The term with a variable for each row that rules derive. Those go into `pending`."""
        if not isinstance(term, tuple):
            return term
        term = (term[0], *(self.lifted(inner, pending) for inner in term[1:]))
        table = self.index.table(term)
        if (
            table
            and term[0] in self.index.producers
            and not (table.given and self.rng.randrange(2))
        ):
            value = f"?{next(self.counter)}#value"
            pending.append(RowTerm(term, None if table.kind == "relation" else value))
            return value
        if self.index.builds_tensor(term):
            self.facts.append(term)
        return term

    def derive(self, wanted: RowTerm, path: tuple[str, ...]) -> bool:
        """Follow some producer of this row, and undo each try that fails."""
        head = wanted.row[0]
        producers = self.index.producers[head]
        if not path:
            self.recursion = self.rng.choice([0, 1, 2, 2, 3, 4])
            self.greedy = self.rng.random() < 0.3
        producers = self.rng.sample(producers, len(producers))
        base_cases = [p for p in producers if p.rule not in self.index.needs(p.rule)]
        if path.count(head) >= self.recursion:
            if base_cases or path:
                producers = base_cases
        elif self.greedy:
            producers.sort(key=lambda producer: producer in base_cases)
        for rule, made in producers:
            if len(self.rules) >= _MOST_STEPS:
                break
            values, facts, rules = dict(self.values), list(self.facts), list(self.rules)
            if self.follow(rule, made, wanted, (*path, head)):
                return True
            self.values, self.facts, self.rules = values, facts, rules
            if next(self.counter) > 10 * _MOST_STEPS:
                break
        return False

    def resolved(self, term: Term) -> Term:
        if isinstance(term, tuple):
            return tuple(map(self.resolved, term))
        return self.resolved(self.values[term]) if term in self.values else term

    def computed(self, term: Term) -> bool:
        """Whether it is arithmetic or a lookup, whose equality with another term is a guard."""
        table = self.index.table(term)
        return isinstance(term, tuple) and not (table and table.kind == "constructor")

    def unify(self, a: Term, b: Term) -> bool:
        a, b = self.resolved(a), self.resolved(b)
        if self.computed(a) or self.computed(b):
            self.facts.append(("=", a, b))
            return True
        if a == b:
            return True
        for variable, value in ((a, b), (b, a)):
            if is_variable(variable):
                self.values[variable] = value
                return variable not in subterms([value])
        alike = isinstance(a, tuple) and isinstance(b, tuple) and a[0] == b[0]
        return alike and all(map(self.unify, a[1:], b[1:]))

"""Running one rule to see what it would equate, and equating nothing.

Each class then holds one tensor, so a false claim is owed to that rule or to the facts it read.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from eggtile.errors import Error
from eggtile.ir.custom import CustomOp
from eggtile.ir.tensor import Tensor
from eggtile.options import Budget, Options
from eggtile.saturate.commands import Command
from eggtile.saturate.engine import Engine
from eggtile.saturate.phase import Phase
from eggtile.saturate.shorthands import SHORTHANDS
from eggtile.saturate.terms import Terms, settings

CLAIMED = "claimed"  # a relation that stands in for the union of two tensors
_ITERATIONS = 24
_BUDGET = Budget(nodes=30_000, seconds=10)


class Tally(Engine):
    """An engine that counts each rule's matches over all its runs."""

    def __init__(self, commands: Sequence[Command]) -> None:
        super().__init__(commands)
        self.matches: Counter[str] = Counter()

    def run(self, *args: Any, **kwargs: Any) -> Phase:
        phase = super().run(*args, **kwargs)
        self.matches.update(phase.matches)
        return phase


class Claim(NamedTuple):
    left: Tensor
    right: Tensor


class Probe(NamedTuple):
    claims: list[Claim]
    ill_typed: list[tuple[Tensor | None, str]]  # the left side if it is known, and the fault
    fired: set[str]


def with_actions(rule: Command, actions: Sequence[str], ruleset: str) -> Command:
    query = " ".join(text for fact in rule.facts for text in fact.egglog)
    return replace(rule, text=f"(rule ({query}) ({' '.join(actions)})", ruleset=ruleset)


def probe(
    roots: Sequence[Tensor],
    commands: Sequence[Command],
    operations: Mapping[str, CustomOp],
    options: Options,
) -> Probe:
    """Run the commands' `analyse` rules on `roots`, and then, once, the `exact` ones that claim."""
    claimed = Command(f"(relation {CLAIMED} (Tensor Tensor))", "")
    declarations = [command for command in commands if not command.name]
    engine = Tally([*declarations, claimed, *(command for command in commands if command.name)])
    typer = _Typer(engine, Terms((bits for c in commands for bits in c.numbers), operations))
    typer.start(roots, options)
    engine.run("analyse", ["analyse"], _BUDGET, _ITERATIONS, typer.state_new_terms)
    engine.run("claim", ["exact"], None, 1)
    tensors, faults = typer.tensors()
    claims, ill_typed = [], []
    for _, (a, b), _ in engine.rows([CLAIMED]):
        if a in tensors and b in tensors:
            claims.append(Claim(tensors[a], tensors[b]))
        else:
            ill_typed.append((tensors.get(a) or tensors.get(b), faults.get(b) or faults[a]))
    if not ill_typed:
        ill_typed = [(None, fault) for fault in faults.values()]
    return Probe(claims, ill_typed, set(engine.matches))


class _Typer:
    def __init__(self, engine: Engine, terms: Terms) -> None:
        self.engine, self.terms = engine, terms
        self.constructors = terms.primitives | SHORTHANDS
        self.size = 0  # of the tables of terms, when they were last typed

    def start(self, roots: Sequence[Tensor], options: Options) -> None:
        for root in roots:
            self.terms.add(root)
        written = f"(written-below {len(self.terms.tensors.values)})"
        self.terms.facts += [*settings(options), written, *self.terms.shifts()]
        self.flush()

    def count(self) -> int:
        return sum(self.engine.sizes()[table] for table in self.constructors)

    def flush(self) -> bool:
        facts, self.terms.facts = self.terms.facts, []
        self.engine.state(facts)
        self.size = self.count()
        return bool(facts)

    def state_new_terms(self) -> bool:
        if self.count() == self.size:
            return False
        self.tensors()
        return self.flush()

    def tensors(self) -> tuple[dict[Any, Tensor], dict[Any, str]]:
        """The tensor of each e-class, and the fault of each that has none."""
        terms, tensors = self.terms, dict[Any, Tensor]()
        for _, (number, _), eclass in sorted(self.engine.rows(["Named"]), key=lambda r: r[1][0]):
            tensors.setdefault(eclass, terms.tensors.values[number])
        faults: dict[Any, str] = {}
        waiting = defaultdict(list)  # rows, by an operand's class that is yet to be typed
        ready = [row for row in self.engine.rows(self.constructors) if row[2] not in tensors]
        for row in ready:
            constructor, fields, eclass = row
            split = self.constructors[constructor]
            literals, operands = fields[:split], fields[split:]
            if untyped := [c for c in operands if c not in tensors and c not in faults]:
                waiting[untyped[0]].append(row)
                continue
            if inherited := [faults[c] for c in operands if c in faults]:
                faults[eclass] = inherited[0]
            else:
                args = [tensors[c] for c in operands]
                try:
                    t = tensors[eclass] = terms.add(terms.build(constructor, literals, args))
                    term = terms.term(constructor, literals, args)
                    terms.facts.append(f"(union {terms.name(t)} {term})")
                except Error as error:
                    faults[eclass] = str(error).split(": ", 1)[-1]
            ready += waiting.pop(eclass, ())
        return tensors, faults

"""The analyse and algebra phases: a graph in, all its equal forms out.

Types are worked out between iterations, by the IR's own constructors. So each operation's type
rule is written once, and views compose in Python.
"""

import bisect
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

from eggtile.errors import Error, RuleError
from eggtile.ir.forms import Form, Forms
from eggtile.ir.graph import Graph
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.commands import ALGEBRA
from eggtile.saturate.credit import with_stepping_stones
from eggtile.saturate.engine import Engine
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.shorthands import SHORTHANDS
from eggtile.saturate.terms import Terms, settings

# Rules look a few terms deep, so this reaches far. Without it, time would grow with the square of
# the graph, as each iteration is typed in full.
ITERATIONS = 12


def saturate_algebra(
    graph: Graph, rules: Rulebook, options: Options, engine: Engine | None = None
) -> tuple[Forms, list[Phase]]:
    """`engine` is a fresh one for `rules.algebra`, if the caller has a use for it."""
    engine = engine or Engine(rules.algebra)
    algebra = _Algebra(graph, rules, options, engine)
    budget = options.budget(10_000 + 100 * len(graph.tensors))
    typing, classes = algebra.type_new_terms, partial(engine.classes, "Named")
    phases = [
        engine.run("analyse", ["analyse"], budget, classes=lambda: len(graph.tensors)),
        engine.run("algebra", ["analyse", *ALGEBRA], budget, ITERATIONS, typing, classes),
    ]
    return algebra.forms(), phases


class _Algebra:
    def __init__(self, graph: Graph, rules: Rulebook, options: Options, engine: Engine) -> None:
        self.graph, self.math = graph, options.math
        self.where = {command.name: command.where for command in rules.algebra}
        self.engine = engine
        self.terms = Terms((bits for c in rules.algebra for bits in c.numbers), rules.operations)
        self.constructors = self.terms.primitives | SHORTHANDS
        self.typed: set[tuple[Any, ...]] = set()
        self.generations: list[int] = []  # how many tensors there were after each iteration
        for t in graph.tensors:
            self.terms.add(t)
            constructor, literals = self.terms.spell(t)
            self.typed.add((constructor, *literals, *t.args))
        self.terms.facts += [*settings(options), f"(written-below {len(graph.tensors)})"]
        self.terms.facts += self.terms.shifts()
        self.flush()

    def flush(self) -> bool:
        facts, self.terms.facts = self.terms.facts, []
        self.engine.state(facts)
        self.generations.append(len(self.terms.tensors.values))
        return bool(facts)

    def members(self) -> dict[Any, list[Tensor]]:
        """The named tensors of each e-class, oldest first."""
        members = defaultdict(list)
        for _, (number, _), eclass in sorted(self.engine.rows(["Named"]), key=lambda r: r[1][0]):
            members[eclass].append(self.terms.tensors.values[number])
        return members

    def type_new_terms(self) -> bool:
        """Name the tensor that each new e-node stands for, and check that it suits its class."""
        first = {}
        for eclass, (oldest, *others) in self.members().items():
            first[eclass] = oldest
            for other in others:
                self.check(eclass, oldest, other)
                self.terms.oldest[other] = oldest
        waiting = defaultdict(list)  # rows, by an operand's class that has no tensor yet
        ready = list(self.engine.rows(self.constructors))
        for row in ready:
            constructor, fields, eclass = row
            split = self.constructors[constructor]
            if unnamed := [c for c in fields[split:] if c not in first]:
                waiting[unnamed[0]].append(row)
                continue
            literals, args = fields[:split], [first[c] for c in fields[split:]]
            if (constructor, *literals, *args) in self.typed:
                continue
            self.typed.add((constructor, *literals, *args))
            if constructor in self.terms.operations:
                self.require_fixed(eclass, self.terms.operations[constructor].name, args)
            try:
                t = self.terms.build(constructor, literals, args)
            except Error as error:
                cause = str(error).split(": ", 1)[-1]
                raise self.blame(eclass, f"it builds an ill-typed term: {cause}") from None
            if t not in self.terms.tensors.numbers:
                t = self.terms.add(t, first.get(eclass, args[0]).line)
            self.check(eclass, first.setdefault(eclass, t), t)
            ready += waiting.pop(eclass, ())
            if (self.terms.spell(t), t.args) != ((constructor, tuple(literals)), tuple(args)):
                term = self.terms.term(constructor, literals, args)
                self.terms.facts.append(f"(union {self.terms.name(t)} {term})")
        return self.flush()

    def require_fixed(self, eclass: Any, operation: str, args: list[Tensor]) -> None:
        """Its code is written once for each variant, and would serve only the typical size."""
        for t in args:
            if named := [k for k, n in enumerate(t.shape, -t.rank) if varies(n)]:
                cause = f"{operation} is given a {t.type}, but an Operation takes only fixed shapes"
                guard = f"(> (extent x {named[-1]}) 0)"
                raise self.blame(eclass, f"{cause}. A guard like {guard} leaves a named axis out.")

    def check(self, eclass: Any, old: Tensor, new: Tensor) -> None:
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise self.blame(eclass, f"it equates {old.type} with {new.type}")

    def blame(self, eclass: Any, fault: str) -> RuleError:
        """An error that names the last rule to add to this class, or to one that reads it."""
        joined = {c: rule for _, (rule, c), _ in self.engine.rows(["joined"])}
        readers = defaultdict(list)
        for constructor, fields, reader in self.engine.rows(self.constructors):
            for operand in fields[self.constructors[constructor] :]:
                readers[operand].append(reader)
        suspects = [eclass]
        for suspect in suspects:
            if rule := joined.get(suspect):
                return RuleError(f'{self.where[rule]}: rule "{rule}": {fault}')
            suspects += readers.pop(suspect, ())
        return RuleError(f"a rule is at fault: {fault}")

    def forms(self) -> Forms:
        members = self.members()
        number = {t: n for n, tensors in enumerate(members.values()) for t in tensors}
        of_class = {eclass: n for n, eclass in enumerate(members)}
        made: dict[tuple[Any, ...], str] = {}
        for table, (rule, *fields), _ in self.engine.rows(
            f"made-{c}" for c in self.terms.primitives
        ):
            split = self.terms.primitives[table[5:]]
            key = (table[5:], *fields[:split], *(of_class[c] for c in fields[split:]))
            made[key] = min(rule, made.get(key, rule))
        joined = defaultdict(set)
        for _, (rule, eclass), _ in self.engine.rows(["joined"]):
            joined[of_class[eclass]].add(rule)

        written = set(self.graph.tensors)
        classes = []
        for n, tensors in enumerate(members.values()):
            forms: dict[tuple[Any, ...], Form] = {}
            for t in tensors:
                constructor, literals = self.terms.spell(t)
                operands = tuple(number[a] for a in t.args)
                key = (constructor, *literals, *operands)
                rules = (made[key],) if key in made else ()
                forms.setdefault(key, Form(t, operands, t in written, rules))
            # A form with no record of its own is owed to rules whose right side was a variable or
            # a shorthand, or came down to this form as 0 + x does to x.
            apart = [form.rules for form in forms.values() if n not in form.operands]
            others = tuple(sorted(joined[n].difference(*apart)))
            oldest = next(iter(forms.values()))  # if it is new, the class was made for it
            owed = {f: () if f is oldest and not f.written else others for f in forms.values()}
            classes.append(tuple(replace(f, rules=f.rules or rules) for f, rules in owed.items()))
        outputs = tuple(number[t] for t in self.graph.outputs)
        credited = with_stepping_stones(classes, self.born)
        return Forms(credited, outputs, self.graph.inputs, self.math)

    def born(self, form: Form) -> int:
        return bisect.bisect(self.generations, self.terms.tensors.numbers[form.tensor])

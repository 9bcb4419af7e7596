"""Running one rule to see what it would equate, and equating nothing. `eggtile check` uses this.

`probe` takes tensors and commands in which the rule states `(claimed a b)` in place of
`(union a b)`. It gives each such *claim* as two tensors, for the checker to evaluate. On
`exp(x) * 1`, the rule `times-one` claims that this equals `exp(x)`.

Each e-class then holds one tensor, so a false claim is owed to that rule or to the facts it read.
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
from eggtile.saturate.describer import Describer
from eggtile.saturate.engine import EClassId, Engine
from eggtile.saturate.enodes import enodes, literal_counts, members
from eggtile.saturate.phase import Phase
from eggtile.saturate.terms import Terms, settings

CLAIMED = "claimed"  # a relation that stands in for the union of two tensors
_ITERATIONS = 24
_BUDGET = Budget(nodes=30_000, seconds=10)


class CountingEngine(Engine):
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


class IllTyped(NamedTuple):
    """A term that the rule built, and that is no tensor."""

    other_side: Tensor | None  # that it was claimed to equal, if that is known
    fault: str


class ProbeResult(NamedTuple):
    claims: list[Claim]
    ill_typed: list[IllTyped]
    fired: set[str]  # the names of the rules that matched


def with_actions(rule: Command, actions: Sequence[str], ruleset: str) -> Command:
    """The rule's query, with these actions in place of its own."""
    return replace(rule, text=f"(rule ({rule.query}) ({' '.join(actions)})", ruleset=ruleset)


def probe(
    roots: Sequence[Tensor],
    commands: Sequence[Command],
    operations: Mapping[str, CustomOp],
    options: Options,
) -> ProbeResult:
    """Run the commands' `analyse` rules on `roots`, and then, once, the `exact` ones that claim."""
    claimed = Command(f"(relation {CLAIMED} (Tensor Tensor))", "")
    declarations = [command for command in commands if not command.name]
    engine = CountingEngine(
        [*declarations, claimed, *(command for command in commands if command.name)]
    )
    terms = Terms((bits for c in commands for bits in c.numbers), operations)
    types = _LenientTypeInference(engine, terms, roots, options)
    engine.run("analyse", ["analyse"], _BUDGET, _ITERATIONS, between=types.type_new_enodes)
    engine.run("claim", ["exact"], budget=None, iterations=1)
    tensors, faults = types.tensors()
    claims, ill_typed = [], []
    for _, (a, b), _ in engine.rows([CLAIMED]):
        if a in tensors and b in tensors:
            claims.append(Claim(tensors[a], tensors[b]))
        else:
            ill_typed.append(IllTyped(tensors.get(a) or tensors.get(b), faults.get(b) or faults[a]))
    if not ill_typed:
        ill_typed = [IllTyped(None, fault) for fault in faults.values()]
    return ProbeResult(claims, ill_typed, set(engine.matches))


class _LenientTypeInference:
    """Types the e-nodes that rules add. Where one is ill-typed, it notes the fault and goes on."""

    def __init__(
        self, engine: Engine, terms: Terms, roots: Sequence[Tensor], options: Options
    ) -> None:
        self.engine, self.terms = engine, terms
        self.typed_count = 0  # how many e-nodes there were, when they were last typed
        self.describer = Describer(terms, engine.commands, [terms.add(root) for root in roots])
        self.describer.sought |= terms.constructors.keys()  # so that any tensor serves as a case
        written = f"(written-below {len(self.terms.tensors.values)})"
        self.terms.facts += [*settings(options), written, *self.terms.shifts()]
        self.flush()

    def enode_count(self) -> int:
        return sum(self.engine.sizes()[table] for table in literal_counts(self.terms))

    def flush(self) -> bool:
        """Tell the engine what is new, and say whether anything was."""
        self.describer.describe()
        facts = self.terms.take_facts()
        self.engine.state(facts)
        self.typed_count = self.enode_count()
        return bool(facts)

    def type_new_enodes(self) -> bool:
        if self.enode_count() == self.typed_count:
            return False
        self.tensors()
        return self.flush()

    def tensors(self) -> tuple[dict[EClassId, Tensor], dict[EClassId, str]]:
        """The tensor of each e-class, and the fault of each that has none."""
        terms = self.terms
        tensors = {eclass: found[0] for eclass, found in members(self.engine, terms).items()}
        faults: dict[EClassId, str] = {}
        waiting = defaultdict(list)  # e-nodes, by an operand's e-class that is yet to be typed
        worklist = [enode for enode in enodes(self.engine, terms) if enode.eclass not in tensors]
        for enode in worklist:
            head, operands, eclass = enode
            if untyped := [c for c in operands if c not in tensors and c not in faults]:
                waiting[untyped[0]].append(enode)
                continue
            if inherited := [faults[c] for c in operands if c in faults]:
                faults[eclass] = inherited[0]
            else:
                args = [tensors[c] for c in operands]
                try:
                    t = tensors[eclass] = terms.add(terms.build(head, args))
                    terms.facts.append(f"(union {terms.name(t)} {terms.term(head, args)})")
                except Error as error:
                    faults[eclass] = str(error).split(": ", 1)[-1]
            worklist += waiting.pop(eclass, ())
        return tensors, faults

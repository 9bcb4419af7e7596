"""The analyse and algebra phases: a graph in, all its equal forms out.

`saturate_algebra` takes a graph and the rules in force. It gives `Forms`, which is the e-graph as
plain values, and a report of each phase. An *e-class* is a set of tensors that are equal, and a
*form* (an e-node) is one way to compute it from other e-classes. Nothing is chosen here: `x / 8`
keeps its written form beside the one that a rule found.

    >>> import eggtile as et
    >>> from eggtile.frontends import trace_expression
    >>> from eggtile.saturate.rulebook import rulebook
    >>> graph = trace_expression(et.tensor("x", (4, 6)) / 8).graph
    >>> forms, phases = saturate_algebra(graph, rulebook([], [], "exact"), Options(math="exact"))
    >>> [(form.tensor.name, form.rules) for form in forms.classes[forms.outputs[0]]]
    [('divide', ()), ('multiply', ('divide-by-power-of-two',))]

Rules build terms with no types. Those are worked out between iterations, by the IR's own
constructors. So each operation's type rule is written once, and views compose in Python.
"""

import bisect
from collections import defaultdict

from eggtile.errors import Error, RuleError
from eggtile.ir.forms import Forms
from eggtile.ir.graph import Graph
from eggtile.ir.sized import varies
from eggtile.ir.tensor import Tensor, View
from eggtile.options import Options
from eggtile.saturate.commands import ALGEBRA
from eggtile.saturate.describer import Describer
from eggtile.saturate.engine import EClassId, Engine
from eggtile.saturate.enodes import enodes, members
from eggtile.saturate.forms import read_forms
from eggtile.saturate.index_terms import VIEWS
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.terms import Head, Terms, settings

# Rules look a few terms deep, so this reaches far. Without it, time would grow with the square of
# the graph, as each iteration is typed in full.
ITERATIONS = 12


def saturate_algebra(
    graph: Graph, rules: Rulebook, options: Options, engine: Engine | None = None
) -> tuple[Forms, list[Phase]]:
    """`engine` is a fresh one for `rules.algebra`, if the caller has a use for it."""
    engine = engine or Engine(rules.algebra)
    types = _TypeInference(graph, rules, options, engine)
    budget = options.budget(10_000 + 100 * len(graph.tensors))
    analysis = engine.run("analyse", ["analyse"], budget, classes=lambda: len(graph.tensors))
    algebra = engine.run(
        "algebra",
        ["analyse", *ALGEBRA],
        budget,
        ITERATIONS,
        between=types.type_new_enodes,
        classes=lambda: engine.classes("Named"),
    )
    forms = read_forms(engine, types.terms, graph, options.math, types.iteration_of)
    return forms, [analysis, algebra]


class _TypeInference:
    """States the graph, and then keeps a typed tensor for each e-node that rules add."""

    def __init__(self, graph: Graph, rules: Rulebook, options: Options, engine: Engine) -> None:
        self.engine = engine
        self.where = {command.name: command.where for command in rules.algebra}
        self.terms = Terms((bits for c in rules.algebra for bits in c.numbers), rules.operations)
        self.typed: set[tuple[Head, tuple[Tensor, ...]]] = set()  # with their operands
        self.counts: list[int] = []  # how many tensors there were after each iteration
        for t in graph.tensors:
            self.terms.add(t)
            self.typed.add((self.terms.head(t), t.args))
        self.terms.facts += [*settings(options), f"(written-below {len(graph.tensors)})"]
        self.terms.facts += self.terms.shifts()
        self.describer = Describer(self.terms, rules.algebra, graph.outputs)
        self.flush()

    def flush(self) -> bool:
        """Tell the engine what is new, and say whether anything was."""
        self.describer.describe()
        facts = self.terms.take_facts()
        self.engine.state(facts)
        self.counts.append(len(self.terms.tensors.values))
        return bool(facts)

    def iteration_of(self, t: Tensor) -> int:
        """The iteration that made it, which is 0 for the graph's own."""
        return bisect.bisect(self.counts, self.terms.tensors.numbers[t])

    def type_new_enodes(self) -> bool:
        """Name the tensor that each new e-node stands for, and check that it suits its e-class."""
        terms = self.terms
        oldest: dict[EClassId, Tensor] = {}
        # A view of a view composes, and so would never read the other forms of its operand.
        no_view: dict[EClassId, Tensor] = {}
        for eclass, (first, *others) in members(self.engine, terms).items():
            oldest[eclass] = first
            for other in others:
                if isinstance(first.op, View) and not isinstance(other.op, View):
                    no_view.setdefault(eclass, other)
                self.require_same_type(eclass, first, other)
                terms.oldest[other] = first
        waiting = defaultdict(list)  # e-nodes, by an operand's e-class that has no tensor yet
        worklist = enodes(self.engine, terms)
        for enode in worklist:
            head, operands, eclass = enode
            if untyped := [c for c in operands if c not in oldest]:
                waiting[untyped[0]].append(enode)
                continue
            args = tuple([oldest[c] for c in operands])
            variants = [args]
            if operands and operands[0] in no_view and head.constructor in ("View", *VIEWS):
                variants.append((no_view[operands[0]], *args[1:]))
            for args in variants:
                if (head, args) in self.typed:
                    continue
                self.typed.add((head, args))
                t = self.build(eclass, head, args)
                if t not in terms.tensors.numbers:
                    t = terms.add(t, oldest.get(eclass, args[0]).line)
                self.require_same_type(eclass, oldest.setdefault(eclass, t), t)
                worklist += waiting.pop(eclass, ())
                if (terms.head(t), t.args) != (head, args):  # an index term, or it was simplified
                    terms.facts.append(f"(union {terms.name(t)} {terms.term(head, args)})")
        return self.flush()

    def build(self, eclass: EClassId, head: Head, args: tuple[Tensor, ...]) -> Tensor:
        if head.constructor in self.terms.operations:
            self.require_fixed(eclass, self.terms.operations[head.constructor].name, args)
        try:
            return self.terms.build(head, args)
        except Error as error:
            cause = str(error).split(": ", 1)[-1]
            raise self.blame(eclass, f"it builds an ill-typed term: {cause}") from None

    def require_fixed(self, eclass: EClassId, operation: str, args: tuple[Tensor, ...]) -> None:
        """Its code is written once for each variant, and would serve only the typical size."""
        for t in args:
            if named := [k for k, n in enumerate(t.shape, -t.rank) if varies(n)]:
                cause = f"{operation} is given a {t.type}, but an Operation takes only fixed shapes"
                guard = f"(> (extent x {named[-1]}) 0)"
                raise self.blame(eclass, f"{cause}. A guard like {guard} leaves a named axis out.")

    def require_same_type(self, eclass: EClassId, old: Tensor, new: Tensor) -> None:
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise self.blame(eclass, f"it equates {old.type} with {new.type}")

    def blame(self, eclass: EClassId, fault: str) -> RuleError:
        """An error that names the last rule to add to this e-class, or to one that reads it."""
        joined = {c: rule for _, (rule, c), _ in self.engine.rows(["joined"])}
        readers = defaultdict(list)
        for enode in enodes(self.engine, self.terms):
            for operand in enode.operands:
                readers[operand].append(enode.eclass)
        suspects = [eclass]
        for suspect in suspects:
            if rule := joined.get(suspect):
                return RuleError(f'{self.where[rule]}: rule "{rule}": {fault}')
            suspects += readers.pop(suspect, ())
        return RuleError(f"a rule is at fault: {fault}")

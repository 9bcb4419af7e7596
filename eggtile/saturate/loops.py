"""The phase for loops: what is known of one loop in, what the rules make of it out.

`saturate_loop` takes some tensors and facts about them, runs the rules of `rules/loops/` and any of
the user's that have their terms, and gives the e-graph as plain values. The terms that rules build
get no types here, since `(Over i t)` has a meaning only once all that `t` reads is known.
`eggtile/loops/` states the facts, and works the terms out.
"""

from collections import defaultdict

from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.commands import ALGEBRA
from eggtile.saturate.describer import Describer
from eggtile.saturate.engine import EClassId, Engine
from eggtile.saturate.enodes import literal_counts, members
from eggtile.saturate.loop_terms import LOOP_TERMS, LoopFacts, LoopForms, Node
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.terms import Head, Terms, settings


def saturate_loop(
    given: LoopFacts, rules: Rulebook, options: Options, engine: Engine | None = None
) -> tuple[LoopForms, list[Phase]]:
    """`engine` is a fresh one for `rules.loops`, if the caller has a use for it."""
    engine = engine or Engine(rules.loops)
    terms = Terms((bits for c in rules.loops for bits in c.numbers), rules.operations)
    known = {t: terms.add(t) for t in given.tensors}
    Describer(terms, rules.loops, ()).describe(may_add=False)
    for relation, *arguments in given.facts:
        words = (terms.name(known[x]) if isinstance(x, Tensor) else str(x) for x in arguments)
        terms.facts.append(f"({relation} {' '.join(words)})")
    engine.state([*terms.take_facts(), *settings(options)])
    budget = options.budget(10_000 + 100 * (len(given.tensors) + len(given.facts)))
    phase = engine.run("loops", ["analyse", *ALGEBRA], budget, classes=lambda: len(known))
    return _read(engine, terms, [known[t] for t in given.tensors]), [phase]


def _read(engine: Engine, terms: Terms, tensors: list[Tensor]) -> LoopForms:
    numbers: dict[EClassId, int] = defaultdict(lambda: len(numbers))
    class_of = {t: numbers[c] for c, some in members(engine, terms).items() for t in some}
    nodes: dict[int, list[Node]] = defaultdict(list)
    for constructor, count in (literal_counts(terms) | LOOP_TERMS).items():
        if not engine.sizes().get(constructor):
            continue
        made_by: dict[tuple[object, ...], str] = {}
        for _, (rule, *fields), _ in engine.rows([f"made-{constructor}"]):
            made_by[*fields,] = min(rule, made_by.get((*fields,), rule))
        for _, fields, eclass in engine.rows([constructor]):
            head = Head(constructor, tuple(fields[:count]))
            operands = tuple(numbers[c] for c in fields[count:])
            nodes[numbers[eclass]].append(Node(head, operands, made_by.get((*fields,), "")))
    joined = {numbers[c]: rule for _, (rule, c), _ in engine.rows(["joined"])}
    written = {class_of[t] for t in tensors if t.args}
    for c in joined.keys() - written:  # nothing says which rule made an offer that a `let` names
        if not any(node.rule for node in nodes[c]):
            nodes[c] = [n._replace(rule=joined[c]) if n.operands else n for n in nodes[c]]
    for some in nodes.values():  # egglog's order differs between versions
        some.sort(key=lambda node: (node.rule, str(node.head)))
    return LoopForms(terms, [class_of[t] for t in tensors], dict(nodes), joined)

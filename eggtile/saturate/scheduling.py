"""The fuse and tile phases: a graph in, every way on offer to compute it out."""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from eggtile.errors import RuleError
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import axis_set, reshape_groups
from eggtile.ir.limits import MAX_RANK
from eggtile.ir.offers import Offer, Space
from eggtile.ir.ops import VARIANTS
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.engine import Engine
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.terms import Terms, settings

# Each offer's arguments after its rule: a tensor, a number or string, or a goal.
_OFFERS = {
    "Kernel": "tg", "Alias": "tg", "Overwrite": "tgg", "Grid": "tngg", "Share": "tn",
    "Deposit": "tngg",
    "Load": "tn", "Copy": "tn", "Stage": "tng", "Inline": "tng",
    "Generate": "tn", "Invoke": "tn",
    "Apply1": "tng", "Apply2": "tngg", "Apply3": "tnggg", "Index": "tng",
    "Select": "tngg", "Pick": "tng", "Fold": "tng", "Prefix": "tng", "Dot": "tngg",
    "Stream": "tnng", "Rescale": "tnngg", "Peak": "tng",
    "Step": "nn", "ShareGrid": "n", "SplitStream": "nn", "AlongLast": "n", "AlongLoop": "nn",
    "Lanes": "nn", "Block": "nnn", "InPlace": "tn", "Pack": "tn", "Prepack": "tn",
    "Variant": "tn", "Bypass": "t",
    "ThreadBlock": "nn", "Coalesce": "nn", "Warps": "nnnn",
    "Shared": "t", "Pipeline": "tn", "TensorCopy": "t", "Thirds": "t",
}  # fmt: skip
# What code can be made for: the numbers after an offer's key.
_RANGES: dict[str, Container[Any]] = {
    "Step": range(1, 2**63),
    "AlongLoop": range(1, 16),
    "Lanes": {2, 4, 8, 16, 32, 64},
    "Block": range(1, 33),
    "SplitStream": range(1, 2**16),
    **dict.fromkeys(("InPlace", "Pack", "Prepack"), range(1, 2**62)),
    "Variant": VARIANTS,
    "ThreadBlock": {32, 64, 128, 256, 512, 1024},
    "Coalesce": {2**n for n in range(11)},
    "Warps": {"fma", "mma", "wgmma", 1, 2, 4, 8, 16},
    "Pipeline": range(2, 17),
}
_TENSOR_GOALS = ("Buffer", "Fill", "Siblings", "Code", "Operand", "Result")
_PLAIN_GOALS = ("Loop", "Threads", "Order", "Vector", "Registers")
_ONE_TO_A_CLASS = ("Named", "Use", "Def", *_TENSOR_GOALS, *_PLAIN_GOALS)


def saturate_schedules(
    graph: Graph, rules: Rulebook, options: Options, engine: Engine | None = None
) -> tuple[Space, list[Phase]]:
    """`engine` is a fresh one for `rules.scheduling`, if the caller has a use for it."""
    engine = engine or Engine(rules.scheduling)
    terms = Terms((bits for c in rules.scheduling for bits in c.numbers), rules.operations)
    terms.typical = True
    for t in graph.tensors:
        terms.add(t)
        terms.facts += _facts(t, terms)
    terms.facts += (f"(output {terms.name(build.before_reshapes(t))})" for t in graph.outputs)
    unit = (n for n, where in enumerate(terms.slices.values) if set(where.steps) == {1})
    engine.state([*terms.facts, *settings(options), *(f"(unit-steps {n})" for n in unit)])

    def classes() -> int:  # no rule here equates two tensors, or two goals
        return sum(engine.sizes()[table] for table in _ONE_TO_A_CLASS)

    budget = options.budget(100_000 + 3000 * len(graph.tensors))
    engine.run("analyse", ["analyse"], budget)
    phases = [
        engine.run("fuse", ["analyse", "kernels", "grids", "fusion"], budget, classes=classes),
        engine.run("tile", ["tiling"], budget, classes=classes),
    ]
    engine.run("finish", ["kernels"], None)  # whatever was cut short, each goal can still be met
    return _space(engine, graph, terms, rules), phases


def _facts(t: Tensor, terms: Terms) -> Iterator[str]:
    name = terms.name(t)
    if isinstance(t.op, ir.Scalar | ir.Iota | ir.Size | ir.Blank):
        yield f"(generated {name})"
    if not isinstance(t.op, ir.Input | ir.Weight):
        yield f"(computed {name})"
    if isinstance(t.op, ir.CustomCall):
        yield f"(called {name} {int(t.op.epilogue)})"
    if isinstance(t.op, ir.Scatter):
        yield f"(index-axes {name} {axis_set(t.index_axes, t.args[2].rank)})"
    if build.is_reshape(t):
        yield f"(same-order {name} {terms.name(t.args[0])})"
    if isinstance(t.op, ir.View | ir.Reshape | ir.Gather):
        yield f"(operand {name} {terms.name(t.args[-1])})"
        for j, axis in enumerate(reversed(_leaders(t))):
            yield f"(walks {name} {j} {MAX_RANK if axis is None else t.rank - 1 - axis})"


def _leaders(t: Tensor) -> list[int | None]:
    """For each axis of the last operand, the axis of `t` that it moves with."""
    x = t.args[-1]
    if isinstance(t.op, ir.View):
        return [t.op.map.leader(a) for a in range(x.rank)]
    if isinstance(t.op, ir.Gather):
        return [t.op.axis + a if n > 1 else None for a, n in enumerate(x.shape)]
    kept = {old[0]: new[0] for old, new in reshape_groups(x.shape, t.shape) if len(old) == 1}
    return [kept.get(a) for a in range(x.rank)]


def _space(engine: Engine, graph: Graph, terms: Terms, rules: Rulebook) -> Space:
    tensors = {c: terms.tensors.values[n] for _, (n, _), c in engine.rows(["Named"])}
    numbers: dict[Any, int] = defaultdict(lambda: len(numbers))
    offers: dict[int, list[Offer]] = defaultdict(list)
    layouts = {
        kind: (sorts[0] == "t", 1 + (sorts[0] == "t"), 1 + len(sorts.rstrip("g")))
        for kind, sorts in _OFFERS.items()
    }
    for kind, fields, eclass in engine.rows(_OFFERS):
        has_tensor, start, end = layouts[kind]
        t = tensors.get(fields[1]) if has_tensor else None
        if kind in _RANGES and not all(n in _RANGES[kind] for n in fields[2:end]):
            offer = " ".join(map(str, [kind, *fields[1:end]]))
            where = {rule.name: rule.where for rule in rules.scheduling}[fields[0]]
            raise RuleError(f'{where}: rule "{fields[0]}": ({offer}) is out of range')
        goals = tuple([numbers[c] for c in fields[end:]])
        offers[numbers[eclass]].append(Offer(kind, tuple(fields[start:end]), fields[0], t, goals))
    goals_by_key = {
        (kind, tensors.get(key) if kind in _TENSOR_GOALS else key): numbers[eclass]
        for kind, (key,), eclass in engine.rows([*_TENSOR_GOALS, *_PLAIN_GOALS])
    }
    # E-class ids differ between versions of egglog, so order by content.
    ordered = {n: tuple(sorted(found, key=lambda o: o[:3])) for n, found in offers.items()}
    return Space(graph, ordered, goals_by_key)

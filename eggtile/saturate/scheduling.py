"""The fuse and tile phases: a graph in, every way on offer to compute it out.

`saturate_schedules` states a `Graph` to egglog as terms and facts, runs the fusion rules and then
the tiling rules, and gives a `Space` of goals and offers. No rule here equates two tensors.

For `y = exp(x)` on a matrix, among the offers that it gives are

    Fill y           Grid: over its rows, or its rows and columns, or with plain loops
    Def y, by rows   Apply1, which leaves the goal Use x, by rows
    Use x, by rows   Load
    Loop 4096        Step 1, Step 2, Step 4, ...
"""

from collections.abc import Iterator

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import axis_set, reshape_groups
from eggtile.ir.limits import MAX_RANK
from eggtile.ir.means import is_mean
from eggtile.ir.offers import GOALS, Space
from eggtile.ir.overlaps import overlapping_reads
from eggtile.ir.sized import typical
from eggtile.ir.supports import Supports, share
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.saturate.describer import Describer
from eggtile.saturate.engine import Engine
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.space import read_space
from eggtile.saturate.terms import Terms, settings
from eggtile.targets.instructions import dot_instructions

_SPARSE = 0.1  # the least part of some work that is worth a test to leave out
_SPARSE_AT_TYPICAL_SIZES = 0.02  # the same, where other sizes may have far more


def saturate_schedules(
    graph: Graph, rules: Rulebook, options: Options, engine: Engine | None = None
) -> tuple[Space, list[Phase]]:
    """`engine` is a fresh one for `rules.scheduling`, if the caller has a use for it."""
    engine = engine or Engine(rules.scheduling)
    terms = Terms((bits for c in rules.scheduling for bits in c.numbers), rules.operations)
    terms.typical = True
    supports = Supports()
    for t in graph.tensors:
        terms.add(t)
        terms.facts += (*_facts(t, terms), *_support_facts(t, terms.name(t), supports))
    terms.facts += (f"(output {terms.name(build.before_reshapes(t))})" for t in graph.outputs)
    overlapped = sorted((terms.name(t), k) for t, k in overlapping_reads(set(graph.tensors)))
    terms.facts += (f"(overlapped {name} {k})" for name, k in overlapped)
    Describer(terms, rules.scheduling, graph.outputs).describe(may_add=False)
    unit = (n for n, where in enumerate(terms.slices.values) if set(where.steps) == {1})
    machine = [*settings(options), *_instruction_facts(graph, options)]
    engine.state([*terms.facts, *machine, *(f"(unit-steps {n})" for n in unit)])

    def classes() -> int:  # no rule here equates two tensors, or two goals
        return sum(engine.sizes()[table] for table in ("Named", *GOALS))

    budget = options.budget(100_000 + 3000 * len(graph.tensors))
    engine.run("analyse", ["analyse"], budget)
    phases = [
        engine.run("fuse", ["analyse", "kernels", "grids", "fusion"], budget, classes=classes),
        engine.run("tile", ["tiling"], budget, classes=classes),
    ]
    engine.run("finish", ["kernels"], None)  # whatever was cut short, each goal can still be met
    return read_space(engine, graph, terms, rules, options), phases


def _instruction_facts(graph: Graph, options: Options) -> list[str]:
    """Only those that some product could ask for, as each fact takes time to state."""
    products = (t for t in graph.tensors if isinstance(t.op, ir.Matmul))
    factors = {tuple(x.dtype.name for x in t.args) for t in products}
    return [
        f'(dot-instruction "{dot.name}" "{x}" "{y}" "{dot.math}")'
        for dot in dot_instructions(options.target).values()
        for x, y in dot.factors
        if (x, y) in factors
    ]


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
    if is_mean(t):
        yield f"(mean {name})"
    if build.is_reshape(t):
        yield f"(same-order {name} {terms.name(t.args[0])})"
    if isinstance(t.op, ir.View | ir.Reshape | ir.Gather):
        yield f"(operand {name} {terms.name(t.args[-1])})"
        for j, axis in enumerate(reversed(_leaders(t))):
            yield f"(walks {name} {j} {MAX_RANK if axis is None else t.rank - 1 - axis})"


def _support_facts(t: Tensor, name: str, supports: Supports) -> Iterator[str]:
    least = _SPARSE_AT_TYPICAL_SIZES if any(a.varies for a in t.args) else _SPARSE
    if share(supports.idle_terms(t), t) >= least:
        yield f"(masked {name})"
    filling = supports.filling(t) if isinstance(t.op, ir.Map | ir.Cast) else None
    if filling and least <= share(filling[1], t) < 1:
        yield f"(filled {name})"


def _leaders(t: Tensor) -> list[int | None]:
    """For each axis of the last operand, the axis of `t` that it moves with."""
    x = t.args[-1]
    if isinstance(t.op, ir.View):
        return [t.op.map.leader(a) for a in range(x.rank)]
    if isinstance(t.op, ir.Gather):
        return [t.op.axis + a if typical(n) > 1 else None for a, n in enumerate(x.shape)]
    kept = {old[0]: new[0] for old, new in reshape_groups(x.shape, t.shape) if len(old) == 1}
    return [kept.get(a) for a in range(x.rank)]

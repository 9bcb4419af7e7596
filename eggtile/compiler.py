"""The pipeline: a graph in, machine code out."""

from dataclasses import replace

from eggtile.backends.llvm.module import generate
from eggtile.describe import describe
from eggtile.extract.algebra import choose_graph
from eggtile.extract.plan import choose_plan
from eggtile.extract.schedule import Plan
from eggtile.ir.graph import Graph
from eggtile.ir.tensor import Input
from eggtile.ir.weights import fold_constants, recipe_graph
from eggtile.options import Options
from eggtile.runtime.compiled import Compiled, Spec
from eggtile.saturate.algebra import saturate_algebra
from eggtile.saturate.rulebook import rulebook
from eggtile.saturate.scheduling import saturate_schedules
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import run_passes
from eggtile.tiles.panels import PANELS
from eggtile.tiles.passes import COMMON


def compile_graph(written: Graph, options: Options) -> Compiled:
    rules = rulebook(options.rules, options.disable, options.math)
    forms, early = saturate_algebra(written.numbered(), rules, options)
    graph, algebra = choose_graph(forms, options.target)
    space, late = saturate_schedules(fold_constants(graph), rules, options)
    plan = choose_plan(space, options)
    compiled = compile_plan(plan, written, options)
    return replace(compiled, report=describe(plan, algebra, [*early, *late], options.target))


def compile_plan(plan: Plan, written: Graph, options: Options) -> Compiled:
    module = run_passes(lower(plan, options.target), [*COMMON, PANELS])
    return Compiled(
        options.target,
        options.threads,
        tuple(Spec(t.op.name, t.shape, t.dtype) for t in written.inputs if isinstance(t.op, Input)),
        tuple(Spec(str(n), t.shape, t.dtype) for n, t in enumerate(written.outputs)),
        generate(module),
        recipe_graph([b.recipe for b in module.weights if b.recipe], written.constants),
        {},
    )

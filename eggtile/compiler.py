"""The pipeline: a graph in, machine code out."""

from dataclasses import replace

from eggtile.backends.llvm.module import generate
from eggtile.describe import describe
from eggtile.errors import OutOfMemory, located
from eggtile.extract.algebra import choose_graph
from eggtile.extract.plan import Planner
from eggtile.extract.schedule import Plan
from eggtile.extract.tune import Runnable, Tuning, tune
from eggtile.ir.graph import Graph
from eggtile.ir.offers import Space
from eggtile.ir.signature import Traced
from eggtile.ir.weights import fold_constants, recipe_graph
from eggtile.options import Options
from eggtile.runtime.compiled import Compiled, specs
from eggtile.runtime.memory import shortage
from eggtile.runtime.program import Program
from eggtile.saturate.algebra import saturate_algebra
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import rulebook
from eggtile.saturate.scheduling import saturate_schedules
from eggtile.tiles.cpu import cpu_passes
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import run_passes


def compile_program(traced: Traced, options: Options) -> Compiled:
    def load(plan: Plan) -> Runnable:
        return Program(emit(plan, traced.graph, options), replace(traced, checks=()))._run

    samples = (*traced.graph.inputs, *traced.graph.outputs)
    if options.tune and (lack := shortage(sum(t.nbytes for t in samples))):
        raise OutOfMemory(located(f"cannot tune, which runs the program: {lack}"))
    space, algebra, phases = explore(traced.graph, options)
    planner = Planner(space, options)
    plan, tuning = tune(planner, load, options.tune) if options.tune else (planner.plan(), Tuning())
    report = describe(plan, algebra, phases, tuning, options.target)
    return replace(emit(plan, traced.graph, options), report=report)


def explore(written: Graph, options: Options) -> tuple[Space, list[str], list[Phase]]:
    """The schedules on offer for the graph's cheapest form, and the rules that gave that form."""
    rules = rulebook(options.rules, options.disable, options.math)
    forms, early = saturate_algebra(written.numbered(), rules, options)
    graph, algebra = choose_graph(forms, options.target)
    space, late = saturate_schedules(fold_constants(graph), rules, options)
    return space, algebra, [*early, *late]


def emit(plan: Plan, written: Graph, options: Options) -> Compiled:
    module = run_passes(lower(plan, options.target), cpu_passes(options.target))
    weights = recipe_graph([b.recipe for b in module.weights if b.recipe], written.constants)
    inputs, outputs = specs(written.inputs), specs(written.outputs)
    return Compiled(options.target, options.threads, inputs, outputs, generate(module), weights, {})

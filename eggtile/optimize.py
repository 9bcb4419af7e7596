"""The pipeline: an expression in, machine code out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

from eggtile.backends.cuda import module as cuda
from eggtile.backends.llvm import module as llvm
from eggtile.errors import NotForced, OutOfMemory, located
from eggtile.extract.accuracy.guards import gather_guards
from eggtile.extract.algebra import choose_graph
from eggtile.extract.describe import describe
from eggtile.extract.forcing import require_forced
from eggtile.extract.plan import Planner
from eggtile.extract.schedule import Plan
from eggtile.extract.tune import Runnable, Tuning, tune
from eggtile.frontends import trace_expression
from eggtile.ir.factors import multiplied_in_order
from eggtile.ir.graph import Graph
from eggtile.ir.offers import Space
from eggtile.ir.serialize import constant_values, strip_constants
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Tensor
from eggtile.ir.weights import fold_constants, recipe_graph
from eggtile.operation import Operation
from eggtile.options import MEMORY_LIMIT, Options, Paths, Schedule
from eggtile.process import collector, headroom
from eggtile.runtime import cache
from eggtile.runtime.compiled import Compiled, Variant, specs
from eggtile.runtime.memory import shortage
from eggtile.runtime.program import Program, program_for
from eggtile.runtime.weights import Weights
from eggtile.saturate.phase import Phase
from eggtile.saturate.rulebook import rulebook
from eggtile.saturate.sandbox import runaway
from eggtile.stats import Clock, stats
from eggtile.targets import Target
from eggtile.tiles.cpu import cpu_passes
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import Pass, run_passes
from eggtile.tiles.passes import SETTLE_TESTS
from eggtile.tools.explain import Origin
from eggtile.variants import ranges


def optimize(
    expr: object,
    target: str | PathLike[str] | Target = "host",
    *,
    rules: Paths = (),
    disable: str | Iterable[str] = (),
    math: str = "reorder",
    tune: float = 0,
    threads: int | None = None,
    node_limit: int | None = None,
    time_limit: float = 30,
    memory_limit: int = MEMORY_LIMIT,
    operations: Operation | Iterable[Operation] = (),
    force: str | Iterable[str] = (),
    schedule: Schedule | None = None,
) -> Program:
    """Compile one expression, a tuple or a mapping of them. Results come back alike.

    `rules` are paths of more rule files. `disable` names rules, or the groups "algebra", "fusion"
    and "tiling". `math` is "exact", "reorder" or "fast". `tune` is seconds to spend measuring.
    `node_limit` and `time_limit` bound each phase of saturation, and `memory_limit` the bytes that
    it may take with your rules. `operations` are your own kernels, for your rules to use. `force`
    names rules to use whatever they cost, and `schedule` overrides the choice of kernels by number.
    """
    options = Options(
        target,
        rules=rules,
        disable=disable,
        math=math,
        tune=tune,
        threads=threads,
        node_limit=node_limit,
        time_limit=time_limit,
        memory_limit=memory_limit,
        operations=operations,
        force=force,
        schedule=schedule,
    )
    with headroom.Needed("compiling"):
        traced = [trace_expression(expr)]
        del expr  # unless the caller keeps it, each constant is then freed as soon as it is packed
        return compile_traced(traced.pop(), options)


def compile_traced(traced: Traced, options: Options, weights: Weights | None = None) -> Program:
    """`weights` stands in for the graph's constants."""
    weights = weights or Weights(constant_values(traced.graph))
    if not options.tune:  # code does not depend on their values
        traced = replace(traced, graph=strip_constants(traced.graph))
    sizes = [*sorted(str(need.margin) for need in traced.requirements), str(traced.typical)]
    key = cache.key(str(traced.graph), *sizes, str(options), "tuned" if options.tune else "")
    cacheable = not options.operations  # their code comes from Python, which no key can stand for
    compiled = cache.get(key) if cacheable else None
    if compiled is None or compiled.report["stats"]["tuning"]["budget"] < options.tune:
        with headroom.Needed("compiling", headroom.COMPILER), collector.paused():
            compiled = compile_program(traced, options)
        if cacheable and runaway.reproducible(compiled.report["stats"]["phases"]):
            cache.put(key, compiled)
    if any(code.misfits and weights.satisfy_any(code.misfits) for code in compiled.versions):
        return compile_traced(traced, options.unguarded(), weights)
    runaway.warn(compiled.report["stats"]["phases"])
    return program_for(compiled, traced, Origin(traced, options), weights)


def compile_program(traced: Traced, options: Options) -> Compiled:
    """With named dimensions, a variant for each range of sizes."""
    if not traced.graph.dimensions:
        return compile_graph(traced, traced.graph, options)
    variants = []
    for limits, sizes in ranges(traced, options.target):
        graph = traced.graph.resized(sizes.of)
        try:
            compiled = compile_graph(traced, graph, options)
        except NotForced:
            if not limits:
                raise
            continue  # a later range takes these sizes, so that what was forced runs at them too
        typical = ", ".join(f"{name} = {size}" for name, size in sizes.typical.items())
        variants.append(
            Variant(limits, replace(compiled, report=compiled.report | {"typical": typical}))
        )
    return replace(variants[-1].compiled, variants=tuple(variants[:-1]))


def compile_graph(traced: Traced, graph: Graph, options: Options) -> Compiled:
    """`graph` is the traced one, with typical sizes for any named dimensions."""

    def load(plan: Plan) -> Runnable:
        names = tuple(map(str, range(len(plan.graph.outputs))))  # its checks are results too
        bare = replace(traced, names=names, checks=(), requirements=())
        return program_for(emit(plan, traced.graph, options), bare)

    samples = (*graph.inputs, *graph.outputs)
    if options.tune and (lack := shortage(sum(t.nbytes for t in samples))):
        raise OutOfMemory(located(f"cannot tune, which runs the program: {lack}"))
    clock = Clock()
    space, algebra, phases, misfits = _explore(graph, options, clock)
    runaway.refuse_forced(options.force, phases)
    with clock.step("search"):
        planner = Planner(space, options)
        plan, tuning = (
            tune(planner, load, options.tune) if options.tune else (planner.plan(), Tuning())
        )
    require_forced(options.force, algebra, plan)
    report = describe(plan, algebra, options.target)
    compiled = emit(plan, traced.graph, options, clock)
    guarded = len(compiled.outputs) > len(graph.outputs)
    report |= {"guarded": guarded, "stats": stats(plan, algebra, phases, tuning, clock)}
    tests = recipe_graph(misfits, traced.graph.constants) if misfits else None
    return replace(compiled, report=report, guarded=guarded, misfits=tests)


class _Explored(NamedTuple):
    space: Space
    algebra: list[str]
    phases: list[Phase]
    misfits: list[Tensor]  # the guards on constants


def explore(written: Graph, options: Options) -> tuple[Space, list[str], list[Phase]]:
    """The schedules on offer for the graph's cheapest form that needs no guard, and the rules that
    gave that form. Any plan of them makes a whole program."""
    return _explore(written, options.unguarded(), Clock())[:3]


def _explore(written: Graph, options: Options, clock: Clock) -> _Explored:
    with clock.step("algebra_saturation"):
        rules = rulebook(
            options.rules, options.disable, options.math, options.operations, options.force
        )
        early = runaway.saturate("algebra", written.numbered(), rules, options)
    with clock.step("algebra_extraction"):
        graph, algebra = choose_graph(early.result, options.target, options.force, options.guards)
        graph, misfits = gather_guards(graph, len(written.outputs))
        graph = graph if options.math == "fast" else multiplied_in_order(graph)
        graph = fold_constants(graph, bool(options.target.gpu))
    with clock.step("schedule_saturation"):
        late = runaway.saturate("schedule", graph, early.rules, options)
    return _Explored(late.result, algebra, [*early.phases, *late.phases], misfits)


def passes(target: Target) -> Sequence[Pass]:
    return [SETTLE_TESTS] if target.gpu else cpu_passes(target)


def emit(plan: Plan, written: Graph, options: Options, clock: Clock | None = None) -> Compiled:
    target, clock = options.target, clock or Clock()
    with clock.step("lowering"):
        module = run_passes(lower(plan, target), passes(target))
    with clock.step("code_generation"):
        executable = cuda.generate(module) if target.gpu else llvm.generate(module)
    weights = recipe_graph([b.recipe for b in module.weights if b.recipe], written.constants)
    guard = plan.graph.outputs[len(written.outputs) :]
    inputs, outputs = specs(written.inputs), specs([*written.outputs, *guard])
    return Compiled(target, options.threads, inputs, outputs, executable, weights, {})

"""A traced program's code, from the cache or else from the pipeline, and what it was made from."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from eggtile.backends.choice import backend_for
from eggtile.blocks.compiler import ControlCompiler
from eggtile.blocks.reports import with_loops, with_origins
from eggtile.blocks.typical import Unbounded
from eggtile.errors import NotForced
from eggtile.ir.graph import Graph
from eggtile.ir.serialize import constant_values, strip_constants
from eggtile.ir.signature import Traced
from eggtile.ir.sized import Assumptions
from eggtile.options import Options
from eggtile.pipeline import Compiler
from eggtile.process import collector, forks, headroom
from eggtile.runtime import cache
from eggtile.runtime.compiled import Compiled, Variant
from eggtile.runtime.launchers import Launcher
from eggtile.runtime.loader import load
from eggtile.runtime.weights import Weights
from eggtile.saturate.sandbox import runaway
from eggtile.variants import ranges


@dataclass(frozen=True)
class Compilation:
    """All that it takes to run a program, to save it, or to compile it again."""

    traced: Traced  # with its constants stripped
    options: Options
    compiled: Compiled
    weights: Weights  # which has the constants
    # Of a loaded program: the options as its file gave them, and the name and arity of each custom
    # op whose Python is not here.
    asked: dict[str, Any] | None = None
    absent: Mapping[str, int] = field(default_factory=dict)

    def load(self) -> Launcher:
        return load(self.compiled, self.traced, self.weights, lambda: self.unguarded.load())

    @forks.cached_property
    def unguarded(self) -> "Compilation":
        """What stands in when a guard fails. The user's choices were made for other kernels."""
        options = self.options.unguarded()
        options.force, options.schedule, options.tune = (), {}, 0.0
        if self.absent:
            options.rules, options.disable = (), ()
        return compile_cached(self.traced, options, self.weights)


def compiler_for(options: Options) -> Compiler:
    return Compiler(options, backend_for(options.target))


def compile_cached(traced: Traced, options: Options, weights: Weights | None = None) -> Compilation:
    """`weights` stands in for the graph's constants."""
    weights = weights or Weights(constant_values(traced.graph))
    if not all(step.call.is_repeatable for step in traced.graph.steps):
        options = options.unguarded()  # as a call that fails a guard is made again
    stripped = replace(traced, graph=strip_constants(traced.graph))
    key = _key(stripped, options)
    cacheable = not options.operations  # their code comes from Python, which no key can stand for
    compiled = cache.get(key) if cacheable else None
    if compiled is None or compiled.report.stats.tuning.budget < options.tune:
        with headroom.Needed("compiling", headroom.COMPILER), collector.paused():
            # Only tuning, which runs the code, needs the constants' values.
            compiled = _compile_variants(traced if options.tune else stripped, options)
        if cacheable and runaway.reproducible(compiled.report.stats.phases):
            cache.put(key, compiled)
    if any(code.misfits and weights.satisfy_any(code.misfits) for code in compiled.versions):
        return compile_cached(traced, options.unguarded(), weights)
    runaway.warn(compiled.report.stats.phases)
    return Compilation(stripped, options, compiled, weights)


def large_sizes(traced: Traced, options: Options) -> Assumptions:
    """Those of the last variant."""
    if not traced.graph.dimensions:
        return Assumptions({}, {})
    return ranges(traced, backend_for(options.target).work_scale)[-1].assumptions


def at_large_sizes(traced: Traced, options: Options) -> Graph:
    """The graph as the last variant's algebra sees it. With control, its blocks side by side."""
    graph, assumed = traced.graph, large_sizes(traced, options)
    if graph.has_control:
        compiler = compiler_for(options)
        graph = compiler.rewrite_loops(graph.numbered(), assumed).graph
        if graph.has_control:
            return ControlCompiler(compiler, traced, graph, assumed).blocks_graph()
        lines = {str(n): t.line for n, t in enumerate(traced.graph.tensors)}
        graph = graph.relined(lambda n, t: lines.get(t.line, t.line))
    return graph.resized(assumed.of) if graph.dimensions else graph


def compile_variant(traced: Traced, options: Options, assumed: Assumptions) -> Compiled:
    """For one range of sizes."""
    compiler, graph = compiler_for(options), traced.graph
    if not graph.has_control:
        return compiler.compile(traced, graph.resized(assumed.of) if graph.dimensions else graph)
    loops = compiler.rewrite_loops(graph.numbered(), assumed)
    runaway.refuse_forced(options.force, loops.phases)
    compiler.test_users_loop_rules(graph, assumed, loops)
    rest = copy.copy(options)
    rest.force = tuple(name for name in options.force if name not in loops.used)
    if loops.graph.has_control:
        try:
            blocks = ControlCompiler(compiler_for(rest), traced, loops.graph, assumed, loops.tiled)
            compiled = blocks.compile()
        except Unbounded:  # a schedule stores some of a lifted loop, whose count has no bound
            if not (suspects := set(loops.used) - {*options.force, *options.disable}):
                raise
            rest.force, rest.disable = options.force, (*options.disable, *sorted(suspects))
            return compile_variant(traced, rest, assumed)
    else:
        compiled = compiler_for(rest).compile(traced, loops.graph.resized(assumed.of))
        compiled = replace(compiled, report=with_origins(compiled.report, loops.graph.tensors))
    report = with_loops(compiled.report, loops, compiler.watch.seconds["loops"])
    return replace(compiled, report=report)


def _key(traced: Traced, options: Options) -> str:
    sizes = [*sorted(str(need.margin) for need in traced.requirements), str(traced.typical)]
    program = str(traced.graph), str(traced.donated), str(traced.strides)
    return cache.key(*program, *sizes, str(options), "tuned" if options.tune else "")


def _compile_variants(traced: Traced, options: Options) -> Compiled:
    """With named dimensions, a variant for each range of sizes."""
    if not traced.graph.dimensions:
        return compile_variant(traced, options, Assumptions({}, {}))
    variants = []
    for limits, assumed in ranges(traced, backend_for(options.target).work_scale):
        try:
            compiled = compile_variant(traced, options, assumed)
        except NotForced:
            if not limits:
                raise
            continue  # a later range takes these sizes, so that what was forced runs at them too
        typical = ", ".join(f"{name} = {size}" for name, size in assumed.typical.items())
        report = replace(compiled.report, typical=typical)
        variants.append(Variant(limits, replace(compiled, report=report)))
    *limited, general = variants
    return replace(general.compiled, variants=tuple(limited))

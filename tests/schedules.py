"""Running a program under a random legal schedule, in the tile interpreter and as machine code."""

import random
from dataclasses import replace

from eggtile import Program, Target
from eggtile.backends.choice import backend_for
from eggtile.compilation import Compilation, compiler_for
from eggtile.extract.model import lognormal
from eggtile.ir.serialize import constant_values, strip_constants
from eggtile.options import Options
from eggtile.runtime.loader import load
from eggtile.runtime.weights import Weights
from eggtile.tiles.interpret import interpret


def odd_options(seed, math, name="host"):
    """A machine with tiny caches and cheap threads, so that small programs get every schedule."""
    pick = random.Random(seed).choice
    shape = {"vector_bytes": pick([16, 32, 64]), "registers": pick([16, 32])}
    target = Target(name).replace(
        **(shape if name == "host" else {}),
        l1=pick([256, 32768]),
        l2=pick([1024, 16384]),
        cores=4,
        rates={"launch": pick([1, 100])},
    )
    return Options(target, math=math, threads=pick([1, 2, 3]))


def estimates_for(target):
    return backend_for(target).estimates(target)


def space_for(graph, options):
    """The schedules on offer for the graph's cheapest form that needs no guard."""
    compiler = compiler_for(options.unguarded())
    return compiler.offer(compiler.rewrite(graph))[0]


def plan_for(traced, options, seed=None, sizes=None):
    """The best plan, or a random one. `sizes` are for any named dimensions."""
    space = space_for(traced.graph.resized(sizes.of) if sizes else traced.graph, options)
    noise = None if seed is None else lognormal(seed, 1.5)
    return compiler_for(options).planner(space, noise, traced.donated, traced.strides).plan()


def program_of(compiled, traced):
    """A `Program` around code that a test has made."""
    weights = Weights(constant_values(traced.graph))
    stripped = replace(traced, graph=strip_constants(traced.graph))
    return Program(Compilation(stripped, Options(compiled.target), compiled, weights))


def interpreted(plan, traced, options, inputs):
    module = compiler_for(options).lower(plan, verify=True)
    outputs = zip(interpret(module, inputs), traced.graph.outputs, strict=True)
    return [flat.reshape(t.shape) for flat, t in outputs][: len(traced.names)]


def compiled(plan, traced, options, inputs):
    return load(compiler_for(options).emit(plan, traced.graph), traced).run(*inputs)

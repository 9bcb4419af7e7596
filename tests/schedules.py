"""Running a program under a random legal schedule, in the tile interpreter and as machine code."""

import random

from eggtile import Program, Target
from eggtile.extract.model import lognormal
from eggtile.extract.plan import Planner
from eggtile.optimize import emit, explore, passes
from eggtile.options import Options
from eggtile.tiles.interpret import interpret
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import run_passes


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


def plan_for(traced, options, seed=None):
    """The best plan, or a random one."""
    space, _, _ = explore(traced.graph, options)
    return Planner(space, options, None if seed is None else lognormal(seed, 1.5)).plan()


def interpreted(plan, traced, options, inputs):
    module = run_passes(lower(plan, options.target), passes(options.target), verify=True)
    outputs = zip(interpret(module, inputs), traced.graph.outputs, strict=True)
    return [flat.reshape(t.shape) for flat, t in outputs][: len(traced.names)]


def compiled(plan, traced, options, inputs):
    return Program(emit(plan, traced.graph, options), traced)._run(*inputs)

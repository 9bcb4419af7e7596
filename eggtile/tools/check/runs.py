"""Running a plan, or an operation's code, and comparing what it gives with NumPy."""

import copy
import itertools
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eggtile.backends.choice import backend_for
from eggtile.claims.judge import beyond_rounding
from eggtile.claims.semantics import Evaluated, RealSemantics
from eggtile.claims.sizes import work
from eggtile.claims.values import Data, Sampler, leaves
from eggtile.claims.wording import array, number, spell
from eggtile.compilation import compiler_for
from eggtile.errors import Error
from eggtile.extract.narrowing import narrow_products
from eggtile.extract.schedule import Plan
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import NDArray
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.signature import Traced
from eggtile.ir.sized import all_fixed
from eggtile.ir.tensor import Tensor
from eggtile.ir.weights import fold_constants
from eggtile.options import Options
from eggtile.runtime.loader import load
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.scheduling import saturate_schedules
from eggtile.targets import Target
from eggtile.targets.target import obstacle
from eggtile.tiles.interpret import interpret
from eggtile.tools.check.verdict import Verdict


class Case(NamedTuple):
    graph: Graph
    options: Options


class Fault(Exception):
    """Its arguments are the lines that describe it."""


def forcing(options: Options, names: Sequence[str]) -> Options:
    options = copy.copy(options)
    options.force, options.time_limit = tuple(names), 10
    return options


def graph_of(roots: Sequence[Tensor]) -> Graph:
    return Graph.of([t for t in leaves(roots) if isinstance(t.op, ir.Input)], roots)


def folded(case: Case) -> Graph:
    """Its graph as the fusion rules would be given it, were there no algebra."""
    graph = fold_constants(case.graph, backend_for(case.options.target).keeps_weights_narrow)
    return narrow_products(graph, case.options)


def compare(plan: Plan, case: Case, rng: random.Random) -> str:
    """Run the plan, and say how. It raises a `Fault` if the results are not NumPy's."""
    graph, target = case.graph, case.options.target
    compiler = compiler_for(case.options)
    module = compiler.lower(plan, verify=True)
    # The interpreter goes first, as it stops where machine code would crash.
    ways: list[Callable[[list[NDArray]], Sequence[NDArray]]] = [partial(interpret, module)]
    how = f"interpreted for {target.name}"
    # A named GPU is only interpreted, so that a verdict does not depend on which one is here.
    if target.name == "cuda" if compiler.backend.on_device else not obstacle(target):
        traced = Traced(graph, "tuple", tuple(map(str, range(len(graph.outputs)))))
        launcher = load(compiler.emit(plan, graph), traced)
        ways.append(lambda inputs: launcher.run(*inputs))
        how = f"compiled for {target.name}"
    generator = np.random.default_rng(rng.getrandbits(64))
    for style in ("normal", "wide") if work(graph.outputs) < 2**20 else ("normal",):
        data = Sampler(generator).data([*graph.inputs, *graph.outputs], style)
        data |= {t: t.op.value for t in data if isinstance(t.op, ir.Constant)}
        with np.errstate(all="ignore"):
            for way in ways if style == "normal" else ways[-1:]:
                for t, got in zip(graph.outputs, way([data[t] for t in graph.inputs]), strict=True):
                    _require_close(t, got.reshape(t.shape), data, generator)
    return how


def _require_close(t: Tensor, got: NDArray, data: Data, rng: np.random.Generator) -> None:
    want = RealSemantics(False, native=True)(t, data)
    nothing = np.zeros(all_fixed(t.shape), bool)
    ran = Evaluated(got.astype(want.array.dtype), want.undefined, nothing)
    found = beyond_rounding(
        want, ran, lambda: (RealSemantics(False, rng, native=True)(t, data), ran)
    )
    if found.wrong.any():
        index = tuple(map(int, np.argwhere(found.wrong)[0]))
        values = ", ".join(
            f"{x.line} = {array(data[x])}" for x in leaves([t]) if data[x].size <= 16
        )
        a, b = (number(np.asarray(x[index]).astype(t.dtype)) for x in (found.left, found.right))
        difference = f"at {list(index)} NumPy gives {a}, the kernel {b}"
        raise Fault(f"{values}: {difference}" if values else difference)


def described(error: Exception, case: Case) -> list[str]:
    cause = str(error) if isinstance(error, Error) else f"the compiler fails: {error!r}"
    lines = error.args if isinstance(error, Fault) else [cause]
    types = ", ".join(f"{t.line} is {t.type}" for t in leaves(case.graph.outputs))
    program = ", ".join(map(spell, case.graph.outputs))
    return [*lines, f"in {program}, where {types}, for a target like {case.options.target.name}"]


def check_code(verdict: Verdict, rights: Sequence[Tensor], rules: Rulebook, seed: int) -> Verdict:
    """Run the code of the operations in these right sides, against their NumPy meaning."""
    rule, rng = verdict.rule, random.Random(str(seed))
    targets = [Target("host")]
    with suppress(Error):
        targets.append(Target("cuda"))
    commands = tuple(c for c in rules.scheduling if c.built_in or not c.name)
    runs = []
    some = [rights[n * (len(rights) - 1) // 7] for n in range(8)]
    for right, target in itertools.product(dict.fromkeys(some), targets):
        calls = [
            (t, t.op)
            for t in postorder([right], lambda t: t.args)
            if isinstance(t.op, ir.CustomCall)
        ]
        backend = backend_for(target)
        if any(
            op.operation._seconds(t.operand_types, backend.language) == np.inf for t, op in calls
        ):
            continue
        epilogue = any(op.epilogue for _, op in calls) and rng.randrange(2)
        graph = graph_of([build.map_("add", right, right) if epilogue else right])
        case = Case(graph, forcing(Options(target), ["operation-epilogue"]))
        try:
            book = replace(rules, scheduling=commands)
            space, _ = saturate_schedules(folded(case), book, case.options)
            runs.append(compare(compiler_for(case.options).planner(space).plan(), case, rng))
        except (Fault, Error) as error:
            lines = described(error, case)
            return Verdict(
                rule, "false", [*lines, "the rule holds, but its operation's code fails"]
            )
    if not runs:
        return Verdict(
            rule, "not exercised", ["it holds, but its operation has no code that runs here"]
        )
    ran = f"its code matched NumPy in {len(runs)} ({'; '.join(dict.fromkeys(runs))})"
    return Verdict(rule, "passed", [f"{verdict.lines[0]}, and {ran}"])

"""Checking a fusion or tiling rule, or an operation's code: force it, and run the result."""

import copy
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from eggtile.check.judge import beyond_rounding
from eggtile.check.meaning import Reals, Value
from eggtile.check.patterns import Library, subterms
from eggtile.check.programs import stock
from eggtile.check.search import Search, settings, work
from eggtile.check.values import Data, Sampler, leaves
from eggtile.check.verdict import Verdict, array, counted, number, spell
from eggtile.errors import Error
from eggtile.extract.plan import Planner
from eggtile.extract.schedule import Plan
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import NDArray, kind
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.offers import Space
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Tensor
from eggtile.ir.weights import fold_constants
from eggtile.optimize import emit, passes
from eggtile.options import Options
from eggtile.runtime.program import Program
from eggtile.saturate.probe import Tally
from eggtile.saturate.reader import Command
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.scheduling import saturate_schedules
from eggtile.targets import Target
from eggtile.targets.target import obstacle
from eggtile.tiles.interpret import interpret
from eggtile.tiles.lower import lower
from eggtile.tiles.manager import run_passes

_RUNS = 4  # of a user's rule. A built-in one has one, as the test suite runs each in many more.
_PLANS = 24  # that are tried for one rule
_CRAMPED = (("l1", 1024), ("l2", 16384), ("l3", 65536))  # so that small arrays count as large


class Case(NamedTuple):
    graph: Graph
    options: Options


class Fault(Exception):
    """Its arguments are the lines that describe it."""


class Schedules:
    def __init__(self, rules: Rulebook, seed: int) -> None:
        self.rules, self.seed = rules, seed
        self.library = Library(rules.scheduling)
        self.spaces: dict[tuple[Case, tuple[Command, ...]], tuple[Space, set[str]]] = {}
        self.runs: dict[str, list[str]] = defaultdict(list)  # how each built-in rule has been run

    def check(self, rule: Command) -> Verdict:
        rng = random.Random(f"{self.seed} {rule.name}")
        runs = self.runs[rule.name] if rule.built_in else []
        offers, plans, fired = self.makes_offers(rule), 0, False
        for case in self.cases(rule, rng):
            if len(runs) >= (1 if rule.built_in else _RUNS) or plans >= _PLANS:
                break
            try:
                space, matched = self.explore(case, rule)
                if rule.name not in matched:
                    continue
                fired, plans = True, plans + 1
                forced = [rule.name] if offers else self.readers(rule)
                plan = Planner(space, _forcing(case.options, forced)).plan()
                used = {name for launch in plan.launches for name in launch.kernel.rules}
                if offers and rule.name not in used:
                    continue
                how = compare(plan, case, rng)
            except Exception as error:  # a false offer may break any later stage
                return Verdict(rule, "false", _described(error, case))
            for other in self.rules.scheduling if rule.built_in else ():
                if other.name in (used if self.makes_offers(other) else matched):
                    self.runs[other.name].append(how)
            runs += [how] * (not rule.built_in)
        if runs:
            verb = "was forced" if offers else "fired"
            ways = "; ".join(dict.fromkeys(runs))
            ran = f"{verb} in {counted(len(runs), 'program')} that matched NumPy ({ways})"
            return Verdict(rule, "passed", [ran])
        cause = "it matched, but no kernel could use what it offers"
        return Verdict(rule, "not exercised", [cause if fired else "it matched no program tried"])

    def makes_offers(self, rule: Command) -> bool:
        """Whether a kernel can be made to use it. The rest derive facts, or cannot be avoided."""
        if rule.ruleset in ("", "analyse", "kernels"):
            return False
        return f'"{rule.name}"' in subterms(self.library.actions[rule])

    def readers(self, rule: Command) -> list[str]:
        """The rules that make offers from a user's facts."""
        others = () if rule.built_in else filter(self.makes_offers, self.rules.scheduling)
        return [other.name for other in others if rule in self.library.needs(other)]

    def cases(self, rule: Command, rng: random.Random) -> Iterator[Case]:
        """Programs made from its pattern, in turn with common ones."""
        text = " ".join(
            t for r in (rule, *self.library.needs(rule)) for f in r.facts for t in f.egglog
        )
        machine = "host" if obstacle(Target("x86-64-v3")) else "x86-64-v3"
        cpu = [settings(machine, _CRAMPED, 2, "fast")]
        gpu = [settings("cuda-sm90", (("cores", 4), ("l2", 16384)), 1, "fast")]
        for_gpu = '(= (target "gpu") 1)' in text or "mma" in text or "supports" in text
        targets = gpu + cpu if for_gpu else cpu + gpu
        common = (Case(graph, options) for options in targets for graph in stock())
        if rule.built_in:
            yield from common
        made = Search(self.library, rule, rng, folded=True).candidates(2 * _PLANS)
        own = (Case(_around(c.roots, rng), c.options) for c in made if c.roots)
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(own, common)))

    def explore(self, case: Case, rule: Command) -> tuple[Space, set[str]]:
        """With the built-in rules, this one, and those of the user's that it works with."""
        helpers = [] if rule.built_in else [rule, *self.library.needs(rule)]
        for reader in self.rules.scheduling if helpers else ():
            if reader.name in self.readers(rule) * (not self.makes_offers(rule)):
                helpers += [reader, *self.library.needs(reader)]
        theirs = tuple(dict.fromkeys(r for r in helpers if not r.built_in))
        if (case, theirs) not in self.spaces:
            hidden = {r.name for r in theirs}
            commands = tuple(
                c
                for c in self.rules.scheduling
                if not c.name or c in theirs or (c.built_in and c.name not in hidden)
            )
            engine, graph = (
                Tally(commands),
                fold_constants(case.graph, bool(case.options.target.gpu)),
            )
            options = _forcing(case.options, ())
            space, _ = saturate_schedules(
                graph, replace(self.rules, scheduling=commands), options, engine
            )
            self.spaces[case, theirs] = space, set(engine.matches)
        return self.spaces[case, theirs]


def _forcing(options: Options, names: Sequence[str]) -> Options:
    options = copy.copy(options)
    options.force, options.time_limit = tuple(names), 10
    return options


def graph_of(roots: Sequence[Tensor]) -> Graph:
    return Graph.of([t for t in leaves(roots) if isinstance(t.op, ir.Input)], roots)


def _around(roots: Sequence[Tensor], rng: random.Random) -> Graph:
    """A program that reads these, as fusion needs a reader and tiling needs work to do."""
    outputs = []
    for t in roots:
        readers = [build.map_("add", t, t), t] if t.args else [build.map_("add", t, t)]
        if t.rank and kind(t.dtype) != "b":
            weights = Tensor(ir.Input("weights"), (), (t.shape[-1], 19), t.dtype, "weights")
            readers += [build.reduce("add", t, [t.rank - 1])]
            readers += [build.matmul(t, weights)] if t.rank > 1 and len(roots) == 1 else []
        outputs.append(rng.choice(readers))
    return graph_of(outputs)


def compare(plan: Plan, case: Case, rng: random.Random) -> str:
    """Run the plan, and say how. It raises a `Fault` if the results are not NumPy's."""
    graph, target = case.graph, case.options.target
    module = run_passes(lower(plan, target), passes(target), verify=True)
    ways = [partial(interpret, module)]  # first, as it stops where machine code would crash
    how = f"interpreted for {target.name}"
    if target.name == "cuda" if target.gpu else not obstacle(target):
        traced = Traced(graph, "tuple", tuple(map(str, range(len(graph.outputs)))))
        program = Program(emit(plan, graph, case.options), traced)
        ways.append(partial(lambda inputs: program._run(*inputs)))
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
    want = Reals(False, native=True)(t, data)
    nothing = np.zeros(t.shape, bool)
    ran = Value(got.astype(want.array.dtype), want.undefined, nothing)
    found = beyond_rounding(want, ran, lambda: (Reals(False, rng, native=True)(t, data), ran))
    if found.wrong.any():
        index = tuple(map(int, np.argwhere(found.wrong)[0]))
        values = ", ".join(f"{x.line} = {array(data[x])}" for x in leaves([t]) if x.size <= 16)
        a, b = (number(np.asarray(x[index]).astype(t.dtype)) for x in (found.left, found.right))
        raise Fault(
            f"{values}{': ' * bool(values)}at {list(index)} NumPy gives {a}, the kernel {b}"
        )


def _described(error: Exception, case: Case) -> list[str]:
    cause = str(error) if isinstance(error, Fault | Error) else f"the compiler fails: {error!r}"
    types = ", ".join(f"{t.line} is {t.type}" for t in leaves(case.graph.outputs))
    program = ", ".join(map(spell, case.graph.outputs))
    return [cause, f"in {program}, where {types}, for a target like {case.options.target.name}"]


def check_code(verdict: Verdict, rights: Sequence[Tensor], rules: Rulebook, seed: int) -> Verdict:
    """Run the code of the operations in these right sides, against their NumPy meaning."""
    rule, rng = verdict.rule, random.Random(seed)
    targets = [Target("host")]
    with suppress(Error):
        targets.append(Target("cuda"))
    commands = tuple(c for c in rules.scheduling if c.built_in or not c.name)
    runs = []
    some = [rights[n * (len(rights) - 1) // 7] for n in range(8)]
    for right, target in itertools.product(dict.fromkeys(some), targets):
        calls = [
            (t, t.op) for t in postorder([right], lambda t: t.args) if isinstance(t.op, ir.Call)
        ]
        gpu = bool(target.gpu)
        if any(op.operation._seconds(t.operand_types, gpu) == np.inf for t, op in calls):
            continue
        epilogue = any(op.epilogue for _, op in calls) and rng.randrange(2)
        graph = graph_of([build.map_("add", right, right) if epilogue else right])
        case = Case(graph, _forcing(Options(target), ["operation-epilogue"]))
        try:
            book = replace(rules, scheduling=commands)
            space, _ = saturate_schedules(fold_constants(graph, gpu), book, case.options)
            runs.append(compare(Planner(space, case.options).plan(), case, rng))
        except (Fault, Error) as error:
            lines = _described(error, case)
            return Verdict(
                rule, "false", [*lines, "the rule holds, but its operation's code fails"]
            )
    if not runs:
        return Verdict(
            rule, "not exercised", ["it holds, but its operation has no code that runs here"]
        )
    ran = f"its code matched NumPy in {len(runs)} ({'; '.join(dict.fromkeys(runs))})"
    return Verdict(rule, "passed", [f"{verdict.lines[0]}, and {ran}"])

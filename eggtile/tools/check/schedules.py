"""Checking a fusion or tiling rule: force it, and run the result."""

import copy
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from eggtile.claims.limits import limited
from eggtile.claims.patterns import RuleIndex, Term, subterms
from eggtile.claims.reducers import refutation
from eggtile.claims.streams import Reducer, Unoffered, carries
from eggtile.compilation import compiler_for
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import kind
from eggtile.ir.graph import Graph
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import CUSTOM_OP_PREFIX, Command
from eggtile.saturate.probe import CountingEngine
from eggtile.saturate.reader import declare_operation
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.sandbox.child import Killed
from eggtile.saturate.scheduling import saturate_schedules
from eggtile.targets import Target
from eggtile.targets.target import obstacle
from eggtile.tools.check.programs import NEGATION, calling, stock
from eggtile.tools.check.runs import Case, Fault, compare, described, folded, forcing, graph_of
from eggtile.tools.check.search import CandidateSearch, options_for
from eggtile.tools.check.verdict import Verdict, counted

_RUNS = 4  # of a user's rule
_PLANS = 24  # that are tried for one rule
_CRAMPED = (("l1", 1024), ("l2", 16384), ("l3", 65536))  # so that small arrays count as large
_LEAST_SHARED = 16384  # bytes in a core of a GPU, with fewer of which a block may not fit
_SMALL = (("cores", 4), ("l2", 16384))
# Programs with these operations are tried first for a rule that has one of these words.
_MENTIONS: dict[type, tuple[str, ...]] = {
    ir.Matmul: ("Matmul", "factor", '"product"'),
    ir.Scan: ("Accumulate", '"scan"'),
    ir.Reduce: ("Reduce", '"fold"'),
    ir.Scatter: ("Scatter", "Deposit"),
    ir.CustomCall: ("called",),
}


class ScheduleChecker:
    def __init__(self, rules: Rulebook, seed: int) -> None:
        scheduling = (*rules.scheduling, *declare_operation(NEGATION.name, 1, {}))
        operations = rules.operations | {CUSTOM_OP_PREFIX + NEGATION.name: NEGATION}
        self.rules, self.seed = replace(rules, scheduling=scheduling, operations=operations), seed
        self.index = RuleIndex(rules.scheduling)
        self.spaces: dict[tuple[Case, tuple[Command, ...]], tuple[Space, set[str]]] = {}
        self.runs: dict[str, list[str]] = defaultdict(list)  # how each built-in rule has been run

    def check(self, rule: Command) -> Verdict:
        rng = random.Random(f"{self.seed} {rule.name}")
        is_reducer = any("Carry" in _words(action) for action in self.index.actions[rule])
        runs = self.runs[rule.name] if rule.built_in and not is_reducer else []
        offers, plans, fired = self.makes_offers(rule), 0, False
        merges, generator = 0, np.random.default_rng(self.seed)
        for case in self.cases(rule, rng):
            if len(runs) >= (1 if rule.built_in else _RUNS) or plans >= _PLANS:
                break
            try:
                space, matched = self.explore(case, rule)
                if rule.name not in matched:
                    continue
                fired, plans = True, plans + 1
                merges += self.merge_blocks(case, rule, generator)
                forced = [rule.name] if offers else self.readers(rule)
                plan = compiler_for(forcing(case.options, forced)).planner(space).plan()
                used = {name for launch in plan.launches for name in launch.kernel.rules}
                if offers and rule.name not in used:
                    continue
                how = compare(plan, case, rng)
            except Killed:
                raise
            except Exception as error:  # a false offer may break any later stage
                return Verdict(rule, "false", described(error, case))
            if is_reducer or not rule.built_in:
                runs.append(how)
                continue
            for other in self.rules.scheduling:  # built-in rules share their runs
                if other.name in (used if self.makes_offers(other) else matched):
                    self.runs[other.name].append(how)
        if runs:
            verb = "was used" if offers else "fired"
            ways = "; ".join(dict.fromkeys(runs))
            ran = f"{verb} in {counted(len(runs), 'program')} that matched NumPy ({ways})"
            merged = f"merged the blocks of {counted(merges, 'reduction')}, and " if merges else ""
            return Verdict(rule, "passed", [merged + ran])
        cause = "it matched, but no kernel could use what it offers"
        return Verdict(rule, "not exercised", [cause if fired else "it matched no program tried"])

    def merge_blocks(self, case: Case, rule: Command, rng: np.random.Generator) -> int:
        """How many reducers rest on it. Each is judged in the strictest class that offers it."""
        if not any(_resting_on(rule, self.explore(case, rule)[0])):
            return 0
        judged: set[tuple[int, str]] = set()
        for math in MATH:
            options = copy.copy(case.options)
            options.math = math
            space, _ = self.explore(case._replace(options=options), rule)
            for reducer in _resting_on(rule, space):
                key = space.graph.tensors.index(reducer.follower), reducer.carry.rule
                if key not in judged and (lines := refutation(reducer, math, rng)):
                    raise Fault(*lines)
                judged.add(key)
        return len(judged)

    def makes_offers(self, rule: Command) -> bool:
        """Whether a kernel can be made to use it. The rest derive facts, or cannot be avoided."""
        if rule.ruleset in ("", "analyse", "kernels"):
            return False
        return f'"{rule.name}"' in subterms(self.index.actions[rule])

    def readers(self, rule: Command) -> list[str]:
        """The rules that make offers from a user's facts."""
        others = () if rule.built_in else filter(self.makes_offers, self.rules.scheduling)
        return [other.name for other in others if rule in self.index.needs(other)]

    def askers(self, rule: Command) -> Iterator[Command]:
        others = (r for r in self.rules.scheduling if r.name and not r.built_in and r != rule)
        return (other for other in others if self.index.asks_of(other, rule))

    def cases(self, rule: Command, rng: random.Random) -> Iterator[Case]:
        """Programs made from its pattern, in turn with common ones."""
        sought = next(self.askers(rule), rule)  # a goal of a user's is met only where it is set
        made = CandidateSearch(self.index, sought, rng, folded=True).candidates(_PLANS)
        fitted = (
            Case(_around(c.roots, rng) if c.roots else rng.choice(stock()), c.options)
            for c in made
            if not c.options.target.gpu or c.options.target.l1 >= _LEAST_SHARED
        )
        own = [] if rule.built_in else list(fitted)  # built-in rules share the runs of common ones
        machine = "host" if obstacle(Target("x86-64-v3")) else "x86-64-v3"
        targets = [
            options_for(machine, _CRAMPED, 2, "fast"),
            options_for("cuda-sm90", _SMALL, 1, "fast"),
        ]
        if own and all(case.options.target.gpu for case in own):
            targets.reverse()
        other = "x86-64-v3" if Target(machine).arch == "arm" else "aarch64"
        targets.append(options_for(other, _CRAMPED, 2, "fast"))
        said = {
            word
            for part in (*self.index.queries[rule], *self.index.actions[rule])
            for word in _words(part)
        }
        graphs = sorted(
            (calling(), *stock()),
            key=lambda graph: (
                not any(said.intersection(_MENTIONS.get(type(t.op), ())) for t in graph.tensors)
            ),
        )
        common = (
            Case(g, options)
            for options in targets
            for g in graphs
            if not (options.target.gpu and g is calling())
        )
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(own, common)))
        yield from fitted

    def explore(self, case: Case, rule: Command) -> tuple[Space, set[str]]:
        """With the built-in rules, this one, and those of the user's that it works with."""
        helpers = [] if rule.built_in else [rule, *self.index.needs(rule)]
        if helpers and not self.makes_offers(rule):
            readers = self.readers(rule)
            for reader in self.rules.scheduling:
                if reader.name in readers:
                    helpers += [reader, *self.index.needs(reader)]
        for asker in self.askers(rule):
            helpers += [asker, *self.index.needs(asker)]
        for other in filter(self.index.queries.get, self.rules.scheduling if helpers else ()):
            if any(self.index.asks_of(helper, other) for helper in helpers):
                helpers += [other, *self.index.needs(other)]
        theirs = tuple(dict.fromkeys(r for r in helpers if not r.built_in))
        if (case, theirs) not in self.spaces:
            hidden = {r.name for r in theirs}
            commands = tuple(
                c
                for c in self.rules.scheduling
                if not c.name or c in theirs or (c.built_in and c.name not in hidden)
            )
            graph = folded(case)
            rules, options = replace(self.rules, scheduling=commands), forcing(case.options, ())
            self.spaces[case, theirs] = limited(commands, _saturate, graph, rules, options)
        return self.spaces[case, theirs]


def _resting_on(rule: Command, space: Space) -> Iterator[Reducer]:
    for carry in carries(space):
        try:
            reducer = Reducer(space, carry)
        except Unoffered as cause:
            if carry.rule == rule.name:
                raise Fault(str(cause)) from None
            continue
        if rule.name in reducer.rules:
            yield reducer


def _words(term: Term) -> list[Term]:
    return [part[0] if isinstance(part, tuple) else part for part in subterms([term])]


def _saturate(graph: Graph, rules: Rulebook, options: Options) -> tuple[Space, set[str]]:
    engine = CountingEngine(rules.scheduling)
    space, phases = saturate_schedules(graph, rules, options, engine)
    for phase in phases:
        if phase.stop != "saturated":  # a compile would leave the rule out
            raise Killed(phase.stop)
    return space, set(engine.matches)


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

"""Checking a rule on loops: force it, and interpret the program before and after."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eggtile.claims.loop_results import difference
from eggtile.claims.patterns import RuleIndex
from eggtile.claims.values import bands
from eggtile.compilation import compiler_for
from eggtile.errors import RuleError
from eggtile.ir.custom import CustomOp
from eggtile.ir.graph import Graph
from eggtile.options import MATH
from eggtile.saturate.commands import Command
from eggtile.saturate.rulebook import Rulebook
from eggtile.tools.check.loop_programs import loops_matching, stock_loops
from eggtile.tools.check.search import options_for
from eggtile.tools.check.verdict import Verdict, counted

_RUNS = 6  # of a user's rule
_CRAMPED = (("l2", 64), ("l3", 256))  # so that small arrays count as large


class _Run(NamedTuple):
    used: frozenset[str]
    matched: frozenset[str]
    fault: list[str]


class LoopChecker:
    def __init__(
        self,
        rules: Rulebook,
        files: Sequence[tuple[str, str]],
        operations: Sequence[CustomOp],
        seed: int,
    ) -> None:
        self.rules, self.files, self.operations, self.seed = rules, files, operations, seed
        self.index = RuleIndex(rules.loops)
        self.offering = [rule for rule in rules.loops if rule.name and _makes_offers(rule)]
        self.runs: dict[tuple[Graph, str, tuple[str, ...], bool], _Run] = {}

    def covers(self, rule: Command) -> bool:
        return rule in self.rules.loops and rule not in self.rules.algebra

    def check(self, rule: Command) -> Verdict:
        """One that only states facts is tried with all that make offers forced."""
        everything = tuple(r.name for r in self.offering if r.built_in or not rule.built_in)
        everything = tuple(name for name in everything if name != "precompute")
        forces: list[tuple[str, ...]] = [(rule.name,)] if rule in self.offering else []
        forces = [everything, *forces] if rule.built_in else forces or [everything]
        own = [] if rule.built_in else list(loops_matching(rule, self.index))
        runs, matched = 0, False
        for programs, force in itertools.product([own, None] if own else [None], forces):
            for (graph, checks), math in self._cases(rule, programs):
                run = self._run(rule, graph, checks, math, force)
                matched |= rule.name in run.matched
                if run.used and rule.name in (run.used if rule in self.offering else run.matched):
                    if run.fault:
                        return Verdict(rule, "false", run.fault)
                    runs += 1
                if runs >= (1 if rule.built_in else _RUNS):
                    break
            if runs:
                verb = "was used" if rule in self.offering else "fired"
                loops = counted(runs, "program")
                return Verdict(
                    rule, "passed", [f"{verb} in {loops} whose loops kept their results"]
                )
        cause = "it matched, but no loop could use it" if matched else "it matched no loop tried"
        return Verdict(rule, "not exercised", [cause])

    def _cases(
        self, rule: Command, programs: Sequence[tuple[Graph, int]] | None
    ) -> Iterator[tuple[tuple[Graph, int], str]]:
        """These programs, or else the stock. Built-in rules share their runs, and so begin with
        the class that admits the most."""
        classes = MATH[MATH.index(rule.ruleset) :] if rule.ruleset in MATH else MATH
        if programs is None and rule.built_in:
            return ((program, math) for math in classes[::-1] for program in stock_loops())
        return itertools.product(programs or stock_loops(), classes[: 2 if programs else 1])

    def _run(
        self, rule: Command, graph: Graph, checks: int, math: str, force: tuple[str, ...]
    ) -> _Run:
        if (key := (graph, math, force, rule.built_in)) not in self.runs:
            options = copy.copy(options_for("x86-64-v3", _CRAMPED, 2, math))
            options.rules = () if rule.built_in else tuple(self.files)
            options.operations = tuple(self.operations)
            admitted = {r.name for r in compiler_for(options).rules().loops}
            options.force = tuple(name for name in force if name in admitted)
            found = compiler_for(options).rewrite_loops(graph)
            for phase in found.phases:
                if phase.runaway:
                    raise RuleError(f"{rule.where}: rule {phase.runaway} passed the {phase.stop}")
            matched = frozenset(name for phase in found.phases for name in phase.matches)
            rng = np.random.default_rng(self.seed)
            near = [] if rule.built_in else bands(self.index.numbers(rule))[:-1]
            fault = difference(graph, found.graph, checks, math, rng, near) if found.used else []
            self.runs[key] = _Run(frozenset(found.used), matched, fault)
        return self.runs[key]


def _makes_offers(rule: Command) -> bool:
    return any(action.startswith("(union ") for action in rule.actions)

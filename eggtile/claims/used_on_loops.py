"""Testing a user's rules on the loops that a program is about to have rewritten.

Each such loop is cut out, and made small. If a rule of the user's matches it, the rules rewrite it
again, with those forced that the program uses, and it must keep its results. So a counterexample is
always to what the rules themselves made of some loop.
"""

import copy
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from eggtile.claims.loop_cuts import at_several_sizes, cut_loop, steps
from eggtile.claims.loop_results import difference
from eggtile.claims.patterns import RuleIndex
from eggtile.claims.values import bands
from eggtile.claims.wording import false_rule, untested
from eggtile.errors import RuleError
from eggtile.ir import tensor as ir
from eggtile.ir.graph import Graph
from eggtile.ir.sized import Assumptions
from eggtile.loops.phase import LoopsRewritten
from eggtile.options import MATH, Options
from eggtile.saturate.commands import Command
from eggtile.saturate.rulebook import Rulebook, refused_classes

Rewrite = Callable[[Graph, Rulebook, Options], LoopsRewritten]

_MOST_STEPS = 2**17


def require_true_on_loops(
    written: Graph,
    assumed: Assumptions,
    found: LoopsRewritten,
    rules: Rulebook,
    options: Options,
    rewrite: Rewrite,
) -> None:
    """It raises a `RuleError` with a counterexample. `found` came from `written.numbered()`."""
    tested: set[str] = set()
    for outcome in found.outcomes:
        if not outcome.rules or outcome.origin is None:
            continue
        loop, test = written.tensors[outcome.origin], _Test(rules, options, outcome.rules, rewrite)
        whole = cut_loop(written, loop, assumed.typical)
        if whole and str(whole) in tested:
            continue
        tested.add(str(whole))
        suspects = test.suspects(test.rewritten(whole) if whole else found)
        if suspects and not (whole and test.run(whole, suspects, loop.line)):
            why = "its loop could not be made small enough to interpret"
            warnings.warn(untested(suspects[0].name, suspects[0].where, why), RuntimeWarning, 2)


class _Test:
    """Of one loop, which the program rewrites by the rules that are `used`."""

    def __init__(
        self, rules: Rulebook, options: Options, used: Sequence[str], rewrite: Rewrite
    ) -> None:
        self.rules, self.options, self.used, self.rewrite = rules, options, used, rewrite
        self.theirs = [rule for rule in rules.loops if rule.name and not rule.built_in]

    def rewritten(
        self, graph: Graph, math: str = "", without: Collection[Command] = ()
    ) -> LoopsRewritten:
        options = copy.copy(self.options)
        options.math, options.force = math or options.math, tuple(self.used)
        refused = refused_classes(options.math)
        loops = (c for c in self.rules.loops if c.ruleset not in refused and c not in without)
        return self.rewrite(graph, replace(self.rules, loops=tuple(loops)), options)

    def suspects(self, found: LoopsRewritten) -> list[Command]:
        """The user's rules that matched. One that others only built on gets no credit for a use."""
        matched = {name for phase in found.phases for name, n in phase.matches.items() if n}
        return [rule for rule in self.theirs if rule.name in matched]

    def run(self, whole: Graph, suspects: Sequence[Command], place: str) -> bool:
        """Whether it could be tested at some size at which all the suspects still match."""
        for graph in at_several_sizes(whole):
            found = None
            if steps(graph) <= _MOST_STEPS:
                with suppress(RuleError):  # a rule may be ill-typed at sizes that it was not for
                    found = self.rewritten(graph)
            if not (found and found.used):
                continue
            # Each rule is held to its own class, as far as the loop lifts by rules of that class.
            classes = {rule.ruleset if rule.ruleset in MATH else "exact" for rule in suspects}
            for math in sorted({*classes, self.options.math}, key=MATH.index):
                own = found if math == self.options.math else self.rewritten(graph, math)
                if lines := self.refutation(graph, own, math):
                    self.blame(graph, math, lines, self.suspects(own), place)
            if set(suspects) <= set(self.suspects(found)):
                return True
        return False

    def refutation(self, graph: Graph, found: LoopsRewritten, math: str) -> list[str]:
        if not (found.used and (suspects := self.suspects(found))):
            return []
        index = RuleIndex(self.rules.loops)
        near = bands([n for rule in suspects for n in index.numbers(rule)])[:-1]
        checks = sum(isinstance(t.op, ir.Verdict) for t in graph.outputs)
        return difference(graph, found.graph, checks, math, np.random.default_rng(0), near)

    def blame(
        self, graph: Graph, math: str, lines: list[str], suspects: Sequence[Command], place: str
    ) -> None:
        """It raises, and names the rules without each of which there is no counterexample."""
        innocent: list[Command] = []
        for rule in suspects if len(suspects) > 1 else ():
            if still := self.refutation(
                graph, self.rewritten(graph, math, [*innocent, rule]), math
            ):
                innocent, lines = [*innocent, rule], still
        first, *others = [rule for rule in suspects if rule not in innocent] or suspects
        more = [f'or else "{rule.name}" ({rule.where}) is, which it works with' for rule in others]
        raise false_rule(first.name, first.where, [*more, *lines], place)

"""Testing that rules are true. `docs/guides/checking.md` says what that means for each kind.

A rule of the algebra is checked in three steps, which `algebra` drives:

1. Find programs that it matches. `instances` gives the terms of its pattern shapes and dtypes by
   `choices`, and `search` varies them until `guards` finds that all hold. Failing that, there are
   the stock `programs`.
2. Let the engine apply it. Each pair of terms that it would equate is a *claim*.
3. Judge each claim on sample values. The package `eggtile.claims` does this step and the last.

With z3, `proofs` then tries an elementwise rule at every value, in each of its `typings`.

A fusion or tiling rule is checked by `schedules`, which compares the `runs` of plans that use it
with the interpreter, once `eggtile.claims` has judged any reducer in them. A rule on loops is
checked by `loops`, on `loop_programs`. Each gets a `verdict`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from eggtile.errors import RuleError
from eggtile.ir.custom import CustomOp
from eggtile.saturate.commands import Command
from eggtile.saturate.engine import Engine
from eggtile.saturate.rulebook import Rulebook, catalogue, rulebook
from eggtile.saturate.sandbox.child import Killed
from eggtile.tools.check.algebra import AlgebraChecker
from eggtile.tools.check.loops import LoopChecker
from eggtile.tools.check.proofs import has_z3
from eggtile.tools.check.runs import check_code
from eggtile.tools.check.schedules import ScheduleChecker
from eggtile.tools.check.verdict import Verdict

__all__ = ["Verdict", "check", "read"]

_WORST_FIRST = ("mistaken", "false", "not exercised", "passed")


def read(files: Sequence[tuple[str, str]], operations: Sequence[CustomOp] = ()) -> Rulebook:
    """It raises for any mistake that shows before a rule fires, those that egglog finds too."""
    rules = rulebook(files, (), "fast", operations)
    for commands in (rules.algebra, rules.scheduling, rules.loops):
        Engine(commands)
    return rules


def check(
    files: Sequence[tuple[str, str]],
    operations: Sequence[CustomOp] = (),
    built_in: bool = False,
    seed: int = 0,
    cases: int = 96,
    prove: bool = True,
    progress: Callable[[list[list[Command]]], Iterable[list[Command]]] = iter,
) -> Iterator[Verdict]:
    """A verdict on each rule in `files`, which are names and texts. `cases` is for one rewrite.

    `progress` is given the list of what there is to check, and gives its items back in turn.
    """
    rules = read(files, operations)
    algebra, schedules = AlgebraChecker(rules, seed, cases), ScheduleChecker(rules, seed)
    loops = LoopChecker(rules, files, operations, seed)

    def wanted(rule: Command) -> bool:
        """A user's rule, or a built-in rewrite that a user's facts may mislead."""
        needs = algebra.index.needs(rule) if algebra.rewrites(rule) else ()
        return built_in or not all(other.built_in for other in (rule, *needs))

    def verdict(rule: Command) -> Verdict:
        try:
            return tested(rule)
        except Killed as limit:
            cause = f"it, or a rule that it needs, passed the {limit}"
            return Verdict(rule, "not exercised", [cause])
        except RuleError as error:
            return Verdict(rule, "mistaken", [str(error)])

    def tested(rule: Command) -> Verdict:
        if loops.covers(rule):
            return loops.check(rule)
        if algebra.rewrites(rule):
            found = algebra.check(rule)
            if found.outcome == "passed" and (rights := algebra.calls.get(rule)):
                return check_code(found, rights, rules, seed)
            if found.outcome == "passed" and prove and has_z3():
                return algebra.prove(found)
            return found
        if rule in rules.algebra and algebra.fires(rule):
            return Verdict(rule, "passed", ["only derives facts, and fired"])
        if rule in rules.scheduling:
            return schedules.check(rule)
        return Verdict(rule, "not exercised", ["it only derives facts, and matched no program"])

    # Rewrites go first, as the rules that serve them fire on the way.
    chosen = filter(wanted, catalogue(files, operations))
    ordered = sorted(chosen, key=lambda rule: not algebra.rewrites(rule))
    # A birewrite is two rules, one for each direction, and gets the worse of their verdicts.
    groups = itertools.groupby(ordered, lambda rule: (rule.where, rule.name))
    for directions in progress([list(group) for _, group in groups]):
        found = [verdict(rule) for rule in directions]
        yield min(found, key=lambda v: (_WORST_FIRST.index(v.outcome), v.proved))

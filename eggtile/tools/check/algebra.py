"""Checking a rule of the algebra: find programs, let the engine apply it, and judge its claims.

A *claim* is a pair of terms that the rule would equate. `AlgebraChecker.check` takes a rule that
makes such claims, and gives its `Verdict`.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eggtile.claims.judge import Counterexample, Judge
from eggtile.claims.making import claims_of
from eggtile.claims.patterns import RuleIndex
from eggtile.claims.sizes import LONG, LONGEST, at_size, longest_fold, work
from eggtile.claims.values import Sampler, leaves
from eggtile.claims.wording import shown, spell, typed
from eggtile.ir import tensor as ir
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import Command
from eggtile.saturate.descriptions import stacked_views
from eggtile.saturate.probe import Claim, ProbeResult
from eggtile.saturate.rulebook import Rulebook
from eggtile.tools.check.programs import stock
from eggtile.tools.check.proofs import Doubt, Insistent, doubts
from eggtile.tools.check.search import (
    STRETCHED_ELEMENTS,
    CandidateSearch,
    MatchedProgram,
    plain_options,
)
from eggtile.tools.check.typings import OutOfReach
from eggtile.tools.check.verdict import Verdict, counted

_BATCH = 48  # programs in one e-graph
_ELEMENTS = 2**16  # that are evaluated, on average, for each case
_DOUBTS = 6  # of z3's, that are looked into for one rule
_CASES_PER_RESIZED = 12  # for each program with a long axis, and each with a named one


class _TypeFault(NamedTuple):
    work: int  # of its program, so that the smallest is reported
    message: str


class AlgebraChecker:
    def __init__(self, rules: Rulebook, seed: int, cases: int) -> None:
        self.rules, self.seed, self.cases = rules, seed, cases
        self.index = RuleIndex(rules.algebra)
        self.fired: set[str] = set()
        self.options: dict[Command, Options] = {}  # with which each rule that passed has fired
        self.calls: dict[Command, list[Tensor]] = defaultdict(list)  # right sides with custom ops

    def rewrites(self, rule: Command) -> bool:
        """Whether it equates tensors. Any other rule only derives facts."""
        return rule in self.index.actions and any(self.index.unions(rule))

    def check(self, rule: Command) -> Verdict:
        rng = random.Random(f"{self.seed} {rule.name}")
        search = CandidateSearch(self.index, rule, rng, folded=False)
        claims, faults = _gathered(self.probes(rule, search))
        if faults:
            return Verdict(rule, "false", [min(faults).message])
        sampler = Sampler(np.random.default_rng(rng.getrandbits(64)), self.index.numbers(rule))
        with np.errstate(all="ignore"):
            verdict = self.judge(rule, claims, sampler) or _unexercised(rule, search, bool(claims))
            if verdict.outcome != "passed":
                return verdict
            self.options[rule] = min((o for _, o in claims), key=lambda o: MATH.index(o.math))
            return self.at_other_sizes(rule, search, sampler) or verdict

    def prove(self, tested: Verdict) -> Verdict:
        """The verdict on a rule that has passed its tests, once z3 has had its say."""
        rule, options, count = tested.rule, self.options[tested.rule], 0
        try:
            with np.errstate(all="ignore"):
                for doubt in itertools.islice(doubts(self.index, rule), _DOUBTS):
                    count += 1
                    if verdict := self.confirmed(rule, doubt, options):
                        return verdict
        except OutOfReach:
            return tested
        holds = f"holds as {rule.ruleset} for every value of every dtype that it admits"
        return tested if count else Verdict(rule, "passed", [holds], proved=True)

    def confirmed(self, rule: Command, doubt: Doubt, options: Options) -> Verdict | None:
        claims, faults = _gathered([(self.probe(rule, [doubt.program], options), options)])
        if faults:
            return Verdict(rule, "false", [min(faults).message])
        for (left, right), _ in sorted(claims, key=lambda pair: _order(pair[0])):
            judge = Judge(left, right, Insistent(doubt))
            if found := judge.counterexample(options.math, accuracy=False):
                return self.refuted(rule, judge, found, options)
        return None

    def at_other_sizes(
        self, rule: Command, search: CandidateSearch, sampler: Sampler
    ) -> Verdict | None:
        """That it is false, if it is so of a long axis or of a named one."""
        count = self.cases // _CASES_PER_RESIZED
        programs = list(search.stretched(count))
        if rule not in self.calls:  # an operation takes only fixed shapes
            programs += search.named(count)
        claims, faults = _gathered(
            (self.probe(rule, roots, options), options) for roots, options in programs
        )
        if faults:
            return Verdict(rule, "false", [min(faults).message])
        for (left, right), remark, options in _sized(claims, most=2 * len(programs)):
            judge = Judge(left, right, sampler)
            if found := judge.counterexample(options.math, accuracy=False):
                verdict = self.refuted(rule, judge, found, options)
                return replace(verdict, lines=[*verdict.lines, *filter(None, [remark])])
        return None

    def fires(self, rule: Command) -> bool:
        """Whether a rule that only derives facts has matched, or can be made to."""
        if rule.name in self.fired:
            return True
        rng = random.Random(f"{self.seed} {rule.name}")
        search = CandidateSearch(self.index, rule, rng, folded=False)
        return any(rule.name in self.fired for _ in self.probes(rule, search))

    def probes(
        self, rule: Command, search: CandidateSearch
    ) -> Iterator[tuple[ProbeResult, Options]]:
        needs = self.index.needs(rule)
        batches: dict[Hashable, list[MatchedProgram]] = defaultdict(list)
        # Each of the user's rules that it rests on is another way for it to be false.
        users = sum(not other.built_in for other in needs)
        count = self.cases * min(4, 1 + users // 2)
        for n, candidate in enumerate(search.candidates(count)):
            batches[candidate.options, n // _batch_size(candidate)].append(candidate)
        matches = 0
        for batch in batches.values():
            found = self.probe(rule, [t for c in batch for t in c.roots], batch[0].options)
            matches += len(found.claims)
            yield found, batch[0].options
        if not matches:  # what it needs may follow from more than its pattern says
            math = rule.ruleset if rule.ruleset in MATH else "fast"
            options = plain_options(math)
            yield self.probe(rule, [t for p in stock() for t in p.outputs], options), options

    def probe(self, rule: Command, roots: Sequence[Tensor], options: Options) -> ProbeResult:
        found = claims_of(rule, roots, self.rules, self.index, options)
        self.fired |= found.fired
        return found

    def judge(
        self, rule: Command, claims: list[tuple[Claim, Options]], sampler: Sampler
    ) -> Verdict | None:
        """The smallest claims come first, and so the first that is false is a small one."""
        seen: set[Hashable] = set()
        count, elements = 0, 0
        smallest = sorted(claims, key=lambda pair: _order(pair[0]))[: 8 * self.cases]
        for (left, right), options in smallest:
            judge = Judge(left, right, sampler)
            if any(isinstance(t.op, ir.CustomCall) for t in judge.terms[1]):
                self.calls[rule].append(right)
            key = (_skeleton(left, right), options.math) if judge.elementwise else (left, right)
            if key in seen:
                count += 1
                continue
            if not judge.elementwise:
                elements += judge.size
            if count and elements > _ELEMENTS * self.cases:
                break
            if found := judge.counterexample(options.math):
                return self.refuted(rule, judge, found, options)
            if judge.compared:
                seen.add(key)
                count += 1
        if not count:
            return None
        return Verdict(rule, "passed", [f"holds as {rule.ruleset} in {counted(count, 'case')}"])

    def refuted(
        self, rule: Command, judge: Judge, found: Counterexample, options: Options
    ) -> Verdict:
        lines = shown(found, *judge.sides, judge.elementwise)
        by_bits = options.math == "exact" and not judge.integral
        if by_bits and not (judge.is_unequal(found.data) or judge.counterexample("fast")):
            lines.append("no case was found over the reals, so the rule may suit a later class")
        if helpers := [r.name for r in self.index.needs(rule) if not r.built_in]:
            lines.append(f"it trusts the facts of {', '.join(dict.fromkeys(helpers))}")
        if options.target != plain_options("exact").target:
            lines.append(f"the target is like {options.target}")
        return Verdict(rule, "false", lines)


def _gathered(
    probes: Iterable[tuple[ProbeResult, Options]],
) -> tuple[list[tuple[Claim, Options]], list[_TypeFault]]:
    claims: list[tuple[Claim, Options]] = []
    faults: list[_TypeFault] = []
    for found, options in probes:
        claims += [(claim, options) for claim in found.claims]
        for left, fault in found.ill_typed:
            faults.append(_type_fault(left, f"it builds an ill-typed term: {fault}"))
    for (left, right), _ in claims:
        if left.type != right.type:
            faults.append(_type_fault(left, f"it equates {left.type} with {right.type}"))
    return claims, faults


def _sized(
    claims: list[tuple[Claim, Options]], most: int
) -> list[tuple[Sequence[Tensor], str, Options]]:
    """The largest claims, each at the sizes to judge it at, with a remark on those."""
    found: list[tuple[Sequence[Tensor], str, Options]] = []
    longest = [LONGEST]  # which is slow, and so is tried once
    for claim, options in sorted(claims, key=lambda pair: _order(pair[0]))[-most:]:
        named = [t for t in leaves(claim) if t.varies]
        if not named:
            found.append((claim, "", options))
            continue
        t = named[0]
        usual = ", ".join(str(typical(n)) for n in t.shape)
        remark = f"it fires where {t.line} is {t.type} and typically [{usual}], for every n"
        for size in (1, 2, 3, LONG, *longest):
            sides = at_size(claim, size)
            if not sides or work(sides) > 2 * STRETCHED_ELEMENTS:
                continue
            if size < LONG or longest_fold(sides) >= size:
                found.append((sides, remark, options))
                longest = [] if size == LONGEST else longest
    return sorted(found, key=lambda item: (bool(item[1]), work(item[0])))


def _batch_size(candidate: MatchedProgram) -> int:
    """Unconnected terms would match across the programs of one e-graph, in every combination."""
    if len(candidate.roots) < 2:
        return _BATCH
    return 2 if len(candidate.roots) < 4 else 1


def _order(claim: Claim) -> tuple[object, ...]:
    """It does not depend on the order of the engine's rows."""
    arrays = leaves(claim)
    unusual = sum(t.dtype.name != "float32" for t in arrays)
    text = [spell(side, 4) for side in claim]
    return work(claim[:1]), unusual, sum(t.rank for t in arrays), [t.type for t in arrays], text


def _skeleton(*sides: Tensor) -> Hashable:
    """Elementwise terms, less their shapes."""

    def skeleton(t: Tensor) -> Hashable:
        if isinstance(t.op, ir.View):
            return skeleton(t.args[0])
        if t not in known:
            known[t] = keys.setdefault((t.op, t.dtype, *map(skeleton, t.args)), len(keys))
        return known[t]

    known: dict[Tensor, int] = {}
    keys: dict[Hashable, int] = {}
    return tuple(map(skeleton, sides)), tuple(keys)


def _type_fault(left: Tensor | None, cause: str) -> _TypeFault:
    if left is None:
        return _TypeFault(0, cause)
    types = ", ".join(f"{t.line} is {typed(t)}" for t in leaves([left]))
    where = f"in {spell(left)}, where {types}" if types else f"in {spell(left)} ({typed(left)})"
    return _TypeFault(work([left]), f"{where}: {cause}")


def _unexercised(rule: Command, search: CandidateSearch, matched: bool) -> Verdict:
    cause = "no program was found that matches its pattern and meets its guards"
    if matched:
        cause = "it matched, but no values were found for which both sides are defined"
    elif search.too_large:
        cause = (
            "its guards held only for arrays too large to evaluate; check it with smaller bounds"
        )
    elif views := stacked_views(rule):
        return Verdict(rule, "not exercised", [cause, views])
    return Verdict(rule, "not exercised", [cause])

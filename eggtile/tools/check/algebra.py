"""Checking a rule of the algebra: find programs, let the engine apply it, and judge its claims."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import Command
from eggtile.saturate.probe import CLAIMED, Claim, ProbeResult, probe, with_actions
from eggtile.saturate.rulebook import Rulebook
from eggtile.tools.check.judge import Judge
from eggtile.tools.check.limits import limited
from eggtile.tools.check.patterns import Library
from eggtile.tools.check.programs import stock
from eggtile.tools.check.search import MACHINES, Candidate, Search, numbers, settings, work
from eggtile.tools.check.values import Sampler, leaves
from eggtile.tools.check.verdict import Verdict, counted, shown, spell, typed

_BATCH = 48  # programs in one e-graph
_ELEMENTS = 2**16  # that are evaluated, on average, for each case


class Algebra:
    def __init__(self, rules: Rulebook, seed: int, cases: int) -> None:
        self.rules, self.seed, self.cases = rules, seed, cases
        self.library = Library(rules.algebra)
        self.fired: set[str] = set()
        self.calls: dict[Command, list[Tensor]] = defaultdict(list)  # right sides that call

    def rewrites(self, rule: Command) -> bool:
        return rule in self.library.actions and any(self.library.unions(rule))

    def check(self, rule: Command) -> Verdict:
        rng = random.Random(f"{self.seed} {rule.name}")
        search = Search(self.library, rule, rng, folded=False)
        claims: list[tuple[Claim, Options]] = []
        faults: list[tuple[int, str]] = []
        for found, options in self.probes(rule, search):
            claims += [(claim, options) for claim in found.claims]
            for left, fault in found.ill_typed:
                cause = f"it builds an ill-typed term: {fault}"
                faults.append((work([left]), f"{_typing(left)}: {cause}") if left else (0, cause))
        for (left, right), _ in claims:
            if left.type != right.type:
                faults.append(
                    (work([left]), f"{_typing(left)}: it equates {left.type} with {right.type}")
                )
        if faults:
            return Verdict(rule, "false", [min(faults)[1]])
        sampler = Sampler(np.random.default_rng(rng.getrandbits(64)), numbers(self.library, rule))
        with np.errstate(all="ignore"):
            return self.judge(rule, claims, sampler) or _unexercised(rule, search, bool(claims))

    def fires(self, rule: Command) -> bool:
        """Whether a rule that only derives facts has matched, or can be made to."""
        if rule.name not in self.fired:
            search = Search(self.library, rule, random.Random(f"{self.seed} {rule.name}"), False)
            return any(rule.name in self.fired for _ in self.probes(rule, search))
        return True

    def probes(self, rule: Command, search: Search) -> Iterator[tuple[ProbeResult, Options]]:
        needs = self.library.needs(rule)
        batches: dict[Hashable, list[Candidate]] = defaultdict(list)
        count = self.cases * min(4, 1 + sum(not other.built_in for other in needs) // 2)
        for n, candidate in enumerate(search.candidates(count)):
            # Unconnected terms would match across programs, in every combination.
            share = n // (
                _BATCH if len(candidate.roots) < 2 else 2 if len(candidate.roots) < 4 else 1
            )
            batches[candidate.options, share].append(candidate)
        matches = 0
        for batch in batches.values():
            found = self.probe(rule, needs, [t for c in batch for t in c.roots], batch[0].options)
            matches += len(found.claims)
            yield found, batch[0].options
        if not matches:  # what it needs may follow from more than its pattern says
            math = rule.ruleset if rule.ruleset in MATH else "fast"
            options = settings(MACHINES[0], (), 2, math)
            yield self.probe(rule, needs, [t for p in stock() for t in p.outputs], options), options

    def probe(
        self, rule: Command, needs: Sequence[Command], roots: list[Tensor], options: Options
    ) -> ProbeResult:
        refused = MATH[MATH.index(options.math) + 1 :]
        commands = [
            c
            for c in self.rules.algebra
            if not c.name or (c.built_in and c.where.startswith("language.egg"))
        ]
        for other in (other for other in needs if other.ruleset not in refused):
            actions = zip(other.actions, self.library.unions(other), strict=True)
            commands.append(
                with_actions(other, [a for a, union in actions if not union], "analyse")
            )
        actions = zip(rule.actions, self.library.unions(rule), strict=True)
        claiming = [a.replace("union", CLAIMED, union) for a, union in actions]
        commands.append(with_actions(rule, claiming, "exact"))
        found = limited(commands, probe, roots, commands, self.rules.operations, options)
        self.fired |= found.fired
        return found

    def judge(
        self, rule: Command, claims: list[tuple[Claim, Options]], sampler: Sampler
    ) -> Verdict | None:
        """The smallest claims come first, and so the first that is false is a small one."""
        seen: set[Hashable] = set()
        count, elements = 0, 0
        for (left, right), options in sorted(claims, key=lambda c: _order(c[0]))[: 8 * self.cases]:
            judge = Judge(left, right, sampler)
            if any(isinstance(t.op, ir.CustomCall) for t in judge.terms[1]):
                self.calls[rule].append(right)
            key = (_skeleton(left, right), options.math) if judge.flat else (left, right)
            if key in seen:
                count += 1
                continue
            elements += 0 if judge.flat else judge.size
            if count and elements > _ELEMENTS * self.cases:
                break
            if found := judge.counterexample(options.math):
                lines = shown(found, left, right, judge.flat)
                if found.remark:
                    lines.append(f"{found.remark}, which only fast may do")
                elif options.math == "exact" and not judge.counterexample("fast"):
                    lines.append(
                        "this case holds over the reals, so the rule may suit a later class"
                    )
                if helpers := [r.name for r in self.library.needs(rule) if not r.built_in]:
                    lines.append(f"it trusts the facts of {', '.join(dict.fromkeys(helpers))}")
                if options.target != settings(MACHINES[0], (), 2, "exact").target:
                    lines.append(f"the target is like {options.target.name}")
                return Verdict(rule, "false", lines)
            if judge.compared:
                seen.add(key)
                count += 1
        if not count:
            return None
        return Verdict(rule, "passed", [f"holds as {rule.ruleset} in {counted(count, 'case')}"])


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


def _typing(left: Tensor) -> str:
    types = ", ".join(f"{t.line} is {typed(t)}" for t in leaves([left]))
    return f"in {spell(left)}, where {types}" if types else f"in {spell(left)} ({typed(left)})"


def _unexercised(rule: Command, search: Search, matched: bool) -> Verdict:
    cause = "no program was found that matches its pattern and meets its guards"
    if matched:
        cause = "it matched, but no values were found for which both sides are defined"
    elif search.too_large:
        cause = (
            "its guards held only for arrays too large to evaluate; check it with smaller bounds"
        )
    return Verdict(rule, "not exercised", [cause])

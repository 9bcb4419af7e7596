"""Testing a user's rules on the program that is about to use them.

`require_true` takes the algebra's forms and the rules that the chosen graph owes to. Each of the
user's among those is run again alone, for its claims. A claim is `cut` out of the program, made
small, and judged as `eggtile check` would judge it. So `sqrt(e * e) = e`, where `e` is a product of
two large matrices, costs no more to test than `sqrt(x * x) = x`.

Cutting and shrinking could make a true claim false. So a counterexample counts only if the rule
itself makes that claim: it is then false, whatever values this program may meet.
"""

import copy
import itertools
import warnings
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from eggtile.claims.cuts import cut, structure
from eggtile.claims.judge import Judge, is_elementwise
from eggtile.claims.making import claims_of
from eggtile.claims.patterns import RuleIndex
from eggtile.claims.sizes import LONG, LONGEST, at_size, corner, longest_fold, shrunk, work
from eggtile.claims.values import Sampler
from eggtile.claims.wording import false_rule, shown, untested
from eggtile.errors import RuleError
from eggtile.ir import tensor as ir
from eggtile.ir.forms import Forms
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import Command
from eggtile.saturate.probe import Claim
from eggtile.saturate.rulebook import Rulebook
from eggtile.saturate.sandbox.child import Killed

_DEPTHS = (0, 1, 2, 4, 16, 2**20)  # of cuts; the last cuts nothing off
_REACH = 3  # how many terms deep the other forms of a match are tried
_VARIANTS = 32  # of one e-class
_ACCURACIES = 4  # claims of one rule that get the test of accuracy, which is much the slowest
# Of `work`: for any claim, for one whose long folds matter, and for one that cannot be shrunk.
_SMALL, _LARGE, _MOST = 2**12, 2**21, 2**25


class _Untested(Exception):
    """Its argument says why."""


def require_true(
    forms: Forms, used: Collection[str], written: Graph, rules: Rulebook, options: Options
) -> None:
    """It raises a `RuleError` with a counterexample. `forms` are those of `written.numbered()`."""
    index = RuleIndex(rules.algebra)
    credited = _credited(forms, set(used))
    for rule in rules.algebra:
        if rule.name not in credited or not any(index.unions(rule)):
            continue
        if all(other.built_in for other in (rule, *index.needs(rule))):
            continue
        roots = [form.tensor for found in forms.classes for form in found if form.written]
        roots += _variants(forms, credited[rule.name])
        types = {forms.classes[c][0].tensor.type for c in credited[rule.name]}
        try:
            with np.errstate(all="ignore"):
                for math in _classes(rule, index, options):
                    _Test(rule, index, rules, math, written).run(roots, types)
        except (_Untested, Killed) as cause:
            why = f"it passed the {cause}" if isinstance(cause, Killed) else cause
            warnings.warn(untested(rule.name, rule.where, why), RuntimeWarning, 2)


def _credited(forms: Forms, used: set[str]) -> dict[str, set[int]]:
    """The rules that the result may rest on, and the e-classes that each added to.

    A rule that is used may have matched what another made, and that one may then get no credit.
    """
    rules = [{rule for form in found for rule in form.rules} for found in forms.classes]
    near = {c for c, names in enumerate(rules) if names & used}
    for _ in range(_REACH - 1):
        near |= {operand for c in near for form in forms.classes[c] for operand in form.operands}
    credited: dict[str, set[int]] = {}
    for c in near:
        for rule in rules[c]:
            credited.setdefault(rule, set()).add(c)
    return credited


def _variants(forms: Forms, classes: Collection[int]) -> list[Tensor]:
    """Terms of these e-classes, as a rule may have matched forms that other rules made."""
    known: dict[tuple[int, int], list[Tensor]] = {}

    def terms(c: int, depth: int) -> list[Tensor]:
        if not depth:
            return [forms.classes[c][0].tensor]
        if (c, depth) not in known:
            known[c, depth] = found = []
            for form in forms.classes[c]:
                choices = itertools.product(*(terms(a, depth - 1) for a in form.operands))
                for args in itertools.islice(choices, 1 + _VARIANTS // len(forms.classes[c])):
                    same = args == form.tensor.args
                    found.append(form.tensor if same else replace(form.tensor, args=args))
        return known[c, depth]

    def likeness(c: int) -> Hashable:
        return tuple(
            (form.tensor.name, form.rules, *(a.type for a in form.tensor.args))
            for form in forms.classes[c]
        )

    unlike = {likeness(c): c for c in sorted(classes)}  # equal layers of a model need one turn
    return [t for c in unlike.values() for t in terms(c, _REACH)]


def _classes(rule: Command, index: RuleIndex, options: Options) -> Iterator[Options]:
    """The options with each `math` that may let it claim more than a stricter one does."""
    rules = [rule, *index.needs(rule)]
    for math in MATH[MATH.index(rule.ruleset) : MATH.index(options.math) + 1]:
        if any(other.ruleset == math or f'(admits "{math}")' in other.query for other in rules):
            options = copy.copy(options)
            options.math = math
            yield options


class _Test:
    """Of one rule, under one `math`."""

    def __init__(
        self, rule: Command, index: RuleIndex, rules: Rulebook, options: Options, written: Graph
    ) -> None:
        self.rule, self.index, self.rules = rule, index, rules
        self.options, self.written = options, written
        self.sampler = Sampler(np.random.default_rng(0), index.numbers(rule))
        self.passed: set[Hashable] = set()  # the structures of claims

    def claims(self, roots: Sequence[Tensor]) -> list[Claim]:
        found = claims_of(self.rule, roots, self.rules, self.index, self.options).claims
        return [claim for claim in found if claim.left.type == claim.right.type]

    def run(self, roots: Sequence[Tensor], types: Collection[str]) -> None:
        """Judge each claim of one of these types, at the shallowest cut that the rule makes too."""
        pending = [claim for claim in self.claims(roots) if claim.left.type in types]
        pending.sort(key=lambda claim: self.position(claim.left))
        constant: set[Tensor] = set()
        for t in postorder([side for claim in pending for side in claim], lambda t: t.args):
            if not (isinstance(t.op, ir.Input) or t.varies) and constant.issuperset(t.args):
                constant.add(t)
        for depth in _DEPTHS:
            if not pending:
                return
            cuts: dict[Hashable, tuple[list[Tensor], list[Claim]]] = {}
            for claim in pending:
                sides = cut(claim, depth, constant)
                cuts.setdefault(structure(sides), (sides, []))[1].append(claim)
            made = set(cuts)
            if depth != _DEPTHS[-1]:
                terms = [side for sides, _ in cuts.values() for side in sides]
                made = set(map(structure, self.claims(terms)))
            pending = [c for key, (_, claims) in cuts.items() if key not in made for c in claims]
            for key, (sides, claims) in cuts.items():
                if key in made and (lines := self.refutation(sides)):
                    raise self.error(lines, claims[0].left)

    def refutation(self, sides: Sequence[Tensor]) -> list[str]:
        """A counterexample in words, if one is found, to a claim that the rule makes."""
        terms = postorder(sides, lambda t: t.args)
        if not any(t.varies for t in terms):
            return self.refutation_at_one_size(sides)
        # An elementwise claim is judged at points, whatever its size.
        sizes = (3,) if all(map(is_elementwise, terms)) else (3, 1, 2, LONG, LONGEST)
        at_sizes = [found for size in sizes if (found := at_size(sides, size))]
        for found in at_sizes or filter(None, [at_size(sides, None)]):
            affordable = work(corner(found)) <= _LARGE or not at_sizes
            if affordable and (lines := self.refutation_at_one_size(found)):
                return lines
        return []

    def refutation_at_one_size(self, sides: Sequence[Tensor]) -> list[str]:
        terms = postorder(sides, lambda t: t.args)
        if all(map(is_elementwise, terms)):
            return self.judged(sides)
        part = corner(sides)
        if work(part) > _LARGE:  # as that of `a @ a` is
            apart = corner(sides, apart=True)
            if work(apart) < work(part) and structure(apart) in map(structure, self.claims(apart)):
                part = apart
        trials = [shrunk(sides, _SMALL)]
        if any(isinstance(t.op, ir.Cast) for t in terms):  # a fold may outgrow the narrower dtype
            trials.append(shrunk(part, _LARGE))
        for trial in trials:
            if not (lines := self.judged(trial)):
                continue
            if structure(trial) in (structure(sides), structure(part)):
                return lines
            # The claim may rest on its sizes, so ask the rule what it claims at the new ones.
            own = [c for c in self.claims(trial) if structure(c[:1]) == structure(trial[:1])]
            for claim in own or [Claim(*part)]:
                if lines := self.judged(claim):
                    return lines
        return []

    def judged(self, sides: Sequence[Tensor]) -> list[str]:
        left, right = sides
        judge = Judge(left, right, self.sampler)
        if not judge.elementwise and work(sides) > _MOST:
            raise _Untested("its arrays are too large to evaluate, and could not be made smaller")
        if structure(sides) in self.passed:
            return []
        accuracy = len(self.passed) < _ACCURACIES and longest_fold(sides) < LONG
        if found := judge.counterexample(self.options.math, accuracy):
            return shown(found, left, right, judge.elementwise)
        self.passed.add(structure(sides))
        return []

    def position(self, t: Tensor) -> int:
        """In the written graph, of the tensor that it is or was made from."""
        return int(t.line) if t.line.isdigit() else len(self.written.tensors) - 1

    def error(self, lines: list[str], left: Tensor) -> RuleError:
        place = self.written.tensors[self.position(left)].line
        return false_rule(self.rule.name, self.rule.where, lines, place)

"""Searching for programs, targets and classes in which a rule's guards hold.

It takes a rule and gives `MatchedProgram`s. The search is a hill climb over named random choices,
of extents, dtypes, functions and the machine, and `guards` says how far each try is from the goal.

Those programs are small, and so some are built again with one extent changed: to a long one, for
rules that fail once a sum grows, and to a named one, for rules that fail away from a typical size.
"""

import functools
import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.claims.patterns import Pattern, RuleIndex, Term, is_variable, subterms
from eggtile.claims.sizes import LONG, LONGEST, longest_fold, substituted, work
from eggtile.errors import Error, InvalidType
from eggtile.ir import dims
from eggtile.ir.dtypes import FLOAT64, DType, finfo, from_bits, kind
from eggtile.ir.sized import Assumptions
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import Command
from eggtile.targets import Target
from eggtile.tools.check.choices import NamedChoices
from eggtile.tools.check.guards import GuardEvaluator, hopeless
from eggtile.tools.check.instances import Instance, held

MOST_ELEMENTS = 2**25  # of a program's `work`
STRETCHED_ELEMENTS = 2**21  # of one with a long axis
MACHINES = ("x86-64-v3", "x86-64-v2", "x86-64-v4", "aarch64", "cuda-sm90", "cuda-sm80")
_EXTENTS = (1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 8, 11)
_SCALARS = (2, -1, 3, 0, 0.5, 1, -2, 0.1, 4, -0.25, 7, 1.5, -3, -0.0, 0.25, 10, -0.7, 8, 100, 5)
_EXTREMES = (2**-14, 2**15, 2**-24, 2**-126, 2**127, 2**-149, 255, -128, 2**31 - 1, 2**-1074)
# Shares of the greatest exponent, such that a product of two numbers is out of range.
_FAR = (0.55, -0.55, 0.7, -0.7)
_SELDOM = (False, False, False, True)
_MARK = 101  # an extent that is far from the others, so that what derives from it can be told
_STEPS = 300  # that one search may take
_PATIENCE = 60_000  # terms that may be built, in vain, before the first program is found


class MatchedProgram(NamedTuple):
    roots: list[Tensor]
    options: Options  # one object for each target, count of threads and class


class _Recipe(NamedTuple):
    """What builds a program again."""

    pattern: Pattern
    choices: dict[Hashable, int]
    extents: tuple[int, ...]
    options: Options
    folds: bool  # whether it has a reduction, a scan, a product or a scatter


@functools.cache
def options_for(
    machine: str, facts: tuple[tuple[str, Any], ...], threads: int, math: str
) -> Options:
    """They trust rules, as the checker tests for itself what a compilation would refuse."""
    target = Target(machine).replace(**dict(facts))
    return Options(target, threads=threads, math=math, trust_rules=True)


def plain_options(math: str) -> Options:
    """For a rule that asks nothing of the target."""
    return options_for(MACHINES[0], (), 2, math)


class CandidateSearch:
    """`folded` is as for an `Instance`."""

    def __init__(self, index: RuleIndex, rule: Command, rng: random.Random, folded: bool) -> None:
        self.index, self.rule, self.rng, self.folded = index, rule, rng, folded
        self.pick = NamedChoices(rng)
        self.numbers = index.numbers(rule)
        self.too_large = False  # whether guards have held only of arrays past the limit
        self.hard_won: dict[Hashable, int] = {}  # the choices that ended the last long search
        self.recipes: list[_Recipe] = []  # of the candidates so far

    def candidates(self, count: int) -> Iterator[MatchedProgram]:
        """So many, unless they take long to find, or to evaluate."""
        effort = 500 * count  # terms that may yet be built
        elements = count * 2**18  # of work that may yet be handed out
        least_effort = -_PATIENCE
        while count and elements > 0 and effort > least_effort:
            effort -= 40
            pattern = self.index.pattern(self.rule, self.rng)
            if pattern and not hopeless(pattern.guards, plain_options("exact")):
                found, steps = self._climb(pattern)
                effort -= steps * (4 + len(pattern.terms))
                if found:
                    count -= 1
                    elements -= work(found.roots)
                    least_effort = 0
                    yield found

    def stretched(self, count: int) -> Iterator[MatchedProgram]:
        """So many of the candidates so far, with a fold as long as their guards let it be."""
        for longest, share in ((LONGEST, (count + 3) // 4), (LONG, 3 * count // 4)):
            found = (self._stretched(*choice, longest) for choice in self._extents(folds=True))
            yield from itertools.islice(filter(None, found), share)

    def named(self, count: int) -> Iterator[MatchedProgram]:
        """So many of the candidates so far, with an extent that is only the typical one."""
        for folds, share in ((True, (count + 1) // 2), (False, count // 2)):
            found = (self._named(*choice, folds) for choice in self._extents(folds))
            yield from itertools.islice(filter(None, found), share)

    def _extents(self, folds: bool) -> Iterator[tuple[_Recipe, Hashable]]:
        """Each choice of an extent, in any order. With `folds`, in candidates that have one."""
        recipes = [recipe for recipe in self.recipes if recipe.folds or not folds]
        found = [(recipe, key) for recipe in recipes for key in recipe.choices if _is_extent(key)]
        return iter(self.rng.sample(found, len(found)))

    def _stretched(self, recipe: _Recipe, key: Hashable, longest: int) -> MatchedProgram | None:
        if not _has_room(self._rebuilt(recipe, key, _MARK), longest):
            return None
        bounds = _bounds(recipe.pattern.guards)
        for length in sorted({n for n in (longest, *bounds) if _MARK < n <= longest}, reverse=True):
            instance = self._rebuilt(recipe, key, length)
            if not instance or work(instance.roots) > STRETCHED_ELEMENTS:
                return None
            if not self._distance(recipe.pattern, instance, recipe.options, STRETCHED_ELEMENTS):
                return MatchedProgram(instance.roots, recipe.options)
        return None

    def _named(self, recipe: _Recipe, key: Hashable, folded: bool) -> MatchedProgram | None:
        """If `folded`, a fold must run along it, and be worth evaluating at any size."""
        typical = recipe.extents[recipe.choices[key] % len(recipe.extents)]
        instance = self._rebuilt(recipe, key, _MARK)
        if typical == 1 or not instance or (folded and not _has_room(instance, LONGEST)):
            return None
        name = Assumptions({"n": typical}, {"n": (1, math.inf)}).of(dims.named("n"))
        roots = substituted(instance.roots, _MARK, name)
        return MatchedProgram(roots, recipe.options) if roots else None

    def _rebuilt(self, recipe: _Recipe, key: Hashable, extent: int) -> Instance | None:
        pattern, choices, extents, *_ = recipe
        kept = {k: n % len(extents) if _is_extent(k) else n for k, n in choices.items()}
        self.pick.restart(kept | {key: len(extents)})
        scalar = self._scalar(pattern)
        instance = Instance(pattern, self.pick, (*extents, extent), scalar, self.folded)
        try:
            instance.build()
        except Error:
            return None
        return instance

    def _climb(self, pattern: Pattern) -> tuple[MatchedProgram | None, int]:
        """Draw a few choices again at a time, and keep them unless that is worse.

        It gives the candidate, if it reached one, and the number of steps that it took.
        """
        rng, best, bounds = self.rng, math.inf, _bounds(pattern.guards)
        kept = {key: value for key, value in self.hard_won.items() if rng.random() < 0.7}
        # Small shapes come first, as they give small counterexamples.
        widen_at = 0 if kept or rng.random() < 0.25 else 12
        for step in range(_STEPS):
            extents = (*_EXTENTS, *bounds) if step >= widen_at else _EXTENTS
            if step == widen_at and step > 0 and bounds:
                kept, best = {}, math.inf
            keys = [key for key in kept if _is_global(key)] if rng.randrange(3) else list(kept)
            again = rng.sample(keys, min(len(keys), rng.choice([1, 1, 2, 3, 6])))
            self.pick.restart({key: value for key, value in kept.items() if key not in again})
            instance = Instance(pattern, self.pick, extents, self._scalar(pattern), self.folded)
            try:
                instance.build()
                options = self._options(pattern, bounds)
                distance = self._distance(pattern, instance, options, _room(step))
            except Error as error:
                distance = 1e6 - len(instance.values)  # the more that was built, the nearer
                if isinstance(error, InvalidType):
                    self.pick.made = {k: v for k, v in self.pick.made.items() if not _is_dtype(k)}
            if not distance:
                if step > 40:
                    self.hard_won = self.pick.made
                folds = longest_fold(instance.roots) > 0
                self.recipes.append(_Recipe(pattern, self.pick.made, extents, options, folds))
                return MatchedProgram(instance.roots, options), step
            if distance <= best:
                best, kept = distance, self.pick.made
        return None, _STEPS

    def _distance(self, pattern: Pattern, instance: Instance, options: Options, room: int) -> float:
        guards = GuardEvaluator(instance.values, options, lambda k: self.pick(k, (-1, -2, -3, -4)))
        distance = guards.distance(pattern.guards)
        if (excess := work(instance.roots) / room) > 1:
            self.too_large |= not distance and room == MOST_ELEMENTS
            distance += math.log(excess) / 1000
        return distance

    def _scalar(self, pattern: Pattern) -> Callable[[Term, DType], Any]:
        """What chooses the value of each of its scalars."""

        def scalar(variable: Term, dtype: DType) -> Any:
            for guard in pattern.guards:
                if guard[:2] == ("equals", variable):
                    return held(float(from_bits(guard[2], FLOAT64)), dtype)
            near = [m for n in self.numbers for m in (n, -n, n + 1, n - 1, n * 1.01, n / 2, n * 2)]
            pool = [*_SCALARS, *near]
            if self.rule.ruleset == "exact":
                pool += _EXTREMES
            if self.rule.ruleset == "reorder" and kind(dtype) == "f" and self.pick("far", _SELDOM):
                pool = [2.0 ** int(share * finfo(dtype).maxexp) for share in _FAR]
            if kind(dtype) != "f":
                pool += _EXTREMES
                low, high = (0, 1) if kind(dtype) == "b" else _limits(dtype)
                pool = [n for n in pool if low <= n <= high and n == int(n)]
            return held(self.pick(variable, pool), dtype)

        return scalar

    def _options(self, pattern: Pattern, bounds: Sequence[int]) -> Options:
        """The strictest class that lets the rules run, and a target if they ask about one."""
        parts = pattern.parts
        classes = [rule.ruleset for rule in pattern.rules]
        classes += _strings_asked("admits", parts)
        math = max(["exact", *(c for c in classes if c in MATH)], key=MATH.index)
        machine = MACHINES[0]
        facts: dict[str, Any] = {"threads": 2}
        if any(part[0] in ("target", "architecture", "supports") for part in parts):
            machine = self.pick("machine", MACHINES)
        # A real machine has features that no machine file lists. One of another arch is an error.
        if unlisted := set(_strings_asked("supports", parts)) - _listed_features():
            facts["features"] = tuple(f"+{name}" for name in sorted(unlisted))
        for name in _strings_asked("target", parts):
            if name in ("l1", "l2", "l3", "cores", "registers", "line", "threads"):
                small = (1, 8) if name in ("cores", "threads", "registers") else (256, 4096)
                if value := self.pick(name, (0, 0, *small, *bounds[:8])):
                    facts[name] = value
        threads = facts.pop("threads")
        return options_for(machine, tuple(sorted(facts.items())), threads, math)


@functools.cache
def _listed_features() -> frozenset[str]:
    return frozenset(name for machine in MACHINES for name in Target(machine).features)


def _has_room(marked: Instance | None, length: int) -> bool:
    """Whether a fold runs along its axis of extent `_MARK`, and that could grow to this length."""
    if not marked or longest_fold(marked.roots) < _MARK:
        return False
    return work(marked.roots) * length <= STRETCHED_ELEMENTS * _MARK


def _room(step: int) -> int:
    """The most `work` that a candidate may be, at this step of a climb."""
    if step < 80:
        return 2**16
    return 2**20 if step < 150 else MOST_ELEMENTS


def _limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _strings_asked(head: str, parts: Sequence[Term]) -> list[str]:
    """The "l2" of each `(target "l2")`, say."""
    return [part[1][1:-1] for part in parts if part[0] == head and not is_variable(part[1])]


def _is_dtype(key: Hashable) -> bool:
    return key == "dtype" or (isinstance(key, tuple) and key[0] == "dtype")


def _is_extent(key: Hashable) -> bool:
    return isinstance(key, tuple) and key[0] == "extent"


def _is_global(key: Hashable) -> bool:
    """Whether it is a choice for a variable or the whole program, and so one that guards see."""
    return not isinstance(key, tuple) or key[0] in ("dtype", "extent") or isinstance(key[1], tuple)


@functools.lru_cache(64)
def _bounds(guards: tuple[Term, ...]) -> list[int]:
    """Extents near the numbers that guards compare sizes with."""
    found: list[int] = []
    limits: list[int] = []
    for guard in guards:
        parts = subterms([guard])
        heads = {part[0] for part in parts if isinstance(part, tuple)}
        if heads.isdisjoint(("equals", "axes", "<<", "ndim")) or "size" in heads:
            spelled = [n for n in parts if isinstance(n, int) and 2 < n < 2**40]
            limits += spelled
            found += [m for n in spelled for m in (n, n + 1, n - 1, 2 * n, n + 2, 3 * n)]
            if "size" in heads:  # the side of a square that large, twice as likely
                found += [math.isqrt(n) + 1 for n in spelled] * 2
    # Just past each limit, multiples of each smaller one, and near misses.
    for low, n in itertools.combinations(sorted(set(limits)), 2):
        found += [(n // low + 1) * low + rest for rest in (0, 0, 1, min(limits))]
    return found

"""Searching for programs, targets and classes in which a rule's guards hold."""

import functools
import itertools
import math
import random
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import Error, InvalidType
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT64, DType, finfo, from_bits, kind
from eggtile.ir.graph import postorder
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options
from eggtile.saturate.commands import Command
from eggtile.targets import Target
from eggtile.tools.check.choices import Choices
from eggtile.tools.check.guards import Guards, hopeless
from eggtile.tools.check.instances import Instance, held
from eggtile.tools.check.patterns import Library, Pattern, Term, subterms

MOST_ELEMENTS = 2**25  # in all of a program's arrays; a product counts a 256th of its terms too
MACHINES = ("x86-64-v3", "x86-64-v2", "x86-64-v4", "aarch64", "cuda-sm90", "cuda-sm80")
_EXTENTS = (1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 8, 11)
_SCALARS = (2, -1, 3, 0, 0.5, 1, -2, 0.1, 4, -0.25, 7, 1.5, -3, -0.0, 0.25, 10, -0.7, 8, 100, 5)
_EXTREMES = (2**-14, 2**15, 2**-24, 2**-126, 2**127, 2**-149, 255, -128, 2**31 - 1, 2**-1074)
_FAR = (
    0.55,
    -0.55,
    0.7,
    -0.7,
)  # of the greatest exponent, so that a product of two is out of range
_SELDOM = (False, False, False, True)
_STEPS = 300  # that one search may take
_PATIENCE = 60_000  # terms that may be built, in vain, before the first program is found


class Candidate(NamedTuple):
    roots: list[Tensor]
    options: Options  # one object for each target, count of threads and class


def work(roots: Sequence[Tensor]) -> int:
    return sum(
        t.size + (t.size * t.args[0].shape[-1] >> 8 if isinstance(t.op, ir.Matmul) else 0)
        for t in postorder(roots, lambda t: t.args)
    )


@functools.cache
def settings(machine: str, facts: tuple[tuple[str, int], ...], threads: int, math: str) -> Options:
    return Options(Target(machine).replace(**dict(facts)), threads=threads, math=math)


def numbers(library: Library, rule: Command) -> list[float]:
    """Those that the rule and its helpers spell out. Faults gather around them."""
    rules = [rule, *library.needs(rule)]
    found: list[float] = []
    for part in subterms(t for r in rules for t in (*library.queries[r], *library.actions[r])):
        match part:
            case ("equals", _, int(bits)) | ("Number", int(bits), _):
                found.append(float(from_bits(bits, FLOAT64)))
            case float():
                found.append(part)
    return list(dict.fromkeys(found))


class Search:
    def __init__(self, library: Library, rule: Command, rng: random.Random, folded: bool) -> None:
        self.library, self.rule, self.rng, self.folded = library, rule, rng, folded
        self.pick = Choices(rng)
        self.numbers = numbers(library, rule)
        self.too_large = False  # whether guards have held only of arrays past the limit
        self.hard_won: dict[Hashable, Any] = {}  # the choices that ended the last long search

    def candidates(self, count: int) -> Iterator[Candidate]:
        """So many, unless they take long to find, or to evaluate."""
        effort, elements, any_found = 500 * count, count << 18, False
        while count and elements > 0 and effort > (0 if any_found else -_PATIENCE):
            effort -= 40
            pattern = self.library.pattern(self.rule, self.rng)
            if pattern and not hopeless(pattern.guards, settings(MACHINES[0], (), 2, "exact")):
                found, steps = self._climb(pattern)
                effort -= steps * (4 + len(pattern.terms))
                if found:
                    count, elements, any_found = count - 1, elements - work(found.roots), True
                    yield found

    def _climb(self, pattern: Pattern) -> tuple[Candidate | None, int]:
        """Draw a few choices again at a time, and keep them unless that is worse."""
        rng, best, bounds = self.rng, math.inf, _bounds(pattern.guards)
        kept = {key: value for key, value in self.hard_won.items() if rng.random() < 0.7}
        # Small shapes come first, as they give small counterexamples.
        widen = 0 if kept or rng.random() < 0.25 else 12
        for step in range(_STEPS):
            extents = (*_EXTENTS, *bounds) if step >= widen else _EXTENTS
            if step == widen > 0 and bounds:
                kept, best = {}, math.inf
            keys = [key for key in kept if _is_global(key)] if rng.randrange(3) else list(kept)
            again = rng.sample(keys, min(len(keys), rng.choice([1, 1, 2, 3, 6])))
            self.pick.restart({key: value for key, value in kept.items() if key not in again})
            instance = Instance(pattern, self.pick, extents, self._scalar(pattern), self.folded)
            try:
                instance.build()
                options = self._options(pattern, bounds)
                room = 2**16 if step < 80 else 2**20 if step < 150 else MOST_ELEMENTS
                distance = self._distance(pattern, instance, options, room)
            except Error as error:
                distance = 1e6 - len(instance.values)
                if isinstance(error, InvalidType):
                    self.pick.made = {k: v for k, v in self.pick.made.items() if not _is_dtype(k)}
            if not distance:
                if step > 40:
                    self.hard_won = self.pick.made
                return Candidate(instance.roots, options), step
            if distance <= best:
                best, kept = distance, self.pick.made
        return None, _STEPS

    def _distance(self, pattern: Pattern, instance: Instance, options: Options, room: int) -> float:
        guards = Guards(instance.values, options, lambda k: self.pick(k, (-1, -2, -3, -4)))
        distance = guards.distance(pattern.guards)
        if (excess := work(instance.roots) / room) > 1:
            self.too_large |= not distance and room == MOST_ELEMENTS
            distance += math.log(excess) / 1000
        return distance

    def _scalar(self, pattern: Pattern) -> Any:
        def scalar(variable: Term, dtype: DType) -> Any:
            for guard in pattern.guards:
                if guard[:2] == ("equals", variable):
                    return held(float(from_bits(guard[2], FLOAT64)), dtype)
            near = [m for n in self.numbers for m in (n, -n, n + 1, n - 1, n * 1.01, n / 2, n * 2)]
            pool = [*_SCALARS, *near, *(_EXTREMES if self.rule.ruleset == "exact" else ())]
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
        classes += [part[1][1:-1] for part in parts if part[0] == "admits"]
        math = max(["exact", *(c for c in classes if c in MATH)], key=MATH.index)
        machine, facts = MACHINES[0], {"threads": 2}
        if any(part[0] in ("target", "architecture", "supports") for part in parts):
            machine = self.pick("machine", MACHINES)
        for name in (part[1][1:-1] for part in parts if part[0] == "target"):
            if name in ("l1", "l2", "l3", "cores", "registers", "line", "threads"):
                small = (1, 8) if name in ("cores", "threads", "registers") else (256, 4096)
                if value := self.pick(name, (0, 0, *small, *bounds[:8])):
                    facts[name] = value
        threads = facts.pop("threads")
        return settings(machine, tuple(sorted(facts.items())), threads, math)


def _limits(dtype: DType) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _is_dtype(key: Hashable) -> bool:
    return key == "dtype" or (isinstance(key, tuple) and key[0] == "dtype")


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
            limits += (own := [n for n in parts if isinstance(n, int) and 2 < n < 2**40])
            found += [m for n in own for m in (n, n + 1, n - 1, 2 * n, n + 2, 3 * n)]
            found += [math.isqrt(n) + 1 for n in own * 2 if "size" in heads]
    for low, n in itertools.combinations(sorted(set(limits)), 2):
        found += [(n // low + 1) * low + rest for rest in (0, 0, 1, min(limits))]
    return found

"""Conditions on indices, such as a mask's: tests of affine sums, joined by "and" and "or".

An `Affine` stands for the test that it is not negative. So what lies outside a band, where j is
beyond i or else 8 or more behind it, is

    AnyOf((j - i - 1, i - j - 8))

A condition is used only to show that work can be left out. So wherever one cannot be stated
exactly, a stricter one will do, and `NEVER` always does.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from eggtile.ir.affine import Affine, Digit, combine, digit
from eggtile.ir.sized import Extent, provably, typical

T = TypeVar("T")


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Condition", ...]


Condition: TypeAlias = Affine | AllOf | AnyOf

ALWAYS, NEVER = AllOf(()), AnyOf(())


def at_least(a: Affine, b: Affine) -> Condition:
    return _test(combine([(a, 1), (b, -1)]))


def above(a: Affine, b: Affine) -> Condition:
    return at_least(a, b.plus(1))


def _test(gap: Affine) -> Condition:
    if not gap.terms and provably(0, gap.const):
        return ALWAYS
    return NEVER if not gap.terms and provably(gap.const, -1) else gap


def all_of(parts: Iterable[Condition]) -> Condition:
    return _joined(AllOf, NEVER, parts)


def any_of(parts: Iterable[Condition]) -> Condition:
    return _joined(AnyOf, ALWAYS, parts)


def _joined(
    kind: type[AllOf | AnyOf], decisive: Condition, parts: Iterable[Condition]
) -> Condition:
    flat: dict[Condition, None] = {}
    for part in parts:
        if part == decisive:
            return decisive
        flat |= dict.fromkeys(part.parts if isinstance(part, kind) else [part])
    return next(iter(flat)) if len(flat) == 1 else kind(tuple(flat))


def folded(
    condition: Condition,
    test: Callable[[Affine], T],
    every: Callable[[list[T]], T],
    some: Callable[[list[T]], T],
) -> T:
    """Its value, given what a test is, and "and", and "or"."""
    if isinstance(condition, Affine):
        return test(condition)
    parts = [folded(part, test, every, some) for part in condition.parts]
    return every(parts) if isinstance(condition, AllOf) else some(parts)


def tests(condition: Condition) -> list[Affine]:
    def chained(parts: list[list[Affine]]) -> list[Affine]:
        return [test for part in parts for test in part]

    return folded(condition, lambda test: [test], chained, chained)


def negation(condition: Condition) -> Condition:
    return folded(condition, lambda test: above(Affine(), test), any_of, all_of)


def substitute(condition: Condition, values: Mapping[str, Affine]) -> Condition:
    return folded(condition, lambda test: _test(test.substitute(values)), all_of, any_of)


def holds(condition: Condition, values: Mapping[str, Any]) -> Any:
    """At these integers, or arrays of them, and at the typical sizes of any named dimensions."""
    return folded(
        condition,
        lambda test: _at_typical_sizes(test).evaluate(values) >= 0,
        lambda parts: reduce(operator.and_, parts, True),
        lambda parts: reduce(operator.or_, parts, False),
    )


def _at_typical_sizes(index: Affine) -> Affine:
    def plain(atom: str | Digit) -> str | Digit:
        if isinstance(atom, str):
            return atom
        return Digit(_at_typical_sizes(atom.of), typical(atom.div), typical(atom.mod))

    return Affine(typical(index.const), tuple((plain(a), typical(c)) for a, c in index.terms))


def throughout(
    condition: Condition,
    box: Mapping[str, tuple[Affine, Affine]],
    ranges: Mapping[str, tuple[Extent, Extent]],
) -> Condition:
    """That it holds at every point of a box, which gives each variable's least and greatest value
    in terms of other variables. `ranges` bounds all such boxes.

    With i up to 64*tile + 63 and j from 32*block, j - i - 1 becomes 32*block - 64*tile - 64.
    """

    def end(index: Affine, greatest: bool) -> Affine | None:
        parts = []
        for atom, c in _without_remainders(index):
            if not isinstance(c, int):
                return None
            upper = greatest == (c > 0)
            if isinstance(atom, str):
                parts.append((box[atom][upper], c))
                continue
            of = end(atom.of, upper)
            if of is None or not (provably(0, atom.of.bounds(ranges)[0]) and provably(1, atom.div)):
                return None
            parts.append((digit(of, atom.div, 0), c))
        return combine(parts, index.const)

    def at_worst(test: Affine) -> Condition:
        least = end(test, greatest=False)
        return NEVER if least is None else _test(least)

    return folded(condition, at_worst, all_of, any_of)


def _without_remainders(index: Affine) -> list[tuple[str | Digit, Extent]]:
    """Its terms, with x % n as x - n * (x // n), each of whose parts moves only one way."""
    terms: list[tuple[str | Digit, Extent]] = []
    for atom, c in index.terms:
        if isinstance(atom, Digit) and atom.mod:
            terms.append((Digit(atom.of, atom.div, 0), c))
            terms.append((Digit(atom.of, atom.div * atom.mod, 0), -c * atom.mod))
        else:
            terms.append((atom, c))
    return terms

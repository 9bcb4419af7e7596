"""Whether two terms are equal as a class of rules asks, and if not, for which simple values.

A `Judge` takes the two sides of a claim, and gives a `Counterexample` or None. `exact` compares
bits. `fast` compares real numbers. `reorder` does that too, and also where NaNs reach and how much
accuracy is kept. A class is tried on every kind of data that a laxer one is. A counterexample is
shrunk: `sqrt(x * x)` and `x` are told apart by `x = -1`.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eggtile.claims.accuracy import AccuracyTest
from eggtile.claims.semantics import (
    ARITHMETIC,
    MOVES,
    BitSemantics,
    Evaluated,
    RealSemantics,
    function_of,
    is_comparison,
    is_sum,
)
from eggtile.claims.sizes import longest_fold
from eggtile.claims.values import (
    EXTREME,
    FINITE,
    SIMPLE,
    SPECIAL,
    SPELLED,
    Data,
    Sampler,
    bands,
    leaves,
    scalars,
)
from eggtile.ir import tensor as ir
from eggtile.ir.build import viewed
from eggtile.ir.dtypes import FLOAT64, NDArray, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import broadcast_map
from eggtile.ir.sized import fixed
from eggtile.ir.tensor import Tensor
from eggtile.process.forks import cached_property

_SPREADS = 8  # how many times the widest spread a difference must be
_RUNS = 32  # with noise. A tie that rounding decides falls the same way in all once in 2**32.
_POINTS = 1024  # points at a time, for elementwise terms
_WITH_NANS = "with NaNs"  # a style of data: positive, but for a few NaNs
_NANS = (_WITH_NANS,) * 3
_SHRINKS = 200  # evaluations
_SHORT = 64  # terms, of a fold that gains nothing from extreme values
_AWKWARD = 32  # sets of values for the accuracy of a small claim


class Comparison(NamedTuple):
    wrong: NDArray
    left: NDArray
    right: NDArray
    compared: bool = False  # whether any element was pinned down on both sides


@dataclass(frozen=True)
class Counterexample:
    data: Data
    index: tuple[int, ...]  # of an element at which the sides differ
    left: NDArray
    right: NDArray
    remark: str  # what the rule does that its class does not allow, if more than being false


def is_elementwise(t: Tensor) -> bool:
    if isinstance(t.op, ir.View):
        shape = t.args[0].shape
        fits = all(m in (1, n) for m, n in zip(shape[::-1], t.shape[::-1], strict=False))
        return len(shape) <= t.rank and fits and t.op.map == broadcast_map(shape, t.shape)
    return isinstance(t.op, ir.Input | ir.Constant | ir.Scalar | ir.Map | ir.Cast)


def _has_masked_factor(t: Tensor) -> bool:
    """Whether padding or a mask on indices makes terms of this product zero, to be skipped."""

    def is_masked(x: Tensor) -> bool:
        if isinstance(x.op, ir.View | ir.Gather):  # as a permutation is, of the identity
            return is_masked(x.args[0])
        selects = x.op == ir.Map("where") and ir.Scalar(0) in (x.args[1].op, x.args[2].op)
        counts = isinstance(x.op, ir.Cast) and kind(x.args[0].dtype) == "b"
        pads = isinstance(x.op, ir.Update) and viewed(x.args[0]).op == ir.Scalar(0)
        return (selects or counts or pads) and not leaves(x.args[:1])

    return isinstance(t.op, ir.Matmul) and any(map(is_masked, t.args))


def _same_bits(a: NDArray, b: NDArray) -> NDArray:
    if kind(a.dtype) != "f":
        return np.asarray(a == b)
    return np.asarray(((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b)))


def _gap(a: NDArray, b: NDArray) -> NDArray:
    """The distance, which is infinite between a number and a value that is none."""
    if kind(a.dtype) != "f":
        return np.where(a == b, 0, np.maximum(1, np.abs(a.astype(FLOAT64) - b.astype(FLOAT64))))
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    return np.where(finite_a & finite_b, np.abs(a - b), np.where(finite_a == finite_b, 0, np.inf))


def beyond_rounding(
    left: Evaluated, right: Evaluated, perturbed: Callable[[], tuple[Evaluated, Evaluated]]
) -> Comparison:
    """Where the sides differ by more than they do from their own runs with noise."""
    gap, specified = _gap(left.array, right.array), ~(left.unspecified | right.unspecified)
    wrong = specified & (gap > 0)
    spread = np.zeros(gap.shape)
    for _ in range(_RUNS):
        if not wrong.any():
            break
        a, b = perturbed()
        spread = np.maximum(spread, _gap(a.array, left.array) + _gap(b.array, right.array))
        wrong = wrong & (gap > _SPREADS * spread)
    compared = bool((specified & ~left.undefined & ~right.undefined).any())
    return Comparison(np.asarray(wrong), left.array, right.array, compared)


class Judge:
    def __init__(self, left: Tensor, right: Tensor, sampler: Sampler) -> None:
        self.sides, self.sampler = (left, right), sampler
        self.terms = [postorder([side], lambda t: t.args) for side in self.sides]
        self.elementwise = all(is_elementwise(t) for side in self.terms for t in side)
        # Elementwise terms are evaluated at many points at once, whatever their shapes.
        self.shape = (_POINTS,) if self.elementwise else None
        self.size = sum(fixed(t.size) for side in self.terms for t in side)
        self.seed = int(sampler.rng.integers(2**32))
        self.bits = BitSemantics(self.elementwise, self.sides)
        self.integral = all(kind(t.dtype) != "f" for t in (left, *leaves(self.sides)))
        self.compared = False
        self.styles: tuple[str, ...] = FINITE  # the styles of finite data
        whole = any(kind(t.dtype) != "f" for side in self.terms for t in side)
        narrowed = any(_narrows(t) for side in self.terms for t in side)
        if (whole or narrowed) and longest_fold(self.sides) > _SHORT:
            self.styles += EXTREME
        self.numbers = (*sampler.numbers, *scalars(self.sides))
        if any(n not in (0, 1) for n in self.numbers):
            self.styles += (SPELLED,)
        # Were one comparison traded for another, their constants might each be rounded.
        a, b = ({t for t in side if is_comparison(t)} for side in self.terms)
        self.firm = a <= b or b <= a

    def counterexample(self, math: str, accuracy: bool = True) -> Counterexample | None:
        """Leave out `accuracy` for a long fold, whose error depends more on NumPy's order."""
        if math == "exact" or self.integral:
            return self.with_other_bits(accuracy)
        found = self.search(self.over_reals, self.finite())
        if found or math == "fast":
            return found
        found = self.only_fast(accuracy)
        return replace(found, remark="") if found and self.is_unequal(found.data) else found

    def is_unequal(self, data: Data) -> bool:
        """Whether these are real numbers for which the sides differ, as no class allows."""
        real = all(np.isfinite(x).all() for x in data.values())
        return real and bool(self.over_reals(data).wrong.any())

    def with_other_bits(self, accuracy: bool) -> Counterexample | None:
        sums = any(is_sum(t) or isinstance(t.op, ir.CustomCall) for s in self.terms for t in s)
        # Much of a sum is left open, so more rests on special values, where order is no excuse.
        more = ("sprinkled",) * 3 if sums and self.size < 1000 else ()
        datasets = [self.finite(), self.datasets((*SPECIAL, *more))]
        if not self.integral:
            datasets += [self.datasets(_NANS), self.awkward() if accuracy else iter(())]
        found = self.search(self.by_bits, itertools.chain(*datasets))
        return self.search(self.over_reals, self.finite()) if sums and not found else found

    def only_fast(self, accuracy: bool) -> Counterexample | None:
        """A case of something that `fast` may do, and `reorder` may not."""
        remark = "it changes where an input's NaN reaches"
        may_skip = any(map(_has_masked_factor, self.terms[0]))
        if not may_skip and (found := self.search(self.by_nans, self.datasets(_NANS), remark)):
            return found
        law, datasets = self.fast_law(), itertools.chain(self.datasets(SPECIAL), self.finite())
        if law and (found := self.search(self.by_bits, datasets, law)):
            return found
        if not (accuracy and kind(self.sides[0].dtype) == "f" and self.accuracy.judgeable):
            return None
        return self.search(
            lambda data: Comparison(*self.accuracy.worse(data)),
            self.awkward(),
            "it loses accuracy or range that the left side has",
        )

    @cached_property
    def accuracy(self) -> AccuracyTest:
        return AccuracyTest(*self.sides, self.shape, self.seed)

    def finite(self) -> Iterator[Data]:
        """What every class is tried on. It is the same each time."""
        sampler = copy.copy(self.sampler)
        sampler.rng = np.random.default_rng([self.seed, 1])
        for style in self.affordable(self.styles):
            yield sampler.data(self.sides, style, self.shape)
        if all(_is_rational(t) for side in self.terms for t in side):
            return  # two such functions that differ anywhere do so nearly everywhere
        *narrow, spread = bands(self.numbers)
        yield sampler.data(self.sides, spread, self.shape)
        if not self.elementwise:  # else mixed values serve, as no element bears on another
            yield from (sampler.data(self.sides, band) for band in narrow)
            yield from sampler.opposed(self.sides, narrow[0], narrow[-1])

    def awkward(self) -> Iterator[Data]:
        count = _AWKWARD if self.elementwise else min(_AWKWARD, 1 + 100_000 // self.size)
        yield from self.accuracy.datasets(self.sampler, count)

    def fast_law(self) -> str:
        """What it does, if anything, that moving sums and factors does not account for."""
        left, right = self.terms
        if sum(map(_is_fma, right)) > sum(map(_is_fma, left)):
            return "it contracts a product and a sum"
        drops_quotients = any(map(_divides, left)) and not any(map(_divides, right))
        if drops_quotients and any(function_of(t) == "multiply" for t in right):
            return "it multiplies by a reciprocal"
        if any(map(_narrows, left)) and not any(map(_narrows, right)):
            return "it drops the rounding of a cast"
        data = self.sampler.data(self.sides, "positive", self.shape)
        if self.over_reals(data, opaque=True).wrong.any():
            return "it rests on a law of a function"
        return ""

    def affordable(self, styles: tuple[str, ...]) -> tuple[str, ...]:
        if self.size <= 100_000 or self.elementwise:
            return styles
        return tuple(s for s in styles if s in ("small", "sprinkled", *EXTREME)) or styles[:1]

    def datasets(self, styles: tuple[str, ...]) -> Iterator[Data]:
        for style in self.affordable(styles):
            if style == _WITH_NANS:
                yield self.with_nans(self.sampler.data(self.sides, "positive", self.shape))
            else:
                yield self.sampler.data(self.sides, style, self.shape)

    def with_nans(self, data: Data) -> Data:
        """Many, if the points are independent. Else one, as a reduction would spread them."""
        rng = self.sampler.rng
        floats = [x for x in data.values() if kind(x.dtype) == "f"]
        if self.elementwise:
            for x in floats:
                x.flat[rng.integers(0, x.size, 64)] = np.nan
        elif floats:
            x = floats[rng.integers(len(floats))]
            x.flat[rng.integers(0, x.size, 1)] = np.nan
        return data

    def search(
        self, compare: Callable[[Data], Comparison], datasets: Iterable[Data], remark: str = ""
    ) -> Counterexample | None:
        for data in datasets:
            comparison = compare(data)
            self.compared |= comparison.compared
            if comparison.wrong.any():
                data = self.shrunk(data, comparison.wrong, compare)
                wrong, a, b, _ = compare(data)
                wrong, a, b = np.broadcast_arrays(wrong, a, b)
                index = tuple(map(int, np.argwhere(wrong)[0]))
                return Counterexample(data, index, a[index], b[index], remark)
        return None

    def shrunk(self, data: Data, wrong: NDArray, compare: Callable[[Data], Comparison]) -> Data:
        """Simpler data that is still a counterexample: whole arrays first, and then elements."""
        if self.elementwise and wrong.ndim:
            points = ({t: np.array(x[n]) for t, x in data.items()} for n in np.flatnonzero(wrong))
            data = next((point for point in points if compare(point).wrong.any()), data)
        budget = _SHRINKS if self.elementwise else min(_SHRINKS, 2_000_000 // self.size)
        places = [(t, (...,)) for t in data]
        places += [(t, i) for t, x in data.items() if 1 < x.size < 65 for i in np.ndindex(x.shape)]
        for t, place in places:
            numbers = SIMPLE if data[t].size == 1 else SIMPLE[:4]
            for number in numbers:
                simpler = data[t].copy()
                simpler[place] = np.array(number).astype(t.dtype)
                if _same_bits(simpler, data[t]).all() or budget <= 0:
                    break
                budget -= 1
                if compare(data | {t: simpler}).wrong.any():
                    data = data | {t: simpler}
                    break
        return data

    def by_bits(self, data: Data) -> Comparison:
        left, right = self.sides
        a, b = self.bits(left, data), self.bits(right, data, trusting=False)
        specified = ~(a.unspecified | b.unspecified)
        wrong = np.asarray(specified & ~_same_bits(a.array, b.array))
        return Comparison(wrong, a.array, b.array, bool(specified.any()))

    def reals(
        self, data: Data, rng: np.random.Generator | None = None, opaque: bool = False
    ) -> tuple[Evaluated, Evaluated]:
        left, right = self.sides
        semantics = RealSemantics(self.elementwise, rng, opaque=opaque, firm=self.firm)
        return semantics(left, data), semantics(right, data, trusting=False)

    def over_reals(self, data: Data, opaque: bool = False) -> Comparison:
        rng = np.random.default_rng(self.seed)
        exact = self.reals(data, None, opaque)
        return beyond_rounding(*exact, lambda: self.reals(data, rng, opaque))

    def by_nans(self, data: Data) -> Comparison:
        """Where a NaN among the inputs reaches one side only."""
        a, b = self.reals(data)
        wrong = np.asarray(np.isnan(a.array) != np.isnan(b.array))
        wrong = wrong & ~(a.unspecified | b.unspecified | a.undefined | b.undefined)
        return Comparison(np.asarray(wrong), a.array, b.array)


def _is_rational(t: Tensor) -> bool:
    """Whether it is a float that is only given, moved, or made by arithmetic."""
    return kind(t.dtype) == "f" and (
        not t.args or isinstance(t.op, MOVES) or function_of(t) in ARITHMETIC
    )


def _is_fma(t: Tensor) -> bool:
    return function_of(t) == "fma"


def _divides(t: Tensor) -> bool:
    """Whether it is a quotient other than a reciprocal."""
    if function_of(t) != "divide":
        return False
    top = t.args[0]
    return not (
        isinstance(top.op, ir.Scalar) and RealSemantics(elementwise=False)(top, {}).array == 1
    )


def _narrows(t: Tensor) -> bool:
    """Whether it is a cast between floats that may round."""
    floats = isinstance(t.op, ir.Cast) and kind(t.dtype) == kind(t.args[0].dtype) == "f"
    return floats and t.dtype.itemsize <= t.args[0].dtype.itemsize

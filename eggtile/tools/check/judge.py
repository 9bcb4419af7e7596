"""Whether two terms are equal in a class, and if not, for which simple values."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT64, NDArray, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import broadcast_map
from eggtile.ir.tensor import Tensor
from eggtile.tools.check.accuracy import Accuracy
from eggtile.tools.check.meaning import Bits, Reals, Value, function_of, is_sum
from eggtile.tools.check.values import FINITE, SIMPLE, SPECIAL, Data, Sampler, leaves

_SPREADS = 8  # how many times the widest spread a difference must be
_RUNS = 32  # with noise. A tie that rounding decides falls the same way in all once in 2**32.
_FLAT = 1024  # points at a time, for elementwise terms
_SHRINKS = 200  # evaluations
_AWKWARD = 32  # sets of values for the accuracy of a small claim


class Comparison(NamedTuple):
    wrong: NDArray
    left: NDArray
    right: NDArray
    compared: bool  # whether any element was pinned down on both sides


@dataclass(frozen=True)
class Counterexample:
    data: Data
    index: tuple[int, ...]
    left: NDArray
    right: NDArray
    remark: str


def is_elementwise(t: Tensor) -> bool:
    if isinstance(t.op, ir.View):
        shape = t.args[0].shape
        fits = all(m in (1, n) for m, n in zip(shape[::-1], t.shape[::-1], strict=False))
        return len(shape) <= t.rank and fits and t.op.map == broadcast_map(shape, t.shape)
    return isinstance(t.op, ir.Input | ir.Constant | ir.Scalar | ir.Map | ir.Cast)


def _same_bits(a: NDArray, b: NDArray) -> NDArray:
    if kind(a.dtype) != "f":
        return np.asarray(a == b)
    return np.asarray(((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b)))


def _gap(a: NDArray, b: NDArray) -> NDArray:
    """The distance, which is infinite between a number and a value that is none."""
    if kind(a.dtype) != "f":
        return np.where(a == b, 0, np.maximum(1, np.abs(a.astype(FLOAT64) - b.astype(FLOAT64))))
    finite = np.isfinite(a), np.isfinite(b)
    return np.where(
        finite[0] & finite[1], np.abs(a - b), np.where(finite[0] == finite[1], 0, np.inf)
    )


def beyond_rounding(
    left: Value, right: Value, shaken: Callable[[], tuple[Value, Value]]
) -> Comparison:
    """Where the sides differ by more than they do from their own runs with noise."""
    gap, closed = _gap(left.array, right.array), ~(left.open | right.open)
    wrong = closed & (gap > 0)
    spread = np.zeros(gap.shape)
    for _ in range(_RUNS):
        if not wrong.any():
            break
        a, b = shaken()
        spread = np.maximum(spread, _gap(a.array, left.array) + _gap(b.array, right.array))
        wrong = wrong & (gap > _SPREADS * spread)
    compared = bool((closed & ~left.undefined & ~right.undefined).any())
    return Comparison(np.asarray(wrong), left.array, right.array, compared)


class Judge:
    def __init__(self, left: Tensor, right: Tensor, sampler: Sampler) -> None:
        self.sides, self.sampler = (left, right), sampler
        self.terms = [postorder([side], lambda t: t.args) for side in self.sides]
        self.flat = all(is_elementwise(t) for side in self.terms for t in side)
        self.size = sum(t.size for side in self.terms for t in side)
        self.seed = int(sampler.rng.integers(2**32))
        self.bits = Bits(self.flat, self.sides)
        self.compared = False

    def counterexample(self, math: str) -> Counterexample | None:
        left = self.sides[0]
        whole = all(kind(t.dtype) != "f" for t in (left, *leaves(self.sides)))
        if math == "exact" or whole:
            sums = any(is_sum(t) or isinstance(t.op, ir.CustomCall) for s in self.terms for t in s)
            # Much of a sum is left open, so more rests on special values, where order is no excuse.
            more = ("sprinkled",) * 3 if sums and self.size < 1000 else ()
            found = self.search(self.by_bits, (*FINITE, *SPECIAL, *more))
            return found or (self.search(self.over_reals, FINITE) if sums else None)
        if found := self.search(self.over_reals, FINITE):
            return found
        if math == "fast":
            return None
        if found := self.search(
            self.by_nans, ("poisoned",) * 3, "it changes where an input's NaN reaches"
        ):
            return found
        law = self.fast_law()
        if law and (found := self.search(self.by_bits, (*SPECIAL, *FINITE), law)):
            return found
        return self.less_accurate() if kind(left.dtype) == "f" else None

    def less_accurate(self) -> Counterexample | None:
        accuracy = Accuracy(*self.sides, (_FLAT,) if self.flat else None, self.seed)
        count = _AWKWARD if self.flat else min(_AWKWARD, 1 + 100_000 // self.size)
        return self.search_in(
            lambda data: Comparison(*accuracy.worse(data), False),
            accuracy.datasets(self.sampler, count if accuracy.judgeable else 0),
            "it loses accuracy or range that the left side has",
        )

    def fast_law(self) -> str:
        """What it does, if anything, that moving sums and factors does not account for."""
        (fused, fuses), (divided, divides), (rounded, rounds) = (
            [sum(map(test, side)) for side in self.terms]
            for test in (lambda t: function_of(t) == "fma", _divides, _narrows)
        )
        if fuses > fused:
            return "it contracts a product and a sum"
        if divided and not divides and any(function_of(t) == "multiply" for t in self.terms[1]):
            return "it multiplies by a reciprocal"
        if rounded and not rounds:
            return "it drops the rounding of a cast"
        data = self.sampler.data(self.sides, "positive", (_FLAT,) if self.flat else None)
        if self.over_reals(data, opaque=True).wrong.any():
            return "it rests on a law of a function"
        return ""

    def datasets(self, styles: tuple[str, ...]) -> Iterator[Data]:
        if self.size > 100_000 and not self.flat:
            styles = tuple(s for s in styles if s in ("small", "sprinkled")) or styles[:1]
        for style in styles:
            shape = (_FLAT,) if self.flat else None
            data = self.sampler.data(self.sides, style.replace("poisoned", "positive"), shape)
            floats = [x for x in data.values() if kind(x.dtype) == "f"]
            if style == "poisoned" and floats:
                rng = self.sampler.rng
                for x in floats if self.flat else [floats[rng.integers(len(floats))]]:
                    x.flat[rng.integers(0, x.size, 64 if self.flat else 1)] = np.nan
            yield data

    def search(
        self, compare: Callable[[Data], Comparison], styles: tuple[str, ...], remark: str = ""
    ) -> Counterexample | None:
        return self.search_in(compare, self.datasets(styles), remark)

    def search_in(
        self, compare: Callable[[Data], Comparison], datasets: Iterable[Data], remark: str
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
        if self.flat and wrong.ndim:
            points = ({t: np.array(x[n]) for t, x in data.items()} for n in np.flatnonzero(wrong))
            data = next((point for point in points if compare(point).wrong.any()), data)
        budget = _SHRINKS if self.flat else min(_SHRINKS, 2_000_000 // self.size)
        places = [(t, (...,)) for t in data]
        places += [(t, i) for t, x in data.items() if 1 < x.size < 65 for i in np.ndindex(x.shape)]
        for t, place in places:
            for number in SIMPLE if data[t].size == 1 else SIMPLE[:4]:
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
        a, b = self.bits(self.sides[0], data), self.bits(self.sides[1], data, False)
        closed = ~(a.open | b.open)
        wrong = np.asarray(closed & ~_same_bits(a.array, b.array))
        return Comparison(wrong, a.array, b.array, bool(closed.any()))

    def reals(
        self, data: Data, rng: np.random.Generator | None = None, opaque: bool = False
    ) -> tuple[Value, Value]:
        meaning = Reals(self.flat, rng, opaque=opaque)
        return meaning(self.sides[0], data), meaning(self.sides[1], data, False)

    def over_reals(self, data: Data, opaque: bool = False) -> Comparison:
        rng = np.random.default_rng(self.seed)
        exact = self.reals(data, None, opaque)
        return beyond_rounding(*exact, lambda: self.reals(data, rng, opaque))

    def by_nans(self, data: Data) -> Comparison:
        """Where a NaN among the inputs reaches one side only."""
        a, b = self.reals(data)
        wrong = np.asarray(np.isnan(a.array) != np.isnan(b.array))
        wrong = wrong & ~(a.open | b.open | a.undefined | b.undefined)
        return Comparison(np.asarray(wrong), a.array, b.array, False)


def _divides(t: Tensor) -> bool:
    """Whether it is a quotient other than a reciprocal."""
    if function_of(t) != "divide":
        return False
    top = t.args[0]
    return not (isinstance(top.op, ir.Scalar) and Reals(False)(top, {}).array == 1)


def _narrows(t: Tensor) -> bool:
    floats = isinstance(t.op, ir.Cast) and kind(t.dtype) == kind(t.args[0].dtype) == "f"
    return floats and t.dtype.itemsize <= t.args[0].dtype.itemsize

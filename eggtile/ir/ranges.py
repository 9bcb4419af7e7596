"""Interval analysis: where a tensor's finite elements lie, whatever the inputs and constants."""

import math
from dataclasses import dataclass

import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BOOL, HALVES, DType, finfo, from_bits, kind
from eggtile.ir.graph import postorder
from eggtile.ir.sized import most
from eggtile.ir.tensor import Tensor

_UNBOUNDED_TERMS = 2**23  # that a sum along a named axis with no bound is taken to have


@dataclass(frozen=True)
class Interval:
    """From `low` to `high`, with nothing but zero nearer to zero than `gap`."""

    low: float = -math.inf
    high: float = math.inf
    gap: float = 0.0

    @property
    def largest(self) -> float:
        """Of the magnitudes."""
        return max(-self.low, self.high)

    @property
    def smallest(self) -> float:
        """Of the magnitudes."""
        return max(self.low, -self.high, 0.0)

    @property
    def smallest_nonzero(self) -> float:
        return max(self.smallest, self.gap)


class Ranges:
    """Each tensor's range, worked out when it is first asked for."""

    def __init__(self) -> None:
        self._known: dict[Tensor, Interval] = {}

    def __call__(self, root: Tensor) -> Interval:
        known = self._known
        for t in postorder([root], lambda t: () if t in known else t.args):
            if t not in known:
                known[t] = _meet(_range(t, [known[a] for a in t.args]), _of_dtype(t.dtype))
        return known[root]


def terms(t: Tensor) -> float:
    """How many terms an element of a sum or a matrix product has, at most."""
    shape = t.args[0].shape
    match t.op:
        case ir.Reduce(_, axes):
            count = most(math.prod(shape[a] for a in axes))
        case ir.Scan(_, axis):
            count = most(shape[axis])
        case _:
            count = most(shape[-1])
    return float(_UNBOUNDED_TERMS if count == math.inf else count)


def _of_dtype(dtype: DType) -> Interval:
    if dtype == BOOL:
        return Interval(0, 1, 1)
    if kind(dtype) != "f":
        return Interval(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max), 1)
    if dtype not in HALVES:  # whether these stay within their dtype is the question
        return Interval()
    info = finfo(dtype)
    return Interval(-float(info.max), float(info.max), float(info.smallest_subnormal))


def _meet(a: Interval, b: Interval) -> Interval:
    return Interval(max(a.low, b.low), min(a.high, b.high), max(a.gap, b.gap))


def _range(t: Tensor, args: list[Interval]) -> Interval:
    if isinstance(t.op, ir.Scalar):
        value = float(from_bits(t.op.bits, t.dtype))
        return Interval(value, value) if math.isfinite(value) else Interval()
    if kind(t.dtype) != "f":  # it may wrap
        return Interval()
    x, y, *_ = *args, Interval(), Interval()
    match t.op:
        case ir.Cast() if x.smallest_nonzero < float(finfo(t.dtype).smallest_subnormal):
            return Interval(min(x.low, 0), max(x.high, 0))  # it may flush to zero
        case ir.View() | ir.Reshape() | ir.Cast() | ir.Gather():
            return x
        case ir.Map("subtract") if peak_axes(t):
            return Interval(high=0)
        case ir.Map("exp"):
            return Interval(0, math.exp(x.high) if x.high < 700 else math.inf)
        case ir.Map("absolute"):
            return Interval(x.smallest, x.largest, x.gap)
        case ir.Map("sqrt"):
            return Interval(math.sqrt(max(x.low, 0)), math.sqrt(max(x.high, 0)))
        case ir.Map("maximum"):
            return Interval(max(x.low, y.low), max(x.high, y.high))
        case ir.Map("add"):
            return Interval(x.low + y.low, x.high + y.high, _gap_of_sum(min(x.gap, y.gap), t))
        case ir.Map("multiply") if t.args[0] is t.args[1]:
            return _meet(_product(x, x), Interval(low=0))
        case ir.Map("multiply"):
            return _product(x, y)
        case ir.Map("divide") if y.low > 0:
            return _product(x, Interval(1 / y.high, 1 / y.low))
        case ir.Reduce("add", axes):
            return Interval(1, terms(t)) if _holds_a_one(t.args[0], axes) else _sum(x, t)
        case ir.Matmul():
            return _sum(_product(x, y), t)
    return Interval()


def _product(x: Interval, y: Interval) -> Interval:
    corners = [a * b if a and b else 0.0 for a in (x.low, x.high) for b in (y.low, y.high)]
    return Interval(min(corners), max(corners), x.smallest_nonzero * y.smallest_nonzero)


def _sum(x: Interval, t: Tensor) -> Interval:
    n = terms(t)
    return Interval(min(x.low * n, 0), max(x.high * n, 0), _gap_of_sum(x.gap, t))


def _gap_of_sum(gap: float, t: Tensor) -> float:
    """Terms may cancel, down to a unit in the last place of the least."""
    return gap * float(finfo(t.dtype).eps) / 2


def _uncast(t: Tensor) -> Tensor:
    while isinstance(t.op, ir.Cast) and kind(t.args[0].dtype) == "f":
        t = t.args[0]
    return t


def peak_axes(t: Tensor) -> tuple[int, ...]:
    """If `t` is x - max(x), the axes of that maximum."""
    if t.op != ir.Map("subtract"):
        return ()
    x, peak = t.args
    is_peak = isinstance(peak.op, ir.Reduce) and peak.op.function == "maximum"
    return peak.op.axes if is_peak and peak.args[0] is x else ()  # type: ignore[union-attr]


def _holds_a_one(t: Tensor, axes: tuple[int, ...]) -> bool:
    """Whether `t` is exp(x - max(x)), with the whole of a maximum's range along these axes."""
    t = _uncast(t)
    peak = peak_axes(_uncast(t.args[0])) if t.op == ir.Map("exp") else ()
    return bool(peak) and set(peak) <= set(axes)

"""Supports: where a tensor's elements are known from their indices alone.

A tensor's *support* is the part of it that depends on data. This analysis gives the rest, as
*cases*: a condition on the indices i0, i1, ..., and what the element is wherever that holds.

    keep = i0 >= i1                  True where i0 >= i1, and False where i1 > i0
    s = where(keep, q @ k.T, -inf)   -inf where i1 > i0
    e = exp(s - s.max(1))            0 where i1 > i0

Cases start at scalars, at ranges of indices, and at the plateaus of constants. Functions of known
values are worked out by the op table, so a mask may be spelled in any way.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eggtile.ir import conditions
from eggtile.ir import tensor as ir
from eggtile.ir.affine import ZERO, Affine, combine, digit, variable
from eggtile.ir.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    above,
    all_of,
    any_of,
    at_least,
    negation,
)
from eggtile.ir.dtypes import BOOL, INT64, DType, finfo, from_bits, kind, to_bits
from eggtile.ir.graph import postorder
from eggtile.ir.indexing import Index, Ranges, broadcast_index, view_index
from eggtile.ir.ops import FUNCTIONS, identity
from eggtile.ir.plateaus import Patch
from eggtile.ir.sized import most, provably, typical, varies
from eggtile.ir.tensor import Tensor

_MOST_CASES = 6  # of one tensor
_MOST_TESTS = 400  # in one condition
_LARGEST_STEP = 2**16  # of an int64 along an axis with no bound, that is taken never to wrap
_MODEST = 2**40  # whole numbers up to this can be added and compared in 64 bits
_SAMPLES = 1024


class Number(NamedTuple):
    """One that is `loose` has absorbed another operand, as in 0 * x. It is the element's value if
    that operand is finite, and but for the sign of a zero."""

    bits: int
    dtype: DType
    loose: bool = False

    @staticmethod
    def of(value: Any, dtype: DType, loose: bool = False) -> "Number":
        return Number(to_bits(value, dtype), dtype, loose and kind(dtype) == "f")

    @property
    def value(self) -> Any:
        return from_bits(self.bits, self.dtype)


Value: TypeAlias = Number | Affine  # an Affine is a whole number, which its dtype holds exactly
Cases: TypeAlias = dict[Value, Condition]
_Found: TypeAlias = Iterator[tuple[Value, Condition]]


class Supports:
    """Each tensor's cases, worked out when they are first asked for."""

    def __init__(self) -> None:
        self._known: dict[Tensor, Cases] = {}

    def __call__(self, root: Tensor) -> Cases:
        known = self._known
        if root not in known:
            for t in postorder([root], lambda t: () if t in known else _operands(t)):
                if t not in known:
                    known[t] = _gathered(t, _cases(t, [known[a] for a in _operands(t)]))
        return known[root]

    def idle_terms(self, t: Tensor) -> Condition:
        """Where a reduction or a product has terms that change nothing. Its folded axes have the
        variables r0, r1, ..., by their places in its first operand."""
        own = index_of(t)
        if isinstance(t.op, ir.Reduce):
            index = [variable(f"r{a}") if a in t.op.axes else i for a, i in enumerate(own)]
            return self._equals(t.args[0], identity(t.op.function, t.dtype), tuple(index))
        if not isinstance(t.op, ir.Matmul):
            return NEVER
        k = variable(f"r{t.args[0].rank - 1}")
        left, right = (*own[:-1], k), (*own[:-2], k, own[-1])
        return any_of([self._equals(t.args[0], 0, left), self._equals(t.args[1], 0, right)])

    def _equals(self, t: Tensor, value: Any, index: Index) -> Condition:
        cases = self(t).items()
        where = any_of(c for v, c in cases if isinstance(v, Number) and v.value == value)
        at = _named(broadcast_index(index, (), t.shape))
        return NEVER if where == ALWAYS else conditions.substitute(where, at)

    def filling(self, t: Tensor) -> tuple[Number, Condition] | None:
        """The number that most of a tensor is sure to be, and where."""
        sure = [(v, c) for v, c in self(t).items() if isinstance(v, Number) and not v.loose]
        return max(sure, key=lambda case: share(case[1], t), default=None)


def index_of(t: Tensor) -> Index:
    return tuple(ZERO if n == 1 else variable(f"i{a}") for a, n in enumerate(t.shape))


def share(condition: Condition, t: Tensor) -> float:
    """About how much of a tensor, or of the terms that it folds, the condition holds for."""
    if condition in (ALWAYS, NEVER):
        return float(condition == ALWAYS)
    extents = {f"i{a}": n for a, n in enumerate(t.shape)}
    extents |= {f"r{a}": n for a, n in enumerate(t.args[0].shape if t.args else ())}
    names = sorted({name for test in conditions.tests(condition) for name in test.variables()})
    points = spread_points([typical(extents[name]) for name in names])
    return float(np.mean(conditions.holds(condition, dict(zip(names, points, strict=True)))))


def spread_points(extents: Sequence[int]) -> list[Any]:
    """The coordinates of points that fill a box evenly, by Roberts' sequence."""
    root = 2.0
    for _ in range(20):
        root = (1 + root) ** (1 / (len(extents) + 1))
    counts = np.arange(_SAMPLES)
    return [((0.5 + counts / root**a) % 1 * n).astype(int) for a, n in enumerate(extents, 1)]


# ---- One operation


def _operands(t: Tensor) -> tuple[Tensor, ...]:
    return (t.op.recipe,) if isinstance(t.op, ir.Weight) else t.args


def _named(index: Index) -> dict[str, Affine]:
    return {f"i{a}": i for a, i in enumerate(index)}


def _ranges(t: Tensor) -> Ranges:
    return {f"i{a}": (0, n - 1) for a, n in enumerate(t.shape)}


def _gathered(t: Tensor, found: Iterable[tuple[Value, Condition]]) -> Cases:
    cases: Cases = {}
    for value, condition in found:
        if isinstance(value, Affine) and not _holds_exactly(t, value):
            continue
        condition = any_of([cases.get(value, NEVER), condition])
        is_small = len(conditions.tests(condition)) <= _MOST_TESTS
        if condition != NEVER and is_small and (value in cases or len(cases) < _MOST_CASES):
            cases[value] = condition
    return cases


def _holds_exactly(t: Tensor, whole: Affine) -> bool:
    if t.dtype == BOOL or varies(*(c for _, c in whole.terms)):
        return False
    low, high = whole.bounds(_ranges(t))
    low, high = -most(-low), most(high)
    if kind(t.dtype) == "f":
        return bool(max(-low, high) <= 2 ** finfo(t.dtype).nmant)
    if t.dtype == INT64 and math.inf in (-low, high):
        steps = (abs(typical(c)) for _, c in whole.terms)
        return abs(typical(whole.const)) <= _MODEST and max(steps, default=0) <= _LARGEST_STEP
    limits = np.iinfo(t.dtype)
    return bool(max(limits.min, -_MODEST) <= low and high <= min(limits.max, _MODEST))


def _cases(t: Tensor, operands: list[Cases]) -> _Found:
    if not t.size:
        return
    match t.op:
        case ir.Scalar(bits):
            yield Number(bits, t.dtype), ALWAYS
        case ir.Iota():
            yield index_of(t)[0], ALWAYS
        case ir.Size(extent):
            yield Affine(extent), ALWAYS
        case ir.Constant(plateaus=plateaus):
            row, column = (ZERO, *index_of(t))[-2:]
            for bits, patches in plateaus:
                yield Number(bits, t.dtype), all_of(_outside(p, row, column) for p in patches)
        case _ if not any(operands):
            return
        case ir.Weight():
            yield from operands[0].items()
        case ir.View() | ir.Reshape():
            yield from _read(operands[0], view_index(t, index_of(t), _ranges(t))).items()
        case ir.Update(starts, steps) if set(steps) == {1}:
            inner = [i.plus(-start) for i, start in zip(index_of(t), starts, strict=True)]
            ends = zip(inner, t.args[1].shape, t.shape, strict=True)
            inside = all_of(_within(i, n) for i, n, whole in ends if n != whole)
            value = _read(operands[1], broadcast_index(tuple(inner), (), t.args[1].shape))
            yield from _either(inside, value, negation(inside), operands[0])
        case ir.Cast():
            yield from _cast(operands[0], t.dtype)
        case ir.Map(function):
            indices = (broadcast_index(index_of(t), t.shape, a.shape) for a in t.args)
            yield from _function(t, function, [*map(_read, operands, indices)])


def _read(cases: Cases, index: Index) -> Cases:
    """An operand's cases, in the variables of the tensor that reads it at this index."""
    at = _named(index)
    found: Cases = {}
    for value, condition in cases.items():
        value = value.substitute(at) if isinstance(value, Affine) else value
        found[value] = any_of([found.get(value, NEVER), conditions.substitute(condition, at)])
    return found


def _within(index: Affine, extent: Any) -> Condition:
    return all_of([at_least(index, ZERO), above(Affine(extent), index)])


def _outside(patch: Patch, row: Affine, column: Affine) -> Condition:
    diagonal = combine([(column, 1), (row, -1)])
    sides = zip((row, column, diagonal), patch, strict=True)
    return negation(all_of(_within(i.plus(-low), high - low + 1) for i, (low, high) in sides))


def _either(chosen: Condition, first: Cases, rejected: Condition, second: Cases) -> _Found:
    for value, condition in first.items():
        yield value, all_of([chosen, condition])
        yield value, all_of([condition, second.get(value, NEVER)])  # whichever it is
    for value, condition in second.items():
        yield value, all_of([rejected, condition])


def _cast(cases: Cases, dtype: DType) -> _Found:
    for value, condition in cases.items():
        if isinstance(value, Affine):
            yield value, condition
        elif kind(dtype) in "bf" or kind(value.dtype) != "f" or 0 <= value.value <= 1:
            with np.errstate(all="ignore"):
                if not value.loose or kind(dtype) == "f":
                    yield Number.of(value.value, dtype, value.loose), condition


def _function(t: Tensor, function: str, operands: list[Cases]) -> _Found:
    if function == "where":
        mask, first, second = operands
        true, false = (mask.get(Number.of(b, BOOL), NEVER) for b in (True, False))
        yield from _either(true, first, false, second)
        return
    others: list[Cases] = [{} for _ in operands]  # the cases that settle nothing by themselves
    for place, cases in enumerate(operands):
        for value, condition in cases.items():
            is_structure = condition != ALWAYS  # a plain 0 * x keeps the NaNs of x
            if is_structure and (result := _absorbing(function, place, value)):
                yield result, condition
            else:
                others[place][value] = condition
    for combination in itertools.product(*(cases.items() for cases in others)):
        values, together = [v for v, _ in combination], all_of(c for _, c in combination)
        if len(numbers := [v for v in values if isinstance(v, Number)]) == len(values):
            found = _evaluated(function, numbers, t.dtype)
        else:
            found = _of_indices(function, values, _ranges(t))
        yield from ((value, all_of([together, condition])) for value, condition in found)


def _absorbing(function: str, place: int, operand: Value) -> Number | None:
    """The result, if this operand settles it."""
    if isinstance(operand, Affine):
        return None
    x, dtype = operand.value, operand.dtype
    match function:
        case "multiply" | "bitwise_and" if x == 0:
            return Number.of(0, dtype, loose=True)
        case "divide" if x == 0 and place == 0:
            return Number.of(0, dtype, loose=True)
        case "add" | "subtract" if kind(dtype) == "f" and math.isinf(x):
            return Number.of(-x if (function, place) == ("subtract", 1) else x, dtype, loose=True)
        case "bitwise_or" | "add" if dtype == BOOL and x:
            return operand
        case "minimum" | "maximum" if x == identity(_OPPOSITE[function], dtype):
            return Number.of(x, dtype, loose=True)
    return None


_OPPOSITE = {"minimum": "maximum", "maximum": "minimum"}


def _evaluated(function: str, operands: list[Number], dtype: DType) -> _Found:
    """A loose zero may have either sign, and the result is known if both give one number."""
    loose = any(n.loose for n in operands)
    if loose and kind(dtype) != "f":  # nothing could then say that it is loose
        return
    signs = ([n.value, -n.value] if n.loose and n.value == 0 else [n.value] for n in operands)
    if function == "power" and kind(dtype) == "i" and operands[1].value < 0:  # NumPy raises
        return
    with np.errstate(all="ignore"):
        first, *rest = (FUNCTIONS[function].numpy(*args) for args in itertools.product(*signs))
        if all(first == other for other in [first, *rest]):
            yield Number.of(first, dtype, loose), ALWAYS


def _of_indices(function: str, values: list[Value], ranges: Ranges) -> _Found:
    """A function of whole numbers, of which some move with the indices."""
    scale, wholes = _as_wholes(values)
    match function, wholes:
        case "less" | "greater_equal" | "greater" | "less_equal" | "equal" | "not_equal", [a, b]:
            holds = _COMPARISONS[function](a, b)
            yield Number.of(True, BOOL), holds
            yield Number.of(False, BOOL), negation(holds)
        case _ if scale > 1:
            return
        case "add" | "subtract", [a, b]:
            yield combine([(a, 1), (b, 1 if function == "add" else -1)]), ALWAYS
        case "multiply", [a, b] if not (a.terms and b.terms):
            yield combine([(a, b.const) if a.terms else (b, a.const)]), ALWAYS
        case "negative", [a]:
            yield combine([(a, -1)]), ALWAYS
        case "absolute", [a]:
            yield a, at_least(a, ZERO)
            yield combine([(a, -1)]), at_least(ZERO, a)
        case "maximum" | "minimum", [a, b]:
            first, second = (a, b) if function == "maximum" else (b, a)
            yield first, at_least(a, b)
            yield second, at_least(b, a)
        case "floor_divide" | "remainder", [a, b] if not b.terms and provably(1, b.const):
            if provably(0, a.bounds(ranges)[0]):
                by = (b.const, 0) if function == "floor_divide" else (1, b.const)
                yield digit(a, *by), ALWAYS


def _equal(a: Affine, b: Affine) -> Condition:
    return all_of([at_least(a, b), at_least(b, a)])


_COMPARISONS: dict[str, Callable[[Affine, Affine], Condition]] = {
    "greater_equal": at_least,
    "greater": above,
    "less_equal": lambda a, b: at_least(b, a),
    "less": lambda a, b: above(b, a),
    "equal": _equal,
    "not_equal": lambda a, b: negation(_equal(a, b)),
}


def _as_wholes(values: list[Value]) -> tuple[int, list[Affine]]:
    """1 or 2, and the values times that, if those are modest whole numbers. Else there are none."""
    doubled = [2 * float(v.value) for v in values if isinstance(v, Number)]
    loose = any(v.loose for v in values if isinstance(v, Number))
    if loose or not all(abs(x) < _MODEST and x % 1 == 0 for x in doubled):
        return 1, []
    scale = 2 if any(x % 2 for x in doubled) else 1
    return scale, [
        Affine(int(scale * float(v.value))) if isinstance(v, Number) else combine([(v, scale)])
        for v in values
    ]

"""Sizes that the running program works out from an int64, such as an index that it has loaded.

Values that are written alike get one name, so that `x[a:b]` and `y[a:b]` have one shape.
"""

import functools
import itertools
from collections.abc import Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from eggtile.frontends.statements import bound
from eggtile.ir import build, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import BOOL, INT64, from_bits, kind
from eggtile.ir.graph import postorder
from eggtile.ir.sized import Extent, dim_of, provably
from eggtile.ir.tensor import Tensor

_DEEPEST = 8  # operations that bounds are followed through
_MOST_BOUNDS = 4  # on either side
_HUGE = 2**62

_FIRST_ALIKE: WeakKeyDictionary[Tensor, Tensor | None] = WeakKeyDictionary()  # None for itself
_BY_PARTS: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()
_NAMES: WeakValueDictionary[Hashable, Local] = WeakValueDictionary()
_CLAMPED: WeakKeyDictionary[Local, Polynomial] = WeakKeyDictionary()  # what `natural` named


def canonical(root: Tensor) -> Tensor:
    """One tensor for all that are written alike."""
    for t in postorder([root], lambda t: () if t in _FIRST_ALIKE else t.args):
        if t not in _FIRST_ALIKE:
            op = id(t) if isinstance(t.op, ir.Input) else t.op  # another trace has its name too
            parts = op, tuple(_FIRST_ALIKE[a] or a for a in t.args), t.shape, t.dtype
            first = _BY_PARTS.setdefault(parts, t)
            _FIRST_ALIKE[t] = None if first is t else first
    return _FIRST_ALIKE[root] or root


def exactly(t: Tensor) -> "Polynomial | None":
    """The integer scalar as a size, if it is a constant or a size already."""
    if isinstance(t.op, ir.Scalar):
        return int(from_bits(t.op.bits, t.dtype))
    return dim_of(t.op.extent) if isinstance(t.op, ir.Size) else None


def plus(a: Tensor, b: Tensor, sign: int = 1) -> Tensor:
    """a + sign * b, which is a size if both are."""
    if (x := exactly(a)) is None or (y := exactly(b)) is None:
        return build.map_("add" if sign > 0 else "subtract", a, b)
    return build.size(x + sign * y)


class Bounds(NamedTuple):
    """A value is at least each of `lows`, and at most each of `highs`."""

    lows: list[Polynomial]
    highs: list[Polynomial]

    def at_least(self, n: Polynomial) -> bool:
        return any(provably(n, low) for low in self.lows)

    def at_most(self, n: Polynomial) -> bool:
        return any(provably(high, n) for high in self.highs)


def bounds(t: Tensor, depth: int = _DEEPEST) -> Bounds:
    """Of an integer scalar."""
    if (size := exactly(t)) is not None:
        return Bounds([size], [size])
    if isinstance(t.op, ir.Cast) and t.args[0].dtype.kind in "bu" and t.dtype == INT64:
        bits = 1 if t.args[0].dtype.kind == "b" else 8 * t.args[0].dtype.itemsize
        return Bounds([0], [2**bits - 1]) if bits < 64 else Bounds([], [])
    if isinstance(total := build.viewed(t).op, ir.Reduce) and total.function == "add":
        (terms,) = build.viewed(t).args
        if isinstance(terms.op, ir.Cast) and (terms.args[0].dtype, t.dtype) == (BOOL, INT64):
            return Bounds([0], [dim_of(terms.size)])
    if not (depth and isinstance(t.op, ir.Map) and t.dtype == INT64):
        return Bounds([], [])
    found = _of_function(t.op.function, [bounds(a, depth - 1) for a in t.args[-2:]])
    return Bounds(*([n for n in side if dims.is_modest(n)][:_MOST_BOUNDS] for side in found))


def _of_function(function: str, operands: list[Bounds]) -> Bounds:
    def sums(these: list[Polynomial], those: list[Polynomial], sign: int) -> list[Polynomial]:
        return [a + sign * b for a, b in itertools.product(these, those)]

    def shared(these: list[Polynomial], those: list[Polynomial], sign: int) -> list[Polynomial]:
        pairs = [*itertools.product(these, those), *itertools.product(those, these)]
        return [*dict.fromkeys(a for a, b in pairs if provably(sign * a, sign * b))]

    a, b = operands[0], operands[-1]
    cannot_wrap = all((*a, *b))
    match function:
        case "add" if cannot_wrap:
            return Bounds(sums(a.lows, b.lows, 1), sums(a.highs, b.highs, 1))
        case "subtract" if cannot_wrap:
            return Bounds(sums(a.lows, b.highs, -1), sums(a.highs, b.lows, -1))
        case "minimum":
            return Bounds(shared(a.lows, b.lows, 1), [*a.highs, *b.highs])
        case "maximum":
            return Bounds([*a.lows, *b.lows], shared(a.highs, b.highs, -1))
        case "where":
            return Bounds(shared(a.lows, b.lows, 1), shared(a.highs, b.highs, -1))
        case "remainder" if b.at_least(1):
            return Bounds([0], [high - 1 for high in b.highs])
        case "bitwise_and" if b.at_least(0):
            return Bounds([0], b.highs)
    return Bounds([], [])


def clamped(t: Tensor, most: "Polynomial | None") -> Tensor:
    """The int64, or else the nearer of 0 and `most`. If that is negative, it is 0."""
    known = bounds(t)
    if most is not None and not known.at_most(most):
        t = build.map_("minimum", t, build.size(most))
    is_natural = known.at_least(0) and (most is None or provably(0, most))
    return t if is_natural else build.map_("maximum", t, build.size(0))


def as_size(t: Tensor, most: "Polynomial | None" = None, hint: str = "n") -> Polynomial:
    """The `clamped` value as a size."""
    known = bounds(t)
    is_within = known.at_least(0) and (most is None or known.at_most(most))
    if is_within and (size := exactly(t)) is not None:
        return size
    limits = [high for high in known.highs if provably(0, high)] + ([] if most is None else [most])
    tightest = min(limits, key=lambda n: dims.large(dims.greatest(n) or n), default=None)
    key = canonical(t), most
    if (name := _NAMES.get(key)) is None:
        (name,) = dims.local_names(bound(clamped(t, most), tightest, hint))
        _NAMES[key] = name
    return dims.named(name)


def natural(n: Extent) -> Extent:
    """`n`, or 0 where it is negative. An extent in local names must be such, even if a check
    rules the rest out. One in a call's dimensions is left to a requirement."""
    return shortest(dim_of(n)) if dims.local_names(dim_of(n)) else n


def shortest(*sizes: Polynomial) -> Polynomial:
    """The least of them, or 0 if that is negative."""
    kept = sorted({*sizes}, key=str)
    for n in [*kept]:
        if any(other != n and provably(other, n) for other in kept):
            kept.remove(n)
    if any(provably(n, 0) for n in kept):
        return 0
    if len(kept) == 1 and provably(0, kept[0]):
        return kept[0]
    kept = sorted(map(_unclamped, kept), key=str)
    least = functools.reduce(functools.partial(build.map_, "minimum"), map(build.size, kept))
    most = min(map(_positive_part, kept), key=lambda n: dims.large(dims.greatest(n) or _HUGE))
    size = as_size(least, most, "count")
    if len(kept) == 1:
        _CLAMPED.update(dict.fromkeys(dims.local_names(size), kept[0]))
    return size


def _unclamped(n: Polynomial) -> Polynomial:
    """max(max(n - 1, 0) - 1, 0) is max(n - 2, 0), so `y[1:][1:]` has the shape of `y[2:]`."""
    for name in dims.local_names(n):
        if name in _CLAMPED and isinstance(rest := n - dims.named(name), int) and rest <= 0:
            return _CLAMPED[name] + rest
    return n


def _positive_part(n: Polynomial) -> Polynomial:
    if provably(0, n) or not isinstance(n, dims.Dim):
        return n
    return dims.polynomial(term for term in n.terms if term[1] > 0)


def difference(high: Tensor, low: Tensor) -> Tensor:
    """Of two int64s, less what cancels: that of `(s + 4) - s` is the constant 4."""
    size: Polynomial = 0
    terms: dict[Tensor, int] = {}
    pending = [(high, 1, _DEEPEST), (low, -1, _DEEPEST)]
    while pending:
        t, sign, depth = pending.pop(0)
        if (known := exactly(t)) is not None:
            size += sign * known
        elif depth and t.op in (ir.Map("add"), ir.Map("subtract")):
            other = sign if t.op == ir.Map("add") else -sign
            pending[:0] = [(t.args[0], sign, depth - 1), (t.args[1], other, depth - 1)]
        elif isinstance(t.op, ir.Cast) and kind(t.args[0].dtype) in "iu":
            pending.insert(0, (t.args[0], sign, depth))
        else:
            terms[canonical(t)] = terms.get(canonical(t), 0) + sign
    total = build.size(size)
    for t, factor in terms.items():
        if factor:
            term = build.map_("multiply", build.cast(t, INT64), build.size(factor))
            total = build.map_("add", total, term)
    return total

"""Masks that are written with a large number in place of an infinity.

`exp(x - max x)` is zero where x has been masked with -1e9, just as with -inf, unless the data are
as large or a row has nothing else. Only an infinity gives it a support (`ir/supports.py`). So
this takes a graph's tensors, and gives one to put in place of each such x, with guards:

    where(keep, q @ k.T, -1e9)    ->    where(keep, q @ k.T, -inf)
    unless some row of `keep` is all false, or the norms of q and k allow a score of 4e8
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import FLOAT32, FLOAT64, carrier, from_bits
from eggtile.ir.graph import postorder
from eggtile.ir.ranges import peak_axes
from eggtile.ir.sized import typical
from eggtile.ir.supports import Number, Supports, share
from eggtile.ir.tensor import Tensor

_DEEP = 4000  # the least depth of a mask, for which a guard is likely to hold
_UNDERFLOW = 800  # exp of less than minus this is zero in any dtype
_TINY = 1e-20  # more than squares can lose by underflow
_BOUNDED_STEPS = 6  # between a product and its mask
_LEAST_ROW = 256  # elements, and
_LEAST_SHARE = 0.25  # the part of them that is masked, from which the guards pay for themselves


class _Masked(NamedTuple):
    """A tensor, as scores that have been masked and then scaled."""

    infinite: Tensor  # the same, with -inf for the mask's number
    kept: Tensor  # bools
    depth: float  # the mask puts a score at least so far below 0, or below what it was
    largest: Tensor | None  # a float64 that bounds the scores' magnitudes, if one is cheap
    bias: Tensor  # the same, of what the mask adds to those that it keeps
    scale: float = 1


def infinite_masks(
    tensors: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[dict[Tensor, Tensor], list[Tensor]]:
    """The tensors to replace, and bools of which any says that that was wrong."""
    readers: dict[Tensor, list[Tensor | None]] = defaultdict(list)
    for t in tensors:
        for operand in t.args:
            readers[operand].append(t)
    for t in outputs:
        readers[t].append(None)
    supports, replaced = Supports(), {}
    guards: list[Tensor] = []
    for t in filter(peak_axes, tensors):
        x, axes = t.args[0], peak_axes(t)
        only_exp = all(reader and reader.op == ir.Map("exp") for reader in readers[t])
        is_long = typical(math.prod(x.shape[a] for a in axes)) >= _LEAST_ROW
        if not (only_exp and is_long and set(readers[x]) == {t, t.args[1]}):
            continue
        if (masked := _masked(x, supports)) and masked.depth * masked.scale >= _DEEP:
            cases = supports(masked.infinite).items()
            hidden = (c for v, c in cases if isinstance(v, Number) and v.value == -math.inf)
            if masked.largest and sum(share(c, x) for c in hidden) >= _LEAST_SHARE:
                replaced[x] = masked.infinite
                guards += _guards(masked, masked.largest, x.rank, axes)
    return replaced, guards


def _guards(masked: _Masked, largest: Tensor, rank: int, axes: tuple[int, ...]) -> Iterator[Tensor]:
    kept = build.reshape(masked.kept, (*[1] * (rank - masked.kept.rank), *masked.kept.shape))
    yield build.map_("invert", _whole("minimum", build.reduce("maximum", kept, axes)))
    limit = 0.45 * (masked.depth - _UNDERFLOW / masked.scale)  # half, less some for rounding
    for bound, part in (largest, 0.8), (masked.bias, 0.2):
        yield build.map_("invert", build.map_("less", bound, build.scalar(part * limit, FLOAT64)))


def _masked(x: Tensor, supports: Supports) -> _Masked | None:
    steps: list[tuple[Tensor, int]] = []  # from x down to the mask, each with its operand's place
    scale = 1.0
    while step := _scaling(x):
        place, factor = step
        steps.append((x, place))
        x, scale = x.args[place], scale * factor
    if not 0 < scale < math.inf or not (masked := _selected(x) or _added(x, supports)):
        return None
    infinite = masked.infinite
    for t, place in reversed(steps):
        infinite = replace(t, args=(*t.args[:place], infinite, *t.args[place + 1 :]))
    return masked._replace(infinite=infinite, scale=scale)


def _scaling(t: Tensor) -> tuple[int, float] | None:
    """If it is one operand times a number: that operand's place, and the number."""
    numbers = [*map(_number, t.args)]
    match t.op, numbers:
        case ir.Cast(), _ if carrier(t.args[0].dtype).kind == carrier(t.dtype).kind == "f":
            return 0, 1.0
        case ir.Map("multiply"), [None, float(c)] | [float(c), None]:
            return numbers.index(None), c
        case ir.Map("divide"), [None, float(c)] if c:
            return 0, 1 / c
    return None


def _number(t: Tensor) -> float | None:
    t = build.viewed(t)
    return float(from_bits(t.op.bits, t.dtype)) if isinstance(t.op, ir.Scalar) else None


def _selected(x: Tensor) -> _Masked | None:
    if x.op != ir.Map("where") or _depends_on_data(mask := x.args[0]):
        return None
    for place, kept in (2, mask), (1, build.map_("invert", mask)):
        if (c := _number(x.args[place])) is not None and -math.inf < c < 0:
            lowest, scores = build.scalar(-math.inf, x.dtype), x.args[3 - place]
            infinite = replace(x, args=(mask, *((scores, lowest), (lowest, scores))[2 - place]))
            if build.broadcast_shapes(mask.shape, scores.shape) == x.shape:
                return _Masked(infinite, kept, -c, _largest(scores), build.scalar(0, FLOAT64))
    return None


def _added(x: Tensor, supports: Supports) -> _Masked | None:
    if x.op not in (ir.Map("add"), ir.Map("subtract")):
        return None
    for place in (1, 0) if x.op == ir.Map("add") else (1,):
        scores, bias = x.args[1 - place], x.args[place]
        bias = bias if x.op == ir.Map("add") else build.map_("negative", bias)
        numbers = (float(v.value) for v in supports(bias) if isinstance(v, Number))
        c = max((n for n in numbers if n <= -_DEEP), default=0)
        if -math.inf < c < 0 and not _depends_on_data(bias):
            lowest, zero = (build.scalar(n, x.dtype) for n in (-math.inf, 0))
            kept = build.map_("invert", build.map_("less_equal", bias, build.scalar(c, x.dtype)))
            infinite = build.map_("add", scores, build.map_("where", kept, bias, lowest))
            rest = _greatest(build.map_("where", kept, bias, zero))
            return _Masked(replace(infinite, line=x.line), kept, -c, _largest(scores), rest)
    return None


def _depends_on_data(t: Tensor) -> bool:
    return any(isinstance(u.op, ir.Input) for u in postorder([t], lambda u: u.args))


def _largest(t: Tensor, depth: int = _BOUNDED_STEPS) -> Tensor | None:
    """A bound that reads no data but scalars and a product's factors, by Cauchy and Schwarz."""
    if t.size == 1 or not _depends_on_data(t):
        return None if _is_deep(t) else _greatest(build.viewed(t))
    if isinstance(t.op, ir.Matmul):
        return build.map_("multiply", _longest(t.args[0], -1), _longest(t.args[1], -2))
    if t.op == ir.Map("tanh"):
        return build.scalar(1, FLOAT64)
    if not depth:
        return None
    if step := _scaling(t):
        bound = _largest(t.args[step[0]], depth - 1)
        return bound and build.map_("multiply", bound, build.scalar(abs(step[1]), FLOAT64))
    if isinstance(t.op, ir.View | ir.Reshape):
        return _largest(t.args[0], depth - 1)
    if isinstance(t.op, ir.Map) and t.op.function in ("add", "subtract", "multiply"):
        a, b = (_largest(operand, depth - 1) for operand in t.args)
        return a and b and build.map_("multiply" if t.op == ir.Map("multiply") else "add", a, b)
    return None


def _is_deep(t: Tensor) -> bool:
    """Whether it is itself a mask, under which a guard would always fail."""
    return any(isinstance(v, Number) and abs(float(v.value)) >= _DEEP for v in Supports()(t))


def _longest(factor: Tensor, axis: int) -> Tensor:
    """The greatest norm along an axis."""
    wide = build.cast(factor, FLOAT64 if factor.dtype == FLOAT64 else FLOAT32)
    squares = build.reduce("add", build.map_("multiply", wide, wide), [wide.rank + axis])
    return build.map_("sqrt", build.map_("add", _greatest(squares), build.scalar(_TINY, FLOAT64)))


def _greatest(t: Tensor) -> Tensor:
    return build.cast(_whole("maximum", build.map_("absolute", t)), FLOAT64)


def _whole(function: str, t: Tensor) -> Tensor:
    return build.reshape(build.reduce(function, t, range(t.rank)), ())

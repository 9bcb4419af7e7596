"""The terms that tell whether a sum has cancelled, or whether constants could make one do so.

It takes a sum and its terms, or a constant, and gives a tensor of one bool to add to the graph.

A *line* is a row or a column. Its *depth* is its largest term over its largest element: a row
of differences near 1, between terms near 1,000, has a depth of 1,000. In random data a line of n
elements is deeper than d about once in d^n, so short lines are judged by how many of them are deep.
`docs/reference/numerics.md` has the limits as a table.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence

from eggtile.ir import build
from eggtile.ir.build import map_
from eggtile.ir.dtypes import BOOL, FLOAT32, DType, finfo
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import Extent, fixed, varies
from eggtile.ir.tensor import Tensor

_SHALLOW, _DEEP = 16, 256  # the depths that a few lines may have, and that one long line may
_ODDS = 4096  # against one of a tensor's short lines being too deep by chance
_SAMPLE = 32  # about how many lines stand for the rest
_SIMPLE_BITS = 6  # that a weight of a stencil has at most


def cancelled(result: Tensor, sources: Sequence[Tensor], sampled: bool) -> Tensor:
    """Whether the result of summing one source, or of multiplying two, is too deep. Of a product
    that is `sampled`, only some of the larger factor's lines are looked at."""
    result, *sources = map(_matrix, (result, *sources))
    if len(sources) == 1:
        summed = [a for a, n in enumerate(result.shape) if n != sources[0].shape[a]]
        terms = build.reduce("maximum", map_("absolute", sources[0]), summed)
        rows, columns = _peaks(terms, -1), _peaks(terms, -2)
    else:
        a, b = sources
        if sampled and _is_longer(a.shape[-2], b.shape[-1]):
            a, result = _sample(a, -2), _sample(result, -2)
        elif sampled:
            b, result = _sample(b, -1), _sample(result, -1)
        rows, columns = _largest_terms(a, b)
    return any_of([*_too_deep(rows, result, -1), *_too_deep(columns, result, -2)])


def _largest_terms(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Of each row and each column of a @ b. The larger factor is read in full only once, and so
    the terms of the longer lines may be taken for smaller than they are."""
    m, n = a.shape[-2], b.shape[-1]
    some_a, some_b = (_sample(a, -2), b) if _is_longer(m, n) else (a, _sample(b, -1))
    rows = _peaks(map_("multiply", a, build.matrix_transpose(_peaks(some_b, -1))), -1)
    columns = _peaks(map_("multiply", build.matrix_transpose(_peaks(some_a, -2)), b), -2)
    if n == 1:
        return rows, _peaks(rows, -2)
    return (_peaks(columns, -1) if m == 1 else rows), columns


def _too_deep(terms: Tensor, result: Tensor, axis: int) -> Iterator[Tensor]:
    peaks, length = _peaks(result, axis), result.shape[axis]
    lines = peaks.size

    def deeper(depth: Tensor) -> Tensor:
        """How many lines are."""
        return _count(map_("greater", terms, map_("multiply", peaks, depth)))

    limit = _rare_depth(length, lines, _DEEP, result.dtype)
    yield map_("greater", deeper(limit), build.scalar(0, FLOAT32))
    depths = (_SHALLOW, _DEEP) if not isinstance(length, int) or length < 4 else (_SHALLOW,)
    for depth in depths:
        if not isinstance(lines, int) or lines > 4:  # twice as many as chance gives, and four more
            count = map_("subtract", deeper(build.scalar(depth, result.dtype)), _float(4))
            yield map_("greater", _times(count, depth / 2), _float(lines))


def _rare_depth(length: Extent, lines: Extent, least: int, dtype: DType) -> Tensor:
    """One that random lines seldom reach."""
    if isinstance(length, int) and isinstance(lines, int):
        return build.scalar(max(least, (lines * _ODDS) ** (1 / max(1, length))), dtype)
    root = map_("divide", _float(1), _float(length))
    depth = map_("power", _times(_float(lines), _ODDS), root)
    return build.cast(map_("maximum", depth, _float(least)), dtype)


def regular(weights: Tensor) -> Tensor:
    """Whether a line of a constant is simple numbers, whose products may be exact, or is nearly
    equal ones, whose differences are."""
    x = _matrix(weights)
    size = map_("absolute", x)
    spread = _times(x, 2.0 ** (finfo(x.dtype).nmant + 1 - _SIMPLE_BITS) + 1)  # Veltkamp's split
    tail = map_("subtract", x, map_("subtract", spread, map_("subtract", spread, x)))
    found = [build.scalar(False, BOOL)]
    for axis in (x.rank - 2, x.rank - 1):
        if (length := fixed(x.shape[axis])) > 1:
            peaks = _peaks(x, axis)
            several = map_("greater", build.reduce("add", size, [axis]), peaks)
            simple = map_("equal", _peaks(tail, axis), build.scalar(0, x.dtype))
            steps = map_("subtract", *(_slice(x, axis, start, length - 1) for start in (0, 1)))
            limit = _rare_depth(length - 1, peaks.size, _SHALLOW, x.dtype)
            step = map_("multiply", _peaks(steps, axis), limit)
            either = map_("bitwise_or", simple, map_("greater", peaks, step))
            found.append(map_("greater", _count(map_("bitwise_and", several, either)), _float(0)))
    return any_of(found)


def any_of(tests: Iterable[Tensor]) -> Tensor:
    return functools.reduce(functools.partial(map_, "bitwise_or"), tests)


def _count(flags: Tensor) -> Tensor:
    return build.reshape(build.reduce("add", build.cast(flags, FLOAT32), range(flags.rank)), ())


def _float(value: Extent) -> Tensor:
    return build.number(value, FLOAT32)


def _times(x: Tensor, factor: float) -> Tensor:
    return map_("multiply", x, build.scalar(factor, x.dtype))


def _peaks(x: Tensor, axis: int) -> Tensor:
    """The largest magnitudes along an axis."""
    peaks = build.reduce("maximum", map_("absolute", x), [axis % x.rank])
    may_be_empty = varies(x.shape[axis])
    return map_("maximum", peaks, build.scalar(0, x.dtype)) if may_be_empty else peaks


def _matrix(x: Tensor) -> Tensor:
    return x if x.rank > 1 else build.reshape(x, (1, x.size))


def _is_longer(m: Extent, n: Extent) -> bool:
    return not isinstance(m, int) or (isinstance(n, int) and m >= n)


def _sample(x: Tensor, axis: int) -> Tensor:
    """Evenly spaced lines. An odd step meets both of two kinds that take turns."""
    if not isinstance(n := x.shape[axis], int):
        return x
    step = n // _SAMPLE | 1
    return _slice(x, axis, 0, math.ceil(n / step), step)


def _slice(x: Tensor, axis: int, start: int, count: int, step: int = 1) -> Tensor:
    shape, starts, steps = [*x.shape], [0] * x.rank, [1] * x.rank
    shape[axis], starts[axis], steps[axis] = count, start, step
    return build.view(x, slice_map(shape, starts, steps))

"""Indices and slices whose bounds the running program works out, from counters or from data.

What is provably in range stays a polynomial. The rest is wrapped, clipped and checked as NumPy
would, and becomes a name. Either way the result is a view. With `i` in `range(n)`:

    x[i]          at i
    x[i - 1]      at a name, as -1 is the last
    x[i : i + 4]  from i, and a name long, as the last few are clipped

Such a length fits no other shape, as that of `w` in `x[s : s + 4] @ w`. So after a failure, the
slices that an error names are traced again as *unclipped*, with a check that they are. Two
lengths that still have different names, as those of `x[k:]` and `x[:-k]`, are checked to *agree*.
"""

import functools
from collections.abc import Sequence
from typing import Any

from eggtile.errors import Unsupported, located, user_line
from eggtile.frontends.checks import checked
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.dimension import Dimension, extent
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import ACTIVE, current
from eggtile.frontends.requirements import assume, require
from eggtile.frontends.sizes import as_size, bounds, clamped, difference, exactly, plus, shortest
from eggtile.frontends.statements import guard, is_of_data
from eggtile.ir import build, dims
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import INT64
from eggtile.ir.indexmap import index_map
from eggtile.ir.sized import Extent, dim_of, provably
from eggtile.ir.tensor import Tensor

_LENGTH = "length"


def is_local(x: Any) -> bool:
    """Whether an index, a bound or an extent is known only as the program runs."""
    if type(x) is Dimension:
        x = x._dim
    return type(x) is Array or bool(dims.local_names(x))


def out_of_bounds(axis: int, extent: Extent) -> str:
    return f" is out of bounds for axis {axis} with size {extent}"


def local_position(index: Any, axis: int, length: Extent) -> Extent:
    """The index from 0 on."""
    n, at = dim_of(length), _integer(index)
    if not is_inside(index, n):
        _require_some(n, axis)
        checked(at, -n, n - 1, "index", "index ", out_of_bounds(axis, n))
    return as_size(_from_start(at, n), n - 1, "index")


def may_lack_memory(n: Extent) -> bool:
    """Whether an axis may be empty, with nothing there for a clamped index to reach. A slice of a
    fixed array has its array's memory."""
    if not is_of_data(n) or provably(1, n):
        return False
    names = (name for name in dims.local_names(dim_of(n)) if is_of_data(dims.named(name)))
    return any(not name.startswith(_LENGTH) or may_lack_memory(name.most or 0) for name in names)


def is_inside(index: Any, length: Extent) -> bool:
    known, n = bounds(_integer(index)), dim_of(length)
    return known.at_least(-n) and known.at_most(n - 1)


def _require_some(n: Polynomial, axis: int) -> None:
    """An index is clamped to 0 before its check has failed, so memory must be there."""
    names = dims.local_names(n)
    if not names:
        require(1, n, "index", f"every index{out_of_bounds(axis, n)}")
    elif not provably(1, n) and not any(name.startswith(_LENGTH) for name in names):
        raise Unsupported(located(f"this indexes an axis of {n} elements, which may be none"))


def local_span(by: slice, length: Extent) -> tuple[Extent, Extent, int]:
    """The start, count and step of a slice."""
    n, step = dim_of(length), slice(None, None, by.step).indices(0)[2]

    def distance(bound: Any, default: Polynomial) -> Tensor:
        """From the end at which the slice starts."""
        if bound is None:
            return build.size(default)
        at = _from_start(_integer(bound), n)
        return at if step > 0 else plus(build.size(n - 1), at, -1)

    ends = distance(by.start, 0), distance(by.stop, n)
    if is_of_data(n) and not (is_local(by.start) and is_local(by.stop)):
        start, count = _within_data(*ends, n)
    else:
        start, count = _within(by, _clipped(ends[0], n), _clipped(ends[1], n), n)
    return start if step > 0 else n - 1 - start, (count + abs(step) - 1) // abs(step), step


def _within_data(low: Tensor, high: Tensor, n: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Slices that are equally long at every size, as `y[1:]` and `y[:-1]` are, get one name."""
    if (a := exactly(low)) is None or (b := exactly(high)) is None:
        return as_size(low, n, "start"), as_size(plus(_clipped(high, n), _clipped(low, n), -1), n)
    return a if provably(0, a) else as_size(low, n, "start"), shortest(b - a, b, n - a, n)


def _within(by: slice, low: Tensor, high: Tensor, n: Polynomial) -> tuple[Polynomial, Polynomial]:
    gap, start = plus(high, low, -1), exactly(low)
    if start is None and not dims.local_names(n):
        assume(1, n, f"a slice of {n} elements, whose bounds vary,")
    trace = ACTIVE.get()
    if trace and (line := user_line()) in trace.loops.lessons.unclipped:
        count = _unclipped(by, n, gap, min(n, trace.loops.lessons.unclipped[line], key=dims.large))
        start = start if start is not None and provably(start + count, n) else None
        start = as_size(low, n - count, "start") if start is None else start
    else:
        count = as_size(gap, n - (start or 0), _LENGTH)
        start = as_size(low, n - provably(1, n), "start") if start is None else start
        if trace and exactly(gap) != count:
            trace.loops.clipped[str(count)] = user_line(), dims.greatest(n) or 0
    return start, count


def _unclipped(by: slice, n: Polynomial, gap: Tensor, longest: Polynomial) -> Polynomial:
    if by.start is None or by.stop is None or by.step not in (None, 1):
        asked = gap
    else:
        asked = difference(_integer(by.stop), _integer(by.start))
        _require_unclipped(_integer(by.stop), n)
    count = as_size(asked, longest, _LENGTH)
    detour_if(
        build.map_("not_equal", gap, build.size(count)),
        "this slice passes an end of its array, and is compiled for bounds that do not",
    )
    return count


def _require_unclipped(stop: Tensor, n: Polynomial) -> None:
    """A loop whose last trip is known to be short is better unrolled."""
    if guard() is not None or (size := exactly(stop)) is None:
        return
    is_counted = dims.local_names(size - n) <= current().loops.by_counter.keys()
    if is_counted and provably(1, dims.greatest(size - n) or 0):
        raise Unsupported(
            located("this slice is shorter at the last trip, and must have one length")
        )


def agreed(operands: Sequence[Any]) -> list[Any] | None:
    """Views of what is to be broadcast together, if it has lengths that have yet to agree."""
    arrays = {n: x for n, x in enumerate(operands) if type(x) is Array and x._place.last.varies}
    fitting = [*operands]
    for axis in range(-max((x.ndim for x in arrays.values()), default=0), 0):
        having = [n for n, x in arrays.items() if x.ndim >= -axis and x._shape[axis] != 1]
        if (count := _common([arrays[n]._shape[axis] for n in having])) is not None:
            for n in having:
                fitting[n] = _first(fitting[n], axis, count)
    return fitting if any(fitting[n] is not x for n, x in arrays.items()) else None


def contracted(a: Any, b: Any) -> tuple[Any, Any]:
    """The same for the factors of a matrix product."""
    if not (type(a) is type(b) is Array and a.ndim and b.ndim):
        return a, b
    axis = -min(b.ndim, 2)
    count = _common([a._shape[-1], b._shape[axis]])
    return (a, b) if count is None else (_first(a, -1, count), _first(b, axis, count))


def _common(extents: Sequence[Extent]) -> "Polynomial | None":
    """It is the least, so that a call which fails the check reads nothing that is not there."""
    lengths = [*dict.fromkeys(map(dim_of, extents))]
    if len(lengths) < 2 or not (trace := ACTIVE.get()) or not all(map(dims.local_names, lengths)):
        return None
    names = {str(name) for n in lengths for name in dims.local_names(n)}
    if names & trace.loops.clipped.keys() or not any(n.startswith(_LENGTH) for n in names):
        return None
    sizes = [*map(build.size, lengths)]
    least, most = (
        functools.reduce(functools.partial(build.map_, name), sizes)
        for name in ("minimum", "maximum")
    )
    detour_if(build.map_("not_equal", least, most), "these slices differ in length")
    return as_size(least, lengths[0], _LENGTH)


def _first(x: Array, axis: int, count: Polynomial) -> Array:
    shape: list[Any] = [*x._shape]
    shape[axis] = count
    steps = [[int(a == b) for a in range(x.ndim)] for b in range(x.ndim)]
    return Array(x._place.view(index_map(shape, [0] * x.ndim, steps)))


def _integer(x: Any) -> Tensor:
    if type(x) is not Array:
        size = extent(x)
        return build.size(max(-(2**62), min(size, 2**62)) if isinstance(size, int) else size)
    if x.ndim or x.dtype.kind not in "iu":
        raise TypeError("slice indices must be integers or None")
    return read(x, INT64)


def _from_start(at: Tensor, n: Polynomial) -> Tensor:
    known = bounds(at)
    if known.at_least(0):
        return at
    wrapped = plus(at, build.size(n))
    if known.at_most(-1):
        return wrapped
    return build.map_("where", build.map_("less", at, build.size(0)), wrapped, at)


def _clipped(at: Tensor, n: Polynomial) -> Tensor:
    known = bounds(at)
    if known.at_most(0) or known.at_least(n):
        return build.size(n if known.at_least(n) else 0)
    return clamped(at, n)

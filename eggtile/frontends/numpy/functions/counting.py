"""`np.bincount` and the histograms: each element's bin is found, and a scatter adds them up."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located, user_line
from eggtile.frontends.checks import fail_if
from eggtile.frontends.conforming import alike, with_shape
from eggtile.frontends.numpy.arrays.array import IMPLEMENTATIONS
from eggtile.frontends.numpy.arrays.dimension import as_int, extent
from eggtile.frontends.numpy.arrays.extents import new_shape, with_sizes
from eggtile.frontends.numpy.arrays.loops import Site
from eggtile.frontends.numpy.arrays.operands import (
    cast,
    common_dtype,
    implements,
    is_traced,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.functions.bisection import before, search
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.picking import gather, scatter
from eggtile.frontends.requirements import assume, require
from eggtile.frontends.sizes import as_size, natural
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, DType, kind
from eggtile.ir.limits import MAX_SIZE
from eggtile.ir.ops import identity
from eggtile.ir.sized import Extent, provably
from eggtile.ir.tensor import Tensor

_EXTREMES = np.minimum, np.maximum


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    indices = read(x)
    if indices.rank != 1:
        raise InvalidValue(located(f"np.bincount takes one axis, not the shape {indices.shape}"))
    if kind(indices.dtype) == "f":
        raise InvalidType(located(f"np.bincount counts integers, not {indices.dtype}"))
    (length,) = new_shape(minlength)
    if not is_traced(x) and isinstance(length, int):
        length = len(np.bincount(x, minlength=length))
    values = _weights(weights, indices, FLOAT64)
    if indices.size == 0:  # NumPy then gives integers, whatever the weights
        values = cast(values, INT64)
    indices, length = _bins(cast(indices, INT64), length)
    ground = build.full((length,), 0, values.dtype)
    return new_array(scatter("add", ground, [indices], values, 0))


def _bins(x: Tensor, minlength: Extent) -> tuple[Tensor, Extent]:
    """A `minlength` is taken for the size, until a call has a value beyond it. A jitted function is
    then traced again, as it is for a list that has outgrown its room."""
    trace, site = ACTIVE.get(), Site(np.bincount, 0, user_line())
    is_outgrown = trace and trace.loops.lessons.most_trips.setdefault(site, 1) > 1
    low, top = (build.reshape(build.reduce(name, x, [0]), ()) for name in ("minimum", "maximum"))
    is_unfit = apply("bitwise_or", apply("less", low, 0), apply("greater_equal", top, MAX_SIZE))
    safe = apply("maximum", x, 0)
    fail_if(is_unfit, "value", "np.bincount's values must be at least 0, and below 2**56", safe)
    if minlength == 0 or is_outgrown:
        some = int(provably(1, x.size))  # a size that cannot be 0 is quicker to index
        needed = apply("maximum", apply("where", is_unfit, 0, apply("add", top, 1)), minlength)
        length = some + as_size(apply("subtract", needed, some), hint="bins")
        return apply("where", is_unfit, 0, safe), length
    if not is_of_data(minlength):
        assume(1, minlength, "np.bincount")
    safe = apply("minimum", safe, apply("maximum", build.size(minlength - 1), 0))
    fixed = f"minlength fixes the size of this np.bincount, so values must be below {minlength}"
    check = fail_if(apply("greater_equal", top, minlength), "value", fixed, safe)
    if trace:
        trace.loops.outgrown[check] = site
    return safe, minlength


def _weights(weights: Any, x: Tensor, dtype: DType | None = None) -> Tensor:
    if weights is None:
        return build.scalar(1, INT64)
    if (values := with_shape(read(weights, dtype), x.shape)).shape != x.shape:
        raise InvalidValue(located(f"weights of shape {values.shape} do not fit {x.shape}"))
    return values


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    x = _samples(a)
    return _edges(x, bins, range, [x])[0]


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = _samples(a)
    values = _weights(weights, read(x))
    edges, ends = _edges(x, bins, range, [x])
    counts = _totals([_bin(x, edges, ends)], [edges], values).astype(values.dtype)
    return (counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts), edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(sample, list | tuple) and np.ndim(sample[0]):
        dtype = common_dtype(*map(traced, sample))
        columns = [new_array(t) for t in alike([read(x, dtype) for x in sample])]
    else:
        columns = [*np.atleast_2d(traced(sample).T)]
    if len({x._shape for x in columns}) != 1 or columns[0].ndim != 1:
        raise InvalidValue(located("a histogram's coordinates must be vectors of one length"))
    each = bins if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(each) == len(ranges) == len(columns):
        raise InvalidValue(located(f"`bins` and `range` must fit {len(columns)} coordinates"))
    places, edges = [], []
    for x, its_bins, its_range in zip(columns, each, ranges, strict=True):
        own, ends = _edges(x, its_bins, its_range, [])
        places.append(_bin(x, own, ends and (own[0], own[-1]), is_narrowed=False))
        edges.append(own)
    counts = _totals(places, edges, _weights(weights, read(columns[0]), FLOAT64)).astype(FLOAT64)
    if density:
        total = counts.sum()
        for axis, own in enumerate(edges):
            counts = counts / np.diff(own)[(..., *[None] * (len(edges) - 1 - axis))]
        counts = counts / total
    return counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_sequence = isinstance(bins, list | tuple)
    shape = (len(bins),) if is_sequence else getattr(bins, "_shape", None) or np.shape(bins)
    if shape[:1] not in [(), (1,), (2,)]:
        bins = [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges


def _samples(a: Any) -> Any:
    x = traced(a)
    return x.astype("uint8") if x.dtype == BOOL else x


def _edges(x: Any, bins: Any, range: Any, promoted: Sequence[Any]) -> tuple[Any, Any]:
    """Also the two ends, if they are evenly spaced. The `promoted` have a say in their dtype."""
    if isinstance(bins, str):
        raise Unsupported(located(f"bins={bins!r} is not supported. Give their number, or edges."))
    is_even = not isinstance(bins, list | tuple) and np.ndim(bins) == 0
    if not is_even:
        return _given_edges(bins), None
    if range is not None and not is_traced([bins, range]):
        np.histogram_bin_edges([], bins, range)  # which checks them
    low, high = _extremes(x) if range is None else _range(*range)
    count = extent(with_sizes(bins, few := "a histogram needs at least one bin"))
    require(1, count, "value", few)
    dtype = common_dtype(low, high, *promoted, 1.0)
    if not is_traced([low, high, bins]):
        edges = np.linspace(low, high, count + 1, dtype=dtype)
    else:
        edges = IMPLEMENTATIONS[np.linspace](low, high, as_int(count + 1), dtype=dtype)
    if promoted:
        edges = _unless(edges, edges[:-1] >= edges[1:], "there are too many bins for this range")
    return edges, (low, high)


def _given_edges(bins: Any) -> Any:
    edges = traced(bins) if is_traced(bins) else np.asarray(bins)
    if edges.ndim != 1:
        raise InvalidValue(located("a histogram's edges must be a vector"))
    assume(2, read(edges).size, "a histogram with so many edges")
    return _unless(edges, edges[:-1] > edges[1:], "a histogram's edges must increase monotonically")


def _unless(x: Any, faults: Any, complaint: str) -> Any:
    """`x`, with a check that there is no fault."""
    if not is_traced(faults):
        if np.any(faults):
            raise InvalidValue(located(complaint))
        return x
    fault = read(np.any(faults))
    fail_if(fault, "value", complaint, value := apply("where", fault, 0, read(x)))
    return result(value)


def _extremes(x: Any) -> tuple[Any, Any]:
    """With no elements they are 0 and 1, as Python's ints."""
    if 0 in x._shape:
        return 0, 1
    ends = [f.reduce(x, None, initial=identity(f.__name__, x.dtype)) for f in _EXTREMES]
    if not provably(1, math.prod(x._shape)):
        ends = [np.where(x.size > 0, end, n)[()] for n, end in enumerate(ends)]
    return _range(*ends)


def _range(low: Any, high: Any) -> tuple[Any, Any]:
    if not is_traced([low, high]):
        if not (low <= high and np.isfinite([low, high]).all()):
            raise InvalidValue(located(f"a histogram's range cannot be ({low}, {high})"))
        return (low - 0.5, high + 0.5) if low == high else (low, high)
    is_unsound = ~(np.less_equal(low, high) & np.isfinite(low) & np.isfinite(high))
    margin = _unless(np.equal(low, high), is_unsound, "a histogram's range must be finite and rise")
    return tuple(_moved(end, margin, by) for end, by in [(low, -0.5), (high, 0.5)])


def _moved(end: Any, flag: Any, by: float) -> Any:
    """It stays Python's own number if it is one."""
    moved = end + by
    value = result(apply("where", read(flag), read(moved), read(end, read(moved).dtype)))
    value._weak = type(moved) is float or getattr(moved, "_weak", False)
    return value


def _bin(x: Any, edges: Any, ends: Any, is_narrowed: bool = True) -> Any:
    """Of each element, or -1 for one that lies outside. If it `is_narrowed`, it is compared with
    even edges in their own dtype."""
    table = traced(edges)
    last = table._shape[0] - 2
    low, high = ends or (edges[0], edges[-1])
    if ends is None:  # NumPy searches them, so a last edge that is NaN lies beyond all numbers
        is_within = ~before(high, x) if is_narrowed else before(x, high) | (x == high)
        return np.where(~before(x, low) & is_within, search(table[1:-1], x, "right"), -1)
    inside = (x >= low) & (x <= high)

    def clipped(at: Any) -> Any:
        return result(apply("maximum", apply("minimum", read(at), last), 0))

    x = x.astype(table.dtype) if is_narrowed else x
    first, final = (edges[end].astype(FLOAT64) for end in (0, -1))
    guess = np.where(inside, (x.astype(FLOAT64) - first) * (as_int(last + 1) / (final - first)), 0)
    at = clipped(guess.astype(INT64))  # which rounding leaves at most one bin out
    below, above = (result(gather(read(table), [read(i)], 0)) for i in (at, at + 1))
    return np.where(inside, clipped(at - (x < below) + (x >= above)), -1)


def _totals(places: Sequence[Any], edges: Sequence[Any], values: Tensor) -> Any:
    """A first bin along each axis takes what lies outside."""
    shape = tuple(natural(read(own).size - 1) + 1 for own in edges)
    flat = places[0] + 1
    for at, n in zip(places[1:], shape[1:], strict=True):
        flat = flat * as_int(n) + (at + 1)
    wide = FLOAT64 if kind(values.dtype) == "f" else INT64
    ground = build.full((math.prod(shape),), 0, wide)
    totals = build.scatter("add", ground, read(flat), cast(values, wide), 0)
    return new_array(build.reshape(totals, shape))[(slice(1, None),) * len(shape)].copy()

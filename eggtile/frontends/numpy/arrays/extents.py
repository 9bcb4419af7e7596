"""NumPy's arithmetic on shapes, indices and slices, where an extent may be named."""

import math
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension, as_int, extent
from eggtile.frontends.numpy.arrays.operands import outline, read, static
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.arrays.subscripts import is_local, local_span
from eggtile.frontends.requirements import assume, require
from eggtile.frontends.sizes import as_size, bounds, natural, shortest
from eggtile.frontends.statements import is_of_data, needs
from eggtile.ir import build
from eggtile.ir.dims import Dim, quotients
from eggtile.ir.dtypes import INT32, INT64
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import Shape
from eggtile.ir.sized import Extent, dim_of, fixed, provably, varies
from eggtile.ir.tensor import Carried, Input, Result, Tensor


def is_named(value: Any) -> bool:
    """Whether an argument is a named dimension, or holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_named, value))
    return isinstance(value, Dim | Dimension)


def is_from_data(value: Any) -> bool:
    """Whether it is a traced scalar, or holds one, whose value no other attempt could pin."""
    if isinstance(value, list | tuple):
        return any(map(is_from_data, value))
    if type(value) is not Array or value.ndim:
        return False
    inputs = trace.world.inputs.all if (trace := ACTIVE.get()) else ()
    known = {x.tensor for x in inputs if x.pinnable and not x.is_written}
    for t in postorder([read(value)], needs):
        is_array_in_loop = isinstance(t.op, Carried) and t.shape
        if is_array_in_loop or (isinstance(t.op, Input | Result) and t not in known):
            return True
    return False


def with_sizes(value: Any, negative: str = "negative dimensions are not allowed") -> Any:
    """With a named dimension for each integer that data decides. None may be negative."""
    if isinstance(value, list | tuple):
        return tuple(with_sizes(n, negative) for n in value) if is_from_data(value) else value
    if not is_from_data(value):
        return value
    if value.dtype.kind not in "iu":
        raise InvalidType(located(f"a size must be an integer, not {value.dtype}"))
    n = read(value, INT64)
    if not bounds(n).at_least(0):
        is_negative = build.map_("less", n, build.size(0))
        fail_if(is_negative, "value", negative, n := build.map_("maximum", n, build.size(0)))
    return as_int(as_size(n, hint="count"))


def extents(value: Any) -> Shape:
    """One extent or a sequence of them, as a tuple."""
    several = isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", 0))
    return tuple(map(extent, value if several else [value]))


def new_shape(value: Any) -> Shape:
    if not is_named(value := with_sizes(value)):
        return tuple(outline(static(value)).shape)
    shape = extents(value)
    for n in shape:
        require(0, n, "value", f"the shape {shape} cannot have a negative extent")
    return tuple(map(natural, shape))


def reshaped(old: Shape, value: Any) -> Shape:
    """The shape that a reshape asks for. At any size that is allowed, it has as many elements."""
    if not is_named([old, value := with_sizes(value)]):
        return tuple(outline(old).reshape(static(value)).shape)
    asked, size = extents(value), math.prod(old)
    what = f"cannot reshape {old} to {asked}"
    if asked.count(-1) > 1:
        raise InvalidValue(located(f"{what}: only one extent can be -1"))
    for n in asked:
        if varies(n) and n not in old:
            assume(0, n, f"a reshape to {asked}")
        elif isinstance(n, int) and n < -1:
            raise InvalidValue(located(f"{what}: an extent is negative"))
    asked = tuple(map(natural, asked))
    known = math.prod(n for n in asked if n != -1)
    if (-1 in asked and (known == 0 or size % known)) or (-1 in asked and is_of_data(known)):
        require(1, known, "value", f"{what} if {known} is 0")
    elif -1 in asked and (trace := ACTIVE.get()) and trace.world.inputs.changing.sizes:
        assume(1, known, what)  # NumPy raises, and only a name that the user gave excuses that
    shape = tuple(size // known if n == -1 else n for n in asked)
    if (wanted := math.prod(shape)) != size:
        if not quotients(dim_of(wanted - size)) and not is_of_data(wanted, size):
            raise InvalidValue(located(f"{what}: {size} and {wanted} are not equal at every size"))
        for low, high in (size, wanted), (wanted, size):
            require(low, high, "value", f"{what} unless {size} equals {wanted}")
    return shape


def is_backward(n: Extent, what: str) -> bool:
    """Whether an index or a shift is negative. One that could be either is held to one side."""
    if provably(n, 1) and not provably(0, n):
        assume(1, -n, what)
        return True
    assume(0, n, what)
    return False


def span(by: slice, n: Extent) -> tuple[Extent, Extent, int]:
    """The start, count and step of a slice of `n` elements."""
    if any(map(is_local, (n, by.start, by.stop))):
        return local_span(by, n)
    if not is_named([n, by.start, by.stop]):
        found = range(*by.indices(fixed(n)))
        return found.start, len(found), found.step
    step = slice(None, None, by.step).indices(0)[2]
    parts = (by.start, by.stop) if by.step is None else (by.start, by.stop, by.step)
    what = f"the slice [{':'.join('' if p is None else str(p) for p in parts)}] of {n} elements"

    def distance(bound: Any) -> Extent:
        """From the end at which the slice starts."""
        at: Extent = extent(bound)
        at += n if is_backward(at, what) else 0
        return at if step > 0 else n - 1 - at

    low = 0 if by.start is None else distance(by.start)
    high = n if by.stop is None else distance(by.stop)
    low, high = 0 if provably(low, 0) else low, n if provably(n, high) else high
    if provably(high, low) or provably(n, low) or provably(high, 0):
        return 0, 0, step
    assume(0, low, what)
    assume(high, n, what)
    if (low, high) != (0, n):
        assume(low - abs(step) + 1, high, what, empties=True)
    return low if step > 0 else n - 1 - low, (high - low + abs(step) - 1) // abs(step), step


def smaller(a: Extent, b: Extent, what: str) -> Extent:
    if is_of_data(a, b):
        return shortest(dim_of(a), dim_of(b))
    if not provably(a, b) and not provably(b, a):
        raise Unsupported(
            located(f"{what} needs the smaller of {a} and {b}, which only a call shows. Slice one.")
        )
    return a if provably(a, b) else b


def positions(n: Extent, what: str) -> Tensor:
    """0 to n - 1 in int32, of which a vector holds twice as many."""
    assume(n, np.iinfo(INT32).max, what)
    return build.iota(n, INT32)

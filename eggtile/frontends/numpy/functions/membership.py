"""`np.isin`, in time that is linear in its two operands.

If either is short, all pairs are compared. Integers that span a narrow range mark a table of flags.
Any others are hashed, in rounds: each member that is still pending is written to its slot, and each
element is compared with what its own slot then holds. A member that another has overwritten is
pending in the next round, which hashes differently. Most slots are empty, so few rounds are needed.
"""

import math
from typing import Any

import numpy as np

from eggtile.frontends.control import branched, looped
from eggtile.frontends.numpy.arrays.dimension import as_int
from eggtile.frontends.numpy.arrays.operands import (
    common_dtype,
    implements,
    new_array,
    read,
    result,
    traced,
)
from eggtile.frontends.numpy.arrays.state import device
from eggtile.frontends.sizes import as_size
from eggtile.ir import build
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64, kind
from eggtile.ir.sized import Extent, dim_of, provably
from eggtile.ir.tensor import Tensor

_SHORT = 48  # so many comparisons cost what a look-up does
_FEW_PAIRS = 2**18  # which cost what a table's making does
_FLAGS = 8  # at most, for each element and member
_SLOTS, _LEAST_SLOTS = 3, 2**15  # for each member, and besides
_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio, which spreads a progression evenly


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    return (_found(traced(element), traced(test_elements).flatten()) != invert)[...]


def _found(x: Any, members: Any) -> Any:
    n, (m,) = math.prod(x._shape), members._shape
    is_few = provably(n, _SHORT) or provably(m, _SHORT) or provably(n * m, _FEW_PAIRS)
    if is_few or device() == "gpu":  # which would fill a table on one thread
        return (x[..., None] == members).any(-1)
    if not {kind(x.dtype), kind(members.dtype)} <= {*"biu"}:
        dtype = common_dtype(x, members)
        return _hashed(x.astype(dtype).astype(FLOAT64), members.astype(dtype).astype(FLOAT64))
    # As int64s, a huge unsigned number would be taken for a negative one.
    is_mixed = kind(common_dtype(x, members)) == "f"
    x, members = x.astype(INT64), members.astype(INT64)
    return _of_integers(x, members) & ((x >= 0) if is_mixed else True)


def _of_integers(x: Any, members: Any) -> Any:
    limits = np.iinfo(INT64)
    low, high = members.min(initial=limits.max), members.max(initial=limits.min)
    most = dim_of(_FLAGS * (math.prod(x._shape) + members._shape[0]))
    is_narrow = (low <= high) & ((high - low).astype("uint64") < result(build.size(most)))

    def flagged() -> list[Tensor]:
        span = as_size(read(high - low + 1), most, "span")

        def place(values: Any) -> Tensor:
            """What lies outside has the last flag, which is never set."""
            last = result(build.size(span)).astype("uint64")
            return read(np.minimum((values - low).astype("uint64"), last), INT64)

        ground, true = build.full((span + 1,), False, BOOL), build.scalar(True, BOOL)
        flags = build.scatter("replace", ground, place(members), true, 0)
        return [build.gather(flags, place(x), 0)]

    return new_array(branched(read(is_narrow), flagged, lambda: [read(_hashed(x, members))])[0])


def _hashed(x: Any, members: Any) -> Any:
    """Both are int64, or both float64."""
    slots = _SLOTS * members._shape[0] + _LEAST_SLOTS

    def trip(number: Polynomial, carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        found, pending = map(new_array, carried)
        factor = result(build.size(2 * number + 1)).astype("uint64") * np.uint64(_GOLDEN)
        own, theirs = (_slot(_key(v, members, pending), factor, slots) for v in (members, x))
        places = read(np.where(pending, own, as_int(slots)))  # the last is spare
        # A slot that none is written to holds a member too, so it matches no other element.
        ground = build.broadcast(
            read(members.max(where=pending, initial=_lowest(members))), (slots + 1,)
        )
        table = build.scatter("replace", ground, places, read(members), 0)
        pending &= new_array(build.gather(table, read(own), 0)) != members
        found |= new_array(build.gather(table, read(theirs), 0)) == x
        return read(pending.any()), [read(found), read(pending)]

    pending = members == members  # a NaN matches nothing
    firsts = [build.full(x._shape, False, BOOL), read(pending)]
    return new_array(looped(None, firsts, trip, read(pending.any()))[0])


def _lowest(x: Any) -> Any:
    return -math.inf if x.dtype == FLOAT64 else np.iinfo(INT64).min


def _key(x: Any, members: Any, pending: Any) -> Any:
    """An integer. That of a float tells apart the largest members that are pending."""
    if x.dtype == INT64:
        return x
    sizes = np.where(pending & np.isfinite(members), abs(members), 0)
    scaled = x / sizes.max(initial=np.finfo(FLOAT64).smallest_subnormal)
    return (np.maximum(np.fmin(scaled, 1.5), -1.5) * 2.0**62).astype(INT64)


def _slot(key: Any, factor: Any, slots: Extent) -> Any:
    """Which of so many parts of the range the key's product lies in."""
    bits = key.astype("uint64")
    high = ((bits ^ (bits >> 29)) * factor) >> 32
    count = np.minimum(result(build.size(slots)), 2**32 - 1).astype("uint64")
    return ((high * count) >> 32).astype(INT64)

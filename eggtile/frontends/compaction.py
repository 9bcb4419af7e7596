"""Where a mask is true, and the runs that counts stand for, each by a scan and a scatter."""

from eggtile.frontends.sizes import as_size, canonical
from eggtile.ir import build
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import INT32, INT64
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import provably
from eggtile.ir.tensor import Tensor


def count_of(mask: Tensor) -> Polynomial:
    """It is written as `mask.sum()` is, so that the two are one size."""
    return as_size(_total(build.cast(mask, INT64)), hint="count")


def positions_of(mask: Tensor) -> Tensor:
    """Of its true elements in C order, as int64."""
    flat = build.reshape(mask, (mask.size,))
    narrow = INT32 if provably(mask.size, 2**31 - 1) else INT64
    return canonical(_owners(build.cast(flat, narrow), count_of(mask)))


def repeated_positions(counts: Tensor) -> Tensor:
    """Each position of a vector of int64, as often as its count, which is not negative."""
    firsts = _owners(counts, as_size(_total(counts), hint="count"))
    return canonical(build.scan("maximum", firsts, 0))


def _total(x: Tensor) -> Tensor:
    return build.reshape(build.reduce("add", x, range(x.rank)), ())


def _owners(counts: Tensor, total: Polynomial) -> Tensor:
    """Each position at the start of its run, and 0 elsewhere.

    An empty run starts where the next does, which is written later and so wins. Those at the end go
    to a spare element. That leaves nothing to test, and so nothing for a processor to mispredict.
    """
    starts = build.map_("subtract", build.scan("add", counts, 0), counts)
    ground, own = build.full((total + 1,), 0, INT64), build.iota(counts.size)
    whole = build.scatter("replace", ground, build.cast(starts, INT64), own, 0)
    return build.view(whole, slice_map([total], [0], [1]))

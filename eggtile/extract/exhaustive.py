"""Enumeration of every set of stored tensors: the oracle that the search is measured against."""

import itertools
import math

from eggtile.extract.plan import kernels_for
from eggtile.extract.search import Search
from eggtile.ir.offers import Space
from eggtile.options import Options


def gap(space: Space, options: Options, limit: int) -> float | None:
    """The search's cost over the least there is, before either merges kernels. None if there are
    more than `limit` sets to try."""
    search = Search(space, kernels_for(space, options))
    cuts, _ = search.cuts()
    free = sorted(cuts - search.required, key=search.position.__getitem__)
    if 2 ** len(free) > limit:
        return None
    found, least = sum(making.cost for making in search.improve()), math.inf
    for chosen in itertools.product((False, True), repeat=len(free)):
        search.stored = search.required.union(itertools.compress(free, chosen))
        least = min(least, search.total())
    return found / least if least else 1.0

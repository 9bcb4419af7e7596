"""Enumeration of every set of stored tensors: the oracle that the search is measured against.

`gap` takes a small `Space`, and gives 1.02 if the search's program is predicted to take 2% longer
than the best there is.
"""

import itertools
import math

from eggtile.extract.forcing import Menus
from eggtile.extract.kernels import KernelSearch
from eggtile.extract.model import MakeModel
from eggtile.extract.search import StorageSearch
from eggtile.ir.offers import Space
from eggtile.options import Options


def gap(space: Space, options: Options, make_model: MakeModel, limit: int) -> float | None:
    """Neither side merges kernels. None if there are more than `limit` sets to try."""
    model = make_model(space, options, Menus(space, options.force), None)
    search = StorageSearch(space, KernelSearch(space, model, options))
    boundaries, _ = search.boundaries()
    free = search.in_order(boundaries - search.required)
    if 2 ** len(free) > limit:
        return None
    found, least = sum(way.cost for way in search.improve()), math.inf
    for chosen in itertools.product((False, True), repeat=len(free)):
        search.stored = search.required.union(itertools.compress(free, chosen))
        least = min(least, search.total())
    return found / least if least else 1.0

"""Rough cycles of single operations on a CPU, for choosing among the algebra's forms.

It takes one product or one guard, with no schedule, and gives its cycles on one core. That is
enough to see that `a @ (b @ v)` is far cheaper than `(a @ b) @ v`, where v is a vector.
"""

import math
from collections.abc import Sequence

from eggtile.extract.cpu import constants
from eggtile.extract.model import rough_traffic
from eggtile.extract.narrowing import best_fit
from eggtile.ir import tensor as ir
from eggtile.ir.build import viewed
from eggtile.ir.custom import Language
from eggtile.ir.dtypes import carrier
from eggtile.ir.narrow import quantised, retyped
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.targets import Target
from eggtile.targets.instructions import dot_instructions


class CpuEstimates:
    language: Language = "llvm"
    casts_are_free = False

    def __init__(self, target: Target) -> None:
        self.target, self.vector_bytes = target, target.vector_bytes
        self.dots = list(dot_instructions(target, "exact").values())

    def product(self, t: Tensor, right_is_computed: bool) -> float:
        rates, (a, b), fit = self.target.rates, t.args, best_fit(t, self.dots)
        if fit:
            a, b = map(retyped, t.args, fit.dtypes)
        elif not right_is_computed:
            b = quantised(b) or b
        lanes = fit.dot.lanes if fit else self.vector_bytes / carrier(t.dtype).itemsize
        *batch, m, n, k = map(typical, (*t.shape, a.shape[-1]))
        down = m if _rows_wrap(a) else math.ceil(m / lanes)
        outer_products = min(m * math.ceil(n / lanes), n * down) * k
        dot_products = m * n * (math.ceil(k / lanes) + constants.DOT_FINISH)
        vectors: float = min(outer_products, dot_products)
        if n > 1:  # a few rows leave registers idle
            vectors *= max(
                1, constants.FULL_BLOCK + constants.FEW_ROWS / max(m, constants.FEW_ROWS)
            )
        # A right factor that outgrows the cache is fetched again for each matrix of a stack.
        stack, right = math.prod(batch), k * n * b.dtype.itemsize
        outgrows = right > self.target.l2 * constants.L2_FOR_FACTOR
        fetched: float = stack * right if outgrows else typical(b.nbytes)
        if right_is_computed:  # and so computed again for each tile of rows
            fetched *= constants.RECOMPUTED_FACTOR
        traffic = (
            rough_traffic(self.target, min(typical(a.nbytes), typical(viewed(a).nbytes)))
            + rough_traffic(self.target, typical(t.nbytes))
            + fetched / rates.l3
        )
        if b.dtype != t.dtype and not fit:  # it is widened for each band of rows, or else packed
            widening = min(math.ceil(m / constants.BAND) * rates.compound, constants.WIDENING_PACK)
            traffic += typical(b.size) / lanes * widening
        rate = rates.fma * (fit.dot.speedup if fit else 1)
        return constants.PRODUCT_CALL + stack * vectors / rate + traffic

    def guard(self, sizes: Sequence[int]) -> float:
        return sum(constants.GUARD_CALL + 2 * rough_traffic(self.target, size) for size in sizes)


def _rows_wrap(t: Tensor) -> bool:
    """Whether its rows merge axes of a window, so that a vector of them may not be contiguous."""
    if not isinstance(t.op, ir.Reshape):
        return False
    return typical(t.size) > typical(viewed(t).size) and t.shape[-2] not in t.args[0].shape

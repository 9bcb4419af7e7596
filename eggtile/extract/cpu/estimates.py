"""Rough cycles of single operations on a CPU, for choosing among the algebra's forms."""

import math
from collections.abc import Sequence

from eggtile.extract.model import rough_traffic
from eggtile.ir import tensor as ir
from eggtile.ir.build import viewed
from eggtile.ir.custom import Language
from eggtile.ir.dtypes import carrier
from eggtile.ir.tensor import Tensor
from eggtile.targets import Target

_GUARD = 200  # cycles for a guard's kernel, apart from its elements


class CpuEstimates:
    language: Language = "llvm"
    casts_are_free = False

    def __init__(self, target: Target) -> None:
        self.target, self.vector_bytes = target, target.vector_bytes

    def product(self, t: Tensor, right_is_computed: bool) -> float:
        rates, (a, b) = self.target.rates, t.args
        lanes = self.vector_bytes / carrier(t.dtype).itemsize
        (*batch, m, n), k = t.shape, a.shape[-1]
        down = m if _rows_wrap(a) else math.ceil(m / lanes)
        padded = min(m * math.ceil(n / lanes), n * down)
        vectors: float = min(padded * k, m * n * (math.ceil(k / lanes) + 8))
        # For each matrix of a stack, a few rows leave registers idle, and a right operand
        # that outgrows the cache is fetched again.
        stack, right = math.prod(batch), k * n * b.dtype.itemsize
        vectors *= max(1, 0.8 + 4 / max(m, 4)) if n > 1 else 1
        fetched = stack * right if right > self.target.l2 / 2 else b.nbytes
        # One that is computed is computed again for each tile of rows.
        traffic = (
            rough_traffic(self.target, min(a.nbytes, viewed(a).nbytes))
            + rough_traffic(self.target, t.nbytes)
            + fetched * (1 + 0.1 * right_is_computed) / rates.l3
        )
        return 100 + stack * vectors / rates.fma + traffic

    def guard(self, sizes: Sequence[int]) -> float:
        return sum(_GUARD + 2 * rough_traffic(self.target, size) for size in sizes)


def _rows_wrap(t: Tensor) -> bool:
    """Whether its rows merge axes of a window, so that a vector of them may not be contiguous."""
    if not isinstance(t.op, ir.Reshape):
        return False
    return t.size > viewed(t).size and t.shape[-2] not in t.args[0].shape

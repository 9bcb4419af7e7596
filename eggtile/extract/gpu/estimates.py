"""Rough cycles of single operations on a GPU, for choosing among the algebra's forms.

It takes one product or one guard, with no schedule, and gives its cycles as if one core did all the
work. A launch holds up every core, so it counts once for each: two tiny products cost about twice
as much as one, whatever their sizes.
"""

from collections.abc import Sequence

from eggtile.extract.gpu import constants
from eggtile.ir.build import narrow_source, viewed
from eggtile.ir.custom import Language
from eggtile.ir.dtypes import BFLOAT16, HALVES
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import WARP
from eggtile.targets import Target


class GpuEstimates:
    language: Language = "cuda"
    casts_are_free = True
    vector_bytes = constants.WORD * WARP

    def __init__(self, target: Target) -> None:
        assert target.gpu
        self.target, self.gpu = target, target.gpu

    def product(self, t: Tensor, right_is_computed: bool) -> float:
        """It is far quicker while its operands are 16-bit floats."""
        rates, cores = self.target.rates, self.target.cores
        left, right = (narrow_source(x) or x for x in t.args)
        rate = rates.fma * WARP * (self.gpu.double if t.dtype.itemsize == 8 else 1)
        if right.dtype in HALVES and right.dtype in (left.dtype, BFLOAT16):
            rate = self.gpu.mma / (1 if left.dtype == right.dtype else constants.THIRDS)
        read = typical(viewed(left).nbytes + viewed(right).nbytes)
        moved = read + typical(t.nbytes) * constants.UNFUSED
        launch = rates.launch * cores * constants.UNFUSED
        return (
            launch
            + typical(t.size * t.args[0].shape[-1]) / rate
            + moved * cores / rates.memory_shared
        )

    def guard(self, sizes: Sequence[int]) -> float:
        if not sizes:
            return 0
        rates = self.target.rates
        wait = constants.GUARD_LAUNCHES * rates.launch
        return (wait + 2 * sum(sizes) / rates.memory_shared) * self.target.cores

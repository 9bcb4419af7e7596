"""How a GPU's threads share a tile: what its cost model and its code generation agree on."""

import math
from typing import Literal, NamedTuple, TypeAlias

from eggtile.ir.sized import Extent

WARP = 32
VECTOR_BYTES = 16  # of the widest access
MMA_DEPTH = 16  # of the contracted axis, in one matrix instruction
PANEL = 64  # 16-bit elements in a row of a swizzled tile
IN_FLIGHT = 8  # loads that a thread issues before it waits
ACCUMULATORS = 64  # past so many a thread, a fold takes its results a few at a time

Instruction: TypeAlias = Literal["", "fma", "mma", "wgmma"]


class Spread(NamedTuple):
    """How a block's threads share an axis. A thread takes `run` elements side by side, and then
    does so again `stride` further on, `repeats` times in all.

    Its first element is the sum, over `digits` of (div, count, step), of
    `thread // div % count * step`. All three are powers of two but the step.
    """

    run: int = 1
    digits: tuple[tuple[int, int, int], ...] = ()
    repeats: Extent = 1
    stride: int = 1

    @property
    def threads(self) -> int:
        return math.prod([count for _, count, _ in self.digits])

    @property
    def held(self) -> Extent:
        """How many elements each thread has."""
        return self.run * self.repeats

    @property
    def covered(self) -> Extent:
        return self.held * self.threads

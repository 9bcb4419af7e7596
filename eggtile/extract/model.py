"""What the search asks of a cost model. `cpu/` and `gpu/` each have one."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Protocol, TypeAlias

import numpy as np

from eggtile.extract.schedule import Body, Kernel
from eggtile.ir.tensor import Tensor

Amount: TypeAlias = Any  # a number, or an array of one for each schedule that is being priced
Noise: TypeAlias = Callable[[tuple[int, ...]], Amount]  # factors of this shape, to scale costs by

# A kernel's body, given the loop that the lanes lie along, or None to have no load copied.
Derive: TypeAlias = Callable[[int | None], Body]


def lognormal(seed: int, spread: float) -> Noise:
    random = np.random.default_rng(seed)
    return lambda shape: random.lognormal(0, spread) * random.lognormal(0, spread, shape)


class Priced(Protocol):
    """A body in one of its variants, at the best of the schedules that share that."""

    @property
    def cycles(self) -> float: ...
    @property
    def body(self) -> Body: ...
    @property
    def variant(self) -> Hashable: ...


class CostModel(Protocol):
    def prices(self, derive: Derive) -> Iterator[Priced]:
        """Each variant that is worth a price."""

    def price(self, derive: Derive, variant: Any) -> Priced: ...

    def kernel(self, priced: Any) -> Kernel:
        """The whole of the choice."""

    def floor(self, members: Iterable[Tensor], moved: Iterable[Tensor]) -> float:
        """Cycles that no kernel beats, if it computes `members` and loads or stores `moved`."""

    def rent(self, t: Tensor) -> float:
        """Cycles to charge for the memory that an intermediate holds."""

"""What extraction asks of a cost model. `cpu/` and `gpu/` each have one.

A `CostModel` prices whole kernels. It takes a kernel's `Body`, and gives the cycles of its best
tiling. One body may be run by a few *strategies*, which differ too much to be priced together: on a
CPU, the choices of vector axis; on a GPU, the instructions for its products. For each strategy, all
the tile sizes on offer are priced at once as arrays, and the cheapest is that strategy's
*candidate*. So a 4096 x 1024 sum over rows has two candidates on a CPU: vectors along the rows, and
vectors down the columns, each with its best tile and use of threads.

`Estimates` are far rougher. They price one operation, for choosing among the algebra's forms.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from eggtile.extract.forcing import Menus
from eggtile.extract.schedule import Body, Kernel
from eggtile.ir.custom import Language
from eggtile.ir.offers import Space
from eggtile.ir.tensor import Tensor
from eggtile.options import Options
from eggtile.targets import Target

Amount: TypeAlias = Any  # a number, or an array of one for each schedule that is being priced
Noise: TypeAlias = Callable[[tuple[int, ...]], Amount]  # factors of this shape, to scale costs by

# A kernel's body, given the loop that the lanes lie along, or None to have no load copied.
Derive: TypeAlias = Callable[[int | None], Body]


def lognormal(seed: int, spread: float) -> Noise:
    random = np.random.default_rng(seed)
    return lambda shape: random.lognormal(0, spread) * random.lognormal(0, spread, shape)


class Candidate(Protocol):
    """A body under one strategy, at its best tiling."""

    @property
    def cycles(self) -> float: ...
    @property
    def body(self) -> Body: ...
    @property
    def strategy(self) -> Hashable: ...


class CostModel(Protocol):
    language: Language  # that a custom op needs code in

    def prices(self, derive: Derive) -> Iterator[Candidate]:
        """A candidate for each strategy that is worth a price, the likeliest first."""

    def long_shots(self, body: Body) -> Sequence[Hashable]:
        """The strategies that `prices` leaves out."""

    def price(self, derive: Derive, strategy: Any) -> Candidate: ...

    def kernel(self, candidate: Any) -> Kernel:
        """The whole of the choice."""

    def floor(self, members: Iterable[Tensor], moved: Iterable[Tensor]) -> float:
        """Cycles that no kernel beats, if it computes `members` and loads or stores `moved`."""

    def memory_penalty(self, t: Tensor) -> float:
        """Cycles to charge for the memory that an intermediate holds."""


MakeModel: TypeAlias = Callable[[Space, Options, Menus, Noise | None], CostModel]


class Estimates(Protocol):
    """Cycles on one core, for the operations whose price depends on the kind of machine."""

    language: Language
    target: Target
    vector_bytes: int  # that one instruction works on
    casts_are_free: bool  # whether a conversion comes with the load

    def product(self, t: Tensor, right_is_computed: bool) -> float: ...

    def guard(self, sizes: Sequence[int]) -> float:
        """To check tensors of so many bytes as the program runs."""


def rough_traffic(target: Target, size: int) -> float:
    """Cycles to move so many bytes, from the second cache or else the third."""
    return size / (target.rates.l2 if size < target.l2 else target.rates.l3)

"""A user's operation, as the compiler sees it. `eggtile.Operation` is the public side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from eggtile.ir.dtypes import DType
from eggtile.ir.indexmap import Shape


class Type(NamedTuple):
    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class Code:
    """A user's kernel: the body of a function, and what must stand before it."""

    body: str
    preamble: str
    tasks: int  # calls on a CPU, and blocks on a GPU
    threads: int  # of a block
    shared_bytes: int


class Site(NamedTuple):
    """What a back end tells the user's code about one call of it."""

    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    target: Any
    threads: int
    # The statement that stores a result: its number, index, value and lanes.
    store: Callable[[int, Sequence[str], str, int], str]


class OwnOperation(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def _arity(self) -> int: ...

    def _evaluate(self, *arrays: Any) -> Sequence[Any]: ...

    def _results(self, inputs: Sequence[Type]) -> Sequence[Type]:
        """It raises an `Error` if the operation does not take these."""

    def _seconds(self, inputs: Sequence[Type], gpu: bool) -> float:
        """Infinite if it has no code for such a target."""

    def _code(self, site: Site, gpu: bool) -> Code: ...

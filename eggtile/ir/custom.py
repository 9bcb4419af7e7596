"""A custom op: a user's kernel, as the compiler sees it. `eggtile.Operation` is the public side."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from eggtile.ir.own import Type

Language: TypeAlias = Literal["llvm", "cuda"]  # of a back end's source


@dataclass(frozen=True)
class KernelCode:
    """A user's kernel: the body of a function, and what must stand before it."""

    body: str
    preamble: str
    tasks: int  # calls on a CPU, and blocks on a GPU
    threads: int  # of a block
    shared_bytes: int


class CallSite(NamedTuple):
    """What a back end tells the user's code about one call of it."""

    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    target: Any
    threads: int
    # The statement that stores a result: its number, index, value and lanes.
    store: Callable[[int, Sequence[str], str, int], str]


class CustomOp(ABC):
    """All that the compiler asks of one. The underscores keep it out of `Operation`'s interface."""

    _arity: int

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def _evaluate(self, *arrays: Any) -> Sequence[Any]: ...

    @abstractmethod
    def _results(self, inputs: Sequence[Type]) -> Sequence[Type]:
        """It raises an `Error` if the operation does not take these."""

    @abstractmethod
    def _seconds(self, inputs: Sequence[Type], language: Language) -> float:
        """Infinite if it has no code in that language."""

    @abstractmethod
    def _code(self, site: CallSite, language: Language) -> KernelCode: ...

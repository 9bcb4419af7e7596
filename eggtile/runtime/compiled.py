"""A compiled program as plain data: what the compiler makes, and the cache keeps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from eggtile.backends.executable import Executable
from eggtile.ir.dtypes import DType
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import Shape
from eggtile.ir.tensor import Input, Tensor
from eggtile.targets import Target


@dataclass(frozen=True)
class Spec:
    """An input or a result of a program."""

    name: str
    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class Compiled:
    """Nothing here depends on the values of the program's constants.

    `outputs` has the results, and then one for each check. The inputs of `weights`, named "0",
    "1", ..., stand for the constants by position, and its outputs are the weight buffers.
    `report` is JSON-able.
    """

    target: Target
    threads: int
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    executable: Executable
    weights: Graph
    report: dict[str, Any]


def specs(tensors: Iterable[Tensor]) -> tuple[Spec, ...]:
    """Those that are not inputs are named by position."""
    return tuple(
        Spec(t.op.name if isinstance(t.op, Input) else str(n), t.shape, t.dtype)
        for n, t in enumerate(tensors)
    )

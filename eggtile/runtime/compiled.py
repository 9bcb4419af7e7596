"""A compiled program as plain data: what the compiler makes, and the cache keeps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from eggtile.backends.executable import DeviceExecutable, Executable
from eggtile.errors import InvalidIndex, InvalidValue, located
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import DType
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import Shape
from eggtile.ir.signature import Check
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
    executable: Executable | DeviceExecutable
    weights: Graph
    report: dict[str, Any]
    variants: tuple["Variant", ...] = ()


@dataclass(frozen=True)
class Variant:
    """Code for the sizes at which each expression is at most its limit. A call takes the first
    variant that admits it, or else the program's own code, which is for any size."""

    limits: tuple[tuple[Dim, int], ...]
    compiled: Compiled


def nbytes(spec: Spec) -> int:
    return math.prod(spec.shape) * spec.dtype.itemsize


def fail(checks: Sequence[Check], index: int, value: int) -> NoReturn:
    """Raise the error of a check whose output is `value`."""
    check = checks[index]
    kind = InvalidIndex if check.kind == "index" else InvalidValue
    raise kind(located(f"{check.before}{value}{check.after}"))


def specs(tensors: Iterable[Tensor]) -> tuple[Spec, ...]:
    """Those that are not inputs are named by position."""
    return tuple(
        Spec(t.op.name if isinstance(t.op, Input) else str(n), t.shape, t.dtype)
        for n, t in enumerate(tensors)
    )

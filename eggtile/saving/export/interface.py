"""What a C caller sees of a program: its parameters and its statuses."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from eggtile.backends.choice import backend_for
from eggtile.ir.dims import Polynomial, Requirement
from eggtile.ir.dtypes import DType, kind
from eggtile.ir.signature import Traced
from eggtile.ir.sized import dim_of
from eggtile.runtime.compiled import Compiled
from eggtile.saving.export.text import identifiers
from eggtile.targets import Target

ALIGNMENT = 64  # of the weights and the workspace
DEVICE_ALIGNMENT = 16  # of tensors on a GPU

# These numbers are in users' binaries. A program's own faults count up from 1.
BAD_DIMENSION, BAD_POINTER, SMALL_WORKSPACE, WRONG_WEIGHTS, CUDA_ERROR = -1, -2, -3, -4, -1000


class Parameter(NamedTuple):
    """An input or a result."""

    identifier: str
    name: str
    shape: tuple[Polynomial, ...]
    dtype: DType
    written: bool
    is_complex: bool  # its last axis has the real and the imaginary part

    @property
    def elements(self) -> Polynomial:
        return math.prod(self.shape)

    @property
    def declaration(self) -> str:
        """C has no bool or 16-bit float of a size that all compilers agree on."""
        if kind(self.dtype) in "iu":
            element = f"{self.dtype.name}_t"
        else:
            element = {1: "uint8_t", 2: "uint16_t", 4: "float", 8: "double"}[self.dtype.itemsize]
        pointer = f"{element} *{self.identifier}"
        return pointer if self.written else f"const {pointer}"


@dataclass(frozen=True)
class Interface:
    name: str
    target: Target
    on_device: bool
    threads: int
    dimensions: dict[str, str]  # the identifier of each
    tensors: tuple[Parameter, ...]  # the inputs, and then the results
    requirements: tuple[Requirement, ...]
    checks: tuple[str, ...]
    has_steps: bool  # that a GPU's host takes

    @property
    def faults(self) -> tuple[str, ...]:
        """What the statuses 1, 2, ... mean."""
        return (*(requirement.reason for requirement in self.requirements), *self.checks)

    @property
    def slack(self) -> int:
        """Bytes after the arena. A lane that is masked off may read its buffer's first element,
        even if a named dimension leaves that buffer empty."""
        return ALIGNMENT if self.dimensions else 0

    def status_of_check(self, index: int) -> int:
        return 1 + len(self.requirements) + index


def interface(compiled: Compiled, traced: Traced, name: str) -> Interface:
    graph, tensors = traced.graph, []
    for prefix, names, values, pairs in (
        ("in", [spec.name for spec in compiled.inputs], graph.inputs, traced.complex_inputs),
        ("out", traced.names, graph.outputs, traced.complex_results),
    ):
        for n, identifier in enumerate(identifiers(prefix, names)):
            shape, dtype = tuple(map(dim_of, values[n].shape)), values[n].dtype
            tensors.append(
                Parameter(identifier, names[n], shape, dtype, prefix == "out", n in pairs)
            )
    return Interface(
        name,
        compiled.target,
        backend_for(compiled.target).on_device,
        compiled.threads,
        dict(zip(graph.dimensions, identifiers("dim", graph.dimensions), strict=True)),
        tuple(tensors),
        traced.requirements,
        tuple(check.text("(some value)") for check in traced.checks),
        any(getattr(code.executable, "steps", None) is not None for code in compiled.versions),
    )

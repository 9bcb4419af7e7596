"""A compiled program as plain data: what the compiler makes, and the cache keeps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from eggtile.backends.executable import DeviceExecutable, Executable
from eggtile.errors import located
from eggtile.ir.dims import Dim, Polynomial, error_for, local_names
from eggtile.ir.dtypes import DType, complex_of
from eggtile.ir.graph import Graph
from eggtile.ir.signature import GUARD, Check, Donated, GuardFailed, Traced
from eggtile.ir.sized import all_fixed, dim_of
from eggtile.ir.strides import InputStrides, Strided
from eggtile.ir.tensor import Input, Tensor
from eggtile.report.records import Report
from eggtile.targets import Target


@dataclass(frozen=True)
class Spec:
    """An input or a result of a program."""

    name: str
    shape: tuple[Polynomial, ...]
    dtype: DType

    @property
    def depends_on_data(self) -> bool:
        """Whether only the running program knows its shape."""
        return any(map(local_names, self.shape))


@dataclass(frozen=True)
class Compiled:
    """Nothing here depends on the values of the program's constants.

    `outputs` has the results, and then one for each check. The inputs of `weights`, named "0",
    "1", ..., stand for the constants by position, and its outputs are the weight buffers.
    `tiles` is the text of the tile program.

    Rules may have made values that stay in range only for some data. If the code is `guarded`, it
    has a last check, `GUARD`, and a call that fails any is made again by unguarded code. The code
    suits the constants only if each output of `misfits`, whose inputs they are too, is false.
    """

    target: Target
    threads: int
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    executable: Executable | DeviceExecutable
    weights: Graph
    tiles: str = ""
    report: Report = field(default_factory=Report)
    variants: tuple["Variant", ...] = ()
    guarded: bool = False
    misfits: Graph | None = None
    donated: Donated = ()
    strides: InputStrides = ()
    handed: tuple[int, ...] = ()  # the results that its requests give, whose outputs are empty

    @property
    def strided(self) -> dict[int, Strided]:
        """By the input's position."""
        return {i: Strided(all_fixed(self.inputs[i].shape), s) for i, s in self.strides}

    @property
    def versions(self) -> list["Compiled"]:
        """Each variant's code, and then its own."""
        return [*(variant.compiled for variant in self.variants), self]


@dataclass(frozen=True)
class Variant:
    """Code for the sizes at which each expression is at most its limit. A call takes the first
    variant that admits it, or else the program's own code, which is for any size."""

    limits: tuple[tuple[Dim, int], ...]
    compiled: Compiled


def as_called(compiled: Compiled, traced: Traced) -> Compiled:
    """With complex inputs and results as such, where the code has the same bytes as floats."""
    if not (traced.complex_inputs or traced.complex_results):
        return compiled

    def joined(specs: Sequence[Spec], positions: Sequence[int]) -> tuple[Spec, ...]:
        return tuple(
            Spec(spec.name, spec.shape[:-1], complex_of(spec.dtype)) if n in positions else spec
            for n, spec in enumerate(specs)
        )

    return replace(
        compiled,
        inputs=joined(compiled.inputs, traced.complex_inputs),
        outputs=joined(compiled.outputs, traced.complex_results),
        variants=tuple(Variant(v.limits, as_called(v.compiled, traced)) for v in compiled.variants),
        strides=tuple(
            (n, tuple(s // 2 for s in strides[:-1]) if n in traced.complex_inputs else strides)
            for n, strides in compiled.strides
        ),
    )


def results_of(compiled: Compiled, names: Sequence[str]) -> tuple[Spec, ...]:
    """The outputs that are no checks, by the program's names for them."""
    return tuple(
        replace(spec, name=name) for name, spec in zip(names, compiled.outputs, strict=False)
    )


def without_handed(results: Sequence[Spec], handed: Sequence[int]) -> tuple[Spec, ...]:
    """As the code's outputs have them."""
    return tuple(replace(x, shape=(0,)) if n in handed else x for n, x in enumerate(results))


def checks_of(compiled: Compiled, checks: Sequence[Check]) -> tuple[Check, ...]:
    """The program's own, and any that this code adds."""
    return (*checks, GUARD) if compiled.guarded else tuple(checks)


def nbytes(spec: Spec) -> int:
    return math.prod(all_fixed(spec.shape)) * spec.dtype.itemsize


def fail(checks: Sequence[Check], index: int, value: int) -> NoReturn:
    """Raise the error of a check whose output is `value`."""
    if checks[-1] == GUARD:  # an index that is out of range may come from an overflow
        raise GuardFailed
    check = checks[index]
    error = error_for(check.kind)(located(check.text(value)))
    error._check = check
    raise error


def specs(tensors: Iterable[Tensor]) -> tuple[Spec, ...]:
    """Those that are not inputs are named by position."""
    return tuple(
        Spec(t.op.name if isinstance(t.op, Input) else str(n), tuple(map(dim_of, t.shape)), t.dtype)
        for n, t in enumerate(tensors)
    )

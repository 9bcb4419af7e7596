"""Loading a saved program: with its code if that will do, or else by compiling again."""

import os
import warnings
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, replace
from typing import IO, Any

from eggtile.compilation import Compilation
from eggtile.errors import DeviceError, Error, InvalidValue, RuleError, Unsupported
from eggtile.ir.dtypes import NDArray
from eggtile.ir.serialize import with_constants
from eggtile.ir.signature import Traced
from eggtile.operation import Operation
from eggtile.options import Options
from eggtile.process.files import as_path
from eggtile.program import Program, compile_traced
from eggtile.runtime.compiled import Compiled
from eggtile.runtime.weights import Weights
from eggtile.saving import archive, description
from eggtile.targets import Target
from eggtile.targets.target import runs_here

_CHOICES = ["schedule", "force", "disable"]  # the likeliest not to fit comes first


@dataclass(frozen=True)
class Saved:
    """What a file holds."""

    name: str
    traced: Traced  # with its constants stripped
    asked: dict[str, Any]  # the options, as data
    target: Target | None  # that of the code, or else what the options' target means here
    compiled: Compiled | None
    constants: list[NDArray]  # they are taken out when a program is made


def load(
    path: str | os.PathLike[str], target: str | Target | None = None, **options: Any
) -> Program:
    """The program that `Program.save` wrote. It holds machine code, so load only what you trust.

    It is compiled again if this machine or this release cannot run that code, or if you ask for
    another `target` or give `options`, which are `optimize`'s and replace the saved ones.
    """
    name = str(as_path(path))
    saved = read(name, name)
    if target is None:
        target = saved.target if saved.target and runs_here(saved.target) else nearest(saved)
    return restore(saved, target if isinstance(target, Target) else Target(target), **options)


def read(file: str | IO[bytes], name: str) -> Saved:
    with archive.reading(file, name) as reader:
        traced = description.traced_from_data(reader.description)
        asked, compiled = reader.description["options"], reader.code()
        target = compiled.target if compiled else description.target_from_data(asked["target"])
        description.options_from_data(asked, target or Target())  # a fault in them is the file's
        constants = list(reader.constants(traced.graph.constants))
    return Saved(name, traced, asked, target, compiled, constants)


def restore(
    saved: Saved,
    target: Target,
    operations: Operation | Iterable[Operation] = (),
    **changes: Any,
) -> Program:
    options = description.options_from_data(saved.asked, target, operations=operations, **changes)
    given = {operation.name for operation in options.operations}
    absent = {name: arity for name, arity in saved.asked["operations"] if name not in given}
    constants = (saved.constants.pop(0) for _ in range(len(saved.constants)))
    if saved.compiled and target == saved.compiled.target and not changes:
        options.threads = saved.compiled.threads
        weights = Weights(constants)
        return Program(
            Compilation(saved.traced, options, saved.compiled, weights, saved.asked, absent)
        )

    if options.tune and "tune" not in changes and not runs_here(target):
        options.tune = 0.0
    traced = replace(saved.traced, graph=with_constants(saved.traced.graph, constants))
    return _compile(traced, options, changes.keys(), absent)


def nearest(saved: Saved) -> Target:
    """The target here for a program whose own cannot be run."""
    if saved.asked["target"].startswith("cuda"):
        try:
            return Target("cuda")
        except (DeviceError, Unsupported) as error:
            instead = f"{saved.name} is for a GPU, and is compiled for the CPU instead"
            warnings.warn(f"{instead}: {error}", RuntimeWarning, 3)
    return Target("host")


def _compile(
    traced: Traced, options: Options, given: Container[str], absent: Collection[str]
) -> Program:
    """The saved options that were not `given` anew only steer the compiler. They were for one
    machine and one release, and a file must open even where they no longer fit."""
    dropped: list[str] = []
    causes: list[Error] = []
    while True:
        try:
            program = compile_traced(traced, options)
            break
        except (InvalidValue, RuleError) as error:
            suspects = ["rules"] if isinstance(error, RuleError) else _CHOICES
            name = next((n for n in suspects if getattr(options, n) and n not in given), None)
            if name is None:
                raise
            setattr(options, name, type(getattr(options, name))())
            dropped.append(name)
            causes.append(error)
    if dropped:
        cause = str(causes[0])
        if absent and "rules" in dropped:
            cause = f"they need the code of {', '.join(absent)}. Pass it to load as operations=."
        without = f"the program is compiled without its {' and '.join(dropped)}"
        warnings.warn(f"{without}: {cause}", RuntimeWarning, 4)
    return program

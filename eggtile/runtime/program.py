"""A compiled program, ready to call."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, Protocol, Self, TypeVar

import numpy as np

from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.executable import DeviceExecutable
from eggtile.backends.llvm import machine
from eggtile.errors import InvalidType, InvalidValue, Unsupported, located, printable
from eggtile.ir.dtypes import NDArray
from eggtile.ir.serialize import constant_values
from eggtile.ir.signature import Traced
from eggtile.process import forks, headroom
from eggtile.runtime import arguments, entry, report
from eggtile.runtime.compiled import Compiled, Spec, checks_of
from eggtile.runtime.cuda.runner import Runner
from eggtile.runtime.fallback import Fallback
from eggtile.runtime.weights import Weights
from eggtile.targets import Target

Out = TypeVar("Out")
Layer = Literal["algebra", "schedule"]


class Inquiries(Protocol):
    """Answers what only the compiler can, which is not to be imported from here."""

    def explain(self, rule: str, report: dict[str, Any]) -> str: ...
    def report(self, path: object, compiled: Compiled) -> None: ...
    def egraph(self, path: object, layer: Layer) -> None: ...
    def export(self, compiled: Compiled, weights: Weights, folder: Any, name: str) -> None: ...
    def save(self, compiled: Compiled, weights: Weights, path: object) -> None: ...
    def reduce(self, compiled: Compiled, weights: Weights) -> tuple[Any, ...]: ...
    def unguarded(self, weights: Weights) -> "Program": ...


class Program:
    """Machine code for an expression, as `optimize` returns it. Any thread may call it."""

    def __init__(
        self,
        compiled: Compiled,
        traced: Traced,
        origin: Inquiries | None = None,
        weights: Weights | None = None,
    ) -> None:
        self._compiled, self._origin = compiled, origin
        self._form, self._checks = traced.form, traced.checks
        self._requirements = traced.requirements
        self._lines = tuple(t.line for t in traced.graph.tensors)
        self._inputs = {spec.name: spec for spec in compiled.inputs}
        self._order = tuple(self._inputs)
        self._outputs = {
            name: replace(spec, name=name)
            for name, spec in zip(traced.names, compiled.outputs, strict=False)
        }
        self._weights = weights or Weights(constant_values(traced.graph))
        self._fallback = Fallback(partial(origin.unguarded, self._weights) if origin else None)
        self._runner: Runner | None = None
        self._try: Callable[..., Any]
        self._try_into: Callable[..., Any]
        self._link()

    def _link(self) -> None:
        """Load the code and its weights: set `_try`, and `_try_into` or else `_runner`."""
        compiled = self._compiled
        buffers = self._weights.prepare(compiled.weights)
        if self._origin is None:  # it cannot be saved, so it has no more use for its constants
            self._weights = Weights(())
        if isinstance(compiled.executable, DeviceExecutable):
            results, checks = tuple(self._outputs.values()), checks_of(compiled, self._checks)
            self._runner = Runner(compiled, results, buffers, checks, self._fallback.runner)
            self._try = self._runner.try_tensors
        else:
            self._try, self._try_into = self._entry(compiled, buffers)

    def _entry(self, compiled: Compiled, buffers: Sequence[NDArray], *shared: Any) -> entry.Entry:
        linked = entry.link(compiled, buffers, checks_of(compiled, self._checks), *shared)
        return self._fallback.behind(linked, len(compiled.inputs)) if compiled.guarded else linked

    def __call__(self, mapping: Mapping[str, Any] | None = None, /, **inputs: Any) -> Any:
        """The results, as new arrays: one, a tuple or a dict, as the expression was given.

        They are NumPy arrays, unless an input is on a GPU. Then they stay there, as its kind.
        """
        try:
            if mapping is None and tuple(inputs) == self._order:
                results = self._try(*inputs.values())
                if results is NotImplemented:
                    results = self._run(*inputs.values())
            else:
                results = self._run(*self._in_order(mapping, inputs))
        except MemoryError as error:
            raise headroom.ours(error, "this call") from None
        if self._form == "single":
            return results[0]
        return results if self._form == "tuple" else dict(zip(self._outputs, results, strict=True))

    def into(self, out: Out, mapping: Mapping[str, Any] | None = None, /, **inputs: Any) -> Out:
        """Write the results into `out`, which is shaped like them, and return it.

        Its arrays may have any strides and may overlap the inputs, at the cost of a copy.
        """
        try:
            self._run_into(self._in_order(mapping, inputs), self._unpack(out))
        except MemoryError as error:
            raise headroom.ours(error, "this call") from None
        return out

    @property
    def inputs(self) -> Mapping[str, Spec]:
        return MappingProxyType(self._inputs)

    @property
    def outputs(self) -> Mapping[str, Spec]:
        """Results that have no names are called "0", "1", ..."""
        return MappingProxyType(self._outputs)

    @property
    def target(self) -> Target:
        return self._compiled.target

    @property
    def kernels(self) -> tuple[report.Kernel, ...]:
        return report.kernels(self._compiled.report)

    @property
    def stats(self) -> dict[str, Any]:
        return report.stats(self._compiled.report)

    def explain(self, rule: str | None = None) -> str:
        """Each kernel: what it computes, its schedule, its rules and its predicted time.

        Given a rule's name, it says where that was used, or why not. This may compile again.
        """
        if rule is None:
            return report.explain(self._compiled.report, self._lines)
        if not isinstance(rule, str):
            raise InvalidType(located(f"explain takes the name of a rule, not {rule!r}"))
        return self._inquiries().explain(rule, self._compiled.report)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file with the graph, the kernels, their code, the search and the rules."""
        self._inquiries().report(path, self._compiled)

    def egraph(self, path: str | os.PathLike[str], layer: Layer = "algebra") -> None:
        """Write the e-graph: as serialised JSON to a `.json`, or as egglog's source to a `.egg`."""
        self._inquiries().egraph(path, layer)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, whole or not at all, that `eggtile.load` opens on any machine."""
        self._inquiries().save(self._compiled, self._weights, path)

    def export(self, folder: str | os.PathLike[str], name: str = "model") -> None:
        """Write the code, a C header and the weights, for use with no Python."""
        self._inquiries().export(self._compiled, self._weights, folder, name)

    def source(self, language: Literal["llvm", "asm", "cuda", "ptx"] | None = None) -> str:
        """The generated code: "llvm" or "asm" for a CPU, "cuda" or "ptx" for a GPU.

        The first of each is the default.
        """
        high, low = ("cuda", "ptx") if self.target.gpu else ("llvm", "asm")
        text = self._compiled.executable.source
        if language in (None, high):
            return text
        if language != low:
            comes = f'the source for {self.target.name} comes as "{high}" or "{low}"'
            raise InvalidValue(located(f"{comes}, not {language!r}"))
        if self.target.gpu:
            return compile_cuda(text, self.target, kind="ptx").decode()
        return machine.assembly(text, self.target)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._inquiries().reduce(self._compiled, self._weights)

    def __copy__(self) -> Self:
        return self  # it never changes

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{s.name}: {s.dtype}{list(s.shape)}" for s in specs.values())
            for specs in (self._inputs, self._outputs)
        )
        return printable(f"<Program ({inputs}) -> ({outputs}) for {self.target.name}>")

    def _inquiries(self) -> Inquiries:
        if self._origin is None:
            raise Unsupported(located("this program does not know what it was compiled from"))
        return self._origin

    def _for(self, values: Sequence[Any]) -> "Program":
        """The program that has the code for these inputs."""
        return self

    def _run(self, *values: Any) -> tuple[NDArray, ...]:
        """A tuple of the results, from the inputs in order. Unlike `_try`, it takes anything."""
        results: tuple[NDArray, ...] = self._try(*values)
        if results is NotImplemented:
            if len(values) != len(self._inputs):
                count = len(self._inputs)
                raise InvalidType(located(f"the program takes {count} inputs, not {len(values)}"))
            if self._runner:
                return self._runner.run(values)
            results = self._try(*map(arguments.as_input, values, self._inputs.values()))
        return results

    def _run_into(self, values: list[Any], targets: list[Any]) -> None:
        if self._runner:
            if self._try(*values, into=targets) is NotImplemented:
                self._runner.run(values, targets)
        elif self._try_into(*values, *targets) is NotImplemented:
            targets = list(map(arguments.as_output, targets, self._outputs.values()))
            values = list(map(arguments.as_input, values, self._inputs.values()))
            if self._try_into(*values, *targets) is NotImplemented:
                for target, result in zip(targets, self._try(*values), strict=True):
                    np.copyto(target, result)

    def _timer(self, *inputs: NDArray) -> Callable[[], float]:
        """A function that runs the program on these inputs, and gives the seconds of one run.

        On a GPU they are uploaded once, and no copying is timed.
        """
        if self._runner:
            return self._runner.timer(inputs)

        def timed() -> float:
            start = time.perf_counter()
            self._run(*inputs)
            return time.perf_counter() - start

        return timed

    def _in_order(self, mapping: object, keywords: dict[str, Any]) -> list[Any]:
        if mapping is None and tuple(keywords) == self._order:
            return [*keywords.values()]
        return arguments.in_order("input", arguments.merged(mapping, keywords), self._inputs)

    def _unpack(self, out: object) -> list[Any]:
        if self._form == "single":
            return [out]
        if self._form == "mapping":
            if isinstance(out, Mapping):
                return arguments.in_order("output", out, self._outputs)
            raise InvalidType(located(f"out must be a mapping, not {type(out).__name__}"))
        if isinstance(out, tuple | list) and len(out) == len(self._outputs):
            return [*out]
        raise InvalidType(located(f"out must be a tuple of {len(self._outputs)} arrays"))


def program_for(
    compiled: Compiled,
    traced: Traced,
    origin: Inquiries | None = None,
    weights: Weights | None = None,
) -> Program:
    """The kind of program that runs this code. `weights` stands in for the graph's constants."""
    if not traced.graph.dimensions:
        return Program(compiled, traced, origin, weights)
    with forks.barrier:
        from eggtile.runtime.varying import VaryingProgram  # which is a Program

    return VaryingProgram(compiled, traced, origin, weights)

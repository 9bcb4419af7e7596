"""A compiled program, ready to call."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, Self, TypeVar

from eggtile.backends.choice import backend_for
from eggtile.compilation import Compilation, compile_cached
from eggtile.errors import InvalidType, InvalidValue, Unsupported, located, printable
from eggtile.ir.signature import Traced
from eggtile.options import Options
from eggtile.process import files, forks, headroom
from eggtile.report import stats, words
from eggtile.runtime import arguments
from eggtile.runtime.compiled import Spec, as_called, results_of
from eggtile.runtime.weights import Weights
from eggtile.saving import writing
from eggtile.targets import Target

Out = TypeVar("Out")


@dataclass(frozen=True)
class KernelSummary:
    """One launch of a program. The wording of `schedule` is for people, and may change."""

    operations: tuple[str, ...]  # by their NumPy names, in order
    schedule: str
    rules: tuple[str, ...]
    predicted_seconds: float


class Program:
    """Machine code for an expression, as `optimize` returns it. Any thread may call it."""

    def __init__(self, compilation: Compilation) -> None:
        self._compilation, self._compiled = compilation, compilation.compiled
        self._form = compilation.traced.form
        called = as_called(self._compiled, compilation.traced)
        self._inputs = {spec.name: spec for spec in called.inputs}
        self._order = tuple(self._inputs)
        results = results_of(called, compilation.traced.names)
        self._outputs = {spec.name: spec for spec in results}
        self._launcher = compilation.load()

    def __call__(self, mapping: Mapping[str, Any] | None = None, /, **inputs: Any) -> Any:
        """The results, as new arrays: one, a tuple or a dict, as the expression was given.

        They are NumPy arrays, unless an input is on a GPU. Then they stay there, as its kind.
        """
        try:
            if mapping is None and tuple(inputs) == self._order:
                results = self._launcher.attempt(*inputs.values())
                if results is NotImplemented:
                    results = self._launcher.run(*inputs.values())
            else:
                results = self._launcher.run(*self._in_order(mapping, inputs))
        except MemoryError as error:
            raise headroom.ours(error, "this call") from None
        if self._form == "single":
            return results[0]
        return results if self._form == "tuple" else dict(zip(self._outputs, results, strict=True))

    def into(self, out: Out, mapping: Mapping[str, Any] | None = None, /, **inputs: Any) -> Out:
        """Write the results into `out`, which is shaped like them, and return it.

        Its arrays may have any strides and may overlap the inputs, at the cost of a copy.
        """
        if any(spec.depends_on_data for spec in self._outputs.values()):
            raise Unsupported(located("a result's shape depends on the data. Call the program."))
        try:
            self._launcher.run_into(self._in_order(mapping, inputs), self._unpack(out))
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
    def kernels(self) -> tuple[KernelSummary, ...]:
        return tuple(
            KernelSummary(k.operations, "\n".join(k.schedule), tuple(k.rules), k.seconds)
            for k in self._compiled.report.kernels
        )

    @property
    def stats(self) -> dict[str, Any]:
        return stats.as_json(self._compiled.report.stats)

    def source(self, language: Literal["tiles", "llvm", "asm", "cuda", "ptx"] | None = None) -> str:
        """The generated code: "llvm" or "asm" for a CPU, "cuda" or "ptx" for a GPU. The first of
        each is the default. "tiles" gives the loop nests that it was generated from."""
        backend, text = backend_for(self.target), self._compiled.executable.source
        if language in (None, backend.language):
            return text
        if language == backend.assembly_language:
            return backend.assembly(text, self.target)
        if language == "tiles":
            return self._compiled.tiles
        known = f'"tiles", "{backend.language}" or "{backend.assembly_language}"'
        raise InvalidValue(
            located(f"the source for {self.target.name} comes as {known}, not {language!r}")
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, whole or not at all, that `eggtile.load` opens on any machine."""
        files.write(files.as_path(path), partial(writing.write, self._compilation))

    # The next four import what they need when they are called, as most programs never call them.

    def export(self, folder: str | os.PathLike[str], name: str = "model") -> None:
        """Write the code, a C header and the weights, for use with no Python."""
        with forks.barrier:
            from eggtile.saving.export import export
        export(self._compilation, folder, name)

    def explain(self, rule: str | None = None) -> str:
        """How it was rewritten, and each kernel: what it computes, its schedule, rules and time.

        Given a rule's name, it says where that was used, or why not. This may compile again.
        """
        if rule is None:
            return self._explain_kernels()
        if not isinstance(rule, str):
            raise InvalidType(located(f"explain takes the name of a rule, not {rule!r}"))
        with forks.barrier:
            from eggtile.tools.explain.verdict import verdict
        self._require_operations()
        return verdict(rule, self._compilation)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file with the derivation, the graph, the kernels, the search and rules."""
        with forks.barrier:
            from eggtile.tools.explain.page import page
        files.write_text(files.as_path(path), page(self._compilation))

    def egraph(
        self, path: str | os.PathLike[str], layer: Literal["algebra", "schedule"] = "algebra"
    ) -> None:
        """Write the e-graph: as serialised JSON to a `.json`, or as egglog's source to a `.egg`."""
        with forks.barrier:
            from eggtile.tools.explain.egraph import export, form_of
        self._require_operations()
        file = files.as_path(path)
        files.write_text(file, export(self._compilation, layer, form_of(file)))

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

    def _explain_kernels(self) -> str:
        graph, compiled = self._compilation.traced.graph, self._compiled
        lines, unrolled = [t.line for t in graph.tensors], self._compilation.traced.unrolled
        if not graph.dimensions:
            return words.explain(compiled.report, lines, unrolled)
        ranges = [
            " and ".join(f"{size} <= {limit}" for size, limit in variant.limits)
            for variant in compiled.variants
        ]
        ranges.append("any other sizes" if ranges else "any sizes")
        return "\n\n".join(
            f"== For {sizes}, scheduled for {code.report.typical} ==\n"
            + words.explain(code.report, lines, unrolled)
            for sizes, code in zip(ranges, compiled.versions, strict=True)
        )

    def _require_operations(self) -> None:
        if absent := self._compilation.absent:
            needs = f"this compiles again, which needs the code of {', '.join(absent)}"
            raise Unsupported(located(f"{needs}. Pass it to load as operations=."))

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


def compile_traced(traced: Traced, options: Options, weights: Weights | None = None) -> Program:
    """`weights` stands in for the graph's constants."""
    compilation = compile_cached(traced, options, weights)
    del traced  # unless the caller keeps it, each constant is then freed as soon as it is packed
    return Program(compilation)

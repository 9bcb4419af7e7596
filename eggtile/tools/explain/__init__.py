"""Questions about a compiled program: why a rule was or was not used, its report, its e-graph,
and the files that it ships in.

This sits above `optimize.py`, as an answer may take another compilation. So nothing here is
imported until a question is put.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from eggtile.errors import Unsupported, located
from eggtile.ir.serialize import strip_constants, with_constants
from eggtile.ir.signature import Traced
from eggtile.options import Options
from eggtile.runtime.compiled import Compiled
from eggtile.runtime.program import Layer, Program
from eggtile.runtime.weights import Weights


class Origin:
    """What a program was compiled from. It is the `runtime.program.Inquiries` of that program.

    A loaded program has the options as its file gave them, `asked`, and the names and arities of
    the operations whose Python is `absent`.
    """

    def __init__(
        self,
        traced: Traced,
        options: Options,
        asked: dict[str, Any] | None = None,
        absent: Mapping[str, int] | None = None,
    ) -> None:
        self.traced, self.options = replace(traced, graph=strip_constants(traced.graph)), options
        self.asked, self.absent = asked, absent or {}

    def explain(self, rule: str, report: dict[str, Any]) -> str:
        from eggtile.tools.explain.verdict import verdict

        self._require_operations()
        return verdict(rule, self.traced, self.options, report)

    def report(self, path: object, compiled: Compiled) -> None:
        from eggtile.tools.explain.files import as_path, write_text
        from eggtile.tools.explain.page import page

        options = copy.copy(self.options)  # the page only lists the rules
        declared: list[Any] = [SimpleNamespace(name=k, _arity=n) for k, n in self.absent.items()]
        options.operations += tuple(declared)
        write_text(as_path(path), page(self.traced, options, compiled))

    def egraph(self, path: object, layer: Layer) -> None:
        from eggtile.tools.explain.egraph import export
        from eggtile.tools.explain.files import as_path, egraph_form, write_text

        self._require_operations()
        file = as_path(path)
        write_text(file, export(self.traced, self.options, layer, egraph_form(file)))

    def export(self, compiled: Compiled, weights: Weights, folder: Any, name: str) -> None:
        from eggtile.saving.export import export

        graph = with_constants(self.traced.graph, weights.constants())
        spare = None
        if any(code.guarded for code in compiled.versions):
            spare = self.unguarded(weights)._compiled
        export(compiled, spare, replace(self.traced, graph=graph), folder, name)

    def save(self, compiled: Compiled, weights: Weights, path: object) -> None:
        from eggtile import saving
        from eggtile.tools.explain.files import as_path, write

        write(as_path(path), lambda file: saving.write(file, self, compiled, weights))

    def reduce(self, compiled: Compiled, weights: Weights) -> tuple[Any, ...]:
        from eggtile.saving.pickling import reduce_program

        return reduce_program(self, compiled, weights)

    def unguarded(self, weights: Weights) -> Program:
        """What stands in when a guard fails. The user's choices were made for other kernels."""
        from eggtile.optimize import compile_traced

        options = self.options.unguarded()
        options.force, options.schedule, options.tune = (), {}, 0.0
        if self.absent:
            options.rules, options.disable = (), ()
        return compile_traced(self.traced, options, weights)

    def _require_operations(self) -> None:
        if self.absent:
            needs = f"this compiles again, which needs the code of {', '.join(self.absent)}"
            raise Unsupported(located(f"{needs}. Pass it to load as operations=."))

"""Questions about a compiled program: why a rule was or was not used, its report, its e-graph.

This sits above `optimize.py`, as an answer may take another compilation. So nothing here is
imported until a question is put.
"""

from dataclasses import replace
from typing import Any

from eggtile.ir.serialize import hollow, with_constants
from eggtile.ir.signature import Traced
from eggtile.options import Options
from eggtile.runtime.compiled import Compiled
from eggtile.runtime.program import Layer
from eggtile.runtime.weights import Weights


class Origin:
    """What a program was compiled from. It is the `runtime.program.Inquiries` of that program."""

    def __init__(self, traced: Traced, options: Options) -> None:
        self.traced, self.options = replace(traced, graph=hollow(traced.graph)), options

    def explain(self, rule: str, report: dict[str, Any]) -> str:
        from eggtile.inquiry.verdict import verdict

        return verdict(rule, self.traced, self.options, report)

    def report(self, path: object, compiled: Compiled) -> None:
        from eggtile.inquiry.files import as_path, write_text
        from eggtile.inquiry.page import page

        write_text(as_path(path), page(self.traced, self.options, compiled))

    def egraph(self, path: object, layer: Layer) -> None:
        from eggtile.egraph import export
        from eggtile.inquiry.files import as_path, egraph_form, write_text

        file = as_path(path)
        write_text(file, export(self.traced, self.options, layer, egraph_form(file)))

    def export(self, compiled: Compiled, weights: Weights, folder: Any, name: str) -> None:
        from eggtile.export import export

        graph = with_constants(self.traced.graph, weights.constants())
        export(compiled, replace(self.traced, graph=graph), folder, name)

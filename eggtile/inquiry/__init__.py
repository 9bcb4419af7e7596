"""Questions about a compiled program: why a rule was or was not used, its report, its e-graph.

This sits above `optimize.py`, as an answer may take another compilation. So nothing here is
imported until a question is put.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.ir.graph import Graph
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Constant, Tensor
from eggtile.options import Options
from eggtile.runtime.compiled import Compiled
from eggtile.runtime.program import Layer


class Origin:
    """What a program was compiled from. It is the `runtime.program.Inquiries` of that program."""

    def __init__(self, traced: Traced, options: Options) -> None:
        self.traced, self.options = replace(traced, graph=_hollow(traced.graph)), options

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


def _hollow(graph: Graph) -> Graph:
    """The graph with zeros for its constant arrays, so that a program does not hold them twice.
    Nothing that the compiler decides depends on their values."""
    if not graph.constants:
        return graph
    new: dict[Tensor, Tensor] = {}
    for t in graph.tensors:
        op = t.op
        if isinstance(op, Constant):
            op = Constant(np.broadcast_to(np.zeros((), t.dtype), t.shape))
        new[t] = Tensor(op, tuple(new[a] for a in t.args), t.shape, t.dtype, t.line)
    inputs, outputs = (tuple(new[t] for t in part) for part in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(new.values()))

"""A graph as one function, which calls its compiled subgraphs and leaves the rest to PyTorch."""

import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from eggtile.frontends.torch.sizes import SYMBOLIC, sources
from eggtile.frontends.torch.tracing import Node, Subgraph, example, place
from eggtile.torch_backend.cutting import cut
from eggtile.torch_backend.settings import TorchSettings
from eggtile.torch_backend.subgraphs import CompiledSubgraph

_TOLD: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class AotGraph:
    """One graph from AOTAutograd."""

    module: Any
    settings: TorchSettings
    frozen: frozenset[Node]


def assemble(aot: AotGraph, subgraph: Subgraph, declined: Mapping[Node, str]) -> Callable[..., Any]:
    """A function from the subgraph's inputs to a tuple of its outputs."""
    parts = cut(subgraph, declined)
    _tell(parts.reasons)
    graph = torch.fx.Graph()
    made = {node: graph.placeholder(node.name) for node in subgraph.inputs}
    shown = sources([*map(example, subgraph.inputs)])
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)

    def size(symbol: Any) -> Any:
        i, axis = shown[symbol]
        source = torch.fx.Proxy(made[subgraph.inputs[i]], tracer)
        return source if axis is None else source.size(axis)

    def value(node: Node) -> Any:
        if node not in made:
            if isinstance(x := example(node), SYMBOLIC):
                known = {symbol: size(symbol) for symbol in x.node.expr.free_symbols}
                number = sympy_interp(PythonReferenceAnalysis, known, x.node.expr)
                made[node] = getattr(number, "node", number)
            else:
                made[node] = graph.node_copy(node, value)
        return made[node]

    for step in parts.steps:
        if isinstance(step, tuple):
            inner, device = step
            frozen = [i for i, node in enumerate(inner.inputs) if node in aot.frozen]
            split = partial(assemble, aot, inner)
            options = partial(aot.settings.on, device)
            compiled = CompiledSubgraph(inner, device, options, frozen, split)
            results = graph.call_function(compiled.function(), tuple(map(value, inner.inputs)))
            for i, node in enumerate(inner.outputs):
                made[node] = graph.call_function(operator.getitem, (results, i))
        else:
            made[step] = graph.node_copy(step, value)
    graph.output(map_arg(subgraph.outputs, value))
    run: Callable[..., Any] = torch.fx.GraphModule(aot.module, graph).forward
    return run


def _tell(reasons: Mapping[Node, str]) -> None:
    """One warning, of the operators that have not been named for the same reason before."""
    lines = []
    for node, reason in reasons.items():
        if (key := (str(node.target), reason)) not in _TOLD:
            _TOLD.add(key)
            lines.append(f"\n  {place(node)}: {node.target}: {reason}")
    if lines:
        warnings.warn(f"eggtile leaves these to PyTorch:{''.join(lines)}", stacklevel=1)

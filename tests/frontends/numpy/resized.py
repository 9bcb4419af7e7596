"""Run a graph with named dimensions in the interpreter, at given sizes."""

from dataclasses import replace

import numpy as np

from eggtile.ir import build, control, dims, interpret
from eggtile.ir import tensor as ir
from eggtile.ir.binding import bind
from eggtile.ir.graph import Graph
from eggtile.ir.ops import identity
from eggtile.ir.signature import PASSED
from tests.frontends.numpy.oracle import assert_close


def at_sizes(graph, sizes):
    """With numbers for its named dimensions. Its local names stay."""
    new = {}
    for t in graph.tensors:
        new[t] = replace(control.substituted(t, sizes), args=tuple(new[a] for a in t.args))
    inputs, outputs = (tuple(new[t] for t in part) for part in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(new.values()))


def _settled(graph):
    """The graph with no work on empty tensors. Every access must be in bounds."""
    new = {}
    for t in graph.tensors:
        assert min(t.shape, default=0) >= 0, t
        if t.size == 0:
            new[t] = build.blank(t.shape, t.dtype)
        elif isinstance(t.op, ir.Reduce) and t.args[0].size == 0:
            new[t] = build.full(t.shape, identity(t.op.function, t.dtype), t.dtype)
        else:
            if isinstance(t.op, ir.View):
                assert t.op.map.fits(t.args[0].shape), t
            elif isinstance(t.op, ir.Update) and t.args[1].size:
                assert min(t.op.starts) >= 0, t
            new[t] = replace(t, args=tuple(new[a] for a in t.args))
    return Graph.of([], [new[t] for t in graph.outputs])


def run(traced, data):
    """The results, or else the first requirement or check that fails."""
    declared = {t.op.name: t.shape for t in traced.graph.inputs}
    sizes = bind(declared, {name: x.shape for name, x in data.items()})
    if unmet := [r for r in traced.requirements if dims.evaluate(r.margin, sizes) < 0]:
        results = traced.graph.outputs[: len(traced.names)]
        empties = [
            np.zeros([max(0, dims.evaluate(n, sizes)) for n in t.shape], t.dtype) for t in results
        ]
        if all(r.excused_if_empty for r in unmet) and not any(x.size for x in empties):
            return empties
        return unmet[0]
    graph = at_sizes(traced.graph, sizes)
    graph = graph if graph.has_control else _settled(graph)
    outputs, count = interpret.evaluate(graph.outputs, data), len(traced.names)
    pairs = zip(traced.checks, outputs[count:], strict=True)
    return next((check for check, witness in pairs if witness != PASSED), outputs[:count])


def agrees(traced, data, wanted):
    """Assert that nothing is wrong, and say whether the graph had an answer."""
    got = run(traced, data)
    if not isinstance(got, list):
        assert wanted is None or got.kind == "unmet", got
        return False
    if wanted is None:  # as for a reshape of no elements with a -1, or 1 / n
        assert any(x.size == 0 for x in data.values())
        return False
    for result, want in zip(got, wanted, strict=True):
        assert_close(np.asarray(result), want, 256)
    return True

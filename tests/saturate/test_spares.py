"""An engine that is used again gives what a new one would."""

import numpy as np

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.options import Options
from eggtile.saturate import spares
from eggtile.saturate.rulebook import rulebook
from eggtile.saturate.sandbox.runaway import saturate

a, v = et.tensor("a", (8, 8)), et.tensor("v", (8, 1))


def outcome(expr):
    graph = trace_expression(expr).graph
    found = saturate("algebra", graph, rulebook((), (), "reorder"), Options(), script=True)
    forms = [[(f.tensor.op, f.operands, f.rules) for f in c] for c in found.result.classes]
    return forms, found.script, [(p.nodes, p.matches) for p in found.phases]


def test_nothing_of_one_graph_is_left_for_the_next(monkeypatch):
    monkeypatch.setattr(spares, "_spares", [])
    fresh = outcome(a @ a @ v)
    (engine,) = spares._spares
    outcome(np.exp(a / 2)[1:].sum(1))
    assert outcome(a @ a @ v) == fresh
    assert spares._spares == [engine]

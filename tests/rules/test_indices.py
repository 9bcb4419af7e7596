"""Index terms match and build, in rules that a user might write."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import eggtile as et
from eggtile.extract.algebra import choose_graph
from eggtile.frontends import trace_expression
from eggtile.ir.interpret import evaluate
from eggtile.options import Options
from eggtile.saturate.algebra import saturate_algebra
from eggtile.saturate.index_terms import INDEX_TERMS
from eggtile.saturate.rulebook import rulebook
from eggtile.tools.check import check
from tests.schedules import estimates_for

PATH = Path(__file__).with_name("indices.egg")
FILES = [(PATH.name, PATH.read_text())]
SHAPES = {
    "x": (6, 8), "q": (8, 8), "k": (8, 4), "v": (8, 3), "u": (20,), "w": (20,), "taps": (5,),
    "cube": (2, 3, 4),
}  # fmt: skip
x, q, k, v, u, w, taps, cube = (et.tensor(name, shape, "float64") for name, shape in SHAPES.items())
DATA = {name: np.random.default_rng(len(name)).random(shape) for name, shape in SHAPES.items()}
DATA["w"] = DATA["w"] ** 2
joined = np.concatenate([q, k, v], 1)


def saturated(expr, files):
    graph, options = trace_expression(expr).graph, Options("x86-64-v3", math="fast")
    forms, phases = saturate_algebra(graph, rulebook(files, (), "fast"), options)
    return graph, forms, phases[-1].matches


USES = {
    "merge-products": (x @ q)[:, :3] * (x @ k)[:, 1:] + x @ v,
    "split-first": joined[:, :12],
    "split-second": joined[:, 12:],
    "map-through-concatenation": np.exp(joined),
    "map-through-split": np.exp(q[1:, 2:5]),
    "convolution-is-linear": np.convolve(u, taps, "valid") + np.convolve(w, taps, "valid"),
    "times-identity": np.exp(x @ np.eye(8)),
    "sum-of-offset": (x + 3).sum(1),
}


@pytest.mark.parametrize("rule", USES)
def test_a_users_rule_gives_a_form_with_the_written_value(rule):
    graph, forms, _ = saturated(USES[rule], FILES)
    chosen, rules = choose_graph(forms, estimates_for(et.Target("x86-64-v3")), force=[rule])
    assert rule in rules
    np.testing.assert_allclose(*(evaluate(g.outputs, DATA)[0] for g in (chosen, graph)), 1e-12)


def test_those_rules_pass_the_checker():
    verdicts = {v.rule.name: v.outcome for v in check(FILES, cases=6)}
    assert verdicts == dict.fromkeys(USES, "passed")


def test_an_extent_may_be_named():
    rows = et.tensor("rows", ("m", "n"), "float64")
    program = et.optimize((rows + 3).sum(1), math="fast", rules=[PATH], force=["sum-of-offset"])
    np.testing.assert_allclose(program(rows=DATA["x"]), (DATA["x"] + 3).sum(1))


def _interleaved():
    result = np.empty_like(u, shape=(40,))
    result[::2], result[1::2] = u, w
    return result


PATTERNS = {
    "(Slice (row-axis) 1 4 _)": x[1:4, 2:].T,
    "(Subscript (last-axis) _ _)": x[:, -1],
    "(Pad (row-axis) _ (Pad (last-axis) _ _))": np.pad(x, 2),
    "(FirstHalf (row-axis) _)": x[:3],
    "(SecondHalf (last-axis) _)": v[:, 2:],
    "(Evens (last-axis) _)": x[1:, ::2],
    "(Odds (row-axis) _)": x[1::2],
    "(Concatenate (last-axis) (Concatenate (last-axis) _ _) _)": joined,
    "(Interleave (last-axis) _ _)": _interleaved(),
    "(Window (row-axis) 3 (Window (row-axis) 2 _))": windows(x, (2, 3)),
    "(Sum _ (Lines (last-axis) _ _))": windows(x, (2, 3)).sum((2, 3)),
    "(Diagonal _)": x.diagonal(1),
    "(MatrixTranspose _)": x.T,
    "(SwapAxes (matrix-axes) (SwapAxes _ _))": cube.transpose(1, 2, 0),
    "(AxisToEnd (axis -3) _)": np.moveaxis(cube, 0, -1),
    "(AxisFromEnd (axis -3) _)": np.moveaxis(cube, -1, 0),
    "(ReshapeLike _ _)": x.reshape(16, 3),
    "(BroadcastLike _ _)": np.broadcast_to(u, (3, 20)),
    "(StackRows _)": cube.reshape(6, 4),
    "(SplitAxis (last-axis) 2 _)": x.reshape(6, 4, 2),
    "(Squeeze (row-axis) _)": x.sum(0),
    "(ExpandDims (last-axis) _)": u[:, None],
    "(Kron _ _)": np.kron(x, v),
    "(Iota (row-axis) _)": np.tril(x),
    "(OnDiagonal _)": np.diag(u),
    "(Divide (Sum along a) (Extent along a))": x.mean(keepdims=True),
    "(Add a (Number 2 a))": x + 2,
    "(Sqrt (Divide (Sum _ _) 8))": np.sqrt(x.sum(1) / 8),
    "(Astype _ (Max _ _))": x.max(0).astype("float32"),
    "(Matmul _ (Add _ 1))": x @ (q[0] + 1),
    "(Matmul _ (Exp _))": x @ np.exp(q[0]),
}


def matches(pattern, expr):
    text = f'(relation seen ()) (rule ({pattern}) ((seen)) :name "seen" :ruleset exact)'
    return "seen" in saturated(expr, [("mine.egg", text)])[2]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_matches_what_it_describes_and_no_other_view(pattern):
    assert matches(pattern, PATTERNS[pattern])
    assert not matches(pattern, np.exp(x[::-1]) if "Subscript" not in pattern else np.exp(x))


def test_every_index_term_has_a_pattern():
    assert all(any(f"({name} " in pattern for pattern in PATTERNS) for name in INDEX_TERMS)


def test_views_that_no_rule_asks_about_add_no_tensors():
    graph, forms, _ = saturated(np.concatenate([x[1:, 2:], x[:-1, :-2], x[1:, :3]], 1), [])
    assert sum(map(len, forms.classes)) == len(graph.tensors)

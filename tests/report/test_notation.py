"""What the report writes as NumPy means, to NumPy, what the term does."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import index_map
from eggtile.ir.interpret import evaluate
from eggtile.report.notation import spell

SHAPES = {"a": (4, 6), "b": (6, 6), "v": (12,), "c": (2, 3, 4, 5)}
TENSORS = {name: et.tensor(name, shape, "float64") for name, shape in SHAPES.items()}
NAMES = {"np": np, "sliding_window_view": sliding_window_view}


@pytest.mark.parametrize(
    "text",
    [
        *("a[:, 2:].T", "a[1:3, -1]", "a[::-1, 1::2]", "a[:, 2:3]", "v[:, None]", "v[7:2:-2]"),
        *("c[..., 1:]", "c[0].mT", "c.transpose(2, 0, 1, 3)", "v.reshape(3, 4).T", "a.reshape(24)"),
        *("np.diagonal(b[:5, 1:])", "np.broadcast_to(v, (3, 12))"),
        "sliding_window_view(v[1:], (4,), axis=(0,))[::7]",
        *("(a @ b) @ b", "a @ (b @ b)", "a - (a - 1.0) * -2.0", "(-a) ** 2.5 / (a + a)"),
        *("a.sum(1)", "a.max(0, keepdims=True)", "np.exp(a).sum()", "np.add.accumulate(a, 1)"),
        *("np.concatenate([a, b, a], 0)", 'np.where(a < 0.0, a, 1.0).astype("float32")'),
    ],
)
def test_it_reads_as_it_was_written(text):
    (t,) = trace_expression(eval(text, NAMES | TENSORS)).graph.outputs
    assert spell(t) == text


def test_a_named_extent_is_shown_by_its_name():
    x = et.tensor("x", ("n", 8))
    (t,) = trace_expression(x[1:-1, ::2].T).graph.outputs
    assert spell(t) == "x[1:n - 1, ::2].T"


def test_any_view_gives_its_elements():
    rng = np.random.default_rng(0)
    for _ in range(600):
        shape = rng.integers(1, 4, rng.integers(0, 4)).tolist()
        steps = rng.choice([0, 0, 0, 0, 0, 1, 1, 2, 3, -1], (rng.integers(1, 4), len(shape)))
        sweeps = steps * (np.array(shape, int) - 1)
        offsets = rng.integers(0, 2, len(steps)) - np.minimum(sweeps, 0).sum(1)
        extents = offsets + np.maximum(sweeps, 0).sum(1) + rng.integers(1, 3, len(steps))
        data = {"x": rng.random(extents)}
        x = ir.Tensor(ir.Input("x"), (), data["x"].shape, data["x"].dtype)
        view = ir.View(index_map(shape, offsets.tolist(), steps.tolist()))
        t = ir.Tensor(view, (x,), tuple(shape), x.dtype)
        (wanted,) = evaluate([t], data)
        np.testing.assert_array_equal(eval(spell(t), NAMES | data), wanted, spell(t), strict=True)

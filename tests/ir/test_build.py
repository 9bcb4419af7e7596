"""The type rules and normal forms, judged by the interpreter."""

import numpy as np
import pytest

from eggtile.errors import Error
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64, INT64, from_bits, to_bits
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import slice_map
from eggtile.ir.interpret import evaluate
from eggtile.ir.ops import REDUCTIONS, identity

DATA = np.arange(12, dtype="float32").reshape(3, 4)
x = build.input_("x", (3, 4), FLOAT32)


def value(t):
    return evaluate([t], {"x": DATA})[0]


def test_what_does_nothing_returns_its_operand():
    assert build.cast(x, FLOAT32) is x
    assert build.broadcast(x, (3, 4)) is x
    assert build.transpose(build.transpose(x, (1, 0)), (1, 0)) is x
    assert build.reshape(build.reshape(x, (12,)), (3, 4)) is x
    assert build.reduce("maximum", x, ()) is x
    assert build.concatenate([build.blank((0, 4), FLOAT32), x], 0) is x


def test_a_view_of_a_view_is_one_view():
    t = build.transpose(build.view(x, slice_map((2, 2), (2, 0), (-1, 2))), (1, 0))
    assert t.args == (x,)
    np.testing.assert_array_equal(value(t), DATA[2:0:-1, ::2].T)


def test_only_merging_axes_needs_a_reshape():
    assert isinstance(build.reshape(x, (3, 2, 2)).op, ir.View)
    merged = build.reshape(build.transpose(x, (1, 0)), (12,))
    assert isinstance(merged.op, ir.Reshape)
    np.testing.assert_array_equal(value(merged), DATA.T.ravel())


def test_no_operation_has_an_empty_operand():
    empty = build.input_("e", (3, 0), FLOAT32)
    results = [
        build.map_("exp", empty),
        build.reduce("multiply", empty, [1]),
        build.matmul(empty, build.transpose(empty, (1, 0))),
    ]
    assert all(a.size for t in Graph.of([empty], results).tensors for a in t.args)
    assert [value(t).sum() for t in results] == [0, 3, 0]


def test_update_gather_and_scan():
    want = DATA.copy()
    want[1:, ::2] = -1
    updated = build.update(x, build.full((2, 2), -1, FLOAT32), (1, 0), (1, 2))
    np.testing.assert_array_equal(value(updated), want)
    np.testing.assert_array_equal(value(build.gather(x, build.iota(2), 1)), DATA[:, :2])
    np.testing.assert_array_equal(value(build.scan("add", x, 0)), DATA.cumsum(0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: build.map_("add", x, build.scalar(1, FLOAT64)),
        lambda: build.map_("exp", build.iota(3)),
        lambda: build.map_("where", x, x, x),
        lambda: build.map_("add", x, build.transpose(x, (1, 0))),
        lambda: build.matmul(x, x),
        lambda: build.reshape(x, (5,)),
        lambda: build.reduce("add", x, [2]),
        lambda: build.broadcast(x, (4,)),
    ],
)
def test_ill_typed_terms_are_errors(make):
    with pytest.raises(Error, match=r"^test_build.py:\d+: "):
        make()


def test_a_comparison_gives_bools():
    assert build.map_("less", x, x).dtype == BOOL


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=str)
def test_identities_and_bits(dtype):
    one = np.ones((), dtype)
    assert from_bits(to_bits(1, dtype), dtype) == one
    for function in REDUCTIONS:
        assert getattr(np, function)(identity(function, dtype), one) == one


def test_a_graph_merges_equal_terms_but_not_the_two_zeros():
    products = [build.map_("multiply", x, build.scalar(z, FLOAT32)) for z in (0.0, 0.0, -0.0)]
    first, second, third = Graph.of([x], products).outputs
    assert first is second and first is not third


def test_the_text_of_a_graph_leaves_out_the_values_of_arrays():
    def text(array):
        return str(Graph.of([x], [build.map_("add", x, build.constant(array))]))

    assert text(DATA + 1) == text(DATA + 2) != text(DATA[0] + 1)


def test_depth_needs_no_recursion():
    t = one = build.scalar(1, INT64)
    for _ in range(3000):
        t = build.map_("add", t, one)
    assert value(Graph.of([], [t]).outputs[0]) == 3001

"""Inputs, constants, checks, arguments, and what cannot be traced."""

import collections
import gc
import weakref

import numpy as np
import pandas as pd
import pytest

from eggtile import jit
from eggtile.errors import Error
from eggtile.frontends import tensor, trace_expression, trace_function
from eggtile.frontends.numpy.outside.trees import tree_leaves
from eggtile.ir.tensor import View
from fuzz.state.twins import counting
from tests.frontends.numpy.oracle import check, function_of, sample
from tests.programs import interpret, run


def names(traced):
    return [t.op.name for t in traced.graph.inputs]


def test_inputs_come_in_order_of_creation():
    a, _, c = (tensor(name, 3) for name in "abc")
    assert names(trace_expression(c - a)) == ["a", "c"]


def test_results_keep_their_form():
    x = tensor("x", (2, 3), "int8")
    forms = [trace_expression(e) for e in (x, (x, x + 1), [x], {"y": x, "z": np.ones(2)})]
    assert [(t.form, t.names) for t in forms] == [
        ("single", ("0",)),
        ("tuple", ("0", "1")),
        ("tuple", ("0",)),
        ("mapping", ("y", "z")),
    ]


def test_inputs_of_one_name_and_type_are_one():
    traced = trace_expression(tensor("x", 2) + tensor("x", 2))
    assert interpret(traced, [np.float32([1, 2])])[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: tensor("x", ("batch size", 3)), ValueError, "is not a dimension"),
        (lambda: tensor("x", (-1,)), ValueError, "negative"),
        (lambda: tensor("x", (1.5,)), TypeError, "integer"),
        (lambda: tensor("x", 3, "m8[s]"), TypeError, "is not supported"),
        (lambda: tensor("x", 3, "flaot"), TypeError, "flaot"),
        (lambda: tensor(3, 3), TypeError, "name"),
        (lambda: tensor("x", (1,) * 15), TypeError, "15 axes"),
        (lambda: trace_expression(tensor("x", 3) + tensor("x", 1)), ValueError, "two inputs"),
        (lambda: trace_expression(np.exp), TypeError, "jit takes functions"),
        (lambda: trace_expression(()), ValueError, "nothing to compile"),
        (lambda: trace_expression({1: tensor("x", 3)}), TypeError, "name"),
    ],
)
def test_bad_expressions(make, kind, message):
    with pytest.raises(kind, match=rf"^test_tracing.py:\d+: .*{message}") as raised:
        make()
    assert isinstance(raised.value, Error)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("float(v[:1])", r"float\(\).*astype"),
        ("min(k, w)", r"max\(\) needs.*np.where"),
        ("format(x.sum(), '.2f')", "print it outside"),
        ("a = np.asarray(np.zeros(6), like=v); a[:] = v; a", "copy"),
        ("max(s, v[:1])", r"max\(\) needs.*np.where"),
        ("x.strides", "no `strides`"),
        ("x + np.ma.ones(6)", "MaskedArray"),
    ],
)
def test_what_cannot_be_traced_says_what_to_write(text, advice):
    with pytest.raises(Error, match=rf"^user.py:1: .*{advice}"):
        run(*function_of(text))


@pytest.mark.parametrize(
    "text", ["np.asarray(x)", "np.arange(5)[i]", "np.zeros(6).__iadd__(v)", "np.array([v, v])"]
)
def test_outside_jit_a_plain_array_takes_no_traced_values(text):
    fn, args = function_of(text)
    with pytest.raises(Error, match=r"^user.py:1: .*like=x"):
        fn(tensor("x", args[0].shape, args[0].dtype))


def test_a_constant_is_copied_when_it_is_used():
    x, c = tensor("x", 2), np.float32([1, 2])
    before = x + c
    c[0] = 5
    traced = trace_expression((before, x + c))
    c[1] = 7
    assert [r.tolist() for r in interpret(traced, [np.zeros(2, "float32")])] == [[1, 2], [5, 2]]


def test_a_constant_used_twice_is_stored_once():
    w = sample((4, 4))
    assert len(trace_expression(tensor("x", (4, 4)) @ w @ w + w).graph.constants) == 1


def test_repetitive_constants_shrink():
    x, row = tensor("x", (50, 3)), np.float32([0.0, -0.0, 0.0])
    graph = trace_expression(
        x * np.full((50, 3), 2, "float32") + np.broadcast_to(row, (50, 3))
    ).graph
    assert [c.size for c in graph.constants] == [3]


def test_nothing_keeps_a_finished_trace_alive():
    traced = trace_expression((tensor("x", 5) + sample(5, seed=77))[tensor("i", 2, "int64")])
    references = [weakref.ref(t) for t in traced.graph.tensors]
    del traced
    gc.collect()
    assert not any(reference() for reference in references)


@pytest.mark.parametrize("bad", [5, -6, -(2**63), 2**63 - 1])
def test_an_index_out_of_range_is_found_at_the_call(bad):
    traced = trace_expression(tensor("x", 5)[tensor("i", 3, "int64")])
    with pytest.raises(IndexError, match=r"test_tracing.py:\d+: index -?\d+ .* with size 5"):
        interpret(traced, [sample(5), np.array([0, bad, -5])])


def test_an_unused_bad_index_raises_in_a_function():
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 1"):
        run(lambda x, i: (x[:, i], x + 1)[1], [sample((2, 5)), np.array([9])])


def test_a_deep_program_needs_no_recursion():
    def chain(x):
        x = x.copy()
        for _ in range(700):
            x[1:] += 1
            x = x.reshape(2, 2).T.T.reshape(4)[::1]
        return x

    check(chain, np.zeros(4))


Pair = collections.namedtuple("Pair", "first second")


def test_nested_arguments_and_results():
    def fn(params, xs, mode):
        total = params["w"] * xs[0] + xs[1].first * xs[1].second
        return {"total": total, "rest": [Pair(total.sum(), mode), None, np.ones(2)]}

    args = [{"w": sample(3), "n": 2}, [sample(3), Pair(0.5, np.float32(2))], "fast"]
    check(fn, *args)
    assert names(trace_function(fn, args).traced) == ["params.w", "xs.0", "xs.1.0", "xs.1.1"]


def test_what_selects_a_program():
    x, fn = sample((2, 3)), jit(lambda *args: None)
    different = [1, 2, True, 1.0, np.float64(1), np.array(1.0), "1", None, (1,), [1], {"a": 1}]
    different += [x, x.T, x.T.copy(), x[::-1], x.astype("float64"), slice(1), np.dtype(int)]
    with counting() as counts:
        fn(x, 0.5, np.int64(1)), fn(x + 1, -2.0, np.int64(7))
        assert counts["traces"] == 1
        for value in different * 2:
            fn(value)
    assert counts["traces"] == 1 + len(different)


def test_a_permuted_argument_is_passed_without_a_copy():
    x = sample((2, 3, 4)).transpose(2, 0, 1)

    def execute(traced, inputs):
        assert inputs[0].flags.c_contiguous and np.shares_memory(inputs[0], x)
        return interpret(traced, inputs)

    (output,) = trace_function(lambda x: x, [x]).traced.graph.outputs
    assert isinstance(output.op, View)
    np.testing.assert_array_equal(run(lambda x: x + 1, [x], execute), x + 1)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": [x]}])
def test_an_argument_with_arithmetic_of_its_own_is_refused(wrap):
    with pytest.raises(Error, match=r"a Series has its own arithmetic.*to_numpy"):
        run(lambda a: tree_leaves(a)[0].sum(), [wrap(pd.Series([1.0]))])


def test_a_program_gives_only_arrays():
    with pytest.raises(Error, match="result of type set"):
        trace_function(lambda x: set(), [sample(2)])


def test_changing_the_shape_of_an_argument_is_refused():
    with pytest.raises(Error, match="changes the shape of `x`"):
        trace_function(lambda x: setattr(x, "shape", (1, 2)), [sample(2)])


def test_an_expression_from_elsewhere_is_refused():
    other = tensor("other", 2)
    with pytest.raises(Error, match="not one of its arguments"):
        trace_function(lambda x: x + other, [sample(2)])

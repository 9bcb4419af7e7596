"""`loop`, `loop_while` and `branch`: expressions agree with the same calls on plain arrays."""

from collections import namedtuple

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED

X = np.array([3, -1, 4, -1, 5, 9, 2], "float32")
Pair = namedtuple("Pair", "low high")


def smoothing(x, k):
    def body(i, state):
        level, out = state
        level = 0.5 * level + x[i]
        out[i] = level
        return level, out

    return et.loop(x.shape[0], body, (0.0, np.zeros_like(x)))


def plain_state(x, k):
    def body(i, out):
        out[i] = x[i : i + 3].sum()
        return out

    return (et.loop(5, body, np.zeros(5)),)


def counted_by_data(x, k):
    return (et.loop(k, lambda i, y: y * 2 + i, x), et.loop(k - 9, lambda i, y: y + 1, x))


def triangle(x, k):
    def row(i, total):
        return et.loop(i + 1, lambda j, inner: inner + x[j] * x[i], total)

    return (et.loop(x.shape[0], row, 0.0),)


def halving(x, k):
    def body(state):
        return {"steps": state["steps"] + 1, "y": state["y"] / 2}

    last = et.loop_while(lambda s: s["y"].max() > 1, body, {"y": x, "steps": np.int32(0)})
    return last["y"], last["steps"], et.loop_while(lambda y: y[0] < 0, lambda y: y + 1, x)


def aliases_part(x, k):
    def body(i, state):
        state.low[0] += 1
        return Pair(*[state.low + state.high] * 2)

    return (*et.loop(3, body, Pair(x, x)), x)


def only_the_positive(x, k):
    def keep(out, i):
        out[i] = x[i]
        return out

    def body(i, out):
        return et.branch(x[i] > 0, keep, lambda out, i: out, out, i)

    return et.loop(x.shape[0], body, np.ones_like(x)), et.branch(k > 9, lambda: x[k], lambda: 1)


PROGRAMS = [
    smoothing, plain_state, counted_by_data, triangle, halving, aliases_part, only_the_positive,
]  # fmt: skip


def interpreted(results, **inputs):
    """The results, and then each check's witness."""
    graph = trace_expression(results).graph
    return evaluate(graph.outputs, inputs)


def agree(found, expected):
    for ours, theirs in zip(found, expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
        assert type(theirs) is int or ours.dtype == theirs.dtype
    assert all(witness == PASSED for witness in found[len(expected) :])


@pytest.mark.parametrize("program", PROGRAMS)
def test_an_expression_gives_what_plain_arrays_do(program):
    results = program(et.tensor("x", X.shape), et.tensor("k", (), "int64"))
    assert trace_expression(results).graph.has_control
    agree(interpreted(results, x=X, k=np.array(4)), program(X, np.int64(4)))


@pytest.mark.parametrize("program", [smoothing, plain_state, aliases_part])
def test_jit_gives_what_plain_arrays_do(program):
    agree(et.jit(program)(X, 4), program(X, 4))


def test_jit_rolls_them_at_the_callers_line():
    graph = et.jit(smoothing).program(np.tile(X, 99), 4)._compilation.traced.graph
    (loop,) = (t for t in graph.tensors if t.name == "loop")
    assert loop.line == f"test_loop_functions.py:{smoothing.__code__.co_firstlineno + 7}"


def test_a_count_from_data_needs_no_bound():
    k = et.tensor("k", (), "int64")
    program = et.optimize(et.loop(k, lambda i, state: (i, state[1] + 2), (-1, 0)))
    assert [tuple(program(k=n)) for n in (-3, 5000)] == [(-1, 0), (4999, 10_000)]


def test_plain_arrays_are_not_written():
    x = X.copy()
    assert aliases_part(x, 0)[0][0] == 31 and (x == X).all()


def test_a_plain_condition_picks_its_side_at_once():
    y = et.branch(False, lambda y: y.sum(), lambda y: y + 1, et.tensor("x", X.shape))
    assert not trace_expression(y).graph.has_control
    agree(interpreted(y, x=X), [X + 1])


def test_only_the_side_that_is_taken_checks_its_index():
    x, k = et.tensor("x", X.shape), et.tensor("k", (), "int64")
    for pick in (lambda x, k: x[k], et.jit(lambda x, k: x[k])):
        y = et.branch(k < 9, pick, lambda x, k: 0, x, k)
        found = [interpreted(y, x=X, k=np.array(k)) for k in (2, 8, 9)]
        assert [[*map(int, each)] for each in found] == [[4, PASSED], [0, 8], [0, PASSED]]


def test_inputs_and_requirements_flow_through():
    x, unused, y = et.tensor("x", ("n",)), et.tensor("unused", (3,)), et.tensor("y", ("n",))
    traced = trace_expression(et.loop(4, lambda i, s: s + y[2] + unused[:0].sum(), x.max()))
    assert [t.op.name for t in traced.graph.inputs] == ["x", "unused", "y"]
    assert {"n - 1", "n - 3"} <= {str(need.margin) for need in traced.requirements}


def writes_outside(x):
    def body(i, total):
        x[i] = total
        return total + 1

    return et.loop(3, body, 0.0)


def writes_in_a_branch(x):
    return et.branch(x[0] > 0, lambda: x.fill(0) or x, lambda: x)


def writes_in_a_condition(x):
    return et.loop_while(lambda y: y.fill(0) or y[0] > 0, lambda y: y, x)


def writes_a_plain_array(x):
    table = np.zeros(7, "float32")
    return et.loop(3, lambda i, y: y + np.add(table, 1, out=table), x)


def assigns_outside(x):
    scale = 1.0

    def body(i, y):
        nonlocal scale
        scale *= 2
        return y * scale

    return et.loop(3, body, x)


class Box:
    def keep(self, value):
        self.value = value
        return value


def leaks(x):
    box = Box()
    et.branch(x[0] > 0, lambda: box.keep(x + 1), lambda: x)
    return box.value * 2


def leaks_a_view(x):
    box = Box()
    return et.loop(3, lambda i, y: y + box.keep(x[i : i + 1]), x) + box.value


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (writes_outside, "writes to an array from outside"),
        (writes_in_a_branch, "writes to an array from outside"),
        (writes_in_a_condition, "or a condition"),
        (writes_a_plain_array, "changes `table`"),
        (assigns_outside, "changes `scale`"),
        (leaks, "which has ended"),
        (leaks_a_view, "from inside a loop is used after it"),
        (lambda x: et.loop(3, lambda i, y: y[1:], x), r"takes float32\[7\] and gives float32\[6"),
        (lambda x: et.loop(3, lambda i, y: y > 0, x), r"gives bool\[7\]"),
        (lambda x: et.loop(3, lambda i, y: y[1:], X), r"gives float32\[6"),
        (lambda x: et.loop(3, lambda i, y: (y, y), x), r"first _ and then \(_, _\)"),
        (lambda x: et.loop(3, lambda i, y: None, x), "first _ and then None"),
        (lambda x: et.loop(3, lambda i, y: y, (x, "text")), "not a str"),
        (lambda x: et.loop(x[0], lambda i, y: y, x), "count must be one integer"),
        (lambda x: et.branch(x > 0, lambda: x, lambda: x), "must be one value"),
        (lambda x: et.branch(x[0] > 0, lambda: x, lambda: x[0]), "one side of a branch gives"),
    ],
)
def test_what_cannot_be_traced_is_refused(program, words):
    with pytest.raises(et.Error, match=rf"test_loop_functions.py:\d+: .*{words}"):
        trace_expression(program(et.tensor("x", X.shape)))

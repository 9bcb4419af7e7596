"""Loops, scans, branches and recurrent layers, against ONNX Runtime."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir import tensor as ir
from tests.frontends.onnx.models import floats, model
from tests.frontends.onnx.reference import agrees

CONSTANTS = """bool go = {1}, float top = {50}, int64 nine = {9}, int64 five = {5}, int64 z = {0},
    int64 long = {2000}, int64[1] zero = {0}, int64[1] one = {1}, float[3] ones = {1, 1, 1}"""
HEAD = "b (int64 i, bool c, float[3] v) => (bool more, float[] w"
ROWS = "s = Shape(x)  n = Gather(s, z)"


def looping(operands, nodes, before="", stacks=False):
    results, rows = ("y, ys", ", float[] row") if stacks else ("y", "")
    return f"{before} {results} = Loop({operands}) <body = {HEAD}{rows}) {{ {nodes} }}>"


ROLLED = {
    "a count from data": looping("k, go, ones", "more = Identity(c)  w = Add(v, v)"),
    "a condition alone": looping(
        ", go, ones", "w = Add(v, v)  t = ReduceSum <keepdims = 0> (w)  more = Less(t, top)"
    ),
    "a start from data": looping(
        "nine, some, ones", "more = Identity(c)  w = Add(v, ones)", "some = Greater(k, five)"
    ),
    "a named length": looping(
        "n, go, ones",
        "more = Identity(c)  r = Gather(x, i)  w = Add(v, r)  row = Mul(w, r)",
        ROWS,
        stacks=True,
    ),
    "a length from data": looping(
        "m, go, ones",
        "more = Identity(c)  w = Add(v, v)  row = Neg(v)",
        "m = Add(k, five)",
        stacks=True,
    ),
    "a length that a condition cuts short": looping(
        "nine, go, ones", "more = Less(i, k)  w = Add(v, v)  row = Neg(v)", stacks=True
    ),
    "slices by the counter": looping(
        "n, , ones",
        """more = Identity(c)  a = Unsqueeze(i, zero)  e = Add(a, one)  r = Slice(x, a, e, zero)
        q = Squeeze(r, zero)  w = Sub(q, v)""",
        ROWS,
    ),
    "a branch on the counter": looping(
        "nine, go, ones",
        """more = Identity(c)  early = Less(i, n)  w = If(early) <
            then_branch = t () => (float[3] a) { r = Gather(x, i)  a = Add(v, r) },
            else_branch = f () => (float[3] e) { e = Neg(v) }>""",
        ROWS,
    ),
    "nested": looping(
        "nine, go, ones",
        """more = Identity(c)  w = Loop(i, go, v) <body = inner (int64 j, bool d, float[3] u) =>
            (bool on, float[3] o) { on = Identity(d)  o = Add(u, ones) }>""",
    ),
    "a sequence that is appended to": f"""{ROWS}  few = SequenceConstruct(ones)
        all, v = Loop(n, go, few, ones) <body = b (int64 i, bool c, seq(float[3]) q, float[3] u)
            => (bool more, seq(float[3]) longer, float[3] o)
            {{ more = Identity(c)  r = Gather(x, i)  o = Add(u, r)
               longer = SequenceInsert(q, o) }}>
        y = ConcatFromSequence <axis = -1> (all)
        ys = ConcatFromSequence <axis = 1, new_axis = 1> (all)""",
    "an item of such a sequence": """few = SequenceEmpty()
        all = Loop(nine, go, few) <body = b (int64 i, bool c, seq(float[3]) q)
            => (bool more, seq(float[3]) longer)
            { more = Identity(c)  f = Cast <to = 1> (i)  o = Mul(ones, f)
              longer = SequenceInsert(q, o) }>
        less = SequenceErase(all, z)  y = SequenceAt(less, five)""",
    "a scan": """y, ys = Scan <num_scan_inputs = 2, scan_input_directions = [0, 1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[3] v, float[3] p, float[3] q) => (float[3] w, float[3] row)
        { t = Mul(p, q)  w = Add(v, t)  row = Neg(w) }> (ones, x, x)""",
}
UNROLLED = {
    "a few trips": looping("f, go, ones", "more = Identity(c)  w = Add(v, v)", "f = Size(ones)"),
    "a state that grows": looping(
        "five, go, ones", "more = Identity(c)  w = Concat <axis = 0> (v, ones)"
    ).replace("float[3] v", "float[] v"),
    "a result that is a shape": """
        m = Loop(five, go, one) <body = b (int64 i, bool c, int64[1] v) => (bool d, int64[1] w)
            { d = Identity(c)  w = Add(v, v) }>
        y = ConstantOfShape(m)""",
    "a sequence, and an end by data": looping(
        "five, go, ones",
        "r = SequenceAt(all, i)  w = Add(v, r)  more = Less(i, k)",
        "all = SequenceConstruct(ones, ones, ones, ones, ones)",
    ),
}


def whole(nodes):
    outputs = "float[] y, float[] ys" if "ys" in nodes else "float[] y"
    text = f"g (float[n, 3] x, int64 k) => ({outputs}) <{CONSTANTS}> {{ {nodes} }}"
    proto = model(text)
    for graph in [proto.graph, *(a.g for node in proto.graph.node for a in node.attribute)]:
        for value in [*graph.input, *graph.output]:
            if value.name in ("y", "ys", "w", "row") or (value.name == "v" and "[] v" in text):
                value.type.tensor_type.ClearField("shape")
    return proto


def loops(outputs):
    return sum(isinstance(t.op, ir.Loop) for t in trace_expression(outputs).graph.tensors)


@pytest.mark.parametrize("name", [*ROLLED, *UNROLLED])
def test_loops_agree_with_onnx_runtime(name):
    calls = [{"x": floats(n, 3), "k": np.array(k)} for n, k in [(7, 6), (1, 0), (12, 2)]]
    assert bool(loops(agrees(whole((ROLLED | UNROLLED)[name]), *calls))) == (name in ROLLED)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_of_any_length(op, gates):
    text = f"""g (float[n, b, 4] x, int32[b] ends) => (float[n, 2, b, 3] y, float[2, b, 3] h)
        {{ y, h = {op} <hidden_size = 3, direction = "bidirectional"> (x, w, r, , ends) }}"""
    proto = model(text, w=floats(2, 3 * gates, 4), r=floats(2, 3 * gates, 3) / 2)
    lengths = [np.array(ends, "int32") for ends in ([9, 0, 4], [1])]
    calls = ({"x": floats(e[0], len(e), 4), "ends": e} for e in lengths)
    assert loops(agrees(proto, *calls)) == 2
    graph = trace_expression(et.from_onnx(proto, {"n": 100_000})).graph
    assert len(graph.tensors) < 300


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (
            looping(", go, ones", "more = Less(i, k)  w = Neg(v)  row = Neg(v)", stacks=True),
            "input 'k'.*only a condition bounds the length of what it stacks",
        ),
        (
            looping("long, , ones", "more = Identity(c)  w = Concat <axis = 0> (v, ones)"),
            r"over 1024 steps.*takes float32\[3\] and gives float32\[6\]",
        ),
    ],
)
def test_what_kept_a_loop_from_rolling_is_told(nodes, words):
    with pytest.raises(et.Error, match=words):
        et.from_onnx(whole(nodes))

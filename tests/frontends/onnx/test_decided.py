"""Shapes that data decides, against ONNX Runtime."""

import numpy as np
import pytest

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir import tensor as ir
from tests.frontends.onnx.models import floats, interpreted, model, same
from tests.frontends.onnx.reference import agrees, session

CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4},
    int64[1] last = {-1}, int64 first = {0}, int64 step = {1}, float nought = {0},
    float quarter = {0.25}"""
# `k` holds a count from 1 to 4, and `d` a step of either sign.
SHARED = """m = Greater(x, nought)  s = Shape(x)  n = Gather(s, zero)  c = Squeeze(k)
    e = Squeeze(d)  row = ReduceMax <keepdims = 0> (x, one)  some = Greater(row, quarter)"""
DECIDED = {
    "nonzero": "y = NonZero(m)",
    "nonzero of floats": "r = Relu(x)  y = NonZero(r)",
    "gathered by nonzero": """i = NonZero(m)  t = Transpose(i)  g = GatherND(x, t)  y = Sqrt(g)""",
    "scattered by nonzero": """i = NonZero(m)  t = Transpose(i)  g = GatherND(x, t)  h = Neg(g)
        y = ScatterND(x, t, h)""",
    "the count as a number": "i = NonZero(m)  y = Shape(i)",
    "compress": "r = Compress <axis = 0> (x, some)  y = Softmax(r)",
    "compress flat": "y = Compress(x, some)",
    "two selections meet": """a = Compress <axis = 0> (x, some)  few = Not(some)  again = Not(few)
        b = Compress <axis = 0> (x, again)  y = Mul(a, b)""",
    "one that turns out to be 1 broadcasts": """r = Slice(x, zero, k, one)  h = Div(k, two)
        b = Greater(h, one)  t = Where(b, k, one)  l = Slice(x, zero, t, one)  p = Mul(l, r)
        q = Expand(l, k)  z = Add(p, q)  w = Add(x, l)  y = Concat <axis = 1> (z, w)""",
    "range": "y = Range(first, c, step)",
    "range by a step": "b = Neg(c)  y = Range(c, b, e)",
    "range of floats": "f = Cast <to = 1> (c)  y = Range(nought, f, quarter)",
    "constant of shape": "t = Concat <axis = 0> (n, k, k)  y = ConstantOfShape(t)",
    "expand": "u = Unsqueeze(x, one)  t = Concat <axis = 0> (n, k, one)  y = Expand(u, t)",
    "tile": "t = Concat <axis = 0> (k, two)  y = Tile(x, t)",
    "reshape": """t = Concat <axis = 0> (one, k)  l = Tile(x, t)  u = Concat <axis = 0> (k, last)
        y = Reshape(l, u)""",
    "slice": "y = Slice(x, one, k, one)",
    "slice by a step": "b = Neg(k)  y = Slice(x, b, k, one, d)",
    "split": "r = Sub(four, k)  t = Concat <axis = 0> (k, r)  a, y = Split <axis = 1> (x, t)",
    "pad": "t = Concat <axis = 0> (k, d, zero, one)  y = Pad(x, t)",
    "pad by edges": 't = Concat <axis = 0> (k, zero, k, k)  y = Pad <mode = "edge"> (x, t)',
    "resize": """t = Concat <axis = 0> (n, k)  y = Resize <mode = "linear"> (x, , , t)""",
    "resize by an odd scale": """t = Concat <axis = 0> (k, k)  l = Tile(x, t)
        f = Constant <value_floats = [1.2345, 0.3333333]> ()
        y = Resize <mode = "linear"> (l, , f)""",
    "one hot": "i = Cast <to = 7> (m)  p = Concat <axis = 0> (two, four)  y = OneHot(i, c, p)",
    "top k": "y, i = TopK(x, k)",
    "durations": """a = Abs(row)  w = Ceil(a)  ends = CumSum(w, first)  all = ReduceSum(w)
        total = Squeeze(all)  count = Cast <to = 7> (total)  t = Range(first, count, step)
        f = Cast <to = 1> (t)  column = Unsqueeze(f, one)  is = Less(column, ends)
        path = Cast <to = 1> (is)  y = MatMul(path, x)""",
}
CALLS = [
    {"x": floats(n, 4) + np.float32(shift), "k": np.array([k]), "d": np.array([d])}
    for n, shift, k, d in [(7, 0, 3, 2), (1, 9, 1, -1), (12, -9, 4, -2), (5, 0, 2, 1)]
]


def whole(nodes):
    head = f"g (float[n, 4] x, int64[1] k, int64[1] d) => (y) <{CONSTANTS}>"
    return model(f"{head} {{ {SHARED} {nodes} }}")


@pytest.mark.parametrize("name", DECIDED)
def test_one_import_serves_all_data(name):
    agrees(whole(DECIDED[name]), *CALLS)


@pytest.mark.parametrize(
    ("nodes", "k", "words"),
    [
        ("y = ConstantOfShape(k)", -1, r"ConstantOfShape\(y\): the shape cannot be negative"),
        ("t = Concat <axis = 0> (k, k)  y = ConstantOfShape(t)", 2**32, "too big"),
        ("y = Range(first, step, c)", 0, "the step cannot be 0"),
        ("t = Concat <axis = 0> (k, last)  y = Reshape(x, t)", 5, "does not fit"),
        ("y = Expand(x, k)", 3, "do not broadcast"),
        ("y, i = TopK(x, k)", 5, "more than the axis is long"),
        ("z = ConstantOfShape(k)  y = MatMul(x, z)", 3, "have to be equal"),
    ],
)
def test_data_that_does_not_fit_is_an_error(nodes, k, words):
    with pytest.raises(ValueError, match=words):
        interpreted(et.from_onnx(whole(nodes)), CALLS[0] | {"k": np.array([k])})


def test_a_named_size_beside_a_decided_one_keeps_its_name():
    shape = et.from_onnx(whole(DECIDED["constant of shape"]))["y"].shape
    assert (str(shape[0]), str(shape[1])) == ("n", str(shape[2]))


def test_indices_that_spell_out_a_slice_need_no_scatter():
    proto = whole(
        """rows = Squeeze(n)  r = Range(first, rows, step)  u = Unsqueeze(r, one)
        t = Concat <axis = 0> (n, one)  v = Expand(two, t)  at = Concat <axis = 1> (u, v)
        y = ScatterND(x, at, row)"""
    )
    graph = trace_expression(agrees(proto, *CALLS)).graph
    assert not any(isinstance(t.op, ir.Scatter) for t in graph.tensors)


def test_a_compiled_model_saves_and_loads(tmp_path):
    proto = whole(f"{DECIDED['durations']}  r = Compress <axis = 0> (x, some)  v, i = TopK(r, k)")
    proto.graph.output.add(name="v")
    et.optimize(et.from_onnx(proto, {"n": 7})).save(tmp_path / "m.eggtile")
    program = et.load(tmp_path / "m.eggtile")
    for shift, k in (0, 3), (2, 1), (-9, 4):
        given = CALLS[0] | {"x": floats(7, 4) + np.float32(shift), "k": np.array([k])}
        same(program(given).values(), session(proto).run(None, given))
    with pytest.raises(ValueError, match=r"TopK\(v\): k cannot be negative"):
        program(given | {"k": np.array([-1])})

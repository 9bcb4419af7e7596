"""Arithmetic on shapes, control flow, functions and old opsets."""

import numpy as np
import pytest

import eggtile as et
from tests.frontends.onnx.models import check, floats, interpreted, model, same

CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64[1] top = {9223372036854775807}, int64[1] bottom = {-9223372036854775807},
    int64[1] limit = {512}, int64 first = {0}, int64 step = {1}, float three = {3}"""
SHAPES = {
    "reshape": "t = Concat <axis = 0> (zero, two, last)  y = Reshape(x, t)",
    "product": "t = ReduceProd(s)  y = Reshape(x, t)",
    "to the end": "y = Slice(x, one, top, zero)",
    "backwards": "y = Slice(x, last, bottom, zero, last)",
    "half": "h = Div(n, two)  y = Slice(x, h, n, zero)",
    "limited": "h = Min(n, limit)  y = Slice(x, zero, h, zero)",
    "at least one": "h = Max(n, one)  y = ConstantOfShape(h)",
    "range": "e = Gather(s, first)  y = Range(first, e, step)",
    "expand": """t = Concat <axis = 0> (n, last, last)  minus = Equal(t, last)
        u = Where(minus, one, t)  y = Expand(x, u)""",
    "rounded up": """f = Cast <to = 1> (n)  g = Div(f, three)  c = Ceil(g)  m = Mul(c, three)
        i = Cast <to = 7> (m)  more = Sub(i, n)
        p = Concat <axis = 0> (zero, zero, more, zero)  y = Pad(x, p)""",
    "as a number": "f = Cast <to = 1> (n)  r = Sqrt(f)  y = Div(x, r)",
    "branch on a rank": """r = Size(s)  c = Equal(r, two)  y = If(c) <
        then_branch = t () => (float[] r1) { r1 = Transpose(x) },
        else_branch = f () => (float[] r2) { r2 = Squeeze(x, zero) }>""",
    "branch on a size": """c = Equal(n, one)  y = If(c) <
        then_branch = t () => (float[] r1) { r1 = Squeeze(x, zero) },
        else_branch = f () => (float[] r2) { r2 = Identity(x) }>""",
}


def with_shape(nodes):
    head = f"g (float[n, 4] x) => (float[] y) <{CONSTANTS}>"
    return model(f"{head} {{ s = Shape(x)  n = Gather(s, zero)  {nodes} }}")


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_are_worked_out_for_all_sizes(name):
    check(with_shape(SHAPES[name]), *({"x": floats(n, 4)} for n in (2, 3, 7)))


@pytest.mark.parametrize(("name", "size"), [("branch on a size", 1), ("limited", 513)])
def test_a_guess_about_a_size_is_checked(name, size):
    with pytest.raises(AssertionError, match="is compiled for"):
        interpreted(et.from_onnx(with_shape(SHAPES[name])), {"x": floats(size, 4)})


def test_a_size_may_equal_its_limit():
    check(with_shape(SHAPES["limited"]), {"x": floats(512, 4)})


def test_a_squeeze_keeps_a_size_from_data_unless_it_is_1():
    proto = model("g (float[3] x) => (int64[] y) { at = NonZero(x) y = Squeeze(at) }")
    check(proto, {"x": np.float32([1, 0, 3])}, {"x": np.float32([0, 0, 0])})
    with pytest.raises(ValueError, match="meets a size of 1"):
        et.optimize(et.from_onnx(proto))(x=np.float32([0, 0, 3]))


def test_a_branch_on_data():
    proto = model(
        """g (float[3] x, bool c) => (float[3] y) { y = If(c) <
            then_branch = t () => (float[3] a) { a = Exp(x) },
            else_branch = f () => (float[3] b) { b = Neg(x) }> }"""
    )
    check(proto, *({"x": floats(3), "c": np.array(c)} for c in (False, True)))


def test_a_loop_that_data_ends_early():
    proto = model(
        """g (float x) => (float y) <int64 n = {6}, bool go = {1}, float top = {10}> {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float v) => (bool more, float w) {
                w = Add(v, v)  more = Less(w, top)
            }> }"""
    )
    outputs = et.from_onnx(proto)
    for x, y in (0.125, 8), (3, 12), (20, 40):
        same(interpreted(outputs, {"x": np.array(x, "f")}), [np.array(y, "f")])


def test_an_endless_loop_is_refused():
    proto = model(
        """g (float x) => (float y) <bool go = {1}> { y = Loop(, go, x) <
            body = b (int64 i, bool c, float v) => (bool c, float v) {}> }"""
    )
    with pytest.raises(et.Error, match="never ends"):
        et.from_onnx(proto)


def test_local_functions_take_attributes():
    proto = model(
        """g (float[n] x) => (float[n] y) { a = my.Leak <slope = 0.5> (x)  y = my.Leak(a) }
        <domain: "my", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }"""
    )
    x = floats(9)
    same(interpreted(et.from_onnx(proto), {"x": x}), [np.where(x < 0, x / 8, x)])


X = floats(2, 3, 4)
E = np.exp(X)


@pytest.mark.parametrize(
    ("opset", "node", "want"),
    [
        (6, "Add <broadcast = 1, axis = 1> (x, v)", X + X[0, :, :1]),
        (6, "Clip <min = 0.0, max = 0.5> (x)", X.clip(0, 0.5)),
        (6, "PRelu(x, v)", np.where(X < 0, X * X[0, :, :1], X)),
        (5, 'Cast <to = "DOUBLE"> (x)', X.astype(float)),
        (4, "Reshape <shape = [0, -1]> (x)", X.reshape(2, 12)),
        (7, "Slice <starts = [1], ends = [99], axes = [2]> (x)", X[..., 1:]),
        (7, "Pad <pads = [0, 0, 1, 0, -1, 0], value = 2.0> (x)", np.insert(X[:, :2], 0, 2, 2)),
        (7, "Upsample <scales = [1.0, 1.0, 2.0]> (x)", X.repeat(2, 2)),
        (10, "Resize(x, shrink)", X[..., [0, 2]]),
        (9, "Unsqueeze <axes = [0, 4]> (x)", X[None, ..., None]),
        (11, "Softmax(x)", E / E.sum((1, 2), keepdims=True)),
        (11, "ReduceSum <axes = [-1], keepdims = 0> (x)", X.sum(-1)),
    ],
)
def test_old_opsets(opset, node, want):
    weights = {"v": X[0, :, 0], "shrink": np.array([1, 1, 0.6], "f")}
    proto = model(f"g (float[2, 3, 4] x) => (float[] y) {{ y = {node} }}", opset, **weights)
    same(interpreted(et.from_onnx(proto), {"x": X}), [want])


def test_an_old_clip_has_finite_limits():
    proto = model("g (float[2] x) => (float[2] y) { y = Clip <min = 0.0> (x) }", 9)
    check(proto, {"x": np.array([np.inf, -np.inf], "f")})


def test_a_scale_is_the_fraction_that_it_stands_for():
    text = """g (float[10] x) => (float[] y) <float[1] by = {0.6}> { y = Resize
        <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , by) }"""
    x = floats(10)
    same(interpreted(et.from_onnx(model(text)), {"x": x}), [x[[0, 1, 3, 5, 6, 8]]])


def test_the_length_of_a_range_of_floats():
    constants = "<float start = {0}, float limit = {0.3}, float step = {0.1}>"
    check(model(f"g () => (float[] y) {constants} {{ y = Range(start, limit, step) }}"), {})


def test_the_hardmax_of_nothing():
    check(model("g (float[2, 0] x) => (float[] y) { y = Hardmax(x) }"), {"x": floats(2, 0)})


def test_integers_round_towards_zero():
    proto = model(
        """g (int32[6] a, int32[6] b) => (int32[6] q, int32[6] p, int32 m)
        { q = Div(a, b)  p = Pow(a, b)  m = ReduceMean <keepdims = 0> (a) }"""
    )
    a, b = np.array([[7, -7, -7, -1, 1, -2], [2, 2, -2, -3, -2, 3]], "int32")
    want = [3, -3, 3, 0, 0, 0], [49, 49, 0, -1, 1, -8], -1
    same(interpreted(et.from_onnx(proto), {"a": a, "b": b}), [np.array(y, "int32") for y in want])


@pytest.mark.parametrize("k", [3, 20])
def test_top_k_prefers_the_first_of_equals(k):
    proto = model(
        "g (float[n, 30] x) => (float[] v, int64[] i) { v, i = TopK(x, k) }", k=np.array([k])
    )
    check(proto, {"x": floats(4, 30).round()})


def test_grouped_attention_over_a_cache():
    proto = model(
        """g (float[b, 4, s, 8] q, float[b, 2, s, 8] k, float[b, 2, p, 8] old) => (float[] y) {
            y, keys, values = Attention <is_causal = 1> (q, k, k, , old, old) }""",
        opset=23,
    )
    shapes = [[(b, 4, s, 8), (b, 2, s, 8), (b, 2, p, 8)] for b, s, p in [(2, 3, 5), (1, 1, 2)]]
    check(
        proto,
        *(
            {n: floats(*s) for n, s in zip(["q", "k", "old"], three, strict=True)}
            for three in shapes
        ),
    )

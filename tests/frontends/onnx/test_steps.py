"""Operators that run as library steps, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import eggtile as et
from eggtile.frontends import trace_expression
from eggtile.ir.sized import typical
from tests.frontends.onnx.models import check, floats, interpreted, model, same
from tests.frontends.onnx.reference import agrees, session


def scalars(*values):
    return {f"c{n}": np.array(n, "int64") for n in values}


def tied(rng, shape, dtype="float32"):
    return rng.integers(-9, 9, shape).astype(dtype)


def boxes(rng, batch, count):
    corners = rng.uniform(0, 4, (batch, count, 4)).astype("float32")
    return {"boxes": corners, "scores": rng.random((batch, 3, count), "float32")}


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("n", "k"), [(40, 3), (40, 30), (400, 20), (400, 300), ("n", 20)])
def test_top_k_takes_the_first_of_equals(n, k, dtype):
    rng, name = np.random.default_rng(k), dtype.removesuffix("32")
    text = f"""g ({name}[3, {n}] x) => (a, i, b, j)
        {{ a, i = TopK(x, k)  t = Transpose(x)  b, j = TopK <axis = 0, largest = 0> (t, k) }}"""
    lengths = [20, 333] if n == "n" else [n]
    agrees(model(text, k=np.array([k])), *({"x": tied(rng, (3, m), dtype)} for m in lengths))


def test_top_k_of_a_long_axis_compares_no_pairs():
    proto = model("g (float[100000] x) => (y, i) { y, i = TopK(x, k) }", k=np.array([5000]))
    graph = trace_expression(agrees(proto, {"x": floats(100_000)})).graph
    assert max(typical(t.size) for t in graph.tensors) == 100_000


@pytest.mark.parametrize("axis", ["", "axis = 0,", "axis = -1,"])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(axis, is_sorted):
    rng = np.random.default_rng(is_sorted)
    text = f"""g (float[n, m] x) => (y, first, inverse, counts, twice) {{
        y, first, inverse, counts = Unique <{axis} sorted = {is_sorted}> (x)
        alone = Unique(x)  twice = Add(alone, alone) }}"""
    agrees(model(text), *({"x": tied(rng, s) % 2} for s in [(9, 2), (2, 9), (1, 1)]))


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limits", ["", ", most", ", most, overlap", ", most, overlap, least"])
def test_non_max_suppression(centred, limits):
    rng = np.random.default_rng(centred)
    text = f"""g (float[b, n, 4] boxes, float[b, 3, n] scores) => (y)
        <int64[1] most = {{6}}, float[1] overlap = {{0.3}}, float[1] least = {{0.6}}>
        {{ y = NonMaxSuppression <center_point_box = {centred}> (boxes, scores {limits}) }}"""
    agrees(model(text), *(boxes(rng, *sizes) for sizes in [(2, 50), (1, 1), (3, 7)]))


def test_suppression_among_many_boxes_and_along_a_chain():
    text = """g (float[1, n, 4] boxes, float[1, 3, n] scores) => (y) <float[1] overlap = {0.2}>
        { y = NonMaxSuppression(boxes, scores, c150, overlap) }"""
    steps = np.arange(400, dtype="float32")
    chain = np.float32([0, 0, 1, 2]) + steps[None, :, None] * np.float32([0, 1, 0, 1])
    ranked = {"boxes": chain, "scores": np.stack([steps, -steps, steps * 7 % 400])[None]}
    agrees(model(text, **scalars(150)), boxes(np.random.default_rng(0), 1, 700), ranked)


@pytest.mark.parametrize(
    ("parts", "node"),
    [
        (1, "DFT(x)"),
        (1, "DFT <onesided = 1> (x, c16)"),
        (2, "DFT(x, c7, c0)"),
        (2, "DFT <inverse = 1> (x, , c1)"),
        (1, "STFT(x, c7, window)"),
        (1, "STFT <onesided = 0> (x, c1, , c16)"),
        (1, "STFT(x, hop, window, c16)"),
    ],
)
def test_transforms(parts, node):
    text = f"g (float[b, n, {parts}] x, int64 hop) => (y) {{ y = {node} }}"
    proto = model(text, 20, window=floats(16), **scalars(0, 1, 7, 16))
    outputs = et.from_onnx(proto)
    for b, n, hop in (2, 32, 4), (1, 16, 9), (3, 45, 5):
        given = {"x": floats(b, n, parts), "hop": np.array(hop)}
        (got,), (want,) = interpreted(outputs, given), session(proto).run(None, given)
        np.testing.assert_allclose(got, want, atol=2e-4, strict=True)


@pytest.mark.parametrize("n", [1, 2, 3, 9])
def test_determinants(n):
    agrees(model(f"g (float[b, {n}, {n}] x) => (y) {{ y = Det(x) }}"), {"x": floats(5, n, n)})


def test_mel_weights_of_constants_leave_no_step():
    text = """g (float[n, 33] x) => (y) <float low = {20}, float high = {4000}>
        { w = MelWeightMatrix(c8, c64, c8000, low, high)  y = MatMul(x, w) }"""
    outputs = check(model(text, **scalars(8, 64, 8000)), {"x": floats(3, 33)})
    assert not trace_expression(outputs).graph.has_control


DRAWS = """g (float[4000] x) => (a, b, twin, u, v, coin, class, dropped, kept, fresh)
    <float[1, 3] logits = {0, 0.6931472, -99}, float ratio = {0.25}, bool on = {1}> {
    a = RandomNormal <shape = [4000], mean = 3.0, scale = 2.0, seed = 1.0> ()
    b = RandomNormalLike <dtype = 11> (x)
    twin = RandomNormalLike <dtype = 11> (x)
    u = RandomUniform <shape = [4000], low = -1.0, high = 3.0, seed = 2.0> ()
    v = RandomUniformLike <dtype = 10, seed = 3.0> (x)
    coin = Bernoulli <seed = 4.0> (x)
    class = Multinomial <sample_size = 4000, seed = 5.0> (logits)
    dropped, kept = Dropout <seed = 6> (x, ratio, on)
    fresh = RandomUniformLike(x) }"""


def test_draws_follow_their_laws_and_seeds(tmp_path):
    program, x = et.optimize(et.from_onnx(model(DRAWS))), np.full(4000, 0.3, "float32")
    first, second = program(x=x), program(x=x)
    laws = {"a": (3, 2), "b": (0, 1), "u": (1, 4 / 12**0.5), "v": (0.5, 12**-0.5)}
    laws |= {"coin": (0.3, 0.21**0.5), "class": (2 / 3, 2**0.5 / 3), "kept": (0.75, 3**0.5 / 4)}
    for name, (mean, deviation) in laws.items():
        y = first[name].astype(float)
        np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.12 * deviation)
    assert first["v"].max() < 1
    assert not np.array_equal(first["b"], first["twin"])
    assert not any(np.array_equal(first[name], second[name]) for name in first)
    dropout = model("g (x, r, on) => (y, m) { y, m = Dropout <seed = 6> (x, r, on) }")
    given = {"x": x, "r": np.array(0.25, "float32"), "on": np.array(True)}
    same([first["dropped"], first["kept"]], ReferenceEvaluator(dropout).run(None, given))

    program.save(tmp_path / "m.eggtile")
    again = et.load(tmp_path / "m.eggtile")(x=x)
    unseeded = {name for name in first if not np.array_equal(first[name], again[name])}
    assert unseeded == {"b", "twin", "fresh"}


def test_each_trip_of_a_loop_draws_anew():
    text = """g (float[2] x) => (y) <bool go = {1}> { y = Loop(c9, go) <body = b (int64 i, bool c)
        => (bool d, float[2] r) { d = Identity(c)  r = RandomUniformLike <seed = 1.0> (x) }> }"""
    y = et.optimize(et.from_onnx(model(text, **scalars(9))))(x=floats(2))["y"]
    assert len(np.unique(y)) == 18


def test_saved_steps_run_without_onnx(tmp_path):
    text = """g (float[1, 200, 4] boxes, float[1, 3, 200] scores) => (chosen, top, y, u, d) {
        chosen = NonMaxSuppression(boxes, scores, c5)
        top, i = TopK(scores, k)
        t = Transpose <perm = [1, 2, 0]> (scores)  y = STFT(t, c5, , c8)
        r = Round(boxes)  u = Unique(r)
        s = Reshape(boxes, square)  d = Det(s) }"""
    proto = model(text, k=np.array([20]), square=np.array([-1, 5, 5]), **scalars(5, 8))
    given = boxes(np.random.default_rng(0), 1, 200)
    et.optimize(et.from_onnx(proto)).save(tmp_path / "m.eggtile")
    np.savez(tmp_path / "in.npz", **given)
    script = """import sys; sys.modules['onnx'] = None
import eggtile as et, numpy as np
np.savez('out.npz', **et.load('m.eggtile')(dict(np.load('in.npz'))))"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as results:
        same(results.values(), session(proto).run(None, given))

"""`eggtile.onnx_backend`, and models on the command line."""

import numpy as np
import onnx
import pytest

import eggtile as et
from eggtile import onnx_backend
from eggtile.tools.cli import main
from tests.frontends.onnx.models import floats, model, same
from tests.rules.test_accuracy import (
    OUT_OF_RANGE,
    assert_accurate,
    chain,
    seeded,  # noqa: F401
    thin,
)


def test_a_shape_that_is_an_input_needs_one_program():
    proto = model("g (float[12] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    prepared, x = onnx_backend.prepare(proto), floats(12)
    for shape in (3, 4), (2, 6), (6, -1):
        same([prepared.run({"s": np.array(shape), "x": x})["y"]], [x.reshape(shape)])
    assert not prepared._programs


def test_an_axis_that_is_an_input(monkeypatch):
    monkeypatch.setattr(onnx_backend, "_KEPT", 2)
    proto = model("g (float[n, 2] x, int64[1] a) => (float[] y) { y = Unsqueeze(x, a) }")
    prepared, x = onnx_backend.prepare(proto), floats(6, 2)
    for axis in 0, 1, 2, 0:
        same([prepared.run({"a": np.array([axis]), "x": x})["y"]], [np.expand_dims(x, axis)])
    assert len(prepared._programs) == 2


def test_sizes_that_the_general_program_refuses():
    prepared = onnx_backend.prepare(
        model("g (float[n] a, float[m] b) => (float[] y) {y = Add(a, b)}")
    )
    for a, b in (floats(3), floats(3)), (floats(3), floats(1)):
        same(prepared.run([a, b]), [a + b])
    for inputs in [a], [a, floats(2)], [a, b.astype(float)], [a, floats(1, 1)], {"a": a}:
        with pytest.raises(et.Error):
            prepared.run(inputs)


def test_one_node():
    node, x = onnx.helper.make_node("Squeeze", ["x"], ["y"], axes=[0]), floats(1, 3)
    same(onnx_backend.run_node(node, [x], opset_version=11, math="exact"), [x[0]])


def test_devices_options_and_compatibility():
    good, bad = (
        model(f"g (float[2, 2] x) => (float[] y) {{y = {op}(x)}}") for op in ("Neg", "my.Own")
    )
    assert onnx_backend.is_compatible(good)
    assert not onnx_backend.is_compatible(bad)
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(et.Error, match="TPU"):
        onnx_backend.prepare(good, "TPU")
    with pytest.raises(et.Error, match="unknown option"):
        onnx_backend.prepare(good, mth="fast")


TABLE = floats(2, 3)


@pytest.fixture
def eggtile(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = """g (int64[b, s] ids, float[b, s, 3] x) => (float[] y)
        { rows = Gather(table, ids)  y = Add(rows, x) }"""
    proto = model(text, table=TABLE)
    proto.graph.input[0].name = proto.graph.node[0].input[1] = "ids.1"
    onnx.save(proto, "m.onnx")
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def test_the_command(eggtile):
    np.save("ids.npy", ids := np.array([[1, 0, 1, 1]]))
    np.save("x.npy", x := floats(1, 4, 3))
    assert eggtile("run m.onnx x=x.npy ids.1=ids.npy --out y.npy")[0] == 0
    same([np.load("y.npy")], [TABLE[ids] + x])
    for sizes in "--dim b=1 --dim s=4", "1x4":
        status, text = eggtile(f"run m.onnx {sizes}")
        assert (status, "ids.1=int64[1, 4], x=float32[1, 4, 3]" in text) == (0, True)
    assert "take" in eggtile("explain m.onnx 1x4")[1]
    assert eggtile("compile m.onnx 1,n --out m.eggtile")[0] == 0
    same([et.load("m.eggtile")({"ids.1": ids, "x": x})["y"]], [TABLE[ids] + x])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run m.onnx --dim b=1", "--dim s=N"),
        ("run m.onnx b=1", "write --dim b=1"),
        ("run m.onnx 1x4 2x4x3", "b is given as 1, but is 2 in x"),
        ("explain m.onnx 1x4:float32", "must have dtype int64"),
        ("explain m.onnx x=1x4x5", "must have shape (b, s, 3)"),
        ("explain m.onnx --dim q=1", "the model has 'b', 's'"),
        ("explain m.onnx --dim b", "NAME=SIZE"),
        ("explain none.onnx", "cannot read"),
        ("explain m.py:f --dim b=1", "is for a .onnx"),
    ],
)
def test_mistakes(eggtile, line, message):
    status, text = eggtile(line)
    assert (status, message in text) == (2, True), text


def test_a_chain_falls_back():
    prepared = onnx_backend.prepare(
        model(
            "g (float[200, 200] a, float[200, 200] b, float[200, 2] c) => (float[] y)"
            "{ ab = MatMul(a, b) y = MatMul(ab, c) }"
        )
    )
    for scales in [(), *OUT_OF_RANGE]:
        arrays = thin(*scales)
        assert_accurate(prepared.run(list(arrays))[0], chain, arrays)

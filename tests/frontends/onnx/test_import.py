"""`from_onnx`: inputs, dimensions, files and errors."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import eggtile as et
from tests.frontends.onnx.models import check, floats, interpreted, model, same

W = floats(40, 50)


def layer():
    return model(
        """g (int64[2] unused, float[n, 40] x, float[40, 50] w) => (float[n, 50] y, float[n, 50] z)
        { y = MatMul(x, w)  z = Relu(y) }""",
        w=W,
    )


def shapes(outputs):
    traced = et.frontends.trace_expression(outputs)
    return {t.op.name: str(t.shape) for t in traced.graph.inputs}


def test_a_picked_output_keeps_the_inputs_in_order():
    program = et.optimize(et.from_onnx(layer(), {"n": 3})["z"].sum(1))
    assert list(program.inputs) == ["unused", "x"]
    x = floats(3, 40)
    same([program(unused=np.zeros(2, "int64"), x=x)], [np.maximum(x @ W, 0).sum(1)])


def test_any_spelling_of_a_dimension():
    proto = model("g (float[a, b, c, d, e, f, g] x) => (float[] y) { y = Neg(x) }")
    axes = proto.graph.input[0].type.tensor_type.shape.dim
    for axis, name in zip(axes, ["batch size", "past + 1", "2*n", "in", "?"], strict=False):
        axis.dim_param = name
    axes[5].Clear()
    axes[6].dim_value = -1
    assert shapes(et.from_onnx(proto)) == {"x": "(batch_size, past_1, _2_n, in_, x_4, x_5, x_6)"}
    pins = {"batch size": 2, "past_1": "k + 1", "2*n": "k", "in": 0, "x_5": "x_4"}
    assert shapes(et.from_onnx(proto, pins)) == {"x": "(2, k + 1, k, 0, x_4, x_4, x_6)"}


def test_a_made_up_name_is_no_other_dimension():
    proto = model("g (float[?, a, x_0, a_b] x) => (float[] y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "a b"
    assert shapes(et.from_onnx(proto)) == {"x": "(x_0_, a_b_, x_0, a_b)"}


@pytest.mark.parametrize("dims", [{"m": 1}, {"n": -1}, {"n": 1.5}, {"n": "1 +"}, ["n"]])
def test_bad_dims(dims):
    with pytest.raises(et.Error, match=r"dims|dimension"):
        et.from_onnx(layer(), dims)


def test_extents_that_meet_are_related():
    proto = model(
        """g (float[b, seq] x, float[c, past] cache, float[?, total] mask) => (float[b, t] y)
        { all = Concat <axis = 1> (cache, x)  y = Mul(all, mask) }"""
    )
    outputs = check(proto, {"x": floats(2, 3), "cache": floats(2, 4), "mask": floats(2, 7)})
    assert shapes(outputs) == {"x": "(b, seq)", "cache": "(b, past)", "mask": "(b, past + seq)"}


def test_a_skip_connection_requires_an_even_size():
    proto = model(
        """g (float[1, 2, n] x) => (float[1, 4, n] y) <float[3] s = {1, 1, 2}> {
            p = MaxPool <kernel_shape = [2], strides = [2]> (x)
            u = Resize(p, , s)
            y = Concat <axis = 1> (u, x)
        }"""
    )
    program = et.optimize(check(proto, {"x": floats(1, 2, 6)}))
    x = floats(1, 2, 8)
    same([program(x=x)["y"]], onnx.reference.ReferenceEvaluator(proto).run(None, {"x": x}))
    with pytest.raises(et.Error, match=r"Concat\(y\).*have to be equal"):
        program(x=floats(1, 2, 7))


@pytest.mark.parametrize("external", [False, True])
def test_weights_in_files(tmp_path, external):
    path = tmp_path / "modèle.onnx"
    onnx.save(layer(), path, save_as_external_data=external, location="w.bin")
    outputs = et.from_onnx(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    x = floats(3, 40)
    same(interpreted(outputs, {"unused": np.zeros(2, "int64"), "x": x})[:1], [x @ W])


def test_a_weight_is_held_once(tmp_path):
    w = floats(1024, 1024)
    proto = model("g (float[1, 1024] x) => (float[1, 1024] y) { y = MatMul(x, w) }", w=w)
    onnx.save(proto, path := tmp_path / "m.onnx")
    assert et.from_onnx(path)  # so that modules are loaded before the count
    tracemalloc.start()
    et.from_onnx(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert w.nbytes < peak < 1.2 * w.nbytes
    assert et.frontends.onnx.files.open_model(path).proto.ByteSize() < 1000


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../w.bin", "outside the model's folder"),
        ("{root}/w.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("none.bin", "cannot be read"),
        ("short.bin", "takes 8000 bytes"),
    ],
)
def test_bad_external_weights(tmp_path, location, message):
    (folder := tmp_path / "model").mkdir()
    W.tofile(tmp_path / "w.bin")
    W[1:].tofile(folder / "short.bin")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    proto = layer()
    (weight,) = proto.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value=location.format(root=tmp_path))
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(et.Error, match=message):
        et.from_onnx(folder / "m.onnx")
    with pytest.raises(et.Error, match="Give the model's path"):
        et.from_onnx(proto)


def test_a_damaged_file_imports_or_is_refused(tmp_path):
    whole, path = layer().SerializeToString(), tmp_path / "m.onnx"
    for data in b"", b"not a model", whole[:5000], whole[:30]:
        path.write_bytes(data)
        with pytest.raises(et.Error, match=r"m\.onnx is not an ONNX model"):
            et.from_onnx(path)
    refused = 0
    for at in [*range(80), *range(-150, 0)]:
        for bits in 1, 0x90:
            data = bytearray(whole)
            data[at] ^= bits
            path.write_bytes(data)
            try:
                et.from_onnx(path)
            except et.Error:
                refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Unsqueeze(x, i)", r"Unsqueeze\(y\): the axes depends on .* input 'i'.*onnx_backend"),
        ("y = Add(x, i)", r"Add\(y\): .* one element type"),
        ("y = Neg(q)", "'q' is used before"),
        ("y = Neg <new = 1> (x)", "unexpected keyword argument 'new'"),
        ("y = Transpose <perm = [0, 5]> (x)", r"Transpose\(y\)"),
        ("y = Cast <to = 17> (x)", "FLOAT8E4M3FN"),
        ("s = SplitToSequence(x)  y = Neg(x)", r"size of n.*dims=\{'n': 8\}"),
    ],
)
def test_an_error_names_the_node(nodes, message):
    with pytest.raises(et.Error, match=message):
        et.from_onnx(model(f"g (float[n, 3] x, int64[2] i) => (float[] y) {{ {nodes} }}"))


def test_onnx_is_needed_only_for_models():
    script = (
        "import sys, eggtile as et\n"
        "assert 'onnx' not in sys.modules\n"
        "sys.modules['onnx'] = None\n"
        "try: et.from_onnx('m.onnx')\n"
        "except et.Error as error: print(error)"
    )
    assert "eggtile[onnx]" in subprocess.check_output([sys.executable, "-c", script], text=True)

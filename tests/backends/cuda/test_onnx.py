"""An ONNX model on a GPU, through the standard backend."""

import importlib

import numpy as np
import pytest

reference = pytest.importorskip("onnx.reference")
backend, models = map(
    importlib.import_module, ["eggtile.onnx_backend", "tests.frontends.onnx.models"]
)


def test_convolution_pooling_attention_and_a_scatter(gpu):
    proto = models.model(
        """g (float[2, 3, 9, 9] x, int64[2, 1] rows) => (float[] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, w)
            p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
            a = Attention(p, p, p)
            y = ScatterND <reduction = "add"> (a, rows, p) }""",
        opset=23,
        w=models.floats(4, 3, 3, 3) / 4,
    )
    inputs = {"x": models.floats(2, 3, 9, 9), "rows": np.array([[1], [1]])}
    want = reference.ReferenceEvaluator(proto).run(None, inputs)
    models.same(backend.run_model(proto, inputs, "CUDA"), want)


def test_shapes_from_data_around_a_library_step(gpu):
    proto = models.model(
        """g (float[9, 4] x, bool[9] rows, int64[1] k) => (float[] y) {
            c = Compress <axis = 0> (x, rows)
            u = Unique(c)
            y = Tile(u, k) }"""
    )
    prepared, x = backend.prepare(proto, "CUDA"), models.floats(9, 4).round()
    for count, k in (5, 2), (0, 1):
        got = prepared.run([x, np.arange(9) < count, np.array([k])])
        models.same(got, [np.tile(np.unique(x[:count]), k)])

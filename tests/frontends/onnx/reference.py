"""ONNX Runtime as the reference. A test that imports this is skipped where that is missing."""

import pytest

import eggtile as et
from tests.frontends.onnx.models import interpreted, same

ort = pytest.importorskip("onnxruntime")


def session(proto):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(proto.SerializeToString(), options)


def agrees(proto, *calls):
    """One import agrees with it for each mapping of inputs."""
    outputs, theirs = et.from_onnx(proto), session(proto)
    for inputs in calls:
        same(interpreted(outputs, inputs), theirs.run(None, inputs))
    return outputs

"""Random attributes, on fixed and on named sizes, against ONNX Runtime."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper

import eggtile as et
from tests.frontends.onnx.models import floats, interpreted
from tests.frontends.onnx.reference import session


def window(r, rank, *more):
    kernel = [r.randint(1, 3) for _ in range(rank)]
    found = {"kernel_shape": kernel, "strides": [r.randint(1, k) for k in kernel]}
    if r.random() < 0.3:
        return found | {"auto_pad": r.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])}
    found |= {"pads": [r.randrange(k) for k in kernel * 2]}
    return (
        found
        | {"dilations": [r.randint(1, 2) for _ in kernel]}
        | {n: r.randint(0, 1) for n in more}
    )


def image(r):
    return floats(2, 4, *(r.randint(5, 8) for _ in range(r.randint(1, 2))))


def conv(r, op):
    x, group = image(r), r.choice([1, 2, 4])
    attributes = window(r, x.ndim - 2) | {"group": group}
    w = floats(*((8, 4 // group) if op == "Conv" else (4, 8 // group)), *attributes["kernel_shape"])
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [r.randrange(s) for s in attributes["strides"]]
    return [x, w, floats(8)], attributes, 1


def pool(r, op):
    x, counts = image(r), op == "AveragePool"
    attributes = window(r, x.ndim - 2, "ceil_mode", *["count_include_pad"] * counts)
    if attributes.get("count_include_pad"):
        del attributes["dilations"]
    return [x], attributes, 1 + (op == "MaxPool")


def resize(r, op):
    modes = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    attributes = {
        "mode": r.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": r.choice(modes),
        "nearest_mode": r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    scales = np.array([1, 1, *r.choices([0.5, 0.75, 1.5, 2, 4], k=2)], "float32")
    target = r.choice([[scales], [None, np.array([2, 4, r.choice([2, 5, 16]), 4])]])
    return [floats(2, 4, 8, 5), None, *target], attributes, 1


def sample(r, op):
    attributes = {
        "mode": r.choice(["nearest", "linear", "cubic"]),
        "padding_mode": r.choice(["zeros", "border", "reflection"]),
        "align_corners": r.randint(0, 1),
    }
    return [floats(2, 4, 6, 5), floats(2, r.randint(2, 9), 3, 2)], attributes, 1


def recurrent(r, op):
    n, direction = {"RNN": 3, "GRU": 9, "LSTM": 12}[op], r.choice(["reverse", "bidirectional"])
    ways, attributes = 1 + (direction != "reverse"), {"hidden_size": 3, "direction": direction}
    attributes |= r.choice([{}, {"clip": 0.75}])
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op):
        attributes[flag] = r.randint(0, 1)
    lengths = r.choice([None, np.array([7, 2], "int32")])
    weights = floats(ways, n, 5), floats(ways, n, 3), floats(ways, 2 * n)
    cell = [floats(ways, 2, 3) / 2, floats(ways, 9)] * (op == "LSTM")
    return [floats(7, 2, 5), *weights, lengths, floats(ways, 2, 3), *cell], attributes, 2


MAKERS = {
    **dict.fromkeys(["Conv", "ConvTranspose"], conv),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], pool),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], recurrent),
    "Resize": resize,
    "GridSample": sample,
}


@pytest.mark.parametrize("op", MAKERS)
def test_against_onnx_runtime(op):
    for seed in range(16):
        (x, *rest), attributes, count = MAKERS[op](random.Random(seed), op)
        names = ["" if w is None else f"w{n}" for n, w in enumerate(rest)]
        shape = [f"n{a}" if seed % 2 and a > 1 else n for a, n in enumerate(x.shape)]
        node = helper.make_node(op, ["x", *names], ["y", "z"][:count], **attributes)
        graph = helper.make_graph(
            [node],
            op,
            [helper.make_tensor_value_info("x", 1, shape)],
            map(helper.make_empty_tensor_value_info, node.output),
            [onnx.numpy_helper.from_array(w, n) for w, n in zip(rest, names, strict=True) if n],
        )
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        wanted = session(proto).run(None, {"x": x})
        for got, want in zip(interpreted(et.from_onnx(proto), {"x": x}), wanted, strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-4, err_msg=f"{seed} {attributes}")

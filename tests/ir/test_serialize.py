import json
from typing import get_args

import numpy as np
import pytest

from eggtile.errors import InvalidValue
from eggtile.ir import build, tensor
from eggtile.ir.dtypes import BFLOAT16, FLOAT32
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.serialize import from_data, to_data


def test_every_operation_survives_json():
    x, unused = build.input_('x "é"', (2, 3), FLOAT32), build.input_("unused", (), BFLOAT16)
    square = build.matmul(build.transpose(x, (1, 0)), x)
    joined = build.concatenate([x, build.scan("add", square, 1)], 0)
    flat = build.reshape(build.transpose(joined, (1, 0)), (15,))
    picked = build.map_("multiply", build.gather(flat, build.iota(4), 0), build.scalar(-2, FLOAT32))
    graph = Graph.of([unused, x], [build.cast(build.reduce("add", picked, [0]), BFLOAT16), flat])
    assert {type(t.op) for t in graph.tensors} == set(get_args(tensor.Op)) - {
        tensor.Constant,
        tensor.Weight,
    }

    copy = from_data(json.loads(json.dumps(to_data(graph))))
    assert str(copy) == str(graph)
    assert [(t.op, t.line) for t in copy.tensors] == [(t.op, t.line) for t in graph.tensors]
    assert [t.op for t in copy.inputs] == [unused.op, x.op]
    inputs = {'x "é"': np.arange(6, dtype="float32").reshape(2, 3)}
    for a, b in zip(evaluate(copy.outputs, inputs), evaluate(graph.outputs, inputs), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_a_long_chain():
    x = y = build.input_("x", (2,), FLOAT32)
    for _ in range(3000):
        y = build.map_("add", y, y)
    assert len(from_data(to_data(Graph.of([x], [y]))).tensors) == 3001


def test_constants_are_refused():
    with pytest.raises(InvalidValue, match="constants"):
        to_data(Graph.of([], [build.constant(np.arange(3))]))


@pytest.mark.parametrize(
    "data", [{}, None, {"tensors": [[{"Shell": {}}, [], [], "bool", ""]]}, {"tensors": [[1]]}]
)
def test_other_data_is_refused(data):
    with pytest.raises(InvalidValue, match="not a serialised graph"):
        from_data(data)

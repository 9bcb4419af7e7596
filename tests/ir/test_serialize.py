import json
from typing import get_args

import numpy as np
import pytest

from eggtile.errors import InvalidValue
from eggtile.ir import build, tensor
from eggtile.ir.dims import named
from eggtile.ir.dtypes import BFLOAT16, FLOAT32, INT64
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.serialize import constant_values, from_data, to_data, with_constants


def test_every_operation_survives_json():
    x, unused = build.input_('x "é"', (2, 3), FLOAT32), build.input_("unused", (), BFLOAT16)
    square = build.matmul(build.transpose(x, (1, 0)), x)
    joined = build.concatenate([x, build.scan("add", square, 1)], 0)
    flat = build.reshape(build.transpose(joined, (1, 0)), (15,))
    picked = build.map_("multiply", build.gather(flat, build.iota(4), 0), build.scalar(-2, FLOAT32))
    put = build.scatter("add", flat, build.iota(4), picked, 0)
    graph = Graph.of([unused, x], [build.cast(build.reduce("add", picked, [0]), BFLOAT16), put])
    assert {type(t.op) for t in graph.tensors} == set(get_args(tensor.Op)) - {
        tensor.Constant,
        tensor.Weight,
        tensor.Size,
        tensor.CustomCall,
        *get_args(tensor.Control),  # which test_control.py has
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


def test_named_dimensions_survive_json():
    n, m = named("n"), named("é")
    x = tensor.Tensor(tensor.Input("x"), (), (n, 2 * m + 1), FLOAT32)
    size = tensor.Tensor(tensor.Size((n * m + 3) // (m + 1) - n // 4), (), (), INT64)
    copy = from_data(json.loads(json.dumps(to_data(Graph.of([x], [x, size])))))
    assert [(t.op, t.shape) for t in copy.outputs] == [(x.op, x.shape), (size.op, ())]


def test_the_values_of_constants_are_kept_apart():
    graph = Graph.of([], [build.scan("add", build.constant(np.arange(3)), 0)])
    copy = from_data(json.loads(json.dumps(to_data(graph))))
    assert evaluate(copy.outputs, {})[0].tolist() == [0, 0, 0]
    copy = with_constants(copy, constant_values(graph))
    assert evaluate(copy.outputs, {})[0].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    "data", [{}, None, {"tensors": [[{"Shell": {}}, [], [], "bool", ""]]}, {"tensors": [[1]]}]
)
def test_other_data_is_refused(data):
    with pytest.raises(InvalidValue, match="not a serialised graph"):
        from_data(data)

"""Programs of the common kinds, with ragged shapes, for rules that need more than a pattern."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.frontends import trace_function
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.custom import KernelCode
from eggtile.ir.dtypes import FLOAT32
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import FixedShape
from eggtile.operation import Call, Operation


def _negate(call: Call) -> KernelCode:
    body = f"""
        %from = getelementptr float, ptr %input0, i64 %task
        %x = load float, ptr %from
        %negated = fneg float %x
        {call.store(["%task"], "%negated")}
        ret void
    """
    return call.kernel(body, tasks=call.inputs[0].shape[0])


NEGATION = Operation("StockNegation", np.negative, cost=lambda x: 0.0, llvm=_negate)


@functools.cache
def calling() -> Graph:
    """A program with an operation, for the rules that fuse those."""
    x = ir.Tensor(ir.Input("x"), (), (37,), FLOAT32, "x")
    return Graph.of([x], [build.map_("add", build.call(ir.CustomCall(NEGATION, 0, True), [x]), x)])


def _unnormalised(x: Any) -> Any:
    return np.exp(x - x.max(-1, keepdims=True))


def _softmax(x: Any) -> Any:
    return (e := _unnormalised(x)) / e.sum(-1, keepdims=True)


def _attention(q: Any, k: Any, v: Any) -> Any:
    return (e := _unnormalised(q @ k.T)) @ v / e.sum(-1, keepdims=True)


def _convolution(x: Any, w: Any, start: Any = None) -> Any:
    terms = [x[i : i + 6, j : j + 4] @ w[3 * i + j] for i in range(3) for j in range(3)]
    return sum(terms[1:], terms[0] if start is None else start + terms[0])


def _padded(x: Any, y: Any) -> Any:
    wide = np.pad(x * 2, 1)
    return np.concatenate([wide[2:, 1:-1] + wide[:-2, 1:-1], np.where(y > 0, y, y * y)], 0)


def _masked_softmax_sum(x: Any, y: Any) -> Any:
    e = _unnormalised(x)
    e = (y > 0) * (e * (x > 0))
    return ((y * e) * y).astype("float64").astype("float32").sum(-1)


def _smoothed_twice(x: Any) -> Any:
    x = np.tanh(x)
    x = np.abs(x[2:] + x[:-2]).astype("float64")
    return 2 * np.lib.stride_tricks.sliding_window_view(x, 3, axis=0).sum(-1)


def _gram_matrices(x: Any) -> Any:
    gram = x @ x.T
    return 3 - (np.abs(gram) * gram).astype("float64") / 7, x.T @ x


def _scatter_add(x: Any) -> Any:
    totals = x[:5] * 2
    np.add.at(totals, np.arange(13) * 7 % 5, x * x)
    return totals


def _transposed(x: Any, y: Any) -> Any:
    t = np.moveaxis(x * 2, -1, 1)
    t = np.where(t > y, y - np.abs(t), 0).astype("float64")
    return np.moveaxis(t, 1, -1), t.max((1, 3), keepdims=True), t.sum((0, 2), keepdims=True)


def _polynomials(x: Any, c: Any) -> Any:
    return c * x**7 + 2 * x**4 - x**3 * 5 + x**2 - x, 1 - x + c * x**2 - 3 * x**4 + x**5 * 0.5


def _programs() -> Iterator[tuple[Callable[..., Any], list[FixedShape], str]]:
    """Each function, with the shapes and the dtype of its arguments."""
    fixed = np.linspace(-1, 1, 72 * 40, dtype="float32").reshape(72, 40)
    yield lambda x, y: np.exp(x) * y + x, [(37, 344), (344,)], "float32"
    yield lambda x, w: np.exp(x @ w / 64), [(136, 200), (200, 72)], "float16"
    yield lambda x, y: x.astype("float32") / 3 @ y.astype("float32"), [(64, 64)] * 2, "bfloat16"
    yield lambda x, w, b: np.maximum(x @ w + b, 0), [(67, 136), (136, 72), (72,)], "float32"
    yield _softmax, [(19, 700)], "float32"
    yield _attention, [(40, 16), (200, 16), (200, 24)], "float32"
    yield lambda x: (x.sum(), np.abs(x).max(0) + 1), [(333, 21)], "float64"
    yield lambda x: x - x.mean((0, 2), keepdims=True), [(7, 5, 33)], "float32"
    yield lambda x, y: (x.T + y, x.T * y), [(70, 45), (45, 70)], "int32"
    yield lambda x: np.cumsum(x, -1).astype("float64"), [(9, 70)], "float32"
    yield _padded, [(21, 35), (6, 35)], "float32"
    yield _transposed, [(2, 5, 6, 9), (9, 1, 1)], "float32"
    yield _masked_softmax_sum, [(5, 600), (600,)], "float32"
    yield lambda x: np.tanh(x @ fixed), [(29, 72)], "float32"
    yield lambda x: np.abs(x.T).reshape(-1)[::-1] + np.arange(273), [(13, 21)], "float64"
    yield lambda x: x[np.arange(9) * 5 % 13].reshape(-1), [(13, 21)], "float32"
    yield lambda x, y: (x.T * 2) @ y.T.astype("float32"), [(64, 72), (80, 64)], "bfloat16"
    yield _convolution, [(8, 6, 3), (9, 3, 5)], "float32"
    yield lambda x, w: _convolution(x, w, fixed[0, :5]), [(8, 6, 3), (9, 3, 5)], "float32"
    yield lambda x: (x.argmin(-1), (x * 9).astype("int32").argmax(0)), [(9, 70)], "float32"
    yield lambda x: (x.var(-1), x.var(0)), [(16, 70)], "float32"
    yield lambda x, w: (np.tril(x) @ w, np.triu(x @ w)), [(72, 136), (136, 72)], "float32"
    yield _gram_matrices, [(72, 80)], "float32"
    yield _smoothed_twice, [(70, 40)], "float32"
    yield _polynomials, [(3, 5), (5,)], "float32"
    yield _scatter_add, [(13, 75)], "float32"
    yield lambda x, y: np.matmul(x, y, dtype="int32"), [(9, 37), (37, 21)], "int16"


@functools.cache
def stock() -> tuple[Graph, ...]:
    """Each array's name is kept as its line."""
    graphs = []
    for function, shapes, dtype in _programs():
        traced = trace_function(function, [np.zeros(shape, dtype) for shape in shapes]).traced
        new: dict[ir.Tensor, ir.Tensor] = {}
        for t in traced.graph.tensors:
            name = t.op.name if isinstance(t.op, ir.Input) else "constant"
            new[t] = replace(t, args=tuple(new[a] for a in t.args), line=name)
        inputs, outputs = traced.graph.inputs, traced.graph.outputs[: len(traced.names)]
        graphs.append(Graph.of([new[t] for t in inputs], [new[t] for t in outputs]))
    return tuple(graphs)

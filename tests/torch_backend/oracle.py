"""Eager PyTorch as the oracle."""

# ruff: noqa: E402

from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from functorch.compile import aot_function

from eggtile import torch_backend
from eggtile.frontends.torch.decompositions import decompositions
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED
from eggtile.torch_backend import programs, subgraphs
from eggtile.torch_backend.settings import TorchSettings

__all__ = ["F", "agree", "close", "compiled", "nn", "programs", "subgraphs", "torch"]

nn, F = torch.nn, torch.nn.functional
close = partial(torch.testing.assert_close, equal_nan=True)


def compiled(fn, dynamic=None, **options):
    return torch.compile(fn, backend="eggtile", fullgraph=True, dynamic=dynamic, options=options)


class Interpreted:
    """Stands in for a program, where what a graph means is in question and not its code."""

    def __init__(self, traced, options, weights):
        self.graph, self.count = traced.graph, len(traced.names)
        self._launcher = self

    def run(self, *arrays):
        inputs = {t.op.name: x for t, x in zip(self.graph.inputs, arrays, strict=True)}
        results = evaluate(self.graph.outputs, inputs)
        assert all(verdict == PASSED for verdict in results[self.count :])
        return [np.array(x, order="C") for x in results[: self.count]]


def _with_gradients(fn, args):
    assert torch.is_grad_enabled()
    args = [x.detach().clone().requires_grad_(x.requires_grad) for x in args]
    results = fn(*args)
    results = list(results) if isinstance(results, list | tuple) else [results]
    if live := [y for y in results if y.requires_grad]:
        seeds = [torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape) for y in live]
        results += torch.autograd.grad(live, [x for x in args if x.requires_grad], seeds)
    return [*results, *args]


def agree(fn, *args, **tolerances):
    """In results, gradients and writes to the arguments, with each program interpreted."""
    ours = partial(torch_backend._compile, TorchSettings({}, None), False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subgraphs, "compile_traced", Interpreted)
        got = _with_gradients(aot_function(fn, ours, decompositions=decompositions()), args)
    close(got, _with_gradients(fn, args), **tolerances)

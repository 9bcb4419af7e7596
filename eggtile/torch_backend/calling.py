"""Passing tensors to a program, and making tensors of its results, without copies."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from eggtile.frontends.torch.tensors import (
    DTYPES,
    as_numpy,
    hint,
    inverse,
    memory_order,
    reading_order,
    repeated_axes,
)
from eggtile.frontends.torch.tracing import Subgraph, example
from eggtile.ir.dtypes import BOOL, NDArray
from eggtile.ir.sized import all_fixed
from eggtile.program import Program

ProgramCall = Callable[[Sequence[Any]], Sequence[Any]]  # from a subgraph's inputs to its outputs
SizePlace = tuple[int, int | None]  # of a size: an input, and its axis if it is a tensor

# All of memory from address 1, to make arrays over for the length of a call. `Tensor.numpy` is
# slower, lacks bfloat16, and leaves the caller's tensor unable to be resized for good.
MEMORY = memoryview((ctypes.c_char * (sys.maxsize >> 1)).from_address(1))


def caller(
    program: Program,
    subgraph: Subgraph,
    taken: Sequence[int],
    measured: Sequence[SizePlace],
    device: Any,
) -> ProgramCall:
    examples = [example(subgraph.inputs[i]) for i in taken]
    arranged = [(n, f) for n, x in enumerate(examples) if (f := _arranger(x))]
    outputs = [*map(example, subgraph.outputs)]
    run = (_on_cpu if device.type == "cpu" else _on_gpu)(program, examples, outputs, device)

    def call(args: Sequence[Any]) -> Sequence[Any]:
        tensors = [args[i] for i in taken]
        for n, arrange in arranged:
            tensors[n] = arrange(tensors[n])
        return run(tensors, [args[i] if a is None else args[i].shape[a] for i, a in measured])

    return call


def _arranger(like: Any) -> Callable[[Any], Any] | None:
    """What gives the view of such a tensor that the program takes, unless that is the tensor."""
    order, repeated = reading_order(like), repeated_axes(like)

    def arrange(x: Any) -> Any:
        for axis in repeated:
            x = x.narrow(axis, 0, 1)
        return x.permute(order) if order else x

    return arrange if order or repeated else None


def _restoring(like: Any) -> tuple[int, ...] | None:
    order = inverse(memory_order(like))
    return None if order == tuple(range(like.ndim)) else order


_Run = Callable[[list[Any], list[int]], Sequence[Any]]


def _on_cpu(program: Program, inputs: list[Any], outputs: list[Any], device: Any) -> _Run:
    theirs = [x.dtype for x in inputs]
    ours = [DTYPES[dtype] for dtype in theirs]
    makers = [*map(_maker, outputs)]
    array, from_numpy = np.ndarray, torch.from_numpy

    def run(tensors: list[Any], sizes: list[int]) -> Sequence[Any]:
        # These keep any copies alive. An operator of the user's may not give what it promised.
        dense = [
            x if x.dtype is dtype and x.is_contiguous() else x.to(dtype).contiguous()
            for x, dtype in zip(tensors, theirs, strict=True)
        ]
        arrays: list[NDArray] = [
            array(x.shape, dtype, MEMORY, at - 1) if (at := x.data_ptr()) else _unstored(x)
            for x, dtype in zip(dense, ours, strict=True)
        ]
        results = program._launcher.run(*arrays, *[np.empty((n, 0), BOOL) for n in sizes])
        return [
            make(result) if make else from_numpy(result)
            for make, result in zip(makers, results, strict=True)
        ]

    return run


def _unstored(x: Any) -> NDArray:
    """A tensor with no memory: an empty one, or zeros that autograd did not bother to make."""
    return as_numpy(x.clone())


def _maker(like: Any) -> Callable[[NDArray], Any] | None:
    order, brain = _restoring(like), like.dtype is torch.bfloat16

    def make(result: NDArray) -> Any:
        if not result.size:  # NumPy gives it strides of its own
            return torch.empty(result.transpose(order or range(like.ndim)).shape, dtype=like.dtype)
        x = torch.from_numpy(result.view(np.int16) if brain else result)
        x = x.view(torch.bfloat16) if brain else x
        return _permuted(x, order) if order else x

    return make if order or brain or not all(map(hint, like.shape)) else None


def _permuted(x: Any, order: Sequence[int]) -> Any:
    """In place, because autograd restricts what may be done to a view."""
    shape, strides = x.shape, x.stride()
    return x.as_strided_([shape[a] for a in order], [strides[a] for a in order])


def _plain(x: Any) -> Any:
    """The runtime takes nothing that requires a gradient, nor autograd's zeros with no memory."""
    x = x if type(x) is torch.Tensor and not x.requires_grad else x.detach()
    return x if x.data_ptr() else x.clone()


def _on_gpu(program: Program, inputs: list[Any], outputs: list[Any], device: Any) -> _Run:
    orders = [*map(_restoring, outputs)]
    on_host = [x.device.type == "cpu" for x in inputs]
    specs = tuple(program.outputs.values())

    def run(tensors: list[Any], sizes: list[int]) -> Sequence[Any]:
        values = [
            as_numpy(x) if host else _plain(x) for x, host in zip(tensors, on_host, strict=True)
        ]
        values += [torch.empty((n, 0), dtype=torch.bool, device=device) for n in sizes]
        results: Sequence[Any]
        if sizes or not all(on_host):
            results = program._launcher.run(*values)
        else:  # no input says where the results belong
            results = tuple(
                torch.empty(all_fixed(spec.shape), dtype=x.dtype, device=device)
                for spec, x in zip(specs, outputs, strict=True)
            )
            program.into(results, dict(zip(program.inputs, values, strict=True)))
        return [_permuted(x, o) if o else x for x, o in zip(results, orders, strict=True)]

    return run

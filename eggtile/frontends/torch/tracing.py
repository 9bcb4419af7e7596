"""A run of ATen nodes as a `Traced` graph."""

import functools
import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx.node import map_arg

from eggtile.errors import Unsupported, written_at
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.requirements import distinct, gathering
from eggtile.frontends.statements import closed
from eggtile.frontends.torch.sizes import SYMBOLIC, SymbolicSizes
from eggtile.frontends.torch.table import decline, definition_of, to
from eggtile.frontends.torch.tensors import (
    DTYPES,
    inverse,
    memory_order,
    reading_order,
    repeated_axes,
)
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL, NDArray
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Tensor

Node = Any  # of torch.fx

# These say where and how a result is stored, as its example does.
_STORAGE = {"memory_format", "device", "layout", "pin_memory", "non_blocking"}
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep


@dataclass(frozen=True)
class Subgraph:
    """Nodes in order, with all that they read from outside, and what is read of them there.

    Symbolic numbers are not among the nodes. The inputs show the value of each symbol.
    """

    inputs: tuple[Node, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Any, ...]


@dataclass(frozen=True)
class TracedSubgraph:
    """The program takes the subgraph's inputs at `taken`, each in its `reading_order` and without
    its `repeated_axes`, and then an array of shape (n, 0) for each of `measured`. It gives the
    outputs in their `memory_order`."""

    traced: Traced
    taken: tuple[int, ...]
    measured: tuple[str, ...]  # the names that no other input shows


class Declined(Unsupported):
    """Nodes that have to run in PyTorch, each with the reason."""

    def __init__(self, reasons: dict[Node, str]) -> None:
        super().__init__("; ".join(reasons.values()))
        self.reasons = reasons


def example(node: Node) -> Any:
    """The fake tensor or symbolic number that a node gave when PyTorch traced it."""
    return node.meta.get("val")


def place(node: Node) -> str:
    return _place(node.meta.get("stack_trace") or "") or str(node.name)


@functools.lru_cache(maxsize=1024)
def _place(stack: str) -> str:
    """The innermost line outside PyTorch, or else the innermost."""
    frames = _FRAME.findall(stack)
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    return f"{os.path.basename(frames[-1][0])}:{frames[-1][1]}" if frames else ""


def trace(
    subgraph: Subgraph, sizes: SymbolicSizes, constants: Mapping[int, NDArray]
) -> TracedSubgraph:
    """`constants` has the values of some inputs, in their `reading_order`. They are not copied."""
    values: dict[Node, Any] = {}
    inputs: dict[int, Tensor] = {}
    declined: dict[Node, str] = {}
    shared = {id(array): build.constant(array) for array in constants.values()}
    with gathering() as requirements, sizes.entered():
        for i, node in enumerate(subgraph.inputs):
            if isinstance(x := example(node), torch.Tensor) and x.dtype in DTYPES:
                with written_at(place(node)):
                    if i not in constants:
                        inputs[i] = _input(node.name, x, sizes)
                    stored = shared[id(constants[i])] if i in constants else inputs[i]
                    values[node] = _as_seen(stored, x, sizes)
        for node in subgraph.nodes:
            with written_at(place(node)):
                try:
                    values[node] = _apply(node, values, sizes)
                except (TypeError, ValueError, IndexError, ArithmeticError) as error:
                    if sizes.present:  # it may do with fixed sizes
                        raise Declined({node: str(error)}) from error
                    declined[node] = str(error).removeprefix(f"{place(node)}: ")
                    values[node] = _like(example(node), sizes)
        if declined:
            raise Declined(declined)
        results = []
        for node in subgraph.outputs:
            with written_at(place(node)):
                results.append(build.transpose(read(values[node]), memory_order(example(node))))
    whole = closed(results)
    used = set(whole.tensors)
    inputs = {i: t for i, t in inputs.items() if t in used}
    shown = {n for t in inputs.values() for n in t.shape}
    measured = tuple(name for name, n in sizes.extents.items() if n not in shown)
    rulers = [build.input_(name, (sizes.extents[name], 0), BOOL) for name in measured]
    graph = whole.graph([*inputs.values(), *rulers])
    names = tuple(map(str, range(len(results))))
    traced = Traced(graph, "tuple", names, whole.checks, distinct(requirements))
    return TracedSubgraph(traced, tuple(inputs), measured)


def _shape(x: Any, sizes: SymbolicSizes) -> tuple[int, ...]:
    return tuple(extent(sizes.of(n)) for n in x.shape)


def _input(name: str, x: Any, sizes: SymbolicSizes) -> Tensor:
    shape, repeated = _shape(x, sizes), repeated_axes(x)
    stored = tuple(1 if a in repeated else shape[a] for a in reading_order(x) or range(x.ndim))
    return build.input_(name, stored, DTYPES[x.dtype])


def _as_seen(stored: Tensor, x: Any, sizes: SymbolicSizes) -> Any:
    if order := reading_order(x):
        stored = build.transpose(stored, inverse(order))
    return new_array(build.broadcast(stored, _shape(x, sizes)))


def _like(x: Any, sizes: SymbolicSizes) -> Any:
    if isinstance(x, list | tuple):
        return [_like(item, sizes) for item in x]
    if not isinstance(x, torch.Tensor):
        return None
    return new_array(build.full(_shape(x, sizes), 0, DTYPES[x.dtype]))


def _apply(node: Node, values: Mapping[Node, Any], sizes: SymbolicSizes) -> Any:
    def value(operand: Node) -> Any:
        return sizes.of(x) if isinstance(x := example(operand), SYMBOLIC) else values[operand]

    if node.target is operator.getitem:
        return values[node.args[0]][node.args[1]]
    definition, expected = definition_of(node.target), example(node)
    assert definition is not None
    kwargs = {k: map_arg(v, value) for k, v in node.kwargs.items() if k not in _STORAGE}
    if "like" in definition.parameters:
        kwargs["like"] = _like(expected, sizes)
    if "examples" in definition.parameters:
        kwargs["examples"] = map_arg(node.args, example)
    with np.errstate(all="ignore"):
        result = definition.function(*map_arg(node.args, value), **kwargs)
        if isinstance(expected, torch.Tensor):
            return _conformed(result, expected, sizes)
        # An item's own example may be there when the whole's is not.
        items = {user.args[1]: example(user) for user in node.users if user.users}
        return [
            _conformed(result[i], items[i], sizes) if items.get(i) is not None else None
            for i in range(len(expected))
        ]


def _conformed(result: Any, expected: Any, sizes: SymbolicSizes) -> Any:
    result = to(result() if callable(result) else result, DTYPES[expected.dtype])
    if [*map(sizes.now, result._shape)] != [*map(sizes.now, expected.shape)]:
        decline(f"a result of shape {tuple(expected.shape)}")
    return result


def tensors_in(value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return [x for item in value for x in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []

"""A graph as JSON-able data. The values of its constants are kept apart.

Saved programs hold this form, so every later release must read the names and fields of today's ops.
"""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, get_args

import numpy as np

from eggtile.errors import InvalidValue, Unsupported
from eggtile.ir import library
from eggtile.ir import tensor as ir
from eggtile.ir.build import require_fits
from eggtile.ir.dims import Atom, Dim, Local, Nearest, Polynomial, Quotient, bounded, polynomial
from eggtile.ir.dtypes import BY_NAME, DType, NDArray
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import IndexMap, Shape
from eggtile.ir.plateaus import plateaus
from eggtile.ir.sized import Extent, all_fixed, dim_of, varies
from eggtile.ir.tensor import Tensor

_RECORDS = {
    cls.__name__: cls
    for cls in (*get_args(ir.Op), IndexMap, library.LibraryCall, *get_args(library.Term))
    if cls not in (ir.Constant, ir.CustomCall)
}
_CONSTANT: dict[str, Any] = {"Constant": {}}


def constant_values(graph: Graph) -> list[NDArray]:
    return [t.op.value for t in graph.tensors if isinstance(t.op, ir.Constant)]


def with_constants(graph: Graph, values: Iterable[NDArray]) -> Graph:
    """The graph with these values for its constants, in order."""
    return _replacing(graph, (ir.Constant(value, plateaus(value)) for value in values))


def _replacing(graph: Graph, constants: Iterable[ir.Constant]) -> Graph:
    if not graph.constants:
        return graph
    ops = dict(zip(graph.constants, constants, strict=True))
    new: dict[Tensor, Tensor] = {}
    for t in graph.tensors:
        new[t] = Tensor(ops.get(t, t.op), tuple(new[a] for a in t.args), t.shape, t.dtype, t.line)
    inputs, outputs = (tuple(new[t] for t in part) for part in (graph.inputs, graph.outputs))
    return Graph(inputs, outputs, tuple(new.values()))


def strip_constants(graph: Graph) -> Graph:
    """The graph with zeros, which take no memory, for its constants. The compiler needs only their
    types and their plateaus."""
    constants = ((t, t.op) for t in graph.tensors if isinstance(t.op, ir.Constant))
    return _replacing(graph, (replace(op, value=_zeros(t.shape, t.dtype)) for t, op in constants))


def _zeros(shape: Shape, dtype: DType) -> NDArray:
    return np.broadcast_to(np.zeros((), dtype), all_fixed(shape))


def to_data(graph: Graph) -> dict[str, Any]:
    index = {t: i for i, t in enumerate(graph.tensors)}
    return {
        "tensors": [
            [_encode(t.op), [index[a] for a in t.args], _encode(t.shape), t.dtype.name, t.line]
            for t in graph.tensors
        ],
        "inputs": [index[t] for t in graph.inputs],
        "outputs": [index[t] for t in graph.outputs],
    }


def from_data(data: dict[str, Any]) -> Graph:
    """The graph that `to_data` was given, its constants stripped. Types are not checked."""
    tensors: list[Tensor] = []
    try:
        for op, args, shape, dtype, line in data["tensors"]:
            operands = tuple(tensors[i] for i in args)
            shape, dtype = _decode(shape), BY_NAME[dtype]
            require_fits(shape)
            op = ir.Constant(_zeros(shape, dtype)) if op == _CONSTANT else _decode(op)
            tensors.append(Tensor(op, operands, shape, dtype, line))
        inputs, outputs = (tuple(tensors[i] for i in data[k]) for k in ("inputs", "outputs"))
    except Unsupported:  # it is over a limit
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidValue(f"not a serialised graph: {error!r}") from None
    return Graph(inputs, outputs, tuple(tensors))


def extent_to_data(extent: Extent) -> Any:
    """An int, or {"sum": [[coefficient, factor, ...], ...]}, where a factor is a name, the pair
    [dividend, divisor], or {"local": name, "most": extent or null}."""
    if not isinstance(extent := dim_of(extent), Dim):
        return int(extent)
    return {"sum": [[c, *map(_atom_to_data, atoms)] for atoms, c in extent.terms]}


def _atom_to_data(atom: Atom) -> Any:
    if isinstance(atom, Nearest):  # which only machine code asks for
        return {"of": extent_to_data(atom.of), "floating": atom.floating}
    if isinstance(atom, Local):
        most = None if atom.most is None else extent_to_data(atom.most)
        return {"local": str(atom), "most": most}
    return atom if isinstance(atom, str) else [*map(extent_to_data, atom)]


def extent_from_data(data: Any) -> Polynomial:
    def atom(factor: Any) -> Atom:
        if isinstance(factor, str):
            return factor
        if isinstance(factor, dict) and "local" in factor:
            return _local_from_data(factor)
        if isinstance(factor, dict):
            return Nearest(extent_from_data(factor["of"]), factor["floating"])
        return bounded(Quotient(*map(extent_from_data, factor)))

    if not isinstance(data, dict):
        return int(data)
    return polynomial((tuple(map(atom, factors)), int(c)) for c, *factors in data["sum"])


def _local_from_data(data: dict[str, Any]) -> Local:
    return Local(data["local"], None if data["most"] is None else extent_from_data(data["most"]))


def _encode(value: Any) -> Any:
    if isinstance(value, Local):
        return _atom_to_data(value)
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if varies(value):
        return extent_to_data(value)
    if isinstance(value, ir.Constant):
        return _CONSTANT
    if (name := type(value).__name__) in _RECORDS:
        saved = (f.name for f in fields(value) if f.metadata.get("saved", True))
        return {name: {field: _encode(getattr(value, field)) for field in saved}}
    return value if value is None or isinstance(value, str | bool) else int(value)


def _decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(_decode(item) for item in data)
    if isinstance(data, dict) and "sum" in data:
        return extent_from_data(data)
    if isinstance(data, dict) and "local" in data:
        return _local_from_data(data)
    if isinstance(data, dict):
        ((name, values),) = data.items()
        return _RECORDS[name](**{field: _decode(values[field]) for field in values})
    return data

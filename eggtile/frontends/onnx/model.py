"""A model as a whole: its inputs, their dimensions, and its outputs as expressions."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located, written_at
from eggtile.frontends.declarations import parse
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import Origin
from eggtile.frontends.numpy.arrays.operands import as_array, new_array, read
from eggtile.frontends.numpy.tracing.expressions import tensor
from eggtile.frontends.onnx import graphs
from eggtile.frontends.onnx.agreement import RelationFound
from eggtile.frontends.onnx.files import dtype_of, open_model
from eggtile.frontends.onnx.known import Attempt, NeedsUnrolling, attempting
from eggtile.frontends.onnx.obstacles import HIDDEN, Obstacles
from eggtile.frontends.requirements import distinct, gathering
from eggtile.ir.dims import Polynomial, evaluate, named, names
from eggtile.ir.dtypes import DType, NDArray
from eggtile.ir.tensor import Tensor

_UNNAMED = ("", "?", "None", "none", "-1")  # what exporters write where they have no name


@dataclass(frozen=True)
class ModelInput:
    """A str in `shape` is a dimension's name. A model need not say even how many axes there are."""

    dtype: DType
    shape: tuple[int | str, ...] | None


class Model:
    """A model that can be traced many times, and reads each weight once."""

    def __init__(self, model: Any, dims: Mapping[str, int | str] | None = None) -> None:
        """`dims` only keeps an error from asking for what the caller is going to pin."""
        self.source = open_model(model)
        self.dimensions: dict[str, str] = {}  # each name as the model spells it, and as we do
        self._weights: dict[int, tuple[Any, Tensor]] = {}
        graph = self.source.proto.graph
        self.outputs: list[str] = [value.name for value in graph.output]
        self._spelled = {n.dim_param for v in graph.input for n in v.type.tensor_type.shape.dim}
        self.inputs: dict[str, ModelInput] = {}
        constants = graphs.initializers(graph)
        self._given = [v for v in graph.input if v.name not in constants]
        obstacles = Obstacles(self.source.name)
        with written_at(self.source.name):
            with obstacles.noting():
                _require_operators(self.source.proto)
            for value in self._given:
                with obstacles.noting():
                    self.inputs[value.name] = self._input(value)
        self._refusals = obstacles.found
        if self._refusals:  # no call can help, so it only remains to find the other obstacles
            self.trace_with(self._declared_shapes(dims), {})

    def _input(self, value: Any) -> ModelInput:
        if not value.type.HasField("tensor_type"):
            raise Unsupported(located(f"the input {value.name!r} is no tensor, and has to be one"))
        declared = value.type.tensor_type
        shape = tuple(
            self._extent(n, f"{value.name}_{a}") for a, n in enumerate(declared.shape.dim)
        )
        dtype = dtype_of(declared.elem_type, f"the input {value.name!r}")
        return ModelInput(dtype, shape if declared.HasField("shape") else None)

    def _extent(self, dim: Any, otherwise: str) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return int(dim.dim_value)
        spelled = str(dim.dim_param)
        if spelled in _UNNAMED:
            spelled = otherwise
            while spelled in self._spelled or spelled in self.dimensions:
                spelled += "_"
        if spelled not in self.dimensions:
            name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", spelled))
            name = name if name.isidentifier() else "_" + re.sub(r"\W", "_", name, flags=re.A)
            taken = {*self.dimensions.values(), *self._spelled - {spelled}}
            while keyword.iskeyword(name) or name in taken:
                name += "_"
            self.dimensions[spelled] = name
        return self.dimensions[spelled]

    def check(self, name: str, shape: Sequence[Any]) -> None:
        """That an input may have this shape."""
        declared = self.inputs[name].shape
        if declared is not None and (
            len(declared) != len(shape)
            or any(isinstance(n, int) and n != m for n, m in zip(declared, shape, strict=True))
        ):
            wanted = ", ".join(map(str, declared))
            raise InvalidValue(located(f"input {name!r} must have shape ({wanted}), not {shape}"))

    def shapes(self, dims: Mapping[str, int | str] | None) -> dict[str, list[Polynomial]]:
        """Each input's shape, with these dimensions pinned."""
        found = self._declared_shapes(dims)
        if shapeless := [repr(name) for name in self.inputs if name not in found]:
            raise Unsupported(
                f"{self.source.name}: the input {' and '.join(shapeless)} has no shape. Give it "
                "one in the model, or use eggtile.onnx_backend, which compiles for each shape."
            )
        return found

    def _declared_shapes(self, dims: Mapping[str, int | str] | None) -> dict[str, list[Polynomial]]:
        pins = self._pins({} if dims is None else dims)
        return {
            name: [pins.get(n, named(n)) if isinstance(n, str) else n for n in declared.shape]
            for name, declared in self.inputs.items()
            if declared.shape is not None
        }

    def _pins(self, dims: Any) -> dict[str, Polynomial]:
        if not isinstance(dims, Mapping):
            raise InvalidType(located(f'dims maps names to sizes, as in {{"n": 8}}; not {dims!r}'))
        pins: dict[str, Polynomial] = {}
        for key, given in dims.items():
            if (name := str(self.dimensions.get(key, key))) not in self.dimensions.values():
                listed = ", ".join(map(repr, self.dimensions)) or "no named dimensions"
                raise InvalidValue(located(f"dims names {key!r}, but the model has {listed}"))
            if isinstance(given, bool) or not isinstance(given, Integral | str):
                raise InvalidType(located(f"dims[{key!r}] must be an int or a str, not {given!r}"))
            pins[name] = parse(given) if isinstance(given, str) else int(given)
            if isinstance(pins[name], int) and pins[name] < 0:
                raise InvalidValue(located(f"dims[{key!r}] cannot be negative, and is {given}"))
        return {name: _replaced(n, pins) for name, n in pins.items()}

    def trace(self, dims: Mapping[str, int | str] | None = None) -> dict[str, Array]:
        return self.trace_with(self.shapes(dims), {})

    def trace_with(
        self,
        shapes: Mapping[str, Sequence[Polynomial]],
        constants: Mapping[str, NDArray],
        by_value: bool = False,
    ) -> dict[str, Array]:
        """The outputs, for inputs of these shapes. Those in `constants` are no inputs.

        With `by_value` it asks for each input that decides a shape, as it does for an axis.
        """
        attempt = Attempt(by_value=by_value)
        while True:
            try:
                with written_at(self.source.name), np.errstate(all="ignore"), attempting(attempt):
                    return self._outputs(shapes, constants)
            except NeedsUnrolling as need:
                attempt = replace(attempt, unrolled=attempt.unrolled | need.places)
            except RelationFound as related:
                order = [m for s in shapes.values() for n in s for m in sorted(names(n))]
                name = max(related.solutions, key=order.index)  # the first to be named stays
                pin = {name: related.solutions[name]}
                shapes = {key: [_replaced(n, pin) for n in s] for key, s in shapes.items()}

    def _outputs(
        self, shapes: Mapping[str, Sequence[Any]], constants: Mapping[str, NDArray]
    ) -> dict[str, Array]:
        inputs = {
            name: tensor(name, shapes[name], declared.dtype)
            for name, declared in self.inputs.items()
            if name in shapes and name not in constants
        }
        given = inputs | {name: as_array(x) for name, x in constants.items()}
        proto, obstacles = self.source.proto, Obstacles(self.source.name, self._refusals)
        scope = graphs.Scope(self.source, graphs.opsets(proto), self._weights, obstacles=obstacles)
        results: list[Any] = []
        with gathering() as found, obstacles.noting():
            arguments = (given.get(value.name, HIDDEN) for value in self._given)
            results = graphs.GraphFunction(proto.graph, scope)(*arguments)
        obstacles.found += (
            Unsupported(located(f"the output {name!r} is no tensor, and has to be one"))
            for name, y in zip(self.outputs, results, strict=False)
            if y is not HIDDEN and not isinstance(y, Array)
        )
        obstacles.refuse()
        parents = tuple(x._place.buffer.origin for x in inputs.values())
        origin, outputs = Origin(parents, requirements=distinct(found)), {}
        for name, y in zip(self.outputs, results, strict=True):
            outputs[name] = new_array(read(y))
            outputs[name]._place.buffer.origin = origin
        return outputs


def _require_operators(proto: Any) -> None:
    if lacking := Counter(graphs.unsupported(proto)):
        listed = ", ".join(f"{op} ({n})" for op, n in sorted(lacking.items()))
        raise Unsupported(
            located(
                f"these operators, in so many nodes, are not supported: {listed}. "
                "Export the model without them; docs/guides/onnx.md lists what there is."
            )
        )


def _replaced(n: Polynomial, pins: Mapping[str, Polynomial]) -> Polynomial:
    made: Polynomial = evaluate(n, {name: pins.get(name, named(name)) for name in names(n)})
    return made

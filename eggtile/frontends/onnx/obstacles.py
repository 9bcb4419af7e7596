"""Everything that keeps a model from being imported, for one error to list.

The import goes on past a node that it cannot take. That node's results become *stand-ins*, of the
types that onnx infers or the model declares. A result with no such type is `HIDDEN`, and so are
those of the nodes that read it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import onnx

from eggtile.errors import Error, Unsupported
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.onnx.decided import clamped
from eggtile.frontends.onnx.files import dtype_of, type_of
from eggtile.frontends.onnx.known import NeedsInputs, NotKnown
from eggtile.frontends.statements import needs
from eggtile.ir import build
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import postorder
from eggtile.ir.tensor import Input

HIDDEN = object()

_STAND_IN = "a result that could not be imported"
_NAMED = 3  # places, of those that share a reason


class Hidden(Exception):
    """A node reads a value that is `HIDDEN`."""


class Obstacles:
    def __init__(self, model: str, found: Iterable[Error] = ()) -> None:
        self.model, self.found, self.unseen = model, [*found], 0

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Goes on after an error."""
        try:
            yield
        except Error as error:
            self.found.append(error)

    def note(self, error: Error | Hidden, inputs: Sequence[Any]) -> None:
        """A node's failure, unless a stand-in may be to blame."""
        if isinstance(error, NeedsInputs):
            is_real = _STAND_IN not in error.inputs
        else:
            is_about_node = isinstance(error, Unsupported) and not isinstance(error, NotKnown)
            is_real = is_about_node or not _depend_on_stand_in(inputs)
        if isinstance(error, Error) and is_real:
            self.found.append(error)
        else:
            self.unseen += 1

    def refuse(self) -> None:
        """Raise one error for all of them, if there are any."""
        if not self.found:
            return
        if len(self.found) == 1 and not self.unseen:
            raise self.found[0]
        lines = [*self._lines()]
        if self.unseen:
            lines.append(f"Nodes that follow from those, and so were not checked: {self.unseen}")
        kinds = {type(error) for error in self.found}
        if kinds == {NotKnown, NeedsInputs}:
            kinds = {NeedsInputs}
        kind = kinds.pop() if len(kinds) == 1 else Unsupported
        error = kind("\n  ".join([f"{self.model} cannot be imported:", *lines]))
        if isinstance(error, NeedsInputs):
            error.inputs = frozenset().union(*(getattr(e, "inputs", ()) for e in self.found))
        raise error

    def _lines(self) -> Iterator[str]:
        places: dict[str, dict[str, None]] = defaultdict(dict)
        for error in self.found:
            place, _, reason = str(error).removeprefix(self.model).partition(": ")
            places[reason][place.removeprefix(":")] = None
        for reason, (*at,) in places.items():
            more = f" and {len(at) - _NAMED} more" if len(at) > _NAMED else ""
            yield f"{', '.join(at[:_NAMED])}{more}: {reason}".removeprefix(": ")


def _depend_on_stand_in(values: Sequence[Any]) -> bool:
    tensors = postorder([read(x) for x in values if isinstance(x, Array)], needs)
    return any(t.op == Input(_STAND_IN) for t in tensors)


def stand_ins(
    node: Any, inputs: Sequence[Any], opset: int, declared: Mapping[str, Any]
) -> dict[str, Any]:
    """For the node's outputs. `declared` has the model's types, by name."""
    inferred = {}
    if not any(x is HIDDEN for x in inputs):
        types = {name: type_of(x) for name, x in zip(node.input, inputs, strict=True)}
        with suppress(Exception):  # onnx has many ways to say that it cannot tell
            schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types)
    named = {str(n): n for x in inputs if isinstance(x, Array) for n in x._shape}
    made = {}
    for name in node.output:
        tried = (_stand_in(t[name], named) for t in (inferred, declared) if name in t)
        made[name] = next((x for x in tried if x is not HIDDEN), HIDDEN)
    return made


def _stand_in(declared: Any, named: Mapping[str, Any]) -> Any:
    def extent(dim: Any) -> Any:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if dim.dim_param in named:
            return named[dim.dim_param]
        return clamped(new_array(build.input_(_STAND_IN, (), INT64)))

    if declared.tensor_type.HasField("shape"):
        with suppress(Error):
            shape = tuple(map(extent, declared.tensor_type.shape.dim))
            dtype = dtype_of(declared.tensor_type.elem_type, "a result")
            return new_array(build.input_(_STAND_IN, shape, dtype))
    return HIDDEN

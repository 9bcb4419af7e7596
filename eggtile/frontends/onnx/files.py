"""Models and their weights, read so that each weight goes from its file straight to its array."""

import math
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from eggtile.errors import InvalidType, InvalidValue, OutOfMemory, Unsupported, located
from eggtile.ir.dtypes import BY_NAME, DType, NDArray

_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}
_BIG = 4096  # bytes of a message that is worth looking into
_RAW_DATA = 9
_ITSELF = "\0"  # the location of a weight that was left in the model's own file

# The way to the tensors: for each kind of message, the kinds of its fields by their numbers.
_FIELDS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


def dtype_of(code: int | str, what: str) -> DType:
    """An element type, by its number or, as Cast has it before opset 6, by its name."""
    codes = onnx.TensorProto.DataType
    name = codes.Name(int(code)) if code in codes.values() else str(code)
    if (dtype := BY_NAME.get(_NAMES.get(name, name.lower()))) is None:
        raise Unsupported(
            located(f"{what} has the element type {name}, which is not one of {', '.join(BY_NAME)}")
        )
    return dtype


def type_of(x: Any) -> Any:
    """The `TypeProto` of a traced array or of a sequence of them. Otherwise it is empty."""
    if isinstance(x, Sequence):
        return helper.make_sequence_type_proto(type_of(x[0] if x else None))
    if not hasattr(x, "_shape"):
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else str(n) for n in x._shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


@dataclass(frozen=True)
class ModelSource:
    """A model, and the file that it is from, if any."""

    proto: Any
    path: Path | None

    @property
    def name(self) -> str:
        return self.path.name if self.path else "model"

    @cached_property
    def declared(self) -> dict[str, Any]:
        """The types that the model gives for the values of its main graph."""
        graph = self.proto.graph
        return {value.name: value.type for value in (*graph.value_info, *graph.output)}

    def array(self, tensor: Any) -> NDArray:
        """The values of a `TensorProto` or a sparse one, in memory that nothing else writes to."""
        what = f"the tensor {getattr(tensor, 'name', '')!r}"
        try:
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._dense(tensor)
            dtype = dtype_of(tensor.data_type, what)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(tensor, dtype, what)
            if tensor.HasField("raw_data"):
                return np.frombuffer(tensor.raw_data, dtype).reshape(tuple(tensor.dims))
            return np.asarray(numpy_helper.to_array(tensor)).view(dtype)
        except (InvalidValue, OutOfMemory):
            raise
        except (ValueError, IndexError, OverflowError) as error:
            raise InvalidValue(located(f"{what} is damaged: {error}")) from None
        except MemoryError:
            raise OutOfMemory(located(f"there is no memory for {what}")) from None

    def _dense(self, sparse: Any) -> NDArray:
        values, at = self.array(sparse.values), self.array(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        np.put(
            dense, at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), dense.shape), values
        )
        return dense

    def _external(self, tensor: Any, dtype: DType, what: str) -> NDArray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._file(entries.get("location", ""), what)
        offset, count = int(entries.get("offset") or 0), math.prod(tensor.dims)
        needed = count * dtype.itemsize
        try:
            held = min(file.stat().st_size - offset, int(entries.get("length") or needed))
            if held < needed or offset < 0 or count < 0:
                raise ValueError(f"it takes {needed} bytes, and {file.name} has {max(held, 0)}")
            raw = np.fromfile(file, np.uint8, needed, offset=offset)
        except OSError as error:
            reason = f"{what} is in {file}, which cannot be read: {error.strerror}"
            raise InvalidValue(located(reason)) from None
        return raw.view(dtype).reshape(tuple(tensor.dims))

    def _file(self, location: str, what: str) -> Path:
        if self.path is None:
            raise InvalidValue(
                located(
                    f"{what} is in the file {location!r}, and a ModelProto does not say in which "
                    "folder. Give the model's path, or load it with its external data."
                )
            )
        if location == _ITSELF:
            return self.path
        # A download cache links a model and its weights alike to files in one other folder.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        file = (self.path.parent / location).resolve()
        outside = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == ".."
        if outside or not any(map(file.is_relative_to, folders)):
            raise InvalidValue(
                located(f"{what} is in {location!r}, outside the model's folder. Move it there.")
            )
        return file


def open_model(model: Any) -> ModelSource:
    if isinstance(model, onnx.ModelProto):
        source = ModelSource(model, None)
    elif isinstance(model, str | os.PathLike):
        path = Path(os.fsdecode(model))
        source = ModelSource(_parse(path), path.absolute())
    else:
        kind = type(model).__name__
        raise InvalidType(located(f"an ONNX model is a path or a ModelProto, not a {kind}"))
    if not source.proto.graph.output:
        raise InvalidValue(f"{source.name} is not an ONNX model with a graph that has outputs")
    return source


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return onnx.ModelProto.FromString(_without_weights(data, 0, len(data), "model"))
    except OSError as error:
        raise InvalidValue(f"cannot read {path}: {error.strerror}") from None
    except (DecodeError, ValueError, IndexError, RecursionError):
        raise InvalidValue(f"{path} is not an ONNX model, or is damaged or cut short") from None


def _without_weights(data: mmap.mmap, at: int, end: int, kind: str) -> bytes:
    """A protobuf message, with each big tensor's bytes replaced by where they are.

    The library would parse them into one copy, and hand them out as a second.
    """
    parts: list[bytes] = []
    while at < end:
        start = at
        key, body = _varint(data, at)
        field, wire = divmod(key, 8)
        if wire not in (0, 1, 2, 5) or not field:
            raise ValueError
        if wire in (1, 5):
            at = body + (8 if wire == 1 else 4)
        else:
            length, body = _varint(data, body)
            at = body + (length if wire == 2 else 0)
        if at > end:
            raise ValueError
        if at - body > _BIG and (kind, field) == ("tensor", _RAW_DATA):
            place = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
            for name, value in ("location", _ITSELF), ("offset", body), ("length", at - body):
                place.external_data.add(key=name, value=str(value))
            # It goes last, to override a `data_location` that says the bytes are here.
            rest = _without_weights(data, at, end, kind)
            return b"".join([*parts, rest, place.SerializeToString()])
        if at - body > _BIG and field in _FIELDS[kind]:
            inner = _without_weights(data, body, at, _FIELDS[kind][field])
            parts += [_encoded(key), _encoded(len(inner)), inner]
        else:
            parts.append(data[start:at])
    return b"".join(parts)


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for n in range(10):
        value |= (data[at + n] & 127) << 7 * n
        if data[at + n] < 128:
            return value, at + n + 1
    raise ValueError


def _encoded(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + _encoded(n >> 7)

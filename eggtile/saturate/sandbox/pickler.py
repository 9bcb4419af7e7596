"""Pickles that carry tensors between two processes, and back again as the objects that they were.

Each end numbers the tensors that have passed, so none is sent twice, and pickling does not recurse
on a graph's depth.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from eggtile.ir import tensor as ir
from eggtile.ir.custom import CustomOp
from eggtile.ir.graph import postorder
from eggtile.ir.tensor import Tensor


class GraphPickler:
    """One end of one conversation.

    The values of constants and the functions of operations stay at the end that has them. The other
    gets zeros of the same type, and what its `remote` makes of an operation's number, name and
    arity.
    """

    def __init__(self, remote: Callable[..., object] | None = None) -> None:
        self.remote = remote
        self.objects: list[Any] = []  # in the same order at both ends
        self._numbers: dict[int, int] = {}  # by id

    def dumps(self, value: object) -> bytes:
        pickler = cloudpickle.Pickler(file := io.BytesIO())
        pickler.persistent_id = self._send
        pickler.dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(data))
        unpickler.persistent_load = self._receive  # type: ignore[method-assign]
        return unpickler.load()

    def _note(self, value: object) -> int:
        self._numbers[id(value)] = len(self.objects)
        self.objects.append(value)
        return len(self.objects) - 1

    def _send(self, value: object) -> tuple[list[Any], int] | None:
        """The records that the other end lacks, and the value's number."""
        if id(value) in self._numbers:
            return [], self._numbers[id(value)]
        if not isinstance(value, Tensor | CustomOp):
            return None
        records = []
        for new in postorder([value], lambda v: () if id(v) in self._numbers else self._parts(v)):
            if id(new) not in self._numbers:
                records.append(self._record(new))
                self._note(new)
        return records, self._numbers[id(value)]

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """What must be sent before it."""
        if not isinstance(value, Tensor):
            return ()
        match value.op:
            case ir.Weight(recipe):
                return (recipe,)
            case ir.CustomCall(operation):
                return (operation, *value.args)
            case ir.Constant():  # tensors are equal if they share this
                return (value.op,)
        return value.args

    def _record(self, value: Any) -> tuple[Any, ...]:
        """What `_receive` needs to make the value again, as a tuple that starts with its kind."""
        match value:
            case ir.Constant(array, plateaus):
                sent = array if self.remote else None
                return "constant", array.shape, array.dtype, sent, plateaus
            case Tensor(op, args, shape, dtype, line):
                operands = [self._numbers[id(a)] for a in args]
                return "tensor", self._plain(op), operands, shape, dtype, line
        return "operation", value.name, value._arity

    def _plain(self, op: ir.Op) -> Any:
        """With numbers for its parts, as a record is read before those beside it are noted."""
        match op:
            case ir.Constant():
                return "constant", self._numbers[id(op)]
            case ir.Weight(recipe):
                return "weight", self._numbers[id(recipe)]
            case ir.CustomCall(operation, result, epilogue):
                return "call", self._numbers[id(operation)], result, epilogue
        return op

    def _receive(self, sent: tuple[list[Any], int]) -> Any:
        records, number = sent
        for record in records:
            match record:
                case "constant", shape, dtype, array, plateaus:
                    zeros = np.broadcast_to(np.zeros((), dtype), shape)
                    self._note(ir.Constant(zeros if array is None else array, plateaus))
                case "tensor", op, operands, shape, dtype, line:
                    args = tuple(self.objects[number] for number in operands)
                    self._note(Tensor(self._op(op), args, shape, dtype, line))
                case "operation", name, arity:
                    assert self.remote
                    self._note(self.remote(len(self.objects), name, arity))
        return self.objects[number]

    def _op(self, plain: Any) -> Any:
        match plain:
            case "constant", number:
                return self.objects[number]
            case "weight", number:
                return ir.Weight(self.objects[number])
            case "call", number, result, epilogue:
                return ir.CustomCall(self.objects[number], result, epilogue)
        return plain

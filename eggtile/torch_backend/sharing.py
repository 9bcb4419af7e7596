"""One copy of each packed weight, however many programs use it.

A model has a program for its prompt, for its steps, and perhaps for several sizes of each.
"""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from weakref import WeakValueDictionary

from eggtile.ir.dtypes import NDArray
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.tensor import Input, Tensor
from eggtile.runtime.weights import Weights

_BUFFERS: WeakValueDictionary[str, NDArray] = WeakValueDictionary()


class SharedWeights(Weights):
    """It keeps its constants, which are the module's own memory.

    `labels` is by the ids of constants: equal labels mean equal values.
    """

    def __init__(self, constants: list[NDArray], labels: Mapping[int, str]) -> None:
        self._constants = constants
        self._labels = [labels.get(id(x)) or uuid.uuid4().hex for x in constants]

    def constants(self) -> Iterable[NDArray]:
        return self._constants

    def prepare(self, recipes: Graph) -> tuple[NDArray, ...]:
        keys = [*map(self._key, recipes.outputs)]
        found = {key: x for key in keys if (x := _BUFFERS.get(key)) is not None}
        new = {key: t for key, t in zip(keys, recipes.outputs, strict=True) if key not in found}
        made = Weights(self._constants).prepare(Graph.of(recipes.inputs, [*new.values()]))
        found.update(zip(new, made, strict=True))
        _BUFFERS.update(found)
        return tuple(found[key] for key in keys)

    def _constant(self, name: str) -> NDArray:
        return self._constants[int(name)]

    def _key(self, recipe: Tensor) -> str:
        """Its text, with a label in place of each constant's number."""
        new: dict[Tensor, Tensor] = {}
        for t in postorder([recipe], lambda t: t.args):
            op = Input(self._labels[int(t.op.name)]) if isinstance(t.op, Input) else t.op
            new[t] = replace(t, op=op, args=tuple(new[a] for a in t.args))
        return str(Graph.of([], [new[recipe]]))

"""The buffer that holds each stored tensor."""

import math

from eggtile.extract.schedule import Plan
from eggtile.ir import build
from eggtile.ir.indexmap import Shape
from eggtile.ir.tensor import Tensor, Weight
from eggtile.tiles.program import Buffer


class Buffers:
    def __init__(self, plan: Plan) -> None:
        graph = self._graph = plan.graph
        self._homes = plan.homes
        self.inputs = tuple(
            Buffer(f"input{n}", "input", t.dtype, t.size, n) for n, t in enumerate(graph.inputs)
        )
        self.outputs = tuple(
            Buffer(f"output{n}", "output", t.dtype, t.size, n) for n, t in enumerate(graph.outputs)
        )
        self._known: dict[object, Buffer] = {
            **dict(zip(graph.inputs, self.inputs, strict=True)),
            **dict(enumerate(self.outputs)),
        }

    def of(self, what: Tensor | int) -> Buffer:
        """A stored tensor's buffer, or an output's."""
        path = []
        while what not in self._known:
            assert isinstance(what, Tensor)
            path.append(what)
            if what in self._homes:
                what = self._homes[what]
            elif build.is_reshape(what):
                what = what.args[0]
            elif isinstance(what.op, Weight):
                self._known[what] = self._weight(what.op.recipe)
            else:
                name = f"{what.name}{len(self._known)}"
                self._known[what] = Buffer(name, "shared", what.dtype, what.size)
        self._known |= dict.fromkeys(path, self._known[what])
        return self._known[what]

    def shape(self, what: Tensor | int) -> Shape:
        return (self._graph.outputs[what] if isinstance(what, int) else what).shape

    def panels(self, weight: Tensor, turned: bool, depth: int, width: int) -> tuple[Buffer, Shape]:
        """The weight's matrices cut in panels, in the order that a product reads them, and the
        shape of that: (stack..., block of `depth` rows, panel of `width` columns, row, column)."""
        assert isinstance(weight.op, Weight)
        t, rank = weight.op.recipe, weight.rank
        if turned:
            t = build.transpose(t, [*range(rank - 2), rank - 1, rank - 2])
        *stack, k, n = t.shape
        count, blocks, panels = math.prod(stack), math.ceil(k / depth), math.ceil(n / width)
        key = (weight, turned, depth, width)
        if key not in self._known:
            zeros = build.full((*stack, blocks * depth, panels * width), 0, t.dtype)
            cut = build.reshape(
                build.update(zeros, t, [0] * rank), (count, blocks, depth, panels, width)
            )
            self._known[key] = self._weight(build.transpose(cut, [0, 1, 3, 2, 4]))
        return self._known[key], (*stack, blocks, panels, depth, width)

    def _weight(self, recipe: Tensor) -> Buffer:
        return Buffer(f"weight{len(self._known)}", "weight", recipe.dtype, recipe.size, 0, recipe)

"""The buffer that holds each stored tensor.

It takes a `Plan`, and makes each `Buffer` when it is first asked for. Tensors may share one: a
reshape lies in its operand's buffer, and the plan may give a tensor a *home* in another's. So for
`(x @ y).reshape(-1)`, the product and its reshape are both in `output0`. A donated input lies
in its output's buffer from the start.
"""

import math
from dataclasses import replace
from typing import Literal

from eggtile.extract.schedule import Plan
from eggtile.ir import build
from eggtile.ir.indexmap import Shape
from eggtile.ir.sized import all_fixed
from eggtile.ir.strides import Strided, strided_inputs
from eggtile.ir.tensor import Tensor, Weight
from eggtile.tiles.program import Buffer


class Buffers:
    def __init__(self, plan: Plan) -> None:
        graph = self._graph = plan.graph
        self._homes = plan.homes
        strided = strided_inputs(graph, plan.strides)
        of_donors = {n: strided.get(graph.inputs[i]) for n, i in plan.donated}
        self.inputs = tuple(
            _given("input", n, t, strided.get(t)) for n, t in enumerate(graph.inputs)
        )
        self.outputs = tuple(
            _given("output", n, t, of_donors.get(n)) for n, t in enumerate(graph.outputs)
        )
        self._known: dict[object, Buffer] = {
            **dict(zip(graph.inputs, self.inputs, strict=True)),
            **dict(enumerate(self.outputs)),
            **{graph.inputs[i]: self.outputs[n] for n, i in plan.donated},
        }

    def of(self, what: Tensor | int) -> Buffer:
        """A stored tensor's buffer, or an output's."""
        path = []  # the tensors that turn out to lie in the same buffer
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
                self._known[what] = Buffer(name, "intermediate", what.dtype, what.size, what)
        self._known |= dict.fromkeys(path, self._known[what])
        return self._known[what]

    def shape(self, what: Tensor | int) -> Shape:
        return (self._graph.outputs[what] if isinstance(what, int) else what).shape

    def panels(self, weight: Tensor, turned: bool, width: int, group: int) -> tuple[Buffer, Shape]:
        """The weight's matrices cut in panels of `width` columns, and the shape of that:
        (stack..., panel, row, column), but that each `group` rows are interleaved. If it is
        `turned`, they are transposed first."""
        assert isinstance(weight.op, Weight)
        t, rank = weight.op.recipe, weight.rank
        if turned:
            t = build.transpose(t, [*range(rank - 2), rank - 1, rank - 2])
        *stack, k, n = all_fixed(t.shape)
        panels, key = math.ceil(n / width), (weight, turned, width, group)
        k += -k % group
        if key not in self._known:
            zeros = build.full((*stack, k, panels * width), 0, t.dtype)
            whole = build.update(zeros, t, [0] * rank)
            if group == 1:
                cut = build.reshape(whole, (math.prod(stack), k, panels, width))
                recipe = build.transpose(cut, [0, 2, 1, 3])
            else:
                cut = build.reshape(whole, (math.prod(stack), k // group, group, panels, width))
                recipe = build.transpose(cut, [0, 3, 1, 4, 2])
            self._known[key] = replace(self._weight(recipe), interleaved=group)
        return self._known[key], (*stack, panels, k, width)

    def _weight(self, recipe: Tensor) -> Buffer:
        return Buffer(f"weight{len(self._known)}", "weight", recipe.dtype, recipe.size, recipe)


def _given(role: Literal["input", "output"], n: int, t: Tensor, strided: Strided | None) -> Buffer:
    size = strided.footprint if strided else t.size
    return Buffer(f"{role}{n}", role, t.dtype, size, t, strided=strided)

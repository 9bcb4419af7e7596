"""Operands to try a function on, while their own values are not known.

A function may take only some values, such as a positive definite matrix or probabilities, so there
are several *flavours*. They also differ in what sizes tend to depend on: ties, zeros and signs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.library.arguments import Given
from eggtile.frontends.planes import without_complex
from eggtile.frontends.sizes import exactly
from eggtile.ir import dims
from eggtile.ir import tensor as ir
from eggtile.ir.calling import as_complex, as_floats
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import DType, NDArray, kind
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.interpret import evaluate
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor

# "actual" has this call's own values wherever they are quickly worked out, and is otherwise tame.
Flavour = Literal["actual", "rough", "tame", "unit", "ones"]
FLAVOURS: tuple[Flavour, ...] = ("actual", "rough", "tame", "unit", "ones")

_SCALES = (24, 37, 3, 1100)  # of named sizes: even and odd, below most thresholds and above them
_MOST_ELEMENTS = 1 << 20  # of an operand, at sizes that are ours to choose
_QUICK_TENSORS, _QUICK_ELEMENTS = 64, 1 << 26


class Sample(NamedTuple):
    flavour: Flavour
    scale: int  # 0 for this call's own sizes

    def sizes(self, operands: Sequence[Given]) -> dict[str, int] | None:
        """Of each name. None if there are no such operands, or they would be too large."""
        extents = [n for given in operands for n in extents_of(given)]
        names = sorted(set().union(*map(dims.names, extents)), reverse=self.scale % 2 == 1)
        sizes = {} if self.scale else _actual_sizes()

        def size(name: str, place: int) -> int:
            wanted = (self.scale or _SCALES[0]) + 2 * place * (self.scale != min(_SCALES))
            if isinstance(name, Local) and name.most is not None:
                for outer in dims.names(name.most) - sizes.keys():
                    sizes[outer] = size(outer, place + 1)
                top = dims.evaluate(name.most, sizes)
                return int(wanted if wanted <= top else max(0, top - wanted % 5 * top // 8))
            return wanted

        for place, name in enumerate(names):
            if name not in sizes:
                sizes[name] = size(name, place)
        shapes = [[dims.evaluate(dim_of(n), sizes) for n in x.tensor.shape] for x in operands]
        varying = (shape for x, shape in zip(operands, shapes, strict=True) if x.tensor.varies)
        is_large = self.scale and max(map(math.prod, varying), default=0) > _MOST_ELEMENTS
        return None if is_large or any(n < 0 for shape in shapes for n in shape) else sizes

    def operand(self, given: Given, number: int, sizes: Mapping[str, int]) -> NDArray:
        """A new array, as the function is to see it."""
        t = given.tensor
        if given.known is not None:
            return given.known.copy("K")
        if (size := _size(given)) is not None:
            return np.array(dims.evaluate(size, sizes))
        x = _actual(t, sizes) if self.flavour == "actual" and not self.scale else None
        if x is None:
            shape = [dims.evaluate(dim_of(n), sizes) for n in t.shape]
            x = np.zeros(shape, t.dtype)
            real = x[..., 0] if given.is_complex else x
            real[...] = _made_up(self.flavour, real.shape, t.dtype, number)
            if given.is_complex and self.flavour == "rough":
                x[..., 1] = _made_up(self.flavour, real.shape, t.dtype, number + 1)
        return as_complex(x) if given.is_complex else x


def rounds(operands: Sequence[Given]) -> Iterator[Iterator[Sample]]:
    """Each round has samples to try in turn, of which one is to serve."""
    if not any(dims.names(n) for given in operands for n in extents_of(given)):
        untried = (Sample(flavour, 0) for flavour in FLAVOURS)
        yield from (untried, untried)
        return
    for n, scale in enumerate((0, *_SCALES)):
        yield (Sample(flavour, scale) for flavour in FLAVOURS[(0, 1, 2, 1, 2)[n] :])


def extents_of(given: Given) -> list[Polynomial]:
    """Those that a result's extents may be written in."""
    size = _size(given)
    return [*map(dim_of, given.tensor.shape)] if size is None else [size]


def _size(given: Given) -> "Polynomial | None":
    return exactly(given.tensor) if isinstance(given.tensor.op, ir.Size) else None


def _made_up(flavour: Flavour, shape: tuple[int, ...], dtype: DType, number: int) -> Any:
    count, generator = math.prod(shape), np.random.default_rng(number)
    if flavour == "ones" or not count:
        return 1
    if not shape:
        whole = kind(dtype) != "f"
        return {"rough": number + 1, "unit": 0}.get(
            flavour, number + 2 if whole else 0.5 - 1 / (number + 4)
        )
    if kind(dtype) != "f":  # it may be an index
        top = min(3, shape[-1])
        is_rough = flavour == "rough"
        return generator.random(shape) < 0.2 if is_rough else np.arange(count).reshape(shape) % top
    if flavour == "rough":
        return generator.integers(-4, 5, shape, np.int8) * (generator.random(shape, "f4") < 0.9)
    x = np.linspace(0.1, 0.9, count).reshape(shape)
    if flavour == "unit":
        return x / x.sum(-1, keepdims=True)
    if len(shape) > 1:
        x = generator.random(shape)
        if shape[-1] == shape[-2]:
            x = (x + x.mT) / (2 * shape[-1]) + np.eye(shape[-1])
    return x


def _inputs() -> dict[Tensor, NDArray]:
    """Of the call that is being traced."""
    if not (trace := ACTIVE.get()) or trace.world.inputs.on_device:
        return {}
    return {
        x.tensor: as_floats(x.layout.of(np.asarray(x.variable.value, x.layout.dtype), None))
        for x in trace.world.inputs.all
    }


def _actual_sizes() -> dict[str, int]:
    pairs = (pair for t, x in _inputs().items() for pair in zip(t.shape, x.shape, strict=False))
    named = ((dims.names(dim_of(n)), n, size) for n, size in pairs)
    return {str(n): size for names, n, size in named if names == {str(n)}}


def _actual(t: Tensor, sizes: Mapping[str, int]) -> NDArray | None:
    inputs, tensors = _inputs(), postorder([t], lambda t: t.args)
    if len(tensors) > _QUICK_TENSORS:
        return None
    for each in tensors:
        is_unknown = isinstance(each.op, ir.Input) and each not in inputs
        names = (name for n in each.extents for name in dims.names(dim_of(n)))
        if is_unknown or isinstance(each.op, ir.Control):
            return None
        if any(isinstance(name, Local) or name not in sizes for name in names):
            return None
    used = [each for each in tensors if each in inputs]
    graph = Graph.of(used, without_complex([t])).resized(lambda n: dims.evaluate(n, sizes))
    counts = [dims.evaluate(dim_of(each.size), {}) for each in graph.tensors]
    if min(counts) <= 0 or sum(counts) > _QUICK_ELEMENTS:
        return None
    values = {each.op.name: inputs[each] for each in used if isinstance(each.op, ir.Input)}
    return np.array(evaluate(graph.outputs, values)[0], order="C")

"""A program's constants, and the weight buffers that are worked out from them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from eggtile.errors import OutOfMemory, located
from eggtile.ir import tensor as ir
from eggtile.ir.build import before_reshapes, narrow_source
from eggtile.ir.dtypes import NDArray
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.indexmap import row_major
from eggtile.ir.interpret import evaluate
from eggtile.ir.sized import all_fixed, fixed
from eggtile.ir.tensor import Tensor
from eggtile.runtime import memory

_ROWS = 64
_HUGE = 16 << 20
_WORK = ir.Map | ir.Reduce | ir.Scan | ir.Matmul


class Weights:
    """Saving needs the constants, which must not be held twice. So one that a buffer merely
    rearranges is let go, and read back from there."""

    def __init__(self, constants: Iterable[NDArray]) -> None:
        # By its input's name in a recipe: an array, and the recipe that made it if it is a buffer.
        self._sources: dict[str, tuple[NDArray, Tensor | None]] = {
            str(n): (value, None) for n, value in enumerate(constants)
        }
        self._buffers: dict[str, NDArray] = {}  # by the digests of their recipes

    def constants(self) -> Iterable[NDArray]:
        """Each in turn, in the order of the graph. They are not to be written to."""
        return map(self._constant, self._sources)

    def prepare(self, recipes: Graph) -> tuple[NDArray, ...]:
        """The outputs of `recipes`, dense and aligned. Equal recipes share one, in any graph."""
        keys = _digests(recipes)
        new = {k: t for k, t in zip(keys, recipes.outputs, strict=True) if k not in self._buffers}
        try:
            for group in _sharing(new):  # a few at a time, so that each frees its constant
                self._fill(group)
                for key, t in group.items():
                    if (name := _rearranged(t)) is not None:
                        self._sources[name] = self._buffers[key], t
        except MemoryError as error:
            raise OutOfMemory(located("out of memory for the program's constants")) from error
        return tuple(self._buffers[key] for key in keys)

    def satisfy_any(self, tests: Graph) -> bool:
        """Whether an output of `tests` is true. It takes the constants as a recipe does."""
        return any(self._evaluate([t])[0] for t in tests.outputs)

    def _evaluate(self, roots: list[Tensor]) -> list[NDArray]:
        ops = (t.op for t in postorder(roots, lambda t: t.args))
        return evaluate(
            roots, {op.name: self._constant(op.name) for op in ops if isinstance(op, ir.Input)}
        )

    def _fill(self, recipes: dict[str, Tensor]) -> None:
        # Reshaping a view would copy it, and reshaping its dense copy does not.
        roots = [before_reshapes(t) for t in recipes.values()]
        pending = self._evaluate(roots)
        for key, t in reversed(recipes.items()):
            buffer = value = pending.pop()  # so that each is freed once it is copied
            whole = isinstance(roots.pop().op, ir.Input) and value.flags.c_contiguous
            # A table that outgrows the caches gains too little by alignment to be held twice.
            if not whole or (value.ctypes.data % memory.ALIGNMENT and value.nbytes < _HUGE):
                _copy(buffer := memory.aligned(value.shape, value.dtype), value)
            self._buffers[key] = buffer.reshape(t.shape)

    def _constant(self, name: str) -> NDArray:
        value, t = self._sources[name]
        while t is not None and t.args:
            operand = t.args[-1]
            if isinstance(t.op, ir.Update):
                spans = zip(t.op.starts, t.op.steps, operand.shape, strict=True)
                part: Any = (*(slice(lo, lo + step * n, step) for lo, step, n in spans), ...)
                value = value[part]
            elif order := _order(t):
                value = value.transpose(order)
            value, t = (
                value.reshape(all_fixed(operand.shape)).astype(operand.dtype, copy=False),
                operand,
            )
        return value


def _digests(recipes: Graph) -> list[str]:
    """For each output, a word that stands for all that it is made from."""
    found: dict[Tensor, str] = {}
    for t in recipes.tensors:
        text = " ".join([t.type, str(t.op), *(found[a] for a in t.args)])
        found[t] = hashlib.sha256(text.encode()).hexdigest()
    return [found[t] for t in recipes.outputs]


def _sharing(recipes: dict[str, Tensor]) -> Iterable[dict[str, Tensor]]:
    """The recipes, in groups by the costliest step that they have, which is then taken once."""
    costliest: dict[Tensor, Tensor] = {}
    for t in postorder(recipes.values(), lambda t: t.args):
        steps = [costliest[a] for a in t.args if a in costliest]
        if isinstance(t.op, _WORK):
            steps.append(t)
        if steps:
            costliest[t] = max(steps, key=lambda s: max(fixed(a.size) for a in s.args))
    groups: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
    for key, t in recipes.items():
        groups[costliest.get(t, t)][key] = t
    return groups.values()


def _rearranged(t: Tensor) -> str | None:
    """The name of the constant, if the recipe only moves, pads or widens all of one."""
    while not isinstance(t.op, ir.Input):
        widens = isinstance(t.op, ir.Cast) and narrow_source(t)
        if not (widens or isinstance(t.op, ir.Reshape | ir.Update) or _order(t) is not None):
            return None
        t = t.args[-1]
    return t.op.name


def _order(t: Tensor) -> list[int] | None:
    """For a view that takes each element once, the order of its axes that is the operand's."""
    if not isinstance(t.op, ir.View) or not 0 < fixed(t.size) == t.args[0].size:
        return None
    rows = list(zip(t.op.map.steps, row_major(t.args[0].shape), strict=True))
    strides = [sum(row[b] * stride for row, stride in rows) for b in range(t.rank)]
    order = sorted(range(t.rank), key=lambda b: -fixed(strides[b]))
    dense = zip(order, row_major([t.shape[b] for b in order]), strict=True)
    return order if all(t.shape[b] == 1 or strides[b] == s for b, s in dense) else None


def _copy(buffer: NDArray, value: NDArray) -> None:
    """Panels have short rows that lie far apart. Those go quickest as single elements, and a few
    from each panel at a time."""
    if value.ndim < 3 or value.strides[-1] != value.itemsize or value.flags.c_contiguous:
        np.copyto(buffer, value)
        return
    row = np.dtype((np.void, value.shape[-1] * value.itemsize))
    to, of = buffer.view(row), value.view(row)
    for start in range(0, value.shape[-2], _ROWS):
        to[..., start : start + _ROWS, :] = of[..., start : start + _ROWS, :]

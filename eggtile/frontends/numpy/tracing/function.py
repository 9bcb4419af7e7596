"""A traced function at each call: whether its arrays fit, and may be written to."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.numpy.outside.layouts import ARRAYS, ArrayLayout, OnDevice, layout_of
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.ir.binding import bind
from eggtile.ir.dims import evaluate
from eggtile.ir.dtypes import NDArray
from eggtile.ir.indexmap import Shape
from eggtile.ir.signature import Traced
from eggtile.ir.sized import all_fixed

_OVERLAP_EFFORT: Any = 10_000  # deciding whether two strided arrays overlap is NP-complete
_REMEMBERED = 1024  # shapes, when axes vary

Aliases = tuple[tuple[int, int], ...]
Execute = Callable[[list[Any]], Sequence[Any]]  # a program, from its inputs to its results


def decline(*inputs: Any) -> Any:
    return NotImplemented


@dataclass(frozen=True, eq=False)
class TracedFunction:
    """The program's results are those that the script needs, then each written input's new value.

    The script gives the program's inputs and, after them, any pinned arrays that a write might hit.
    """

    traced: Traced
    script: Callable[..., Any]  # `Script.compiled`
    layouts: tuple[ArrayLayout, ...]  # of those arrays
    labels: tuple[str, ...]
    written: tuple[int, ...]  # positions among them
    aliases: Aliases  # as they were when it was traced
    on_device: OnDevice | None
    held_bytes: int
    references: tuple[Callable[[], Any], ...]

    def shortcut(self, attempt: Callable[..., Any]) -> Callable[..., Any]:
        """`run` for the usual arrays, from a program's own `_try`. That checks them quickly, and
        gives NotImplemented unless they lie as those that were traced did."""

        def writing(*values: Any) -> Any:
            writable = _own_distinct_memory(values) and all(
                values[i].flags.writeable for i in self.written
            )
            return attempt(*values) if writable else NotImplemented

        if self.aliases or any(x.order is None or x.is_permuted for x in self.layouts):
            return decline
        return writing if self.written else attempt

    @property
    def is_dead(self) -> bool:
        return any(reference() is None for reference in self.references)

    def run(self, execute: Execute, /, *values: Any) -> Any:
        """The program's results, or MISS if these arrays are not like those that were traced."""
        arrays, shapes = [], []
        for value, layout in zip(values, self.layouts, strict=True):
            found = layout_of(value, self.on_device)
            if found and layout.strides:
                found = found.as_it_lies(value)
            if found is None or not layout.admits(found):
                return MISS
            arrays.append(layout.of(value, self.on_device))
            shapes.append(found.shape)
        if self.traced.graph.dimensions and not self.holds_at(tuple(shapes)):
            return MISS
        if self.written and aliases(arrays, self.written, self.labels) != self.aliases:
            return MISS
        return execute(arrays[: len(self.traced.graph.inputs)])

    @functools.cached_property
    def holds_at(self) -> Callable[[tuple[Shape, ...]], bool]:
        """Whether a trace with named dimensions is right for arrays of these shapes."""
        names = [label + "'" * self.labels[:i].count(label) for i, label in enumerate(self.labels)]
        declared = {name: x.shape for name, x in zip(names, self.layouts, strict=True)}
        requirements = self.traced.requirements

        @functools.lru_cache(_REMEMBERED)
        def holds(shapes: tuple[Shape, ...]) -> bool:
            sizes = bind(declared, dict(zip(names, map(all_fixed, shapes), strict=True)))
            return all(evaluate(need.margin, sizes) >= 0 for need in requirements)

        return holds


def aliases(arrays: Sequence[Any], written: Sequence[int], labels: Sequence[str]) -> Aliases:
    """Pairs (later, first) of arrays that are one, where that is written.

    Raises if the writes cannot be made as NumPy would make them.
    """
    arrays = [x if type(x) in ARRAYS else x.layout_only() for x in arrays]
    pairs: dict[int, int] = {}
    apart = _own_distinct_memory(arrays)
    for i in written:
        array = arrays[i]
        if not array.flags.writeable:
            raise InvalidValue(located(f"the function writes to `{labels[i]}`, which is read-only"))
        if not array.flags.c_contiguous and _overlaps_itself(array):
            raise Unsupported(
                located(f"the function writes to `{labels[i]}`, whose elements may overlap")
            )
        if apart:
            continue
        same = [j for j, other in enumerate(arrays) if j == i or _overlap(array, other)]
        for j in same[1:]:
            if not _identical(arrays[j], arrays[same[0]]):
                raise Unsupported(
                    located(
                        f"`{labels[same[0]]}` and `{labels[j]}` overlap, and the function writes "
                        f"to `{labels[i]}`. Use a copy, or slice the whole array inside."
                    )
                )
            pairs[j] = same[0]
    return tuple(sorted(pairs.items()))


def _own_distinct_memory(arrays: Sequence[NDArray]) -> bool:
    """The usual case, found without comparing every pair."""
    owners = {id(a) for a in arrays if type(a) is np.ndarray and a.flags.owndata}
    return len(owners) == len(arrays)


def _overlap(a: NDArray, b: NDArray) -> bool:
    try:
        return np.shares_memory(a, b, _OVERLAP_EFFORT)
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: NDArray) -> bool:
    reach = array.itemsize
    for stride, n in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if n > 1 and stride < reach:
            return True
        reach += stride * (n - 1)
    return False


def _identical(a: NDArray, b: NDArray) -> bool:
    return a is b or (
        (a.dtype, a.shape, a.strides, a.ctypes.data) == (b.dtype, b.shape, b.strides, b.ctypes.data)
    )

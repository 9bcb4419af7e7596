"""Inputs that are used where they lie, though they are not dense.

`a[::2, 5:]`, of a 100 x 30 array, has the shape (50, 25) and the strides (60, 1). Its *footprint*
is all the memory from its lowest element to its highest, and that is its buffer. Code may load from
the gaps in a footprint, but never stores to them.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from eggtile.ir.dtypes import NDArray
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import FixedShape, Shape, index_map, reshape_map
from eggtile.ir.sized import Extent, all_fixed
from eggtile.ir.tensor import Tensor

# Pairs of an input's position and its strides, in elements. An axis of extent 1 has the stride 0.
InputStrides: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]


@dataclass(frozen=True)
class Strided:
    """How an array that is not empty lies in its footprint."""

    shape: FixedShape
    strides: tuple[int, ...]

    @property
    def origin(self) -> int:
        """The place of its first element, which is past 0 if some axis runs backwards."""
        return sum(max(0, -s) * (n - 1) for s, n in zip(self.strides, self.shape, strict=True))

    @property
    def footprint(self) -> int:
        return 1 + sum(abs(s) * (n - 1) for s, n in zip(self.strides, self.shape, strict=True))

    @property
    def has_dense_rows(self) -> bool:
        return [s for s, n in zip(self.strides, self.shape, strict=True) if n > 1][-1:] == [1]

    def reshaped(self, shape: Shape) -> tuple[Extent, ...] | None:
        """Its strides in another shape. None if that would merge axes with a gap between."""
        places = reshape_map(index_map(self.shape, [0], [self.strides]), shape)
        return places.steps[0] if places else None

    def within(self, footprint: NDArray) -> NDArray:
        """The array, as a view of its footprint."""
        size = footprint.itemsize
        strides = [s * size for s in self.strides]
        return np.ndarray(
            self.shape, footprint.dtype, footprint.view("uint8"), self.origin * size, strides
        )

    def spread(self, array: NDArray, footprint: NDArray) -> NDArray:
        """The footprint, with the array's elements put in it."""
        self.within(footprint)[...] = array
        return footprint


def strides_of(array: NDArray) -> tuple[int, ...] | None:
    """In elements, if they are whole numbers of those."""
    strides = [0 if n == 1 else s for s, n in zip(array.strides, array.shape, strict=True)]
    if any(s % array.itemsize for s in strides):
        return None
    return tuple(s // array.itemsize for s in strides)


def strided_inputs(graph: Graph, strides: InputStrides) -> dict[Tensor, Strided]:
    return {graph.inputs[i]: Strided(all_fixed(graph.inputs[i].shape), s) for i, s in strides}

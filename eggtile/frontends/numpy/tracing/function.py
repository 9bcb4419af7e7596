"""A traced function at each call: whether its writes can be made, and making them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.ir.dtypes import NDArray
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Input

_OVERLAP_EFFORT: Any = 10_000  # deciding whether two strided arrays overlap is NP-complete

Getter = Callable[[Sequence[NDArray]], Any]


@dataclass(frozen=True)
class TracedFunction:
    """The program's results are the function's, and then the new value of each written input."""

    traced: Traced
    written: tuple[int, ...]  # positions among the inputs
    rebuild: Getter  # the function's result, from the program's
    takes_dense_arrays: bool  # and nothing else, by position: the arguments are the inputs

    def aliases(self, inputs: Sequence[NDArray]) -> tuple[tuple[int, int], ...]:
        """Pairs (later, first) of inputs that are one array, where that array is written.

        Raises if the writes cannot be made as NumPy would make them.
        """
        pairs: dict[int, int] = {}
        apart = _own_distinct_memory(inputs)
        for i in self.written:
            array = inputs[i]
            if not array.flags.writeable:
                raise InvalidValue(
                    located(f"the function writes to {self._name(i)}, which is read-only")
                )
            if not array.flags.c_contiguous and _overlaps_itself(array):
                raise Unsupported(
                    located(f"the function writes to {self._name(i)}, whose elements may overlap")
                )
            if apart:
                continue
            same = [j for j, other in enumerate(inputs) if j == i or _overlap(array, other)]
            for j in same[1:]:
                if not _identical(inputs[j], inputs[same[0]]):
                    raise Unsupported(
                        located(
                            f"{self._name(same[0])} and {self._name(j)} overlap, and the function "
                            f"writes to {self._name(i)}. Pass a copy, or pass the whole array and "
                            "slice it inside."
                        )
                    )
                pairs[j] = same[0]
        return tuple(sorted(pairs.items()))

    def finish(self, outputs: Sequence[NDArray], inputs: Sequence[NDArray]) -> Any:
        """Make the function's writes, and give its result."""
        for k, i in enumerate(self.written, len(outputs) - len(self.written)):
            inputs[i][...] = outputs[k]
        return self.rebuild(outputs)

    def _name(self, position: int) -> str:
        op = self.traced.graph.inputs[position].op
        assert isinstance(op, Input)
        return f"`{op.name}`"


def _own_distinct_memory(arrays: Sequence[NDArray]) -> bool:
    """The usual case, found without comparing every pair."""
    owners = {id(a) for a in arrays if a.flags.owndata}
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

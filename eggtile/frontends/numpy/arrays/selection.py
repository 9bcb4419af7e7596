"""`x[mask]` under a traced mask, whose size only a call shows.

It is kept as the whole of `x` beside the mask. The mask's axes stand where NumPy has one axis, that
of the selected elements. `masks.py` has the functions that can do without the size.
"""

from typing import Any, NoReturn

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.state import suspect
from eggtile.ir.dtypes import DType
from eggtile.ir.tensor import Tensor


def unsized(what: str, at: str = "") -> Unsupported:
    """`at` starts the message, in place of the user's present line."""
    return Unsupported(
        f"{at or located('')}the size of x[mask] depends on the data, and {what} needs it. x[mask] "
        "takes elementwise functions, reductions, and assignment under the same mask. "
        "Otherwise use np.where(mask, a, b), and mask.sum() for the count."
    )


class Selection(Array):
    """`_trailing` axes follow the mask's."""

    __slots__ = ("_made_at", "_mask", "_nonzero", "_trailing", "_values")

    def __init__(self, values: Array, mask: Array, trailing: int, axis: int | None = None) -> None:
        self._values, self._mask, self._trailing, self._nonzero = values, mask, trailing, axis
        self._scalar = self._weak = False
        self._made_at = located("")

    @property
    def _place(self) -> ArrayPlace:  # type: ignore[override]
        suspect(self._mask)
        raise unsized("returning or measuring this one", self._made_at)

    @property
    def _parts(self) -> tuple[Array, ...]:
        return self._values, self._mask

    @property
    def _axis(self) -> int | None:
        """Which of the arrays of `np.nonzero(mask)` it is, if it is one still."""
        return None if self._values._place.buffer.assignments else self._nonzero

    @property
    def _leading(self) -> int:
        return self.ndim - 1 - self._trailing

    @property
    def _where(self) -> Any:
        """The mask, as it broadcasts against the values."""
        return self._mask[(..., *[None] * self._trailing)]

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def ndim(self) -> int:
        return self._values.ndim - self._mask.ndim + 1

    def __repr__(self) -> str:
        return f"<traced selection of {self._values._place.last.type}>"

    def _refuse(self, what: str, instead: str) -> NoReturn:
        suspect(self._mask)
        raise unsized(what)

    def _or(self, other: Any) -> Any:
        """The whole array, with `other` where nothing is selected."""
        return np.where(self._where, self._values, np.asarray(other, self.dtype))

    def _with(self, values: Array) -> "Selection":
        return Selection(values, self._mask, self._trailing)

    def _under(self, mask: Array, trailing: int) -> Array:
        """The values, to go beside others that have this mask and so many axes after it."""
        if not _equal(self._mask._place.read(), mask._place.read()):
            raise unsized("using it beside what another mask selects")
        if self._trailing != trailing:
            raise unsized("broadcasting it against another axis")
        return self._values


def _equal(a: Tensor, b: Tensor) -> bool:
    """Whether they were written alike."""
    pairs, seen = [(a, b)], set()
    for a, b in pairs:
        if a is not b and (a, b) not in seen:
            if (a.op, a.shape, a.dtype, len(a.args)) != (b.op, b.shape, b.dtype, len(b.args)):
                return False
            seen.add((a, b))
            pairs += zip(a.args, b.args, strict=True)
    return True


def beside(x: Any, mask: Array, trailing: int) -> Any:
    """An operand that NumPy would broadcast against a selection, as one for the whole array."""
    if isinstance(x, Selection):
        return x._under(mask, trailing)
    if isinstance(x, list | tuple) and any(isinstance(item, Selection) for item in x):
        raise unsized("stacking it")
    if not isinstance(x, Array | np.ndarray | list | tuple):
        return x
    if isinstance(x, list | tuple):
        x = np.stack(x) if any(isinstance(item, Array) for item in x) else np.asarray(x)
    if x.ndim <= trailing:
        return x
    if (x._shape if isinstance(x, Array) else x.shape)[-1 - trailing] != 1:
        raise unsized("matching it with an array of a fixed size")
    spread = [None] * (mask.ndim - 1) if mask.ndim else [0]
    return x[(..., *spread, *[slice(None)] * trailing)]

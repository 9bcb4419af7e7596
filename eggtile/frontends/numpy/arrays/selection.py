"""`x[mask]` under a traced mask, whose size only a call shows.

It is kept as the whole of `x` beside the mask, which fuses with what is around it. The mask's axes
stand where NumPy has one axis, that of the selected elements. `masks.py` has the functions that can
work on this form.

Any other use needs the elements *packed* side by side, with a size that the running program binds.
A function is then traced again, with that line's masks giving packed arrays from the start. An
expression has only one chance, so there they are a view of the whole.
"""

from typing import Any

import numpy as np

from eggtile.errors import user_line
from eggtile.frontends.compaction import count_of, positions_of
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Lookup, Origin
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.ir import build
from eggtile.ir.dtypes import DType
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.tensor import Tensor


class NeedsPacking(Exception):
    """This cannot be done on the whole array. Nothing has been written yet."""


class Selection(Array):
    """`_trailing` axes follow the mask's. The mask was applied at `_line`."""

    __slots__ = ("_line", "_mask", "_nonzero", "_trailing", "_values", "_view")

    def __init__(
        self, values: Array, mask: Array, trailing: int, line: str, axis: int | None = None
    ) -> None:
        self._values, self._mask, self._trailing, self._nonzero = values, mask, trailing, axis
        self._scalar = self._weak = False
        self._line, self._view = line, list[Array]()

    @property
    def _packed(self) -> Array:
        if trace := ACTIVE.get():
            trace.loops.has_learnt |= self._line not in trace.loops.lessons.sized
            trace.loops.lessons.sized.add(self._line)
        if not self._view:
            whole, mask, axis = self._values._place, self._mask._place.read(), self._leading
            lookup = Lookup(
                (axis, mask),
                self._shape,
                lambda x: _packed(x, mask, axis),
                lambda x, values: _unpacked(x, mask, axis, values),
            )
            self._view.append(view := Array(whole.look_up(lookup, ())))
            view._place.strides = None if axis else row_major(self._shape)
            view._origin = self._origin
        return self._view[0]

    @property
    def _place(self) -> ArrayPlace:  # type: ignore[override]
        return self._packed._place

    @property
    def _origin(self) -> Origin:  # type: ignore[override]
        return Origin(tuple(o for x in self._parts for o in (x._origin, x._place.buffer.origin)))

    @property
    def _shape(self) -> Shape:
        shape, axis = self._values._shape, self._leading
        return (*shape[:axis], count_of(self._mask._place.read()), *shape[axis + self._mask.ndim :])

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

    def _or(self, other: Any) -> Any:
        """The whole array, with `other` where nothing is selected."""
        return np.where(self._where, self._values, np.asarray(other, self.dtype))

    def _with(self, values: Array) -> "Selection":
        return Selection(values, self._mask, self._trailing, self._line)

    def _under(self, mask: Array, trailing: int) -> Array:
        """The values, to go beside others that have this mask and so many axes after it."""
        if self._trailing != trailing or not _equal(self._mask._place.read(), mask._place.read()):
            raise NeedsPacking
        return self._values


def selected(values: Array, mask: Array, trailing: int, axis: int | None = None) -> Array:
    """`values[mask]`, where so many axes follow the mask's."""
    if not is_to_pack():
        return Selection(values, mask, trailing, user_line(), axis)
    leading = values.ndim - mask.ndim - trailing
    packed = _packed(values._place.read(), mask._place.read(), leading)
    return Array(ArrayPlace.new(packed, dense=not leading))


def is_to_pack() -> bool:
    return bool((trace := ACTIVE.get()) and user_line() in trace.loops.lessons.sized)


def _merged(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    return build.reshape(x, (*x.shape[:axis], mask.size, *x.shape[axis + mask.rank :]))


def _packed(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    return build.gather(_merged(x, mask, axis), positions_of(mask), axis)


def _unpacked(x: Tensor, mask: Tensor, axis: int, values: Tensor) -> Tensor:
    whole = build.scatter("replace", _merged(x, mask, axis), positions_of(mask), values, axis)
    return build.reshape(whole, x.shape)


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
        raise NeedsPacking
    if not isinstance(x, Array | np.ndarray | list | tuple):
        return x
    if isinstance(x, list | tuple):
        x = np.stack(x) if any(isinstance(item, Array) for item in x) else np.asarray(x)
    if x.ndim <= trailing:
        return x
    if (x._shape if isinstance(x, Array) else x.shape)[-1 - trailing] != 1:
        raise NeedsPacking
    return x[(..., *[None] * (mask.ndim - 1), *[slice(None)] * trailing)]

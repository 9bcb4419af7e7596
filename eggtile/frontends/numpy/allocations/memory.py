"""The memory of a traced allocation: plain, until traced data is written to it.

Each view remembers how it was taken, so that the same view can be taken of the traced array.
"""

import contextlib
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located, user_line
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import Trace
from eggtile.ir.dtypes import NDArray
from eggtile.ir.indexmap import transpose_map
from eggtile.ir.tensor import Tensor

_births = itertools.count()


def root(array: Any) -> Any:
    """The object that owns the array's memory."""
    owner = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    return owner


class Allocation:
    """One NumPy array's memory, and all the views of it that the function holds."""

    def __init__(self, trace: Trace, owner: NDArray, born: int) -> None:
        self.born = born
        self.owner = weakref.ref(owner)  # every plain alias keeps it alive
        self.trace, self.line = trace, user_line()
        self.views: weakref.WeakSet[AllocationView] = weakref.WeakSet()
        self.shown: NDArray | None = None  # what traced views hold, while plain ones exist too
        self.sealed = self.aliased = False

    def seal(self) -> None:
        """Before a traced write: from here on, the plain arrays would be out of date."""
        if not self.sealed and not self.trace.finished:
            views = sorted(self.views, key=lambda view: view.birth)
            for view in views:
                view.lent()
            for view in views:
                view.plain = None
            self.shown, self.sealed = None, True
            self.trace.sealed += 1
            self.aliased = self.owner() is not None
        if self.aliased or not self.sealed:
            raise Unsupported(
                located(
                    f"the array from {self.line} cannot hold traced values, because other code "
                    "holds its memory too, as a cache or an iterator does. Write to a .copy()."
                )
            )


class AllocationView:
    """One array. But for the first of its allocation, it is `take(parent)`."""

    def __init__(
        self,
        plain: NDArray,
        allocation: Allocation,
        parent: "AllocationView | None" = None,
        take: Callable[[Array], Any] | None = None,
    ) -> None:
        self.plain: NDArray | None = plain
        self.traced: Array | None = None
        self.allocation, self.parent, self.take = allocation, parent, take
        self.first: AllocationView | None = parent and (parent.first or parent)
        self.birth = next(_births)
        allocation.views.add(self)

    def lent(self) -> Array:
        """The traced array. Reading it leaves the plain one in use."""
        missing: list[AllocationView] = []
        view: AllocationView | None = self
        while view and view.traced is None:
            missing.append(view)
            view = view.parent
        for view in reversed(missing):
            view.traced = view._retaken() if view.parent else view._copied()
        assert self.traced is not None
        return self.traced

    def show(self) -> None:
        """Let traced views see what has been written to the plain array, now and later."""
        first, allocation = self.first or self, self.allocation
        if first.plain is None:
            return
        if first.traced is not None and allocation.shown is not None:
            if first.plain.tobytes() == allocation.shown.tobytes():
                return
            first.traced._place.buffer.change(first._in_memory_order()[0])
        allocation.shown = first.plain.copy()

    def _in_memory_order(self) -> tuple[Tensor, list[int], bool]:
        plain = self.plain
        assert plain is not None
        order = list(range(plain.ndim))
        if not plain.flags.c_contiguous:
            order.sort(key=lambda axis: -plain.strides[axis])
        ordered = plain.transpose(order)
        return read(ordered), order, ordered.flags.c_contiguous

    def _copied(self) -> Array:
        value, order, dense = self._in_memory_order()
        place = ArrayPlace.new(value, dense)
        place.strides = place.strides if dense else None
        place.buffer.born = self.allocation.born
        place.buffer.clock.before_write = self.allocation.seal
        return Array(place.view(transpose_map(value.shape, np.argsort(order).tolist())))

    def _retaken(self) -> Array:
        assert self.parent and self.parent.traced is not None and self.plain is not None
        source, taken = self.parent.traced, None
        with contextlib.suppress(Unsupported, AttributeError):
            taken = self.take(source) if self.take else None
        if (
            not isinstance(taken, Array)
            or taken._place.buffer.clock is not source._place.buffer.clock
            or (taken._shape, taken.dtype) != (self.plain.shape, self.plain.dtype)
        ):
            raise Unsupported(
                located(
                    f"the array from {self.allocation.line} cannot hold traced values, because "
                    "it has a view that tracing cannot follow. Take that view of a .copy()."
                )
            )
        return taken

"""Sequences and optionals inside a model. They are lists, and None or a value, at import.

A loop may append one tensor to a sequence at each trip. Its body then sees a `Growing` sequence,
and what follows the loop a `Stacked` one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eggtile.errors import InvalidIndex, Unsupported, located
from eggtile.frontends.onnx.decided import extents
from eggtile.frontends.onnx.known import fixed, number, of_size
from eggtile.frontends.onnx.operators.shapes import along, concat, pieces
from eggtile.frontends.onnx.table import OPERATORS, operator


@dataclass(frozen=True)
class Growing:
    """Whatever one of a loop's sequences holds as a trip begins, and then what is `appended`."""

    start: object  # which tells it from another
    appended: tuple[Any, ...] = ()

    def __len__(self) -> int:
        raise Unsupported(located("the body does more with a sequence than to append to it"))


@dataclass(frozen=True, eq=False)
class Stacked(Sequence[Any]):
    """Some tensors, and then the rows of an array."""

    first: Sequence[Any]
    rows: Any

    def __len__(self) -> int:
        return len(self.first) + fixed(self.rows._shape[:1], "the length of a sequence")[0]

    def __getitem__(self, at: Any) -> Any:
        at = range(len(self))[at]
        if isinstance(at, range):
            return [*map(self.__getitem__, at)]
        return self.first[at] if at < len(self.first) else self.rows[at - len(self.first), ...]


OPERATORS.update(
    Optional=lambda x=None, *, type=None: x,
    OptionalGetElement=lambda x: x,
    OptionalHasElement=lambda x=None: np.array(x is not None),
    SequenceAt=lambda items, at: items[_place(at, len(items), len(items) - 1)],
    SequenceConstruct=lambda *items: list(items),
    SequenceEmpty=lambda *, dtype=None: [],
    SequenceLength=lambda items: of_size(len(items)),
)


def _place(given: Any, length: int, last: int) -> int:
    at: int = last if given is None else number(given, "a place in a sequence")
    if not -length <= at <= last:
        raise InvalidIndex(located(f"a sequence of {length} has no place {at}"))
    return at + length if at < 0 else at


@operator("SequenceInsert")
def insert(items: Any, x: Any, place: Any = None) -> Any:
    if isinstance(items, Growing) and place is None:
        return Growing(items.start, (*items.appended, x))
    at = _place(place, len(items), len(items))
    return [*items[:at], x, *items[at:]]


@operator("SequenceErase")
def erase(items: list[Any], place: Any = None) -> Any:
    at = _place(place, len(items), len(items) - 1)
    return [*items[:at], *items[at + 1 :]]


@operator("ConcatFromSequence")
def join(items: Sequence[Any], *, axis: int, new_axis: int = 0) -> Any:
    if not isinstance(items, Stacked):
        return concat(*(np.expand_dims(x, axis) if new_axis else x for x in items), axis=axis)
    axis = normalize_axis_index(axis, items.rows.ndim - (not new_axis))
    rows: Any = np.moveaxis(items.rows, 0, axis)
    if not new_axis:
        shape = rows._shape
        rows = rows.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
    first = [join(items.first, axis=axis, new_axis=new_axis)] if items.first != [] else []
    return concat(*first, rows, axis=axis)


@operator("SplitToSequence")
def split(x: Any, lengths: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if lengths is not None and lengths.ndim:
        return pieces(x, axis, extents(lengths, "the lengths"))
    (n,) = fixed([x._shape[axis]], "the length of a sequence")
    if lengths is None and not keepdims:
        return [along(x, axis, at) for at in range(n)]
    each = 1 if lengths is None else number(lengths, "the length")
    return [along(x, axis, slice(at, at + each)) for at in range(0, n, each)]

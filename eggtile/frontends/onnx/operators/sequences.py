"""Sequences and optionals inside a model. They are lists, and None or a value, at import."""

from typing import Any

import numpy as np

from eggtile.errors import InvalidIndex, located
from eggtile.frontends.onnx.known import fixed, number, of_size, sizes
from eggtile.frontends.onnx.operators.shapes import along, concat, pieces
from eggtile.frontends.onnx.table import OPERATORS, operator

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
def insert(items: list[Any], x: Any, place: Any = None) -> Any:
    at = _place(place, len(items), len(items))
    return [*items[:at], x, *items[at:]]


@operator("SequenceErase")
def erase(items: list[Any], place: Any = None) -> Any:
    at = _place(place, len(items), len(items) - 1)
    return [*items[:at], *items[at + 1 :]]


@operator("ConcatFromSequence")
def join(items: list[Any], *, axis: int, new_axis: int = 0) -> Any:
    return concat(*(np.expand_dims(x, axis) if new_axis else x for x in items), axis=axis)


@operator("SplitToSequence")
def split(x: Any, lengths: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if lengths is not None and lengths.ndim:
        return pieces(x, axis, sizes(lengths, "the lengths"))
    (n,) = fixed([x._shape[axis]], "the length of a sequence")
    if lengths is None and not keepdims:
        return [along(x, axis, at) for at in range(n)]
    each = 1 if lengths is None else number(lengths, "the length")
    return [along(x, axis, slice(at, at + each)) for at in range(0, n, each)]

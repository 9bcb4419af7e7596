"""Arrays whose lengths differ between ways or trips, as those of `x = x[x > 0]` do.

Each is held at the start of a tensor that has room for the longest, beside its lengths. The room is
a bound on those, if there is one. Otherwise it is a guess, and a call that needs more is traced
again, as it is for a list that a `while` loop fills.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from eggtile.errors import user_line
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.loops import Site
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import Kind, kind_of, tensor_of
from eggtile.frontends.numpy.control.patterns import largest
from eggtile.frontends.sizes import as_size, shortest
from eggtile.frontends.statements import is_of_data
from eggtile.ir import build, dims
from eggtile.ir.dims import Polynomial
from eggtile.ir.indexmap import IndexMap, Shape, slice_map
from eggtile.ir.sized import dim_of, provably
from eggtile.ir.tensor import Tensor, View

# Whether an axis is to be ragged, given its extent in each array.
Varies: TypeAlias = Callable[[Sequence[Polynomial]], bool]

_FIRST_ROOM, _FIRST_BYTES = 1024, 1 << 24
_SPARE = 4  # times the room that a trial has outgrown


def differ(extents: Sequence[Polynomial]) -> bool:
    return len({*extents}) > 1


def of_data(extents: Sequence[Polynomial]) -> bool:
    return is_of_data(*extents)


def differ_by_data(extents: Sequence[Polynomial]) -> bool:
    return differ(extents) and is_of_data(*extents)


def joined(values: Sequence[Any], varies: Varies) -> Kind | None:
    """If they are arrays that differ only in their extents, and some axis `varies`."""
    kinds = [kind for value in values if (kind := kind_of(value)) and kind.shape]
    if len(kinds) < len(values) or len({(len(k.shape), k.dtype) for k in kinds}) > 1:
        return None
    extents = [[*map(dim_of, each)] for each in zip(*(k.shape for k in kinds), strict=True)]
    axes = tuple(axis for axis, each in enumerate(extents) if varies(each))
    if not axes or any(differ(each) for axis, each in enumerate(extents) if axis not in axes):
        return None
    kind = kinds[0]._replace(dense=all(k.dense for k in kinds), ragged=axes)
    tops = {axis: [*map(dims.greatest, extents[axis])] for axis in axes}
    rooms = current().loops.lessons.most_trips
    if any(None in each for each in tops.values()):
        rooms.setdefault(_site(kind), _first_room(kind))
    shape = [*kind.shape]
    for axis, each in tops.items():
        shape[axis] = rooms.get(_site(kind)) or largest([top or 0 for top in each])
    return kind._replace(shape=tuple(shape))


def roomless(kind: Kind) -> Kind:
    return kind._replace(
        shape=tuple(0 if a in kind.ragged else n for a, n in enumerate(kind.shape))
    )


def _site(kind: Kind) -> Site:
    return Site((kind.dtype, kind.ragged), len(kind.shape), user_line())


def _first_room(kind: Kind) -> int:
    others = math.prod(dim_of(n) for axis, n in enumerate(kind.shape) if axis not in kind.ragged)
    affordable = _FIRST_BYTES / max(1, dims.large(others) * kind.dtype.itemsize)
    return max(8, min(_FIRST_ROOM, int(affordable ** (1 / len(kind.ragged)))))


def note_growth(old: Sequence[Kind], new: Sequence[Kind]) -> None:
    """Of what two trials of a loop carry. A bound that has risen would do so at every trial."""
    for before, kind in zip(old, new, strict=False):
        if kind.ragged and kind.ragged == before.ragged and kind.shape != before.shape:
            outgrown = max(dims.large(dim_of(kind.shape[axis])) for axis in kind.ragged)
            room = max(_first_room(kind), _SPARE * outgrown)
            current().loops.lessons.most_trips.setdefault(_site(kind), room)


def lengths_of(value: Any, kind: Kind) -> list[Tensor]:
    shape = own.shape if (own := kind_of(value)) else ()
    return [build.size(shape[axis]) for axis in kind.ragged]


def held(value: Any, kind: Kind) -> Tensor:
    """As a tensor of the kind's shape. It may state a check, on the way that has been entered."""
    x = tensor_of(value, kind)
    if not kind.ragged or x.shape == kind.shape:
        return x
    if x.op == View(_start(x.shape)) and x.args[0].shape == kind.shape:  # it is held so already
        return x.args[0]
    for n, room in zip(x.shape, kind.shape, strict=True):
        if _site(kind) in current().loops.lessons.most_trips and not provably(n, room):
            is_over = build.map_("greater", build.size(n), build.size(room))
            check = fail_if(is_over, "unmet", "an array has outgrown the program's room for it")
            current().loops.outgrown[check] = _site(kind)
    pairs = zip(x.shape, kind.shape, strict=True)
    fitting = tuple(n if n == room else shortest(dim_of(n), dim_of(room)) for n, room in pairs)
    return build.update(kind.zeros, build.view(x, _start(fitting)), [0] * x.rank)


def trim(value: Array, kind: Kind, lengths: Sequence[Any]) -> None:
    """Make it the array that its tensor holds. It keeps its memory, and so its twins."""
    shape = [*kind.shape]
    for axis, length in zip(kind.ragged, lengths, strict=True):
        shape[axis] = as_size(read(length), dim_of(kind.shape[axis]), "length")
    value._place = value._place.view(_start(tuple(shape)))
    if kind.ragged != (0,):
        value._place.strides = None


def _start(shape: Shape) -> IndexMap:
    return slice_map(shape, [0] * len(shape), [1] * len(shape))

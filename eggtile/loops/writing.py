"""The writes of all trips, as one operation: `Written`, `Scattered` and `Combined`.

    for each i:                 becomes:
    a[2 * i] = x[i]             a[::2] = x
    a[i, : i + 1] = x[i]        a[:] = where(column <= row, x[:, None], a)
    a[at[i]] += x[i]            np.add.at(a, at, x)
    a[:i] += x[i]               a[:-1] += where(column < row, x[:, None], 0).sum(0)

Each takes a *place*, which is an update of the array as it is before, and the value at a trip. That
has the axes that it was computed with, and the update shows how those are arranged in the array.
"""

import math

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import INT64
from eggtile.ir.indexmap import IndexMap, slice_map
from eggtile.ir.sized import Extent
from eggtile.ir.tensor import Tensor
from eggtile.loops.batching import Batch, idle, masked, neutral
from eggtile.loops.contraction import reduced
from eggtile.loops.layouts import arranged, inverse, unarranged, with_trips
from eggtile.loops.places import span, written_place
from eggtile.loops.workspace import Stays

_NO_BOX = "the parts that it writes differ in size, and fill no box of their array"


def put(place: Tensor, value: Tensor) -> Tensor:
    assert isinstance(place.op, ir.Update)
    return build.update(place.args[0], _placed(place, value), place.op.starts, place.op.steps)


def content(place: Tensor) -> Tensor:
    """What lies there before the loop, with the axes of the value."""
    value, axes = unarranged(place.args[1])
    return arranged(build.view(place.args[0], written_place(place)), inverse(axes, value.rank))


def _placed(place: Tensor, value: Tensor) -> Tensor:
    return arranged(value, unarranged(place.args[1])[1])


def written(batch: Batch, place: Tensor, value: Tensor) -> Tensor:
    """No two trips may write one element."""
    assert isinstance(place.op, ir.Update)
    base, box = place.args[0], _box(batch, place)
    moving = [a for a, offset in enumerate(box.offsets) if batch.moves(offset)]
    if len(moving) != 1 or batch.moves(place.args[1].shape[axis := moving[0]]):
        return scattered(batch, "replace", place, value)
    slope, width = batch.slope(box.offsets[axis]), box.shape[axis]
    is_tiled = slope in (width, -width) and place.op.steps[axis] == 1
    if slope is None or not (is_tiled or (width == 1 and isinstance(slope, int))):
        return scattered(batch, "replace", place, value)
    is_backward = not batch.space.holds(0, slope)

    def laid_out(x: Tensor) -> Tensor:
        """With the trips along the axis that they move along."""
        if is_backward and x.shape[0] != 1:
            starts, ones = [x.shape[0] - 1, *[0] * (x.rank - 1)], [1] * (x.rank - 1)
            x = build.view(x, slice_map(x.shape, starts, [-1, *ones]))
        if width == 1:
            return arranged(x, [0 if a == axis else a + 1 for a in range(base.rank)])
        x = build.broadcast(x, (batch.trips, *box.shape))
        x = arranged(x, [*range(1, axis + 1), 0, *range(axis + 1, x.rank)])
        return build.reshape(x, (*x.shape[:axis], batch.trips * width, *x.shape[axis + 2 :]))

    shape, starts, steps = list(box.shape), list(box.offsets), list(place.op.steps)
    shape[axis] = batch.trips * width
    starts[axis] = batch.at(starts[axis], batch.trips - 1 if is_backward else 0)
    if isinstance(slope, int) and width == 1:
        steps[axis] = abs(slope)
    new = batch.over(value)
    if (mask := batch.mask(value.shape, range(value.rank))) is not None:
        _require_inside(batch, box, place)
        new = masked(mask, new, batch.over(content(place)))
    new = laid_out(arranged(new, with_trips(unarranged(place.args[1])[1])))
    return build.update(base, build.broadcast(new, tuple(shape)), starts, steps)


def combined(batch: Batch, function: str, place: Tensor, value: Tensor, repeats: bool) -> Tensor:
    """`repeats` is whether two trips may have an element in common."""
    assert isinstance(place.op, ir.Update)
    base, box = place.args[0], _box(batch, place)
    if any(map(batch.moves, box.offsets)):
        if repeats:
            return scattered(batch, function, place, value)
        return written(batch, place, build.map_(function, content(place), value))
    _require_inside(batch, box, place)
    mask = batch.mask(value.shape, range(value.rank))
    terms = batch.whole(masked(mask, batch.over(value), idle(function, value.dtype)))
    total = arranged(reduced(function, terms, [0]), range(1, terms.rank))
    axes = unarranged(place.args[1])[1]
    old = arranged(build.view(base, box), inverse(axes, value.rank))
    new = arranged(build.map_(function, old, total), axes)
    return build.update(base, new, box.offsets, place.op.steps)


def scattered(batch: Batch, function: str, place: Tensor, value: Tensor) -> Tensor:
    """The axes along which the place moves are merged, and the others are sliced."""
    assert isinstance(place.op, ir.Update)
    base, box, value = place.args[0], _box(batch, place), _placed(place, value)
    axes = [
        a for a in range(base.rank) if batch.moves(box.offsets[a]) or batch.moves(value.shape[a])
    ]
    if not axes:
        raise Stays("each trip reads what the one before wrote")
    rest = [a for a in range(base.rank) if a not in axes]
    index, walking = batch.indices(box, axes, base.shape)
    values = batch.whole(batch.over(value))
    order = [0, *(a + 1 for a in (*walking, *rest))]
    if (mask := batch.mask(value.shape, axes)) is not None:
        if function == "replace":
            raise Stays(_NO_BOX)
        values = masked(mask, values, neutral(function, value.dtype))
        index = masked(arranged(mask, order[: index.rank]), index, build.scalar(0, INT64))
    shape = [base.shape[a] if a in axes else n for a, n in enumerate(box.shape)]
    starts: list[Extent] = [0 if a in axes else n for a, n in enumerate(box.offsets)]
    steps = [1 if a in axes else n for a, n in enumerate(place.op.steps)]
    region = arranged(build.view(base, slice_map(shape, starts, steps)), [*axes, *rest])
    count = math.prod(region.shape[: len(axes)])
    if mask is not None and not batch.space.holds(1, count):
        raise Stays(_NO_BOX)
    flat = build.reshape(region, (count, *region.shape[len(axes) :]))
    flat = build.scatter(function, flat, index, arranged(values, order), 0)
    back = [[*axes, *rest].index(a) for a in range(base.rank)]
    return build.update(base, arranged(build.reshape(flat, region.shape), back), starts, steps)


def _box(batch: Batch, place: Tensor) -> IndexMap:
    return batch.boxed(written_place(place), place.shape)


def _require_inside(batch: Batch, box: IndexMap, place: Tensor) -> None:
    for axis, (own, n) in enumerate(zip(place.args[1].shape, place.shape, strict=True)):
        low, high = span(box, axis)
        if batch.moves(own) and not (batch.space.holds(0, low) and batch.space.holds(high + 1, n)):
            raise Stays(_NO_BOX)

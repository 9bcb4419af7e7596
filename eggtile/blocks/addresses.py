"""Reading or writing a few elements through a large view, without making that view.

A write to `a.T[k]` or to `a[1:].reshape(-1)[k]` is traced as three steps: take the view, change it,
and put it back. In a loop that would cost the whole view at each trip. The *address* of each
element in the flat array says where the write belongs:

    a with a[1:] = (a[1:].reshape(-1) with [k] = v)      ->      a.reshape(-1) with [n + k] = v
"""

from eggtile.errors import written_at
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import INT64
from eggtile.ir.indexmap import IndexMap, index_map, magnitude, reshape_map, row_major, slice_map
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor

_LARGE = 16  # times the elements that are touched, that a view must have


def by_address(t: Tensor) -> Tensor | None:
    """An equal tensor that touches only those elements, if `t` is such a read or write."""
    with written_at(t.line):
        if isinstance(t.op, ir.Gather) and _is_large_view(t.args[0], t):
            (source, indices), array = t.args, build.viewed(t.args[0])
            if places := _followed(_dense(array), source):
                return build.gather(_flat(array), _addresses(places, indices, t.op.axis), 0)
        if isinstance(t.op, ir.Update | ir.Scatter):
            return _rearranged(t) or _put_back(t)
        return None


def _rearranged(write: Tensor) -> Tensor | None:
    """Of a write to a view that has each element of its array once, as a transpose does."""
    view, array = write.args[0], build.viewed(write.args[0])
    if view.size != array.size or not _is_large_view(view, write.args[-1]):
        return None
    if not (places := _followed(_dense(array), view)):
        return None
    axes = ((magnitude(s), n) for s, n in zip(places.steps[0], view.shape, strict=True) if n != 1)
    strides, shape = zip(*sorted(axes, key=lambda axis: -typical(axis[0])), strict=True)
    if strides != row_major(shape):
        return None
    t = build.reshape(_at_addresses(write, array, places), array.shape)
    for step in _chain(view):
        t = reapplied(step, t)
    return t


def _put_back(t: Tensor) -> Tensor | None:
    """Of an update whose value is that very slice, after a write."""
    write = build.viewed(value := t.args[-1])
    if not (isinstance(t.op, ir.Update) and isinstance(write.op, ir.Update | ir.Scatter)):
        return None
    view, array = write.args[0], build.before_reshapes(t.args[0])
    if build.viewed(view) is not array or value.size != write.size:
        return None
    wanted = slice_map(value.shape, t.op.starts, t.op.steps).after(_dense(t))
    if not (places := _followed(_dense(array), view)) or _followed(places, value) != wanted:
        return None
    is_large = _is_large_view(view, write.args[-1])
    return build.reshape(_at_addresses(write, array, places), t.shape) if is_large else None


def _at_addresses(write: Tensor, array: Tensor, places: IndexMap) -> Tensor:
    """The same write, to the flat array in which its base has these places."""
    flat, value = _flat(array), write.args[-1]
    if isinstance(write.op, ir.Scatter):
        at = _addresses(places, write.args[1], write.op.axis)
        return build.scatter(write.op.function, flat, at, value, 0)
    assert isinstance(write.op, ir.Update)
    places = slice_map(value.shape, write.op.starts, write.op.steps).after(places)
    if value.size == 1:
        return build.update(flat, build.reshape(value, (1,)), places.offsets)
    at = _addresses(places, build.iota(value.shape[0]), 0)
    return build.scatter("replace", flat, at, value, 0)


def reapplied(view: Tensor, operand: Tensor) -> Tensor:
    """A view or a reshape, of another operand."""
    with written_at(view.line):
        if isinstance(view.op, ir.View):
            return build.view(operand, view.op.map)
        return build.reshape(operand, view.shape)


def _chain(t: Tensor) -> list[Tensor]:
    """The views and reshapes that lead to it."""
    chain: list[Tensor] = []
    while isinstance(t.op, ir.View | ir.Reshape):
        chain.append(t)
        t = t.args[0]
    return chain[::-1]


def _is_large_view(view: Tensor, touched: Tensor) -> bool:
    is_view = build.before_reshapes(view) is not build.viewed(view)
    has_memory = isinstance((array := build.viewed(view)).op, ir.Input | ir.Carried) or array.args
    return bool(is_view and has_memory) and _LARGE * typical(touched.size) <= typical(view.size)


def places_in(array: Tensor, whole: IndexMap, t: Tensor) -> IndexMap | None:
    """The addresses of a tensor that is the array, or some view of it, given the array's own."""
    chain = _chain(t)
    return _through(whole, chain[chain.index(array) + 1 :] if array in chain else chain)


def _flat(array: Tensor) -> Tensor:
    return build.reshape(array, (array.size,))


def _dense(t: Tensor) -> IndexMap:
    return index_map(t.shape, [0], [row_major(t.shape)])


def _followed(places: IndexMap, t: Tensor) -> IndexMap | None:
    """The addresses of its elements, given those of what it views. None if they are not affine."""
    return _through(places, _chain(t))


def _through(places: IndexMap, views: list[Tensor]) -> IndexMap | None:
    found: IndexMap | None = places
    for step in views:
        if found and isinstance(step.op, ir.View):
            found = step.op.map.after(found) if step.op.map.may_follow(found) else None
        elif found:
            found = reshape_map(found, step.shape)
    return found


def _addresses(places: IndexMap, indices: Tensor, axis: int) -> Tensor:
    """Of the elements that these indices pick along one axis, in the shape of a gather."""
    (offset,), (strides,) = places.offsets, places.steps
    total = build.size(offset)
    for n, (extent, stride) in enumerate(zip(places.shape, strides, strict=True)):
        counts = indices if n == axis else build.iota(extent, INT64)
        after = len(strides) - 1 - n + (indices.rank - 1) * (n < axis)
        counts = build.reshape(counts, (*counts.shape, *[1] * after))
        total = build.map_("add", total, build.map_("multiply", counts, build.size(stride)))
    return total

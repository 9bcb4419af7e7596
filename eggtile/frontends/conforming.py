"""Extents that must be equal, where data decides one of them.

`a[p] + b[q]` has two names for what NumPy wants to be one size. The later is cut or padded to the
earlier, with a check that this changes nothing. So no read strays before that check has failed, and
a loop that mixes the two keeps its shapes. A call that fails it takes a detour, as NumPy would
broadcast a size of 1.
"""

from collections.abc import Iterable, Sequence

from eggtile.frontends.requirements import expect
from eggtile.frontends.sizes import shortest
from eggtile.frontends.statements import is_of_data, serial
from eggtile.ir import build
from eggtile.ir.dims import local_names
from eggtile.ir.indexmap import Shape, slice_map
from eggtile.ir.sized import Extent, dim_of, provably
from eggtile.ir.tensor import Tensor


def common(extents: Iterable[Extent]) -> Extent:
    """The one that the others conform to: it is known first."""
    return min(extents, key=lambda n: max(map(serial, local_names(dim_of(n))), default=-1))


def with_extent(x: Tensor, axis: int, wanted: Extent) -> Tensor:
    """If data decides neither extent it is `x`, and the caller reports any difference."""
    own = x.shape[axis]
    if own == wanted or not is_of_data(own, wanted):
        return x
    both = shortest(dim_of(own), dim_of(wanted))
    expect(own + wanted, 2 * both, f"the sizes {own} and {wanted} differ")
    return cut_or_padded(x, axis, wanted)


def cut_or_padded(x: Tensor, axis: int, wanted: Extent) -> Tensor:
    kept, whole = [*x.shape], [*x.shape]
    kept[axis], whole[axis] = shortest(dim_of(x.shape[axis]), dim_of(wanted)), wanted
    part = build.view(x, slice_map(kept, [0] * x.rank, [1] * x.rank))
    return build.update(build.full(tuple(whole), 0, x.dtype), part, [0] * x.rank)


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    if x.rank == len(shape):
        for axis, n in enumerate(shape):
            x = with_extent(x, axis, n)
    return x


def towards(x: Tensor, shape: Shape) -> Tensor:
    """Ready to be broadcast to this shape."""
    for axis in range(-min(x.rank, len(shape)), 0):
        own, wanted = x.shape[axis], shape[axis]
        if own not in (1, wanted) and is_of_data(own) and provably(own, 1):  # as that of y[:1] is
            expect(wanted, own * wanted, f"the sizes {own} and {wanted} differ")
            x = cut_or_padded(x, axis, 1)
        elif own != 1:
            x = with_extent(x, axis, wanted)
    return x


def spread(x: Tensor, shape: Shape) -> Tensor:
    return build.broadcast(towards(x, shape), shape)


def together(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Ready to be broadcast against each other."""
    if not any(t.varies and is_of_data(*t.shape) for t in tensors):
        return tensors
    shape = []
    for axis in range(-max(t.rank for t in tensors), 0):
        extents = [t.shape[axis] for t in tensors if t.rank >= -axis and t.shape[axis] != 1]
        shape.append(common([n for n in extents if not provably(n, 1)] or extents or [1]))
    return [towards(t, tuple(shape)) for t in tensors]


def alike(tensors: Sequence[Tensor], but: int | None = None) -> Sequence[Tensor]:
    """With one shape, `but` for that axis."""
    if len({t.rank for t in tensors}) == 1 and any(t.varies for t in tensors):
        for axis in range(tensors[0].rank):
            if axis != but:
                wanted = common(t.shape[axis] for t in tensors)
                tensors = [with_extent(t, axis, wanted) for t in tensors]
    return tensors


def paired(a: Tensor, b: Tensor, left: int, right: int) -> tuple[Tensor, Tensor]:
    """With one extent along these two axes, as the factors of a product have."""
    wanted = common([a.shape[left], b.shape[right]])
    return with_extent(a, left, wanted), with_extent(b, right, wanted)

"""Seeing that shifted views of one tensor, laid side by side, are a sliding window."""

import itertools
from typing import NamedTuple

from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import IndexMap, index_map
from eggtile.ir.limits import MAX_RANK
from eggtile.ir.sized import Extent, fixed, varies
from eggtile.ir.tensor import Tensor

Offsets = tuple[Extent, ...]

_MOST_PARTS = 64  # in a row, that are not yet a window


class _Taps(NamedTuple):
    """Views of `source` that differ only in their offsets, joined along an axis."""

    source: Tensor
    map: IndexMap  # of each, less its offsets
    offsets: list[Offsets]


def side_by_side(a: Tensor, b: Tensor, axis: int) -> Tensor | None:
    """`a` and `b` joined along an axis, if that is a reshape of one view."""
    parts = [b]
    while len(parts) < _MOST_PARTS and (halves := _halves(a, axis)):
        a, last = halves
        parts.insert(0, last)
    first, *others = (_taps(part, axis) for part in (a, *parts))
    if not (first and all(other and other[:2] == first[:2] for other in others)):
        return None
    offsets = [offset for taps in (first, *others) if taps for offset in taps.offsets]
    loops = _lattice(offsets)
    if loops is None or a.rank + len(loops) > MAX_RANK:
        return None
    shape = list(first.map.shape)
    rows = [
        (*row[:axis], *(step[n] for _, step in loops), *row[axis:])
        for n, row in enumerate(first.map.steps)
    ]
    window = index_map((*shape[:axis], *(n for n, _ in loops), *shape[axis:]), offsets[0], rows)
    shape[axis] *= len(offsets)
    return build.reshape(build.view(first.source, window), tuple(shape))


def _halves(t: Tensor, axis: int) -> tuple[Tensor, Tensor] | None:
    """The two tensors that `t` joins along the axis, if it does."""
    if not (isinstance(t.op, ir.Update) and isinstance(t.args[0].op, ir.Update)):
        return None
    inner, b = t.args
    blank, a = inner.args
    if not isinstance(blank.op, ir.Blank) or a.size + b.size != t.size:
        return None
    joined = build.concatenate([a, b], axis)
    same = (joined.op, joined.args[0].op, joined.shape) == (t.op, inner.op, t.shape)
    return (a, b) if same else None


def _taps(t: Tensor, axis: int) -> _Taps | None:
    view = t.args[0] if isinstance(t.op, ir.Reshape) else t
    end = axis + view.rank - t.rank  # the view's axes from `axis` to here count the taps
    if not isinstance(view.op, ir.View) or end < axis:
        return None
    map = view.op.map
    if varies(*map.shape[axis : end + 1]):
        return None
    if (map.shape[:axis], map.shape[end + 1 :]) != (t.shape[:axis], t.shape[axis + 1 :]):
        return None
    offsets = [
        tuple(
            offset + sum(i * step for i, step in zip(tap, row[axis:end], strict=True))
            for offset, row in zip(map.offsets, map.steps, strict=True)
        )
        for tap in itertools.product(*(range(fixed(n)) for n in map.shape[axis:end]))
    ]
    rows = tuple((*row[:axis], *row[end:]) for row in map.steps)
    return _Taps(view.args[0], IndexMap((*map.shape[:axis], *map.shape[end:]), (), rows), offsets)


def _lattice(offsets: list[Offsets]) -> list[tuple[int, Offsets]] | None:
    """The count and step of nested loops, from the outside in, that visit these in order."""
    loops: list[tuple[int, Offsets]] = []
    while len(offsets) > 1:
        pairs = itertools.pairwise(offsets)
        moves = [tuple(y - x for x, y in zip(*pair, strict=True)) for pair in pairs]
        count = 1 + len(list(itertools.takewhile(moves[0].__eq__, moves)))
        inside = (move for n, move in enumerate(moves, 1) if n % count)
        if len(offsets) % count or any(move != moves[0] for move in inside):
            return None
        loops.insert(0, (count, moves[0]))
        offsets = offsets[::count]
    return loops

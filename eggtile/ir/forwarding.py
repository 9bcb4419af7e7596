"""Reading a small slice of a chain of updates from where its elements came from.

A loop that fills an array piece by piece, and reads pieces back, would otherwise read every state
of the array. Each state would then need memory of its own, and so a copy of the one before.
"""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from eggtile.ir import build
from eggtile.ir.sized import all_fixed, fixed
from eggtile.ir.tensor import Tensor, Update, View

Box = tuple[tuple[int, int], ...]  # the first and last index along each axis

_SMALL = 8  # times a piece's size, that the array has at least
_MOST_HOPS = 256  # that one read makes; orderly writes take the logarithm of their number


class _Skip(NamedTuple):
    """A way past the last few updates of a chain. The counts are those of a skew binary number."""

    to: Tensor
    updates: int
    around: Box  # all that they write


_SKIPS: WeakKeyDictionary[Tensor, _Skip] = WeakKeyDictionary()


def forwarded(x: Tensor) -> Tensor:
    """`x`, as a view of the value that was written there or of the array before the writes."""
    if not isinstance(x.op, View) or x.varies or not _is_piece(t := x.args[0]):
        return x
    map = x.op.map
    sweeps = [
        all_fixed(step * (n - 1) for step, n in zip(row, map.shape, strict=True))
        for row in map.steps
    ]
    wanted = tuple(
        (at + sum(min(s, 0) for s in row), at + sum(max(s, 0) for s in row))
        for at, row in zip(all_fixed(map.offsets), sweeps, strict=True)
    )
    for _ in range(_MOST_HOPS):
        if not _is_piece(t):
            break
        if _apart(wanted, (skip := _skip(t)).around):
            t = skip.to
        elif _apart(wanted, written := _box(t)):
            t = t.args[0]
        elif all(a <= c and d <= b for (a, b), (c, d) in zip(written, wanted, strict=True)):
            offsets = tuple(at - a for at, (a, _) in zip(map.offsets, written, strict=True))
            return build.view(t.args[1], replace(map, offsets=offsets))
        else:
            return x
    return x if _is_piece(t) else build.view(t, map)


def _is_piece(t: Tensor) -> bool:
    if not isinstance(t.op, Update) or t.varies or t.args[1].varies:
        return False
    return set(t.op.steps) == {1} and _SMALL * fixed(t.args[1].size) <= fixed(t.size)


def _box(t: Tensor) -> Box:
    assert isinstance(t.op, Update)
    spans = zip(all_fixed(t.op.starts), all_fixed(t.args[1].shape), strict=True)
    return tuple((at, at + n - 1) for at, n in spans)


def _apart(one: Box, other: Box) -> bool:
    return any(b < c or d < a for (a, b), (c, d) in zip(one, other, strict=True))


def _skip(last: Tensor) -> _Skip:
    t, new = last, []
    while t not in _SKIPS and _is_piece(t):
        new.append(t)
        t = t.args[0]
    for t in reversed(new):
        near = _SKIPS.get(t.args[0])
        if near and (far := _SKIPS.get(near.to)) and near.updates == far.updates:
            spans = zip(_box(t), near.around, far.around, strict=True)
            around = tuple((min(a for a, _ in axis), max(b for _, b in axis)) for axis in spans)
            _SKIPS[t] = _Skip(far.to, 2 * far.updates + 1, around)
        else:
            _SKIPS[t] = _Skip(t.args[0], 1, _box(t))
    return _SKIPS[last]

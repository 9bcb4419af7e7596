"""Reading a small slice of a chain of updates from where its elements came from.

A loop that fills an array piece by piece, and reads pieces back, would otherwise read every state
of the array. Each state would then need memory of its own, and so a copy of the one before.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

from eggtile.ir import build
from eggtile.ir.tensor import Tensor, Update, View

Box = tuple[tuple[int, int], ...]  # the first and last index along each axis

_SMALL = 8  # times a piece's size, that the array has at least
_FURTHEST = 256  # updates that one read looks behind, one at a time

# For an update, the array that its chain of small updates began with, and a box around them all.
_CHAINS: WeakKeyDictionary[Tensor, tuple[Tensor, Box]] = WeakKeyDictionary()


def forwarded(x: Tensor) -> Tensor:
    """`x`, as a view of the value that was written there or of the array before the writes."""
    if not isinstance(x.op, View) or x.varies or not _is_piece(t := x.args[0]):
        return x
    map = x.op.map
    sweeps = [[step * (n - 1) for step, n in zip(row, map.shape, strict=True)] for row in map.steps]
    wanted = tuple(
        (at + sum(min(s, 0) for s in row), at + sum(max(s, 0) for s in row))
        for at, row in zip(map.offsets, sweeps, strict=True)
    )
    for _ in range(_FURTHEST):
        if not _is_piece(t):
            break
        first, touched = _chain(t)
        if _apart(wanted, touched):
            t = first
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
    return set(t.op.steps) == {1} and _SMALL * t.args[1].size <= t.size


def _box(t: Tensor) -> Box:
    assert isinstance(t.op, Update)
    return tuple((at, at + n - 1) for at, n in zip(t.op.starts, t.args[1].shape, strict=True))


def _apart(one: Box, other: Box) -> bool:
    return any(b < c or d < a for (a, b), (c, d) in zip(one, other, strict=True))


def _chain(last: Tensor) -> tuple[Tensor, Box]:
    t, new = last, []
    while t not in _CHAINS and _is_piece(t):
        new.append(t)
        t = t.args[0]
    first, touched = _CHAINS.get(t) or (t, _box(new[-1]))
    for t in reversed(new):
        pairs = zip(touched, _box(t), strict=True)
        touched = tuple((min(a, c), max(b, d)) for (a, b), (c, d) in pairs)
        _CHAINS[t] = first, touched
    return first, touched

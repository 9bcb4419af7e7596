"""A view, as NumPy would write it.

It takes an index map and its operand's shape, and gives the text that goes before and after the
operand. The one map that `a[:, 2:].T` composes to is taken apart again, an axis at a time:

    >>> from eggtile.ir.indexmap import index_map
    >>> "a".join(subscripts(index_map((4, 3), (0, 2), [(0, 1), (1, 0)]), (3, 6)))
    'a[:, 2:].T'
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eggtile.ir.indexmap import IndexMap, Shape, is_backward, magnitude, row_major
from eggtile.ir.sized import Extent, typical


class Around(NamedTuple):
    before: str
    after: str


class _Walk(NamedTuple):
    """An axis of the result, as it moves along one of the operand's."""

    axis: int
    step: Extent
    length: Extent


def subscripts(map: IndexMap, operand: Shape) -> Around:
    walks = [
        [_Walk(b, step, map.shape[b]) for b, step in enumerate(row) if step] for row in map.steps
    ]
    several = [each for each in walks if len(each) > 1]
    if 0 in map.shape:
        return Around("np.empty_like(", f", shape={shape_text(map.shape)})")
    if several and map.is_reshape(operand):
        return Around("", f".reshape({_listed(map.shape)})")
    if not all(_splits(each) or _slides(each) for each in several):
        return _by_indices(map)
    _keep_unit_axes(walks, map)
    return _Speller(map.shape).spell(walks, map.offsets, operand)


def shape_text(shape: Sequence[Extent]) -> str:
    return f"({_listed(shape)}{',' * (len(shape) == 1)})"


def slice_text(start: Extent, step: Extent, count: Extent, extent: Extent) -> str:
    """So many elements from `start` on, of an axis of this extent."""
    last = start + step * (count - 1)
    if is_backward(step):
        first, stop, ends = extent - 1, last - 1, last + step
        is_open = last == 0 or (isinstance(ends, int) and ends < 0)
    else:
        first, stop, ends = 0, last + 1, last + step - extent
        is_open = isinstance(ends, int) and ends >= 0
    text = f"{'' if start == first else start}:{'' if is_open else stop}"
    return text if step == 1 else f"{text}:{step}"


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def _coarse_first(walks: Sequence[_Walk]) -> list[_Walk]:
    return sorted(walks, key=lambda walk: -typical(magnitude(walk.step)))


def _splits(walks: Sequence[_Walk]) -> bool:
    """Whether they deal out a slice of the axis, as a reshape does."""
    ordered = _coarse_first(walks)
    strides = row_major([walk.length for walk in ordered])
    return all(w.step == ordered[-1].step * s for w, s in zip(ordered, strides, strict=True))


def _slides(walks: Sequence[_Walk]) -> bool:
    return len(walks) == 2 and not any(is_backward(walk.step) for walk in walks)


def _keep_unit_axes(walks: list[list[_Walk]], map: IndexMap) -> None:
    """Where the rank stays, let axes of extent 1 stay too: `a[:, 2:3]`, not `a[:, 2, None]`."""
    idle = [a for a, each in enumerate(walks) if not each]
    units = [b for b, n in enumerate(map.shape) if n == 1]
    same = [a for a in idle if a in units]
    if len(walks) == len(map.shape):
        rest = ([x for x in axes if x not in same] for axes in (idle, units))
        for a, b in (*zip(same, same, strict=True), *zip(*rest, strict=False)):
            walks[a].append(_Walk(b, 1, 1))


def _by_indices(map: IndexMap) -> Around:
    """What no slice or window says, by arrays of indices."""
    indices = f"np.indices({shape_text(map.shape)})"
    parts = [
        " + ".join([str(offset), *(f"({s}) * {indices}[{b}]" for b, s in enumerate(row) if s)])
        for offset, row in zip(map.offsets, map.steps, strict=True)
    ]
    return Around("", f"[{_listed(parts)}]")


class _Speller:
    """It applies one NumPy operation after another. `axes` says which of the result's each is."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.before, self.after = shape, "", ""
        self.axes: list[int] = []

    def spell(self, walks: Sequence[list[_Walk]], offsets: Shape, operand: Shape) -> Around:
        parts = [*map(self._part, walks, offsets, operand)]
        moving = [each for each in walks if each]
        self.axes = [walk.axis for each in moving for walk in each]
        if len(self.axes) == len(moving) and self.axes == sorted(set(self.axes)):
            self._subscript(parts, adding_axes=True)
        else:
            self._subscript(parts)
            self._divide(moving)
            self._take_diagonals()
            self._transpose()
            self._subscript([":"] * len(self.axes), adding_axes=True)
        if any(n != 1 and b not in self.axes for b, n in enumerate(self.shape)):
            self._call("np.broadcast_to", shape_text(self.shape))
        return Around(self.before, self.after)

    def _call(self, function: str, arguments: str = "") -> None:
        self.before = f"{function}({self.before}"
        self.after += f", {arguments})" if arguments else ")"

    def _part(self, walks: Sequence[_Walk], offset: Extent, extent: Extent) -> str:
        """The subscript for one axis, which leaves just what the walks cover."""
        if not walks:
            return "-1" if offset == extent - 1 and offset != 0 else str(offset)
        if _splits(walks):
            count = math.prod(walk.length for walk in walks)
            return slice_text(offset, _coarse_first(walks)[-1].step, count, extent)
        return slice_text(offset, 1, 1 + sum(w.step * (w.length - 1) for w in walks), extent)

    def _subscript(self, parts: Sequence[str], adding_axes: bool = False) -> None:
        spelled: list[str] = []
        axes, done = iter(self.axes), 0  # how many of the result's axes are in place
        if any(n != 1 and b not in self.axes for b, n in enumerate(self.shape)):
            done = min(self.axes, default=len(self.shape))  # a broadcast adds those in front
        for part in parts:
            if adding_axes and ":" in part:
                axis = next(axes)
                spelled += ["None"] * (axis - done)
                done = axis + 1
            spelled.append(part)
        if adding_axes:
            spelled += ["None"] * (len(self.shape) - done)
        while spelled and spelled[-1] == ":":
            spelled.pop()
        if spelled[:3] == [":"] * 3:
            first = next(n for n, part in enumerate(spelled) if part != ":")
            if len(spelled) - spelled.count("None") == len(parts):
                spelled[:first] = ["..."]
        self.after += f"[{_listed(spelled)}]" if spelled else ""

    def _divide(self, moving: Sequence[list[_Walk]]) -> None:
        """Split the axes that several walk, or slide windows along them."""
        kept: list[_Walk] = []
        windows: dict[int, _Walk] = {}  # by the axis that each slides along
        for each in moving:
            if _splits(each):
                kept += _coarse_first(each)
            else:
                windows[len(kept)] = each[1]
                kept.append(each[0])
        widths = {a: w.step * (w.length - 1) + 1 for a, w in windows.items()}
        if len(kept) > len(moving):
            lengths = [
                w.step * (w.length - 1) + widths[a] if a in widths else w.length
                for a, w in enumerate(kept)
            ]
            self.after += f".reshape({_listed(lengths)})"
        self.axes = [walk.axis for walk in (*kept, *windows.values())]
        if windows:
            arguments = f"{shape_text([*widths.values()])}, axis={shape_text([*windows])}"
            self._call("sliding_window_view", arguments)
            steps = [w.step if a in windows else 1 for a, w in enumerate(kept)]
            steps += (w.step for w in windows.values())
            self._subscript([":" if step == 1 else f"::{step}" for step in steps])

    def _take_diagonals(self) -> None:
        while twice := [b for b in self.axes if self.axes.count(b) > 1]:
            first, second, *_ = (n for n, b in enumerate(self.axes) if b == twice[0])
            self._call("np.diagonal", "" if second == 1 else f"axis1={first}, axis2={second}")
            del self.axes[second], self.axes[first]
            self.axes.append(twice[0])

    def _transpose(self) -> None:
        order, rank = sorted(range(len(self.axes)), key=self.axes.__getitem__), len(self.axes)
        if order == [*range(rank - 2), rank - 1, rank - 2]:
            self.after += ".T" if rank == 2 else ".mT"
        elif order != sorted(order):
            self.after += f".transpose({_listed(order)})"
        self.axes.sort()

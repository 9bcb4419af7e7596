"""Where a constant array keeps one value, as a mask or a banded matrix does.

The compiler does not see the elements of a constant. It sees its type and its *plateaus*. Each is a
value, and a few *patches* outside which every matrix of the array has that value. A patch is a box
cut by a band. However a causal mask of 1,024 x 1,024 was made, it has the plateaus

    False, outside    rows 0 to 1023, columns 0 to 1023, diagonals -1023 to 0
    True, outside     rows 0 to 1022, columns 1 to 1023, diagonals 1 to 1023
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eggtile.ir.dtypes import NDArray

_RUN = 16  # elements. A shorter stretch of one value could save no block of work
_SAMPLES = 64  # runs that are looked at, to find the values that may have plateaus
_LEAST_SAMPLES = 6  # that must have a value
_MOST_PLATEAUS = 2
_MOST_STRANDS = 4  # separate runs in a row that are told apart
_MOST_PATCHES = 32


class Patch(NamedTuple):
    """The least and greatest of each. An element's diagonal is its column less its row."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    diagonals: tuple[int, int]


class Plateau(NamedTuple):
    bits: int
    outside: tuple[Patch, ...]


class _Runs(NamedTuple):
    """Stretches of rows, in order, that hold other values than a plateau's."""

    row: NDArray
    first: NDArray
    last: NDArray

    def at(self, which: NDArray | slice) -> "_Runs":
        return _Runs(self.row[which], self.first[which], self.last[which])


def plateaus(array: NDArray) -> tuple[Plateau, ...]:
    """A vector counts as a matrix of one row."""
    if array.shape[-1] < 2 * _RUN:
        return ()
    bits = np.atleast_2d(array).view(f"i{array.itemsize}")
    found = []
    for value in _common_values(bits.reshape(-1)):
        differs = (bits != value).reshape(-1, *bits.shape[-2:]).any(axis=0)
        found.append(Plateau(value, _patches(_runs(differs))))
    return tuple(found)


def _common_values(flat: NDArray) -> list[int]:
    golden = np.arange(1, _SAMPLES + 1) * (5**0.5 - 1) / 2 % 1
    starts = (golden * (flat.size - _RUN)).astype(int)
    runs = flat[starts[:, None] + np.arange(_RUN)]
    values, counts = np.unique(runs[(runs == runs[:, :1]).all(axis=1), 0], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_PLATEAUS]
    return [int(values[n]) for n in commonest if counts[n] >= _LEAST_SAMPLES]


def _runs(differs: NDArray) -> _Runs:
    """With short gaps filled in."""
    row, column = np.nonzero(np.diff(differs, axis=1, prepend=False, append=False))
    row, first, last = row[::2], column[::2], column[1::2] - 1
    apart = (row[1:] > row[:-1]) | (first[1:] - last[:-1] > _RUN)
    opens, closes = np.r_[True, apart][: len(row)], np.r_[apart, True][: len(row)]
    return _Runs(row[opens], first[opens], last[closes])


def _patches(runs: _Runs) -> tuple[Patch, ...]:
    """The n-th runs of all rows are a *strand*. The one that fits its patch worst is cut in two,
    until all fit or there are enough."""
    rank = np.arange(len(runs.row)) - np.searchsorted(runs.row, runs.row)
    rank = np.minimum(rank, _MOST_STRANDS - 1)
    strands = [(_waste(some := runs.at(rank == n)), some) for n in np.unique(rank)]
    while 0 < len(strands) < _MOST_PATCHES:
        worst = max(range(len(strands)), key=lambda n: strands[n][0])
        if not strands[worst][0]:
            break
        strands[worst : worst + 1] = [(_waste(half), half) for half in _halves(strands[worst][1])]
    return tuple(_hull(strand) for _, strand in strands)


def _hull(runs: _Runs) -> Patch:
    row, first, last = runs
    ends = (row, row), (first, last), (first - row, last - row)
    return Patch(*((int(low.min()), int(high.max())) for low, high in ends))


def _waste(runs: _Runs) -> int:
    """Elements of their patch that they do not hold, if those are worth a cut."""
    rows, columns, diagonals = _hull(runs)
    row = np.arange(rows[0], rows[1] + 1)
    widths = np.minimum(columns[1], row + diagonals[1]) - np.maximum(columns[0], row + diagonals[0])
    waste = int((widths + 1).sum() - (runs.last - runs.first + 1).sum())
    return waste if waste >= _RUN * _RUN else 0


def _halves(runs: _Runs) -> Iterator[_Runs]:
    """Cut at a jump, such as the corner between two blocks, and as near the middle as may be."""
    jumps = sum(np.abs(np.diff(part)) for part in runs)
    places = np.flatnonzero(2 * jumps >= np.max(jumps)) + 1
    cut = places[np.abs(2 * places - len(runs.row)).argmin()]
    yield runs.at(slice(cut))
    yield runs.at(slice(cut, None))

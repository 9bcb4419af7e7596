"""Ways that return unlike things, such as a position or else None.

Each of those becomes a `OneOf` with an option for each way. So those in one tuple share their
number, and a test of one tells what the others are.
"""

from collections.abc import Callable, Sequence
from typing import Any

from eggtile.frontends.numpy.control import ragged
from eggtile.frontends.numpy.control.choices import OneOf
from eggtile.frontends.numpy.control.kinds import Unlike
from eggtile.frontends.numpy.control.parts import Held, pattern_of, sample_of
from eggtile.frontends.numpy.control.paths import Path


def made_alike(paths: Sequence[Path]) -> tuple[list[Path], Callable[[Any], Any]]:
    """Ways that have returned, with results that can be merged; and what to make of the merger.

    Each gets its own number, and all that the others return, as zeros.
    """

    def alike(held: Sequence[Held]) -> tuple[list[Any], Callable[[Any, Any], Any]]:
        values = [each.value for each in held]
        try:
            pattern_of(held, varies=ragged.differ_by_data)
            return values, lambda merged, way: merged
        except Unlike:
            pass
        if {type(x) for x in values} == {tuple} and len({*map(len, values)}) == 1:
            items = zip(*([Held(h.changes, x) for x in h.value] for h in held), strict=True)
            columns, makers = zip(*map(alike, items), strict=True)
            return [*zip(*columns, strict=True)], lambda merged, way: tuple(
                make(x, way) for make, x in zip(makers, merged, strict=True)
            )
        # Another way may not know a size that data decides, and has an empty array instead.
        own = (pattern_of([each], is_split=True, varies=ragged.of_data) for each in held)
        zeros = [*map(sample_of, own)]
        padded = [(*zeros[:n], value, *zeros[n + 1 :]) for n, value in enumerate(values)]
        return padded, lambda merged, way: OneOf(way, merged)

    values, make = alike([Held(path.changes, path.top) for path in paths])
    numbered = [
        path.with_top((x, n)) for n, (path, x) in enumerate(zip(paths, values, strict=True))
    ]
    return numbered, lambda merged: make(*merged)

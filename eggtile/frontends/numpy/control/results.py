"""A result that is one of several unlike things, such as a position or else None.

It can be returned, and tested by `is`, `==` or its truth. At such a test the function splits, with
one of the things on each way. Any other use is refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import now
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.proxies import Choice
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import Unlike
from eggtile.frontends.numpy.control.paths import Path
from eggtile.frontends.numpy.control.patterns import Held, pattern_of, sample_of
from eggtile.ir import build


class OneOf(Choice):
    __slots__ = ("_why",)

    def __init__(self, way: Any, options: Sequence[Any], why: str) -> None:
        super().__init__(way, options)
        self._why = why

    def _map(self, function: Callable[[Any], Any]) -> "OneOf":
        return OneOf(self._way, [*map(function, self._options)], self._why)

    def __eq__(self, other: Any) -> Any:
        return self._map(lambda option: option == other)

    def __ne__(self, other: Any) -> Any:
        return self._map(lambda option: option != other)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(
            located(
                f"this uses the result of {self._why}, as the data decides. Test which it is "
                "first, or give it one shape and dtype on every way."
            )
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


_USES = "bool hash repr format array len iter getitem index float call lt le gt ge neg abs"
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or"
for _name in (*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))):
    setattr(OneOf, f"__{_name}__", OneOf._refuse)


def made_alike(paths: Sequence[Path]) -> tuple[list[Path], Callable[[Any], Any]]:
    """Ways that have returned, with results that can be merged; and what to make of the merger.

    Each gets its own number, and all that the others return, as zeros.
    """
    site = paths[0].station.site

    def alike(held: Sequence[Held]) -> tuple[list[Any], Callable[[Any, Any], Any]]:
        values = [each.value for each in held]
        try:
            pattern_of(held)
            return values, lambda merged, way: merged
        except Unlike as unlike:
            why = f"the function at {site.line}, which is {unlike}"
        if {type(x) for x in values} == {tuple} and len({*map(len, values)}) == 1:
            items = zip(*([Held(h.changes, x) for x in h.value] for h in held), strict=True)
            columns, makers = zip(*map(alike, items), strict=True)
            return [*zip(*columns, strict=True)], lambda merged, way: tuple(
                make(x, way) for make, x in zip(makers, merged, strict=True)
            )
        zeros = [sample_of(pattern_of([each], is_split=True)) for each in held]
        padded = [(*zeros[:n], value, *zeros[n + 1 :]) for n, value in enumerate(values)]
        return padded, lambda merged, way: OneOf(way, merged, why)

    values, make = alike([Held(path.changes, path.top) for path in paths])
    numbered = [
        path.with_top((x, n)) for n, (path, x) in enumerate(zip(paths, values, strict=True))
    ]
    return numbered, lambda merged: make(*merged)


def told_apart(path: Path) -> list[Path]:
    """One way for each thing that the value under test may be."""
    way, guard, ways = path.top._way, path.guard.living(), []
    current().heap.since = now()
    for number in range(len(path.top._options) - 1, -1, -1):
        taken = guard
        if number:
            taken, guard = guard.split(build.map_("equal", read(way), build.size(number)))
        values = {
            name: x._options[number] if type(x) is OneOf and x._way is way else x
            for name, x in path.values.items()
        }
        ways.append(replace(path, values=values, guard=taken))
    return ways

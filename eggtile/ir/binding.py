"""Finding the value of each named dimension from the shapes of a call's inputs."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eggtile.errors import InvalidValue, located
from eggtile.ir.dims import Dim, Polynomial, evaluate, named, names
from eggtile.ir.sized import Extent, dim_of

Shapes = Mapping[str, Sequence[Extent]]


class Source(NamedTuple):
    """Where a name is read: this axis of this input is `factor * name + rest` long."""

    name: str
    input: str
    axis: int
    factor: int
    rest: Polynomial  # in the names of earlier sources


def sources(shapes: Shapes) -> list[Source]:
    """One for each name, in an order in which they can be solved. Whole extents are preferred."""
    return list(_sources(tuple((input, tuple(shape)) for input, shape in shapes.items())))


@functools.lru_cache(256)  # each call with new sizes asks again
def _sources(shapes: tuple[tuple[str, tuple[Extent, ...]], ...]) -> tuple[Source, ...]:
    axes = [
        (input, axis, n)
        for input, shape in shapes
        for axis, n in enumerate(shape)
        if isinstance(n, Dim)
    ]
    axes.sort(key=lambda axis: len(axis[2].terms) > 1 or axis[2] != named(min(names(axis[2]))))
    found: dict[str, Source] = {}
    while axes := [axis for axis in axes if names(axis[2]) - found.keys()]:
        source = next(filter(None, (_solve(*axis, found) for axis in axes)), None)
        if source is None:
            input, axis, n = axes[0]
            unknown = " and ".join(sorted(names(n) - found.keys()))
            raise InvalidValue(
                located(
                    f"a call cannot tell {unknown} from {input!r}, whose axis {axis} is {n} long. "
                    "Make each name the whole extent of some input, or give this axis one name."
                )
            )
        found[source.name] = source
    return tuple(found.values())


def _solve(input: str, axis: int, n: Dim, known: Mapping[str, Source]) -> Source | None:
    name, *others = names(n) - known.keys()
    factor = dict(n.terms).get((name,), 0)
    rest = n - factor * named(name)
    return None if others or name in names(rest) else Source(name, input, axis, factor, rest)


def bind(shapes: Shapes, given: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """The size of each name, if inputs declared with `shapes` have the `given` ones."""
    for input, shape in shapes.items():
        actual = tuple(given[input])
        pairs = zip(shape, actual, strict=False)
        if len(shape) != len(actual) or any(not isinstance(n, Dim) and n != m for n, m in pairs):
            raise InvalidValue(located(f"{input!r} must have shape {tuple(shape)}, not {actual}"))
    sizes: dict[str, int] = {}
    places: dict[str, str] = {}

    def told(some: set[str]) -> str:
        return " and ".join(f"{name} is {sizes[name]} in {places[name]}" for name in sorted(some))

    for name, input, axis, factor, rest in sources(shapes):
        length, places[name] = given[input][axis], f"{input!r} (axis {axis})"
        sizes[name], left = divmod(length - evaluate(rest, sizes), factor)
        if left or sizes[name] < 0:
            since = f", since {told(names(rest))}" if names(rest) else ""
            raise InvalidValue(
                located(f"{shapes[input][axis]} cannot be {length} in {places[name]}{since}")
            )
    for input, shape in shapes.items():
        for axis, (n, length) in enumerate(zip(shape, given[input], strict=True)):
            if evaluate(n := dim_of(n), sizes) != length:
                what = "" if str(n) in sizes else f"{n} is "
                raise InvalidValue(
                    located(f"{told(names(n))} but {what}{length} in {input!r} (axis {axis})")
                )
    return sizes

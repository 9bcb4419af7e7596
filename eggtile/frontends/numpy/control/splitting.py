"""One way for each thing that a `OneOf` may be, on which it is that thing.

A function splits at a test of one, and at the last station before it reads a variable that holds
one. Nothing says when one in the heap, or in a tuple, will be read. So those are left as they are
until some use is refused, and in the next attempt they are split at every station.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import Contents, now, same
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.choices import OneOf, may_be_unassigned
from eggtile.frontends.numpy.control.guards import enter
from eggtile.frontends.numpy.control.paths import Path, Place, at_station
from eggtile.frontends.numpy.control.resumable import stack_name
from eggtile.ir import build

_MOST_WAYS = 64  # from one station


def next_to_split(path: Path) -> OneOf | None:
    """Before the function goes on from there."""
    station = path.station
    found = [path.at(name) for name in (*station.reads, *map(stack_name, range(station.depth)))]
    found += filter(may_be_unassigned, path.changes.values())
    if current().loops.lessons.splits_early:
        found = [
            x
            for value in (*found, *map(path.at, current().heap.slots.values()))
            for x in _inside(value)
        ]
    return next((x for x in found if type(x) is OneOf), None)


def ways_from(
    path: Path, watch: Callable[[Path], Path], run: Callable[[Path], list[Path]]
) -> list[Path]:
    """Split as often as need be, and `run` each way to its next station."""
    path, iterator = watch(path), None
    if path.station.kind == "for":  # all ways get the same item
        iterator = path.top
        items = _next_of(path)
        path = replace(path, changes=current().heap.changes())
    ways, pending = [], [path]
    while pending:
        if (choice := next_to_split(way := pending.pop())) is None:
            ways.append(way)
        else:
            pending += told_apart(way, choice)
        if len(ways) > _MOST_WAYS:
            with at_station(path.station):
                raise Unsupported(
                    located(
                        "too many of the values here are one of several things, as the data "
                        "decides. Give each one shape and dtype on every way."
                    )
                )
    if iterator is None:
        return [end for way in ways for end in run(way)]
    name, ends = stack_name(path.station.depth - 1), []
    for way in ways:
        for end in run(way.with_top(own := iter(items))):
            goes_on = end.values.get(name) is own
            ends.append(replace(end, values={**end.values, name: iterator}) if goes_on else end)
    return ends


def _next_of(path: Path) -> list[Any]:
    enter(path.guard.living())
    try:
        return [*itertools.islice(path.top, 1)]
    except Unsupported:
        raise
    except Exception as error:
        with at_station(path.station):
            raise Unsupported(located(f"only some calls raise {error!r} in this loop")) from error


def told_apart(path: Path, choice: OneOf) -> list[Path]:
    """`path` must be watched."""
    heap, guard, ways = current().heap, path.guard.living(), []
    heap.since = now()
    places: list[Place] = [*path.values, *heap.slots.values()]
    for number in reversed(range(len(choice._options))):
        taken = guard
        if number:
            taken, guard = guard.split(build.map_("equal", read(choice._way), build.size(number)))
        new = {place: _decided(path.at(place), choice, number) for place in places}
        new = {place: x for place, x in new.items() if not same(x, path.at(place))}
        with at_station(path.station):
            ways.append(replace(path.with_places(new), guard=taken))
    return ways


def _inside(value: Any) -> Iterator[Any]:
    if type(value) is Contents:
        yield from _inside(value.items)
    elif type(value) is tuple:
        for item in value:
            yield from _inside(item)
    else:
        yield value


def _decided(value: Any, choice: OneOf, number: int) -> Any:
    if type(value) is OneOf and read(value._way) is read(choice._way):
        return value._options[number] if len(value._options) == len(choice._options) else value
    if type(value) is tuple:
        return tuple(_decided(item, choice, number) for item in value)
    if type(value) is Contents:
        return replace(value, items=_decided(value.items, choice, number))
    return value

"""Arrays that may be one, depending on the way that a call takes.

After `x = a if c else b`, `x` has memory of its own in the graph, and is a *twin* of `a` and of
`b`. That is exact until one twin is written to, which leaves the others unknown. Reading those is
refused, and the next attempt keeps the two ways apart, or unrolls the loop.

A list or a dict that is merged is likewise a copy, and neither it nor its sources may then change.
"""

import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import Contents, same
from eggtile.frontends.numpy.arrays.loops import Site
from eggtile.frontends.numpy.arrays.memory import ArrayBuffer
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import buffer_of, place_of
from eggtile.frontends.numpy.control.patterns import Either, Nested, Pattern, contents_of


def may_be_one(a: ArrayBuffer | None, b: ArrayBuffer | None) -> bool:
    return bool(a and b and (a.clock is b.clock or b in a.twins))


def link(made: Sequence[Any], ways: Sequence[Sequence[Any]], site: Site) -> None:
    """Each value that was `made` is the one in its position in one of the `ways`."""
    arrays = {n: place for n, value in enumerate(made) if (place := place_of(value))}
    own = {place.buffer for place in arrays.values()}
    for way in ways:
        sources = {n: place for n in arrays if (place := place_of(way[n]))}
        for n, source in sources.items():
            arrays[n].refusal = arrays[n].refusal or source.refusal
            arrays[n].buffer.is_listed |= source.buffer.is_listed
            for twin in {source.buffer, *source.buffer.twins} - own:
                _pair(arrays[n].buffer, twin, site)
        for a, b in itertools.combinations(sources, 2):
            if may_be_one(buffer_of(way[a]), buffer_of(way[b])):
                _pair(arrays[a].buffer, arrays[b].buffer, site)


def _pair(a: ArrayBuffer, b: ArrayBuffer, site: Site) -> None:
    a.twins[b] = b.twins[a] = site


def containers(pattern: Pattern, value: Any) -> Iterator[tuple[Nested, Any]]:
    """The mutable ones that were made for a value."""
    if isinstance(pattern, Nested) and (contents := contents_of(value)):
        if not issubclass(pattern.cls, tuple | slice) and type(value) is not Contents:
            yield pattern, value
        for part, item in zip(pattern.parts, contents.items, strict=True):
            yield from containers(part, item)
    elif isinstance(pattern, Either):
        for option, item in zip(pattern.options, value._options, strict=True):
            yield from containers(option, item)


def freeze(
    made: Sequence[tuple[Nested, Any]], before: int, site: Site, gone: Container[int] = ()
) -> None:
    """Those that may also be another, or one that was there `before` that time, and whose id is
    not among the `gone`."""
    trace = current()
    uses = Counter(id(source) for pattern, _ in made for source in pattern.sources)
    for pattern, value in made:
        shared = [
            x
            for x in pattern.sources
            if uses[id(x)] > 1
            or (id(x) not in gone and (_is_older(x, before) or id(x) in trace.loops.copied))
        ]
        for container in (value, *shared) if shared else ():
            trace.world.endings.append(_unchanged(container, site))
            trace.loops.copied[id(container)] = site


def require_known_identity(a: Any, b: Any) -> None:
    """Of two that are different objects in the trace."""
    loops = current().loops
    if id(a) in loops.copied and id(b) in loops.copied:
        loops.doubted = loops.copied[id(a)]
        raise Unsupported(located("these may be one object or two, as the data decides"))


def _is_older(container: Any, time: int) -> bool:
    if is_shell(container):
        model = model_of(container)
        return model.variable is not None or _is_older(model.dict, time)
    slot = current().heap.slots.get(id(container))
    return slot is not None and slot.born < time


def _unchanged(container: Any, site: Site) -> Any:
    before = contents_of(container)

    def require() -> None:
        if not same(contents_of(container), before):
            current().loops.doubted = site
            raise Unsupported(
                f"{site.line}: a {container.__class__.__name__} here may be one of two, as the "
                "data decides, and one of those is changed later. Copy it first."
            )

    return require

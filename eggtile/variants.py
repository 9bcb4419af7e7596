"""The ranges of sizes that a program with named dimensions is compiled for.

What a schedule should be depends mostly on how much work there is. So the ranges are steps of the
largest tensor's size, each compiled for sizes in its middle.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eggtile.errors import Unsupported, located
from eggtile.ir import dims
from eggtile.ir.dims import Dim, Extent
from eggtile.ir.graph import Graph
from eggtile.ir.signature import Traced
from eggtile.ir.sized import Sizes
from eggtile.targets import Target

# Elements of the largest tensor: the most in each range, and then a typical number for the rest.
_LIMITS = (2**14, 2**17, 2**20)
_LARGE = 2**23
_GPU = 8  # times as much
_APART = 3  # times the last range's work, that another must reach to be worth compiling
_STAGED = 8192  # the greatest bound on a name that is worth knowing, to size scratch by


class Range(NamedTuple):
    limits: tuple[tuple[Dim, int], ...]
    sizes: Sizes


def ranges(traced: Traced, target: Target) -> list[Range]:
    """In order of priority; the last has no limits."""
    scale = _GPU if target.gpu else 1
    graph, names, known = traced.graph, traced.graph.dimensions, _bounds(traced)
    extents = _named(n for t in graph.tensors for n in t.shape)
    sizes = _named(t.size for t in graph.tensors) or {dims.named(names[0])}

    def typical(work: Dim, elements: float) -> dict[str, int]:
        return _typical(_reaching(work, names, elements), known, extents)

    probe = _typical(256, known, extents)
    work = max(sizes, key=lambda n: (dims.evaluate(n, probe), str(n)))
    last = Range((), Sizes(typical(work, _LARGE * scale), known))
    found, reached = [], 0
    for limit in (limit * scale for limit in _LIMITS):
        middle = typical(work, limit / 3)
        done = dims.evaluate(work, middle)
        limit = max(limit, 2 * done)
        if done < _APART * reached or dims.evaluate(work, last.sizes.typical) < _APART * done:
            continue
        bounds, limits, reached = dict(known), [(work, limit)], done
        for name in names:
            top = _longest(work, name, names, limit)
            if top < min(_STAGED, known[name][1]):
                bounds[name] = known[name][0], max(top, middle[name])
                limits.append((dims.named(name), int(bounds[name][1])))
        found.append(Range(tuple(limits), Sizes(middle, bounds)))
    return [*found, last]


def at_large_sizes(traced: Traced, target: Target) -> Graph:
    """The graph as the last variant sees it."""
    graph = traced.graph
    return graph.resized(ranges(traced, target)[-1].sizes.of) if graph.dimensions else graph


def _named(numbers: Iterable[Extent]) -> set[Dim]:
    return {n for n in numbers if isinstance(n, Dim)}


def _bounds(traced: Traced) -> dict[str, tuple[float, float]]:
    """What the requirements on single names come to."""
    bounds = dict.fromkeys(traced.graph.dimensions, (0.0, math.inf))
    for requirement in traced.requirements:
        match requirement.margin.terms:
            case [((str(name),), a)] | [_, ((str(name),), a)] if (
                len(dims.names(requirement.margin)) == 1
            ):
                if isinstance(b := requirement.margin - a * dims.named(name), int):
                    least, most = bounds[name]
                    bounds[name] = (
                        (max(least, -(b // a)), most) if a > 0 else (least, min(most, b // -a))
                    )
    return bounds


def _steps() -> Iterator[int]:
    """2, 3, 4, 6, 8, 12, ..."""
    return (n << shift for shift in range(40) for n in (2, 3))


def _reaching(work: Dim, names: Sequence[str], elements: float) -> int:
    """A round size, for every name at once, at which the work is about so much."""
    sizes = (n for n in _steps() if dims.evaluate(work, dict.fromkeys(names, n)) >= 0.8 * elements)
    return next(sizes, 2**20)


def _longest(work: Dim, name: str, names: Sequence[str], limit: int) -> float:
    """A size past which this name breaks the limit by itself."""
    ones = dict.fromkeys(names, 1)
    return next((n for n in _steps() if dims.evaluate(work, ones | {name: n}) >= limit), math.inf)


def _typical(
    size: int, bounds: Mapping[str, tuple[float, float]], extents: set[Dim]
) -> dict[str, int]:
    """Sizes near this one, at which no extent could be taken for 0 or 1."""
    wanted = {name: int(max(least, min(size, most))) for name, (least, most) in bounds.items()}
    factors = (1, 2, 0.5, 4, 0.25, 16, 1 / 16, 256, 1 / 256, 4096)
    alike = ([factor] * len(wanted) for factor in factors)
    mixed = itertools.islice(itertools.product(factors, repeat=len(wanted)), 10_000)
    for scales in itertools.chain(alike, mixed):
        sizes = {n: max(2, int(wanted[n] * s)) for n, s in zip(wanted, scales, strict=True)}
        if all(dims.evaluate(extent, sizes) >= 2 for extent in extents):
            return sizes
    listed = ", ".join(sorted(map(str, extents)))
    raise Unsupported(located(f"found no sizes at which these all reach 2: {listed}. Fix a size."))

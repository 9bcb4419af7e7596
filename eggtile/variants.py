"""The ranges of sizes that a program with named dimensions is compiled for.

What a schedule should be depends mostly on how much work there is. So the ranges are steps of the
largest tensor's size, each compiled for sizes in its middle.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eggtile.errors import Unsupported, located
from eggtile.ir import dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Bounds, Dim, Requirement
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.signature import Traced
from eggtile.ir.sized import Assumptions, Extent

# Elements of the largest tensor: the most in each range, and then a typical number for the rest.
_LIMITS = (2**14, 2**17, 2**20)
_LARGE = 2**23
_TRIPS = 100
_APART = 3  # times the last range's work, that another must reach to be worth compiling
_STAGED = 4096  # the greatest bound on a name that is worth knowing, to size scratch by
_FAR = 2**16  # past which a bound, such as an int32's, is forgotten, lest scratch be sized by it
_HEAD_START = 64  # times the size of a stack, that the axes of its matrices are taken to have


class SizeRange(NamedTuple):
    limits: tuple[tuple[Dim, int], ...]
    assumptions: Assumptions


def ranges(traced: Traced, scale: int) -> list[SizeRange]:
    """In order of priority; the last has no limits. `scale` is the back end's `work_scale`."""
    graph, known = traced.graph, _bounds(traced)
    if traced.typical:
        return [SizeRange((), _assumed(dict(traced.typical), known))]
    names, extents = graph.dimensions, _extents(graph)
    if graph.has_control:
        graph = _at_greatest(graph)
        if not _named(t.size for t in graph.tensors):  # its names only count trips
            return [
                SizeRange(
                    (), _assumed(_feasible(dict.fromkeys(names, _TRIPS), known, extents), known)
                )
            ]
    work = _work(graph)
    heavy = [t for t in graph.tensors if _weighs(t, work)]
    products = [t for t in heavy if isinstance(t.op, ir.Matmul)]
    inner = _names(n for t in products or heavy or graph.tensors for n in t.shape[-2:])
    results = postorder(graph.outputs[: len(traced.names)], lambda t: t.args)  # less the checks
    folded = {n for n in _names(_folded(results)) if known[n][1] > _STAGED}

    def typical(work: Dim, elements: float, least: Mapping[str, int]) -> dict[str, int]:
        """The first round sizes that reach so much work. Axes of stacks are the last to grow."""
        for n in _steps():
            wanted = {name: n if name in inner else max(2, n // _HEAD_START) for name in names}
            wanted |= {name: max(size, wanted[name]) for name, size in least.items()}
            if dims.evaluate(work, wanted) >= 0.8 * elements:
                break
        return _feasible(wanted, known, extents)

    large = typical(work, _LARGE * scale, {})
    found, reached = [], 0
    # Beside a large matrix of fixed size, no call is so small as to need other schedules.
    fixed = (a.size for t in products for a in t.args if isinstance(a.size, int))
    skipped = max(fixed, default=0) >= _LIMITS[1] * scale
    for limit in (limit * scale for limit in _LIMITS[skipped:]):
        middle = typical(work, limit / 3, {})
        done = dims.evaluate(work, middle)
        if done >= _APART * reached and dims.evaluate(work, large) >= _APART * done:
            limit, reached = max(limit, 2 * done), done
            tops = {name: _longest(work, name, names, limit) for name in names}
            found.append(_range([(work, limit)], middle, tops, folded, known))
    if any(large[name] <= _STAGED for name in folded):
        # Only an axis with a bound can be staged whole. Past that, it has to be streamed.
        found.append(_range([], large, dict.fromkeys(names, math.inf), folded, known))
        large = typical(work, _LARGE * scale, dict.fromkeys(folded, 2 * _STAGED))
    return [*found, SizeRange((), _assumed(large, known))]


def narrowed(traced: Traced, scale: int, sizes: Mapping[str, int]) -> Traced:
    """For a caller that compiles as it goes: only the range of these sizes, scheduled for them."""
    margins: list[Extent] = []
    for limits, _ in ranges(traced, scale):
        passed = [n - limit - 1 for n, limit in limits if dims.evaluate(n, sizes) > limit]
        margins += passed[:1] or [limit - n for n, limit in limits]
        if not passed:
            break
    needs = (
        Requirement(margin, "unmet", f"this program is for {margin} >= 0")
        for margin in margins
        if isinstance(margin, Dim)
    )
    traced = replace(traced, requirements=(*traced.requirements, *needs))
    # Round sizes make the cache serve other runs.
    near = {name: next(n for n in _steps() if 1.2 * n >= size) for name, size in sizes.items()}
    extents = _extents(traced.graph)
    return replace(traced, typical=tuple(_feasible(near, _bounds(traced), extents).items()))


def _extents(graph: Graph) -> set[Dim]:
    """Those that a call's sizes decide."""
    extents = _named(n for t in graph.tensors for n in t.shape)
    return {n for n in extents if not dims.local_names(n)}


def _at_greatest(graph: Graph) -> Graph:
    """With no local names, and without the inputs that only bring a name."""
    sized = graph.resized(lambda n: dims.greatest(n) or 1)
    used = {*sized.outputs, *(a for t in sized.tensors for a in t.args)}
    return replace(sized, tensors=tuple(t for t in sized.tensors if t in used))


def _range(
    limits: list[tuple[Dim, int]],
    typical: dict[str, int],
    tops: Mapping[str, float],
    folded: set[str],
    known: Bounds,
) -> SizeRange:
    """With a limit on each name that the others imply, and on those that might be staged."""
    bounds = dict(known)
    for name, top in tops.items():
        if name in folded and typical[name] <= _STAGED:
            top = min(top, _STAGED)
        if top <= _STAGED and top < known[name][1]:
            bounds[name] = known[name][0], max(top, typical[name])
            limits.append((dims.named(name), int(bounds[name][1])))
    return SizeRange(tuple(limits), _assumed(typical, bounds))


def _assumed(typical: dict[str, int], bounds: Bounds) -> Assumptions:
    near = {name: (lo, hi if hi <= _FAR else math.inf) for name, (lo, hi) in bounds.items()}
    return Assumptions(typical, near)


def _work(graph: Graph) -> Dim:
    """About the size of the largest tensor, whichever that is."""
    greatest: dict[tuple[dims.Atom, ...], int] = {}
    for size in _named(t.size for t in graph.tensors):
        for atoms, c in size.terms:
            greatest[atoms] = max(c, greatest.get(atoms, 0))
    # A term is lost beside one that has all its factors and no lesser coefficient.
    terms = [
        (atoms, c)
        for atoms, c in greatest.items()
        if not any(Counter(atoms) < Counter(more) and c <= d for more, d in greatest.items())
    ]
    work = dims.polynomial(term for term in terms if term[0])
    return work if isinstance(work, Dim) else dims.named(graph.dimensions[0])


def _weighs(t: ir.Tensor, work: Dim) -> bool:
    """Whether it is among the largest tensors, at some sizes."""
    most = dict(work.terms)
    terms = size.terms if isinstance(size := t.size, Dim) else ()
    return any(atoms in most and 8 * c > most[atoms] for atoms, c in terms)


def _folded(tensors: Iterable[ir.Tensor]) -> Iterator[Extent]:
    for t in tensors:
        match t.op:
            case ir.Reduce(_, axes):
                yield from (t.args[0].shape[axis] for axis in axes)
            case ir.Scan(_, axis):
                yield t.shape[axis]
            case ir.Matmul():
                yield t.args[0].shape[-1]


def _names(numbers: Iterable[Extent]) -> set[str]:
    return {name for n in _named(numbers) for name in dims.names(n)}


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


def _longest(work: Dim, name: str, names: Sequence[str], limit: int) -> float:
    """A size past which this name breaks the limit by itself."""
    ones = dict.fromkeys(names, 1)
    return next((n for n in _steps() if dims.evaluate(work, ones | {name: n}) >= limit), math.inf)


def _feasible(sizes: Mapping[str, int], bounds: Bounds, extents: set[Dim]) -> dict[str, int]:
    """Sizes near these, at which no extent could be taken for 0 or 1."""
    wanted = {n: int(max(least, min(sizes[n], most))) for n, (least, most) in bounds.items()}
    factors = (1, 2, 0.5, 4, 0.25, 16, 1 / 16, 256, 1 / 256, 4096)
    alike = ([factor] * len(wanted) for factor in factors)
    mixed = itertools.islice(itertools.product(factors, repeat=len(wanted)), 10_000)
    for scales in itertools.chain(alike, mixed):
        tried = {n: max(2, int(wanted[n] * s)) for n, s in zip(wanted, scales, strict=True)}
        if all(dims.evaluate(extent, tried) >= 2 for extent in extents):
            return tried
    listed = ", ".join(sorted(map(str, extents)))
    raise Unsupported(located(f"found no sizes at which these all reach 2: {listed}. Fix a size."))

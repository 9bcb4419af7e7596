"""Bounds inference: which elements of a tensor one tile reads.

It takes a `Site`, which is an index in some stage's variables, and gives a box: a `Span` for each
axis. If a tile takes rows i to i + 15 of `a[:-2] + a[2:]`, then one site reads rows i to i + 15 of
a, and the other i + 2 to i + 17. Their hull, of 18 rows, is what a stage for a has to compute.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eggtile.extract.schedule import Span, Stage
from eggtile.ir.affine import Affine
from eggtile.ir.indexing import Index, Ranges
from eggtile.ir.indexmap import is_backward, magnitude
from eggtile.ir.regions import loop_of
from eggtile.ir.sized import most, provably, typical

_ROOMY = 2**24  # elements


class Site(NamedTuple):
    """A place where a tensor is read."""

    stage: Stage
    folded: bool  # whether it is inside the stage's reduction
    at: Index  # in the stage's variables


def needed_box(site: Site, region: int, ranges: Ranges) -> list[Span]:
    """What one tile of the site's stage reads of a tensor."""
    spans, rank = site.stage.spans, len(site.at)
    return [
        needed_span(index, loop_of(region, axis, rank), spans, ranges)
        for axis, index in enumerate(site.at)
    ]


def needed_span(index: Affine, loop: int, spans: Mapping[str, Span], ranges: Ranges) -> Span:
    """The values of an index within one tile of `loop`, and over all tiles of the other loops."""
    for n, (atom, c) in enumerate(index.terms if loop else ()):
        if isinstance(atom, str) and (span := spans[atom]).loop == loop:
            rest = Affine(index.const, index.terms[:n] + index.terms[n + 1 :])
            lo, hi = (c * span.hi, c * span.lo) if is_backward(c) else (c * span.lo, c * span.hi)
            below, above = rest.bounds(ranges)
            return Span(loop, c * span.scale, lo + below, hi + above)
    return Span(0, 0, *index.bounds(ranges))


def hull(boxes: Sequence[Sequence[Span]]) -> list[Span]:
    """The least box around boxes that move together. This is where halos come from.

    It goes by typical sizes, so ask `can_hold` whether it serves at all of them."""
    if len(boxes) == 1:
        return list(boxes[0])
    return [
        spans[0]._replace(
            lo=min((s.lo for s in spans), key=typical), hi=max((s.hi for s in spans), key=typical)
        )
        for spans in zip(*boxes, strict=True)
    ]


def can_hold(box: Sequence[Span], boxes: Sequence[Sequence[Span]]) -> bool:
    """Whether scratch of a fixed size can take a box that covers the others at every size."""
    covers = (
        provably(span.lo, inner.lo) and provably(inner.hi, span.hi)
        for other in boxes
        for span, inner in zip(box, other, strict=True)
    )
    lengths = [s.hi - s.lo + magnitude(s.scale) + (not s.loop) for s in box]
    # Several names are seldom at their bounds together, but scratch would have to allow for it.
    return all(covers) and math.prod(map(most, lengths)) <= max(
        _ROOMY, math.prod(map(typical, lengths))
    )


def is_reused(site: Site, ranges: Ranges) -> bool:
    """Whether the site reads some element more than once: by a broadcast, a product or a window.

    It goes by typical sizes, as a wrong answer only wastes some work."""
    used: set[str] = set()
    for index in site.at:
        names = index.variables()
        used |= names
        if len(names) > 1:
            lo, hi = index.bounds(ranges)
            points = math.prod(ranges[n][1] - ranges[n][0] + 1 for n in names)
            if typical(points) > typical(hi - lo + 1):
                return True
    spans = site.stage.spans if site.folded else site.stage.kept
    return any(name not in used and not span.single for name, span in spans.items())


def disjoint(a: Index, within_a: Ranges, b: Index, within_b: Ranges) -> bool:
    """Whether along some axis two indices keep to ranges apart, or interleave.

    It goes by typical sizes, as a wrong answer only has some elements computed twice."""
    for i, j in zip(a, b, strict=True):
        (lo, hi), (first, last) = i.bounds(within_a), j.bounds(within_b)
        spacing = math.gcd(*(typical(c) for _, c in (*i.terms, *j.terms)))
        apart = typical(hi) < typical(first) or typical(last) < typical(lo)
        if apart or (spacing > 1 and (i.const - j.const) % spacing):
            return True
    return False

"""Describing tensors by index terms, so that a pattern can match those.

In the IR a view is one affine map, and a concatenation is a chain of updates. `descriptions` takes
a tensor and gives the index terms that it equals. It is the inverse of `index_terms.expand`:

    >>> from eggtile.ir.dtypes import INT64
    >>> from eggtile.ir.indexmap import axes_in, slice_map
    >>> x = build.input_("x", (5, 8), INT64)
    >>> corner = build.view(x, slice_map((2, 3), (0, 4), (1, 1)))  # x[:2, 4:7]
    >>> for name, axis, start, stop, operand in descriptions(corner, {"Slice"}):
    ...     print(name, axes_in(axis, 2), start, stop, operand.type)
    Slice [0] 0 2 int64[5, 3]
    Slice [1] 4 7 int64[2, 8]

Each takes off one term. What is left, such as `x[:, 4:7]`, need not be in the program, and is
described in its turn. Most terms are guessed from shapes, and kept if they expand to the tensor.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from eggtile.errors import Error
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.indexmap import IndexMap, axis_set, index_map
from eggtile.ir.sized import Extent, typical, varies
from eggtile.ir.tensor import Tensor
from eggtile.saturate.commands import Command
from eggtile.saturate.index_terms import INDEX_TERMS, VIEWS, Span, expand, spanned
from eggtile.saturate.syntax import SExpr, parse

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]  # a constructor, its literals and its operands

_MOST_PARTS = 64  # of a concatenation, as each of its beginnings becomes a tensor
_CUTS = ("FirstHalf", "SecondHalf", "Evens", "Odds")
# Where one of these is wanted, a view is seen as a slice that is then arranged.
_AFTER_A_SLICE = {"Slice", "Subscript", "Diagonal", "SwapAxes", "BroadcastLike", *_CUTS}


def descriptions(t: Tensor, wanted: Collection[str]) -> Iterator[Row]:
    """The terms that `t` equals, of the constructors that are wanted. One that arranges a slice is
    also a `View` of that, so that a rule about the slice can change it."""
    for row in _guesses(t, wanted):
        if (row[0] in wanted or row[0] == "View") and _expands_to(row, t):
            yield row
    if "Concatenate" in wanted:
        yield from _concatenations(t)
    if "Interleave" in wanted:
        yield from _interleavings(t)
    if "Pad" in wanted:
        yield from _paddings(t)
    if "OnDiagonal" in wanted and _is_on_diagonal(t):
        yield "OnDiagonal", t


def stacked_views(rule: Command) -> str:
    """If its pattern has a view of a view that is not a slice, why that may never match."""
    ((_, query),) = parse(f"({rule.query})", rule.where)
    calls = list(_calls(query))
    named = {c[1]: c[2] for c in calls if c[0] == "=" and isinstance(c[1], str)}
    for outer, *args in calls:
        if outer in VIEWS:
            inner = args[INDEX_TERMS[str(outer)]]
            inner = named.get(inner, inner) if isinstance(inner, str) else inner
            if isinstance(inner, list) and inner[0] in VIEWS - {"Slice", "Subscript", *_CUTS}:
                return (
                    f"{outer} of {inner[0]} is a view of a view, and those collapse into one view "
                    "before any rule sees them. Match that one view, of the operand itself."
                )
    return ""


def _calls(form: SExpr) -> Iterator[list[SExpr]]:
    if isinstance(form, list):
        if form and isinstance(form[0], str):
            yield form
        for part in form:
            yield from _calls(part)


def _expands_to(row: Row, t: Tensor) -> bool:
    try:
        built = expand(row)
    except Error:
        return False
    if isinstance(t.op, ir.View) and isinstance(t.args[0].op, ir.View):  # as the checker builds
        t = build.view(t.args[0], t.op.map)
    return built is not None and _same(built, t)


def _same(a: Tensor, b: Tensor) -> bool:
    alike = (a.op, a.shape, a.dtype) == (b.op, b.shape, b.dtype)
    return a is b or (alike and all(map(_same, a.args, b.args)))


def _each_axis(t: Tensor) -> list[int]:
    return [axis_set([a], t.rank) for a in range(t.rank)]


def _guesses(t: Tensor, wanted: Collection[str]) -> Iterator[Row]:
    match t.op:
        case ir.Iota():
            yield "Iota", _each_axis(t)[0], t
        case ir.View(map):
            x = t.args[0]
            if isinstance(x.op, ir.Iota):
                yield from (("Iota", axis, t) for axis in _each_axis(t))
            if "Window" in wanted:
                yield from _windows(x, map)
            yield from _arrangements(t, x, map, wanted)
            if not _AFTER_A_SLICE.isdisjoint(wanted):
                yield from _slices(t, x, map, wanted)
        case ir.Reshape():
            yield from _reshapes(t, t.args[0])
            if "Kron" in wanted:
                yield from _kronecker_factors(t.args[0])


# ---- Views


def _slices(t: Tensor, x: Tensor, map: IndexMap, wanted: Collection[str]) -> Iterator[Row]:
    """A plain slice is taken an axis at a time. Any other view arranges the slice that it reads."""
    spans = [_span(map, a, n) for a, n in enumerate(x.shape)]
    whole = [Span(0, 1, n, n) for n in x.shape]
    if spans == whole:
        return
    box = spanned(x, spans)
    if not _same(box, t):
        rest = _within(map, spans)
        yield "View", rest, box
        yield from _arrangements(t, box, rest, wanted)
        return
    for a, (axis, span) in enumerate(zip(_each_axis(x), spans, strict=True)):
        if span != whole[a]:
            others = spanned(x, [*spans[:a], whole[a], *spans[a + 1 :]])
            yield "Subscript", axis, span, others
            yield from ((name, axis, others) for name in _CUTS)
            if not varies(span.start, span.count):
                yield "Slice", axis, span.start, span.start + span.count, others


def _span(map: IndexMap, a: int, extent: Extent) -> Span:
    """The indices that the map reads on this axis. Where several axes walk it, all of them."""
    match [(step, n) for step, n in zip(map.steps[a], map.shape, strict=True) if step]:
        case []:
            return Span(map.offsets[a], 1, 1, extent)
        case [(step, count)]:
            return Span(map.offsets[a], step, count, extent)
    return Span(0, 1, extent, extent)


def _within(map: IndexMap, spans: Sequence[Span]) -> IndexMap:
    """The same view, of the slice that has these spans."""
    rows = [
        row if span[:3] == (0, 1, span.extent) else [int(bool(step)) for step in row]
        for row, span in zip(map.steps, spans, strict=True)
    ]
    offsets = [offset - span.start for offset, span in zip(map.offsets, spans, strict=True)]
    return index_map(map.shape, offsets, rows)


def _arrangements(t: Tensor, x: Tensor, map: IndexMap, wanted: Collection[str]) -> Iterator[Row]:
    """Of a view that may read all of `x`, or all of its diagonal."""
    if any(map.offsets):
        return
    if t.size != x.size:
        yield "BroadcastLike", x, t
        if t.rank == x.rank - 1:
            yield "Diagonal", x
        return
    yield from _reshapes(t, x)
    if t.rank > x.rank:
        yield "BroadcastLike", x, t
    if t.rank != x.rank:
        return
    yield "MatrixTranspose", x
    for axis in _each_axis(t)[:-1]:
        yield from ((name, axis, x) for name in ("AxisToEnd", "AxisFromEnd"))
    if "SwapAxes" in wanted:
        yield from _swaps(t, map)


def _swaps(t: Tensor, map: IndexMap) -> Iterator[Row]:
    """Each swap that puts some axis back in its place, if the view permutes them."""
    moves = [(a, b) for a, row in enumerate(map.steps) for b, step in enumerate(row) if step]
    if len(moves) == len(dict(moves)) == len({b for _, b in moves}):
        for pair in sorted({axis_set(move, t.rank) for move in moves if move[0] != move[1]}):
            yield "SwapAxes", pair, expand(("SwapAxes", pair, t))


def _reshapes(t: Tensor, x: Tensor) -> Iterator[Row]:
    yield "ReshapeLike", x, t
    yield "StackRows", x
    if t.rank == x.rank + 1:
        for axis, width in zip(_each_axis(x), t.shape[1:], strict=True):
            if not varies(width):
                yield "SplitAxis", axis, width, x
    name, more, fewer = ("Squeeze", x, t) if t.rank < x.rank else ("ExpandDims", t, x)
    if dropped := _dropped(more, fewer):
        yield name, axis_set(dropped, more.rank), x


def _dropped(more: Tensor, fewer: Tensor) -> list[int]:
    """The axes that are left over, once those of the shorter shape are matched in order."""
    pending, dropped = list(fewer.shape), []
    for a, n in enumerate(more.shape):
        if pending[:1] == [n]:
            pending.pop(0)
        else:
            dropped.append(a)
    return dropped


def _windows(x: Tensor, map: IndexMap) -> Iterator[Row]:
    """The last axis is a window if it walks `x` just as an earlier one does."""
    if not map.shape or varies(width := map.shape[-1]):
        return
    *earlier, last = ([row[b] for row in map.steps] for b in range(len(map.shape)))
    for b, steps in enumerate(earlier):
        if steps == last and any(last):
            shape = [n + (width - 1) * (a == b) for a, n in enumerate(map.shape[:-1])]
            operand = build.view(x, index_map(shape, map.offsets, [row[:-1] for row in map.steps]))
            yield "Window", axis_set([b], len(shape)), width, operand


def lines(t: Tensor, axes: Collection[int]) -> Iterator[Row]:
    """A view that repeats elements, as its distinct lines along one of these axes, and where each
    goes. Of those that are windows it is only the innermost, whose lines lie along memory."""
    if not isinstance(t.op, ir.View) or typical(t.size) <= typical(t.args[0].size):
        return
    (x,), map = t.args, t.op.map
    walkers = [[b for b, step in enumerate(row) if step] for row in map.steps]
    walked = {b: [a for a in range(x.rank) if b in walkers[a]] for b in range(t.rank)}
    simple = [a for a in range(x.rank) if all(walked[b] == [a] for b in walkers[a])]
    lengthwise = [(a, b) for a in simple for b in walkers[a] if b in axes]
    plain = [(a, b) for a, b in lengthwise if len(walkers[a]) == 1]
    windows = [(a, b) for a, b in lengthwise if len(walkers[a]) == 2]
    for a, b in plain + windows[-1:]:
        others = [k for k in range(t.rank) if k != b]
        rest = index_map(
            [t.shape[k] for k in others],
            map.offsets,
            [[row[k] for k in others] for row in map.steps],
        )
        spans = [_span(rest, k, n) for k, n in enumerate(x.shape)]
        starts, steps, counts, _ = zip(*spans, strict=True)
        rows = [
            [step * (j == k) for j in range(x.rank)] + [map.steps[a][b] * (k == a)]
            for k, step in enumerate(steps)
        ]
        distinct = build.view(x, index_map([*counts, t.shape[b]], starts, rows))
        row = "Lines", axis_set([b], t.rank), _within(rest, spans), distinct
        if _expands_to(row, t):
            yield row


# ---- Terms of several operations


def _kronecker_factors(product: Tensor) -> Iterator[Row]:
    if product.op == ir.Map("multiply") and all(x.rank == 4 for x in product.args):
        a, b = product.args
        if a.shape[1::2] == b.shape[::2] == (1, 1):
            yield "Kron", build.reshape(a, a.shape[::2]), build.reshape(b, b.shape[1::2])


def _concatenations(t: Tensor) -> Iterator[Row]:
    """All parts but the last, and the last."""
    base, parts = t, list[Tensor]()
    while isinstance(base.op, ir.Update) and len(parts) < _MOST_PARTS:
        base, part = base.args
        parts.insert(0, part)
    if isinstance(base.op, ir.Blank) and len(parts) > 1:
        for a, axis in enumerate(_each_axis(t)):
            others = {(*part.shape[:a], *part.shape[a + 1 :]) for part in parts}
            if len(others) == 1 and _same(build.concatenate(parts, a), t):
                yield "Concatenate", axis, build.concatenate(parts[:-1], a), parts[-1]


def _interleavings(t: Tensor) -> Iterator[Row]:
    """The two updates cover their base, so that may be anything."""
    if isinstance(t.op, ir.Update) and isinstance((first := t.args[0]).op, ir.Update):
        evens, odds = first.args[1], t.args[1]
        first = replace(first, args=(build.blank(t.shape, t.dtype), evens))
        rows = (("Interleave", axis, evens, odds) for axis in _each_axis(t))
        yield from (row for row in rows if _expands_to(row, replace(t, args=(first, odds))))


def _paddings(t: Tensor) -> Iterator[Row]:
    """Each axis along which a tensor is set among zeros, and that tensor, padded on the others."""
    if not (isinstance(t.op, ir.Update) and build.viewed(t.args[0]).op == ir.Scalar(0)):
        return
    value, starts, steps = t.args[1], t.op.starts, t.op.steps
    for a, axis in enumerate(_each_axis(t)):
        if value.shape[a] != t.shape[a]:
            zeros = build.full(_with(t.shape, a, value.shape[a]), 0, t.dtype)
            others = build.update(zeros, value, _with(starts, a, 0), _with(steps, a, 1))
            yield "Pad", axis, Span(starts[a], steps[a], value.shape[a], t.shape[a]), others


def _with(items: tuple[T, ...], place: int, item: T) -> tuple[T, ...]:
    return (*items[:place], item, *items[place + 1 :])


def _is_on_diagonal(t: Tensor) -> bool:
    """Whether it compares the row and the column of a square matrix, in either order."""
    if t.op != ir.Map("equal") or t.rank != 2 or t.shape[0] != t.shape[1]:
        return False
    rows, columns = _each_axis(t)
    return any(
        _expands_to(("Iota", rows, i), i) and _expands_to(("Iota", columns, j), j)
        for i, j in itertools.permutations(t.args)
    )

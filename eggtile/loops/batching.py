"""`(Over i t)`: a tensor of a loop's body at every trip at once, with one rule for each primitive.

    x[i + 1] * w[i, :]      over i in range(n)      x[1 : n + 1, None] * w[:n, :]
    x[i : i + 3]                                    the n windows of x
    x[at[i]]                                        x[at[:n]], a take

The result has a new first axis. That has extent 1 where the value is the same at every trip, so a
product's factors keep the shapes that show it to be one.

An extent that differs between trips is *ragged*. Its axis becomes its *box*, the most that it ever
is, and each trip's elements lie at the start of that or at its end, whichever keeps the reads and
writes from sliding: `a[i, :i]` and `a[i, i:]` both become `a` itself. What lies beside them is
arbitrary. It is never read out of range, and a mask keeps it from every reduction and write.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from eggtile.errors import written_at
from eggtile.ir import build, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Dim, Local, Polynomial
from eggtile.ir.dtypes import FLOAT32, HALVES, INT64, DType, kind
from eggtile.ir.indexmap import IndexMap, Shape, index_map, row_major, slice_map
from eggtile.ir.limits import MAX_RANK
from eggtile.ir.ops import identity
from eggtile.ir.sized import Extent, dim_of
from eggtile.ir.tensor import Tensor
from eggtile.loops.layouts import along, arranged
from eggtile.loops.places import span, written_place
from eggtile.loops.workspace import Stays, Workspace

_IRREGULAR = (
    "its indices or its sizes change from trip to trip in a way that no array operation has"
)


def neutral(function: str, dtype: DType) -> Tensor:
    """The scalar that changes no bit of what it is combined with."""
    is_sum = function == "add" and kind(dtype) == "f"
    return build.scalar(-0.0 if is_sum else identity(function, dtype), dtype)


def idle(function: str, dtype: DType) -> Tensor:
    """A term that a reduction may skip."""
    return build.scalar(identity(function, dtype), dtype)


def masked(mask: Tensor | None, x: Tensor, otherwise: Tensor) -> Tensor:
    return x if mask is None else build.map_("where", mask, x, otherwise)


def both(masks: Sequence[Tensor]) -> Tensor | None:
    return reduce(lambda a, b: build.map_("bitwise_and", a, b), masks) if masks else None


class Batch:
    """All trips of one loop, for some tensors that read no carried value."""

    def __init__(
        self, space: Workspace, counter: Local, trips: Polynomial, roots: Sequence[Tensor]
    ) -> None:
        """`trips` is not negative. Of an update among the roots, only the place is looked at."""
        self.space, self.counter, self.trips = space, counter, trips
        self.name = str(counter)
        self._done: dict[Tensor, Tensor] = {}
        self._votes: Counter[Extent] = Counter()  # for each ragged extent to lie at its box's end
        for t in filter(self.varies, space.cone(roots, self.varies)):
            if isinstance(t.op, ir.View):
                self._vote(t.op.map, 1)
            elif isinstance(t.op, ir.Update):
                self._vote(written_place(t), 1000)

    def varies(self, t: Tensor) -> bool:
        return self.name in self.space.loops(t)

    def moves(self, n: Extent) -> bool:
        return self.space.moves(n, self.name)

    def over(self, root: Tensor) -> Tensor:
        if not self.varies(root):
            return arranged(root, [None, *range(root.rank)])
        for t in self.space.cone([root], lambda t: self.varies(t) and t not in self._done):
            if self.varies(t) and t not in self._done:
                if t.rank >= MAX_RANK - 1:
                    raise Stays(f"its arrays would have more than {MAX_RANK} axes")
                with written_at(t.line):
                    self._done[t] = self.space.interned(self._batched(t))
        return self._done[root]

    def whole(self, x: Tensor) -> Tensor:
        """A result of `over`, with a row for each trip."""
        return build.broadcast(x, (self.trips, *x.shape[1:]))

    # ---- Sizes

    def slope(self, n: Extent) -> "Polynomial | None":
        """What it gains with each trip, if that is always the same and of one sign."""
        if not self.moves(n):
            return 0
        n = dim_of(n)
        if any(
            name != self.counter and self.moves(dims.named(name)) for name in dims.local_names(n)
        ):
            return None
        slope: Polynomial = self.at(n, 1) - self.at(n, 0)
        is_linear = n == self.at(n, 0) + slope * dims.named(self.counter)
        has_sign = self.space.holds(0, slope) or self.space.holds(slope, 0)
        return slope if is_linear and has_sign else None

    def at(self, n: Extent, trip: Polynomial) -> Polynomial:
        return dims.substitute(dim_of(n), {self.name: trip})

    def box(self, n: Extent) -> Extent:
        if not self.moves(n):
            return n
        for name in map(str, dims.local_names(dim_of(n))):
            is_data = name in self.space.binds and name not in self.space.counts
            if is_data and self.space.name_moves(name, self.name):
                raise Stays("the data decides how much each trip does, or a slice is clipped")
        return self._bound(dims.greatest(dim_of(n), _Steady(self)))

    def _bound(self, top: "Polynomial | None") -> Polynomial:
        """No less than this, and never negative, as it may be where a loop has no trip."""
        for more in range(4) if top is not None else ():
            if top is not None and self.space.holds(0, top + more):
                return top + more
        raise Stays("nothing bounds the size of one of its arrays")

    def shift(self, n: Extent) -> Extent:
        """Where a trip's elements begin in the box."""
        return self.box(n) - n if self._votes[n] > 0 else 0

    def _vote(self, place: IndexMap, weight: int) -> None:
        for offset, row in zip(place.offsets, place.steps, strict=True):
            for step, n in zip(row, place.shape, strict=True):
                if step and (growth := self.slope(n)) and (slide := self.slope(offset)) is not None:
                    self._votes[n] += weight * ((slide == -step * growth) - (slide == 0))

    def value(self, n: Extent) -> Tensor:
        """A size at every trip, as int64s, or as a scalar if it does not change."""
        if not self.moves(n):
            return build.size(n)
        n, steady, parts = dim_of(n), [], []
        assert isinstance(n, Dim)
        for atoms, c in n.terms:
            moving = [a for a in atoms if self.moves(Dim((((a,), 1),)))]
            scale = dims.polynomial([(tuple(a for a in atoms if a not in moving), c)])
            if not moving:
                steady.append(scale)
                continue
            factors = [*map(self._atom, moving), *([build.size(scale)] if scale != 1 else [])]
            parts.append(reduce(lambda a, b: build.map_("multiply", a, b), factors))
        parts += [build.size(sum(steady))] if steady else []
        return reduce(lambda a, b: build.map_("add", a, b), parts)

    def _atom(self, atom: dims.Atom) -> Tensor:
        if isinstance(atom, dims.Quotient):
            return build.map_("floor_divide", self.value(atom.of), self.value(atom.by))
        if str(atom) == self.name:
            return build.iota(self.trips)
        return self.over(self.space.binds[str(atom)].args[0])

    def mask(self, shape: Shape, axes: Sequence[int]) -> Tensor | None:
        """True for a trip's own elements along these axes, or None if they are not ragged."""
        masks, rank = [], len(shape) + 1
        for a in (a for a in axes if self.moves(shape[a])):
            index = along(build.iota(self.box(shape[a])), a + 1, rank)
            if shift := self.shift(shape[a]):
                masks.append(build.map_("greater_equal", index, along(self.value(shift), 0, rank)))
            else:
                masks.append(build.map_("less", index, along(self.value(shape[a]), 0, rank)))
        return both(masks)

    def boxed(self, place: IndexMap, operand: Shape) -> IndexMap:
        """The same place at a trip, from box to box."""
        if any(self.moves(step) for row in place.steps for step in row):
            raise Stays(_IRREGULAR)
        shifts = [*map(self.shift, place.shape)]
        offsets = [
            offset + self.shift(n) - sum(s * shift for s, shift in zip(row, shifts, strict=True))
            for offset, row, n in zip(place.offsets, place.steps, operand, strict=True)
        ]
        return index_map([*map(self.box, place.shape)], offsets, place.steps)

    def indices(
        self, place: IndexMap, axes: Sequence[int], shape: Shape
    ) -> tuple[Tensor, list[int]]:
        """Into these axes of an array, merged: for each trip, and each of the axes of a boxed
        place that walk them. The second result lists those."""
        strides = row_major([shape[a] for a in axes])
        walking = [b for b in range(len(place.shape)) if any(place.steps[a][b] for a in axes)]
        start = sum(place.offsets[a] * stride for a, stride in zip(axes, strides, strict=True))
        index = along(self.value(start), 0, 1 + len(walking))
        for n, b in enumerate(walking, 1):
            step = sum(place.steps[a][b] * stride for a, stride in zip(axes, strides, strict=True))
            walk = build.iota(place.shape[b])
            walk = walk if step == 1 else build.map_("multiply", walk, build.size(step))
            index = build.map_("add", index, along(walk, n, 1 + len(walking)))
        return build.broadcast(index, (self.trips, *(place.shape[b] for b in walking))), walking

    # ---- The primitives

    def _batched(self, t: Tensor) -> Tensor:
        match t.op:
            case ir.Bind():
                return t
            case ir.Size(extent):
                return self.value(extent)
            case ir.Blank():
                return build.blank((1, *map(self.box, t.shape)), t.dtype)
            case ir.Iota():
                index = along(build.iota(self.box(t.size), t.dtype), 1, 2)
                if shift := self.shift(t.size):
                    start = build.cast(along(self.value(shift), 0, 2), t.dtype)
                    return build.map_("subtract", index, start)
                return index
            case ir.Map(function):
                return build.map_(function, *(self._operand(a, t.rank) for a in t.args))
            case ir.Cast():
                return build.cast(self.over(t.args[0]), t.dtype)
            case ir.Reduce(function, axes):
                return build.reduce(function, self._terms(t, axes), [a + 1 for a in axes])
            case ir.Scan(function, axis):
                return build.scan(function, self._terms(t, [axis]), axis + 1)
            case ir.Matmul():
                return self._product(t)
            case ir.View(place):
                return self._view(t.args[0], place)
            case ir.Reshape() if not any(map(self.moves, (*t.shape, *t.args[0].shape))):
                x = self.over(t.args[0])
                return build.reshape(x, (x.shape[0], *t.shape))
            case ir.Update():
                return self._update(t)
            case ir.Gather(axis) if not self.moves(t.args[0].shape[axis]):
                return self._gather(t, axis)
            case ir.Scatter(function, axis) if not any(map(self.moves, t.args[2].shape + t.shape)):
                return self._scatter(t, function, axis)
            case ir.CustomCall(operation):
                raise Stays(f"it calls {operation.name}, which takes one trip's operands at a time")
            case ir.Result():
                raise Stays("a loop inside it stays a loop")
        raise Stays(_IRREGULAR)

    def _operand(self, x: Tensor, rank: int) -> Tensor:
        """As it broadcasts with the other operands."""
        if not self.varies(x):
            return x
        return arranged(self.over(x), [0, *[None] * (rank - x.rank), *range(1, x.rank + 1)])

    def _terms(self, t: Tensor, axes: Sequence[int]) -> Tensor:
        assert isinstance(t.op, ir.Reduce | ir.Scan)
        (x,) = t.args
        filler = idle if isinstance(t.op, ir.Reduce) else neutral
        return masked(self.mask(x.shape, axes), self.over(x), filler(t.op.function, t.dtype))

    def _product(self, t: Tensor) -> Tensor:
        """As a sum of products, which has no axis merged. `rules/loops/contraction.egg` makes a
        matrix product of that again, once all the loops around it have added their axes."""
        wide = FLOAT32 if t.dtype in HALVES else t.dtype
        (a, b), rank = t.args, t.rank + 1

        def factor(x: Tensor, missing: int) -> Tensor:
            axes: list[int | None] = [0, *[None] * (t.rank - x.rank), *range(1, x.rank + 1)]
            axes.insert(missing, None)
            return build.cast(arranged(self.over(x), axes), wide)

        terms = build.map_("multiply", factor(a, rank), factor(b, rank - 2))
        mask = self.mask((*t.shape[:-1], a.shape[-1], 1), [t.rank - 1])
        total = build.reduce("add", masked(mask, terms, idle("add", wide)), [rank - 1])
        return build.cast(arranged(total, [*range(rank - 1), rank]), t.dtype)

    def _view(self, x: Tensor, map: IndexMap) -> Tensor:
        place = self.boxed(map, x.shape)
        return self._read(self.over(x), place, may_stray=any(self.moves(n) for n in map.shape))

    def _read(self, source: Tensor, place: IndexMap, may_stray: bool) -> Tensor:
        """A place in each trip's row of `source`."""
        slopes = [*map(self.slope, place.offsets)]
        if None in slopes:
            return self._taken(source, place, may_stray)
        has_rows = source.shape[0] != 1
        steps: list[list[Extent]] = [[int(has_rows), *[0] * len(place.shape)]]
        steps += [[slope or 0, *row] for slope, row in zip(slopes, place.steps, strict=True)]
        shape = self.trips if has_rows or any(slopes) else 1, *place.shape
        rows = index_map(shape, [0, *(self.at(n, 0) for n in place.offsets)], steps)
        return self._padded_view(source, rows) if may_stray else build.view(source, rows)

    def _padded_view(self, x: Tensor, map: IndexMap) -> Tensor:
        """With zeros for whatever it would read out of range."""
        if 0 in map.shape:
            return build.blank(map.shape, x.dtype)

        def excess(n: Extent) -> Extent:
            return 0 if self.space.holds(n, 0) else self._bound(dims.greatest(dim_of(n)))

        spans = [span(map, axis) for axis in range(x.rank)]
        before = [excess(-low) for low, _ in spans]
        after = [excess(high + 1 - n) for (_, high), n in zip(spans, x.shape, strict=True)]
        if any(before) or any(after):
            shape = tuple(a + n + b for a, n, b in zip(before, x.shape, after, strict=True))
            x = build.update(build.full(shape, 0, x.dtype), x, before)
            map = replace(
                map, offsets=tuple(a + b for a, b in zip(map.offsets, before, strict=True))
            )
        return build.view(x, map)

    def _taken(self, source: Tensor, place: IndexMap, may_stray: bool) -> Tensor:
        """The axes along which the place moves are merged, and taken from by computed indices."""
        trip = dims.named(self.counter) if source.shape[0] != 1 else 0
        rank = len(place.shape)
        place = IndexMap(place.shape, (trip, *place.offsets), ((0,) * rank, *place.steps))
        axes = [a for a, offset in enumerate(place.offsets) if self.moves(offset)]
        for a in axes:  # and so are any that are walked together with one of those
            shared = (b for b in range(rank) if place.steps[a][b])
            others = {o for b in shared for o, row in enumerate(place.steps) if row[b]}
            axes += sorted(others.difference(axes))
        axes.sort()
        index, walking = self.indices(place, axes, source.shape)
        rest = [b for b in range(rank) if b not in walking]
        merged = [source.shape[a] for a in axes]
        steps = [
            [*(int(a == own) for own in axes), *(0 if a in axes else row[b] for b in rest)]
            for a, row in enumerate(place.steps)
        ]
        offsets = [0 if a in axes else offset for a, offset in enumerate(place.offsets)]
        lines = index_map([*merged, *(place.shape[b] for b in rest)], offsets, steps)
        table = self._padded_view(source, lines) if may_stray else build.view(source, lines)
        table = build.reshape(table, (math.prod(merged), *table.shape[len(axes) :]))
        taken = build.gather(table, self.clamped(index, table.shape[0]) if may_stray else index, 0)
        return arranged(taken, [0, *(1 + [*walking, *rest].index(b) for b in range(rank))])

    def clamped(self, index: Tensor, extent: Extent) -> Tensor:
        if not self.space.holds(1, extent):
            raise Stays("it takes from an array that may be empty")
        below = build.map_("minimum", index, build.size(extent - 1))
        return build.map_("maximum", below, build.scalar(0, INT64))

    def _update(self, t: Tensor) -> Tensor:
        """Of an array that each trip makes anew."""
        assert isinstance(t.op, ir.Update)
        (base, value), place = t.args, self.boxed(written_place(t), t.shape)
        old, new = self.over(base), self.over(value)
        if not any(map(self.moves, (*place.offsets, *value.shape))):
            rows = self.trips if old.shape[0] != 1 or new.shape[0] != 1 else 1
            old, new = (build.broadcast(x, (rows, *x.shape[1:])) for x in (old, new))
            if all(self.space.holds(span(place, a)[1] + 1, n) for a, n in enumerate(old.shape[1:])):
                return build.update(old, new, (0, *place.offsets), (1, *t.op.steps))
        if set(t.op.steps) != {1}:
            raise Stays(_IRREGULAR)
        masks, rank = [], t.rank + 1
        for a, (start, n) in enumerate(zip(t.op.starts, value.shape, strict=True)):
            if n != t.shape[a]:
                index = along(build.iota(old.shape[a + 1]), a + 1, rank)
                low, high = (start + self.shift(t.shape[a]) + more for more in (0, n))
                masks.append(build.map_("greater_equal", index, along(self.value(low), 0, rank)))
                masks.append(build.map_("less", index, along(self.value(high), 0, rank)))
        walks = [int(n != 1) for n in value.shape]
        offsets = [-offset * walk for offset, walk in zip(place.offsets, walks, strict=True)]
        spread = self._read(new, slice_map(old.shape[1:], offsets, walks), may_stray=True)
        return masked(both(masks), spread, old)

    def _gather(self, t: Tensor, axis: int) -> Tensor:
        source, indices = t.args
        table, index = self.over(source), self.over(indices)
        if any(map(self.moves, indices.shape)):
            index = self.clamped(index, source.shape[axis])
        others = [a for a in range(1, table.rank) if a != axis + 1]
        rows, extent = table.shape[0], source.shape[axis]
        if rows == 1:
            taken = build.gather(arranged(table, range(1, table.rank)), index, axis)
            return arranged(taken, [axis, *range(axis), *range(axis + 1, taken.rank)])
        table = arranged(table, [0, axis + 1, *others])
        table = build.reshape(table, (rows * extent, *table.shape[2:]))
        taken, count = build.gather(table, self._in_rows(index, extent), 0), index.rank
        order = [0, *range(count, count + axis), *range(1, count), *range(count + axis, taken.rank)]
        return arranged(taken, order)

    def _in_rows(self, index: Tensor, extent: Extent) -> Tensor:
        """Each trip's indices, into the rows of all trips end to end."""
        starts = build.map_("multiply", build.iota(self.trips), build.size(extent))
        return build.map_("add", index, along(starts, 0, index.rank))

    def _scatter(self, t: Tensor, function: str, axis: int) -> Tensor:
        base, index, values = (self.whole(self.over(x)) for x in t.args)
        others = [a for a in range(1, base.rank) if a != axis + 1]
        base, count = arranged(base, [0, axis + 1, *others]), index.rank - 1
        walked = range(axis + 1, axis + 1 + count)
        values = arranged(
            values, [0, *walked, *(a for a in range(1, values.rank) if a not in walked)]
        )
        flat = build.reshape(base, (self.trips * t.shape[axis], *base.shape[2:]))
        flat = build.scatter(function, flat, self._in_rows(index, t.shape[axis]), values, 0)
        order = [0, *range(2, axis + 2), 1, *range(axis + 2, base.rank)]
        return arranged(build.reshape(flat, base.shape), order)


class _Steady:
    """The names that are the same at every trip."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def __contains__(self, name: object) -> bool:
        return not self.batch.space.name_moves(str(name), self.batch.name)

"""Lowering a graph with no schedule: plain loops in one function, on one thread.

It is for the blocks of a program with control whose work is too little for any schedule to matter,
and which the back end joins to the loop around them. A graph of single elements is one nest:

    y = x with x[t] = a * x[t - 1]        y[t] = a[0] * y[t - 1]        if y takes x's memory

Otherwise folds, and values that are read more than once, get nests and buffers of their own. A read
of an update is a choice between its value and its base. All that reads a donated input comes before
what overwrites it.
"""

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from eggtile.extract.elements import size_expression
from eggtile.extract.rounding import to_round
from eggtile.ir import build
from eggtile.ir import expr as ex
from eggtile.ir import tensor as ir
from eggtile.ir.affine import ZERO, Affine, address, combine, variable
from eggtile.ir.dtypes import INT64, carrier, from_bits, kind
from eggtile.ir.expr import Expr
from eggtile.ir.graph import Graph, postorder
from eggtile.ir.indexing import Index, Ranges, broadcast_index, strays, view_index
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.signature import Donated
from eggtile.ir.sized import Extent, provably
from eggtile.ir.tensor import Tensor
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.kernel import scaled
from eggtile.tiles.program import Axis, Buffer, Fold, Nest, Store

_Element = tuple[Tensor, Index]


class _Write(NamedTuple):
    """Of a whole tensor, or else of the part that an update or a scatter changes."""

    buffer: Buffer
    tensor: Tensor
    is_whole: bool

    @property
    def value(self) -> Tensor:
        return self.tensor if self.is_whole else self.tensor.args[-1]


def direct_nests(graph: Graph, buffers: Buffers, donated: Donated) -> list[Nest] | None:
    """None if the graph has a custom op, or would reshape an array that has gaps."""
    lowering = _Lowering(graph, buffers, donated)
    sources = (t.args[0] for t in graph.tensors if isinstance(t.op, ir.Gather))
    shaped = [(buffers.of(t), t) for t in sources] + [write[:2] for write in lowering.writes]
    if graph.calls or any(b.strided and b.strided.reshaped(t.shape) is None for b, t in shaped):
        return None
    return lowering.nests()


def points(nests: Sequence[Nest]) -> Extent:
    """How many expressions they work out."""
    return sum(
        math.prod(axis.extent.const for axis in nest.all_axes) * len(ex.walk(nest.roots))
        for nest in nests
    )


class _Lowering:
    def __init__(self, graph: Graph, buffers: Buffers, donated: Donated) -> None:
        self.graph, self.buffers = graph, buffers
        self.rounded = to_round(graph, set(), "exact")
        self.overwritten = {buffers.outputs[n] for n, _ in donated}
        donors = {n: graph.inputs[i] for n, i in donated}
        self.writes = [
            write
            for n, t in enumerate(graph.outputs)
            for write in _writes(buffers.outputs[n], t, donors.get(n))
        ]
        self.stored = {t for t in graph.tensors if isinstance(t.op, ir.Input | ir.Weight)}
        self.ranges: Ranges = {}
        self.known: dict[_Element, Expr] = {}

    def nests(self) -> list[Nest]:
        nests: list[Nest] = []
        for t in self.worth_storing():
            nests += map(self.nest, _writes(self.buffers.of(t), t, None, self.stored))
            self.stored.add(t)
        if all(write.value.size == 1 and not _folds(write.value) for write in self.writes):
            self.ranges, self.known = {}, {}
            stores = tuple(self.store(write, (ZERO,) * write.value.rank) for write in self.writes)
            return [*nests, Nest("scalars", (), None, stores)] if stores else nests
        last: list[Nest] = []
        for write in self.writes:
            nest = self.nest(write)
            if write.buffer not in self.overwritten:
                nests.append(nest)
            elif _is_spoiled(nest, {other.stores[0].buffer for other in last}):
                first, second = _staged(nest)
                nests.append(first)
                last.append(second)
            else:
                last.append(nest)
        return [*nests, *last]

    def worth_storing(self) -> list[Tensor]:
        """Operands first."""
        roots = [a for w in self.writes for a in ([w.tensor] if w.is_whole else w.tensor.args[1:])]
        order = postorder(roots, lambda t: t.args)
        reads = Counter([*roots, *(a for t in order for a in t.args)])
        found: set[Tensor] = set()
        is_scalar = all(write.value.size == 1 for write in self.writes)
        is_scalar &= not any(_folds(t) or isinstance(t.op, ir.Scatter) for t in order)
        for t in order:
            match t.op:
                case ir.Reduce() | ir.Scan() | ir.Scatter():
                    found.add(t)
                case ir.Matmul():
                    found.update([t, *filter(_computes, map(build.viewed, t.args))])
                case ir.Gather():
                    found.add(t.args[0])
                case ir.Update(_, steps) if set(steps) != {1}:
                    found.add(t)
                case ir.Update() if t.args[1].size != 1:
                    found.add(t.args[1])
            if not is_scalar:
                reused = (a for a in t.args if reads[a] > 1 or (a.size != t.size and not _folds(t)))
                found.update(filter(_computes, map(build.viewed, reused)))
        found = set(map(build.before_reshapes, found))
        return [t for t in order if t in found and t not in self.stored]

    # ---- Nests

    def nest(self, write: _Write) -> Nest:
        t = write.value
        self.ranges, self.known = {}, {}
        index, axes = self.walk(t.shape, "i")
        if t in self.stored or not _folds(t):
            return Nest(write.tensor.name, axes, None, (self.store(write, index),))
        dtype, x = carrier(t.dtype), t.args[0]
        match t.op:
            case ir.Reduce(function, reduced):
                inner, along = self.walk(
                    [n if a in reduced else 1 for a, n in enumerate(x.shape)], "r"
                )
                at = tuple(inner[a] if a in reduced else i for a, i in enumerate(index))
                fold = Fold(function, self.element(x, at), along)
            case ir.Scan(function, axis):
                along = tuple(a for a in axes if a.name == f"i{axis}")
                axes = tuple(a for a in axes if a not in along)
                rounding = t.dtype if t in self.rounded else None
                fold = Fold(
                    function, self.element(x, index), along, running=True, rounding=rounding
                )
            case _:
                (k,), along = self.walk(x.shape[-1:], "r")
                wanted = zip(t.args, ((*index[:-1], k), (*index[:-2], k, index[-1])), strict=True)
                factors = (self.element(a, broadcast_index(i, (), a.shape)) for a, i in wanted)
                fold = Fold("add", ex.apply("multiply", *factors), along, product=True)
        store = Store(write.buffer, write.buffer.offset(index, t.shape), ex.Folded(dtype))
        return Nest(t.name, axes, fold, (store,))

    def walk(self, shape: Sequence[Extent], prefix: str) -> tuple[Index, tuple[Axis, ...]]:
        names = {f"{prefix}{axis}": n for axis, n in enumerate(shape)}
        self.ranges = {**self.ranges, **{name: (0, n - 1) for name, n in names.items()}}
        index = tuple(ZERO if n == 1 else variable(name) for name, n in names.items())
        return index, tuple(Axis(name, Affine(n)) for name, n in names.items() if n != 1)

    def store(self, write: _Write, index: Index) -> Store:
        buffer, t, value = write.buffer, write.tensor, self.element(write.value, index)
        match t.op:
            case ir.Update(starts, steps) if not write.is_whole:
                moved = zip(index, starts, steps, strict=True)
                index = tuple(combine([(i, step)], start) for i, start, step in moved)
            case ir.Scatter(function, axis) if not write.is_whole:
                axes = t.index_axes
                lookup = self.element(t.args[1], index[axes.start : axes.stop])
                offset = buffer.offset([*index[:axis], ZERO, *index[axes.stop :]], t.shape)
                jump = scaled(lookup, buffer.strides(t.shape)[axis])
                return Store(buffer, offset, value, lookup=jump, function=function)
        return Store(buffer, buffer.offset(index, t.shape), value)

    # ---- Elements

    def element(self, t: Tensor, index: Index) -> Expr:
        operands: dict[_Element, list[_Element]] = {}

        def unknown(element: _Element) -> list[_Element]:
            return (
                [] if element in self.known else operands.setdefault(element, self.reads(*element))
            )

        for element in postorder([(t, index)], unknown):
            if element in operands:
                args = [self.known[read] for read in operands[element]]
                self.known[element] = self.express(*element, args)
        return self.known[t, index]

    def reads(self, t: Tensor, index: Index) -> list[_Element]:
        if t in self.stored:
            return []
        match t.op:
            case ir.View() | ir.Reshape():
                return [(t.args[0], view_index(t, index, self.ranges))]
            case ir.Gather(axis):
                return [(t.args[1], index[axis : axis + t.args[1].rank])]
            case ir.Update():
                base, value = t.args
                tests = self.tests(t, index)
                if tests is None:
                    return [(base, index)]
                inner = [(value, (ZERO,) * t.rank)] if value.size == 1 else []
                return [*inner, (base, index)] if tests else inner
        return [(a, broadcast_index(index, t.shape, a.shape)) for a in t.args]

    def tests(self, t: Tensor, index: Index) -> list[Expr] | None:
        """That an index lies in an update's slice. None if it cannot."""
        tests: list[Expr] = []
        for i, n in zip(_within(t, index), t.args[1].shape, strict=True):
            low, high = i.bounds(self.ranges)
            if provably(high, -1) or provably(n, low):
                return None
            if strays(i, n, self.ranges):
                tests.append(ex.Inside(i, n))
        return tests

    def load(self, t: Tensor, index: Sequence[Affine]) -> ex.Read:
        buffer = self.buffers.of(t)
        return ex.Read(carrier(t.dtype), buffer, (buffer.offset(index, t.shape),))

    def express(self, t: Tensor, index: Index, args: list[Expr]) -> Expr:
        dtype = carrier(t.dtype)
        if t in self.stored:
            return self.load(t, index)
        match t.op:
            case ir.Scalar(bits):
                return ex.Const(dtype, dtype.type(from_bits(bits, t.dtype)))
            case ir.Blank():
                return ex.Const(dtype, dtype.type(0))
            case ir.Iota():
                return ex.Position(dtype, index[0])
            case ir.Size(extent):
                return size_expression(extent, floating=False)
            case ir.Cast() if kind(dtype) == "f" and isinstance(size := t.args[0].op, ir.Size):
                return ex.cast(ex.cast(size_expression(size.extent, True), t.dtype), dtype)
            case ir.Cast():
                return ex.cast(ex.cast(args[0], t.dtype), dtype)
            case ir.Map(function):
                value: Expr = ex.apply(function, *args)
                return ex.cast(ex.cast(value, t.dtype), dtype) if t in self.rounded else value
            case ir.Gather(axis):
                source, indices = t.args
                read = self.load(source, [*index[:axis], ZERO, *index[axis + indices.rank :]])
                jump = scaled(args[0], read.source.strides(source.shape)[axis])
                return replace(read, args=(jump,), lookup=0)
            case ir.Update() if (tests := self.tests(t, index)) is not None:
                inside = (
                    reduce(lambda a, b: ex.apply("bitwise_and", a, b), tests) if tests else None
                )
                value = args[0] if t.args[1].size == 1 else self.load(t.args[1], _within(t, index))
                if inside and isinstance(value, ex.Read) and t.args[1].size != 1:
                    value = replace(value, args=(inside,), guarded=True)
                return ex.apply("where", inside, value, args[-1]) if inside else value
        return args[0]


def _writes(
    buffer: Buffer, t: Tensor, donor: Tensor | None, stored: Container[Tensor] = ()
) -> Iterator[_Write]:
    """Those that bring the tensor into a buffer, which holds the `donor` to begin with."""
    parts = []
    while isinstance((root := build.before_reshapes(t)).op, ir.Update | ir.Scatter):
        if root in stored:
            break
        parts.append(_Write(buffer, root, False))
        t = root.args[0]
    if not (root is donor or isinstance(root.op, ir.Blank)):
        yield _Write(buffer, t, True)
    yield from reversed(parts)


def _within(update: Tensor, index: Index) -> Index:
    assert isinstance(update.op, ir.Update)
    return tuple(i.plus(-start) for i, start in zip(index, update.op.starts, strict=True))


def _folds(t: Tensor) -> bool:
    return isinstance(t.op, ir.Reduce | ir.Scan | ir.Matmul)


def _computes(t: Tensor) -> bool:
    return isinstance(t.op, ir.Map | ir.Cast | ir.Gather)


def _is_spoiled(nest: Nest, written: set[Buffer]) -> bool:
    """Whether it would read what it, or an earlier nest, has overwritten."""
    (store,) = nest.stores
    for read in nest.reads:
        is_own = read.index == (store.offset,) and read.lookup is None and not store.lookup
        if read.source in written or (read.source is store.buffer and nest.axes and not is_own):
            return True
    return False


def _staged(nest: Nest) -> tuple[Nest, Nest]:
    """A nest that works its values out, and one that stores them."""
    (store,) = nest.stores
    shape: Shape = tuple(axis.extent.const for axis in nest.axes)
    offset = address([variable(axis.name) for axis in nest.axes], row_major(shape))
    spares = [Buffer("staged", "intermediate", e.dtype, math.prod(shape)) for e in store.roots]
    saves = tuple(Store(b, offset, e) for b, e in zip(spares, store.roots, strict=True))
    lookup = store.lookup and ex.Read(INT64, spares[-1], (offset,))
    later = replace(store, value=ex.Read(spares[0].dtype, spares[0], (offset,)), lookup=lookup)
    return replace(nest, stores=saves), replace(nest, stores=(later,))

"""A product's steps by a dot instruction, which takes a *group* of them at once.

It takes a block of registers whose strip of the contracted axis k starts a group, and gives the
accumulators after it. A last group is filled with zeros. With groups of 2, and j in the lanes:

    a[i, k]    a[i, 0] a[i, 1]  a[i, 0] a[i, 1]  ...    one word, broadcast
    b[k, j]    b[0, 0] b[1, 0]  b[0, 1] b[1, 1]  ...    two rows, interleaved, as a panel has them

Where k itself lies in the lanes, both factors are simply loaded.
"""

from collections.abc import Sequence

from eggtile.backends.llvm import elementwise
from eggtile.backends.llvm.access import REGISTER_BYTES
from eggtile.backends.llvm.builder import Builder, Value, constant, type_of
from eggtile.backends.llvm.indices import Coordinate, Point, integer
from eggtile.backends.llvm.masks import first_lanes
from eggtile.backends.llvm.values import Cell, Strip, Strips, Values
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine
from eggtile.ir.dtypes import BFLOAT16, BY_NAME, FLOAT16, INT64, DType
from eggtile.targets.dots import DotInstruction
from eggtile.targets.instructions import multiplies_by_lane
from eggtile.tiles.program import Store

_HALVES = {BFLOAT16: "bfloat", FLOAT16: "half"}  # which elsewhere are their bits


def apply(b: Builder, dot: DotInstruction, total: Value, x: Value, y: Value) -> Value:
    """`total` after one instruction."""
    if not dot.intrinsic:
        return _as_meant(b, dot, total, x, y)
    operands = [(total.type, total.ref)] if dot.accumulates else []
    for value in (x, y):
        kind, ref = value.type, value.ref
        if value.dtype in _HALVES:
            kind = f"<{value.lanes} x {_HALVES[value.dtype]}>"
            ref = b.assign(f"bitcast {value} to {kind}")
        operands.append((kind, ref))
    function = f"{total.type} @{dot.intrinsic}"
    b.unit.globals[dot.intrinsic] = f"declare {function}({', '.join(k for k, _ in operands)})"
    arguments = ", ".join(map(" ".join, operands))
    result = b.value(f"call {function}({arguments})", total.dtype, total.lanes, "dot")
    return result if dot.accumulates else elementwise.apply(b, "add", [total, result])


def _as_meant(b: Builder, dot: DotInstruction, total: Value, x: Value, y: Value) -> Value:
    x, y = (elementwise.cast(b, value, total.dtype) for value in (x, y))
    places = [(n, n) if dot.rows == 1 else divmod(n, dot.rows) for n in range(total.lanes)]
    for k in range(dot.group):
        left = b.shuffle(x, None, [i * dot.group + k for i, _ in places])
        right = b.shuffle(y, None, [j * dot.group + k for _, j in places])
        total = elementwise.apply(
            b, "add", [total, elementwise.apply(b, "multiply", [left, right])]
        )
    return total


class Groups:
    """Operands that hold `size` steps of the axis `k` in each lane."""

    def __init__(self, values: Values, k: str, size: int) -> None:
        self.values, self.k, self.size = values, k, size
        self.b, self.indices, self.memory = values.b, values.indices, values.memory

    def firsts(self, strips: Strips) -> range:
        """The step of the strip at which each group starts."""
        return range(0, strips[self.k].length, self.size)

    def vector(self, e: ex.Expr, dtype: DType, cell: Cell, strips: Strips, first: int) -> Value:
        """A group for each lane of the cell."""
        assert cell.run
        width, at = cell.run.width, self._at(cell, strips, first)
        if isinstance(e, ex.Read) and e.source.interleaved > 1:  # it is padded both ways
            whole = self.memory.load_together(
                e.source, self._head(e.index[0]), at, width * self.size
            )
            return self.memory.from_memory(whole, e.source, dtype)
        rows = [self.b.splat(x, width) for x in self._steps(e, dtype, cell, strips, first)]
        while len(rows) > 1:  # each round interleaves runs that are twice as long
            n, run = rows[0].lanes, self.size // len(rows)
            picks = [i + half + j for i in range(0, n, run) for half in (0, n) for j in range(run)]
            rows = [self.b.shuffle(x, y, picks) for x, y in zip(rows[::2], rows[1::2], strict=True)]
        return rows[0]

    def word(self, e: ex.Expr, dtype: DType, cell: Cell, strips: Strips, first: int) -> Value:
        """One group, as the bits of an integer."""
        word, strip = BY_NAME[f"int{8 * dtype.itemsize * self.size}"], strips[self.k]
        is_plain = isinstance(e, ex.Read) and not e.args and e.source.dtype == dtype
        is_whole = strip.there is None and first + self.size <= strip.length
        if not (is_plain and is_whole and ex.indices(e)[0].pace(self.k, self.size) == 1):
            steps = self._steps(e, dtype, cell, strips, first)
            return _bits(self.b, _joined(self.b, steps), word)
        assert isinstance(e, ex.Read)
        (offset,), count = e.index, REGISTER_BYTES // dtype.itemsize
        # An instruction that can pick a lane lets one load serve several groups. LLVM has it
        # do so only for integers.
        picks = multiplies_by_lane(self.b.unit.target) and dtype not in _HALVES
        shares = picks and offset.pace(self.k, count) == 1
        if not shares or first - first % count + count > strip.length or strip.start % count:
            count = self.size
        at = self._at(cell, strips, first - first % count)
        lanes, pointer = count // self.size, self.memory.pointer(e.source, offset, at)
        load = f"load {type_of(word, lanes)}, ptr {pointer}, align 1"
        words = self.indices.once(load, lambda: self.b.value(load, word, lanes, "group"))
        return self.b.shuffle(words, None, [first % count // self.size]) if lanes > 1 else words

    def pack(self, store: Store, strips: Strips) -> None:
        """A block's stores to a panel."""
        buffer, others = store.buffer, {n: strip for n, strip in strips.items() if n != self.k}
        for first in self.firsts(strips):
            for cell in self.values.cells(others):
                x = self.vector(store.value, buffer.dtype, cell, strips, first)
                at = self._at(cell, strips, first)
                pointer = self.memory.pointer(buffer, self._head(store.offset), at)
                self.b.line(f"store {x}, ptr {pointer}, align 1")

    def _at(self, cell: Cell, strips: Strips, step: int) -> Point:
        return {**cell.at, self.k: strips[self.k].at(step)}

    def _head(self, offset: Affine) -> Affine:
        """An offset into panels, at the start of a group, where k leaves no remainder."""
        return offset.replacing({d: ZERO for d in offset.digits if self.k in d.of.variables()})

    def _steps(
        self, e: ex.Expr, dtype: DType, cell: Cell, strips: Strips, first: int
    ) -> list[Value]:
        """The expression at each step of a group."""
        strip, order, op, found = strips[self.k], ex.walk([e]), self.indices.op, []
        for step in range(first, min(first + self.size, strip.length)):
            at = self._at(cell, strips, step)
            if strip.there is not None:  # a step that the call lacks reads the last, and drops it
                last = self.indices.least(op("sub", strip.there, 1), integer(step))
                at = {**at, self.k: Coordinate(op("add", Value(strip.ref, INT64), last).ref)}
                strips = {**strips, self.k: Strip(at[self.k].ref, 0, 1)}
            x = self.values.compute(order, Cell(at, cell.run), strips)[e]
            x = x if x.dtype == dtype else elementwise.cast(self.b, x, dtype, e)
            found.append(
                x if strip.there is None else _if(self.b, op("icmp sgt", strip.there, step), x)
            )
        return found + [constant(0, dtype, found[0].lanes)] * (self.size - len(found))


class DotFold:
    """The accumulators of a nest whose fold has a dot instruction."""

    def __init__(self, values: Values, dot: DotInstruction) -> None:
        nest = values.nest
        assert nest.fold and nest.vector
        self.values, self.b, self.dot, self.vector = values, values.b, dot, nest.vector
        self.groups = Groups(values, nest.fold.axes[-1].name, dot.group)
        # The factor that is broadcast, if either is, comes first.
        turned = self.vector in values.varies[nest.fold.term.args[0]]
        self.factors = nest.fold.term.args[:: -1 if turned else 1]
        self.dtypes = nest.fold.operands[:: -1 if turned else 1]
        # Whether the first is the instruction's b, which is the one that ARM can pick a lane of.
        self.swaps = nest.fold.swapped != turned or self.dtypes[0] == self.dtypes[1]

    def padding(self, strips: Strips) -> int:
        """How many more than its cells a block has. An instruction of two rows pads an odd one."""
        if self.dot.rows == 1:
            return 0
        rows, vectors = self._cells(strips)
        return len(rows) % 2 * len(vectors)

    def accumulate(self, strips: Strips, totals: list[Value], each: int) -> list[Value]:
        """`each` is how many a row has, if k lies in the lanes."""
        if self.vector == self.groups.k:
            return self._across(strips, totals, each)
        b, groups, height, totals = self.b, self.groups, self.dot.rows, list(totals)
        (broadcast, loaded), (rows, vectors) = self.factors, self._cells(strips)
        for first in groups.firsts(strips):
            columns = []
            for cell in vectors:
                whole = groups.vector(loaded, self.dtypes[1], cell, strips, first)
                size = whole.lanes // height
                parts = (range(n, n + size) for n in range(0, whole.lanes, size))
                columns += [b.shuffle(whole, None, p) for p in parts] if height > 1 else [whole]
            for top in range(0, len(rows), height):
                band = [rows[min(n, len(rows) - 1)] for n in range(top, top + height)]
                words = [groups.word(broadcast, self.dtypes[0], c, strips, first) for c in band]
                x = _joined(b, words) if height > 1 else b.splat(words[0], self.dot.lanes)
                x = _bits(b, x, self.dtypes[0])
                for n, y in enumerate(columns, top * len(vectors)):
                    totals[n] = self._apply(totals[n], x, y)
        return totals

    def by_rows(self, strips: Strips, totals: list[Value]) -> list[Value]:
        """One for each cell. An instruction of two rows leaves squares, two for a vector."""
        if self.dot.rows == 1:
            return totals
        (rows, vectors), lanes, found = self._cells(strips), self.dot.lanes, []
        for row in range(len(rows)):
            i = row % 2
            square = [2 * j + i if self.swaps else 2 * i + j for j in range(2)]
            for vector in range(len(vectors)):
                at = (row - i) * len(vectors) + 2 * vector
                picks = [*square, *(lanes + n for n in square)]
                found.append(self.b.shuffle(totals[at], totals[at + 1], picks))
        return found

    def _cells(self, strips: Strips) -> tuple[list[Cell], list[Cell]]:
        """Those of each row, and those of each vector. The factors need no more of a point."""
        folded = [axis.name for axis in self.values.nest.all_axes[len(self.values.nest.axes) :]]
        outer = {name: strips[name].at() for name in folded if name in strips}
        kept = {name: strip for name, strip in strips.items() if name not in folded}
        along = {self.vector: kept.pop(self.vector) if self.vector in kept else strips[self.vector]}
        rows = [Cell({**cell.at, **outer}, None) for cell in self.values.cells(kept)]
        return rows, [Cell({**rows[0].at, **c.at}, c.run) for c in self.values.cells(along)]

    def _across(self, strips: Strips, totals: list[Value], each: int) -> list[Value]:
        (rows, vectors), totals = self._cells(strips), list(totals)
        for vector, (along, run) in enumerate(vectors):
            for n, row in enumerate(rows):
                cell = Cell({**row.at, self.vector: along[self.vector]}, run)
                pairs = zip(self.factors, self.dtypes, strict=True)
                x, y = (self._in_lanes(e, dtype, cell, strips) for e, dtype in pairs)
                totals[n * each + vector] = self._apply(totals[n * each + vector], x, y)
        return totals

    def _in_lanes(self, e: ex.Expr, dtype: DType, cell: Cell, strips: Strips) -> Value:
        """With zeros in the idle lanes."""
        run, values = cell.run, self.values
        assert run
        x = values.widen(values.compute(ex.walk([e]), cell, strips)[e], run.width)
        x = elementwise.cast(self.b, x, dtype, e)
        if run.there:
            return _if(self.b, values.indices.below(run.there, run.width), x)
        return _if(self.b, first_lanes(run.used, run.width), x) if run.used < run.width else x

    def _apply(self, total: Value, x: Value, y: Value) -> Value:
        return apply(self.b, self.dot, total, *((y, x) if self.swaps else (x, y)))


def _if(b: Builder, condition: Value, x: Value) -> Value:
    """Or else 0."""
    return b.value(f"select {condition}, {x}, {constant(0, x.dtype, x.lanes)}", x.dtype, x.lanes)


def _joined(b: Builder, scalars: Sequence[Value]) -> Value:
    vector = constant(0, scalars[0].dtype, len(scalars))
    for lane, x in enumerate(scalars):
        vector = b.value(f"insertelement {vector}, {x}, i32 {lane}", x.dtype, len(scalars))
    return vector


def _bits(b: Builder, x: Value, dtype: DType) -> Value:
    """The same bits, in lanes of another size."""
    lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
    return b.value(f"bitcast {x} to {type_of(dtype, lanes)}", dtype, lanes, "group")

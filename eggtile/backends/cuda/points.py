"""The code for a batch of a thread's points: all their loads, their values, and their stores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from eggtile.backends.cuda import elementwise
from eggtile.backends.cuda.access import Local, Memory, in_registers, is_factor
from eggtile.backends.cuda.indices import Indices, Point
from eggtile.backends.cuda.writer import Value, c_type
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, combine, variable
from eggtile.ir.dtypes import FLOAT32, FLOAT64, HALVES, INT64, DType
from eggtile.ir.expr import Expr
from eggtile.ir.graph import postorder
from eggtile.ir.sized import fixed, provably, varies
from eggtile.tiles.program import Axis, Buffer, Store

QUAD = 4  # lanes that share a row of a matrix instruction's result, with two columns each
_SHARED_DIVISOR = 4  # dividends, from which one reciprocal pays


def in_quads(store: Store, axis: Axis, indices: Indices) -> bool:
    """Whether a quad's lanes can swap their pairs of 16-bit results, to store 16 bytes each."""
    spread, buffer, row = axis.spread, store.buffer, 2 * QUAD
    return (
        not buffer.chip
        and buffer.dtype in HALVES
        and _unrounded(store).dtype == FLOAT32
        and not varies(spread.repeats)
        and (spread.run, spread.stride, spread.repeats % QUAD) == (2, row, 0)
        and spread.digits[:1] == ((1, QUAD, 2),)
        and store.offset.aligned(axis.name, row)
        and indices.divides(axis.extent, row)
    )


def guarded(tests: Sequence[str], statement: str) -> str:
    return f"if ({' && '.join(tests)}) {statement}" if tests else statement


def selected(tests: Sequence[str], value: str, otherwise: str) -> str:
    return f"{' && '.join(tests)} ? {value} : {otherwise}" if tests else value


class Batch:
    """One run of each of `axes`, and all the runs of those that are `whole`. Threads whose points
    lie past an extent load zeros, compute like the rest, and store nothing."""

    def __init__(
        self, memory: Memory, point: Point, axes: Sequence[Axis], whole: Sequence[Axis]
    ) -> None:
        self.memory, self.indices, self.w = memory, memory.indices, memory.w
        self.point, self.axes, self.whole = point, axes, whole
        self.loaded: dict[tuple[Buffer, Affine], Local] = {}
        self.quotients: dict[Expr, Local] = {}
        self.overwritten: set[Buffer] = set()  # in global memory, by the stores at hand

    def _array(self, hint: str, dtype: DType, axes: Sequence[Axis], zero: bool = False) -> Local:
        return self.memory.local(hint, dtype, axes, self.whole, zero=zero)._replace(batched=True)

    @contextmanager
    def walk(self, axes: Sequence[Axis], widths: dict[str, int] | None = None) -> Iterator[Point]:
        whole = [axis for axis in axes if axis in self.whole]
        with (
            self.indices.repeats(self.point, whole) as point,
            self.indices.elements(point, axes, widths) as point,
        ):
            yield point

    def _along(self, offset: Affine, widths: dict[str, int]) -> list[Axis]:
        """The axes that an access moves along, with that of its vectors last."""
        names = offset.variables()
        return sorted((a for a in self.axes if a.name in names), key=lambda a: a.name in widths)

    # ---- Loads

    def load(self, roots: Sequence[Expr]) -> None:
        """From global memory all that can be, so that it is in flight together; else vectors."""
        for e in ex.walk(roots):
            if not isinstance(e, ex.Read) or e.args or in_registers(e.source):
                continue
            buffer, (offset,) = e.source, e.index
            widths = self.memory.vector(buffer, offset, self.axes, is_factor(buffer))
            if (buffer, offset) in self.loaded or (buffer.chip and not widths):
                continue
            axes = self._along(offset, widths)
            masked = bool(self._tests(e, axes, self.point))
            array = self._array("loaded", buffer.dtype, axes, masked)
            self.loaded[buffer, offset] = array
            with self.walk(axes, widths) as point:
                name, at = self.memory.names[buffer], self.memory.offset(buffer, offset, point)
                to = array.element(point, self.indices)
                load = f"{to} = {name}[{at}];"
                if widths:
                    (width,) = widths.values()
                    load = f"load<{width}>(&{to}, &{name}[{at}]);"
                self.w.line(guarded(self._tests(e, axes, point), load))

    def _tests(self, e: ex.Read, axes: Sequence[Axis], point: Point) -> list[str]:
        if is_factor(e.source):
            return []
        tests = self.indices.tests([point[a.name] for a in axes]) + self.exists(e)
        if e.source in self.overwritten:  # any other thread's load would race with the store
            tests += self.indices.first_of_copies([axis.spread for axis in self.axes])
        return tests

    def exists(self, e: ex.Read) -> list[str]:
        """An index that was wrapped or clamped is in its buffer, unless that is empty."""
        if (e.lookup is None and not e.index[0].digits) or provably(1, e.source.size):
            return []
        return [f"{self.indices.number(e.source.size)} > 0"]

    def _read(self, e: ex.Read, args: list[Value], point: Point) -> Value:
        buffer, (offset,) = e.source, e.index
        if in_registers(buffer):
            array = self.memory.registers(buffer, offset, self.axes)
            return Value(array.element(point, self.indices), buffer.dtype)
        if not e.args and (buffer, offset) in self.loaded:
            return Value(self.loaded[buffer, offset].element(point, self.indices), buffer.dtype)
        names = ex.variables(e)
        tests = self._tests(e, [a for a in self.axes if a.name in names], point)
        if e.guarded:
            tests.append(args[0].text)
        at = self.memory.offset(buffer, offset, point)
        if e.lookup is not None:
            at += f" + {args[-1].text}"
        zero = f"{c_type(buffer.dtype)}(0)"
        return self.w.let(buffer.dtype, selected(tests, f"{self.memory.names[buffer]}[{at}]", zero))

    # ---- Values

    def values(self, roots: Sequence[Expr], point: Point, folded: Local | None) -> list[Value]:
        w, found = self.w, dict[Expr, Value]()
        for e in postorder(roots, lambda e: () if e in self.quotients else e.args):
            if array := self.quotients.get(e):
                found[e] = Value(array.element(point, self.indices), e.dtype)
                continue
            args = [found[a] for a in e.args]
            match e:
                case ex.Const():
                    found[e] = elementwise.constant(e.value, e.dtype)
                case ex.Position() if e.dtype == FLOAT64:
                    bits = w.let(INT64, self.indices.number(e.index.const, "i64"), "bits")
                    found[e] = elementwise.view(w, bits, FLOAT64)
                case ex.Position():
                    found[e] = w.let(e.dtype, self.indices.at(e.index, point), "position")
                case ex.Inside():
                    test = self.indices.inside(e.index, e.extent, point)
                    found[e] = w.let(e.dtype, test, "inside")
                case ex.Read():
                    found[e] = elementwise.cast(w, self._read(e, args, point), e.dtype)
                case ex.Apply(function="cast"):
                    found[e] = elementwise.cast(w, args[0], e.dtype)
                case ex.Apply():
                    found[e] = elementwise.apply(w, e.implementation or e.function, args)
                case ex.Folded():
                    assert folded
                    found[e] = Value(folded.element(point, self.indices), e.dtype)
        return [found[root] for root in roots]

    def divide(self, roots: Sequence[Expr], folded: Local | None) -> None:
        """Work out ahead the quotients that share a divisor, and so a reciprocal and a branch."""
        for e in ex.walk(roots):
            if not (isinstance(e, ex.Apply) and e.function == "divide" and e.dtype == FLOAT32):
                continue
            above, below = map(self._varies, e.args)
            shared = [axis for axis in above if axis not in below]
            along = max(reversed(shared), key=self._length, default=None)
            if along is None or self._length(along) < _SHARED_DIVISOR:
                continue
            others = [axis for axis in self._varies(e) if axis is not along]
            array = self._array("quotient", FLOAT32, [*others, along])
            with self.walk(array.axes) as point:
                (dividend,) = self.values(e.args[:1], point, folded)
                self.w.line(f"{array.element(point, self.indices)} = {self.w.take(dividend)};")
            with self.walk(others) as point:
                (divisor,) = self.values(e.args[1:], point, folded)
                first = array.element(point, self.indices)
                self.w.line(f"divide_all<{self._length(along)}>(&{first}, {divisor.text});")
            self.quotients[e] = array

    def _length(self, axis: Axis) -> int:
        return fixed(axis.spread.held) if axis in self.whole else axis.spread.run

    def _varies(self, e: Expr) -> list[Axis]:
        names, folded = ex.variables(e), any(isinstance(x, ex.Folded) for x in ex.walk([e]))
        return [axis for axis in self.axes if folded or axis.name in names]

    def each(self, roots: Sequence[Expr], use: Callable[[Point, list[Value]], Any]) -> None:
        self.load(roots)
        self.divide(roots, None)
        with self.walk(self.axes) as point:
            use(point, self.values(roots, point, None))

    # ---- Stores

    def store(self, stores: Sequence[Store], folded: Local | None) -> None:
        roots = [_unrounded(store) for store in stores]
        if not any(store.buffer.chip for store in stores):
            self.overwritten = {store.buffer for store in stores}
        self.load(roots)
        self.divide(roots, folded)
        vectors: dict[Store, tuple[Local, dict[str, int]]] = {}
        for store, root in zip(stores, roots, strict=True):
            buffer = store.buffer
            if not in_registers(buffer) and (
                widths := self.memory.vector(buffer, store.offset, self.axes, is_factor(buffer))
            ):
                axes = self._along(store.offset, widths)
                array = self._array("out", root.dtype, axes)
                vectors[store] = array, widths
        with self.walk(self.axes) as point:
            values = self.values(roots, point, folded)
            padding = self.indices.tests([point[a.name] for a in self.axes if a.padded])
            if padding or len(stores) > 1:  # one may be a register that another overwrites
                values = [self._copy_or_zero(value, padding) for value in values]
            for store, value in zip(stores, values, strict=True):
                self._put(store, value, point, vectors[store][0] if store in vectors else None)
        for store, (array, widths) in vectors.items():
            last = array.axes[-1]
            if self._length(last) == 2 * QUAD and in_quads(store, last, self.indices):
                self._put_quads(store, array)
                continue
            with self.walk(array.axes, widths) as point:
                self._put_vector(store, array, max(widths.values()), point)

    def _copy_or_zero(self, value: Value, tests: Sequence[str]) -> Value:
        return self.w.let(value.dtype, selected(tests, value.text, f"{c_type(value.dtype)}(0)"))

    def deposit(self, store: Store, point: Point, value: Value, lookup: Value) -> None:
        buffer, w, tests = store.buffer, self.w, self.store_tests(point)
        at = self.memory.offset(buffer, store.offset, point)
        place = f"{self.memory.names[buffer]}[{at} + {lookup.text}]"
        with w.block(f"if ({' && '.join(tests)})") if tests else nullcontext():
            if store.function != "replace":
                old = elementwise.cast(w, w.let(buffer.dtype, place, "old"), value.dtype)
                value = elementwise.apply(w, store.function, [old, value])
            w.line(f"{place} = {elementwise.cast(w, value, buffer.dtype).text};")

    def store_tests(self, point: Point) -> list[str]:
        tests = self.indices.tests([point[axis.name] for axis in self.axes], padded=True)
        return self.indices.first_of_copies([axis.spread for axis in self.axes]) + tests

    def _put(self, store: Store, value: Value, point: Point, array: Local | None) -> None:
        buffer = store.buffer
        if in_registers(buffer):
            array = self.memory.registers(buffer, store.offset, self.axes)
        if array:
            self.w.line(f"{array.element(point, self.indices)} = {self.w.take(value)};")
            return
        value = elementwise.cast(self.w, value, buffer.dtype)
        place = f"{self.memory.names[buffer]}[{self.memory.offset(buffer, store.offset, point)}]"
        self.w.line(guarded(self.store_tests(point), f"{place} = {value.text};"))

    def _put_vector(self, store: Store, array: Local, width: int, point: Point) -> None:
        buffer, w = store.buffer, self.w
        place = f"&{self.memory.names[buffer]}[{self.memory.offset(buffer, store.offset, point)}]"
        tests, first = self.store_tests(point), f"&{array.element(point, self.indices)}"
        if _unrounded(store).dtype == buffer.dtype:
            w.line(guarded(tests, f"store<{width}>({place}, {first});"))
        else:
            w.line(guarded(tests, f"store_{c_type(buffer.dtype)}<{width}>({place}, {first});"))

    def _put_quads(self, store: Store, array: Local) -> None:
        buffer, w, indices, (*outer, last) = store.buffer, self.w, self.indices, array.axes
        with self.walk(outer) as point:
            pairs, lane = w.name("pairs"), w.name("lane")
            w.line(f"u32 {pairs}[{QUAD}];")
            first = array.element(point, indices)
            w.line(f"pack_all_{c_type(buffer.dtype)}<{2 * QUAD}>({pairs}, &{first});")
            indices.declare(lane, QUAD - 1, f"thread % {QUAD}")
            w.line(f"transpose_quad({pairs}, {lane});")
            # Each lane now has all of one run, and none of the others.
            cursor = point[last.name]._replace(
                repeat=variable(lane), element=combine([(variable(lane), -2)])
            )
            point = {**point, last.name: cursor}
            place = f"&{self.memory.names[buffer]}[{indices.at(store.offset, point)}]"
            w.line(guarded(self.store_tests(point), f"store<{QUAD}>((u32*){place}, {pairs});"))


def _unrounded(store: Store) -> Expr:
    """The value, less a rounding that the store does anyway."""
    match store.value:
        case ex.Apply(function="cast", args=(ex.Apply(function="cast", args=(wide,)) as narrow,)):
            if narrow.dtype == store.buffer.dtype in HALVES and wide.dtype == FLOAT32:
                return wide
    return store.value

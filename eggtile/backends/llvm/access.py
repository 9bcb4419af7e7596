"""Loads and stores of vectors: contiguous, masked, strided, transposed and gathered.

The *pace* of an offset is how far it moves from one lane to the next, and picks the kind: 1 is a
plain load, a few is wider loads and a shuffle, and more, or no steady pace, goes lane by lane.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from eggtile.backends.llvm import elementwise
from eggtile.backends.llvm.builder import Value, constant, type_of
from eggtile.backends.llvm.indices import Coordinate, Indices, Point, integer
from eggtile.backends.llvm.masks import first_lanes, masked_load, masked_store
from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import BOOL, BY_NAME, INT64, DType
from eggtile.ir.sized import provably
from eggtile.targets.instructions import has_masked_loads
from eggtile.tiles.program import Buffer, Store

_BYTE = BY_NAME["uint8"]
_SHUFFLED = 4  # the longest stride that is quicker to load whole than lane by lane
_MASKED_BYTES = 32  # of the narrowest register that a wider masked load is split into
_MASKED_ITEM = 4  # bytes of the narrowest element that has a masked load
_SHORTEST_HALF = 4  # lanes, down to which a vector is halved to find loads of a steady stride
REGISTER_BYTES = 16  # of the narrowest vector register, and of what one shuffle can turn
_LINE = 64  # bytes


class Run(NamedTuple):
    """Some steps of the vector axis, in the first lanes of a vector."""

    name: str
    used: int  # lanes
    width: int  # of the vector
    there: Value | None = None  # how many of those are there, if only a call shows that


def shifted(at: Point, name: str, by: int) -> Point:
    return {**at, name: Coordinate(at[name].ref, at[name].offset + by)}


def in_memory(dtype: DType) -> DType:
    """A bool is a byte there."""
    return _BYTE if dtype == BOOL else dtype


def _place_in_group(buffer: Buffer, offset: Affine, at: Point, size: int) -> int | None:
    """The offset's remainder by `size`, if that is fixed and the buffer has whole groups."""
    const = offset.const
    for atom, c in offset.terms:
        if isinstance(atom, str) and not at[atom].ref:  # a step of an unrolled loop
            const += c * at[atom].offset
        elif c % size != 0:
            return None
    place = const % size
    return place if buffer.size % size == 0 and isinstance(place, int) else None


def interleaved(stores: Sequence[Store], run: Run | None) -> dict[Store, Store]:
    """For each store to every second element, the one that fills its gaps. No other store goes to
    their buffer, so their order is free."""
    pairs: dict[Store, Store] = {}
    for buffer in dict.fromkeys(store.buffer for store in stores):
        own = [store for store in stores if store.buffer is buffer]
        is_plain = all(not s.lookup and s.value.dtype == buffer.dtype != BOOL for s in own)
        if run and len(own) == 2 and is_plain and own[0].offset.pace(run.name, run.width) == 2:
            pairs |= {a: b for a, b in (own, own[::-1]) if b.offset == a.offset.plus(1)}
    return pairs


class Memory:
    def __init__(self, indices: Indices, pointers: Mapping[Buffer, str]) -> None:
        self.indices, self.b, self.pointers = indices, indices.b, pointers
        self.bypassed = False  # whether some store needs a fence before other threads can see it

    def pointer(self, buffer: Buffer, offset: Affine, at: Point, more: Value | None = None) -> str:
        varying, const = self.indices.split(offset, at)
        pointer = self.pointers[buffer]
        for step in (varying, more, f"i64 {const}" if const else None):
            if step:
                pointer = self._advance(pointer, buffer, step)
        return pointer

    def _advance(self, pointer: str, buffer: Buffer, step: object) -> str:
        text = f"getelementptr {type_of(in_memory(buffer.dtype))}, ptr {pointer}, {step}"
        return self.indices.once(text, lambda: self.b.assign(text, "at"))

    def load_afresh(self, buffer: Buffer, offset: Affine, at: Point) -> Value:
        """One element, by a load that LLVM will not share with another of the same address."""
        dtype, pointer = in_memory(buffer.dtype), self.pointer(buffer, offset, at)
        text = f"load volatile {type_of(dtype)}, ptr {pointer}, align 1"
        return self.b.value(text, dtype, hint="x")

    def load_together(self, buffer: Buffer, offset: Affine, at: Point, count: int) -> Value:
        """So many neighbouring elements, in one register."""
        return self._contiguous(self.pointer(buffer, offset, at), buffer.dtype, count, count)

    def prefetch(self, buffer: Buffer, offset: Affine, at: Point) -> None:
        """Into the second cache. The address need not be valid."""
        self.b.unit.globals["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        pointer = self.pointer(buffer, offset, at)
        self.b.line(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")

    # ---- Loads. They assume no alignment: weights that are mapped from a file may have none.

    def load(
        self,
        buffer: Buffer,
        offset: Affine,
        at: Point,
        run: Run | None,
        guard: Value | None = None,
        lookup: Value | None = None,
    ) -> Value:
        """The elements as they lie in memory. Unguarded lanes hold 0, and idle ones anything."""
        dtype = in_memory(buffer.dtype)
        if run is None or (guard is not None and guard.lanes == 1):
            if guard is not None:
                zero = constant(0, dtype, run.width if run else 1)

                def guarded() -> list[Value]:
                    with self.indices.scope():
                        return [self.load(buffer, offset, at, run, None, lookup)]

                return self.b.when(guard, guarded, [zero])[0]
            return self._contiguous(self.pointer(buffer, offset, at, lookup), dtype, 1, 1)

        pace = offset.pace(run.name, run.width) if lookup is None or lookup.lanes == 1 else None
        if run.there is not None and pace != 1 and guard is None and lookup is None:
            places = (self._lane(at, run, lane) for lane in range(run.used))
            return self._assemble([self.load(buffer, offset, p, None) for p in places], run)
        if run.there is not None:
            there = self.indices.below(run.there, run.width)
            guard = there if guard is None else self.indices.op("and", guard, there)
        if pace == 1:
            pointer = self.pointer(buffer, offset, at, lookup)
            return self._contiguous(pointer, dtype, run.used, run.width, guard)
        if guard is not None or (pace is None and lookup is not None):
            return self._gathered(buffer, offset, at, run, guard, lookup)
        if (
            pace is None
            and run.width > _SHORTEST_HALF
            and offset.pace(run.name, _SHORTEST_HALF) is not None
        ):
            return self._halves(buffer, offset, at, run)
        if isinstance(pace, int) and 0 < abs(pace) <= _SHUFFLED and run.used > 1:
            return self._shuffled(buffer, offset, at, run, pace, lookup)
        places = (shifted(at, run.name, lane) for lane in range(run.used))
        return self._assemble(
            [self.load(buffer, offset, p, None, None, lookup) for p in places], run
        )

    def _shuffled(
        self, buffer: Buffer, offset: Affine, at: Point, run: Run, pace: int, lookup: Value | None
    ) -> Value:
        """Lanes a short stride apart, picked from all that lies between them."""
        dtype = in_memory(buffer.dtype)

        def span(first: int, length: int) -> Value:
            pointer = self.pointer(buffer, offset.plus(first), at, lookup)
            return self.indices.once(
                (pointer, length), lambda: self._contiguous(pointer, dtype, length, length)
            )

        places = [pace * min(lane, run.used - 1) for lane in range(run.width)]
        member = _place_in_group(buffer, offset, at, pace) if pace > 0 and not lookup else None
        if member is not None:  # whole groups, which the reads of their other members then share
            whole = span(-member, pace * run.used)
            return self.b.shuffle(whole, None, [n + member for n in places])
        # Two halves that may overlap, as LLVM takes seconds over vectors of an odd length.
        first, length = min(places), max(places) - min(places) + 1
        half = max(2, 2 ** (length - 1).bit_length() // 2)
        overlap = 2 * half - length
        picks = [n - first if n - first < half else n - first + overlap for n in places]
        return self.b.shuffle(span(first, half), span(first + length - half, half), picks)

    def _lane(self, at: Point, run: Run, lane: int) -> Point:
        """A lane's point. Those past the end of a named extent repeat the last."""
        if run.there is None or not lane:
            return shifted(at, run.name, lane)
        (ref, start), op = at[run.name], self.indices.op
        last = op("sub", run.there, 1)
        step = self.indices.once(
            (last, "at most", lane), lambda: self.indices.least(last, integer(lane))
        )
        return {**at, run.name: Coordinate(op("add", Value(ref, INT64), step).ref, start)}

    def _contiguous(
        self, pointer: str, dtype: DType, count: int, width: int, guard: Value | None = None
    ) -> Value:
        kind = type_of(dtype, width)
        if count == width and guard is None:
            return self.b.value(f"load {kind}, ptr {pointer}, align 1", dtype, width, "x")
        if dtype.itemsize >= _MASKED_ITEM and has_masked_loads(self.b.unit.target):
            if guard is not None and (width - count) * dtype.itemsize >= _MASKED_BYTES:
                return self._used_halves(pointer, dtype, count, guard)
            return masked_load(self.b, pointer, dtype, self._mask(count, width, guard))
        if guard is not None:  # a masked load goes lane by lane, so keep it for the very edge
            b, mask = self.b, self._mask(count, width, guard)
            bits = b.assign(f"bitcast {mask} to i{width}", "bits")
            every = b.value(f"icmp eq i{width} {bits}, -1", BOOL)
            some = b.value(f"icmp ne i{width} {bits}, 0", BOOL)
            edge = self.indices.op("xor", every, some)
            found = b.when(
                every,
                lambda: [self._contiguous(pointer, dtype, width, width)],
                [constant(0, dtype, width)],
            )
            return b.when(edge, lambda: [masked_load(b, pointer, dtype, mask)], found, rare=True)[0]
        part = self._contiguous(pointer, dtype, count, count)
        if count == 1:
            return self._assemble([part], Run("", 1, width))
        picks = [min(n, count) for n in range(width)]
        return self.b.shuffle(part, constant(0, dtype, count), picks)

    def _used_halves(self, pointer: str, dtype: DType, count: int, guard: Value) -> Value:
        """LLVM 22 may load a register whole if it finds that its mask is all false, so leave out
        the registers that hold only idle lanes."""
        b, half = self.b, guard.lanes // 2
        parts = [constant(0, dtype, half)] * 2
        for n, first in enumerate(range(0, count, half)):
            at = b.assign(f"getelementptr {type_of(dtype)}, ptr {pointer}, i64 {first}", "at")
            lanes = b.shuffle(guard, None, range(first, first + half))
            parts[n] = self._contiguous(at, dtype, min(count - first, half), half, lanes)
        return b.shuffle(parts[0], parts[1], range(guard.lanes))

    def _mask(self, count: int, width: int, guard: Value | None) -> Value:
        mask = first_lanes(count, width)
        if guard is None:
            return mask
        return guard if count == width else self.indices.op("and", guard, mask)

    def _halves(self, buffer: Buffer, offset: Affine, at: Point, run: Run) -> Value:
        half = run.width // 2
        low = self.load(buffer, offset, at, Run(run.name, min(run.used, half), half))
        high = constant(0, low.dtype, half)
        if run.used > half:
            rest = Run(run.name, run.used - half, half)
            high = self.load(buffer, offset, shifted(at, run.name, half), rest)
        return self.b.shuffle(low, high, range(run.width))

    def _gathered(
        self,
        buffer: Buffer,
        offset: Affine,
        at: Point,
        run: Run,
        guard: Value | None,
        lookup: Value | None,
    ) -> Value:
        """Lane by lane. A lane that may not read takes the first element, and then 0."""
        b, dtype = self.b, in_memory(buffer.dtype)
        index = self.indices.narrowest(offset) if lookup is None and guard is None else INT64
        offsets = self.indices.lanes(offset, at, run.name, run.width, index)
        if lookup is not None:
            offsets = self.indices.op("add", offsets, b.splat(lookup, run.width))
        if guard is not None:
            offsets = elementwise.apply(b, "where", [guard, offsets, constant(0, index, run.width)])
        steps = (b.shuffle(offsets, None, [lane]) for lane in range(run.used))
        base = self.pointers[buffer]
        has_first = buffer.is_reserved or provably(1, buffer.size)  # the host reserves at least one
        if guard is not None and not has_first:
            b.unit.globals["nothing"] = "@nothing = private constant i64 0, align 8"
            some = self.indices.op("icmp sgt", self.indices.number(buffer.size), 0)
            base = b.assign(f"select {some}, ptr {base}, ptr @nothing", "base")
        pointers = [self._advance(base, buffer, step) for step in steps]
        found = self._assemble([self._contiguous(p, dtype, 1, 1) for p in pointers], run)
        if guard is None:
            return found
        return b.value(
            f"select {guard}, {found}, {constant(0, dtype, run.width)}", dtype, run.width
        )

    def _assemble(self, elements: Sequence[Value], run: Run) -> Value:
        vector = constant(0, elements[0].dtype, run.width)
        for lane, x in enumerate(elements):
            vector = self.b.value(
                f"insertelement {vector}, {x}, i32 {lane}", x.dtype, run.width, "x"
            )
        return vector

    def group(self, buffer: Buffer, run: Run) -> int:
        """How many rows `load_turned` gives at once: what one shuffle lane of 16 bytes holds."""
        return min(REGISTER_BYTES // buffer.dtype.itemsize, run.width)

    def load_turned(
        self, buffer: Buffer, offset: Affine, at: Point, run: Run, rows: int
    ) -> list[Value]:
        """The vectors at `offset`, `offset` + 1 and so on, loaded across and then transposed."""
        b, dtype, side = self.b, in_memory(buffer.dtype), self.group(buffer, run)

        def piece(lane: int) -> Value:
            if lane >= run.used:
                return constant(0, dtype, side)
            pointer = self.pointer(buffer, offset, self._lane(at, run, lane))
            return self._contiguous(pointer, dtype, rows, side)

        vectors = []
        for first in range(side):
            pieces = [piece(lane) for lane in range(first, run.width, side)]
            while len(pieces) > 1:
                pairs = zip(pieces[::2], pieces[1::2], strict=True)
                pieces = [b.shuffle(x, y, range(2 * x.lanes)) for x, y in pairs]
            vectors.append(pieces[0])
        # Each round interleaves two vectors' lower halves, and then their upper ones.
        half = side // 2
        low = [n - n % side + n % side // 2 + n % 2 * run.width for n in range(run.width)]
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [b.shuffle(x, y, [n + up for n in low]) for x, y in pairs for up in (0, half)]
        return vectors[:rows]

    def from_memory(self, x: Value, buffer: Buffer, dtype: DType) -> Value:
        if buffer.dtype == BOOL:
            return self.indices.op("icmp ne", x, 0)
        return x if x.dtype == dtype else elementwise.cast(self.b, x, dtype)

    # ---- Stores

    def deposit(self, store: Store, at: Point, run: Run | None, x: Value, lookup: Value) -> None:
        """A store with a lookup. Lanes that may meet at an element go one after another."""
        buffer, b = store.buffer, self.b
        if run and (lookup.lanes > 1 or store.offset.pace(run.name, run.width) != 1):
            self._each_lane(partial(self.deposit, store), at, run, x, lookup)
            return
        if store.function != "replace":
            old = self.load(buffer, store.offset, at, run, None, lookup)
            old = self.from_memory(old, buffer, x.dtype)
            old = old if old.dtype == x.dtype else elementwise.cast(b, old, x.dtype)
            x = elementwise.apply(b, store.function, [old, b.splat(x, old.lanes)])
        if x.dtype != buffer.dtype:
            x = elementwise.cast(b, x, buffer.dtype)
        self.store(store, at, run, x, lookup)

    def _each_lane(self, put: Callable[..., None], at: Point, run: Run, *values: Value) -> None:
        for lane in range(run.used):
            elements = [self.b.shuffle(x, None, [lane]) if x.lanes > 1 else x for x in values]
            one = partial(put, shifted(at, run.name, lane), None, *elements)
            if run.there is None or not lane:
                one()
            else:
                self._only_if(self.indices.op("icmp sgt", run.there, lane), one)

    def store(
        self, store: Store, at: Point, run: Run | None, x: Value, lookup: Value | None = None
    ) -> None:
        buffer, offset, b = store.buffer, store.offset, self.b
        dtype = in_memory(buffer.dtype)
        if x.dtype != dtype:
            x = elementwise.cast(b, x, dtype, store.value)
        if run and offset.pace(run.name, run.width) != 1:
            self._each_lane(partial(self.store, store), at, run, x)
        else:
            self._store_together(store, at, run, x, lookup)

    def store_pair(self, even: Store, at: Point, run: Run, x: Value, y: Value) -> None:
        """The lanes of `x`, each followed by that of `y`."""
        b, width = self.b, run.width
        picks = [n // 2 + n % 2 * width for n in range(2 * width)]
        both = b.shuffle(b.splat(x, width), b.splat(y, width), picks)
        there = None if run.there is None else self.indices.op("mul", run.there, 2)
        self._store_together(even, at, Run(run.name, 2 * run.used, 2 * width, there), both, None)

    def _store_together(
        self, store: Store, at: Point, run: Run | None, x: Value, lookup: Value | None
    ) -> None:
        buffer, offset, b, dtype = store.buffer, store.offset, self.b, x.dtype
        if run and run.there is not None:
            pointer = self.pointer(buffer, offset, at, lookup)
            self._store_some(pointer, b.splat(x, run.width), run.there)
            return
        if run:
            x = b.splat(x, run.width)
            if run.used < run.width:  # a narrower store, as masked ones are slow on some cores
                x = b.shuffle(x, None, range(run.used))
        pointer, size = self.pointer(buffer, offset, at, lookup), x.lanes * dtype.itemsize
        plain = f"store {x}, ptr {pointer}, align {dtype.itemsize}"
        if not (store.bypass and run and size >= REGISTER_BYTES and size.bit_count() == 1):
            b.line(plain)
            return
        # Such a store must be aligned, and a caller's own buffer may not be.
        self.bypassed, align = True, min(size, _LINE)
        base = b.value(f"ptrtoint ptr {self.pointers[buffer]} to i64", INT64, hint="base")
        aligned = self.indices.op("icmp eq", self.indices.op("and", base, _LINE - 1), 0)
        b.either(
            aligned, f"store {x}, ptr {pointer}, align {align}, !nontemporal !{{i32 1}}", plain
        )

    def _only_if(self, condition: Value, emit: Callable[[], object]) -> None:
        def body() -> tuple[()]:
            with self.indices.scope():
                emit()
            return ()

        self.b.when(condition, body)

    def _store_some(self, pointer: str, x: Value, count: Value) -> None:
        """Its first lanes. A masked store is slow on some cores, so a full vector takes none."""
        masked = masked_store(self.b, pointer, x, self.indices.below(count, x.lanes))
        full, align = self.indices.op("icmp eq", count, x.lanes), x.dtype.itemsize
        self.b.either(full, f"store {x}, ptr {pointer}, align {align}", masked)

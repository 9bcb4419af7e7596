"""A kernel's statements in order, with the stream's copies running ahead of its arithmetic."""

import math
from collections.abc import Callable

from eggtile.backends.cuda import matrix
from eggtile.backends.cuda.access import Memory, in_registers
from eggtile.backends.cuda.indices import Cursor, Indices, Reach
from eggtile.backends.cuda.nest import emit_nest
from eggtile.backends.cuda.points import Batch, guarded
from eggtile.backends.cuda.writer import c_type
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, combine
from eggtile.ir.conditions import NEVER
from eggtile.ir.sized import fixed
from eggtile.ir.threads import PANEL, VECTOR_BYTES
from eggtile.tiles.program import Block, Buffer, Loop, Nest, Range, longest, nests, values

_BARRIER_BYTES = 8
_MOST_TRIPS = 2**62

# The parameter that holds a buffer as a matrix of so many columns, in boxes of so many rows.
MapOf = Callable[[Buffer, int, int], str]


def enter(loop: Range, indices: Indices) -> None:
    """Declare the size of the loop's current tile, if that varies."""
    if loop.size.terms:
        left = indices.text(combine([(loop.extent, 1), (loop.origin, -1)]))
        step = indices.number(loop.step)
        size = f"{left} < {step} ? {left} : {step}"
        indices.declare(loop.size_name, loop.step, size)
        units = (1 << n for n in range(VECTOR_BYTES.bit_length()))
        indices.units[loop.size_name] = max(
            n for n in units if loop.step % n == 0 and indices.divides(loop.extent, n)
        )


def emit_block(block: Block, memory: Memory, map_of: MapOf, overlap: bool = False) -> None:
    for at, statement in enumerate(block):
        later = nests(block[at + 1 :]) if isinstance(statement, Loop) else ()
        wanted = {read.source for nest in later for read in nest.reads}
        for nest in nests((statement,)):  # what a loop accumulates or leaves behind outlives it
            for store in nest.stores:
                if in_registers(store.buffer) and (
                    nest is statement or store.buffer in wanted or _is_carried(nest, store.buffer)
                ):
                    memory.registers(store.buffer, store.offset, nest.all_axes)
        if isinstance(statement, Loop):
            _Stream(statement, memory, map_of).emit()
        else:
            with memory.ordered(_reads([statement]), _writes([statement])):
                memory.w.line(f"// {statement.label}")
                emit_nest(statement, memory, overlap)


def _is_carried(nest: Nest, buffer: Buffer) -> bool:
    return nest.fold is not None and any(read.source is buffer for read in nest.reads)


def _reads(some: list[Nest]) -> set[Buffer]:
    found = (read.source for nest in some for read in nest.reads)
    return {buffer for buffer in found if buffer.chip and not in_registers(buffer)}


def _writes(some: list[Nest]) -> set[Buffer]:
    found = (store.buffer for nest in some for store in nest.stores)
    return {buffer for buffer in found if buffer.chip and not in_registers(buffer)}


class _Stream:
    """Each copy has a ring of slots. The barrier that starts a trip says both that this trip's
    copies have arrived, and that all have done with the slot that is filled next."""

    def __init__(self, loop: Loop, memory: Memory, map_of: MapOf) -> None:
        self.range, self.memory, self.map_of = loop.range, memory, map_of
        self.indices, self.w = memory.indices, memory.w
        self.copies = [nest for nest in nests(loop.body) if nest.copy]
        self.rest = [nest for nest in nests(loop.body) if not nest.copy]
        # A tensor copy moves a whole box, and signals a barrier; threads wait for the other kind.
        self.boxes = [nest for nest in self.copies if nest.copy == "tensor"]
        self.waits = len(self.boxes) < len(self.copies)
        self.rings = {buffer: memory.names[buffer] for buffer in _ordered_writes(self.copies)}
        self.slots = max((buffer.chip.slots for buffer in self.rings if buffer.chip), default=1)
        running = (
            n.fold and n.fold.accumulates and n.fold.instruction == "wgmma" for n in self.rest
        )
        # Products that run on into the next trip keep their slot for a trip longer.
        self.overlap = self.slots > 2 and all(running)
        self.ahead = self.slots - 2 if self.overlap else self.slots - 1
        self.idle, self.first = loop.idle, "0"  # the trip that it starts at
        self.ends: tuple[str, ...] = ()
        self.turn = loop.range.name  # how many trips it has made
        self.filled = ""  # the test that the stream is not empty, if it may be

    def emit(self) -> None:
        memory, indices, w, tiles = self.memory, self.indices, self.w, self.range
        outer = indices.sizes
        known, top = values(tiles.extent, outer), longest(tiles.extent, outer)
        top = max(known) if known else top
        trips = top if top == math.inf else max(1, -(-top // fixed(tiles.step)))
        count, kind, name = str(trips), indices.type(trips + self.slots), tiles.name
        if tiles.extent.terms or not known:
            count = w.name("blocks")
            end = f"({indices.text(tiles.extent.plus(tiles.step - 1))}) / {tiles.step}"
            # An empty stream has one empty block, which gives each fold its start.
            if tiles.nonempty:
                self.filled = f"{indices.text(tiles.extent)} > 0"
                end = f"{self.filled} ? {end} : 1"
            w.line(f"const {kind} {count} = {end};")
        indices.sizes, indices.ranges[name] = tiles.within(outer), Reach(0, trips - 1)
        if self.idle != NEVER:
            count = self.narrow(count, kind)
        running = []  # the totals of the products that run on between trips
        if self.overlap:
            for nest in self.rest:
                store = nest.stores[0]
                running.append(memory.registers(store.buffer, store.offset, nest.axes))
        fetch, arrived = self.start(count, kind) if self.copies else ("", "")
        for totals in running:
            matrix.pin(totals, memory)
        with memory.loop(_reads(self.rest), _writes(self.rest)):
            w.line("#pragma unroll 1")
            with w.block(f"for ({kind} {name} = {self.first}; {name} < {count}; {name}++)"):
                enter(tiles, indices)
                for end, value in zip(tiles.ends, self.ends, strict=False):
                    indices.declare(end, min(trips - 1, _MOST_TRIPS), value)
                if self.copies:
                    self.advance(fetch, arrived, count)
                emit_block(tuple(self.rest), memory, self.map_of, self.overlap)
        for totals in running:
            matrix.finish(totals, memory)
        indices.sizes = outer

    def narrow(self, count: str, kind: str) -> str:
        """Leave out the idle trips at both ends, and return the new end. Any that lie between run,
        as the copies ahead of them have been started."""
        w, indices, name = self.w, self.indices, self.range.name
        low, high = w.name("low"), w.name("high")
        w.line(f"{kind} {low} = {count}, {high} = 0;")
        w.line("#pragma unroll 1")
        with w.block(f"for ({kind} {name} = 0; {name} < {count}; {name}++)"):
            enter(self.range, indices)
            w.line(f"if ({indices.condition(self.idle)}) continue;")
            w.line(f"{low} = {low} < {name} ? {low} : {name};")
            w.line(f"{high} = {name};")
        w.line(f"{low} = {low} < {high} ? {low} : {high};")
        self.first, self.turn, self.ends = low, f"({name} - {low})", (low, high)
        return f"{high} + 1"

    def start(self, count: str, kind: str) -> tuple[str, str]:
        """Define the function that starts one trip's copies, and start the first few."""
        memory, w, name, arrived = self.memory, self.w, self.range.name, ""
        if self.boxes:
            arrived = memory.shared("arrived", "u64", _BARRIER_BYTES * self.slots)
            with w.block("if (thread == 0)"):
                w.line(f"for (int n = 0; n < {self.slots}; n++) barrier_init(&{arrived}[n], 1);")
                w.line("barrier_init_fence();")
            if self.filled:
                self.clear_boxes()
            memory.barrier()
        fetch = w.name("fetch")
        with w.block(f"auto {fetch} = [&]({kind} {name})", ";"):
            enter(self.range, self.indices)
            self.select()
            for nest in self.copies:
                if nest.copy == "async":
                    self.copy_runs(nest)
            if self.boxes:
                with w.block(f"if ({' && '.join(filter(None, ['thread == 0', self.filled]))})"):
                    nbytes = sum(nest.stores[0].buffer.nbytes for nest in self.boxes)
                    w.line(f"barrier_expect(&{arrived}[slot], {nbytes});")
                    for nest in self.boxes:
                        self.copy_boxes(nest, f"&{arrived}[slot]")
        with self.indices.loop("first", self.ahead) as first:
            ahead = self.indices.text(first)
            self.fetch(fetch, f"{self.first} + {ahead}" if self.ends else ahead, count)
        return fetch, arrived

    def clear_boxes(self) -> None:
        """An empty stream may have no matrix to copy from, and its one block must be zeros."""
        w, threads = self.w, self.indices.threads
        with w.block(f"if (!({self.filled}))"):
            for buffer in _ordered_writes(self.boxes):
                w.line("#pragma unroll 1")
                each = f"for (int n = thread; n < {buffer.size}; n += {threads})"
                w.line(f"{each} {self.rings[buffer]}[n] = 0;")
            w.line("fence_async();")

    def fetch(self, function: str, trip: str, count: str) -> None:
        self.w.line(f"if ({trip} < {count}) {function}({trip});")
        if self.waits:
            self.w.line("copy_commit();")

    def advance(self, fetch: str, arrived: str, count: str) -> None:
        name, w = self.range.name, self.w
        if self.waits:
            w.line(f"copy_wait<{self.ahead - 1}>();")
        runs = [nest for nest in self.copies if nest.copy == "async"]
        self.memory.barrier(_writes(runs), _writes(self.boxes))
        self.fetch(fetch, f"{name} + {self.ahead}", count)
        self.select()
        if self.boxes:
            wait = f"barrier_wait(&{arrived}[slot], {self.turn} / {self.slots} % 2);"
            w.line(guarded([self.filled] if self.filled else [], wait))

    def select(self) -> None:
        """Point at the slots of the trip at hand."""
        self.w.line(f"const u32 slot = u32({self.turn}) % {self.slots};")
        for buffer, ring in self.rings.items():
            name = self.memory.names[buffer] = self.w.name(buffer.name)
            self.w.line(f"{c_type(buffer.dtype)}* const {name} = {ring} + slot * {buffer.size};")

    def copy_runs(self, nest: Nest) -> None:
        memory, (store,), inner = self.memory, nest.stores, nest.axes[-1]
        load, run = store.value, inner.spread.run
        assert isinstance(load, ex.Read) and (run == 1 or load.index[0].aligned(inner.name, run))
        batch = Batch(memory, {axis.name: Cursor(axis) for axis in nest.axes}, nest.axes, nest.axes)
        with batch.walk(nest.axes, {inner.name: run}) as point:
            operands = [
                f"&{memory.names[buffer]}[{memory.offset(buffer, offset, point)}]"
                for buffer, offset in ((store.buffer, store.offset), (load.source, load.index[0]))
            ]
            depth = [point[axis.name] for axis in nest.axes if axis.padded]
            if tests := self.indices.tests(depth) + batch.exists(load):
                operands.append(" && ".join(tests))
            call = f"copy_async<{run * store.buffer.dtype.itemsize}>({', '.join(operands)});"
            self.w.line(guarded(batch.store_tests(point), call))

    def copy_boxes(self, nest: Nest, barrier: str) -> None:
        (store,), (outer, _) = nest.stores, nest.axes
        load, buffer = store.value, store.buffer
        assert isinstance(load, ex.Read) and buffer.chip
        pitch = fixed(load.index[0].coefficient(outer.name))
        rows = fixed(buffer.size) // buffer.chip.pitch
        corner = load.index[0].substitute(dict.fromkeys((axis.name for axis in nest.axes), ZERO))
        row, column = corner.divided(pitch)
        matrix_name = self.map_of(load.source, pitch, rows)
        with self.indices.loop("panel", math.ceil(buffer.chip.pitch / PANEL)) as panel:
            to = self.indices.text(combine([(panel, rows * PANEL)]))
            x, y = map(self.indices.text, (combine([(column, 1), (panel, PANEL)]), row))
            place = f"&{self.memory.names[buffer]}[{to}]"
            self.w.line(f"tensor_copy({place}, &{matrix_name}, {x}, {y}, {barrier});")


def _ordered_writes(some: list[Nest]) -> list[Buffer]:
    return [store.buffer for nest in some for store in nest.stores]

"""`eggtile_run` for a module with steps: its loops and branches, as native code.

LLVM's own passes run on this, and inline the tasks of brief functions.

A loop spends *fuel* for the work of each trip. When that runs out, it asks the caller whether to
go on, as `Executable` describes. Innermost loops do so between chunks of trips, or not at all if
they are short.

Where threads share a loop's trips, each claims chunks of them in order, from a *job*. A failed
check lowers the job's limit to its trip, so the first failure is the one reported. Worker 0 is the
caller's thread. It alone asks whether to go on, and does so until the others are done.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eggtile.backends.executable import DROPS, FILLS, MOVES, REQUESTS
from eggtile.backends.llvm import architectures
from eggtile.backends.llvm.builder import Builder, Unit, Value
from eggtile.backends.llvm.entry import operands_of, pointer_in
from eggtile.backends.llvm.frame import Frame
from eggtile.backends.llvm.indices import Indices, integer
from eggtile.ir import dims
from eggtile.ir.dims import INT64_RANGE, Dim, Polynomial
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import Extent, fixed, varies
from eggtile.tiles.memory import Arena
from eggtile.tiles.program import (
    Bind,
    Branch,
    Buffer,
    Function,
    Module,
    Repeat,
    Request,
    Require,
    Run,
    Steps,
    Swap,
    all_steps,
)

_FUEL = 1 << 20
_SHORT = 4 * _FUEL  # the work of a loop that need not be interrupted
_CHUNKS = 16  # for each thread
_SPINS = 64  # of a worker that waits, between its questions
_JOB = "%job"
_TASK = "(ptr %job, i64 %begin, i64 %end, i64 %worker) nounwind"

# The slots of a job, of 8 bytes each. Those that threads write have cache lines of their own.
_NEXT, _BUSY, _LIMIT, _LOCK, _WITNESS, _VERDICT = 0, 1, 16, 17, 18, 19
_TRIPS, _CHUNK, _WATCH, _SIZES, _PARALLEL, _SCRATCH, _GIVEN = range(32, 39)


class Task(NamedTuple):
    """How to launch a function."""

    name: str
    tiles: Extent
    threads: int
    sizes: Sequence[Dim]  # in the order of its table


class _Whole(NamedTuple):
    module: Module
    arena: Arena
    tasks: Sequence[Task]
    unit: Unit
    sizes: dict[Dim, int]


def emit_steps(
    module: Module, arena: Arena, tasks: Sequence[Task], unit: Unit, sizes: dict[Dim, int]
) -> None:
    """`sizes` numbers those that a call works out."""
    assert module.steps is not None
    own = {b: offset for b, offset in arena.offsets.items() if b.role == "intermediate"}
    program = _Steps(_Whole(module, arena, tasks, unit, sizes), module.steps, own)
    program.watch = program.variable("watch", "[2 x i64]", "zeroinitializer")
    for verdict in module.verdicts:
        program.b.line(f"store i64 {PASSED}, ptr {program.pointer(verdict)}, align 1")
    program.steps(module.steps)
    program.enter("end")
    program.define("program")

    b, given = Builder(unit), [*module.inputs, *module.outputs, *module.weights]
    indices, is_named = Indices(b, sizes), bool(module.dimensions)
    space = pointer_in(b, "%buffers", len(given) + is_named, "arena")
    pointers = []
    for place in program.places:
        if isinstance(place, Buffer):
            pointers.append(pointer_in(b, "%buffers", given.index(place), place.name))
        else:
            offset = indices.number(arena.intermediate_bytes if place is None else place)
            pointers.append(b.assign(f"getelementptr i8, ptr {space}, {offset}", "place"))
    pointers += [
        pointer_in(b, "%buffers", len(given), "sizes") if is_named else "null",
        "%parallel",
    ]
    b.line(f"call void @program({', '.join(f'ptr {pointer}' for pointer in pointers)})")
    b.line("ret void")
    header = "void @eggtile_run(ptr %buffers, ptr %parallel) nounwind"
    indices.after_sizes("%buffers", len(given)).define("eggtile_run", header)


class _Steps(Frame):
    """A function that runs these steps. It has a label `end`, to leave by."""

    watch = "%watch"

    def __init__(self, whole: _Whole, steps: Steps, own: Mapping[Buffer, Extent]) -> None:
        swaps = (step for step in all_steps(steps) if isinstance(step, Swap))
        swapped = [b for swap in swaps for b in (swap.first, swap.second) if b in own]
        requests = (step for step in all_steps(steps) if isinstance(step, Request))
        lent = [x.buffer for request in requests for x in request.results if x.moves]
        super().__init__(whole.unit, own, swapped, whole.sizes, lent)
        self.whole, self.fuel = whole, self.variable("fuel", "i64", str(_FUEL))

    def enter(self, label: str) -> None:
        self.b.line(f"br label %{label}")
        self.b.label(label)

    def leave_unless(self, condition: Value, label: str) -> None:
        onward = self.b.fresh("stay")
        self.b.line(f"br {condition}, label %{onward}, label %{label}")
        self.b.label(onward)

    def steps(self, steps: Steps) -> None:
        b = self.b
        for step in steps:
            match step:
                case Run(number, brief):
                    self.run(self.whole.module.functions[number], self.whole.tasks[number], brief)
                case Repeat(_, trips, sharing=sharing) if sharing and trips is not None:
                    self.share(step, self.number(trips), sharing.threads, sharing.grain)
                case Repeat(_, trips):
                    self.repeat(step, integer(0), None if trips is None else self.number(trips))
                case Branch():
                    self.branch(step)
                case Bind(name, value):
                    bound = self.load(self.pointer(value), "bound")
                    b.line(f"store {bound}, ptr {self.name(name)}")
                case Require():
                    self.require(step)
                case Swap(first, second):
                    self.swap(first, second)
                case Request():
                    self.request(step)

    def run(self, function: Function, task: Task, brief: bool) -> None:
        b, offsets = self.b, self.whole.arena.offsets
        ends = (fixed(offsets[x] + x.nbytes) for x in function.buffers if x.role == "scratch")
        pointers = [*map(self.pointer, operands_of(function))]
        pointers += [self.scratch(max(ends, default=0), brief), "null"]
        if task.sizes:
            pointers[-1] = self.table("i64", [self.number(n).ref for n in task.sizes])
        table, count = self.table("ptr", pointers), self.number(task.tiles)

        def launch() -> tuple[()]:
            if task.threads > 1:
                shares = f"{count}, {self.number(function.grain)}, i64 {task.threads}"
                b.line(f"call void %parallel(ptr @{task.name}, ptr {table}, {shares})")
            else:
                b.line(f"call void @{task.name}(ptr {table}, i64 0, {count}, i64 0)")
            return ()

        if varies(function.work):
            b.when(self.op("icmp sgt", self.number(function.work), 0), launch)
        else:
            launch()

    def branch(self, branch: Branch) -> None:
        b = self.b
        then, otherwise, join = map(b.fresh, ("then", "else", "join"))
        b.line(f"br {self.holds(branch.condition)}, label %{then}, label %{otherwise}")
        for label, side in ((then, branch.then), (otherwise, branch.otherwise)):
            b.label(label)
            self.steps(side)
            b.line(f"br label %{join}")
        b.label(join)

    def require(self, check: Require) -> None:
        witness = self.load(self.pointer(check.witness), "witness")

        def fail() -> tuple[()]:
            self.report(witness, self.pointer(check.verdict))
            self.b.line("br label %end")
            self.b.label(self.b.fresh("never"))
            return ()

        self.b.when(self.op("icmp ne", witness, PASSED), fail, rare=True)

    def report(self, witness: Value, verdict: str) -> None:
        self.b.line(f"store {witness}, ptr {verdict}, align 1")

    def request(self, request: Request) -> None:
        """By a table, as `Executable` describes."""
        b = self.b

        def address(buffer: Buffer, offset: Polynomial = 0) -> str:
            start = b.value(f"ptrtoint ptr {self.pointer(buffer)} to i64", INT64, hint="address")
            return self.op("add", start, self.number(offset * buffer.dtype.itemsize)).ref

        enabled = integer(1)
        if request.enabled:
            enabled = self.select(self.holds(request.enabled), enabled, integer(0))
        words = [str(REQUESTS.index(request.kind)), str(request.number), enabled.ref]
        for buffer, offset, shape, strides in request.operands:
            numbers = (*shape, *(stride * buffer.dtype.itemsize for stride in strides))
            words += [address(buffer, offset), *(self.number(n).ref for n in numbers)]
        moved = {}
        for buffer, shape, moves in request.results:
            if moves := moves and buffer in self.moving:
                moved[buffer] = len(words)
            way = MOVES if moves else FILLS if buffer.size != 0 else DROPS
            words += [address(buffer), str(way), *(self.number(n).ref for n in shape)]
        table = self.table("i64", words)
        b.line(f"call void %parallel(ptr null, ptr {table}, i64 {len(words)}, i64 0, i64 -1)")
        self.leave_unless(self.op("icmp sge", self.load(table, "answer"), 0), "end")
        for buffer, slot in moved.items():
            new = b.assign(f"load ptr, ptr {_slot(b, table, slot)}", buffer.name)
            b.line(f"store ptr {new}, ptr {self.moving[buffer]}")

    # ---- Loops

    def repeat(self, loop: Repeat, first: Value, trips: Value | None) -> None:
        b, counter = self.b, self.name(loop.counter)
        is_short = _most_work(loop) <= _SHORT
        is_innermost = not any(isinstance(step, Repeat) for step in all_steps(loop.body))
        in_chunks = trips and is_innermost and not (is_short or loop.proceed or varies(loop.work))
        chunk, head, onward, done = map(b.fresh, ("chunk", "loop", "onward", "done"))
        b.line(f"store {first}, ptr {counter}")
        self.enter(chunk)
        stop = trips
        if trips and in_chunks:
            end = self.op("add nsw", self.load(counter, "first"), max(1, _FUEL // fixed(loop.work)))
            stop = self.extreme("smin", trips, end)
        self.enter(head)
        number = self.load(counter, "trip")
        if stop:
            self.leave_unless(self.op("icmp slt", number, stop), onward)
        if loop.proceed:
            self.leave_unless(self.holds(loop.proceed), onward)
        if not varies(loop.work):
            self.spend(loop.work)
        if not (is_short or in_chunks):
            self.poll()
        self.steps(loop.body)
        if varies(loop.work):  # by now its names are bound
            self.spend(loop.work)
        b.line(f"store {self.op('add nsw', number, 1)}, ptr {counter}")
        b.line(f"br label %{head}")
        b.label(onward)
        if trips and in_chunks:
            self.leave_unless(self.op("icmp slt", self.load(counter, "trip"), trips), done)
            self.poll()
            b.line(f"br label %{chunk}")
            b.label(done)

    def spend(self, work: Polynomial) -> None:
        left = self.op("sub", self.load(self.fuel, "fuel"), self.number(work, ""))
        self.b.line(f"store {left}, ptr {self.fuel}")

    def poll(self) -> None:
        def refuel() -> tuple[()]:
            self.b.line(f"store i64 {_FUEL}, ptr {self.fuel}")
            self.leave_unless(self.goes_on(), "end")
            return ()

        self.b.when(self.op("icmp slt", self.load(self.fuel, "fuel"), 0), refuel, rare=True)

    def goes_on(self) -> Value:
        return self.ask(is_waiting=False)

    def ask(self, is_waiting: bool) -> Value:
        """Whether the caller lets it go on."""
        nothing = Builder(self.b.unit)
        nothing.line("ret void")
        nothing.define("no_task", f"internal void @no_task{_TASK}")
        question = f"ptr {self.watch}, i64 0, i64 {int(not is_waiting)}, i64 0"
        self.b.line(f"call void %parallel(ptr @no_task, {question})")
        return self.op("icmp eq", self.load(self.watch, "stop"), 0)

    def share(self, loop: Repeat, trips: Value, threads: int, grain: int) -> None:
        b, name = self.b, self.b.fresh("trips")
        worker = _Worker(self.whole, loop, name)
        chunk = self.extreme("smax", self.op("sdiv", trips, _CHUNKS * threads), integer(grain))
        count = self.extreme("smin", self.op("sdiv", trips, grain), integer(threads))
        given = [f"ptr {self.pointer(buffer)}" for buffer in worker.buffers]
        given += (str(self.load(self.name(outer), "index")) for outer in worker.outer)
        slots = {_NEXT: "i64 0", _BUSY: "i64 0", _LIMIT: f"i64 {INT64_RANGE[1]}", _LOCK: "i64 0"}
        slots |= {_VERDICT: "ptr null", _TRIPS: str(trips), _CHUNK: str(chunk)}
        slots |= {_WATCH: f"ptr {self.watch}", _SIZES: "ptr %sizes", _PARALLEL: "ptr %parallel"}
        slots |= {_SCRATCH: f"ptr {self.place(None)}", **dict(enumerate(given, _GIVEN))}
        job = self.variable("job", f"<{{[{_GIVEN + len(given)} x i64]}}>")
        for slot, value in slots.items():
            b.line(f"store {value}, ptr {_slot(b, job, slot)}")
        shares = f"{self.extreme('smax', count, integer(1))}, i64 1, i64 {threads}"
        b.line(f"call void %parallel(ptr @{name}, ptr {job}, {shares})")

        def report() -> tuple[()]:
            self.report(self.load(_slot(b, job, _WITNESS), "witness"), verdict)
            return ()

        verdict = b.assign(f"load ptr, ptr {_slot(b, job, _VERDICT)}", "verdict")
        b.when(b.value(f"icmp ne ptr {verdict}, null", BOOL, hint="failed"), report, rare=True)
        limit = self.load(_slot(b, job, _LIMIT), "limit")
        self.leave_unless(self.op("icmp eq", limit, INT64_RANGE[1]), "end")
        b.line(f"store i64 -1, ptr {self.fuel}")


class _Worker(_Steps):
    """One thread's part in a loop, as a task of this name."""

    def __init__(self, whole: _Whole, loop: Repeat, name: str) -> None:
        touched = (b for step in all_steps(loop.body) for b in whole.module.touched(step))
        private = whole.arena.private
        super().__init__(whole, loop.body, {b: private[b] for b in touched if b in private})
        self.counter = self.name(loop.counter)
        self.claim_chunks(loop)
        self.wait()
        bound = {s.name for s in all_steps(loop.body) if isinstance(s, Bind)}
        bound |= {s.counter for s in all_steps((loop,)) if isinstance(s, Repeat)}
        self.outer = [name for name in self.names if name not in bound]
        self.buffers = [place for place in self.places if isinstance(place, Buffer)]
        numbers = [f"i64 %outer{n}" for n in range(len(self.outer))]
        stores = zip(numbers, self.outer, strict=True)
        self.head += (f"store {number}, ptr {self.names[outer]}" for number, outer in stores)
        self.define(f"{name}.own", [*numbers, "ptr %job", "ptr %watch", "i64 %worker"])
        self.define_task(name)

    def define_task(self, name: str) -> None:
        b = Builder(self.b.unit)

        def given(kind: str, slot: int) -> str:
            return f"{kind} {b.assign(f'load {kind}, ptr {_slot(b, _JOB, slot)}', 'given')}"

        own = f"[{self.whole.arena.worker_bytes} x i8], {given('ptr', _SCRATCH)}, i64 %worker"
        own, arguments = b.assign(f"getelementptr {own}", "own"), []
        for place in self.places:
            if isinstance(place, Buffer):
                arguments.append(given("ptr", _GIVEN + self.buffers.index(place)))
            else:
                at = b.assign(f"getelementptr i8, ptr {own}, i64 {place or 0}", "place")
                arguments.append(f"ptr {at}")
        arguments += (given("i64", _GIVEN + len(self.buffers) + n) for n in range(len(self.outer)))
        arguments += [f"ptr {_JOB}", given("ptr", _WATCH), "i64 %worker"]
        arguments += [given("ptr", _SIZES), given("ptr", _PARALLEL)]
        b.line(f"call void @{name}.own({', '.join(arguments)})")
        b.line("ret void")
        b.define(name, f"internal void @{name}{_TASK}")

    def atomic(self, operation: str, slot: int, operand: object) -> Value:
        place = _slot(self.b, _JOB, slot)
        return self.b.value(f"atomicrmw {operation} ptr {place}, {operand} seq_cst", INT64)

    def peek(self, slot: int) -> Value:
        place = _slot(self.b, _JOB, slot)
        return self.b.value(f"load atomic i64, ptr {place} monotonic, align 8", INT64, hint="seen")

    def claim_chunks(self, loop: Repeat) -> None:
        b = self.b
        trips, chunk = (self.load(_slot(b, _JOB, slot), "given") for slot in (_TRIPS, _CHUNK))
        self.atomic("add", _BUSY, "i64 1")
        self.enter("claim")
        first = self.atomic("add", _NEXT, chunk)
        self.leave_unless(
            self.op("icmp slt", first, self.extreme("smin", trips, self.peek(_LIMIT))), "end"
        )
        self.repeat(loop, first, self.extreme("smin", self.op("add", first, chunk), trips))
        self.poll()
        b.line("br label %claim")
        b.label("end")
        self.atomic("sub", _BUSY, "i64 1")

    def wait(self) -> None:
        b, pause = self.b, architectures.pause(self.b.unit.target)
        b.unit.globals["pause"] = pause.declaration

        def spin(*_: object) -> tuple[()]:
            self.leave_unless(self.op("icmp ne", self.peek(_BUSY), 0), "left")
            b.line(pause.call)
            return ()

        self.leave_unless(self.is_caller, "left")
        self.enter("wait")
        self.leave_unless(self.op("icmp sge", self.peek(_LIMIT), 0), "left")
        b.loop("spin", integer(0), integer(_SPINS), 1, spin)
        self.ask_for_all(is_waiting=True)
        b.line("br label %wait")
        b.label("left")

    @property
    def is_caller(self) -> Value:
        return self.op("icmp eq", Value("%worker", INT64), 0)

    def ask_for_all(self, is_waiting: bool) -> tuple[()]:
        limit = self.select(self.ask(is_waiting), integer(INT64_RANGE[1]), integer(-1))
        self.atomic("min", _LIMIT, limit)
        return ()

    def goes_on(self) -> Value:
        self.b.when(self.is_caller, lambda: self.ask_for_all(is_waiting=False))
        return self.op("icmp sle", self.load(self.counter, "trip"), self.peek(_LIMIT))

    def report(self, witness: Value, verdict: str) -> None:
        b, trip = self.b, self.load(self.counter, "trip")

        def note() -> tuple[()]:
            b.line(f"store {witness}, ptr {_slot(b, _JOB, _WITNESS)}")
            b.line(f"store ptr {verdict}, ptr {_slot(b, _JOB, _VERDICT)}")
            return ()

        self.enter(lock := b.fresh("lock"))
        self.leave_unless(self.op("icmp eq", self.atomic("xchg", _LOCK, "i64 1"), 0), lock)
        b.when(self.op("icmp slt", trip, self.atomic("min", _LIMIT, trip)), note)
        self.atomic("xchg", _LOCK, "i64 0")


def _slot(b: Builder, job: str, slot: int) -> str:
    return b.assign(f"getelementptr i64, ptr {job}, i64 {slot}", "slot")


def _most_work(loop: Repeat) -> float:
    def most(n: "Polynomial | None") -> float:
        return math.inf if n is None else max(1, dims.most(n, {}))

    def within(steps: Steps) -> float:
        loops = (_most_work(step) for step in steps if isinstance(step, Repeat))
        sides = (within((*s.then, *s.otherwise)) for s in steps if isinstance(s, Branch))
        return sum(loops) + sum(sides)

    return most(loop.trips) * (most(loop.work) + within(loop.body))

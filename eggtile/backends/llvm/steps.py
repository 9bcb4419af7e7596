"""`eggtile_run` for a module with steps: its loops and branches, as native code.

This is the one part that is written naively, for LLVM's own passes to improve. Counters, sizes and
small buffers are variables on the stack, which those passes move to registers, and the tasks of
brief functions are inlined. Every other piece of memory is a `noalias` parameter of `@program`.

A loop spends *fuel* for the work of each trip. When that runs out, it asks the caller whether to
go on, as `Executable` describes. Innermost loops do so between chunks of trips, or not at all if
they are short.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eggtile.backends.llvm.access import in_memory
from eggtile.backends.llvm.builder import Builder, Unit, Value, type_of
from eggtile.backends.llvm.entry import operands_of, pointer_in
from eggtile.backends.llvm.indices import Indices, integer
from eggtile.ir import dims
from eggtile.ir.dims import Atom, Dim, Local, Nearest, Polynomial
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import Extent, dim_of, fixed, varies
from eggtile.tiles.memory import Arena
from eggtile.tiles.program import (
    Bind,
    Branch,
    Buffer,
    Function,
    Module,
    Repeat,
    Require,
    Run,
    Steps,
    Swap,
    all_steps,
)

_SMALL = 512  # bytes of a buffer that lies on the stack
_SMALL_SCRATCH = 2048
_STACK = 32 << 10  # bytes of all those
_BY_ELEMENT = 16  # elements, up to which two buffers trade them one by one
_FUEL = 1 << 20
_SHORT = 4 * _FUEL  # the work of a loop that need not be interrupted
_RARELY = '!prof !{!"branch_weights", i32 1, i32 2000}'
_ATTRIBUTES = '"no-builtins" nounwind'  # or LLVM would turn some loops into calls of C's library


class Task(NamedTuple):
    """How to launch a function."""

    name: str
    tiles: Extent
    threads: int
    sizes: Sequence[Dim]  # in the order of its table


def emit_steps(
    module: Module, arena: Arena, tasks: Sequence[Task], unit: Unit, sizes: dict[Dim, int]
) -> None:
    """`sizes` numbers those that a call works out."""
    assert module.steps is not None
    program = _Program(module, arena, tasks, unit, sizes)
    program.steps(module.steps)
    program.finish()


class _Program:
    def __init__(
        self, module: Module, arena: Arena, tasks: Sequence[Task], unit: Unit, sizes: dict[Dim, int]
    ) -> None:
        self.module, self.arena, self.tasks, self.sizes = module, arena, tasks, sizes
        self.b = Builder(unit)
        self.head: list[str] = []  # the lines that make its variables
        self.given = [*module.inputs, *module.outputs, *module.weights]
        self.places: dict[Buffer | Extent, str] = {}  # its parameters; the arena's by their offsets
        self.names: dict[str, str] = {}
        self.room = _STACK
        steps = list(all_steps(module.steps or ()))
        buffers = dict.fromkeys(b for step in steps for b in module.touched(step))
        swapped = {b for step in steps if isinstance(step, Swap) for b in module.touched(step)}
        self.small: dict[Buffer, str] = {}
        small = [b for b in buffers if b.role == "intermediate" and _is_small(b)]
        for nbytes in sorted({fixed(b.nbytes) for b in small}):  # so that any that swap are alike
            alike = [b for b in small if b.nbytes == nbytes]
            if nbytes <= 8 or self.take(nbytes * len(alike)):
                self.small |= {
                    b: self.variable(b.name, _array(b), "zeroinitializer") for b in alike
                }
        self.moving = {
            b: self.variable(f"{b.name}.at", "ptr", self.place(b))
            for b in buffers
            if b in swapped and b not in self.small
        }
        self.fuel = self.variable("fuel", "i64", str(_FUEL))
        self.watch = self.variable("watch", "[2 x i64]", "zeroinitializer")
        for verdict in module.verdicts:
            self.b.line(f"store i64 {PASSED}, ptr {self.pointer(verdict)}, align 1")

    def finish(self) -> None:
        b, unit = self.b, self.b.unit
        b.line("br label %end")
        b.label("end")
        b.line("ret void")
        passed = ["ptr %sizes", "ptr %parallel"]
        parameters = ", ".join([*(f"ptr noalias {name}" for name in self.places.values()), *passed])
        whole = Builder(unit)
        for line in (*self.head, b.text().lstrip()):
            whole.line(line)
        whole.define("program", f"internal void @program({parameters}) noinline {_ATTRIBUTES}")

        entry, count = Builder(unit), len(self.given)
        named = bool(self.module.dimensions)
        table = pointer_in(entry, "%buffers", count, "sizes") if named else "null"
        space, indices = (
            pointer_in(entry, "%buffers", count + named, "arena"),
            Indices(entry, self.sizes),
        )
        pointers = [
            pointer_in(entry, "%buffers", self.given.index(place), place.name)
            if isinstance(place, Buffer)
            else entry.assign(f"getelementptr i8, ptr {space}, {indices.number(place)}", "place")
            for place in self.places
        ]
        arguments = ", ".join(f"ptr {pointer}" for pointer in (*pointers, table, "%parallel"))
        entry.line(f"call void @program({arguments})")
        entry.line("ret void")
        header = "void @eggtile_run(ptr %buffers, ptr %parallel) nounwind"
        indices.after_sizes("%buffers", count).define("eggtile_run", header)

    # ---- Memory

    def take(self, nbytes: int) -> bool:
        """Room on the stack, if there is so much."""
        fits = nbytes <= self.room
        self.room -= nbytes * fits
        return fits

    def variable(self, hint: str, kind: str, first: str = "") -> str:
        name = "%" + self.b.fresh(hint)
        self.head.append(f"{name} = alloca {kind}{', align 64' if kind[0] == '<' else ''}")
        if first:
            self.head.append(f"store {kind} {first}, ptr {name}")
        return name

    def place(self, buffer: Buffer | None) -> str:
        """None stands for the scratch."""
        key: Buffer | Extent = self.arena.intermediate_bytes
        if buffer:
            key = self.arena.offsets.get(buffer, buffer)
        if key not in self.places:
            self.places[key] = "%" + self.b.fresh(buffer.name if buffer else "scratch")
        return self.places[key]

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self.moving:
            return self.b.assign(f"load ptr, ptr {self.moving[buffer]}", buffer.name)
        return self.small.get(buffer) or self.place(buffer)

    def scratch(self, function: Function, brief: bool) -> str:
        own = [b for b in function.buffers if b.role == "scratch"]
        nbytes = max((fixed(self.arena.offsets[b] + b.nbytes) for b in own), default=0)
        if not own:
            return "null"
        if brief and nbytes <= _SMALL_SCRATCH and self.take(nbytes):
            return self.variable("scratch", f"<{{[{nbytes} x i8]}}>")
        return self.place(None)

    def load(self, place: str, hint: str) -> Value:
        return self.b.value(f"load i64, ptr {place}, align 1", INT64, hint=hint)

    def holds(self, buffer: Buffer) -> Value:
        byte = self.b.assign(f"load i8, ptr {self.pointer(buffer)}", buffer.name)
        return self.b.value(f"icmp ne i8 {byte}, 0", BOOL, hint="holds")

    # ---- Sizes

    def name(self, name: str) -> str:
        if name not in self.names:
            self.names[name] = self.variable("index", "i64", "0")
        return self.names[name]

    def op(self, name: str, a: Value, b: Value | int) -> Value:
        dtype = BOOL if name.startswith("icmp") else a.dtype
        return self.b.value(f"{name} {a}, {b if isinstance(b, int) else b.ref}", dtype, hint="size")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.b.value(f"select {condition}, {a}, {b}", INT64, hint="size")

    def number(self, n: Extent, flags: str = " nsw") -> Value:
        """What has no local name comes from the call's table."""
        if not isinstance(x := dim_of(n), Dim):
            return integer(_wrapped(x))
        if not dims.local_names(x):
            slot = self.sizes.setdefault(x, len(self.sizes))
            place = self.b.assign(f"getelementptr i64, ptr %sizes, i64 {slot}", "slot")
            return self.b.value(f"load i64, ptr {place}, align 1, !invariant.load !{{}}", INT64)
        total = integer(0)
        for atoms, c in x.terms:
            term = integer(_wrapped(c))
            for atom in atoms:
                term = self.op(f"mul{flags}", term, self.atom(atom, flags))
            total = self.op(f"add{flags}", total, term)
        return total

    def atom(self, atom: Atom, flags: str) -> Value:
        if isinstance(atom, Local):
            return self.load(self.name(atom), "index")
        if isinstance(atom, str) or not dims.local_names(Dim((((atom,), 1),))):
            return self.number(Dim((((atom,), 1),)))
        if isinstance(atom, Nearest):
            exact = self.number(atom.of, "")
            if not atom.floating:
                return exact
            rounded = self.b.value(f"sitofp {exact} to double", FLOAT64)
            return self.b.value(f"bitcast {rounded} to i64", INT64)
        of, by = self.number(atom.of, flags), self.number(atom.by, flags)
        if atom.of == 1:  # which is how a test of emptiness is spelled
            return self.select(self.op("icmp eq", by, 1), integer(1), integer(0))
        some = self.op("icmp sgt", by, 0)
        sign = integer(0) if dims.least(atom.of, {}) >= 0 else self.op("ashr", of, 63)
        whole = self.op("udiv", self.op("xor", of, sign), self.select(some, by, integer(1)))
        return self.select(some, self.op("xor", whole, sign), integer(0))

    # ---- Steps

    def steps(self, steps: Steps) -> None:
        b = self.b
        for step in steps:
            match step:
                case Run(number, brief):
                    self.run(self.module.functions[number], self.tasks[number], brief)
                case Repeat():
                    self.repeat(step)
                case Branch(condition, then, otherwise):
                    sides = {b.fresh("then"): then, b.fresh("else"): otherwise}
                    b.line(f"br {self.holds(condition)}, {', '.join(f'label %{s}' for s in sides)}")
                    end = b.fresh("join")
                    for label, side in sides.items():
                        b.label(label)
                        self.steps(side)
                        b.line(f"br label %{end}")
                    b.label(end)
                case Bind(name, value):
                    b.line(
                        f"store {self.load(self.pointer(value), 'bound')}, ptr {self.name(name)}"
                    )
                case Require(witness, verdict):
                    found = self.load(self.pointer(witness), "witness")
                    failed, passed = b.fresh("failed"), b.fresh("passed")
                    test = self.op("icmp ne", found, PASSED)
                    b.line(f"br {test}, label %{failed}, label %{passed}, {_RARELY}")
                    b.label(failed)
                    b.line(f"store {found}, ptr {self.pointer(verdict)}, align 1")
                    b.line("br label %end")
                    b.label(passed)
                case Swap(first, second):
                    self.swap(first, second)

    def run(self, function: Function, task: Task, brief: bool) -> None:
        b = self.b
        pointers = [*map(self.pointer, operands_of(function))]
        pointers += [self.scratch(function, brief), "null"]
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

    def table(self, kind: str, entries: Sequence[str]) -> str:
        table = self.variable("table", f"[{len(entries)} x {kind}]")
        for slot, entry in enumerate(entries):
            place = self.b.assign(f"getelementptr {kind}, ptr {table}, i64 {slot}", "slot")
            self.b.line(f"store {kind} {entry}, ptr {place}")
        return table

    def swap(self, first: Buffer, second: Buffer) -> None:
        b, count = self.b, fixed(first.size) if first in self.small else 1
        variables: Mapping[Buffer, str] = self.small if first in self.small else self.moving
        kind = type_of(in_memory(first.dtype)) if first in self.small else "ptr"
        if count > _BY_ELEMENT:
            kind, count = type_of(in_memory(first.dtype), count), 1
        for n in range(count):
            places = [
                b.assign(f"getelementptr {kind}, ptr {variables[x]}, i64 {n}")
                for x in (first, second)
            ]
            values = [b.assign(f"load {kind}, ptr {place}, align 1") for place in places]
            for value, place in zip(values, reversed(places), strict=True):
                b.line(f"store {kind} {value}, ptr {place}, align 1")

    def repeat(self, loop: Repeat) -> None:
        b, counter = self.b, self.name(loop.counter)
        trips = None if loop.trips is None else self.number(loop.trips)
        is_short = _most_work(loop) <= _SHORT
        is_innermost = not any(isinstance(step, Repeat) for step in all_steps(loop.body))
        in_chunks = trips and is_innermost and not (is_short or loop.proceed or varies(loop.work))
        chunk, head, onward, done = map(b.fresh, ("chunk", "loop", "onward", "done"))
        b.line(f"store i64 0, ptr {counter}")
        b.line(f"br label %{chunk}")
        b.label(chunk)
        stop = trips
        if trips and in_chunks:
            end = self.op("add nsw", self.load(counter, "first"), max(1, _FUEL // fixed(loop.work)))
            stop = b.call("llvm.smin.i64", [trips, end], INT64, 1, "stop")
        b.line(f"br label %{head}")
        b.label(head)
        number = self.load(counter, "trip")
        if stop:
            self.leave_unless(self.op("icmp slt", number, stop), onward)
        if loop.proceed:
            self.leave_unless(self.holds(loop.proceed), onward)
        self.steps(loop.body)
        left = self.op("sub", self.load(self.fuel, "fuel"), self.number(loop.work, ""))
        b.line(f"store {left}, ptr {self.fuel}")
        b.line(f"store {self.op('add nsw', number, 1)}, ptr {counter}")
        if not (is_short or in_chunks):
            self.poll()
        b.line(f"br label %{head}")
        b.label(onward)
        if trips and in_chunks:
            self.leave_unless(self.op("icmp slt", self.load(counter, "trip"), trips), done)
            self.poll()
            b.line(f"br label %{chunk}")
            b.label(done)

    def leave_unless(self, condition: Value, label: str) -> None:
        onward = self.b.fresh("stay")
        self.b.line(f"br {condition}, label %{onward}, label %{label}")
        self.b.label(onward)

    def poll(self) -> None:
        b = self.b
        nothing = Builder(b.unit)
        nothing.line("ret void")
        nothing.define("no_task", "internal void @no_task(ptr, i64, i64, i64) nounwind")

        def ask() -> tuple[()]:
            b.line(f"store i64 {_FUEL}, ptr {self.fuel}")
            b.line(f"call void %parallel(ptr @no_task, ptr {self.watch}, i64 0, i64 1, i64 0)")
            self.leave_unless(self.op("icmp eq", self.load(self.watch, "stop"), 0), "end")
            return ()

        b.when(self.op("icmp slt", self.load(self.fuel, "fuel"), 0), ask, rare=True)


def _is_small(buffer: Buffer) -> bool:
    return isinstance(buffer.nbytes, int) and buffer.nbytes <= _SMALL


def _array(buffer: Buffer) -> str:
    """A packed structure, by which `variable` knows to align it."""
    element = type_of(in_memory(buffer.dtype))
    return element if buffer.size == 1 else f"<{{[{buffer.size} x {element}]}}>"


def _wrapped(n: int) -> int:
    return (n + 2**63) % 2**64 - 2**63


def _most_work(loop: Repeat) -> float:
    def most(n: "Polynomial | None") -> float:
        return float("inf") if n is None else max(1, dims.most(n, {}))

    def within(steps: Steps) -> float:
        loops = (_most_work(step) for step in steps if isinstance(step, Repeat))
        sides = (within((*s.then, *s.otherwise)) for s in steps if isinstance(s, Branch))
        return sum(loops) + sum(sides)

    return most(loop.trips) * (most(loop.work) + within(loop.body))

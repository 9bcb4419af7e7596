"""A tile program as one LLVM module: a task for each function, and an entry that launches them."""

import math
from collections.abc import Callable, Hashable
from functools import partial

from eggtile.backends.executable import Executable
from eggtile.backends.llvm import architectures, machine
from eggtile.backends.llvm.access import Memory
from eggtile.backends.llvm.builder import Builder, Unit, Value, constant
from eggtile.backends.llvm.custom import custom_module
from eggtile.backends.llvm.entry import EntryFunction, operands_of, pointer_in
from eggtile.backends.llvm.indices import UNBOUNDED, Coordinate, Indices, Point, integer
from eggtile.backends.llvm.nest import emit_nest
from eggtile.backends.llvm.steps import Task, emit_steps
from eggtile.backends.llvm.trial import try_out
from eggtile.ir import conditions, dims
from eggtile.ir.affine import Affine, variable
from eggtile.ir.conditions import NEVER, Condition, above, all_of, negation
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.sized import dim_of, fixed, most
from eggtile.tiles.memory import Arena, plan_arena
from eggtile.tiles.outline import outline
from eggtile.tiles.program import (
    Block,
    Function,
    Loop,
    Module,
    Range,
    Repeat,
    Run,
    Steps,
    TileSizes,
    all_steps,
    longest,
    values,
)

_TASK = "(ptr %operands, i64 %begin, i64 %end, i64 %worker) nounwind"


def generate(module: Module) -> Executable:
    """The buffers that it takes are the module's inputs, outputs and weights, and the arena."""
    used = {nest.fold.dot for f in module.functions for nest in f.nests if nest.fold}
    for dot in module.target.dots:  # a user's
        if dot in used and dot.intrinsic:
            try_out(dot, module.target)
    unit, arena = Unit(module.target), plan_arena(module)
    if module.steps is not None:
        return _with_steps(module, module.steps, unit, arena)
    sizes: dict[Dim, int] = {}
    entry = EntryFunction(module, arena, unit, sizes)
    tasks: dict[Hashable, str] = {}  # equal layers share their code
    customs: list[machine.CustomModule] = []
    for function in module.functions:
        if function.custom:
            name = function.name
            text, count = custom_module(function, module.target, module.threads, sizes)
            customs.append(machine.CustomModule(function.custom.operation.name, name, text))
            unit.globals[name] = f"declare void @{name}{_TASK}"
            entry.add(function, name, count, min(count, module.threads))
            continue
        name = tasks.setdefault(outline(function), function.name)
        if name == function.name:
            _task(function, arena, unit, sizes).define(name, f"internal void @{name}{_TASK}")
        tiles = math.prod(loop.trips for loop in function.grid)
        entry.add(function, name, tiles, function.threads)
    entry.finish()
    source = machine.linked(str(unit), customs, module.target) if customs else str(unit)
    listed = tuple(sizes) or tuple(map(dims.named, module.dimensions))
    code = machine.compile_ir(source, module.target)
    return Executable(code, source, dim_of(arena.nbytes), listed)


def _with_steps(module: Module, steps: Steps, unit: Unit, arena: Arena) -> Executable:
    """Each task has a table of sizes of its own. Brief ones join the unit of the steps."""
    target, stepping = module.target, Unit(module.target)
    brief = {step.function for step in all_steps(steps) if isinstance(step, Run) and step.brief}
    tasks: list[Task] = []
    shared: dict[Hashable, tuple[str, dict[Dim, int]]] = {}
    customs: list[machine.CustomModule] = []
    for number, function in enumerate(module.functions):
        name, own, threads = function.name, dict[Dim, int](), function.threads
        count = math.prod(loop.trips for loop in function.grid)
        if function.custom:
            text, count = custom_module(function, target, module.threads, own)
            customs.append(machine.CustomModule(function.custom.operation.name, name, text))
            threads = min(count, module.threads)
        elif number in brief:
            header = f"internal void @{name}{_TASK}".replace(") ", ") alwaysinline ")
            _task(function, arena, stepping, own).define(name, header)
        else:
            name, own = shared.setdefault(outline(function), (name, own))
            if name == function.name:
                _task(function, arena, unit, own).define(name, f"void @{name}{_TASK}")
        stepping.globals.setdefault(name, f"declare void @{name}{_TASK}")
        tasks.append(Task(name, count, threads, tuple(own)))
    sizes: dict[Dim, int] = {}
    emit_steps(module, arena, tasks, stepping, sizes)
    hidden = [name for name, _ in shared.values()]
    source = machine.with_steps(str(unit), str(stepping), hidden, target)
    source = machine.linked(source, customs, target) if customs else source
    listed = tuple(sizes) or tuple(map(dims.named, module.dimensions))
    loops = any(isinstance(step, Repeat) for step in all_steps(steps))
    code = machine.compile_ir(source, target)
    return Executable(code, source, dim_of(arena.nbytes), listed, loops, bool(module.requests))


def _task(function: Function, arena: Arena, unit: Unit, sizes: dict[Dim, int]) -> Builder:
    """Runs tiles `begin` to `end` of the grid."""
    b, operands = Builder(unit), operands_of(function)
    pointers = {
        buffer: pointer_in(b, "%operands", n, "operand") for n, buffer in enumerate(operands)
    }
    if scratch := [buffer for buffer in function.buffers if buffer.role == "scratch"]:
        first = pointer_in(b, "%operands", len(operands), "scratch")
        workers = f"getelementptr [{arena.worker_bytes} x i8], ptr {first}, i64 %worker"
        base = b.assign(workers, "own")
        for buffer in scratch:
            place = f"getelementptr i8, ptr {base}, i64 {arena.offsets[buffer]}"
            pointers[buffer] = b.assign(place, buffer.name)
    memory = Memory(Indices(b, sizes), pointers)
    for loop in function.grid:
        _declare(loop, {}, memory.indices)

    def tile(number: Value, _: object) -> tuple[()]:
        at: Point = {}
        for loop in reversed(function.grid):
            at = _enter(loop, memory.indices.op("urem", number, loop.trips), at, memory.indices)
            number = memory.indices.op("udiv", number, loop.trips)
        _unless(
            function.idle, memory, at, lambda: _block(function.body, memory, at, function.sizes)
        )
        return ()

    b.loop("tile", Value("%begin", INT64), Value("%end", INT64), 1, tile)
    if memory.bypassed:
        unit.globals["fence"], fence = architectures.store_fence(unit.target)
        b.line(fence)
    b.line("ret void")
    return memory.indices.after_sizes("%operands", len(operands) + 1)


def _declare(loop: Range, sizes: TileSizes, indices: Indices) -> None:
    extent = min(longest(loop.extent, sizes), UNBOUNDED)
    for name in (loop.name, *loop.ends):
        indices.declare(name, extent // loop.step if isinstance(loop.step, int) else extent)
    indices.declare(loop.size_name, loop.cap or most(loop.step))


def _enter(loop: Range, number: Value, at: Point, indices: Indices) -> Point:
    """`at`, with the number of a loop's tile, and its size if that varies."""
    at = {**at, loop.name: Coordinate(number.ref)}
    if not loop.size.terms:
        return at
    left = indices.op("sub", indices.scalar(loop.extent, at), indices.scalar(loop.origin, at))
    size = indices.least(left, indices.number(loop.step))
    return {**at, loop.size_name: Coordinate(size.ref)}


def _block(block: Block, memory: Memory, at: Point, sizes: TileSizes) -> None:
    for statement in block:
        if isinstance(statement, Loop):
            _loop(statement, memory, at, sizes)
        else:
            emit_nest(statement, memory, at, sizes)


def _loop(loop: Loop, memory: Memory, at: Point, sizes: TileSizes) -> None:
    tiles, indices, inner = loop.range, memory.indices, loop.range.within(sizes)
    _declare(tiles, sizes, indices)
    if longest(tiles.extent, sizes) <= fixed(tiles.step):
        varying, const = indices.split(tiles.extent, at)
        size = Coordinate(varying.ref if varying else "", const)
        only = dict.fromkeys((tiles.name, *tiles.ends), Coordinate(""))
        _block(loop.body, memory, {**at, **only, tiles.size_name: size}, inner)
        return

    end, known = indices.scalar(tiles.extent.plus(tiles.step - 1), at), values(tiles.extent, sizes)
    trips = indices.op("udiv" if known else "sdiv", end, tiles.step)
    if tiles.nonempty:
        trips = memory.b.call("llvm.smax.i64", [trips, integer(1)], INT64, 1, "trips")
    start, idle = integer(0), loop.idle
    if idle != NEVER:
        start, last = _busy_ends(loop, trips, memory, at)
        trips = indices.op("add", last, 1)
        at = {**at, tiles.ends[0]: Coordinate(start.ref), tiles.ends[1]: Coordinate(last.ref)}
        idle = all_of([idle, above(variable(tiles.name), variable(tiles.ends[0]))])

    def tile(number: Value, _: object) -> tuple[()]:
        with indices.scope():
            inside = _enter(tiles, number, at, indices)
            _unless(idle, memory, inside, lambda: _block(loop.body, memory, inside, inner))
        return ()

    memory.b.loop(tiles.name, start, trips, 1, tile)


def _busy_ends(loop: Loop, trips: Value, memory: Memory, at: Point) -> tuple[Value, Value]:
    """The first and the last trip that are not idle, or else 0 for both."""
    b, indices = memory.b, memory.indices

    def look(number: Value, ends: list[Value]) -> list[Value]:
        with indices.scope():
            idle = _test(loop.idle, indices, _enter(loop.range, number, at, indices))
            busy = indices.least(ends[0], number), number
        pairs = zip(ends, busy, strict=True)
        return [b.value(f"select {idle}, {old}, {new}", INT64, hint="end") for old, new in pairs]

    first, last = b.loop("look", integer(0), trips, 1, look, [trips, integer(0)])
    return indices.least(first, last), last


def _unless(idle: Condition, memory: Memory, at: Point, emit: Callable[[], None]) -> None:
    def scoped() -> tuple[()]:
        with memory.indices.scope():
            emit()
        return ()

    if idle == NEVER:
        emit()
    else:
        memory.b.when(_test(negation(idle), memory.indices, at), scoped)


def _test(condition: Condition, indices: Indices, at: Point) -> Value:
    def joined(name: str, empty: bool, parts: list[Value]) -> Value:
        total, *rest = parts or [constant(empty, BOOL)]
        for part in rest:
            total = indices.op(name, total, part)
        return total

    def compared(gap: Affine) -> Value:
        return indices.op("icmp sge", indices.scalar(gap, at), 0)

    every, some = partial(joined, "and", True), partial(joined, "or", False)
    test: Value = conditions.folded(condition, compared, every, some)
    return test

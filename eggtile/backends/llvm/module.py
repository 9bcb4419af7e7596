"""A tile program as one LLVM module: a task for each function, and an entry that launches them."""

import math
from collections.abc import Sequence
from functools import partial

from eggtile.backends.executable import Executable
from eggtile.backends.llvm import architectures, machine
from eggtile.backends.llvm.access import Memory
from eggtile.backends.llvm.builder import Builder, Unit, Value
from eggtile.backends.llvm.indices import Indices, Point, integer
from eggtile.backends.llvm.nest import emit_nest
from eggtile.backends.llvm.own import own_module
from eggtile.ir import dims
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.sized import Sized, dim_of, most, varies
from eggtile.tiles.memory import Arena, plan_arena
from eggtile.tiles.program import (
    Block,
    Buffer,
    Function,
    Loop,
    Module,
    Range,
    Sizes,
    longest,
    values,
)

_TASK = "(ptr %operands, i64 %begin, i64 %end, i64 %worker) nounwind"


def generate(module: Module) -> Executable:
    """The buffers that it takes are the module's inputs, outputs and weights, and the arena."""
    unit, arena = Unit(module.target), plan_arena(module)
    given = {b: n for n, b in enumerate([*module.inputs, *module.outputs, *module.weights])}
    operands = [[b for b in f.buffers if b.role != "scratch"] for f in module.functions]

    entry = Builder(unit)
    table = entry.assign(f"alloca ptr, i64 {max(map(len, operands), default=0) + 2}", "operands")
    named = bool(module.dimensions)
    sizes = _entry_of(entry, "%buffers", len(given), "sizes") if named else ""
    space = _entry_of(entry, "%buffers", len(given) + named, "arena")
    table_of_sizes: dict[Dim, int] = {}

    def number(n: int) -> Value:
        if not isinstance(n, Sized):
            return integer(n)
        slot = table_of_sizes.setdefault(n.dim, len(table_of_sizes))
        return Value(entry.assign(_load_size(entry, sizes, slot), "size"), INT64)

    tasks: dict[str, str] = {}  # equal layers share their code
    theirs: list[machine.Foreign] = []
    for function, buffers in zip(module.functions, operands, strict=True):
        count, threads = math.prod(loop.trips for loop in function.grid), function.threads
        if function.own:
            name, (text, count) = function.name, own_module(function, module.target, module.threads)
            theirs.append(machine.Foreign(function.own.operation.name, name, text))
            unit.globals[name], threads = f"declare void @{name}{_TASK}", min(count, module.threads)
        else:
            task = _task(function, buffers, arena, unit, table_of_sizes)
            name = tasks.setdefault(task.text(), function.name)
            if name == function.name:
                task.define(name, f"internal void @{name}{_TASK}")
        entry.line(f"; {function.name}")
        for slot, buffer in enumerate([*buffers, None]):
            if buffer in given:
                pointer = _entry_of(entry, "%buffers", given[buffer], buffer.name)
            else:
                offset = arena.offsets[buffer] if buffer else arena.shared_bytes
                pointer = entry.assign(f"getelementptr i8, ptr {space}, {number(offset)}", "place")
            place = entry.assign(f"getelementptr ptr, ptr {table}, i64 {slot}", "slot")
            entry.line(f"store ptr {pointer}, ptr {place}")
        if named:
            place = entry.assign(f"getelementptr ptr, ptr {table}, i64 {len(buffers) + 1}", "slot")
            entry.line(f"store ptr {sizes}, ptr {place}")
        call = f"call void @{name}(ptr {table}, i64 0, {number(count)}, i64 0)"
        if threads > 1:
            shares = f"{number(count)}, {number(function.grain)}, i64 {threads}"
            call = f"call void %parallel(ptr @{name}, ptr {table}, {shares})"
        if varies(function.work):
            some = entry.value(f"icmp sgt {number(function.work)}, 0", BOOL, hint="some")
            entry.when(some, partial(_emit, entry, call))
        else:
            entry.line(call)
    entry.line("ret void")
    entry.define("eggtile_run", "void @eggtile_run(ptr %buffers, ptr %parallel) nounwind")
    source = machine.linked(str(unit), theirs, module.target) if theirs else str(unit)
    listed = tuple(table_of_sizes) or tuple(map(dims.named, module.dimensions))
    return Executable(
        machine.compile_ir(source, module.target), source, dim_of(arena.nbytes), listed
    )


def _emit(b: Builder, line: str) -> tuple[()]:
    b.line(line)
    return ()


def _load_size(b: Builder, table: str, slot: int) -> str:
    return f"load i64, ptr {b.assign(f'getelementptr i64, ptr {table}, i64 {slot}', 'slot')}"


def _entry_of(b: Builder, table: str, slot: int, hint: str) -> str:
    place = b.assign(f"getelementptr ptr, ptr {table}, i64 {slot}", "slot")
    return b.assign(f"load ptr, ptr {place}", hint)


def _task(
    function: Function, operands: Sequence[Buffer], arena: Arena, unit: Unit, sizes: dict[Dim, int]
) -> Builder:
    """Runs tiles `begin` to `end` of the grid. After its operands come the first worker's scratch,
    and the table of sizes if there is one."""
    b = Builder(unit)
    pointers = {
        buffer: _entry_of(b, "%operands", n, "operand") for n, buffer in enumerate(operands)
    }
    if scratch := [buffer for buffer in function.buffers if buffer.role == "scratch"]:
        first = _entry_of(b, "%operands", len(operands), "scratch")
        own = b.assign(
            f"getelementptr [{arena.worker_bytes} x i8], ptr {first}, i64 %worker", "own"
        )
        for buffer in scratch:
            place = f"getelementptr i8, ptr {own}, i64 {arena.offsets[buffer]}"
            pointers[buffer] = b.assign(place, buffer.name)
    memory = Memory(Indices(b, sizes), pointers)
    for loop in function.grid:
        _declare(loop, {}, memory.indices)

    def tile(number: Value, _: object) -> tuple[()]:
        at: Point = {}
        for loop in reversed(function.grid):
            at = _enter(loop, memory.indices.op("urem", number, loop.trips), at, memory.indices)
            number = memory.indices.op("udiv", number, loop.trips)
        _block(function.body, memory, at, function.sizes)
        return ()

    b.loop("tile", Value("%begin", INT64), Value("%end", INT64), 1, tile)
    if memory.bypassed:
        unit.globals["fence"], fence = architectures.store_fence(unit.target)
        b.line(fence)
    b.line("ret void")
    if not memory.indices.used:
        return b
    head = Builder(unit)
    place = head.assign(f"getelementptr ptr, ptr %operands, i64 {len(operands) + 1}", "sizes.at")
    table = head.assign(f"load ptr, ptr {place}", "sizes")
    for slot, size in memory.indices.used.items():
        head.line(f"{size.ref}.at = getelementptr i64, ptr {table}, i64 {slot}")
        head.line(f"{size.ref} = load i64, ptr {size.ref}.at")
    head.line(b.text().lstrip())
    return head


def _declare(loop: Range, sizes: Sizes, indices: Indices) -> None:
    extent = min(longest(loop.extent, sizes), 2**62)
    indices.declare(loop.name, extent if varies(loop.step) else extent // loop.step)
    indices.declare(loop.size_name, loop.cap or most(loop.step))


def _enter(loop: Range, number: Value, at: Point, indices: Indices) -> Point:
    at = {**at, loop.name: (number.ref, 0)}
    if not loop.size.terms:
        return at
    left = indices.op("sub", indices.scalar(loop.extent, at), indices.scalar(loop.origin, at))
    return {**at, loop.size_name: (indices.least(left, indices.number(loop.step)).ref, 0)}


def _block(block: Block, memory: Memory, at: Point, sizes: Sizes) -> None:
    for statement in block:
        if isinstance(statement, Loop):
            _loop(statement, memory, at, sizes)
        else:
            emit_nest(statement, memory, at, sizes)


def _loop(loop: Loop, memory: Memory, at: Point, sizes: Sizes) -> None:
    tiles, indices, inner = loop.range, memory.indices, loop.range.within(sizes)
    _declare(tiles, sizes, indices)
    if longest(tiles.extent, sizes) <= tiles.step:
        varying, const = indices.split(tiles.extent, at)
        size = (varying.ref if varying else "", const)
        _block(loop.body, memory, {**at, tiles.name: ("", 0), tiles.size_name: size}, inner)
        return

    def tile(number: Value, _: object) -> tuple[()]:
        with indices.scope():
            _block(loop.body, memory, _enter(tiles, number, at, indices), inner)
        return ()

    end, known = indices.scalar(tiles.extent.plus(tiles.step - 1), at), values(tiles.extent, sizes)
    trips = indices.op("udiv" if known else "sdiv", end, tiles.step)
    if tiles.nonempty:
        trips = memory.b.call("llvm.smax.i64", [trips, integer(1)], INT64, 1, "trips")
    memory.b.loop(tiles.name, integer(0), trips, 1, tile)

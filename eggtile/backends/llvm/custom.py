"""A custom op as an LLVM module of its own, with a function for each kind of store it makes."""

from collections.abc import Sequence
from dataclasses import replace

from eggtile.backends.llvm.access import Memory, in_memory
from eggtile.backends.llvm.builder import Builder, Unit, Value, type_of
from eggtile.backends.llvm.indices import Coordinate, Indices
from eggtile.backends.llvm.nest import emit_nest
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, combine, variable
from eggtile.ir.custom import CallSite
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import INT64, carrier
from eggtile.ir.sized import fixed
from eggtile.targets import Target
from eggtile.tiles.program import Axis, Buffer, Function, Nest
from eggtile.tiles.substitution import map_expressions, substitute


def custom_module(
    function: Function, target: Target, threads: int, sizes: dict[Dim, int]
) -> tuple[str, int]:
    """IR that defines the function as a task, and how many times that is to run.

    `sizes` numbers the named sizes in the call's table, which an epilogue may read.
    """
    custom, unit = function.custom, Unit(target)
    assert custom
    pointers = {buffer: f"%operand{n}" for n, buffer in enumerate(function.buffers)}
    passed = [f"ptr {name}" for name in (*pointers.values(), "%operands")]

    def store(output: int, index: Sequence[str], value: str, lanes: int) -> str:
        name, dtype = f"store{output}.by{lanes}", carrier(custom.outputs[output].dtype)
        kind = type_of(in_memory(dtype), lanes)
        if name not in unit.globals:
            nest = custom.nests[output]
            b = _store(unit, nest, pointers, Buffer("value", "scratch", dtype, lanes), kind, sizes)
            indices = [f"i64 %{axis.name}.0" for axis in nest.axes]
            parameters = ", ".join([*passed, *indices, f"{kind} %value"])
            b.define(name, f"internal void @{name}({parameters}) alwaysinline nounwind")
        arguments = [*passed, *(f"i64 {i}" for i in index), f"{kind} {value}"]
        return f"call void @{name}({', '.join(arguments)})"

    code = custom.operation._code(
        CallSite(custom.inputs, custom.outputs, target, threads, store), "llvm"
    )
    named = [(f"ptr %{name}", f"ptr {pointers[buffer]}") for name, buffer in custom.named]
    parameters = ", ".join([*passed, *(name for name, _ in named), "i64 %task"])
    body = f"define internal void @body({parameters}) nounwind {{\nentry:\n{code.body}\n}}"

    task = Builder(unit)
    for n, name in enumerate(pointers.values()):
        place = task.assign(f"getelementptr ptr, ptr %operands, i64 {n}", "slot")
        task.line(f"{name} = load ptr, ptr {place}")

    def call(number: Value, _: object) -> tuple[()]:
        arguments = [*passed, *(pointer for _, pointer in named), str(number)]
        task.line(f"call void @body({', '.join(arguments)})")
        return ()

    task.loop("task", Value("%begin", INT64), Value("%end", INT64), 1, call)
    task.line("ret void")
    header = f"void @{function.name}(ptr %operands, i64 %begin, i64 %end, i64 %worker) nounwind"
    task.define(function.name, header)
    # The user may declare an intrinsic that the epilogue calls too.
    ours = [text for name, text in unit.globals.items() if f"@{name}(" not in code.preamble]
    return "\n\n".join([code.preamble, body, *ours]) + "\n", code.tasks


def _store(
    unit: Unit,
    nest: Nest,
    pointers: dict[Buffer, str],
    value: Buffer,
    kind: str,
    sizes: dict[Dim, int],
) -> Builder:
    """One run of the nest's last axis. The value passes through memory, which LLVM takes out."""
    b = Builder(unit)
    place = b.assign(f"alloca {kind}", "value")
    b.line(f"store {kind} %value, ptr {place}")
    memory, lanes = Memory(Indices(b, sizes), {**pointers, value: place}), fixed(value.size)
    for axis in nest.axes:
        memory.indices.declare(axis.name, fixed(axis.extent.const))
    at = {axis.name: Coordinate(f"%{axis.name}.0") for axis in nest.axes}
    lane = variable("lane") if lanes > 1 else ZERO
    read = ex.Read(value.dtype, value, (lane,))
    along = {axis.name: combine([(variable(axis.name), 1), (lane, 1)]) for axis in nest.axes[-1:]}
    nest = map_expressions(
        substitute(nest, along), lambda e: read if isinstance(e, ex.Folded) else e
    )
    if lanes > 1:
        nest = replace(nest, axes=(Axis("lane", Affine(lanes), lanes),), vector="lane", lanes=lanes)
    else:
        nest = replace(nest, axes=())
    emit_nest(nest, memory, at, {})
    b.line("ret void")
    return memory.indices.after_sizes("%operands", len(pointers) + 1)

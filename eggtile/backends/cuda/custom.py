"""The body of a custom op, after a lambda for each kind of store that it makes."""

import textwrap
from collections.abc import Sequence

from eggtile.backends.cuda.access import Local, Memory
from eggtile.backends.cuda.indices import Cursor, Reach
from eggtile.backends.cuda.points import Batch
from eggtile.backends.cuda.writer import c_type
from eggtile.ir.affine import Affine, combine, variable
from eggtile.ir.custom import CallSite, KernelCode
from eggtile.ir.dtypes import carrier
from eggtile.ir.threads import Spread
from eggtile.targets import Target
from eggtile.tiles.program import Axis, Custom
from eggtile.tiles.substitution import substitute


def emit_custom(custom: Custom, memory: Memory, target: Target) -> KernelCode:
    """`memory` is for one thread, since each that calls a store makes it."""
    w, stores = memory.w, dict[tuple[int, int], str]()

    def store(output: int, index: Sequence[str], value: str, lanes: int) -> str:
        if (output, lanes) not in stores:
            stores[output, lanes] = _store(custom, output, lanes, memory)
        return f"{stores[output, lanes]}({', '.join([*index, value])});"

    code = custom.operation._code(CallSite(custom.inputs, custom.outputs, target, 1, store), "cuda")
    if code.preamble:
        w.unit.definitions[code.preamble] = textwrap.dedent(code.preamble).strip()
    with w.block():
        for name, buffer in custom.named:
            const = "const " if name.startswith("input") else ""
            w.line(f"{const}{c_type(buffer.dtype)}* const {name} = {memory.names[buffer]};")
        for line in textwrap.dedent(code.body).strip().splitlines():
            w.line(line)
    return code


def _store(custom: Custom, output: int, lanes: int, memory: Memory) -> str:
    nest, indices, name = custom.nests[output], memory.indices, memory.w.name("store")
    kind = c_type(carrier(custom.outputs[output].dtype))
    parameters = [f"{indices.type(axis.extent.const)} {axis.name}" for axis in nest.axes]
    parameters.append(f"const {kind}* value" if lanes > 1 else f"const {kind} value")
    with memory.w.block(f"auto {name} = [&]({', '.join(parameters)})", ";"):
        indices.ranges |= {axis.name: Reach(0, axis.extent.const - 1) for axis in nest.axes}
        axes: tuple[Axis, ...] = ()
        if lanes > 1:
            last, axes = nest.axes[-1], (Axis("lane", Affine(lanes), spread=Spread(lanes)),)
            indices.declare("run", last.extent.const // lanes, f"{last.name} / {lanes}")
            along = combine([(variable("run"), lanes), (variable("lane"), 1)])
            nest = substitute(nest, {last.name: along})
        batch = Batch(memory, {axis.name: Cursor(axis) for axis in axes}, axes, ())
        batch.store(nest.stores, Local("value", axes, frozenset()))
    return name

"""A tile program as one file of CUDA C, and the launches that run it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from eggtile.backends import executable as host
from eggtile.backends.cuda.access import Memory, in_registers
from eggtile.backends.cuda.custom import emit_custom
from eggtile.backends.cuda.indices import Indices
from eggtile.backends.cuda.nvrtc import compile_cuda
from eggtile.backends.cuda.prelude import with_prelude
from eggtile.backends.cuda.stream import MapOf, emit_block, enter
from eggtile.backends.cuda.writer import Unit, Writer, c_type
from eggtile.backends.executable import DeviceExecutable, DeviceLaunch, Pointer, TensorMap
from eggtile.ir.conditions import NEVER
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import Extent, dim_of, fixed, most, varies
from eggtile.ir.threads import VECTOR_BYTES
from eggtile.targets import Target
from eggtile.tiles.memory import plan_arena
from eggtile.tiles.program import (
    Bind,
    Branch,
    Buffer,
    Function,
    Module,
    Range,
    Repeat,
    Request,
    Require,
    Run,
    Steps,
    Swap,
    ThreadBlock,
    all_steps,
)

_MOST_BLOCKS = 2**31 - 1
_SWIZZLE_BYTES = 1024  # that a swizzle's pattern repeats after


def generate(module: Module) -> DeviceExecutable:
    written = write(module)
    return replace(written, code=compile_cuda(written.source, module.target))


def write(module: Module) -> DeviceExecutable:
    """All but the cubin."""
    unit, arena = Unit(), plan_arena(module)
    given = [*module.inputs, *module.outputs, *module.weights]
    places = {buffer: Pointer(len(given), dim_of(at)) for buffer, at in arena.offsets.items()}
    places |= {buffer: Pointer(number, 0) for number, buffer in enumerate(given)}
    swaps = (step for step in all_steps(module.steps or ()) if isinstance(step, Swap))
    swapped = dict.fromkeys(buffer for swap in swaps for buffer in (swap.first, swap.second))
    requested = (x.buffer for request in module.requests for x in request.results)
    swapped |= {buffer: None for buffer in requested if buffer.is_reserved}
    traded = tuple(0 if buffer.is_reserved else places[buffer].offset for buffer in swapped)
    places |= {buffer: Pointer(n, 0) for n, buffer in enumerate(swapped, len(given) + 1)}
    names: dict[str, str] = {}  # equal layers share their code
    launches = []
    for function in module.functions:
        text, launch = _kernel(function, places, unit, module.target)
        launches.append(launch._replace(kernel=names.setdefault(text, function.name)))
    kernels = [text.replace("<name>", name, 1) for text, name in names.items()]
    source = with_prelude("\n\n".join([*unit.definitions.values(), *kernels]) + "\n")
    steps = None if module.steps is None else _steps(module.steps, places)
    verdicts = tuple(places[buffer].buffer for buffer in module.verdicts)
    arena_bytes = dim_of(arena.intermediate_bytes)
    stepping = steps, traded, verdicts, bool(module.requests)
    return DeviceExecutable(b"", source, arena_bytes, tuple(launches), *stepping)


def _steps(steps: Steps, places: Mapping[Buffer, Pointer]) -> host.DeviceSteps:
    made: list[host.DeviceStep] = []
    for step in steps:
        match step:
            case Run(number) if made and isinstance(last := made[-1], host.DeviceRun):
                made[-1] = host.DeviceRun((*last.launches, number))
            case Run(number):
                made.append(host.DeviceRun((number,)))
            case Repeat(counter, trips, proceed, body):
                count = None if trips is None else dim_of(trips)
                flag = None if proceed is None else places[proceed]
                made.append(host.DeviceRepeat(str(counter), count, flag, _steps(body, places)))
            case Branch(condition, then, otherwise):
                sides = _steps(then, places), _steps(otherwise, places)
                made.append(host.DeviceBranch(places[condition], *sides))
            case Bind(name, value):
                made.append(host.DeviceBind(str(name), places[value]))
            case Require(witness, verdict):
                made.append(host.DeviceRequire(places[witness], places[verdict].buffer))
            case Swap(first, second):
                made.append(host.DeviceSwap(places[first].buffer, places[second].buffer))
            case Request():
                made.append(_request(step, places))
    return tuple(made)


def _request(request: Request, places: Mapping[Buffer, Pointer]) -> host.DeviceRequest:
    operands = []
    for buffer, offset, shape, strides in request.operands:
        size, (number, start) = buffer.dtype.itemsize, places[buffer]
        first, steps = Pointer(number, start + offset * size), tuple(n * size for n in strides)
        operands.append(host.DeviceArray(first, buffer.dtype, shape, steps))
    results = tuple(
        host.DeviceArray(places[b], b.dtype, shape, (), moves and b.is_reserved, b.size != 0)
        for b, shape, moves in request.results
    )
    enabled = places[request.enabled] if request.enabled else None
    return host.DeviceRequest(request.kind, request.number, tuple(operands), results, enabled)


def _kernel(
    function: Function, places: Mapping[Buffer, Pointer], unit: Unit, target: Target
) -> tuple[str, DeviceLaunch]:
    """Its text and its launch, both without a name, so that equal kernels have equal texts."""
    w, block = Writer(unit), function.block
    memory = Memory(Indices(w, block.threads if block else 1))
    written = {store.buffer for nest in function.nests for store in nest.stores}
    read = {r.source for nest in function.nests if nest.copy != "tensor" for r in nest.reads}
    operands = [
        b for b in function.buffers if not b.chip and (function.custom or b in read | written)
    ]
    operands += (check for check in function.gate if check not in operands)
    memory.names |= {buffer: w.name(buffer.name) for buffer in operands}
    for check in function.gate:
        w.line(f"if ({memory.names[check]}[0] != {PASSED + 1}LL - 1) return;")
    maps: dict[TensorMap, str] = {}

    def map_of(buffer: Buffer, columns: int, box_rows: int) -> str:
        matrix = TensorMap(*places[buffer], dim_of(buffer.size // columns), columns, box_rows)
        return maps.get(matrix) or maps.setdefault(matrix, w.name(f"{buffer.name}_map"))

    blocks: Extent
    if function.custom:
        code = emit_custom(function.custom, memory, target)
        block = ThreadBlock(code.threads, resident=0, group=1)
        blocks, shared = code.tasks, code.shared_bytes
    else:
        assert block
        _body(function, block, memory, map_of)
        blocks, shared = math.prod(loop.trips for loop in function.grid), memory.shared_bytes
    if varies(function.work):
        blocks *= 1 - 1 // (function.work + 1)  # none, if there is no work

    parameters = [f"const __grid_constant__ TensorMap {name}" for name in maps.values()]
    parameters += (
        f"{'' if b in written else 'const '}{c_type(b.dtype)}* __restrict__ {memory.names[b]}"
        for b in operands
    )
    parameters += (f"const i64 {name}" for name in memory.indices.parameters.values())
    bounds = f"{block.threads}, {block.resident}" if block.resident else block.threads
    lines = [
        f'extern "C" __global__ void __launch_bounds__({bounds}) <name>(',
        ",\n".join(f"    {parameter}" for parameter in parameters) + ") {",
        *(["  SHARED_MEMORY(memory);"] if shared else []),
        w.text(),
        "}",
    ]
    launch = DeviceLaunch(
        kernel="",
        blocks=dim_of(blocks),
        threads=block.threads,
        shared_bytes=shared,
        maps=tuple(maps),
        pointers=tuple(places[buffer] for buffer in operands),
        sizes=tuple(memory.indices.parameters),
    )
    return "\n".join(lines), launch


def _body(function: Function, block: ThreadBlock, memory: Memory, map_of: MapOf) -> None:
    memory.w.line("const u32 thread = threadIdx.x;")
    _grid(function.grid, block.group, memory.indices)
    memory.indices.sizes = function.sizes
    if function.idle != NEVER:
        memory.w.line(f"if ({memory.indices.condition(function.idle)}) return;")
    for nest in function.nests:
        if nest.fold and nest.fold.instruction == "wgmma":
            memory.fenced |= {read.source for read in nest.reads}
        if nest.copy != "tensor":
            for axis in nest.all_axes:
                memory.indices.place(axis.spread)
    shared = [buffer for buffer in function.buffers if buffer.chip and not in_registers(buffer)]
    for buffer in sorted(shared, key=lambda b: not (b.chip and b.chip.pitch)):
        assert buffer.chip
        alignment = _SWIZZLE_BYTES if buffer.chip.pitch else VECTOR_BYTES
        nbytes = fixed(buffer.nbytes) * buffer.chip.slots
        memory.names[buffer] = memory.shared(buffer.name, c_type(buffer.dtype), nbytes, alignment)
    emit_block(function.body, memory, map_of)


def _grid(grid: Sequence[Range], group: int, indices: Indices) -> None:
    """Each block's tile. With a group, blocks go down so many rows of tiles before across."""
    numbers = {}
    size: Extent = 1
    total = math.prod(loop.trips for loop in grid)

    def u32(n: Extent) -> str:
        """No count is 0, or past 31 bits, in a launch that takes place."""
        return indices.number(n, "u32")

    def digit(div: Extent, count: Extent) -> str:
        text = "blockIdx.x" if div == 1 else f"blockIdx.x / {u32(div)}"
        return text if div * count == total else f"{text} % {u32(count)}"

    for loop in reversed(grid):
        numbers[loop.name], size = digit(size, loop.trips), size * loop.trips
    if group > 1:
        rows, columns = grid[-2:]
        w, band = indices.w, u32(group * columns.trips)
        w.line(f"const u32 number = {digit(1, rows.trips * columns.trips)};")
        w.line(f"const u32 top = number / {band} * {group};")
        left = f"{u32(rows.trips)} - top"
        height = f"{left} < {group} ? {left} : {group}"
        w.line(f"const u32 height = {height if rows.trips % group else group};")
        numbers[rows.name] = f"top + number % {band} % height"
        numbers[columns.name] = f"number % {band} / height"
    for loop in grid:
        indices.declare(loop.name, min(most(loop.trips), _MOST_BLOCKS) - 1, numbers[loop.name])
        enter(loop, indices)

"""What a tile program means, in NumPy: the back ends' oracle. It checks every access.

It takes a `Module` with no named dimensions and an array for each input, and gives the outputs,
flat. For the module of `x + 1`, `interpret(module, [np.zeros((2, 2), "float32")])` is one array of
four ones. Ranges are Python loops, and each nest runs at all its points at once.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.ir import dims
from eggtile.ir import expr as ex
from eggtile.ir.calling import Callers, Visit, new_visit, read_only
from eggtile.ir.conditions import holds
from eggtile.ir.dtypes import NDArray
from eggtile.ir.expr import Expr
from eggtile.ir.interpret import evaluate, scatter
from eggtile.ir.ops import FUNCTIONS, identity
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import fixed
from eggtile.tiles.memory import plan_arena
from eggtile.tiles.program import (
    Bind,
    Block,
    Branch,
    Buffer,
    Custom,
    Function,
    Loop,
    Module,
    Nest,
    Range,
    Repeat,
    Request,
    Require,
    Run,
    Steps,
    Swap,
)
from eggtile.tiles.substitution import at_sizes
from eggtile.tiles.verify import Malformed

_UNSET = 0xFF


def interpret(
    module: Module, inputs: Sequence[NDArray], callers: Callers | None = None
) -> list[NDArray]:
    """Memory starts with every bit set, which floats read as NaN. Library steps need `callers`."""
    arena = plan_arena(module)
    space = np.full(fixed(arena.nbytes), _UNSET, np.uint8)
    memory = {b: _holding(b, x) for b, x in zip(module.inputs, inputs, strict=True)}
    memory |= {b: _unset(b) for b in module.outputs}
    memory |= {module.outputs[n]: memory[module.inputs[i]].copy() for n, i in module.donated}
    memory |= {b: np.ravel(evaluate([b.recipe], {})[0]) for b in module.weights if b.recipe}
    memory |= {b: _unset(b) for f in module.functions for b in f.buffers if b.chip}
    for buffer, offset in arena.offsets.items():
        start = arena.intermediate_bytes + offset if buffer.role == "scratch" else offset
        memory[buffer] = space[start : start + buffer.nbytes].view(buffer.dtype)
    memory |= {b: _unset(b) for b in arena.private}
    memory |= {b: np.array([PASSED]) for b in module.verdicts}
    host = _Host(callers or Callers(()), new_visit())
    in_order = tuple(map(Run, range(len(module.functions))))
    with np.errstate(all="ignore"):
        _walk(in_order if module.steps is None else module.steps, module, {}, memory, host)
    return [b.strided.within(memory[b]).ravel() if b.strided else memory[b] for b in module.outputs]


class _Host(NamedTuple):
    callers: Callers
    visit: Visit


def _walk(
    steps: Steps, module: Module, sizes: dict[str, int], memory: dict[Buffer, NDArray], host: _Host
) -> bool:
    """Whether every check passed."""
    for step in steps:
        match step:
            case Run(number):
                function = module.functions[number]
                _launch(at_sizes(function, sizes) if sizes else function, memory)
            case Repeat(counter, trips, proceed, body):
                count = None if trips is None else dims.evaluate(trips, sizes)
                for sizes[counter] in itertools.count() if count is None else range(count):
                    if proceed and not memory[proceed][0]:
                        break
                    if not _walk(body, module, sizes, memory, host):
                        return False
            case Branch(condition, then, otherwise):
                side = then if memory[condition][0] else otherwise
                if not _walk(side, module, sizes, memory, host):
                    return False
            case Bind(name, value):
                sizes[name] = int(memory[value][0])
            case Require(witness, verdict) if memory[witness][0] != PASSED:
                memory[verdict][0] = memory[witness][0]
                return False
            case Swap(first, second):
                memory[first], memory[second] = memory[second], memory[first]
            case Request():
                _serve(step, module, sizes, memory, host)
    return True


def _serve(
    request: Request,
    module: Module,
    sizes: dict[str, int],
    memory: dict[Buffer, NDArray],
    host: _Host,
) -> None:
    operands = []
    for buffer, offset, extents, strides in request.operands:
        grids = np.indices([dims.evaluate(n, sizes) for n in extents])
        steps = (dims.evaluate(n, sizes) * grid for n, grid in zip(strides, grids, strict=True))
        places = np.asarray(sum(steps, dims.evaluate(offset, sizes)))
        operands.append(read_only(np.asarray(memory[buffer][_checked(places, buffer, memory)])))
    shapes = [[dims.evaluate(n, sizes) for n in x.shape] for x in request.results]
    if request.kind == "hand":
        memory[module.outputs[request.number]] = operands[0].ravel()
    elif request.kind == "reserve":
        for result, (nbytes,) in zip(request.results, shapes, strict=True):
            memory[result.buffer] = np.full(max(0, nbytes), _UNSET, "u1").view(result.buffer.dtype)
    else:
        caller = host.callers[request.number]
        is_made, shapes = not request.enabled or memory[request.enabled][0], shapes[: caller.arrays]
        made = caller(operands, shapes, host.visit) if is_made else caller.skipped(shapes)
        for (buffer, _, moves), x in zip(request.results, made, strict=True):
            if moves:
                memory[buffer] = x.flatten()
            elif buffer.size != 0:
                memory[buffer][: x.size] = x.ravel()


def _launch(function: Function, memory: dict[Buffer, NDArray]) -> None:
    if not function.work or any(memory[check] != PASSED for check in function.gate):
        return
    if function.custom:
        _run_custom(function.custom, memory)
    for tile in itertools.product(*(_tiles(loop, {}) for loop in function.grid)):
        bound = {name: value for part in tile for name, value in part.items()}
        if not holds(function.idle, bound):
            _run(function.body, bound, memory)


def _holding(buffer: Buffer, array: NDArray) -> NDArray:
    return buffer.strided.spread(array, _unset(buffer)) if buffer.strided else np.ravel(array)


def _unset(buffer: Buffer) -> NDArray:
    return np.full(fixed(buffer.nbytes), _UNSET, np.uint8).view(buffer.dtype)


def _run_custom(custom: Custom, memory: dict[Buffer, NDArray]) -> None:
    operands = zip(custom.operands, custom.inputs, strict=True)
    results = custom.operation._evaluate(*(memory[b].reshape(t.shape) for b, t in operands))
    for nest, result in zip(custom.nests, results, strict=True):
        _run_nest(nest, {}, memory, result)


def _tiles(loop: Range, bound: dict[str, Any]) -> list[dict[str, int]]:
    extent, step = loop.extent.evaluate(bound), fixed(loop.step)
    return [
        {loop.name: n, loop.size_name: min(step, extent - start)}
        for n, start in enumerate(range(0, max(extent, loop.nonempty), step or 1))
    ]


def _run(block: Block, bound: dict[str, Any], memory: dict[Buffer, NDArray]) -> None:
    for statement in block:
        if isinstance(statement, Loop):
            loop, tiles = statement.range, _tiles(statement.range, bound)
            busy = [tile for tile in tiles if not holds(statement.idle, bound | tile)] or tiles[:1]
            for tile in busy:
                ends = zip(loop.ends, (busy[0][loop.name], busy[-1][loop.name]), strict=True)
                _run(statement.body, bound | tile | dict(ends), memory)
        else:
            _run_nest(statement, bound, memory)


def _run_nest(
    nest: Nest, bound: dict[str, Any], memory: dict[Buffer, NDArray], folded: Any = None
) -> None:
    shape = [max(0, axis.extent.evaluate(bound)) for axis in nest.all_axes]
    grids = np.indices(shape, sparse=True)
    bound = bound | {axis.name: grid for axis, grid in zip(nest.all_axes, grids, strict=True)}
    if fold := nest.fold:
        terms = np.broadcast_to(_values([fold.term], bound, memory, None)[0], shape)
        ufunc, axes = getattr(np, fold.function), tuple(range(len(nest.axes), len(shape)))
        if fold.running:
            folded = ufunc.accumulate(terms, axes[0], fold.rounding or terms.dtype)
        else:
            empty = {} if terms.size else {"initial": identity(fold.function, terms.dtype)}
            folded = ufunc.reduce(terms, axes, terms.dtype, keepdims=True, **empty)
        folded = np.asarray(folded, terms.dtype)
    results = map(np.array, _values(nest.stored, bound, memory, folded))
    found = dict(zip(nest.stored, results, strict=True))
    for store in nest.stores:
        offsets, value = store.offset.evaluate(bound), found[store.value]
        if store.lookup:
            offsets = np.broadcast_to(offsets + found[store.lookup], shape)
        offsets, value = (x.ravel() for x in np.broadcast_arrays(offsets, value))
        scatter(
            store.function, memory[store.buffer], _checked(offsets, store.buffer, memory), value
        )


def _values(
    roots: list[Expr], bound: dict[str, Any], memory: dict[Buffer, NDArray], folded: Any
) -> list[NDArray]:
    values: dict[Expr, NDArray] = {}
    for e in ex.walk(roots):
        args = [values[a] for a in e.args]
        match e:
            case ex.Const():
                value = e.value
            case ex.Position():
                value = e.index.evaluate(bound)
            case ex.Inside():
                index = e.index.evaluate(bound)
                value = (index >= 0) & (index < e.extent)
            case ex.Read():
                offsets = e.index[0].evaluate(bound) + (0 if e.lookup is None else args[-1])
                wanted = args[0] if e.guarded else True
                found = memory[e.source][_checked(np.where(wanted, offsets, 0), e.source, memory)]
                value = np.where(wanted, np.asarray(found).astype(e.dtype), e.dtype.type(0))
            case ex.Apply(function="cast"):
                value = args[0]
            case ex.Apply(function="power") if e.dtype.kind == "i":  # NumPy raises; we may not
                value = np.power(args[0], np.maximum(args[1], 0))
            case ex.Apply():
                value = FUNCTIONS[e.function].numpy(*args)
            case ex.Folded():
                value = folded
        values[e] = np.asarray(value).astype(e.dtype, copy=False)
    return [values[root] for root in roots]


def _checked(offsets: NDArray, buffer: Buffer, memory: dict[Buffer, NDArray]) -> NDArray:
    size = memory[buffer].size
    if offsets.size and (offsets.min() < 0 or offsets.max() >= size):
        span = f"{offsets.min()} to {offsets.max()}"
        raise Malformed(f"{buffer.name} holds {size} elements, and is touched at {span}")
    return offsets

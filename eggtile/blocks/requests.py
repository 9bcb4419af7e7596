"""What a program asks of the host: the arrays that libraries see, and memory that has no bound.

y = np.unique(x[::2])           value0, n = call(0, x)      x is shown with a stride, uncopied
return np.cumsum(y)             value1 = reserve(8 * n)
                                run    value1 = cumsum(value0)
                                hand(0, value1)             the caller gets that very memory
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from eggtile.blocks.addresses import places_in
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.calling import FOUND, expected, stored_dtype
from eggtile.ir.dims import Local, Polynomial
from eggtile.ir.dtypes import INT64, DType
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import IndexMap, Shape, index_map
from eggtile.ir.signature import Donated
from eggtile.ir.sized import dim_of, typical
from eggtile.ir.tensor import Tensor
from eggtile.tiles.program import (
    Bind,
    Branch,
    Buffer,
    Filled,
    Module,
    Repeat,
    Request,
    Shown,
    Step,
    Steps,
    all_steps,
)

_WORTH_MOVING = 8 << 10  # bytes; fewer are as quickly copied


def whole_of(buffer: Buffer, shape: Shape) -> IndexMap:
    """The addresses of the tensor that it holds."""
    origin = buffer.strided.origin if buffer.strided else 0
    return index_map(shape, [origin], [buffer.strides(shape)])


def shown(buffer: Buffer, places: IndexMap) -> Shown:
    shape, strides = (tuple(map(dim_of, part)) for part in (places.shape, places.steps[0]))
    return Shown(buffer, dim_of(places.offsets[0]), shape, strides)


def as_it_lies(t: Tensor, held: Mapping[Tensor, Buffer]) -> Shown | None:
    """Of a view of a value or of a constant, if strides can describe it."""
    array = t
    while array not in held and isinstance(array.op, ir.View | ir.Reshape):
        array = array.args[0]
    if array in held:
        buffer = held[array]
    elif isinstance(array.op, ir.Constant):
        buffer = Buffer("constant", "weight", array.dtype, array.size, array)
    else:
        return None
    places = places_in(array, whole_of(buffer, array.shape), t)
    return shown(buffer, places) if places else None


def result_types(op: ir.Library) -> Iterator[tuple[tuple[Polynomial, ...], DType]]:
    for shape, dtype in zip(op.shapes, op.call.dtypes, strict=True):
        yield tuple(map(dim_of, expected(shape))), stored_dtype(dtype)
    yield from (((), INT64) for _ in op.likely)


def may_move(buffer: Buffer, result: Tensor) -> bool:
    """Whether the library's own array can serve as this buffer, whatever is stored there later."""
    is_exact = buffer.role == "intermediate" and dim_of(buffer.size) == dim_of(result.size)
    return is_exact and (buffer.is_reserved or typical(buffer.nbytes) >= _WORTH_MOVING)


def handed_results(graph: Graph, donated: Donated, on_device: bool) -> tuple[int, ...]:
    """Those for which the caller can make no array beforehand, and those that a library has made
    one for."""

    def is_handed(t: Tensor) -> bool:
        array = build.before_reshapes(t)
        is_made = isinstance(array.op, ir.Result) and isinstance(array.args[0].op, ir.Library)
        is_large = typical(t.nbytes) >= _WORTH_MOVING
        return bool(control.local_names(t)) or (is_made and is_large and not on_device)

    results = control.scope_parts(graph.outputs[0].args[0]).results
    return tuple(n for n, t in enumerate(results) if n not in dict(donated) and is_handed(t))


def with_reservations(module: Module) -> Module:
    """Each reserved buffer gets its memory once the last of its names is bound. A library's result
    whose own size that is has come with memory."""
    touched = (b for step in all_steps(module.steps or ()) for b in module.touched(step))
    found = {x.buffer for r in module.requests for x in r.results if FOUND in x.shape}
    reserved = [b for b in dict.fromkeys(touched) if b.is_reserved and b not in found]
    names = {buffer: dims.local_names(dim_of(buffer.size)) for buffer in reserved}

    def within(steps: Steps, bound: frozenset[Local]) -> Iterator[Step]:
        for step in steps:
            if isinstance(step, Repeat):
                step = replace(step, body=tuple(within(step.body, bound)))
            elif isinstance(step, Branch):
                sides = (tuple(within(side, bound)) for side in (step.then, step.otherwise))
                step = Branch(step.condition, *sides)
            yield step
            if isinstance(step, Bind):
                bound |= {step.name}
                if due := [b for b in reserved if step.name in names[b] and names[b] <= bound]:
                    results = tuple(Filled(b, (dim_of(b.nbytes),), True) for b in due)
                    yield Request("reserve", len(due), (), results)

    return replace(module, steps=tuple(within(module.steps or (), frozenset())))

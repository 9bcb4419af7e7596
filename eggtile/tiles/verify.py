"""What is legal in a tile program: its variables are bound, and its types agree.

It takes a `Function` and the name of the last pass, and raises `Malformed` for the first fault:

    after collapse-axes, in kernel1: add has the free variables ['i0']
"""

from collections.abc import Iterator

import numpy as np

from eggtile.ir import expr as ex
from eggtile.ir.conditions import NEVER
from eggtile.ir.dtypes import BOOL, FLOAT64, HALVES, INT64, carrier, kind
from eggtile.ir.expr import Expr
from eggtile.ir.ops import FUNCTIONS
from eggtile.tiles.program import Block, Buffer, Function, Loop, Nest, Store, TileSizes, values


class Malformed(AssertionError):
    """A fault in the compiler, not in the user's program."""


def verify_function(function: Function, after: str) -> None:
    faults = [
        *_scope_faults(function.body, function.sizes, set(), set()),
        *(f"{nest.label} {fault}" for nest in function.nests for fault in _type_faults(nest)),
    ]
    if faults:
        raise Malformed(f"after {after}, in {function.name}: {faults[0]}")


def _scope_faults(
    block: Block, sizes: TileSizes, ends: set[str], written: set[Buffer]
) -> Iterator[str]:
    """`ends` are those of enclosing loops. `written` gathers the buffers stored to so far."""
    bound = {*ends, *sizes, *(name.removesuffix(".size") for name in sizes)}
    for statement in block:
        if isinstance(statement, Loop):
            if statement.range.name in bound:
                yield f"{statement.range.name} is rebound"
            inner = ends if statement.idle == NEVER else {*ends, *statement.range.ends}
            yield from _scope_faults(statement.body, statement.range.within(sizes), inner, written)
            continue
        names = {axis.name for axis in statement.all_axes}
        for axis in statement.all_axes:
            if not axis.extent.variables() <= sizes.keys():
                yield f"{axis.name} has a free extent"
            elif min(values(axis.extent, sizes) or [1]) <= 0:
                yield f"{axis.name} may be empty"
        if statement.vector not in (None, *names):
            yield "the vector axis is none of the nest's"
        offsets = [index for e in ex.walk(statement.roots) for index in ex.indices(e)]
        offsets += [store.offset for store in statement.stores]
        if free := {name for offset in offsets for name in offset.variables()} - bound - names:
            yield f"{statement.label} has the free variables {sorted(free)}"
        for store in statement.stores:
            written.add(store.buffer)
            if store.buffer.role in ("input", "weight"):
                yield f"{store.buffer.name} is written"
        for read in statement.reads:
            if read.source.role == "scratch" and read.source not in written:
                yield "scratch is unset"


def _type_faults(nest: Nest) -> Iterator[str]:
    for e in ex.walk(nest.roots):
        if not _is_well_typed(e, nest):
            what = e.function if isinstance(e, ex.Apply) else type(e).__name__
            operands = [e.source, *e.args] if isinstance(e, ex.Read) else e.args
            yield f"has a {e.dtype} {what} of ({', '.join(x.dtype.name for x in operands)})"
    for store in nest.stores:
        if not _suits_buffer(store):
            yield f"stores {store.value.dtype} in {store.buffer.name}, of {store.buffer.dtype}"


def _is_well_typed(e: Expr, nest: Nest) -> bool:
    operands = [a.dtype for a in e.args]
    match e:
        case ex.Apply(function="cast"):
            return len(operands) == 1
        case _ if e.dtype in HALVES:
            return False
        case ex.Apply():
            result = FUNCTIONS[e.function].result(operands)
            return result is not None and result == e.dtype and operands[-1] not in HALVES
        case ex.Read():
            guard = [BOOL] if e.guarded else []
            lookup = [] if e.lookup is None else [INT64]
            widens = e.source.dtype.kind in "iu" and np.can_cast(e.source.dtype, e.dtype)
            return (e.dtype == carrier(e.source.dtype) or widens) and operands == guard + lookup
        case ex.Folded():
            return nest.fold is None or e.dtype == nest.fold.term.dtype
        case ex.Position():
            return kind(e.dtype) in "iu" or e.dtype == FLOAT64
    return True


def _suits_buffer(store: Store) -> bool:
    """A scatter may combine in a wider type than its buffer's."""
    if store.lookup and store.lookup.dtype != INT64:
        return False
    return store.function != "replace" or store.value.dtype == carrier(store.buffer.dtype)

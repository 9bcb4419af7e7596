"""Rewriting all the expressions of a nest, or all its indices. Each gives a new nest.

With i standing for 4*tile + i, `y[i] = x[2*i]` becomes `y[4*tile + i] = x[8*tile + 2*i]`.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from eggtile.ir import dims
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.dims import Polynomial
from eggtile.ir.expr import Expr
from eggtile.ir.sized import Assumptions, Sized
from eggtile.targets.dots import DotInstruction
from eggtile.tiles.program import Buffer, Function, Nest


def map_expressions(nest: Nest, change: Callable[[Expr], Expr]) -> Nest:
    new = ex.rewrite(nest.roots, change)
    fold = nest.fold and replace(nest.fold, term=new[nest.fold.term])
    stores = (
        replace(s, value=new[s.value], lookup=s.lookup and new[s.lookup]) for s in nest.stores
    )
    return replace(nest, fold=fold, stores=tuple(stores))


def substitute(nest: Nest, by: dict[str, Affine]) -> Nest:
    """An expression that has none of those variables stays the same object."""

    def changed(e: Expr) -> Expr:
        is_free = all(index.variables().isdisjoint(by) for index in ex.indices(e))
        return e if is_free else ex.substitute(e, by)

    nest = map_expressions(nest, changed)
    stores = tuple(replace(store, offset=store.offset.substitute(by)) for store in nest.stores)
    prefetches = tuple(replace(p, offset=p.offset.substitute(by)) for p in nest.prefetches)
    return replace(nest, stores=stores, prefetches=prefetches)


def at_sizes(function: Function, sizes: Mapping[str, int]) -> Function:
    """With numbers for all its names."""
    return _with_leaves(function, Sized, lambda n: dims.evaluate(n.dim, sizes))


def with_names(
    function: Function, values: Mapping[str, Polynomial], assumed: Assumptions
) -> Function:
    """With these in place of some names."""
    return _with_leaves(function, Sized, lambda n: assumed.of(dims.substitute(n.dim, values)))


def with_buffers(function: Function, buffers: Mapping[Buffer, Buffer]) -> Function:
    return _with_leaves(function, Buffer, lambda buffer: buffers.get(buffer, buffer))


def _with_leaves(function: Function, kind: type, change: Callable[[Any], Any]) -> Function:
    new: dict[Expr, Expr] = {}

    def changed(x: Any) -> Any:
        if isinstance(x, kind):
            return change(x)
        if isinstance(x, Expr) and x in new:
            return new[x]
        if isinstance(x, tuple):
            parts = tuple(map(changed, x))
            return parts if type(x) is tuple else type(x)(*parts)
        if not is_dataclass(x) or isinstance(x, type | Buffer | DotInstruction):
            return x
        return replace(x, **{field.name: changed(getattr(x, field.name)) for field in fields(x)})

    for e in ex.walk(root for nest in function.nests for root in nest.roots):
        new[e] = changed(e)
    made: Function = changed(function)
    return made

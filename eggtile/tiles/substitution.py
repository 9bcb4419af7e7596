"""Rewriting all the expressions of a nest, or all its indices. Each gives a new nest.

With i standing for 4*tile + i, `y[i] = x[2*i]` becomes `y[4*tile + i] = x[8*tile + 2*i]`.
"""

from collections.abc import Callable
from dataclasses import replace

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.expr import Expr
from eggtile.tiles.program import Nest


def map_expressions(nest: Nest, change: Callable[[Expr], Expr]) -> Nest:
    new = ex.rewrite(nest.roots, change)
    fold = nest.fold and replace(nest.fold, term=new[nest.fold.term])
    stores = (
        replace(s, value=new[s.value], lookup=s.lookup and new[s.lookup]) for s in nest.stores
    )
    return replace(nest, fold=fold, stores=tuple(stores))


def substitute(nest: Nest, by: dict[str, Affine]) -> Nest:
    nest = map_expressions(nest, lambda e: ex.substitute(e, by))
    stores = tuple(replace(store, offset=store.offset.substitute(by)) for store in nest.stores)
    prefetches = tuple(replace(p, offset=p.offset.substitute(by)) for p in nest.prefetches)
    return replace(nest, stores=stores, prefetches=prefetches)

"""Passes that suit any machine, and the order that they run in.

Each takes a part of a tile program and gives a simpler one, or None, as `manager.py` says. None
changes a result's bits or a choice of the schedule.
"""

from dataclasses import replace
from itertools import pairwise

from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, combine
from eggtile.ir.dtypes import BOOL, HALVES
from eggtile.ir.expr import Expr
from eggtile.ir.sized import fixed, varies
from eggtile.tiles.manager import (
    BlockPass,
    ExpressionPass,
    FunctionPass,
    StatementPass,
)
from eggtile.tiles.program import Axis, Block, Function, Loop, Nest, Statement, TileSizes, nests
from eggtile.tiles.substitution import map_expressions, substitute

_MOST_STORES = 4  # of a nest that another may still join


def settle_tests(e: Expr, sizes: TileSizes) -> Expr | None:
    """Decide the tests of an index that is a constant.

    for i < n:                                   for i < n:
        y[i] = where(0 <= 3 < 8, a[i], 0)   ->       y[i] = a[i]
    """
    if isinstance(e, ex.Inside) and not (e.index.terms or varies(e.index.const, e.extent)):
        return ex.Const(BOOL, 0 <= fixed(e.index.const) < fixed(e.extent))
    if isinstance(e, ex.Apply) and e.function == "where" and isinstance(e.args[0], ex.Const):
        return e.args[1] if e.args[0].value else e.args[2]
    return None


def drop_unit_axes(nest: Statement, sizes: TileSizes) -> Block | None:
    """Drop the axes of one element, but for that of the lanes.

    for i < 1:                        for j < n:
        for j < n:               ->       y[j] = x[j]
            y[j] = x[n*i + j]
    """
    if isinstance(nest, Loop):
        return None
    unit = [a for a in nest.axes if a.extent == Affine(1) and a.name != nest.vector]
    if not unit:
        return None
    nest = substitute(nest, {axis.name: ZERO for axis in unit})
    return (replace(nest, axes=tuple(axis for axis in nest.axes if axis not in unit)),)


def collapse_axes(nest: Statement, sizes: TileSizes) -> Block | None:
    """Make one axis of two that walk memory without a gap, so that vectors span short rows.

    for i < m:                                  for j < 3*m:
        for j < 3:                         ->       y[j] = f(x[j])
            y[3*i + j] = f(x[3*i + j])
    """
    if isinstance(nest, Loop) or nest.fold:
        return None
    offsets = [i for e in ex.walk(nest.roots) for i in ex.indices(e)]
    offsets += [store.offset for store in nest.stores]
    in_digits = {name for offset in offsets for d in offset.digits for name in d.of.variables()}
    for outer, inner in reversed(list(pairwise(nest.axes))):
        if inner.extent.terms or outer.block > 1 or {outer.name, inner.name} & in_digits:
            continue
        n = inner.extent.const
        if all(o.coefficient(outer.name) == n * o.coefficient(inner.name) for o in offsets):
            joined = Axis(inner.name, combine([(outer.extent, n)]), inner.block)
            axes = tuple(joined if a == inner else a for a in nest.axes if a != outer)
            nest = replace(substitute(nest, {outer.name: ZERO}), axes=axes)
            return collapse_axes(nest, sizes) or (nest,)
    return None


def join_nests(block: Block, sizes: TileSizes) -> Block | None:
    """Fuse neighbouring nests over the same axes, where the second reads only its own point.

    for i < n:                  for i < n:
        a[i] = f(i)        ->       a[i] = f(i)
    for i < n:                      b[i] = g(f(i))     with f(i) computed once
        b[i] = g(a[i])
    """
    joined: list[Statement] = []
    for statement in block:
        if joined and (both := _joined(joined[-1], statement)):
            joined[-1] = both
        else:
            joined.append(statement)
    return tuple(joined) if len(joined) < len(block) else None


def _joined(first: Statement, second: Statement) -> Nest | None:
    if isinstance(first, Loop) or isinstance(second, Loop) or first.fold or second.fold:
        return None
    if (first.axes, first.vector, first.lanes) != (second.axes, second.vector, second.lanes):
        return None
    stores = {store.buffer: store for store in first.stores}
    if len(stores) > _MOST_STORES or any(buffer.dtype in HALVES for buffer in stores):
        return None
    if any(r.source in stores and r.index != (stores[r.source].offset,) for r in second.reads):
        return None
    if {r.source for r in first.reads} & {store.buffer for store in second.stores}:
        return None

    def forward(e: Expr) -> Expr:
        return stores[e.source].value if isinstance(e, ex.Read) and e.source in stores else e

    stored = (*first.stores, *map_expressions(second, forward).stores)
    return replace(first, label=second.label, stores=stored)


def drop_unread_scratch(function: Function, sizes: TileSizes) -> Function | None:
    """Drop the stores to scratch that nothing reads, as `join_nests` leaves some.

    for i < n:                  for i < n:
        a[i] = f(i)        ->       b[i] = g(f(i))
        b[i] = g(f(i))
    """
    read = {r.source for nest in nests(function.body) for r in nest.reads}
    unread = {b for b in function.buffers if b.role == "scratch" and b not in read}

    def pruned(statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            return replace(statement, body=tuple(map(pruned, statement.body)))
        return replace(
            statement, stores=tuple(s for s in statement.stores if s.buffer not in unread)
        )

    return replace(function, body=tuple(map(pruned, function.body))) if unread else None


SETTLE_TESTS = ExpressionPass("settle-tests", settle_tests)
COMMON = (
    StatementPass("drop-unit-axes", drop_unit_axes),
    SETTLE_TESTS,
    BlockPass("join-nests", join_nests),
    FunctionPass("drop-unread-scratch", drop_unread_scratch),
    StatementPass("collapse-axes", collapse_axes),
)

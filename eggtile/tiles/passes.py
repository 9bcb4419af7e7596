"""Passes that suit any machine. None changes a result's bits or a choice of the schedule."""

from dataclasses import replace
from itertools import pairwise

from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, combine
from eggtile.ir.dtypes import BOOL, HALVES
from eggtile.ir.expr import Expr
from eggtile.ir.sized import varies
from eggtile.tiles.manager import Pass, map_expressions, substitute
from eggtile.tiles.program import Axis, Block, Function, Loop, Nest, Sizes, Statement, nests


def settle_tests(e: Expr, sizes: Sizes) -> Expr | None:
    """where(0 <= 3 < 8, a, b)  ->  a"""
    if isinstance(e, ex.Inside) and not (e.index.terms or varies(e.index.const, e.extent)):
        return ex.Const(BOOL, 0 <= e.index.const < e.extent)
    if isinstance(e, ex.Apply) and e.function == "where" and isinstance(e.args[0], ex.Const):
        return e.args[1] if e.args[0].value else e.args[2]
    return None


def drop_unit_axes(nest: Statement, sizes: Sizes) -> Block | None:
    """for i < 1: for j < n: f(i, j)  ->  for j < n: f(0, j)"""
    if isinstance(nest, Loop):
        return None
    unit = [a for a in nest.axes if a.extent == ZERO.plus(1) and a.name != nest.vector]
    if not unit:
        return None
    nest = substitute(nest, {axis.name: ZERO for axis in unit})
    return (replace(nest, axes=tuple(axis for axis in nest.axes if axis not in unit)),)


def collapse_axes(nest: Statement, sizes: Sizes) -> Block | None:
    """for i < m: for j < 3: y[3i + j] = f(x[3i + j])  ->  for j < 3m: y[j] = f(x[j])"""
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


def join_nests(block: Block, sizes: Sizes) -> Block | None:
    """for i: a[i] = f(i); for i: b[i] = g(a[i])  ->  for i: a[i] = f(i); b[i] = g(f(i))"""
    joined: list[Statement] = []
    for statement in block:
        both = _joined(joined[-1], statement) if joined else None
        joined[len(joined) - bool(both) :] = [both or statement]
    return tuple(joined) if len(joined) < len(block) else None


def _joined(first: Statement, second: Statement) -> Nest | None:
    if isinstance(first, Loop) or isinstance(second, Loop) or first.fold or second.fold:
        return None
    if (first.axes, first.vector, first.lanes) != (second.axes, second.vector, second.lanes):
        return None
    stores = {store.buffer: store for store in first.stores}
    if len(stores) > 4 or any(buffer.dtype in HALVES for buffer in stores):
        return None
    if any(r.source in stores and r.index != (stores[r.source].offset,) for r in second.reads):
        return None

    def forward(e: Expr) -> Expr:
        return stores[e.source].value if isinstance(e, ex.Read) and e.source in stores else e

    stored = (*first.stores, *map_expressions(second, forward).stores)
    return replace(first, label=second.label, stores=stored)


def drop_unread_scratch(function: Function, sizes: Sizes) -> Function | None:
    """for i: a[i] = f(i); b[i] = g(f(i))  ->  for i: b[i] = g(f(i)), where nothing reads a"""
    read = {r.source for nest in nests(function.body) for r in nest.reads}
    unread = {b for b in function.buffers if b.role == "scratch" and b not in read}

    def pruned(statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            return replace(statement, body=tuple(map(pruned, statement.body)))
        return replace(
            statement, stores=tuple(s for s in statement.stores if s.buffer not in unread)
        )

    return replace(function, body=tuple(map(pruned, function.body))) if unread else None


SETTLE_TESTS = Pass("settle-tests", "expression", settle_tests)
COMMON = (
    Pass("drop-unit-axes", "statement", drop_unit_axes),
    SETTLE_TESTS,
    Pass("join-nests", "block", join_nests),
    Pass("drop-unread-scratch", "function", drop_unread_scratch),
    Pass("collapse-axes", "statement", collapse_axes),
)

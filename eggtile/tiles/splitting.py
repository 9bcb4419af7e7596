"""Index-set splitting: the tests of an index, as in a padded or joined array, leave its loop.

    for i < 1000:                                  for i < 8:
        y[i] = x[i - 1] if 0 <= i - 1 else 0  ->       y[i] = x[i - 1] if 0 <= i - 1 else 0
                                                   for i < 992:
                                                       y[i + 8] = x[i + 7]

The cuts fall between blocks and between lines, so the tests stay only in those that they divide.
"""

import math
from dataclasses import replace
from itertools import pairwise

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, variable
from eggtile.ir.dtypes import BOOL
from eggtile.ir.expr import Expr
from eggtile.ir.sized import fixed, varies
from eggtile.tiles.program import Block, Loop, Nest, Statement, TileSizes
from eggtile.tiles.substitution import map_expressions, substitute

_LEAST_UNITS = 8  # blocks or lines, in a run that is worth code of its own
_MOST_RUNS = 3
_MOST_EXPRESSIONS = 200  # of a nest, as each piece has its own code


def split_at_tests(line: int, nest: Statement, sizes: TileSizes) -> Block | None:
    if isinstance(nest, Loop) or not _may_reorder(nest):
        return None
    *outer, axis = nest.axes
    expressions = ex.walk(nest.roots)
    tests = {e: span for e in expressions if (span := _span(e, axis.name))}
    if not tests or len(expressions) > _MOST_EXPRESSIONS:
        return None
    extent = fixed(axis.extent.const)
    unit = math.lcm(axis.block, *(max(1, line // s.buffer.dtype.itemsize) for s in nest.stores))
    edges = sorted({0, extent, *(n for span in tests.values() for n in span if 0 < n < extent)})
    inward = ((a + -a % unit, b if b == extent else b - b % unit) for a, b in pairwise(edges))
    runs = [(a, b) for a, b in inward if b - a >= _LEAST_UNITS * unit]
    if not 0 < len(runs) <= _MOST_RUNS:
        return None

    def piece(start: int, stop: int) -> Nest:
        def settled(e: Expr) -> Expr:
            if span := tests.get(e):
                is_inside = span[0] <= start and stop <= span[1]
                if is_inside or stop <= span[0] or span[1] <= start:
                    return ex.Const(BOOL, is_inside)
            return _folded(e)

        moved = {axis.name: variable(axis.name).plus(start)}
        made = substitute(map_expressions(nest, settled), moved)
        return replace(made, axes=(*outer, replace(axis, extent=Affine(stop - start))))

    cuts = sorted({0, extent, *(n for run in runs for n in run)})
    return tuple(piece(start, stop) for start, stop in pairwise(cuts))


def _may_reorder(nest: Nest) -> bool:
    """Whether its points are independent, and its innermost axis has one length."""
    if nest.fold or not nest.axes or nest.axes[-1].name != nest.vector:
        return False
    if nest.axes[-1].extent.terms or varies(nest.axes[-1].extent.const):
        return False
    if any(store.lookup or store.buffer.interleaved > 1 for store in nest.stores):
        return False
    offsets = {store.buffer: (store.offset,) for store in nest.stores}
    return all(offsets.get(read.source, read.index) == read.index for read in nest.reads)


def _span(e: Expr, name: str) -> tuple[int, int] | None:
    """Where a test holds, if it is of that variable alone."""
    if not isinstance(e, ex.Inside) or varies(e.index.const, e.extent):
        return None
    offset, extent = fixed(e.index.const), fixed(e.extent)
    if e.index.terms == ((name, 1),):
        return -offset, extent - offset
    return (offset - extent + 1, offset + 1) if e.index.terms == ((name, -1),) else None


def _folded(e: Expr) -> Expr:
    """Without what a constant condition rules out."""
    match e:
        case ex.Apply(function="where", args=(ex.Const(value=holds), then, otherwise)):
            return then if holds else otherwise
        case ex.Apply(function="bitwise_and", args=(a, b)) if e.dtype == BOOL:
            for known, other in (a, b), (b, a):
                if isinstance(known, ex.Const):
                    return other if known.value else known
        case ex.Read(guarded=True, args=(ex.Const(value=holds), *rest)):
            return replace(e, guarded=False, args=(*rest,)) if holds else ex.Const(e.dtype, 0)
    return e

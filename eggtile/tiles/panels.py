"""Spelling out how a CPU walks a product's panels."""

import math
from dataclasses import replace
from typing import TypeGuard

from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, combine, digit, variable
from eggtile.ir.offers import Pack, Prepack
from eggtile.tiles.manager import substitute
from eggtile.tiles.program import (
    Axis,
    Block,
    Buffer,
    Hint,
    Loop,
    Nest,
    Range,
    Sizes,
    Statement,
    Store,
    longest,
)

_PACK_ROWS = 8  # of the factor, read side by side


def walk_panels(line: int, nest: Statement, sizes: Sizes) -> Block | None:
    """
    for i, j: c[i, j] = sum(a[i, k] * b[k, j] for k)

    ->  for each group of columns that stays in cache:
            for each panel in it: packed[panel, k, j] = b[k, j]
            for each band of rows, each panel:
                for i, j in registers: c[i, j] = sum(a[i, k] * packed[panel, k, j] for k)
    """
    if isinstance(nest, Loop) or not (nest.panels and nest.fold):
        return None
    how, (k,), (*others, columns) = nest.panels, nest.fold.axes, nest.axes
    factor = nest.fold.term.args[how.side]
    assert isinstance(factor, ex.Read)
    depends = ex.variables(factor)
    stack = [axis for axis in others if axis.name in depends]
    rows = [axis for axis in others if axis.name not in depends]
    width, depth = columns.block, longest(k.extent, sizes)

    fit = max(1, int(how.resident // (depth * width * factor.dtype.itemsize)))
    if (most := longest(columns.extent, sizes)) < math.inf:
        count = math.ceil(most / width)
        fit = math.ceil(count / math.ceil(count / fit))
    group = Range("group", columns.extent, fit * width)
    panel = Range("panel", group.size, width)
    outer = [*(Range(f"{a.name}.each", a.extent, 1) for a in stack), group]
    bands = [Range(f"{a.name}.band", a.extent, a.block) for a in rows]

    lane = variable(columns.name)
    by = {a.name: r.origin for a, r in zip(stack, outer, strict=False)}
    by[columns.name] = combine([(group.origin, 1), (panel.origin, 1), (lane, 1)])
    by |= {
        a.name: combine([(r.origin, 1), (variable(a.name), 1)])
        for a, r in zip(rows, bands, strict=True)
    }
    axes = [
        replace(a, extent=r.size) for a, r in zip([*rows, columns], [*bands, panel], strict=True)
    ]
    inner = replace(substitute(nest, by), axes=tuple(axes), panels=None)
    assert inner.fold
    factors = list(inner.fold.term.args)
    source = factors[how.side]
    assert isinstance(source, ex.Read)

    before: Block = ()
    if how.operand is Pack:
        packed = Buffer(f"{nest.label}.panels", "scratch", factor.dtype, group.step * depth)
        offset = combine([(panel.origin, depth), (variable(k.name), width), (lane, 1)])
        before = (_pack(Store(packed, offset, source), k, axes[-1], panel, nest.lanes),)
        factors[how.side] = ex.Read(factor.dtype, packed, (offset,))
    elif how.operand is Prepack:  # a block is a whole number of the weight's panels
        (offset,) = source.index
        known = {}
        for d in (d for d in offset.digits if d.of == by[columns.name]):
            each = d.mod or d.div
            first = Affine(0, ((group.name, group.step // each), (panel.name, width // each)))
            within = digit(lane, d.div, d.mod) if each < width else lane if d.mod else ZERO
            known[d] = combine([(first, not d.mod), (within, 1)])
        factors[how.side] = replace(source, index=(offset.replacing(known),))
    term = ex.apply("multiply", *factors)
    inner = replace(inner, fold=replace(inner.fold, term=term))
    other = factors[1 - how.side]
    if rows and _in_memory(other) and other.index[0].coefficient(k.name) == 1:
        # Each panel's turn fetches one row of the next band.
        ahead = {rows[-1].name: variable(panel.name).plus(rows[-1].block)}
        inner = replace(inner, prefetches=((other.source, other.index[0].substitute(ahead)),))
    if how.operand is Prepack and rows and longest(rows[-1].extent, sizes) > rows[-1].block:
        loops = [name.removesuffix(".size") for name in sizes] + [group.name] * (most > group.step)
        hints = _next_weights(factors[how.side], loops, k, bands[-1], line)
        inner = replace(inner, prefetches=(*inner.prefetches, *hints))
    return _loops(outer, (*before, *_loops([*bands, panel], (inner,))))


def _next_weights(read: ex.Expr, loops: list[str], k: Axis, band: Range, line: int) -> list[Hint]:
    """Only the first band of rows would wait for a weight to come from memory, and the others
    leave that idle. So they take turns to fetch the lines that the next trip will read."""
    assert isinstance(read, ex.Read)
    (offset,), each = read.index, line // read.dtype.itemsize
    ahead = next(filter(None, map(offset.coefficient, reversed(loops))), 0)
    lines = k.block * offset.coefficient(k.name) // each
    turn = digit(variable(band.name), 1, lines) if lines > 1 else ZERO
    return [(read.source, combine([(offset, 1), (turn, each)], ahead))] * bool(ahead)


def _pack(store: Store, k: Axis, columns: Axis, panel: Range, lanes: int) -> Loop:
    """Copy the factor along its own rows, whichever way they lie."""
    assert isinstance(store.value, ex.Read)
    offset = store.value.index[0]
    if offset.pace(columns.name, lanes) != 1 and offset.pace(k.name, lanes) == 1:
        axes = (replace(k, block=lanes), replace(columns, block=lanes))
        return Loop(panel, (Nest("pack", axes, None, (store,), columns.name, lanes),))
    rows = Range("rows", k.extent, _PACK_ROWS)
    copy = Nest("pack", (Axis(k.name, rows.size), columns), None, (store,), columns.name, lanes)
    copy = substitute(copy, {k.name: combine([(rows.origin, 1), (variable(k.name), 1)])})
    if _in_memory(source := copy.stores[0].value):
        ahead = {k.name: variable(k.name).plus(2 * _PACK_ROWS)}
        copy = replace(copy, prefetches=((source.source, source.index[0].substitute(ahead)),))
    return Loop(rows, (Loop(panel, (copy,)),))


def _in_memory(e: ex.Expr) -> TypeGuard[ex.Read]:
    return isinstance(e, ex.Read) and e.source.role != "scratch"


def _loops(ranges: list[Range], body: Block) -> Block:
    for one in reversed(ranges):
        body = (Loop(one, body),)
    return body

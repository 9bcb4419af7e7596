"""The pass that spells out how a CPU walks a matrix product.

It takes a nest that has `Panels`, and gives loops around a nest that fits the registers. One factor
is loaded as vectors, and the other is broadcast an element at a time. A *panel* is as many columns
of the first as the registers hold, a *group* as many panels as stay in a cache, and a *band* as
many rows of the second as the registers hold. To *pack* a panel is to copy it to scratch with its
rows end to end; a weight can be *prepacked*, once for all calls.

Packing gives a factor the form that the multiplying instruction takes: its dtype, and for a dot
instruction, which takes a few steps in each lane, so many rows interleaved. A band is packed too if
it has another dtype, or if those steps do not lie side by side.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, combine, digit, variable
from eggtile.ir.dtypes import DType, carrier
from eggtile.ir.offers import Pack, Prepack
from eggtile.ir.sized import fixed
from eggtile.tiles.program import (
    Axis,
    Block,
    Buffer,
    Loop,
    Nest,
    Prefetch,
    Range,
    Statement,
    Store,
    TileSizes,
    longest,
)
from eggtile.tiles.substitution import substitute

_PACK_ROWS = 8  # of the factor, read side by side


def walk_panels(line: int, nest: Statement, sizes: TileSizes) -> Block | None:
    """for i, j:
        c[i, j] = sum(a[i, k] * b[k, j] for k)

    ->  for each group:
            for each panel in it:
                packed[panel, k, j] = b[k, j]          if the schedule packs
            for each band, each panel:
                for i, j in registers:
                    c[i, j] = sum(a[i, k] * packed[panel, k, j] for k)
    """
    if isinstance(nest, Loop) or not (nest.panels and nest.fold):
        return None
    how, (k,), (*others, columns) = nest.panels, nest.fold.axes, nest.axes
    factor = nest.fold.term.args[how.side]
    assert isinstance(factor, ex.Read)
    depends = ex.variables(factor)
    stack = [axis for axis in others if axis.name in depends]
    rows = [axis for axis in others if axis.name not in depends]
    width, depth, dot = columns.block, longest(k.extent, sizes), nest.fold.dot
    together = dot.group if dot else 1
    depth += -depth % together if depth < math.inf else 0
    band_dtype, dtype = nest.fold.operands[:: 1 if how.side else -1]

    # Panels in a group: as many as stay resident, and then evened out over the groups.
    fit = max(1, int(how.resident // (depth * width * dtype.itemsize)))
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
        name, size = f"{nest.label}.panels", group.step * depth
        packed = Buffer(name, "scratch", dtype, size, interleaved=together)
        within = in_panel(variable(k.name), lane, width, together)
        offset = combine([(panel.origin, depth), (within, 1)])
        copy = Store(packed, offset, replace(source, dtype=carrier(dtype)))
        before = (_pack(copy, k, axes[-1], panel, nest.lanes),)
        factors[how.side] = ex.Read(factor.dtype, packed, (offset,))
    elif how.operand is Prepack:  # a block is a whole number of the weight's panels
        factors[how.side] = _in_panels(source, by[columns.name], lane, group, panel)
    other = factors[1 - how.side]
    assert isinstance(other, ex.Read)
    each_band: Block = ()
    if depth < math.inf and not _is_ready(other, band_dtype, k, together):
        held = axes[:-1]
        size = depth * (held[-1].block if held else 1)
        band = Buffer(f"{nest.label}.band", "scratch", band_dtype, size)
        offset = combine([*((variable(a.name), depth) for a in held[-1:]), (variable(k.name), 1)])
        copy = Store(band, offset, replace(other, dtype=carrier(band_dtype)))
        each_band = (_pack_band(copy, held, k, nest.lanes),)
        factors[1 - how.side] = ex.Read(other.dtype, band, (offset,))
    term = ex.apply("multiply", *factors)
    inner = replace(inner, fold=replace(inner.fold, term=term))
    if rows and _in_memory(other) and other.index[0].coefficient(k.name) == 1:
        # Each panel's turn fetches one row of the next band.
        ahead = {rows[-1].name: variable(panel.name).plus(rows[-1].block)}
        inner = replace(inner, prefetches=(_prefetch(other, ahead),))
    if how.operand is Prepack and rows and longest(rows[-1].extent, sizes) > rows[-1].block:
        loops = [name.removesuffix(".size") for name in sizes]
        if most > group.step:
            loops.append(group.name)
        weights = _next_weights(factors[how.side], loops, k, bands[-1], line)
        inner = replace(inner, prefetches=(*inner.prefetches, *weights))
    return _loops(outer, (*before, *_loops(bands, (*each_band, Loop(panel, (inner,))))))


def in_panel(row: Affine, column: Affine, width: int, together: int) -> Affine:
    """An element's offset in a panel that has each so many rows interleaved. With 2, they go
    (0, 0), (1, 0), (0, 1), (1, 1) and so on."""
    place = digit(row, 1, together) if together > 1 else ZERO
    return combine([(row, width), (column, together), (place, 1 - width)])


def _is_ready(read: ex.Read, dtype: DType, k: Axis, together: int) -> bool:
    """Whether so many steps of a factor can be broadcast from where they lie."""
    is_together = together == 1 or read.index[0].pace(k.name, together) == 1
    return bool(read.source.dtype == dtype and is_together)


def _pack_band(store: Store, rows: Sequence[Axis], k: Axis, lanes: int) -> Nest:
    """A band's rows go together only if they lie side by side, and so are to be turned."""
    assert isinstance(store.value, ex.Read)
    offset = store.value.index[0]
    axes = [a if offset.coefficient(a.name) == 1 else replace(a, block=1) for a in rows]
    return Nest("pack", (*axes, replace(k, block=lanes)), None, (store,), k.name, lanes)


def _in_panels(read: ex.Read, column: Affine, lane: Affine, group: Range, panel: Range) -> ex.Read:
    """A prepacked weight is read at `column // each` and `column % each`, for panels of `each`
    columns. The loops now give both without dividing the whole."""
    (offset,), width = read.index, fixed(panel.step)
    known = {}
    for d in offset.digits:
        if d.of != column:
            continue
        each = fixed(d.mod or d.div)
        if d.mod:
            known[d] = digit(lane, d.div, d.mod) if each < width else lane
        else:
            first = Affine(0, ((group.name, group.step // each), (panel.name, width // each)))
            within = digit(lane, d.div, 0) if each < width else ZERO
            known[d] = combine([(first, 1), (within, 1)])
    return replace(read, index=(offset.replacing(known),))


def _next_weights(
    read: ex.Expr, loops: list[str], k: Axis, band: Range, line: int
) -> list[Prefetch]:
    """Only the first band of rows would wait for a weight to come from memory, and the others
    leave that idle. So they take turns to fetch the lines that the next trip will read."""
    assert isinstance(read, ex.Read)
    (offset,), each = read.index, line // read.source.dtype.itemsize
    offset = offset.replacing({d: ZERO for d in offset.digits if k.name in d.of.variables()})
    ahead = next(filter(None, map(offset.coefficient, reversed(loops))), 0)
    if not ahead:
        return []
    lines = k.block * fixed(offset.coefficient(k.name)) // each
    turn = digit(variable(band.name), 1, lines) if lines > 1 else ZERO
    return [Prefetch(read.source, combine([(offset, 1), (turn, each)], ahead))]


def _pack(store: Store, k: Axis, columns: Axis, panel: Range, lanes: int) -> Loop:
    """Copy the factor along its own rows, whichever way they lie."""
    assert isinstance(store.value, ex.Read)
    offset, together = store.value.index[0], store.buffer.interleaved
    if offset.pace(columns.name, lanes) != 1 and offset.pace(k.name, lanes) == 1:
        axes = (replace(k, block=max(lanes, together)), replace(columns, block=lanes))
        return Loop(panel, (Nest("pack", axes, None, (store,), columns.name, lanes),))
    rows = Range("rows", k.extent, _PACK_ROWS)
    axes = (Axis(k.name, rows.size, together), columns)
    copy = Nest("pack", axes, None, (store,), columns.name, lanes)
    copy = substitute(copy, {k.name: combine([(rows.origin, 1), (variable(k.name), 1)])})
    if _in_memory(source := copy.stores[0].value):
        ahead = {k.name: variable(k.name).plus(2 * _PACK_ROWS)}
        copy = replace(copy, prefetches=(_prefetch(source, ahead),))
    return Loop(rows, (Loop(panel, (copy,)),))


def _prefetch(read: ex.Read, ahead: dict[str, Affine]) -> Prefetch:
    return Prefetch(read.source, read.index[0].substitute(ahead))


def _in_memory(e: ex.Expr) -> TypeGuard[ex.Read]:
    return isinstance(e, ex.Read) and e.source.role != "scratch"


def _loops(ranges: list[Range], body: Block) -> Block:
    for one in reversed(ranges):
        body = (Loop(one, body),)
    return body

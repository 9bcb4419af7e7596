"""The passes that a tile program takes on its way to a CPU."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, combine, variable
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.sized import varies
from eggtile.targets import Target
from eggtile.tiles.manager import Pass, map_expressions, substitute
from eggtile.tiles.panels import walk_panels
from eggtile.tiles.passes import COMMON
from eggtile.tiles.program import (
    Axis,
    Block,
    Function,
    Hint,
    Loop,
    Nest,
    Sizes,
    Statement,
    Store,
    longest,
)


def cpu_passes(target: Target) -> tuple[Pass, ...]:
    return (
        *COMMON,
        Pass("walk-panels", "statement", partial(walk_panels, target.line)),
        Pass("split-digits", "statement", split_digits),
        Pass("prefetch-next-tile", "function", partial(prefetch_next_tile, target.l2 // 8)),
        Pass("cache-split-lines", "statement", partial(cache_split_lines, target.line)),
    )


def split_digits(nest: Statement, sizes: Sizes) -> Block | None:
    """fold over k < 12: a[100 * (k // 4) + k % 4]  ->  fold over j < 3, k < 4: a[100 * j + k]"""
    if isinstance(nest, Loop) or not nest.fold or len(nest.fold.axes) != 1:
        return None
    (axis,) = nest.fold.axes
    whole = variable(axis.name)
    offsets = (i for e in ex.walk([nest.fold.term]) for i in ex.indices(e))
    digits = {d for index in offsets for d in index.digits if d.of == whole}
    if not digits or axis.extent.terms or axis.name == nest.vector or nest.fold.running:
        return None
    ends = (d.div * d.mod for d in digits if d.mod)
    cuts = sorted({1, axis.extent.const, *(d.div for d in digits), *ends})
    if varies(*cuts):
        return None
    if any(outer % inner for inner, outer in pairwise(cuts)) or cuts[-1] != axis.extent.const:
        return None
    parts = {cut: Axis(f"{axis.name}.by{cut}", Affine(end // cut)) for cut, end in pairwise(cuts)}

    def spelled(div: int, mod: int) -> Affine:
        within = (cut for cut in parts if cut >= div and (not mod or cut < div * mod))
        return combine((variable(parts[cut].name), cut // div) for cut in within)

    nest = replace(nest, prefetches=tuple(h for h in nest.prefetches if h[0].role == "weight"))
    known = {d: spelled(d.div, d.mod) for d in digits}
    nest = map_expressions(nest, lambda e: ex.reindex(e, lambda index: index.replacing(known)))
    nest = substitute(nest, {axis.name: spelled(1, 0)})
    assert nest.fold
    *outer, inner = reversed(parts.values())
    block = inner.extent.const if inner.extent.const < 2 * axis.block else axis.block
    return (replace(nest, fold=replace(nest.fold, axes=(*outer, replace(inner, block=block)))),)


def prefetch_next_tile(room: int, function: Function, sizes: Sizes) -> Function | None:
    """A tile of several nests waits for memory in the first, and leaves it idle in the rest. So
    nests of the same shape fetch the next tile's operands, those with most arithmetic first."""
    body = list(function.body)
    if not function.grid or len(body) < 2:
        return None
    maps = {n: nest for n, nest in enumerate(body) if isinstance(nest, Nest) and not nest.fold}
    work = {n: sum(map(_weight, ex.walk(nest.roots))) for n, nest in maps.items()}
    hints: dict[int, list[Hint]] = {n: [] for n in maps}
    seen = set()
    for reader in maps.values():
        points = math.prod(longest(axis.extent, sizes) for axis in reader.axes)
        for read in reader.reads:
            (offset,), buffer = read.index, read.source
            ahead = offset.coefficient(function.grid[-1].name)
            along = offset.coefficient(reader.vector or "") == 1 and not read.args
            if ahead and along and buffer not in seen and points * buffer.dtype.itemsize <= room:
                seen.add(buffer)
                alike = [n for n, nest in maps.items() if nest.axes == reader.axes]
                host = max(alike, key=lambda n: (work[n] / (1 + len(hints[n])), n))
                hints[host].append((buffer, offset.plus(ahead)))
    for n, nest in maps.items():
        body[n] = replace(nest, prefetches=tuple(hints[n]))
    return replace(function, body=tuple(body)) if seen else None


def _weight(e: ex.Expr) -> int:
    if not isinstance(e, ex.Apply) or e.function == "cast":
        return 0
    return 1 if FUNCTIONS[e.function].cost in (Cost.SIMPLE, Cost.COMPOUND) else 10


def cache_split_lines(line: int, nest: Statement, sizes: Sizes) -> Block | None:
    """A store can bypass the caches only in vectors that are aligned, and that fill their lines."""
    if isinstance(nest, Loop):
        return None

    def whole_lines(store: Store) -> bool:
        others = [c for atom, c in store.offset.terms if atom != nest.vector]
        count = max(line, 64) // store.buffer.dtype.itemsize
        along = nest.vector is not None and store.offset.coefficient(nest.vector) == 1
        if nest.fold and along:  # each block of registers is far in time from the next
            others.append(nest.axes[-1].block)
        return along and all(n % count == 0 for n in (store.offset.const, *others))

    stores = tuple(replace(s, bypass=s.bypass and whole_lines(s)) for s in nest.stores)
    return None if stores == nest.stores else (replace(nest, stores=stores),)

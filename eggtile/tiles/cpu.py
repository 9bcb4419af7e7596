"""The passes that a tile program takes on its way to a CPU.

`cpu_passes` takes a target and gives them in order: those of `passes.py`, and then these with
those of `splitting.py` and `panels.py`. They change how memory is walked, and not what is computed.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise

from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, combine, variable
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.sized import all_fixed, fixed, varies
from eggtile.targets import Target
from eggtile.targets.instructions import multiplies_by_lane
from eggtile.tiles.manager import (
    FunctionPass,
    Pass,
    StatementPass,
)
from eggtile.tiles.panels import walk_panels
from eggtile.tiles.passes import COMMON
from eggtile.tiles.program import (
    Axis,
    Block,
    Function,
    Loop,
    Nest,
    Prefetch,
    Statement,
    Store,
    TileSizes,
    longest,
)
from eggtile.tiles.splitting import split_at_tests
from eggtile.tiles.substitution import map_expressions, substitute

_PREFETCHED_PART = 8  # the second cache is this many times what is fetched ahead of an operand
_SLOW_FUNCTION = 10  # times the work of an addition
_WIDEST_VECTOR = 64  # bytes


def cpu_passes(target: Target) -> tuple[Pass, ...]:
    return (
        StatementPass("unroll-pairs", unroll_pairs),
        *COMMON,
        StatementPass("split-at-tests", partial(split_at_tests, target.line)),
        StatementPass("step-singly", partial(step_singly, multiplies_by_lane(target))),
        StatementPass("walk-panels", partial(walk_panels, target.line)),
        StatementPass("split-digits", split_digits),
        FunctionPass(
            "prefetch-next-tile", partial(prefetch_next_tile, target.l2 // _PREFETCHED_PART)
        ),
        StatementPass("cache-split-lines", partial(cache_split_lines, target.line)),
    )


def unroll_pairs(nest: Statement, sizes: TileSizes) -> Block | None:
    """Store both of a pair at once, as for the parts of a complex number, if a test picks each.

    for p < 2:                                          for i < n:
        for i < n:                                 ->       y[2*i] = a[i]
            y[2*i + p] = where(p == 1, b[i], a[i])          y[2*i + 1] = b[i]
    """
    if isinstance(nest, Loop) or nest.fold or any(store.lookup for store in nest.stores):
        return None
    tests = [e.index.variables() for e in ex.walk(nest.roots) if isinstance(e, ex.Inside)]
    for axis in nest.axes:
        name, others = axis.name, tuple(a for a in nest.axes if a != axis)
        is_pair = axis.extent == Affine(2) and name != nest.vector and {name} in tests
        if is_pair and all(store.offset.coefficient(name) == 1 for store in nest.stores):
            first, second = (substitute(nest, {name: Affine(n)}).stores for n in (0, 1))
            return (replace(nest, axes=others, stores=(*first, *second)),)
    return None


def step_singly(by_lane: bool, nest: Statement, sizes: TileSizes) -> Block | None:
    """A product takes one step at a time if its rows lie apart by what only a call shows. Each row
    then has an address of its own, and LLVM would load all of a row's steps together, which pushes
    the accumulators out of the registers. An FMA that picks its lane wants just those loads.

    for k < n, 4 at a time:                       for k < n:
        folded += a[n*i + k] * b[k, j]       ->       folded += a[n*i + k] * b[k, j]
    """
    if by_lane or isinstance(nest, Loop) or not (nest.panels and nest.fold) or nest.fold.dot:
        return None
    (k,), broadcast = nest.fold.axes, nest.fold.term.args[1 - nest.panels.side]
    assert isinstance(broadcast, ex.Read)
    (offset,), rows = broadcast.index, [axis.name for axis in nest.axes[:-1] if axis.block > 1]
    divided = (d for d in offset.digits if not d.of.variables().isdisjoint(rows))
    distances = [*map(offset.coefficient, rows), *(n for d in divided for n in (d.div, d.mod))]
    if k.block == 1 or not varies(*distances):
        return None
    return (replace(nest, fold=replace(nest.fold, axes=(replace(k, block=1),))),)


def split_digits(nest: Statement, sizes: TileSizes) -> Block | None:
    """Give a fold an axis for each digit of its index, so that its loop need not divide.

    for k < 12:                                    for j < 3:
        folded += a[100*(k // 4) + k % 4]     ->       for k < 4:
                                                           folded += a[100*j + k]
    """
    if isinstance(nest, Loop) or not nest.fold or len(nest.fold.axes) != 1:
        return None
    (axis,) = nest.fold.axes
    whole = variable(axis.name)
    # A panel's digit is the place in a group, which a dot instruction takes whole.
    terms = (e for e in ex.walk([nest.fold.term]) if not _is_interleaved(e))
    offsets = (i for e in terms for i in ex.indices(e))
    digits = {d for index in offsets for d in index.digits if d.of == whole}
    if not digits or axis.extent.terms or axis.name == nest.vector or nest.fold.running:
        return None
    ends = (d.div * d.mod for d in digits if d.mod)
    places = {1, axis.extent.const, *(d.div for d in digits), *ends}
    if varies(*places):
        return None
    cuts = sorted(all_fixed(places))
    if any(outer % inner for inner, outer in pairwise(cuts)) or cuts[-1] != axis.extent.const:
        return None
    if nest.fold.dot and cuts[1] % nest.fold.dot.group:
        return None
    parts = {cut: Axis(f"{axis.name}.by{cut}", Affine(end // cut)) for cut, end in pairwise(cuts)}

    def spelled(div: int, mod: int) -> Affine:
        within = (cut for cut in parts if cut >= div and (not mod or cut < div * mod))
        return combine((variable(parts[cut].name), cut // div) for cut in within)

    nest = replace(nest, prefetches=tuple(p for p in nest.prefetches if p.buffer.role == "weight"))
    known = {d: spelled(fixed(d.div), fixed(d.mod)) for d in digits}
    nest = map_expressions(nest, lambda e: ex.reindex(e, lambda index: index.replacing(known)))
    nest = substitute(nest, {axis.name: spelled(1, 0)})
    assert nest.fold
    *outer, inner = reversed(parts.values())
    block = cuts[1] if cuts[1] < 2 * axis.block else axis.block
    return (replace(nest, fold=replace(nest.fold, axes=(*outer, replace(inner, block=block)))),)


def _is_interleaved(e: ex.Expr) -> bool:
    return isinstance(e, ex.Read) and e.source.interleaved > 1


def prefetch_next_tile(room: int, function: Function, sizes: TileSizes) -> Function | None:
    """A tile of several nests waits for memory in the first, and leaves it idle in the rest. So
    nests of the same shape fetch the next tile's operands, those with most arithmetic first.

    for i < n:                            for i < n:
        a[i] = x[n*tile + i] + 1              a[i] = x[n*tile + i] + 1
    ...                              ->   ...
    for i < n:                            for i < n:
        b[i] = exp(a[i])                      prefetch(x, n*tile + i + n)
                                              b[i] = exp(a[i])

    `room` is the most bytes to fetch of one operand.
    """
    body = list(function.body)
    if not function.grid or len(body) < 2:
        return None
    maps = {n: nest for n, nest in enumerate(body) if isinstance(nest, Nest) and not nest.fold}
    work = {n: sum(map(_work, ex.walk(nest.roots))) for n, nest in maps.items()}
    prefetches: dict[int, list[Prefetch]] = {n: [] for n in maps}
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
                host = max(alike, key=lambda n: (work[n] / (1 + len(prefetches[n])), n))
                prefetches[host].append(Prefetch(buffer, offset.plus(ahead)))
    for n, nest in maps.items():
        body[n] = replace(nest, prefetches=tuple(prefetches[n]))
    return replace(function, body=tuple(body)) if seen else None


def prefetch_between_steps(line: int, function: Function, sizes: TileSizes) -> Function | None:
    """Of steps that are tiled in time, only the first and the last go to memory. So each of
    the others fetches an array: a result's part of this tile, or an operand's of the next."""
    body, grid = list(function.body), function.grid
    nests = [nest for nest in body if isinstance(nest, Nest) and not nest.fold]
    if not grid or len(nests) != len(body) or len(nests) < 3:
        return None
    first, *between, last = nests
    names = [axis.name for axis in last.axes]
    if any([axis.name for axis in n.axes] != names or n.vector != names[-1] for n in nests):
        return None
    wanted = {store.buffer: store.offset for store in last.stores if not store.bypass}
    for read in first.reads:
        (offset,) = read.index
        if read.source.role != "scratch" and (ahead := offset.coefficient(grid[-1].name)):
            wanted.setdefault(read.source, offset.plus(ahead))
    arrays = [(b, offset) for b, offset in wanted.items() if offset.coefficient(names[-1]) == 1]
    for n, (buffer, offset) in enumerate(arrays):
        at = 1 + n * len(between) // len(arrays)
        starts = range(0, nests[at].axes[-1].block, line // buffer.dtype.itemsize)
        more = (Prefetch(buffer, offset.plus(start)) for start in starts)
        nests[at] = replace(nests[at], prefetches=(*nests[at].prefetches, *more))
    return replace(function, body=tuple(nests))


def _work(e: ex.Expr) -> int:
    if not isinstance(e, ex.Apply) or e.function == "cast":
        return 0
    return 1 if FUNCTIONS[e.function].cost in (Cost.SIMPLE, Cost.COMPOUND) else _SLOW_FUNCTION


def cache_split_lines(line: int, nest: Statement, sizes: TileSizes) -> Block | None:
    """A store can bypass the caches only in vectors that are aligned, and that fill their lines.
    Any other goes through them. With lines of 16 elements:

    for i < m:                                         for i < m:
        for j < 20:                               ->       for j < 20:
            y[100*i + j] = ..., past the caches                y[100*i + j] = ...
    """
    if isinstance(nest, Loop):
        return None

    def whole_lines(store: Store) -> bool:
        others = [c for atom, c in store.offset.terms if atom != nest.vector]
        count = max(line, _WIDEST_VECTOR) // store.buffer.dtype.itemsize
        along = nest.vector is not None and store.offset.coefficient(nest.vector) == 1
        if nest.fold and along:  # each block of registers is far in time from the next
            others.append(nest.axes[-1].block)
        return along and all(n % count == 0 for n in (store.offset.const, *others))

    stores = tuple(replace(s, bypass=s.bypass and whole_lines(s)) for s in nest.stores)
    return None if stores == nest.stores else (replace(nest, stores=stores),)

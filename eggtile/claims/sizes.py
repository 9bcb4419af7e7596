"""How large terms are, and the same terms at other sizes.

A rule can be false only at some sizes, as where a count outgrows its dtype. `substituted` takes an
extent for a variable, and gives the terms with another value of it. With 8 for 1000:

    x[1:] - x[:-1], where x is float32[1000]     becomes the same, where x is float32[8]
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.errors import Error
from eggtile.ir import build, dims
from eggtile.ir import tensor as ir
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import FixedShape, IndexMap, index_map, slice_map
from eggtile.ir.sized import Extent, all_fixed, dim_of, fixed, provably, typical, varies
from eggtile.ir.tensor import Tensor

# A sum of so many terms outgrows 8 bits, or the precision of float32 for products of bytes. One of
# LONGEST outgrows 16 bits, or 32 for those products. A count of either wraps to exactly 0.
LONG, LONGEST = 5 * 2**8, 3 * 2**16
_MARGIN = 8  # the most that a slice or padding is taken to add to an extent


def work(roots: Sequence[Tensor]) -> int:
    """What evaluating them costs, in elements. A product counts a 256th of its terms too."""
    total = 0
    for t in postorder(roots, lambda t: t.args):
        total += typical(t.size)
        if isinstance(t.op, ir.Matmul):
            total += typical(t.size * t.args[0].shape[-1]) // 256
    return total


def fold_length(t: Tensor) -> int:
    """The most terms in an element of a reduction, a scan, a product or a scatter. Else 0."""
    match t.op:
        case ir.Reduce(_, axes):
            return math.prod(typical(t.args[0].shape[axis]) for axis in axes)
        case ir.Scan(_, axis):
            return typical(t.shape[axis])
        case ir.Matmul():
            return typical(t.args[0].shape[-1])
        case ir.Scatter():
            return typical(t.args[1].size)
    return 0


def longest_fold(roots: Sequence[Tensor]) -> int:
    return max(map(fold_length, postorder(roots, lambda t: t.args)), default=0)


def substituted(roots: Sequence[Tensor], old: int, new: Extent) -> list[Tensor] | None:
    """Each number near a multiple of `old` is as near that of `new`. None if that is ill-typed."""

    def change(n: Extent) -> Extent:
        if isinstance(n, dims.Dim):
            return dim_of(_renumbered(n, change))
        if isinstance(n, int) and abs(n - (multiple := round(n / old)) * old) <= _MARGIN:
            return n + multiple * (new - old)
        return n

    return _resized(roots, change)


def _renumbered(x: Any, change: Callable[[int], Extent]) -> Any:
    """A polynomial with each number changed, those in the bounds of its local names too."""

    def value(atom: dims.Atom) -> Any:
        match atom:
            case dims.Nearest():
                return dims.nearest(_renumbered(atom.of, change), atom.floating)
            case dims.Quotient(of, by):
                return dims.quotient(_renumbered(of, change), _renumbered(by, change))
            case dims.Local() if atom.most is not None:
                return dims.named(dims.Local(atom, _renumbered(atom.most, change)))
        return dims.named(atom)

    if isinstance(x, int):
        return change(x)
    return sum(change(c) * math.prod(map(value, atoms)) for atoms, c in x.terms)


def at_size(roots: Sequence[Tensor], size: int | None) -> list[Tensor] | None:
    """With each named dimension of this size, or else of its typical one."""

    def change(n: Extent) -> Extent:
        if size is None or not varies(n):
            return typical(n)
        return int(dims.evaluate(dim_of(n), dict.fromkeys(dims.names(dim_of(n)), size)))

    return _resized(roots, change)


def shrunk(roots: Sequence[Tensor], room: int) -> Sequence[Tensor]:
    """With smaller extents, until their `work` is within `room` if it can be. Folds go last."""
    while work(roots) > room:
        order = postorder(roots, lambda t: t.args)
        large = sorted({typical(n) for t in order for n in t.shape if typical(n) > 3 * _MARGIN})
        # Extents that add up to another shrink together, by a factor that they share.
        tried = [n for n in dict.fromkeys([math.gcd(*large), *large]) if n > 3 * _MARGIN]
        options = (substituted(roots, n, max(n // 4, _MARGIN + 2)) for n in tried)
        smaller = [found for found in options if found and work(found) < work(roots)]
        if not smaller:
            break
        roots = max(smaller, key=lambda found: (longest_fold(found), -work(found)))
    return roots


def corner(roots: Sequence[Tensor], apart: bool = False) -> Sequence[Tensor]:
    """Terms for only their first two elements along each axis, or else the roots themselves.

    Each of those elements is computed just as before, so `a @ b` becomes `a[:2] @ b[:, :2]`. With
    `apart`, an array that is read in two such shapes becomes two, which are smaller but unrelated.
    """

    def operands(part: tuple[Tensor, FixedShape]) -> list[tuple[Tensor, FixedShape]]:
        t, shape = part
        return [(a, _needed_of(t, n, shape)) for n, a in enumerate(t.args)]

    wanted = [(t, tuple(min(n, 2) for n in all_fixed(t.shape))) for t in roots]
    parts = postorder(wanted, operands)
    shapes: dict[Tensor, list[FixedShape]] = defaultdict(list)
    for t, shape in parts:
        shapes[t].append(shape)

    @functools.cache
    def array(t: Tensor, shape: FixedShape, name: str) -> Tensor:
        return Tensor(
            ir.Input(name) if isinstance(t.op, ir.Input) else t.op, (), shape, t.dtype, name
        )

    new: dict[tuple[Tensor, FixedShape], Tensor] = {}
    for t, shape in parts:
        if not isinstance(t.op, ir.Input | ir.Constant):
            op = t.op
            if isinstance(op, ir.View):
                op = ir.View(index_map(shape, op.map.offsets, op.map.steps))
            args = tuple(new[part] for part in operands((t, shape)))
            new[t, shape] = Tensor(op, args, shape, t.dtype)
        elif apart:
            new[t, shape] = array(t, shape, t.line + "'" * shapes[t].index(shape))
        else:
            whole = array(t, tuple(map(max, zip(*shapes[t], strict=True))), t.line)
            new[t, shape] = build.view(whole, slice_map(shape, [0] * t.rank, [1] * t.rank))
    return _resized([new[part] for part in wanted], lambda n: n) or roots


def _needed_of(t: Tensor, operand: int, shape: FixedShape) -> FixedShape:
    """The corner of that operand which a corner of `t` with this shape reads."""
    whole = all_fixed(t.args[operand].shape)
    match t.op:
        case ir.Map() | ir.Cast():
            folded: Sequence[int] = ()
        case ir.Reduce(_, axes):
            folded = axes
        case ir.Matmul():
            folded = [len(whole) - 1 - operand]
        case ir.View(IndexMap(_, offsets, steps)):
            sweeps = [
                sum(max(0, fixed(s)) * (n - 1) for s, n in zip(row, shape, strict=True))
                for row in steps
            ]
            return tuple(fixed(a) + n + 1 for a, n in zip(offsets, sweeps, strict=True))
        case _:
            return whole
    aligned = shape[len(shape) - len(whole) :]
    return tuple(n if a in folded else min(n, aligned[a]) for a, n in enumerate(whole))


def _resized(roots: Sequence[Tensor], change: Callable[[Extent], Extent]) -> list[Tensor] | None:
    """With each extent, offset and step changed, unless those then do not fit together."""

    def changed(numbers: Sequence[Extent]) -> tuple[Extent, ...]:
        return tuple(map(change, numbers))

    def local(name: dims.Local) -> dims.Local:
        return name if name.most is None else dims.Local(name, dim_of(change(name.most)))

    def operation(op: ir.Op) -> ir.Op:
        match op:
            case ir.View(IndexMap(shape, offsets, steps)):
                rows = [changed(row) for row in steps]
                return ir.View(index_map(changed(shape), changed(offsets), rows))
            case ir.Update(starts, steps):
                return ir.Update(changed(starts), steps)
            case ir.Size(extent):
                return ir.Size(change(extent))
            case ir.Loop(counter, trips) if trips is not None:
                return ir.Loop(local(counter), change(trips))
            case ir.Bind(name):
                return ir.Bind(local(name))
        return op

    new: dict[Tensor, Tensor] = {}
    for t in postorder(roots, lambda t: t.args):
        op, shape = operation(t.op), changed(t.shape)
        if not all(provably(0 if dims.local_names(dim_of(n)) else 1, n) for n in shape):
            return None
        if isinstance(op, ir.Constant):
            if varies(*shape):
                return None
            op = ir.Constant(np.broadcast_to(t.dtype.type(0), all_fixed(shape)))
        new[t] = replace(t, op=op, args=tuple(new[a] for a in t.args), shape=shape)
        try:
            if not _suits_its_operands(new[t]):
                return None
        except Error:
            return None
    return [new[t] for t in roots]


def _suits_its_operands(t: Tensor) -> bool:
    row: list[Any] = [t.op, *t.args]
    match row:
        case (ir.Loop(counter, trips), *_):
            return counter.most is None or bool(trips == counter.most + 1)
        case (ir.Map() | ir.Cast() | ir.Scan(), *args):
            return t.shape == build.broadcast_shapes(*(a.shape for a in args))
        case ir.Reduce(function, axes), x:
            return t.shape == build.reduce(function, x, axes).shape
        case ir.Matmul(), a, b:
            return t.shape == build.matmul(a, b).shape
        case ir.View(map), x:
            return t.shape == map.shape and map.fits(x.shape)
        case ir.Reshape(), x:
            return bool(t.size == x.size)
        case ir.Update(starts, steps), base, value:
            spans = zip(starts, steps, value.shape, base.shape, strict=True)
            fits = (provably(0, a) and provably(a + s * (n - 1), m - 1) for a, s, n, m in spans)
            return t.shape == base.shape and all(fits)
        case ir.Gather(axis), source, indices:
            return t.shape == build.gather(source, indices, axis).shape
        case ir.Scatter(_, axis), base, indices, values:
            return (t.shape, values.shape) == (base.shape, build.gather(base, indices, axis).shape)
        case (ir.CustomCall() as call, *args):
            return not any(a.varies for a in args) and t.shape == build.call(call, args).shape
    return True

"""Extents that a model needs to be equal, though it names them apart.

Models leave it unsaid that `total` is `past + seq`, or that two unnamed axes are one. Where such
extents meet, the import starts again with one name less, and a call checks the relation. Where
data decides an extent, the running program checks it, or broadcasts it if it is 1.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, located
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.onnx.decided import clamped, demand
from eggtile.frontends.onnx.known import of_size
from eggtile.frontends.requirements import require
from eggtile.ir import build
from eggtile.ir.dims import Dim, Polynomial, local_names, named, names, quotients
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import provably


class RelationFound(Exception):
    """Starts the import again. Any one of these names can be replaced by its expression."""

    def __init__(self, solutions: dict[str, Polynomial]) -> None:
        self.solutions = solutions


def relate(a: Any, b: Any) -> None:
    """Raise `RelationFound` if a == b can be solved for a name."""
    if not isinstance(gap := a - b, Dim) or local_names(gap):
        return
    solutions = {}
    for name in sorted(names(gap)):
        if factor := dict(gap.terms).get((name,)):
            rest = factor * named(name) - gap
            terms = rest.terms if isinstance(rest, Dim) else [((), rest)]
            whole = name not in names(rest) and all(c % factor == 0 for _, c in terms)
            if whole and all(c * factor >= 0 for atoms, c in terms if atoms or len(terms) == 1):
                solutions[name] = rest // factor
    if solutions:
        raise RelationFound(solutions)


def relate_reshape(old: Sequence[Any], new: Sequence[Any]) -> None:
    if -1 in new or math.prod(old) == math.prod(new):
        return
    ours, theirs = list(old), []
    for n in new:
        if n in ours:
            ours.remove(n)
        else:
            theirs.append(n)
    relate(math.prod(ours), math.prod(theirs))
    pairs = [[n for n in side if isinstance(n, Dim)] for side in (ours, theirs)]
    rests = {math.prod(n for n in side if not isinstance(n, Dim)) for side in (ours, theirs)}
    if len(pairs[0]) == len(pairs[1]) and len(rests) == 1:
        for a, b in zip(*pairs, strict=True):
            relate(a, b)


def conformed(x: Any, axis: int, n: Any) -> Any:
    """`x`, with `n` for the extent of an axis, which it has to be."""
    if (old := x._shape[axis]) == n:
        return x
    if not isinstance(old - n, Dim):
        raise InvalidValue(located(f"axis {axis} of the shape {x._shape} should be {n} long"))
    if local_names(old - n):
        demand(of_size(old) == of_size(n), f"the extents on axis {axis} have to be equal")
        return _resized(x, axis, n)
    relate(old, n)
    for low, high in (old, n), (n, old):
        require(low, high, "value", f"the extents {old} and {n} have to be equal")
    return leading(x, axis, n)


def leading(x: Any, axis: int, n: Any) -> Any:
    """The first `n` along an axis, which must have as many."""
    shape = [*x._shape]
    shape[axis] = n
    return new_array(build.view(read(x), slice_map(tuple(shape), [0] * x.ndim, [1] * x.ndim)))


def _resized(x: Any, axis: int, n: Any) -> Any:
    """Cut or padded, since kernels may run before their check has failed."""
    if provably(n, old := x._shape[axis]):
        return leading(x, axis, n)
    kept = old if provably(old, n) else clamped(np.minimum(of_size(old), of_size(n)), n)
    shape = [*x._shape]
    shape[axis] = n
    ground = build.full(tuple(shape), 0, x.dtype)
    return new_array(build.update(ground, read(leading(x, axis, kept)), [0] * x.ndim))


def simplest(extents: Sequence[Any]) -> Any:
    return min(extents, key=lambda n: (isinstance(n, Dim), len(local_names(n)), len(quotients(n))))


def aligned(*arrays: Any, skip: int = 0) -> list[Any]:
    """The arrays, ready to broadcast on all but their last `skip` axes."""
    made = list(arrays)
    for axis in range(-max(x.ndim for x in made), -skip):
        long = [i for i, x in enumerate(made) if x.ndim >= -axis and x._shape[axis] != 1]
        extents = [made[i]._shape[axis] for i in long]
        if any(isinstance(n, Dim) for n in extents):
            n = _broadcast(extents)
            for i in long:
                made[i] = _stretched(made[i], axis, n)
    return made


def _broadcast(extents: Sequence[Any]) -> Any:
    """Only an extent that data decides is allowed to turn out to be 1."""
    first, *others = dict.fromkeys(extents)
    if not (others and all(map(local_names, extents))):
        return simplest(extents)
    n = of_size(first)
    for other in others:
        n = np.where(n == 1, of_size(other), n)
    return clamped(n)


def _stretched(x: Any, axis: int, n: Any) -> Any:
    if (old := x._shape[axis]) == n or not local_names(old):
        return conformed(x, axis, n)
    is_single = of_size(old) == 1
    demand(is_single | (of_size(old) == of_size(n)), f"the extents on axis {axis} do not broadcast")
    return np.where(is_single, _resized(x, axis, 1), _resized(x, axis, n))

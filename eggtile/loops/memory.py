"""Lifting never makes memory grow with a loop's count.

A lifted loop may have tensors far larger than anything that it reads or writes: the forces between
n bodies are n * n. That is harmless while fusion only passes through them. So where there is one,
the kernels are planned, and the loop is lifted only if none of them stores it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from eggtile.errors import written_at
from eggtile.extract.plan import Planner
from eggtile.ir import build, dims
from eggtile.ir import tensor as ir
from eggtile.ir.broadcasts import spread_out
from eggtile.ir.control import LoopParts
from eggtile.ir.graph import Graph, postorder, resized
from eggtile.ir.signature import Donated
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor
from eggtile.ir.weights import from_constant_arrays
from eggtile.loops.workspace import Workspace, rebuilt

# The search for the kernels of a graph with no control, which may write in place where that pays.
# The bool says that it is steps that are tiled in time.
Plans: TypeAlias = Callable[[Graph, Donated, bool], Planner]

_ORDER = 4  # times the bytes of a loop's inputs and results, that an intermediate may have
_SMALL = 32_768  # bytes that any may have
_GROWN = 2**20  # times its typical size, at which each named dimension is tried too


def oversized(
    space: Workspace, loop: LoopParts, roots: Sequence[Tensor], plans: Plans
) -> Tensor | None:
    """A tensor that lifting has made, that is too large, and that would be stored."""

    def is_made(t: Tensor) -> bool:
        return t not in space.written

    is_inside = space.within(loop.counter)
    body = space.cone([loop.body], is_inside)
    read = {build.viewed(t) for t in body if not is_inside(t) and not _is_generated(t)}
    own = [t for t in body if is_inside(t) and not isinstance(t.op, ir.View | ir.Carried)]
    limits = []
    for scale in (1, _GROWN):
        sizes = [_bytes(space, t, scale) for t in (*read, *loop.firsts)]
        largest = max((_bytes(space, t, scale) for t in own), default=0)
        limits.append((scale, max(_SMALL, largest, _ORDER * sum(sizes))))

    def is_large(t: Tensor) -> bool:
        return any(_bytes(space, t, scale) > limit for scale, limit in limits)

    made = [t for t in space.cone(roots, is_made) if is_made(t)]
    large = [t for t in made if t.args and not isinstance(t.op, ir.View) and is_large(t)]
    if not large:
        return None
    folded = from_constant_arrays(postorder(large, lambda t: t.args))
    pairs = ((t, build.viewed(a)) for t in made for a in t.args)
    hoisted = {a for t, a in pairs if space.loops(a) < space.loops(t)} - spread_out(made)
    for t in large:  # NumPy computes a weight whole, and a scan's scratch has all of its axis
        if t in folded or t in hoisted or isinstance(t.op, ir.Scan):
            return t
    sides = [t.args[0] for t in made if isinstance(t.op, ir.If | ir.Scope | ir.Bind)]
    graph, origins = plain(space, [*roots, *sides], is_made)
    for placed in plans(graph, (), False).groups:
        for t in placed.group.results:
            if is_made(origin := origins[int(t.line)]) and is_large(origin):
                return origin
    return None


def _is_generated(t: Tensor) -> bool:
    return isinstance(build.viewed(t).op, ir.Iota)


def _bytes(space: Workspace, t: Tensor, scale: int) -> float:
    """At most, at the typical sizes times `scale`."""
    if (most := dims.greatest(dim_of(t.nbytes))) is None:
        return math.inf if t not in space.written else 0
    sizes = {name: scale * space.typical(dims.named(name)) for name in dims.names(most)}
    return float(dims.evaluate(most, sizes))


def plain(
    space: Workspace, roots: Sequence[Tensor], inside: Callable[[Tensor], bool]
) -> tuple[Graph, list[Tensor]]:
    """The part that is inside, as a graph at typical sizes, for a planner to price. The line of
    each of its tensors is the position, in the second result, of the one that it stands for."""

    def is_cut(t: Tensor) -> bool:
        is_free = isinstance(t.op, ir.Scalar | ir.Iota | ir.Size | ir.Blank | ir.View)
        return isinstance(t.op, ir.Control | ir.Constant | ir.Input) or not (inside(t) or is_free)

    order = postorder(roots, lambda t: () if is_cut(t) else t.args)
    new: dict[Tensor, Tensor] = {}
    for n, t in enumerate(order):
        sized = resized(t, space.typical)
        with written_at(str(n)):
            if is_cut(t):
                new[t] = build.input_(str(n), sized.shape, t.dtype)
            else:
                made = rebuilt(sized, [new[a] for a in t.args])
                new[t] = made if made.args or t.args else replace(made, line=str(n))
    inputs = [new[t] for t in order if is_cut(t)]
    outputs = dict.fromkeys(new[t] for t in roots if not is_cut(t))
    return Graph.of(inputs, [*outputs]), order

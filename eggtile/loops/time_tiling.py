"""`(Unrolled k trips)`: a few steps to a trip, so that fusion can take a tile through them all.

    for i in range(n):              for j in range(n // 4):
        u = step(u, i)                  u = step(step(step(step(u, 4 * j), 4 * j + 1), ...))
                                    for r in range(n % 4):
                                        u = step(u, n // 4 * 4 + r)

Nothing here knows of halos. Fusion stages each step for a tile, a little wider than the next, so
the arrays pass through memory once for all four. Whether it will is a question for the planner, so
the price of an offer is that of its kernels.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from eggtile.errors import written_at
from eggtile.ir import build, control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.control import LoopParts, loop_parts, scope_parts
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import BOOL
from eggtile.ir.tensor import Tensor
from eggtile.loops.bodies import Body
from eggtile.loops.memory import Plans, plain
from eggtile.loops.workspace import Workspace

_MOST_OPERATIONS = 120  # in a trip, which takes time to plan and must fit in one kernel
_SLIGHT = 0.25  # of the largest carried array, below which a tensor has no say in the tiling


class Tiled(NamedTuple):
    steps: int
    loops: tuple[Tensor, ...]  # the results of the last are those of the loop as written
    share: float  # of the time of one step at a time, that it is predicted to take


def stepped_bytes(space: Workspace, loop: LoopParts, body: Body) -> int:
    """Of the carried arrays that each trip makes anew, each element from a few near it. It is 0 if
    a trip does anything that would keep its tiles from going on alone, as a sum over them would."""
    statements = scope_parts(loop.body).statements
    if body.stuck or body.checks or any(isinstance(s.op, ir.If) for s in statements):
        return 0
    is_inside = space.within(loop.counter)
    least = _SLIGHT * max((space.typical(c.size) for c in loop.carried), default=0)
    cone = [t for t in space.cone(body.nexts, is_inside) if is_inside(t)]
    for t in cone:
        is_large = any(space.typical(x.size) >= least for x in t.args)
        is_window = isinstance(t.op, ir.Reduce) and space.typical(t.size) >= least
        is_local = isinstance(t.op, ir.Map | ir.Cast | ir.View | ir.Update) or is_window
        if (is_large and not is_local) or any(space.moves(n, loop.counter) for n in t.shape):
            return 0

    def is_remade(t: Tensor) -> bool:
        while isinstance(t.op, ir.Update) and space.typical(t.args[1].size) < least:
            t = t.args[0]
        return space.typical(t.size) >= least and not isinstance(t.op, ir.Carried)

    remade = {c for c, t in zip(loop.carried, body.nexts, strict=True) if is_remade(t)}
    kept = {c for c, t in zip(loop.carried, body.nexts, strict=True) if t in remade}
    if len({c.shape for c in remade}) > 1:  # only results of one shape share a kernel
        return 0
    return sum(space.typical(c.nbytes) for c in remade | kept)


def is_pointwise(space: Workspace, loop: LoopParts, body: Body) -> bool:
    """Whether no step needs a halo."""
    is_inside = space.within(loop.counter)
    cone = (t for t in space.cone(body.nexts, is_inside) if is_inside(t) and t.shape)
    return all(isinstance(t.op, ir.Map | ir.Cast | ir.Carried) for t in cone)


def tiled(
    space: Workspace,
    statement: Tensor,
    nexts: Sequence[Tensor],
    trips: Polynomial,
    offered: Collection[int],
    plans: Plans,
) -> Tiled | None:
    """The cheapest of the numbers of steps on offer. A price takes a plan, so only two are
    priced: the one that makes the fewest passes through memory, and one with half its halo."""
    loop, count = loop_parts(statement), space.typical(trips)
    is_inside = space.within(loop.counter)
    operations = sum(bool(t.args) for t in space.cone(nexts, is_inside) if is_inside(t))
    fitting = [k for k in offered if k * operations <= _MOST_OPERATIONS and k <= count]
    if not fitting:
        return None

    def passes(steps: int) -> float:
        left = count % steps if isinstance(trips, int) else (steps - 1) / 2
        return count // steps + left

    def unrolled(steps: int) -> Tiled:
        with written_at(statement.line):
            loops = [_repeated(space, loop, nexts, loop.firsts, trips // steps, steps, 0)]
            if left := trips % steps:
                firsts = [*map(space.interned, control.results(loops[0]))]
                loops.append(_repeated(space, loop, nexts, firsts, left, 1, trips - left))
        main = loop_parts(loops[0])
        whole = plans(plain(space, main.nexts, space.within(main.counter))[0], (), True).seconds
        total = whole * (count // steps) + single * (passes(steps) - count // steps)
        return Tiled(steps, tuple(loops), total / (single * count))

    single = _seconds_of_one(space, loop, nexts, plans)
    most = min(fitting, key=passes)
    fewer = min((k for k in fitting if 2 * k <= most + 1), key=passes, default=most)
    return min(map(unrolled, {most, fewer}), key=lambda found: found.share)


def _seconds_of_one(
    space: Workspace, loop: LoopParts, nexts: Sequence[Tensor], plans: Plans
) -> float:
    """One step may write its arrays in place, which tiles with halos cannot."""
    graph, origins = plain(space, nexts, space.within(loop.counter))
    inputs = {origins[int(t.line)]: n for n, t in enumerate(graph.inputs)}
    outputs = {origins[int(t.line)]: n for n, t in enumerate(graph.outputs)}
    pairs = zip(nexts, loop.carried, strict=True)
    donated = {outputs[t]: inputs[c] for t, c in pairs if t in outputs and c in inputs}
    return plans(graph, tuple(sorted(donated.items())), False).seconds


def _repeated(
    space: Workspace,
    loop: LoopParts,
    nexts: Sequence[Tensor],
    firsts: Sequence[Tensor],
    trips: Polynomial,
    steps: int,
    start: Polynomial,
) -> Tensor:
    """A loop, each of whose trips takes so many steps of the written one, from `start` on."""
    counter, is_inside = space.counter(loop.counter, trips), space.within(loop.counter)
    carried = [space.interned(control.carried(counter, n, t)) for n, t in enumerate(firsts)]
    values = carried
    for step in range(steps):
        now: Mapping[Tensor, Tensor] = dict(zip(loop.carried, values, strict=True))
        index = {str(loop.counter): start + steps * dims.named(counter) + step}
        values = space.rewritten(nexts, is_inside, now.get, index, again=False)
    always = build.scalar(True, BOOL)
    body = control.scope(space.fresh("body"), [always, *values])
    parts = LoopParts(counter, trips, always, tuple(firsts), tuple(carried), body)
    return space.stated(control.loop(parts))

"""Whether a loop that can be rolled had better be unrolled."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.functions.integers import may_overflow, reach
from eggtile.frontends.statements import is_inside, needs
from eggtile.ir import control, dims
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local
from eggtile.ir.graph import postorder
from eggtile.ir.sized import dim_of, typical
from eggtile.ir.tensor import Tensor

_SHORT = 256  # operations, in all trips
_FEW = 8  # trips
_LARGE = 1024  # elements, from which fusing the trips of a short loop saves a pass over memory
_QUICK = 3e7  # elements that NumPy gets through in a moment, with each operation as so many:
_PER_OPERATION = 200


class Body(NamedTuple):
    """The arguments of `stated_loop`."""

    counter: Local
    firsts: Sequence[Tensor]
    carried: Sequence[Tensor]
    proceed: Tensor
    nexts: Sequence[Tensor]
    statements: Sequence[Tensor]


def against_rolling(body: Body, operations: int, first_growing: int) -> str:
    """The reason, if there is one. The trace's `growing` ints from that number on are its own."""
    trace, counter = current(), body.counter
    tensors = postorder([*body.firsts, body.proceed, *body.nexts, *body.statements], needs)
    if not isinstance(counter.most, int):
        return ""
    trips = counter.most + 1
    if _is_known(tensors, counter) and trips * _work(tensors, counter) < _QUICK:
        return "it reads no input, so it ran as the function was traced"
    if any(isinstance(t.op, ir.Loop) and is_inside(t.op.counter, counter) for t in tensors):
        return ""
    for name, args in trace.loops.growing[first_growing:]:
        if _compounds(name, args, body) and trace.operations + trips * operations < trace.budget:
            return "a Python int in it may outgrow 64 bits"
    if any(isinstance(t.op, ir.Library) for t in body.statements):
        return ""  # its trips could not be fused
    is_short = trips * operations <= _SHORT and isinstance(body.proceed.op, ir.Scalar)
    writes = (t for t in tensors if isinstance(t.op, ir.Update))
    if trips > _FEW and any(counter in control.local_names(t) for t in writes):
        return ""  # its trips fill an array, and a rule may lift them all at once
    return "it is short" if is_short and _largest_work(tensors, body) >= _LARGE else ""


def _is_work(t: Tensor) -> bool:
    return isinstance(t.op, ir.Map | ir.Reduce | ir.Scan | ir.Matmul)


def _largest_work(tensors: Sequence[Tensor], body: Body) -> int:
    """The size of the largest tensor that each trip computes."""
    varying = set(body.carried)
    for t in tensors:
        if body.counter in control.local_names(t) or not varying.isdisjoint(t.args):
            varying.add(t)
    return max((typical(t.size) for t in varying if _is_work(t)), default=0)


def _is_known(tensors: Sequence[Tensor], counter: Local) -> bool:
    for t in tensors:
        names = {name for n in t.extents for name in dims.names(dim_of(n))}
        names |= {t.op.loop} if isinstance(t.op, ir.Carried) else set()
        is_own = all("#" in n and is_inside(n, counter) for n in names)
        if isinstance(t.op, ir.Input | ir.Library) or not is_own:
            return False
    return True


def _work(tensors: Sequence[Tensor], counter: Local) -> float:
    """Of one trip, at most, if every inner loop were around all of it."""
    inner = [t.op.trips for t in tensors if isinstance(t.op, ir.Loop)]
    trips = math.prod(64 if n is None else max(1, typical(n)) for n in inner)
    return trips * sum(max(_PER_OPERATION, typical(t.size)) for t in tensors if _is_work(t))


def _compounds(name: str, args: Sequence[Tensor], body: Body) -> bool:
    """Whether an operation on ints, that no input has a part in, could double one at each trip."""
    firsts = dict(zip(body.carried, body.firsts, strict=True))
    cones = [postorder([x], lambda t: [firsts[t]] if t in firsts else needs(t)) for x in args]
    if any(isinstance(t.op, ir.Input | ir.Library) for cone in cones for t in cone):
        return False
    nexts = dict(zip(body.carried, body.nexts, strict=True))
    reaches = (max(reach(firsts[x]), reach(nexts[x])) if x in firsts else reach(x) for x in args)
    if not may_overflow(name, *reaches):  # as where each trip takes a remainder
        return False
    carried = [any(isinstance(t.op, ir.Carried) for t in cone) for cone in cones]
    return all(carried) or name not in ("add", "subtract")

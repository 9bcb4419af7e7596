"""Which factors can be copied ahead of the stream, into a ring of *slots* in shared memory.

It takes the stage of one factor, and says whether a copy can fill it. In `a @ b` both can be
copied; in `exp(a) @ b` only b can, as a copy computes nothing. Threads start such copies themselves
(cp.async), or the hardware fetches a whole *box*: a rectangle of a matrix that a *tensor map*
describes (TMA).
"""

from eggtile.extract.gpu import constants, reads
from eggtile.extract.schedule import Body, Factor, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import variable
from eggtile.ir.sized import fixed, typical, varies
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import MMA_DEPTH, PANEL, VECTOR_BYTES


def _load(stage: Stage) -> ex.Read:
    (load,) = stage.values
    assert isinstance(load, ex.Read)
    return load


def copy_width(stage: Stage, factor: Factor, body: Body) -> int:
    """How many elements of a factor that is a mere load can be copied at once."""
    at, most = reads.offset(_load(stage)), VECTOR_BYTES // factor.dtype.itemsize
    return reads.width(at, factor.inner, stage.kept[factor.inner], body.loops, most)


def copies_ahead(stage: Stage, factor: Factor, body: Body) -> bool:
    (load,) = stage.values
    if not (stage.streaming and isinstance(load, ex.Read) and isinstance(load.source, Tensor)):
        return False
    plain = not load.args and load.source.dtype == factor.dtype
    return plain and copy_width(stage, factor, body) * factor.dtype.itemsize >= constants.WORD


def is_box(stage: Stage, factor: Factor, outer: str, body: Body) -> bool:
    """Whether the factor is a box of its tensor, seen as one matrix with `outer` down it.

    A box has zeros only past that matrix's edge. So unless the contracted axis ends there, boxes
    must divide it, and it must leave them a useful depth."""
    load = _load(stage)
    at, size = reads.offset(load), load.source.size
    pitch, wide = at.coefficient(outer), copy_width(stage, factor, body) * 2 == VECTOR_BYTES
    if (
        not wide
        or at.digits
        or not (isinstance(pitch, int) and PANEL <= pitch < constants.MAP_LIMIT)
    ):
        return False
    # Named rows could pass the limit only in a tensor of 256 GiB or more.
    if size % pitch or typical(size) >= pitch * constants.MAP_LIMIT:
        return False
    if any(span.loop and span.scale != 1 for span in stage.kept.values()):
        return False
    if varies(*(span.hi - span.lo for span in stage.kept.values())):
        return False
    ranges = {name: span.bounds(body.loops) for name, span in stage.kept.items()}
    least, most = at.divided(pitch)[1].bounds(ranges)
    if varies(least, most) or fixed(least) < 0 or fixed(most) >= pitch:
        return False
    first, last = ranges[factor.contracted]
    useful = PANEL if stage.kept[factor.contracted].loop else MMA_DEPTH
    return (last + 1 - first) % useful == 0 or ends_at_edge(stage, factor, outer, body)


def ends_at_edge(stage: Stage, factor: Factor, outer: str, body: Body) -> bool:
    """Whether a box's matrix ends where the contracted axis does."""
    load, k = _load(stage), factor.contracted
    at = reads.offset(load)
    pitch = at.coefficient(outer)
    rows, columns = at.divided(pitch)
    index, extent = (columns, pitch) if factor.inner == k else (rows, load.source.size // pitch)
    last = stage.kept[k].bounds(body.loops)[1]
    return index == variable(k).plus(extent - 1 - last)

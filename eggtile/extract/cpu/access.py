"""How a stage's loop nest walks memory.

It takes a `Stage` and the kernel's vector loop. It gives the stage's *vector variable*, which lies
along the lanes, and an `Access` for each load and store. An access's *pace* is the number of
elements from one lane to the next. With j along the lanes, and 100 columns in x:

    x[i, j]       1       one load
    x[i, 0]       0       one load, broadcast
    x[j, i]       100     a load for each lane
    x[i, k[j]]    None    an address and a load for each lane
"""

from functools import lru_cache
from typing import Literal, NamedTuple

from eggtile.extract.cpu import constants
from eggtile.extract.schedule import Body, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine, address, variable
from eggtile.ir.dtypes import carrier
from eggtile.ir.indexmap import Shape, row_major
from eggtile.ir.sized import Extent, typical
from eggtile.ir.tensor import Weight


class Access(NamedTuple):
    """All that the cost of a load or store depends on."""

    place: Literal["scratch", "memory", "store"]
    offset: Affine  # in elements, less its constant
    variables: frozenset[str]
    pace: int | None  # elements from one lane to the next, if that is fixed
    itemsize: int
    tested: bool  # whether it is guarded or looked up
    matrix: frozenset[str] = frozenset()  # of a weight, the variables that walk its last two axes

    def stride(self, name: str) -> int:
        """Bytes from one step of a variable to the next."""
        return abs(typical(self.offset.coefficient(name))) * self.itemsize


def vector_variable(stage: Stage, body: Body, vector_loop: int, lanes: int) -> str | None:
    """The stage's variable that lies along the lanes: the vector loop's, or else the last."""
    spans = {name: span for name, span in stage.spans.items() if not span.single}
    if stage.kind == "scan":
        spans = {name: span for name, span in spans.items() if name not in stage.reduced}
    if not spans:
        return None
    last = max(spans, key=lambda name: (int(name[1:]), name in stage.kept))
    if stage.product and stage.term:
        last = max(spans, key=lambda name: (name in stage.kept, int(name[1:])))
        # With few rows or columns, turning the large factor would cost more than the product.
        rows, columns = map(typical, stage.product.shape[-2:])
        large = stage.term.args[1 if rows <= columns else 0]
        if (
            min(rows, columns) <= constants.THIN_PRODUCT
            and isinstance(large, ex.Read)
            and large.index
        ):
            for name in large.index[-1].variables() & spans.keys():
                lo, hi = spans[name].bounds(body.loops)
                if large.index[-1].terms == variable(name).terms and typical(hi - lo) + 1 >= lanes:
                    last = name
    if stage is body.stages[-1] and not stage.reduced:  # results are written a line at a time
        lo, hi = spans[last].bounds(body.loops)
        if typical(hi - lo) + 1 >= lanes:
            return last
    if not vector_loop:
        return last
    return next((name for name, span in spans.items() if span.loop == vector_loop), last)


def scratch_order(stage: Stage, vector: str | None) -> list[str]:
    """The axes of the stage's scratch, from the outside in."""
    return sorted(stage.kept, key=lambda name: name == vector)


class Accesses:
    """Describes a body's accesses. Each stage's store comes before the reads of it."""

    def __init__(self, body: Body) -> None:
        self._last = body.stages[-1]
        self._strides: dict[Stage, Shape] = {}

    def store(self, stage: Stage, vector: str | None, lanes: int) -> Access:
        strides: dict[str, Extent] = {}
        stride: Extent = 1
        for name in reversed(scratch_order(stage, vector)):
            span = stage.kept[name]
            strides[name] = stride
            stride *= constants.UNKNOWN_STEP if span.loop else span.hi - span.lo + 1
        own = tuple([strides[name] for name in stage.kept])
        self._strides[stage] = row_major(stage.tensor.shape) if stage is self._last else own
        index = tuple([ZERO if span.single else variable(n) for n, span in stage.kept.items()])
        offset, variables, pace = _walk(index, self._strides[stage], vector, lanes)
        if vector in stage.ordered:
            pace = None
        itemsize = stage.tensor.dtype.itemsize
        return Access("store", offset, variables, pace, itemsize, tested=bool(stage.scatter))

    def read(self, read: ex.Read, vector: str | None, lanes: int) -> Access:
        source, index = read.source, read.index
        if isinstance(source, Stage):
            offset, variables, pace = _walk(index, self._strides[source], vector, lanes)
            itemsize = carrier(source.tensor.dtype).itemsize
            return Access("scratch", offset, variables, pace, itemsize, tested=False)
        offset, variables, pace = _walk(index, _row_major(source.shape), vector, lanes)
        if read.lookup is not None:
            variables |= ex.variables(read.args[-1])
            pace = None if vector in ex.variables(read.args[-1]) else pace
        tested = bool(read.args)
        matrix = _matrix(index) if isinstance(source.op, Weight) and not tested else frozenset()
        return Access("memory", offset, variables, pace, source.dtype.itemsize, tested, matrix)


def _matrix(index: tuple[Affine, ...]) -> frozenset[str]:
    """The variables of the last two axes, if each is all of its axis's index and in no other."""
    names = [name for i in index for name in i.variables()]
    own = [variable(name) for name in names[-2:] if names.count(name) == 1]
    return frozenset(names[-2:] if len(own) == 2 and tuple(own) == index[-2:] else ())


_row_major = lru_cache(1024)(row_major)


@lru_cache(4096)
def _walk(
    index: tuple[Affine, ...], strides: Shape, vector: str | None, lanes: int
) -> tuple[Affine, frozenset[str], int | None]:
    """An access's offset, variables and pace."""
    offset = address(index, strides)
    pace = offset.pace(vector, lanes) if vector else 0
    usual = None if pace is None else typical(pace)
    return Affine(0, offset.terms), frozenset(offset.variables()), usual

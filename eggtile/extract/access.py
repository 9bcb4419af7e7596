"""How a stage's loop nest touches memory, once its vector axis is known."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from eggtile.extract.schedule import Body, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine, address, variable
from eggtile.ir.indexmap import Shape, row_major


@dataclass(frozen=True)
class Access:
    offset: Affine  # in elements, with scratch laid out as if its spans were long
    variables: frozenset[str]
    read: ex.Read | None  # None for a store


@lru_cache(4096)
def memory_offset(index: tuple[Affine, ...], shape: Shape) -> Affine:
    return address(index, row_major(shape))


def vector_variable(stage: Stage, body: Body, vector_loop: int, lanes: int) -> str | None:
    """The stage's variable that lies along the lanes: the vector loop's, or else the last."""
    spans = {name: span for name, span in stage.spans.items() if not span.single}
    if stage.kind == "scan":
        spans = {name: span for name, span in spans.items() if name not in stage.reduced}
    if not spans:
        return None
    last = max(spans, key=lambda name: (int(name[1:]), name in stage.kept))
    if stage.product:  # along the columns, unless there is only one
        last = max(spans, key=lambda name: (name in stage.kept, int(name[1:])))
        if stage.product.shape[-1] == 1:
            last = next(iter(stage.reduced))
    if stage is body.stages[-1] and not stage.reduced:  # results are written a line at a time
        lo, hi = spans[last].bounds(body.loops)
        if hi - lo + 1 >= lanes:
            return last
    return next((name for name, span in spans.items() if span.loop == vector_loop != 0), last)


def scratch_order(stage: Stage, vector: str | None) -> list[str]:
    """The axes of the stage's scratch, from the outside in."""
    return sorted(stage.kept, key=lambda name: name == vector)


def scratch_strides(stage: Stage, vector: str | None) -> list[int]:
    """Strides that tell which axes are contiguous, before the steps are known."""
    strides, stride = {}, 1
    for name in reversed(scratch_order(stage, vector)):
        span = stage.kept[name]
        strides[name] = stride
        stride *= 80 if span.loop else span.hi - span.lo + 1
    return [strides[name] for name in stage.kept]


def read_access(read: ex.Read, strides: Mapping[Stage, list[int]]) -> Access:
    if isinstance(read.source, Stage):
        offset = address(read.index, strides[read.source])
    else:
        offset = memory_offset(read.index, read.source.shape)
    return Access(offset, frozenset(offset.variables()), read)


def store_access(stage: Stage, strides: Mapping[Stage, list[int]]) -> Access:
    names = tuple(Affine() if span.single else variable(n) for n, span in stage.kept.items())
    if stage in strides:
        offset = address(names, strides[stage])
    else:
        offset = memory_offset(names, stage.tensor.shape)
    return Access(offset, frozenset(offset.variables()), None)

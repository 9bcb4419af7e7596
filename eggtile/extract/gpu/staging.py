"""The stages that a GPU adds to a body: a product's factors, and loads that are read twice.

Both are rewrites of a body into a new one. Which of them runs is the cost model's choice.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eggtile.extract.gpu import copies, reads
from eggtile.extract.schedule import Body, Factor, Span, Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import variable
from eggtile.ir.build import narrow_source
from eggtile.ir.dtypes import BFLOAT16, FLOAT32, HALVES, DType, carrier
from eggtile.ir.expr import Expr
from eggtile.ir.graph import postorder
from eggtile.ir.offers import Offer, Operand, Pipeline, Shared, Space, TensorCopy, Thirds
from eggtile.ir.regions import STREAM
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import MMA_DEPTH, VECTOR_BYTES, Instruction


class Product(NamedTuple):
    """A product whose term is its staged left factor, which has the rows, times its right."""

    row: str
    column: str
    contracted: str
    instruction: Instruction
    factors: tuple[Stage, Stage]


@dataclass
class Staged:
    body: Body
    products: dict[Stage, Product] = field(default_factory=dict)
    factors: dict[Stage, Factor] = field(default_factory=dict)
    fragments: dict[Stage, bool] = field(default_factory=dict)
    """The left factors that stay in registers, and whether each is made from another product."""
    boxes: dict[Stage, bool] = field(default_factory=dict)
    """The factors that tensor maps fetch, and whether zeros follow each one's contracted axis."""
    offers: list[Offer] = field(default_factory=list)
    rings: list[Pipeline] = field(default_factory=list)  # on offer to the factors fetched ahead


class _Copier:
    """Copies stages in order, so that each reads the copies of those before it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.copies: dict[Stage, Stage] = {}
        self.stages: list[Stage] = []

    def copy(self, stage: Stage, change: Callable[[Expr], Expr] = lambda e: e) -> Stage:
        def moved(e: Expr) -> Expr:
            if isinstance(e, ex.Read) and e.source in self.copies:
                return replace(e, source=self.copies[e.source])
            return change(e)

        new = ex.rewrite(stage.roots, moved)
        peak = stage.peak and new[stage.peak]
        assert peak is None or isinstance(peak, ex.Read)
        values = tuple(new[value] for value in stage.values)
        self.copies[stage] = replace(
            stage, term=stage.term and new[stage.term], peak=peak, values=values
        )
        return self.copies[stage]

    def hoist(self, t: Tensor, value: Expr, names: Sequence[str], reader: Stage) -> Stage:
        """A stage for one of the reader's expressions, outside the stream if it can be."""
        kept = {name: reader.spans[name] for name in names}
        sources = (e.source for e in ex.walk([value]) if isinstance(e, ex.Read))
        changes = any(span.loop == STREAM for span in kept.values()) or any(
            isinstance(s, Stage) and s.streaming and s.sweep == reader.sweep for s in sources
        )
        stage = Stage(t, "plain", kept, reader.sweep, reader.streaming and changes, values=(value,))
        self.stages.append(stage)
        return stage

    def finish(self) -> Body:
        *scratch, last = self.stages
        live = set(postorder([last], _sources))
        scratch = sorted(filter(live.__contains__, scratch), key=lambda s: (s.sweep, s.streaming))
        return replace(self.body, stages=(*scratch, last))


def _sources(stage: Stage) -> list[Stage]:
    return [read.source for read in reads.reads(stage) if isinstance(read.source, Stage)]


def _read(stage: Stage, names: Sequence[str]) -> ex.Read:
    return ex.Read(stage.values[0].dtype, stage, tuple(map(variable, names)))


def inline_loads(body: Body) -> Body:
    """The body less the stages that merely widen a load, where each reader can make it itself."""
    loads = {stage for stage in body.stages[:-1] if _load_of(stage)}
    for stage in body.stages if loads else ():
        for read in reads.reads(stage):
            if read.source in loads and reads.link(stage, read) is None:
                loads.remove(read.source)
    if not loads:
        return body
    copier = _Copier(body)
    for stage in (stage for stage in body.stages if stage not in loads):
        copier.stages.append(
            copier.copy(stage, lambda e: _unwrapped(e) if _source(e) in loads else e)
        )
    return copier.finish()


def _source(e: Expr) -> object:
    return e.source if isinstance(e, ex.Read) else None


def _load_of(stage: Stage) -> ex.Read | None:
    load = stage.values[0]
    mere = isinstance(load, ex.Read) and isinstance(load.source, Tensor) and not load.args
    return load if mere and isinstance(load, ex.Read) and not stage.term else None


def _unwrapped(e: Expr) -> Expr:
    """A read of a stage that is a mere load, as that load."""
    if isinstance(e, ex.Read) and isinstance(e.source, Stage) and (load := _load_of(e.source)):
        return ex.substitute(load, dict(zip(e.source.kept, e.index, strict=True)))
    return e


def hold_loads(body: Body) -> Body | None:
    """The body with one stage for each load that several stages make, if there is any."""

    def key(stage: Stage, e: Expr) -> tuple[Hashable, list[str]] | None:
        if not isinstance(e, ex.Read) or isinstance(e.source, Stage) or e.args:
            return None
        names = list(dict.fromkeys(n for index in e.index for n in sorted(index.variables())))
        renamed = {name: variable(str(n)) for n, name in enumerate(names)}
        spans = tuple(stage.spans[name] for name in names)
        sweep = stage.sweep if any(span.loop == STREAM for span in spans) else None
        return (e.source, tuple(i.substitute(renamed) for i in e.index), spans, sweep), names

    readers = defaultdict(set)
    for stage in body.stages if len(body.stages) > 1 else ():
        for read in reads.reads(stage):
            if (found := key(stage, read)) and found[1]:
                readers[found[0]].add(stage)
    if all(len(stages) < 2 for stages in readers.values()):
        return None
    copier, held = _Copier(body), dict[Hashable, Stage]()
    for stage in body.stages:

        def hold(e: Expr, stage: Stage = stage) -> Expr:
            if not (found := key(stage, e)) or len(readers[found[0]]) < 2:
                return e
            assert isinstance(e, ex.Read)
            if found[0] not in held:
                held[found[0]] = copier.hoist(e.source, e, found[1], stage)
            return _read(held[found[0]], found[1])

        copier.stages.append(copier.copy(stage, hold))
    return copier.finish()


def stage_factors(body: Body, space: Space, instruction: Instruction) -> Staged | None:
    """The body with a stage for each factor, if some product then uses this instruction."""
    copier, staged = _Copier(body), Staged(body)
    for old in body.stages:
        stage = copier.copy(old)
        if stage.product:
            _stage_product(stage, space, instruction, copier, staged)
        copier.stages.append(stage)
    if all(product.instruction != instruction for product in staged.products.values()):
        return None
    staged.body = copier.finish()
    return staged


def _stage_product(
    stage: Stage, space: Space, wanted: Instruction, copier: _Copier, staged: Staged
) -> None:
    assert stage.product and stage.term
    sides = [(_unwrapped(e), t) for e, t in zip(stage.term.args, stage.product.args, strict=True)]
    uses = [ex.variables(e) for e, _ in sides]
    order = list(stage.kept)
    own = [_own_variable(stage, mine - other) for mine, other in (uses, uses[::-1])]
    if not (own[0] and own[1]):
        return
    if order.index(own[0]) > order.index(own[1]):  # the columns are the result's later axis
        sides, uses, own = sides[::-1], uses[::-1], own[::-1]
    offers = [{type(o): o for o in space.on_offer(Operand, t)} for _, t in sides]
    if not all(Shared in on_offer for on_offer in offers):
        return
    (row, column), (k,) = map(str, own), stage.reduced

    (left, right), dtypes = (_half(t) for _, t in sides), [carrier(stage.product.dtype)] * 2
    thirds = False
    if wanted != "fma" and right is not None:
        thirds = right == BFLOAT16 and (left is None or left != right) and Thirds in offers[0]
        if thirds or (left is not None and left == right):
            dtypes = [FLOAT32 if thirds else right, right]
    matrix = dtypes[1] in HALVES
    chained = matrix and _is_chained(sides[0][0], stage.kept[row], stage.reduced[k], staged)
    inners = [_inner(sides[0][0], row, k, k), _inner(sides[1][0], column, k, column)]
    fragment = chained or thirds
    instruction: Instruction = "mma" if matrix else "fma"
    if matrix and wanted == "wgmma" and not fragment:
        instruction = "wgmma"

    factors, operands = [], []
    for side, (value, t) in enumerate(sides):
        names = [n for n in stage.spans if n in uses[side] or n == k]
        factors.append(made := copier.hoist(t, value, names, stage))
        operands.append(_read(made, names))
        quantum = MMA_DEPTH if matrix else min(4, VECTOR_BYTES // dtypes[side].itemsize)
        factor = Factor(k, quantum, inners[side], dtypes[side])
        if fragment and not side:
            staged.fragments[made], factor = chained, factor._replace(inner=k)
            staged.offers += [offers[0][Thirds]] if thirds else []
        elif Pipeline in offers[side] and copies.copies_ahead(made, factor, copier.body):
            staged.rings = staged.rings or space.on_offer(Pipeline, t)
            factor = factor._replace(copy="async")
            offer = offers[side].get(TensorCopy)
            outer = ({k, (row, column)[side]} - {factor.inner}).pop()
            box = made, factor, outer, copier.body
            if offer and wanted == "wgmma" and matrix and copies.is_box(*box):
                staged.boxes[made] = copies.ends_at_edge(*box)
                factor = factor._replace(copy="tensor")
                staged.offers.append(offer)
        else:
            staged.offers.append(offers[side][Shared])
        staged.factors[made] = factor
    stage.term = ex.apply("multiply", *operands)
    staged.products[stage] = Product(row, column, k, instruction, (factors[0], factors[1]))


def _own_variable(stage: Stage, names: set[str]) -> str | None:
    """Which of the variables that only one factor has is to be tiled. The rest take one step."""
    spans = {name: span for name, span in stage.kept.items() if name in names}
    whole = [name for name, span in spans.items() if not span.loop]
    return (whole or list(spans) or [None])[-1]  # type: ignore[list-item]


def _half(t: Tensor) -> DType | None:
    """The 16-bit float that holds all of the tensor's values, if there is one."""
    narrow = narrow_source(t) or t
    return narrow.dtype if narrow.dtype in HALVES else None


def _is_chained(left: Expr, rows: Span, depth: Span, staged: Staged) -> bool:
    """Whether a left factor is made from a product's tile, which has just its shape."""
    first = [e.source for e in ex.walk([left]) if isinstance(e, ex.Read)]
    return any(
        (product := staged.products.get(stage))
        and (stage.kept[product.row], stage.kept[product.column]) == (rows, depth)
        for stage in postorder((s for s in first if isinstance(s, Stage)), _sources)
    )


def _inner(value: Expr, own: str, k: str, otherwise: str) -> str:
    """Which of a factor's two variables is contiguous where it comes from."""
    for e in ex.walk([value]):
        if isinstance(e, ex.Read) and {own, k} <= ex.variables(e):
            name = reads.contiguous(e)
            return name if name in (own, k) else otherwise
    return otherwise

"""The stages that a GPU adds to a body: a product's factors, and loads that are made twice.

Each function takes a `Body` and gives a new one. Which of them runs is the cost model's choice.
`stage_factors` gives each factor a stage, so that the block makes each of its elements only once:

    c[i, j] += exp(a[i, k]) * b[k, j]        left[i, k] = exp(a[i, k])
                                             right[k, j] = b[k, j]
                                             c[i, j] += left[i, k] * right[k, j]

A factor lies in shared memory, unless it is a *fragment*: a left factor that stays in registers,
laid out as the matrix instructions want it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from eggtile.extract.gpu import constants, copies, reads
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


class StagedProduct(NamedTuple):
    """A product whose term is its staged left factor, which has the rows, times its right."""

    row: str
    column: str
    contracted: str
    instruction: Instruction
    factors: tuple[Stage, Stage]


@dataclass
class StagedBody:
    """A body, and what its added stages are for."""

    body: Body
    products: dict[Stage, StagedProduct] = field(default_factory=dict)
    factors: dict[Stage, Factor] = field(default_factory=dict)
    fragments: dict[Stage, bool] = field(default_factory=dict)
    """The left factors that stay in registers, and whether each is made from another product."""
    boxes: dict[Stage, bool] = field(default_factory=dict)
    """The factors that tensor maps fetch, and whether zeros follow each one's contracted axis."""
    offers: list[Offer] = field(default_factory=list)
    rings: list[Pipeline] = field(default_factory=list)  # on offer to the factors fetched ahead


class _BodyRewriter:
    """Rebuilds stages in order, so that each reads the new forms of those before it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.rebuilt: dict[Stage, Stage] = {}
        self.stages: list[Stage] = []

    def rebuild(self, stage: Stage, change: Callable[[Expr], Expr] = lambda e: e) -> Stage:
        def moved(e: Expr) -> Expr:
            if isinstance(e, ex.Read) and e.source in self.rebuilt:
                return replace(e, source=self.rebuilt[e.source])
            return change(e)

        new = self.rebuilt[stage] = replace(stage)
        new.rewrite(moved)
        return new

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
    if not loads:
        return body
    for stage in body.stages:
        for read in reads.reads(stage):
            if read.source in loads and reads.link(stage, read) is None:
                loads.remove(read.source)
    if not loads:
        return body
    rewriter = _BodyRewriter(body)

    def inlined(e: Expr) -> Expr:
        return _unwrapped(e) if isinstance(e, ex.Read) and e.source in loads else e

    for stage in body.stages:
        if stage not in loads:
            rewriter.stages.append(rewriter.rebuild(stage, inlined))
    return rewriter.finish()


def _load_of(stage: Stage) -> ex.Read | None:
    """Its value, if that is a mere load from memory."""
    load = stage.values[0]
    if stage.term or not isinstance(load, ex.Read):
        return None
    return load if isinstance(load.source, Tensor) and not load.args else None


def _unwrapped(e: Expr) -> Expr:
    """A read of a stage that is a mere load, as that load."""
    if isinstance(e, ex.Read) and isinstance(e.source, Stage) and (load := _load_of(e.source)):
        return ex.substitute(load, dict(zip(e.source.kept, e.index, strict=True)))
    return e


class _MadeLoad(NamedTuple):
    key: Hashable  # equal for the same elements, whatever each stage calls its variables
    names: list[str]


def _made_load(stage: Stage, e: Expr) -> _MadeLoad | None:
    if not isinstance(e, ex.Read) or isinstance(e.source, Stage) or e.args:
        return None
    names = list(dict.fromkeys(n for index in e.index for n in sorted(index.variables())))
    renamed = {name: variable(str(n)) for n, name in enumerate(names)}
    spans = tuple(stage.spans[name] for name in names)
    sweep = stage.sweep if any(span.loop == STREAM for span in spans) else None
    return _MadeLoad((e.source, tuple(i.substitute(renamed) for i in e.index), spans, sweep), names)


def hold_loads(body: Body) -> Body | None:
    """The body with one stage for each load that several stages make, if there is any."""
    if len(body.stages) < 2:
        return None
    readers: dict[Hashable, set[Stage]] = defaultdict(set)
    for stage in body.stages:
        for read in reads.reads(stage):
            if (load := _made_load(stage, read)) and load.names:
                readers[load.key].add(stage)
    if all(len(stages) < 2 for stages in readers.values()):
        return None
    rewriter = _BodyRewriter(body)
    held: dict[Hashable, Stage] = {}

    def hold(stage: Stage, e: Expr) -> Expr:
        if not (load := _made_load(stage, e)) or len(readers[load.key]) < 2:
            return e
        assert isinstance(e, ex.Read)
        if load.key not in held:
            held[load.key] = rewriter.hoist(e.source, e, load.names, stage)
        return _read(held[load.key], load.names)

    for stage in body.stages:
        rewriter.stages.append(rewriter.rebuild(stage, partial(hold, stage)))
    return rewriter.finish()


def stage_factors(body: Body, space: Space, instruction: Instruction) -> StagedBody | None:
    """The body with a stage for each factor, if some product then uses this instruction."""
    rewriter, staged = _BodyRewriter(body), StagedBody(body)
    for old in body.stages:
        stage = rewriter.rebuild(old)
        if stage.product:
            _stage_product(stage, space, instruction, rewriter, staged)
        rewriter.stages.append(stage)
    if all(product.instruction != instruction for product in staged.products.values()):
        return None
    staged.body = rewriter.finish()
    return staged


class _Side(NamedTuple):
    """One factor of a product, before it has a stage."""

    value: Expr
    tensor: Tensor
    own: str  # the variable that only it has: the rows or the columns
    offers: dict[type[Offer], Operand]


def _stage_product(
    stage: Stage, space: Space, wanted: Instruction, rewriter: _BodyRewriter, staged: StagedBody
) -> None:
    assert stage.product
    if not (sides := _sides(stage, space)):
        return
    (left, right), (k,) = sides, stage.reduced
    narrow = _matrix_dtypes(left, right) if wanted != "fma" else None
    dtypes = narrow or (carrier(stage.product.dtype),) * 2
    thirds = dtypes[0] != dtypes[1]
    chained = bool(narrow) and _is_chained(
        left.value, stage.kept[left.own], stage.reduced[k], staged
    )
    fragment = chained or thirds
    instruction: Instruction = "mma" if narrow else "fma"
    if narrow and wanted == "wgmma" and not fragment:
        instruction = "wgmma"

    factors, operands = [], []
    for side, dtype in zip(sides, dtypes, strict=True):
        uses = ex.variables(side.value)
        names = [n for n in stage.spans if n in uses or n == k]
        factors.append(made := rewriter.hoist(side.tensor, side.value, names, stage))
        operands.append(_read(made, names))
        run = min(constants.LONGEST_FMA_RUN, VECTOR_BYTES // dtype.itemsize)
        inner = _inner(side.value, side.own, k, otherwise=k if side is left else side.own)
        factor = Factor(k, MMA_DEPTH if narrow else run, inner, dtype)
        if fragment and side is left:
            staged.fragments[made], factor = chained, factor._replace(inner=k)
            if thirds:
                staged.offers.append(left.offers[Thirds])
        elif Pipeline in side.offers and copies.copies_ahead(made, factor, rewriter.body):
            staged.rings = staged.rings or space.on_offer(Pipeline, side.tensor)
            factor = factor._replace(copy="async")
            outer = side.own if inner == k else k
            may_be_box = TensorCopy in side.offers and wanted == "wgmma" and narrow
            if may_be_box and copies.is_box(made, factor, outer, rewriter.body):
                staged.boxes[made] = copies.ends_at_edge(made, factor, outer, rewriter.body)
                factor = factor._replace(copy="tensor")
                staged.offers.append(side.offers[TensorCopy])
        else:
            staged.offers.append(side.offers[Shared])
        staged.factors[made] = factor
    stage.term = ex.apply("multiply", *operands)
    made_left, made_right = factors
    staged.products[stage] = StagedProduct(
        left.own, right.own, k, instruction, (made_left, made_right)
    )


def _sides(stage: Stage, space: Space) -> tuple[_Side, _Side] | None:
    """The factor with the rows and the one with the columns, if both can be staged."""
    assert stage.product and stage.term
    values, sides = [_unwrapped(e) for e in stage.term.args], []
    for value, other, t in zip(values, reversed(values), stage.product.args, strict=True):
        own = _own_variable(stage, ex.variables(value) - ex.variables(other))
        offers: dict[type[Offer], Operand] = {type(o): o for o in space.on_offer(Operand, t)}
        if not own or Shared not in offers:
            return None
        sides.append(_Side(value, t, own, offers))
    order = list(stage.kept)  # the columns are the result's later axis
    left, right = sorted(sides, key=lambda side: order.index(side.own))
    return left, right


def _matrix_dtypes(left: _Side, right: _Side) -> tuple[DType, DType] | None:
    """Those in which a matrix instruction could take the factors. A float32 one is split into
    *thirds*: three bfloat16 terms, which add up to it."""
    ours, theirs = _half(left.tensor), _half(right.tensor)
    if theirs is None:
        return None
    if ours is not None and ours == theirs:
        return ours, theirs
    return (FLOAT32, theirs) if theirs == BFLOAT16 and Thirds in left.offers else None


def _own_variable(stage: Stage, names: set[str]) -> str | None:
    """Which of the variables that only one factor has is to be tiled. The rest take one step."""
    spans = {name: span for name, span in stage.kept.items() if name in names}
    whole = [name for name, span in spans.items() if not span.loop]
    return (whole or list(spans))[-1] if spans else None


def _half(t: Tensor) -> DType | None:
    """The 16-bit float that holds all of the tensor's values, if there is one."""
    narrow = narrow_source(t) or t
    return narrow.dtype if narrow.dtype in HALVES else None


def _is_chained(left: Expr, rows: Span, depth: Span, staged: StagedBody) -> bool:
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

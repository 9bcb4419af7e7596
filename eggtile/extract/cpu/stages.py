"""The cycles of each stage of a body, with its data in the first cache.

It takes a `Body`, a vector loop and a `Tiling`, and gives a `StageCost` for each stage. It adds up
what the stage's expressions do for each vector, and hands that to the formula for its kind of nest:

    exp(x[i, j] - m[i])              a map        `NestCost.maps`
    sum over j of e[i, j]            a fold       `NestCost.folds`
    sum over k of a[i, k] b[k, j]    a product    `products`

Stages that look alike, in any kernel, share one price.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from eggtile.extract.cpu.access import Accesses, vector_variable
from eggtile.extract.cpu.constants import Fitted
from eggtile.extract.cpu.nests import NestAxes, NestCost, PricedLayout, VectorWork
from eggtile.extract.cpu.products import Multiplier, products, vector_side
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Body, Stage
from eggtile.ir import expr as ex
from eggtile.ir.offers import Block, ByInstruction, InPlace, Lanes, Operand, Pack, Prepack, Space
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.tensor import Tensor
from eggtile.targets import Target
from eggtile.targets.dots import DotInstruction
from eggtile.targets.instructions import dot_instructions

_Dots: TypeAlias = tuple[tuple[DotInstruction, str], ...]  # each with the rule that offers it


class StageCost(NamedTuple):
    stage: Stage
    layouts: list[PricedLayout]
    least: Amount  # of their cycles
    epilogue: Amount  # to add to any


class StageModel:
    def __init__(self, space: Space, target: Target, fitted: Fitted) -> None:
        self.space, self.target, self.rates, self.fitted = space, target, target.rates, fitted
        kinds = ("map", "transpose", "fold", "product")
        self.blocks = {kind: tuple(space.on_offer(Block, kind)) for kind in kinds}
        self.dots = dot_instructions(target)
        self._known: dict[Hashable, tuple[list[PricedLayout], Amount]] = {}

    def costs(self, body: Body, vector_loop: int | None, tiling: Tiling) -> Iterator[StageCost]:
        """`vector_loop` is None for scalar code."""
        accesses = Accesses(body)
        for stage in body.stages:
            offer = lanes_of(stage, body)
            vector, lanes = None, 1
            if offer and vector_loop is not None:
                vector = vector_variable(stage, body, vector_loop, offer.lanes)
                lanes = offer.lanes if vector else 1
            spans = [(name, span) for name, span in stage.spans.items() if not span.single]
            kept = tuple([(name, span) for name, span in spans if name not in stage.reduced])
            reduced = tuple([(name, span) for name, span in spans if name in stage.reduced])
            axes = NestAxes(kept, reduced, vector, lanes)
            stores = (accesses.store(stage, vector, lanes),) * len(stage.values)
            outer = self.work(stage.expressions, axes, accesses)
            outer = VectorWork(outer.cycles, (*outer.accesses, *stores))
            nest = NestCost(self.target, self.fitted, tiling, axes)
            cost = self.cost(body, stage, nest, outer, accesses)
            registers = lanes * offer.itemsize / self.target.vector_bytes if offer else 1
            yield _times(cost, registers) if registers > 1 else cost

    def work(self, exprs: Sequence[ex.Expr], axes: NestAxes, accesses: Accesses) -> VectorWork:
        cycles, reads = 0.0, []
        for e in exprs:
            if isinstance(e, ex.Read):
                reads.append(accesses.read(e, axes.vector, axes.lanes))
                widened = isinstance(e.source, Tensor) and e.source.dtype != e.dtype
                cycles += self.rates.compound * (int(widened) + int(e.guarded))
            elif isinstance(e, ex.Apply):
                registers = max(1, e.dtype.itemsize * axes.lanes / self.target.vector_bytes)
                cost = Cost.COMPOUND if e.function == "cast" else FUNCTIONS[e.function].cost
                each = getattr(self.rates, cost.value) * registers
                if e.dtype.itemsize == 8 and cost not in (Cost.SIMPLE, Cost.COMPOUND):
                    each *= self.fitted.float64_function
                cycles += each
            elif isinstance(e, ex.Position | ex.Inside):
                cycles += self.rates.compound
        return VectorWork(cycles, tuple(reads))

    def cost(
        self, body: Body, stage: Stage, nest: NestCost, outer: VectorWork, accesses: Accesses
    ) -> StageCost:
        """`outer` is the work outside the stage's fold, which is all of it if there is none."""

        def priced(
            key: Hashable, layouts: Callable[[], Iterator[PricedLayout]], epilogue: Amount
        ) -> StageCost:
            key = (nest.tiling, nest.axes, key)
            if key not in self._known:
                found = list(layouts())
                self._known[key] = found, reduce(np.minimum, [each.cycles for each in found])
            found, least = self._known[key]
            return StageCost(stage, found, least, epilogue)

        blocks, rates = self.blocks, self.rates
        if stage.term is None:
            transposing = () if stage.scatter else blocks["transpose"]  # which reorders the stores
            return priced(outer, lambda: nest.maps(outer, blocks["map"], transposing), 0)

        inner = self.work(stage.terms, nest.axes, accesses)
        if not stage.product:
            step = getattr(rates, FUNCTIONS[stage.function].cost.value)
        elif stage.term.dtype.kind == "f":  # an FMA takes the place of the multiplication
            step = 1 / rates.fma - rates.simple
        else:
            step = rates.compound
        inner = inner._replace(cycles=inner.cycles + step)
        joining = self.fitted.accumulate if stage.kind == "stream" or stage.is_tally else 0
        joining += sum(getattr(rates, cost.value) for cost in stage.dear_moves)
        if stage.stand_in:
            joining = getattr(rates, body.dearest_step(stage).value)
        outer = outer._replace(cycles=outer.cycles + joining)
        epilogue = nest.epilogue(outer, is_scan=stage.kind == "scan")

        reads = {a for a in stage.term.args if isinstance(a, ex.Read)}
        plain = len(reads) == 2 and len(stage.terms) == 3  # two reads and their product
        side = vector_side(nest, inner.accesses) if stage.product and plain else None
        dots = self.instructions(stage, nest)
        if stage.product and side is not None and blocks["product"]:
            every = self.space.on_offer(Operand, stage.product.args[side])
            offers = [offer for offer in every if isinstance(offer, InPlace | Pack | Prepack)]
            multiply = self.work([stage.term], nest.axes, accesses).cycles
            by = Multiplier(multiply + step, stage.term.dtype.itemsize)
            key = (inner, by, dots, *[(o.term, o.resident, o.rule) for o in offers])
            outer_products = partial(self.outer_products, nest, inner, side, offers, by, dots)
            return priced(key, outer_products, epilogue)
        folds = () if stage.kind == "scan" else blocks["fold"]
        if not (nest.vector in nest.reduced and all(a.pace == 1 for a in inner.accesses)):
            dots = ()
        others = len(stage.terms) - len(inner.accesses) - 1  # operations, besides the product's
        layouts = partial(self.folds, nest, inner, folds, dots, others)
        return priced((inner, folds, dots), layouts, epilogue)

    def outer_products(
        self,
        nest: NestCost,
        work: VectorWork,
        side: int,
        offers: Sequence[InPlace | Pack | Prepack],
        plain: Multiplier,
        dots: _Dots,
    ) -> Iterator[PricedLayout]:
        layouts = partial(products, nest, work.accesses, side, self.blocks["product"])
        # If no way on offer suits the factor, it is read as if none were.
        yield from [*layouts(offers, plain)] or layouts((), plain)
        for dot, rule in dots:
            by = Multiplier(1 / (self.rates.fma * dot.rate), dot.itemsize, dot)
            yield from _credited(layouts(offers, by), dot, rule)

    def folds(
        self, nest: NestCost, work: VectorWork, blocks: Sequence[Block], dots: _Dots, others: int
    ) -> Iterator[PricedLayout]:
        """With the lanes along the contracted axis, a dot instruction just has more of them."""
        yield from nest.folds(work, blocks)
        for dot, rule in dots:
            if dot.rows == 1:
                axes = nest.axes._replace(lanes=dot.lanes * dot.group)
                widenings = sum(access.itemsize != dot.itemsize for access in work.accesses)
                cycles = (
                    1 / (self.rates.fma * dot.rate) + (widenings + others) * self.rates.compound
                )
                wider = NestCost(self.target, self.fitted, nest.tiling, axes)
                yield from _credited(wider.folds(work._replace(cycles=cycles), blocks), dot, rule)

    def instructions(self, stage: Stage, nest: NestCost) -> _Dots:
        """Those on offer for a product that suit it. A user's rule may offer any name."""
        if not stage.product:
            return ()
        return tuple(
            (dot, offer.rule)
            for offer in self.space.on_offer(ByInstruction, stage.product)
            if (dot := self.dots.get(offer.name)) and stage.factor_dtypes in dot.factors
            if (dot.accumulator, dot.lanes) == (stage.product.dtype.name, nest.lanes)
        )


def _credited(
    layouts: Iterator[PricedLayout], dot: DotInstruction, rule: str
) -> Iterator[PricedLayout]:
    for layout, cycles in layouts:
        yield PricedLayout(layout._replace(dot=dot, rules=(*layout.rules, rule)), cycles)


def lanes_of(stage: Stage, body: Body) -> Lanes | None:
    """Those for its widest float, or else for its widest type."""
    dtypes = {e.dtype for e in stage.terms or stage.expressions}
    floats = [d.itemsize for d in dtypes if d.kind == "f"]
    return body.lanes.get(max(floats or [d.itemsize for d in dtypes]))


def _times(cost: StageCost, registers: float) -> StageCost:
    """A vector that takes several registers takes an instruction for each."""
    layouts = [each._replace(cycles=each.cycles * registers) for each in cost.layouts]
    return StageCost(cost.stage, layouts, cost.least * registers, cost.epilogue * registers)

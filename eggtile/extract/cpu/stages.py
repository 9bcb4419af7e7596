"""The cycles of each stage of a body. Stages that look alike, in any kernel, share one price."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from eggtile.extract.cpu.access import Accesses, vector_variable
from eggtile.extract.cpu.nests import NestCost, Option, Shape, Work
from eggtile.extract.cpu.products import products, vector_side
from eggtile.extract.cpu.tiling import Tiling
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Body, Stage
from eggtile.ir import expr as ex
from eggtile.ir.dtypes import HALVES
from eggtile.ir.offers import Block, InPlace, Lanes, Operand, Pack, Prepack, Space
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.tensor import Tensor
from eggtile.targets import Target

_JOIN = 1.2  # cycles to add a vector to its accumulator


class StageCost(NamedTuple):
    stage: Stage
    options: list[Option]  # each layout, and its cycles for one run of the stage
    least: Amount  # of those
    epilogue: Amount  # to add to any


class StageModel:
    def __init__(self, space: Space, target: Target) -> None:
        self.space, self.target, self.rates = space, target, target.rates
        kinds = ("map", "transpose", "fold", "product")
        self.blocks = {kind: tuple(space.on_offer(Block, kind)) for kind in kinds}
        self._known: dict[Hashable, tuple[list[Option], Amount]] = {}

    def costs(self, body: Body, vector_loop: int | None, tiling: Tiling) -> Iterator[StageCost]:
        """`vector_loop` is None for scalar code."""
        accesses = Accesses(body)
        for stage in body.stages:
            offer = self.lanes(stage.terms or stage.expressions)
            vector, lanes = None, 1
            if offer and vector_loop is not None:
                vector = vector_variable(stage, body, vector_loop, offer.lanes)
                lanes = offer.lanes if vector else 1
            spans = [(name, span) for name, span in stage.spans.items() if not span.single]
            kept = tuple([pair for pair in spans if pair[0] not in stage.reduced])
            shape = Shape(kept, tuple([p for p in spans if p[0] in stage.reduced]), vector, lanes)
            stores = (accesses.store(stage, vector, lanes),) * len(stage.values)
            outer = self.work(stage.expressions, shape, accesses)
            outer = Work(outer.cycles, (*outer.accesses, *stores))
            yield self.cost(stage, NestCost(self.target, tiling, shape), outer, accesses)

    def lanes(self, exprs: Sequence[ex.Expr]) -> Lanes | None:
        """As many as suit the widest float, or else the widest type."""
        dtypes = {e.dtype for e in exprs}
        floats = [d.itemsize for d in dtypes if d.kind == "f"]
        offers = self.space.on_offer(Lanes, max(floats or [d.itemsize for d in dtypes]))
        return offers[-1] if offers else None

    def work(self, exprs: Sequence[ex.Expr], shape: Shape, accesses: Accesses) -> Work:
        cycles, reads = 0.0, []
        for e in exprs:
            if isinstance(e, ex.Read):
                reads.append(accesses.read(e, shape.vector, shape.lanes))
                half = isinstance(e.source, Tensor) and e.source.dtype in HALVES
                cycles += self.rates.compound * (half + e.guarded)
            elif isinstance(e, ex.Apply):
                registers = max(1, e.dtype.itemsize * shape.lanes / self.target.vector_bytes)
                cost = Cost.COMPOUND if e.function == "cast" else FUNCTIONS[e.function].cost
                longer = e.dtype.itemsize == 8 and cost not in (Cost.SIMPLE, Cost.COMPOUND)
                cycles += getattr(self.rates, cost.value) * registers * (1.5 if longer else 1)
            elif isinstance(e, ex.Position | ex.Inside):
                cycles += self.rates.compound
        return Work(cycles, tuple(reads))

    def cost(self, stage: Stage, nest: NestCost, outer: Work, accesses: Accesses) -> StageCost:
        def priced(
            key: Hashable, options: Callable[[], Iterator[Option]]
        ) -> tuple[list[Option], Amount]:
            key = (nest.tiling, nest.shape, key)
            if key not in self._known:
                found = list(options())
                self._known[key] = found, reduce(np.minimum, [cycles for _, cycles in found])
            return self._known[key]

        blocks, rates = self.blocks, self.rates
        if stage.term is None:
            turns = () if stage.scatter else blocks["transpose"]  # which would reorder the stores
            maps = priced(outer, lambda: nest.maps(outer, blocks["map"], turns))
            return StageCost(stage, *maps, 0)

        inner = self.work(stage.terms, nest.shape, accesses)
        if not stage.product:
            step = getattr(rates, FUNCTIONS[stage.function].cost.value)
        else:
            step = 1 / rates.fma - rates.simple if stage.term.dtype.kind == "f" else rates.compound
        inner = inner._replace(cycles=inner.cycles + step)
        joining = {"stream": _JOIN, "peak": rates.polynomial}.get(stage.kind, 0)
        outer = outer._replace(cycles=outer.cycles + joining)
        epilogue = nest.epilogue(outer, stage.kind == "scan")

        reads = {a for a in stage.term.args if isinstance(a, ex.Read)}
        plain = len(reads) == 2 and len(stage.terms) == 3
        side = vector_side(nest, inner.accesses) if stage.product and plain else None
        if stage.product and side is not None and blocks["product"]:
            every = self.space.on_offer(Operand, stage.product.args[side])
            offers = [offer for offer in every if isinstance(offer, InPlace | Pack | Prepack)]
            key = (inner, *[(offer.term, offer.resident, offer.rule) for offer in offers])
            found = priced(key, lambda: products(nest, inner, side, blocks["product"], offers))
        else:
            folds = () if stage.kind == "scan" else blocks["fold"]
            found = priced((inner, folds), lambda: nest.folds(inner, folds))
        return StageCost(stage, *found, epilogue)

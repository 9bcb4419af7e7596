"""What one block does in one run of a stage: its instructions, its traffic and its waits.

It takes a stage and its `Spreads`, and gives a `StageWork`, with an amount for each schedule. A
core has *units* that work side by side: one issues instructions, one serves shared memory and the
first cache, and one multiplies matrices. For `y = exp(x)`, each warp issues loads, the function and
stores; each access keeps the cache busy for a cycle a line; and the block waits once for each batch
of loads.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from eggtile.extract.gpu import constants, reads
from eggtile.extract.gpu.constants import BARRIER, SECTOR, SHUFFLE, WORD
from eggtile.extract.gpu.spreads import Spreads, covered, held, lanes
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import HALVES, carrier
from eggtile.ir.expr import Expr
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.sized import typical
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import ACCUMULATORS, IN_FLIGHT, MMA_DEPTH, VECTOR_BYTES, WARP, Spread
from eggtile.targets import Target


@dataclass
class StageWork:
    """Cycles that the block keeps each unit of its core busy, and that it waits."""

    issue: Amount = 0
    access: Amount = 0  # of shared memory and the first cache
    matrix: Amount = 0
    wait: Amount = 0
    fetched: dict[Tensor, Amount] = field(default_factory=dict)  # bytes, from the second cache
    stored: Amount = 0  # bytes
    registers: Amount = 0  # that each thread needs while the stage runs, besides the stages' own
    shared: Amount = 0  # bytes, for folding across warps
    unrolled: Amount = 0  # instructions in its code, if it is all unrolled


def stage_work(target: Target, spreads: Spreads, stage: Stage) -> StageWork:
    return _WorkCounter(target, spreads, stage).run()


class _WorkCounter:
    def __init__(self, target: Target, spreads: Spreads, stage: Stage) -> None:
        assert target.gpu
        self.target, self.gpu, self.rates = target, target.gpu, target.rates
        self.kernel_spreads, self.layouts, self.stage = spreads, spreads.layouts, stage
        self.spreads = spreads.stage(stage)
        self.warps = np.ceil(spreads.schedules["threads"] / WARP)
        self.factor = self.layouts.staged.factors.get(stage)
        self.is_copied = bool(self.factor and self.factor.copy)  # ahead, so that nothing waits
        self.work = StageWork()
        self.loads: Amount = 0  # instructions a thread
        self.loaded: Amount = 0  # registers for one run of every load, which all come first

    def run(self) -> StageWork:
        stage, work = self.stage, self.work
        product = self.layouts.staged.products.get(stage)
        kept = [spread for name, spread in self.spreads.items() if name in stage.kept]
        if self.factor and self.factor.copy == "tensor":
            (load,) = stage.values
            assert isinstance(load, ex.Read)
            size = (
                math.prod([n for _, n in self.kernel_spreads.shape(stage)])
                * self.factor.dtype.itemsize
            )
            work.fetched[load.source], work.access = size, size / self.target.line
            return work
        if product and product.instruction != "fma":
            self.matrix_product(warpgroups=product.instruction == "wgmma")
        elif stage.term:
            self.fold(kept)
        self.evaluate(stage.expressions)
        if stage is self.layouts.body.stages[-1]:
            at = reads.result_offset(stage)
            for t in self.layouts.body.results:
                self.touch(at, t.dtype.itemsize, vectors=True)
                work.stored = work.stored + self.footprint(at, t.dtype.itemsize)
            if stage.scatter:  # each step may read what the one before it wrote
                work.wait = work.wait + self.gpu.wait * held(kept)
        elif stage not in self.layouts.in_registers:
            dtype = self.factor.dtype if self.factor else carrier(stage.tensor.dtype)
            self.touch_shared(list(self.spreads), dtype.itemsize, vectors=True)
            if not self.is_copied:
                work.wait = work.wait + BARRIER
        if work.fetched and not self.is_copied:
            work.wait = work.wait + self.gpu.wait * np.ceil(self.loads / IN_FLIGHT)
            in_flight = constants.REGISTERS_PER_LOAD * np.minimum(self.loads, IN_FLIGHT)
            work.registers = work.registers + np.maximum(in_flight, self.loaded)
        return work

    def spend(self, cycles: Amount) -> None:
        """For each warp."""
        self.work.issue = self.work.issue + cycles * self.warps
        self.work.unrolled = self.work.unrolled + cycles / self.rates.simple

    def count(self, names: set[str] | frozenset[str]) -> Amount:
        """How many values of these variables each thread has."""
        return held(spread for name, spread in self.spreads.items() if name in names)

    # ---- Arithmetic

    def evaluate(self, exprs: Sequence[Expr]) -> None:
        """Each expression runs once for each value of the variables that it depends on."""
        names: dict[Expr, frozenset[str]] = {}
        cycles: dict[frozenset[str], float] = defaultdict(float)
        seen = set()
        for e in exprs:
            own = {name for index in ex.indices(e) for name in index.variables()}
            if isinstance(e, ex.Folded):
                own = set(self.stage.kept)
            names[e] = frozenset(own.union(*(names[a] for a in e.args)))
            cycles[names[e]] += self.cycles(e)
            if isinstance(e, ex.Read) and (e.args or (e.source, e.index) not in seen):
                seen.add((e.source, e.index))
                self.read(e, names[e])
        self.spend(sum(c * self.count(of) for of, c in cycles.items() if c))

    def cycles(self, e: Expr) -> float:
        rates = self.rates
        if isinstance(e, ex.Apply):
            cost = Cost.SIMPLE if e.function == "cast" else FUNCTIONS[e.function].cost
            priced_as = Cost.COMPOUND if e.implementation == "exp_rough" else cost
            cycles: float = getattr(rates, priced_as.value)
            if e.dtype.itemsize == 8:
                longer = 1 if cost in (Cost.SIMPLE, Cost.COMPOUND) else constants.FLOAT64_FUNCTION
                cycles *= longer / self.gpu.double
            return cycles
        instructions = constants.DIGIT * sum(len(index.digits) for index in ex.indices(e))
        half = isinstance(e, ex.Read) and isinstance(e.source, Tensor) and e.source.dtype in HALVES
        if half and not self.is_copied:  # it is widened
            instructions += 1
        if isinstance(e, ex.Inside | ex.Position):
            instructions += constants.INDEX_TEST
        return rates.simple * instructions

    def fold(self, kept: list[Spread]) -> None:
        """Each thread folds its own elements, and then the threads fold their results."""
        stage, work, rates = self.stage, self.work, self.rates
        assert stage.term
        points, results = held(self.spreads.values()), held(kept)
        words = math.ceil(stage.term.dtype.itemsize / WORD)
        self.evaluate(stage.terms[:-1] if stage.product else stage.terms)
        step = 1 / rates.fma if stage.product else rates.simple
        self.spend(points * step / (self.gpu.double if words > 1 else 1))
        folded = [spread for name, spread in self.spreads.items() if name in stage.reduced]
        if stage.kind == "scan":
            results = points / folded[0].run
        self.exchange(kept, folded, results, words)

        if product := self.layouts.staged.products.get(stage):
            # A factor is loaded a step ahead; or a run of steps at once, if those are contiguous.
            for name, made in zip((product.row, product.column), product.factors, strict=True):
                factor = self.layouts.staged.factors[made]
                steps = max(2, factor.quantum) if factor.inner == product.contracted else 2
                work.registers = work.registers + words * steps * self.spreads[name].held
            return
        if stage.kind != "plain" or stage not in self.layouts.in_registers:
            work.registers = words * np.minimum(results, ACCUMULATORS)
        if stage.kind != "plain":
            joining = self.layouts.body.dearest_step(stage) if stage.stand_in else Cost.COMPOUND
            self.spend(results * getattr(rates, joining.value))
        work.wait = work.wait + held(folded) * rates.latency

    def exchange(
        self, kept: list[Spread], folded: list[Spread], results: Amount, words: int
    ) -> None:
        """Fold each thread's results: by shuffles in a warp, and then through shared memory."""
        work = self.work
        within = math.prod([lanes(spread) for spread in folded])
        warps = math.prod([spread.threads for spread in folded]) / within
        rounds, crosses = np.log2(within), warps > 1
        if self.stage.kind == "scan":
            work.wait = work.wait + results * (rounds + 1) * SHUFFLE / constants.SCAN_OVERLAP
        taken = rounds + np.where(crosses, warps + 1, 0)
        self.spend(results * taken * constants.EXCHANGE * self.rates.simple * words)
        accesses = rounds + np.where(crosses, warps, 0)
        work.access = work.access + self.warps * results * accesses * words
        work.wait = work.wait + rounds * SHUFFLE + np.where(crosses, 2 * BARRIER, 0)
        threads = math.prod([spread.threads for spread in kept])
        work.shared = np.where(crosses, warps * threads * results * WORD * words + VECTOR_BYTES, 0)

    def matrix_product(self, warpgroups: bool) -> None:
        work, product = self.work, self.layouts.staged.products[self.stage]
        rows, columns = self.spreads[product.row], self.spreads[product.column]
        depth, left = self.spreads[product.contracted], product.factors[0]
        steps = covered([depth]) / MMA_DEPTH
        thirds = self.layouts.staged.factors[left].dtype not in HALVES
        terms = constants.THIRDS if thirds else 1
        size = covered([rows, columns, depth]) * terms
        work.matrix = size / (self.gpu.wgmma if warpgroups else self.gpu.mma)
        work.wait = 2 * BARRIER
        if self.stage.leader:
            self.spend(held([rows, columns]) * self.rates.simple)
        if warpgroups:
            instructions = steps * (covered([rows]) / constants.WGMMA_ROWS)
            read = constants.WGMMA_ROWS + covered([columns])
            work.access = instructions * read / constants.WGMMA_FEED
            return
        # A thread has 2 rows and 2 columns of each instruction's tile. One load brings the left
        # factor of one tile, or the right factors of two.
        down, across = held([rows]) / 2, held([columns]) / 2
        if left in self.layouts.in_registers:
            loads = steps * (across / 2)
            converts = steps * down * (constants.TO_THIRDS if thirds else constants.TO_FRAGMENT)
        else:
            loads, converts = steps * (across / 2 + down), 0
        work.access = self.warps * loads * constants.FRAGMENT_LOAD
        self.spend((loads + converts + steps * down * across * terms) * self.rates.simple)
        each = constants.LEFT_THIRDS if thirds else constants.LEFT_FRAGMENT
        work.registers = down * each + constants.RIGHT_FRAGMENTS

    # ---- Memory

    def read(self, read: ex.Read, names: frozenset[str]) -> None:
        source = read.source
        if isinstance(source, Tensor):
            at, itemsize = reads.offset(read), source.dtype.itemsize
            looked_up = ex.variables(read.args[-1]) if read.lookup is not None else set()
            if looked_up:  # which moves as far as the axis's stride
                jump = max(SECTOR, typical(math.prod(source.shape[read.lookup or 0 :][1:])))
                terms = [(atom, c) for atom, c in at.terms if atom not in looked_up]
                at = Affine(
                    0,
                    (*terms, *((name, jump * constants.LOOKUP_ROWS) for name in sorted(looked_up))),
                )
            self.loads = self.loads + self.touch(at, itemsize, vectors=not read.args)
            if not read.args:
                run = math.prod([s.run for name, s in self.spreads.items() if name in names])
                self.loaded = self.loaded + np.ceil(run * itemsize / WORD)
            size = self.footprint(at, itemsize)
            # Reads of one tensor mostly overlap, and the first cache serves all but the first.
            known = self.work.fetched.get(source, 0)
            again = constants.REREAD_IN_STAGE * np.minimum(known, size)
            self.work.fetched[source] = np.maximum(known, size) + again
        elif source not in self.layouts.in_registers:
            factor = self.layouts.staged.factors.get(source)
            inner = factor.inner if factor else reads.contiguous(read)
            order = sorted(names & self.spreads.keys(), key=lambda name: name != inner)
            self.touch_shared(order, read.dtype.itemsize, vectors=factor is not None)

    def touch_shared(self, names: Sequence[str], itemsize: int, vectors: bool) -> None:
        spreads = [self.spreads[name] for name in names]
        width = np.minimum(spreads[0].run, VECTOR_BYTES // itemsize) if spreads else 1
        count = held(spreads) / (width if vectors else 1)
        size = math.prod([lanes(spread) for spread in spreads]) * width * itemsize
        cycles = np.maximum(1, size / constants.SHARED_BANDWIDTH)
        self.work.access = self.work.access + self.warps * count * cycles
        self.spend(count * self.rates.simple)

    def touch(self, at: Affine, itemsize: int, vectors: bool) -> Amount:
        """An access to global memory takes a cycle for each line that a warp touches. It returns
        how many instructions each thread issues."""
        paces, loops = _paces(at), self.layouts.body.loops
        count: Amount = 1
        lines: Amount = 1
        reach: Amount = itemsize  # the bytes that the lanes so far span
        for name, pace in sorted(paces.items(), key=lambda pair: pair[1]):
            spread, width = self.spreads[name], 1
            if vectors and pace == 1:
                most = VECTOR_BYTES // itemsize
                width = reads.width(at, name, self.stage.spans[name], loops, most)
                width = np.minimum(width, spread.run)
            count = count * spread.held / width
            apart, many = spread.run * pace * itemsize, lanes(spread)
            near = apart <= np.maximum(reach, self.target.line)
            lines = lines * np.where(near, 1, many)
            reach = np.where(near, np.maximum(reach, apart * many), reach)
        lines = lines * np.ceil(reach / self.target.line)
        self.work.access = self.work.access + self.warps * count * lines
        self.spend(count * constants.GLOBAL_ACCESS * self.rates.simple)
        return count

    def footprint(self, at: Affine, itemsize: int) -> Amount:
        """The bytes of the sectors that one tile touches. Short runs of them cost more."""
        length, spans = self.kernel_spreads.schedules.length, self.stage.spans
        run: Amount = 1
        runs: Amount = 1
        for name, pace in sorted(_paces(at).items(), key=lambda pair: pair[1]):
            count = length(spans[name])
            joins = pace <= np.maximum(run, SECTOR // itemsize)
            runs = runs * np.where(joins, 1, count)
            run = run + np.where(joins, pace * (count - 1), 0)
        return runs * (np.ceil(run * itemsize / SECTOR) + constants.RUN_OVERHEAD) * SECTOR


def _paces(at: Affine) -> Mapping[str, int]:
    """About how many elements the offset moves for each step of each variable."""
    paces: dict[str, int] = {}
    for atom, c in at.terms:
        if isinstance(atom, str):
            paces[atom] = abs(typical(c))
        else:
            for name, pace in _paces(atom.of).items():
                moved = max(1, abs(typical(c)) * pace // max(1, typical(atom.div)))
                paces[name] = moved if atom.div == 1 else paces.get(name, moved)
    return paces

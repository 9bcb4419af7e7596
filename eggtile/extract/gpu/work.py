"""What one block does in one run of a stage: its instructions, its traffic and its waits."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from eggtile.extract.gpu import reads
from eggtile.extract.gpu.spreads import Spreads, held, lanes
from eggtile.extract.model import Amount
from eggtile.extract.schedule import Stage
from eggtile.ir import expr as ex
from eggtile.ir.affine import Affine
from eggtile.ir.dtypes import HALVES, carrier, kind
from eggtile.ir.expr import Expr
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.tensor import Tensor
from eggtile.ir.threads import ACCUMULATORS, IN_FLIGHT, MMA_DEPTH, VECTOR_BYTES, WARP, Spread
from eggtile.targets import Target

SECTOR = 32  # bytes, the least that moves between caches
_BARRIER = 40  # cycles
_SHUFFLE = 25


@dataclass
class Work:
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


class StageWork:
    def __init__(self, target: Target, spreads: Spreads, stage: Stage) -> None:
        assert target.gpu
        self.target, self.gpu, self.rates = target, target.gpu, target.rates
        self.all, self.frames, self.stage = spreads, spreads.frames, stage
        self.spreads = spreads.stage(stage)
        self.warps = np.ceil(spreads.schedules["threads"] / WARP)
        self.factor = self.frames.staged.factors.get(stage)
        self.work = Work()
        self.loads: Amount = 0  # instructions a thread
        self.loaded: Amount = 0  # registers for one run of every load, which all come first

    def run(self) -> Work:
        stage, work = self.stage, self.work
        product = self.frames.staged.products.get(stage)
        kept = [spread for name, spread in self.spreads.items() if name in stage.kept]
        if self.factor and self.factor.copy == "tensor":
            (load,) = stage.values
            assert isinstance(load, ex.Read)
            size = math.prod([n for _, n in self.all.shape(stage)]) * 2
            work.fetched[load.source], work.access = size, size / self.target.line
            return work
        if product and product.instruction != "fma":
            self.matrix_product(product.instruction == "wgmma")
        elif stage.term:
            self.fold(kept)
        self.evaluate(stage.expressions)
        if stage is self.frames.body.stages[-1]:
            at = reads.result_offset(stage)
            for t in self.frames.body.results:
                self.touch(at, t.dtype.itemsize, True)
                work.stored = work.stored + self.footprint(at, t.dtype.itemsize)
            if stage.scatter:  # each step may read what the one before it wrote
                work.wait = work.wait + self.gpu.wait * held(kept)
        elif stage not in self.frames.in_registers:
            dtype = self.factor.dtype if self.factor else carrier(stage.tensor.dtype)
            self.touch_shared(list(self.spreads), dtype.itemsize, True)
            work.wait = work.wait + _BARRIER * (not (self.factor and self.factor.copy))
        if work.fetched and not (self.factor and self.factor.copy):
            work.wait = work.wait + self.gpu.wait * np.ceil(self.loads / IN_FLIGHT)
            work.registers = work.registers + np.maximum(
                3 * np.minimum(self.loads, IN_FLIGHT), self.loaded
            )
        return work

    def spend(self, cycles: Amount) -> None:
        """For each warp."""
        self.work.issue = self.work.issue + cycles * self.warps
        self.work.unrolled = self.work.unrolled + cycles / self.rates.simple

    def count(self, names: set[str] | frozenset[str]) -> Amount:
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
            cycles: float = getattr(
                rates, Cost.COMPOUND.value if e.implementation == "exp_rough" else cost.value
            )
            if e.dtype.itemsize == 8:
                cycles *= (1 if cost in (Cost.SIMPLE, Cost.COMPOUND) else 2) / self.gpu.double
            return cycles
        digits = sum(len(index.digits) for index in ex.indices(e))
        half = isinstance(e, ex.Read) and isinstance(e.source, Tensor) and e.source.dtype in HALVES
        copied = self.factor is not None and bool(self.factor.copy)
        tested = isinstance(e, ex.Inside | ex.Position)
        return rates.simple * (2 * digits + (half and not copied) + 2 * tested)

    def fold(self, kept: list[Spread]) -> None:
        stage, work, rates = self.stage, self.work, self.rates
        assert stage.term
        points, results = held(self.spreads.values()), held(kept)
        words = math.ceil(stage.term.dtype.itemsize / 4)
        self.evaluate(stage.terms[:-1] if stage.product else stage.terms)
        step = 1 / rates.fma if stage.product else rates.simple
        self.spend(points * step / (self.gpu.double if words > 1 else 1))
        folded = [spread for name, spread in self.spreads.items() if name in stage.reduced]
        within = math.prod([lanes(spread) for spread in folded])
        apart = math.prod([spread.threads for spread in folded]) / within
        rounds = np.log2(within)
        if stage.kind == "scan":
            results = points / folded[0].run
            work.wait = work.wait + results * (rounds + 1) * _SHUFFLE / 2
        self.spend(results * (rounds + (apart > 1) * (apart + 1)) * 2 * rates.simple * words)
        work.access = work.access + self.warps * results * (rounds + (apart > 1) * apart) * words
        work.wait = work.wait + rounds * _SHUFFLE + (apart > 1) * 2 * _BARRIER
        at_once = np.minimum(results, ACCUMULATORS)
        threads = math.prod([spread.threads for spread in kept])
        work.shared = (apart > 1) * (apart * threads * results * 4 * words + VECTOR_BYTES)
        if product := self.frames.staged.products.get(stage):
            # A factor is loaded a step ahead; or a run of steps at once, if those are contiguous.
            for name, made in zip((product.row, product.column), product.factors, strict=True):
                factor = self.frames.staged.factors[made]
                steps = max(2, factor.quantum * (factor.inner == product.contracted))
                work.registers = work.registers + words * steps * self.spreads[name].held
        else:
            work.registers = (
                words * at_once * (stage.kind != "plain" or stage not in self.frames.in_registers)
            )
            if stage.kind != "plain":
                self.spend(results * (rates.polynomial if stage.kind == "peak" else rates.compound))
            work.wait = work.wait + held(folded) * rates.latency

    def matrix_product(self, warpgroups: bool) -> None:
        work, product = self.work, self.frames.staged.products[self.stage]
        rows, columns, depth = (self.spreads[n] for n in product[:3])
        steps, left = depth.covered / MMA_DEPTH, product.factors[0]
        thirds = self.frames.staged.factors[left].dtype not in HALVES
        size = rows.covered * columns.covered * depth.covered * (3 if thirds else 1)
        work.matrix = size / (self.gpu.wgmma if warpgroups else self.gpu.mma)
        if self.stage.peak:
            self.spend(rows.held * columns.held * self.rates.simple)
        if warpgroups:
            work.access = steps * (rows.covered / 64) * (64 + columns.covered) / 4
            work.wait = 2 * _BARRIER
            return
        down, across = rows.held / 2, columns.held / 2  # tiles of 16 x 8
        loads = steps * (across / 2 + (0 if left in self.frames.in_registers else down))
        work.access = self.warps * loads * 4
        converts = steps * down * (36 if thirds else 4) * (left in self.frames.in_registers)
        products = steps * down * across * (3 if thirds else 1)
        self.spend((loads + converts + products) * self.rates.simple)
        work.registers = down * (12 if thirds else 8) + 8
        work.wait = 2 * _BARRIER

    # ---- Memory

    def read(self, read: ex.Read, names: frozenset[str]) -> None:
        source = read.source
        if isinstance(source, Tensor):
            at, itemsize = reads.offset(read), source.dtype.itemsize
            looked_up = ex.variables(read.args[-1]) if read.lookup is not None else set()
            if looked_up:  # which moves as far as the axis's stride
                jump = max(SECTOR, math.prod(source.shape[read.lookup or 0 :][1:]))
                terms = [term for term in at.terms if term[0] not in looked_up]
                at = Affine(0, (*terms, *((name, jump * 4) for name in sorted(looked_up))))
            self.loads = self.loads + self.touch(at, itemsize, not read.args)
            if not read.args:
                run = math.prod([s.run for name, s in self.spreads.items() if name in names])
                self.loaded = self.loaded + np.ceil(run * itemsize / 4)
            size = self.footprint(at, itemsize)
            # Reads of one tensor mostly overlap, and the first cache serves all but the first.
            known = self.work.fetched.get(source, 0)
            self.work.fetched[source] = np.maximum(known, size) + 0.05 * np.minimum(known, size)
        elif source not in self.frames.in_registers:
            factor = self.frames.staged.factors.get(source)
            inner = factor.inner if factor else reads.contiguous(read)
            order = sorted(names & self.spreads.keys(), key=lambda name: name != inner)
            self.touch_shared(order, read.dtype.itemsize, factor is not None)

    def touch_shared(self, names: Sequence[str], itemsize: int, vectors: bool) -> None:
        spreads = [self.spreads[name] for name in names]
        width = np.minimum(spreads[0].run, VECTOR_BYTES // itemsize) if spreads else 1
        count = held(spreads) / (width if vectors else 1)
        size = math.prod([lanes(spread) for spread in spreads]) * width * itemsize
        self.work.access = self.work.access + self.warps * count * np.maximum(1, size / 128)
        self.spend(count * self.rates.simple)

    def touch(self, at: Affine, itemsize: int, vectors: bool) -> Amount:
        """An access to global memory takes a cycle for each line that a warp touches."""
        paces, loops = _paces(at), self.frames.body.loops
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
        self.spend(count * 2 * self.rates.simple)
        return count

    def footprint(self, at: Affine, itemsize: int) -> Amount:
        """The bytes of the sectors that one tile touches. Short runs of them cost more."""
        length, spans = self.all.schedules.length, self.stage.spans
        run: Amount = 1
        runs: Amount = 1
        for name, pace in sorted(_paces(at).items(), key=lambda pair: pair[1]):
            count = length(spans[name])
            joins = pace <= np.maximum(run, SECTOR // itemsize)
            runs = runs * np.where(joins, 1, count)
            run = run + joins * pace * (count - 1)
        return runs * (np.ceil(run * itemsize / SECTOR) + 0.5) * SECTOR


def _paces(at: Affine) -> Mapping[str, int]:
    """About how many elements the offset moves for each step of each variable."""
    paces: dict[str, int] = {}
    for atom, c in at.terms:
        if isinstance(atom, str):
            paces[atom] = abs(int(c))
        else:
            for name, pace in _paces(atom.of).items():
                moved = max(1, abs(int(c)) * pace // max(1, int(atom.div)))
                paces[name] = moved if atom.div == 1 else paces.get(name, moved)
    return paces


def is_float_sum(stage: Stage) -> bool:
    return stage.function == "add" and stage.kind != "scan" and kind(stage.tensor.dtype) == "f"

"""The functions of one block, which is a plain graph.

Most blocks take the whole pipeline, so every rule applies within a loop's body. One with too little
work for a schedule to matter is lowered directly, which takes a hundredth of the time. Equal blocks
are planned once.

A block is offered a *donor* for some outputs: an input that dies there. It declines one if to write
in place would cost more, as a stencil's temporary and its copy back do.
"""

import copy
import math
import re
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from eggtile.blocks.typical import Sizes
from eggtile.errors import Unsupported
from eggtile.extract.plan import Planner
from eggtile.extract.schedule import Plan
from eggtile.ir import expr as ex
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Polynomial, greatest, local_names
from eggtile.ir.graph import Graph
from eggtile.ir.ops import FUNCTIONS, Cost
from eggtile.ir.signature import Donated, Traced
from eggtile.ir.sized import dim_of, typical
from eggtile.ir.strides import InputStrides
from eggtile.ir.weights import fold_constants
from eggtile.options import Pin
from eggtile.pipeline import Chosen, Compiler
from eggtile.report import stats
from eggtile.report.derivation import derivation
from eggtile.report.describe import describe, describe_direct
from eggtile.report.records import Report
from eggtile.saturate.sandbox.runaway import refuse_forced
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.direct import direct_nests, points
from eggtile.tiles.program import Axis, Buffer, Function, Nest, ThreadBlock
from eggtile.tiles.wrapping import with_likely_indices

# A direct block has at most so many expressions in nests that have axes, and points in each nest.
# Vectors gain sooner on a fold, whose steps wait for each other, and on a function such as exp.
_FEW, _TINY, _TINY_FOLD, _TINY_FUNCTION = 8192, 64, 8, 4
_BRIEF_SECONDS = 3e-7  # of a kernel that is inlined
_WORTH_SECONDS = 1e-7  # of a block, for it to be planned without each donor
_LEAST_GAIN = 0.02
_MOST_DECLINED = 8  # donors that a block is planned without


class BlockGraph(NamedTuple):
    """Its names have no sizes yet, and its donated outputs are in any order."""

    graph: Graph
    donated: Donated
    strides: InputStrides
    required: frozenset[int]  # the outputs that must take their donors
    is_tiled: bool = False  # whether it is several steps of a loop, which are to be one pass


class BlockCode(NamedTuple):
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    functions: tuple[Function, ...]
    brief: tuple[bool, ...]  # of each function
    report: Report  # whose origins are positions in the block's graph


@dataclass(frozen=True, eq=False)
class Direct:
    donated: Donated
    work: Polynomial
    code: BlockCode
    is_guarded = False

    @property
    def kernels(self) -> int:
        return len(self.code.report.kernels)


@dataclass(frozen=True, eq=False)
class Scheduled:
    donated: Donated
    work: Polynomial
    written: Graph
    chosen: Chosen
    planner: Planner
    order: Sequence[int]  # the block's number for each of the planner's outputs

    @property
    def kernels(self) -> int:
        return len(self.planner.groups)

    @property
    def can_be_tuned(self) -> bool:
        """Whether it can run by itself, on random inputs. Another block may clamp its indices."""
        tensors = self.written.tensors
        return not any(t.varies or isinstance(t.op, ir.Gather | ir.Scatter) for t in tensors)

    @property
    def is_guarded(self) -> bool:
        """Whether it has one more output, the witness of its form's guards."""
        return len(self.order) > len(self.written.outputs)


BlockPlan = Direct | Scheduled


class BlockCompiler:
    def __init__(self, compiler: Compiler, sizes: Sizes, tiled: Container[str] = ()) -> None:
        """`tiled` names the bodies of the loops that are tiled in time."""
        self.tiled = tiled
        self.compiler, self.sizes, self.options = compiler, sizes, compiler.options
        self._plans: dict[Hashable, BlockPlan] = {}
        self._codes: dict[Hashable, BlockCode] = {}

    def plan(self, block: BlockGraph) -> BlockPlan:
        key = (str(block.graph), *block[1:], *(t.op for t in block.graph.constants))
        if key not in self._plans:
            self._plans[key] = self._plan(block)
        return self._plans[key]

    def _plan(self, block: BlockGraph) -> BlockPlan:
        assumed, is_typical = self.sizes.for_block(block.graph)
        graph, options = block.graph.resized(assumed.of), self.options
        with self.compiler.watch.step("lowering"):
            folded = fold_constants(graph.numbered(), keep_narrow=False)
            buffers = Buffers(Plan(folded, (), {}, 1, block.donated, block.strides))
            nests = direct_nests(folded, buffers, block.donated)
        computes = any(t.args and not isinstance(t.op, ir.View) for t in graph.tensors)
        is_steered = computes and (options.rules or options.operations or options.force)
        if nests is not None and (not is_typical or (self._suits(nests) and not is_steered)):
            return self._direct(block, folded, buffers, nests)
        if not is_typical:
            line = graph.outputs[0].line
            raise Unsupported(f"{line}: found no sizes at which each slice here has two elements")
        return self._scheduled(block, graph)

    def _suits(self, nests: Sequence[Nest]) -> bool:
        if self.compiler.backend.on_device:
            return not any(nest.all_axes for nest in nests) and len(nests) <= 1
        count = points([nest for nest in nests if nest.all_axes])
        is_few = typical(count) <= _FEW and greatest(dim_of(count)) is not None
        return is_few and all(map(_is_tiny, nests))

    def _direct(
        self, block: BlockGraph, graph: Graph, buffers: Buffers, nests: Sequence[Nest]
    ) -> Direct:
        """On a GPU each nest is a kernel, as no thread need then wait for its own stores."""
        if self.compiler.backend.on_device:
            thread = ThreadBlock(1, resident=0, group=1)
            functions = [
                Function(f"kernel1_{n}", (), (x,), block=thread) for n, x in enumerate(nests)
            ]
        else:
            body = tuple(map(with_likely_indices, nests))
            functions = [Function("kernel1", (), body)] if nests else []
        work = points(nests)
        report = describe_direct(graph, typical(work), self.options.target) if nests else Report()
        brief = (True,) * len(functions)
        code = BlockCode(buffers.inputs, buffers.outputs, tuple(functions), brief, report)
        return Direct(block.donated, dim_of(work), code)

    def _scheduled(self, block: BlockGraph, graph: Graph) -> Scheduled:
        donors = {
            n: i for n, i in block.donated if graph.outputs[n].size != 1 or n in block.required
        }
        order = sorted(range(len(graph.outputs)), key=donors.__contains__)
        written = replace(graph, outputs=tuple(graph.outputs[n] for n in order))
        compiler = copy.copy(self.compiler)
        compiler.options = self.options.fusing_all() if block.is_tiled else self.options
        if any(local_names(dim_of(t.size)) for t in block.graph.tensors):
            # Such an array has more room than elements, and a tensor map would read all of it.
            compiler.options = compiler.options.without("tensor_maps")
        chosen = compiler.choose(written, _donated(order, donors), block.strides)
        order += range(len(order), len(chosen.space.graph.outputs))  # its guard, if it has one
        outputs = dict(zip(order, chosen.space.graph.outputs, strict=True))

        def planned(donors: Mapping[int, int]) -> tuple[Planner, list[int]]:
            """With the donated outputs last, a guard is no check that writes must wait for."""
            order = sorted(outputs, key=donors.__contains__)
            graph = replace(chosen.space.graph, outputs=tuple(outputs[n] for n in order))
            space, first = replace(chosen.space, graph=graph), chosen.planner
            memory = _donated(order, donors), block.strides
            return Planner(space, first.options, first.make_model, None, first, *memory), order

        planner = chosen.planner
        optional = [n for n in donors if n not in block.required and _may_spoil(graph, donors[n])]
        with self.compiler.watch.step("search"):
            if donors and len(order) > len(graph.outputs):
                planner, order = planned(donors)
            for declined in optional[:_MOST_DECLINED] * (planner.seconds > _WORTH_SECONDS):
                fewer = {n: i for n, i in donors.items() if n != declined}
                rival, its_order = planned(fewer)
                if rival.seconds < planner.seconds * (1 - _LEAST_GAIN):
                    planner, donors, order = rival, fewer, its_order
        work = sum(_work(t) for t in graph.tensors if t.args)
        return Scheduled(tuple(donors.items()), work, written, chosen, planner, order)

    def code(self, plan: BlockPlan, pins: Mapping[int, Pin], tune: float) -> BlockCode:
        """`pins` count the block's own kernels, and `tune` is its share of the seconds."""
        if isinstance(plan, Direct):
            return plan.code
        if (key := (plan, *pins.items())) not in self._codes:
            self._codes[key] = self._lowered(plan, pins, tune * plan.can_be_tuned)
        return self._codes[key]

    def _lowered(self, block: Scheduled, pins: Mapping[int, Pin], tune: float) -> BlockCode:
        compiler, planner = copy.copy(self.compiler), copy.copy(block.planner)
        rewritten, space, phases, _, search, verdicts = block.chosen
        planner.options = copy.copy(planner.options)
        planner.options.schedule, planner.options.tune = dict(pins), tune
        compiler.options = planner.options
        compiler.test_users_rules(block.written, rewritten)
        refuse_forced(self.options.force, phases)
        alone = replace(block.written, outputs=planner.space.graph.outputs)
        traced = Traced(alone, "tuple", (), donated=planner.donated, strides=planner.strides)
        plan, tuning = compiler.plan(planner, traced)
        compiler.test_users_reducers(block.written, rewritten.rules, space, plan)
        module = compiler.lower(plan)
        figures = stats.gather(plan, rewritten.used, phases, tuning, compiler.watch)
        report = describe(plan, rewritten.used, self.options.target, figures, block.is_guarded)
        report = replace(report, derivation=derivation(search.selection, verdicts, plan.seconds))
        seconds = (report.kernels[kernel_number(f) - 1].seconds for f in module.functions)
        brief = tuple(
            f.threads == 1 and not f.custom and time < _BRIEF_SECONDS
            for f, time in zip(module.functions, seconds, strict=True)
        )
        outputs = tuple(module.outputs[block.order.index(n)] for n in range(len(block.order)))
        return BlockCode(module.inputs, outputs, module.functions, brief, report)


def _is_tiny(nest: Nest) -> bool:
    def count(axes: Sequence[Axis]) -> int:
        return typical(math.prod(axis.extent.const for axis in axes))

    applied = (e.function for e in ex.walk(nest.roots) if isinstance(e, ex.Apply))
    costs = {FUNCTIONS[function].cost for function in applied if function != "cast"}
    most = _TINY if costs.isdisjoint((Cost.POLYNOMIAL, Cost.HEAVY)) else _TINY_FUNCTION
    return count(nest.all_axes) <= most and not (nest.fold and count(nest.fold.axes) > _TINY_FOLD)


def kernel_number(function: Function) -> int:
    return int(re.split(r"[._]", function.name.removeprefix("kernel"))[0])


def _donated(order: Sequence[int], donors: Mapping[int, int]) -> Donated:
    return tuple((at, donors[n]) for at, n in enumerate(order) if n in donors)


def _may_spoil(graph: Graph, position: int) -> bool:
    """Whether anything reads this input but element by element, or to update it."""
    donor = graph.inputs[position]
    versions = {donor}
    for t in graph.tensors:
        if not versions.isdisjoint(t.args):
            if not isinstance(t.op, ir.Map | ir.Cast | ir.Update | ir.Scatter | ir.Reduce):
                return True
            versions |= {t} if t.size == donor.size else set()
    return False


def _work(t: ir.Tensor) -> Polynomial:
    match t.op:
        case ir.Matmul():
            return dim_of(t.size * t.args[0].shape[-1])
        case ir.Update() | ir.Scatter() | ir.Reduce():
            return dim_of(t.args[-1].size)
        case ir.CustomCall():
            return 2**20
    return dim_of(t.size)

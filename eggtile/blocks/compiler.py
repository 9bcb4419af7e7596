"""A graph with control to machine code. `ControlCompiler.compile` is the whole of it."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eggtile.blocks.assignment import Call, assign
from eggtile.blocks.code import BlockCode, BlockCompiler, Direct, Scheduled, kernel_number
from eggtile.blocks.placement import place
from eggtile.blocks.reports import joined_report
from eggtile.blocks.requests import handed_results, with_reservations
from eggtile.blocks.simplify import simplified
from eggtile.blocks.typical import Sizes
from eggtile.errors import NotForced, located
from eggtile.extract.forcing import require_used
from eggtile.extract.schedule import Plan
from eggtile.ir import build
from eggtile.ir import expr as ex
from eggtile.ir.affine import ZERO, Affine
from eggtile.ir.dtypes import INT64
from eggtile.ir.graph import Graph
from eggtile.ir.signature import PASSED, Traced
from eggtile.ir.sized import Assumptions
from eggtile.ir.tensor import Input, Tensor
from eggtile.ir.weights import recipe_graph
from eggtile.pipeline import Compiler
from eggtile.report.describe import origin
from eggtile.runtime.compiled import Compiled, specs
from eggtile.saturate.rulebook import HOIST, PASSES, SHARE_TRIPS, SKEW_ROWS
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.program import (
    Buffer,
    Function,
    Module,
    Nest,
    Require,
    Run,
    Step,
    Store,
    with_runs,
)
from eggtile.tiles.reuse import reuse_reserved
from eggtile.tiles.skewing import skew_rows
from eggtile.tiles.substitution import with_buffers
from eggtile.tiles.text import module_text
from eggtile.tiles.trips import share_trips


class ControlCompiler:
    """`graph` is equal to the traced one. Its lines are positions in that, and its names have no
    sizes yet: `assumed` has those of the names that a call binds."""

    def __init__(
        self,
        compiler: Compiler,
        traced: Traced,
        graph: Graph,
        assumed: Assumptions,
        tiled: Sequence[str] = (),
    ) -> None:
        options = copy.copy(compiler.options)
        options.guards &= not compiler.backend.on_device  # where each test would wait for the GPU
        options.schedule = {}
        options.force = tuple(name for name in options.force if name not in PASSES)
        self.options, self.compiler = compiler.options, Compiler(options, compiler.backend)
        written = {graph.inputs[i] for _, i in traced.donated}
        self.placement = place(
            simplified(graph), written, traced.strides, HOIST not in options.disable
        )
        self.graph = graph = self.placement.graph
        self.traced, self.sizes = traced, Sizes(graph, assumed, options.guards)
        self.blocks = BlockCompiler(self.compiler, self.sizes, tiled)
        self.handed = handed_results(graph, traced.donated, compiler.backend.on_device)
        outputs = tuple(
            replace(t, args=(), shape=(0,) if n in self.handed else t.shape)
            for n, t in enumerate(graph.outputs)
        )
        sized = Graph(graph.inputs, outputs, (*graph.inputs, *outputs)).resized(assumed.of)
        self.given = Buffers(Plan(sized, (), {}, options.threads, traced.donated, traced.strides))
        starts = [self.given.of(t) for t in sized.inputs]
        guard = Buffer(f"output{len(outputs)}", "output", INT64, 1)
        self.outputs = (*self.given.outputs, guard)
        for in_place in (True, False):  # a guard on room, which only code shows, forbids that
            ends = starts, self.outputs
            assigned = assign(graph, self.placement, *ends, self.blocks, in_place, self.handed)
            self.steps, self.calls, self.libraries = assigned
            self.codes = list(self._codes())
            if not (is_capped := any(map(self._capped, self.codes))):
                break
        self.is_guarded = is_capped or any(call.plan.is_guarded for call in self.calls)
        self.outputs = self.outputs[: len(outputs) + self.is_guarded]

    def compile(self) -> Compiled:
        options, traced, watch = self.options, self.traced, self.compiler.watch
        module, codes = self.module(), self.codes
        with watch.step("code_generation"):
            executable, tiles = self.compiler.backend.generate(module), module_text(module)
        parts = self.calls, codes, self.libraries
        report = joined_report(self.graph, self.placement, self.sizes, *parts, module)
        tuning = replace(report.stats.tuning, budget=options.tune)
        figures = replace(report.stats, seconds=dict(watch.seconds), tuning=tuning)
        report = replace(report, stats=figures)
        require_used(options.force, report.uses)
        recipes = [b.recipe for b in module.weights if b.recipe]
        weights = recipe_graph(recipes, traced.graph.constants)
        guard = [build.blank((), INT64)] * self.is_guarded
        ends = specs(traced.graph.inputs), specs([*traced.graph.outputs, *guard])
        compiled = Compiled(
            options.target, options.threads, *ends, executable, weights, tiles, report
        )
        plans = dict.fromkeys(c.plan for c in self.calls if isinstance(c.plan, Scheduled))
        if misfits := [t for plan in plans for t in plan.chosen.rewritten.misfits]:
            compiled = replace(compiled, misfits=recipe_graph(misfits, traced.graph.constants))
        compiled = replace(compiled, handed=self.handed)
        return replace(
            compiled, guarded=self.is_guarded, donated=traced.donated, strides=traced.strides
        )

    def module(self) -> Module:
        functions: list[Function] = []
        runs: list[list[Step]] = []
        kernels = 0
        with self.compiler.watch.step("lowering"):
            for call, code in zip(self.calls, self.codes, strict=True):
                runs.append([])
                for capped in self._capped(code):
                    functions.append(test := self._fits(capped, f"room{len(functions)}"))
                    guard = Require(test.buffers[0], self.outputs[-1])
                    runs[-1] += [Run(len(functions) - 1, brief=True), guard]
                runs[-1] += (Run(n, brief) for n, brief in enumerate(code.brief, len(functions)))
                functions += self._functions(call, code, kernels)
                kernels += len(code.report.kernels)
        options = self.options
        module = Module(
            options.target,
            self.given.inputs,
            self.outputs,
            tuple(functions),
            options.threads,
            self.graph.dimensions,
            self.traced.donated,
            with_runs(self.steps, dict(enumerate(runs))),
            self.outputs[len(self.traced.names) :],
        )
        module = with_reservations(reuse_reserved(module))
        if not (self.compiler.backend.on_device or "tiling" in options.disable):
            for name, run in ((SHARE_TRIPS, share_trips), (SKEW_ROWS, skew_rows)):
                module = module if name in options.disable else run(module, self.sizes.typical)
        return module

    def blocks_graph(self) -> Graph:
        """One plain graph that holds each block which the rules see, with the user's lines."""
        inputs: list[Tensor] = []
        outputs: list[Tensor] = []
        for plan, call in {call.plan: call for call in reversed(self.calls)}.items():
            if isinstance(plan, Scheduled):
                new: dict[Tensor, Tensor] = {}
                for t, written in zip(plan.written.tensors, call.origins, strict=True):
                    op, line = t.op, self._line(written)
                    if isinstance(op, Input) and any(op == other.op for other in inputs):
                        op = Input(f"{op.name}.{len(inputs)}")
                    new[t] = replace(t, op=op, args=tuple(new[a] for a in t.args), line=line)
                    inputs += [new[t]] * isinstance(op, Input)
                outputs += (new[t] for t in plan.written.outputs)
        return Graph.of(inputs, outputs)

    def _codes(self) -> Iterator[BlockCode]:
        schedule, before = self.options.schedule, 0
        plans = {call.plan for call in self.calls}
        tuned = sum(isinstance(plan, Scheduled) and plan.can_be_tuned for plan in plans)
        for call in self.calls:
            own = range(before + 1, before + call.plan.kernels + 1)
            pins = {n - before: schedule[n] for n in own if n in schedule}
            if pins and isinstance(call.plan, Direct):
                raise NotForced(located(f"kernel {own[0]} is plain code, with no schedule"))
            yield (code := self.blocks.code(call.plan, pins, self.options.tune / max(1, tuned)))
            before += len(code.report.kernels)
        if (last := max(schedule, default=0)) > before:
            raise NotForced(located(f"schedule names kernel {last}, of a program with {before}"))

    def _capped(self, code: BlockCode) -> list[Buffer]:
        """Those that it writes, and that may not have the room."""
        made = (
            b for f in code.functions for b in f.buffers if b.role in ("intermediate", "output")
        )
        return [b for b in dict.fromkeys(made) if self.sizes.is_capped(b.size, b.dtype)]

    def _fits(self, buffer: Buffer, name: str) -> Function:
        """It stores the witness of a guard that the buffer has room."""
        room = self.sizes.room(buffer.size, buffer.dtype)
        fits = ex.Inside(Affine(buffer.size), room + 1)
        witness = ex.apply("where", fits, ex.Const(INT64, PASSED), ex.Const(INT64, 0))
        store = Store(Buffer(f"{name}_witness", "intermediate", INT64, 1), ZERO, witness)
        return Function(name, (), (Nest("room", (), None, (store,)),))

    def _functions(self, call: Call, code: BlockCode, before: int) -> Iterator[Function]:
        """On the program's buffers, and numbered after so many kernels."""
        buffers = dict(zip((*code.inputs, *code.outputs), call.buffers, strict=True))
        for function in code.functions:
            for b in function.buffers:
                if b.role == "intermediate" and b not in buffers:
                    size = self.sizes.room(b.size, b.dtype)
                    buffers[b] = replace(b, name=f"{b.name}_{before + 1}", size=size)
            number = kernel_number(function)
            name = function.name.replace(str(number), str(before + number), 1)
            yield replace(with_buffers(function, buffers), name=name)

    def _line(self, t: Tensor | None) -> str:
        position = origin(t) if t else None
        return "" if position is None else self.traced.graph.tensors[position].line

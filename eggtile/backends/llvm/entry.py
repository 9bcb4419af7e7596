"""`eggtile_run`, which hands each task its buffers and launches it."""

from collections.abc import Sequence
from functools import partial, reduce

from eggtile.backends.llvm.builder import Builder, Unit, Value, constant
from eggtile.backends.llvm.indices import Indices
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BOOL, INT64
from eggtile.ir.signature import PASSED
from eggtile.ir.sized import Extent, varies
from eggtile.tiles.memory import Arena
from eggtile.tiles.program import Buffer, Function, Module


def operands_of(function: Function) -> Sequence[Buffer]:
    """A task's table has these, then the first worker's scratch, then the table of sizes if the
    program has one."""
    return [buffer for buffer in function.buffers if buffer.role != "scratch"]


def pointer_in(b: Builder, table: str, slot: int, hint: str) -> str:
    place = b.assign(f"getelementptr ptr, ptr {table}, i64 {slot}", "slot")
    return b.assign(f"load ptr, ptr {place}", hint)


class EntryFunction:
    def __init__(self, module: Module, arena: Arena, unit: Unit, sizes: dict[Dim, int]) -> None:
        b = self.b = Builder(unit)
        self.arena, self.indices = arena, Indices(b, sizes)
        given = [*module.inputs, *module.outputs, *module.weights]
        self.given = {buffer: slot for slot, buffer in enumerate(given)}
        most = max((len(operands_of(function)) for function in module.functions), default=0)
        self.table = b.assign(f"alloca ptr, i64 {most + 2}", "operands")  # with scratch and sizes
        self.sizes = [pointer_in(b, "%buffers", len(given), "sizes")] if module.dimensions else []
        self.space = pointer_in(b, "%buffers", len(given) + len(self.sizes), "arena")
        self._gates: dict[tuple[Buffer, ...], Value] = {}

    def add(self, function: Function, task: str, count: Extent, threads: int) -> None:
        b, number = self.b, self.indices.number
        b.line(f"; {function.name}")
        pointers = [*map(self._pointer, operands_of(function)), self._pointer(None), *self.sizes]
        for slot, pointer in enumerate(pointers):
            place = b.assign(f"getelementptr ptr, ptr {self.table}, i64 {slot}", "slot")
            b.line(f"store ptr {pointer}, ptr {place}")

        def launch() -> tuple[()]:
            if threads > 1:
                shares = f"{number(count)}, {number(function.grain)}, i64 {threads}"
                b.line(f"call void %parallel(ptr @{task}, ptr {self.table}, {shares})")
            else:
                b.line(f"call void @{task}(ptr {self.table}, i64 0, {number(count)}, i64 0)")
            return ()

        tests = [self._passed(function.gate)] if function.gate else []
        if varies(function.work):
            tests.append(self.indices.op("icmp sgt", number(function.work), 0))
        if tests:
            b.when(reduce(partial(self.indices.op, "and"), tests), launch)
        else:
            launch()

    def _passed(self, checks: tuple[Buffer, ...]) -> Value:
        if checks not in self._gates:
            b, passed = self.b, constant(True, BOOL)
            for check in checks:
                verdict = b.value(f"load i64, ptr {self._pointer(check)}", INT64, hint="verdict")
                this = b.value(f"icmp eq {verdict}, {PASSED}", BOOL, hint="passed")
                passed = self.indices.op("and", passed, this)
            self._gates[checks] = passed
        return self._gates[checks]

    def _pointer(self, buffer: Buffer | None) -> str:
        """None stands for the scratch."""
        if buffer in self.given:
            return pointer_in(self.b, "%buffers", self.given[buffer], buffer.name)
        offset = self.indices.number(
            self.arena.offsets[buffer] if buffer else self.arena.intermediate_bytes
        )
        return self.b.assign(f"getelementptr i8, ptr {self.space}, {offset}", "place")

    def finish(self) -> None:
        self.b.line("ret void")
        whole = self.indices.after_sizes("%buffers", len(self.given))
        whole.define("eggtile_run", "void @eggtile_run(ptr %buffers, ptr %parallel) nounwind")

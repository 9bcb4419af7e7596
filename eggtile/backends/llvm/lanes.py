"""`scalar.arithmetic` on LLVM vectors: every lane runs the same one-lane program."""

from collections.abc import Callable, Sequence

import numpy as np

from eggtile.backends.llvm import primitives
from eggtile.backends.llvm.builder import Builder, Value, constant, suffix
from eggtile.backends.scalar.arithmetic import Num, where
from eggtile.ir.dtypes import BOOL, INT64, DType
from eggtile.targets import instructions


def unwrap(x: Num) -> Value:
    value: Value = x.handle
    return value


class VectorArithmetic:
    """The `Arithmetic` that writes to one builder, so many lanes wide."""

    def __init__(self, b: Builder, lanes: int) -> None:
        self.b = b
        self.lanes = lanes
        self.fused = instructions.has_fma(b.unit.target)
        self.converts_float16 = instructions.has_float16(b.unit.target)
        self._folded: set[str] = set()  # results that LLVM will find to be constants

    def wrap(self, x: Value) -> Num:
        return Num(self, x.dtype, x)

    def constant(self, value: float, dtype: DType) -> Num:
        return self.wrap(constant(value, dtype, self.lanes))

    def primitive(self, name: str, *args: Num) -> Num:
        values = [unwrap(a) for a in args]
        known = [primitives.is_literal(v) or v.ref in self._folded for v in values]
        # LLVM multiplies in place of dividing by a constant, but else divides lane by lane.
        if name == "quotient" and self.lanes > 1 and args[0].width < 64 and not known[1]:
            return self.wrap(primitives.quotient_by_floats(self.b, *values))
        result = primitives.emit(self.b, name, *values)
        if all(known):
            self._folded.add(result.ref)
        return self.wrap(result)

    def convert(self, x: Num, dtype: DType) -> Num:
        return self.wrap(primitives.convert(self.b, unwrap(x), dtype))

    def view(self, x: Num, dtype: DType) -> Num:
        return self.wrap(primitives.view(self.b, unwrap(x), dtype))

    def _any(self, condition: Num) -> Value:
        if self.lanes == 1:
            return unwrap(condition)
        name = f"llvm.vector.reduce.or.{suffix(BOOL, self.lanes)}"
        return self.b.call(name, [unwrap(condition)], BOOL, 1, "any")

    def rarely(
        self, condition: Num, compute: Callable[[], Sequence[Num]], usual: Sequence[Num]
    ) -> list[Num]:
        def body() -> list[Value]:
            return [unwrap(where(condition, *pair)) for pair in zip(compute(), usual, strict=True)]

        results = self.b.when(self._any(condition), body, [unwrap(x) for x in usual], rare=True)
        return [self.wrap(x) for x in results]

    def repeat(
        self, step: Callable[..., tuple[Num, Sequence[Num]]], state: Sequence[Num]
    ) -> list[Num]:
        b = self.b
        before, head, latch, end = b.block, b.fresh("repeat"), b.fresh("latch"), b.fresh("done")
        following = ["%" + b.fresh("next") for _ in state]
        b.line(f"br label %{head}")
        b.label(head)
        current = []
        for first, later in zip(map(unwrap, state), following, strict=True):
            phi = f"phi {first.type} [{first.ref}, %{before}], [{later}, %{latch}]"
            current.append(self.wrap(b.value(phi, first.dtype, self.lanes, "state")))
        again, results = step(*current)
        b.line(f"br {self._any(again)}, label %{latch}, label %{end}")
        b.label(latch)
        for later, result in zip(following, map(unwrap, results), strict=True):
            b.line(f"{later} = bitcast {result} to {result.type}")
        b.line(f"br label %{head}")
        b.label(end)
        return list(results)

    def outlined(self, function: Callable[..., Num], *args: Num) -> Num:
        dtype = args[0].dtype
        name = f"eggtile.{function.__name__.strip('_')}.{suffix(dtype, self.lanes)}"
        if name not in self.b.unit.globals:
            inner = VectorArithmetic(Builder(self.b.unit), self.lanes)
            params = [Value(f"%arg{i}", a.dtype, self.lanes) for i, a in enumerate(args)]
            if self.lanes == 1:
                result = unwrap(function(*map(inner.wrap, params)))
            else:
                result = inner._lane_by_lane(function, params)
            inner.b.line(f"ret {result}")
            signature = f"{result.type} @{name}({', '.join(map(str, params))})"
            inner.b.define(name, f"internal {signature} cold noinline nounwind")
        return self.wrap(self.b.call(name, [unwrap(a) for a in args], dtype, self.lanes, "slow"))

    def _lane_by_lane(self, function: Callable[..., Num], args: Sequence[Value]) -> Value:
        b, one = self.b, VectorArithmetic(self.b, 1)

        def body(i: Value, carried: list[Value]) -> list[Value]:
            scalars = [one.wrap(b.value(f"extractelement {a}, {i}", a.dtype)) for a in args]
            result = unwrap(one.outlined(function, *scalars))
            return [b.value(f"insertelement {carried[0]}, {result}, {i}", result.dtype, self.lanes)]

        first, stop = constant(0, INT64), constant(self.lanes, INT64)
        return b.loop("lane", first, stop, 1, body, args[:1])[0]

    def lookup(self, name: str, table: Sequence[int], index: Num) -> Num:
        name = f"eggtile.{name}"
        words = ", ".join(f"i64 {word}" for word in table)
        self.b.unit.globals[name] = f"@{name} = private constant [{len(table)} x i64] [{words}]"
        address = self.b.assign(f"getelementptr i64, ptr @{name}, {unwrap(index)}")
        return self.wrap(self.b.value(f"load i64, ptr {address}, align 8", np.dtype("uint64")))

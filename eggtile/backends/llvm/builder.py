"""Writing LLVM IR as text, which is 20 times quicker than `llvmlite.ir`."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from eggtile.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, to_bits
from eggtile.targets import Target


class Value(NamedTuple):
    """A scalar (one lane) or a vector. A bool is an i1, and a 16-bit float its i16 bits."""

    ref: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"


_FLOATS = {FLOAT32: "float", FLOAT64: "double"}


def type_of(dtype: DType, lanes: int = 1) -> str:
    element = _FLOATS.get(dtype) or ("i1" if dtype == BOOL else f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(dtype: DType, lanes: int = 1) -> str:
    """A type as the names of intrinsics spell it."""
    element = f"f{8 * dtype.itemsize}" if dtype in _FLOATS else type_of(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


def constant(value: Any, dtype: DType, lanes: int = 1) -> Value:
    """`value`, rounded to `dtype`, in every lane."""
    if dtype in _FLOATS:
        text = "0x" + struct.pack(">d", float(dtype.type(value))).hex().upper()
    elif dtype == BOOL:
        text = "true" if value else "false"
    else:
        text = str(value if type(value) is int and dtype.kind in "iu" else to_bits(value, dtype))
    return Value(text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes)


class Unit:
    """One LLVM module: its functions, and the declarations and tables that they share."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.globals: dict[str, str] = {}  # text by name, so that each is written once

    def __str__(self) -> str:
        return "\n\n".join(self.globals.values()) + "\n"


class _OpenLoop(NamedTuple):
    serial: int  # of the last register before it
    line: int  # before which hoisted instructions go
    indent: str


def serial(ref: str) -> int:
    """The number that a register's name ends in, which is lower for older ones."""
    return int(ref.rpartition(".")[2])


class Builder:
    """The body of one function."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.block = "entry"
        self._lines: list[str] = []
        self._count = 0
        self._indent = "  "
        self._loops: list[_OpenLoop] = []
        self._hoisted: dict[str, int] = {}  # the depth of each such register

    def define(self, name: str, header: str) -> None:
        """Add the finished function to the unit. `header` stands between `define` and `{`."""
        self.unit.globals[name] = "\n".join([f"define {header} {{", "entry:", *self._lines, "}"])

    def text(self) -> str:
        return "\n".join(self._lines)

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}.{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def assign(self, instruction: str, hint: str = "t") -> str:
        ref = "%" + self.fresh(hint)
        self.line(f"{ref} = {instruction}")
        return ref

    def value(self, instruction: str, dtype: DType, lanes: int = 1, hint: str = "t") -> Value:
        return Value(self.assign(instruction, hint), dtype, lanes)

    def depth(self, ref: str) -> int:
        """How many of the open loops a value may change in."""
        if not ref.startswith("%"):
            return 0
        return self._hoisted.get(ref, sum(loop.serial < serial(ref) for loop in self._loops))

    def hoisted(self, name: str, a: Value, b: Value) -> Value:
        """An instruction that cannot fail, ahead of the loops that leave its operands alone."""
        text, depth = f"{name} {a}, {b.ref}", max(self.depth(a.ref), self.depth(b.ref))
        if depth >= len(self._loops):
            return self.value(text, a.dtype, a.lanes, "index")
        loop, ref = self._loops[depth], "%" + self.fresh("index")
        before, newline, last = self._lines[loop.line].rpartition("\n")
        self._lines[loop.line] = f"{before}{newline}{loop.indent}{ref} = {text}\n{last}"
        self._hoisted[ref] = depth
        return Value(ref, a.dtype, a.lanes)

    def call(self, name: str, args: Sequence[Value], dtype: DType, lanes: int, hint: str) -> Value:
        """Call an intrinsic, or a function that is already in the unit."""
        result = type_of(dtype, lanes)
        types = ", ".join(a.type for a in args)
        self.unit.globals.setdefault(name, f"declare {result} @{name}({types})")
        return self.value(f"call {result} @{name}({', '.join(map(str, args))})", dtype, lanes, hint)

    def shuffle(self, a: Value, b: Value | None, picks: Sequence[int]) -> Value:
        """Lanes of `a` and then `b`, by number; -1 is any value."""
        if len(picks) == 1:
            return self.value(f"extractelement {a}, i32 {picks[0]}", a.dtype, 1, "lane")
        mask = ", ".join(f"i32 {p}" if p >= 0 else "i32 poison" for p in picks)
        other = b or f"{a.type} poison"
        text = f"shufflevector {a}, {other}, <{len(picks)} x i32> <{mask}>"
        return self.value(text, a.dtype, len(picks), "lanes")

    def splat(self, x: Value, lanes: int) -> Value:
        """`x`, which is a scalar or already that wide, in every lane."""
        if x.lanes == lanes:
            return x
        if not x.ref.startswith("%"):
            return Value(f"splat ({x})", x.dtype, lanes)
        vector = type_of(x.dtype, lanes)
        first = self.assign(f"insertelement {vector} poison, {x}, i32 0")
        text = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.value(text, x.dtype, lanes, "splat")

    def label(self, name: str) -> None:
        self._lines.append(f"{self._indent[2:]}{name}:")
        self.block = name

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._indent += "  "
        yield
        self._indent = self._indent[2:]

    def when(
        self,
        condition: Value,
        body: Callable[[], Sequence[Value]],
        otherwise: Sequence[Value] = (),
        rare: bool = False,
    ) -> list[Value]:
        """What `body` gives if the scalar `condition` holds, or else `otherwise`."""
        before, then, end = self.block, self.fresh("then"), self.fresh("end")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if rare else ""
        self.line(f"br {condition}, label %{then}, label %{end}{weights}")
        with self._nested():
            self.label(then)
            results = body()
            self.line(f"br label %{end}")
        return self._leave(end, otherwise, before, results)

    def either(self, condition: Value, usually: str, otherwise: str) -> None:
        """One of two instructions that have no result."""
        then, other, end = self.fresh("then"), self.fresh("else"), self.fresh("end")
        weights = '!prof !{!"branch_weights", i32 2000, i32 1}'
        self.line(f"br {condition}, label %{then}, label %{other}, {weights}")
        with self._nested():
            for label, instruction in ((then, usually), (other, otherwise)):
                self.label(label)
                self.line(instruction)
                self.line(f"br label %{end}")
        self.label(end)

    def _leave(
        self, end: str, skipped: Sequence[Value], before: str, results: Sequence[Value]
    ) -> list[Value]:
        last = self.block
        self.label(end)
        return [
            self.value(f"phi {a.type} [{a.ref}, %{before}], [{b.ref}, %{last}]", a.dtype, a.lanes)
            for a, b in zip(skipped, results, strict=True)
        ]

    def loop(
        self,
        hint: str,
        start: Value,
        stop: Value,
        step: int,
        body: Callable[[Value, list[Value]], Sequence[Value]],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """`for i in range(start, stop, step): carried = body(i, carried)`, over int64."""
        before, head, end = self.block, self.fresh(f"for.{hint}"), self.fresh("done")
        self._loops.append(_OpenLoop(self._count, len(self._lines), self._indent))
        enter = self.value(f"icmp slt {start}, {stop.ref}", BOOL, hint="enter")
        self.line(f"br {enter}, label %{head}, label %{end}")
        with self._nested():
            self.label(head)
            firsts = [start, *carried]
            phis = [Value("%" + self.fresh(hint), INT64)]
            phis += [Value("%" + self.fresh("carry"), c.dtype, c.lanes) for c in carried]
            at = len(self._lines)
            self._lines += [""] * len(phis)
            results = body(phis[0], phis[1:])
            following = self.value(f"add nsw {phis[0]}, {step}", INT64, hint=f"{hint}.next")
            again = self.value(f"icmp slt {following}, {stop.ref}", BOOL, hint="again")
            self.line(f"br {again}, label %{head}, label %{end}")
            self._lines[at : at + len(phis)] = [
                f"{self._indent}{phi.ref} = phi {phi.type} "
                f"[{first.ref}, %{before}], [{later.ref}, %{self.block}]"
                for phi, first, later in zip(phis, firsts, [following, *results], strict=True)
            ]
        self._loops.pop()
        return self._leave(end, carried, before, results)

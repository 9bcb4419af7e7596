"""The variables of a function that runs steps: its buffers, its local names, and sizes in those.

It is written naively, for LLVM's own passes to improve. Names and small buffers are variables on
the stack, which those passes move to registers. Every other piece of memory is a parameter, and
since none overlaps another, each is `noalias`.
"""

from collections.abc import Mapping, Sequence

from eggtile.backends.llvm.access import in_memory
from eggtile.backends.llvm.builder import Builder, Unit, Value, type_of
from eggtile.backends.llvm.indices import integer
from eggtile.ir import dims
from eggtile.ir.dims import Atom, Dim, Local, Nearest
from eggtile.ir.dtypes import BOOL, FLOAT64, INT64
from eggtile.ir.sized import Extent, dim_of, fixed
from eggtile.tiles.program import Buffer

_SMALL = 512  # bytes of a buffer that lies on the stack
_SMALL_SCRATCH = 2048
_STACK = 32 << 10  # bytes of all those
_BY_ELEMENT = 16  # elements, up to which two buffers trade them one by one
_ATTRIBUTES = '"no-builtins" nounwind'  # or LLVM would turn some loops into calls of C's library


class Frame:
    """`own` has the offset of each buffer that it may keep where it likes, and `sizes` numbers
    those that a call works out. The host may give the `lent` ones other addresses."""

    def __init__(
        self,
        unit: Unit,
        own: Mapping[Buffer, Extent],
        swapped: Sequence[Buffer],
        sizes: dict[Dim, int],
        lent: Sequence[Buffer] = (),
    ) -> None:
        self.b, self.own, self.sizes = Builder(unit), own, sizes
        self.head: list[str] = []  # the lines that make its variables
        # Its parameters: for another's buffer, for an offset of its own, and with None for scratch.
        self.places: dict[Buffer | Extent | None, str] = {}
        self.names: dict[str, str] = {}
        self.room = _STACK
        self.small: dict[Buffer, str] = {}
        small = [b for b in own if isinstance(b.nbytes, int) and b.nbytes <= _SMALL]
        for nbytes in sorted({fixed(b.nbytes) for b in small}):  # so that any that swap are alike
            alike = [b for b in small if b.nbytes == nbytes]
            if nbytes <= 8 or self.take(nbytes * len(alike)):
                for b in alike:
                    self.small[b] = self.variable(b.name, _array(b), "zeroinitializer")
        self.moving = {
            b: self.variable(f"{b.name}.at", "ptr", "null" if b.is_reserved else self.place(b))
            for b in dict.fromkeys([*swapped, *lent])
            if b not in self.small
        }

    def define(self, name: str, more: Sequence[str] = ()) -> None:
        """Its parameters are its places, `more`, and then `%sizes` and `%parallel`."""
        places = (f"ptr noalias {place}" for place in self.places.values())
        parameters = ", ".join([*places, *more, "ptr %sizes", "ptr %parallel"])
        whole = Builder(self.b.unit)
        for line in (*self.head, self.b.text().lstrip(), "ret void"):
            whole.line(line)
        whole.define(name, f"internal void @{name}({parameters}) noinline {_ATTRIBUTES}")

    # ---- Memory

    def take(self, nbytes: int) -> bool:
        """Room on the stack, if there is so much."""
        fits = nbytes <= self.room
        self.room -= nbytes * fits
        return fits

    def variable(self, hint: str, kind: str, first: str = "") -> str:
        name = "%" + self.b.fresh(hint)
        self.head.append(f"{name} = alloca {kind}{', align 64' if kind[0] == '<' else ''}")
        if first:
            self.head.append(f"store {kind} {first}, ptr {name}")
        return name

    def place(self, buffer: Buffer | None) -> str:
        key = buffer and self.own.get(buffer, buffer)
        if key not in self.places:
            self.places[key] = "%" + self.b.fresh(buffer.name if buffer else "scratch")
        return self.places[key]

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self.moving:
            return self.b.assign(f"load ptr, ptr {self.moving[buffer]}", buffer.name)
        return self.small.get(buffer) or self.place(buffer)

    def scratch(self, nbytes: int, brief: bool) -> str:
        if not nbytes:
            return "null"
        if brief and nbytes <= _SMALL_SCRATCH and self.take(nbytes):
            return self.variable("scratch", f"<{{[{nbytes} x i8]}}>")
        return self.place(None)

    def load(self, place: str, hint: str) -> Value:
        return self.b.value(f"load i64, ptr {place}, align 1", INT64, hint=hint)

    def holds(self, buffer: Buffer) -> Value:
        byte = self.b.assign(f"load i8, ptr {self.pointer(buffer)}", buffer.name)
        return self.b.value(f"icmp ne i8 {byte}, 0", BOOL, hint="holds")

    def table(self, kind: str, entries: Sequence[str]) -> str:
        table = self.variable("table", f"[{len(entries)} x {kind}]")
        for slot, entry in enumerate(entries):
            place = self.b.assign(f"getelementptr {kind}, ptr {table}, i64 {slot}", "slot")
            self.b.line(f"store {kind} {entry}, ptr {place}")
        return table

    def swap(self, first: Buffer, second: Buffer) -> None:
        b, count = self.b, fixed(first.size) if first in self.small else 1
        variables: Mapping[Buffer, str] = self.small if first in self.small else self.moving
        kind = type_of(in_memory(first.dtype)) if first in self.small else "ptr"
        if count > _BY_ELEMENT:
            kind, count = type_of(in_memory(first.dtype), count), 1
        for n in range(count):
            places = [
                b.assign(f"getelementptr {kind}, ptr {variables[x]}, i64 {n}")
                for x in (first, second)
            ]
            values = [b.assign(f"load {kind}, ptr {place}, align 1") for place in places]
            for value, place in zip(values, reversed(places), strict=True):
                b.line(f"store {kind} {value}, ptr {place}, align 1")

    # ---- Sizes

    def name(self, name: str) -> str:
        if name not in self.names:
            self.names[name] = self.variable("index", "i64", "0")
        return self.names[name]

    def op(self, name: str, a: Value, b: Value | int) -> Value:
        dtype = BOOL if name.startswith("icmp") else a.dtype
        return self.b.value(f"{name} {a}, {b if isinstance(b, int) else b.ref}", dtype, hint="size")

    def extreme(self, which: str, a: Value, b: Value) -> Value:
        return self.b.call(f"llvm.{which}.i64", [a, b], INT64, 1, "size")

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.b.value(f"select {condition}, {a}, {b}", INT64, hint="size")

    def number(self, n: Extent, flags: str = " nsw") -> Value:
        """What has no local name comes from the call's table."""
        if not isinstance(x := dim_of(n), Dim):
            return integer(_wrapped(x))
        if not dims.local_names(x):
            slot = self.sizes.setdefault(x, len(self.sizes))
            place = self.b.assign(f"getelementptr i64, ptr %sizes, i64 {slot}", "slot")
            return self.b.value(f"load i64, ptr {place}, align 1, !invariant.load !{{}}", INT64)
        total = integer(0)
        for atoms, c in x.terms:
            term = integer(_wrapped(c))
            for atom in atoms:
                term = self.op(f"mul{flags}", term, self.atom(atom, flags))
            total = self.op(f"add{flags}", total, term)
        return total

    def atom(self, atom: Atom, flags: str) -> Value:
        if isinstance(atom, Local):
            return self.load(self.name(atom), "index")
        if isinstance(atom, str) or not dims.local_names(Dim((((atom,), 1),))):
            return self.number(Dim((((atom,), 1),)))
        if isinstance(atom, Nearest):
            exact = self.number(atom.of, "")
            if not atom.floating:
                return exact
            rounded = self.b.value(f"sitofp {exact} to double", FLOAT64)
            return self.b.value(f"bitcast {rounded} to i64", INT64)
        of, by = self.number(atom.of, flags), self.number(atom.by, flags)
        if atom.of == 1:  # which is how a test of emptiness is spelled
            return self.select(self.op("icmp eq", by, 1), integer(1), integer(0))
        some = self.op("icmp sgt", by, 0)
        sign = integer(0) if dims.least(atom.of, {}) >= 0 else self.op("ashr", of, 63)
        whole = self.op("udiv", self.op("xor", of, sign), self.select(some, by, integer(1)))
        return self.select(some, self.op("xor", whole, sign), integer(0))


def _array(buffer: Buffer) -> str:
    """A packed structure, by which `variable` knows to align it."""
    element = type_of(in_memory(buffer.dtype))
    return element if buffer.size == 1 else f"<{{[{buffer.size} x {element}]}}>"


def _wrapped(n: int) -> int:
    return (n + 2**63) % 2**64 - 2**63

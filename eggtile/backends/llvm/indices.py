"""Index arithmetic in LLVM, with each value computed once in the scope that first needs it."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

from eggtile.backends.llvm.builder import Builder, Value, constant, serial, type_of
from eggtile.ir.affine import Affine, Digit, digit
from eggtile.ir.dims import Dim
from eggtile.ir.dtypes import BOOL, BY_NAME, INT32, INT64, DType
from eggtile.ir.sized import Extent, Sized, fixed, most, provably, varies

T = TypeVar("T")

UNBOUNDED = 2**62  # stands for infinity among indices
_NARROW = 2**30  # below which an index, and the sum of two, fits 32 bits
_BYTE = BY_NAME["uint8"]


class Coordinate(NamedTuple):
    """A variable's value: a register plus a constant."""

    ref: str  # or "" for none
    offset: int = 0


Point: TypeAlias = Mapping[str, Coordinate]


def integer(n: int) -> Value:
    return constant(n, INT64)


class Indices:
    def __init__(self, b: Builder, table: dict[Dim, int] | None = None) -> None:
        """`table` numbers the sizes that a call works out."""
        self.b, self.table = b, {} if table is None else table
        self._used: dict[int, Value] = {}
        self._known: dict[Hashable, Any] = {}
        self._ranges: dict[str, tuple[int, int]] = {}
        self._is_hoisting = False

    def number(self, n: Extent) -> Value:
        if not isinstance(n, Sized):
            return integer(fixed(n))
        slot = self.table.setdefault(n.dim, len(self.table))
        return self._used.setdefault(slot, Value(f"%size{slot}.0", INT64))

    def after_sizes(self, pointers: str, slot: int) -> Builder:
        """The finished function, after loads of the sizes that it used. A slot of `pointers` has
        their table."""
        if not self._used:
            return self.b
        head = Builder(self.b.unit)
        head.line(f"%table.at = getelementptr ptr, ptr {pointers}, i64 {slot}")
        head.line("%table = load ptr, ptr %table.at")
        for number, size in self._used.items():
            head.line(f"{size.ref}.at = getelementptr i64, ptr %table, i64 {number}")
            head.line(f"{size.ref} = load i64, ptr {size.ref}.at")
        head.line(self.b.text().lstrip())
        return head

    def declare(self, name: str, top: float) -> None:
        """From here on, the variable lies between 0 and `top`."""
        self._ranges[name] = (0, int(min(top, UNBOUNDED)))

    def narrowest(self, index: Affine, limit: Extent = 0) -> DType:
        """The type for lanes that holds an index, all that goes into it, and `limit`."""
        parts = [limit, *index.bounds(self._ranges), *(c for _, c in index.terms)]
        parts += [n for d in index.digits for n in (d.div, d.mod)]
        if any(self.narrowest(d.of) == INT64 for d in index.digits):
            return INT64
        magnitude = max(most(n * sign) for n in parts for sign in (1, -1))
        return INT64 if magnitude >= _NARROW else INT32

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside a loop or a branch is forgotten after it."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = make()
        known: T = self._known[key]
        return known

    def recall(self, key: Hashable) -> Any:
        return self._known.get(key)

    def op(self, name: str, a: Value, b: "Value | Extent") -> Value:
        """An integer instruction, or a comparison."""
        if isinstance(b, Sized):
            size = self.once(
                (b, a.type), lambda: self.b.splat(self.narrow(self.number(b), a.dtype), a.lanes)
            )
            return self.op(name, a, size)
        other = b if isinstance(b, Value) else constant(fixed(b), a.dtype, a.lanes)
        text = f"{name} {a}, {other.ref}"
        if self._is_hoisting:
            return self.once((text, "hoisted"), lambda: self.b.hoisted(name, a, other))
        dtype = BOOL if name.startswith("icmp") else a.dtype
        return self.once(text, lambda: self.b.value(text, dtype, a.lanes, "index"))

    def least(self, a: Value, b: Value) -> Value:
        return self.b.call("llvm.smin.i64", [a, b], INT64, 1, "least")

    def split(self, index: Affine, at: Point) -> tuple[Value | None, int]:
        """The part of an index that varies at run time, and the constant part."""
        if self._is_hoisting or not any(varies(d.div, d.mod) for d in index.digits):
            return self._split(index, at)
        # LLVM leaves a division by a register in its loop, and all that follows from it.
        self._is_hoisting = True
        parts = self._split(index, at)
        self._is_hoisting = False
        return parts

    def _split(self, index: Affine, at: Point) -> tuple[Value | None, int]:
        const, parts = index.const, []
        for atom, c in index.terms:
            if isinstance(atom, Digit):
                varying, known = self.split(atom.of, at)
                if varying or known < 0 or varies(atom.div, atom.mod):
                    parts.append((self._digit(atom, self.scalar(atom.of, at)).ref, c))
                else:
                    const += c * digit(Affine(known), atom.div, atom.mod).const
            else:
                ref, offset = at[atom]
                const += c * offset
                if ref:
                    parts.append((ref, c))
        if isinstance(const, Sized):
            plain = sum(c for atoms, c in const.dim.terms if not atoms)
            parts, const = [*parts, (self.number(const - plain).ref, 1)], plain
        total = None
        # Older registers first, so that the sums of outer loops' terms can leave the inner loops.
        for ref, c in sorted(parts, key=lambda part: (self.b.depth(part[0]), serial(part[0]))):
            term = Value(ref, INT64) if c == 1 else self.op("mul nsw", Value(ref, INT64), c)
            total = term if total is None else self.op("add nsw", total, term)
        return total, fixed(const)

    def scalar(self, index: Affine, at: Point) -> Value:
        varying, const = self.split(index, at)
        if varying is None:
            return integer(const)
        return self.op("add nsw", varying, const) if const else varying

    def lanes(self, index: Affine, at: Point, vector: str, width: int, dtype: DType) -> Value:
        """The index in each lane, where `vector` counts up along them."""
        pace = index.pace(vector, width)
        if pace is not None:
            first = self.b.splat(self.narrow(self.scalar(index, at), dtype), width)
            if isinstance(pace, Sized):
                return self.op("add", first, self.op("mul", _counting(1, dtype, width), pace))
            return self.op("add", first, _counting(fixed(pace), dtype, width)) if pace else first
        plain = tuple(term for term in index.terms if isinstance(term[0], str))
        total = self.lanes(Affine(index.const, plain), at, vector, width, dtype)
        for atom, c in index.terms:
            if isinstance(atom, Digit):
                part = self._digit(atom, self.lanes(atom.of, at, vector, width, dtype))
                total = self.op("add", total, self.op("mul", part, c))
        return total

    def inside(self, first: Value, extent: Extent, width: int) -> Value:
        """Which lanes are from 0 and below `extent`, as they count up from `first`. They are
        compared as bytes, with bounds that LLVM can often work out from the range of the loop."""

        def lane_of(n: Extent) -> Value:
            gap = self.least(self.op("sub nsw", self.number(n), first), integer(width))
            lane = self.b.call("llvm.smax.i64", [gap, integer(0)], INT64, 1, "lane")
            return self.b.splat(self.b.value(f"trunc {lane} to i8", _BYTE, hint="lane"), width)

        low, high = lane_of(0), lane_of(extent)
        lanes = self.op("sub", _counting(1, _BYTE, width), low)
        return self.op("icmp ult", lanes, self.op("sub", high, low))

    def narrow(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        assert dtype == INT32
        return self.b.value(f"trunc {x} to i32", dtype, hint="index")

    def _digit(self, atom: Digit, of: Value) -> Value:
        quotient = self.op("udiv", of, _divisor(atom.div))
        return self.op("urem", quotient, _divisor(atom.mod)) if atom.mod else quotient

    def below(self, count: Value, width: int) -> Value:
        """Which lanes are among the first `count`."""
        limit = self.once((count, width), lambda: self.b.splat(self.narrow(count, INT32), width))
        return self.op("icmp slt", _counting(1, INT32, width), limit)


def _divisor(n: Extent) -> Extent:
    """1 for 0, since an index may be worked out ahead of a loop that is empty."""
    return n if provably(1, n) else n + 1 // (n + 1)


def _counting(pace: int, dtype: DType, width: int) -> Value:
    """The vector 0, pace, 2 * pace and so on."""
    steps = ", ".join(f"{type_of(dtype)} {pace * lane}" for lane in range(width))
    return Value(f"<{steps}>", dtype, width)

"""Index arithmetic in C, and the loops in which a thread walks its share of a nest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

from eggtile.backends.cuda.writer import Writer
from eggtile.ir import conditions
from eggtile.ir.affine import ZERO, Affine, Digit, combine, variable
from eggtile.ir.conditions import Condition
from eggtile.ir.dims import Dim
from eggtile.ir.indexmap import is_backward, magnitude
from eggtile.ir.sized import Extent, Sized, most, typical, varies
from eggtile.ir.threads import Spread
from eggtile.tiles.program import Axis, TileSizes, values

_INT_MAX = 2**31 - 1
_LONGEST_NAME = 32  # characters of an expression in the name of its parameter

_FLOORED = """\
template <typename T>
DEVICE T floor_divide(T a, T b) {
  return a / b - (a % b < 0);
}

template <typename T>
DEVICE T floor_remainder(T a, T b) {
  return a % b + (a % b < 0) * b;
}"""


class Reach(NamedTuple):
    """The least and greatest value at any size: ints, or else infinite."""

    low: Any
    high: Any


class Cursor(NamedTuple):
    """Where a thread is along an axis: in which of its runs, and where in that."""

    axis: Axis
    repeat: Affine = ZERO
    element: Affine = ZERO
    earlier: Affine = ZERO  # the runs of the batches before, which `repeat` leaves out

    @property
    def held(self) -> Affine:
        """The element's number among those that the thread holds."""
        run = self.axis.spread.run
        return combine([(self.earlier, run), (self.repeat, run), (self.element, 1)])


Point: TypeAlias = Mapping[str, Cursor]  # for each axis of a nest


def thread_bits(spreads: Sequence[Spread]) -> int:
    """The bits of a thread's number that tell its place along these axes."""
    return sum(div * (count - 1) for spread in spreads for div, count, _ in spread.digits)


def digit_text(div: int, count: int, threads: int, weight: int = 1) -> str:
    """`thread / div % count * weight`, less the steps that change nothing."""
    text = "thread" if div == 1 else f"thread / {div}"
    if div * count < threads:
        text += f" % {count}"
    return f"{text} * {weight}" if weight > 1 else text


class Indices:
    """Knows the range of each variable, so that it can use 32 bits wherever they are enough."""

    def __init__(self, w: Writer, threads: int) -> None:
        self.w, self.threads = w, threads
        self.sizes: TileSizes = {}
        self.ranges: dict[str, Reach] = {}
        self.units: dict[str, int] = {}  # a power of two that divides each tile size
        self.parameters: dict[Dim, str] = {}  # the sizes that the launch works out and passes
        self._places: dict[tuple[tuple[int, int, int], ...], Affine] = {(): ZERO}

    def declare(self, name: str, top: Extent, value: str) -> None:
        self.ranges[name] = Reach(0, most(top))
        self.w.line(f"const {self.type(top)} {_spelled(name)} = {value};")

    def type(self, top: Extent) -> str:
        return "int" if most(top) < _INT_MAX else "i64"

    def number(self, n: Extent, kind: str = "") -> str:
        """A literal, or a parameter as this type, or else as the least type that holds it."""
        if not isinstance(n, Sized):
            return str(n)
        if n.dim not in self.parameters:
            self.parameters[n.dim] = self.w.name(f"n_{n.dim}"[:_LONGEST_NAME])
        kind = kind or self.type(_magnitude(_reach(n)))
        return self.parameters[n.dim] if kind == "i64" else f"{kind}({self.parameters[n.dim]})"

    def reach(self, index: Affine) -> Reach:
        low, high = _reach(index.const)
        for atom, c in index.terms:
            ends = self.ranges[atom] if isinstance(atom, str) else self._digit_reach(atom)
            corners = [a * b if a and b else 0 for a in ends for b in _reach(c)]
            low, high = low + min(corners), high + max(corners)
        return Reach(low, high)

    def _digit_reach(self, digit: Digit) -> Reach:
        if digit.mod:
            return Reach(0, max(0, most(digit.mod) - 1))
        by = max(1, _reach(digit.div).low)
        low, high = (end if abs(end) == math.inf else end // by for end in self.reach(digit.of))
        return Reach(min(low, 0), max(high, 0)) if varies(digit.div) else Reach(low, high)

    def place(self, spread: Spread) -> Affine:
        """This thread's first element along an axis. The first call for it must be at the top."""
        if spread.digits not in self._places:
            terms = [
                digit_text(div, count, self.threads, step) for div, count, step in spread.digits
            ]
            name = self.w.name("place")
            top = sum((count - 1) * step for _, count, step in spread.digits)
            self.declare(name, top, " + ".join(terms))
            self._places[spread.digits] = variable(name)
        return self._places[spread.digits]

    def index(self, cursor: Cursor) -> Affine:
        spread = cursor.axis.spread
        runs = (cursor.earlier, spread.stride), (cursor.repeat, spread.stride)
        return combine([(self.place(spread), 1), *runs, (cursor.element, 1)])

    def at(self, index: Affine, point: Point) -> str:
        """An index in the nest's variables, at this thread's point."""
        return self.text(index.substitute({n: self.index(cursor) for n, cursor in point.items()}))

    def text(self, index: Affine) -> str:
        pieces = [Affine(index.const), *(Affine(0, (term,)) for term in index.terms)]
        wide = "ll" if sum(_magnitude(self.reach(piece)) for piece in pieces) >= _INT_MAX else ""
        parts = []

        def size(c: Extent) -> str:
            n = magnitude(c)
            return self.number(n, "i64" if wide else "int") if varies(n) else f"{n}{wide}"

        for atom, c in sorted(index.terms, key=lambda term: -abs(typical(term[1]))):
            name = _spelled(atom) if isinstance(atom, str) else self._digit(atom)
            parts.append((c, name if c in (1, -1) and not wide else f"{size(c)} * {name}"))
        if index.const or not parts:
            parts.append((index.const, size(index.const)))
        text = " ".join(f"{'-' if is_backward(c) else '+'} {part}" for c, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def _digit(self, digit: Digit) -> str:
        """Unsigned division is the quicker, so what may be negative is first moved up."""
        low, high = self.reach(digit.of)
        period = digit.div * (digit.mod or 1)
        if not isinstance(period, int) or low == -math.inf:
            return self._named_digit(digit, low, high)
        shift = max(0, -(low // period))
        bits = 32 if max(high + shift * period, period) < _INT_MAX else 64
        text = f"u{bits}({self.text(digit.of.plus(shift * period))})"
        if digit.div != 1:
            text += f" / {digit.div}"
        if digit.mod:
            text += f" % {digit.mod}"
        text = f"i{bits}({text})"
        return f"({text} - {shift})" if shift and not digit.mod else text

    def _named_digit(self, digit: Digit, low: float, high: float) -> str:
        """An extent of 0 divides as 1 does. No element is there, so any value serves."""
        bits = 32 if max(-low, high, most(digit.div), most(digit.mod)) < _INT_MAX else 64
        kind = f"{'i' if low < 0 else 'u'}{bits}"
        text = f"{kind}({self.text(digit.of)})"

        def divided(text: str, n: Extent, operator: str, floored: str) -> str:
            by = self.number(n, kind)
            by = f"({by} + !{by})" if _reach(n).low < 1 else by
            return f"{floored}<{kind}>({text}, {by})" if low < 0 else f"{text} {operator} {by}"

        if digit.div != 1:
            text = divided(text, digit.div, "/", "floor_divide")
        if digit.mod:
            text = divided(text, digit.mod, "%", "floor_remainder")
        if low < 0:
            self.w.unit.definitions["floor_divide"] = _FLOORED
        return f"i{bits}({text})"

    def inside(self, index: Affine, extent: Extent, point: Point) -> str:
        index = index.substitute({name: self.index(cursor) for name, cursor in point.items()})
        (low, high), text = self.reach(index), self.text(index)
        tests = [f"{text} >= 0"] if low < 0 else []
        if high >= _reach(extent).low:
            tests.append(f"{text} < {self.number(extent)}")
        return " && ".join(tests) or "true"

    def condition(self, condition: Condition) -> str:
        return conditions.folded(
            condition,
            lambda gap: f"{self.text(gap)} >= 0",
            lambda parts: f"({' && '.join(parts) or 'true'})",
            lambda parts: f"({' || '.join(parts) or 'false'})",
        )

    def tests(self, cursors: Sequence[Cursor], padded: bool = False) -> list[str]:
        """That these cursors are within their axes' extents, or within the padded ones."""
        tests = []
        for cursor in cursors:
            axis = cursor.axis
            extent = Affine(axis.padded) if padded and axis.padded else axis.extent
            extents = values(extent, self.sizes)
            if (min(extents) if extents else self.reach(extent).low) < most(axis.spread.covered):
                if self.divides(extent, axis.spread.run):  # one test serves the run
                    cursor = cursor._replace(element=ZERO)
                tests.append(f"{self.text(self.index(cursor))} < {self.text(extent)}")
        return tests

    def divides(self, extent: Affine, width: int) -> bool:
        """Whether it is a multiple of that in every tile, and at every size."""
        multiples = values(extent, self.sizes) or (
            extent.const,
            *(c * self.units[str(name)] for name, c in extent.terms),
        )
        return all(n % width == 0 for n in multiples)

    def first_of_copies(self, spreads: Sequence[Spread]) -> list[str]:
        """The test that leaves one of the threads that have the same place along these axes."""
        spare = (self.threads - 1) & ~thread_bits(spreads)
        if not spare:
            return []
        return ["thread == 0" if spare == self.threads - 1 else f"(thread & {spare}) == 0"]

    # ---- Loops

    @contextmanager
    def loop(self, hint: str, count: Extent, unroll: int = 0) -> Iterator[Affine]:
        """Unrolled so many times, or else wholly if the count is fixed."""
        if count == 1:
            yield ZERO
            return
        name = self.w.name(hint)
        self.ranges[name], end = Reach(0, max(0, most(count) - 1)), self.number(count)
        partly = not isinstance(count, int) or 0 < unroll < count
        self.w.line(f"#pragma unroll {unroll or 1}" if partly else "#pragma unroll")
        with self.w.block(f"for ({self.type(count)} {name} = 0; {name} < {end}; {name}++)"):
            yield variable(name)

    @contextmanager
    def repeats(
        self, point: Point, axes: Sequence[Axis], unroll: Mapping[str, int] | None = None
    ) -> Iterator[Point]:
        with ExitStack() as stack:
            point = dict(point)
            for axis in axes:
                loop = self.loop("r", axis.spread.repeats, (unroll or {}).get(axis.name, 0))
                point[axis.name] = point[axis.name]._replace(repeat=stack.enter_context(loop))
            yield point

    @contextmanager
    def elements(
        self, point: Point, axes: Sequence[Axis], widths: Mapping[str, int] | None = None
    ) -> Iterator[Point]:
        """Each element of each axis's run; or the first of each so many."""
        with ExitStack() as stack:
            point = dict(point)
            for axis in axes:
                width = (widths or {}).get(axis.name, 1)
                number = stack.enter_context(self.loop("e", axis.spread.run // width))
                point[axis.name] = point[axis.name]._replace(element=combine([(number, width)]))
            yield point


def _reach(n: Extent) -> Reach:
    return Reach(-most(-n), most(n))


def _magnitude(reach: Reach) -> Any:
    return max(map(abs, reach))


def _spelled(name: str) -> str:
    return name.replace(".", "_")

"""Index arithmetic in C, and the loops in which a thread walks its share of a nest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

from eggtile.backends.cuda.writer import Writer
from eggtile.ir.affine import ZERO, Affine, Digit, combine, variable
from eggtile.ir.dims import Dim
from eggtile.ir.sized import Sized, most, varies
from eggtile.ir.threads import Spread
from eggtile.tiles.program import Axis, Sizes, values

_INT = 2**31 - 1

_FLOORED = """\
template <typename T>
DEVICE T floor_divide(T a, T b) {
  return a / b - (a % b < 0);
}

template <typename T>
DEVICE T floor_remainder(T a, T b) {
  return a % b + (a % b < 0) * b;
}"""

Reach: TypeAlias = tuple[Any, Any]  # the least and greatest value at any size; perhaps infinite


class Step(NamedTuple):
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


Point: TypeAlias = Mapping[str, Step]


def thread_bits(spreads: Sequence[Spread]) -> int:
    """The bits of a thread's number that tell its place along these axes."""
    return sum(div * (count - 1) for spread in spreads for div, count, _ in spread.digits)


def digit_text(div: int, count: int, threads: int) -> str:
    quotient = "thread" if div == 1 else f"thread / {div}"
    return quotient if div * count >= threads else f"{quotient} % {count}"


class Indices:
    """Knows the range of each variable, so that it can use 32 bits wherever they are enough."""

    def __init__(self, w: Writer, threads: int) -> None:
        self.w, self.threads = w, threads
        self.sizes: Sizes = {}
        self.ranges: dict[str, Reach] = {}
        self.units: dict[str, int] = {}  # a power of two that divides each tile size
        self.parameters: dict[Dim, str] = {}  # the sizes that the launch works out and passes
        self._places: dict[tuple[tuple[int, int, int], ...], Affine] = {(): ZERO}

    def declare(self, name: str, top: int, value: str) -> None:
        self.ranges[name] = (0, most(top))
        self.w.line(f"const {self.type(top)} {_spelled(name)} = {value};")

    def type(self, top: int) -> str:
        return "int" if most(top) < _INT else "i64"

    def number(self, n: int, kind: str = "") -> str:
        """A literal, or a parameter as this type, or else as the least type that holds it."""
        if not isinstance(n, Sized):
            return str(n)
        if n.dim not in self.parameters:
            self.parameters[n.dim] = self.w.name(f"n_{n.dim}"[:32])
        kind = kind or self.type(_magnitude(_reach(n)))
        return self.parameters[n.dim] if kind == "i64" else f"{kind}({self.parameters[n.dim]})"

    def reach(self, index: Affine) -> Reach:
        low, high = _reach(index.const)
        for atom, c in index.terms:
            if isinstance(atom, str):
                ends = self.ranges[atom]
            elif atom.mod:
                ends = 0, max(0, most(atom.mod) - 1)
            else:
                ends, by = self.reach(atom.of), max(1, _reach(atom.div)[0])
                a, b = (end if abs(end) == math.inf else end // by for end in ends)
                ends = (min(a, 0), max(b, 0)) if varies(atom.div) else (a, b)
            corners = [a * b if a and b else 0 for a in ends for b in _reach(c)]
            low, high = low + min(corners), high + max(corners)
        return low, high

    def place(self, spread: Spread) -> Affine:
        """This thread's first element along an axis. The first call for it must be at the top."""
        if spread.digits not in self._places:
            terms = [
                digit_text(div, count, self.threads) + f" * {step}" * (step > 1)
                for div, count, step in spread.digits
            ]
            name = self.w.name("place")
            top = sum((count - 1) * step for _, count, step in spread.digits)
            self.declare(name, top, " + ".join(terms))
            self._places[spread.digits] = variable(name)
        return self._places[spread.digits]

    def index(self, step: Step) -> Affine:
        spread = step.axis.spread
        runs = (step.earlier, spread.stride), (step.repeat, spread.stride)
        return combine([(self.place(spread), 1), *runs, (step.element, 1)])

    def at(self, index: Affine, point: Point) -> str:
        """An index in the nest's variables, at this thread's point."""
        return self.text(index.substitute({n: self.index(step) for n, step in point.items()}))

    def text(self, index: Affine) -> str:
        pieces = [Affine(index.const), *(Affine(0, (term,)) for term in index.terms)]
        wide = "ll" if sum(_magnitude(self.reach(piece)) for piece in pieces) >= _INT else ""
        parts = []

        def size(c: int) -> str:
            return self.number(abs(c), "i64" if wide else "int") if varies(c) else f"{abs(c)}{wide}"

        for atom, c in sorted(index.terms, key=lambda term: -abs(term[1])):
            name = _spelled(atom) if isinstance(atom, str) else self._digit(atom)
            parts.append((c, name if abs(c) == 1 and not wide else f"{size(c)} * {name}"))
        if index.const or not parts:
            parts.append((index.const, size(index.const)))
        text = " ".join(f"{'-' if c < 0 else '+'} {part}" for c, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def _digit(self, digit: Digit) -> str:
        """Unsigned division is the quicker, so what may be negative is first moved up."""
        low, high = self.reach(digit.of)
        period = digit.div * (digit.mod or 1)
        if varies(period) or low == -math.inf:
            return self._named_digit(digit, low, high)
        shift = max(0, -(low // period))
        bits = 32 if max(high + shift * period, period) < _INT else 64
        text = f"u{bits}({self.text(digit.of.plus(shift * period))})"
        text += f" / {digit.div}" * (digit.div > 1) + f" % {digit.mod}" * bool(digit.mod)
        text = f"i{bits}({text})"
        return f"({text} - {shift})" if shift and not digit.mod else text

    def _named_digit(self, digit: Digit, low: float, high: float) -> str:
        """An extent of 0 divides as 1 does. No element is there, so any value serves."""
        bits = 32 if max(-low, high, most(digit.div), most(digit.mod)) < _INT else 64
        kind = f"{'i' if low < 0 else 'u'}{bits}"
        text = f"{kind}({self.text(digit.of)})"
        steps = [("/", "floor_divide", digit.div)] * (digit.div != 1)
        for sign, function, n in steps + [("%", "floor_remainder", digit.mod)] * bool(digit.mod):
            by = self.number(n, kind)
            by = f"({by} + !{by})" if _reach(n)[0] < 1 else by
            text = f"{function}<{kind}>({text}, {by})" if low < 0 else f"{text} {sign} {by}"
        if low < 0:
            self.w.unit.definitions["floor_divide"] = _FLOORED
        return f"i{bits}({text})"

    def inside(self, index: Affine, extent: int, point: Point) -> str:
        index = index.substitute({name: self.index(step) for name, step in point.items()})
        (low, high), text = self.reach(index), self.text(index)
        tests = [f"{text} >= 0"] * (low < 0)
        if high >= _reach(extent)[0]:
            tests.append(f"{text} < {self.number(extent)}")
        return " && ".join(tests) or "true"

    def tests(self, steps: Sequence[Step], padded: bool = False) -> list[str]:
        """That these steps are within their axes' extents, or within the padded ones."""
        tests = []
        for step in steps:
            axis = step.axis
            extent = Affine(axis.padded) if padded and axis.padded else axis.extent
            extents = values(extent, self.sizes)
            if (min(extents) if extents else self.reach(extent)[0]) < most(axis.spread.covered):
                if self.divides(extent, axis.spread.run):  # one test serves the run
                    step = step._replace(element=ZERO)
                tests.append(f"{self.text(self.index(step))} < {self.text(extent)}")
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
        if spare == self.threads - 1:
            return ["thread == 0"] * bool(spare)
        return [f"(thread & {spare}) == 0"] * bool(spare)

    # ---- Loops

    @contextmanager
    def loop(self, hint: str, count: int, unroll: int = 0) -> Iterator[Affine]:
        """Unrolled so many times, or else wholly if the count is fixed."""
        if count == 1:
            yield ZERO
            return
        name = self.w.name(hint)
        self.ranges[name], end = (0, max(0, most(count) - 1)), self.number(count)
        partly = varies(count) or 0 < unroll < count
        self.w.line("#pragma unroll" + f" {unroll or 1}" * partly)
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


def _reach(n: int) -> Reach:
    return -most(-n), most(n)


def _magnitude(reach: Reach) -> Any:
    return max(map(abs, reach))


def _spelled(name: str) -> str:
    return name.replace(".", "_")

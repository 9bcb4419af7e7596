"""Index arithmetic in C, and the loops in which a thread walks its share of a nest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

from eggtile.backends.cuda.writer import Writer
from eggtile.ir.affine import ZERO, Affine, Digit, combine, variable
from eggtile.ir.threads import Spread
from eggtile.tiles.program import Axis, Sizes, values

_INT = 2**31 - 1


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
        self.ranges: dict[str, tuple[int, int]] = {}
        self._places: dict[tuple[tuple[int, int, int], ...], Affine] = {(): ZERO}

    def declare(self, name: str, most: int, value: str) -> None:
        self.ranges[name] = (0, most)
        self.w.line(f"const {self.type(most)} {_spelled(name)} = {value};")

    def type(self, most: int) -> str:
        return "int" if most < _INT else "i64"

    def place(self, spread: Spread) -> Affine:
        """This thread's first element along an axis. The first call for it must be at the top."""
        if spread.digits not in self._places:
            terms = [
                digit_text(div, count, self.threads) + f" * {step}" * (step > 1)
                for div, count, step in spread.digits
            ]
            name = self.w.name("place")
            most = sum((count - 1) * step for _, count, step in spread.digits)
            self.declare(name, most, " + ".join(terms))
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
        sizes = [max(map(abs, Affine(0, (term,)).bounds(self.ranges))) for term in index.terms]
        wide = "ll" if sum(sizes) + abs(index.const) >= _INT else ""
        parts = []
        for atom, c in sorted(index.terms, key=lambda term: -abs(term[1])):
            name = _spelled(atom) if isinstance(atom, str) else self._digit(atom)
            parts.append((c, name if abs(c) == 1 and not wide else f"{abs(c)}{wide} * {name}"))
        if index.const or not parts:
            parts.append((index.const, f"{abs(index.const)}{wide}"))
        text = " ".join(f"{'-' if c < 0 else '+'} {part}" for c, part in parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def _digit(self, digit: Digit) -> str:
        """Unsigned division is the quicker, so what may be negative is first moved up."""
        least, most = digit.of.bounds(self.ranges)
        period = digit.div * (digit.mod or 1)
        shift = max(0, -(least // period))
        bits = 32 if max(most + shift * period, period) < _INT else 64
        text = f"u{bits}({self.text(digit.of.plus(shift * period))})"
        text += f" / {digit.div}" * (digit.div > 1) + f" % {digit.mod}" * bool(digit.mod)
        text = f"i{bits}({text})"
        return f"({text} - {shift})" if shift and not digit.mod else text

    def inside(self, index: Affine, extent: int, point: Point) -> str:
        index = index.substitute({name: self.index(step) for name, step in point.items()})
        (least, most), text = index.bounds(self.ranges), self.text(index)
        tests = [f"{text} >= 0"] * (least < 0) + [f"{text} < {extent}"] * (most >= extent)
        return " && ".join(tests) or "true"

    def tests(self, steps: Sequence[Step], padded: bool = False) -> list[str]:
        """That these steps are within their axes' extents, or within the padded ones."""
        tests = []
        for step in steps:
            axis = step.axis
            extent = Affine(axis.padded) if padded and axis.padded else axis.extent
            extents = values(extent, self.sizes)
            if min(extents) < axis.spread.covered:
                if all(n % axis.spread.run == 0 for n in extents):  # one test serves the run
                    step = step._replace(element=ZERO)
                tests.append(f"{self.text(self.index(step))} < {self.text(extent)}")
        return tests

    def divides(self, axis: Axis, width: int) -> bool:
        return all(n % width == 0 for n in values(axis.extent, self.sizes))

    def first_of_copies(self, spreads: Sequence[Spread]) -> list[str]:
        """The test that leaves one of the threads that have the same place along these axes."""
        spare = (self.threads - 1) & ~thread_bits(spreads)
        if spare == self.threads - 1:
            return ["thread == 0"] * bool(spare)
        return [f"(thread & {spare}) == 0"] * bool(spare)

    # ---- Loops

    @contextmanager
    def loop(self, hint: str, count: int, unroll: int = 0) -> Iterator[Affine]:
        """Unrolled so many times, or else wholly."""
        if count == 1:
            yield ZERO
            return
        name = self.w.name(hint)
        self.ranges[name] = (0, count - 1)
        self.w.line("#pragma unroll" + (f" {unroll}" if 0 < unroll < count else ""))
        with self.w.block(f"for ({self.type(count)} {name} = 0; {name} < {count}; {name}++)"):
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


def _spelled(name: str) -> str:
    return name.replace(".", "_")

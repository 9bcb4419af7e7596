"""From the named dimensions to every number that a call needs, as steps for C or LLVM to spell.

The steps fill a table of int64s. It starts as the header's struct of sizes does: the workspace's
bytes, and each tensor's bytes and shape. Then come the number of the variant to run, and whatever
that variant wants to know.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, NamedTuple, TypeAlias

from eggtile.ir.dims import (
    Atom,
    Dim,
    Nearest,
    Polynomial,
    Quotient,
    is_modest,
    least,
    nearest,
    reach,
)
from eggtile.ir.sized import dim_of
from eggtile.saving.export.interface import BAD_DIMENSION, Interface
from eggtile.targets import Target

LARGEST = 2**62 - 1  # in magnitude, of any operand, so that a sum of two cannot wrap
NO_VARIANT = -1
_LIMB = 2**61  # in whose powers a larger number is written

Operand: TypeAlias = int | str
Operator: TypeAlias = Literal["add", "multiply", "divide", "least"]


class Compute(NamedTuple):
    """A result beyond `LARGEST` is a bad dimension. Division floors, and gives 0 unless b > 0."""

    name: str
    operator: Operator
    a: Operand
    b: Operand


class Widen(NamedTuple):
    """As an integer of the measure's `bits`."""

    name: str
    of: Operand


class ComputeWide(NamedTuple):
    """As `Compute`, on wide integers, which cannot overflow."""

    name: str
    operator: Operator
    a: str
    b: str


class Narrow(NamedTuple):
    """The int64 nearest to a wide integer, or else the bits of the nearest float64."""

    name: str
    of: str
    floating: bool


class Require(NamedTuple):
    """That low <= high. Otherwise the status is returned, or with none, the next case is tried."""

    low: Operand
    high: Operand
    status: int | None


class Put(NamedTuple):
    slot: int
    value: Operand


Step: TypeAlias = Compute | Widen | ComputeWide | Narrow | Require | Put


class Needs(NamedTuple):
    """What one variant is for, and what it takes."""

    limits: Sequence[tuple[Polynomial, int]]
    workspace_bytes: Polynomial
    numbers: Sequence[Polynomial]


@dataclass(frozen=True)
class Measure:
    """The common steps, and then the first case that holds to its end. The last always does."""

    common: tuple[Step, ...]
    cases: tuple[tuple[Step, ...], ...]
    public: int  # how many slots the caller sees. The variant's is next, and then its numbers.
    slots: int
    bits: int  # of its wide integers, or 0 if it has none


def largest(target: Target) -> int:
    """The most bytes that a buffer may have."""
    return min(LARGEST, (1 << target.bits - 1) - 1)


def measure(face: Interface, variants: Sequence[Needs]) -> Measure:
    most = largest(face.target)
    tape = _Tape({}, face, itertools.count(), [])
    for dimension in face.dimensions.values():
        tape.require(0, dimension)
        tape.require(dimension, most)
    numbered = list(enumerate(face.requirements, 1))
    for status, requirement in numbered:
        if not requirement.excused_if_empty:
            tape.require(0, tape.value(nearest(requirement.margin, False)), status)
    public = 1
    filled: Operand = 0  # whether any result has an element
    for tensor in face.tensors:
        shape = [tape.extent(n, tensor.written) for n in tensor.shape]
        nbytes: Operand = tensor.dtype.itemsize
        for extent in shape:
            nbytes = tape.compute("multiply", nbytes, extent)
        tape.require(nbytes, most)
        tape.steps += [Put(public + n, value) for n, value in enumerate([nbytes, *shape])]
        public += 1 + len(shape)
        if tensor.written and any(r.excused_if_empty for r in face.requirements):
            filled = tape.compute("least", tape.compute("add", filled, nbytes), 1)

    cases: list[tuple[Step, ...]] = []
    for status, requirement in numbered:
        if requirement.excused_if_empty:
            margin = tape.value(requirement.margin)
            tape.require(0, tape.compute("multiply", margin, filled), status)
            cases.append((Require(margin, -1, None), Put(0, 0), Put(public, NO_VARIANT)))
    cases += [_case(tape, n, needs, public, most) for n, needs in enumerate(variants)]
    slots = public + 1 + max(len(needs.numbers) for needs in variants)
    # Past 128 bits, LLVM divides and converts with no help from a library.
    bits = max((max(192, (n + 65) // 64 * 64) for n in tape.widths), default=0)
    return Measure(tuple(tape.steps), tuple(cases), public, slots, bits)


def _case(common: "_Tape", number: int, needs: Needs, public: int, most: int) -> tuple[Step, ...]:
    tape = _Tape(dict(common.known), common.face, common.counter, common.widths)
    for expression, limit in needs.limits:
        tape.require(tape.value(expression), limit, None)
    workspace = tape.value(needs.workspace_bytes)
    tape.require(workspace, most)
    values = enumerate([number, *map(tape.value, needs.numbers)], public)
    return (*tape.steps, Put(0, workspace), *(Put(*pair) for pair in values))


class _Tape:
    """Steps, in which nothing is computed twice."""

    def __init__(
        self, known: dict[object, str], face: Interface, counter: Iterator[int], widths: list[int]
    ) -> None:
        self.known, self.face, self.counter = known, face, counter
        self.widths = widths  # the bits that each wide number may need
        self.steps: list[Step] = []

    def require(self, low: Operand, high: Operand, status: int | None = BAD_DIMENSION) -> None:
        settled = isinstance(low, int) and isinstance(high, int) and low <= high
        if not settled and (step := Require(low, high, status)) not in self.steps:
            self.steps.append(step)

    def compute(self, operator: Operator, a: Operand, b: Operand) -> Operand:
        if (operator, a) in (("add", 0), ("multiply", 1)):
            return b
        if operator == "multiply" and isinstance(a, int) and isinstance(b, int):
            return self._number(a * b)
        return self._once(Compute, operator, a, b)

    def _once(self, kind: Any, *fields: object) -> str:
        if (key := (kind, *fields)) not in self.known:
            self.known[key] = f"size{next(self.counter)}"
            self.steps.append(kind(self.known[key], *fields))
        return self.known[key]

    def value(self, x: Polynomial) -> Operand:
        if not isinstance(x := dim_of(x), Dim):
            return self._number(x)
        if (lone := x.terms[0][0]) and isinstance(lone[0], Nearest):
            return self._nearest(lone[0])
        total: Operand = 0
        for atoms, coefficient in x.terms:
            term = self._number(coefficient)
            for atom in atoms:
                if isinstance(atom, Quotient):
                    factor = self.compute("divide", self.value(atom.of), self.value(atom.by))
                else:
                    factor = self.face.dimensions[str(atom)]
                term = self.compute("multiply", term, factor)
            total = self.compute("add", total, term)
        return total

    def _nearest(self, number: Nearest) -> Operand:
        if is_modest(number.of) and not number.floating:
            return self.value(number.of)
        self.widths.append(reach(number.of, LARGEST).bit_length())
        return self._once(Narrow, self._wide(number.of), number.floating)

    def _wide(self, x: Polynomial) -> str:
        def compute(operator: Operator, a: str, b: str) -> str:
            return self._once(ComputeWide, operator, a, b)

        def factor(atom: Atom) -> str:
            if isinstance(atom, Quotient):
                return compute("divide", self._wide(atom.of), self._wide(atom.by))
            return self._once(Widen, self.face.dimensions[str(atom)])

        if isinstance(x, Dim):
            products = ([self._wide(c), *map(factor, atoms)] for atoms, c in x.terms)
            terms = [reduce(partial(compute, "multiply"), factors) for factors in products]
            return reduce(partial(compute, "add"), terms)
        if abs(x) <= LARGEST:
            return self._once(Widen, int(x))
        high, low = map(self._wide, divmod(x, _LIMB))
        return compute("add", compute("multiply", high, self._wide(_LIMB)), low)

    def extent(self, x: Polynomial, of_result: bool) -> Operand:
        """A result's, such as a slice's, is 0 where its expression is negative."""
        if least(x, {}) >= 0:
            return self.value(x)
        if of_result:
            return self.compute("multiply", -1, self.compute("least", self.value(-x), 0))
        self.require(0, self.value(x))
        return self.value(x)

    def _number(self, n: int) -> Operand:
        if abs(n) <= LARGEST:
            return int(n)
        self.require(1, 0)
        return 0

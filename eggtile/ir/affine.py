"""Index arithmetic: sums of variables, and of the digits that a merged axis falls into."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from eggtile.ir.indexmap import is_backward
from eggtile.ir.sized import Extent


class Digit(NamedTuple):
    """of // div % mod, with no remainder taken if mod is 0."""

    of: "Affine"
    div: Extent
    mod: Extent

    def __str__(self) -> str:
        return f"(({self.of}) // {self.div}{f' % {self.mod}' if self.mod else ''})"


class Affine(NamedTuple):
    const: Extent = 0
    terms: tuple[
        tuple[str | Digit, Extent], ...
    ] = ()  # each with its coefficient, in a fixed order

    def plus(self, const: Extent) -> "Affine":
        return Affine(self.const + const, self.terms)

    def coefficient(self, name: str) -> Extent:
        for atom, c in self.terms:
            if atom == name:
                return c
        return 0

    def variables(self) -> set[str]:
        names = set()
        for atom, _ in self.terms:
            names |= {atom} if isinstance(atom, str) else atom.of.variables()
        return names

    def replacing(self, digits: Mapping[Digit, "Affine"]) -> "Affine":
        """This, where simpler forms of some digits are known."""
        parts = (
            (digits[a] if isinstance(a, Digit) and a in digits else Affine(0, ((a, 1),)), c)
            for a, c in self.terms
        )
        return combine(parts, self.const)

    @property
    def digits(self) -> list[Digit]:
        return [atom for atom, _ in self.terms if isinstance(atom, Digit)]

    def substitute(self, values: Mapping[str, "Affine"]) -> "Affine":
        def replaced(atom: str | Digit) -> Affine:
            if isinstance(atom, str):
                return values.get(atom) or variable(atom)
            return digit(atom.of.substitute(values), atom.div, atom.mod)

        return combine(((replaced(atom), c) for atom, c in self.terms), self.const)

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Its value, given integers or arrays of them."""
        total = self.const
        for atom, c in self.terms:
            if isinstance(atom, str):
                total = total + c * values[atom]
            else:
                quotient = atom.of.evaluate(values) // atom.div
                total = total + c * (quotient % atom.mod if atom.mod else quotient)
        return total

    def bounds(self, ranges: Mapping[str, tuple[Extent, Extent]]) -> tuple[Extent, Extent]:
        """Its least and greatest values, given those of the variables."""
        least = most = self.const
        for atom, c in self.terms:
            if isinstance(atom, str):
                lo, hi = ranges[atom]
            elif atom.mod:
                lo, hi = 0, atom.mod - 1
            else:
                lo, hi = atom.of.bounds(ranges)
                whole = (hi + 1) % atom.div == 0  # which a named dimension shows only in this form
                lo, hi = (
                    lo and lo // atom.div,
                    (hi + 1) // atom.div - 1 if whole else hi // atom.div,
                )
            if is_backward(c):
                lo, hi = hi, lo
            least += c * lo
            most += c * hi
        return least, most

    def pace(self, name: str, lanes: int) -> "Extent | None":
        """How far it moves for each step of a variable, within a run of `lanes` steps that starts
        at a multiple of that. None if that varies."""
        total: Extent = 0
        for atom, c in self.terms:
            if atom == name:
                total += c
            elif isinstance(atom, Digit) and name in atom.of.variables():
                others = [k for a, k in atom.of.terms if a != name]
                if atom.of.pace(name, lanes) != 1 or atom.of.coefficient(name) != 1:
                    return None
                if any(k % lanes for k in (atom.of.const, *others)):
                    return None
                if atom.div == 1 and atom.mod % lanes == 0:
                    total += c
                elif atom.div % lanes:
                    return None
        return total

    def aligned(self, name: str, width: int) -> bool:
        """Whether each run of `width` steps of a variable, from a multiple of that, covers
        `width` offsets side by side, from a multiple of that."""
        if self.pace(name, width) != 1 or self.const % width:
            return False
        moving = (name, *(d for d in self.digits if d.div == 1 and name in d.of.variables()))
        return all(c % width == 0 or (c == 1 and atom in moving) for atom, c in self.terms)

    def divided(self, pitch: Extent) -> tuple["Affine", "Affine"]:
        """The rows and columns of an offset into a matrix, if the columns stay below `pitch`."""
        rows = tuple((atom, c // pitch) for atom, c in self.terms if c % pitch == 0)
        columns = tuple((atom, c) for atom, c in self.terms if c % pitch)
        return Affine(self.const // pitch, rows), Affine(self.const % pitch, columns)

    def __str__(self) -> str:
        parts = [str(atom) if c == 1 else f"{c}*{atom}" for atom, c in self.terms]
        return " + ".join([*parts, str(self.const)] if self.const or not parts else parts)


ZERO = Affine()


def variable(name: str) -> Affine:
    return Affine(0, ((name, 1),))


def combine(parts: Iterable[tuple[Affine, Extent]], const: Extent = 0) -> Affine:
    """The sum of the parts, each times its weight."""
    terms: dict[str | Digit, Extent] = {}
    for part, weight in parts:
        if weight:
            const += part.const * weight
            for atom, c in part.terms:
                terms[atom] = terms.get(atom, 0) + c * weight
    ordered = sorted(terms.items(), key=lambda term: str(term[0]))
    return Affine(const, tuple([term for term in ordered if term[1]]))


def digit(of: Affine, div: Extent, mod: Extent) -> Affine:
    if div == 1 and not mod:
        return of
    result = Affine(0, ((Digit(of, div, mod), 1),))
    return result if of.terms else Affine(result.evaluate({}))


def address(index: Sequence[Affine], strides: Sequence[Extent]) -> Affine:
    """An element's offset. Digits that lie side by side in memory join up again."""
    total = combine(zip(index, strides, strict=True))
    while True:
        digits = [(atom, c) for atom, c in total.terms if isinstance(atom, Digit)]
        pairs = (
            (low, high, c)
            for low, c in digits
            for high, k in digits
            if low.mod and (high.of, high.div, k) == (low.of, low.div * low.mod, c * low.mod)
        )
        if not (pair := next(pairs, None)):
            return total
        low, high, c = pair
        rest = Affine(total.const, tuple(t for t in total.terms if t[0] not in (low, high)))
        total = combine([(rest, 1), (digit(low.of, low.div, low.mod * high.mod), c)])

"""Sizes that are known only at a call: polynomials in named dimensions.

A front end sees a `Dim`, which is no int, so that nothing can depend on its value by accident.
`ir/sized.py` has the form that the compiler works with.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, NoReturn, TypeAlias

from eggtile.errors import (
    DivisionByZero,
    Error,
    InvalidIndex,
    InvalidValue,
    LinAlgError,
    Overflow,
    UnmetRequirement,
    Unsupported,
    located,
)
from eggtile.ir.limits import (
    MAX_CHARACTERS,
    MAX_FACTORS,
    MAX_PRODUCTS,
    MAX_QUOTIENTS,
    MAX_SIZE,
    within,
)

Polynomial: TypeAlias = "int | Dim"
Bounds: TypeAlias = Mapping[str, tuple[float, float]]  # each name's least and greatest value

INT64_RANGE = (-(2**63), 2**63 - 1)

_SIMPLER = "Give some of its names a size."


class Local(str):
    """A name that the running program binds: a loop's counter, or a size that data decides.

    It lies between 0 and `most`, which may be in other names, or is None where nothing bounds it.
    """

    most: "Polynomial | None"
    depth: int  # it is above that of each name in `most`

    def __new__(cls, text: str, most: "Polynomial | None" = None) -> "Local":
        name = super().__new__(cls, text)
        outer = () if most is None else local_names(most)
        name.most, name.depth = most, 1 + max((other.depth for other in outer), default=0)
        return name

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True and getattr(other, "most", self.most) == self.most

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class Quotient(NamedTuple):
    """of // by, of sizes that are not negative. It is 0 if `by` is."""

    of: Polynomial
    by: Polynomial

    def __str__(self) -> str:
        return f"({_bracketed(self.of)} // {_bracketed(self.by)})"


@dataclass(frozen=True, slots=True)
class Nearest:
    """What a call hands a kernel for a number that may not fit 64 bits at every step: the nearest
    int64, or else the bits of the nearest float64. It stands alone, and no graph holds one."""

    of: Polynomial
    floating: bool

    def __str__(self) -> str:
        return f"{'float64' if self.floating else 'int64'}({self.of})"

    def value(self, exact: int) -> int:
        if not self.floating:
            return max(INT64_RANGE[0], min(exact, INT64_RANGE[1]))
        try:
            return int(struct.unpack("q", struct.pack("d", float(exact)))[0])
        except OverflowError:  # a requirement keeps calls from here, but not typical sizes
            return 0


Atom: TypeAlias = str | Quotient | Nearest
Terms: TypeAlias = tuple[tuple[tuple[Atom, ...], int], ...]


@dataclass(frozen=True, slots=True, repr=False)
class Dim:
    """A sum of products, never a mere number: arithmetic that comes to one gives an int.

    Equal ones are equal at all sizes; without `//`, the converse holds too. One is never 0 or 1, in
    the sense that code for it has to work for any size. An order that depends on the sizes is an
    error.
    """

    terms: Terms

    def __add__(self, other: Any) -> Any:
        if (theirs := _terms(other)) is None:
            return NotImplemented
        return polynomial([*self.terms, *theirs])

    def __mul__(self, other: Any) -> Any:
        if (theirs := _terms(other)) is None:
            return NotImplemented
        if min(len(self.terms), len(theirs)) > 1:
            count = len(self.terms) * len(theirs)
            within(count, MAX_PRODUCTS, "a size multiplies out to {} terms", _SIMPLER)
        return polynomial((a + b, c * d) for a, c in self.terms for b, d in theirs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else self + other * -1

    def __rsub__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else -self + other

    def __floordiv__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else quotient(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else quotient(other, self)

    def __mod__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return NotImplemented if _terms(other) is None else other - other // self * self

    def __lt__(self, other: Any) -> bool:
        return _is_positive(other - self)

    def __gt__(self, other: Any) -> bool:
        return _is_positive(self - other)

    def __le__(self, other: Any) -> bool:
        return _is_positive(other - self + 1)

    def __ge__(self, other: Any) -> bool:
        return _is_positive(self - other + 1)

    def __index__(self) -> NoReturn:
        raise Unsupported(
            located(f"this needs the value of {self}, which is not known until a call")
        )

    def __repr__(self) -> str:
        words = []
        for atoms, c in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            factors = [str(abs(c))] * (abs(c) != 1 or not atoms) + [*map(str, atoms)]
            words += ["-" if c < 0 else "+", " * ".join(factors)]
        return " ".join(words[1:]) if words[0] == "+" else "-" + " ".join(words[1:])


def named(name: str) -> Dim:
    return Dim((((name,), 1),))


def _terms(x: object) -> Terms | None:
    if isinstance(x := getattr(x, "dim", x), Dim):  # a `Sized` counts as its `Dim`
        return x.terms
    return (((), int(x)),) if isinstance(x, Integral) else None


def _bracketed(x: Polynomial) -> str:
    return f"({text})" if " " in (text := str(x)) else text


def polynomial(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Polynomial:
    total: dict[tuple[Atom, ...], int] = defaultdict(int)
    for atoms, c in terms:
        if len(atoms) > 1:
            within(len(atoms), MAX_FACTORS, "a size is a product of {} named factors", _SIMPLER)
            atoms = tuple(sorted(atoms, key=str))
        total[atoms] += c
    kept = sorted((term for term in total.items() if term[1]), key=lambda t: [*map(str, t[0])])
    return Dim(tuple(kept)) if any(atoms for atoms, _ in kept) else total[()]


def quotient(of: Polynomial, by: Polynomial) -> Any:
    """Floor division, which is exact wherever it can be: (a * b) // b is a, even if b is 0."""
    by = by if isinstance(by, Dim) else getattr(by, "dim", None) or int(by)
    of = of if isinstance(of, Dim) else getattr(of, "dim", None) or int(of)
    if not isinstance(by, Dim) and (by < 0 or not isinstance(of, Dim)):
        return quotient(-of, -by) if by < 0 else of // by
    if isinstance(by, Dim) and (exact := _exactly(of, by)) is not None:
        return exact
    terms = _terms(of) or ()
    is_negated = all(c < 0 for atoms, c in terms if atoms) and large(of) < 0
    if not is_negated and isinstance(by, Dim) and local_names(of):  # as i - n is
        is_negated = least(of, {}) < 0 and (large(of) < 0 or most(of, {}) <= 0)
    if is_negated:
        of = -of  # a ceiling, negated
        return -(_by_number(of + by - 1, by) if isinstance(by, int) else _atom(of + by - 1, by))
    return _by_number(of, by) if isinstance(by, int) else _atom(of, by)


def _atom(of: Polynomial, by: Polynomial) -> Dim:
    return Dim((((bounded(Quotient(of, by)),), 1),))


def bounded(q: Quotient) -> Quotient:
    """`q`, if it is within the limits. Those inside it must be."""
    within(len(str(q)), MAX_CHARACTERS, "a quotient of sizes takes {} characters", _SIMPLER)
    within(_depth(q), MAX_QUOTIENTS, "a size has {} divisions inside each other", _SIMPLER)
    return q


def _depth(q: Quotient) -> int:
    return 1 + max((_depth(inner) for part in q for inner in quotients(part)), default=0)


def _by_number(of: Any, by: int) -> Any:
    """What is left to divide has coefficients from 0 to by - 1, so it is never negative."""
    whole = polynomial((atoms, c // by) for atoms, c in _terms(of) or ())
    if not isinstance(of := of - whole * by, Dim):
        return whole
    common = math.gcd(by, *(c for atoms, c in of.terms if atoms))
    of, by = polynomial((atoms, c // common) for atoms, c in of.terms), by // common
    for inner in quotients(of):
        if isinstance(inner.by, int) and isinstance(rest := of - _atom(*inner), int):
            return whole + quotient(inner.of + rest * inner.by, inner.by * by)
    return whole + _atom(of, by)


def _exactly(of: Any, by: Dim) -> Any:
    """Long division, or None if something is left over."""

    def degree(term: tuple[tuple[Atom, ...], int]) -> tuple[int, list[str]]:
        return len(term[0]), [*map(str, term[0])]

    found: Any = 0
    leading, factor = max(by.terms, key=degree)
    while of != 0:
        atoms, c = max(_terms(of) or (), key=degree)
        rest = list(atoms)
        if c % factor or not all(_take(rest, atom) for atom in leading):
            return None
        single = polynomial([(tuple(rest), c // factor)])
        found, of = found + single, of - single * by
    return found


def _take(atoms: list[Atom], atom: Atom) -> bool:
    found = atom in atoms
    if found:
        atoms.remove(atom)
    return found


def evaluate(x: Polynomial, sizes: Mapping[str, Any]) -> Any:
    """Its value, given that of each name."""
    if not isinstance(x, Dim):
        return x

    def value(atom: Atom) -> Any:
        if isinstance(atom, str):
            return sizes[atom]
        if isinstance(atom, Nearest):
            return atom.value(evaluate(atom.of, sizes))
        by = evaluate(atom.by, sizes)
        return evaluate(atom.of, sizes) // by if by else 0

    return sum(c * math.prod(map(value, atoms)) for atoms, c in x.terms)


def names(x: Polynomial) -> set[str]:
    atoms = [atom for atoms, _ in x.terms for atom in atoms] if isinstance(x, Dim) else []
    found = ({a} if isinstance(a, str) else names(a.of) | names(getattr(a, "by", 1)) for a in atoms)
    return set().union(*found)


def local_names(x: Polynomial) -> set[Local]:
    return {name for name in names(x) if isinstance(name, Local)}


def substitute(x: Polynomial, values: Mapping[str, Polynomial]) -> Polynomial:
    """With these in place of some names, in the bounds of the others too."""
    if not isinstance(x, Dim):
        return x

    def value(atom: Atom) -> Any:
        if isinstance(atom, Nearest):
            return nearest(substitute(atom.of, values), atom.floating)
        if isinstance(atom, Quotient):
            by = substitute(atom.by, values)
            return quotient(substitute(atom.of, values), by) if by else 0
        if atom in values:
            return values[atom]
        if isinstance(atom, Local) and atom.most is not None:
            return named(Local(atom, substitute(atom.most, values)))
        return named(atom)

    total: Polynomial = sum(c * math.prod(map(value, atoms)) for atoms, c in x.terms)
    return total


def greatest(x: Polynomial, keep: Container[str] = ()) -> "Polynomial | None":
    """What it is never above, with no local names but those to `keep`. None if there is no bound.

    With i up to n - 1 and j up to i, that of j + 1 is n, and that of n - i is n too.
    """
    while gone := [name for name in local_names(x) if name not in keep]:
        if (top := _without(x, max(gone, key=lambda name: (name.depth, name)))) is None:
            return None
        x = top
    return x


def _without(x: Polynomial, name: Local) -> "Polynomial | None":
    """An upper bound that lacks the name. It is exact if `x` only rises, or falls, with that."""

    def atom_end(atom: Atom, upper: bool) -> Any:
        if atom == name:
            return name.most if upper else 0
        if isinstance(atom, str) or name not in names(atom.of) | names(getattr(atom, "by", 1)):
            return Dim((((atom,), 1),))
        if not upper:
            return 0
        if isinstance(atom, Nearest) or (top := _without(atom.of, name)) is None:
            return None
        return quotient(top, atom.by) if isinstance(atom.by, int) else top

    if not isinstance(x, Dim):
        return x
    slope = polynomial(
        (tuple(a for a in atoms if a != name), c) for atoms, c in x.terms if atoms.count(name) == 1
    )
    rest: Polynomial = x - slope * named(name)
    if name not in names(slope) | names(rest):
        if least(-slope, {}) >= 0:
            return rest
        if least(slope, {}) >= 0:
            return None if name.most is None else rest + slope * name.most
    total: Polynomial = 0
    for atoms, c in x.terms:
        ends = [atom_end(atom, c > 0) for atom in atoms]
        if any(end is None for end in ends):
            return None
        total += c * math.prod(ends)
    return total


def quotients(x: Polynomial) -> list[Quotient]:
    """Those that are factors of its terms."""
    terms = x.terms if isinstance(x, Dim) else ()
    return [atom for atoms, _ in terms for atom in atoms if isinstance(atom, Quotient)]


def large(x: Polynomial) -> int:
    """Its value when every name is large, for choices that cannot make a result wrong."""
    value: int = evaluate(x, {name: _large(name) for name in names(x)})
    return value


def _large(name: str) -> int:
    if not isinstance(name, Local):
        return 4099
    return 64 if name.most is None else max(0, large(name.most)) // 2


def least(x: Polynomial, bounds: Bounds) -> float:
    """A number that it is never below. A name that `bounds` lacks is any size."""
    if not isinstance(x, Dim):
        return x
    # Names that bound one another are reached by twice as many ways for each one more.
    known = bounds if isinstance(bounds, _Known) else _Known(bounds)
    if x not in known.leasts:
        known.leasts[x] = _least(x, known)
    return known.leasts[x]


class _Known(dict[str, tuple[float, float]]):
    """Bounds, and what has been found from them."""

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(bounds)
        self.leasts: dict[Dim, float] = {}


def _least(x: Dim, bounds: Bounds) -> float:
    found = sum(c * _product([_end(a, c < 0, bounds) for a in atoms]) for atoms, c in x.terms)
    for atoms, c in x.terms:  # by * (of // by) lies between of - by + 1 and of
        if len(atoms) == 1 and isinstance(q := atoms[0], Quotient) and isinstance(q.by, int):
            rest = x - Dim(((atoms, c),))
            scaled = least(rest * q.by + c * (q.of - (q.by - 1) * (c > 0)), bounds)
            return max(found, -(-scaled // q.by)) if scaled > -math.inf else found
    if inner := local_names(x):
        below = _without(-x, max(inner, key=lambda name: (name.depth, name)))
        return found if below is None else max(found, least(-below, bounds))
    return found


def most(x: Polynomial, bounds: Bounds) -> float:
    return -least(-x, bounds)


def reach(x: Polynomial, longest: int = MAX_SIZE) -> int:
    """A bound on its magnitude and on that of each step towards it, given one on the names."""
    if not isinstance(x, Dim):
        return abs(x)

    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Local) and atom.most is not None:
            return reach(atom.most, longest)
        if isinstance(atom, str):
            return longest
        return max(reach(atom.of, longest), reach(getattr(atom, "by", 1), longest))

    return sum(abs(c) * math.prod(map(of_atom, atoms)) for atoms, c in x.terms)


def is_modest(x: Polynomial) -> bool:
    """Whether int64 arithmetic surely gives its value."""
    return reach(x) < 2**62


def nearest(x: Polynomial, floating: bool) -> Dim:
    return Dim((((Nearest(x, floating),), 1),))


def _product(factors: list[float]) -> float:
    return 0 if 0 in factors else math.prod(factors)


def _end(atom: Atom, upper: bool, bounds: Bounds) -> float:
    if upper and isinstance(atom, Local) and atom.most is not None:
        return max(0, min(most(atom.most, bounds), bounds.get(atom, (0, math.inf))[1]))
    if isinstance(atom, str):
        return bounds.get(atom, (0, math.inf))[upper]
    if isinstance(atom, Nearest):
        return INT64_RANGE[upper]
    if not upper and least(atom.by, bounds) < 1:
        return 0
    top = max(0, most(atom.of, bounds) if upper else least(atom.of, bounds))
    under = max(1, least(atom.by, bounds)) if upper else most(atom.by, bounds)
    return top if top == math.inf else 0 if under == math.inf else top // max(1, under)


def _is_positive(x: Polynomial) -> bool:
    """For all of a call's sizes from 2 up, or for none of them."""
    general = dict.fromkeys(names(x) - local_names(x), (2, math.inf))
    if (above := least(x, general) > 0) or most(x, general) <= 0:
        return above
    raise Unsupported(located(f"this depends on whether {x} is above 0, which only a call shows"))


@dataclass(frozen=True)
class Requirement:
    """That `margin` is not negative, or the call raises `error`."""

    margin: Dim
    kind: str  # "unmet" where NumPy has an answer, or else "index", "value" or "overflow"
    reason: str  # such as "the maximum over an axis of seq elements needs seq >= 1"
    excused_if_empty: bool = False  # when every result, with negative extents as 0, is then empty

    @property
    def error(self) -> type[Error]:
        return error_for(self.kind)


def error_for(kind: str) -> type[Error]:
    kinds = {
        "index": InvalidIndex,
        "overflow": Overflow,
        "zero": DivisionByZero,
        "unmet": UnmetRequirement,
        "linalg": LinAlgError,
    }
    return kinds.get(kind, InvalidValue)

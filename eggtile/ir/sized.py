"""Named dimensions inside the compiler, which makes each variant of a program for typical sizes.

A `Sized` is a `Dim` together with what its variant assumes of the names. It has + - * // and %, and
is equal only to the same expression. It is no int and has no order, so code must say what it asks.
For an n that is typically 8, and never above 64:

    typical(n) <= 8      true     for costs and choices, where any answer gives right code
    provably(n, 8)       false    whether n <= 8 at every size, for what correctness rests on
    most(n)              64       a bound, to size scratch by
    fixed(n)             raises   for a number that an earlier stage has seen to be an int
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

from eggtile.ir import dims
from eggtile.ir.dims import Bounds, Dim, Polynomial

# An extent, an offset or a step. A front end's graph has a `Dim` where a variant's has a `Sized`.
Extent: TypeAlias = "int | Dim | Sized"


@dataclass(frozen=True)
class Assumptions:
    """What one variant takes the names to be. A call is held to the bounds, and to no more."""

    typical: Mapping[str, int]
    bounds: Bounds
    _known: dict[Dim, "Sized"] = field(default_factory=dict, repr=False, compare=False)

    def of(self, x: Extent) -> Extent:
        if not isinstance(x, Dim):
            return x
        return self._known.get(x) or self._known.setdefault(x, Sized(x, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Assumptions, (self.typical, self.bounds)


def _arithmetic(
    function: Callable[[Polynomial, Polynomial], Polynomial], reflected: bool = False
) -> Callable[["Sized", Extent], Extent]:
    def method(x: "Sized", y: Extent) -> Extent:
        if not isinstance(y, (int, Sized, Dim, Integral)):
            raise TypeError(f"{x} is not known until a call, so it cannot meet {y!r}")
        if (known := x._known.get(key := (method, y))) is None:
            a, b = x.dim, dim_of(y)
            result = function(b, a) if reflected else function(a, b)
            known = x._known[key] = x.assumptions.of(result)
        return known

    return method


class Sized:
    """Never a mere number: arithmetic that comes to one gives an int.

    So `==` means "equal at every size", and `!=` and truth mean "may differ" and "may be non-zero".
    `if n % 4:` thus takes the branch for a remainder, which must be right for none too.
    """

    __slots__ = ("_hash", "_known", "_typical", "assumptions", "dim")
    __array_ufunc__ = None  # NumPy would make an array of objects

    def __init__(self, dim: Dim, assumptions: Assumptions) -> None:
        self.dim, self.assumptions, self._hash = dim, assumptions, hash(dim)
        self._typical: int = dims.evaluate(dim, assumptions.typical)
        self._known: dict[object, Extent] = {}  # arithmetic that has been done on it

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)

    def __neg__(self) -> Extent:
        return self * -1

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Sized)
            and self.dim == other.dim
            and self.assumptions == other.assumptions
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return repr(self.dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sized, (self.dim, self.assumptions)


_NAMED = frozenset((Dim, Sized))


def dim_of(n: Extent) -> Polynomial:
    return n.dim if isinstance(n, Sized) else n


def varies(*numbers: object) -> bool:
    return not _NAMED.isdisjoint(map(type, numbers))


def typical(n: Extent) -> int:
    """Its value at the variant's typical sizes, or at large ones if there is no variant yet."""
    if type(n) is int:
        return n
    return n._typical if isinstance(n, Sized) else dims.large(n)


def provably(low: Extent, high: Extent) -> bool:
    """Whether low <= high at every size that the variant is for."""
    gap = high - low
    return gap >= 0 if type(gap) is int else dims.least(dim_of(gap), _bounds(gap)) >= 0


def most(n: Extent) -> Any:
    """An int that it is never above, or else infinity."""
    if isinstance(n, int):
        return n
    top = dims.most(dim_of(n), _bounds(n))
    return top if top == math.inf else int(top)


def _bounds(n: Extent) -> Bounds:
    return n.assumptions.bounds if isinstance(n, Sized) else {}


def fixed(n: Extent) -> int:
    """The int that it is. A `Sized` here is a fault of the compiler's, and a `Dim` the user's."""
    if isinstance(n, Sized):
        raise TypeError(f"{n} is not known until a call")
    return operator.index(n)


def all_fixed(numbers: Iterable[Extent]) -> tuple[int, ...]:
    return tuple(map(fixed, numbers))

"""Named dimensions inside the compiler, which makes each variant of a program for typical sizes.

A `Sized` is an int, its typical value, so that costs need no change. It also carries its `Dim`
through + - * // and %, and is equal only to the same expression. Order, `min`, `max` and `/` go by
the typical value, so they may steer a choice but must not decide what is right: `surely` does that.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eggtile.ir import dims
from eggtile.ir.dims import Bounds, Dim, Extent


@dataclass(frozen=True)
class Sizes:
    """What one variant knows of the names."""

    typical: Mapping[str, int]
    bounds: Bounds
    _known: dict[Dim, int] = field(default_factory=dict, repr=False, compare=False)

    def of(self, x: Extent) -> int:
        if not isinstance(x, Dim):
            return x
        return self._known.get(x) or self._known.setdefault(x, Sized(x, self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Sizes, (self.typical, self.bounds)


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(x: "Sized", y: Any) -> Any:
        if not isinstance(y, int):
            return function(y, int(x)) if reflected else function(int(x), y)
        if (known := x._known.get(key := (method, y))) is None:
            a, b = x.dim, dim_of(y)
            known = x._known[key] = x.sizes.of(function(b, a) if reflected else function(a, b))
        return known

    return method


class Sized(int):
    dim: Dim
    sizes: Sizes
    _hash: int
    _known: dict[object, int]  # arithmetic that has been done on it

    def __new__(cls, dim: Dim, sizes: Sizes) -> "Sized":
        self = super().__new__(cls, dims.evaluate(dim, sizes.typical))
        self.dim, self.sizes, self._hash, self._known = dim, sizes, hash(dim), {}
        return self

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)

    def __neg__(self) -> int:
        return self.sizes.of(-self.dim)

    def __abs__(self) -> int:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Sized) and self.dim == other.dim and self.sizes == other.sizes
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return repr(self.dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sized, (self.dim, self.sizes)


def dim_of(n: Extent) -> Extent:
    return n.dim if isinstance(n, Sized) else n


def varies(*numbers: object) -> bool:
    return any(isinstance(n, Sized | Dim) for n in numbers)


def surely(low: int, high: int) -> bool:
    """Whether low <= high at every size that the variant is for."""
    gap = high - low
    return (dims.least(gap.dim, gap.sizes.bounds) if isinstance(gap, Sized) else gap) >= 0


def most(n: int) -> Any:
    """An int that it is never above, or else infinity."""
    top = dims.most(n.dim, n.sizes.bounds) if isinstance(n, Sized) else n
    return top if top == math.inf else int(top)

"""A named dimension as users hold it: a Python int whose value only a call shows.

Inside the front end it is a `Dim`, whose `==` compares expressions. Here nothing may give an
answer that holds for some sizes alone.
"""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Origin
from eggtile.frontends.numpy.arrays.proxies import operands
from eggtile.frontends.numpy.arrays.state import suspect
from eggtile.frontends.requirements import assume, gathering, rely_on
from eggtile.ir import build
from eggtile.ir.dims import INT64_RANGE, Dim, is_modest, local_names, quotients
from eggtile.ir.sized import Extent, provably

_UFUNCS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
}


def _is_size(x: object) -> bool:
    return isinstance(x, int | np.int64 | Dimension)


def _is_local(x: object) -> bool:
    return type(x) is Dimension and bool(local_names(x._dim))


def _beside(size: "Dimension", other: Any) -> Any:
    """A counter is no reason to fix an int that keeps changing."""
    return operands(other) if _is_local(size) else other


def _stays_a_size(function: Callable[[Any, Any], Any], a: Any, b: Any) -> bool:
    """With a counter, nothing can be required of a call. So the rest is left to the program."""
    if not (_is_size(a) and _is_size(b)):
        return False
    if not (_is_local(a) or _is_local(b)):
        return True
    x, y = extent(a), extent(b)
    if function in (operator.floordiv, operator.mod):
        return provably(1, y) and (isinstance(y, int) or provably(0, x))
    return is_modest(function(x, y))


def _compute(function: Callable[[Any, Any], Any], a: Any, b: Any, weak: bool = True) -> Any:
    weak = weak and all(getattr(x, "_weak", isinstance(x, int)) for x in (a, b))
    with gathering() as found:
        if function in (operator.floordiv, operator.mod):
            assume(1, extent(b), f"dividing by {b}")
        value = function(extent(a), extent(b))
        for quotient in quotients(value):
            assume(0, quotient.of, f"dividing {a} by {b}")
        if not weak:
            for n in (extent(a), extent(b), value):
                if not is_modest(n):  # an np.int64 wraps around
                    assume(INT64_RANGE[0], n, f"{n} as int64")
                    assume(n, INT64_RANGE[1], f"{n} as int64")
    if not isinstance(value, Dim):
        return value if weak else np.int64(value)
    parents = tuple(x._origin for x in (a, b) if isinstance(x, Dimension))
    return Dimension(value, Origin(parents, requirements=tuple(found)), weak)


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    def forward(self: "Dimension", other: Any) -> Any:
        other = _beside(self, other)
        if _stays_a_size(function, self, other):
            return _compute(function, self, other)
        return getattr(Array, f"__{function.__name__}__")(self, other)

    def reflected(self: "Dimension", other: Any) -> Any:
        other = _beside(self, other)
        if _stays_a_size(function, other, self):
            return _compute(function, other, self)
        return getattr(Array, f"__r{function.__name__}__")(self, other)

    return forward, reflected, forward


def _comparison(function: Callable[[Any, Any], bool], sign: str) -> Callable[..., Any]:
    def compare(self: "Dimension", other: Any) -> Any:
        other = _beside(self, other)
        if isinstance(other, float | np.number | np.ndarray | Array) and not _is_size(other):
            return getattr(Array, f"__{function.__name__}__")(self, other)
        if not _is_size(other):
            return NotImplemented
        gap = self._dim - extent(other)
        possible = {-1: not provably(0, gap), 1: not provably(gap, 0)}
        possible[0] = not provably(1, gap) and not provably(gap, -1)
        answers = {function(side, 0) for side, may in possible.items() if may}
        if len(answers) > 1 and local_names(gap):
            return getattr(Array, f"__{function.__name__}__")(self, other)
        if len(answers) > 1:
            self._refuse(f"`{self} {sign} {other}`", _ANY_SIZE)
        return answers.pop()

    return compare


class Dimension(Array):
    """With an array or a float it is a scalar like any other. With ints it stays a size."""

    __slots__ = ("_dim",)

    def __init__(self, dim: Dim, origin: Origin, weak: bool = True) -> None:
        super().__init__(ArrayPlace.new(build.size(dim), dense=True), scalar=True, weak=weak)
        self._dim, self._origin = dim, origin

    __add__, __radd__, __iadd__ = _arithmetic(operator.add)
    __sub__, __rsub__, __isub__ = _arithmetic(operator.sub)
    __mul__, __rmul__, __imul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__, __imod__ = _arithmetic(operator.mod)
    __eq__, __ne__ = _comparison(operator.eq, "=="), _comparison(operator.ne, "!=")
    __lt__, __le__ = _comparison(operator.lt, "<"), _comparison(operator.le, "<=")
    __gt__, __ge__ = _comparison(operator.gt, ">"), _comparison(operator.ge, ">=")

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        if _is_local(self) and not (provably(self._dim, 0) or provably(0, self._dim)):
            return Array.__abs__(self)
        return -self if provably(self._dim, 0) or self < 0 else self

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is not int:
            return Array.__pow__(self, exponent)
        return math.prod([self] * exponent) if exponent >= 0 else self ** float(exponent)

    __ipow__ = __pow__

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_plain = ufunc in _UFUNCS and method == "__call__" and not kwargs
        if is_plain and _stays_a_size(_UFUNCS[ufunc], inputs[0], inputs[1]):
            return _compute(_UFUNCS[ufunc], inputs[0], inputs[1], weak=False)
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __repr__(self) -> str:
        self._refuse_text(sys._getframe(1))
        return repr(self._dim)

    def __hash__(self) -> NoReturn:
        self._refuse("a set or a dict's key", _ANY_SIZE)

    def __bool__(self) -> NoReturn:
        self._refuse("`if`, `while`, `and`, `or` or `not`", _ANY_SIZE)

    def __float__(self) -> NoReturn:
        self._refuse("float() or a function of `math`", "Write `n * 1.0`, `n ** 0.5` or np.log(n).")

    def __int__(self) -> NoReturn:
        self._refuse("int()", "Use the dimension as it is.")

    def __index__(self) -> NoReturn:
        self._refuse("range(), a count or a plain NumPy array", _TRACED_FORMS)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        self._refuse("a plain NumPy array", _TRACED_FORMS)

    def _refuse(self, what: str, instead: str) -> NoReturn:
        if _is_local(self):
            suspect(self)
            raise Unsupported(
                located(f"{what} needs the value of a counter, or of a size that data decides")
            )
        raise Unsupported(
            located(f"{what} needs the value of {self}, which is not known until a call. {instead}")
        )


_ANY_SIZE = "Write code that suits every size. Outside jit, give NumPy's constructors `like=x`."
_TRACED_FORMS = (
    "With a traced array `x`, write np.arange(n, like=x), np.tri(n, like=x), "
    "np.full((n, 4), 0.0, like=x), np.zeros_like(x, shape=(n, 4)), "
    "np.asarray(table, like=x)[:n] or math.prod(x.shape)."
)


def extent(x: Any) -> Any:
    """An int or a `Dim`, from anything that stands for one."""
    if isinstance(x, Dimension):
        return x._dim
    return x if isinstance(x, Dim) else operator.index(x)


def as_int(size: Extent) -> Any:
    """As the user's code holds it."""
    return Dimension(size, Origin()) if isinstance(size, Dim) else size


def shown(n: Extent, array: Array) -> Any:
    """An extent of `array`, for the user."""
    if not isinstance(n, Dim):
        return n
    with gathering() as found:
        rely_on(array._shape)
    parents = (array._origin, *(part._place.buffer.origin for part in array._parts))
    return Dimension(n, Origin(parents, requirements=tuple(found)))

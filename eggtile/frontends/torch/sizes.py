"""Dynamo's symbolic sizes as named dimensions."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch.utils._sympy.functions import FloorDiv

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.dimension import Dimension, extent
from eggtile.frontends.numpy.arrays.memory import Origin
from eggtile.frontends.requirements import assume
from eggtile.ir.dims import evaluate, named

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_PRESENT: ContextVar[Mapping[str, int]] = ContextVar("present")


class Naming(NamedTuple):
    """A symbol that stands for any multiple of `factor`: it is `factor * name`."""

    name: str
    factor: int = 1


class SymbolicSizes:
    """The value of each symbol at one call. Those with a naming stand for other sizes too."""

    def __init__(self, values: Mapping[Any, int], namings: Mapping[Any, Naming]) -> None:
        self.present = {name: values[s] // factor for s, (name, factor) in namings.items()}
        self.extents = {name: factor * named(name) for name, factor in namings.values()}
        self._known: dict[Any, Any] = dict(values)
        self._known |= {s: Dimension(self.extents[n.name], Origin()) for s, n in namings.items()}
        self._values, self._varying = values, set(namings)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _PRESENT.set(self.present)
        try:
            yield
        finally:
            _PRESENT.reset(token)

    def of(self, number: Any) -> Any:
        """A Python number, or what stands for one in a trace."""
        return self._evaluate(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def now(self, n: Any) -> Any:
        """What one of PyTorch's sizes, or an extent of ours, comes to at this call."""
        if isinstance(n, SYMBOLIC):
            return _number(n.node.expr, self._values)
        return evaluate(n, self.present)

    def _evaluate(self, expr: Any) -> Any:
        if expr not in self._known:
            if not expr.free_symbols & self._varying:
                self._known[expr] = _number(expr, self._values)
            elif function := _FUNCTIONS.get(type(expr).__name__):
                self._known[expr] = function(*map(self._evaluate, expr.args))
            else:
                raise Unsupported(located(f"{expr} needs the sizes, which only a call shows"))
        return self._known[expr]


def _number(expr: Any, values: Mapping[Any, int]) -> Any:
    value = values[expr] if expr in values else expr.subs({s: values[s] for s in expr.free_symbols})
    if isinstance(value, int) or value.is_Boolean:
        return value if isinstance(value, int) else bool(value)
    return int(value) if value.is_Integer else float(value)


def provably(low: Any, high: Any) -> bool:
    """Whether low <= high at this call. The trace then holds only where the answer is the same."""
    low, high = extent(low), extent(high)
    if evaluate(high - low, _PRESENT.get()) >= 0:
        assume(low, high, "the graph")
        return True
    assume(high + 1, low, "the graph")
    return False


def smaller(a: Any, b: Any) -> Any:
    return a if provably(a, b) else b


def larger(a: Any, b: Any) -> Any:
    return a if provably(b, a) else b


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Min": _folding(smaller),
    "Max": _folding(larger),
    "ToFloat": lambda n: n * 1.0,
    "OpaqueUnaryFn_sqrt": lambda x: x**0.5,
    "Pow": operator.pow,
    "FloatPow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
}


def _expressions(value: Any) -> list[Any]:
    if isinstance(value, SYMBOLIC):
        return [value.node.expr]
    if isinstance(value, torch.Tensor) and not value.is_nested:
        value = value.shape
    return (
        [e for item in value for e in _expressions(item)] if isinstance(value, list | tuple) else []
    )


def divisors(value: Any) -> dict[Any, int]:
    """For each symbol, a multiple of all the numbers that it is divided by."""
    found: dict[Any, int] = {}
    for quotient in {q for expr in {*_expressions(value)} for q in expr.atoms(FloorDiv)}:
        of, by = quotient.args
        if by.is_Integer:
            for symbol in of.free_symbols:
                found[symbol] = math.lcm(found.get(symbol, 1), int(by))
    return found


def symbols(value: Any) -> set[Any]:
    """Those in a number, in a tensor's shape, or in a list of either."""
    return {symbol for expr in _expressions(value) for symbol in expr.free_symbols}


def sources(values: list[Any]) -> dict[Any, tuple[int, int | None]]:
    """For each symbol that these show: which value, and which axis if that is a tensor."""
    found: dict[Any, tuple[int, int | None]] = {}
    for i, value in enumerate(values):
        sizes: Any = [(None, value)]
        if isinstance(value, torch.Tensor) and not value.is_nested:
            sizes = enumerate(value.shape)
        for axis, n in sizes:
            backed = isinstance(n, torch.SymInt) and n.node.hint is not None
            if backed and n.node.expr.is_Symbol and (axis is None or n.node.expr not in found):
                found[n.node.expr] = i, axis
    return found

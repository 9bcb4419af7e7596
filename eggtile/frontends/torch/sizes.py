"""Dynamo's symbolic sizes as named dimensions."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.dimension import Dimension, extent
from eggtile.frontends.numpy.memory import Origin
from eggtile.frontends.requirements import assume
from eggtile.ir.dims import evaluate, named

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_PRESENT: ContextVar[Mapping[str, int]] = ContextVar("present")


class Sizes:
    """The value of each symbol at one call. Those in `names` stand for any size."""

    def __init__(self, values: Mapping[Any, int], names: Mapping[Any, str]) -> None:
        self.present = {name: values[symbol] for symbol, name in names.items()}
        self._known: dict[Any, Any] = dict(values)
        self._known |= {s: Dimension(named(name), Origin()) for s, name in names.items()}
        self._values, self._varying = values, set(names)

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


def at_most(low: Any, high: Any) -> bool:
    """Whether low <= high at this call. The trace then holds only where the answer is the same."""
    low, high = extent(low), extent(high)
    if evaluate(high - low, _PRESENT.get()) >= 0:
        assume(low, high, "the graph")
        return True
    assume(high + 1, low, "the graph")
    return False


def smaller(a: Any, b: Any) -> Any:
    return a if at_most(a, b) else b


def larger(a: Any, b: Any) -> Any:
    return a if at_most(b, a) else b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Min": lambda *sizes: functools.reduce(smaller, sizes),
    "Max": lambda *sizes: functools.reduce(larger, sizes),
    "ToFloat": lambda n: n * 1.0,
    "OpaqueUnaryFn_sqrt": lambda x: x**0.5,
    **dict.fromkeys(["Pow", "FloatPow", "PowByNatural"], operator.pow),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
}


def symbols(value: Any) -> set[Any]:
    """Those in a number, in a tensor's shape, or in a list of either."""
    if isinstance(value, SYMBOLIC):
        return set(value.node.expr.free_symbols)
    if isinstance(value, torch.Tensor) and not value.is_nested:
        value = value.shape
    return set().union(*map(symbols, value)) if isinstance(value, list | tuple) else set()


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

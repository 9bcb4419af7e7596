"""How far a program is from meeting a rule's guards. This steers a search; the engine decides.

A guard that holds is at distance 0. One that fails is at 1 to 2, and a comparison is the nearer the
closer its sides are: `(> (size t) 1000)` is nearer for a size of 900 than for one of 9.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from eggtile.claims.patterns import Term, is_variable, subterms
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import from_bits, kind
from eggtile.ir.indexmap import axis_set
from eggtile.ir.tensor import Tensor
from eggtile.options import MATH, Options


class Undetermined(Exception):
    """The term has an unbound variable, or a table that only the engine has."""


def _quotient(a: Any, b: Any) -> Any:
    """As in egglog, where an integer quotient is rounded towards zero."""
    if isinstance(a, float):
        return a / b
    size = abs(a) // abs(b)
    return size if a * b >= 0 else -size


def _remainder(a: Any, b: Any) -> Any:
    return math.fmod(a, b) if isinstance(a, float) else a - b * _quotient(a, b)


def _value(t: Tensor) -> float:
    if not isinstance(t.op, ir.Scalar) or not math.isfinite(x := from_bits(t.op.bits, t.dtype)):
        raise LookupError
    return float(x)


_COMPARISONS = {
    "=": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le,
    ">=": operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": _quotient, "%": _remainder,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": lambda a, b: a << min(b, 64),
    ">>": operator.rshift, "not-i64": operator.invert, "min": min, "max": max, "abs": abs,
    "neg": operator.neg, "to-f64": float, "to-i64": int,
    "dtype": lambda t: t.dtype.name, "itemsize": lambda t: t.dtype.itemsize,
    "ndim": lambda t: t.rank, "size": lambda t: t.size, "shape": lambda t: t.shape,
    "axes": lambda t: axis_set((a for a, n in enumerate(t.shape) if n != 1), t.rank),
    "extent": lambda t, k: t.shape[k], "value": _value, "typical-size": lambda t: t.size,
}  # fmt: skip
_RELATIONS: dict[str, Callable[..., bool]] = {
    "floating": lambda t: kind(t.dtype) == "f",
    "no-peak": lambda t: kind(t.dtype) == "f",
    "integral": lambda t: kind(t.dtype) != "f",
    "power-of-two": lambda t: kind(t.dtype) == "f" and abs(math.frexp(_value(t))[0]) == 0.5,
}


class GuardEvaluator:
    """`values` has what variables and terms of tensors stand for. `axis` chooses a free one."""

    def __init__(
        self, values: Mapping[Term, Any], options: Options, axis: Callable[[str], int]
    ) -> None:
        self.values, self.options, self.axis = dict(values), options, axis

    def distance(self, guards: Sequence[Term]) -> float:
        """0 if all hold, as far as can be told here."""
        total, pending = 0.0, list(guards)
        while pending:
            later = []
            for guard in pending:
                try:
                    total += self._distance(guard)
                except Undetermined:
                    later.append(guard)
                except (LookupError, ArithmeticError, ValueError, TypeError):
                    total += 2
            if len(later) == len(pending):  # no variable was bound that could help them
                break
            pending = later
        return total

    def _distance(self, guard: Term) -> float:
        match guard:
            case "=", name, term if self._free(name):
                self.values[name] = self.value(term)
                return 0
            case "=", term, name if self._free(name):
                self.values[name] = self.value(term)
                return 0
            case head, *sides if head in _COMPARISONS:
                a, b = map(self.value, sides[:2])
                if _COMPARISONS[head](a, b):
                    return 0
                with suppress(TypeError):
                    return 1 + min(1, abs(math.asinh(a) - math.asinh(b)) / 20)
                return 1
        return 0 if self._holds(guard) else 1

    def _holds(self, guard: Term) -> bool:
        """Of a guard that is no comparison. One that only the engine can tell is taken to hold."""
        target = self.options.target
        match guard:
            case head, t if head in _RELATIONS:
                return _RELATIONS[head](self.value(t))
            case "admits", name:
                return MATH.index(self.value(name)) <= MATH.index(self.options.math)
            case "architecture", name:
                return bool(self.value(name) == target.arch)
            case "supports", name:
                return self.value(name) in target.features
            case head, *_ if head in _FUNCTIONS:
                self.value(guard)  # it raises if there is none
        return True

    def _free(self, term: Term) -> bool:
        return is_variable(term) and term not in self.values

    def value(self, term: Term) -> Any:
        if isinstance(term, int | float):
            return term
        if term in self.values:
            return self.values[term]
        match term:
            case str() if term.startswith('"'):
                return term[1:-1]
            case "target", fact:
                gpu = self.options.target.gpu
                facts = {"threads": self.options.threads, "gpu": int(bool(gpu))}
                facts["warps"] = int(gpu.warps) if gpu else 1
                return (vars(self.options.target) | facts)[self.value(fact)]
            case head, *args if head in _FUNCTIONS:
                if head == "extent" and self._free(args[1]):
                    self.values[args[1]] = self.axis(args[1])
                return _FUNCTIONS[head](*map(self.value, args))
        raise Undetermined


def hopeless(guards: Sequence[Term], options: Options) -> bool:
    """Whether some fail whatever the types and the target, as where an analysis counts too few."""

    def no_axis(variable: str) -> int:
        raise Undetermined

    comparisons = [g for g in guards if g[0] in _COMPARISONS and not _asks_target(g)]
    return GuardEvaluator({}, options, no_axis).distance(comparisons) > 0


def _asks_target(guard: Term) -> bool:
    return any(isinstance(term, tuple) and term[0] == "target" for term in subterms([guard]))

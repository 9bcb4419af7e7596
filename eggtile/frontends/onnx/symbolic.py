"""Functions of sizes. Each is an int, a bool, a `Dim` or, as a float, a `Ratio`."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from eggtile.frontends.requirements import assume
from eggtile.ir.dims import Dim, large, least, local_names, names
from eggtile.ir.dtypes import DType, kind

_MOST = 2**48  # no size comes near the 2 ** 63 - 1 that stands for "no limit"
_SMALL = 2  # exporters test sizes against 0, 1 and 2 to single out special cases
_FINEST = 1024  # the largest denominator of a float whose products with sizes are exact


class Undecided(Exception):
    """The result is no polynomial in the named dimensions."""


class Ratio(NamedTuple):
    of: Any
    by: Any


def _at_most(a: Any, b: Any) -> bool:
    return least(b - a, dict.fromkeys(names(b - a), (0, _MOST))) >= 0


def _ordered(a: Any, b: Any, guess: bool) -> bool:
    """Whether a <= b. The guess, which calls check, is that a size is over 2, under limits."""
    if _at_most(a, b) or _at_most(b + 1, a):
        return _at_most(a, b)
    if not guess:
        raise Undecided
    gap = b - a
    if len(names(gap)) > 1 or local_names(gap):
        raise Undecided
    is_limit = abs(dict(gap.terms).get((), 0)) > _SMALL
    answer: bool = (large(gap - dict(gap.terms).get((), 0)) > 0) != is_limit
    assume(*((a, b) if answer else (b + 1, a)), f"comparing {a} with {b}")
    return answer


def _equal(a: Any, b: Any, guess: bool) -> bool:
    if not isinstance(a - b, Dim):
        return bool(a == b)
    if _at_most(a + 1, b) or _at_most(b + 1, a):
        return False
    if abs(dict((a - b).terms).get((), 0)) > _SMALL:
        raise Undecided
    return _ordered(a, b, guess) and _ordered(b, a, guess)


def _larger(a: Any, b: Any, guess: bool) -> Any:
    if _at_most(a, b) or _at_most(b, a):
        return b if _at_most(a, b) else a
    a, b = (a, b) if isinstance(a, Dim) else (b, a)
    if isinstance(b, int) and b < -_SMALL and large(a) < 0:  # a limit, with both sides negated
        return a if _ordered(b, a, guess) else b
    if isinstance(b, int) and (b <= 0 if large(a) < 0 else b > _SMALL):  # a tie is allowed
        return b if _ordered(a, b, guess) else a
    return a if _ordered(b, a, guess) else b


def _smaller(a: Any, b: Any, guess: bool) -> Any:
    return a + b - _larger(a, b, guess)


def _floor(a: Any, b: Any, guess: bool, signed: bool = True) -> Any:
    if isinstance(b, int) and b == 0:
        raise Undecided
    # A polynomial's floor is exact at any sign only when the divisor is a number.
    if isinstance(b, Dim) or not signed:
        for low, n in [(0, a), (1, b)]:
            if not _at_most(low, n):
                if not guess or large(n) < low or local_names(n):
                    raise Undecided
                assume(low, n, f"dividing {a} by {b}")
    return a // b


def _truncated(a: Any, b: Any, guess: bool) -> Any:
    if isinstance(b, int) and b < 0:
        return -_truncated(a, -b, guess)
    return -_truncated(-a, b, guess) if large(a) < 0 else _floor(a, b, guess, signed=False)


_PLAIN: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "where": lambda condition, a, b: a if condition else b,
}
_TESTED: dict[str, Callable[..., Any]] = {
    "equal": _equal,
    "not_equal": lambda a, b, guess: not _equal(a, b, guess),
    "less_equal": _ordered,
    "greater_equal": lambda a, b, guess: _ordered(b, a, guess),
    "less": lambda a, b, guess: not _ordered(b, a, guess),
    "greater": lambda a, b, guess: not _ordered(a, b, guess),
    "maximum": _larger,
    "minimum": _smaller,
    "absolute": lambda a, guess: a if _ordered(0, a, guess) else -a,
    "floor_divide": _floor,
    "remainder": lambda a, b, guess: a - _floor(a, b, guess) * b,
    "fmod": lambda a, b, guess: a - _truncated(a, b, guess) * b,
}
_OF_RATIOS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, _: (a.of * b.by + b.of * a.by, a.by * b.by),
    "subtract": lambda a, b, _: (a.of * b.by - b.of * a.by, a.by * b.by),
    "multiply": lambda a, b, _: (a.of * b.of, a.by * b.by),
    "divide": lambda a, b, _: (a.of * b.by, a.by * b.of),
    "maximum": lambda a, b, guess: (_larger(a.of * b.by, b.of * a.by, guess), a.by * b.by),
    "minimum": lambda a, b, guess: (_smaller(a.of * b.by, b.of * a.by, guess), a.by * b.by),
    "negative": lambda a, _: (-a.of, a.by),
    "floor": lambda a, guess: (_floor(a.of, a.by, guess), 1),
    "ceil": lambda a, guess: (_floor(a.of + a.by - 1, a.by, guess), 1),
    "trunc": lambda a, guess: (_truncated(a.of, a.by, guess), 1),
}


def ratio(x: Any) -> Ratio:
    if not isinstance(x, float):
        return x if isinstance(x, Ratio) else Ratio(x, 1)
    if not (x * _FINEST).is_integer():
        raise Undecided
    return Ratio(*x.as_integer_ratio())


def apply(function: str, guess: bool, *args: Any) -> Any:
    """A row of the op table. With `guess`, it may hold for some sizes alone, and require those."""
    if function != "where" and any(isinstance(x, float | Ratio) for x in args):
        if function not in _OF_RATIOS:
            raise Undecided
        made = Ratio(*_OF_RATIOS[function](*map(ratio, args), guess))
        if large(made.by) < 1:
            raise Undecided
        return made
    if function in _PLAIN:
        return _PLAIN[function](*args)
    if function not in _TESTED:
        raise Undecided
    return _TESTED[function](*args, guess)


def convert(dtype: DType, guess: bool, x: Any) -> Any:
    if kind(dtype) == "b" and not isinstance(x, float | Ratio):
        return not _equal(x, 0, guess)
    if dtype.itemsize < 4:
        raise Undecided
    if kind(dtype) == "f":
        return x if isinstance(x, float) else ratio(x)
    whole = int(x) if isinstance(x, float) else x
    whole = _truncated(x.of, x.by, guess) if isinstance(x, Ratio) else whole
    if kind(dtype) == "u" and not _at_most(0, whole):
        raise Undecided
    return whole

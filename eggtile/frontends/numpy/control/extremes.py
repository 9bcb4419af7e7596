"""`min` and `max` as a loop: with a `key` or a `default`, of tuples, or of what may be empty.

The first item is taken ahead of the loop, so what that carries is of one kind from the start.
"""

import itertools
import operator
from collections.abc import Iterator
from typing import Any

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import python_scalar
from eggtile.frontends.numpy.control.sequences import Steps, steps_of
from eggtile.frontends.numpy.control.truth import truth
from eggtile.frontends.numpy.control.written import as_if_written
from eggtile.ir import build
from eggtile.ir.sized import provably

NOTHING: Any = "no item yet"


def extreme(function: Any, items: Any, key: Any = None, default: Any = NOTHING) -> Any:
    if not (steps := steps_of(items)):
        rest = items if isinstance(items, Iterator) else iter(tuple(items))
        first = next(rest, NOTHING)
        return _best(function, first is NOTHING, lambda: (first, rest), key, default)
    count = steps.count()
    is_empty: Any = not provably(1, count)
    if is_empty and not provably(count, 0):
        is_empty = python_scalar(build.map_("less", build.size(count), build.size(1)))
    return _best(function, is_empty, lambda: (steps.item(0), _after_first(steps)), key, default)


def _after_first(steps: Steps) -> Steps:
    def plain() -> Iterator[Any]:
        return itertools.islice(steps.plain(), 1, None)

    return Steps(lambda: steps.count() - 1, lambda at: steps.item(at + 1), plain, [steps])


@as_if_written
def _best(function: Any, is_empty: Any, parts: Any, key: Any, default: Any) -> Any:
    if is_empty:
        if default is NOTHING:
            raise ValueError(f"{function.__name__}() of no items")
        return default
    best, rest = parts()
    score = best if key is None else key(best)
    for item in rest:
        value = item if key is None else key(item)
        if _beats(function, value, score):
            best, score = item, value
    return best


def _beats(function: Any, a: Any, b: Any) -> Any:
    """Python would branch on each item of two tuples."""
    compare = operator.lt if function is min else operator.gt
    if not (has_traced_items(a) or has_traced_items(b)) or type(a) is not type(b):
        return compare(a, b)
    wins, ties = False, True
    for x, y in zip(a, b, strict=False):
        if (is_equal := truth(x == y)) is not True:
            wins, ties = wins | (ties & truth(_beats(function, x, y))), ties & is_equal
        if is_equal is False:
            return wins
    return wins | (ties & compare(len(a), len(b)))


def has_traced_items(x: Any) -> bool:
    """Whether it is such a tuple."""
    return issubclass(type(x), tuple) and any(issubclass(type(item), Array) for item in x)

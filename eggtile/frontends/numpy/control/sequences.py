"""What a `for` loop runs over, with its length, and its item at a counter.

`range`, `enumerate`, `zip` and their kin give these in place of Python's own. Each is still an
iterator, for a loop that is not rolled and for any other use.
"""

import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located, user_line
from eggtile.frontends.checks import fail_if
from eggtile.frontends.numpy.allocations.array import AllocatedArray, invoke
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import Dimension, as_int, extent
from eggtile.frontends.numpy.arrays.operands import python_scalar, read
from eggtile.frontends.numpy.arrays.selection import Selection
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.frontends.numpy.control import lists
from eggtile.frontends.numpy.outside.numbers import Number
from eggtile.frontends.sizes import as_size
from eggtile.ir import build, dims
from eggtile.ir.dims import Polynomial
from eggtile.ir.dtypes import INT64
from eggtile.ir.sized import dim_of, provably

FEW = 4  # trips, which are always unrolled
_ENDLESS = 2**53  # trips, which no program lives to make


class Steps:
    """An iterator that can also be `rolled`, unless it has been started."""

    def __init__(
        self,
        count: Callable[[], Polynomial],
        item: Callable[[Polynomial], Any],
        plain: Callable[[], Iterator[Any]],
        parts: Sequence["Steps"] = (),
    ) -> None:
        self.count, self.item = functools.cache(count), item  # a count may be negative
        self._make_plain, self._parts = plain, parts
        self._plain: Iterator[Any] | None = None
        self._is_spent = False

    @property
    def is_fresh(self) -> bool:
        return not (self._plain or self._is_spent) and all(part.is_fresh for part in self._parts)

    @property
    def is_endless(self) -> bool:
        """Its loop is then like a `while` loop."""
        return isinstance(count := self.count(), int) and count > _ENDLESS // 2

    @property
    def sources(self) -> list[Any]:
        """The iterators that it takes its items from."""
        return [self._plain, *self._parts]

    def plain(self) -> Iterator[Any]:
        if self._is_spent:
            raise Unsupported(located("a loop that was rolled has used this iterator"))
        self._plain = self._plain or self._make_plain()
        return self._plain

    def rolled(self) -> None:
        self._is_spent = True
        for part in self._parts:
            part.rolled()

    def __iter__(self) -> "Steps":
        return self

    def __next__(self) -> Any:
        return next(self.plain())


class Range:
    """A `range` of which some bound is traced, or keeps changing."""

    def __init__(self, *bounds: Any) -> None:
        self._bounds = bounds

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def steps(self) -> Steps:
        known = functools.cache(self._known)
        return Steps(
            lambda: _count(*known()),
            lambda at: _item(known()[0], known()[2], at),
            lambda: iter(self.plain()),
        )

    def plain(self) -> range:
        return range(*self._bounds)

    def _known(self) -> tuple[Any, Any, Any]:
        *ends, step = (*(0,) * (len(self._bounds) == 1), *self._bounds, 1)[:3]
        start, stop = (as_int(x._size()) if type(x) is Number else _python_int(x) for x in ends)
        return start, stop, operator.index(step) if type(step) is Number else _python_int(step)

    def __iter__(self) -> Iterator[Any]:
        return self.steps()

    def __reversed__(self) -> Any:
        return _reversed(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.plain(), name)


for _name in ("len", "getitem", "contains", "eq", "hash", "repr", "bool"):
    _method = getattr(range, f"__{_name}__")
    setattr(Range, f"__{_name}__", lambda self, *args, m=_method: m(self.plain(), *args))


def _python_int(x: Any) -> Any:
    if isinstance(x, Dimension):
        return as_int(extent(x))
    if type(x) is not Array:
        return operator.index(x)
    if x.ndim or not (x.dtype.kind in "iu" or (x._weak and x.dtype.kind == "b")):
        raise TypeError(f"a traced {x._place.last.type} cannot be interpreted as an integer")
    return python_scalar(read(x, INT64))


def _item(start: Any, step: Any, at: Polynomial) -> Any:
    """It lies between the range's ends, so it needs no check that it fits."""
    if Array not in (type(start), type(step)) and (
        type(step) is int or dims.is_modest(extent(step) * at)
    ):
        return start + step * as_int(at)
    ahead = build.size(at)
    if not (type(step) is int and step == 1):
        ahead = build.map_("multiply", read(step, INT64), ahead)
    return python_scalar(build.map_("add", read(start, INT64), ahead))


def _count(start: Any, stop: Any, step: Any) -> Polynomial:
    if type(step) is int and Array not in (type(start), type(stop)):
        if not step:
            raise ValueError("range() arg 3 must not be zero")
        gap = (extent(stop) - extent(start)) * (1 if step > 0 else -1)
        count: Polynomial = (gap + abs(step) - 1) // abs(step)
        return count
    if type(step) is int and step == 1:
        return as_size(read(stop - start, INT64), hint="trips")
    by = read(step, INT64)
    fail_if(build.map_("equal", by, build.size(0)), "value", "range() arg 3 must not be zero")
    backwards = build.map_("floor_divide", read(start - stop, INT64), by)
    return as_size(build.map_("negative", backwards), hint="trips")


def steps_of(x: Any) -> Steps | None:
    """None unless it has an item at any counter."""
    x = x._packed if type(x) is Selection else x
    kind = type(x)
    if kind is Steps:
        return x if x.is_fresh else None
    if kind is Range:
        steps: Steps = x.steps()
        return steps
    if kind is range and max(abs(x.start), abs(x.stop)) < 2**62:
        return Steps(lambda: len(x), lambda at: x.start + x.step * as_int(at), lambda: iter(x))
    if lists.is_stacked(x):
        return _of_items(lambda: lists.size(x), functools.partial(lists.item, x))
    if kind in (Array, AllocatedArray, np.ndarray) and x.ndim and x.dtype.kind in "biufcV":
        whole = x._operand() if kind is AllocatedArray else x
        length = whole._shape[0] if type(whole) is Array else len(whole)
        return _of_items(lambda: dim_of(length), functools.partial(invoke, operator.getitem, x))
    return None


def _of_items(count: Callable[[], Polynomial], item: Callable[[Any], Any]) -> Steps:
    return Steps(count, lambda at: item(as_int(at)), lambda: map(item, range(as_int(count()))))


def iterated(may_roll: bool, x: Any) -> Any:
    """What a loop takes its items from."""
    is_short = type(x) is range and len(x[: FEW + 1]) <= FEW
    steps = None if is_short else steps_of(x)
    if not (steps and may_roll) and (trace := ACTIVE.get()):
        is_wrapped = isinstance(x, Iterator) and type(x) is not types.GeneratorType
        items = "an iterator" if is_wrapped else f"a {x.__class__.__name__}"
        why = "it is short" if is_short else f"it runs over {items}"
        trace.loops.unrolled.setdefault(user_line(), "it is in a generator" if steps else why)
    return steps or x


def _range(*bounds: Any) -> Any:
    is_known = all(type(x) not in (Number, Array, Dimension) for x in bounds)
    return range(*bounds) if is_known or len(bounds) > 3 else Range(*bounds)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if not (of := steps_of(iterable)):
        return enumerate(iterable, start)
    return Steps(
        of.count, lambda at: (start + as_int(at), of.item(at)), lambda: enumerate(of, start), [of]
    )


def _counting(start: Any = 0, step: Any = 1) -> Any:
    if type(start) not in (int, Dimension) or type(step) is not int:
        return itertools.count(start, step)
    return Steps(
        lambda: _ENDLESS,
        lambda at: start + step * as_int(at),
        lambda: (start + n for n in itertools.count(0, step)),
    )


def _reversed(sequence: Any, /) -> Any:
    if type(sequence) is Steps or not (of := steps_of(sequence)):
        return reversed(sequence)

    def plain() -> Iterator[Any]:
        if type(sequence) is Range:
            return reversed(sequence.plain())
        return map(of.item, reversed(range(as_int(of.count()))))

    return Steps(of.count, lambda at: of.item(of.count() - 1 - at), plain)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = _all_steps(iterables)
    if not parts or (strict and len({part.count() for part in parts}) > 1):
        return zip(*iterables, strict=strict)
    return Steps(
        lambda: functools.reduce(_shorter, (part.count() for part in parts)),
        lambda at: tuple(part.item(at) for part in parts),
        lambda: zip(*parts, strict=strict),
        parts,
    )


def _shorter(a: Polynomial, b: Polynomial) -> Polynomial:
    if _ENDLESS in (a, b):
        return b if a == _ENDLESS else a
    if provably(a, b) or provably(b, a):
        return a if provably(a, b) else b
    return as_size(build.map_("minimum", build.size(a), build.size(b)), hint="trips")


def _product(*iterables: Any, repeat: int = 1) -> Any:
    ranges = iterables * repeat
    if not ranges or any(type(x) is not range for x in ranges):
        return itertools.product(*iterables, repeat=repeat)

    def item(at: Polynomial) -> tuple[Any, ...]:
        inner = [math.prod(map(len, ranges[n + 1 :])) for n in range(len(ranges))]
        digits = (at // each % len(x) for x, each in zip(ranges, inner, strict=True))
        return tuple(x.start + x.step * as_int(d) for x, d in zip(ranges, digits, strict=True))

    return Steps(lambda: math.prod(map(len, ranges)), item, lambda: itertools.product(*ranges))


def _all_steps(iterables: Sequence[Any]) -> list[Steps]:
    """Empty unless each has them. One iterator that is given twice deals its items out."""
    iterators = [id(x) for x in iterables if type(x) is Steps]
    found = [steps for x in iterables if (steps := steps_of(x))]
    is_sound = len(found) == len(iterables) and len(set(iterators)) == len(iterators)
    return found if is_sound else []


def _indices(*shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*map(range, extents))


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    range: _range,
    enumerate: _enumerate,
    reversed: _reversed,
    zip: _zip,
    itertools.count: _counting,
    itertools.product: _product,
    np.ndindex: _indices,
}

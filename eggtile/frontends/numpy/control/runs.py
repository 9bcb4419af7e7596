"""The items that a loop has put in a list, held as columns; and the real items at each call."""

import enum
import functools
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.proxies import Spread
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import (
    PYTHON_INT,
    value_of,
)
from eggtile.frontends.numpy.control.patterns import (
    Either,
    Length,
    Nested,
    Numeric,
    Pattern,
    Same,
    Stacked,
    kinds,
    largest,
    remade,
    stack_of,
)
from eggtile.frontends.numpy.functions.joining import run as rows
from eggtile.frontends.numpy.outside.containers import PLAIN
from eggtile.frontends.sizes import as_size, exactly
from eggtile.ir import dims
from eggtile.ir.dims import Polynomial
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Run(Spread):
    """It stands in a real list for many items. `lists.py` has what can be done with such a list."""

    item: Pattern
    columns: tuple[Tensor, ...]  # for each part of an item, all of those, and then zeros
    length: Tensor
    room: Polynomial

    @property
    def size(self) -> Polynomial:
        return as_size(self.length, self.room, "length")

    def __post_init__(self) -> None:
        current().loops.has_runs = True

    def _call(self) -> tuple[Any, ...]:
        if not _is_plain(self.item):
            self._refuse()
        pairs = zip(self.columns, kinds(self.item), strict=True)
        arrays = [value_of(rows(t, 0, 0, self.size), stack_of(k, 0)) for t, k in pairs]
        make = functools.partial(_plain_items, _bare(self.item))
        return make, value_of(self.length, PYTHON_INT), *arrays

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(located("this needs each item of a list that a rolled loop has filled"))

    __eq__ = __bool__ = __array__ = __repr__ = __float__ = __iter__ = _refuse
    __hash__ = object.__hash__


def length_of(items: Sequence[Any]) -> Length:
    runs = [x for x in items if type(x) is Run]
    lengths, plain = [exactly(run.length) for run in runs], len(items) - len(runs)
    known = [length for length in lengths if length is not None]
    length = sum(known, plain) if len(known) == len(runs) else None
    return Length(length, sum((run.room for run in runs), plain))


def capacity_of(items: Sequence[Any]) -> Polynomial:
    top = dims.greatest(room := length_of(items).room)
    held = [dim_of(t.shape[0]) for x in items if type(x) is Run for t in x.columns]
    if top is None:  # the count of the loop that fills it has no bound
        return largest([*held, dims.greatest(room, _names_in(held)) or room])
    return largest([*held, top])


def _names_in(sizes: Sequence[Polynomial]) -> set[str]:
    return {name for n in sizes for name in dims.local_names(n)}


def _is_plain(pattern: Pattern) -> bool:
    """Whether it holds no stand-in."""
    match pattern:
        case Same(value):
            return type(value) in PLAIN or issubclass(type(value), enum.Enum)
        case Nested():
            return all(map(_is_plain, pattern.parts))
        case Stacked(item):
            return _is_plain(item)
        case Either(options):
            return all(map(_is_plain, options))
    return isinstance(pattern, Numeric)


def _plain_items(item: Pattern, count: int, *columns: Any) -> list[Any]:
    """At each call, the real items of a run."""
    return _unstacked(item, count, iter(columns))


def _bare(pattern: Pattern) -> Pattern:
    """Without the values that it was found from."""
    if isinstance(pattern, Nested):
        return replace(pattern, parts=tuple(map(_bare, pattern.parts)), sources=())
    if isinstance(pattern, Either):
        return Either(tuple(map(_bare, pattern.options)))
    return replace(pattern, item=_bare(pattern.item)) if isinstance(pattern, Stacked) else pattern


def _unstacked(pattern: Pattern, count: int, columns: Iterator[Any]) -> list[Any]:
    match pattern:
        case Same(value):
            return [value] * count
        case Numeric(kind):
            column = next(columns)[:count]
            if kind.python is not None:
                pairs = zip(column, next(columns), strict=False)
                return [x.astype(kind.python).item() if flag else x for x, flag in pairs]
            if kind.scalar:
                return list(column.tolist() if kind.weak else column)
            return [column[n, ...] for n in range(count)]
        case Nested(cls, keys):
            found = [_unstacked(part, count, columns) for part in pattern.parts]
            return [_real(cls, keys, [part[n] for part in found]) for n in range(count)]
        case Stacked(item):
            *inner, lengths = (next(columns) for _ in kinds(pattern))
            return [_unstacked(item, int(lengths[n]), (c[n] for c in inner)) for n in range(count)]
        case Either(options):
            ways = next(columns)[:count]
            found = [_unstacked(option, count, columns) for option in options]
            return [found[way][n] for n, way in enumerate(ways)]


def _real(cls: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    if keys is None or issubclass(cls, dict | types.SimpleNamespace):
        return remade(cls, keys, items)
    made = object.__new__(cls)
    vars(made).update(zip(keys, items, strict=True))
    return made

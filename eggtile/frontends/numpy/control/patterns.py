"""The tensors in a value that differs between two ways through a function, or between two trips.

A `Pattern` is what some values have in common. For `(x, None, 1)` and `(y, None, 2.5)` it is

    Nested(tuple, Numeric(float64[8]), Same(None), Numeric(a Python float))

`parts` takes such a value apart, and `rebuilt` makes one around new parts. Lists of different
lengths are `Stacked`: each becomes one `Run`, which has a tensor for each part of its items.
"""

import functools
import itertools
import types
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.numpy.arrays.heap import Changes, Contents, same
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.proxies import Spread, is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import (
    PYTHON_INT,
    Kind,
    Unlike,
    buffer_of,
    described,
    joined,
    tensor_of,
    value_of,
)
from eggtile.frontends.numpy.functions.joining import run as rows
from eggtile.frontends.numpy.outside.containers import PLAIN, open_container
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.frontends.sizes import as_size, exactly
from eggtile.ir import build, dims
from eggtile.ir.dims import Polynomial
from eggtile.ir.limits import MAX_NESTING
from eggtile.ir.sized import dim_of, provably
from eggtile.ir.tensor import Tensor


class Held(NamedTuple):
    """A value, and the state of the heap in which it is to be looked at."""

    changes: Changes | None  # None for the present one
    value: Any


@dataclass(frozen=True, eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and same(self.value, other.value)


@dataclass(frozen=True)
class Numeric:
    kind: Kind


@dataclass(frozen=True)
class Nested:
    cls: type
    keys: tuple[Any, ...] | None  # of a dict, or the attributes of an object
    parts: tuple["Pattern", ...]
    sources: tuple[Any, ...] = field(default=(), compare=False)  # that it was found from


class Extent(NamedTuple):
    """Of a list."""

    length: "Polynomial | None"  # None if the data decides
    room: Polynomial  # that it is never above


@dataclass(frozen=True)
class Stacked:
    item: "Pattern"
    capacity: Polynomial  # of the tensors; it has no local name
    extent: Extent
    extents: tuple[Extent, ...] = field(default=(), compare=False)  # that it was found from


Pattern: TypeAlias = Same | Numeric | Nested | Stacked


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
        arrays = [value_of(rows(t, 0, 0, self.size), _stack_of(k, 0)) for t, k in pairs]
        make = functools.partial(_plain_items, _bare(self.item))
        return make, value_of(self.length, PYTHON_INT), *arrays

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(located("this needs each item of a list that a rolled loop has filled"))

    __eq__ = __bool__ = __array__ = __repr__ = __float__ = __iter__ = _refuse  # type: ignore[assignment]
    __hash__ = object.__hash__


def pattern_of(held: Sequence[Held], of_items: bool = False, depth: int = 0) -> Pattern:
    """Numbers that are the same are `Numeric` all the same, if they are a list's items."""
    first = held[0].value
    is_same = all(same(first, other.value) for other in held[1:])
    if is_same and not of_items:
        return Same(first)
    if kind := joined([each.value for each in held]):
        return Numeric(kind)
    opened = [_opened(each) for each in held if depth < MAX_NESTING]
    found = [contents for contents in opened if contents]
    if len(found) == len(held) and len({(c.kind, c.keys) for c in found}) == 1:
        cls, keys, counts = found[0].kind, found[0].keys, {len(c.items) for c in found}
        columns = [[Held(h.changes, x) for x in c.items] for h, c in zip(held, found, strict=True)]
        has_run = any(type(x) is Run for c in found for x in c.items)
        if cls is list and (has_run or len(counts) > 1):
            return _stacked(columns, found, depth)
        if len(counts) == 1 and not has_run:
            inner = (pattern_of(row, of_items, depth + 1) for row in zip(*columns, strict=True))
            has_keys = not issubclass(cls, list | tuple | slice)
            return Nested(
                cls, keys if has_keys else None, tuple(inner), (*(h.value for h in held),)
            )
    if is_same:
        return Same(first)
    words = dict.fromkeys(described(each.value) for each in held)
    raise Unlike(" or ".join(words) if len(words) > 1 else f"{described(first)} or another")


def _opened(held: Held) -> Contents | None:
    if held.changes is not None:
        current().heap.install(held.changes)
    return contents_of(held.value)


def contents_of(value: Any) -> Contents | None:
    """Of what can be made again around other items."""
    if is_shell(value) and type(model := model_of(value)) is ObjectModel:
        if model.variable or model.fields or type(model.dict) is not dict:
            return None
        return Contents(model.cls, tuple(model.dict.values()), tuple(model.dict))
    value = open_container(value) if value.__class__ in (list, dict) else value
    cls = type(value)
    if cls is Contents:
        return value if value.kind is not set else None
    if cls is list or (issubclass(cls, tuple) and not cls.__dictoffset__):
        return Contents(cls, tuple(value))
    if cls is slice:
        return Contents(cls, (value.start, value.stop, value.step))
    if cls in (dict, OrderedDict, types.SimpleNamespace):
        entries = vars(value) if cls is types.SimpleNamespace else value
        return Contents(cls, tuple(entries.values()), tuple(entries))
    return None


def _stacked(lists: list[list[Held]], contents: list[Contents], depth: int) -> Stacked:
    samples = [
        Held(None, sample_of(x.value.item)) if type(x.value) is Run else x
        for items in lists
        for x in items
    ]
    extents = tuple(extent_of(c.items) for c in contents)
    room = largest([extent.room for extent in extents])
    length = extents[0].length if len({extent.length for extent in extents}) == 1 else None
    capacity = largest([_capacity(c.items) for c in contents])
    return Stacked(pattern_of(samples, True, depth + 1), capacity, Extent(length, room), extents)


def sample_of(pattern: Pattern) -> Any:
    zeros = (value_of(build.full(k.shape, 0, k.dtype), k) for k in kinds(pattern))
    return rebuilt(pattern, zeros)


def extent_of(items: Sequence[Any]) -> Extent:
    runs = [x for x in items if type(x) is Run]
    lengths, plain = [exactly(run.length) for run in runs], len(items) - len(runs)
    known = [length for length in lengths if length is not None]
    length = sum(known, plain) if len(known) == len(runs) else None
    return Extent(length, sum((run.room for run in runs), plain))


def _capacity(items: Sequence[Any]) -> Polynomial:
    if (top := dims.greatest(extent_of(items).room)) is None:
        raise Unlike("a list of any length")
    held = [dim_of(t.shape[0]) for x in items if type(x) is Run for t in x.columns]
    return largest([*held, top])


def largest(sizes: Sequence[Polynomial]) -> Polynomial:
    """A size that none is above."""
    tops = (top for top in sizes if all(provably(size, top) for size in sizes))
    return next(tops, sum(dict.fromkeys(sizes)))


def kinds(pattern: Pattern) -> list[Kind]:
    match pattern:
        case Same():
            return []
        case Numeric(kind):
            return [kind]
        case Nested():
            return [kind for part in pattern.parts for kind in kinds(part)]
        case Stacked(item, capacity):
            return [*(_stack_of(kind, capacity) for kind in kinds(item)), PYTHON_INT]


def _stack_of(kind: Kind, count: Polynomial) -> Kind:
    return Kind((count, *kind.shape), kind.dtype, scalar=False)


def parts(pattern: Pattern, value: Any) -> list[Any]:
    """One for each of its `kinds`."""
    if isinstance(pattern, Same | Numeric):
        return [value] if isinstance(pattern, Numeric) else []
    contents = contents_of(value)
    assert contents
    if isinstance(pattern, Nested):
        return [x for pair in zip(pattern.parts, contents.items, strict=True) for x in parts(*pair)]
    run = folded(contents.items, pattern.item, pattern.capacity)
    return list(map(value_of, (*run.columns, run.length), kinds(pattern)))


def rebuilt(pattern: Pattern, values: Iterator[Any]) -> Any:
    match pattern:
        case Same(value):
            return value
        case Numeric():
            return next(values)
        case Nested(cls, keys):
            return _made(cls, keys, [rebuilt(part, values) for part in pattern.parts])
        case Stacked(item, _, Extent(length, room)):
            *columns, count = (read(next(values)) for _ in kinds(pattern))
            return [
                Run(item, tuple(columns), count if length is None else build.size(length), room)
            ]


def _made(cls: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    if keys is None:
        if cls is slice or cls is list:
            return slice(*items) if cls is slice else items
        return tuple.__new__(cls, items)
    entries = dict(zip(keys, items, strict=True))
    if issubclass(cls, dict) or cls is types.SimpleNamespace:
        return cls(entries) if issubclass(cls, dict) else cls(**entries)
    model = ObjectModel(current().world, cls, None)
    model.dict = entries
    return model.shell


def changed(pattern: Pattern, change: Callable[[Stacked], Stacked]) -> Pattern:
    """With each of its outermost lists that is `Stacked` changed, in order."""
    if isinstance(pattern, Nested):
        return replace(pattern, parts=tuple(changed(part, change) for part in pattern.parts))
    return change(pattern) if isinstance(pattern, Stacked) else pattern


def folded(items: Sequence[Any], item: Pattern, capacity: "Polynomial | None" = None) -> Run:
    """All of a list as one run."""
    capacity = _capacity(items) if capacity is None else capacity
    columns = [build.full((capacity, *k.shape), 0, k.dtype) for k in kinds(item)]
    length: Tensor = build.size(0)
    room: Polynomial = 0
    for piece in _pieces(items, item):
        start = as_size(length, room, "length")
        for n, column in enumerate(piece.columns):
            column = build.cast(column, columns[n].dtype)
            if room or column.shape != columns[n].shape:
                column = rows(column, 0, 0, piece.room)
            columns[n] = build.update(columns[n], column, [start, *[0] * (column.rank - 1)])
        a, b = exactly(length), exactly(piece.length)
        length = (
            build.map_("add", length, piece.length) if a is None or b is None else build.size(a + b)
        )
        room += piece.room
    return Run(item, tuple(columns), length, room)


def _pieces(items: Sequence[Any], item: Pattern) -> Iterator[Run]:
    for cls, group in itertools.groupby(items, type):
        some, each = list(group), kinds(item)
        if cls is Run:
            if any([k.shape for k in kinds(run.item)] != [k.shape for k in each] for run in some):
                raise Unlike("a list whose items differ in length")
            yield from some
        elif cls in (bool, int, float) and isinstance(item, Numeric):
            table = read(np.array(some, item.kind.dtype))
            yield Run(item, (table,), build.size(len(some)), len(some))
        else:
            for x in some:
                found = parts(item, x)
                for buffer in filter(None, map(buffer_of, found)):
                    buffer.is_listed = True
                row = (build.reshape(t, (1, *t.shape)) for t in map(tensor_of, found, each))
                yield Run(item, tuple(row), build.size(1), 1)


def _is_plain(pattern: Pattern) -> bool:
    """Whether it holds no stand-in."""
    match pattern:
        case Same(value):
            return type(value) in PLAIN
        case Nested():
            return all(map(_is_plain, pattern.parts))
    return isinstance(pattern, Numeric) or _is_plain(pattern.item)


def _plain_items(item: Pattern, count: int, *columns: Any) -> list[Any]:
    """At each call, the real items of a run."""
    return _unstacked(item, count, iter(columns))


def _bare(pattern: Pattern) -> Pattern:
    """Without the values that it was found from."""
    if isinstance(pattern, Nested):
        return replace(pattern, parts=tuple(map(_bare, pattern.parts)), sources=())
    return replace(pattern, item=_bare(pattern.item)) if isinstance(pattern, Stacked) else pattern


def _unstacked(pattern: Pattern, count: int, columns: Iterator[Any]) -> list[Any]:
    match pattern:
        case Same(value):
            return [value] * count
        case Numeric(kind):
            column = next(columns)[:count]
            if kind.scalar:
                return list(column.tolist() if kind.weak else column)
            return [column[n, ...] for n in range(count)]
        case Nested(cls, keys):
            found = [_unstacked(part, count, columns) for part in pattern.parts]
            return [_real(cls, keys, [part[n] for part in found]) for n in range(count)]
        case Stacked(item):
            *inner, lengths = (next(columns) for _ in kinds(pattern))
            return [_unstacked(item, int(lengths[n]), (c[n] for c in inner)) for n in range(count)]


def _real(cls: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    if keys is None or issubclass(cls, dict | types.SimpleNamespace):
        return _made(cls, keys, items)
    made = object.__new__(cls)
    vars(made).update(zip(keys, items, strict=True))
    return made

"""Finding the pattern of some values, taking one apart by it, and making one around new parts."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eggtile.frontends.numpy.arrays.heap import Changes, Contents, same
from eggtile.frontends.numpy.arrays.memory import OrPython
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control import ragged
from eggtile.frontends.numpy.control.choices import OneOf, options_of
from eggtile.frontends.numpy.control.kinds import (
    PYTHON_BOOL,
    PYTHON_INT,
    Kind,
    Unlike,
    buffer_of,
    described,
    joined,
    place_of,
    tag_of,
    tensor_of,
    value_of,
)
from eggtile.frontends.numpy.control.patterns import (
    OPTION,
    Either,
    Length,
    Nested,
    Numeric,
    Pattern,
    Same,
    Stacked,
    changed,
    contents_of,
    kinds,
    largest,
    remade,
)
from eggtile.frontends.numpy.control.runs import Run, capacity_of, length_of
from eggtile.frontends.numpy.functions.formulas import apply
from eggtile.frontends.numpy.functions.joining import run as rows
from eggtile.frontends.numpy.functions.mixed import is_python
from eggtile.frontends.sizes import as_size, plus
from eggtile.ir import build
from eggtile.ir.dims import Polynomial
from eggtile.ir.indexmap import Shape
from eggtile.ir.limits import MAX_NESTING
from eggtile.ir.tensor import Tensor

_MOST_OPTIONS = 16
_MOST_TRACED_OPTIONS = 3  # that have parts


class Held(NamedTuple):
    """A value, and the state of the heap in which it is to be looked at."""

    changes: Changes | None  # None for the present one
    value: Any


def pattern_of(
    held: Sequence[Held],
    is_split: bool = False,
    is_listed: bool = False,
    depth: int = 0,
    may_choose: bool = False,
    varies: ragged.Varies | None = None,
) -> Pattern:
    """If it `is_split`, even numbers that are the same are `Numeric`. A list's items are so.

    Unless it `may_choose`, there is an `Either` only where some value is a `OneOf` already.
    Arrays are ragged along each axis that `varies`.
    """
    values = [each.value for each in held]
    is_same = all(same(values[0], other) for other in values[1:])
    if is_same and (not is_split or (_is_outside(values[0]) and not is_listed)):
        return Same(values[0])
    if OneOf in map(type, values):
        return _either(held, is_listed, depth)
    if varies and (kind := ragged.joined(values, varies)):
        return Numeric(kind, is_tagged=True)
    if kind := joined(values):
        return Numeric(kind, not (kind.scalar or is_listed or Tensor in map(type, values)))
    opened = [_opened(each) for each in held if depth < MAX_NESTING]
    found = [contents for contents in opened if contents]
    if len(found) == len(held) and len({(c.kind, c.keys) for c in found}) == 1:
        cls, counts = found[0].kind, {len(c.items) for c in found}
        lists = [[Held(h.changes, x) for x in c.items] for h, c in zip(held, found, strict=True)]
        has_run = any(type(x) is Run for c in found for x in c.items)
        if cls is list and (has_run or len(counts) > 1):
            return _stacked(lists, found, depth, may_choose)
        if len(counts) == 1 and not has_run:
            inner = (
                pattern_of(x, is_split, is_listed, depth + 1, may_choose, varies)
                for x in zip(*lists, strict=True)
            )
            keys = None if issubclass(cls, list | tuple | slice | deque) else found[0].keys
            return Nested(cls, keys, tuple(inner), tuple(values))
    if is_same:
        return Same(values[0])
    if may_choose:
        return _either(held, is_listed, depth)
    raise _unlike(values)


def _is_outside(value: Any) -> bool:
    return is_shell(value) and model_of(value).variable is not None


def _unlike(values: Sequence[Any]) -> Unlike:
    words = [*dict.fromkeys(described(x) for value in values for x in options_of(value))]
    return Unlike(" or ".join(words) if len(words) > 1 else f"{words[0]} or another")


def _either(held: Sequence[Held], is_listed: bool, depth: int) -> Either:
    """Its options are in the order in which they are first met."""
    every = [Held(each.changes, x) for each in held for x in options_of(each.value)]
    groups: list[list[Held]] = []
    for each in every:
        if group := next((g for g in groups if _option([*g, each], depth)), None):
            group.append(each)
        else:
            groups.append([each])
    options = [option for group in groups if (option := _option(group, depth))]
    is_few = sum(bool(kinds(option)) for option in options) <= _MOST_TRACED_OPTIONS
    if is_listed and not all(kind.scalar for option in options for kind in kinds(option)):
        raise _unlike([each.value for each in every])
    # A slot's own list cannot be replaced, and an iterator could change unseen.
    is_bound = any(issubclass(type(each.value), Contents | Iterator) for each in every)
    if is_bound or not (is_few and len(groups) == len(options) <= _MOST_OPTIONS):
        raise _unlike([each.value for each in every])
    return Either(tuple(options))


def _option(held: Sequence[Held], depth: int = 0) -> Pattern | None:
    """What comes from outside the function is an option by itself."""
    if any(_is_outside(each.value) for each in held) and len({id(x.value) for x in held}) > 1:
        return None
    try:
        return pattern_of(held, is_split=True, depth=depth + 1, varies=ragged.of_data)
    except Unlike:
        return None


def _opened(held: Held) -> Contents | None:
    if held.changes is not None:
        current().heap.install(held.changes)
    return contents_of(held.value)


def _stacked(
    lists: list[list[Held]], contents: list[Contents], depth: int, may_choose: bool
) -> Stacked:
    samples = [
        Held(None, sample_of(x.value.item)) if type(x.value) is Run else x
        for items in lists
        for x in items
    ]
    lengths = tuple(length_of(c.items) for c in contents)
    count = lengths[0].exact if len({length.exact for length in lengths}) == 1 else None
    length = Length(count, largest([length.room for length in lengths]))
    item = pattern_of(
        samples, is_split=True, is_listed=True, depth=depth + 1, may_choose=may_choose
    )
    return Stacked(item, largest([capacity_of(c.items) for c in contents]), length, lengths)


def sample_of(pattern: Pattern) -> Any:
    zeros = (value_of(kind.zeros, kind) for kind in kinds(pattern))
    return rebuilt(pattern, zeros)


def parts(pattern: Pattern, value: Any) -> list[Any]:
    """One for each of its `kinds`."""
    if isinstance(pattern, Same):
        return []
    if isinstance(pattern, Numeric):
        if pattern.kind.python is not None:
            return [value, value_of(is_python(value), PYTHON_BOOL)]
        if not pattern.is_tagged:
            return [value]
        place = place_of(value)
        ints = tag_of(place) if place else build.size(0), *ragged.lengths_of(value, pattern.kind)
        return [value, *(value_of(t, PYTHON_INT) for t in ints)]
    if isinstance(pattern, Either):
        way, found = _chosen(pattern, value)
        every = [value_of(way, PYTHON_INT)]
        for n, option in enumerate(pattern.options):
            every += found.get(n) or map(_filler, kinds(option))
        return every
    contents = contents_of(value)
    assert contents
    if isinstance(pattern, Nested):
        return [x for pair in zip(pattern.parts, contents.items, strict=True) for x in parts(*pair)]
    run = folded(contents.items, pattern.item, pattern.capacity)
    return list(map(value_of, (*run.columns, run.length), kinds(pattern)))


def _filler(kind: Kind) -> Any:
    """Anything of its kind would do, so a loop need not write it at each trip."""
    current().loops.fillers.add(zeros := kind.zeros)
    return value_of(zeros, kind)


def _chosen(pattern: Either, value: Any) -> tuple[Tensor, dict[int, list[Any]]]:
    """The number of its option, and the parts of each option that it may be."""
    if type(value) is not OneOf:
        n = _number_of(value, pattern)
        return build.size(n), {n: parts(pattern.options[n], value)}
    each = [_chosen(pattern, option) for option in value._options]
    (way, found), own = each[0], read(value._way)
    for n, (number, more) in enumerate(each[1:], 1):
        is_taken = build.map_("equal", own, build.size(n))
        way = build.map_("where", is_taken, number, way)
        for at in more.keys() & found.keys():
            of = kinds(pattern.options[at])
            if not all(kind.scalar for kind in of):
                raise _unlike([value])
            sides = zip(map(tensor_of, more[at], of), map(tensor_of, found[at], of), strict=True)
            more[at] = [*map(value_of, (apply("where", is_taken, *x) for x in sides), of)]
        found |= more
    is_in_order = all(number.op == build.size(n).op for n, (number, _) in enumerate(each))
    return own if is_in_order else way, found


def _number_of(value: Any, pattern: Either) -> int:
    for n, option in enumerate(pattern.options):
        both = _option([Held(None, sample_of(option)), Held(None, value)])
        if both and _roomless(both) == _roomless(option):
            return n
    raise _unlike([sample_of(pattern), value])


def _roomless(pattern: Pattern) -> Pattern:
    if isinstance(pattern, Nested):
        return replace(pattern, parts=tuple(map(_roomless, pattern.parts)))
    if isinstance(pattern, Numeric):
        return replace(pattern, kind=ragged.roomless(pattern.kind))
    return changed(pattern, _unmeasured)


def _unmeasured(stacked: Stacked) -> Stacked:
    return Stacked(stacked.item, 0, Length(None, 0))


def rebuilt(pattern: Pattern, values: Iterator[Any]) -> Any:
    match pattern:
        case Same(value):
            return value
        case Numeric(Kind(python=python)) if python is not None:
            value = next(values)
            value._place.or_python = OrPython(python, read(next(values)))
            return value
        case Numeric(kind, is_tagged):
            value = next(values)
            if is_tagged:
                tag = next(values)
                if kind.ragged:
                    ragged.trim(value, kind, [next(values) for _ in kind.ragged])
                if tag is not None:  # or else it is an array that was there before
                    value._place.tag = read(tag)
            return value
        case Nested(cls, keys):
            return remade(cls, keys, [rebuilt(part, values) for part in pattern.parts])
        case Stacked(item, _, Length(count, room)):
            *columns, length = (read(next(values)) for _ in kinds(pattern))
            length = length if count is None else build.size(count)
            return [Run(item, tuple(columns), length, room)]
        case Either(options):
            return OneOf(next(values), [rebuilt(option, values) for option in options])


def folded(items: Sequence[Any], item: Pattern, capacity: "Polynomial | None" = None) -> Run:
    """All of a list as one run."""
    capacity = capacity_of(items) if capacity is None else capacity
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
        length, room = plus(length, piece.length), room + piece.room
    return Run(item, tuple(columns), length, room)


def _pieces(items: Sequence[Any], item: Pattern) -> Iterator[Run]:
    for cls, group in itertools.groupby(items, type):
        some, each = list(group), kinds(item)
        if cls is Run:
            for run in some:
                columns = tuple(_columns_as(item, run.item, iter(run.columns), (run.room,)))
                if [t.shape[1:] for t in columns] != [k.shape for k in each]:
                    raise Unlike("a list whose items differ in length")
                yield replace(run, item=item, columns=columns)
        elif cls in (bool, int, float) and isinstance(item, Numeric):
            table = read(np.array(some, item.kind.dtype))
            flags = (build.full(table.shape, True, k.dtype) for k in each[1:])
            yield Run(item, (table, *flags), build.size(len(some)), len(some))
        else:
            for x in some:
                found = parts(item, x)
                for buffer in filter(None, map(buffer_of, found)):
                    buffer.is_listed = True
                row = (build.reshape(t, (1, *t.shape)) for t in map(tensor_of, found, each))
                yield Run(item, tuple(row), build.size(1), 1)


def _columns_as(
    wanted: Pattern, own: Pattern, columns: Iterator[Tensor], shape: Shape
) -> Iterator[Tensor]:
    """With a column of flags for each scalar that has become mixed, and those of new options."""
    match wanted, own:
        case Numeric(to), Numeric(kind) if to.python is not None and kind.python is None:
            yield (column := next(columns))
            yield build.full(column.shape, kind.weak, PYTHON_BOOL.dtype)
        case Nested(), Nested():
            for pair in zip(wanted.parts, own.parts, strict=True):
                yield from _columns_as(*pair, columns, shape)
        case Stacked(), Stacked():
            yield from _columns_as(wanted.item, own.item, columns, (*shape, wanted.capacity))
            yield next(columns)
        case Either(options), _ if wanted != own:
            olds = own.options if isinstance(own, Either) else (own,)
            numbers = [_number_of(sample_of(old), wanted) for old in olds]
            if len({*numbers}) < len(numbers) or len(shape) > 1:
                raise Unlike("a list whose items change their kinds")
            old = next(columns) if isinstance(own, Either) else build.full(shape, 0, OPTION.dtype)
            way = old
            for m, n in enumerate(numbers):
                is_it = build.map_("equal", old, build.full(old.shape, m, old.dtype))
                way = build.map_("where", is_it, build.full(old.shape, n, old.dtype), way)
            pairs = zip(numbers, olds, strict=True)
            found = {n: [*_columns_as(options[n], x, columns, shape)] for n, x in pairs}
            yield way
            for n, option in enumerate(options):
                yield from found.get(n) or (build.full(shape, 0, k.dtype) for k in kinds(option))
        case _:
            yield from itertools.islice(columns, len(kinds(own)))

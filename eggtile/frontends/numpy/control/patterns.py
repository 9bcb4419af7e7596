"""What a value has in common between two ways through a function, or between two trips.

The `Pattern` of `(x, None, 1)` and `(y, None, 2.5)` is

    Nested(tuple, Numeric(float64[8]), Same(None), Numeric(a Python float))

Each tensor that it takes is one of its *parts*. Lists of different lengths are `Stacked`: each
becomes one `Run`, which has a tensor for each part of its items.

As a last resort, values that have nothing in common are `Either`. They become a `OneOf`, whose
parts are the number of an option and then those of every option.
"""

import types
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from eggtile.frontends.numpy.arrays.heap import Contents, same
from eggtile.frontends.numpy.arrays.proxies import is_shell, model_of
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.control.kinds import (
    PYTHON_BOOL,
    PYTHON_INT,
    Kind,
)
from eggtile.frontends.numpy.outside.containers import open_container
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.ir.dims import Polynomial
from eggtile.ir.sized import provably

# The kind of the part that says which option a value is. It is told from other ints by `is`.
OPTION = PYTHON_INT._replace()


@dataclass(frozen=True, eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and same(self.value, other.value)


@dataclass(frozen=True)
class Numeric:
    kind: Kind
    # An array is followed by its tag, which says which one it is, and then by any ragged lengths.
    is_tagged: bool = False


@dataclass(frozen=True)
class Nested:
    cls: type
    keys: tuple[Any, ...] | None  # of a dict, or the attributes of an object
    parts: tuple["Pattern", ...]
    sources: tuple[Any, ...] = field(default=(), compare=False)  # that it was found from


class Length(NamedTuple):
    """Of a list."""

    exact: "Polynomial | None"  # None if the data decides
    room: Polynomial  # that it is never above


@dataclass(frozen=True)
class Stacked:
    item: "Pattern"
    capacity: Polynomial  # of the tensors; it has a local name only if nothing bounds that
    length: Length
    lengths: tuple[Length, ...] = field(default=(), compare=False)  # that it was found from


@dataclass(frozen=True)
class Either:
    options: tuple["Pattern", ...]


Pattern: TypeAlias = Same | Numeric | Nested | Stacked | Either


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


def largest(sizes: Sequence[Polynomial]) -> Polynomial:
    """A size that none is above."""
    tops = (top for top in sizes if all(provably(size, top) for size in sizes))
    return next(tops, sum(dict.fromkeys(sizes)))


def kinds(pattern: Pattern) -> list[Kind]:
    match pattern:
        case Same():
            return []
        case Numeric(kind) if kind.python is not None:
            return [kind._replace(python=None), PYTHON_BOOL]
        case Numeric(kind, is_tagged):
            return [kind, *[PYTHON_INT] * (is_tagged + len(kind.ragged))]
        case Nested():
            return [kind for part in pattern.parts for kind in kinds(part)]
        case Stacked(item, capacity):
            return [*(stack_of(kind, capacity) for kind in kinds(item)), PYTHON_INT]
        case Either(options):
            return [OPTION, *(kind for option in options for kind in kinds(option))]


def stack_of(kind: Kind, count: Polynomial) -> Kind:
    return Kind((count, *kind.shape), kind.dtype, scalar=False)


def remade(cls: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    if keys is None:
        if cls in (slice, list, deque):  # a deque is only ever filled again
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
    if isinstance(pattern, Either):
        return Either(tuple(changed(option, change) for option in pattern.options))
    return change(pattern) if isinstance(pattern, Stacked) else pattern

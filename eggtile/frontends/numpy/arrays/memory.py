"""NumPy's mutable, aliased memory, modelled on immutable tensors.

An `ArrayBuffer` holds the latest value of one allocation. A *place* is what can be assigned to: a
view of a buffer, such as `x[1:].T`. Writing to a place replaces the buffer's value with an update
of it, which every other view then reads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

from eggtile.errors import Error, Unsupported, located, user_line
from eggtile.frontends.numpy.arrays.bodies import BODY, Body, leaked, not_writable
from eggtile.frontends.numpy.arrays.heap import OUTSIDE, Slot, now
from eggtile.frontends.numpy.arrays.loops import Site
from eggtile.frontends.numpy.arrays.state import ACTIVE
from eggtile.ir import build
from eggtile.ir.dims import Requirement
from eggtile.ir.dtypes import DType
from eggtile.ir.indexmap import (
    IndexMap,
    Shape,
    identity_map,
    index_map,
    reshape_map,
    row_major,
    slice_map,
)
from eggtile.ir.sized import Extent, fixed, typical, varies
from eggtile.ir.tensor import Tensor


@dataclass(frozen=True)
class Lookup:
    """The view that traced integer scalars give."""

    indices: tuple[object, ...]  # which tell it from another
    shape: Shape
    take: Callable[[Tensor], Tensor] = field(compare=False)
    put: Callable[[Tensor, Tensor], Tensor] = field(compare=False)


class Reinterpretation(Lookup):
    """A view of complex numbers as floats, or the other way round. `indices` says which."""


ViewStep: TypeAlias = IndexMap | Lookup | Shape  # the last is a reshape
Refusal: TypeAlias = tuple[type[Error], str]

STALE: Any = "unknown"  # the state of a buffer that may have been written to by another name
ASSIGNED: WeakSet[Tensor] = WeakSet()  # the updates that are writes, as padding's are not


@dataclass
class Clock:
    """Counts the writes to a group of buffers that NumPy might hold in the same memory."""

    writes: int = 0
    doubt: str = ""
    before_write: Callable[[], None] | None = None
    body: Body | None = field(default_factory=BODY.get)  # that the memory belongs to


@dataclass(frozen=True, eq=False, repr=False)
class Origin:
    """What an array was written in terms of. Its value may need less, as that of `x[:0]` does."""

    parents: tuple["Origin", ...] = ()
    input: Tensor | None = None
    requirements: tuple[Requirement, ...] = ()


@dataclass(eq=False)
class ArrayBuffer:
    value: Tensor
    clock: Clock = field(default_factory=Clock)
    time: int = 0  # behind the clock once another buffer of the group is written
    assignments: int = 0  # unlike the clock, this counts those of no elements too
    origin: Origin = Origin()
    born: int = field(default_factory=now)
    # Those that it may be, since a branch or a loop gave one for the other: `control/aliases.py`.
    twins: dict["ArrayBuffer", Site] = field(default_factory=dict, repr=False)
    outdated_at: Site | None = None  # by a write to its twin from there
    is_listed: bool = False  # a list that a loop has filled holds a copy, which must stay true

    def watch(self) -> None:
        if (trace := ACTIVE.get()) and trace.heap.users:
            trace.heap.watch(self, lambda: Slot("an array", self.born, self._state, self._restore))

    def _state(self) -> Any:
        return self.value if self.time == self.clock.writes else STALE

    def _restore(self, state: Any) -> None:
        self.time = -1 if state is STALE else self.clock.writes
        if state is not STALE:
            self.value = state if type(state) is Tensor else state._place.read()

    def change(self, value: Tensor) -> None:
        if self.is_listed:
            raise Unsupported(
                located("this writes to an array that a loop has put in a list. Append a copy.")
            )
        for twin, site in self.twins.items():
            if twin.born == OUTSIDE:
                raise _doubt(site)
            twin.watch()
            twin.time, twin.outdated_at = -1, site
        self.watch()
        self.value = value
        self.clock.writes += 1
        self.time += 1

    def current(self) -> Tensor:
        if (body := self.clock.body) and body.has_ended:
            raise leaked()
        if self.time != self.clock.writes and not self.clock.doubt:
            raise _doubt(self.outdated_at)
        if self.time != self.clock.writes:
            raise Unsupported(
                f"{self.clock.doubt}. One of the two is then written to, which leaves the other "
                f"unknown at {user_line()}. Write to the original array in its own shape, or add "
                ".copy() if you mean a copy."
            )
        return self.value


def _doubt(site: Site | None) -> Unsupported:
    if not site:
        return Unsupported(located("this array changes places with another in a rolled loop"))
    if trace := ACTIVE.get():
        trace.loops.doubted = site
    return Unsupported(
        located(
            f"after {site.line} an array is one of two, as the data decides, and one of those is "
            "written to. Add .copy() where it is given its second name."
        )
    )


@dataclass(frozen=True, eq=False)
class ViewCall:
    """The call of NumPy that gave a view. Its arrays are given by their places."""

    parent: "ArrayPlace"
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    index: int | None  # among several results


class OrPython(NamedTuple):
    """When a NumPy scalar is Python's bool, int or float instead: `functions/mixed.py`."""

    dtype: DType
    flag: Tensor


@dataclass(eq=False)
class ArrayPlace:
    """The elements of `buffer` that the steps of `path` lead to.

    `strides` are those NumPy would give, in elements, or None where they are not known.
    """

    buffer: ArrayBuffer
    path: tuple[ViewStep, ...]
    strides: tuple[Extent, ...] | None
    last: Tensor  # what was read here when the buffer held `source`
    source: Tensor
    refusal: Refusal | None = None  # why it cannot be written
    view_call: ViewCall | None = None
    tag: Tensor | None = None  # if it is one of several: the number of the one that it is
    or_python: OrPython | None = None

    @staticmethod
    def new(value: Tensor, dense: bool) -> "ArrayPlace":
        known = dense or sum(n not in (0, 1) for n in value.shape) < 2
        return ArrayPlace(
            ArrayBuffer(value), (), row_major(value.shape) if known else None, value, value
        )

    @property
    def shape(self) -> Shape:
        return self.last.shape

    @property
    def is_dense(self) -> bool:
        """Whether it is known to be C-contiguous."""
        return self.strides is not None and all(
            n == 1 or stride == dense
            for n, stride, dense in zip(
                self.shape, self.strides, row_major(self.shape), strict=True
            )
        )

    @property
    def layout_varies(self) -> bool:
        """Whether it could be dense at some sizes alone, as a transposed array of one row is."""
        return varies(*self.shape, *(self.strides or ()))

    def read(self) -> Tensor:
        if self.source is not self.buffer.current():
            self.source = self.last = self.buffer.value
            for step in self.path:
                self.last = _follow(self.last, step)
        return self.last

    def write(self, value: Tensor) -> None:
        """`value` has this place's shape and dtype."""
        if self.refusal:
            raise self.refusal[0](located(self.refusal[1]))
        if self.buffer.clock.body is not BODY.get() and BODY.get():
            raise not_writable()
        if self.buffer.clock.before_write:
            self.buffer.clock.before_write()
        bases = [self.buffer.current()]
        self.buffer.assignments += 1
        if value.size == 0:
            return
        for step in self.path[:-1]:
            bases.append(_follow(bases[-1], step))
        self.last = value
        for step, base in reversed(list(zip(self.path, bases, strict=False))):
            if isinstance(step, IndexMap):
                value = _store(base, step, value)
            elif isinstance(step, Lookup):
                value = step.put(base, value)
            else:
                value = build.reshape(value, base.shape)
        self.buffer.change(value)
        self.source = value

    def view(self, map: IndexMap, refusal: Refusal | None = None) -> "ArrayPlace":
        """Unless it has a `refusal`, the map only slices, transposes and adds axes."""
        strides = None
        if self.strides is not None:
            strides = map.after(self._addresses(self.strides)).steps[0]
        value, path = build.view(self.read(), map), self._extended(map)
        return ArrayPlace(self.buffer, path, strides, value, self.source, self.refusal or refusal)

    def look_up(self, lookup: Lookup, axes: Sequence[int]) -> "ArrayPlace":
        """It takes these axes away."""
        strides = self.strides and tuple(s for a, s in enumerate(self.strides) if a not in axes)
        value, path = lookup.take(self.read()), (*self.path, lookup)
        return ArrayPlace(self.buffer, path, strides, value, self.source, self.refusal)

    def reshape(self, shape: Shape) -> "ArrayPlace":
        """A view where NumPy gives one, and otherwise a copy."""
        value = build.reshape(self.read(), shape)
        strides: tuple[Extent, ...] | None = None
        if value.size == 0:
            strides = row_major(shape)
        elif self.strides is not None:
            addresses = reshape_map(self._addresses(self.strides), shape)
            if addresses is None and self.layout_varies:
                return self.view_or_copy(value, "NumPy's reshape")
            if addresses is None:
                return ArrayPlace.new(value, dense=True)
            strides = addresses.steps[0]
        elif reshape_map(identity_map(self.shape), shape) is None:
            return self.view_or_copy(value, "NumPy's reshape")
        return ArrayPlace(
            self.buffer, self._extended(shape), strides, value, self.source, self.refusal
        )

    def view_or_copy(self, value: Tensor, operation: str, why: str = "") -> "ArrayPlace":
        """A place that NumPy may or may not alias with this one.

        That makes no difference until one is written and the other read, which is an error.
        """
        clock = self.buffer.clock
        if not why and self.strides is None:
            why = "as the array is not known to be contiguous"
        why = why or "depending on the sizes"
        clock.doubt = located(f"{operation} could give a view or a copy, {why}")
        return ArrayPlace(
            ArrayBuffer(value, clock, clock.writes), (), None, value, value, self.refusal
        )

    def _extended(self, step: ViewStep) -> tuple[ViewStep, ...]:
        """The path with one more step. Like steps are merged, and each does something."""
        path = self.path
        match path[-1:], step:
            case [IndexMap() as inner], IndexMap() as outer if outer.may_follow(inner):
                path, step = path[:-1], outer.after(inner)
            case [tuple()], tuple():
                path = path[:-1]
        last = path[-1] if path else self.buffer.value.shape
        shape = last if isinstance(last, tuple) else last.shape
        return path if step in (shape, identity_map(shape)) else (*path, step)

    def _addresses(self, strides: Sequence[Extent]) -> IndexMap:
        return index_map(self.shape, [0], [strides])


def is_row_major(shape: Shape, strides: Sequence[Extent] | None) -> bool:
    """Whether NumPy lays out what it computes from such an array in C order."""
    if strides is None:
        return sum(n not in (0, 1) for n in shape) < 2
    moving = [abs(typical(s)) for s, n in zip(strides, shape, strict=True) if n not in (0, 1)]
    return all(outer > inner > 0 for outer, inner in pairwise(moving))


def _follow(x: Tensor, step: ViewStep) -> Tensor:
    if isinstance(step, Lookup):
        return step.take(x)
    return build.view(x, step) if isinstance(step, IndexMap) else build.reshape(x, step)


def _store(base: Tensor, map: IndexMap, value: Tensor) -> Tensor:
    """`base`, with `value` in the elements that `map` selects."""
    leaders = [map.leader(a) for a in range(base.rank)]
    extents = tuple(1 if b is None else map.shape[b] for b in leaders)
    steps = [1 if b is None else fixed(map.steps[a][b]) for a, b in enumerate(leaders)]
    rows = [[int(leader == b) for leader in leaders] for b in range(value.rank)]
    value = build.view(value, index_map(extents, [0] * value.rank, rows))
    back = [n - 1 if step < 0 else 0 for n, step in zip(extents, steps, strict=True)]
    value = build.view(value, slice_map(extents, back, [1 if s > 0 else -1 for s in steps]))
    starts = [o + step * n for o, step, n in zip(map.offsets, steps, back, strict=True)]
    stored = build.update(base, value, starts, [abs(step) for step in steps])
    if stored is not value:
        ASSIGNED.add(stored)
    return stored

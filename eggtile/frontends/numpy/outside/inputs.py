"""The arrays and numbers from outside, as the inputs of a program.

One whose values the function needs, as `np.linalg.eig(self.a)` does, cannot be an input. That shows
as a refusal, after which the function is traced again with it *pinned*: a constant, which the
script requires to be unchanged.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from eggtile.errors import Error, InvalidValue, located
from eggtile.frontends import pairs
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.allocations.array import AllocatedArray
from eggtile.frontends.numpy.allocations.memory import Allocation, AllocationView
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.heap import OUTSIDE
from eggtile.frontends.numpy.arrays.loops import LoopLessons
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import supported
from eggtile.frontends.numpy.arrays.state import Trace
from eggtile.frontends.numpy.outside.changing import Changing, Generality
from eggtile.frontends.numpy.outside.history import History
from eggtile.frontends.numpy.outside.layouts import ArrayLayout, OnDevice, layout_of
from eggtile.frontends.numpy.outside.script import Script, Variable
from eggtile.frontends.statements import needs
from eggtile.ir.dims import Polynomial, named, names
from eggtile.ir.dtypes import BOOL, DType
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import Shape, transpose_map
from eggtile.ir.sized import all_fixed, varies
from eggtile.ir.tensor import Tensor

_COPIED_BYTES = 16 << 20  # a larger pinned array is lent read-only, which a few libraries dislike


class Retrace(Error, RuntimeError):
    """An attempt has taught something that the next must know from the start."""


@dataclass
class Lessons:
    """What earlier attempts at one trace have shown, by the paths of variables."""

    pinned: set[Hashable] = field(default_factory=set)
    all_pinned: bool = False
    written: set[Hashable] = field(default_factory=set)  # which cannot be pinned
    aliases: dict[Hashable, Hashable] = field(default_factory=dict)  # a later name, and the first
    stepped: set[Hashable] = field(default_factory=set)  # calls that could not be followed
    generality: Generality = field(default_factory=Generality)
    loops: LoopLessons = field(default_factory=LoopLessons)
    live_draws: bool | None = None  # see `library/draws.py`; False once that has failed
    signatures: dict[Hashable, Any] = field(default_factory=dict)  # of library steps

    def learn_aliases(self, found: dict[Hashable, Hashable]) -> None:
        if found.items() - self.aliases.items():
            self.aliases |= found
            self.written |= {*found, *found.values()}
            raise Retrace(located("the function writes to an array that it has by several names"))


@dataclass(eq=False)
class TracedInput:
    """An array or a number from outside that the program takes at each call."""

    variable: Variable
    tensor: Tensor  # with a last axis of 2, if the array is complex
    layout: ArrayLayout
    array: Array
    root: ArrayPlace  # of the tensor
    place: ArrayPlace  # of the array, as it was given
    pinnable: bool

    @property
    def is_written(self) -> bool:
        return bool(self.place.buffer.clock.writes)

    @property
    def is_complex(self) -> bool:
        return self.layout.dtype.kind == "c"

    @property
    def strides(self) -> tuple[int, ...] | None:
        """Of the tensor, if it is not dense."""
        strides = self.layout.strides
        return (*(2 * s for s in strides), 1) if strides and self.is_complex else strides


@dataclass(eq=False)
class PinnedInput:
    """An array from outside whose values the trace used, and so a constant of the program."""

    variable: Variable
    array: AllocatedArray

    @property
    def is_written(self) -> bool:
        plain = self.array._view.plain
        if plain is None or not plain.flags.writeable:
            return plain is None
        return bool(plain.tobytes() != self.variable.value.tobytes())


class Inputs:
    def __init__(
        self,
        script: Script,
        trace: Trace,
        lessons: Lessons,
        varying: Varying | None,
        on_device: OnDevice | None,
        history: History,
        takes_strides: bool,
    ) -> None:
        self._takes_strides, self.history = takes_strides, history
        self._script, self._trace, self.lessons = script, trace, lessons
        self._varying, self.on_device = varying, on_device
        self.changing = Changing(script, history, lessons.generality)
        self.all: list[TracedInput] = []
        self.pinned: list[PinnedInput] = []
        self._places: dict[Hashable, ArrayPlace] = {}
        self._converted: dict[tuple[Variable, DType], Array] = {}
        self._names: set[str] = set()

    def is_pinned(self, variable: Variable) -> bool:
        lessons, path = self.lessons, variable.path
        asked = lessons.all_pinned or path in lessons.pinned or path in lessons.generality.fixed
        return asked and path not in lessons.written

    def traced(self, variable: Variable, pinnable: bool) -> Array:
        """The traced array for an array or a number."""
        value = variable.value
        scalar = isinstance(value, float | complex | bool | np.generic)
        layout = layout_of(np.array(value) if scalar else value, self.on_device)
        assert layout is not None
        shape = layout.shape
        if self._varying and variable.argument and not scalar:
            shape = self._varying.shape(variable.label, all_fixed(shape))
        elif not self._varying:
            shape = self.changing.shape(variable, all_fixed(shape))
        if self._takes_strides and not varies(*shape):  # or else its strides would vary too
            layout = layout.as_it_lies(value)
        return self._input(variable, layout, shape, scalar, pinnable)

    def converted(self, variable: Variable, dtype: DType) -> Array:
        """A Python int, as a scalar of this dtype."""
        if (variable, dtype) not in self._converted:
            layout = ArrayLayout(dtype, (), ())
            self._converted[variable, dtype] = self._input(variable, layout, (), True, True)
        return self._converted[variable, dtype]

    def bind(self, size: Polynomial) -> None:
        """A call reads names from shapes, so one that is an int's gets an input of no elements."""
        for name, source in zip(
            sorted(names(size)), self.changing.sources(size) or (), strict=True
        ):
            if not any(named(name) in x.tensor.shape for x in self.all):
                empty = self._script.step("{}(({}, 0), {})", np.empty, source, BOOL, label=name)
                layout = ArrayLayout(BOOL, empty.value.shape, (0, 1))
                self._input(empty, layout, (named(name), 0), scalar=False, pinnable=False)

    def _input(
        self, variable: Variable, layout: ArrayLayout, shape: Shape, scalar: bool, pinnable: bool
    ) -> Array:
        tensor, x = pairs.input_(
            self._name(variable, layout), layout.in_memory(shape), supported(layout.dtype)
        )
        place = root = ArrayPlace.new(x, dense=True) if scalar else self._place(variable, x)
        place.buffer.born = OUTSIDE
        if layout.order is None or layout.strides:
            place.strides = None
        if layout.order and layout.is_permuted:
            place = place.view(transpose_map(x.shape, np.argsort(layout.order).tolist()))
        array = Array(place, scalar, weak=scalar and not isinstance(variable.value, np.generic))
        self.all.append(
            TracedInput(
                variable, tensor, layout._replace(shape=shape), array, root, place, pinnable
            )
        )
        return array

    def pin(self, variable: Variable, guarded: bool) -> AllocatedArray:
        """An array with its values. It is a copy, so that the function cannot write to it."""
        value = self._script.require_value(variable) if guarded else variable.value
        plain = (
            np.array(value, order="K") if value.nbytes <= _COPIED_BYTES else value.view(np.ndarray)
        )
        plain.flags.writeable = plain.flags.owndata and value.flags.writeable
        array = AllocatedArray(AllocationView(plain, Allocation(self._trace, plain, OUTSIDE)))
        self.pinned.append(PinnedInput(variable, array))
        return array

    def learn(self, suspects: Iterable[Tensor]) -> bool:
        """After a failed attempt, with the operands of what was refused. Whether that points at
        something to do otherwise."""
        lessons = self.lessons
        written = {x.variable.path for x in self.all if x.is_written}
        if unpinned := {x.variable.path for x in self.pinned if x.is_written} - lessons.written:
            lessons.written |= unpinned
            return True
        lessons.written |= written
        free = {x.tensor: x.variable.path for x in self.all if x.pinnable}
        free = {t: path for t, path in free.items() if path not in lessons.written}
        inputs = {x.tensor for x in self.all}
        found: set[Hashable] = set()
        for suspect in suspects:
            used = inputs.intersection(postorder([suspect], needs))
            if used <= free.keys():
                found |= {free[t] for t in used}
        lessons.pinned |= found
        return bool(found)

    def pin_all(self) -> bool:
        """Whether that is news."""
        again, self.lessons.all_pinned = not self.lessons.all_pinned, True
        return again

    def scalars_behind(self, suspects: Iterable[Any]) -> set[Hashable]:
        """The paths of those from which some operand is computed, with no array."""
        inputs = {x.tensor: x for x in self.all}
        found: set[Hashable] = set()
        for suspect in suspects:
            tensors = postorder([suspect._place.last], lambda t: t.args)
            used = [inputs[t] for t in tensors if t in inputs]
            if all(x.array._scalar for x in used):
                found |= {x.variable.path for x in used}
        return found

    def _name(self, variable: Variable, layout: ArrayLayout) -> str:
        name = f"{variable.label}.transposed" if layout.is_permuted else variable.label
        if name in self._names:
            name = f"{name}'{len(self._names)}"
        self._names.add(name)
        return name

    def _place(self, variable: Variable, x: Tensor) -> ArrayPlace:
        first = self.lessons.aliases.get(variable.path, variable.path)
        place = self._places.setdefault(first, ArrayPlace.new(x, dense=True))
        if place.shape != x.shape:
            raise InvalidValue(
                located(
                    f"{variable.label!r} is passed twice and written, so dims must name its "
                    "axes alike"
                )
            )
        return place

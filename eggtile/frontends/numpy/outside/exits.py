"""The end of a script: it builds what leaves the function, and makes the function's effects.

Objects keep their identities and arrays their aliasing. What came from outside is that very object,
what leaves twice is built once, and a view is taken again, by NumPy, of the array that it views.
"""

import enum
import functools
import types
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends.constants import is_constant
from eggtile.frontends.numpy.allocations.array import AllocatedArray
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.heap import OUTSIDE
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.arrays.proxies import Choice, Shell, Spread, is_shell, leaves, model_of
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.outside.classes import ABSENT, is_plain_class
from eggtile.frontends.numpy.outside.containers import CONTAINERS, refill
from eggtile.frontends.numpy.outside.inputs import TracedInput
from eggtile.frontends.numpy.outside.layouts import ARRAYS
from eggtile.frontends.numpy.outside.reading import VALUES, is_fixed
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.trees import fields, is_record
from eggtile.frontends.numpy.outside.world import World
from eggtile.ir import build
from eggtile.ir.dims import greatest
from eggtile.ir.indexmap import transpose_map
from eggtile.ir.limits import MAX_NESTING, too_deep
from eggtile.ir.sized import dim_of, typical
from eggtile.ir.tensor import Tensor
from eggtile.process import interrupts


def write_exits(world: World, returned: Any, written: Sequence[TracedInput] = ()) -> list[Tensor]:
    """Complete the script. Gives the outputs that it needs, which those for `written` follow."""
    values = _ValueNames(world)
    reports, effects = (
        [values.call(e.function, e.args, e.kwargs) for e in calls]
        for calls in (world.reports, world.effects)
    )
    result = values.name(returned)
    values.fill()
    arrays = _ArrayNames(world, values)
    made = [*arrays.lines, *values.lines]
    if reports:
        world.script.after += [*made, *reports]
    if not world.inputs.on_device:  # a GPU's program writes to the arrays itself
        # NumPy skips the copy if the output is that very memory, as a donated one mostly is.
        for k, x in enumerate(written, len(arrays.outputs)):
            order = f".transpose({x.layout.order})" if x.layout.is_permuted else ""
            world.script.after.append(f"{x.variable}{order}[...] = outputs[{k}]")
    if written or not reports:  # after the writes, as NumPy's reshape may give a copy
        world.script.after += made
    world.script.after += effects
    if written:
        held, raise_held = map(values.constant, (interrupts.HELD, interrupts.raise_held))
        world.script.after.append(f"if {held}: {raise_held}()")
    world.script.after.append(f"return {result}")
    return arrays.outputs


class _ValueNames:
    """Names for values. Those of arrays are left for `_ArrayNames` to define."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.lines: list[str] = []
        self.arrays: dict[str, Any] = {}
        self._names: dict[int, tuple[str, Any]] = {}
        self._unfilled: deque[Callable[[], None]] = deque()  # so that cycles and long chains do

    def constant(self, value: Any) -> str:
        return self._world.script.constant(value).name

    def call(self, function: Any, args: Any, kwargs: Any, name: Any = None) -> str:
        name = name or self.name
        callee = function.name if type(function) is Variable else self.constant(function)
        named = [f"**{{{self.constant(key)}: {name(x)}}}" for key, x in kwargs.items()]
        return f"{callee}({', '.join([*map(name, args), *named])})"

    def name(self, value: Any, depth: int = 0) -> str:
        kind = type(value)
        if origin := value if kind is Variable else self._world.origin(value):
            return origin.name
        if id(value) in self._names:
            return self._names[id(value)][0]
        if _is_constant(value) or (self._world.mode == "inline" and issubclass(kind, Array)):
            return self.constant(value)
        if depth > MAX_NESTING:
            raise too_deep()
        name = f"r{len(self._names)}"
        self._names[id(value)] = name, value
        if issubclass(kind, Array | AllocatedArray | np.ndarray):
            self.arrays[name] = value
        else:
            text = self._new(value, name, functools.partial(self.name, depth=depth + 1))
            self.lines.append(f"{name} = {text}")
        return name

    def fill(self) -> None:
        while self._unfilled:
            self._unfilled.popleft()()

    def _new(self, value: Any, name: str, inner: Callable[[Any], str]) -> str:
        """An expression that makes it. What is mutable is filled later."""
        if issubclass(type(value), Choice):
            return f"{inner(tuple(value._options))}[{inner(value._way)}]"
        kind = value.__class__
        if issubclass(kind, tuple | frozenset):
            items = "".join(f"{inner(x)}, " for x in value)
            if type(value).__dictoffset__:  # as SciPy's results have
                self._fill_later(name, vars(value), {})
            base = "tuple" if issubclass(kind, tuple) else "frozenset"
            return f"({items})" if kind is tuple else f"{base}.__new__({inner(kind)}, ({items}))"
        if kind is slice:
            return self.call(slice, (value.start, value.stop, value.step), {}, inner)
        if kind is types.MethodType:
            return self.call(kind, (value.__func__, value.__self__), {}, inner)
        if kind is functools.partial:
            return self.call(kind, (value.func, *value.args), value.keywords, inner)
        if is_shell(value):
            model = model_of(value)
            self._fill_later(name, model.dict, model.fields)
        elif issubclass(kind, CONTAINERS) and is_plain_class(kind, *CONTAINERS):
            return self._container(value, name, inner)
        elif is_record(value):
            self._fill_later(name, None, fields(value))
        else:
            raise Unsupported(
                located(
                    f"the function returns or keeps a new {kind.__name__}, which cannot be made "
                    "again at each call. Make it outside the jitted function."
                )
            )
        maker = types.SimpleNamespace if issubclass(kind, types.SimpleNamespace) else object
        return self.call(maker.__new__, (kind,), {})

    def _container(self, value: Any, name: str, inner: Callable[[Any], str]) -> str:
        base = next(base for base in CONTAINERS if isinstance(value, base))

        def fill() -> None:
            if issubclass(base, dict):
                items = ", ".join(f"({self.name(k)}, {self.name(x)})" for k, x in base.items(value))
            else:
                items = ", ".join(map(self._items, base.__iter__(value)))
            self.lines.append(f"{self.constant(refill)}({name}, {self.constant(base)}, [{items}])")

        self._unfilled.append(fill)
        entries = vars(value) if type(value).__dictoffset__ else None
        if entries is value:  # its attributes are its items
            self._fill_later(name, None, {"__dict__": value})
        else:
            self._fill_later(name, entries, {})
        settings: tuple[Any, ...] = ()
        if base is defaultdict:
            settings = (value.default_factory,)
        elif base is deque:
            settings = ((), value.maxlen)
        return self.call(_empty, (type(value), base, *settings), {}, inner)

    def _items(self, item: Any) -> str:
        if not issubclass(type(item), Spread):
            return self.name(item)
        function, *args = item._call()
        is_lent = any(x.place.buffer.is_listed for x in self._world.inputs.all)
        if is_lent and any(x.ndim > 1 for x in args) and self._world.mode == "call":
            raise _needs_copy(located("a rolled loop fills a list with the whole or a view"))
        return f"*{self.call(function, args, {})}"

    def _fill_later(self, name: str, entries: Any, slots: dict[str, Any]) -> None:
        def fill() -> None:
            for key, value in (entries or {}).items():
                entry = f"object.__getattribute__({name}, '__dict__')[{self.constant(key)}]"
                self.lines.append(f"{entry} = {self.name(value)}")
            for key, value in slots.items():
                if value is not ABSENT:
                    parts = name, self.constant(key), self.name(value)
                    self.lines.append(f"object.__setattr__({', '.join(parts)})")

        self._unfilled.append(fill)


def _needs_copy(what: str) -> Unsupported:
    return Unsupported(
        f"{what} of an array from outside, and that leaves the function. Take a .copy() of it."
    )


def _empty(kind: Any, base: Any, *settings: Any) -> Any:
    container = base.__new__(kind)
    base.__init__(container, *settings)
    return container


def _is_constant(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, Shell) or kind.__module__.startswith("eggtile.frontends"):
        return False
    if kind is types.FunctionType and is_followed(value.__code__):
        return False
    return issubclass(kind, VALUES | type | enum.Enum) or is_fixed(value)


class _ArrayNames:
    """Defines the names of the arrays that leave."""

    def __init__(self, world: World, values: _ValueNames) -> None:
        self._world, self._values = world, values
        self.lines: list[str] = []
        self.outputs: list[Tensor] = []
        self._names: dict[ArrayPlace, str] = {}
        inputs = world.inputs
        self._given = {x.place: x.variable for x in inputs.all if type(x.variable.value) in ARRAYS}
        self._on_host = all(x.array._scalar or x.place in self._given for x in inputs.all)
        self._pinned = {x.array._view: x.variable for x in inputs.pinned}
        views = Counter(
            x._view.allocation for x in values.arrays.values() if type(x) is AllocatedArray
        )
        arrays = {name: self._operand(x, views) for name, x in values.arrays.items()}
        self._sharers = Counter(
            id(x._place.buffer.clock) for x in arrays.values() if isinstance(x, Array)
        )
        for name, x in arrays.items():
            self.lines.append(f"{name} = {self._expression(x)}")

    def _operand(self, x: Any, views: Counter[Any]) -> Any:
        """An array that the function made stays plain unless another may share its memory."""
        if type(x) is not AllocatedArray:
            return x
        first = x._view.first or x._view
        if x._view.plain is None or self._world.mode == "inline":
            return x._operand()
        if first not in self._pinned and first.traced is None and views[first.allocation] == 1:
            return x._operand()
        traced = x._source()
        if first in self._pinned:
            self._given[first.lent()._place] = self._pinned[first]
        return traced

    def _expression(self, x: Any) -> str:
        if origin := self._world.origin(x):
            return origin.name
        if type(x) in (tuple, list):
            return f"{type(x).__name__}(({''.join(f'{self._expression(i)}, ' for i in x)}))"
        if type(x) is slice:
            return f"slice(*{self._expression((x.start, x.stop, x.step))})"
        if isinstance(x, np.ndarray):
            if x.dtype.hasobject:
                raise Unsupported(located("an array of objects cannot leave a jitted function"))
            if is_constant(x):
                return self._values.constant(x)
            return f"{self._values.constant(x.copy('K'))}.copy('K')"
        if type(x) is ArrayPlace:
            return self._name(x)
        if not isinstance(x, Array) or self._world.mode == "inline":
            return self._values.constant(x)
        if x._scalar:
            return self._output(read(x)) + (".item()" if x._weak else "[()]")
        return self._name(x._place)

    def _name(self, place: ArrayPlace) -> str:
        place.read()  # which raises if it is in doubt
        chain = [place]
        while chain[-1] not in self._names and chain[-1] not in self._given and chain[-1].view_call:
            chain.append(chain[-1].view_call.parent)
        root = chain[-1]
        if root in self._given:
            self._names[root] = self._given[root].name
        elif root not in self._names:
            borrowed = root.refusal and root.refusal[0] is Unsupported
            if borrowed and self._world.inputs.changing.generality.operands:
                raise Unsupported(located("a view of a constant array leaves the function"))
            # NumPy cannot take the views of an array on a GPU.
            outside = self._outside(root)
            if (self._sharers[id(place.buffer.clock)] < 2 and not outside) or not self._on_host:
                chain = [root := place]
            new = self._new(root)
            if outside and root.tag and self._on_host:
                listed = ", ".join(f"{tag}: {self._name(x)}" for tag, x in outside.items())
                new = f"{{{listed}}}.get({self._output(root.tag)}.item(), {new})"
            self._define(root, new)
        for view in reversed(chain[:-1]):
            view_call = view.view_call
            assert view_call
            text = self._values.call(
                view_call.function, view_call.args, view_call.kwargs, self._expression
            )
            self._define(view, text if view_call.index is None else f"{text}[{view_call.index}]")
        return self._names[place]

    def _outside(self, place: ArrayPlace) -> dict[int, ArrayPlace]:
        """By their tags, the arrays from outside that it may be, and the fixed views of them."""
        tagged = current().loops.tagged.items() if place.tag else ()
        twins = [(tag, x) for x, tag in tagged if x.buffer in place.buffer.twins]
        for _, x in twins:
            if x.buffer.born == OUTSIDE and not self._is_given(x) and self._world.mode == "call":
                current().loops.doubted = site = place.buffer.twins[x.buffer]
                raise _needs_copy(f"{site.line}: the data picks a view")
        return {tag: x for tag, x in twins if self._is_given(x)}

    def _is_given(self, place: ArrayPlace) -> bool:
        while place not in self._given and (call := place.view_call):
            if any(issubclass(type(x), Array) for x in leaves((call.args, call.kwargs))):
                return False
            place = call.parent
        return place in self._given

    def _new(self, place: ArrayPlace) -> str:
        """An output, whose axes lie in NumPy's order where tracing knows that."""
        value, strides = place.read(), place.strides
        if self._on_host and strides and not place.is_dense:
            order = sorted(range(value.rank), key=lambda axis: -typical(strides[axis]))
            if (ordered := place.view(transpose_map(value.shape, order))).is_dense:
                return f"{self._output(ordered.read())}.transpose({np.argsort(order).tolist()})"
        return self._output(value)

    def _define(self, place: ArrayPlace, text: str) -> None:
        self._names[place] = f"a{len(self._names)}"
        self.lines.append(f"{self._names[place]} = {text}")

    def _output(self, value: Tensor) -> str:
        """One whose shape the data decides is the start of an output of its greatest shape."""
        room = tuple(greatest(dim_of(n)) for n in value.shape)
        if room == value.shape or None in room or not self._on_host:
            self.outputs.append(value)
            return f"outputs[{len(self.outputs) - 1}]"
        zeros = build.full(tuple(n or 0 for n in room), 0, value.dtype)
        whole = self._output(build.update(zeros, value, [0] * value.rank))
        stops = (f":{self._output(build.size(n))}" for n in value.shape)
        return f"{whole}[{', '.join(stops)}].copy()"

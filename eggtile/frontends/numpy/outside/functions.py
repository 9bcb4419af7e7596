"""Stand-ins for functions. One runs as a copy, on stand-ins for its variables and defaults."""

import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from eggtile.frontends.numpy.arrays.heap import OUTSIDE, UNBOUND, Slot, cell_slot
from eggtile.frontends.numpy.arrays.operands import apparent_type
from eggtile.frontends.numpy.arrays.state import current
from eggtile.frontends.numpy.outside.classes import ABSENT
from eggtile.frontends.numpy.outside.estimators import or_as_step
from eggtile.frontends.numpy.outside.objects import ObjectModel
from eggtile.frontends.numpy.outside.script import Variable
from eggtile.frontends.numpy.outside.world import World

# What `import` and `class` look for among the globals.
_OF_A_MODULE = ("__name__", "__package__", "__spec__", "__builtins__")


class Namespace:
    """The globals of a module: a real dict, into which each name is read before it is needed."""

    def __init__(self, world: World, variable: Variable) -> None:
        self._world, self._variable = world, variable
        self.names = {name: variable.value[name] for name in _OF_A_MODULE if name in variable.value}
        self._before: dict[str, Any] = dict(self.names)  # ABSENT where it lacked the name
        self._found: dict[str, Variable] = {}
        world.endings.append(self._write_back)

    def load(self, name: str) -> Any:
        if name not in self._before and name not in self.names:
            script = self._world.script
            self._before[name] = ABSENT
            if name in self._variable.value:
                found = self._found[name] = script.item(self._variable, name)
                self.names[name] = self._before[name] = self._world.read(found)
            else:
                script.require("{} not in {}", name, self._variable)
        return self.names.get(name, ABSENT)

    def watch(self, name: str) -> None:
        """Of a variable that the function may assign to."""

        def put(value: Any) -> None:
            self.names[name] = value
            if value is UNBOUND:
                del self.names[name]

        def slot() -> Slot:
            self.load(name)
            return Slot(f"`{name}`", OUTSIDE, lambda: self.names.get(name, UNBOUND), put)

        current().heap.always_watch((id(self), name), slot)

    def _write_back(self) -> None:
        for name in [*self._before, *(n for n in self.names if n not in self._before)]:
            value = self.names.get(name, ABSENT)
            if value is self._before.get(name, ABSENT) or name == "__warningregistry__":
                continue
            self._world.replacing(self._found.get(name))
            if value is ABSENT:
                self._world.later(dict.__delitem__, self._variable, name)
            else:
                self._world.later(dict.__setitem__, self._variable, name, value)


def namespace(world: World, variable: Variable) -> Namespace:
    found: Namespace = world.once(variable, lambda: Namespace(world, variable), "globals")
    return found


def _cell(world: World, variable: Variable) -> types.CellType:
    try:
        found = world.script.attribute(variable, "cell_contents")
    except ValueError:  # it is empty
        found = None
    if found:
        found.label = variable.label
    cell = types.CellType()

    def write_back() -> None:
        if (value := _contents(cell)) is not before:
            world.replacing(found)
            if value is ABSENT:
                world.later(delattr, variable, "cell_contents")
            else:
                world.later(setattr, variable, "cell_contents", value)

    if (before := world.read(found) if found else ABSENT) is not ABSENT:
        cell.cell_contents = before
    world.endings.append(write_back)
    slot = functools.partial(cell_slot, f"`{variable.label}`", OUTSIDE, cell)
    current().heap.always_watch(id(cell), slot)
    return cell


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


@functools.lru_cache(1024)
def _global_names(code: types.CodeType, instructions: tuple[str, ...]) -> tuple[str, ...]:

    def names(code: types.CodeType) -> Iterator[str]:
        for instruction in dis.get_instructions(code):
            if instruction.opname in instructions:
                yield instruction.argval
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield from names(constant)

    return tuple(dict.fromkeys(names(code)))


_READING = ("LOAD_GLOBAL", "LOAD_NAME", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_ASSIGNING = ("STORE_GLOBAL", "DELETE_GLOBAL")


class Transparent:
    """A wrapper that a traced function calls straight through: a jitted function."""

    __slots__ = ()
    _fn: Callable[..., Any]


class Callee(ObjectModel):
    """An object whose call is made by `make`'s function. That is asked for at the first call."""

    def __init__(self, world: World, variable: Variable, make: Callable[[], Any]) -> None:
        super().__init__(world, type(variable.value), variable)
        self.function = functools.cache(make)

    def special(self, name: str) -> Any:
        if name == "__call__":
            return self.function()
        if name == "__get__":
            return lambda owner, cls=None: (
                self.shell if owner is None else types.MethodType(self.shell, owner)
            )
        return super().special(name)

    def getattr(self, name: str) -> Any:
        if name == "__deepcopy__":
            return lambda memo: self.shell
        return self.special(name) if name in ("__get__", "__call__") else super().getattr(name)


def copied(world: World, variable: Variable) -> Any:
    """The function as it is to be run."""
    script, function = world.script, variable.value
    code = function.__code__  # an unpickled function has an equal one
    script.require("{0} is {1} or {0} == {1}", script.attribute(variable, "__code__"), code)
    entries = script.attribute(variable, "__globals__")
    entries.label = ""
    names = namespace(world, entries)
    for name in _global_names(code, _READING):
        names.load(name)
    for name in _global_names(code, _ASSIGNING):
        names.watch(name)
    cells = []
    for i, name in enumerate(code.co_freevars):
        cell = script.step("{}.__closure__[{}]", variable, i, label=name)
        cells.append(world.once(cell, functools.partial(_cell, world, cell)))
    defaults = world.read(script.attribute(variable, "__defaults__"))
    made = types.FunctionType(code, names.names, function.__name__, defaults, tuple(cells))
    if code.co_kwonlyargcount:
        made.__kwdefaults__ = dict(world.read(script.attribute(variable, "__kwdefaults__")) or {})
    made.__qualname__ = function.__qualname__
    return or_as_step(world, function, world.rewrite(made))


def decorated(world: World, variable: Variable) -> Any:
    """A library's wrapper, such as np.errstate's, around the stand-in of the user's function."""
    script, function = world.script, variable.value
    script.require_identity(script.attribute(variable, "__code__"))
    if hasattr(function, "registry"):  # functools.singledispatch

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            chosen = script.step("{}.dispatch({})", variable, apparent_type(args[0]))
            return world.follow(world.read(chosen))(*args, **kwargs)

        return dispatch
    cells = list(function.__closure__ or ())
    for i, cell in enumerate(cells):
        found = script.step("{}.__closure__[{}].cell_contents", variable, i)
        if found.value is function.__wrapped__:
            cells[i] = types.CellType(world.follow(world.read(found)))
        elif _contents(cell) is not function:
            script.require_identity(found)
    made = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, tuple(cells)
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return made

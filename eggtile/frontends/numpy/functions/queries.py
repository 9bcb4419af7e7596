"""What library code asks about an array apart from its values: its type, memory and device."""

from typing import Any, NoReturn

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, UnsupportedAttribute, located
from eggtile.frontends.numpy.arrays.array import Array, suspect_among
from eggtile.frontends.numpy.arrays.heap import OUTSIDE
from eggtile.frontends.numpy.arrays.operands import implements, specimen
from eggtile.frontends.numpy.arrays.state import ACTIVE


def check_device(device: Any) -> None:
    """The program's target decides where it runs, so there is only NumPy's one device."""
    if device not in (None, "cpu"):
        raise InvalidValue(located(f"the only device is 'cpu', not {device!r}. Use target=."))


def _specimens(values: tuple[Any, ...]) -> list[Any]:
    return [specimen(x) if isinstance(x, Array) else x for x in values]


implements(np.can_cast)(lambda *args, **kwargs: np.can_cast(*_specimens(args), **kwargs))
implements(np.common_type)(lambda *arrays: np.common_type(*_specimens(arrays)))
implements(np.iterable)(lambda y: not isinstance(y, Array) or y.ndim > 0)


@implements(np.ndarray.to_device)
def to_device(a: Array, device: Any, /, *, stream: Any = None) -> Array:
    check_device(device)
    if stream is not None:
        raise InvalidValue(located("to_device takes no stream"))
    return a


@implements(np.from_dlpack)
def from_dlpack(x: Array, /, *, device: Any = None, copy: bool | None = None) -> Any:
    check_device(device)
    return x.copy("K") if copy else x[...]


@implements(np.ndarray.__dlpack__)
def _dlpack(a: Array, /, **kwargs: Any) -> NoReturn:
    a._refuse("handing it to another library", "Return it, and do that outside.")


def _given(x: Array) -> list[Any]:
    """The inputs of the jitted function in whose memory it may lie."""
    trace, buffer = ACTIVE.get(), x._place.buffer
    clocks = [each.clock for each in (buffer, *buffer.twins)]
    inputs = trace.world.inputs.all if trace else ()
    return [i for i in inputs if any(i.place.buffer.clock is clock for clock in clocks)]


def _asked(template: str, *inputs: Any) -> bool:
    """Of the real arrays. The answer selects a trace."""
    trace = ACTIVE.get()
    assert trace
    return bool(trace.world.script.holds(template, *(x.variable for x in inputs)))


@implements(np.may_share_memory, np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    ours = [x for x in (a, b) if isinstance(x, Array)]
    if any(x._scalar or 0 in x._shape for x in ours):
        return False
    buffers = [x._place.buffer for x in ours]
    if len(ours) == 2 and buffers[0] is buffers[1]:
        first, second = (x._place.path for x in ours)
        if first == second or not (first and second):
            return True
    is_apart = len(ours) == 1 or buffers[0].clock is not buffers[1].clock
    is_own = (x._place.buffer.born != OUTSIDE and not x._place.refusal for x in ours)
    if is_apart and not any(buffer.twins for buffer in buffers) and any(is_own):
        return False
    suspect_among(ours)
    raise Unsupported(located("tracing cannot tell whether these share memory. Take a .copy()."))


@implements(np.ndarray.flags)
class Flags:
    """Tracing does not keep NumPy's layouts, so there is only the one flag."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        x = self._array
        if x._scalar or x._place.refusal:
            return False
        given = [i for i in _given(x) if isinstance(i.variable.value, np.ndarray)]
        answers = {_asked("{}.flags.writeable", i) for i in given}
        if False in answers and x._place.buffer is not given[0].place.buffer:  # it may be a copy
            self.__getattr__("writeable")
        return False not in answers

    def __getitem__(self, name: str) -> Any:
        return getattr(self, {"W": "writeable"}.get(name, name.lower()))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        suspect_among([self._array])
        raise UnsupportedAttribute(
            located(f"tracing does not know `flags.{name}`. Use np.ascontiguousarray or .copy().")
        )

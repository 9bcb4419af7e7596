"""Tracing through SciPy's Python, so that `stats.zscore` and its kin are fused like other code.

SciPy tests its data at every turn, to warn, to raise, or to treat a NaN by itself. Only the usual
way is traced, and the program calls the real function if a test goes the other:

    if not isnan(max(x)) and not any(spread < eps):
        result = mean(centred**3) / mean(centred**2) ** 1.5
    else:
        result = scipy.stats.skew(x)    # a library step

If even the usual way cannot be traced, there is only the library step.

SciPy is trusted, so unlike the user's code it runs on its own globals, and none of it is guarded.
"""

import functools
import gc
import sys
import traceback
import types
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from eggtile.errors import Error, Unsupported, refusals
from eggtile.frontends.control import branched
from eggtile.frontends.numpy.allocations.array import AllocatedArray
from eggtile.frontends.numpy.allocations.routing import holds_traced
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.detours import detour_if
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import apparent_type, read
from eggtile.frontends.numpy.arrays.proxies import Choice, is_shell, leaves, opened, operands
from eggtile.frontends.numpy.arrays.state import current, is_followed
from eggtile.frontends.numpy.control import folds, sequences
from eggtile.frontends.numpy.following import attributes, rewriting
from eggtile.frontends.numpy.following.guesses import usually
from eggtile.frontends.numpy.functions.compatibility import helper
from eggtile.frontends.numpy.functions.special import composition
from eggtile.frontends.numpy.library.draws import is_generator
from eggtile.frontends.numpy.library.naming import label_of, name_of, ufunc_behind
from eggtile.frontends.numpy.library.objects import LibraryObject
from eggtile.frontends.numpy.outside.packages import is_python, module_of, package_of
from eggtile.frontends.numpy.outside.trees import fields, is_record, map_result
from eggtile.frontends.requirements import gathering
from eggtile.frontends.statements import RECORDER, at_hand
from eggtile.ir import build
from eggtile.ir.dtypes import BOOL
from eggtile.ir.tensor import Tensor

# Those that are mostly NumPy. The others soon come to compiled code.
_TRACED = (
    "scipy.stats", "scipy.integrate", "scipy.special", "scipy.spatial.distance", "scipy.cluster.vq",
    "scipy._lib",
)  # fmt: skip
_MOST_OPERATIONS = 1000  # after which compiling would cost more than it is likely to save
_MOST_RUNS = 6
_MOST_TRIPS = 4  # of a loop that tests the data, and so may never end
_CONSTANTS = (str, types.NoneType, np.dtype, types.ModuleType)
_NUMBERS = (bool, int, float, complex)
# No loop is rolled, since a test inside one could not be made before it.
_AS_THEY_ARE = {*map(id, (*sequences.SUBSTITUTES, *folds.substitutes({min: min, max: max})))}


class _Unusual(BaseException):
    """The way that was guessed is not the usual one. No `except` of SciPy's is to catch this."""


def is_traced_through(function: Any) -> bool:
    """A function, or a method of a result that holds traced values."""
    if type(function) is types.MethodType:
        return holds_traced(_contents([function.__self__])) and is_traced_through(function.__func__)
    is_ours = type(function) is types.FunctionType and str(function.__module__).startswith(_TRACED)
    return is_ours and not composition(function)


def call(
    hooks: rewriting.Hooks, as_step: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """`hooks` are those for the user's code, and `as_step` takes the function's arguments."""
    given = [*_contents(leaves(opened((getattr(function, "__self__", None), args, kwargs))))]
    if current().guessing or not holds_traced(given) or not all(map(_is_data, given)):
        return as_step(*args, **kwargs)
    answers: list[bool] = []
    step, stated = functools.partial(as_step, *args, **kwargs), at_hand().stated
    count = len(stated)
    for _ in range(_MOST_RUNS):
        run = Run(answers)
        try:
            with run.trial(given):
                named = dict(zip(kwargs, _protected([*kwargs.values()]), strict=True))
                result = _hooks(hooks).callee(function)(*_protected(args), **named)
        except (_Unusual, Exception) as error:
            if isinstance(error, Error) or len(run.answers) <= len(answers):
                break
            answers = [*run.answers[:-1], not run.answers[-1]]
        else:
            with suppress(_Unusual):
                return _either(run.holds, result, step, function.__name__)
            del stated[count:]
            break
    return step()


def _contents(values: Iterable[Any]) -> Iterator[Any]:
    """Each, and the attributes of those that are SciPy's objects."""
    for x in values:
        yield x
        if package_of(type(x)) == "scipy" and is_python(type(x)):
            yield from leaves(gc.get_referents(x))


def _is_data(x: Any) -> bool:
    is_code = callable(x) and not isinstance(x, type)
    return not (is_shell(x) or issubclass(type(x), Choice) or is_code or is_generator(x))


class Run:
    """One way through a function. Its first tests get the `answers`, and the others a guess."""

    def __init__(self, answers: Sequence[bool]) -> None:
        self._given, self._recorder = answers, at_hand()
        self._guard = self._recorder.guard
        self._known: dict[Tensor, bool] = {}
        self._visits = Counter[Hashable]()  # by the whole stack
        self.answers: list[bool] = []
        self.holds: Tensor | None = None  # whether a call goes this way
        self.made: list[Any] = []  # SciPy's objects that may hold traced values

    def guess(self, value: Array) -> bool:
        condition = read(value, BOOL)
        if condition.size != 1 or RECORDER.get() is not self._recorder:
            _give_up()
        condition, count = build.reshape(condition, ()), len(self.answers)
        if condition not in self._known:
            frames = traceback.walk_stack(sys._getframe())
            self._visits[place := tuple((frame.f_code, frame.f_lasti) for frame, _ in frames)] += 1
            if self._visits[place] > _MOST_TRIPS:
                _give_up()
            answer = self._given[count] if count < len(self._given) else usually(condition)
            self._known[condition] = answer
            self.answers.append(answer)
            self.holds = _both(self.holds, condition if answer else build.map_("invert", condition))
            self._recorder.guard = _both(self._guard, self.holds)
        return self._known[condition]

    @contextmanager
    def trial(self, arguments: Sequence[Any]) -> Iterator[None]:
        """If it fails, it leaves no mark."""
        trace, recorder = current(), self._recorder
        lists: list[list[Any]] = [recorder.stated, trace.suspects]
        lengths, raised, operations = [*map(len, lists)], len(trace.raised), trace.operations
        with ExitStack() as stack:

            def assign(owner: Any, name: str, value: Any) -> None:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            assign(trace, "guessing", self)
            assign(trace, "budget", min(trace.budget, operations + _MOST_OPERATIONS))
            assign(recorder, "guard", self._guard)
            for x in operands(list(arguments)):
                if isinstance(x, Array):
                    assign(x._place.buffer.clock, "before_write", _give_up)
            try:
                with refusals() as refused, gathering():
                    yield
                    if refused:
                        raise refused[0]
            except BaseException:
                for items, length in zip(lists, lengths, strict=True):
                    del items[length:]
                trace.operations = operations
                raise
            finally:
                del trace.raised[raised:]


def _give_up(*args: Any, **kwargs: Any) -> NoReturn:
    raise Unsupported("this is left to SciPy")


def _warn(*args: Any, **kwargs: Any) -> NoReturn:
    raise _Unusual


def _both(a: Tensor | None, b: Tensor) -> Tensor:
    return b if a is None else build.map_("bitwise_and", a, b)


def _protected(args: Sequence[Any]) -> list[Any]:
    """With copies of the plain arrays, which a run that is given up must not have changed."""
    plain = (np.ndarray, AllocatedArray)
    return [x.copy("K") if type(x) in plain and not holds_traced([x]) else x for x in args]


# ---- The two ways


def _either(holds: Tensor | None, usual: Any, otherwise: Callable[[], Any], name: str) -> Any:
    """Where the library's result cannot be a step's, the call takes a detour."""
    if holds is None:
        return usual
    ours = _items(usual)
    arrays = [x for x in ours if _is_array(x)]

    def theirs() -> list[Tensor]:
        items = _items(result := otherwise())
        if type(result) is LibraryObject and is_record(usual):
            items = _items([getattr(result, name) for name in fields(usual)])
        if len(items) != len(ours) or not all(map(_are_alike, ours, items)):
            raise _Unusual
        return [read(x) for x in items if _is_array(x)]  # `branched` refuses other dtypes

    try:
        with refusals():
            chosen = iter(branched(holds, lambda: [*map(read, arrays)], theirs))
    except (Error, AttributeError):
        reason = f"scipy's {name} is compiled for ordinary data, which this is not"
        detour_if(build.map_("invert", holds), reason)
        return usual

    def merged(x: Any) -> Any:
        if not _is_array(x):
            return x
        kind, place = apparent_type(x), ArrayPlace.new(next(chosen), dense=True)
        return Array(place, scalar=kind is not np.ndarray, weak=kind in _NUMBERS)

    return map_result(merged, usual)


def _items(result: Any) -> list[Any]:
    found: list[Any] = []
    map_result(found.append, result)
    return found


def _is_array(x: Any) -> bool:
    return issubclass(apparent_type(x), (np.ndarray, np.generic, *_NUMBERS))


def _are_alike(a: Any, b: Any) -> bool:
    if _is_array(a) and _is_array(b):
        is_retyped = read(a).dtype != read(b).dtype  # as a t-test's `df` is, by a NaN
        return read(a).shape == read(b).shape and (
            is_retyped or apparent_type(a) is apparent_type(b)
        )
    return type(a) is type(b) and isinstance(a, _CONSTANTS) and bool(a == b)


# ---- SciPy's code


@functools.cache
def _hooks(users: rewriting.Hooks) -> rewriting.Hooks:
    def callee(function: Any) -> Any:
        if id(function) in _AS_THEY_ARE:
            return function
        if function is warnings.warn:
            return _warn
        owner = getattr(function, "__self__", None)
        if is_generator(owner) or module_of(function).startswith("numpy.random"):
            return _give_up
        if type(function) is functools.partial:
            return functools.partial(callee(function.func), *function.args, **function.keywords)
        if type(function) is types.MethodType and _is_scipys(function.__func__):
            return functools.partial(callee(function.__func__), owner)
        if not ufunc_behind(function) and (_is_scipys(function) or _is_private(function)):
            return functools.partial(_enter, hooks, users.callee, function)
        return users.callee(function)

    hooks = replace(
        users, callee=callee, iterated=lambda _, x: x, load=_load, store=_store, handlers=None
    )
    return hooks


def _is_scipys(function: Any) -> bool:
    """Whether it is Python that may be given traced values."""
    is_function = type(function) is types.FunctionType
    if not (is_function or (isinstance(function, type) and is_python(function))):
        return False
    if is_function and is_followed(function.__code__):
        return package_of(function) == "scipy"
    return module_of(function).startswith(_TRACED) and not composition(function)


def _is_private(function: Any) -> bool:
    """It counts on its callers' checks, so the samples that a step is tried on could hang it."""
    term = name_of(function) if package_of(function) == "scipy" else None
    return term is not None and "._" in label_of(term)


def _enter(
    hooks: rewriting.Hooks, as_usual: Any, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """What is given nothing traced runs as it is, so no cache of SciPy's gets a stand-in."""
    made, given = current().guessing.made, [*leaves((args, kwargs))]
    codes = (x.__code__ for x in (function, *given) if type(x) is types.FunctionType)
    is_given_ours = any(x is y for x in given for y in made) or any(map(is_followed, codes))
    if not (is_given_ours or holds_traced(_contents(given))):
        return as_usual(function)(*args, **kwargs)
    if not _is_scipys(function):
        _give_up()
    if ours := helper(function):  # its callbacks are SciPy's too
        return ours(*(hooks.callee(x) if callable(x) else x for x in args), **kwargs)
    if not isinstance(function, type):
        return _followed(hooks, function)(*args, **kwargs)
    new: Any = function.__new__
    instance = new(function) if new is object.__new__ else new(function, *args, **kwargs)
    made.append(instance)
    if (init := type(instance).__init__) is not object.__init__:
        hooks.callee(init)(instance, *args, **kwargs)
    return instance


def _followed(hooks: rewriting.Hooks, function: types.FunctionType) -> Callable[..., Any]:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return rewriting.rewrite(copy, hooks)


def _load(owner: Any, name: str) -> Any:
    is_module = isinstance(owner, types.ModuleType)
    return getattr(owner, name) if is_module else attributes.load(owner, name)


def _store(owner: Any, name: str, value: Any) -> None:
    """An object that may outlive the trace is not to keep a traced value."""
    if not any(owner is x for x in current().guessing.made) and holds_traced(leaves(value)):
        _give_up()
    attributes.store(owner, name, value)

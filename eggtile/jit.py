"""`jit`: a function that is traced once for each way that its calls can go, and then compiled."""

import contextlib
import copy
import functools
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, overload

import numpy as np

from eggtile.backends.choice import backend_for
from eggtile.errors import Error, InvalidType, NotForced, Unsupported, located
from eggtile.frontends import TracedFunction
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.arrays.state import ACTIVE, untraced
from eggtile.frontends.numpy.following.hooks import followed
from eggtile.frontends.numpy.outside.changing import Changing
from eggtile.frontends.numpy.outside.functions import Transparent
from eggtile.frontends.numpy.outside.history import History
from eggtile.frontends.numpy.outside.reading import AlreadyTraced
from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import inlined, trace_call
from eggtile.frontends.numpy.tracing.function import decline
from eggtile.ir.serialize import constant_values, strip_constants
from eggtile.ir.signature import Traced
from eggtile.options import Options
from eggtile.process import forks, headroom
from eggtile.program import Program, compile_traced
from eggtile.runtime.cuda.libraries import device_view
from eggtile.runtime.cuda.runner import FRESH
from eggtile.variants import narrowed

# Of the traces for one signature, which differ in what was captured:
_KEPT = 256
_KEPT_BYTES = 256 << 20  # of the arrays whose contents steered them
_SMALL_BYTES = 1 << 20  # of constants, for which a program is looked for by their values
_TRACES = 4  # in one call, if what the function reads keeps changing under it
_NAMED = 16  # programs with names that `dims` did not ask for, after which naming has not helped


@dataclass(frozen=True, slots=True)
class _CachedTrace:
    """One trace, ready to be tried on a call."""

    function: TracedFunction  # with no graph, whose constants the program has packed
    script: Callable[..., Any]
    attempt: Callable[..., Any]
    run: Callable[..., Any]


def _execute(function: TracedFunction, program: Program, inputs: list[Any]) -> Sequence[Any]:
    if function.written and function.on_device:
        fresh = [FRESH] * (len(program.outputs) - len(function.written))
        return program._launcher.run_into(inputs, [*fresh, *(inputs[i] for i in function.written)])
    return program._launcher.run(*inputs)


class _Traces:
    """What has been traced and compiled for one function. All its objects share a method's."""

    def __init__(self, options: Options, varying: Varying | None) -> None:
        self.options, self.varying = options, varying
        self.on_device = _on_device if backend_for(options.target).on_device else None
        self.latest: _CachedTrace | None = None
        self.lock = forks.lock()
        self._by_signature: dict[Hashable, tuple[_CachedTrace, ...]] = {}  # the latest first
        self._general: tuple[_CachedTrace, ...] = ()  # those that serve many signatures
        self._history = History()
        self._added = self._compiles = 0
        # A schedule that was chosen or timed is meant for fixed sizes.
        self._named_left = 0 if options.force or options.schedule or options.tune else _NAMED
        self._programs: weakref.WeakValueDictionary[Hashable, Program] = (
            weakref.WeakValueDictionary()
        )
        self._snapshot: Program | None = None  # the last that `program` gave

    def call(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        signature = self._signature((*args, *kwargs.values()) if kwargs else args)
        made = 0
        while made < _TRACES:
            added = self._added
            for trace in self._by_signature.get(signature, ()) + self._general:
                result = trace.script(fn, args, kwargs, trace.attempt, trace.run)
                if result is not MISS:
                    self.latest = trace
                    return result
            with self.lock:
                if self._added == added:  # or another thread has traced
                    self._add(fn, args, kwargs, signature)
                    made += 1
        raise Unsupported(
            located("what the function reads changes as it is traced, so no trace holds")
        )

    def program(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> Program:
        call = CallToTrace(fn, args, kwargs, "snapshot", self.varying, self.on_device)
        with self.lock:
            function, _ = trace_call(call)
            try:
                self._snapshot = self._compiled(function.traced)
            except (Unsupported, NotForced) as error:
                self._snapshot = self._compiled(_unrolled(call, function, error)[0].traced)
            return self._snapshot

    def _signature(self, values: Sequence[Any]) -> Hashable:
        """It only narrows the search: each trace's script decides whether it holds."""
        parts: list[Any] = []
        for x in values:
            if type(x) is np.ndarray and not self.varying:
                parts.append(x.shape)
            else:
                parts.append(x if type(x) in (int, str) else type(x))
        return tuple(parts)

    def _add(self, fn: Callable[..., Any], args: Any, kwargs: Any, signature: Hashable) -> None:
        history, compiles = self._history, self._compiles
        history.begin_trace()
        call = CallToTrace(
            fn, args, kwargs, "call", self.varying, self.on_device, history, self._named_left > 0
        )
        function, changing = trace_call(call)
        try:
            trace = self._ready(function, changing.sizes)
        except Error as error:
            if changing.sizes:
                self._named_left = 0  # as for a user's kernel, which takes only fixed shapes
                function, changing = trace_call(replace(call, may_name=False))
            elif isinstance(error, Unsupported | NotForced):
                function, changing = _unrolled(call, function, error)
            else:
                raise
            changing.generality.obstacle = str(error)
            trace = self._ready(function, {})
        compiled = self._compiles > compiles
        self._named_left -= compiled and bool(changing.sizes)
        if changing.serves_other_arguments:
            self._general = _recent(trace, self._general)
        else:
            self._by_signature[signature] = _recent(trace, self._by_signature.get(signature, ()))
        self._added += 1
        name = f"`{getattr(fn, '__name__', type(fn).__name__)}`"
        if complaint := history.complaint(name, changing.explained_needs(), compiled):
            warnings.warn(complaint, RuntimeWarning, 4)

    def _ready(self, function: TracedFunction, sizes: Mapping[str, int]) -> _CachedTrace:
        """`sizes` has this call's, for the names that `dims` did not ask for."""
        traced = function.traced
        if sizes and traced.graph.outputs and not self.varying:  # one variant, until more are due
            traced = narrowed(traced, backend_for(self.options.target).work_scale, sizes)
        function = replace(function, traced=replace(traced, graph=strip_constants(traced.graph)))
        if not traced.graph.outputs:  # all its work is the script's
            run = functools.partial(function.run, tuple)
            return _CachedTrace(function, function.script, decline, run)
        program = self._compiled(traced)
        run = functools.partial(function.run, functools.partial(_execute, function, program))
        return _CachedTrace(
            function, function.script, function.shortcut(program._launcher.attempt), run
        )

    def _compiled(self, traced: Traced) -> Program:
        """Traces that differ only in their scripts share a program."""
        constants = [*constant_values(traced.graph)]
        if sum(x.nbytes for x in constants) > _SMALL_BYTES:
            return self._compile(traced)
        rest = (
            traced.form,
            traced.names,
            traced.checks,
            traced.requirements,
            traced.donated,
            traced.strides,
            traced.complex_inputs,
            traced.complex_results,
        )
        key = str(traced.graph), str(rest), *traced.graph.steps, *(x.tobytes() for x in constants)
        program = self._programs.get(key) or self._compile(traced)
        self._programs[key] = program
        return program

    def _compile(self, traced: Traced) -> Program:
        self._compiles += 1
        return compile_traced(traced, self.options)


def _unrolled(
    call: CallToTrace, function: TracedFunction, error: Error
) -> tuple[TracedFunction, Changing]:
    """Another trace, as the function's could not be compiled. Or else it raises that `error`."""
    if function.traced.graph.has_control:
        with contextlib.suppress(Error):
            return trace_call(replace(call, may_name=False, against_rolling=error))
    raise error


def _recent(new: _CachedTrace, known: Sequence[_CachedTrace]) -> tuple[_CachedTrace, ...]:
    kept, held = [new], new.function.held_bytes
    for trace in known[: _KEPT - 1]:
        held += (size := trace.function.held_bytes)
        if not trace.function.is_dead and (held <= _KEPT_BYTES or not size):
            kept.append(trace)
    return tuple(kept)


def _on_device(value: Any) -> Any:
    with untraced():
        return device_view(value, "an argument")


class _Dispatcher(Transparent):
    """A function together with its traces."""

    __slots__ = ("__weakref__", "_fn", "_traces")

    def __init__(self, fn: Callable[..., Any], traces: _Traces) -> None:
        self._fn, self._traces = fn, traces

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get():
            return followed(self._fn)(*args, **kwargs)
        try:
            if latest := self._traces.latest:
                result = latest.script(self._fn, args, kwargs, latest.attempt, latest.run)
                if result is not MISS:
                    return result
            return self._traces.call(self._fn, args, kwargs)
        except MemoryError as error:
            raise headroom.ours(error, "this call") from None
        except AlreadyTraced:
            pass
        return inlined(self._fn, args, kwargs)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """A program for arguments like these, with a snapshot of all that the function captures."""
        try:
            with headroom.Needed("compiling"):
                return self._traces.program(self._fn, args, kwargs)
        except AlreadyTraced:
            raise Unsupported(
                located("`program` takes NumPy arrays. Compile expressions with eggtile.optimize.")
            ) from None

    def __repr__(self) -> str:
        return f"<jitted {self._fn!r}>"


class _Method(_Dispatcher):
    """A jitted function that is reached through a class or an object. It is made at each access,
    so it compares as the plain method does, and has its name and its other attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        return self._fn if name == "__wrapped__" else getattr(self._fn, name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and (self._fn, self._traces) == (other._fn, other._traces)

    def __hash__(self) -> int:
        return hash(self._fn)

    def __copy__(self) -> Self:
        return self


class BoundMethod(_Method):
    __slots__ = ()
    __doc__ = property(lambda self: self._fn.__doc__)

    def __deepcopy__(self, memo: dict[int, Any]) -> "BoundMethod":
        return BoundMethod(copy.deepcopy(self._fn, memo), self._traces)


class UnboundMethod(_Method):
    __slots__ = ("_owner",)
    __doc__ = property(lambda self: self._fn.__doc__)

    def __init__(self, fn: Callable[..., Any], traces: _Traces, owner: type) -> None:
        super().__init__(fn, traces)
        self._owner = owner

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        dispatcher, rest = self._given(args)
        return dispatcher(*rest, **kwargs)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        dispatcher, rest = self._given(args)
        return dispatcher.program(*rest, **kwargs)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _given(self, args: tuple[Any, ...]) -> tuple[_Dispatcher, tuple[Any, ...]]:
        """An object of the class is `self`, and no input, however it is passed."""
        if args and isinstance(args[0], self._owner):
            return self.__get__(args[0]), args[1:]
        return _Dispatcher(self._fn, self._traces), args

    def __get__(self, instance: object, owner: type = object) -> _Method:
        return _reached(self, instance, owner)


class Jitted(_Dispatcher):
    """What `jit` gives."""

    def __init__(self, fn: Callable[..., Any], options: Options, varying: Varying | None) -> None:
        functools.update_wrapper(self, fn, updated=())
        super().__init__(fn, _Traces(options, varying))

    def __get__(self, instance: object, owner: type = object) -> _Method:
        return _reached(self, instance, owner)

    def __copy__(self) -> "Jitted":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Jitted":
        """A function is its own copy. A bound method, or another object, is copied."""
        if isinstance(self._fn, types.FunctionType):
            return self
        memo[id(self)] = new = object.__new__(Jitted)  # its function may refer back to it
        fn = copy.deepcopy(self._fn, memo)
        Jitted.__init__(new, fn, self._traces.options, self._traces.varying)
        return new

    @forks.cached_property
    def _carrier(self) -> Callable[[], tuple["Jitted", Any]]:
        """Stands in for a decorated function, whose own name leads to this wrapper and not to it.
        So `pickle` can send the carrier by name, and cloudpickle by value. Pickles name it."""
        wrapper, fn = self, self._fn

        def carry() -> tuple[Jitted, Any]:
            return wrapper, fn

        carry.__module__, carry.__qualname__ = fn.__module__, f"{fn.__qualname__}._carrier"
        return carry


def _reached(function: _Dispatcher, instance: object, owner: type) -> _Method:
    if instance is None:
        return UnboundMethod(function._fn, function._traces, owner)
    return BoundMethod(types.MethodType(function._fn, instance), function._traces)


Dims = Mapping[str, Sequence[Any] | Mapping[int, str]] | None


@overload
def jit(fn: Callable[..., Any], /, *, dims: Dims = None, **options: Any) -> Jitted: ...
@overload
def jit(*, dims: Dims = None, **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(fn: Callable[..., Any] | None = None, /, *, dims: Dims = None, **options: Any) -> Any:
    """Compile a NumPy function when it is called, with the options that `optimize` takes.

    Each call does what that call of `fn` would. Arrays and floats, passed or captured, are read at
    each call. Ints, bools, strings and None select a program, as shapes and dtypes do. An int or a
    size that keeps changing becomes a run-time value, where the function allows.

    `dims` names the axes that vary, by parameter, so that one program serves all their sizes:
    `{"x": ("batch", "seq", None), "mask": {0: "batch"}}`.
    """
    checked, varying = Options(**options), None if dims is None else Varying(dims)

    def decorate(fn: Callable[..., Any]) -> Jitted:
        if not callable(fn):
            raise InvalidType(
                located(f"jit takes a function, not {fn!r}. Give options by name: target=...")
            )
        if varying:
            varying.check_parameters(fn)
        return Jitted(fn, checked, varying)

    return decorate if fn is None else decorate(fn)

"""`jit`: a function that is traced and compiled once for each signature of its arguments."""

import functools
import types
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from eggtile.errors import InvalidType, Unsupported, located
from eggtile.frontends import TracedFunction, trace_function
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.following.hooks import followed, inlined
from eggtile.frontends.numpy.tracing.arguments import (
    AlreadyTraced,
    describe,
    map_tree,
    memory_order,
)
from eggtile.frontends.numpy.tracing.calls import is_tracing
from eggtile.frontends.numpy.tracing.generality import generalise
from eggtile.ir.dims import evaluate
from eggtile.ir.dtypes import NDArray
from eggtile.optimize import compile_traced
from eggtile.options import Options
from eggtile.process import forks, headroom
from eggtile.runtime import memory
from eggtile.runtime.cuda.libraries import device_view
from eggtile.runtime.cuda.runner import FRESH
from eggtile.runtime.cuda.views import View
from eggtile.runtime.program import Program

_REMEMBERED = 1024  # signatures, when axes vary


@dataclass(slots=True)
class _Variant:
    """One trace. It is compiled only if it is run: aliased arguments may call for another."""

    function: TracedFunction
    program: Program | None = None


class _Variants:
    """What has been compiled for one function, or for one method of one object."""

    def __init__(self, options: Options, varying: Varying | None) -> None:
        self.options, self.varying = options, varying
        self.foreign = _describe_device_array if options.target.gpu else None
        self.by_signature: dict[Hashable, _Variant] = {}
        self.seen: dict[Hashable, _Variant] = {}  # what recent calls ran, by their exact shapes
        self.lock = forks.lock()
        # Of the last program that took just dense arrays and wrote to none: `_try` and `rebuild`.
        self.shortcut: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def find(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: list[NDArray],
    ) -> tuple[TracedFunction, Program]:
        """The program for this call. Its inputs are appended to `inputs`."""
        key: Hashable = describe(args, inputs, self.foreign)
        if kwargs:
            values = describe(tuple(kwargs.values()), inputs, self.foreign)
            key = (None, key, tuple(kwargs), values)
        variant = self.seen.get(key) or self._choose(key, fn, args, kwargs, ())
        if variant.function.written:
            arrays = [*map(_layout, inputs)] if self.foreign else inputs
            if aliases := variant.function.aliases(arrays):
                key = (None, key, aliases)
                variant = self.seen.get(key) or self._choose(key, fn, args, kwargs, aliases)
        return variant.function, variant.program or self._compile(variant)

    def _choose(
        self,
        key: Hashable,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        aliases: Sequence[tuple[int, int]],
    ) -> _Variant:
        """The trace for all sizes if it holds at these, and otherwise one for these alone."""
        if self.foreign:
            args, kwargs = map_tree(_stand_in, (tuple(args), dict(kwargs)))

        def traced(key: Hashable, varying: Varying | None) -> _Variant:
            if key not in self.by_signature:
                self.by_signature[key] = _Variant(
                    trace_function(fn, args, kwargs, aliases, varying)
                )
            return self.by_signature[key]

        with self.lock:
            variant = None
            if self.varying:
                general, sizes = generalise(fn, args, kwargs, self.varying)
                variant = traced((..., general, aliases), self.varying)
                if any(evaluate(r.margin, sizes) < 0 for r in variant.function.traced.requirements):
                    variant = None  # the fixed trace gives NumPy's answer, or raises its error
                if len(self.seen) >= _REMEMBERED:
                    del self.seen[next(iter(self.seen))]
            variant = self.seen[key] = variant or traced(key, None)
            return variant

    def _compile(self, variant: _Variant) -> Program:
        with self.lock:
            if variant.program is None:
                variant.program = compile_traced(variant.function.traced, self.options)
            return variant.program


def _describe_device_array(value: Any, inputs: list[Any]) -> Hashable:
    """As `describe` does a NumPy array, so that the two share a program."""
    view = device_view(value, "an argument")
    if view is None:
        return None
    order = None if view.dense else memory_order(view.ghost())
    inputs.append(view if order is None else view.transposed(order))
    return (view.dtype, view.shape) if view.dense else (view.dtype, view.shape, order)


def _stand_in(value: Any, name: str) -> Any:
    """For a device array, one on the host that traces alike. Its pages are never touched."""
    view = device_view(value, "an argument")
    if view is None:
        return value
    order = memory_order(view.ghost())
    if order is None:
        return np.broadcast_to(np.empty((), view.dtype), view.shape)
    dense = memory.aligned(view.transposed(order).shape, view.dtype)
    return dense.transpose(np.argsort(order).tolist())


def _layout(array: NDArray | View) -> NDArray:
    return array.ghost() if isinstance(array, View) else array


class _Compiled:
    """A function together with its variants."""

    def __init__(self, fn: Callable[..., Any], variants: _Variants) -> None:
        self._fn, self._variants = fn, variants

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            shortcut = self._variants.shortcut
            if shortcut is not None and not kwargs:
                outputs = shortcut[0](*args)
                if outputs is not NotImplemented:
                    return shortcut[1](outputs)
            return self._call(args, kwargs)
        except MemoryError as error:
            raise headroom.ours(error, "this call") from None

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        variants = self._variants
        if is_tracing():
            return followed(self._fn)(*args, **kwargs)
        inputs: list[NDArray] = []
        try:
            function, program = variants.find(self._fn, args, kwargs, inputs)
        except AlreadyTraced:
            return inlined(self._fn, args, kwargs)
        if function.written and program._runner:
            fresh = [FRESH] * (len(program.outputs) - len(function.written))
            targets = [*fresh, *(inputs[i] for i in function.written)]
            return function.rebuild(program._runner.run(inputs, targets))
        outputs = program._try(*inputs)
        if outputs is NotImplemented:
            outputs = program._run(*inputs)
        if function.written:
            return function.finish(outputs, inputs)
        if function.takes_dense_arrays:
            variants.shortcut = (program._try, function.rebuild)
        return function.rebuild(outputs)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that a call with these arguments would run."""
        try:
            with headroom.Needed("compiling"):
                return self._variants.find(self._fn, args, kwargs, [])[1]
        except AlreadyTraced:
            raise Unsupported(
                located("`program` takes NumPy arrays. Compile expressions with eggtile.optimize.")
            ) from None

    def __reduce__(self) -> Any:
        return _pickling().reduce_method(self._fn)


def _pickling() -> Any:
    with forks.barrier:
        from eggtile.saving import functions  # which imports this module

    return functions


class Jitted(_Compiled):
    """What `jit` gives. As a method, it is compiled apart for each object."""

    def __init__(self, fn: Callable[..., Any], options: Options, varying: Varying | None) -> None:
        functools.update_wrapper(self, fn, updated=())
        super().__init__(fn, _Variants(options, varying))
        self._by_object: dict[int, _Variants] = {}
        self._pinned: list[object] = []

    def __get__(self, instance: object, owner: type = object) -> Callable[..., Any]:
        if instance is None:
            return self._unbound(owner)
        variants = self._by_object.get(id(instance)) or self._adopt(instance)
        return _Compiled(types.MethodType(self._fn, instance), variants)

    def _unbound(self, owner: type) -> Callable[..., Any]:
        @functools.wraps(self._fn)
        def call(*args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], owner):
                return self.__get__(args[0])(*args[1:], **kwargs)
            return self(*args, **kwargs)

        return call

    def _adopt(self, instance: object) -> _Variants:
        try:
            weakref.finalize(instance, self._by_object.pop, id(instance), None)
        except TypeError:  # it cannot tell us when it goes, so it must not give up its id
            self._pinned.append(instance)
        fresh = _Variants(self._variants.options, self._variants.varying)
        return self._by_object.setdefault(id(instance), fresh)

    def __reduce__(self) -> Any:
        return _pickling().reduce(self)

    def __copy__(self) -> "Jitted":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _pickling().deep_copy(self, memo)

    @forks.cached_property
    def _carrier(self) -> Any:
        return _pickling().carrier(self)

    def __repr__(self) -> str:
        return f"<jitted {self._fn!r}>"


Dims = Mapping[str, Sequence[Any] | Mapping[int, str]] | None


@overload
def jit(fn: Callable[..., Any], /, *, dims: Dims = None, **options: Any) -> Jitted: ...
@overload
def jit(*, dims: Dims = None, **options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(fn: Callable[..., Any] | None = None, /, *, dims: Dims = None, **options: Any) -> Any:
    """Compile a NumPy function when it is called, with the options that `optimize` takes.

    Arrays, NumPy scalars and floats are read at each call. Python ints, bools, strings and None
    select a program, as shapes and dtypes do. Whatever else `fn` reads is fixed when it is traced.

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

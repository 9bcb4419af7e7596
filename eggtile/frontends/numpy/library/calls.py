"""Stating a library step, and giving the function its results as traced arrays."""

import inspect
import types
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from eggtile.errors import Unsupported, located, user_line
from eggtile.frontends.numpy.arrays.array import ON_LIBRARY, Array, dispatch
from eggtile.frontends.numpy.arrays.memory import ArrayPlace
from eggtile.frontends.numpy.arrays.operands import (
    destination,
    implements,
    in_c_order,
    is_traced,
    supported,
)
from eggtile.frontends.numpy.arrays.proxies import Proxy, operands
from eggtile.frontends.numpy.arrays.refusals import unsupported
from eggtile.frontends.numpy.arrays.state import ACTIVE, unwatched
from eggtile.frontends.numpy.library.arguments import Arguments, HasTerm, Kept
from eggtile.frontends.numpy.library.draws import GLOBAL_GENERATOR, go_live, is_generator
from eggtile.frontends.numpy.library.lessons import Lesson
from eggtile.frontends.numpy.library.naming import label_of, name_of
from eggtile.frontends.numpy.library.objects import LibraryObject, Method
from eggtile.frontends.numpy.library.probing import ResultType, Signature, probed
from eggtile.frontends.pairs import from_interleaved
from eggtile.frontends.statements import state_library
from eggtile.ir import library
from eggtile.ir.calling import structure
from eggtile.ir.indexmap import transpose_map
from eggtile.ir.library import Apply, Attribute, Held, Items, LibraryCall, Name, Operand, Term
from eggtile.ir.tensor import Tensor

_KEYED_BYTES = 4096  # of a constant whose values are likely to decide a shape


def call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], known: Signature | None = None
) -> Any:
    """`function` is a library's, or has a term. Unless its signature is `known`, it is probed."""
    return dispatch(ON_LIBRARY, "a library", function, tuple(args), dict(kwargs), known)


@implements(ON_LIBRARY)
def _call(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    known: Signature | None = None,
    may_view: bool = True,
) -> Any:
    """A function that has a composition must not give a view here, as writes would not reach it."""
    with unwatched():
        arguments, callee = _callee(function)
        term = arguments.applied(callee, args, kwargs)
        trace = ACTIVE.get()
        lesson = trace.world.inputs.history.steps.at(site(arguments.label)) if trace else Lesson()
        if _is_ufuncs_at(function):
            lesson.written.add(0)
        signature = known or _probed(term, arguments, lesson.written)
        shared = {x.operand for x in signature.results} - {None}
        if not may_view and not shared <= {*signature.written}:
            raise unsupported(arguments.label)
        if any(map(_may_overwrite, kwargs.items())) and signature.usual == "view":
            signature = replace(signature, usual="copy")
        return _stated(term, arguments, lesson.applied(signature))


def site(label: str, line: str = "") -> Hashable:
    return line or user_line(), label


def _callee(function: Any) -> tuple[Arguments, Term]:
    if not (isinstance(function, HasTerm | Method) or name_of(function)):
        owner = getattr(function, "__self__", None)
        is_method = owner is not None and not isinstance(owner, types.ModuleType)
        if is_method or not inspect.isroutine(function):
            function = (
                Method(owner, function.__name__, call)
                if is_method
                else Method(function, "__call__", call)
            )
    if type(function) is Method:
        arguments = Arguments(f"{function.owner.__class__.__name__}.{function.name}")
        return arguments, Attribute(arguments.term(function.owner), function.name)
    arguments = Arguments("", is_users=isinstance(function, HasTerm))
    term = function._as_term(arguments) if isinstance(function, HasTerm) else name_of(function)
    if term is None:
        raise unsupported(getattr(function, "__qualname__", type(function).__name__))
    arguments.label = label_of(term)
    return arguments, term


def _is_ufuncs_at(function: Any) -> bool:
    """It may leave a sample as it was, and with a scalar index it writes to a read-only array."""
    return type(getattr(function, "__self__", None)) is np.ufunc and function.__name__ == "at"


def _may_overwrite(keyword: tuple[str, Any]) -> bool:
    """Whether it does may depend on an array's layout, which a sample need not share."""
    return keyword[0].startswith("overwrite") and keyword[1] is not False


def _probed(term: Apply, arguments: Arguments, written: Set[int]) -> Signature:
    """Once for all the attempts at a trace, and all the trials of a loop's body."""
    trace = ACTIVE.get()
    if not trace or arguments.samples or not all(map(is_generator, arguments.originals.values())):
        return probed(term, arguments, written)
    small = (x.known for x in arguments.operands if x.known is not None)
    constants = tuple(x.tobytes() for x in small if x.nbytes <= _KEYED_BYTES)
    kinds = tuple((x.tensor.type, x.tensor.rank or x.tensor.extents) for x in arguments.operands)
    known: dict[Hashable, Signature] = trace.world.inputs.lessons.signatures
    if (key := (user_line(), term, kinds, constants)) not in known:
        signature = probed(term, arguments, written)
        if signature.objects:  # which later steps may change
            return signature
        known[key] = signature
        signature.example = _rebuilt(signature.example, _emptied, iter(()))
    return known[key]


def _emptied(x: Any) -> Any:
    return np.empty(0) if type(x) is np.ndarray else x


def _stated(term: Apply, arguments: Arguments, signature: Signature) -> Any:
    given, results, trace = arguments.operands, signature.results, ACTIVE.get()
    usual = {n: signature.usual for n, x in enumerate(given) if x.passing == "view"}
    passing = usual | dict.fromkeys(signature.written, "written")
    if signature.objects and not trace:
        kind = type(next(iter(signature.objects[0].values()))).__name__
        raise Unsupported(located(f"{arguments.label} gives a {kind}, which needs eggtile.jit"))
    slots = tuple(next(trace.slots) for _ in signature.objects) if trace else ()
    names = (part.path for part in library.parts(term) if isinstance(part, Name))
    is_followed = bool(trace and trace.world.mode == "call")  # so that a surprise can be answered
    draws = signature.draws or "numpy.random:seed" in names or (is_followed and arguments.is_users)
    shared = ((n, x.operand, x.is_operand) for n, x in enumerate(results) if x.operand is not None)
    if draws and trace and id(GLOBAL_GENERATOR) in trace.seeded:
        go_live()
    made = LibraryCall(
        _passing(term, passing),
        arguments.label,
        structure(signature.example, [], []),
        tuple(supported(x.dtype).name for x in results),
        tuple(x.axes for x in results),
        slots,
        draws,
        *_settings(),
        tuple(shared) if is_followed else None,
    )
    shapes = [
        [*(x.shape[a] for a in x.axes), *[2] * x.dtype.startswith("complex")] for x in results
    ]
    tensors = state_library(made, [x.tensor for x in given], shapes, signature.likely)
    is_dense = in_c_order(*(x.source for x in given))
    arrays = [array_of(t, x, is_dense) for t, x in zip(tensors, results, strict=True)]
    for each in given:
        each.known = None  # a plain array cannot become a traced one while it is held
    written = [given[n].source for n in signature.written]
    for source, new in zip(written, arrays[len(arrays) - len(written) :], strict=True):
        destination(operands(source, "_destination"))[...] = new
    pending = zip(arrays, results, strict=True)

    def result(example: Any) -> Any:
        array, kind = next(pending)
        if type(example) is not np.ndarray:
            return array[()] if isinstance(example, np.generic) else array.item()
        if kind.is_aliased:
            why = f"{arguments.label} gives an array that has another name. Write to a .copy()."
            array._place.refusal = Unsupported, why
        if kind.operand is None:
            return array
        source = given[kind.operand].source
        return source if kind.is_operand else _view_of(source, array, arguments.label)

    pairs = zip(slots, signature.objects, strict=True)
    kept = [*arguments.kept, *(Kept.of(given[n].source) for n in signature.kept)]
    objects = (LibraryObject(Held(slot), samples, call, kept) for slot, samples in pairs)
    return _rebuilt(signature.example, result, objects)


def array_of(t: Tensor, kind: ResultType, is_dense: bool) -> Array:
    """Its layout is known only if the operands' is that of the samples."""
    t = from_interleaved(t) if supported(kind.dtype).kind == "c" else t
    place = ArrayPlace.new(t, is_dense and kind.is_dense)
    if sorted(kind.axes) != [*kind.axes]:
        place = place.view(transpose_map(t.shape, np.argsort(kind.axes).tolist()))
    return Array(place)


def _view_of(source: Any, array: Array, label: str) -> Array:
    """The library's result lies in the source's memory, and ours does not."""
    if not (is_traced(source) or isinstance(source, Proxy)):
        return array
    whole = destination(operands(source, "_destination"))
    return Array(whole._place.view_or_copy(array._place.read(), label, "as the data decides"))


def _settings() -> tuple[tuple[tuple[str, str], ...], bool]:
    """What the function has set for floating-point errors, and whether it ignores warnings."""
    if not (trace := ACTIVE.get()):
        return (), False
    errors = tuple((k, str(how)) for k, how in np.geterr().items() if how != trace.float_errors[k])
    if warnings.filters is trace.world.filters:
        return errors, False
    if not any(action == "ignore" for action, *_ in warnings.filters[:1]):
        what = "a library's warnings can be ignored inside the function, but not caught"
        raise Unsupported(located(f"{what}. Catch them around the jitted call."))
    return errors, True


def _passing(term: Any, passing: Mapping[int, Any]) -> Any:
    match term:
        case Operand(number):
            return replace(term, passing=passing.get(number, term.passing))
        case Items(kind, items):
            return Items(kind, tuple(_passing(item, passing) for item in items))
        case Apply(function, args, keywords):
            return Apply(function, tuple(_passing(arg, passing) for arg in args), keywords)
    return term


def _rebuilt(value: Any, change: Callable[[Any], Any], objects: Iterator[Any]) -> Any:
    """With others for its arrays, numbers and objects, in the order of `structure`."""

    def inner(item: Any) -> Any:
        return _rebuilt(item, change, objects)

    kind = type(value)
    if kind is list:
        return [*map(inner, value)]
    if kind is dict:
        return {key: inner(item) for key, item in value.items()}
    if issubclass(kind, tuple):
        made = tuple.__new__(kind, [*map(inner, value)])
        for key, item in getattr(value, "__dict__", {}).items():
            vars(made)[key] = inner(item)
        return made
    mark = structure(value, [], [])[0]
    return change(value) if mark == "*" else next(objects) if mark == "<" else value

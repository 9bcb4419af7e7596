"""Tracing a function: its arguments become inputs, and its results and writes become outputs."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located
from eggtile.frontends.checks import CHECKED, checks_and_tensors
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.memory import Place
from eggtile.frontends.numpy.arrays.operands import native, plain, read, supported
from eggtile.frontends.numpy.following.effects import refuse_lasting
from eggtile.frontends.numpy.following.hooks import call, following
from eggtile.frontends.numpy.tracing.arguments import (
    fields,
    is_input,
    is_record,
    map_tree,
    memory_order,
    with_fields,
)
from eggtile.frontends.numpy.tracing.assignments import tidied
from eggtile.frontends.numpy.tracing.function import Getter, TracedFunction
from eggtile.frontends.requirements import distinct, gathering
from eggtile.ir import build
from eggtile.ir.dims import names as names_in
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import transpose_map
from eggtile.ir.signature import Traced
from eggtile.ir.tensor import Input, Size, Tensor, View

BUDGET = 30_000  # calls of NumPy on traced arrays, in one trace


def is_tracing() -> bool:
    return CHECKED.get() is not None


class _Inputs:
    """Makes the traced stand-ins of a call's arguments."""

    def __init__(self, aliases: Mapping[int, int], varying: Varying | None) -> None:
        self.aliases, self.varying = aliases, varying
        self.tensors: list[Tensor] = []
        self.places: list[Place] = []
        self.names: set[str] = set()

    def stand_in(self, value: Any, name: str) -> Any:
        if not is_input(value):
            return value
        array = plain(value)
        order = memory_order(array)
        permuted = order is not None and not array.flags.c_contiguous
        scalar = not isinstance(value, np.ndarray)
        shape = (
            self.varying.shape(name, array.shape) if self.varying and not scalar else array.shape
        )
        shape = tuple(shape[a] for a in order) if order and permuted else shape
        name += ".transposed" * permuted
        while name in self.names:
            name += "'"
        self.names.add(name)
        x = build.input_(name, shape, supported(native(array)))
        first = self.aliases.get(len(self.tensors))
        place = Place.new(x, dense=True) if first is None else self.places[first]
        if place.shape != shape:
            raise InvalidValue(
                located(f"{name!r} is passed twice and written, so dims must name its axes alike")
            )
        self.tensors.append(x)
        self.places.append(place)
        if order is None:
            place.strides = None
        elif permuted:
            place = place.view(transpose_map(x.shape, np.argsort(order).tolist()))
        return Array(place, scalar, weak=scalar and not isinstance(value, np.generic))

    def written(self) -> list[int]:
        return [
            i
            for i, place in enumerate(self.places)
            if i not in self.aliases and place.buffer.clock.writes
        ]


def trace_function(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    aliases: Sequence[tuple[int, int]] = (),
    varying: Varying | None = None,
) -> TracedFunction:
    """Trace `fn` on arguments like these. Its inputs are those that `arguments.describe` finds."""
    with following(fn, BUDGET) as trace:
        function = _traced(fn, args, kwargs or {}, _Inputs(dict(aliases), varying))
    refuse_lasting(trace)
    return function


def _traced(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], inputs: _Inputs
) -> TracedFunction:
    names = parameter_names(fn, len(args))
    positional = [map_tree(inputs.stand_in, *pair) for pair in zip(args, names, strict=True)]
    keywords = {k: map_tree(inputs.stand_in, value, k) for k, value in kwargs.items()}
    before = _leaves([positional, keywords])
    checked: list[Tensor] = []
    token = CHECKED.set(checked)
    try:
        with gathering() as required:
            returned = call(fn, positional, keywords)
    finally:
        CHECKED.reset(token)
    if _leaves([positional, keywords]).keys() != before.keys():
        raise Unsupported(
            located(
                "the function changes a list or dict that it was passed, or an attribute. "
                "Return the new values, or write into the arrays with `a[...] = value`."
            )
        )
    results: list[Tensor] = []
    rebuild = _rebuilder(returned, results)
    written = inputs.written()
    form, result_names = _form(returned, len(results), written)
    results += [inputs.places[i].read() for i in written]
    checks, tensors = checks_and_tensors([*checked, *results])
    own = set(inputs.tensors)
    for t in tensors:
        if isinstance(t.op, Input) and t not in own:
            raise Unsupported(
                located(
                    f"the function uses the traced array {t.op.name!r} from {t.line}, which is "
                    "not one of its arguments. Do not keep traced arrays between calls."
                )
            )
    graph = Graph.of(inputs.tensors, tidied([*results, *(witness for _, witness in checks)]))
    _check_dimensions(graph)
    traced = Traced(
        graph, form, result_names, tuple(check for check, _ in checks), distinct(required)
    )
    dense = not kwargs and all(type(x) is np.ndarray and x.flags.c_contiguous for x in args)
    return TracedFunction(traced, tuple(written), rebuild, dense)


def _check_dimensions(graph: Graph) -> None:
    own = set(graph.dimensions)
    for t in graph.tensors:
        extents = [t.op.extent] if isinstance(t.op, Size) else [*t.shape]
        extents += t.op.map.offsets if isinstance(t.op, View) else ()
        if t.varies and (others := set().union(*map(names_in, extents)) - own):
            raise Unsupported(
                located(
                    f"the function uses the dimension {min(others)} at {t.line}, which none of "
                    "its arguments has. Do not keep traced shapes between calls."
                )
            )


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):  # some functions written in C have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"arg{i}" for i in range(len(names), count)]


def _leaves(tree: Any) -> dict[object, Any]:
    """Each leaf by its name, its shape and its identity, which holding it keeps unique."""
    leaves: dict[object, Any] = {}
    map_tree(lambda x, name: leaves.setdefault((name, getattr(x, "_shape", ()), id(x)), x), tree)
    return leaves


def _form(
    returned: Any, count: int, written: Sequence[int]
) -> tuple[Literal["single", "tuple", "mapping"], tuple[str, ...]]:
    """How the program gives its results when it is called by itself."""
    if not written and isinstance(returned, Array | np.ndarray):
        return "single", ("0",)
    if not written and isinstance(returned, dict):
        items = returned.items()
        if all(isinstance(k, str) and isinstance(v, Array | np.ndarray) for k, v in items):
            return "mapping", tuple(returned)
    return "tuple", tuple(map(str, range(count + len(written))))


def _rebuilder(returned: Any, results: list[Tensor]) -> Getter:
    """Append the arrays in `returned` to `results`, and give a function that puts values back."""
    if isinstance(returned, dict):
        keys, values = tuple(returned), _rebuilder(tuple(returned.values()), results)
        empty = returned.copy()
        empty.clear()
        return lambda outputs: empty | dict(zip(keys, values(outputs), strict=True))
    if isinstance(returned, tuple | list):
        getters = [_rebuilder(item, results) for item in returned]
        make = getattr(type(returned), "_make", type(returned))
        return lambda outputs: make([get(outputs) for get in getters])
    if is_record(returned):
        kind, attributes = type(returned), _rebuilder(fields(returned), results)
        return lambda outputs: with_fields(kind, attributes(outputs))
    if isinstance(returned, Array | np.ndarray):
        i = len(results)
        results.append(read(returned))
        if isinstance(returned, np.ndarray) or not returned._scalar:
            return operator.itemgetter(i)
        return (
            (lambda outputs: outputs[i].item())
            if returned._weak
            else lambda outputs: outputs[i][()]
        )
    if returned is None or isinstance(returned, int | float | str | np.generic | np.dtype):
        return lambda outputs: returned
    raise Unsupported(
        located(
            f"a result of type {type(returned).__name__} is not supported. "
            "Return arrays and numbers, in tuples, lists, dicts and dataclasses."
        )
    )

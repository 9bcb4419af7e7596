"""Values that are known at import: those made from constants and shapes alone.

Operators are written once, on traced arrays. Where one needs a value, as Reshape does, it is found
by evaluating the graph behind that array. An array of sizes has the dtype `object`, and so has one
in which data decides some elements.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from eggtile.errors import InvalidValue, Unsupported, located, user_line
from eggtile.frontends.constants import snapshot
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.onnx import symbolic
from eggtile.frontends.onnx.symbolic import Ratio, Undecided
from eggtile.ir import build, control, interpret
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Dim, local_names, names
from eggtile.ir.dtypes import INT64, DType, NDArray, kind
from eggtile.ir.graph import postorder
from eggtile.ir.indexmap import slice_map
from eggtile.ir.sized import all_fixed, typical, varies
from eggtile.ir.tensor import Tensor

SMALL = 64  # elements of an array that is worked out as soon as it is made
_NEAR = 256  # tensors that are looked through to find whether it can be


class NotKnown(Unsupported):
    """An axis, a rank or the like has to be known at import, and is not."""


class NeedsInputs(NotKnown):
    """It is computed from the values of `inputs`."""

    inputs: frozenset[str] = frozenset()


class NeedsUnrolling(Exception):
    """Starts the import again. The values of the loops and branches at `places` must be known."""

    def __init__(self, places: set[str]) -> None:
        self.places = places


@dataclass(frozen=True)
class Attempt:
    """How a model is being imported."""

    unrolled: frozenset[str] = frozenset()  # the places of loops and branches
    by_value: bool = False  # the caller can supply any input that decides a shape


@dataclass(frozen=True)
class _Element:
    """One that only the running program knows. `at` counts in row-major order."""

    of: Tensor
    at: int


_ATTEMPT: ContextVar[Attempt] = ContextVar("attempt")


@contextmanager
def attempting(attempt: Attempt) -> Iterator[None]:
    token = _ATTEMPT.set(attempt)
    try:
        yield
    finally:
        _ATTEMPT.reset(token)


def must_unroll() -> bool:
    """Of the node at hand."""
    return user_line() in _ATTEMPT.get().unrolled


def _needs_run(what: str) -> NotKnown:
    when = "depends on data or changes from trip to trip"
    return NotKnown(located(f"{what} {when}, and must be known to compile"))


def needs_sizes(what: str, sizes: Sequence[Any]) -> NotKnown:
    if any(map(local_names, sizes)):
        return _needs_run(what)
    found = sorted(set().union(*map(names, sizes)))
    return NotKnown(
        located(
            f"{what} depends on the size of {' and '.join(found)}, which only a call shows. "
            f"Pin it, as in dims={{{found[0]!r}: 8}}."
        )
    )


def fixed(sizes: Sequence[Any], what: str) -> list[int]:
    if any(isinstance(n, Dim) for n in sizes):
        raise needs_sizes(what, sizes)
    return list(sizes)


def values(x: Array, what: str) -> NDArray:
    """What `x` holds, or an error that says why only a call can tell."""
    order = postorder([read(x)], lambda t: t.args)
    if any(isinstance(t.op, ir.Control) for t in order):
        nearest = postorder([read(x)], lambda t: () if isinstance(t.op, ir.Result) else t.args)
        if any(isinstance(t.op, ir.Carried) for t in nearest):
            raise _needs_run(what)
        _unroll(nearest)
    if inputs := [t.op.name for t in order if isinstance(t.op, ir.Input)]:
        error = NeedsInputs(
            located(
                f"{what} depends on the values in the input {' and '.join(map(repr, inputs))}, "
                "and must be known to compile. Make it a constant of the model, or use "
                "eggtile.onnx_backend, which compiles for each value."
            )
        )
        error.inputs = frozenset(inputs)
        raise error
    if any(isinstance(t.op, ir.Control) for t in order):
        raise _needs_run(what)
    try:
        return _evaluate(order, guess=True)
    except Undecided:
        sizes = [t.op.extent for t in order if isinstance(t.op, ir.Size)]
        raise needs_sizes(what, [*sizes, *(n for t in order for n in t.shape)]) from None


def _unroll(nearest: Sequence[Tensor]) -> None:
    owners = (t.args[0] for t in nearest if isinstance(t.op, ir.Result))
    places = {t.line for t in owners if not isinstance(t.op, ir.Library)}
    if not places <= _ATTEMPT.get().unrolled:
        raise NeedsUnrolling(places)


def entries(x: Any, what: str) -> list[Any]:
    """As `sizes`, but an item that only the running program knows is a traced int64."""
    if not isinstance(x, Array):
        return sizes(x, what)
    fixed(x._shape, f"the length of {what}")
    order = postorder([root := read(x)], lambda t: t.args)
    if is_wanted_by_value(x):
        return sizes(x, what)
    if not any(isinstance(t.op, ir.Input) for t in order):  # a loop on constants is worth knowing
        _unroll(postorder([root], lambda t: () if isinstance(t.op, ir.Result) else t.args))
    items = _partly(order).ravel().tolist()
    unknown = (_Element(root, at) if isinstance(n, Ratio) else n for at, n in enumerate(items))
    return [_traced(n) if isinstance(n, _Element) else n for n in unknown]


def _traced(element: _Element) -> Array:
    flat = build.reshape(element.of, (element.of.size,))
    one = build.view(flat, slice_map((1,), [element.at], [1]))
    return new_array(build.cast(build.reshape(one, ()), INT64))


def is_wanted_by_value(x: Array) -> bool:
    """Whether it depends on inputs, whose values the caller would supply."""
    order = postorder([read(x)], lambda t: t.args) if _ATTEMPT.get().by_value else ()
    return any(isinstance(t.op, ir.Input) for t in order)


def is_constant(x: Array) -> bool:
    order = postorder([read(x)], lambda t: t.args)
    return not any(isinstance(t.op, ir.Input | ir.Control) or t.varies for t in order)


def is_zero(x: Array) -> bool:
    """Whether it is known to be."""
    return isinstance(found := plain(x), np.ndarray) and not found.any()


def is_of_sizes(x: Array) -> bool:
    """Whether it depends on no more than constants and named dimensions."""
    order = postorder([read(x)], lambda t: t.args)
    return not any(isinstance(t.op, ir.Input | ir.Control) or control.local_names(t) for t in order)


def sizes(x: Any, what: str) -> list[Any]:
    """The items of an attribute or of an input, which may be named sizes."""
    if not isinstance(x, Array):
        return list(x) if isinstance(x, list | tuple) else [x]
    items = values(x, what).ravel().tolist()
    if ratios := [n for item in items if isinstance(item, Ratio) for n in item]:
        raise needs_sizes(what, ratios)
    return list(items)


def numbers(x: Any, what: str) -> list[Any]:
    return fixed(sizes(x, what), what)


def number(x: Any, what: str) -> Any:
    return only(numbers(x, what), what)


def only(items: Sequence[Any], what: str) -> Any:
    if len(items) != 1:
        raise InvalidValue(located(f"{what} must be one number, not {len(items)}"))
    return items[0]


def plain(x: Array) -> Any:
    """A NumPy array if `x` is a small constant, as that makes a better index, and otherwise `x`."""
    found = at_hand(x)
    return x if found is None or found.dtype == object else found


def at_hand(x: Array) -> NDArray | None:
    """The values of `x`, if they take little work and no assumption."""
    seen, stack = set(), [read(x)]
    while stack:
        if (t := stack.pop()) not in seen:
            seen.add(t)
            if isinstance(t.op, ir.Input | ir.Control) or varies(*t.shape):
                return None
            if typical(t.size) > SMALL or len(seen) > _NEAR:
                return None
            stack += t.args
    try:
        return _evaluate(postorder([read(x)], lambda t: t.args), guess=False)
    except Undecided:
        return None


def settled(x: Array) -> Array:
    """A new array for `x`. Arithmetic on shapes and small constants leaves no trace in it."""
    found = at_hand(x)
    if found is not None and found.dtype != object:
        return new_array(snapshot(found))
    if found is not None and kind(x.dtype) != "f":
        return new_array(build.reshape(read(of_sizes(found.ravel().tolist(), x.dtype)), x._shape))
    return new_array(read(x))


def of_size(n: Any, dtype: DType = INT64) -> Any:
    return new_array(build.number(n, dtype))


def of_sizes(items: Sequence[Any], dtype: DType = INT64) -> Any:
    if not any(isinstance(n, Dim) for n in items):
        return new_array(snapshot(np.array(items, dtype)))
    parts = [build.reshape(build.number(n, dtype), (1,)) for n in items]
    return new_array(build.concatenate(parts, 0))


def positions(n: Any, axis: int = 0, rank: int = 1, dtype: DType = INT64) -> Any:
    """0 to n - 1 along one of `rank` axes."""
    shape = tuple(n if a == axis % rank else 1 for a in range(rank))
    return new_array(build.reshape(build.cast(build.iota(n), dtype), shape))


def filled(shape: Sequence[Any], value: Any, dtype: DType) -> Any:
    return new_array(build.full(tuple(shape), value, dtype))


def _evaluate(order: Sequence[Tensor], guess: bool) -> NDArray:
    found: dict[Tensor, NDArray] = {}
    for t in order:
        found[t] = _value(t, [found[a] for a in t.args], guess)
    return found[order[-1]]


def _value(t: Tensor, args: list[NDArray], guess: bool) -> NDArray:
    if isinstance(t.op, ir.Size):
        return np.array(t.op.extent, object)
    if t.varies or isinstance(t.op, ir.Control):
        raise Undecided
    if any(a.dtype == object for a in args):
        return _narrowed(_of_sizes(t, args, guess), t.dtype)
    return _interpreted(t, args, t.dtype)


def _partly(order: Sequence[Tensor]) -> NDArray:
    """The last tensor, with an `_Element` for each element that cannot be worked out."""
    unknown: set[Tensor] = set()
    for t in order:
        is_source = isinstance(t.op, ir.Input | ir.Control) or varies(*t.shape)
        if is_source or not unknown.isdisjoint(t.args):
            unknown.add(t)

    def is_opaque(t: Tensor) -> bool:
        if t not in unknown:
            return False
        is_large = any(varies(a.size) or typical(a.size) > SMALL for a in t.args)
        return is_large or isinstance(t.op, ir.Input | ir.Control)

    found: dict[Tensor, NDArray] = {}
    for t in postorder(order[-1:], lambda t: () if is_opaque(t) else t.args):
        if not is_opaque(t):
            with suppress(Undecided):
                found[t] = _elementwise(t, [found[a] for a in t.args])
        if t not in found:
            elements = (_Element(t, at) for at in range(typical(t.size)))
            found[t] = np.fromiter(elements, object).reshape(t.shape)
    return found[order[-1]]


def _elementwise(t: Tensor, args: list[NDArray]) -> NDArray:
    """As `_value`, but an element that is not known leaves the others known."""
    if not isinstance(t.op, ir.Map | ir.Cast) or all(a.dtype != object for a in args):
        return _value(t, args, guess=True)
    columns = [np.broadcast_to(a, all_fixed(t.shape)).ravel() for a in args]
    items = []
    for at in range(typical(t.size)):
        one = [_narrowed(c[at : at + 1], a.dtype) for c, a in zip(columns, t.args, strict=True)]
        try:
            items += _items(_value(replace(t, shape=(1,)), one, guess=True))
        except Undecided:
            items.append(_Element(t, at))
    return _narrowed(np.fromiter(items, object).reshape(t.shape), t.dtype)


def _interpreted(t: Tensor, args: Sequence[NDArray], dtype: DType) -> NDArray:
    given = {str(n): np.asarray(a, order="C") for n, a in enumerate(args)}
    inputs = tuple(Tensor(ir.Input(n), (), a.shape, a.dtype, "") for n, a in given.items())
    return interpret.evaluate([replace(t, args=inputs, dtype=dtype)], given)[0]


def _items(x: NDArray) -> list[Any]:
    return list((x.astype(float) if kind(x.dtype) == "f" else x).ravel().tolist())


def _of_sizes(t: Tensor, args: list[NDArray], guess: bool) -> NDArray:
    computed = args[:1] if t.op == ir.Map("where") else args
    if isinstance(t.op, ir.Map | ir.Cast | ir.Reduce) and any(
        isinstance(x, _Element) for a in computed for x in a.flat
    ):
        raise Undecided
    match t.op:
        case ir.Map(function):
            columns = [_items(np.broadcast_to(a, all_fixed(t.shape))) for a in args]
            items = list(map(partial(symbolic.apply, function, guess), *columns))
        case ir.Cast():
            items = [symbolic.convert(t.dtype, guess, x) for x in _items(args[0])]
        case ir.Reduce(function, axes):
            rows = np.moveaxis(args[0], axes, range(-len(axes), 0)).reshape(
                math.prod(all_fixed(t.shape)), -1
            )
            items = [reduce(partial(symbolic.apply, function, guess), row) for row in rows]
        case ir.View() | ir.Reshape() | ir.Update() | ir.Gather():
            # These only move elements, so they are run on the elements' numbers.
            pool: list[Any] = []
            moved = args[:1] if isinstance(t.op, ir.Gather) else args
            numbered = []
            for a in moved:
                numbered.append(np.arange(a.size).reshape(a.shape) + len(pool))
                pool += _items(a)
            if any(a.dtype == object for a in args[len(moved) :]):
                raise Undecided
            at = _interpreted(t, [*numbered, *args[len(moved) :]], INT64)
            items = [pool[n] for n in at.ravel()]
        case _:
            raise Undecided
    return np.fromiter(items, object, len(items)).reshape(t.shape)


def _narrowed(x: NDArray, dtype: DType) -> NDArray:
    """An array of sizes as one of numbers, if no name is left in it."""
    items = x.ravel().tolist()
    parts = (item if isinstance(item, Ratio) else [item] for item in items)
    if any(isinstance(n, Dim | _Element) for part in parts for n in part):
        return x
    items = [item.of / item.by if isinstance(item, Ratio) else item for item in items]
    return np.array(items).astype(dtype).reshape(x.shape)

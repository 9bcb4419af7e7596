"""Values that are known at import: those made from constants and shapes alone.

Operators are written once, on traced arrays. Where one needs a value, as Reshape does, it is found
by evaluating the graph behind that array. An array of sizes has the dtype `object`.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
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
from eggtile.ir.sized import all_fixed, typical, varies
from eggtile.ir.tensor import Tensor

SMALL = 64  # elements of an array that is worked out as soon as it is made
_NEAR = 256  # tensors that are looked through to find whether it can be


class NeedsInputs(Unsupported):
    """A shape, an axis or the like is computed from the values of `inputs`."""

    inputs: frozenset[str] = frozenset()


class NeedsUnrolling(Exception):
    """Starts the import again. The values of the loops and branches at `places` must be known."""

    def __init__(self, places: set[str]) -> None:
        self.places = places


_UNROLLED: ContextVar[frozenset[str]] = ContextVar("unrolled", default=frozenset())


@contextmanager
def unrolling(places: set[str]) -> Iterator[None]:
    token = _UNROLLED.set(frozenset(places))
    try:
        yield
    finally:
        _UNROLLED.reset(token)


def must_unroll() -> bool:
    """Of the node at hand."""
    return user_line() in _UNROLLED.get()


def _needs_trip(what: str) -> Unsupported:
    return Unsupported(located(f"{what} changes from trip to trip, and must be known to compile"))


def needs_sizes(what: str, sizes: Sequence[Any]) -> Unsupported:
    if any(map(local_names, sizes)):
        return _needs_trip(what)
    found = sorted(set().union(*map(names, sizes)))
    return Unsupported(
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
            raise _needs_trip(what)
        places = {t.args[0].line for t in nearest if isinstance(t.op, ir.Result)}
        if not places <= _UNROLLED.get():
            raise NeedsUnrolling(places)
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
    try:
        return _evaluate(order, guess=True)
    except Undecided:
        sizes = [t.op.extent for t in order if isinstance(t.op, ir.Size)]
        raise needs_sizes(what, [*sizes, *(n for t in order for n in t.shape)]) from None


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


def size(x: Any, what: str) -> Any:
    if len(items := sizes(x, what)) != 1:
        raise InvalidValue(located(f"{what} must be one number, not {len(items)}"))
    return items[0]


def number(x: Any, what: str) -> Any:
    return fixed([size(x, what)], what)[0]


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
        args = [found[a] for a in t.args]
        if isinstance(t.op, ir.Size):
            found[t] = np.array(t.op.extent, object)
        elif t.varies or isinstance(t.op, ir.Control):
            raise Undecided
        elif any(a.dtype == object for a in args):
            found[t] = _narrowed(_of_sizes(t, args, guess), t.dtype)
        else:
            found[t] = _interpreted(t, args, t.dtype)
    return found[order[-1]]


def _interpreted(t: Tensor, args: Sequence[NDArray], dtype: DType) -> NDArray:
    given = {str(n): np.asarray(a, order="C") for n, a in enumerate(args)}
    inputs = tuple(Tensor(ir.Input(n), (), a.shape, a.dtype, "") for n, a in given.items())
    return interpret.evaluate([replace(t, args=inputs, dtype=dtype)], given)[0]


def _items(x: NDArray) -> list[Any]:
    return list((x.astype(float) if kind(x.dtype) == "f" else x).ravel().tolist())


def _of_sizes(t: Tensor, args: list[NDArray], guess: bool) -> NDArray:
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
    if any(isinstance(n, Dim) for part in parts for n in part):
        return x
    items = [item.of / item.by if isinstance(item, Ratio) else item for item in items]
    return np.array(items).astype(dtype).reshape(x.shape)

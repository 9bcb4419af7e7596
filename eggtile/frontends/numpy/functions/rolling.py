"""Loops and branches on lists of traced arrays, for `loops.py` and for ONNX's operators.

A Python number takes the dtype that it meets. So with `total = 0.0` and a trip that adds a float32,
the body is traced again, and the loop carries a float32 from the start.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eggtile.errors import InvalidType, InvalidValue, Unsupported, located
from eggtile.frontends.control import branched, counter_for, stated_loop
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.bodies import confined
from eggtile.frontends.numpy.arrays.dimension import Dimension
from eggtile.frontends.numpy.arrays.memory import ArrayPlace, Origin
from eggtile.frontends.numpy.arrays.operands import PYTHONS, apparent_type, common_dtype, read
from eggtile.frontends.numpy.arrays.refusals import reported
from eggtile.frontends.requirements import gathering
from eggtile.frontends.statements import bound, guard, recording, state
from eggtile.ir import build, control
from eggtile.ir.dims import INT64_RANGE, Dim, Polynomial, named, names
from eggtile.ir.dtypes import BOOL, INT64, DType, kind
from eggtile.ir.indexmap import Shape
from eggtile.ir.sized import dim_of, provably
from eggtile.ir.tensor import Tensor

# From the counter and the state, to whether to go on (None for always) and the next state.
Trip = Callable[[Any, list[Any]], tuple[Any, Sequence[Any]]]
Side = Callable[[list[Any]], Sequence[Any]]


class _Type(NamedTuple):
    shape: Shape
    dtype: DType
    scalar: bool
    weak: bool  # it is a Python number

    def array(self, value: Tensor, origin: Origin) -> Array:
        made = Array(ArrayPlace.new(value, dense=True), self.scalar, self.weak)
        made._place.buffer.origin = made._origin = origin
        return made

    def __str__(self) -> str:
        if self.weak:
            return f"a Python {type(self.dtype.type(1).item()).__name__}"
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"


class _Widened(Exception):
    """A number of the state has met a dtype. The argument is the types to trace with."""


def _type_of(x: Any) -> _Type:
    value, seen = reported("a loop or a branch", read, x), apparent_type(x)
    is_weak = seen in PYTHONS
    return _Type(value.shape, value.dtype, not issubclass(seen, np.ndarray), is_weak)


def _joined(a: _Type, b: _Type) -> _Type | None:
    """The type that holds both, if there is one."""
    if a.shape != b.shape:
        return None
    specimens = (t.dtype.type(1).item() if t.weak else np.ones(1, t.dtype) for t in (a, b))
    dtype = a.dtype if a.dtype == b.dtype else common_dtype(*specimens)
    if any(not t.weak and t.dtype != dtype for t in (a, b)):
        return None
    return _Type(a.shape, dtype, a.scalar and b.scalar, a.weak and b.weak)


def changed(before: Any, after: Any) -> InvalidType:
    return _changed(_type_of(before), _type_of(after))


def _changed(before: _Type, after: _Type) -> InvalidType:
    return InvalidType(
        located(
            f"a loop's state keeps its shapes and dtypes, but a trip takes {before} and gives "
            f"{after}. Start with the second, or convert the result."
        )
    )


def _origins(values: Sequence[Any]) -> list[Origin]:
    return [o for x in values if isinstance(x, Array) for o in (x._origin, x._place.buffer.origin)]


def _read_as(values: Sequence[Any], types: Sequence[_Type]) -> list[Tensor]:
    pairs = zip(values, types, strict=True)
    return [reported("a loop or a branch", read, x, t.dtype) for x, t in pairs]


def _truth(condition: Any) -> Tensor | None:
    if condition is None:
        return None
    if (value := reported("a condition", read, condition)).size != 1:
        raise InvalidValue(
            located(f"a condition must be one value, not {value.type}. Use .any() or .all().")
        )
    return build.cast(build.reshape(value, ()), BOOL)


def _trips(count: Any) -> "Polynomial | None":
    if count is None or isinstance(count, Dim):
        return count
    if isinstance(count, Dimension):
        return count._dim
    value = reported("a loop's count", read, count)
    if value.shape or kind(value.dtype) not in "iu":
        raise InvalidType(located(f"a loop's count must be one integer, not {value.type}"))
    if not isinstance(count, Array):
        return int(count)
    if value.dtype == np.uint64:
        value = build.map_("minimum", value, build.scalar(INT64_RANGE[1], value.dtype))
    return bound(build.map_("maximum", build.cast(value, INT64), build.scalar(0, INT64)), None)


def rolled_loop(count: Any, start: Any, firsts: Sequence[Any], trip: Trip) -> list[Any]:
    """The last state. With no `count` only a condition ends it, and with no `start` it begins.

    If it makes exactly `count` trips, each may give more values after the state. Those come back
    stacked along a new first axis.
    """
    types = [*map(_type_of, firsts)]
    while True:
        try:
            return _rolled_loop(count, start, firsts, trip, types)
        except _Widened as widened:
            (types,) = widened.args


def _rolled_loop(
    count: Any, start: Any, firsts: Sequence[Any], trip: Trip, types: list[_Type]
) -> list[Any]:
    origins = _origins([count, start, *firsts])
    before = Origin(tuple(origins))

    with gathering() as found:
        trips, values = _trips(count), _read_as(firsts, types)
        if trips is not None and provably(trips, 0):
            return [t.array(value, before) for t, value in zip(types, values, strict=True)]
        counter = counter_for(trips)
        carried = [control.carried(counter, number, t) for number, t in enumerate(values)]
        with confined(), recording() as inside:
            given = [t.array(value, before) for t, value in zip(types, carried, strict=True)]
            more, made = trip(Dimension(named(counter), before), given)
            _require_kept(types, made[: len(types)])
            proceed, nexts = _truth(more), _read_as(made[: len(types)], types)
            rows = [read(x) for x in made[len(types) :]]
            origins += _origins([more, *made])
        for row in rows:
            assert trips is not None
            if any(counter in names(dim_of(n)) for n in row.shape):
                raise Unsupported(located(f"what a loop stacks has a changing shape, {row.shape}"))
            values.append(build.blank((trips, *row.shape), row.dtype))
            carried.append(stack := control.carried(counter, len(carried), values[-1]))
            at: list[Polynomial] = [named(counter), *[0] * row.rank]
            nexts.append(build.update(stack, build.reshape(row, (1, *row.shape)), at))
            types = [*types, _Type(stack.shape, stack.dtype, scalar=False, weak=False)]
        statements = inside.statements
        lasts = stated_loop(counter, values, carried, proceed, nexts, statements, _truth(start))
    origin = Origin(tuple(origins), requirements=tuple(found))
    return [t.array(value, origin) for t, value in zip(types, lasts, strict=True)]


def _require_kept(types: list[_Type], nexts: Sequence[Any]) -> None:
    joined = []
    for old, new in zip(types, map(_type_of, nexts), strict=True):
        if (both := _joined(old, new)) is None:
            raise _changed(old, new)
        joined.append(both)
    if joined != types:
        raise _Widened(joined)


def rolled_branch(
    condition: Any, then: Side, otherwise: Side, operands: Sequence[Any]
) -> list[Any]:
    """The results of one side. Each is handed its own copies of the operands."""
    origins = _origins([condition, *operands])
    before, sides, outer = Origin(tuple(origins)), [], guard()
    if not isinstance(condition, Array):
        made = (then if condition else otherwise)([_copy(x, before) for x in operands])
        return [_copy(x, Origin((before, *_origins([x])))) for x in made]
    with gathering() as found:
        test = _truth(condition)
        for side in (then, otherwise):
            with confined(), recording() as inside:
                inside.guard = outer
                results = side([_copy(x, before) for x in operands])
                origins += _origins(results)
                sides.append(([_snapshot(x) for x in results], inside.statements))
        types = []
        for (_, a), (_, b) in zip(sides[0][0], sides[1][0], strict=True):
            if (both := _joined(a, b)) is None:
                raise InvalidType(located(f"one side of a branch gives {a}, and the other {b}"))
            types.append(both)

        def restated(results: list[tuple[Any, _Type]], statements: list[Tensor]) -> list[Tensor]:
            for statement in statements:
                state(statement)
            values = (t.array(x, before) if isinstance(x, Tensor) else x for x, t in results)
            return _read_as([*values], types)

        assert test is not None
        values = branched(test, lambda: restated(*sides[0]), lambda: restated(*sides[1]))
    origin = Origin(tuple(origins), requirements=tuple(found))
    return [t.array(value, origin) for t, value in zip(types, values, strict=True)]


def _snapshot(x: Any) -> tuple[Any, _Type]:
    """A Python number stays one, to be converted as NumPy does."""
    return x if type(x) in PYTHONS else read(x), _type_of(x)


def _copy(x: Any, origin: Origin) -> Any:
    return x if (like := _type_of(x)).scalar else like.array(read(x), origin)

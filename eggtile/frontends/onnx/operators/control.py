"""Branches and loops, as the IR's own.

A branch is chosen at import if its condition is known. A loop is unrolled if it has a few trips, if
its body cannot be traced once for all of them, or if a shape or an axis needs one of its results.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eggtile.errors import Error, InvalidValue, Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.functions.rolling import rolled_branch, rolled_loop
from eggtile.frontends.onnx.agreement import RelationFound, conformed, leading, simplest
from eggtile.frontends.onnx.decided import clamped, entry
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import (
    NeedsInputs,
    at_hand,
    filled,
    fixed,
    is_of_sizes,
    must_unroll,
    number,
    of_size,
)
from eggtile.frontends.onnx.operators.sequences import Growing, Stacked
from eggtile.frontends.onnx.table import operator
from eggtile.frontends.requirements import assume, gathering
from eggtile.ir.dtypes import BOOL
from eggtile.ir.limits import MAX_SIZE

FEW_TRIPS = 4
MOST_UNROLLED = 1024

# From the counter and the state, to whether to go on (None for always), and then the next state
# followed by the values to stack.
Trip = Callable[[Any, list[Any]], tuple[Any, list[Any]]]


def _arrays(values: Sequence[Any]) -> list[Any]:
    if not all(isinstance(x, Array) for x in values):
        raise Unsupported(located("a sequence or an optional passes through it"))
    return list(values)


def _is_true(condition: Any) -> bool:
    """Whether it is left out, or known to hold."""
    return condition is None or ((known := at_hand(condition)) is not None and bool(known.all()))


def _either(condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> list[Any]:
    return rolled_branch(condition, lambda _: _arrays(yes()), lambda _: _arrays(no()), [])


@operator("If")
def branch(condition: Any, *, then_branch: Any, else_branch: Any) -> Any:
    obstacle = "a shape or an axis depends on its results"
    if at_hand(condition) is None and not must_unroll():
        try:
            with gathering() as limits:
                results = _either(condition, then_branch, else_branch)
                if limits and is_of_sizes(condition):
                    raise Unsupported(located("a side takes only some sizes"))
                # They hold whichever side is taken, and so for more calls than they have to.
                limits[:] = [replace(limit, kind="unmet") for limit in limits]
                return tuple(results)
        except RelationFound:
            obstacle = "a side needs two named dimensions to be equal"
        except Error as error:
            obstacle = str(error)
    try:
        is_taken = number(condition, "the branch to take")
    except Unsupported as error:
        error.args = (f"{error} It cannot be left to the call: {obstacle}",)
        raise
    return tuple(then_branch() if is_taken else else_branch())


def _repeated(count: Any, start: Any, state: list[Any], trip: Trip, stacks: bool) -> list[Any]:
    """The last state and then, if there was any trip, each stack.

    `count` is a size, an array or None, and `start` a bool array or None.
    """
    obstacle = "a shape or an axis depends on its results"
    if not must_unroll() and not (isinstance(count, int) and count <= FEW_TRIPS):
        try:
            with suppress(_EndsEarly):
                return _rolled(count, start, state, trip, stacks)
            return _counted(count, start, state, trip, stacks)
        except Error as error:
            obstacle = str(error)
    try:
        return _unrolled(count, start, state, trip, stacks)
    except _TooLong:
        many = f"this loop has over {MOST_UNROLLED} steps, and would have to be unrolled"
        raise Unsupported(located(f"{many}: {obstacle}")) from None
    except Unsupported as error:
        if isinstance(error, NeedsInputs) or not isinstance(count, int | None):
            error.args = (f"{error} The loop would have to be unrolled: {obstacle}",)
        raise


class _EndsEarly(Exception):
    """A condition decides the length of what a loop stacks."""


def _counted(count: Any, start: Any, state: list[Any], trip: Trip, stacks: bool) -> list[Any]:
    """The loop also counts its trips, and its stacks are cut to that."""
    if count is None:
        raise Unsupported(located("only a condition bounds the length of what it stacks"))

    def counting(counter: Any, values: list[Any]) -> tuple[Any, list[Any]]:
        more, made = trip(counter, values[1:])
        return more, [values[0] + 1, *made]

    trips, *results = _rolled(count, start, [of_size(0), *state], counting, stacks, True)

    def cut(rows: Any) -> Any:
        return leading(rows, 0, clamped(trips, rows._shape[0]))

    last = [
        replace(x, rows=cut(x.rows)) if isinstance(x, Stacked) else x for x in results[: len(state)]
    ]
    return [*last, *map(cut, results[len(state) :])]


def _rolled(
    count: Any, start: Any, state: list[Any], trip: Trip, stacks: bool, is_counted: bool = False
) -> list[Any]:
    """A sequence of the state is not carried. What is appended to it is one more stack."""
    growing = {n: Growing(object()) for n, x in enumerate(state) if isinstance(x, Sequence)}
    arrays = [n for n in range(len(state)) if n not in growing]

    def traced(counter: Any, values: list[Any]) -> tuple[Any, list[Any]]:
        given = growing | dict(zip(arrays, values, strict=True))
        more, made = trip(counter, [given[n] for n in range(len(state))])
        is_steady = _is_true(start) and _is_true(more)
        if is_steady and count is None:
            raise InvalidValue(located("it never ends"))
        if (stacks or growing) and not is_steady and not is_counted:
            raise _EndsEarly
        rows = [*(_appended(made[n], growing[n]) for n in growing), *made[len(state) :]]
        return None if _is_true(more) else more, _arrays([*(made[n] for n in arrays), *rows])

    if (stacks or growing) and count is not None:
        count = (
            clamped(entry(count, "the length of a sequence")) if isinstance(count, Array) else count
        )
        assume(0, count, f"stacking the results of {count} steps")
    firsts = _arrays([state[n] for n in arrays])
    results = rolled_loop(count, None if _is_true(start) else start, firsts, traced)
    last = dict(zip([*arrays, *growing], results, strict=False))
    last |= {n: Stacked(state[n], last[n]) if n in last else state[n] for n in growing}
    return [*(last[n] for n in range(len(state))), *results[len(state) :]]


def _appended(sequence: Any, before: Growing) -> Any:
    is_grown = isinstance(sequence, Growing) and sequence.start is before.start
    if not is_grown or len(sequence.appended) != 1:
        raise Unsupported(located("it carries a sequence, and does not just append one tensor"))
    return sequence.appended[0]


class _TooLong(Exception):
    pass


def _unrolled(count: Any, going: Any, state: list[Any], trip: Trip, stacks: bool) -> list[Any]:
    what = "the number of steps"
    limit = number(count, what) if isinstance(count, Array) else fixed([count], what)[0]
    is_short = limit is not None and limit <= MOST_UNROLLED
    rows = []

    def stepped(step: int, before: list[Any]) -> list[Any]:
        more, made = trip(step, before)
        return [more if more is None else more.reshape(()), *made]

    for step in range(MOST_UNROLLED + 1):
        if limit is not None and step >= limit:
            break
        if going is not None and at_hand(going) is None and is_short and not stacks:
            skipped = [going.reshape(()), *state]
            going, *state = _either(going, partial(stepped, step, state), skipped.copy)
            continue
        if going is not None and not number(going, what):
            break
        if step == MOST_UNROLLED or (going is None and not is_short):
            raise _TooLong
        going, *made = stepped(step, state)
        rows.append(made[len(state) :])
        state = made[: len(state)]
    return [*state, *(np.stack(column) for column in zip(*rows, strict=True))]


def _completed(results: list[Any], declared: Sequence[Any]) -> list[Any]:
    """With the stacks of a loop that made no trip, as the body declares its outputs."""
    types = [value.type.tensor_type for value in declared[len(results) :]]
    return results + [
        filled([0, *(n.dim_value for n in t.shape.dim)], 0, dtype_of(t.elem_type, "a result"))
        for t in types
    ]


@operator("Loop")
def loop(count: Any = None, going: Any = None, *carried: Any, body: Any, outputs: int) -> Any:
    stacks = outputs > len(carried)
    if count is not None and (stacks or at_hand(count) is not None):
        count = clamped(entry(count, "the length of a loop's scan outputs"))
        count = None if isinstance(count, int) and count > MAX_SIZE else count
    elif count is not None:
        count = count.reshape(())
    kept = max(outputs, len(carried))

    def trip(counter: Any, state: list[Any]) -> tuple[Any, list[Any]]:
        """A condition that is left out is handed from trip to trip, but ends nothing."""
        flag = [] if going is None else [filled(going._shape, True, BOOL)]
        more, *made = body(of_size(extent(counter)), *flag, *state)
        if going is None:
            return None, [more.reshape(()), *made[:kept]]
        return more, made[:kept]

    flags = [filled((), True, BOOL)] if going is None else []
    results = _repeated(count, going, [*flags, *carried], trip, stacks)[len(flags) :]
    return tuple(_completed(results, body.graph.output[1 : kept + 1]))


def scanned(
    body: Callable[..., Sequence[Any]], state: Sequence[Any], inputs: Sequence[Any]
) -> list[Any]:
    """`body` takes the state and a row of each input, and gives the state and values to stack."""
    length = simplest([x._shape[0] for x in inputs])
    inputs = [conformed(x, 0, length) for x in inputs]

    def trip(counter: Any, values: list[Any]) -> tuple[None, list[Any]]:
        return None, [*body(*values, *(x[counter, ...] for x in inputs))]

    return _repeated(length, None, [*state], trip, stacks=True)


@operator("Scan")
def scan(*inputs: Any, body: Any, num_scan_inputs: int, opset: int, **layout: Any) -> Any:
    if opset >= 9:
        return _scan(inputs, body, num_scan_inputs, **layout)
    lengths, *batched = inputs  # each has a batch for its first axis
    if lengths is not None:
        raise Unsupported(located("Scan's sequence_lens is not supported. Export for opset 9."))
    directions = layout.get("directions")
    return tuple(scanned(lambda *one: _scan(one, body, num_scan_inputs, directions), [], batched))


def _scan(
    inputs: Any,
    body: Any,
    count: int,
    scan_input_directions: list[int] | None = None,
    scan_input_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
) -> tuple[Any, ...]:
    ways = scan_input_axes or [0] * count, scan_input_directions or [0] * count
    walked = zip(inputs[-count:], *ways, strict=True)
    rows = [np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in walked]
    results = _completed(scanned(body, inputs[:-count], rows), body.graph.output)
    state, stacks = results[: len(inputs) - count], results[len(inputs) - count :]
    ways = scan_output_axes or [0] * len(stacks), scan_output_directions or [0] * len(stacks)
    placed = zip(stacks, *ways, strict=True)
    return (*state, *(np.moveaxis(y[::-1] if back else y, 0, axis) for y, axis, back in placed))

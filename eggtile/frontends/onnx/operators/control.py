"""Branches and loops. A branch is chosen at import if it can be, and a loop is unrolled."""

from contextlib import suppress
from typing import Any

import numpy as np

from eggtile.errors import Error, Unsupported, located
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.onnx.agreement import RelationFound
from eggtile.frontends.onnx.files import dtype_of
from eggtile.frontends.onnx.known import at_hand, filled, fixed, number, of_size
from eggtile.frontends.onnx.operators.shapes import along
from eggtile.frontends.onnx.table import operator
from eggtile.frontends.requirements import gathering
from eggtile.ir.dtypes import BOOL

MOST_STEPS = 1024


def steps(count: Any, what: str) -> range:
    (count,) = fixed([count], f"the length of {what}")
    if count > MOST_STEPS:
        raise Unsupported(
            located(
                f"{what} is unrolled, and has over {MOST_STEPS} steps. "
                "Export fewer, and call the program for each part."
            )
        )
    return range(count)


def _either(condition: Any, yes: list[Any], no: list[Any]) -> list[Any]:
    for a, b in zip(yes, no, strict=True):
        arrays = isinstance(a, Array) and isinstance(b, Array)
        if not arrays or (a._shape, a.dtype) != (b._shape, b.dtype):
            raise Unsupported(located("a result's shape depends on a condition"))
    return [np.where(condition.reshape(()), a, b) for a, b in zip(yes, no, strict=True)]


@operator("If")
def branch(condition: Any, *, then_branch: Any, else_branch: Any) -> Any:
    if at_hand(condition) is None:
        # Both run, if their results are alike and neither limits the sizes that the other takes.
        with suppress(Error, RelationFound), gathering() as limits:
            both = _either(condition, then_branch(), else_branch())
            if limits:
                raise Unsupported
            return tuple(both)
    return tuple(then_branch() if number(condition, "the branch to take") else else_branch())


def _stacked(body: Any, rows: list[list[Any]], skipped: int) -> list[Any]:
    """What each step gave, after the first `skipped` outputs of the body, along a new axis."""
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    types = [value.type.tensor_type for value in body.graph.output[skipped:]]
    return [
        filled([0, *(n.dim_value for n in t.shape.dim)], 0, dtype_of(t.elem_type, "a result"))
        for t in types
    ]


@operator("Loop")
def loop(count: Any = None, going: Any = None, *carried: Any, body: Any) -> Any:
    limit = None if count is None else number(count, "the number of steps")
    state, rows, tested = list(carried), [], going is not None
    going = going if tested else filled((), True, BOOL)
    # With a bound, and nothing to stack, steps after the last can be run and thrown away.
    maskable = (
        limit is not None and limit <= MOST_STEPS and len(body.graph.output) == len(state) + 1
    )
    step = 0
    while limit is None or step < limit:
        masked = tested and maskable and at_hand(going) is None
        if tested and not masked and not number(going, "the number of steps"):
            break
        steps(step + 1, "a loop")
        more, *made = body(of_size(step), going, *state)
        rows.append(made[len(state) :])
        state = _either(going, made, state) if masked else made[: len(state)]
        going, step = going & more if masked else more, step + 1
    return (*state, *_stacked(body, rows, len(state) + 1))


@operator("Scan")
def scan(*inputs: Any, body: Any, num_scan_inputs: int, opset: int, **layout: Any) -> Any:
    if opset >= 9:
        return _scan(inputs, body, num_scan_inputs, **layout)
    lengths, *batched = inputs  # each has a batch for its first axis
    if lengths is not None:
        raise Unsupported(located("Scan's sequence_lens is not supported. Export for opset 9."))
    each = [
        _scan([x[n] for x in batched], body, num_scan_inputs, layout.get("directions"))
        for n in steps(batched[0]._shape[0], "a scan's batch")
    ]
    return tuple(np.stack(column) for column in zip(*each, strict=True))


def _scan(
    inputs: Any,
    body: Any,
    count: int,
    scan_input_directions: list[int] | None = None,
    scan_input_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
) -> tuple[Any, ...]:
    state, rows = list(inputs[:-count]), []
    ways = scan_input_axes or [0] * count, scan_input_directions or [0] * count
    scanned = list(zip(inputs[-count:], *ways, strict=True))
    for n in steps(inputs[-count]._shape[ways[0][0]], "a scan"):
        made = body(*state, *(along(x, axis, ~n if back else n) for x, axis, back in scanned))
        state = made[: len(state)]
        rows.append(made[len(state) :])
    stacks = _stacked(body, rows, len(state))
    ways = scan_output_axes or [0] * len(stacks), scan_output_directions or [0] * len(stacks)
    placed = zip(stacks, *ways, strict=True)
    return (*state, *(np.moveaxis(y[::-1] if back else y, 0, axis) for y, axis, back in placed))

"""Tracing a function: what it reads becomes inputs, and its results and writes become outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from eggtile.errors import Unsupported, located
from eggtile.frontends import pairs
from eggtile.frontends.declarations import Varying
from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.arrays.operands import read
from eggtile.frontends.numpy.control.raising import answering_failures
from eggtile.frontends.numpy.outside.changing import Changing
from eggtile.frontends.numpy.outside.exits import write_exits
from eggtile.frontends.numpy.outside.inputs import TracedInput
from eggtile.frontends.numpy.outside.layouts import OnDevice, layout_of
from eggtile.frontends.numpy.outside.reading import VALUES
from eggtile.frontends.numpy.outside.trees import tree_leaves
from eggtile.frontends.numpy.outside.world import Mode, World
from eggtile.frontends.numpy.tracing.assignments import tidied
from eggtile.frontends.numpy.tracing.attempts import Attempt, CallToTrace, generally, patiently
from eggtile.frontends.numpy.tracing.function import TracedFunction, aliases
from eggtile.frontends.numpy.tracing.steps import answering_steps, has_steps, lend_objects
from eggtile.frontends.requirements import distinct
from eggtile.frontends.statements import closed, state
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dims import Local, evaluate
from eggtile.ir.dims import names as names_in
from eggtile.ir.dtypes import BOOL
from eggtile.ir.graph import Graph
from eggtile.ir.indexmap import Shape
from eggtile.ir.signature import Traced
from eggtile.ir.sized import dim_of
from eggtile.ir.tensor import Tensor

Form = Literal["single", "tuple", "mapping"]

_STATE = float | complex | np.ndarray | np.generic
_MOST_DEVICE_CHECKS = 64  # each is a parameter of every kernel that writes to an input


class _Finished(NamedTuple):
    attempt: Attempt
    function: TracedFunction
    shapes: tuple[Shape, ...]  # of the arrays that it takes, in this call

    @property
    def holds(self) -> bool:
        return not self.function.traced.graph.dimensions or self.function.holds_at(self.shapes)


def trace_function(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    varying: Varying | None = None,
    on_device: OnDevice | None = None,
) -> TracedFunction:
    """With a snapshot of all that `fn` captures, so that the inputs are its arguments."""
    return trace_call(CallToTrace(fn, args, kwargs or {}, "snapshot", varying, on_device))[0]


def trace_call(call: CallToTrace) -> tuple[TracedFunction, Changing]:
    """The most general trace that holds for this call, and what changes in it."""
    made = patiently(call, _function)
    if not made.holds:  # a trace for these sizes alone gives NumPy's answer, or its error
        return trace_call(replace(call, varying=None, may_name=False))
    if made.attempt.inputs.changing.found:
        made = generally(made.attempt, _general_function) or made
    return made.function, made.attempt.inputs.changing


def inlined(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A jitted function's call on expressions."""

    def finish(attempt: Attempt, returned: Any) -> tuple[Callable[..., Any], list[Tensor]]:
        _refuse_lost_state(attempt.world)
        write_exits(attempt.world, returned)
        return attempt.world.script.compiled([]), attempt.recorder.statements

    script, statements = patiently(CallToTrace(fn, args, kwargs, "inline"), finish)
    for statement in statements:  # the call may be in a body
        state(statement)
    return script(fn, args, kwargs, tuple, None)


def _general_function(attempt: Attempt, returned: Any) -> _Finished:
    made, sizes = _function(attempt, returned), attempt.inputs.changing.sizes
    for need in made.function.traced.requirements:
        if names_in(need.margin) <= sizes.keys() and evaluate(need.margin, sizes) < 0:
            raise Unsupported(need.reason)
    if not made.holds:
        raise Unsupported(located("a size is out of the range that `dims` allows"))
    return made


def _function(attempt: Attempt, returned: Any) -> _Finished:
    inputs, script = attempt.inputs, attempt.world.script
    traced, taken, written = _graph(attempt, returned)
    for x in inputs.all:
        if x not in taken and not x.array._scalar:
            layout = layout_of(x.variable.value, inputs.on_device)
            script.require("{}({}, {}) == {}", layout_of, x.variable, inputs.on_device, layout)

    variables = [x.variable for x in taken] + [x.variable for x in inputs.pinned if written]
    values, texts = [v.value for v in variables], [v.name for v in variables]
    for i, x in enumerate(taken):
        if x.array._scalar:
            values[i] = np.array(values[i], x.layout.dtype)
            texts[i] = f"array({texts[i]}, {script.constant(x.layout.dtype)})"
    found = [layout for value in values if (layout := layout_of(value, inputs.on_device))]
    arrays = [x.of(value, inputs.on_device) for x, value in zip(found, values, strict=True)]
    labels, positions = tuple(v.label for v in variables), tuple(map(taken.index, written))
    same = aliases(arrays, positions, labels)
    inputs.lessons.learn_aliases({variables[a].path: variables[b].path for a, b in same})
    attempt.trace.loops.detours.update(c for c in traced.checks if c.kind == "unmet")
    lend_objects(attempt.world, traced.graph)
    call = answering_steps(script.compiled(texts), traced.graph, inputs.history.steps)
    function = TracedFunction(
        traced,
        answering_failures(call, attempt.trace.loops),
        (*(x.layout for x in taken), *found[len(taken) :]),
        labels,
        positions,
        same,
        inputs.on_device,
        script.held_bytes,
        tuple(script.references),
    )
    return _Finished(attempt, function, tuple(layout.shape for layout in found))


def _graph(attempt: Attempt, returned: Any) -> tuple[Traced, list[TracedInput], list[TracedInput]]:
    """Also gives its inputs, and those of them that it writes."""
    world, inputs = attempt.world, attempt.inputs
    for x in inputs.all:
        if x.array._place is not x.place:
            raise Unsupported(
                located(f"the function changes the shape of `{x.variable.label}`. Use .reshape().")
            )
    _refuse_lost_state(world)
    is_alias = inputs.lessons.aliases.__contains__
    written = [x for x in inputs.all if x.is_written and not is_alias(x.variable.path)]
    results = write_exits(world, returned, written) if world.mode == "call" else _results(returned)
    if not (results or written) and has_steps(attempt.recorder.statements):
        results.append(build.scalar(True, BOOL))  # a program runs only for its results
    form, names = _form(returned, len(results), written, world.mode)
    results += [x.root.read() for x in written]
    whole = closed([*map(pairs.interleaved, results)], attempt.recorder.statements)
    _check_inputs(whole.tensors, inputs.all)
    needed = {*whole.tensors, *(x.tensor for x in attempt.arguments)}
    if inputs.changing.sizes:  # each call reads the names from these
        needed |= {x.tensor for x in inputs.all if x.tensor.varies}
    taken = [x for x in inputs.all if x.tensor in needed or x.is_written]
    # By number, so that traces that find their arrays in other places share their code.
    captured = [x.tensor for x in taken if not x.variable.argument]
    numbered = {t: replace(t, op=ir.Input(f"captured {i}")) for i, t in enumerate(captured)}
    given = [numbered.get(x.tensor, x.tensor) for x in taken]
    graph = whole.graph(given, lambda outputs: tidied(outputs, numbered))
    _check_dimensions(graph)
    traced = Traced(graph, form, names, whole.checks, distinct(attempt.required))
    traced = replace(
        traced,
        strides=tuple((i, x.strides) for i, x in enumerate(taken) if x.strides),
        unrolled=(*attempt.trace.loops.unrolled.items(),),
        complex_inputs=tuple(i for i, x in enumerate(taken) if x.is_complex),
        complex_results=tuple(i for i, t in enumerate(results) if pairs.is_complex(t)),
    )
    if _may_write_early(world, len(whole.checks)):
        donors = enumerate(map(taken.index, written), len(results) - len(written))
        traced = replace(traced, donated=tuple(donors))
    return traced, taken, written


def _may_write_early(world: World, checks: int) -> bool:
    """Whether the program itself may write to the user's arrays. A warning or a print may raise,
    and so must come between the two."""
    fits = not world.inputs.on_device or checks <= _MOST_DEVICE_CHECKS
    return world.mode == "call" and not world.reports and fits


def _refuse_lost_state(world: World) -> None:
    """A snapshot may be assigned to and then forgotten, but not if the next call was to read it."""
    lost = [x.variable for x in world.inputs.pinned if x.is_written]
    if world.mode == "snapshot":
        lost += [v for v in world.replaced if isinstance(v.value, _STATE)]
    if lost and world.mode == "call":
        raise Unsupported(
            located(
                f"the function writes to `{lost[0].label}`, whose values tracing needs, or whose "
                "dtype is not supported"
            )
        )
    if lost:
        raise Unsupported(
            located(
                f"the function updates `{lost[0].label}`, and a Program has only a snapshot of "
                "that. Call the jitted function on arrays, or return the new value."
            )
        )


def _results(returned: Any) -> list[Tensor]:
    results = []
    for leaf in tree_leaves(returned):
        if isinstance(leaf, Array | np.ndarray):
            results.append(read(leaf))
        elif not isinstance(leaf, VALUES):
            raise Unsupported(
                located(
                    f"a result of type {leaf.__class__.__name__} is not supported. "
                    "Return arrays and numbers, in tuples, lists, dicts and dataclasses."
                )
            )
    return results


def _form(
    returned: Any, count: int, written: Sequence[TracedInput], mode: Mode
) -> tuple[Form, tuple[str, ...]]:
    """How the program gives its results when it is called by itself."""
    if mode == "snapshot" and not written:
        if isinstance(returned, Array | np.ndarray):
            return "single", ("0",)
        if isinstance(returned, dict) and all(
            isinstance(k, str) and isinstance(v, Array | np.ndarray) for k, v in returned.items()
        ):
            return "mapping", tuple(returned)
    return "tuple", tuple(map(str, range(count + len(written))))


def _check_inputs(tensors: Sequence[Tensor], inputs: Sequence[TracedInput]) -> None:
    own = {x.tensor for x in inputs}
    for t in tensors:
        if isinstance(t.op, ir.Input) and t not in own:
            raise Unsupported(
                located(
                    f"the function uses the traced array {t.op.name!r} from {t.line}, which is "
                    "not one of its arguments"
                )
            )


def _check_dimensions(graph: Graph) -> None:
    own = set(graph.dimensions)
    for t in graph.tensors:
        names = set().union(*map(names_in, map(dim_of, t.extents))) if t.varies else set()
        if others := {name for name in names - own if not isinstance(name, Local)}:
            raise Unsupported(
                located(
                    f"the function uses the dimension {min(others)} at {t.line}, which none of "
                    "its arguments has. Do not keep traced shapes between calls."
                )
            )

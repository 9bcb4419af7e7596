"""Calling a function as `jit` would, with something else for the compiled program."""

import functools

from eggtile.frontends.numpy.outside.script import MISS
from eggtile.frontends.numpy.tracing.attempts import CallToTrace
from eggtile.frontends.numpy.tracing.calls import trace_call
from eggtile.frontends.numpy.tracing.function import decline
from eggtile.ir.calling import as_complex, as_floats
from eggtile.ir.interpret import evaluate
from eggtile.ir.signature import PASSED
from eggtile.runtime.compiled import fail


def interpret(traced, inputs):
    """A traced program's results by the IR's interpreter, with its checks made."""
    graph, count = traced.graph, len(traced.names)
    named = {t.op.name: as_floats(x) for t, x in zip(graph.inputs, inputs, strict=True)}
    outputs = [value.copy() for value in evaluate(graph.outputs, named)]
    for number, value in enumerate(outputs[count:]):
        if value != PASSED:
            fail(traced.checks, number, value)
    return [
        as_complex(x) if n in traced.complex_results else x for n, x in enumerate(outputs[:count])
    ]


def run(fn, args, execute=interpret):
    """Call `fn` as `jit` would, with `execute(traced, inputs)` for the compiled program."""
    function, _ = trace_call(CallToTrace(fn, args, {}))

    def program(inputs):
        return execute(function.traced, inputs)

    result = function.script(fn, args, {}, decline, functools.partial(function.run, program))
    assert result is not MISS
    return result

"""Front ends: each turns a user's program into a `Traced` graph."""

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.functions.creation import constant
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.numpy.tracing.calls import trace_function
from eggtile.frontends.numpy.tracing.expressions import tensor, trace_expression
from eggtile.frontends.numpy.tracing.function import TracedFunction

__all__ = [
    "Array",
    "TracedFunction",
    "constant",
    "erf",
    "tensor",
    "trace_expression",
    "trace_function",
]

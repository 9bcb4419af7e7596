"""Front ends: each turns a user's program into a `Traced` graph."""

from eggtile.frontends.numpy.array import Array
from eggtile.frontends.numpy.elementwise import erf
from eggtile.frontends.numpy.expressions import tensor, trace_expression
from eggtile.frontends.numpy.functions import TracedFunction, trace_function

__all__ = ["Array", "TracedFunction", "erf", "tensor", "trace_expression", "trace_function"]

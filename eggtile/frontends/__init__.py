"""Front ends: each turns a user's program into a `Traced` graph.

`numpy/` runs Python on traced arrays. `onnx/` and `torch/` define their operators as NumPy code on
those same arrays, and share `layers/`. The modules beside this one serve all three:

    constants.py     snapshots of arrays whose values the program holds
    declarations.py  named dimensions, as users write them
    pairs.py         complex tensors, which `planes.py` turns into real ones
    requirements.py  what a program asks of those dimensions
    checks.py        what it asks of its data
    control.py       its loops and branches
    statements.py    the order of those two, and the graph that they end in
"""

from eggtile.frontends.numpy.arrays.array import Array
from eggtile.frontends.numpy.functions.creation import constant
from eggtile.frontends.numpy.functions.elementwise import erf
from eggtile.frontends.numpy.functions.loops import branch, loop, loop_while
from eggtile.frontends.numpy.library import step
from eggtile.frontends.numpy.tracing.calls import trace_function
from eggtile.frontends.numpy.tracing.expressions import tensor, trace_expression
from eggtile.frontends.numpy.tracing.function import TracedFunction

__all__ = [
    "Array",
    "TracedFunction",
    "branch",
    "constant",
    "erf",
    "loop",
    "loop_while",
    "step",
    "tensor",
    "trace_expression",
    "trace_function",
]

"""eggtile: a rule-based tensor compiler on e-graphs."""

import copyreg

from eggtile.errors import Error
from eggtile.frontends import branch, constant, erf, loop, loop_while, step, tensor
from eggtile.frontends.onnx import from_onnx
from eggtile.jit import BoundMethod, Jitted, UnboundMethod, jit
from eggtile.operation import Operation
from eggtile.optimize import optimize
from eggtile.program import Program
from eggtile.saving import functions, pickling
from eggtile.saving.loading import load
from eggtile.targets import Target

# Pickles name functions of `saving`, which stands above these classes.
copyreg.pickle(Program, pickling.reduce)
copyreg.pickle(Jitted, functions.reduce)
copyreg.pickle(BoundMethod, functions.reduce_bound)
copyreg.pickle(UnboundMethod, functions.reduce_unbound)

__all__ = [
    "Error",
    "Operation",
    "Program",
    "Target",
    "branch",
    "constant",
    "erf",
    "from_onnx",
    "jit",
    "load",
    "loop",
    "loop_while",
    "optimize",
    "step",
    "tensor",
]

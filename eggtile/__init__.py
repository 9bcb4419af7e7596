"""eggtile: a rule-based tensor compiler on e-graphs."""

import copyreg

from eggtile.errors import Error
from eggtile.frontends import constant, erf, tensor
from eggtile.frontends.onnx import from_onnx
from eggtile.jit import Jitted, JittedMethod, jit
from eggtile.operation import Operation
from eggtile.optimize import optimize
from eggtile.program import Program
from eggtile.saving import functions, pickling
from eggtile.saving.loading import load
from eggtile.targets import Target

# Pickles name functions of `saving`, which stands above these classes.
copyreg.pickle(Program, pickling.reduce)
copyreg.pickle(Jitted, functions.reduce)
copyreg.pickle(JittedMethod, functions.reduce_method)

__all__ = [
    "Error",
    "Operation",
    "Program",
    "Target",
    "constant",
    "erf",
    "from_onnx",
    "jit",
    "load",
    "optimize",
    "tensor",
]

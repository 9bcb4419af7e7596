"""eggtile: a rule-based tensor compiler on e-graphs."""

from eggtile.errors import Error
from eggtile.frontends import constant, erf, tensor
from eggtile.frontends.onnx import from_onnx
from eggtile.jit import jit
from eggtile.operation import Operation
from eggtile.optimize import optimize
from eggtile.runtime.program import Program
from eggtile.saving import load
from eggtile.targets import Target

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

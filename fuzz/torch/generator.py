"""Eager PyTorch as the reference, for results and for gradients."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from functorch.compile import aot_function

from eggtile import torch_backend
from eggtile.frontends.torch.decompositions import decompositions
from eggtile.ir.dtypes import HALVES
from eggtile.torch_backend.settings import TorchSettings
from fuzz.programs.bounds import FORMULA, bound
from fuzz.programs.generator import Generator
from fuzz.programs.values import Rejected, Value, require
from fuzz.torch.table import DRAWS

SCOPE = {"torch": torch, "F": torch.nn.functional, "aten": torch.ops.aten}
_DECOMPOSITIONS = decompositions()  # which looks up every operator, and is no use of one


def _tensor(array):
    return torch.from_numpy(np.array(array, order="K"))


class Functions(Generator):
    DTYPES = ("float32", "float32", "float64", "float16", "int64", "int32", "uint8", "bool")
    CONSTANTS, IMAGES, SIGNED_ZEROS = 0, 0.5, False
    SIZES = (2, 3, 5, 8, 17, 33, 40)
    COMPILERS = ("eggtile.torch_backend.subgraphs",)
    LENGTHS = (2, 3, 4)
    draws = DRAWS

    def reference(self, line, name, operands):
        require(all(x.size for x in operands))
        code = compile(line, "step.py", "exec")

        def run(arrays):
            scope = SCOPE | {x.name: _tensor(a) for x, a in zip(operands, arrays, strict=True)}
            try:
                exec(code, scope)
            except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
                raise Rejected from None
            return scope[name].numpy()

        return run

    def compiled(self, program, options):
        """Dynamo is slow, so it is used only for sizes that change."""
        eager, differentiates = program.function(SCOPE), self.seed % 2 == 0
        if self.sizes:
            torch._dynamo.reset()
            ours = torch.compile(
                eager, backend=torch_backend.backend, dynamic=True, options=options
            )
        else:
            compiler = partial(torch_backend._compile, TorchSettings(options, None), False)
            ours = aot_function(eager, compiler, decompositions=_DECOMPOSITIONS)

        def call(program):
            wanted = _wanted_gradients(eager, program, self.fast) if differentiates else []
            arrays = [x.array for x in program.inputs]
            got = _with_gradients(
                ours, arrays, [bool(wanted) and x.floating for x in program.inputs]
            )
            return zip([*program.results, *wanted], got, strict=True)

        return call


def _with_gradients(fn, arrays, live):
    args = [_tensor(x).requires_grad_(wanted) for x, wanted in zip(arrays, live, strict=True)]
    with torch.enable_grad():
        results = [*fn(*args)]
        if outputs := [y for y in results if y.requires_grad]:
            seeds = [torch.arange(y.numel()).sin().to(y.dtype).view(y.shape) for y in outputs]
            inputs = [x for x in args if x.requires_grad]
            results += torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)
    return [y.detach().numpy() for y in results]


def _wanted_gradients(eager, program, fast):
    """A Value for each float input, or none at all if any is ill-conditioned, as at a kink."""
    live, count = [x.floating for x in program.inputs], len(program.results)
    floats, known = [x for x in program.inputs if x.floating], {}

    def gradients(arrays):
        given = dict(zip(floats, arrays, strict=True))
        key = hash(tuple(x.tobytes() for x in arrays))
        if key not in known:
            arrays = [given.get(x, x.array) for x in program.inputs]
            known[key] = _with_gradients(eager, arrays, live)[count:]
        return known[key]

    values = [*program.inputs, *(step.value for step in program.steps)]
    if any(x.dtype in HALVES or not x.size for x in values):
        return []
    try:
        wanted = []
        exact = gradients([x.array for x in floats])
        coarse = any(x.dtype == np.float32 for x in values)
        shaky = [replace(x, error=abs(x.wide) * 1e-6 * coarse) for x in floats]
        for n, (x, gradient) in enumerate(zip(floats, exact, strict=False)):
            value = Value(f"the gradient of {x}", gradient)
            terms = max(x.size for x in values)
            value.error = bound(FORMULA, lambda a, n=n: gradients(a)[n], shaky, value, terms, fast)
            require((value.error <= 1e-2 * abs(gradient).max() + 1e-3).all())
            wanted.append(value)
    except (Rejected, RuntimeError):  # some operators have no derivative
        return []
    return wanted

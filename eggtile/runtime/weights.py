"""Working out a program's weight buffers from its constants."""

import numpy as np

from eggtile.errors import OutOfMemory, located
from eggtile.ir.dtypes import NDArray
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.tensor import Constant, Reshape, Tensor
from eggtile.runtime import memory


def prepare(weights: Graph, program: Graph) -> tuple[NDArray, ...]:
    """The outputs of `weights`, given the constants of `program`: dense, aligned and our own."""
    values = (t.op.value for t in program.tensors if isinstance(t.op, Constant))
    constants = {str(i): value for i, value in enumerate(values)}
    buffers = []
    try:
        pending = evaluate([_before_reshapes(t) for t in weights.outputs], constants)
        for t in reversed(weights.outputs):
            value = pending.pop()  # so that each is freed once it is copied
            buffer = memory.aligned(value.shape, value.dtype)
            np.copyto(buffer, value)
            buffers.append(buffer.reshape(t.shape))
    except MemoryError as error:
        raise OutOfMemory(located("out of memory for the program's constants")) from error
    return tuple(reversed(buffers))


def _before_reshapes(t: Tensor) -> Tensor:
    """Reshaping a view would copy it, and reshaping its dense copy does not."""
    while isinstance(t.op, Reshape):
        t = t.args[0]
    return t

"""Working out a program's weight buffers from its constants."""

import numpy as np

from eggtile.errors import OutOfMemory, located
from eggtile.ir.build import before_reshapes
from eggtile.ir.dtypes import NDArray
from eggtile.ir.graph import Graph
from eggtile.ir.interpret import evaluate
from eggtile.ir.tensor import Constant
from eggtile.runtime import memory

_ROWS = 64


def prepare(weights: Graph, program: Graph) -> tuple[NDArray, ...]:
    """The outputs of `weights`, given the constants of `program`: dense, aligned and our own."""
    values = (t.op.value for t in program.tensors if isinstance(t.op, Constant))
    constants = {str(i): value for i, value in enumerate(values)}
    buffers = []
    try:
        # Reshaping a view would copy it, and reshaping its dense copy does not.
        pending = evaluate([before_reshapes(t) for t in weights.outputs], constants)
        for t in reversed(weights.outputs):
            value = pending.pop()  # so that each is freed once it is copied
            buffer = memory.aligned(value.shape, value.dtype)
            _copy(buffer, value)
            buffers.append(buffer.reshape(t.shape))
    except MemoryError as error:
        raise OutOfMemory(located("out of memory for the program's constants")) from error
    return tuple(reversed(buffers))


def _copy(buffer: NDArray, value: NDArray) -> None:
    """Panels have short rows that lie far apart. Those go quickest as single elements, and a few
    from each panel at a time."""
    if value.ndim < 3 or value.strides[-1] != value.itemsize or value.flags.c_contiguous:
        np.copyto(buffer, value)
        return
    row = np.dtype((np.void, value.shape[-1] * value.itemsize))
    to, of = buffer.view(row), value.view(row)
    for start in range(0, value.shape[-2], _ROWS):
        to[..., start : start + _ROWS, :] = of[..., start : start + _ROWS, :]

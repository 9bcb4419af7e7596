"""A custom op's kernel as a function of the tile program.

It takes a `CustomKernel`, and gives a function that has no loops: the op's own code has those. Its
nests say what storing an element of each result comes to. For `Cube(x) + 1`, where the addition is
the *epilogue* that the kernel takes on, the store of `folded` at i0 is `output0[i0] = folded + 1`.
"""

import math

from eggtile.extract.schedule import CustomKernel, Launch
from eggtile.ir import expr as ex
from eggtile.ir import tensor as ir
from eggtile.ir.affine import Affine, address, variable
from eggtile.ir.dtypes import carrier
from eggtile.ir.expr import Expr
from eggtile.ir.indexmap import row_major
from eggtile.ir.own import Type
from eggtile.tiles.buffers import Buffers
from eggtile.tiles.kernel import KernelLowering
from eggtile.tiles.program import Axis, Buffer, Custom, Function, Nest, Store


def custom_function(name: str, launch: Launch, kernel: CustomKernel, buffers: Buffers) -> Function:
    call = kernel.call
    assert isinstance(call.op, ir.CustomCall)
    operation, lowering = call.op.operation, KernelLowering(launch, buffers)
    types = tuple(operation._results(call.operand_types))
    used = {t.op.result: t for t in kernel.siblings if isinstance(t.op, ir.CustomCall)}

    def flatten(e: Expr) -> Expr:
        return lowering.flat_read(e) if isinstance(e, ex.Read) else e

    nests = []
    for number, (shape, dtype) in enumerate(types):
        axes = tuple(Axis(f"i{axis}", Affine(n)) for axis, n in enumerate(shape))
        index = [variable(axis.name) for axis in axes]
        if call.op.epilogue:
            (stage,) = kernel.body.stages
            flat = ex.rewrite(stage.values, flatten)
            stores = lowering.results(index, [flat[value] for value in stage.values])
        else:
            t = used.get(number)
            buffer = buffers.of(t) if t else _spare(number, Type(shape, dtype))
            stores = [Store(buffer, address(index, row_major(shape)), ex.Folded(carrier(dtype)))]
        nests.append(Nest(f"result{number}", axes, None, tuple(stores)))
    inputs = tuple(map(lowering.source, call.args))
    custom = Custom(operation, call.operand_types, types, inputs, tuple(nests), call.op.epilogue)
    return Function(name, (), (), custom=custom)


def _spare(number: int, type: Type) -> Buffer:
    """For a result that nothing reads."""
    return Buffer(f"spare{number}", "intermediate", type.dtype, max(1, math.prod(type.shape)))

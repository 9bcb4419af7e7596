"""Complex tensors, which exist only while a program is traced. Each stands for a pair of real ones.

Whatever only moves elements takes one as it takes any tensor: a view, an update, a gather, a loop.
Arithmetic takes it apart and puts it together, with the functions here. `planes.py` then leaves no
complex tensor in the graph.

    pair(x, y)                  real(z), imag(z)     as two *planes*, each of z's shape
    from_interleaved(memory)    interleaved(z)       as NumPy stores it, with a last axis of 2
"""

from collections.abc import Callable

import numpy as np

from eggtile.errors import user_line
from eggtile.ir import build
from eggtile.ir import tensor as ir
from eggtile.ir.dtypes import BOOL, DType, complex_of, from_bits, part_of
from eggtile.ir.indexmap import Shape, identity_map, index_map
from eggtile.ir.tensor import Tensor

# None is a row of the op table.
PAIR, PARTS = ir.Map("complex"), (ir.Map("real"), ir.Map("imag"))
FROM_INTERLEAVED, INTERLEAVED = ir.Map("from_interleaved"), ir.Map("interleaved")


def is_complex(t: Tensor) -> bool:
    return t.dtype.kind == "c"


def _node(op: ir.Op, args: tuple[Tensor, ...], shape: Shape, dtype: DType) -> Tensor:
    return Tensor(op, args, shape, dtype, user_line(), 1 + max(a.depth for a in args))


def pair(x: Tensor, y: Tensor) -> Tensor:
    """Of two that broadcast, both float32 or both float64."""
    assert x.dtype == y.dtype
    return _node(PAIR, (x, y), build.broadcast_shapes(x.shape, y.shape), complex_of(x.dtype))


def from_interleaved(memory: Tensor) -> Tensor:
    """Its last axis has the extent 2."""
    if memory.op == INTERLEAVED:
        return memory.args[0]
    return _node(FROM_INTERLEAVED, (memory,), memory.shape[:-1], complex_of(memory.dtype))


def interleaved(z: Tensor) -> Tensor:
    """A real tensor is left as it is."""
    if not is_complex(z):
        return z
    if z.op == FROM_INTERLEAVED:
        return z.args[0]
    return _node(INTERLEAVED, (z,), (*z.shape, 2), part_of(z.dtype))


def as_floats(z: Tensor, /) -> Tensor:
    """With a last axis that is twice as long."""
    return build.reshape(interleaved(z), (*z.shape[:-1], 2 * z.shape[-1]))


def from_floats(x: Tensor, /) -> Tensor:
    return from_interleaved(build.reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2)))


def input_(name: str, shape: Shape, dtype: DType) -> tuple[Tensor, Tensor]:
    """An input of the graph, and the value that it holds."""
    if dtype.kind != "c":
        return (x := build.input_(name, shape, dtype)), x
    return (x := build.input_(name, (*shape, 2), part_of(dtype))), from_interleaved(x)


def part(z: Tensor, which: int) -> Tensor:
    """0 is the real one. It sees through views, so that a constant part shows as such."""
    views, dtype = [], part_of(z.dtype)
    while isinstance(z.op, ir.View | ir.Reshape):
        views.append(z)
        z = z.args[0]
    if z.op == PAIR:
        x = build.broadcast(z.args[which], z.shape)
    elif z.op == FROM_INTERLEAVED:
        whole = identity_map(z.shape)
        steps = [*whole.steps, [0] * z.rank]
        x = build.view(z.args[0], index_map(z.shape, [*whole.offsets, which], steps))
    elif isinstance(z.op, ir.Scalar):
        value = from_bits(z.op.bits, z.dtype)
        x = build.scalar(value.imag if which else value.real, dtype)
    else:
        x = _node(PARTS[which], (z,), z.shape, dtype)
    for t in reversed(views):
        x = build.view(x, t.op.map) if isinstance(t.op, ir.View) else build.reshape(x, t.shape)
    return x


def parts(z: Tensor) -> tuple[Tensor, Tensor]:
    return part(z, 0), part(z, 1)


def linear(function: Callable[..., Tensor], *args: Tensor) -> Tensor:
    """A function of real tensors, applied to each part if they are complex."""
    if not is_complex(args[0]):
        return function(*args)
    return pair(*(function(*(part(z, which) for z in args)) for which in (0, 1)))


def known(t: Tensor) -> np.generic | None:
    """The value of all its elements, if it is plain that they have one."""
    source = build.viewed(t)
    return from_bits(source.op.bits, t.dtype) if isinstance(source.op, ir.Scalar) else None


def cast(x: Tensor, dtype: DType) -> Tensor:
    """To any real dtype but bool, a complex number gives its real part."""
    if x.dtype == dtype:
        return x
    if dtype.kind == "c" and is_complex(x):
        return linear(lambda plane: cast(plane, part_of(dtype)), x)
    if dtype.kind == "c":
        return pair(cast(x, part_of(dtype)), build.scalar(0, part_of(dtype)))
    if is_complex(x) and dtype == BOOL:
        return build.map_("bitwise_or", *(cast(plane, BOOL) for plane in parts(x)))
    if is_complex(x):
        return cast(part(x, 0), dtype)
    if isinstance(x.op, ir.Scalar):
        return build.scalar(from_bits(x.op.bits, x.dtype), dtype)
    return build.cast(x, dtype)

"""Views, and operators that only move elements."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eggtile.frontends.numpy.arrays.dimension import extent
from eggtile.frontends.numpy.arrays.operands import new_array, read
from eggtile.frontends.torch.sizes import larger, provably, smaller, symbols
from eggtile.frontends.torch.table import count_to, decline, defines, filled, fresh, to, wide
from eggtile.frontends.torch.tensors import hint, inverse, is_dense, memory_order
from eggtile.ir import build
from eggtile.ir.indexmap import IndexMap, index_map

_ENDLESS = 2**62  # PyTorch writes an open end as the greatest int64


@defines(
    "view.default _unsafe_view view_copy.default squeeze squeeze_copy unsqueeze unsqueeze_copy"
)
def reshape(x: Any, how: Any = None, *, like: Any) -> Any:
    return x.reshape(like.shape)


@defines("expand expand_copy")
def expand(x: Any, size: Any, *, implicit: bool = False, like: Any) -> Any:
    return np.broadcast_to(x, like.shape)


@defines("prims::broadcast_in_dim")
def broadcast_in_dim(x: Any, shape: Any, axes: list[int]) -> Any:
    return np.broadcast_to(np.expand_dims(x, tuple(set(range(len(shape))) - set(axes))), shape)


defines("permute permute_copy")(lambda x, dims: x.transpose(dims))
defines("t t_copy")(lambda x: x.T)
defines("transpose transpose_copy")(lambda x, a, b: x.swapaxes(a, b) if x.ndim else x)
defines("flip")(lambda x, dims: np.flip(x, dims) if x.ndim else x)
defines("repeat")(lambda x, repeats: np.tile(x, repeats))
defines("tril")(lambda x, diagonal=0: np.tril(x, diagonal))
defines("triu")(lambda x, diagonal=0: np.triu(x, diagonal))
defines("diagonal")(lambda x, offset=0, dim1=0, dim2=1: np.diagonal(x, offset, dim1, dim2))


def _on(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (dim % x.ndim), index, ...)


def _span(x: Any, dim: int, start: Any, end: Any, step: Any) -> tuple[Any, ...]:
    """The index of a slice, with its bounds clamped as they are at this call."""
    n = x.shape[dim]

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if isinstance(bound, int) and (bound == 0 or abs(bound) >= _ENDLESS):
            return n if bound > 0 else 0
        return smaller(bound, n) if provably(0, bound) else larger(bound + n, 0)

    low = clamped(start, 0)
    return _on(x, dim, slice(low, larger(clamped(end, n), low), step))


@defines("slice.Tensor slice_copy.Tensor")
def slice_(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return x[_span(x, dim, start, end, step)]


@defines("select.int select_copy.int")
def select(x: Any, dim: int, index: Any) -> Any:
    return x[_on(x, dim, index)]


def _with(x: Any, index: Any, value: Any) -> Any:
    y = fresh(x)
    y[index] = to(value, x.dtype)
    return y


@defines("slice_scatter")
def slice_scatter(
    x: Any, value: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    return _with(x, _span(x, dim, start, end, step), value)


@defines("select_scatter")
def select_scatter(x: Any, value: Any, dim: int, index: Any) -> Any:
    return _with(x, _on(x, dim, index), value)


@defines("slice_backward")
def slice_backward(dy: Any, sizes: Any, *span: Any) -> Any:
    return slice_scatter(filled(sizes, 0, dy.dtype), dy, *span)


@defines("select_backward")
def select_backward(dy: Any, sizes: Any, dim: int, index: Any) -> Any:
    return select_scatter(filled(sizes, 0, dy.dtype), dy, dim, index)


@defines("diagonal_scatter")
def diagonal_scatter(x: Any, value: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    y = np.moveaxis(x, (dim1, dim2), (-2, -1))
    rows, columns = y.shape[-2:]
    first = max(offset, 0)
    by_column = filled((*y.shape[:-2], columns), 0, x.dtype)
    by_column = slice_scatter(by_column, value, -1, first, first + value.shape[-1])
    y = np.where(np.eye(rows, columns, offset, bool, like=x), by_column[..., None, :], y)
    return np.moveaxis(y, (-2, -1), (dim1, dim2))


@defines("split.Tensor split_with_sizes split_with_sizes_copy unsafe_split unsafe_split_with_sizes")
def split(x: Any, sizes: Any, dim: int = 0, *, like: Any) -> list[Any]:
    ends = pairwise(accumulate((part.shape[dim] for part in like), initial=0))
    return [x[_on(x, dim, slice(*pair))] for pair in ends]


@defines("unbind.int unbind_copy.int")
def unbind(x: Any, dim: int = 0, *, like: Any) -> list[Any]:
    return [select(x, dim, i) for i in range(len(like))]


@defines("cat.default")
def concatenate(parts: list[Any], dim: int = 0, *, like: Any) -> Any:
    """An empty vector joins anything."""
    kept = [to(x, like.dtype) for x in parts if x._shape != (0,)]
    return np.concatenate(kept, dim) if kept else like


@defines("stack")
def stack(parts: list[Any], dim: int = 0, *, like: Any) -> Any:
    return np.stack([to(x, like.dtype) for x in parts], dim)


@defines("roll")
def roll(x: Any, shifts: list[Any], dims: Any = ()) -> Any:
    return np.roll(x, tuple(shifts), tuple(dims)) if dims else np.roll(x, shifts[0])


@defines("unfold unfold_copy")
def unfold(x: Any, dim: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x[None][:size]
    return sliding_window_view(x, size, dim)[_on(x, dim, slice(None, None, step))]


def _padded(x: Any, pads: list[Any], mode: Any, **fill: Any) -> Any:
    """`pads` starts at the last axis, and a negative one crops."""
    pairs = [(0, 0)] * (x.ndim - len(pads) // 2) + [*zip(pads[-2::-2], pads[::-2], strict=True)]
    x = np.pad(x, [(larger(a, 0), larger(b, 0)) for a, b in pairs], mode, **fill) if pairs else x
    ends = zip(pairs, x.shape, strict=True)
    return x[(*(slice(larger(-a, 0), n - larger(-b, 0)) for (a, b), n in ends), ...)]


@defines("constant_pad_nd")
def pad(x: Any, pads: list[Any], value: Any = 0) -> Any:
    return _padded(x, pads, "constant", constant_values=value)


def _unpadded(mode: str, dy: Any, x: Any, pads: list[Any]) -> Any:
    """The gradient: each element is added to the one that it was a copy of."""
    dx = wide(dy)
    for axis, pair in enumerate(zip(pads[::2], pads[1::2], strict=True), 1):
        n, rows = x.shape[-axis], np.moveaxis(dx, -axis, 0)
        sums = fresh(filled([n, *rows.shape[1:]], 0, dx.dtype))
        np.add.at(sums, _padded(count_to(n), [*pair], mode), rows)
        dx = np.moveaxis(sums, 0, -axis)
    return dx


for _rank in 1, 2, 3:
    for _name, _mode in ("reflection", "reflect"), ("replication", "edge"):
        defines(f"{_name}_pad{_rank}d")(partial(_padded, mode=_mode))
        defines(f"{_name}_pad{_rank}d_backward")(partial(_unpadded, _mode))


def _strided(x: Any, source: Any, size: Any, stride: Any, offset: Any) -> tuple[Any, IndexMap]:
    """The memory of `x`, whose example is `source`, and a view of that."""
    if not is_dense(source):
        decline("as_strided of a tensor with gaps")
    if offset is not None and symbols(source.storage_offset()):
        decline("as_strided from an offset that varies")
    start = 0 if offset is None else offset - hint(source.storage_offset())
    last = start + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    if not (provably(0, start) and provably(last + 1, x.size)):
        decline("as_strided beyond the tensor")
    map = index_map([extent(n) for n in size], [extent(start)], [[extent(n) for n in stride]])
    return x.transpose(memory_order(source)).reshape(x.size), map


@defines("as_strided as_strided_copy")
def as_strided(x: Any, size: Any, stride: Any, offset: Any = None, *, examples: Any) -> Any:
    memory, map = _strided(x, examples[0], size, stride, offset)
    return new_array(build.view(read(memory), map))


@defines("as_strided_scatter")
def as_strided_scatter(
    x: Any, value: Any, size: Any, stride: Any, offset: Any = None, *, examples: Any
) -> Any:
    memory, map = _strided(x, examples[0], size, stride, offset)
    y = _with(memory, new_array(build.view(read(count_to(x.size)), map)), value)
    order = memory_order(examples[0])
    return y.reshape([x.shape[a] for a in order]).transpose(inverse(order))

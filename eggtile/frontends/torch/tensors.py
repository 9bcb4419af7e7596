"""PyTorch's dtypes and strides, in NumPy's terms."""

from typing import Any

import numpy as np
import torch

from eggtile.ir.dtypes import BFLOAT16, BY_NAME, DType, NDArray

DTYPES: dict[Any, DType] = {getattr(torch, name): dtype for name, dtype in BY_NAME.items()}

Order = tuple[int, ...]

_UNKNOWN = 2**20  # for a size that depends on the data


def hint(n: Any) -> int:
    """A size as it was when the graph was traced. Comparing symbolic ones would add guards."""
    value = n if isinstance(n, int) else n.node.hint
    return _UNKNOWN if value is None else int(value)


def memory_order(x: Any) -> Order:
    """The axes from the outermost to the innermost, so that a dense tensor has x's strides."""
    keys = [(-hint(stride), hint(n) == 1) for n, stride in zip(x.shape, x.stride(), strict=True)]
    return tuple(sorted(range(x.ndim), key=keys.__getitem__))


def reading_order(x: Any) -> Order | None:
    """As `memory_order`, or None if the axes that move through memory are in order already."""
    order = memory_order(x)
    moving = [a for a in order if hint(x.shape[a]) > 1 and hint(x.stride(a))]
    return None if moving == sorted(moving) else order


def repeated_axes(x: Any) -> Order:
    """Those that `expand` made."""
    return tuple(a for a in range(x.ndim) if hint(x.shape[a]) > 1 and not hint(x.stride(a)))


def is_dense(x: Any) -> bool:
    """Whether its elements fill a block of memory, in some order of its axes."""
    step = 1
    for a in reversed(memory_order(x)):
        if hint(x.shape[a]) != 1 and hint(x.stride(a)) != step:
            return False
        step *= hint(x.shape[a])
    return True


def inverse(order: Order) -> Order:
    return tuple(np.argsort(order).tolist())


def as_numpy(x: Any) -> NDArray:
    """An array that shares the memory of a tensor on the CPU, and keeps it alive."""
    x = x.detach()
    array: NDArray = (x.view(torch.int16) if x.dtype is torch.bfloat16 else x).numpy(force=True)
    return array.view(BFLOAT16) if x.dtype is torch.bfloat16 else array

"""New tensors."""

from typing import Any

import numpy as np

from eggtile.frontends.torch.table import count_to, defines, filled, to
from eggtile.ir.dtypes import FLOAT64, INT64, kind


@defines(
    "zeros zeros_like new_zeros zero _efficientzerotensor "
    "empty empty_like new_empty empty_strided new_empty_strided empty_permuted"
)
def zeros(*args: Any, dtype: Any = None, like: Any) -> Any:
    return like


@defines("ones ones_like new_ones")
def ones(*args: Any, dtype: Any = None, like: Any) -> Any:
    return filled(like.shape, 1, like.dtype)


@defines("full full_like new_full scalar_tensor")
def full(*args: Any, dtype: Any = None, like: Any) -> Any:
    return filled(like.shape, args[-1], like.dtype)


@defines("arange")
def arange(*args: Any, dtype: Any = None, like: Any) -> Any:
    start, step = (args[0] if len(args) > 1 else 0), (args[2] if len(args) > 2 else 1)
    return _steps(like, start, step)


@defines("prims::iota")
def iota(length: Any, *, start: Any, step: Any, dtype: Any, requires_grad: bool, like: Any) -> Any:
    return _steps(like, start, step)


def _steps(like: Any, start: Any, step: Any) -> Any:
    whole = kind(like.dtype) != "f" or (isinstance(start, int) and isinstance(step, int))
    x = to(count_to(like.size), INT64 if whole else FLOAT64)
    x = x if isinstance(step, int) and step == 1 else x * to(step, x.dtype)
    return x if isinstance(start, int) and start == 0 else x + to(start, x.dtype)


@defines("eye")
def eye(*args: Any, dtype: Any = None, like: Any) -> Any:
    return np.equal.outer(*map(count_to, like.shape))

"""Negative log-likelihood, and so cross entropy. The classes are axis 1, or the only one."""

from typing import Any

import numpy as np

from eggtile.frontends.torch.indexing import gather, within
from eggtile.frontends.torch.table import along, count_to, defines, to, wide

_NONE, _MEAN = 0, 1  # of `reduction`; the third is a sum


def _weights(x: Any, target: Any, weight: Any, ignored: Any) -> tuple[Any, Any, Any]:
    """Which samples count, their classes, and their weights."""
    target = target.reshape(()) if x.ndim == 1 else target
    counted = target != to(ignored, np.dtype("int64"))
    classes = within(np.where(counted, target, 0), x.shape[min(x.ndim - 1, 1)])
    each = to(1, x.dtype) if weight is None else wide(weight)[classes]
    return counted, classes, np.where(counted, each, 0)


@defines("nll_loss_forward nll_loss2d_forward")
def loss(x: Any, target: Any, weight: Any, reduction: int, ignored: Any) -> tuple[Any, Any]:
    x, axis = wide(x), min(x.ndim - 1, 1)
    counted, classes, weights = _weights(x, target, weight, ignored)
    index = np.expand_dims(classes, axis)
    picked = gather(x, axis, index, like=to(index, x.dtype)).reshape(classes.shape)
    losses, total = np.where(counted, -picked * weights, 0), weights.sum()
    if reduction == _NONE:
        return losses, to(0, x.dtype) if axis else total
    return losses.sum() / total if reduction == _MEAN else losses.sum(), total


@defines("nll_loss_backward nll_loss2d_backward")
def loss_backward(
    dy: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: Any, total: Any
) -> Any:
    x, axis = wide(x), min(x.ndim - 1, 1)
    counted, classes, weights = _weights(x, target, weight, ignored)
    each = -weights * (wide(dy) / wide(total) if reduction == _MEAN else wide(dy))
    chosen = along(count_to(x.shape[axis]), axis, x.ndim) == np.expand_dims(classes, axis)
    return np.where(chosen, np.expand_dims(np.where(counted, each, 0), axis), 0)

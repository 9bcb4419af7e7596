"""What PyTorch is asked to rewrite before we see a graph: only operators that we do not define,
since tracing a decomposition takes far longer than a definition does."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from eggtile.frontends.torch.table import definition_of
from eggtile.frontends.torch.tensors import inverse, memory_order

aten = torch.ops.aten

# Beyond the core set.
_MORE = """_addmm_activation _batch_norm_with_update _batch_norm_with_update_functional
adaptive_max_pool2d adaptive_max_pool3d batch_norm_backward dist grid_sampler_2d narrow_copy
native_batch_norm tril_indices triu_indices upsample_bicubic2d upsample_nearest2d_backward"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(aten, name) for name in _MORE.split()])
    table = {
        target: rewrite
        for target, rewrite in table.items()
        if definition_of(target) is None
        and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ())
    }
    return table | {aten.native_dropout.default: _dropout}


def _dropout(x: Any, p: float, train: bool | None) -> tuple[Any, Any]:
    """The mask does not depend on `x`, so PyTorch can draw every mask before one program runs."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = memory_order(x)  # in which eager draws
    blank = torch.empty([x.shape[a] for a in order], dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p).permute(inverse(order))
    return aten.native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p)), mask

"""The fused layers that `nn.MultiheadAttention` and its encoder layer call in inference."""

from typing import Any

import numpy as np

from eggtile.frontends.layers.formulas import attend, gelu, scores, softmax, standardize
from eggtile.frontends.torch.table import defines, to, wide
from eggtile.ir.dtypes import BOOL

_BY_KEY = 1  # the kind of mask that is (batch, keys)


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    return wide(x) @ wide(weight).T + wide(bias)


@defines("_native_multi_head_attention")
def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    with_weights: bool = True,
    averaged: bool = True,
    mask_kind: int | None = None,
) -> tuple[Any, Any]:
    """Whatever is not 0 in the mask is left out."""
    parts = zip((query, key, value), np.split(weight, 3), np.split(bias, 3), strict=True)
    q, k, v = (
        _linear(x, w, b).reshape(*x.shape[:2], heads, width // heads).swapaxes(1, 2)
        for x, w, b in parts
    )
    scale = (width // heads) ** -0.5
    if mask is not None:
        mask = ~to(mask[:, None, None] if mask_kind == _BY_KEY and mask.ndim == 2 else mask, BOOL)

    def weights() -> Any:
        p = softmax(scores(q, k, scale, mask))
        return p.mean(1) if averaged else p

    y = attend(q, k, v, scale=scale, mask=mask).swapaxes(1, 2).reshape(query.shape)
    return _linear(y, out_weight, out_bias), weights


@defines("_transformer_encoder_layer_fwd")
def encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, norm_first, epsilon) = rest[:4], rest[4:7]
    first_norm, second_norm, up, down = (rest[i : i + 2] for i in range(7, 15, 2))
    mask, mask_kind = (*rest[15:], None, None)[:2]

    def attended(x: Any) -> Any:
        arguments: Any = (x, x, x, width, heads, *projections, mask, False, False, mask_kind)
        return multi_head_attention(*arguments)[0]

    def fed(x: Any) -> Any:
        hidden = _linear(x, *up)
        return _linear(gelu(hidden) if uses_gelu else np.maximum(hidden, 0), *down)

    def normed(x: Any, weight: Any, bias: Any) -> Any:
        return standardize(x, (-1,), epsilon)[0] * wide(weight) + wide(bias)

    x = wide(x)
    for block, norm in (attended, first_norm), (fed, second_norm):
        x = x + block(normed(x, *norm)) if norm_first else normed(x + block(x), *norm)
    return x

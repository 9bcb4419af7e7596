"""Attention in its usual forms, and rotary embeddings."""

from typing import Any

import numpy as np

from eggtile.frontends.layers.formulas import attend
from eggtile.frontends.onnx.agreement import aligned, conformed
from eggtile.frontends.onnx.known import filled, of_size, positions
from eggtile.frontends.onnx.operators.shapes import concat
from eggtile.frontends.onnx.table import cast, operator, wide
from eggtile.ir.dtypes import BOOL, kind


def _heads(x: Any, count: int) -> Any:
    """(batch, heads, sequence, width), from that or from (batch, sequence, heads * width)."""
    if x.ndim == 4:
        return x
    return x.reshape(*x._shape[:2], count, x._shape[2] // count).swapaxes(1, 2)


def _joined(x: Any) -> Any:
    batch, heads, length, width = x._shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * width)


@operator("Attention")
def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    past_key: Any = None,
    past_value: Any = None,
    lengths: Any = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    outputs: int,
    **others: Any,
) -> Any:
    usual = {"softcap": 0, "left_window_size": -1, "right_window_size": -1, "softmax_precision": 1}
    others.pop("qk_matmul_output_mode", None)
    if outputs > 3 or lengths is not None or others.items() - usual.items():
        return NotImplemented
    flat, past = q.ndim == 3, 0
    q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    if past_key is not None:
        past, k, v = past_key._shape[2], concat(past_key, k, axis=2), concat(past_value, v, axis=2)
    batch, heads, length, width = q._shape
    k, v = conformed(k, 0, batch), conformed(conformed(v, 0, batch), 2, total := k._shape[2])
    if mask is not None:
        short = total - mask._shape[-1]
        if kind(mask.dtype) in "iu" or (isinstance(short, int) and short):
            return NotImplemented
        mask = conformed(wide(mask), -1, total)
        mask, _ = aligned(mask, filled((batch, heads, length, total), 0, BOOL))
    blank_rows = mask is not None
    if is_causal:
        seen = positions(total) <= positions(length, 0, 2) + of_size(past)
        hidden = False if mask is None or mask.dtype == BOOL else -np.inf
        mask = seen if mask is None else np.where(seen, mask, hidden)
    queries, keys, values, groups = wide(q), wide(k), wide(v), k._shape[1]
    if groups != heads:  # the heads of a group share their keys by broadcasting
        queries = queries.reshape(batch, groups, heads // groups, length, width)
        keys, values = keys[:, :, None], values[:, :, None]
        if mask is not None and mask.ndim > 2:
            split = (1, 1) if mask._shape[-3] == 1 else (groups, heads // groups)
            mask = mask.reshape(*mask._shape[:-3], *split, *mask._shape[-2:])
    factor = q.shape[3] ** -0.5 if scale is None else scale
    y = attend(queries, keys, values, scale=factor, mask=mask, blank_rows=blank_rows)
    y = cast(y, q.dtype).reshape(batch, heads, length, v._shape[3])
    return _joined(y) if flat else y, k, v


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Any,
    cos: Any,
    sin: Any,
    position_ids: Any = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Any:
    heads = wide(_heads(x, num_heads))
    width = rotary_embedding_dim or heads._shape[3]
    half = width // 2
    if position_ids is not None:
        cos, sin = cos[position_ids], sin[position_ids]
    cuts = (0, width, 2), (1, width, 2)
    first, second = cuts if interleaved else ((0, half), (half, width))
    a, b, cos, sin = aligned(
        heads[..., slice(*first)],
        heads[..., slice(*second)],
        *(wide(table)[:, None, :, :half] for table in (cos, sin)),
    )
    turned = np.stack([cos * a - sin * b, sin * a + cos * b], -1 if interleaved else -2)
    y = np.concatenate([turned.reshape(*a._shape[:3], width), heads[..., width:]], -1)
    return cast(_joined(y) if x.ndim == 3 else y, x.dtype)

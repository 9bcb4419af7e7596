"""Scaled dot-product attention, under the names of each kernel that PyTorch chooses from."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from eggtile.frontends.layers import formulas
from eggtile.frontends.torch.table import decline, defines, wide

_SDPA = "_scaled_dot_product"


@dataclass(frozen=True)
class _Attention:
    """With fewer heads of keys than of queries, an axis after the heads holds each group."""

    q: Any
    k: Any
    v: Any
    mask: Any
    scale: Any
    heads: tuple[Any, ...]  # the queries' leading extents, as PyTorch has them

    def merged(self, x: Any) -> Any:
        return x.reshape(*self.heads, *x.shape[self.q.ndim - 2 :])

    def scores(self) -> Any:
        return formulas.scores(self.q, self.k, self.scale, self.mask)

    def results(self, like: list[Any]) -> tuple[Any, ...]:
        """What follows the first two is state that only PyTorch's own gradient would read."""

        def log_sums() -> Any:
            if 0 in like[1]._shape:
                return like[1]
            scores = self.scores()
            top = scores.max(-1, keepdims=True)
            sums = np.log(np.exp(scores - top).sum(-1, keepdims=True)) + top
            sums = self.merged(np.where(top == -np.inf, 0, sums))[..., 0]
            spare = like[1].shape[sums.ndim - 1] - sums.shape[-1]
            return np.pad(sums, [(0, 0)] * (sums.ndim - 1) + [(0, spare)]).reshape(like[1].shape)

        y = formulas.attend(
            self.q, self.k, self.v, scale=self.scale, mask=self.mask, blank_rows=True
        )
        return self.merged(y), log_sums, *like[2:]

    def gradients(self, dy: Any, y: Any, log_sums: Any) -> tuple[Any, ...]:
        rows = self.q.shape[:-1]
        dy, y = (wide(x).reshape(*rows, x.shape[-1]) for x in (dy, y))
        log_sums = log_sums[(*[slice(None)] * len(self.heads), slice(None, rows[-1]))]
        p = np.exp(self.scores() - wide(log_sums).reshape(*rows, 1))
        ds = p * (dy @ self.v.mT - (dy * y).sum(-1, keepdims=True))
        dk, dv = ds.mT @ self.q * self.scale, p.mT @ dy
        if self.q.ndim > len(self.heads) + 2:
            dk, dv = dk.sum(-3), dv.sum(-3)
        return self.merged(ds @ self.k * self.scale), dk, dv, lambda: self.merged(ds)


def _attention(
    q: Any, k: Any, v: Any, mask: Any, dropout: float, causal: bool, scale: Any, offset: Any = 0
) -> _Attention:
    if dropout:
        decline("dropout inside attention")
    q, k, v, mask, heads = wide(q), wide(k), wide(v), wide(mask), q.shape[:-2]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if causal:
        seen = np.tri(q.shape[-2], k.shape[-2], offset, bool, like=q)
        mask = seen if mask is None else np.where(seen, mask, -math.inf)
    if q.ndim > 2 and k._shape[-3] != q._shape[-3]:
        groups = k.shape[-3]

        def grouped(x: Any) -> Any:
            if x is None or x.ndim < 3:
                return x
            split = (1, 1) if x._shape[-3] == 1 else (groups, x.shape[-3] // groups)
            return x.reshape(*x.shape[:-3], *split, *x.shape[-2:])

        q, k, v, mask = map(grouped, (q, k, v, mask))
    return _Attention(q, k, v, mask, scale, heads)


@defines(f"{_SDPA}_flash_attention_for_cpu")
def on_cpu(
    q: Any,
    k: Any,
    v: Any,
    dropout: float = 0,
    causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
    like: Any,
) -> tuple[Any, ...]:
    return _attention(q, k, v, attn_mask, dropout, causal, scale).results(like)


@defines(f"{_SDPA}_flash_attention.default")
def flash(
    q: Any,
    k: Any,
    v: Any,
    dropout: float = 0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: Any = None,
    like: Any,
) -> tuple[Any, ...]:
    """This kernel's triangle ends at the last key."""
    offset = k.shape[-2] - q.shape[-2]
    return _attention(q, k, v, None, dropout, causal, scale, offset).results(like)


@defines(f"{_SDPA}_efficient_attention {_SDPA}_cudnn_attention")
def biased(
    q: Any,
    k: Any,
    v: Any,
    bias: Any,
    with_sums: bool,
    dropout: float = 0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: Any = None,
    like: Any,
) -> tuple[Any, ...]:
    return _attention(q, k, v, bias, dropout, causal, scale).results(like)


@defines(f"{_SDPA}_flash_attention_for_cpu_backward")
def on_cpu_backward(dy: Any, *args: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    q, k, v, y, sums, dropout, causal = args
    return _attention(q, k, v, attn_mask, dropout, causal, scale).gradients(dy, y, sums)


@defines(f"{_SDPA}_flash_attention_backward")
def flash_backward(dy: Any, *args: Any, scale: Any = None) -> Any:
    q, k, v, y, sums, _, _, _, _, dropout, causal, _, _ = args
    offset = k.shape[-2] - q.shape[-2]
    return _attention(q, k, v, None, dropout, causal, scale, offset).gradients(dy, y, sums)


@defines(f"{_SDPA}_efficient_attention_backward")
def efficient_backward(dy: Any, *args: Any, scale: Any = None) -> Any:
    q, k, v, bias, y, sums, _, _, dropout, _, *causal = args
    return _attention(q, k, v, bias, dropout, any(causal), scale).gradients(dy, y, sums)


@defines(f"{_SDPA}_cudnn_attention_backward")
def cudnn_backward(dy: Any, *args: Any, scale: Any = None) -> Any:
    q, k, v, y, sums, _, _, bias, _, _, _, _, dropout, causal = args
    return _attention(q, k, v, bias, dropout, causal, scale).gradients(dy, y, sums)

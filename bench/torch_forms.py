"""The workloads as PyTorch modules, written with its fused calls wherever it has one."""

from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as nn

from bench.suite import Workload

# PyTorch takes NumPy's `axis` and `keepdims`, so only a few functions need another name.
XP = SimpleNamespace(
    **{
        name: getattr(torch, name)
        for name in ("abs", "arctan2", "argmin", "cos", "exp", "log", "mean", "sin", "sqrt", "sum")
    },
    concatenate=torch.cat,
    max=torch.amax,
    min=torch.amin,
)


class Module(torch.nn.Module):
    """A workload with its weights as parameters, which compilers and exporters can freeze."""

    def __init__(self, workload: Workload, weights: list[np.ndarray]) -> None:
        super().__init__()
        self.fused, self.plain = FUSED.get(workload.name), workload.fn
        self.weights = torch.nn.ParameterList(
            torch.nn.Parameter(in_torch_layout(torch.tensor(w)), requires_grad=False)
            for w in weights
        )
        self.eval()

    def forward(self, *inputs: torch.Tensor):
        if self.fused:
            return self.fused(*inputs, *self.weights)
        return self.plain(XP, *inputs, *self.weights)


def in_torch_layout(weight: torch.Tensor) -> torch.Tensor:
    """A filter as [out, in, rows, columns] with its channels last in memory; others unchanged."""
    if weight.ndim != 4:
        return weight
    return weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


def _gelu(x):
    return nn.gelu(x, approximate="tanh")


def _layer_norm(x, gain, bias):
    return nn.layer_norm(x, gain.shape, gain, bias)


def _swiglu_decode(x, gain, gate, up, down):
    h = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * gain
    return torch.addmm(x, nn.silu(h @ gate) * (h @ up), down)


def _encoder_layer(x, wq, wk, wv, wo, w1, b1, w2, b2, gain, bias):
    heads = ((x @ w).reshape(1, x.shape[0], -1, 64).transpose(1, 2) for w in (wq, wk, wv))
    mixed = nn.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(x.shape)
    x = _layer_norm(x + mixed @ wo, gain, bias)
    return _layer_norm(x + torch.addmm(b2, _gelu(torch.addmm(b1, x, w1)), w2), gain, bias)


def _grouped_attention(q, k, v):
    queries = q.reshape(*k.shape[:2], -1, q.shape[-1])  # A group's heads become more rows.
    return nn.scaled_dot_product_attention(queries, k, v).reshape(q.shape)


def _greyscale(image):
    wide = image.int()
    grey = 77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2] + 128
    return (grey >> 8).byte()


FUSED = {
    "bias_gelu": lambda x, b: _gelu(x + b),
    "softmax": lambda x: x.softmax(-1),
    "add_layer_norm": lambda x, y, gain, bias: _layer_norm(x + y, gain, bias),
    "attention": nn.scaled_dot_product_attention,
    "linear_gelu": lambda x, w, b: _gelu(torch.addmm(b, x, w)),
    "swiglu_decode": _swiglu_decode,
    "conv_relu": lambda x, w, b: nn.conv2d(x.permute(0, 3, 1, 2), w, b).relu().permute(0, 2, 3, 1),
    "encoder_layer": _encoder_layer,
    "narrow_softmax": lambda x: x.softmax(-1),
    "wide_log_softmax": lambda x: x.log_softmax(-1),
    "mean_squared_error": nn.mse_loss,
    "batch_norm": lambda x, gain, bias: nn.batch_norm(x, None, None, gain, bias, training=True),
    "group_norm": lambda x, gain, bias: nn.group_norm(x, 8, gain, bias),
    "max_pool": lambda x: nn.max_pool2d(x, 2),
    "greyscale": _greyscale,
    "causal_attention": lambda *qkv: nn.scaled_dot_product_attention(*qkv, is_causal=True),
    "biased_attention": lambda q, k, v, bias: nn.scaled_dot_product_attention(q, k, v, bias[None]),
    "grouped_attention": _grouped_attention,
    "decode_attention": nn.scaled_dot_product_attention,
    "logsumexp_of_product": lambda x, w: torch.logsumexp(x @ w, 1),
    "two_layer_mlp": lambda x, w1, b1, w2, b2: torch.addmm(b2, torch.addmm(b1, x, w1).relu(), w2),
    "strided_conv": lambda x, w: nn.conv2d(x, w, stride=2),
}

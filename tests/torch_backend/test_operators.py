"""What each operator means, and its gradient. The graphs are interpreted, which is quick."""

import math

import pytest

from tests.torch_backend.oracle import F, Interpreted, agree, close, compiled, nn, subgraphs, torch

NAN, INF = math.nan, math.inf
generator = torch.Generator().manual_seed(0)


def real(*shape):
    return torch.randn(shape, generator=generator).requires_grad_()


def whole(high, *shape):
    return torch.randint(high, shape, generator=generator)


SIGNED = torch.tensor([7, -7, 7, -7, 0]), torch.tensor([2, 2, -2, -2, 3])
ODD = torch.tensor([[1, NAN, 3, NAN], [2, 5, 5, -INF], [-0.0, 0, -1, -1]])
IMAGE = real(2, 4, 9, 8)
BLANK_ROW = torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]]).bool()
sdpa = F.scaled_dot_product_attention

CASES = {
    "promotion": (
        lambda i, x, s, u: (
            i * x,
            i / 2,
            i + 0.5,
            x * s,
            u + 300,
            u * -1,
            i.exp(),
            i > 2.5,
            u.sum(),
        ),
        *(whole(9, 4), torch.ones(4), torch.tensor(0.1).double(), whole(255, 4).byte()),
    ),
    "bools": (
        lambda a, b: (a + b, a * b, a + 1, a.sum(), a.any(), ~a),
        whole(2, 9) > 0,
        whole(2, 9) > 0,
    ),
    "halves": (
        lambda x, h: (x * 0.1, x.sum(), x.cumsum(0), x == 0.1, x + h, x.softmax(0)),
        *(torch.full((600,), 0.1).bfloat16(), torch.ones(600).half()),
    ),
    "division": (
        lambda a, b: (
            *(torch.div(a, b, rounding_mode=m) for m in (None, "floor", "trunc")),
            *(a % b, a.fmod(b), a.float() % b, a.float().div(b, rounding_mode="trunc")),
        ),
        *SIGNED,
    ),
    "powers": (lambda a, b: (a**b, a.sign() ** b, 2**b, a.abs() ** -0.5), *SIGNED),
    "roots of halves": (
        lambda h, b, e: (h**0.5, h**-0.5, b**0.5, b**-0.5, b**e, h % 0.3, b.fmod(0.3)),
        *(torch.tensor([-INF, -0.0, 4, -1.75], dtype=d) for d in (torch.half, torch.bfloat16)),
        torch.tensor(0.5),
    ),
    "pooled nan": (
        lambda x: (
            *F.max_pool2d(x, 2, 1, 1, return_indices=True),
            *F.max_pool1d(x, 4, 1, 0, 1, False, True),
        ),
        ODD[None].clone().requires_grad_(),
    ),
    "nan": (
        lambda x: (
            *x.max(1),
            x.argmin(1),
            x.argmax(),
            x.relu(),
            x.sign(),
            x.clamp(0, 2),
            *x.cummax(1),
        ),
        ODD,
    ),
    "statistics": (
        lambda x: (x.var(1), x.std((0, 2), correction=0), x.mean(), x.norm(dim=1), x.logsumexp(2)),
        real(3, 4, 5),
    ),
    "activations": (
        lambda x: (
            [
                f(x)
                for f in (
                    F.gelu,
                    F.silu,
                    F.hardswish,
                    F.elu,
                    F.relu6,
                    F.mish,
                    torch.tanh,
                    torch.erfc,
                )
            ]
            + [F.gelu(x, approximate="tanh"), x.softmax(0), x.log_softmax(1)]
        ),
        real(5, 6),
    ),
    "views": (
        lambda x: (
            torch.cat([x[:, -99:2], x[:, 1::3], x.new_empty(0)], 1) * 2,
            x.unfold(1, 3, 2).sum(-1) + x.diagonal(1)[:, None],
            x.roll(2, 1).tril(1).flip(0).repeat(2, 1),
            x.as_strided((2, 2), (1, 2), 3) + 1,
        ),
        real(4, 7),
    ),
    "padding": (
        lambda x: (
            [F.pad(x, (2, -1, 0, 3), mode) for mode in ("constant", "replicate")]
            + [F.pad(x, (2, 1, 0, 3), "reflect")]
        ),
        IMAGE,
    ),
    "gathers": (
        lambda x, i: (x.gather(1, i), x[i[0] - 4], x[:, i], x.index_select(1, i[1])),
        *(real(4, 5), whole(4, 3, 6)),
    ),
    "scatters": (
        lambda x, i, y: (
            x.scatter_add(1, i, y),
            x.scatter(1, i[:, :1], 2.0),
            x.scatter_reduce(1, i, y, "amax", include_self=False),
            x[:3].index_add(1, i[0], y, alpha=2),
            x.index_put((i[0] % 4, i[1]), y[0], accumulate=True),
        ),
        *(real(4, 5), whole(5, 3, 6), real(3, 6)),
    ),
    "embedding": (
        lambda w, i: (F.embedding(i, w, padding_idx=2), F.embedding(i, w, scale_grad_by_freq=True)),
        *(real(5, 3), whole(5, 2, 7)),
    ),
    "cross entropy": (
        lambda x, t, w: [
            F.cross_entropy(x, t, w, ignore_index=1, reduction=r) for r in ("none", "mean", "sum")
        ],
        *(real(6, 4), whole(4, 6), torch.tensor([1, 2, 0.5, 3])),
    ),
    "convolution": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 3), (1, 2), (2, 1), groups=2),
        *(IMAGE, real(6, 2, 3, 2), real(6)),
    ),
    "depthwise": (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=4), IMAGE, real(4, 1, 3, 3)),
    "transposed": (
        lambda x, w: F.conv_transpose1d(x, w, None, 3, 1, 2, dilation=2),
        *(real(2, 3, 5), real(3, 2, 3)),
    ),
    "pooling": (
        lambda x: (
            *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x[0], 2, divisor_override=3),
            F.adaptive_avg_pool2d(x, (4, 2)),
        ),
        IMAGE,
    ),
    "resizing": (
        lambda x: [F.interpolate(x, (12, 5), mode=mode) for mode in ("nearest", "bilinear")],
        IMAGE,
    ),
    "norms": (
        lambda x, w, b: (F.layer_norm(x.mT, (9,)), F.group_norm(x, 2, w, b), F.rms_norm(x, (8,))),
        *(IMAGE, real(4), real(4)),
    ),
    "batch norm": (
        lambda x, w, b, m, v: (
            F.batch_norm(x, v, m, w, b),
            F.batch_norm(x, None, None, w, b, True),
        ),
        *(IMAGE, real(4), real(4), torch.ones(4), torch.zeros(4)),
    ),
    "running statistics": (
        lambda x, w, m, v: F.batch_norm(x, m, v, w, None, True),
        *(IMAGE, real(4), torch.zeros(4), torch.ones(4)),
    ),
    "masked row": (
        lambda q, k, v, m: (sdpa(q, k, v, m), sdpa(q[0], k[0], v[0], m)),
        *(real(2, 2, 3, 4), real(2, 2, 5, 4), real(2, 2, 5, 4), BLANK_ROW),
    ),
    "grouped heads": (
        lambda q, k, v: sdpa(q, k, v, is_causal=True, enable_gqa=True, scale=0.3),
        *(real(1, 6, 3, 4), real(1, 2, 5, 4), real(1, 2, 5, 4)),
    ),
    "lists": (
        lambda a, b: (
            *torch._foreach_addcdiv([a, b], [a, b], [a, b], [2, 3]),
            *torch._foreach_lerp([a, b], [-a, -b], 0.7),
            *torch._foreach_norm([a, b]),
        ),
        *(real(3).detach(), real(2, 2).detach()),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    loose = {} if name == "halves" else {"rtol": 1e-4, "atol": 1e-4}
    agree(*CASES[name], **loose)


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_fused_encoder_layer(norm_first, monkeypatch):
    monkeypatch.setattr(subgraphs, "compile_traced", Interpreted)
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 6, 0, activation, batch_first=True, norm_first=norm_first
    )
    for weight in layer.eval().parameters():
        weight.normal_(std=0.5)

    def fn(x, hidden):
        attended = layer.self_attn(x, x, x, key_padding_mask=hidden)
        return layer(x), layer(x, src_key_padding_mask=hidden), *attended

    arguments = torch.randn(2, 5, 8), ~BLANK_ROW[::2]
    close(compiled(fn)(*arguments), fn(*arguments), rtol=1e-4, atol=1e-4)

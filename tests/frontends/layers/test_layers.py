"""The layers that the model front ends share, against PyTorch's."""

import numpy as np
import pytest

from eggtile.frontends import trace_function
from eggtile.frontends.layers import convolution, formulas, pooling
from eggtile.ir.interpret import evaluate

torch = pytest.importorskip("torch")
F = torch.nn.functional


def interpreted(fn, *args):
    graph = trace_function(fn, args).traced.graph
    return evaluate(graph.outputs, {t.op.name: x for t, x in zip(graph.inputs, args, strict=True)})[
        0
    ]


def geometry(rng):
    rank = int(rng.integers(1, 4))
    kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (4, 4, 3))
    space = [(k - 1) * d + int(rng.integers(2, 6)) for k, d in zip(kernel, dilations, strict=True)]
    return rank, space, kernel, strides, [int(rng.integers(k // 2 + 1)) for k in kernel], dilations


@pytest.mark.parametrize("seed", range(30))
def test_a_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    rank, space, kernel, strides, pads, dilations = geometry(rng)
    groups, channels, each, batch = rng.integers(1, 4, 4).tolist()
    x = rng.standard_normal((batch, groups * channels, *space))
    w = rng.standard_normal((groups * each, channels, *kernel))
    tx, tw = (torch.tensor(a, requires_grad=True) for a in (x, w))
    y = getattr(F, f"conv{rank}d")(tx, tw, None, strides, pads, dilations, groups)
    dy = rng.standard_normal(y.shape)
    y.backward(torch.tensor(dy))
    how = {"strides": strides, "dilations": dilations, "groups": groups}
    how["pads"] = [(p, p) for p in pads]
    sizes = zip(space, pads, kernel, dilations, strides, strict=True)
    left = [(n + 2 * p - (k - 1) * d - 1) % s for n, p, k, d, s in sizes]
    for fn, args, expected in [
        (lambda x, w: convolution.convolve(x, w, **how), (x, w), y.detach()),
        (lambda x, dy: convolution.weight_gradient(x, dy, kernel, **how), (x, dy), tw.grad),
        (
            lambda dy, w: convolution.convolve_transposed(dy, w, output_padding=left, **how),
            (dy, w),
            tx.grad,
        ),
    ]:
        np.testing.assert_allclose(interpreted(fn, *args), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    rank, space, kernel, strides, pads, dilations = geometry(rng)
    ceil, counted = (rng.random(2) < 0.6).tolist()
    x = rng.standard_normal((2, 3, *space))
    how = {"strides": strides, "pads": [(p, p) for p in pads], "ceil": ceil}
    most = interpreted(lambda x: pooling.max_pool(x, kernel, dilations=dilations, **how), x)
    pool = getattr(F, f"max_pool{rank}d")
    np.testing.assert_array_equal(
        most, pool(torch.tensor(x), kernel, strides, pads, dilations, ceil)
    )
    how |= {"dilations": [1] * rank, "count_padding": counted}
    mean = interpreted(lambda x: pooling.average_pool(x, kernel, **how), x)
    pool = getattr(F, f"avg_pool{rank}d")
    np.testing.assert_allclose(mean, pool(torch.tensor(x), kernel, strides, pads, ceil, counted))


def test_a_row_with_no_keys_is_blank():
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, 2, 5, 4))
    mask = np.tri(5, k=-1, dtype=bool)
    expected = F.scaled_dot_product_attention(*map(torch.tensor, (q, k, v, mask)))
    for given in mask, np.where(mask, 0, -np.inf):
        y = interpreted(
            lambda *a: formulas.attend(*a[:3], scale=0.5, mask=a[3], blank_rows=True),
            q,
            k,
            v,
            given,
        )
        np.testing.assert_allclose(y, expected)

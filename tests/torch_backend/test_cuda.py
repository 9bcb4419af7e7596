"""The operators that only CUDA graphs hold, traced on tensors without data and interpreted."""

import pytest

from tests.torch_backend.oracle import F, Interpreted, close, torch

aten = torch.ops.aten


def flash(dy, q, k, v, bias):
    y, sums, *state, seed, offset, _ = aten._scaled_dot_product_flash_attention(q, k, v, 0.0, True)
    backward = aten._scaled_dot_product_flash_attention_backward
    return y, *backward(dy, q, k, v, y, sums, *state, 0.0, True, seed, offset)


def efficient(dy, q, k, v, bias):
    y, *state = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True)
    backward = aten._scaled_dot_product_efficient_attention_backward
    return y, *backward(dy, q, k, v, bias, y, *state, 0.0, [True] * 4)


def cudnn(dy, q, k, v, bias):
    forward = aten._scaled_dot_product_cudnn_attention
    y, sums, *state, seed, offset, _ = forward(q, k, v, bias, True)
    backward = aten._scaled_dot_product_cudnn_attention_backward
    return y, *backward(dy, q, k, v, y, sums, seed, offset, bias, *state, 0.0, False)


@pytest.mark.parametrize("kernel", [flash, efficient, cudnn])
def test_fused_attention(kernel):
    from torch.fx.experimental.proxy_tensor import make_fx

    from eggtile.frontends.torch.sizes import SymbolicSizes
    from eggtile.frontends.torch.tensors import inverse, memory_order
    from eggtile.frontends.torch.tracing import Subgraph, example, trace

    dy, *leaves = arguments = [torch.randn(2, 3, 5, n) for n in (8, 8, 8, 8, 5)]
    graph = make_fx(kernel, tracing_mode="fake")(*(x.to("meta") for x in arguments)).graph
    *nodes, output = graph.nodes
    subgraph = Subgraph(tuple(nodes[:5]), tuple(nodes[5:]), output.args[0])
    found = trace(subgraph, SymbolicSizes({}, {}), {})
    arrays = Interpreted(found.traced, None, None)._launcher.run(
        *(arguments[i].numpy() for i in found.taken)
    )
    got = [
        torch.from_numpy(array).permute(inverse(memory_order(example(node))))
        for array, node in zip(arrays, subgraph.outputs, strict=True)
    ]
    q, k, v, bias = (x.requires_grad_() for x in leaves)
    how = {"is_causal": True} if kernel is flash else {"attn_mask": bias}
    y = F.scaled_dot_product_attention(q, k, v, **how)
    close(got, [y, *torch.autograd.grad(y, leaves[: len(got) - 1], dy)])

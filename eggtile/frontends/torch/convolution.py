"""Convolution and its gradients."""

from typing import Any

from eggtile.frontends.layers.convolution import convolve, convolve_transposed, weight_gradient
from eggtile.frontends.layers.sliding import channels_first, channels_last
from eggtile.frontends.torch.table import defines, each, wide


def _geometry(rank: int, stride: Any, padding: Any, dilation: Any, groups: int) -> dict[str, Any]:
    return {
        "strides": each(stride, rank),
        "pads": [(n, n) for n in each(padding, rank)],
        "dilations": each(dilation, rank),
        "groups": groups,
    }


@defines("convolution")
def convolution(
    x: Any,
    w: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    x, w, rank = wide(x), wide(w), x.ndim - 2
    geometry = _geometry(rank, stride, padding, dilation, groups)
    if transposed:
        y = convolve_transposed(x, w, **geometry, output_padding=each(output_padding, rank))
    else:
        y = convolve(x, w, **geometry)
    return y if bias is None else channels_first(channels_last(y) + wide(bias))


@defines("convolution_backward")
def convolution_backward(
    dy: Any,
    x: Any,
    w: Any,
    bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: Any,
) -> tuple[Any, ...]:
    dy, x, w, rank = wide(dy), wide(x), wide(w), x.ndim - 2
    geometry, kernel = _geometry(rank, stride, padding, dilation, groups), w.shape[2:]

    def by_image() -> Any:
        if transposed:
            return convolve(dy, w, **geometry)[tuple(slice(None, n) for n in x.shape)]
        steps = (geometry[name] for name in ("strides", "pads", "dilations"))
        axes = zip(x.shape[2:], dy.shape[2:], kernel, *steps, strict=True)
        unread = [n + sum(p) - (m - 1) * s - (k - 1) * d - 1 for n, m, k, s, p, d in axes]
        return convolve_transposed(dy, w, **geometry, output_padding=unread)

    return (
        by_image,
        lambda: weight_gradient(*((dy, x) if transposed else (x, dy)), kernel, **geometry),
        lambda: channels_last(dy).sum(tuple(range(rank + 1))),
    )

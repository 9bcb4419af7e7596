"""PyTorch's ATen graphs. Importing a module of operators enters them in `table.DEFINITIONS`."""

from eggtile.frontends.torch import (  # noqa: F401
    activations,
    attention,
    convolution,
    creation,
    elementwise,
    indexing,
    lists,
    losses,
    normalization,
    pooling,
    products,
    reductions,
    shapes,
    transformer,
)

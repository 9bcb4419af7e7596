"""PyTorch's ATen graphs. Importing a module of operators enters them in `table.DEFINITIONS`.

`tracing.py` runs a subgraph's nodes on traced arrays, each by its definition. `tensors.py` and
`sizes.py` translate dtypes, strides and symbolic sizes, and `decompositions.py` says what PyTorch
rewrites first. The other modules define operators. `eggtile.torch_backend` is the caller.
"""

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

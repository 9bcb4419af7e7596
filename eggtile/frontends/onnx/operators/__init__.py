"""The operators, a topic to a module. Importing one enters them in the table."""

from eggtile.frontends.onnx.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    draws,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    selecting,
    sequences,
    shapes,
    signals,
)
